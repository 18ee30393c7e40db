"""Where requests come from: logs, or what a daemon kept. The commands treat both alike."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Protocol

from kvwatch.diagnose.request import Request
from kvwatch.offline.analyse import AnyReducer, Logs
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.times import Window
from kvwatch.store.reader import StoreReader


class Source(Protocol):
    scratch: Scratch
    kept_only: bool  # only slow and failed requests are there

    @property
    def span_us(self) -> tuple[int, int]: ...

    @property
    def offsets(self) -> dict[str, int]: ...

    def reduce(self, make_reducer: Callable[[], AnyReducer]) -> AnyReducer: ...

    def file_of(self, request: Request) -> str | None: ...


class LogSource:
    kept_only = False

    def __init__(self, logs: Logs, slow_us: int, window: Window) -> None:
        self.logs = logs
        self.scratch = logs.scratch
        self.slow_us = slow_us
        self._window = window

    @property
    def span_us(self) -> tuple[int, int]:
        return self.logs.survey.first_us, self.logs.survey.last_us

    @property
    def offsets(self) -> dict[str, int]:
        """Known after `reduce`."""
        return self.logs.survey.offsets

    def reduce(self, make_reducer: Callable[[], AnyReducer]) -> AnyReducer:
        return self.logs.reduce(make_reducer, slow_us=self.slow_us, window=self._window)

    def file_of(self, request: Request) -> str | None:
        return self.logs.sources.get(request.source)


class StoreSource:
    kept_only = True

    def __init__(self, state_dir: Path, scratch: Scratch, window: Window) -> None:
        self.reader = StoreReader(state_dir)
        self.scratch = scratch
        self.offsets: dict[str, int] = {}
        self._window = window

    @cached_property
    def span_us(self) -> tuple[int, int]:
        first_us = last_us = 0
        for _, request in self.reader.rows():
            first_us, last_us = min(first_us or request.end_us, request.end_us), max(last_us, request.end_us)
        return first_us, last_us

    def reduce(self, make_reducer: Callable[[], AnyReducer]) -> AnyReducer:
        since_us, until_us = self._window.resolve(*(self.span_us if self._window.needs_logs else (0, 0)))
        reducer = make_reducer()
        wants_detail = getattr(reducer, "wants_detail", None)
        for row_id, request in self.reader.rows():
            if request.end_us >= (since_us or 0) and (until_us is None or request.end_us < until_us):
                detailed = self.reader.detailed(row_id) if wants_detail and wants_detail(request) else None
                reducer.observe(detailed or request)
        return reducer

    def file_of(self, request: Request) -> str | None:
        return None
