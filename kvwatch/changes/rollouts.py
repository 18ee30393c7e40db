"""A rollout: workers that are stopped in good order, one soon after another. A single restart is the shortest one."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.changes.change import Change, ChangeKind

OVER_AFTER_S: Final = 300  # without a further stop or start

_STEPS: Final = (ChangeKind.STOPPED, ChangeKind.STARTED, ChangeKind.START_FAILED, ChangeKind.SERVING)


class Rollout(NamedTuple):
    """A pod may come back under another name, so `serving` need not be a part of `stopped`."""

    start_us: int
    stopped: set[str]
    serving: set[str]


def rollout_at(at_us: int, changes: Sequence[Change]) -> Rollout | None:
    """The one that is under way at that time, as far as it has come. `changes` are in order."""
    recent = changes[bisect_left(changes, at_us - OVER_AFTER_S * SECOND_US, key=attrgetter("at_us")) :]
    if not any(change.kind in _STEPS for change in recent):
        return None
    rollout, latest_us = None, 0
    for change in changes:
        if change.kind in _STEPS and change.at_us <= at_us:
            if change.at_us - latest_us > OVER_AFTER_S * SECOND_US:
                rollout = None
            if change.kind is ChangeKind.STOPPED:
                rollout = rollout or Rollout(change.at_us, set(), set())
                rollout.stopped.add(change.pod)
                rollout.serving.discard(change.pod)
            elif rollout is None or len(rollout.serving) >= len(rollout.stopped):
                continue  # this start follows no orderly stop
            elif change.kind is ChangeKind.SERVING:
                rollout.serving.add(change.pod)
            latest_us = change.at_us
    return rollout if at_us - latest_us <= OVER_AFTER_S * SECOND_US else None
