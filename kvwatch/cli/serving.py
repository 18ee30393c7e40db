"""The options of the commands that serve, and their way into `Settings`."""

import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Final

from typer import Option

from kvwatch.cli.units import duration_us, size_bytes
from kvwatch.daemon.settings import Settings, default_state_dir
from kvwatch.errors import UsageError

# The defaults of `run` and `join`.
LISTEN: Final = "127.0.0.1:9788"
SNAPSHOT_INTERVAL: Final = "60s"
SNAPSHOT_MAX_AGE: Final = "24h"
SNAPSHOT_MAX_SIZE: Final = "200MB"
TOP_N: Final = 50
SLOW: Final = "5ms"
MAX_MEMORY: Final = "400MiB"
RECORDER_MAX_AGE: Final = "7d"
RECORDER_MAX_SIZE: Final = "1GB"
TTL: Final = "60s"

MIN_MEMORY_BYTES: Final = 128 << 20
_HOST_PORT: Final = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:\s]*)):(?P<port>\d{1,5})", re.ASCII)


class Language(StrEnum):
    en = "en"
    zh = "zh"


class Level(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def _duration(text: str) -> Any:
    return Option(metavar="DURATION", help=text)


def _size(text: str) -> Any:
    return Option(metavar="SIZE", help=text)


Listen = Annotated[str, Option(metavar="HOST:PORT", help="Where to serve. Port 0 picks a free one.")]
StateDir = Annotated[
    Path | None, Option(metavar="DIR", help="Checkpoint and flight recorder. Default: $XDG_STATE_HOME/kvwatch.")
]
SnapshotDir = Annotated[
    Path | None, Option(metavar="DIR", help="HTML snapshots. Default: snapshots in the state directory.")
]
SnapshotInterval = Annotated[str, _duration("How often a snapshot is written.")]
SnapshotMaxAge = Annotated[str, _duration("Older snapshots are removed.")]
SnapshotMaxSize = Annotated[str, _size("The most that all snapshots may take.")]
TopN = Annotated[int, Option(min=1, max=1000, metavar="N", help="How many of the slowest requests are listed.")]
Slow = Annotated[str, _duration("A request is slow from this latency upward.")]
Ttl = Annotated[str, _duration("The longest that a trace waits for more lines.")]
MaxMemory = Annotated[str, _size("The budget of resident memory.")]
RecorderMaxAge = Annotated[str, _duration("How long slow and failed requests are kept.")]
RecorderMaxSize = Annotated[str, _size("The most that the flight recorder may take.")]
Password = Annotated[
    str | None, Option(help="Ask for this password on pages (HTTP basic, any user). Best given in the environment.")
]
PasswordFile = Annotated[Path | None, Option(metavar="FILE", help="Read that password from a file.")]
OpenPages = Annotated[
    bool, Option("--open-pages", help="Serve pages beyond loopback with no password. They show keys.")
]
Lang = Annotated[Language, Option(help="The language of pages and verdicts.")]
LogLevel = Annotated[Level, Option(help="Of kvwatch's own log.")]


def host_and_port(text: str, option: str = "--listen") -> tuple[str, int]:
    found = _HOST_PORT.fullmatch(text)
    if found is None or int(found["port"]) > 65535:
        raise UsageError(f"{option}: {text!r} is not HOST:PORT, such as {LISTEN}")
    return found["six"] or found["host"] or "0.0.0.0", int(found["port"])


def settings_from(given: dict[str, Any]) -> Settings:
    """`given` holds a command's parameters by name."""

    def seconds(name: str, least: str) -> float:
        return _at_least(name, given[name], least, duration_us) / 1e6

    def size(name: str, least: str) -> int:
        return _at_least(name, given[name], least, size_bytes)

    host, port = host_and_port(given["listen"])
    state_dir = (given["state_dir"] or default_state_dir()).expanduser()
    workers = list(given.get("worker_address") or [])
    for worker in workers:
        host_and_port(worker.rpartition("=")[2], "--worker-address")
    return Settings(
        paths=list(given.get("paths") or []),
        host=host,
        port=port,
        state_dir=state_dir,
        snapshot_dir=(given["snapshot_dir"] or state_dir / "snapshots").expanduser(),
        slow_us=duration_us("--slow", given["slow"]),
        ttl_s=seconds("ttl", "100ms"),
        from_start=given.get("from_start", False),
        watch=given.get("watch", False),
        max_memory_bytes=size("max_memory", f"{MIN_MEMORY_BYTES >> 20}MiB"),
        keep_s=seconds("recorder_max_age", "1s"),
        keep_bytes=size("recorder_max_size", "1MB"),
        snapshot_interval_s=seconds("snapshot_interval", "100ms"),
        snapshot_keep_s=seconds("snapshot_max_age", "1s"),
        snapshot_keep_bytes=size("snapshot_max_size", "100kB"),
        top_n=given["top_n"],
        lang=given["lang"].value,
        worker_addresses=workers,
        password=_password(given["password"], given["password_file"]),
        open_pages=given["open_pages"],
        log_level=given["log_level"].value,
    )


def _at_least(name: str, text: str, least: str, parse: Any) -> int:
    option = "--" + name.replace("_", "-")
    value: int = parse(option, text)
    if value < parse(option, least):
        raise UsageError(f"{option}: {text} is too small; the least is {least}")
    return value


def _password(password: str | None, path: Path | None) -> str | None:
    if path is None:
        return password or None
    try:
        password = path.read_text(encoding="utf-8").strip()
    except (OSError, ValueError) as error:
        raise UsageError(f"--password-file: cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not password:
        raise UsageError(f"--password-file: {path} is empty")
    return password


def load_logger() -> None:
    """structlog loads rich, if it can, to draw tracebacks. kvwatch logs none, and saves a fifth of its start-up."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        try:
            import structlog  # noqa: F401
        finally:
            del sys.modules["rich"]
