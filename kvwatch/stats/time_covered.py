"""The time that a group of requests covers, which its rates are taken over."""

from collections.abc import Mapping
from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.request import Request
from kvwatch.stats.main_span import main_span

_DAY_US: Final = 86_400 * SECOND_US
_MAX_PARTS: Final = 50_000  # 1,600 pods for a month


@mypyc_attr(serializable=True)
class _Part:
    """The first start and the last end of the `count` requests of one pod that ended on one day."""

    def __init__(self, day_us: int, first_us: int, last_us: int) -> None:
        self.day_us = day_us
        self.first_us = first_us
        self.last_us = last_us
        self.count = 0


@mypyc_attr(serializable=True)
class TimeCovered:
    """The first start and the last end of some requests.

    They are kept by pod, because each pod has its own clock, and by day, so that a stray date can be left out.
    """

    def __init__(self) -> None:
        self._parts: dict[tuple[str, int], _Part] = {}
        self._latest: dict[str, _Part] = {}  # by pod; the next request nearly always belongs there

    def add(self, request: Request) -> int:
        """Like `merge`, returns the number of new parts, for a caller that bounds those of many groups together."""
        return self._cover(request.clock, request.end_us - request.total_us, request.end_us, 1)

    def merge(self, other: "TimeCovered") -> int:
        return sum(
            [self._cover(pod, part.first_us, part.last_us, part.count) for (pod, _), part in other._parts.items()]
        )

    def bounds_us(self, offsets_us: Mapping[str, int]) -> tuple[int, int]:
        """`offsets_us` says how far each pod's clock is ahead. Dates far from the rest, such as 1970, do not count."""
        parts = [
            (part.first_us - offsets_us.get(pod, 0), part.last_us - offsets_us.get(pod, 0), part.count)
            for (pod, _), part in self._parts.items()
        ]
        main = main_span([(at_us, count) for first_us, last_us, count in parts for at_us in (first_us, last_us)])
        inside = [(first_us, last_us) for first_us, last_us, _ in parts if main.holds(last_us)]
        return min([first for first, _ in inside], default=0), max([last for _, last in inside], default=0)

    def _cover(self, pod: str, first_us: int, last_us: int, count: int) -> int:
        part = self._latest.get(pod)
        if part is None or not 0 <= last_us - part.day_us < _DAY_US:
            day_us = last_us - last_us % _DAY_US
            if (pod, day_us) not in self._parts and len(self._parts) >= _MAX_PARTS:
                return 0
            part = self._latest[pod] = self._parts.setdefault((pod, day_us), _Part(day_us, first_us, last_us))
        if first_us < part.first_us:
            part.first_us = first_us
        if last_us > part.last_us:
            part.last_us = last_us
        part.count += count
        return int(part.count == count)
