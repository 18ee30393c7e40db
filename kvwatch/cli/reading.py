"""What the commands that read logs have in common: their input, the time range, and the form of their output."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Final

from click import Argument

from kvwatch.base.errors import UsageError
from kvwatch.base.text import printable
from kvwatch.base.units import duration_us, size_bytes
from kvwatch.cli import options
from kvwatch.cli.config import outranks
from kvwatch.cli.options import MIN_MEMORY_BYTES
from kvwatch.offline.times import TimeRange, TimeZones, parse_moment, parse_zone
from kvwatch.query.output import Form
from kvwatch.query.progress import progress_bar
from kvwatch.serve.settings import default_state_dir

if TYPE_CHECKING:
    from kvwatch.offline.analyse import Progress
    from kvwatch.offline.survey import Survey
    from kvwatch.query.sources import LogSource, Source

_MAX_WARNINGS: Final = 5

PATHS: Final = Argument(
    ["paths"], nargs=-1, metavar="[PATH]...", help="Log files, directories, globs or archives; - for standard input."
)
STATE_DIR: Final = options.path("--state-dir", "DIR", "With no PATH, read what a daemon kept there.")
TIME_RANGE: Final = (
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
RAW: Final = options.switch("--raw", "Print the log lines, which kvwatch and grep can read again.")
FORMS: Final = (JSON, CSV)
INPUT: Final = (PATHS, STATE_DIR, options.SLOW, *OPTIONS)  # what `open_source` needs


def form(given: options.Given) -> Form:
    names = {Form.JSON: "as_json", Form.CSV: "as_csv", Form.RAW: "raw"}
    asked = [each for each, name in names.items() if given.get(name)]
    if len(asked) > 1:
        raise UsageError(f"give only one of {' and '.join(f'--{each.value}' for each in asked)}")
    return asked[0] if asked else Form.TABLE


def store_to_read(given: options.Given) -> Path | None:
    """The one place that chooses between logs and a store: the state directory to read, or None for logs.

    PATHs win over --state-dir, unless they come from a weaker source, such as a daemon's configuration. With nothing
    given and nothing piped in, a daemon's default directory will do.
    """
    state_dir: Path | None = given["state_dir"]
    if given["paths"] and not outranks("state_dir", "paths"):
        return None
    if state_dir is not None:
        return state_dir.expanduser()
    if is_piped():
        return None
    if not default_state_dir().exists():
        raise UsageError("give a PATH (a log file, directory, glob or archive), or a daemon's --state-dir")
    return default_state_dir()


@contextmanager
def open_source(given: options.Given, time_range: TimeRange, sourced: bool = False) -> Iterator["Source"]:
    """The logs or the store, whichever the options ask for. With `sourced`, each request knows its file."""
    from kvwatch.offline.scratch import Scratch
    from kvwatch.query.sources import StoreSource

    slow_us, _ = duration_us("--slow", given["slow"]), memory_bytes(given)
    state_dir = store_to_read(given)
    if state_dir is not None:
        with closing(Scratch()) as scratch:
            yield StoreSource(state_dir, scratch, time_range)
        return
    with open_log_source(paths(given["paths"]), given, slow_us, time_range, sourced) as source:
        warn(source.logs.survey)
        yield source


@contextmanager
def open_log_source(
    inputs: Sequence[str], given: options.Given, slow_us: int, time_range: TimeRange, sourced: bool = False
) -> Iterator["LogSource"]:
    from kvwatch.base.own_log import configure_log
    from kvwatch.offline.analyse import open_logs
    from kvwatch.query.sources import LogSource

    configure_log("warning")  # so that a bug in diagnosis is reported on stderr, and not among the results
    with (
        progress() as report_progress,
        open_logs(inputs, max_memory_bytes=memory_bytes(given), progress=report_progress, sourced=sourced) as logs,
    ):
        yield LogSource(logs, slow_us, time_range)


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


def time_zones(given: options.Given) -> TimeZones:
    log_timezone = given["log_timezone"]
    try:
        return TimeZones(parse_zone(log_timezone) if log_timezone else None, given["utc"])
    except ValueError:
        raise UsageError(
            f"--log-timezone: {log_timezone!r} is not a zone; write it like +08:00, UTC or Asia/Shanghai"
        ) from None


def time_range(given: options.Given, zones: TimeZones) -> TimeRange:
    since, until = given["since"], given["until"]
    chosen = TimeRange(
        parse_moment("--since", since, zones) if since else None,
        parse_moment("--until", until, zones) if until else None,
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
