"""Says what kind of fault an incident is, from where its requests waited and from resource.log. If unsure, nothing."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Final, NamedTuple

from kvwatch.incidents.episodes import Episode
from kvwatch.incidents.liveness import DEFAULT_INTERVAL_S, Liveness, SilenceKind
from kvwatch.incidents.significance import MIN_COUNT
from kvwatch.incidents.symptoms import RESENT, Place
from kvwatch.incidents.verdict import Basis

_MOST: Final = 0.7
_HALF: Final = 0.5
_SOME: Final = 0.1
_STATUS_PEER_DEAD: Final = 1011


class Cause(StrEnum):
    """The kind of a fault. The values are public."""

    GONE = "gone"  # the worker ended
    STALLED = "stalled"  # the process was not running: paused, or starved of CPU
    NETWORK = "network"  # loss or too little bandwidth, at a node or on a link
    OVERLOADED = "overloaded"  # queues and pools


class Sign(StrEnum):
    """What shows the cause. The values are public."""

    LOG_ENDED = SilenceKind.ENDED.value
    RESTARTED = SilenceKind.RESTARTED.value
    LOG_LATE = SilenceKind.LATE.value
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


def explain(episode: Episode, waits: Waits, liveness: Liveness, now_s: int) -> Explanation | None:
    if episode.basis is Basis.START_UP or not waits.requests:
        return None
    if len(episode.party) == 1 and (found := _not_running(episode, waits, liveness, now_s)):
        return found
    if episode.party and (found := _network(episode, waits, liveness)):
        return found
    if waits.share(Place.QUEUE) >= _MOST and waits.role != "client":
        return Explanation(Cause.OVERLOADED, Sign.QUEUED, waits.places[Place.QUEUE])
    if len(episode.party) == 1 and not waits.worst_are_on_wire and _is_slow_everywhere(waits):
        return Explanation(Cause.STALLED, Sign.SLOW_EVERYWHERE, waits.requests)
    return None


def _not_running(episode: Episode, waits: Waits, liveness: Liveness, now_s: int) -> Explanation | None:
    silence = liveness.silence(episode.party[0], episode.first_s, episode.last_s + 1, now_s)
    if silence is not None and silence.kind is SilenceKind.LATE:
        return Explanation(Cause.STALLED, Sign.LOG_LATE, late_us=round(silence.lost_s * 100) * 10_000)
    if silence is not None:
        # A log that ends long before the trouble may only have been collected earlier than the others.
        ended_then = silence.start_s >= episode.first_s - 2 * DEFAULT_INTERVAL_S
        stuck = max(waits.failed / waits.requests, waits.share(Place.UNANSWERED))
        if stuck >= (_SOME if ended_then else _MOST):
            return Explanation(Cause.GONE, Sign(silence.kind.value))
    dead = waits.statuses.get(_STATUS_PEER_DEAD, 0)
    if dead >= _HALF * waits.requests and not liveness.ran_throughout(episode.party[0], episode.last_s, now_s):
        return Explanation(Cause.GONE, Sign.PEER_DEAD, dead)
    return None


def _network(episode: Episode, waits: Waits, liveness: Liveness) -> Explanation | None:
    """A paused worker also shows as network time, so the workers must be known to have run, or the delays typical."""
    if waits.broken and (episode.basis is Basis.TRANSPORT or waits.broken >= _HALF * waits.requests):
        return Explanation(Cause.NETWORK, Sign.FAILED_TRANSFERS, waits.broken)
    ran = all(liveness.ran_throughout(node, episode.first_s, episode.last_s + 1) for node in episode.party)
    on_wire, resent = waits.places.get(Place.WIRE, 0), waits.findings.get(RESENT, 0)
    if waits.worst_are_on_wire and resent >= _HALF * waits.severe_on_wire:
        return Explanation(Cause.NETWORK, Sign.RESENT, resent)
    if waits.worst_are_on_wire and ran:
        return Explanation(Cause.NETWORK, Sign.ON_THE_WIRE, on_wire)
    if waits.share(Place.INSIDE, Place.QUEUE) > 1 - _MOST:
        return None
    if not ran or waits.severe < _HALF * waits.requests:  # pauses under 50 ms hardly make resource.log late
        return None
    if on_wire >= _HALF * waits.requests:
        return Explanation(Cause.NETWORK, Sign.ON_THE_WIRE, on_wire)
    # With a deadline, calls give up before the network delivers. A hung handler would leave its own calls healthy.
    if (
        waits.share(Place.WIRE, Place.UNANSWERED) >= _MOST
        and on_wire + waits.unanswered_own >= 2 * _SOME * waits.requests
    ):
        return Explanation(
            Cause.NETWORK, Sign.NO_ANSWERS, on_wire + waits.places[Place.UNANSWERED] + waits.unanswered_own
        )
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
