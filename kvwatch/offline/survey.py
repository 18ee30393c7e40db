"""Facts about the logs themselves, as opposed to the requests in them."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.directory import Directory
from kvwatch.join.offsets import seconds_ahead
from kvwatch.logs.event import Process
from kvwatch.offline.focus import Window
from kvwatch.offline.releases import better_guess, summed_up
from kvwatch.stats.lives import Lives
from kvwatch.stats.main_span import MainSpan, main_span

MAX_PODS_PER_FILE: Final = 16
MAX_LOGS: Final = 8192  # pairs of pod and role: four for each of 2,000 pods
MAX_DAYS: Final = 50_000
_DAY_S: Final = 86_400
MIN_SILENCE_S: Final = 30
MAX_STRETCHES: Final = 32  # beyond this, the shortest silences are forgotten
THINNED_HEAD: Final = "=== kvwatch bundle: healthy traces are left out; thinning="  # starts each file of such a bundle


class Coverage:
    """When a log has records: a bounded list of stretches, each from a first to a last second."""

    def __init__(self) -> None:
        self._stretches: list[tuple[int, int]] = []

    def add(self, first_s: int, last_s: int) -> None:
        if self._stretches:
            known_first_s, known_last_s = self._stretches[-1]
            if known_first_s <= first_s and last_s <= known_last_s:
                return
        self._stretches.append((first_s, last_s))
        if len(self._stretches) > 2 * MAX_STRETCHES:
            self._stretches = self.stretches()

    def merge(self, other: "Coverage") -> None:
        for first_s, last_s in other._stretches:
            self.add(first_s, last_s)

    def stretches(self) -> list[tuple[int, int]]:
        """In order, with silences of more than MIN_SILENCE_S between them."""
        joined = _joined(sorted(self._stretches), MIN_SILENCE_S)
        if len(joined) <= MAX_STRETCHES:
            return joined
        silences_s = sorted(later[0] - earlier[1] for earlier, later in pairwise(joined))
        return _joined(joined, silences_s[-MAX_STRETCHES])


def _joined(stretches: list[tuple[int, int]], across_s: int) -> list[tuple[int, int]]:
    joined = stretches[:1]
    for first_s, last_s in stretches[1:]:
        if first_s - joined[-1][1] <= across_s:
            joined[-1] = joined[-1][0], max(joined[-1][1], last_s)
        else:
            joined.append((first_s, last_s))
    return joined


class Days:
    """For each day with records: its first and last second with one, and their number."""

    def __init__(self) -> None:
        self._days: dict[int, tuple[int, int, int]] = {}

    def add(self, first_s: int, last_s: int, records: int) -> None:
        day = first_s // _DAY_S
        if day in self._days or len(self._days) < MAX_DAYS:
            known_first_s, known_last_s, known = self._days.get(day, (first_s, last_s, 0))
            self._days[day] = min(first_s, known_first_s), max(last_s, known_last_s), known + records

    def merge(self, other: "Days") -> None:
        for day in other._days.values():
            self.add(*day)

    def main_span(self) -> MainSpan:
        firsts = [(first_s * SECOND_US, records) for first_s, _, records in self._days.values()]
        return main_span([*firsts, *(((last_s + 1) * SECOND_US - 1, 0) for _, last_s, _ in self._days.values())])


@dataclass(slots=True)
class FileFacts:
    """What one file, or one member of an archive, held. Times cover whole seconds; the size is uncompressed."""

    name: str
    size_bytes: int = 0
    roles: dict[str, int] = field(default_factory=dict)  # its records, by the kind of log that they come from
    pods: tuple[str, ...] = ()
    first_us: int | None = None
    last_us: int | None = None
    release: str = ""
    problem: str = ""  # why it was not read in full
    unplaced_lines: int = 0  # lines of error statuses that were so out of order that their records are not known
    thinning: int = 1

    @property
    def records(self) -> int:
        return sum(self.roles.values())

    def note(self, pod: str, role: str, second: int, records: int) -> None:
        self.roles[role] = self.roles.get(role, 0) + records
        self._add_pod(pod)
        self._cover(second * SECOND_US, (second + 1) * SECOND_US - 1)

    def _add_pod(self, pod: str) -> None:
        if pod not in self.pods and len(self.pods) < MAX_PODS_PER_FILE:
            self.pods += (pod,)

    def _cover(self, first_us: int, last_us: int) -> None:
        self.first_us = first_us if self.first_us is None else min(self.first_us, first_us)
        self.last_us = last_us if self.last_us is None else max(self.last_us, last_us)

    def extend(self, later: "FileFacts") -> None:
        """Adds another range of the same file."""
        self.size_bytes += later.size_bytes
        self.unplaced_lines += later.unplaced_lines
        self.roles = dict(Counter(self.roles) + Counter(later.roles))
        for pod in later.pods:
            self._add_pod(pod)
        if later.first_us is not None and later.last_us is not None:
            self._cover(later.first_us, later.last_us)
        self.release = better_guess(self.release, later.release)
        self.problem = self.problem or later.problem


@dataclass
class Survey:
    """What is known about all the logs. The first pass fills the first group of fields, and the second the rest."""

    files: list[FileFacts] = field(default_factory=list)
    first_us: int = 0  # the span of the logs, without records whose dates are far off
    last_us: int = 0
    misdated: int = 0  # those records
    coverage: dict[tuple[str, str], Coverage] = field(default_factory=dict)  # by pod and role
    directory: Directory = field(default_factory=Directory)
    resources: list[tuple[Process, int, str]] = field(default_factory=list)
    lives: Lives | None = None
    unframed: int = 0  # malformed or torn so badly that they are not among a file's records
    malformed: int = 0
    torn: int = 0
    stray_lines: int = 0
    excerpt_us: tuple[int, int] | None = None  # if only a part of the logs was read: the time that it covers whole

    corrections_us: dict[str, int] = field(default_factory=dict)  # the offsets that times are selected with
    since_us: int | None = None
    until_us: int | None = None
    offsets: dict[str, int] = field(default_factory=dict)  # microseconds that each pod's clock is ahead
    requests: dict[str, int] = field(default_factory=dict)  # by side, whatever the time range
    joined: int = 0  # SDK requests with their entry worker's lines
    unserved: int = 0  # SDK requests without them that no entry worker has to log, such as direct reads
    breakdowns: int = 0  # lines of the RPC framework, which split a call into queues, network and handler
    total_us: int = 0  # of all those requests
    remainder_us: int = 0  # the part of it that lies in remainder phases
    peers: list[str] = field(default_factory=list)  # addresses that they called
    duplicates: int = 0
    recognised: int = 0  # distinct records that give a request, a timing or a tag
    changed: dict[str, int] = field(default_factory=dict)
    changed_samples: dict[str, str] = field(default_factory=dict)
    site_matches: dict[str, int] = field(default_factory=dict)  # lines, by the name of a site's own message row
    sampling: dict[str, tuple[int, int]] = field(default_factory=dict)  # pods that sample: records kept, of all
    truncated_traces: int = 0
    internal_errors: int = 0  # traces that met a bug in kvwatch, and so have no phases

    @property
    def window(self) -> Window:
        return Window(self.since_us, self.until_us, self.corrections_us)

    @property
    def shared_span_us(self) -> tuple[int, int]:
        """The span on the shared clock. Like the span itself, it has whole seconds."""
        ends_s = [
            at_s - seconds_ahead(self.corrections_us, pod)
            for (pod, _), coverage in (self.coverage if self.corrections_us else {}).items()
            for stretch in coverage.stretches()
            for at_s in stretch
            if self.first_us <= at_s * SECOND_US <= self.last_us
        ]
        return (min(ends_s) * SECOND_US, (max(ends_s) + 1) * SECOND_US - 1) if ends_s else (self.first_us, self.last_us)

    @property
    def log_files(self) -> list[FileFacts]:
        return [file for file in self.files if file.roles]

    @property
    def records(self) -> int:
        return sum(file.records for file in self.files)

    @property
    def thinning(self) -> int:
        """A bundle kept one healthy trace in this many, or none if it is 0."""
        return math.lcm(*(file.thinning for file in self.files))

    @property
    def releases(self) -> list[str]:
        return [release.name for release in summed_up({file.release for file in self.files})]
