"""When a client moved far more data than is usual. It may slow everyone's requests while its own are quick."""

import statistics
from collections import Counter
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.request import OK, Request

_LEAST_BYTES_PER_S: Final = 100 << 20
_LEAST_TIMES_USUAL: Final = 10
_MAX_SUMS: Final = 10_000
_LONGEST_STEP_US: Final = 4096 * SECOND_US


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
        self._sums: Counter[tuple[int, str]] = Counter()
        self._requests: Counter[tuple[int, str]] = Counter()

    def observe(self, request: Request) -> None:
        if request.side == "sdk" and request.size_bytes and request.outcome == OK and request.client:
            place = request.end_us // self._step_us, request.client
            self._sums[place] += request.size_bytes
            self._requests[place] += 1
            if len(self._sums) > _MAX_SUMS:
                self._widen(self._step_us)

    def merge(self, other: "ClientBytes") -> None:
        self._widen(max(self._step_us, other._step_us))
        self._sums.update(other._by(self._step_us, other._sums))
        self._requests.update(other._by(self._step_us, other._requests))
        self._widen(self._step_us)

    def heavy_times(self) -> HeavyTimes:
        heavy = HeavyTimes(self._step_us, {})
        if self._sums and self._step_us <= _LONGEST_STEP_US:
            usual_bytes = statistics.median_low(self._sums.values())
            for (step, client), size_bytes in self._sums.items():
                bytes_per_s = size_bytes * SECOND_US // self._step_us
                if bytes_per_s >= _LEAST_BYTES_PER_S and size_bytes >= _LEAST_TIMES_USUAL * usual_bytes:
                    heavy.rates.setdefault(step, {})[client] = bytes_per_s, size_bytes // self._requests[step, client]
        return heavy

    def _widen(self, step_us: int) -> None:
        """To the shortest step from `step_us` on at which the sums fit."""
        while len(sums := self._by(step_us, self._sums)) > _MAX_SUMS:
            step_us *= 2
        self._step_us, self._sums, self._requests = step_us, sums, self._by(step_us, self._requests)

    def _by(self, step_us: int, finer: Counter[tuple[int, str]]) -> Counter[tuple[int, str]]:
        sums: Counter[tuple[int, str]] = Counter()
        if step_us <= _LONGEST_STEP_US:
            for (step, client), amount in finer.items():
                sums[step * self._step_us // step_us, client] += amount
        return sums
