"""What goes on a page, whether the report or the daemon made it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from kvwatch.base.text import Text
from kvwatch.incidents.incident import Incident
from kvwatch.logs.resources import ResourceSample
from kvwatch.report.limits import PageLimits
from kvwatch.report.report_stats import ReportStats

NO_TEXT: Final = Text("", "")
_SAME_CLOCK_US: Final = 500_000  # a smaller offset is within the error of its estimate


class Period(NamedTuple):
    """A stretch of time that has its own sections on a page. `name` is "report", "interval" or "hour"."""

    name: str
    stats: ReportStats  # aligned to the shared clock
    limits: PageLimits


class Note(NamedTuple):
    """Something that the logs lack, and what would supply it."""

    text: Text
    advice: Text = NO_TEXT


@dataclass
class Content:
    """Everything that a page is made from, in no particular language."""

    periods: list[Period]
    slow_us: int
    incidents: list[Incident] = field(default_factory=list)
    incidents_sought: bool = True
    resources: list[ResourceSample] = field(default_factory=list)  # each pod's in order of time
    notes: list[Note] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)  # a key of words.toml, and its value
    offsets_us: dict[str, int] = field(default_factory=dict)
    pods: dict[str, str] = field(default_factory=dict)  # by address
    shown_us: Callable[[int], int] = int  # from the logs' zone to the reader's
    zone: str = ""
    taken: str = ""  # when a snapshot was taken; empty before the first, and in a report
    interval_s: float = 0.0

    def time_us(self, at_us: int, pod: str = "") -> int:
        """As the reader is shown it. Without a pod, `at_us` is on the shared clock."""
        return self.shown_us(max(0, at_us - self.offsets_us.get(pod, 0)))


def real_offsets(offsets_us: Mapping[str, int]) -> dict[str, int]:
    """The clock offsets that are large enough to correct."""
    return {pod: ahead_us for pod, ahead_us in offsets_us.items() if abs(ahead_us) >= _SAME_CLOCK_US}
