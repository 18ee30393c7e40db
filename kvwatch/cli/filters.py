"""The options that the query commands share, as two groups: where requests come from, and which ones count."""

import difflib
import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from kvwatch.cli import reading, serving
from kvwatch.cli.units import duration_us, size_bytes
from kvwatch.daemon.settings import default_state_dir
from kvwatch.errors import UsageError

if TYPE_CHECKING:
    from kvwatch.offline.times import Clock, Window
    from kvwatch.query.selection import Test
    from kvwatch.query.sources import LogSource, StoreSource


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is a dataclass stands for that class's fields, each as an option of its own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def flattened(**given: Any) -> None:
        built = {name: groups[name](**{field: given.pop(field) for field in fields[name]}) for name in groups}
        command(**given, **built)

    parameters = [each for name, each in own.items() if name not in groups]
    parameters += [field for each in fields.values() for field in each.values()]
    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    flattened.__dict__["__signature__"] = signature
    flattened.__annotations__ = {each.name: each.annotation for each in parameters}
    return flattened


@dataclass
class Origin:
    context: Context
    paths: reading.Paths = None
    state_dir: reading.StateDir = None
    slow: serving.Slow = "5ms"
    utc: reading.Utc = False
    log_timezone: reading.LogTimezone = None
    max_memory: reading.MaxMemory = None

    def __post_init__(self) -> None:
        """A daemon's paths in the environment or the configuration must not hide a --state-dir that was typed."""
        if self._was_typed("state_dir") and not self._was_typed("paths"):
            self.paths = None

    def _was_typed(self, name: str) -> bool:
        source = self.context.get_parameter_source(name)
        return source is not None and source.name == "COMMANDLINE"

    @property
    def clock(self) -> "Clock":
        return reading.clock(self.utc, self.log_timezone)

    @property
    def slow_us(self) -> int:
        return duration_us("--slow", self.slow)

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

        slow_us, budget, store = self.slow_us, reading.memory_bytes(self.max_memory), self.store()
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


def _several(metavar: str, text: str, *flags: str) -> Any:
    return Option(*flags, metavar=metavar, help=text)


Several = list[str] | None


@dataclass
class Filters:
    since: reading.Since = None
    until: reading.Until = None
    at: Annotated[str | None, Option(metavar="TIME", help="Requests in flight at this moment.")] = None
    side: Annotated[Several, _several("SIDE", "sdk or worker. Repeat a filter, or list values with commas.")] = None
    op: Annotated[Several, _several("NAME", "Such as get, set or publish. Names take patterns: 'mset*'.")] = None
    outcome: Annotated[Several, _several("NAME", "ok, miss or error.")] = None
    status: Annotated[Several, _several("CODE", "A number or a name, such as 1002 or RPC_UNAVAILABLE.")] = None
    node: Annotated[Several, _several("POD", "The entry worker's pod.")] = None
    client: Annotated[Several, _several("POD", "The caller's pod.")] = None
    pid: Annotated[Several, _several("N", "The process that wrote the access record.")] = None
    thread: Annotated[Several, _several("N", "The thread that wrote it.", "--thread", "--tid")] = None
    key: Annotated[Several, _several("NAME", "One of the request's keys.")] = None
    trace: Annotated[Several, _several("PREFIX", "The start of the trace id.")] = None
    tag: Annotated[Several, _several("NAME", "Such as rpc_retry or new_connection.")] = None
    culprit: Annotated[Several, _several("POD", "The culprit of a slow or failed request.")] = None
    suspect: Annotated[Several, _several("POD", "The culprit, or either end of the link to blame.")] = None
    peer: Annotated[Several, _several("IP:PORT", "A master or data worker that was called.")] = None
    dominant: Annotated[
        Several, _several("NAME", "The largest phase, or its hop.", "--dominant", "--dominant-phase")
    ] = None
    min_duration: Annotated[str | None, Option(metavar="DURATION", help="At least this long.")] = None
    max_duration: Annotated[str | None, Option(metavar="DURATION", help="At most this long.")] = None
    min_size: Annotated[str | None, Option(metavar="SIZE", help="At least this large.")] = None
    max_size: Annotated[str | None, Option(metavar="SIZE", help="At most this large.")] = None

    def tests(self) -> list["Test"]:
        """For all but the times, which need the logs."""
        from kvwatch.query import selection

        tests = [selection.one_of(name, values) for name, values in self._wanted().items() if values]
        if self.trace:
            tests.append(selection.with_prefix(_split(self.trace)))
        if self.min_duration or self.max_duration:
            tests.append(
                selection.duration_within(*_range("duration", self.min_duration, self.max_duration, duration_us))
            )
        if self.min_size or self.max_size:
            tests.append(selection.size_within(*_range("size", self.min_size, self.max_size, size_bytes)))
        return tests

    def _wanted(self) -> dict[str, list[Any]]:
        from kvwatch.diagnose.request import OUTCOMES
        from kvwatch.diagnose.tags import TAGS
        from kvwatch.logs.operations import SIDES, operation
        from kvwatch.query.selection import PHASE_NAMES

        ops = [known.name if (known := operation(op.upper())) else op.lower() for op in _split(self.op)]
        return {
            "side": chosen("--side", self.side, SIDES),
            "op": ops,
            "outcome": chosen("--outcome", self.outcome, OUTCOMES),
            "status": [_status(each) for each in _split(self.status)],
            "pid": [_number("--pid", each) for each in _split(self.pid)],
            "thread": [_number("--thread", each) for each in _split(self.thread)],
            "tag": chosen("--tag", self.tag, TAGS, patterns=True),
            "dominant": chosen("--dominant", self.dominant, PHASE_NAMES, patterns=True),
            **{name: _split(getattr(self, name)) for name in ("node", "client", "key", "culprit", "suspect", "peer")},
        }


def chosen(option: str, given: Several, known: Collection[str], patterns: bool = False) -> list[str]:
    """A misspelt name must not pass for an empty result."""
    names = [each.lower().replace("-", "_") for each in _split(given)]
    for name in names:
        if name not in known and not (patterns and "*" in name):
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
            raise UsageError(f"{option}: {name!r} is not known; {hint}")
    return names


def _split(given: Several) -> list[str]:
    return [part.strip() for each in given or () for part in each.split(",") if part.strip()]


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


def _range(name: str, least: str | None, most: str | None, parse: Callable[[str, str], int]) -> tuple[int, float]:
    low, high = parse(f"--min-{name}", least) if least else 0, parse(f"--max-{name}", most) if most else math.inf
    if low > high:
        raise UsageError(f"--min-{name} {least} is above --max-{name} {most}")
    return low, high
