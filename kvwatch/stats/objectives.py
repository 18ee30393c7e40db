"""Latency objectives, such as `get:p99<2ms`: 99 % of Gets succeed in under 2 ms."""

import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Final, NamedTuple

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_text, duration_us
from kvwatch.diagnose.request import ERROR, Request
from kvwatch.stats.dimensions import op_name

MAX_OBJECTIVES: Final = 32
_FORM: Final = re.compile(r"(?P<op>\w+) *: *p(?P<percent>\d{1,3}(?:\.\d{1,6})?) *< *(?P<limit>.+)", re.IGNORECASE)


class Objective(NamedTuple):
    """At least `share` of the requests of `op` must succeed in less than `limit_us`. Each side is judged alone."""

    op: str
    share: Fraction
    limit_us: int

    @property
    def name(self) -> str:
        """As it is typed, in one standard spelling."""
        return f"{self.op}:p{float(self.share * 100):.8g}<{duration_text(self.limit_us)}"

    @property
    def budget(self) -> Fraction:
        """The share of requests that may miss."""
        return 1 - self.share


class Attainment(NamedTuple):
    """How one side's requests did against an objective. `side` is None if there was no request of that op."""

    objective: Objective
    side: str | None
    requests: int
    missed: int

    @property
    def holds(self) -> bool:
        """Without requests, an objective does not hold."""
        return self.requests > 0 and self.missed <= self.objective.budget * self.requests


class ObjectiveCounts:
    """A reducer that counts, exactly, the requests that meet and miss each objective."""

    def __init__(self, objectives: Iterable[Objective]) -> None:
        self._counts: dict[Objective, dict[str, list[int]]] = {each: {} for each in objectives}  # requests, missed

    def observe(self, request: Request) -> None:
        """A failed request misses, however quick it was."""
        for (op, _, limit_us), by_side in self._counts.items():
            if op == request.op:
                counts = by_side.setdefault(request.side, [0, 0])
                counts[0] += 1
                counts[1] += request.total_us >= limit_us or request.outcome == ERROR

    def merge(self, other: "ObjectiveCounts") -> None:
        for objective, by_side in other._counts.items():
            for side, (requests, missed) in by_side.items():
                counts = self._counts[objective].setdefault(side, [0, 0])
                counts[0] += requests
                counts[1] += missed

    def attainments(self) -> list[Attainment]:
        found = []
        for objective, by_side in self._counts.items():
            sides = [Attainment(objective, side, *counts) for side, counts in sorted(by_side.items())]
            found += sides or [Attainment(objective, None, 0, 0)]
        return found


def parse_objectives(typed: Iterable[str]) -> tuple[Objective, ...]:
    """The values of `--slo`, each once. One value may list several objectives, with commas."""
    objectives = tuple(dict.fromkeys(_parse(part.strip()) for each in typed for part in each.split(",")))
    if len(objectives) > MAX_OBJECTIVES:
        raise UsageError(f"--slo: give at most {MAX_OBJECTIVES} objectives")
    return objectives


def _parse(typed: str) -> Objective:
    found = _FORM.fullmatch(typed)
    if found is None:
        raise UsageError(f"--slo: {typed!r} is not an objective; write it like 'get:p99<2ms', with the quotes")
    share, limit_us = Fraction(found["percent"]) / 100, duration_us("--slo", found["limit"])
    if not 0 < share < 1:
        raise UsageError(f"--slo: in {typed!r}, the percentile must lie between 0 and 100, such as p99 or p99.9")
    if not limit_us:
        raise UsageError(f"--slo: in {typed!r}, the limit must be above zero")
    return Objective(op_name("--slo", found["op"]), share, limit_us)
