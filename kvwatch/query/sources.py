"""Where requests come from: logs, or what a daemon kept. The commands treat both alike."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Final, Generic

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.logs.event import readable
from kvwatch.offline.analyse import AnyReducer, Logs
from kvwatch.offline.focus import Focus
from kvwatch.offline.inputs import find_inputs
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.survey import Survey
from kvwatch.offline.times import TimeRange
from kvwatch.query.selection import Predicate
from kvwatch.stats.dimensions import DIMENSIONS, Dimension
from kvwatch.stats.main_span import main_span
from kvwatch.store.reader import StoreReader

NONE_IS_SLOW: Final = SlowLimits(1 << 61)
ALL_ARE_SLOW: Final = SlowLimits(0)  # only slow and failed requests get a waterfall and keep their lines
_DAY_US: Final = 86_400 * SECOND_US
_USUAL_STORE_SPAN_US: Final = 31 * _DAY_US
_ROWS_COUNTED_A_DAY: Final = 500
_ROWS_READ_FOR_NAMES: Final = 50


class NoReducer:
    """A reducer that keeps nothing, for a pass that is run only to complete the survey."""

    def observe(self, request: Request) -> None:
        pass

    def merge(self, other: "NoReducer") -> None:
        pass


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
        return self.logs.survey.first_us, self.logs.survey.last_us

    @property
    def offsets(self) -> dict[str, int]:
        """How far each pod's clock is ahead of most others. Known after `reduce`."""
        return self.logs.survey.offsets

    @property
    def directory(self) -> Directory:
        """Complete after `reduce`."""
        return self.logs.survey.directory

    def reduce(
        self, make_reducer: Callable[[], AnyReducer], focus: Focus | None = None, slow: SlowLimits | None = None
    ) -> AnyReducer:
        reducer = self.logs.reduce(make_reducer, slow=slow or self.slow, window=self.time_range, focus=focus)
        self.warn()
        return reducer

    def query(
        self, make_reducer: Callable[[], AnyReducer], trace_prefixes: Sequence[str], totals_only: bool
    ) -> AnyReducer:
        """Like `reduce`, for a reducer that ignores other trace ids, if any are given. See `Focus` for the rest."""
        starts = tuple(trace_prefixes)
        wants = (lambda record: readable(record.trace_id).startswith(starts)) if starts else None
        return self.reduce(make_reducer, Focus(wants, totals_only))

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
    """The requests in a daemon's store that end within `time_range`. A daemon keeps only slow and failed ones."""

    kept_only = True

    def __init__(self, state_dir: Path, scratch: Scratch, time_range: TimeRange, slow: SlowLimits) -> None:
        self.slow = slow
        self.state_dir = state_dir
        self.reader = StoreReader(state_dir)
        self.scratch = scratch
        self.time_range = time_range

    @cached_property
    def span_us(self) -> tuple[int, int]:
        """From the first request to the last, without the few whose dates are far off."""
        first_us, last_us = self.reader.span_us()
        if last_us - first_us <= _USUAL_STORE_SPAN_US:
            return first_us, last_us
        counts: list[tuple[int, int]] = []
        while True:
            until_us = first_us + _DAY_US
            count = len(list(islice(self.reader.rows(since_us=first_us, until_us=until_us), _ROWS_COUNTED_A_DAY)))
            counts += [(end_us, count) for end_us in self.reader.span_us(first_us, until_us)]
            first_us = self.reader.span_us(until_us)[0]
            if not first_us:
                span = main_span(counts)
                return span.first_us, span.last_us

    @cached_property
    def offsets(self) -> dict[str, int]:
        return self.reader.clock_offsets_us()

    @cached_property
    def directory(self) -> Directory:
        return directory_of(self.reader)

    def reduce(self, make_reducer: Callable[[], AnyReducer]) -> AnyReducer:
        return self.query(make_reducer, (), False)

    def query(
        self, make_reducer: Callable[[], AnyReducer], trace_prefixes: Sequence[str], totals_only: bool
    ) -> AnyReducer:
        since_us, until_us = self.time_range.resolve(*(self.span_us if self.time_range.needs_logs else (0, 0)))
        reducer = make_reducer()
        wants_detail = getattr(reducer, "wants_detail", None)
        for row_id, request in self.reader.rows(0, since_us, until_us, trace_prefixes):
            detailed = self.reader.detailed(row_id) if wants_detail and wants_detail(request) else None
            request = detailed or request
            request.slow = request.total_us >= self.slow.of(request.op, request.keys)
            reducer.observe(request)
        return reducer

    def dimensions(self, names: Sequence[str]) -> dict[str, Dimension]:
        return DIMENSIONS


def directory_of(reader: StoreReader) -> Directory:
    """Which pod has which address. A store of format 1 does not say, so there the latest requests' lines must."""
    directory = Directory()
    for address, pod in reader.pods_by_address().items():
        directory.add(address, pod)
    if not directory.pods:
        for row_id, _ in reader.rows(max(reader.last_id() - _ROWS_READ_FOR_NAMES, 0)):
            if (request := reader.detailed(row_id)) is not None:
                directory.learn([event.process for event in request.events])
    return directory


Source = LogSource | StoreSource


class Selected(Generic[AnyReducer]):
    """Shows a reducer only the requests that `selects` accepts. It is false if there were none."""

    def __init__(self, selects: Predicate, reducer: AnyReducer) -> None:
        self.reducer = reducer
        self._selects = selects
        self._any = False

    def observe(self, request: Request) -> None:
        if self._selects(request):
            self._any = True
            self.reducer.observe(request)

    def merge(self, other: "Selected[AnyReducer]") -> None:
        self._any = self._any or other._any
        self.reducer.merge(other.reducer)

    def __bool__(self) -> bool:
        return self._any

    def __getstate__(self) -> dict[str, object]:
        return {"reducer": self.reducer, "_any": self._any}
