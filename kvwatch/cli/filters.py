"""The options that the query commands share, as two groups: where requests come from, and which ones count."""

import difflib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from click import get_current_context
from click.core import ParameterSource

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_us, size_bytes
from kvwatch.cli import options, reading, serving
from kvwatch.serve.settings import default_state_dir

if TYPE_CHECKING:
    from kvwatch.offline.times import Window
    from kvwatch.query.selection import Test
    from kvwatch.query.sources import LogSource, StoreSource

ORIGIN: Final = (reading.PATHS, reading.STATE_DIR, serving.SLOW, *reading.OPTIONS)
FILTERS: Final = (
    *reading.WINDOW,
    options.text("--at", "TIME", "Requests in flight at this moment."),
    options.several("--side", "SIDE", "sdk or worker. Repeat a filter, or list values with commas."),
    options.several("--op", "NAME", "Such as get, set or publish. Names take patterns: 'mset*'."),
    options.several("--outcome", "NAME", "ok, miss or error."),
    options.several("--status", "CODE", "A number or a name, such as 1002 or RPC_UNAVAILABLE."),
    options.several("--node", "POD", "The entry worker's pod."),
    options.several("--client", "POD", "The caller's pod."),
    options.several("--pid", "N", "The process that wrote the access record."),
    options.several("--thread --tid", "N", "The thread that wrote it."),
    options.several("--key", "NAME", "One of the request's keys."),
    options.several("--trace", "PREFIX", "The start of the trace id."),
    options.several("--tag", "NAME", "Such as rpc_retry or new_connection."),
    options.several("--culprit", "POD", "The culprit of a slow or failed request."),
    options.several("--suspect", "POD", "The culprit, or either end of the link to blame."),
    options.several("--peer", "IP:PORT", "A master or data worker that was called."),
    options.several("--dominant --dominant-phase", "NAME", "The largest phase, or its hop."),
    options.duration("--min-duration", "At least this long."),
    options.duration("--max-duration", "At most this long."),
    options.size("--min-size", "At least this large."),
    options.size("--max-size", "At most this large."),
)


class Origin:
    """A daemon's paths in the environment or the configuration must not hide a --state-dir that was typed."""

    def __init__(self, given: options.Given) -> None:
        self.paths: list[str] = [] if _was_typed("state_dir") and not _was_typed("paths") else list(given["paths"])
        self.state_dir: Path | None = given["state_dir"]
        self._given = given

    @property
    def slow_us(self) -> int:
        return duration_us("--slow", self._given["slow"])

    def store(self) -> Path | None:
        """None if logs are to be read. With nothing given or piped, a daemon's default directory will do."""
        if self.paths or (self.state_dir is None and reading.is_piped()):
            return None
        if self.state_dir is None and not default_state_dir().exists():
            raise UsageError("give a PATH (a log file, directory, glob or archive), or a daemon's --state-dir")
        return (self.state_dir or default_state_dir()).expanduser()

    @contextmanager
    def open(self, window: "Window", sourced: bool = False) -> Iterator["LogSource | StoreSource"]:
        from kvwatch.offline.analyse import open_logs
        from kvwatch.offline.scratch import Scratch
        from kvwatch.query.sources import LogSource, StoreSource

        slow_us, budget, store = self.slow_us, reading.memory_bytes(self._given), self.store()
        if store is not None:
            with closing(Scratch()) as scratch:
                yield StoreSource(store, scratch, window)
            return
        paths = reading.paths(self.paths)
        with (
            reading.progress() as progress,
            open_logs(paths, max_memory_bytes=budget, progress=progress, sourced=sourced) as logs,
        ):
            reading.warn(logs.survey)
            yield LogSource(logs, slow_us, window)


def _was_typed(name: str) -> bool:
    return get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def tests_from(given: options.Given) -> list["Test"]:
    """For all filters but the times, which need the logs."""
    from kvwatch.query import selection

    tests = [selection.one_of(name, values) for name, values in _wanted(given).items() if values]
    if given["trace"]:
        tests.append(selection.with_prefix(_split(given["trace"])))
    if given["min_duration"] or given["max_duration"]:
        tests.append(selection.duration_within(*_range("duration", given, duration_us)))
    if given["min_size"] or given["max_size"]:
        tests.append(selection.size_within(*_range("size", given, size_bytes)))
    return tests


def _wanted(given: options.Given) -> dict[str, list[Any]]:
    from kvwatch.diagnose.request import OUTCOMES
    from kvwatch.diagnose.tags import TAGS
    from kvwatch.logs.operations import SIDES, operation
    from kvwatch.query.selection import PHASE_NAMES

    ops = [known.name if (known := operation(op.upper())) else op.lower() for op in _split(given["op"])]
    return {
        "side": chosen("--side", given["side"], SIDES),
        "op": ops,
        "outcome": chosen("--outcome", given["outcome"], OUTCOMES),
        "status": [_status(each) for each in _split(given["status"])],
        "pid": [_number("--pid", each) for each in _split(given["pid"])],
        "thread": [_number("--thread", each) for each in _split(given["thread"])],
        "tag": chosen("--tag", given["tag"], TAGS, patterns=True),
        "dominant": chosen("--dominant", given["dominant"], PHASE_NAMES, patterns=True),
        **{name: _split(given[name]) for name in ("node", "client", "key", "culprit", "suspect", "peer")},
    }


def chosen(option: str, given: Sequence[str], known: Collection[str], patterns: bool = False) -> list[str]:
    """A misspelt name must not pass for an empty result."""
    names = [each.lower().replace("-", "_") for each in _split(given)]
    for name in names:
        if name not in known and not (patterns and "*" in name):
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
            raise UsageError(f"{option}: {name!r} is not known; {hint}")
    return names


def _split(given: Sequence[str]) -> list[str]:
    return [part.strip() for each in given for part in each.split(",") if part.strip()]


def _number(option: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"{option}: {text!r} is not a number") from None


def _status(text: str) -> int:
    from kvwatch.logs.operations import STATUS_NAMES

    if text[-1].isdigit():
        return _number("--status", text)
    codes = {name.lower().removeprefix("k_"): code for code, name in STATUS_NAMES.items()}
    return codes[chosen("--status", [text.lower().removeprefix("k_")], codes)[0]]


def _range(name: str, given: options.Given, parse: Callable[[str, str], int]) -> tuple[int, float]:
    least, most = given[f"min_{name}"], given[f"max_{name}"]
    low, high = parse(f"--min-{name}", least) if least else 0, parse(f"--max-{name}", most) if most else math.inf
    if low > high:
        raise UsageError(f"--min-{name} {least} is above --max-{name} {most}")
    return low, high
