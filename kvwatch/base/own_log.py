"""kvwatch's own log, on stderr: for people on a terminal, and JSON anywhere else."""

import logging
import sys
import traceback
from contextlib import suppress
from typing import Final

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from kvwatch.base.text import printable

_MAX_FRAMES: Final = 8


class _Stderr:
    """A full disk under the log must not stop the daemon."""

    def write_line(self, line: str) -> None:
        with suppress(OSError, ValueError):
            print(line, file=sys.stderr, flush=True)

    debug = info = warning = error = critical = write_line


class _LibraryHandler(logging.Handler):
    """Writes what libraries log in the same form as kvwatch's own events, on one line each."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        cause = {} if error is None else {"error": repr(error), "where": _where(error)}
        structlog.get_logger().warning("library", name=record.name, message=record.getMessage()[:500], **cause)


def _printable(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}


def configure_log(level: str) -> None:
    rendering: list[Processor] = [structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        rendering = [_printable, structlog.dev.ConsoleRenderer(sort_keys=False)]
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=lambda *names: _Stderr(),
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)


def log_internal_error(error: BaseException, **context: object) -> None:
    """Logs a bug in kvwatch as one line, with the calls that led to it, innermost last."""
    structlog.get_logger().error("internal_error", error=repr(error)[:500], where=_where(error), **context)


def _where(error: BaseException) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__)[-_MAX_FRAMES:]
    return [f"{frame.filename.rpartition('kvwatch/')[2]}:{frame.lineno} in {frame.name}" for frame in frames]
