"""Shortens the wait for the next scan. It can go silent at any time, so nothing depends on it."""

import threading
from collections.abc import Callable
from typing import Final

import structlog
import watchfiles

MAX_WATCHED_DIRECTORIES: Final = 1024
_RETRY_S: Final = 60
_STEP_MS: Final = 200

log = structlog.get_logger()


class Waker:
    """Calls `wake` when a watched directory changes. It holds at most one inotify instance, in a thread of its own."""

    def __init__(self, wake: Callable[[], object]) -> None:
        self.up = False
        self._wake = wake
        self._directories: list[str] = []
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()
        self._started_s = 0.0
        self._complaint = ""

    def watch(self, directories: list[str], now_s: float) -> None:
        """Call after each scan. A watcher that must change is stopped now, and started by a later call."""
        directories = sorted(directories)[:MAX_WATCHED_DIRECTORIES]
        if self._thread is not None and self._thread.is_alive():
            if directories != self._directories:
                self._stop.set()
            return
        failed_lately = self._thread is not None and not self._stop.is_set() and now_s - self._started_s < _RETRY_S
        if directories and not failed_lately:
            self._directories, self._started_s, self._stop = directories, now_s, threading.Event()
            self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        if self._thread is not None:
            self._thread.join(2)

    def _run(self) -> None:
        self.up = True
        try:
            for _ in watchfiles.watch(
                *self._directories,
                watch_filter=None,
                recursive=False,
                debounce=_STEP_MS,
                step=_STEP_MS,
                stop_event=self._stop,
                raise_interrupt=False,
            ):
                self._wake()
        except Exception as error:  # whatever it is, polling goes on
            if str(error) != self._complaint:
                self._complaint = str(error)
                advice = "if a limit was reached, raise fs.inotify.max_user_watches or fs.inotify.max_user_instances"
                log.warning("watcher_down", error=str(error), effect="polling only", advice=advice)
        finally:
            self.up = False
