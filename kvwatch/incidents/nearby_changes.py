"""Gives each incident the changes just before and during it. They are facts, and do not choose its cause."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Final

from msgspec.structs import replace

from kvwatch.base.stamps import SECOND_US
from kvwatch.changes.change import KINDS_OF_A_START, Change, ChangeKind
from kvwatch.changes.rollouts import rollout_at
from kvwatch.changes.timeline import Timeline
from kvwatch.diagnose.directory import Directory
from kvwatch.incidents.causes import Cause, Sign
from kvwatch.incidents.incident import Incident
from kvwatch.stats.life import DEFAULT_INTERVAL_S
from kvwatch.stats.lives import Lives

MAX_CHANGES: Final = 12
_BEFORE_US: Final = 60 * SECOND_US
_LOSS_BEFORE_US: Final = 3600 * SECOND_US  # a lost value is missed only when somebody asks for it
_ENDS: Final = (ChangeKind.STOPPED, ChangeKind.DIED)
_START_UP_S: Final = (0, 10, 20)  # a worker may take this long from its launch to its last empty heartbeat


def with_changes(incidents: list[Incident], timeline: Timeline, lives: Lives, directory: Directory) -> list[Incident]:
    """First brings the timeline up to date, since incidents show when a worker died."""
    timeline.update(lives, directory, _ends_noticed_us(incidents))
    return [_with_nearby(incident, timeline.in_order(), lives) for incident in incidents]


def _ends_noticed_us(incidents: Iterable[Incident]) -> dict[str, list[int]]:
    """By pod, when calls began to find its worker gone."""
    found: dict[str, list[int]] = {}
    for incident in incidents:
        if incident.culprit and incident.cause is Cause.GONE and incident.suspected_requests:
            found.setdefault(incident.culprit, []).append(incident.start_us)
    return found


def _with_nearby(incident: Incident, changes: Sequence[Change], lives: Lives) -> Incident:
    """`changes` are in order. Of too many, those of its suspects stay, and then those nearest to its start."""
    is_loss = incident.cause_evidence is not None and incident.cause_evidence.kind is Sign.VALUES_LOST
    # Memory is sampled only with each heartbeat.
    ends_us = incident.start_us - _LOSS_BEFORE_US, incident.end_us + round(DEFAULT_INTERVAL_S * SECOND_US)
    first, last = (bisect_left(changes, at_us, key=attrgetter("at_us")) for at_us in ends_us)
    earlier_ends = [each for each in changes[first:last] if each.kind in _ENDS and each.at_us < incident.start_us]
    near = [
        each
        for each in changes[first:last]
        if each.at_us >= incident.start_us - _BEFORE_US or (is_loss and each in earlier_ends[-1:])
        if each.at_us < incident.end_us or each.kind is ChangeKind.MEMORY_FULL
    ]
    near.sort(key=lambda each: (each.pod not in incident.suspects, abs(each.at_us - incident.start_us)))
    told = [each for each in near[: 4 * MAX_CHANGES] if not _is_of_start_up(each, lives)][:MAX_CHANGES]
    rollout = rollout_at(incident.end_us, changes[:last]) if incident.cause is Cause.STOPPED else None
    return replace(
        incident,
        changes=sorted(told, key=attrgetter("at_us")),
        rollout_workers=len(rollout.stopped) if rollout is not None and len(rollout.stopped) > 1 else 0,
    )


def _is_of_start_up(change: Change, lives: Lives) -> bool:
    at_s = change.at_us / SECOND_US
    return change.kind in KINDS_OF_A_START and any(lives.is_start_up(at_s, at_s + later_s) for later_s in _START_UP_S)
