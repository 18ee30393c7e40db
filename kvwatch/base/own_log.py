"""kvwatch's own log, on stderr: for people on a terminal, and JSON anywhere else."""

import logging
import os
import queue
import select
import sys
import threading
import traceback
from contextlib import suppress
from typing import Final

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from kvwatch.base.text import printable

_MAX_FRAMES: Final = 8
_MAX_WAITING_LINES: Final = 2000
_FLUSH_WAIT_S: Final = 2
_STDERR: Final = 2


class _Stderr:
    """Where structlog's lines go. A full disk under the log must not stop the daemon."""

    def write_line(self, line: str) -> None:
        with suppress(OSError, ValueError):
            print(line, file=sys.stderr, flush=True)

    debug = info = warning = error = critical = write_line


class _BufferedStderr:
    """Writes lines from a thread, so that a pipe which nobody reads stops only the log, and not the event loop."""

    def __init__(self) -> None:
        self.dropped = 0
        self._lines: queue.Queue[str] = queue.Queue(_MAX_WAITING_LINES)
        self._thread = threading.Thread(target=self._write_lines, name="log", daemon=True)

    def start(self) -> None:
        if not self._thread.is_alive():
            self._thread.start()

    def write_line(self, line: str) -> None:
        try:
            self._lines.put_nowait(line)
        except queue.Full:
            self.dropped += 1

    debug = info = warning = error = critical = write_line

    def flush(self) -> None:
        with self._lines.all_tasks_done:
            self._lines.all_tasks_done.wait_for(lambda: not self._lines.unfinished_tasks, _FLUSH_WAIT_S)

    def _write_lines(self) -> None:
        # Not through sys.stderr: a thread that waits inside it holds a lock that the interpreter needs to exit.
        while True:
            data = f"{self._lines.get()}\n".encode(errors="backslashreplace")
            with suppress(OSError):
                while data:
                    select.select([], [_STDERR], [])  # in case another process has made the pipe non-blocking
                    data = data[os.write(_STDERR, data) :]
            self._lines.task_done()


_buffered: Final = _BufferedStderr()


class _LibraryHandler(logging.Handler):
    """Writes what libraries log in the same form as kvwatch's own events, on one line each."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        cause = {} if error is None else {"error": repr(error), "where": _where(error)}
        structlog.get_logger().warning("library", name=record.name, message=record.getMessage()[:500], **cause)


def _printable(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}


def configure_log(level: str, never_wait: bool = False) -> None:
    """With `never_wait`, lines are dropped while stderr is blocked. Then call `flush_log` before the process ends."""
    if never_wait:
        _buffered.start()
    rendering: list[Processor] = [structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        rendering = [_printable, structlog.dev.ConsoleRenderer(sort_keys=False)]
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=lambda *names: _buffered if never_wait else _Stderr(),
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)


def flush_log() -> None:
    """Waits a moment for the lines that have not been written yet."""
    _buffered.flush()


def dropped_log_lines() -> int:
    return _buffered.dropped


def log_internal_error(error: BaseException, **context: object) -> None:
    """Logs a bug in kvwatch as one line, with the calls that led to it, innermost last."""
    if not structlog.is_configured():  # as in a query. By default, the line would stand among the results
        configure_log("warning")
    structlog.get_logger().error("internal_error", error=repr(error)[:500], where=_where(error), **context)


def _where(error: BaseException) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__)[-_MAX_FRAMES:]
    return [f"{frame.filename.rpartition('kvwatch/')[2]}:{frame.lineno} in {frame.name}" for frame in frames]
