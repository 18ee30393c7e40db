"""Where requests come from: logs, or what a daemon kept. The commands treat both alike."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Final

from kvwatch.diagnose.request import Request
from kvwatch.offline.analyse import AnyReducer, Logs
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.times import TimeRange
from kvwatch.stats.dimensions import DIMENSIONS, Dimension
from kvwatch.store.reader import StoreReader

NEVER_SLOW_US: Final = 1 << 61


class NoReducer:
    """A reducer that keeps nothing, for a pass that is run only to complete the survey."""

    def observe(self, request: Request) -> None:
        pass

    def merge(self, other: "NoReducer") -> None:
        pass


class LogSource:
    """Every request in a set of logs that ends within `time_range`."""

    kept_only = False

    def __init__(self, logs: Logs, slow_us: int, time_range: TimeRange) -> None:
        self.logs = logs
        self.scratch = logs.scratch
        self.slow_us = slow_us
        self.time_range = time_range

    @property
    def span_us(self) -> tuple[int, int]:
        return self.logs.survey.first_us, self.logs.survey.last_us

    @property
    def offsets(self) -> dict[str, int]:
        """How far each pod's clock is ahead of most others. Known after `reduce`."""
        return self.logs.survey.offsets

    def reduce(self, make_reducer: Callable[[], AnyReducer]) -> AnyReducer:
        return self.logs.reduce(make_reducer, slow_us=self.slow_us, window=self.time_range)

    def dimensions(self) -> dict[str, Dimension]:
        """The table of dimensions, with those filled in that only the logs know."""
        file_names = self.logs.sources
        source = DIMENSIONS["source"]._replace(values=lambda request: (file_names.get(request.source),))
        return DIMENSIONS | {source.name: source}


class StoreSource:
    """The requests in a daemon's store that end within `time_range`. A daemon keeps only slow and failed ones."""

    kept_only = True

    def __init__(self, state_dir: Path, scratch: Scratch, time_range: TimeRange) -> None:
        self.state_dir = state_dir
        self.reader = StoreReader(state_dir)
        self.scratch = scratch
        self.offsets: dict[str, int] = {}
        self.time_range = time_range

    @cached_property
    def span_us(self) -> tuple[int, int]:
        first_us = last_us = 0
        for _, request in self.reader.rows():
            first_us, last_us = min(first_us or request.end_us, request.end_us), max(last_us, request.end_us)
        return first_us, last_us

    def reduce(self, make_reducer: Callable[[], AnyReducer]) -> AnyReducer:
        since_us, until_us = self.time_range.resolve(*(self.span_us if self.time_range.needs_logs else (0, 0)))
        reducer = make_reducer()
        wants_detail = getattr(reducer, "wants_detail", None)
        for row_id, request in self.reader.rows():
            if request.end_us >= (since_us or 0) and (until_us is None or request.end_us < until_us):
                detailed = self.reader.detailed(row_id) if wants_detail and wants_detail(request) else None
                reducer.observe(detailed or request)
        return reducer

    def dimensions(self) -> dict[str, Dimension]:
        return DIMENSIONS


Source = LogSource | StoreSource
