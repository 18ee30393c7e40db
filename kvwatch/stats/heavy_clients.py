"""When a client moved far more data than is usual. It may slow everyone's requests while its own are quick."""

import statistics
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.request import OK, Request

_LEAST_BYTES_PER_S: Final = 100 << 20
_LEAST_TIMES_USUAL: Final = 10
_MAX_SUMS: Final = 10_000
_LONGEST_STEP_US: Final = 4096 * SECOND_US

_Sums = dict[tuple[int, str], tuple[int, int]]  # by step and client: bytes and requests


class HeavyTimes(NamedTuple):
    step_us: int
    rates: dict[int, dict[str, tuple[int, int]]]  # by step and heavy client: bytes per second and per request

    def clients_at(self, time_us: int) -> list[str]:
        return list(self.rates.get(time_us // self.step_us, ()))

    def load_of(self, client: str) -> tuple[int, int]:
        """Its bytes per second and per request, in the median step of those in which it was heavy."""
        return statistics.median_low(rates[client] for rates in self.rates.values() if client in rates)


class ClientBytes:
    """Bytes by client and step of time. The step doubles to keep the sums few; past the longest, none are kept."""

    def __init__(self) -> None:
        self._step_us = SECOND_US
        self._sums: _Sums = {}

    def observe(self, request: Request) -> None:
        if request.side == "sdk" and request.size_bytes and request.outcome == OK and request.client:
            self._add(request.end_us, request.client, request.size_bytes, 1)

    def merge(self, other: "ClientBytes") -> None:
        self._widen(max(self._step_us, other._step_us))
        self._add_all(other._sums, other._step_us)

    def heavy_times(self) -> HeavyTimes:
        heavy = HeavyTimes(self._step_us, {})
        usual_bytes = statistics.median_low([size_bytes for size_bytes, _ in self._sums.values()] or [0])
        for (step, client), (size_bytes, requests) in self._sums.items():
            bytes_per_s = size_bytes * SECOND_US // self._step_us
            if bytes_per_s >= _LEAST_BYTES_PER_S and size_bytes >= _LEAST_TIMES_USUAL * usual_bytes:
                heavy.rates.setdefault(step, {})[client] = bytes_per_s, size_bytes // requests
        return heavy

    def _add(self, at_us: int, client: str, size_bytes: int, requests: int) -> None:
        if self._step_us <= _LONGEST_STEP_US:
            place = at_us // self._step_us, client
            known_bytes, known_requests = self._sums.get(place, (0, 0))
            self._sums[place] = known_bytes + size_bytes, known_requests + requests
            if len(self._sums) > _MAX_SUMS:
                self._widen(2 * self._step_us)

    def _add_all(self, sums: _Sums, step_us: int) -> None:
        for (step, client), (size_bytes, requests) in sums.items():
            self._add(step * step_us, client, size_bytes, requests)

    def _widen(self, step_us: int) -> None:
        finer = self._sums, self._step_us
        self._sums, self._step_us = {}, step_us
        self._add_all(*finer)
