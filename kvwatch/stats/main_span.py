"""The stretch of time that some records are about, without the few whose dates are far off, such as 1970 or 2099."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from kvwatch.base.stamps import SECOND_US

_DAY_US: Final = 86_400 * SECOND_US
_YEAR_US: Final = 365 * _DAY_US
_STRAY_SHARE: Final = 0.01


@dataclass
class MainSpan:
    """From the first record to the last, both included. `count` records lie within it."""

    first_us: int
    last_us: int
    count: int

    def holds(self, at_us: int) -> bool:
        return self.first_us <= at_us <= self.last_us


def main_span(counts: Iterable[tuple[int, int]]) -> MainSpan:
    """`counts` are pairs of a time in microseconds and the number of records then, in any order.

    Silences of over a day cut the records into runs, and the span starts as the run with the most records. It takes
    in the runs on either side until it meets strays. Records are strays if they lie beyond a silence of a year. They
    are also strays if they are under 1 % of all, and the silence is longer than the span.
    """
    runs: list[MainSpan] = []
    for at_us, count in sorted(counts):
        if not runs or at_us - runs[-1].last_us > _DAY_US:
            runs.append(MainSpan(at_us, at_us, 0))
        runs[-1].last_us = at_us
        runs[-1].count += count
    if not runs:
        return MainSpan(0, 0, 0)
    total = sum(run.count for run in runs)
    largest = max(range(len(runs)), key=lambda at: runs[at].count)
    span = runs[largest]
    for outward in (runs[:largest][::-1], runs[largest + 1 :]):
        beyond = sum(run.count for run in outward)
        for run in outward:
            silence_us = max(run.first_us - span.last_us, span.first_us - run.last_us)
            if silence_us > _YEAR_US or (beyond < total * _STRAY_SHARE and silence_us > span.last_us - span.first_us):
                break
            span = MainSpan(min(span.first_us, run.first_us), max(span.last_us, run.last_us), span.count + run.count)
            beyond -= run.count
    return span
