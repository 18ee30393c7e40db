"""How to reach NATS."""

import ssl
from dataclasses import dataclass, field


@dataclass(frozen=True)
class NatsSettings:
    """The servers, the credentials, and the limits that the stream gets if this process creates it."""

    servers: list[str]  # without credentials
    name: str  # of this process, for people
    stream: str
    max_age_s: float
    max_bytes: int
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    creds_path: str | None = None
    tls: ssl.SSLContext | None = None
