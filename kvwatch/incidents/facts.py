"""What is known of an incident. These are the public JSON fields: they may be added to, never changed."""

from enum import StrEnum

import msgspec


class Basis(StrEnum):
    """Why a party is named, or why none is."""

    NODE = "node"
    LINK = "link"
    TRANSPORT = "transport"
    ALIKE = "alike"
    THIN = "thin"
    NO_WITNESS = "no_witness"
    UNATTRIBUTED = "unattributed"


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    requests: int
    deadline_us: int | None = None
    status: int | None = None


class ResourceChange(msgspec.Struct, frozen=True):
    """A figure of resource.log that moved with the incident. `before` is None if the log starts later."""

    pod: str
    figure: str
    pool: str | None
    before: float | None
    during: float


class Facts(msgspec.Struct, frozen=True, kw_only=True):
    """Times are whole seconds on the clock that most nodes share, and the end is exclusive."""

    key: str  # stays the same while the incident is open
    start_us: int
    end_us: int
    open: bool
    phase: str
    culprit: str | None
    suspects: list[str]  # the culprit, both ends of a link, or nobody
    role: str | None
    basis: Basis
    requests: int
    slow_requests: int  # failed, or slow and at least `over_us` long; not those of another incident's suspects
    over_us: int | None  # None if every slow request counts, or only failed ones do
    failed_requests: int
    usual_requests: int  # how many of them the baseline would have given
    suspected_requests: int
    runner_up_requests: int  # the most that suspect any one party without the named one
    senders: int  # of explicit transport failures towards the culprit
    clients: int
    examples: list[str]
    findings: list[Finding]
    resources: list[ResourceChange]
