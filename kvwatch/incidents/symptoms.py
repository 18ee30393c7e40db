"""Reduces a slow or failed request to a symptom: the few facts that incidents need."""

from bisect import bisect_right
from enum import StrEnum
from typing import Final, NamedTuple

from kvwatch.diagnose import phases, tags
from kvwatch.diagnose.limits import MANY_KEYS, OPS, request_limits
from kvwatch.diagnose.request import ERROR, Request
from kvwatch.logs.statuses import BROKEN_TRANSPORT_STATUSES, REFUSING_STATUSES, STATUS_PEER_DEAD, UNANSWERED_STATUSES

# A level is a class of durations. Each is watched, since a fault that hides among the many requests just over
# --slow stands out among the few that are far over it.
LEVELS_MS: Final = (0, 1, 2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
FAILED: Final = len(LEVELS_MS)  # the top level: a failure counts at every level below it
SEVERE_LEVEL: Final = LEVELS_MS.index(50)
BLOCKED_LEVEL: Final = LEVELS_MS.index(1000)

RESCUED_BY_RETRY: Final = "rescued_by_retry"
RESCUED_BY_TCP: Final = "rescued_by_tcp"
FALLBACK_REFUSED: Final = "fallback_refused"
NEW_CONNECTIONS: Final = "new_connections"
RETRY_STORM: Final = "retry_storm"
TIMED_OUT: Final = "timed_out"
BLOCKED: Final = "blocked"
RESENT: Final = "resent"
VALUE_LOST: Final = "value_lost"  # its master knows the key, and the worker that held the value no longer does
UNCERTAIN: Final = "uncertain"  # the lines leave open which of the suspects had the time
TOLERABLE: Final = "tolerable"  # a large call that is slow, but under the P99 from which such calls need attention
# In a large cluster, a node names only the peers that it suspects most. These mark the symptoms of the others.
LINK_LEFT_OUT: Final = "link_left_out"
PEER_LEFT_OUT: Final = "peer_left_out"
STORM_ATTEMPTS: Final = 20
MAX_SUSPECTS: Final = 8  # a request with more says nothing of any of them

# By op, the P99 from which requests need attention.
_ATTENTION_BY_OP_US: Final = {
    op: int(limits.attention_ms * 1000) for side, op in OPS if (limits := request_limits("p99", side, op)) is not None
}
ATTENTION_US: Final = _ATTENTION_BY_OP_US["get"]
_BLOCKED_US: Final = 1_000_000
# Linux sends a lost packet again after 200 ms and a little more, and after twice that if it is lost again.
_RESENT_US: Final = ((200_000, 240_000), (400_000, 480_000), (600_000, 700_000))
_QUEUES: Final = frozenset(
    {phases.CLIENT_QUEUE, phases.ENTRY_QUEUE, phases.ENTRY_POOL_WAIT, phases.META_QUEUE, phases.DATA_QUEUE}
)
_CALLS: Final = frozenset(
    {
        phases.ENTRY_RPC,
        phases.REQUEST_DELAY,
        phases.RESPONSE_DELAY,
        phases.META_RPC,
        phases.META_NOTIFY,
        phases.DATA_RPC,
    }
)
_LEVELS_US: Final = [level_ms * 1000 for level_ms in LEVELS_MS]
_ROUND_US: Final = sorted(step * 10**power for step in (10, 15, 20, 25, 30, 40, 50, 60, 80) for power in range(2, 7))
_RETRY_TAGS: Final = (
    tags.SEVERAL_ATTEMPTS, "rpc_retry", "master_request_failed", "remote_get_failed", "batch_get_failed",
    "publish_failed",
)  # fmt: skip
_CLIENT_LINKS: Final = frozenset(
    {phases.ENTRY_NETWORK, phases.ENTRY_RPC, phases.REQUEST_DELAY, phases.RESPONSE_DELAY, phases.ENTRY_URMA}
)
_URMA_PHASES: Final = frozenset({phases.DATA_URMA, phases.ENTRY_URMA})
_REFUSALS: Final = REFUSING_STATUSES | {STATUS_PEER_DEAD}


class Place(StrEnum):
    """Where a slow request waited the longest, as seen from its suspects."""

    QUEUE = "queue"  # in a queue or a pool of the suspect
    INSIDE = "inside"  # elsewhere inside it
    UNANSWERED = "unanswered"  # for an answer from it that never came
    WIRE = "wire"  # between two workers
    CLIENT_LINK = "client_link"  # between a client and its worker
    UNKNOWN = "unknown"


class Symptom(NamedTuple):
    """What went wrong with one request, and whom it suspects. Requests with equal symptoms are counted together.

    A party is a pod or an address. What is unknown or does not apply is empty, or 0. Symptoms are stored and
    shipped as arrays, so the order of the fields is part of those formats.
    """

    level: int  # an index of LEVELS_MS, or FAILED
    suspects: tuple[str, ...]
    phase: str
    client: str
    entry: str
    broken_path: tuple[str, ...]  # the sender and the target of an explicit transport failure
    status: int
    deadline_us: int  # the round value at which it timed out
    findings: tuple[str, ...]  # their kinds, such as RETRY_STORM

    @property
    def first_hand(self) -> bool:
        """Whether the time was measured inside the suspect, and not inferred from its silence or left over."""
        phase = phases.PHASE_BY_NAME.get(self.phase)
        return self.place in (Place.QUEUE, Place.INSIDE, Place.UNANSWERED) and phase is not None and not phase.remainder

    @property
    def link(self) -> tuple[str, ...]:
        """The two ends between which it waited, in order, if the lines show that."""
        place = self.place
        if place is Place.UNANSWERED and self.entry not in ("", self.suspects[0]) and self.status not in _REFUSALS:
            return tuple(sorted([self.entry, self.suspects[0]]))
        return self.suspects if len(self.suspects) == 2 and place is not Place.UNKNOWN else ()

    @property
    def place(self) -> Place:
        if not self.suspects or UNCERTAIN in self.findings:
            return Place.UNKNOWN
        if LINK_LEFT_OUT in self.findings:
            return Place.WIRE
        if len(self.suspects) > 1:
            return Place.CLIENT_LINK if self.phase in _CLIENT_LINKS else Place.WIRE
        return Place.QUEUE if self.phase in _QUEUES else Place.UNANSWERED if self.phase in _CALLS else Place.INSIDE


def symptom_of(request: Request) -> Symptom | None:
    """For a troubled, blamed request. None if it only waited for a key, as its caller asked."""
    failed = request.outcome == ERROR
    if not failed and not request.suspects and _parked(request):
        return None
    timed_out = failed and tags.DEADLINE_PASSED in request.tags
    path, explicit = _failed_path(request)
    suspects = tuple(request.suspects) if len(request.suspects) <= MAX_SUSPECTS else ()
    # Where a quick failure spent its time says nothing of its cause.
    if not request.slow and not timed_out and tags.REFUSED not in request.tags:
        if path:
            suspects = tuple(filter(None, path if explicit else path[1:]))
        elif request.status not in UNANSWERED_STATUSES:
            suspects = ()
    uncertain = request.uncertain
    if _hung_on_peer(request, path):
        suspects, uncertain = tuple(sorted({*suspects, path[1]}))[:MAX_SUSPECTS], True
    return Symptom(
        FAILED if failed else max(0, bisect_right(_LEVELS_US, request.total_us) - 1),
        suspects,
        request.blamed_phase or request.dominant_phase or phases.UNOBSERVED,
        request.client or "",
        request.node or "",
        path if explicit and all(path) else (),
        request.status if failed else 0,
        _deadline_us(request.total_us) if timed_out else 0,
        _findings(request, failed, timed_out, uncertain),
    )


def _parked(request: Request) -> bool:
    return request.phases.get(phases.ENTRY_KEY_WAIT, 0) > 0 or request.may_wait


def _failed_path(request: Request) -> tuple[tuple[str, ...], bool]:
    """The last path that failed, and whether the transport itself said so."""
    path: tuple[str, ...] = ()
    for bar in request.bars:
        if bar.failed_path:
            path = bar.failed_path
            if bar.phase in _URMA_PHASES:
                return path, True
    return path, request.status in BROKEN_TRANSPORT_STATUSES


def _hung_on_peer(request: Request, path: tuple[str, ...]) -> bool:
    """Whether it hung at its entry worker, whose call to a peer then failed.

    A call to a dead peer waits for a connection, and is sent again. The lines show much of that as the caller's time.
    """
    if request.total_us < _BLOCKED_US or not path or path[0] != request.node or not path[1]:
        return False
    return request.blamed_phase.startswith("entry_") or request.blamed_phase in _CLIENT_LINKS


def _deadline_us(total_us: int) -> int:
    at = bisect_right(_ROUND_US, total_us)
    round_us = _ROUND_US[at - 1] if at else 0
    return round_us if total_us - round_us <= 500 + round_us // 40 else 0


def _is_tolerable(request: Request) -> bool:
    if request.total_us < ATTENTION_US:
        return False
    many_keys = request.keys is not None and request.keys >= MANY_KEYS
    return request.total_us < max(
        _ATTENTION_BY_OP_US.get(request.op, 0), _ATTENTION_BY_OP_US["mset"] if many_keys else 0
    )


def _findings(request: Request, failed: bool, timed_out: bool, uncertain: bool) -> tuple[str, ...]:
    found = request.tags
    tolerable = not failed and _is_tolerable(request)
    is_lost = failed and request.refusers == [""] and request.status not in _REFUSALS
    if not (found or tolerable or uncertain or is_lost) and request.total_us < _RESENT_US[0][0]:
        return ()
    between_two = len(request.suspects) == 2 and not timed_out and not uncertain
    attempts = max([found.get(tag, 0) for tag in _RETRY_TAGS])
    conditions = (
        (RESCUED_BY_RETRY, attempts > 0 and not failed),
        (RESCUED_BY_TCP, "tcp_fallback" in found and not failed),
        (FALLBACK_REFUSED, tags.TCP_FALLBACK_REFUSED in found),
        (NEW_CONNECTIONS, "new_connection" in found),
        (RETRY_STORM, attempts >= STORM_ATTEMPTS),
        (TIMED_OUT, timed_out),
        (VALUE_LOST, is_lost),
        (UNCERTAIN, uncertain),
        (TOLERABLE, tolerable),
        (BLOCKED, request.total_us >= _BLOCKED_US),
        (RESENT, between_two and any(low <= request.blamed_us < high for low, high in _RESENT_US)),
    )
    return tuple([kind for kind, holds in conditions if holds])
