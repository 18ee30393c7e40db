"""Which requests a command is about."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kvwatch.diagnose.request import Request
from kvwatch.offline.times import Moment
from kvwatch.stats.dimensions import DIMENSIONS, FILTERS, Value

Predicate = Callable[[Request], bool]
Bounds = tuple[int, float]  # the least and the most, both included


@dataclass
class Selection:
    """The filters of a query. Different filters must all hold; of one filter's values, any one will do."""

    wanted: dict[str, list[Value]] = field(default_factory=dict)  # by dimension
    duration_us: Bounds | None = None
    size_bytes: Bounds | None = None
    in_flight_at: Moment | None = None

    def predicate(self, span_us: Callable[[], tuple[int, int]]) -> Predicate:
        """`span_us` gives the first and last time of the input, which a moment such as 02:00 needs for its date."""
        checks = [_has_one_of(name, values) for name, values in self.wanted.items()]
        if (duration_us := self.duration_us) is not None:
            checks.append(lambda request: _is_within(request.total_us, duration_us))
        if (size_bytes := self.size_bytes) is not None:
            checks.append(lambda request: _is_within(request.size_bytes, size_bytes))
        if self.in_flight_at is not None:
            at_us = self.in_flight_at.resolve(*span_us())
            checks.append(lambda request: request.end_us - request.total_us <= at_us <= request.end_us)
        if not checks:
            return lambda request: True
        return checks[0] if len(checks) == 1 else lambda request: all(check(request) for check in checks)


def _is_within(value: int | None, bounds: Bounds) -> bool:
    return value is not None and bounds[0] <= value <= bounds[1]


def _has_one_of(name: str, wanted: Sequence[Value]) -> Predicate:
    """A wanted text may be a shell pattern, such as `kvw-*`."""
    values_of = FILTERS[name].values or DIMENSIONS[name].values
    exact = frozenset(wanted)
    texts = [each for each in wanted if isinstance(each, str)]
    if FILTERS[name].by_start:
        patterns = [re.escape(text) for text in texts]
    else:
        patterns = [fnmatch.translate(text) for text in texts if any(sign in text for sign in "*?[")]
    if not patterns:
        return lambda request: not exact.isdisjoint(values_of(request))
    pattern = re.compile("|".join(patterns))
    return lambda request: any(
        value in exact or (isinstance(value, str) and pattern.match(value)) for value in values_of(request)
    )
