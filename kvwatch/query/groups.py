"""Sorts requests into groups, for `stats` and `freq`. The two sides are never in one group."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, Final, NamedTuple

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.request import ERROR, Request
from kvwatch.query.selection import Test, phase_us
from kvwatch.stats.distribution import EXACT, Distribution

MAX_GROUPS: Final = 50_000
MAX_CELLS: Final = 400_000
MAX_CLOCKS: Final = 10_000
_FEWER_DIGITS: Final = {EXACT: 4, 4: 3, 3: 2}
_SMALLEST_SIZE_CLASS: Final = 1024

PHASE: Final = "phase"
SOURCE: Final = "source"
START: Final = "start"
Values = Callable[[Request], Sequence[Any]]

# The groups that a request falls in. It can have several peers and tags.
_DIMENSIONS: Final[dict[str, Values]] = {
    "side": lambda request: (request.side,),
    "op": lambda request: (request.op,),
    "node": lambda request: (request.node,),
    "client": lambda request: (request.client,),
    "pid": lambda request: (request.pid,),
    "thread": lambda request: (request.thread,),
    "peer": lambda request: request.peers or (None,),
    "size": lambda request: (_size_class(request.size_bytes),),
    "path": lambda request: (_path(request),),
    "outcome": lambda request: (request.outcome,),
    "status": lambda request: (request.status,),
    "tag": lambda request: list(request.tags) or (None,),
    "culprit": lambda request: (request.culprit,),
    "dominant": lambda request: (request.dominant_phase,),
    "key": lambda request: (request.key,),
}
DIMENSIONS: Final = (*_DIMENSIONS, PHASE, SOURCE)


class Group(NamedTuple):
    """`measured` holds the totals of `requests` or, in a phase's group, that phase where it was seen."""

    labels: dict[str, Any]
    requests: Distribution
    measured: Distribution

    @property
    def unseen(self) -> int:
        return self.requests.count - self.measured.count


class Groups:
    """A reducer. With `phase`, or PHASE among `by`, phases are measured instead of totals."""

    def __init__(
        self, test: Test, by: Sequence[str], phase: str | None, every_us: int, file_of: Callable[[Request], str | None]
    ) -> None:
        dimensions: dict[str, Values] = {
            START: lambda request: (request.end_us - request.end_us % every_us,),
            "pod": lambda request: (request.clock or None,),
            SOURCE: lambda request: (file_of(request),),
            **_DIMENSIONS,
        }
        self.names = group_names(by, phase, every_us)
        self._names = [name for name in self.names if name != PHASE]
        self._values = [dimensions[name] for name in self._names]
        self._test = test
        self._phase = phase
        self.of_phases = PHASE in self.names
        self.digits = EXACT
        self.spans_us: dict[str, tuple[int, int]] = {}  # by clock: the first start and the last end
        self._cells = 0
        self._distributions: dict[tuple[tuple[Any, ...], str], Distribution] = {}  # by labels and phase or ""

    def observe(self, request: Request) -> None:
        if not self._test(request):
            return
        self._cover(request.clock, request.end_us - request.total_us, request.end_us)
        for labels in product(*[values(request) for values in self._values]):
            requests = self._distribution(labels, "")
            requests.errors += request.outcome == ERROR
            requests.size_bytes += 0 if request.outcome == ERROR else request.size_bytes or 0
            self._cells += requests.add(0 if self.of_phases else request.total_us, self.digits)
            if self._phase is not None:
                if (took_us := phase_us(request, self._phase)) is not None:
                    self._cells += self._distribution(labels, self._phase).add(took_us, self.digits)
            elif self.of_phases:
                for phase, took_us in request.phases.items():
                    self._cells += self._distribution(labels, phase).add(took_us, self.digits)
        while self._cells > MAX_CELLS:
            self._round_to(_FEWER_DIGITS.get(self.digits))

    def merge(self, other: "Groups") -> None:
        if other.digits < self.digits:
            self._round_to(other.digits)
        for clock, (first_us, last_us) in other.spans_us.items():
            self._cover(clock, first_us, last_us)
        while other._distributions:
            (labels, phase), theirs = other._distributions.popitem()
            ours = self._distribution(labels, phase)
            self._cells -= len(ours.counts)
            ours.merge(theirs, self.digits)
            self._cells += len(ours.counts)
            while self._cells > MAX_CELLS:
                self._round_to(_FEWER_DIGITS.get(self.digits))

    def __iter__(self) -> Iterator[Group]:
        """By labels; the phases of one group by their total time, largest first."""
        for (labels, phase), measured in sorted(self._distributions.items(), key=_order):
            named = dict(zip(self._names, labels, strict=True))
            if phase:
                yield Group(named | {PHASE: phase}, self._distributions[labels, ""], measured)
            elif not self.of_phases:
                yield Group(named, measured, measured)
            elif self._phase is not None and (labels, self._phase) not in self._distributions:
                yield Group(named | {PHASE: self._phase}, measured, Distribution())

    def __bool__(self) -> bool:
        return bool(self._distributions)

    def __getstate__(self) -> dict[str, Any]:
        return {"digits": self.digits, "spans_us": self.spans_us, "_distributions": self._distributions}

    def _distribution(self, labels: tuple[Any, ...], phase: str) -> Distribution:
        found = self._distributions.get((labels, phase))
        if found is None:
            if len(self._distributions) >= MAX_GROUPS:
                raise _too_many(f"more than {MAX_GROUPS:,} groups")
            found = self._distributions[labels, phase] = Distribution()
        return found

    def _cover(self, clock: str, first_us: int, last_us: int) -> None:
        known = self.spans_us.get(clock)
        if known is None:
            if len(self.spans_us) < MAX_CLOCKS:
                self.spans_us[clock] = first_us, last_us
        elif first_us < known[0] or last_us > known[1]:
            self.spans_us[clock] = min(first_us, known[0]), max(last_us, known[1])

    def _round_to(self, digits: int | None) -> None:
        if digits is None:
            raise _too_many("too many groups of this size")
        self.digits = digits
        for distribution in self._distributions.values():
            distribution.round_to(digits)
        self._cells = sum(len(distribution.counts) for distribution in self._distributions.values())


def _too_many(what: str) -> KvwatchError:
    return KvwatchError(f"{what}; use fewer --by, a longer --every, or filters")


def group_names(by: Sequence[str], phase: str | None, every_us: int) -> list[str]:
    """The labels of each group. A pid or a thread id means nothing without the pod that wrote it."""
    within = {"pid": ["pod", "pid"], "thread": ["pod", "pid", "thread"], PHASE: []}
    names = [START] * bool(every_us) + ["side", *(name for given in by for name in within.get(given, [given]))]
    return [*dict.fromkeys(names)] + [PHASE] * (PHASE in by or phase is not None)


def _order(item: tuple[tuple[tuple[Any, ...], str], Distribution]) -> tuple[Any, ...]:
    (labels, phase), measured = item
    return [(label is None, label) for label in labels], -measured.total, phase


def _size_class(size_bytes: int | None) -> int | None:
    """The class's upper bound: 0, 1 KiB, and each fourfold step from there."""
    if not size_bytes:
        return size_bytes
    bound = _SMALLEST_SIZE_CLASS
    while bound < size_bytes:
        bound *= 4
    return bound


def _path(request: Request) -> str | None:
    """How far the lines show that the request went."""
    steps = [step for step in ("meta", "data") if phase_us(request, step) is not None]
    steps += ["l2"] * ("entry_l2" in request.phases)
    return "+".join(["entry", *steps]) if request.node or steps else None
