"""Where the time goes in each percentile band of an op. It answers the question "what makes the P99 slow?"."""

from collections import Counter
from fractions import Fraction
from itertools import pairwise
from math import ceil
from typing import Final, NamedTuple

from kvwatch.diagnose.phases import PHASES, Phase
from kvwatch.report.dots import Dot
from kvwatch.report.report_stats import OpStats
from kvwatch.report.tables import phase_shares
from kvwatch.report.timeline import bucket_of

_NAMES: Final = ("to_p50", "to_p90", "to_p99", "above_p99")
_EDGES: Final = (Fraction(1, 2), Fraction(9, 10), Fraction(99, 100), Fraction(1))
_MIN_TAIL_REQUESTS: Final = 3
_MIN_LISTED_SHARE: Final = 0.02


class Band:
    """The requests between two percentiles. `phases` holds the time of an average one."""

    def __init__(self, name: str, requests: int, edges_us: tuple[int, int], by_phase_us: dict[str, float]) -> None:
        self.name = name
        self.requests = requests
        self.from_us, self.to_us = edges_us
        means = phase_shares({phase: round(took_us / requests) for phase, took_us in by_phase_us.items()})
        self.phases = {each.phase.name: each for each in means}
        self.mean_us = sum(each.us for each in means)
        self.largest = max(means, key=lambda each: each.us, default=None)


class Bands(NamedTuple):
    """The bands of an op that have requests, the quickest first."""

    bands: list[Band]
    tail: Band | None  # the slowest band that has enough requests to go by, if it lies above the P90
    listed: list[Phase]  # those that matter in some band
    exact: bool


class _Run(NamedTuple):
    """Requests that are next to each other in order of latency, and their time by phase."""

    requests: int
    by_phase_us: dict[str, int]


def bands_of(op: OpStats) -> Bands:
    """A run of requests that an edge cuts through is shared out in proportion, and the result is then not exact."""
    count = op.whole.count
    ranks = [0, *[ceil(edge * count) for edge in _EDGES]]
    edges_us = [op.whole.durations.min_us, *op.whole.durations.percentiles(_EDGES)]
    sums_us: list[dict[str, float]] = [{} for _ in _NAMES]
    below, exact = 0, True
    for run in _runs(op):
        for by_phase_us, (low, high) in zip(sums_us, pairwise(ranks), strict=True):
            inside = min(high, below + run.requests) - max(low, below)
            if inside > 0:
                exact = exact and inside == run.requests
                for phase, took_us in run.by_phase_us.items():
                    by_phase_us[phase] = by_phase_us.get(phase, 0) + took_us * inside / run.requests
        below += run.requests
    bands = [
        Band(name, high - low, ends_us, by_phase_us)
        for name, (low, high), ends_us, by_phase_us in zip(
            _NAMES, pairwise(ranks), pairwise(edges_us), sums_us, strict=True
        )
        if high > low
    ]
    tails = [band for band in bands if band.name in _NAMES[2:] and band.requests >= _MIN_TAIL_REQUESTS and band.phases]
    large = {name for band in bands for name, each in band.phases.items() if each.share >= _MIN_LISTED_SHARE}
    return Bands(bands, tails[-1] if tails else None, [phase for phase in PHASES if phase.name in large], exact)


def _runs(op: OpStats) -> list[_Run]:
    """The quickest first. A request is a run of its own where the sample has it and all slower ones of its bucket."""
    counts: Counter[int] = Counter()
    for slot in op.timeline.slots.values():
        counts.update(slot.counts)
    sampled = _by_bucket([dot for group in (*op.dots.by_latency, op.dots.failed) for dot in group.kept()])
    slowest = _by_bucket(op.dots.slowest.kept())
    runs = []
    for bucket, count in sorted(counts.items()):
        dots = sampled[bucket] if len(sampled.get(bucket, [])) == count else slowest.get(bucket, [])
        singles = [_Run(1, _phases_of(dot)) for dot in sorted(dots, key=lambda dot: dot.total_us)]
        if len(singles) < count:
            rest_us = Counter(op.phases_by_bucket[bucket].by_name())
            for single in singles:
                rest_us.subtract(single.by_phase_us)
            runs.append(_Run(count - len(singles), rest_us))
        runs += singles
    return runs


def _by_bucket(dots: list[Dot]) -> dict[int, list[Dot]]:
    by_bucket: dict[int, list[Dot]] = {}
    for dot in dots:
        by_bucket.setdefault(bucket_of(dot.total_us), []).append(dot)
    return by_bucket


def _phases_of(dot: Dot) -> dict[str, int]:
    return {PHASES[number].name: took_us for number, took_us in zip(dot.phases[::2], dot.phases[1::2], strict=True)}
