"""The single requests that a page lists, each with as much of its waterfall and lines as there is room for."""

from bisect import bisect_right
from operator import attrgetter
from typing import Final, NamedTuple

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.request import ERROR, Bar, Request
from kvwatch.logs.event import Event
from kvwatch.report.dots import Dot, dot_of
from kvwatch.report.limits import MAX_ID_CHARS, MAX_NAME_CHARS, MemoryLimits

_AT: Final = attrgetter("at_us")
_RANK: Final = attrgetter("rank")
_NEVER_US: Final = 1 << 60


class ExampleBar(NamedTuple):
    """A copy of one `Bar` of a waterfall."""

    depth: int
    label: str
    phase: str
    start_us: int
    took_us: int
    own_us: int
    owners: tuple[str, ...]
    failed: bool


ExampleLine = tuple[int, str, str]  # at_us, pod, text as parsed
FailureKind = tuple[str, str, int]  # side, op, status


class Example(NamedTuple):
    """A copy of a `Request` of bounded size. `all_bars` and `all_lines` say how many the request had."""

    rank: tuple[int, int, str]  # the slowest sorts first
    dot: Dot
    trace_id: str
    side: str
    op: str
    outcome: str
    size_bytes: int | None
    key: str
    key_count: int | None
    keys_missing: int | None
    phases: dict[str, int]
    tags: dict[str, int]
    all_bars: int
    all_lines: int
    bars: list[ExampleBar]
    lines: list[ExampleLine]


@mypyc_attr(serializable=True)
class Examples:
    """The `size` slowest requests. Also the slowest of each kind of failure, since many failures are quick."""

    def __init__(self, limits: MemoryLimits, size: int) -> None:
        self.limits = limits
        self.size = min(size, limits.top_n)
        self.slowest: list[Example] = []
        self.failures: dict[FailureKind, Example] = {}
        self.floor_us = 0 if size else _NEVER_US  # anything quicker is not among the slowest

    def wants_detail(self, request: Request) -> bool:
        """Whether `offer` would keep this request's waterfall and lines."""
        return self._place(request) < min(self.size, self.limits.detailed) or self._is_worst_failure(request)

    def offer(self, request: Request) -> None:
        place, worst_failure = self._place(request), self._is_worst_failure(request)
        if place >= self.size and not worst_failure:
            return
        example = example_of(request, self.limits.bars, self.limits.lines, self.limits.line_bytes)
        if worst_failure:
            self.failures[_failure_kind(request)] = example
        if place < self.size:
            self.slowest.insert(place, example)
            first_plain = max(place, self.limits.detailed)
            self._trim(first_plain, first_plain + 1)

    def merge(self, other: "Examples") -> None:
        self.slowest = sorted(self.slowest + other.slowest, key=_RANK)
        self._trim(self.limits.detailed, self.size)
        for kind, example in other.failures.items():
            if self._beats(kind, example.rank):
                self.failures[kind] = example

    def _place(self, request: Request) -> int:
        if request.total_us < self.floor_us:
            return self.size
        return bisect_right(self.slowest, _rank_of(request), key=_RANK)

    def _is_worst_failure(self, request: Request) -> bool:
        return request.outcome == ERROR and self._beats(_failure_kind(request), _rank_of(request))

    def _beats(self, kind: FailureKind, rank: tuple[int, int, str]) -> bool:
        held = self.failures.get(kind)
        return len(self.failures) < self.limits.failure_kinds if held is None else rank < held.rank

    def _trim(self, plain_from: int, plain_to: int) -> None:
        """Cuts the list to its size, and takes the waterfall and lines from the examples in the given places."""
        del self.slowest[self.size :]
        for at in range(plain_from, min(plain_to, len(self.slowest))):
            self.slowest[at] = without_detail(self.slowest[at])
        if self.slowest and len(self.slowest) == self.size:
            self.floor_us = self.slowest[-1].dot.total_us


def _failure_kind(request: Request) -> FailureKind:
    return request.side, request.op[:MAX_NAME_CHARS], request.status


def _rank_of(request: Request) -> tuple[int, int, str]:
    return -request.total_us, request.end_us, request.trace_id[:MAX_ID_CHARS]


def example_of(request: Request, max_bars: int, max_lines: int, line_bytes: int) -> Example:
    events = _ends([event for event in request.events if event.text], max_lines)
    longest = _fair_cap([len(event.text) for event in events], line_bytes)
    return Example(
        _rank_of(request), dot_of(request), _cut(request.trace_id, MAX_ID_CHARS), request.side, _name(request.op),
        request.outcome, request.size_bytes, _cut(request.key or "", MAX_ID_CHARS), request.keys, request.keys_missing,
        request.phases, request.tags, len(request.bars), len(request.events),
        [_copy(bar) for bar in _longest(request.bars, max_bars)],
        [(event.at_us, event.process.name, _cut(event.text, longest)) for event in events],
    )  # fmt: skip


def without_detail(example: Example) -> Example:
    return example._replace(bars=[], lines=[]) if example.bars or example.lines else example


def _fair_cap(demands: list[int], supply: int) -> int:
    """The highest cap on each demand with which they all fit."""
    for served, demand in enumerate(sorted(demands)):
        cap = supply // (len(demands) - served)
        if demand > cap:
            return cap
        supply -= demand
    return max(demands, default=0)


def _cut(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[:chars] + "..."


def _name(text: str | None) -> str:
    return _cut(text or "", MAX_NAME_CHARS)


def _copy(bar: Bar) -> ExampleBar:
    owners = tuple([_name(owner) for owner in bar.owners])
    failed = bool(bar.failed_path)
    return ExampleBar(bar.depth, bar.label, bar.phase, bar.start_us, bar.took_us, bar.own_us, owners, failed)


def _longest(bars: list[Bar], limit: int) -> list[Bar]:
    """No bar is longer than its parent, so what is kept is still a tree."""
    if len(bars) <= limit:
        return bars
    by_length = sorted([(-bar.took_us, at) for at, bar in enumerate(bars)])
    return [bars[at] for at in sorted([at for _, at in by_length[:limit]])]


def _ends(events: list[Event], limit: int) -> list[Event]:
    """Each process's first and last lines: how it began and how it ended, without the retries between."""
    if len(events) <= limit:
        return events
    by_process: dict[str, list[Event]] = {}
    for event in events:
        by_process.setdefault(event.process.key, []).append(event)
    cap = max(1, _fair_cap([len(own) for own in by_process.values()], limit))
    kept: list[Event] = []
    for own in by_process.values():
        own.sort(key=_AT)
        kept += own if len(own) <= cap else own[: cap // 2] + own[cap // 2 - cap :]
    return kept[:limit]
