"""Facts about the logs themselves, as opposed to the requests in them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Final

from kvwatch.diagnose.blame import Directory
from kvwatch.logs.event import Process
from kvwatch.offline.coverage import Coverage
from kvwatch.offline.releases import summed_up

MAX_PODS_PER_FILE: Final = 16
MAX_STREAMS: Final = 8192  # logs by pod and role: four for each of 2,000 pods


@dataclass(slots=True)
class FileFacts:
    """A file or an archive's member. Times are whole seconds, and `size_bytes` is after expansion."""

    name: str
    size_bytes: int = 0
    roles: dict[str, int] = field(default_factory=dict)
    pods: tuple[str, ...] = ()
    first_us: int | None = None
    last_us: int | None = None
    release: str = ""
    problem: str = ""

    @property
    def records(self) -> int:
        return sum(self.roles.values())

    def note(self, pod: str, role: str, records: int) -> None:
        self.roles[role] = self.roles.get(role, 0) + records
        self.add_pod(pod)

    def add_pod(self, pod: str) -> None:
        if pod not in self.pods and len(self.pods) < MAX_PODS_PER_FILE:
            self.pods += (pod,)

    def cover(self, first_us: int, last_us: int) -> None:
        self.first_us = first_us if self.first_us is None else min(self.first_us, first_us)
        self.last_us = last_us if self.last_us is None else max(self.last_us, last_us)

    def extend(self, later: "FileFacts") -> None:
        """Adds another range of the same file."""
        self.size_bytes += later.size_bytes
        self.roles = dict(Counter(self.roles) + Counter(later.roles))
        for pod in later.pods:
            self.add_pod(pod)
        if later.first_us is not None and later.last_us is not None:
            self.cover(later.first_us, later.last_us)
        self.release = self.release or later.release
        self.problem = self.problem or later.problem


@dataclass
class Survey:
    """The first group of fields is known once the logs are open; the second once they have been reduced."""

    files: list[FileFacts] = field(default_factory=list)
    first_us: int = 0
    last_us: int = 0
    coverage: dict[tuple[str, str], Coverage] = field(default_factory=dict)  # by pod and role
    directory: Directory = field(default_factory=Directory)
    resources: list[tuple[Process, int, str]] = field(default_factory=list)
    unframed: int = 0  # malformed or torn so badly that they are not among a file's records
    malformed: int = 0
    torn: int = 0
    stray_lines: int = 0

    since_us: int | None = None
    until_us: int | None = None
    offsets: dict[str, int] = field(default_factory=dict)
    requests: dict[str, int] = field(default_factory=dict)  # by side, whatever the time range
    joined: int = 0  # SDK requests with their entry worker's lines
    total_us: int = 0  # of all those requests
    remainder_us: int = 0  # the part of it that lies in remainder phases
    peers: list[str] = field(default_factory=list)  # addresses that they called
    duplicates: int = 0
    recognised: int = 0  # distinct records that give a request, a timing or a tag
    changed: dict[str, int] = field(default_factory=dict)
    changed_samples: dict[str, str] = field(default_factory=dict)
    sampling: dict[str, tuple[int, int]] = field(default_factory=dict)  # pods that sample: records kept, of all
    truncated_traces: int = 0

    @property
    def log_files(self) -> list[FileFacts]:
        return [file for file in self.files if file.roles]

    @property
    def records(self) -> int:
        return sum(file.records for file in self.files)

    @property
    def releases(self) -> list[str]:
        return summed_up({file.release for file in self.files})
