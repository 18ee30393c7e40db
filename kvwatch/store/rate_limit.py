"""A rate of whole requests, and which requests go in when there are too many."""

from typing import Final

from kvwatch.diagnose.request import ERROR, Request

BURST_REQUESTS: Final = 50_000
REQUESTS_PER_S: Final = 500
LINES_PER_REQUEST: Final = 64  # a longer trace counts as several requests


class RateLimit:
    """A token bucket: it admits `burst` requests at once, and `per_s` more each second."""

    def __init__(self, burst: int = BURST_REQUESTS, per_s: float = REQUESTS_PER_S) -> None:
        self._burst = burst
        self._per_s = per_s
        self._allowance = float(burst)
        self._refilled_s: float | None = None

    def choose(self, requests: list[Request], now_s: float, reserved_share: float = 0) -> list[Request]:
        """Over the rate, half goes to the slowest, and half is spread evenly over the failed and over the rest.

        `reserved_share` of the burst is left for other calls.
        """
        elapsed_s = 0 if self._refilled_s is None else now_s - self._refilled_s
        self._allowance = min(self._burst, self._allowance + elapsed_s * self._per_s)
        self._refilled_s = now_s
        reserved = reserved_share * self._burst
        if sum(map(_cost, requests)) > self._allowance - reserved:
            room = max(0, int(self._allowance - reserved))
            slowest = sorted(requests, key=lambda request: -request.total_us)[: (room + 1) // 2]
            taken = set(slowest)
            rest = [request for request in requests if request not in taken]
            failed = _spread([request for request in rest if request.outcome == ERROR], room // 4)
            taken.update(failed)
            others = _spread([request for request in rest if request not in taken], room - len(taken))
            requests = slowest + failed + others
        chosen = []
        for request in requests:
            if self._allowance >= reserved + 1:  # a retry storm may overdraw it, or it would never get in
                self._allowance -= _cost(request)
                chosen.append(request)
        return chosen


def _cost(request: Request) -> int:
    return 1 + len(request.events) // LINES_PER_REQUEST


def _spread(requests: list[Request], count: int) -> list[Request]:
    count = min(count, len(requests))
    return [requests[step * len(requests) // count] for step in range(count)]
