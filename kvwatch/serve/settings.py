"""The options of the daemon and of a joiner."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from ssl import SSLContext
from typing import Final, NamedTuple

from kvwatch.diagnose.limits import SlowLimits
from kvwatch.offline.times import TimeZones
from kvwatch.stats.objectives import Objective

_FIXED_MEMORY_BYTES: Final = 100 << 20  # the interpreter, libraries, pages, and the recorder's batch
_WINDOW_SHARE: Final = 0.65  # the rest is for closed ids, checkpoints, and what the allocator cannot reuse


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "kvwatch"


class OtlpTarget(NamedTuple):
    """Where `--otlp` sends kept traces. `zones` turns the logs' times into UTC."""

    url: str
    headers: dict[str, str]
    zones: TimeZones
    timeout_s: float = 10  # 0 is no limit
    gzip: bool = False
    protobuf: bool = False
    tls: SSLContext | None = None
    resource: dict[str, str] | None = None


@dataclass(frozen=True)
class Settings:
    """The values of the options, after they have been checked. `kvwatch/cli/serving.py` describes each."""

    state_dir: Path
    snapshot_dir: Path
    paths: list[str] = field(default_factory=list)
    host: str = "127.0.0.1"
    port: int = 9788
    slow: SlowLimits = field(default_factory=SlowLimits)
    objectives: tuple[Objective, ...] = ()
    lean_metrics: bool = False
    ttl_s: float = 60
    from_start: bool = False
    watch: bool = True
    max_memory_bytes: int = 400 << 20
    keep_s: float = 7 * 86_400
    keep_bytes: int = 10**9
    snapshot_interval_s: float = 60
    snapshot_keep_s: float = 86_400
    snapshot_keep_bytes: int = 200 * 10**6
    top_n: int = 50
    lang: str = "en"
    worker_addresses: list[str] = field(default_factory=list)
    password: str | None = field(default=None, repr=False)
    open_pages: bool = False
    allowed_hosts: tuple[str, ...] = ()
    log_level: str = "info"
    otlp: OtlpTarget | None = field(default=None, repr=False)

    @property
    def window_bytes(self) -> int:
        """What open traces may take of the memory budget."""
        return int((self.max_memory_bytes - _FIXED_MEMORY_BYTES) * _WINDOW_SHARE)

    @property
    def incident_bytes(self) -> int:
        """What the judge may take for seconds that it has not judged yet."""
        return self.max_memory_bytes // 5

    @property
    def otlp_bytes(self) -> int:
        """What traces may take while they wait for the receiver."""
        return self.max_memory_bytes // 12
