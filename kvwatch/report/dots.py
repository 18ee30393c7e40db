"""A sample of one op's requests. They are the dots of its charts, and what a reader's selection is worked out from.

Each range of latency is sampled apart, so the crowded fast ranges are thinned and the rare slow ones stay whole.
Failures are sampled apart too. The sample does not depend on the order in which requests arrive.
"""

from typing import Final, NamedTuple

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.request import ERROR, MISS, Request
from kvwatch.incidents.symptoms import Symptom, symptom_of
from kvwatch.report.batch_keys import BatchKeys
from kvwatch.report.limits import MAX_ID_CHARS, MAX_NAME_CHARS, MAX_PARTIES, MemoryLimits
from kvwatch.report.timeline import BUCKETS, bucket_of

BUCKETS_PER_RANGE: Final = 4
_MAX_RANK: Final = 1 << 32


class Dot(NamedTuple):
    """One request in brief. A name that is not known is empty."""

    end_us: int
    total_us: int
    trace_id: str
    failed: bool
    status: int
    slow: bool
    clock: str
    client: str
    node: str
    key: str
    key_count: int
    phases: tuple[int, ...]  # for each phase, its place in PHASES and then its microseconds
    peers: tuple[str, ...]
    suspects: tuple[str, ...]
    has_culprit: bool  # its one suspect is the culprit
    uncertain: bool  # its suspects are not the ends of a link: the lines cannot tell which of them it waited on
    recorded: bool  # its lines came with their text, which in a daemon says that the flight recorder has it
    missed: bool
    tags: tuple[tuple[str, int], ...]
    symptom: Symptom | None  # what incidents go by


def dot_of(request: Request) -> Dot:
    phases: list[int] = []
    times = request.times
    for at in range(times.size):
        phases.append(times.key_at(at))
        phases.append(times.sum_at(at))
    symptom = symptom_of(request) if request.slow or request.outcome == ERROR else None
    return Dot(
        request.end_us, request.total_us, request.trace_id[:MAX_ID_CHARS], request.outcome == ERROR, request.status,
        request.slow, _name(request.clock), _name(request.client), _name(request.node), _name(request.key),
        request.keys or 0, tuple(phases), _names(request.peers), _names(request.suspects), bool(request.culprit),
        request.uncertain, request.troubled and any(event.text for event in request.events),
        request.outcome == MISS, tuple(sorted(request.tags.items())), symptom,
    )  # fmt: skip


def _name(text: str | None) -> str:
    return (text or "")[:MAX_NAME_CHARS]


def _names(texts: list[str]) -> tuple[str, ...]:
    return tuple([_name(text) for text in texts[:MAX_PARTIES]])


@mypyc_attr(serializable=True)
class RankedDots:
    """The `limit` requests of lowest rank among those `offered`."""

    def __init__(self, limit: int) -> None:
        self.offered = 0
        self._limit = limit
        self._highest_rank = _MAX_RANK  # that can still get in
        self._ranked: list[tuple[int, Dot]] = []

    def offer(self, rank: int, request: Request) -> None:
        self.offered += 1
        if rank <= self._highest_rank:
            self._ranked.append((rank, dot_of(request)))
            if 4 * len(self._ranked) > 5 * self._limit:
                self._trim()

    def merge(self, other: "RankedDots") -> None:
        if other.offered:
            self.offered += other.offered
            self._ranked += other._ranked
            self._trim()

    def kept(self) -> list[Dot]:
        """Lowest rank first."""
        self._trim()
        return [dot for _, dot in self._ranked]

    def _trim(self) -> None:
        self._ranked.sort()
        if len(self._ranked) > self._limit:
            del self._ranked[self._limit :]
            self._highest_rank = self._ranked[-1][0]


@mypyc_attr(serializable=True)
class DotSample:
    """Each request is offered to `failed` or to one of `by_latency`, at a random rank. Each is offered to `slowest`."""

    def __init__(self, limits: MemoryLimits) -> None:
        self.by_latency = [RankedDots(limits.range_dots) for _ in range(BUCKETS // BUCKETS_PER_RANGE)]
        self.failed = RankedDots(limits.failed_dots)
        self.slowest = RankedDots(limits.slowest_dots)
        self.keys = BatchKeys(limits.batch_keys)

    def add(self, request: Request, failed: bool, bucket: int) -> None:
        # A hash, so that the same requests are sampled whichever process sees them.
        rank = (request.end_us + request.total_us * 7919 & 0xFFFFFFF) * 0x9E3779B1 & 0xFFFFFFFF
        (self.failed if failed else self.by_latency[bucket // BUCKETS_PER_RANGE]).offer(rank, request)
        self.slowest.offer(-request.total_us, request)
        if request.is_batch:
            self.keys.offer(request)

    def merge(self, other: "DotSample") -> None:
        for ours, theirs in zip(self.by_latency, other.by_latency, strict=True):
            ours.merge(theirs)
        self.failed.merge(other.failed)
        self.slowest.merge(other.slowest)
        self.keys.merge(other.keys)

    def group_of(self, dot: Dot) -> RankedDots:
        return self.failed if dot.failed else self.by_latency[bucket_of(dot.total_us) // BUCKETS_PER_RANGE]
