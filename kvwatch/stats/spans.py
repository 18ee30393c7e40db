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
class Spans:
    """The first start and the last end of some requests.

    They are kept by pod, because each pod has its own clock, and by day, so that a stray date can be left out.
    """

    def __init__(self) -> None:
        self._parts: dict[tuple[str, int], list[int]] = {}  # the first start, the last end, and the count

    def __len__(self) -> int:
        return len(self._parts)

    def add(self, request: Request) -> None:
        self._cover((request.clock, request.end_us // _DAY_US), request.end_us - request.total_us, request.end_us, 1)

    def merge(self, other: "Spans") -> None:
        for key, (first_us, last_us, count) in other._parts.items():
            self._cover(key, first_us, last_us, count)

    def bounds_us(self, offsets_us: Mapping[str, int]) -> tuple[int, int]:
        """`offsets_us` says how far each pod's clock is ahead. Dates far from the rest, such as 1970, do not count."""
        parts = [
            (first_us - offsets_us.get(pod, 0), last_us - offsets_us.get(pod, 0), count)
            for (pod, _), (first_us, last_us, count) in self._parts.items()
        ]
        main = main_span((at_us, count) for first_us, last_us, count in parts for at_us in (first_us, last_us))
        inside = [(first_us, last_us) for first_us, last_us, _ in parts if main.holds(last_us)]
        return min((first for first, _ in inside), default=0), max((last for _, last in inside), default=0)

    def _cover(self, key: tuple[str, int], first_us: int, last_us: int, count: int) -> None:
        part = self._parts.get(key)
        if part is not None:
            part[0], part[1], part[2] = min(part[0], first_us), max(part[1], last_us), part[2] + count
        elif len(self._parts) < _MAX_PARTS:
            self._parts[key] = [first_us, last_us, count]
