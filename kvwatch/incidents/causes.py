"""Says what kind of fault an incident is, from where its requests waited and from resource.log. If unsure, nothing."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Final, NamedTuple

from kvwatch.diagnose.phases import ENTRY_CREATE
from kvwatch.incidents.episodes import Basis, Episode
from kvwatch.incidents.evidence import MIN_COUNT
from kvwatch.incidents.loads import LoadShift
from kvwatch.incidents.symptoms import RESENT, Place
from kvwatch.logs.statuses import STATUS_OUT_OF_MEMORY, STATUS_PEER_DEAD, URMA_STATUSES
from kvwatch.stats.life import DEFAULT_INTERVAL_S, AbsenceKind
from kvwatch.stats.lives import Lives

_MOST: Final = 0.7
_HALF: Final = 0.5
_SOME: Final = 0.1


class Cause(StrEnum):
    """The kind of a fault. The values are public."""

    GONE = "gone"  # the worker ended
    STOPPED = "stopped"  # in good order
    MEMORY = "memory"  # its shared memory was full
    STALLED = "stalled"  # the process was not running: paused, or starved of CPU
    NETWORK = "network"  # loss or too little bandwidth, at a node or on a link
    OVERLOADED = "overloaded"  # queues and pools, or a load that rose


class Sign(StrEnum):
    """What shows the cause. The values are public."""

    LOG_ENDED = AbsenceKind.ENDED.value
    RESTARTED = AbsenceKind.RESTARTED.value
    LOG_LATE = AbsenceKind.LATE.value
    STOPPED = AbsenceKind.STOPPED.value
    VALUES_LOST = "values_lost"
    OUT_OF_MEMORY = "out_of_memory"
    MEMORY_FULL = "memory_full"
    LOAD_ROSE = "load_rose"
    PEER_DEAD = "peer_dead"
    SLOW_EVERYWHERE = "slow_everywhere"
    FAILED_TRANSFERS = "failed_transfers"
    RESENT = "resent"
    ON_THE_WIRE = "on_the_wire"
    NO_ANSWERS = "no_answers"
    QUEUED = "queued"


class Waits(NamedTuple):
    """The requests of an incident that waited on its party, or all its slow ones if it has none."""

    requests: int
    failed: int
    severe: int  # failed, or took 50 ms or more
    severe_on_wire: int
    broken: int  # with an explicit transport failure
    unanswered_own: int  # further requests: the culprit's own calls that got no answer
    places: Mapping[str, int]
    phases: Mapping[str, int]
    findings: Mapping[str, int]
    statuses: Mapping[int, int]
    role: str | None

    @property
    def worst_are_on_wire(self) -> bool:
        """The usual, milder slowness can outnumber what a fault of the network does."""
        return self.severe_on_wire >= max(MIN_COUNT, _MOST * self.severe)

    def share(self, *places: Place) -> float:
        return sum(self.places.get(place, 0) for place in places) / max(1, self.requests)


class Explanation(NamedTuple):
    """A cause, and its sign: the number of requests that show it, or by how much resource.log was late."""

    cause: Cause
    sign: Sign
    requests: int = 0
    late_us: int = 0


def explain(
    episode: Episode, waits: Waits, lives: Lives, now_s: int, is_full: bool, load: LoadShift | None
) -> Explanation | None:
    """`is_full` tells whether the named node's own log shows its memory full at that time."""
    is_node = len(episode.party) == 1
    if is_node and (found := _not_running(episode, waits, lives, now_s)):
        return found
    if not waits.requests:
        return None
    if is_node and (found := _memory(waits, is_full)):
        return found
    if episode.basis is Basis.LOST and (latest := lives.latest_end(episode.last_s)):
        cause = Cause.STOPPED if latest.kind is AbsenceKind.STOPPED else Cause.GONE
        return Explanation(cause, Sign.VALUES_LOST, waits.requests)
    if episode.party and (found := _network(episode, waits, lives)):
        return found
    if load is not None and load.rose and (not episode.party or not {load.pod, load.worker}.isdisjoint(episode.party)):
        return Explanation(Cause.OVERLOADED, Sign.LOAD_ROSE)
    if waits.share(Place.QUEUE) >= _MOST and waits.role != "client":
        return Explanation(Cause.OVERLOADED, Sign.QUEUED, waits.places[Place.QUEUE])
    if is_node and not waits.worst_are_on_wire and _is_slow_everywhere(waits):
        return Explanation(Cause.STALLED, Sign.SLOW_EVERYWHERE, waits.requests)
    return None


def _not_running(episode: Episode, waits: Waits, lives: Lives, now_s: int) -> Explanation | None:
    (node,) = episode.party
    # A worker that has started again refuses calls for some seconds more.
    since_s = episode.first_s - DEFAULT_INTERVAL_S if waits.failed else episode.first_s
    absence = lives.absence(node, since_s, episode.last_s + 1, now_s)
    if absence is not None and absence.kind is AbsenceKind.LATE:
        return Explanation(Cause.STALLED, Sign.LOG_LATE, late_us=round(absence.lost_s * 100) * 10_000)
    if absence is not None:
        # A log that ends long before the trouble may only have been collected earlier than the others.
        ended_then = absence.start_s >= episode.first_s - 2 * DEFAULT_INTERVAL_S
        stuck = max(waits.failed / max(1, waits.requests), waits.share(Place.UNANSWERED))
        if absence.missed_s or absence.kind is not AbsenceKind.ENDED or stuck >= (_SOME if ended_then else _MOST):
            return Explanation(Cause.STOPPED if absence.kind is AbsenceKind.STOPPED else Cause.GONE, Sign(absence.kind))
    dead = waits.statuses.get(STATUS_PEER_DEAD, 0)
    if dead > _HALF * waits.requests and not lives.ran_throughout(node, episode.last_s, now_s):
        return Explanation(Cause.GONE, Sign.PEER_DEAD, dead)
    return None


def _memory(waits: Waits, is_full: bool) -> Explanation | None:
    refused, allocating = waits.statuses.get(STATUS_OUT_OF_MEMORY, 0), waits.phases.get(ENTRY_CREATE, 0)
    if refused >= max(1 if is_full else MIN_COUNT, _HALF * waits.failed):
        return Explanation(Cause.MEMORY, Sign.OUT_OF_MEMORY, refused)
    if is_full and allocating >= _HALF * waits.requests:
        return Explanation(Cause.MEMORY, Sign.MEMORY_FULL, allocating)
    return None


def _network(episode: Episode, waits: Waits, lives: Lives) -> Explanation | None:
    """A paused worker also shows as network time, so the workers must be known to have run, or the delays typical."""
    broken = max(waits.broken, sum(count for status, count in waits.statuses.items() if status in URMA_STATUSES))
    if broken and (episode.basis is Basis.TRANSPORT or broken >= _HALF * waits.severe):
        return Explanation(Cause.NETWORK, Sign.FAILED_TRANSFERS, broken)
    on_wire, resent = waits.places.get(Place.WIRE, 0), waits.findings.get(RESENT, 0)
    if waits.worst_are_on_wire and resent >= _HALF * waits.severe_on_wire:
        return Explanation(Cause.NETWORK, Sign.RESENT, resent)
    if not all(lives.ran_throughout(node, episode.first_s, episode.last_s + 1) for node in episode.party):
        return None
    if waits.worst_are_on_wire:
        return Explanation(Cause.NETWORK, Sign.ON_THE_WIRE, on_wire)
    # With a deadline, calls give up before the network delivers. A hung handler would leave its own calls healthy.
    # Pauses under 50 ms hardly make a heartbeat late.
    between = on_wire + waits.unanswered_own
    is_outside = waits.share(Place.INSIDE, Place.QUEUE) <= 1 - _MOST and waits.severe >= _HALF * waits.requests
    if is_outside and between >= 2 * _SOME * waits.requests:
        return Explanation(Cause.NETWORK, Sign.NO_ANSWERS, between + waits.places.get(Place.UNANSWERED, 0))
    return None


def _is_slow_everywhere(waits: Waits) -> bool:
    """A process that lacks CPU is slow at whatever it does: in its queues, in its handlers, and at its sockets."""
    main_phases = [count for count in waits.phases.values() if count >= _SOME / 2 * waits.requests]
    kinds = [(Place.QUEUE,), (Place.INSIDE,), (Place.WIRE, Place.CLIENT_LINK, Place.UNANSWERED)]
    spread = sum(waits.share(*places) >= _SOME for places in kinds)
    return (
        len(main_phases) >= 4
        and max(main_phases) <= _HALF * waits.requests
        and spread >= 2
        and waits.share(Place.WIRE) < _MOST
    )
