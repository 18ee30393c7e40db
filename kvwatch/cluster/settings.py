"""How to reach NATS, and what follows from a daemon's own settings in cluster mode."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    import ssl

SLOTS: Final = 32  # agents sort lines into these, so they never need to know how many joiners there are


@dataclass(frozen=True)
class NatsSettings:
    servers: list[str]  # without credentials
    name: str
    stream: str
    max_age_s: float
    max_bytes: int
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    creds_path: str | None = None
    tls: "ssl.SSLContext | None" = None


def slots_of(index: int, count: int) -> range:
    return range(index, SLOTS, count)


def heartbeat_s(ttl_s: float) -> float:
    return min(2.0, max(0.1, ttl_s / 16))


def round_s(ttl_s: float) -> float:
    """How often an agent reads announcements and ships lines. A publish costs the same however little it holds."""
    return min(4.0, max(0.1, ttl_s / 8))
