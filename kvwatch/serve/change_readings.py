"""Exports the latest changes, which Grafana marks, and the rollout that is under way."""

from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Final

from kvwatch.base.stamps import SECOND_US, without_zone
from kvwatch.changes.change import Change, ChangeKind
from kvwatch.diagnose.directory import MAX_WORKERS
from kvwatch.incidents.live import LiveIncidents
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings

_SHOWN_FOR_US: Final = 600 * SECOND_US
_WIDEST_ZONE_US: Final = 15 * 3600 * SECOND_US


def add_changes(readings: Readings, incidents: LiveIncidents, scope: str, wall_s: float) -> None:
    """`scope` is `cluster` on a joiner, and `node` on a daemon."""
    newest_us = incidents.newest_us
    ahead_us = newest_us - round(wall_s * SECOND_US)
    if abs(ahead_us) < _WIDEST_ZONE_US:  # or else these are old logs
        zone_us = ahead_us - without_zone(ahead_us)
        for (kind, pod), at_us in islice(_latest(incidents.timeline.in_order(), newest_us).items(), catalogue.MAX_PODS):
            readings.add(catalogue.CHANGE_TIME, (at_us - zone_us) / SECOND_US, kind, pod)
    if (under_way := incidents.rollout) is not None:
        rollout, failed_requests = under_way
        for state, pods in (("stopped", rollout.stopped), ("serving", rollout.serving)):
            for pod in sorted(pods)[:MAX_WORKERS]:
                readings.add(catalogue.ROLLOUT_WORKER, 1, pod, state)
        readings.add(catalogue.ROLLOUT_FAILED, failed_requests, scope)


def _latest(changes: Sequence[Change], newest_us: int) -> dict[tuple[ChangeKind, str], int]:
    """The newest first."""
    latest: dict[tuple[ChangeKind, str], int] = {}
    for change in takewhile(lambda each: each.at_us > newest_us - _SHOWN_FOR_US, reversed(changes)):
        latest.setdefault((change.kind, change.pod), change.at_us)
    return latest
