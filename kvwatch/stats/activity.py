"""The last minute of requests, added up for `kvwatch watch`. Time arrives as an argument."""

from collections import deque
from typing import Final

from kvwatch.diagnose.request import Request
from kvwatch.logs.operations import SIDES
from kvwatch.stats.sums import RequestSums
from kvwatch.stats.time_covered import TimeCovered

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
        self.ops: dict[str, dict[str, RequestSums]] = {side: {} for side in SIDES}  # by side, then by op
        self.trouble: dict[str, Trouble] = {side: Trouble() for side in SIDES}
        self.spans = TimeCovered()

    def add(self, request: Request) -> None:
        self._sums(request.side, request.op).add(request)
        self.spans.add(request)
        if request.troubled:
            self.trouble[request.side].add(request)

    def merge(self, other: "Stretch") -> None:
        for side in SIDES:
            for op, sums in other.ops[side].items():
                self._sums(side, op).merge(sums)
            self.trouble[side].merge(other.trouble[side])
        self.spans.merge(other.spans)

    def _sums(self, side: str, op: str) -> RequestSums:
        ops = self.ops[side]
        sums = ops.get(op)
        if sums is None:
            sums = ops.setdefault(op if len(ops) < _MAX_OPS else "other", RequestSums(_DIGITS, _MAX_CELLS))
        return sums


class Activity:
    """The requests that were counted in the last WINDOW_S seconds, and the latest slow and failed ones.

    Requests leave the window by when they were counted, and not by their timestamps, which may be on any clock.
    """

    def __init__(self) -> None:
        self.latest: deque[dict[str, object]] = deque(maxlen=MAX_LATEST)
        self._arrived: deque[Request] = deque(maxlen=MAX_LATEST)
        self._stretches = [Stretch(0.0)]

    def observe(self, request: Request) -> None:
        self._stretches[-1].add(request)
        if request.troubled:
            self._arrived.append(request)

    def advance(self, now_s: float) -> None:
        current = self._stretches[-1]
        self._set_down_latest()
        if not current.start_s:
            current.start_s = now_s
        elif now_s - current.start_s >= _SLOT_S:
            kept = [each for each in self._stretches if now_s - each.start_s <= WINDOW_S]
            self._stretches = [*kept, Stretch(now_s)]

    def window(self) -> Stretch:
        """Also brings `latest` up to date."""
        self._set_down_latest()
        whole = Stretch(self._stretches[0].start_s)
        for stretch in self._stretches:
            whole.merge(stretch)
        return whole

    def _set_down_latest(self) -> None:
        """Only the requests that are still among the latest are turned into JSON, which lets go of their lines."""
        self.latest.extend([request.as_json() for request in self._arrived])
        self._arrived.clear()
