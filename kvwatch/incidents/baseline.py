"""What is usual: the share of requests at each level, as the median over recent blocks of calm seconds."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate, groupby
from math import sqrt
from statistics import median_low
from typing import Final, NamedTuple

from kvwatch.diagnose.limits import ERROR_RATIO_ATTENTION
from kvwatch.incidents.seconds import Second
from kvwatch.incidents.symptoms import ATTENTION_US, FAILED, LEVELS_MS, TOLERABLE, Symptom

BLOCK_S: Final = 10
MAX_BLOCKS: Final = 60
MIN_BLOCKS: Final = 3
_STANDARD_ERRORS: Final = 3
P99_SHARE: Final = 0.01
_NEVER_NORMAL_FROM: Final = LEVELS_MS.index(ATTENTION_US // 1000)


class CalmBlock(NamedTuple):
    """Up to ten seconds without an incident. The lists are by level, and count that level and those above it."""

    requests: int
    shares: list[float]
    dispersions: list[float]


class UsualRate(NamedTuple):
    """The share of requests that usually reach a level.

    `dispersion` is the variance of their count per second over its mean: 1 if they come singly, more if in bursts.
    """

    share: float
    dispersion: float


def blocks_of(seconds: Sequence[Second]) -> list[CalmBlock]:
    calm = (second for second in seconds if not second.in_incident)
    return [_block(list(group)) for _, group in groupby(calm, key=lambda second: second.at_s // BLOCK_S)]


def from_each_level(symptoms: Iterable[tuple[Symptom, int]]) -> list[int]:
    """For each level, the requests at it and above it."""
    counts = [0] * (FAILED + 1)
    for symptom, count in symptoms:
        counts[FAILED - symptom.level] += count
    return list(accumulate(counts))[::-1]


def _block(seconds: list[Second]) -> CalmBlock:
    totals, squares = [0] * (FAILED + 1), [0] * (FAILED + 1)
    for second in seconds:
        for level, count in enumerate(from_each_level(second.symptoms.items()) if second.symptoms else ()):
            totals[level] += count
            squares[level] += count * count
    requests = sum(second.requests for second in seconds)
    return CalmBlock(
        requests,
        [(total + 0.5) / requests for total in totals],  # the half keeps the share above 0
        [
            square / total - total / len(seconds) if total else 1.0
            for total, square in zip(totals, squares, strict=True)
        ],
    )


class Baseline:
    """Gives the usual rate at each level.

    While the history is too short, the baseline is `cold` and the window stands in for it. A log can start in
    trouble, so a cold baseline never takes much slowness as usual.
    """

    def __init__(self, history: Sequence[CalmBlock], window: Sequence[Second]) -> None:
        self._tolerable_shares = _tolerable_shares(window) if len(history) < MIN_BLOCKS else []
        self.cold = len(history) < MIN_BLOCKS
        self._blocks = [*history, *blocks_of(window)] if self.cold else history
        self.usual = cache(self._usual)

    def _usual(self, level: int) -> UsualRate:
        share = median_low([block.shares[level] for block in self._blocks] or [P99_SHARE])
        if self._blocks:  # a short history is a rough one: allow for its error
            share += _STANDARD_ERRORS * sqrt(share / sum(block.requests for block in self._blocks))
        if level == FAILED:
            share = min(share, ERROR_RATIO_ATTENTION)
        if self.cold:
            most = P99_SHARE + self._tolerable_shares[level] if level >= _NEVER_NORMAL_FROM else 1
            return UsualRate(min(share, most), 1.0)
        return UsualRate(share, max(1.0, median_low([block.dispersions[level] for block in self._blocks])))


def _tolerable_shares(window: Sequence[Second]) -> list[float]:
    """By level, the share of the requests that reach it only because they are batch or device calls."""
    tolerable = [each for second in window for each in second.symptoms.items() if TOLERABLE in each[0].findings]
    requests = max(1, sum(second.requests for second in window))
    return [count / requests for count in from_each_level(tolerable)]
