"""Which slow and failed requests are worth keeping, and which of them go in when there are too many. Pure."""

from heapq import heappush, heapreplace
from operator import attrgetter
from typing import Final

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import ERROR, Request
from kvwatch.incidents.second_counts import ExampleTrace
from kvwatch.incidents.symptoms import symptom_of
from kvwatch.store.rate_limit import RateLimit

WINDOW_US: Final = 10 * SECOND_US  # of log time, so that a backlog is thinned like a live run
CROWD_REQUESTS: Final = 1000  # in one window
SEVERE_FACTOR: Final = 6
_DEFAULT_SLOW: Final = SlowLimits()
_MAX_WINDOWS: Final = 1000
_MAX_CELLS: Final = 10_000  # forgetting one only keeps a request more
_RESERVED_SHARE: Final = 0.1  # of the rate's burst, for examples and the slowest
_DURATION: Final = attrgetter("total_us", "trace_id")

_Cell = tuple[str, int, tuple[str, ...]]  # pod, second and suspects
_Example = tuple[_Cell, ExampleTrace]


def is_severe(outcome: str, total_us: int, op: str, keys: int | None, slow: SlowLimits) -> bool:
    """Whether a request failed or was much more than slow. Raising `--slow` makes no stall mild."""
    limit_us = min(slow.of(op, keys), _DEFAULT_SLOW.of(op, keys))
    return outcome == ERROR or total_us >= min(SEVERE_FACTOR * limit_us, SECOND_US)


class _Window:
    """The slow and failed requests that ended in one WINDOW_US."""

    def __init__(self) -> None:
        self.count = 0
        self.slowest_us: list[int] = []  # a heap


class _Held:
    """A request that may be kept, and why. A later one may yet take its place as one of the slowest, or as example."""

    def __init__(self, request: Request, wanted: bool, slowest_in: _Window | None, example: _Example | None) -> None:
        self.request: Final = request
        self.wanted: Final = wanted
        self.slowest_in: Final = slowest_in
        self.example: Final = example


class Admission:
    """Leaves out mildly slow requests where they come in crowds, and holds the rest to the recorder's rate.

    Even in a crowd it takes each request that an incident may name as an example, and the `top_n` slowest.
    A crowd lasts until a whole window has had none. Call `sift` as requests come, and `choose` now and then.
    """

    def __init__(self, slow: SlowLimits = _DEFAULT_SLOW, top_n: int = 50) -> None:
        self.thinned = 0  # left out as not worth keeping
        self.over_rate = 0  # worth keeping, and lost
        self.held: list[_Held] = []
        self._slow = slow
        self._top_n = top_n
        self._rate = RateLimit()
        self._windows: dict[int, _Window] = BoundedMap(_MAX_WINDOWS)
        self._examples: dict[_Cell, ExampleTrace] = BoundedMap(_MAX_CELLS)

    def sift(self, requests: list[Request]) -> list[Request]:
        """Returns those that are not worth keeping, and holds the others."""
        thinned: list[Request] = []
        for request in requests:
            number = request.end_us // WINDOW_US
            window = self._windows.get(number) or self._windows.setdefault(number, _Window())
            window.count += 1
            severe = is_severe(request.outcome, request.total_us, request.op, request.keys, self._slow)
            wanted = severe or not (window.count > CROWD_REQUESTS or self._was_crowded(number - 1))
            is_slowest, example = self._note_duration(request, window), self._note_example(request, severe)
            if wanted or is_slowest or example is not None:
                self.held.append(_Held(request, wanted, window if is_slowest else None, example))
            else:
                thinned.append(request)
        self.thinned += len(thinned)
        return thinned

    def choose(self, now_s: float) -> tuple[list[Request], list[Request]]:
        """The held requests, in their order: those to keep, and the others. Only the rate goes by `now_s`."""
        needed: list[Request] = []
        wanted: list[Request] = []
        for each in self.held:
            if self._is_needed(each):
                needed.append(each.request)
            elif each.wanted:
                wanted.append(each.request)
        needed.sort(key=_DURATION, reverse=True)
        chosen = {*self._rate.choose(needed, now_s), *self._rate.choose(wanted, now_s, _RESERVED_SHARE)}
        requests, self.held = [each.request for each in self.held], []
        self.thinned += len(requests) - len(needed) - len(wanted)
        self.over_rate += len(needed) + len(wanted) - len(chosen)
        return [each for each in requests if each in chosen], [each for each in requests if each not in chosen]

    def begin_interval(self) -> None:
        """From here on, earlier requests keep none from being among the slowest. For a page that starts empty."""
        for window in self._windows.values():
            window.slowest_us = []

    def _was_crowded(self, number: int) -> bool:
        window = self._windows.get(number)
        return window is not None and window.count > CROWD_REQUESTS

    def _is_needed(self, held: _Held) -> bool:
        if held.slowest_in is not None and held.request.total_us >= min(held.slowest_in.slowest_us[:1], default=0):
            return True
        return held.example is not None and self._is_worst(*held.example)

    def _is_worst(self, cell: _Cell, example: ExampleTrace) -> bool:
        return example >= self._examples.get(cell, example)

    def _note_duration(self, request: Request, window: _Window) -> bool:
        """Whether it is among the slowest of its window so far."""
        heap = window.slowest_us
        if len(heap) < self._top_n:
            heappush(heap, request.total_us)
        elif heap and request.total_us > heap[0]:
            heapreplace(heap, request.total_us)
        else:
            return False
        return True

    def _note_example(self, request: Request, severe: bool) -> _Example | None:
        """None unless it is the worst so far of its pod, second and suspects, as `SecondCounts` ranks them."""
        clock, at_s = request.clock, request.end_us // SECOND_US
        # A mild request's symptom has the request's own suspects, so most need none worked out.
        worst = None if severe else self._examples.get((clock, at_s, tuple(request.suspects)))
        if not request.trace_id or (worst is not None and request.total_us < worst[1]):
            return None
        if (symptom := symptom_of(request)) is None:
            return None
        cell, example = (clock, at_s, symptom.suspects), (symptom.level, request.total_us, request.trace_id)
        if not self._is_worst(cell, example):
            return None
        self._examples[cell] = example
        return cell, example
