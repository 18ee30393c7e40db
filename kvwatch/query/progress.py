"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from rich.progress import Progress as Display

    from kvwatch.offline.analyse import Progress

_APPEARS_AFTER_S: Final = 0.5
_REDRAW_EVERY_S: Final = 0.1


@contextmanager
def progress_bar() -> Iterator["Progress | None"]:
    if not sys.stderr.isatty():
        yield None
        return
    with ExitStack() as stack:
        display: Display | None = None
        next_draw_s = time.monotonic() + _APPEARS_AFTER_S

        def report(stage: str, done: int, total: int) -> None:
            nonlocal display, next_draw_s
            if time.monotonic() < next_draw_s:
                return
            next_draw_s = time.monotonic() + _REDRAW_EVERY_S
            display = display or stack.enter_context(_display())
            if not display.tasks or display.tasks[-1].description != stage:
                for earlier in display.task_ids:
                    display.remove_task(earlier)
                display.add_task(stage, total=total or None)
            display.update(display.task_ids[-1], completed=done, refresh=True)

        yield report


def _display() -> "Display":
    from rich.console import Console
    from rich.progress import Progress

    # No refreshing thread, because workers are forked meanwhile.
    return Progress(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
    )
