"""Which requests a command is about, and what to say when there are none."""

import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final

from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.request import Request
from kvwatch.logs.event import readable
from kvwatch.offline.times import Moment
from kvwatch.stats.dimensions import DIMENSIONS, FILTERS, OF_RECORD, Value, Values, known_size

Predicate = Callable[[Request], bool]
Bounds = tuple[int, float]  # the least and the most, both included

_MAX_VALUES_COUNTED: Final = 2000
_MAX_VALUES_NAMED: Final = 8


@dataclass
class Selection:
    """The filters of a query. Different filters must all hold; of one filter's values, any one will do."""

    wanted: dict[str, list[Value]] = field(default_factory=dict)  # by dimension
    duration_us: Bounds | None = None
    size_bytes: Bounds | None = None
    in_flight_at: Moment | None = None

    @property
    def trace_prefixes(self) -> list[str]:
        return [str(prefix) for prefix in self.wanted.get("trace", [])]

    @property
    def of_record(self) -> bool:
        """Whether a request's own access record decides all the filters."""
        return OF_RECORD.issuperset(self.wanted) and "key" not in self.wanted  # other lines name more of a batch's keys

    def predicate(self, directory: Directory, span_us: Callable[[], tuple[int, int]] = lambda: (0, 0)) -> Predicate:
        """`span_us` gives the first and last time of the input, which a moment such as 02:00 needs for its date."""
        checks = [has_one_of(name, values, directory) for name, values in self.wanted.items()]
        if (duration_us := self.duration_us) is not None:
            checks.append(lambda request: _is_within(request.total_us, duration_us))
        if (size_bytes := self.size_bytes) is not None:
            checks.append(lambda request: _is_within(known_size(request), size_bytes))
        if self.in_flight_at is not None:
            at_us = self.in_flight_at.resolve(*span_us())
            checks.append(lambda request: 0 <= request.shared_end_us - at_us <= request.total_us)
        if not checks:
            return lambda request: True
        return checks[0] if len(checks) == 1 else lambda request: all(check(request) for check in checks)


def _is_within(value: int | None, bounds: Bounds) -> bool:
    return value is not None and bounds[0] <= value <= bounds[1]


def has_one_of(name: str, wanted: Sequence[Value], directory: Directory) -> Predicate:
    """A wanted text may be a shell pattern, such as `kvw-*`."""
    values_of = _values_to_match(name, directory)
    texts = [each for each in wanted if isinstance(each, str)]
    exact = frozenset(wanted) | {_as_gbk(text) for text in texts}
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


def _as_gbk(text: str) -> str:
    """How kvwatch would show this text if a program had logged it in GBK, so that a Chinese key can just be typed."""
    try:
        return readable(text.encode("gbk").decode("latin-1"))
    except UnicodeError:
        return text


def _values_to_match(name: str, directory: Directory) -> Values:
    values_of = DIMENSIONS[name].candidates or DIMENSIONS[name].values
    if not FILTERS[name].of_pods:
        return values_of
    return lambda request: [each for value in values_of(request) if value for each in names_of(str(value), directory)]


def names_of(party: str, directory: Directory) -> list[str]:
    """Every name that people may type for a pod or an address: the pod's name, its `ip:port`, and its `ip`."""
    address = directory.address(party)
    return [each for each in (party, directory.name(party), address, address.rpartition(":")[0].strip("[]")) if each]


class OccurringValues:
    """A reducer that tells why a query found nothing: which filters match no request, and what they could be."""

    def __init__(self, selection: Selection, directory: Directory) -> None:
        self._checks = {name: has_one_of(name, values, directory) for name, values in selection.wanted.items()}
        self._matched: set[str] = set()
        self.counts: dict[str, Counter[Value]] = {name: Counter() for name in selection.wanted}
        self.requests = 0
        self._partly_named = 0  # requests with keys that no line names

    def observe(self, request: Request) -> None:
        self.requests += 1
        if "key" in self.counts and len(request.named_keys()) < (request.keys or 0):
            self._partly_named += 1
        for name, counts in self.counts.items():
            if name not in self._matched and self._checks[name](request):
                self._matched.add(name)
            for value in DIMENSIONS[name].values(request):
                if value is not None and (value in counts or len(counts) < _MAX_VALUES_COUNTED):
                    counts[value] += 1

    def merge(self, other: "OccurringValues") -> None:
        self.requests += other.requests
        self._partly_named += other._partly_named
        self._matched |= other._matched
        for name, counts in other.counts.items():
            self.counts[name].update(counts)

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("_matched", "counts", "requests", "_partly_named")}

    def hints(self) -> Iterator[str]:
        """A sentence for each filter that matches nothing even when it stands alone."""
        for name, counts in self.counts.items():
            if name in self._matched or not self.requests:
                continue
            commonest = sorted(counts, key=lambda value: (-counts[value], str(value)))[:_MAX_VALUES_NAMED]
            listed = ", ".join(map(str, commonest)) + (" and more" if len(counts) > len(commonest) else "")
            what = f"the values that occur are {listed}" if counts else f"no request has a {DIMENSIONS[name].title.en}"
            yield f"{FILTERS[name].flag} matches nothing; {what}"
            if name == "key" and self._partly_named:
                requests = "1 request" if self._partly_named == 1 else f"{self._partly_named:,} requests"
                yield f"the key may still be in a batch: the logs name only some keys of {requests}"
