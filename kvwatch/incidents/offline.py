"""Incidents of logs that have been read to their end."""

import sys
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Final

from kvwatch.base.text import Text
from kvwatch.diagnose.blame import Directory
from kvwatch.incidents.detector import Detector
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.resource_changes import ResourceHistory
from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.incidents.seconds import seconds_of
from kvwatch.incidents.spilling_counts import SpillingCounts
from kvwatch.logs.resources import ResourceSample

TOO_MUCH: Final = Text(
    "these logs are too much to search for incidents at once: narrow them with --since and --until, or raise --slow",
    "日志量过大，无法一次性查找事件：请用 --since 和 --until 缩小范围，或调高 --slow",
)


def find_incidents(
    counts: SecondCounts | SpillingCounts,
    offsets_us: Mapping[str, int],
    directory: Directory,
    samples: Iterable[ResourceSample] = (),
) -> list[Incident]:
    """In the order of their starts. None at all if `counts` has dropped anything."""
    resources = ResourceHistory(sys.maxsize, sys.maxsize)
    resources.add(samples)
    lookup = partial(resources.changes, offsets_us=offsets_us)
    detector = Detector()
    incidents = []
    groups = counts.in_order(offsets_us) if isinstance(counts, SpillingCounts) else [counts.cells]
    for second in (second for cells in groups for second in seconds_of(cells, offsets_us, directory)):
        incidents += [change.incident for change in detector.feed([second], lookup) if change.kind == "closed"]
    incidents += [change.incident for change in detector.finish(lookup) if change.kind == "closed"]
    return sorted(incidents, key=lambda incident: (incident.start_us, incident.suspects))
