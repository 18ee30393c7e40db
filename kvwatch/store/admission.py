"""Which slow and failed requests are worth keeping, and which of them go in when there are too many. Pure."""

from heapq import heappush, heappushpop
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


def is_severe(outcome: str, total_us: int, op: str, keys: int | None, slow: SlowLimits) -> bool:
    """Whether a request failed or was much more than slow. Raising `--slow` makes no stall mild."""
    limit_us = min(slow.of(op, keys), _DEFAULT_SLOW.of(op, keys))
    return outcome == ERROR or total_us >= min(SEVERE_FACTOR * limit_us, SECOND_US)


class Admission:
    """Leaves out mildly slow requests where they come in crowds, and holds the rest to the recorder's rate.

    Even in a crowd it takes each request that an incident may name as an example, and the `top_n` slowest.
    """

    def __init__(self, slow: SlowLimits = _DEFAULT_SLOW, top_n: int = 50) -> None:
        self.thinned = 0  # left out as not worth keeping
        self.over_rate = 0  # worth keeping, and lost
        self._slow = slow
        self._top_n = top_n
        self._rate = RateLimit()
        self._counts: BoundedMap[int, int] = BoundedMap(_MAX_WINDOWS)
        self._slowest_us: BoundedMap[int, list[int]] = BoundedMap(_MAX_WINDOWS)  # a heap for each window
        self._examples: BoundedMap[tuple[str, int, tuple[str, ...]], ExampleTrace] = BoundedMap(_MAX_CELLS)

    def choose(self, requests: list[Request], now_s: float) -> list[Request]:
        """Those to keep, in their order. Only the rate goes by `now_s`."""
        crowded, needed, wanted = self._crowded(requests), [], set()
        for request in sorted(requests, key=_DURATION, reverse=True):
            severe = is_severe(request.outcome, request.total_us, request.op, request.keys, self._slow)
            is_slowest, is_example = self._note_duration(request), self._note_example(request, severe)
            if is_slowest or is_example:
                needed.append(request)
            elif severe or request not in crowded:
                wanted.add(request)
        chosen = set(self._rate.choose(needed, now_s))
        chosen.update(self._rate.choose([each for each in requests if each in wanted], now_s, _RESERVED_SHARE))
        self.thinned += len(requests) - len(needed) - len(wanted)
        self.over_rate += len(needed) + len(wanted) - len(chosen)
        return [request for request in requests if request in chosen]

    def begin_interval(self) -> None:
        """From here on, earlier requests keep none from being among the slowest. For a page that starts empty."""
        self._slowest_us.clear()

    def _crowded(self, requests: list[Request]) -> set[Request]:
        """Those that come after the start of a crowd, which lasts until a whole window has had none."""
        by_window: dict[int, list[Request]] = {}
        for request in requests:
            by_window.setdefault(request.end_us // WINDOW_US, []).append(request)
        crowded: set[Request] = set()
        for window, some in sorted(by_window.items()):
            count = self._counts.get(window, 0)
            self._counts[window] = count + len(some)
            goes_on = self._counts.get(window - 1, 0) > CROWD_REQUESTS
            crowded.update(some if goes_on else some[max(0, CROWD_REQUESTS - count) :])
        return crowded

    def _note_duration(self, request: Request) -> bool:
        """Whether it is among the slowest of its window so far."""
        heap = self._slowest_us.setdefault(request.end_us // WINDOW_US, [])
        if len(heap) < self._top_n:
            heappush(heap, request.total_us)
            return True
        return heappushpop(heap, request.total_us) < request.total_us

    def _note_example(self, request: Request, severe: bool) -> bool:
        """Whether it is the worst so far of its pod, second and suspects, as `SecondCounts` ranks them."""
        clock, at_s = request.clock, request.end_us // SECOND_US
        # A mild request's symptom has the request's own suspects, so most need none worked out.
        worst = None if severe else self._examples.get((clock, at_s, tuple(request.suspects)))
        if not request.trace_id or (worst is not None and (request.total_us, request.trace_id) < worst[1:]):
            return False
        if (symptom := symptom_of(request)) is None:
            return False
        cell, example = (clock, at_s, symptom.suspects), (symptom.level, request.total_us, request.trace_id)
        if example < self._examples.get(cell, example):
            return False
        self._examples[cell] = example
        return True
