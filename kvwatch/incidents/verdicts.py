"""Verdicts: the open incidents that name somebody, as alerts need them."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.incidents.causes import Cause, Sign
from kvwatch.incidents.incident import Incident
from kvwatch.stats.life import AbsenceKind
from kvwatch.stats.lives import Lives

RECURS_WITHIN_S: Final = 1800
_STALE_AFTER_S: Final = 240  # an incident that ended longer before the newest logs was found in a backlog
_HEARTBEATS_AWAITED: Final = 4


class VerdictKind(StrEnum):
    """The values are public."""

    NODE = "node"
    LINK = "link"
    GONE = "gone"


class Verdict(NamedTuple):
    """`lasted_s` is for how long its party was at fault within `RECURS_WITHIN_S`, in all."""

    kind: VerdictKind
    incident: Incident
    lasted_s: float


def verdicts_of(standing: Sequence[Incident], known: Sequence[Incident], lives: Lives, now_s: int) -> Iterator[Verdict]:
    """One for each party, from its latest incident. `now_s` is the newest time in the logs."""
    latest = {tuple(each.suspects): each for each in sorted(standing, key=lambda each: each.end_us) if each.suspects}
    for incident in latest.values():
        kind = _kind(incident, lives, now_s)
        if kind is VerdictKind.GONE or (kind is not None and incident.end_us >= (now_s - _STALE_AFTER_S) * SECOND_US):
            since_us = incident.end_us - RECURS_WITHIN_S * SECOND_US
            own = [each for each in known if each.suspects == incident.suspects and each.end_us > since_us]
            yield Verdict(kind, incident, sum(each.end_us - max(since_us, each.start_us) for each in own) / SECOND_US)


def _kind(incident: Incident, lives: Lives, now_s: int) -> VerdictKind | None:
    """None while it is not yet known whether the worker is gone, so that a crash is one notification and not two."""
    if incident.culprit is None:
        return VerdictKind.LINK
    away = lives.away(incident.culprit)
    if away is not None and away.missed_s:
        return VerdictKind.GONE
    if not incident.suspected_requests or incident.cause is Cause.STOPPED:  # that is a rollout, and no fault
        return None
    if away is None or away.kind is AbsenceKind.STOPPED or away.start_s > incident.start_us / SECOND_US + 1:
        return VerdictKind.NODE  # it has had a heartbeat since
    if now_s - away.start_s < _HEARTBEATS_AWAITED * lives.interval_s(incident.culprit):
        return None
    # Its daemon is silent too, so the whole node may be down.
    evidence = incident.cause_evidence
    return VerdictKind.GONE if evidence is not None and evidence.kind is Sign.LOG_ENDED else VerdictKind.NODE
