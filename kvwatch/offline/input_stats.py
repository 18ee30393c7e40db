"""What the second pass learns about the logs, beside their requests. One tally for each worker, then merged."""

from collections import Counter
from dataclasses import dataclass, field

from kvwatch.join.offsets import MAX_PAIRS, SAMPLES_PER_PAIR, ClockOffsets
from kvwatch.logs.event import Process
from kvwatch.logs.operations import SDK, WORKER
from kvwatch.offline.examiner import Examiner
from kvwatch.offline.survey import Survey
from kvwatch.offline.workers import KnownWorkers


@dataclass
class InputStats:
    counts: Counter[str] = field(default_factory=Counter)
    changed: Counter[str] = field(default_factory=Counter)
    changed_samples: dict[str, str] = field(default_factory=dict)
    sampled: Counter[tuple[str, int]] = field(default_factory=Counter)  # by pod and pid
    unsampled: Counter[tuple[str, int]] = field(default_factory=Counter)
    peers: set[str] = field(default_factory=set)
    workers: KnownWorkers = field(default_factory=KnownWorkers)
    # By pair of pods: (partition, sample). The lowest partitions are kept, whichever worker had them.
    clock_samples: dict[tuple[str, str], list[tuple[int, int]]] = field(default_factory=dict)

    def note_duplicates(self, count: int) -> None:
        self.counts["duplicates"] += count

    def take_clocks(self, partition: int, examiner: Examiner) -> None:
        for pair, samples_us in examiner.clock_traces.take_samples().items():
            self._add_clock_samples(pair, [(partition, sample_us) for sample_us in samples_us])

    def take_counts(self, examiner: Examiner) -> None:
        parser = examiner.parser
        self.counts.update(
            {SDK: examiner.sdk_requests, WORKER: examiner.worker_requests},
            joined=examiner.joined,
            duplicates=examiner.duplicates,
            recognised=examiner.recognised,
            malformed=parser.malformed,
            total_us=examiner.total_us,
            remainder_us=examiner.remainder_us,
        )
        self.peers |= examiner.peers
        self.changed.update(parser.changed)
        self._add_changed_samples(parser.changed_samples)
        self.workers.learn(parser.processes.values())
        for process in parser.processes.values():
            self.sampled[process.pod, process.pid] += process.sampled
            self.unsampled[process.pod, process.pid] += process.unsampled

    def merge(self, other: "InputStats") -> None:
        self.counts += other.counts
        self.changed += other.changed
        self._add_changed_samples(other.changed_samples)
        self.sampled += other.sampled
        self.unsampled += other.unsampled
        self.peers |= other.peers
        self.workers.merge(other.workers)
        for pair, samples in other.clock_samples.items():
            self._add_clock_samples(pair, samples)

    def complete(self, survey: Survey) -> None:
        clocks = ClockOffsets()
        for (one, other), samples in sorted(self.clock_samples.items()):
            clocks.add(one, other, [sample_us for _, sample_us in samples])
        survey.offsets = clocks.by_pod()
        survey.requests = {side: self.counts[side] for side in (SDK, WORKER)}
        survey.joined = self.counts["joined"]
        survey.total_us, survey.remainder_us = self.counts["total_us"], self.counts["remainder_us"]
        survey.peers = sorted(self.peers)
        survey.duplicates = self.counts["duplicates"]
        survey.recognised = self.counts["recognised"]
        survey.truncated_traces = self.counts["truncated"]
        survey.changed = dict(sorted(self.changed.items()))
        survey.changed_samples = dict(sorted(self.changed_samples.items()))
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

    def _add_changed_samples(self, samples: dict[str, str]) -> None:
        for shape, sample in samples.items():
            self.changed_samples[shape] = min(sample, self.changed_samples.get(shape, sample))

    def _add_clock_samples(self, pair: tuple[str, str], samples: list[tuple[int, int]]) -> None:
        kept = self.clock_samples.get(pair)
        if kept is not None or len(self.clock_samples) < MAX_PAIRS:
            self.clock_samples[pair] = sorted((kept or []) + samples)[:SAMPLES_PER_PAIR]
