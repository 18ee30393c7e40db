"""What the second pass learns about the logs, beside their requests."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Final

from kvwatch.join.offsets import MAX_PAIRS, SAMPLES_PER_PAIR, ClockOffsets
from kvwatch.logs import site_messages
from kvwatch.logs.event import Process
from kvwatch.logs.operations import SDK, WORKER
from kvwatch.logs.parser import Parser
from kvwatch.offline.known_workers import KnownWorkers
from kvwatch.offline.survey import Survey

# The survey's fields that are plain sums.
_SUMS: Final = (
    "joined", "breakdowns", "total_us", "remainder_us", "duplicates", "recognised", "truncated_traces",
    "internal_errors",
)  # fmt: skip


@dataclass
class SecondPassNotes:
    """The notes of one process. Merged in any order, notes give one result."""

    counts: Counter[str] = field(default_factory=Counter)
    changed: Counter[str] = field(default_factory=Counter)
    changed_samples: set[tuple[str, str]] = field(default_factory=set)  # a kind of change, and a line with it
    sampled: Counter[tuple[str, int]] = field(default_factory=Counter)  # by pod and pid
    unsampled: Counter[tuple[str, int]] = field(default_factory=Counter)
    site_matches: Counter[str] = field(default_factory=Counter)
    unjoined_reads: Counter[str] = field(default_factory=Counter)  # by the SDK's pod
    direct_readers: set[str] = field(default_factory=set)  # pods whose SDK reads without an entry worker
    peers: set[str] = field(default_factory=set)
    workers: KnownWorkers = field(default_factory=KnownWorkers)
    # By pair of pods: (number of the bucket range, sample). Those of the lowest ranges are kept.
    clock_samples: dict[tuple[str, str], list[tuple[int, int]]] = field(default_factory=dict)

    def merge(self, other: "SecondPassNotes") -> None:
        self.counts += other.counts
        self.changed += other.changed
        self.changed_samples |= other.changed_samples
        self.sampled += other.sampled
        self.unsampled += other.unsampled
        self.site_matches += other.site_matches
        self.unjoined_reads += other.unjoined_reads
        self.direct_readers |= other.direct_readers
        self.peers |= other.peers
        self.workers.merge(other.workers)
        for pair, samples in other.clock_samples.items():
            self.add_clock_samples(pair, samples)

    def add_clock_samples(self, pair: tuple[str, str], samples: list[tuple[int, int]]) -> None:
        kept = self.clock_samples.get(pair)
        if kept is not None or len(self.clock_samples) < MAX_PAIRS:
            self.clock_samples[pair] = sorted((kept or []) + samples)[:SAMPLES_PER_PAIR]

    def add_parser(self, parser: Parser) -> None:
        """Call this once, when the parser has read all that it will."""
        self.counts["malformed"] += parser.malformed
        self.site_matches.update(parser.site_matches)
        self.changed.update(parser.changed)
        self.changed_samples.update(parser.changed_samples.items())
        self.workers.learn(parser.processes.values())
        for process in parser.processes.values():
            self.sampled[process.pod, process.pid] += process.sampled
            self.unsampled[process.pod, process.pid] += process.unsampled

    def complete(self, survey: Survey) -> None:
        """Fills in the survey's second group of fields."""
        clocks = ClockOffsets()
        for (one, other), samples in sorted(self.clock_samples.items()):
            clocks.add(one, other, [sample_us for _, sample_us in samples])
        survey.offsets = clocks.by_pod()
        for name in _SUMS:
            setattr(survey, name, self.counts[name])
        survey.requests = {side: self.counts[side] for side in (SDK, WORKER)}
        # A fast direct read leaves no sign, so one sign stands for all of its pod's reads.
        survey.unserved = self.counts["local"] + sum(self.unjoined_reads[pod] for pod in self.direct_readers)
        survey.site_matches = {name: self.site_matches[name] for name in site_messages.installed()}
        survey.peers = sorted(self.peers)
        survey.changed = dict(sorted(self.changed.items()))
        survey.changed_samples = {}
        for kind, sample in sorted(self.changed_samples):
            survey.changed_samples.setdefault(kind, sample)
        survey.sampling = self._sampling()

    def _sampling(self) -> dict[str, tuple[int, int]]:
        by_pod: dict[str, tuple[int, int]] = {}
        for key in sorted(self.sampled):
            process = Process(*key)
            process.sampled, process.unsampled = self.sampled[key], self.unsampled[key]
            if process.is_sampling():
                sampled, total = by_pod.get(process.name, (0, 0))
                by_pod[process.name] = sampled + process.sampled, total + process.sampled + process.unsampled
        return by_pod
