"""Incidents of logs that have been read to their end."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.changes.change import MAX_CHANGES, Change
from kvwatch.changes.timeline import Timeline
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.request import Request
from kvwatch.incidents.baseline import MIN_BLOCKS, CalmBlock
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.judge import Judge
from kvwatch.incidents.nearby_changes import ends_noticed_us, with_changes
from kvwatch.incidents.resource_changes import ResourceHistory
from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.incidents.seconds import Second, seconds_of
from kvwatch.incidents.spilling_counts import SpillingCounts
from kvwatch.logs.resources import ResourceSample, resource_samples
from kvwatch.offline.analyse import Logs
from kvwatch.offline.survey import Survey
from kvwatch.stats.lives import Lives

_AROUND_US: Final = 15 * 60 * SECOND_US


class Judged(NamedTuple):
    """What the judge found. With `lacks_baseline`, the time range has too little calm time around it."""

    incidents: list[Incident]
    changes: list[Change]
    older_changes: int  # that were past the bound
    requests: int
    lacks_baseline: bool


class SurroundingCounts:
    """Counts the requests of the quarter of an hour on either side of a time range, for that range's baseline."""

    def __init__(self, since_us: int | None, until_us: int | None) -> None:
        self._since_us, self._until_us = since_us, until_us
        self._before, self._after = SecondCounts(), SecondCounts()

    def observe(self, request: Request) -> None:
        if self._since_us is not None and 0 < self._since_us - request.shared_end_us <= _AROUND_US:
            self._before.observe(request)
        elif self._until_us is not None and 0 <= request.shared_end_us - self._until_us < _AROUND_US:
            self._after.observe(request)

    def merge(self, other: "SurroundingCounts") -> None:
        self._before.merge(other._before)
        self._after.merge(other._after)

    def seconds_before(self, offsets_us: Mapping[str, int], directory: Directory) -> Iterator[Second]:
        return seconds_of(self._before.cells, offsets_us, directory)

    def calm_blocks(self, offsets_us: Mapping[str, int], directory: Directory) -> list[CalmBlock]:
        """The time without incidents before the range. If that is too little, also the time after it."""
        blocks: list[CalmBlock] = []
        for counts in (self._before, self._after):
            if len(blocks) < MIN_BLOCKS:
                judge, resources = Judge(), _history_of([], None, offsets_us)
                judge.feed(seconds_of(counts.cells, offsets_us, directory), resources)
                judge.finish(resources)
                judge.rewind()
                blocks += judge.history
        return blocks


class RangeCounts:
    """A reducer for the offline engine: the counts of the chosen time range, and those around it for its baseline."""

    def __init__(self, logs: Logs) -> None:
        self.within = SpillingCounts(logs.scratch)
        self.around = SurroundingCounts(logs.survey.since_us, logs.survey.until_us)

    def observe(self, request: Request) -> None:
        self.within.observe(request)

    def observe_outside(self, request: Request) -> None:
        self.around.observe(request)

    def merge(self, other: "RangeCounts") -> None:
        self.within.merge(other.within)
        self.around.merge(other.around)

    def judge(self, survey: Survey) -> Judged:
        calm = self.around.calm_blocks(survey.offsets, survey.directory)
        samples = resource_samples(survey.resources)
        timeline = Timeline(MAX_CHANGES)
        for second in self.around.seconds_before(survey.offsets, survey.directory):
            timeline.observe_loads(second.at_s, second.loads)
        found = find_incidents(self.within, survey.offsets, survey.directory, samples, calm, survey.lives, timeline)
        is_range = (survey.since_us, survey.until_us) != (None, None)
        since_us, until_us = survey.since_us or 0, survey.until_us or sys.maxsize
        changes = [each for each in timeline.in_order() if since_us <= each.at_us < until_us]
        lacks_baseline = is_range and self.within.requests > 0 and len(calm) < MIN_BLOCKS
        return Judged(found, changes, timeline.dropped, self.within.requests, lacks_baseline)


def find_incidents(
    counts: SecondCounts | SpillingCounts,
    offsets_us: Mapping[str, int],
    directory: Directory,
    samples: Iterable[ResourceSample] = (),
    calm_blocks: Iterable[CalmBlock] = (),
    lives: Lives | None = None,
    timeline: Timeline | None = None,
) -> list[Incident]:
    """In the order of their starts. None at all if `counts` has dropped anything.

    `calm_blocks` are a baseline to start from: see `SurroundingCounts`. Without `lives`, the samples are all the signs.
    The `timeline` gets the changes.
    """
    resources = _history_of(list(samples), lives, offsets_us)
    judge = Judge(history=list(calm_blocks))
    groups = counts.in_order(offsets_us) if isinstance(counts, SpillingCounts) else [counts.cells]
    timeline, incidents = timeline or Timeline(MAX_CHANGES), []
    for second in (second for cells in groups for second in seconds_of(cells, offsets_us, directory)):
        timeline.observe_loads(second.at_s, second.loads)
        incidents += judge.feed([second], resources)
    incidents += judge.finish(resources)
    timeline.finish()
    resources.lives.touch_all()
    timeline.update(resources.lives, directory, ends_noticed_us(incidents))
    changes = timeline.in_order()
    incidents.sort(key=lambda incident: (incident.start_us, incident.suspects))
    return [with_changes(incident, changes, resources.lives) for incident in incidents]


def _history_of(samples: list[ResourceSample], lives: Lives | None, offsets_us: Mapping[str, int]) -> ResourceHistory:
    if lives is None:
        lives = Lives(sys.maxsize, sys.maxsize)
        lives.add_samples(samples)
    resources = ResourceHistory(sys.maxsize, sys.maxsize, lives)
    resources.add(samples)
    lives.offsets_us = offsets_us
    return resources
