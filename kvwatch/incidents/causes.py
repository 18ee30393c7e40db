"""Says what kind of fault an incident is, from where its requests waited and from resource.log. If unsure, nothing."""

from enum import StrEnum
from typing import Final

import msgspec

from kvwatch.diagnose.phases import ENTRY_CREATE
from kvwatch.incidents.episodes import Basis, Episode
from kvwatch.incidents.evidence import MIN_COUNT
from kvwatch.incidents.loads import LoadShift
from kvwatch.incidents.symptoms import RESENT, Place
from kvwatch.incidents.totals import IncidentTotals
from kvwatch.logs.statuses import STATUS_OUT_OF_MEMORY, STATUS_PEER_DEAD, URMA_STATUSES
from kvwatch.stats.life import DEFAULT_INTERVAL_S, Absence, AbsenceKind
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


class CauseEvidence(msgspec.Struct, frozen=True, omit_defaults=True):
    """What shows an incident's cause: how many of its requests do, or by how much resource.log was late."""

    kind: Sign
    requests: int | None = None
    late_us: int | None = None


Explanation = tuple[Cause, CauseEvidence]


def explain(
    episode: Episode, waits: IncidentTotals, lives: Lives, now_s: int, is_full: bool, load: LoadShift | None
) -> Explanation | None:
    """`is_full` tells whether the named node's own log shows its memory full at that time."""
    is_node = len(episode.party) == 1
    if is_node and (found := _not_running(episode, waits, lives, now_s)):
        return found
    if not waits.waited:
        return None
    if is_node and (found := _memory(waits, is_full)):
        return found
    if episode.basis is Basis.LOST and (latest := lives.latest_end(episode.last_s)):
        return _cause_of(latest), CauseEvidence(Sign.VALUES_LOST, waits.waited)
    if episode.party and (found := _network(episode, waits, lives)):
        return found
    if load is not None and load.rose and (not episode.party or not {load.pod, load.worker}.isdisjoint(episode.party)):
        return Cause.OVERLOADED, CauseEvidence(Sign.LOAD_ROSE)
    if waits.share(Place.QUEUE) >= _MOST and waits.role != "client":
        return Cause.OVERLOADED, CauseEvidence(Sign.QUEUED, waits.places[Place.QUEUE])
    if is_node and not _worst_are_on_wire(waits) and _is_slow_everywhere(waits):
        return Cause.STALLED, CauseEvidence(Sign.SLOW_EVERYWHERE, waits.waited)
    return None


def _not_running(episode: Episode, waits: IncidentTotals, lives: Lives, now_s: int) -> Explanation | None:
    (node,) = episode.party
    # A worker that has started again refuses calls for some seconds more.
    since_s = episode.first_s - DEFAULT_INTERVAL_S if _failed(waits) else episode.first_s
    absence = lives.absence(node, since_s, episode.last_s + 1, now_s)
    if absence is not None and absence.kind is AbsenceKind.LATE:
        return Cause.STALLED, CauseEvidence(Sign.LOG_LATE, late_us=round(absence.lost_s * 100) * 10_000)
    if absence is not None:
        # A log that ends long before the trouble may only have been collected earlier than the others.
        ended_then = absence.start_s >= episode.first_s - 2 * DEFAULT_INTERVAL_S
        stuck = max(_failed(waits) / max(1, waits.waited), waits.share(Place.UNANSWERED))
        if absence.missed_s or absence.kind is not AbsenceKind.ENDED or stuck >= (_SOME if ended_then else _MOST):
            return _cause_of(absence), CauseEvidence(Sign(absence.kind))
    dead = waits.statuses.get(STATUS_PEER_DEAD, 0)
    if dead > _HALF * waits.waited and not lives.ran_throughout(node, episode.last_s, now_s):
        return Cause.GONE, CauseEvidence(Sign.PEER_DEAD, dead)
    return None


def _cause_of(end: Absence) -> Cause:
    return Cause.STOPPED if end.kind is AbsenceKind.STOPPED else Cause.GONE


def _memory(waits: IncidentTotals, is_full: bool) -> Explanation | None:
    refused, allocating = waits.statuses.get(STATUS_OUT_OF_MEMORY, 0), waits.phases.get(ENTRY_CREATE, 0)
    if refused >= max(1 if is_full else MIN_COUNT, _HALF * _failed(waits)):
        return Cause.MEMORY, CauseEvidence(Sign.OUT_OF_MEMORY, refused)
    if is_full and allocating >= _HALF * waits.waited:
        return Cause.MEMORY, CauseEvidence(Sign.MEMORY_FULL, allocating)
    return None


def _network(episode: Episode, waits: IncidentTotals, lives: Lives) -> Explanation | None:
    """A paused worker also shows as network time, so the workers must be known to have run, or the delays typical."""
    broken = max(waits.broken, sum(count for status, count in waits.statuses.items() if status in URMA_STATUSES))
    if broken and (episode.basis is Basis.TRANSPORT or broken >= _HALF * waits.severe):
        return Cause.NETWORK, CauseEvidence(Sign.FAILED_TRANSFERS, broken)
    on_wire, resent = waits.places.get(Place.WIRE, 0), waits.findings.get(RESENT, 0)
    if _worst_are_on_wire(waits) and resent >= _HALF * waits.severe_on_wire:
        return Cause.NETWORK, CauseEvidence(Sign.RESENT, resent)
    if not all(lives.ran_throughout(node, episode.first_s, episode.last_s + 1) for node in episode.party):
        return None
    if _worst_are_on_wire(waits):
        return Cause.NETWORK, CauseEvidence(Sign.ON_THE_WIRE, on_wire)
    # With a deadline, calls give up before the network delivers. A hung handler would leave its own calls healthy.
    # Pauses under 50 ms hardly make a heartbeat late.
    between = on_wire + waits.unanswered_own
    is_outside = waits.share(Place.INSIDE, Place.QUEUE) <= 1 - _MOST and waits.severe >= _HALF * waits.waited
    if is_outside and between >= 2 * _SOME * waits.waited:
        return Cause.NETWORK, CauseEvidence(Sign.NO_ANSWERS, between + waits.places.get(Place.UNANSWERED, 0))
    return None


def _is_slow_everywhere(waits: IncidentTotals) -> bool:
    """A process that lacks CPU is slow at whatever it does: in its queues, in its handlers, and at its sockets."""
    main_phases = [count for count in waits.phases.values() if count >= _SOME / 2 * waits.waited]
    kinds = [(Place.QUEUE,), (Place.INSIDE,), (Place.WIRE, Place.CLIENT_LINK, Place.UNANSWERED)]
    spread = sum(waits.share(*places) >= _SOME for places in kinds)
    return (
        len(main_phases) >= 4
        and max(main_phases) <= _HALF * waits.waited
        and spread >= 2
        and waits.share(Place.WIRE) < _MOST
    )


def _failed(waits: IncidentTotals) -> int:
    """The totals also count failures that did not wait on the party."""
    return min(waits.failed, waits.waited)


def _worst_are_on_wire(waits: IncidentTotals) -> bool:
    """The usual, milder slowness can outnumber what a fault of the network does."""
    return waits.severe_on_wire >= max(MIN_COUNT, _MOST * waits.severe)
