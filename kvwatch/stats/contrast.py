"""Gathers the slow and failed requests and the others, to be compared. This is the pure part of `kvwatch explain`."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Final, NamedTuple

from kvwatch.diagnose.request import ERROR, Request
from kvwatch.stats.differences import HEAVY_CLIENT, OF_HEAVY_CLIENT, Comparison, Difference, Trait
from kvwatch.stats.dimensions import DIMENSIONS
from kvwatch.stats.heavy_clients import ClientBytes, HeavyTimes

_MAX_STATUSES: Final = 3
_FEW_FAILURES: Final = 3
_LEAST_WORST: Final = 20
_ALL_RANKS: Final = 1 << 32
_EXPLAINING: Final = [dimension for dimension in DIMENSIONS.values() if dimension.explains]


def traits_of(request: Request) -> tuple[Trait, ...]:
    traits = []
    for dimension in _EXPLAINING:
        within = tuple(DIMENSIONS[name].values(request)[0] for name in dimension.within) if dimension.within else ()
        for value in (dimension.candidates or dimension.values)(request):
            if value is not None:
                traits.append(Trait(dimension.name, value, within))
    # A request that went well has no suspect. What compares with being one is having served it.
    pods = request.suspects if request.troubled or request.suspects else (request.client, request.node)
    traits += [Trait("suspect", pod) for pod in pods if pod]
    if request.outcome == ERROR:
        traits.append(Trait("status", request.status, (request.culprit,) if request.culprit else ()))
    return tuple(traits)


def _with_heavy(traits: tuple[Trait, ...], end_us: int, heavy: HeavyTimes) -> set[Trait]:
    clients = heavy.clients_at(end_us)
    if any(Trait("client", client) in traits for client in clients):
        return {*traits, OF_HEAVY_CLIENT}
    return {*traits, *(Trait(HEAVY_CLIENT, client) for client in clients)}


def _with_load(difference: Difference, heavy: HeavyTimes) -> Difference:
    bytes_per_s, value_bytes = heavy.load_of(difference.trait.label)
    return difference._replace(bytes_per_s=bytes_per_s, value_bytes=value_bytes)


class _Sampled(NamedTuple):
    """What is remembered of one request."""

    mildness: tuple[bool, int]  # failed requests sort first, then the slowest
    rank: int
    end_us: int
    traits: tuple[Trait, ...]


def _count_worst(troubled: list[_Sampled]) -> int:
    """The failed ones, and the slowest that make up half of all the time. At most a tenth, unless that is too few."""
    sums_us = list(accumulate(-negative_us for _, negative_us in sorted(each.mildness for each in troubled)))
    count = max(sum(2 * sum_us < sums_us[-1] for sum_us in sums_us) + 1, sum(not each.mildness[0] for each in troubled))
    return min(max(min(count, len(troubled) // 10), _LEAST_WORST), len(troubled))


class _Sample:
    """An even sample of requests: those whose pseudo-random rank is below a limit, which halves when it is full."""

    def __init__(self, size: int) -> None:
        self.seen = 0
        self.requests: list[_Sampled] = []
        self._size = size
        self._rank_limit = _ALL_RANKS
        self._shared: dict[Trait, Trait] = {}  # one object for equal traits, to save memory

    def add(self, request: Request) -> None:
        self.seen += 1
        rank = hash((request.end_us, request.total_us, request.thread)) % _ALL_RANKS
        if rank < self._rank_limit:
            traits = tuple([self._shared.setdefault(trait, trait) for trait in traits_of(request)])
            mildness = request.outcome != ERROR, -request.total_us
            self.requests.append(_Sampled(mildness, rank, request.end_us, traits))
            if len(self.requests) > self._size:
                self._thin()

    def merge(self, other: "_Sample") -> None:
        self.seen += other.seen
        self.requests += other.requests
        self._rank_limit = min(self._rank_limit, other._rank_limit)
        self._thin()

    def traits(self, heavy: HeavyTimes) -> list[set[Trait]]:
        """Those of each request, the worst first."""
        ordered = sorted(self.requests, key=lambda each: each[:3])
        return [_with_heavy(each.traits, each.end_us, heavy) for each in ordered]

    def _thin(self) -> None:
        self._shared = {}
        while True:
            self.requests = [each for each in self.requests if each.rank < self._rank_limit]
            if len(self.requests) <= self._size:
                return
            self._rank_limit //= 2


class _Side(NamedTuple):
    others: _Sample
    troubled: _Sample
    failed: _Sample  # they may be too few to show in a sample of the troubled


class Contrast:
    """A reducer. For each side, it remembers up to `sample_size` troubled requests and as many others.

    Up to that size, its counts are exact. The result does not depend on the order of observing and merging.
    """

    def __init__(self, sample_size: int = 3000) -> None:
        self._sample_size = sample_size
        self._sides: dict[str, _Side] = {}
        self.client_bytes = ClientBytes()

    def observe(self, request: Request) -> None:
        side = self._side(request.side)
        (side.troubled if request.troubled else side.others).add(request)
        self.client_bytes.observe(request)
        if request.outcome == ERROR:
            side.failed.add(request)

    def observe_as_other(self, request: Request) -> None:
        """Counts it among those that the troubled ones are set against, however it went."""
        self._side(request.side).others.add(request)
        self.client_bytes.observe(request)

    def merge(self, other: "Contrast") -> None:
        self.client_bytes.merge(other.client_bytes)
        for name, side in other._sides.items():
            for ours, theirs in zip(self._side(name), side, strict=True):
                ours.merge(theirs)

    @property
    def is_exact(self) -> bool:
        return all(len(sample.requests) == sample.seen for side in self._sides.values() for sample in side)

    def totals(self) -> dict[str, tuple[int, int]]:
        """By side: how many requests were troubled, and how many were not."""
        return {name: (side.troubled.seen, side.others.seen) for name, side in sorted(self._sides.items())}

    def suspects(self, side: str) -> list[tuple[str, float]]:
        """Each suspect with its share of the side's troubled requests, the largest first."""
        troubled = self._sides[side].troubled.requests
        counts = Counter(str(pod) for each in troubled for field, pod, _ in each.traits if field == "suspect")
        return [(pod, counts[pod] / len(troubled)) for pod in sorted(counts, key=lambda pod: (-counts[pod], pod))]

    def differences(self) -> list[Difference]:
        """The findings, the most useful first."""
        heavy = self.client_bytes.heavy_times()
        found = []
        for name, side in sorted(self._sides.items()):
            troubled, others = side.troubled.traits(heavy), side.others.traits(heavy)
            if troubled and others:
                found += Comparison(name, troubled, others, _count_worst(side.troubled.requests)).differences()
                found += self._statuses(name)
        return [
            _with_load(each, heavy) if each.trait.field == HEAVY_CLIENT else each
            for each in sorted(found, key=lambda each: each.rank)
        ]

    def _statuses(self, side: str) -> list[Difference]:
        """The commonest ones. Each explains a share of the failures; a lone failure is told, but does not lead."""
        failed, (troubled, others) = self._sides[side].failed, self.totals()[side]
        sampled = Counter(trait for each in failed.requests for trait in each.traits if trait.field == "status")
        counts = {trait: count * failed.seen // len(failed.requests) for trait, count in sampled.items()}
        return [
            Difference(side, trait, counts[trait], troubled, 0, others, counts[trait] / (failed.seen + _FEW_FAILURES))
            for trait in sorted(counts, key=lambda trait: (-counts[trait], trait.label))[:_MAX_STATUSES]
        ]

    def _side(self, name: str) -> _Side:
        if name not in self._sides:
            self._sides[name] = _Side(*(_Sample(self._sample_size) for _ in _Side._fields))
        return self._sides[name]


class Recount:
    """A reducer that counts the traits of a few findings over all requests, where `Contrast` had only a sample."""

    def __init__(self, differences: Sequence[Difference], heavy: HeavyTimes) -> None:
        self._heavy = heavy
        self._differences = differences
        self._wanted = {each.trait for each in differences}
        self._counts: Counter[tuple[str, bool, Trait | None]] = Counter()

    def observe(self, request: Request) -> None:
        for trait in (None, *self._wanted & _with_heavy(traits_of(request), request.end_us, self._heavy)):
            self._counts[request.side, request.troubled, trait] += 1

    def merge(self, other: "Recount") -> None:
        self._counts += other._counts

    def differences(self) -> list[Difference]:
        counts = self._counts
        return [
            each._replace(
                slow=counts[each.side, True, each.trait],
                slow_total=counts[each.side, True, None],
                other=counts[each.side, False, each.trait],
                other_total=counts[each.side, False, None],
            )
            for each in self._differences
        ]
