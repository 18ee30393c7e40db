"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from rich.progress import Progress as Display

    from kvwatch.offline.forks import Progress

_APPEARS_AFTER_S: Final = 0.5
_REDRAW_EVERY_S: Final = 0.1


@contextmanager
def progress_bar() -> Iterator["Progress | None"]:
    """A bar that appears after half a second, and goes at the end of each stage to make room for the result."""
    display: Display | None = None
    next_draw_s = time.monotonic() + _APPEARS_AFTER_S

    def report(stage: str, done: int, total: int) -> None:
        nonlocal display, next_draw_s
        if stage and time.monotonic() >= next_draw_s:
            next_draw_s = time.monotonic() + _REDRAW_EVERY_S
            display = display or _start(stage, total)
            display.update(display.task_ids[0], completed=done, refresh=True)
        elif not stage and display is not None:
            display.stop()
            display = None

    try:
        yield report if sys.stderr.isatty() else None
    finally:
        report("", 0, 0)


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
