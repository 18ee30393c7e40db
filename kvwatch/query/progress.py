"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from rich.progress import Progress as Display

    from kvwatch.offline.analyse import Progress

_APPEARS_AFTER_S: Final = 0.5
_REDRAW_EVERY_S: Final = 0.1


@contextmanager
def progress_bar() -> Iterator["Progress | None"]:
    with closing(_ProgressBar()) as bar:
        yield bar.report if sys.stderr.isatty() else None


class _ProgressBar:
    """A bar that appears after half a second, and goes at the end of each stage to make room for the result."""

    def __init__(self) -> None:
        self._display: Display | None = None
        self._next_draw_s = time.monotonic() + _APPEARS_AFTER_S

    def report(self, stage: str, done: int, total: int) -> None:
        if not stage:
            self.close()
        elif time.monotonic() >= self._next_draw_s:
            self._next_draw_s = time.monotonic() + _REDRAW_EVERY_S
            self._display = self._display or _start(stage, total)
            self._display.update(self._display.task_ids[0], completed=done, refresh=True)

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()
            self._display = None


def _start(stage: str, total: int) -> "Display":
    from rich.console import Console
    from rich.progress import Progress

    # No refreshing thread, because workers are forked meanwhile.
    display = Progress(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    display.add_task(stage, total=total or None)
    display.start()
    display.console.show_cursor()  # or Ctrl-Z and SIGTERM would leave it hidden
    return display
