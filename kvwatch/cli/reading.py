"""The options that the commands which read logs have in common. Heavy modules are imported on use."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Final

from click import Argument

from kvwatch.base.errors import UsageError
from kvwatch.base.text import printable
from kvwatch.base.units import size_bytes
from kvwatch.cli import options
from kvwatch.cli.serving import MIN_MEMORY_BYTES

if TYPE_CHECKING:
    from kvwatch.offline.analyse import Progress
    from kvwatch.offline.survey import Survey
    from kvwatch.offline.times import Clock, Window

_MAX_WARNINGS: Final = 5

PATHS: Final = Argument(
    ["paths"], nargs=-1, metavar="[PATH]...", help="Log files, directories, globs or archives; - for standard input."
)
STATE_DIR: Final = options.path("--state-dir", "DIR", "With no PATH, read what a daemon kept there.")
WINDOW: Final = (
    options.text("--since", "TIME", "Requests that end from this time on: '2026-05-10 02:00', 02:00:30, 10m (ago)."),
    options.text("--until", "TIME", "Requests that end before this time."),
)
OPTIONS: Final = (
    options.switch("--utc", "Show times in UTC, and read typed times as UTC."),
    options.text("--log-timezone", "ZONE", "The zone of the logs, such as +08:00 or Asia/Shanghai. Default: local."),
    options.size("--max-memory", "The budget of all processes together. Default: 100MiB a core, and 100MiB more."),
)
JSON: Final = options.switch("--json as_json", "Print one JSON object a line.")
CSV: Final = options.switch("--csv as_csv", "Print CSV.")


def is_piped() -> bool:
    """Whether standard input is a pipe or a file, rather than a terminal or nothing."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def paths(given: Sequence[str]) -> list[str]:
    if not given and not is_piped():
        raise UsageError("give a PATH: a log file, a directory, a glob, an archive, or - for standard input")
    return list(given or ["-"])


def clock(given: options.Given) -> "Clock":
    from kvwatch.offline.times import Clock, parse_zone

    log_timezone = given["log_timezone"]
    try:
        return Clock(parse_zone(log_timezone) if log_timezone else None, given["utc"])
    except ValueError:
        raise UsageError(
            f"--log-timezone: {log_timezone!r} is not a zone; write it like +08:00, UTC or Asia/Shanghai"
        ) from None


def window(given: options.Given, clock: "Clock") -> "Window":
    from kvwatch.offline.times import Window, parse_moment

    since, until = given["since"], given["until"]
    chosen = Window(
        parse_moment("--since", since, clock) if since else None,
        parse_moment("--until", until, clock) if until else None,
    )
    if not chosen.needs_logs:
        chosen.resolve(0, 0)  # refuses a backward range before any log is read
    return chosen


def memory_bytes(given: options.Given) -> int | None:
    text = given["max_memory"]
    budget = size_bytes("--max-memory", text) if text else None
    if budget is not None and budget < MIN_MEMORY_BYTES:
        raise UsageError(f"--max-memory: {text} is too small; the least is {MIN_MEMORY_BYTES >> 20}MiB")
    return budget


def progress() -> AbstractContextManager["Progress | None"]:
    from kvwatch.query.progress import progress_bar

    return progress_bar()


def warn(survey: "Survey") -> None:
    """Results that rest on a part of the input must say so."""
    problems = [file for file in survey.files if file.problem]
    for file in problems[:_MAX_WARNINGS]:
        tell(f"warning: {file.name} {file.problem}")
    if len(problems) > _MAX_WARNINGS:
        tell(f"warning: {len(problems) - _MAX_WARNINGS:,} more files were not read in full; see kvwatch check")


def tell(message: str) -> None:
    print(f"kvwatch: {printable(message)}", file=sys.stderr)
