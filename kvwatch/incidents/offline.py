"""Incidents of logs that have been read to their end."""

import sys
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Final

from kvwatch.base.text import Text
from kvwatch.diagnose.blame import Directory
from kvwatch.incidents.detector import Detector
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.resources import Resources
from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.incidents.timeline import seconds_of
from kvwatch.logs.resources import ResourceSample

TOO_MUCH: Final = Text(
    "these logs are too much to search for incidents at once: narrow them with --since and --until, or raise --slow",
    "日志量过大，无法一次性查找事件：请用 --since 和 --until 缩小范围，或调高 --slow",
)


def find_incidents(
    tally: SecondCounts, offsets_us: Mapping[str, int], directory: Directory, samples: Iterable[ResourceSample] = ()
) -> list[Incident]:
    """In the order of their starts. None at all if the tally has dropped anything."""
    resources = Resources(sys.maxsize, sys.maxsize)
    resources.add(samples)
    quote = partial(resources.moves, offsets_us=offsets_us)
    detector = Detector()
    incidents = []
    for second in seconds_of(tally.cells, offsets_us, directory):
        incidents += [change.incident for change in detector.feed([second], quote) if change.kind == "closed"]
    incidents += [change.incident for change in detector.finish(quote) if change.kind == "closed"]
    return sorted(incidents, key=lambda incident: (incident.start_us, incident.suspects))
