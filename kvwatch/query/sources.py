"""Where requests come from: logs, or what a daemon kept. The commands treat both alike."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Final, Generic

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.join.offsets import real_offsets
from kvwatch.offline.analyse import AnyReducer, Logs
from kvwatch.offline.focus import Focus, Window
from kvwatch.offline.inputs import find_inputs
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.survey import Survey
from kvwatch.offline.times import TimeRange
from kvwatch.query.selection import Predicate
from kvwatch.stats.dimensions import DIMENSIONS, Dimension
from kvwatch.stats.main_span import main_span
from kvwatch.store.stores import Row, Stores

ALL_ARE_SLOW: Final = SlowLimits(0)  # only slow and failed requests get a waterfall and keep their lines
_DAY_US: Final = 86_400 * SECOND_US
_USUAL_STORE_SPAN_US: Final = 31 * _DAY_US
_ROWS_COUNTED_A_DAY: Final = 500


class LogSource:
    """Every request in a set of logs that ends within `time_range`.

    `warn` is called once, as soon as it is known what is wrong with the logs.
    """

    kept_only = False

    def __init__(
        self, logs: Logs, paths: Sequence[str], slow: SlowLimits, time_range: TimeRange, warn: Callable[[Survey], None]
    ) -> None:
        self.logs = logs
        self.paths = paths
        self.scratch = logs.scratch
        self.slow = slow
        self.time_range = time_range
        self._warn: Callable[[Survey], None] | None = warn

    @property
    def span_us(self) -> tuple[int, int]:
        """On the shared clock, after `reduce`."""
        return self.logs.survey.shared_span_us

    @property
    def logged_span_us(self) -> tuple[int, int]:
        return self.logs.survey.first_us, self.logs.survey.last_us

    @property
    def corrections_us(self) -> dict[str, int]:
        return self.logs.survey.corrections_us

    @property
    def offsets(self) -> dict[str, int]:
        """How far each pod's clock is ahead of most others. Known after `reduce`."""
        return self.logs.survey.offsets

    @property
    def directory(self) -> Directory:
        """Complete after `reduce`."""
        return self.logs.survey.directory

    def reduce(self, make_reducer: Callable[[], AnyReducer], focus: Focus | None = None) -> AnyReducer:
        reducer = self.logs.reduce(make_reducer, slow=self.slow, window=self.time_range, focus=focus)
        self.warn()
        return reducer

    def warn(self) -> None:
        warn, self._warn = self._warn, None
        if warn is not None:
            warn(self.logs.survey)

    def dimensions(self, names: Sequence[str]) -> dict[str, Dimension]:
        """The table of dimensions. Of those that only the logs know, the ones in `names` are filled in."""
        labels: dict[str, Callable[[], dict[int, str]]] = {"source": lambda: self.logs.sources, "input": self._inputs}
        return DIMENSIONS | {name: _by_file(DIMENSIONS[name], labels[name]()) for name in names if name in labels}

    def _inputs(self) -> dict[int, str]:
        """The PATH that each file was found under. If two PATHs hold a file, it belongs to the first."""
        paths = {found.path: path for path in reversed(self.paths) for found in find_inputs([path])}
        return {
            number: paths.get(name) or paths.get(name.partition("!")[0], name)
            for number, name in self.logs.sources.items()
        }


def _by_file(dimension: Dimension, labels: dict[int, str]) -> Dimension:
    return dimension._replace(values=lambda request: (labels.get(request.source),))


class StoreSource:
    """The requests in daemons' stores that end within `time_range`. A daemon keeps only slow and failed ones.

    Each is slow as its daemon judged it, unless `slow` is given.
    """

    kept_only = True

    def __init__(
        self, state_dirs: Sequence[Path], scratch: Scratch, time_range: TimeRange, slow: SlowLimits | None
    ) -> None:
        self.reader = Stores(state_dirs)
        self.known_slow = slow or self.reader.slow_limits()
        self.slow = self.known_slow or SlowLimits()
        self.offsets = self.reader.clock_offsets_us()
        self.corrections_us = real_offsets(self.offsets)
        self.scratch = scratch
        self.time_range = time_range
        self.given_slow = slow

    @cached_property
    def span_us(self) -> tuple[int, int]:
        """On the shared clock. Only a request near an end of the logged span can be the first or the last."""
        (first_us, last_us), aheads_us = self.logged_span_us, [0, *self.corrections_us.values()]
        if not (reach_us := max(aheads_us) - min(aheads_us)):
            return first_us, last_us

        def ends_us(since_us: int, until_us: int) -> Iterator[int]:
            rows = self.reader.rows(max(since_us, first_us), min(until_us, last_us) + 1)
            return (each.end_us - self.corrections_us.get(each.clock, 0) for _, each in rows)

        firsts_us, lasts_us = ends_us(first_us, first_us + reach_us), ends_us(last_us - reach_us, last_us)
        return min(firsts_us, default=0), max(lasts_us, default=0)

    @cached_property
    def logged_span_us(self) -> tuple[int, int]:
        """From the first request to the last, without the few whose dates are far off."""
        first_us, last_us = self.reader.span_us()
        if last_us - first_us <= _USUAL_STORE_SPAN_US:
            return first_us, last_us
        counts: list[tuple[int, int]] = []
        while True:
            until_us = first_us + _DAY_US
            count = len(list(islice(self.reader.rows(first_us, until_us), _ROWS_COUNTED_A_DAY)))
            counts += [(end_us, count) for end_us in self.reader.span_us(first_us, until_us)]
            first_us = self.reader.span_us(until_us)[0]
            if not first_us:
                span = main_span(counts)
                return span.first_us, span.last_us

    @cached_property
    def directory(self) -> Directory:
        return directory_of(self.reader)

    def reduce(self, make_reducer: Callable[[], AnyReducer], trace_prefixes: Sequence[str] = ()) -> AnyReducer:
        reducer = make_reducer()
        for request in self.requests(getattr(reducer, "wants_detail", None), trace_prefixes):
            reducer.observe(request)
        return reducer

    def requests(self, wants_detail: Predicate | None, trace_prefixes: Sequence[str] = ()) -> Iterator[Request]:
        """Only those that `wants_detail` accepts have their bars and lines."""
        for place, request in self.rows(*self.range_us(), trace_prefixes):
            if wants_detail and wants_detail(request) and (detailed := self.reader.detailed(place)):
                request.bars, request.events = detailed.bars, detailed.events
            yield request

    def range_us(self) -> tuple[int | None, int | None]:
        return self.time_range.resolve(*(self.span_us if self.time_range.needs_logs else (0, 0)))

    def rows(self, since_us: int | None, until_us: int | None, trace_prefixes: Sequence[str] = ()) -> Iterator[Row]:
        """Those that end in a range on the shared clock."""
        window = Window(since_us, until_us, self.corrections_us)
        for own in [(None, None)] if since_us is None and until_us is None else window.on_own_clocks():
            for place, request in self.reader.rows(own[0], own[1], trace_prefixes):
                if window.place(judged(request, self.given_slow)):
                    yield place, request

    def dimensions(self, names: Sequence[str]) -> dict[str, Dimension]:
        return DIMENSIONS


def judged(request: Request, slow: SlowLimits | None) -> Request:
    """The same request, slow or not by these limits. Without any, it stays as it was judged before."""
    if slow is not None:
        request.slow = request.total_us >= slow.of(request.op, request.keys)
    return request


def directory_of(reader: Stores) -> Directory:
    """Which pod has which address."""
    directory = Directory()
    for each in reader.readers:
        for address, pod in each.pods_by_address().items():
            directory.add(address, pod)
    return directory


Source = LogSource | StoreSource


class Selected(Generic[AnyReducer]):
    """Shows a reducer only the requests that `selects` accepts. It is false without any, or if the reducer is."""

    def __init__(self, selects: Predicate, reducer: AnyReducer) -> None:
        self.reducer = reducer
        self._selects = selects
        self._any = False
        if wants_detail := getattr(reducer, "wants_detail", None):
            self.wants_detail = lambda request: selects(request) and wants_detail(request)
        if observe_outside := getattr(reducer, "observe_outside", None):
            self.observe_outside = lambda request: selects(request) and observe_outside(request)

    def observe(self, request: Request) -> None:
        if self._selects(request):
            self._any = True
            self.reducer.observe(request)

    def merge(self, other: "Selected[AnyReducer]") -> None:
        self._any = self._any or other._any
        self.reducer.merge(other.reducer)

    def __bool__(self) -> bool:
        return self._any and bool(self.reducer)

    def __getstate__(self) -> dict[str, object]:
        return {"reducer": self.reducer, "_any": self._any}
