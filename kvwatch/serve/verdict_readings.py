"""Exports the judge's verdicts. The verdict alerts are plain rules over these series."""

from collections.abc import Iterable
from itertools import islice

from kvwatch.base import formats
from kvwatch.diagnose.directory import Directory
from kvwatch.incidents.verdicts import Verdict
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings


def add_verdicts(readings: Readings, verdicts: Iterable[Verdict], directory: Directory, rank: int) -> None:
    """Where several processes have a verdict, alerts link to the one with the highest `rank`."""
    for kind, incident, lasted_s in islice(verdicts, catalogue.MAX_PODS):
        ends = sorted((directory.address(pod) or pod, pod) for pod in incident.suspects)
        party = " ".join(address for address, _ in ends)
        names = (incident.culprit, "", "") if incident.culprit else ("", ends[0][1], ends[1][1])
        readings.add(catalogue.VERDICT_REQUESTS, incident.suspected_requests, kind, party, *names)
        readings.add(catalogue.VERDICT_LASTED, lasted_s, kind, party, *names)
        since = formats.moment(incident.start_us)
        readings.add(catalogue.VERDICT_INFO, rank, kind, party, incident.cause or "unknown", since, incident.key)
