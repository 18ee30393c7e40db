"""The last minute of requests, added up for `kvwatch watch`. Time arrives as an argument."""

from collections import deque
from typing import Final

from kvwatch.diagnose.request import Request
from kvwatch.stats.spans import Spans
from kvwatch.stats.sums import RequestSums

WINDOW_S: Final = 60
MAX_LATEST: Final = 50
_SLOT_S: Final = 5
_MAX_OPS: Final = 64
_MAX_CELLS: Final = 500
_MAX_PODS: Final = 2000
_DIGITS: Final = 3


class Trouble:
    """The slow and failed requests of one side. For each name: how many they were, and their microseconds."""

    def __init__(self) -> None:
        self.phases: dict[str, tuple[int, int]] = {}
        self.suspects: dict[str, tuple[int, int]] = {}
        self.clients: dict[str, tuple[int, int]] = {}

    def add(self, request: Request) -> None:
        for phase, took_us in request.phases.items():
            _count(self.phases, phase, 1, took_us)
        for suspect in request.suspects:
            _count(self.suspects, suspect, 1, request.blamed_us or request.total_us)
        if request.client:
            _count(self.clients, request.client, 1, request.total_us)

    def merge(self, other: "Trouble") -> None:
        for ours, theirs in (
            (self.phases, other.phases),
            (self.suspects, other.suspects),
            (self.clients, other.clients),
        ):
            for name, (requests, took_us) in theirs.items():
                _count(ours, name, requests, took_us)


def _count(sums: dict[str, tuple[int, int]], name: str, requests: int, took_us: int) -> None:
    if name in sums or len(sums) < _MAX_PODS:
        known_requests, known_us = sums.get(name, (0, 0))
        sums[name] = known_requests + requests, known_us + took_us


class Stretch:
    """The requests that were counted from `start_s` on, by the monotonic clock."""

    def __init__(self, start_s: float) -> None:
        self.start_s = start_s
        self.ops: dict[tuple[str, str], RequestSums] = {}  # by side and op
        self.trouble: dict[str, Trouble] = {}  # by side
        self.spans = Spans()

    def add(self, request: Request) -> None:
        self._sums(request.side, request.op).add(request)
        self.spans.add(request)
        if request.troubled:
            self.trouble.setdefault(request.side, Trouble()).add(request)

    def merge(self, other: "Stretch") -> None:
        for (side, op), sums in other.ops.items():
            self._sums(side, op).merge(sums)
        for side, trouble in other.trouble.items():
            self.trouble.setdefault(side, Trouble()).merge(trouble)
        self.spans.merge(other.spans)

    def _sums(self, side: str, op: str) -> RequestSums:
        sums = self.ops.get((side, op))
        if sums is None:
            name = op if len(self.ops) < _MAX_OPS else "other"
            sums = self.ops.setdefault((side, name), RequestSums(_DIGITS, _MAX_CELLS))
        return sums


class Activity:
    """The requests that were counted in the last WINDOW_S seconds, and the latest slow and failed ones as JSON.

    Requests leave the window by when they were counted, and not by their timestamps, which may be on any clock.
    """

    def __init__(self) -> None:
        self.latest: deque[dict[str, object]] = deque(maxlen=MAX_LATEST)
        self._stretches = [Stretch(0.0)]

    def observe(self, request: Request) -> None:
        self._stretches[-1].add(request)
        if request.troubled:
            self.latest.append(request.as_json())

    def advance(self, now_s: float) -> None:
        current = self._stretches[-1]
        if not current.start_s:
            current.start_s = now_s
        elif now_s - current.start_s >= _SLOT_S:
            kept = [each for each in self._stretches if now_s - each.start_s <= WINDOW_S]
            self._stretches = [*kept, Stretch(now_s)]

    def window(self) -> Stretch:
        whole = Stretch(self._stretches[0].start_s)
        for stretch in self._stretches:
            whole.merge(stretch)
        return whole
