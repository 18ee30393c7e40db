"""The slowest requests, and the slowest of each kind of failure, since many failures are quick."""

from bisect import bisect_right
from operator import itemgetter
from typing import Any, Final

from kvwatch.diagnose.request import ERROR, Request
from kvwatch.report.example import Example, example_of, rank_of, without_detail
from kvwatch.report.limits import MAX_NAME_CHARS, MemoryLimits

_RANK: Final = itemgetter(0)
_NEVER_US: Final = 1 << 60

FailureKind = tuple[str, str, int]  # side, op, status


class Top:
    __slots__ = ("budget", "size", "slowest", "failures", "floor_us")

    def __init__(self, budget: MemoryLimits, size: int) -> None:
        self.budget = budget
        self.size = min(size, budget.top_n)
        self.slowest: list[Example] = []
        self.failures: dict[FailureKind, Example] = {}
        self.floor_us = 0 if size else _NEVER_US  # anything quicker is not among the slowest

    def wants_detail(self, request: Request) -> bool:
        """Whether `offer` would keep this request's waterfall and lines."""
        if request.total_us >= self.floor_us and self._place(request) < min(self.size, self.budget.detailed):
            return True
        return request.outcome == ERROR and self._beats(_kind(request), rank_of(request))

    def offer(self, request: Request) -> None:
        place = self._place(request) if request.total_us >= self.floor_us else self.size
        worst_of_its_kind = request.outcome == ERROR and self._beats(_kind(request), rank_of(request))
        if place >= self.size and not worst_of_its_kind:
            return
        budget = self.budget
        example = example_of(request, budget.bars, budget.lines, budget.line_bytes)
        if worst_of_its_kind:
            self.failures[_kind(request)] = example
        if place < self.size:
            self.slowest.insert(place, example)
            first_plain = max(place, budget.detailed)
            self._trim(first_plain, first_plain + 1)

    def merge(self, other: "Top") -> None:
        self.slowest = sorted(self.slowest + other.slowest, key=_RANK)
        self._trim(self.budget.detailed, self.size)
        for kind, example in other.failures.items():
            if self._beats(kind, example.rank):
                self.failures[kind] = example

    def _place(self, request: Request) -> int:
        return bisect_right(self.slowest, rank_of(request), key=_RANK)

    def _beats(self, kind: FailureKind, rank: tuple[int, int, str]) -> bool:
        held = self.failures.get(kind)
        return len(self.failures) < self.budget.failure_kinds if held is None else rank < held.rank

    def _trim(self, plain_from: int, plain_to: int) -> None:
        del self.slowest[self.size :]
        for at in range(plain_from, min(plain_to, len(self.slowest))):
            self.slowest[at] = without_detail(self.slowest[at])
        if self.slowest and len(self.slowest) == self.size:
            self.floor_us = self.slowest[-1].total_us

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.budget, self.size, (self.slowest, self.failures, self.floor_us))


def _kind(request: Request) -> FailureKind:
    return request.side, request.op[:MAX_NAME_CHARS], request.status


def _unpickle(budget: MemoryLimits, size: int, state: Any) -> Top:
    top = Top(budget, size)
    top.slowest, top.failures, top.floor_us = state
    return top
