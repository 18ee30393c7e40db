"""The options of the commands that serve, and their way into `Settings`."""

import os
import re
from pathlib import Path
from typing import Final

from click import Option

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_us, size_bytes
from kvwatch.cli import options, otlp_options
from kvwatch.serve.settings import Settings, default_state_dir

_HOST_PORT: Final = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:\s]*)):(?P<port>\d{1,5})", re.ASCII)

LISTEN: Final = options.text("--listen", "HOST:PORT", "Where to serve. Port 0 picks a free one.", "127.0.0.1:9788")
TTL: Final = options.duration("--ttl", "The longest that a trace waits for more lines.", "60s")
OPEN_PAGES: Final = options.switch("--open-pages", "Serve pages beyond loopback with no password. They show keys.")
# What `run` and `join` have in common.
OPTIONS: Final = (
    options.SLOW_LIMITS,
    options.size("--max-memory", "The budget of resident memory.", "400MiB"),
    options.path("--snapshot-dir", "DIR", "HTML snapshots. Default: snapshots in the state directory."),
    options.duration("--snapshot-interval", "How often a snapshot is written.", "60s"),
    options.duration("--snapshot-max-age", "Older snapshots are removed.", "24h"),
    options.size("--snapshot-max-size", "The most that all snapshots may take.", "200MB"),
    options.number("--top-n", "How many of the slowest requests are listed.", 50, 1, 1000),
    options.duration("--recorder-max-age", "How long slow and failed requests are kept.", "7d"),
    options.size("--recorder-max-size", "The most that the flight recorder may take.", "1GB"),
    options.text(
        "--password", "TEXT", "Ask for this password on pages (HTTP basic, any user). Best given in the environment."
    ),
    options.path("--password-file", "FILE", "Read that password from a file."),
    OPEN_PAGES,
    options.several("--allow-host", "NAME", "On loopback, also serve pages under this name, for a reverse proxy."),
    *otlp_options.OPTIONS,
    options.LANG,
    options.choice("--log-level", ("debug", "info", "warning", "error"), "Of kvwatch's own log.", "info"),
)


def state_dir_option(default_name: str) -> Option:
    meaning = f"Checkpoint and flight recorder. Default: $XDG_STATE_HOME/{default_name}."
    return options.path("--state-dir", "DIR", meaning)


def host_and_port(text: str, option: str = "--listen") -> tuple[str, int]:
    found = _HOST_PORT.fullmatch(text)
    if found is None or int(found["port"]) > 65535:
        raise UsageError(f"{option}: {text!r} is not HOST:PORT, such as {LISTEN.default}")
    return found["six"] or found["host"] or "0.0.0.0", int(found["port"])


def settings_from(given: options.Given) -> Settings:
    def seconds(name: str, least: str) -> float:
        return options.at_least("--" + name.replace("_", "-"), given[name], least, duration_us) / 1e6

    def size(name: str, least: str) -> int:
        return options.at_least("--" + name.replace("_", "-"), given[name], least, size_bytes)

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
        slow=options.slow_limits(given),
        objectives=options.objectives(given) if "slo" in given else (),
        lean_metrics=given.get("metrics") == "lean",
        ttl_s=seconds("ttl", "100ms"),
        from_start=given.get("from_start", False),
        watch=given.get("watch", False),
        max_memory_bytes=size("max_memory", options.LEAST_MEMORY),
        keep_s=seconds("recorder_max_age", "1s"),
        keep_bytes=size("recorder_max_size", "1MB"),
        snapshot_interval_s=seconds("snapshot_interval", "100ms"),
        snapshot_keep_s=seconds("snapshot_max_age", "1s"),
        snapshot_keep_bytes=size("snapshot_max_size", "100kB"),
        top_n=given["top_n"],
        lang=given["lang"],
        worker_addresses=workers,
        password=_password(given["password"], given["password_file"]),
        open_pages=given["open_pages"],
        allowed_hosts=tuple(map(_host_name, given["allow_host"])),
        log_level=given["log_level"],
        otlp=otlp_options.target_from(given),
    )


def _host_name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+(:\d+)?", text, re.ASCII):
        raise UsageError(f"--allow-host: {text!r} is not a host's name, such as kvwatch.example.org")
    return text


def _password(password: str | None, path: Path | None) -> str | None:
    """An empty one is refused: it usually comes from a variable that was not set, and would leave the pages open."""
    if path is None:
        if password is None and os.environ.get("KVWATCH_PASSWORD") == "":  # click takes that for no value at all
            raise UsageError("KVWATCH_PASSWORD is empty: give it a password, or unset it")
        if password is not None and not password.strip():
            raise UsageError("--password is empty: give a password, or leave the option out")
        return password
    try:
        password = path.read_text(encoding="utf-8").strip()
    except (OSError, ValueError) as error:
        raise UsageError(f"--password-file: cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not password:
        raise UsageError(f"--password-file: {path} is empty")
    return password
