"""What the commands that read logs have in common: their input, the time range, and the form of their output."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Final

from click import Argument, get_current_context

from kvwatch.base.errors import GateError, KvwatchError, UsageError
from kvwatch.base.text import Text
from kvwatch.base.units import size_bytes
from kvwatch.cli import options
from kvwatch.cli.config import outranks
from kvwatch.offline.scope import Scope
from kvwatch.offline.times import Moment, TimeRange, TimeZones, parse_moment
from kvwatch.query.output import Form, input_caveats
from kvwatch.query.progress import progress_bar
from kvwatch.query.terminal import tell
from kvwatch.serve.settings import default_state_dir

if TYPE_CHECKING:
    from kvwatch.offline.id_search import Excerpt
    from kvwatch.query.sources import LogSource, Source


PATHS: Final = Argument(
    ["paths"], nargs=-1, metavar="[PATH]...", help="Log files, directories, globs or archives; - for standard input."
)
STATE_DIR: Final = options.paths("--state-dir", "DIR", "With no PATH, read what a daemon kept there. Repeatable.")
TIME_RANGE: Final = (
    options.text("--since", "TIME", "Requests that end from this time on: '2026-05-10 02:00', 02:00:30, 10m (ago)."),
    options.text("--until", "TIME", "Requests that end before this time."),
)
ZONE_OPTIONS: Final = (
    options.switch("--utc", "Show times in UTC, and read typed times as UTC."),
    options.LOG_TIMEZONE,
)
OPTIONS: Final = (
    *ZONE_OPTIONS,
    options.size("--max-memory", "The budget of all processes together. Default: 100MiB a core, and 100MiB more."),
)
JSON: Final = options.switch("--json as_json", "Print one JSON object a line.")
CSV: Final = options.switch("--csv as_csv", "Print CSV.")
RAW: Final = options.switch("--raw", "Print the log lines, which kvwatch and grep can read again.")
FORMS: Final = (JSON, CSV)
INPUT: Final = (PATHS, STATE_DIR, options.SLOW_LIMITS, *OPTIONS)  # what `open_source` needs


def form(given: options.Given) -> Form:
    names = {Form.JSON: "as_json", Form.CSV: "as_csv", Form.RAW: "raw"}
    asked = [each for each, name in names.items() if given.get(name)]
    if len(asked) > 1:
        raise UsageError(f"give only one of {' and '.join(f'--{each.value}' for each in asked)}")
    return asked[0] if asked else Form.TABLE


def stores_to_read(given: options.Given) -> list[Path]:
    """The one place that chooses between logs and a store: the state directories to read, or none for logs.

    PATHs win over --state-dir, unless they come from a weaker source, such as a daemon's configuration. With nothing
    given and nothing piped in, a daemon's default directory will do.
    """
    if given["paths"] and not outranks("state_dir", "paths"):
        return []
    if given["state_dir"]:
        return [each.expanduser() for each in given["state_dir"]]
    if is_piped():
        return []
    if not default_state_dir().exists():
        raise UsageError("give a PATH (a log file, directory, glob or archive), or a daemon's --state-dir")
    return [default_state_dir()]


@contextmanager
def open_source(given: options.Given, sourced: bool = False, scope: Scope = Scope.EVERYTHING) -> Iterator["Source"]:
    """The logs or the store, whichever the options ask for. `open_logs` explains `sourced` and `scope`."""
    from kvwatch.offline.scratch import Scratch
    from kvwatch.query.sources import StoreSource

    chosen, slow, _ = time_range(given), options.given_slow_limits(given), memory_bytes(given)
    if state_dirs := stores_to_read(given):
        from kvwatch.report.kept import sample_warnings

        with closing(Scratch()) as scratch:
            kept = StoreSource(state_dirs, scratch, chosen, slow)
            warn(given, sample_warnings(kept.reader, *kept.range_us(), kept.corrections_us))
            yield kept
        return
    with open_log_source(paths(given["paths"]), given, sourced, scope) as source:
        yield source


@contextmanager
def open_log_source(
    inputs: Sequence[str],
    given: options.Given,
    sourced: bool = False,
    scope: Scope = Scope.EVERYTHING,
    excerpt: "Excerpt | None" = None,
) -> Iterator["LogSource"]:
    """What is wrong with the logs is printed on standard error, before any result."""
    from kvwatch.offline.analyse import open_logs
    from kvwatch.offline.findings import warnings
    from kvwatch.query.sources import LogSource

    chosen, slow = time_range(given), options.slow_limits(given)
    with (
        progress_bar() as report_progress,
        open_logs(
            inputs, max_memory_bytes=memory_bytes(given), progress=report_progress, sourced=sourced, scope=scope,
            excerpt=excerpt,
        ) as logs,
    ):  # fmt: skip
        if logs.survey.thinning != 1:
            input_caveats["thinned"] = True
            get_current_context().call_on_close(input_caveats.clear)
        source = LogSource(logs, inputs, slow, chosen, lambda survey: warn(given, warnings(survey)))
        try:
            yield source
        except KvwatchError:
            source.warn()  # a damaged file may be why nothing was found
            raise


def warn(given: options.Given, warnings: Iterable[Text]) -> None:
    for warning in warnings:
        tell(f"warning: {warning.say(given.get('lang', 'en'))}")


@contextmanager
def gate(failure: GateError | None) -> Iterator[None]:
    """Raises `failure` once the block has printed its result, even if a reader such as `head` closed the pipe."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        if failure is None:
            raise
        discard_output()
    if failure is not None:
        raise failure


def discard_output() -> None:
    """After a closed pipe, so that the flush at the exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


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
    return TimeZones(options.log_zone(given), given["utc"])


def moment(given: options.Given, name: str) -> Moment | None:
    return parse_moment(f"--{name}", given[name], time_zones(given)) if given.get(name) else None


def time_range(given: options.Given) -> TimeRange:
    chosen = TimeRange(moment(given, "since"), moment(given, "until"))
    if not chosen.needs_logs:
        chosen.resolve(0, 0)  # refuses a backward range before any log is read
    return chosen


def memory_bytes(given: options.Given) -> int | None:
    text = given["max_memory"]
    return options.at_least("--max-memory", text, options.LEAST_MEMORY, size_bytes) if text else None
