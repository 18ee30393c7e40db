"""What goes on a page, whether the report or the daemon made it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kvwatch.base.text import Text
from kvwatch.changes.change import Change
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import MANY_KEYS, SlowLimits, kind_of
from kvwatch.diagnose.phases import READ
from kvwatch.incidents.incident import Incident
from kvwatch.logs.operations import SDK
from kvwatch.logs.resources import ResourceSample
from kvwatch.offline import findings
from kvwatch.offline.survey import Survey
from kvwatch.report.examples import Example
from kvwatch.report.limits import PageLimits
from kvwatch.report.report_stats import ReportStats
from kvwatch.stats.objectives import Objective


class Period(NamedTuple):
    """A stretch of time that has its own sections on a page. `name` is "report", "interval", "hour" or "kept"."""

    name: str
    stats: ReportStats  # aligned to the shared clock
    limits: PageLimits
    # Only slow and failed requests were seen, so percentiles and shares of all requests are unknown.
    troubled_only: bool = False
    # Requests that belong here and are not counted yet, because their traces are still open.
    waiting: int = 0
    # Requests counted here that belong to an earlier period, beyond those that this one passes on to the next.
    late: int = 0
    newest_only: bool = False  # it has more requests than were read


class Note(NamedTuple):
    """Something that the logs lack, and what would supply it."""

    text: Text
    advice: Text = Text("", "")


class UnreadLines(NamedTuple):
    """Timing lines of one kind that kvwatch does not understand."""

    kind: str
    lines: int
    sample: str


class WatchedPath(NamedTuple):
    """A PATH that the daemon was given, and what it has found there."""

    path: str
    found: Text


class Caveats(NamedTuple):
    """What a daemon or a joiner says about its input. The fields go to those of `Content` with the same names."""

    warnings: list[Text]
    notes: list[Note]
    watched: Sequence[WatchedPath] = ()
    survey: Survey | None = None
    partitioned: bool = False

    def sentences(self) -> list[Text]:
        """All of it in brief, for a terminal."""
        found = [each.text for each in findings.findings(self.survey)] if self.survey else []
        return self.warnings + [each.text for each in self.notes] + found


class ClusterTotals(NamedTuple):
    """The requests of all nodes, as their agents counted them."""

    first_us: int
    last_us: int
    requests: int
    slow: int
    failed: int


@dataclass
class Content:
    """Everything that a page is made from, in no particular language. Times are on the shared clock."""

    periods: list[Period]
    slow: SlowLimits | None  # None where the requests were judged earlier, by a daemon
    objectives: Sequence[Objective] = ()
    incidents: list[Incident] = field(default_factory=list)
    hour_start_us: int = 0  # incidents that were over by then do not lead the page
    changes: list[Change] = field(default_factory=list)  # in order
    incident_examples: list[Example] = field(default_factory=list)
    resources: list[ResourceSample] = field(default_factory=list)  # each pod's in order of time
    warnings: list[Text] = field(default_factory=list)  # they change what figures mean
    notes: list[Note] = field(default_factory=list)
    unread: Sequence[UnreadLines] = ()
    watched: Sequence[WatchedPath] = ()
    thinned: bool = False  # the logs are a bundle that lacks healthy requests
    partitioned: bool = False  # other joiners have the rest of the cluster's requests
    facts: list[tuple[str, str]] = field(default_factory=list)  # a key of words/page.toml, and its value
    cluster: ClusterTotals | None = None
    offsets_us: dict[str, int] = field(default_factory=dict)
    directory: Directory = field(default_factory=Directory)
    shown_us: Callable[[int], int] = int  # from the logs' zone to the reader's
    zone: str = ""
    taken: str = ""  # when a snapshot was taken; empty before the first, and in a report
    interval_s: float = 0.0

    def time_us(self, at_us: int, pod: str = "") -> int:
        """As the reader is shown it. Without a pod, `at_us` is on the shared clock."""
        return self.shown_us(max(0, at_us - self.offsets_us.get(pod, 0)))

    def name(self, party: str) -> str:
        """The one name of a worker that the lines may call by its pod or by its address."""
        return self.directory.name(party)

    def names(self, parties: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(self.name, parties)))

    def resources_by_pod(self) -> dict[str, list[ResourceSample]]:
        by_pod: dict[str, list[ResourceSample]] = {}
        for sample in self.resources:
            by_pod.setdefault(sample.pod, []).append(sample)
        return by_pod

    def slow_limits_of(self, ops: Iterable[str]) -> list[tuple[int, list[str]]]:
        """Each slow limit of these ops, with the ops that it holds for. The lowest comes first."""
        if self.slow is None:
            return []
        by_limit: dict[int, list[str]] = {}
        for op in ops:
            by_limit.setdefault(self.slow.of(op), []).append(op)
            if kind_of(SDK, op) == READ and self.slow.of(op, MANY_KEYS) != self.slow.of(op):
                by_limit.setdefault(self.slow.of(op, MANY_KEYS), []).append(f"{op} ≥{MANY_KEYS} keys")
        return sorted(by_limit.items())

    def incidents_at(self, end_us: int, clock: str) -> list[Incident]:
        at_us = end_us - self.offsets_us.get(clock, 0)
        return [each for each in self.incidents if each.start_us <= at_us < each.end_us]

    def overruling_culprit(self, end_us: int, clock: str, suspects: Sequence[str]) -> str:
        """The node that an incident names for the time of a request, if the request alone points at others."""
        names = {self.name(each) for each in suspects}
        during = self.incidents_at(end_us, clock) if names else []
        if any(names.intersection(each.suspects) for each in during):
            return ""
        return next((each.culprit for each in during if each.culprit), "")


def with_findings(content: Content, survey: Survey) -> Content:
    """With what `kvwatch check` would say of the same logs."""
    notes = [Note(each.text, each.advice) for each in findings.findings(survey)]
    unread = [UnreadLines(kind, lines, survey.changed_samples.get(kind, "")) for kind, lines in survey.changed.items()]
    return replace(
        content,
        warnings=content.warnings + findings.warnings(survey),
        thinned=survey.thinning != 1,
        notes=content.notes + notes,
        unread=sorted(unread, key=lambda each: (-each.lines, each.kind)),
    )
