"""The second pass: diagnoses the spill, one range of buckets at a time, and notes what that shows about the logs."""

from collections import Counter
from dataclasses import dataclass, field

from kvwatch.join.offsets import MAX_PAIRS, SAMPLES_PER_PAIR, ClockOffsets
from kvwatch.logs import site_messages
from kvwatch.logs.event import Process
from kvwatch.logs.operations import SDK, WORKER
from kvwatch.offline.batches import batches
from kvwatch.offline.examiner import Examiner
from kvwatch.offline.known_workers import KnownWorkers
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.spill import BucketRange, Spill
from kvwatch.offline.survey import Survey


@dataclass
class SecondPassNotes:
    """What one process learnt about the logs, beside their requests. Merged in any order, notes give one result."""

    counts: Counter[str] = field(default_factory=Counter)
    changed: Counter[str] = field(default_factory=Counter)
    changed_samples: dict[str, str] = field(default_factory=dict)
    sampled: Counter[tuple[str, int]] = field(default_factory=Counter)  # by pod and pid
    unsampled: Counter[tuple[str, int]] = field(default_factory=Counter)
    site_matches: Counter[str] = field(default_factory=Counter)
    unjoined_reads: Counter[str] = field(default_factory=Counter)  # by the SDK's pod
    direct_readers: set[str] = field(default_factory=set)
    peers: set[str] = field(default_factory=set)
    workers: KnownWorkers = field(default_factory=KnownWorkers)
    # By pair of pods: (number of the bucket range, sample). Those of the lowest ranges are kept.
    clock_samples: dict[tuple[str, str], list[tuple[int, int]]] = field(default_factory=dict)

    def merge(self, other: "SecondPassNotes") -> None:
        self.counts += other.counts
        self.changed += other.changed
        self.add_changed_samples(other.changed_samples)
        self.sampled += other.sampled
        self.unsampled += other.unsampled
        self.site_matches += other.site_matches
        self.unjoined_reads += other.unjoined_reads
        self.direct_readers |= other.direct_readers
        self.peers |= other.peers
        self.workers.merge(other.workers)
        for pair, samples in other.clock_samples.items():
            self.add_clock_samples(pair, samples)

    def add_changed_samples(self, samples: dict[str, str]) -> None:
        for name, sample in samples.items():
            self.changed_samples[name] = min(sample, self.changed_samples.get(name, sample))

    def add_clock_samples(self, pair: tuple[str, str], samples: list[tuple[int, int]]) -> None:
        kept = self.clock_samples.get(pair)
        if kept is not None or len(self.clock_samples) < MAX_PAIRS:
            self.clock_samples[pair] = sorted((kept or []) + samples)[:SAMPLES_PER_PAIR]

    def complete(self, survey: Survey) -> None:
        """Fills in the survey's second group of fields."""
        clocks = ClockOffsets()
        for (one, other), samples in sorted(self.clock_samples.items()):
            clocks.add(one, other, [sample_us for _, sample_us in samples])
        survey.offsets = clocks.by_pod()
        survey.requests = {side: self.counts[side] for side in (SDK, WORKER)}
        survey.joined = self.counts["joined"]
        # A fast direct read leaves no sign, so one sign stands for all of its pod's reads.
        survey.unserved = self.counts["local"] + sum(self.unjoined_reads[pod] for pod in self.direct_readers)
        survey.breakdowns = self.counts["breakdowns"]
        survey.site_matches = {name: self.site_matches[name] for name in site_messages.installed()}
        survey.total_us, survey.remainder_us = self.counts["total_us"], self.counts["remainder_us"]
        survey.peers = sorted(self.peers)
        survey.duplicates = self.counts["duplicates"]
        survey.recognised = self.counts["recognised"]
        survey.truncated_traces = self.counts["floods"]
        survey.internal_errors = self.counts["internal_errors"]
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


class SecondPass:
    """One process's part of the second pass. Call `examine` for each of its ranges, and then `finish`."""

    def __init__(self, spill: Spill, scratch: Scratch, examiner: Examiner, trace_weight: int) -> None:
        self._trace_weight = trace_weight
        self._spill = spill
        self._scratch = scratch
        self._examiner = examiner
        self._notes = SecondPassNotes()

    def examine(self, number: int, buckets: BucketRange) -> None:
        notes = self._notes
        for batch in batches(self._spill, buckets, self._scratch, self._trace_weight):
            self._examiner.examine(batch.text, batch.claimed)
            notes.counts["floods"] += batch.opens_flood
            notes.counts["duplicates"] += batch.dropped_duplicates
        for pair, samples_us in self._examiner.clock_traces.take_samples().items():
            notes.add_clock_samples(pair, [(number, sample_us) for sample_us in samples_us])

    def finish(self) -> SecondPassNotes:
        notes, examiner, parser = self._notes, self._examiner, self._examiner.parser
        notes.counts.update(
            {SDK: examiner.sdk_requests, WORKER: examiner.worker_requests},
            joined=examiner.joined,
            local=examiner.local_requests,
            breakdowns=examiner.breakdowns,
            duplicates=examiner.duplicates,
            recognised=examiner.recognised,
            malformed=parser.malformed,
            total_us=examiner.total_us,
            remainder_us=examiner.remainder_us,
            internal_errors=examiner.diagnoser.internal_errors,
        )
        notes.site_matches.update(parser.site_matches)
        notes.unjoined_reads.update(examiner.unjoined_reads)
        notes.direct_readers |= examiner.direct_readers
        notes.workers.add_matched(examiner.matched)
        notes.peers |= examiner.peers
        notes.changed.update(parser.changed)
        notes.add_changed_samples(parser.changed_samples)
        notes.workers.learn(parser.processes.values())
        for process in parser.processes.values():
            notes.sampled[process.pod, process.pid] += process.sampled
            notes.unsampled[process.pod, process.pid] += process.unsampled
        return notes
