"""Incidents of logs that have been read to their end."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.changes.change import MAX_CHANGES, Change
from kvwatch.changes.timeline import Timeline
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.request import Request
from kvwatch.incidents.baseline import MIN_BLOCKS, CalmBlock
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.judge import Judge
from kvwatch.incidents.nearby_changes import with_changes
from kvwatch.incidents.resource_changes import ResourceHistory
from kvwatch.incidents.second_counts import Cell, CellKey, SecondCounts
from kvwatch.incidents.seconds import Second, seconds_of
from kvwatch.incidents.spilling_counts import SpillingCounts
from kvwatch.logs.resources import resource_samples
from kvwatch.offline.analyse import Logs
from kvwatch.offline.survey import Survey
from kvwatch.stats.lives import Lives

_AROUND_US: Final = 15 * 60 * SECOND_US  # on either side of a time range


class Judged(NamedTuple):
    """What the judge found. With `lacks_baseline`, the time range has too little calm time around it."""

    incidents: list[Incident]
    changes: list[Change]
    older_changes: int  # that were past the bound
    requests: int
    lacks_baseline: bool


class RangeCounts:
    """A reducer for the offline engine: the counts of the chosen time range, and those around it for its baseline."""

    def __init__(self, logs: Logs) -> None:
        self._since_us, self._until_us = logs.survey.since_us, logs.survey.until_us
        self._within = SpillingCounts(logs.scratch)
        self._before, self._after = SecondCounts(), SecondCounts()

    def observe(self, request: Request) -> None:
        self._within.observe(request)

    def observe_outside(self, request: Request) -> None:
        if self._since_us is not None and 0 < self._since_us - request.shared_end_us <= _AROUND_US:
            self._before.observe(request)
        elif self._until_us is not None and 0 <= request.shared_end_us - self._until_us < _AROUND_US:
            self._after.observe(request)

    def merge(self, other: "RangeCounts") -> None:
        self._within.merge(other._within)
        self._before.merge(other._before)
        self._after.merge(other._after)

    def judge(self, survey: Survey) -> Judged:
        def seconds(cells: Mapping[CellKey, Cell]) -> Iterator[Second]:
            return seconds_of(cells, survey.offsets, survey.directory)

        judge, timeline = Judge(history=_calm_blocks(seconds(self._before.cells))), Timeline(MAX_CHANGES)
        if len(judge.history) < MIN_BLOCKS:
            judge.history += _calm_blocks(seconds(self._after.cells))
        is_range, requests = (self._since_us, self._until_us) != (None, None), self._within.requests
        lacks_baseline = is_range and requests > 0 and len(judge.history) < MIN_BLOCKS
        for second in seconds(self._before.cells):
            timeline.observe_loads(second.at_s, second.loads)

        resources = ResourceHistory(survey.lives or Lives())
        resources.add(resource_samples(survey.resources))
        resources.lives.offsets_us = survey.offsets
        within = chain.from_iterable(map(seconds, self._within.in_order(survey.offsets)))
        found = find_incidents(within, judge, timeline, resources, survey.directory)
        since_us, until_us = self._since_us or 0, self._until_us or sys.maxsize
        changes = [each for each in timeline.in_order() if since_us <= each.at_us < until_us]
        return Judged(found, changes, timeline.dropped, requests, lacks_baseline)


def find_incidents(
    seconds: Iterable[Second], judge: Judge, timeline: Timeline, resources: ResourceHistory, directory: Directory
) -> list[Incident]:
    """In the order of their starts. The `timeline` gets the changes."""
    incidents = []
    for second in seconds:
        timeline.observe_loads(second.at_s, second.loads)
        incidents += judge.feed([second], resources)
    incidents += judge.finish(resources)
    timeline.finish()
    resources.lives.touch_all()
    incidents = with_changes(incidents, timeline, resources.lives, directory)
    return sorted(incidents, key=lambda incident: (incident.start_us, incident.suspects))


def _calm_blocks(seconds: Iterable[Second]) -> list[CalmBlock]:
    """The time without incidents."""
    judge, resources = Judge(), ResourceHistory(Lives())
    judge.feed(seconds, resources)
    judge.finish(resources)
    judge.rewind()
    return judge.history
