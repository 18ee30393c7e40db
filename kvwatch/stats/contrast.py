"""What sets the slow and failed requests apart from the others. This is the pure part of `kvwatch explain`.

A *trait* is one value of one dimension, such as "client is app-3". A trait is a finding if it is clearly more common
among the troubled (slow or failed) requests, by more than chance would give among that many traits.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Final, NamedTuple

from kvwatch.base.text import Text
from kvwatch.diagnose import tags
from kvwatch.diagnose.request import Request
from kvwatch.stats.dimensions import DIMENSIONS, Value

FALSE_ALARM_RATE: Final = 0.001  # how often data with no real difference gives any finding at all
_LEAST_RATIO: Final = 1.25  # of the share among troubled requests to the share among the others
_LEAST_EXCESS: Final = 0.03  # the same two shares, subtracted
_LEAST_REQUESTS: Final = 3  # with a trait
_LEAST_OTHERS: Final = 50  # for a comparison within a part of the requests
_LEAST_Z: Final = 3  # standard deviations by which a finding must stand out once another is allowed for
_MAX_CANDIDATES: Final = 100
_ALL_RANKS: Final = 1 << 32
# These tags are more often an effect of being slow than its cause, so they come after all other findings.
_EFFECTS: Final = frozenset(
    {tags.DEADLINE_PASSED, tags.WORKED_AFTER_CALLER_LEFT, tags.SEVERAL_ATTEMPTS, tags.TRUNCATED, "rpc_retry"}
    | {name for name in tags.TAGS if name.endswith(("_failed", "_timeout"))}
)
_EXPLAINING: Final = [dimension for dimension in DIMENSIONS.values() if dimension.explains]


class Trait(NamedTuple):
    """`within` holds the values without which this one means nothing, such as a thread's pod and process."""

    field: str
    value: Value
    within: tuple[Value, ...] = ()

    @property
    def is_effect(self) -> bool:
        return self.field == "tag" and self.value in _EFFECTS

    @property
    def title(self) -> Text:
        return DIMENSIONS[self.field].title

    @property
    def label(self) -> str:
        """The value for people, such as `<=64KiB` or `app-3/17/42`."""
        return "/".join([*(str(each) for each in self.within), DIMENSIONS[self.field].show(self.value)])


class Difference(NamedTuple):
    """A finding: `slow` of the `slow_total` troubled requests have the trait, and `other` of the other ones."""

    side: str
    trait: Trait
    slow: int
    slow_total: int
    other: int
    other_total: int
    same_as: Trait | None = None  # an earlier finding about the same requests: the logs cannot tell which matters

    @property
    def slow_share(self) -> float:
        return self.slow / self.slow_total

    @property
    def other_share(self) -> float:
        return self.other / self.other_total

    @property
    def strength(self) -> float:
        """The G statistic: how much knowing the trait tells about being troubled. Findings are ranked by it."""
        slow_without, other_without = self.slow_total - self.slow, self.other_total - self.other
        return 2 * (
            _entropy(self.slow_total, self.other_total)
            - _entropy(self.slow, self.other)
            - _entropy(slow_without, other_without)
        )

    def as_json(self) -> dict[str, Any]:
        trait = self.trait
        return {
            "side": self.side,
            "field": trait.field,
            "value": trait.value,
            "within": dict(zip(DIMENSIONS[trait.field].within, trait.within, strict=True)),
            "slow_share": round(self.slow_share, 6),
            "other_share": round(self.other_share, 6),
            "slow_count": self.slow,
            "slow_total": self.slow_total,
            "other_count": self.other,
            "other_total": self.other_total,
            "same_as": None if self.same_as is None else f"{self.same_as.field}={self.same_as.label}",
        }


def traits_of(request: Request) -> tuple[Trait, ...]:
    traits = []
    for dimension in _EXPLAINING:
        within = tuple(DIMENSIONS[name].values(request)[0] for name in dimension.within) if dimension.within else ()
        for value in (dimension.candidates or dimension.values)(request):
            if value is not None:
                traits.append(Trait(dimension.name, value, within))
    return tuple(traits)


class _Sampled(NamedTuple):
    """What is remembered of one request."""

    rank: int
    end_us: int
    suspects: tuple[str, ...]
    traits: tuple[Trait, ...]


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
            self.requests.append(_Sampled(rank, request.end_us, tuple(request.suspects), traits))
            if len(self.requests) > self._size:
                self._thin()

    def merge(self, other: "_Sample") -> None:
        self.seen += other.seen
        self.requests += other.requests
        self._rank_limit = min(self._rank_limit, other._rank_limit)
        self._thin()

    def _thin(self) -> None:
        self._shared = {}
        while True:
            self.requests = [each for each in self.requests if each.rank < self._rank_limit]
            if len(self.requests) <= self._size:
                return
            self._rank_limit //= 2


class Contrast:
    """A reducer. For each side, it remembers up to `sample_size` troubled requests and as many others.

    Up to that size, its counts are exact. The result does not depend on the order of observing and merging.
    """

    def __init__(self, sample_size: int = 3000) -> None:
        self._sample_size = sample_size
        self._samples: dict[str, tuple[_Sample, _Sample]] = {}  # by side: the others, and the troubled

    def observe(self, request: Request) -> None:
        self._samples_of(request.side)[request.troubled].add(request)

    def merge(self, other: "Contrast") -> None:
        for side, theirs in other._samples.items():
            for our_sample, their_sample in zip(self._samples_of(side), theirs, strict=True):
                our_sample.merge(their_sample)

    @property
    def is_exact(self) -> bool:
        return all(len(sample.requests) == sample.seen for pair in self._samples.values() for sample in pair)

    def totals(self) -> dict[str, tuple[int, int]]:
        """By side: how many requests were troubled, and how many were not."""
        return {side: (troubled.seen, others.seen) for side, (others, troubled) in sorted(self._samples.items())}

    def suspects(self, side: str) -> list[tuple[str, float]]:
        """Each suspect with its share of the side's troubled requests, the largest first."""
        troubled = self._samples[side][True].requests
        counts = Counter(pod for each in troubled for pod in each.suspects)
        return [(pod, counts[pod] / len(troubled)) for pod in sorted(counts, key=lambda pod: (-counts[pod], pod))]

    def differences(self, during_us: tuple[int, int] | None = None) -> list[Difference]:
        """The findings, most telling first.

        With `during_us`, such as an incident's start and end, only the troubled requests that ended then are
        explained. They are compared with the others of that time, or with all others if there were too few.
        """
        found = []
        for side, (others_sample, troubled_sample) in sorted(self._samples.items()):
            troubled, others = troubled_sample.requests, others_sample.requests
            if during_us is not None:
                troubled = [each for each in troubled if during_us[0] <= each.end_us <= during_us[1]]
                meanwhile = [each for each in others if during_us[0] <= each.end_us <= during_us[1]]
                others = meanwhile if len(meanwhile) >= _LEAST_OTHERS else others
            if troubled and others:
                found += _without_echoes(_candidates(side, troubled, others), troubled, others)
        return sorted(found, key=lambda each: (each.trait.is_effect, -round(each.strength, 6)))

    def _samples_of(self, side: str) -> tuple[_Sample, _Sample]:
        samples = self._samples.get(side)
        if samples is None:
            samples = self._samples[side] = _Sample(self._sample_size), _Sample(self._sample_size)
        return samples


class Recount:
    """A reducer that counts the traits of a few findings over all requests, where `Contrast` had only a sample."""

    def __init__(self, differences: Sequence[Difference]) -> None:
        self._differences = differences
        self._wanted = {each.trait for each in differences}
        self._counts: Counter[tuple[str, bool, Trait | None]] = Counter()

    def observe(self, request: Request) -> None:
        for trait in (None, *self._wanted.intersection(traits_of(request))):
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


def _candidates(side: str, troubled: list[_Sampled], others: list[_Sampled]) -> list[Difference]:
    """The traits that stand out when each is looked at alone, strongest first."""
    slow_counts, other_counts = _trait_counts(troubled), _trait_counts(others)
    tried = sum(count >= _LEAST_REQUESTS for count in (slow_counts + other_counts).values())
    chance = FALSE_ALARM_RATE / max(tried, 1)
    found = [
        difference
        for trait, slow in slow_counts.items()
        if _stands_out(
            difference := Difference(side, trait, slow, len(troubled), other_counts[trait], len(others)), chance
        )
    ]
    for dimension in _EXPLAINING:
        if dimension.logged_when_slow:
            found = _without_logging_bias(found, dimension.name, troubled, others, chance)
    # Of equally strong findings, a pod that is a suspect for most of its requests comes first.
    blamed = Counter(pod for each in troubled for pod in each.suspects)
    places = {dimension.name: place for place, dimension in enumerate(_EXPLAINING)}

    def order(each: Difference) -> tuple[bool, float, bool, int, str]:
        trait = each.trait
        is_suspect = 2 * blamed[str(trait.value)] > each.slow
        return trait.is_effect, -round(each.strength, 6), not is_suspect, places[trait.field], trait.label

    return sorted(found, key=order)[:_MAX_CANDIDATES]


def _trait_counts(requests: Iterable[_Sampled]) -> Counter[Trait]:
    return Counter(trait for request in requests for trait in set(request.traits))


def _stands_out(each: Difference, chance: float) -> bool:
    if each.slow < _LEAST_REQUESTS:
        return False
    is_large = each.slow_share >= max(each.other_share * _LEAST_RATIO, each.other_share + _LEAST_EXCESS)
    return is_large and _chance_of(each) <= chance


def _without_logging_bias(
    found: list[Difference], field: str, troubled: list[_Sampled], others: list[_Sampled], chance: float
) -> list[Difference]:
    """A quick request may not log its peers, so every peer would seem to go with being slow.

    A value must therefore also stand out among the requests that logged any value. If hardly any quick request did,
    it must be twice as common among the troubled ones as the next value.
    """
    slow_total, other_total = (
        sum(any(trait.field == field for trait in request.traits) for request in requests)
        for requests in (troubled, others)
    )

    def holds(each: Difference) -> bool:
        if other_total >= _LEAST_OTHERS:
            return _stands_out(each._replace(slow_total=slow_total, other_total=other_total), chance)
        return all(each.slow >= 2 * rival.slow for rival in found if rival.trait.field == field and rival is not each)

    return [each for each in found if each.trait.field != field or holds(each)]


def _without_echoes(candidates: list[Difference], troubled: list[_Sampled], others: list[_Sampled]) -> list[Difference]:
    """Leaves out what only echoes a stronger finding, as the threads of a slow client do."""
    traits = {each.trait for each in candidates}
    slow_sets, other_sets = _members(traits, troubled), _members(traits, others)

    def adds_to(one: Difference, given: Difference) -> bool:
        """The Cochran-Mantel-Haenszel test of `one`, within the requests with and without the `given` trait."""
        slow = len(slow_sets[one.trait] & slow_sets[given.trait])
        other = len(other_sets[one.trait] & other_sets[given.trait])
        with_it = slow, given.slow, other, given.other
        without = one.slow - slow, one.slow_total - given.slow, one.other - other, one.other_total - given.other
        excess, variance = map(sum, zip(_excess(*with_it), _excess(*without), strict=True))
        return bool(excess > _LEAST_Z * math.sqrt(variance) > 0)

    kept: list[Difference] = []
    for each in candidates:
        causes = [earlier for earlier in kept if not adds_to(each, earlier)]
        is_narrower = each.trait.within or any(earlier.trait.field == each.trait.field for earlier in causes)
        if not causes:
            kept.append(each)
        elif not is_narrower and not any(adds_to(earlier, each) for earlier in causes):
            kept.append(each._replace(same_as=causes[0].trait))
    return kept


def _members(traits: set[Trait], requests: list[_Sampled]) -> dict[Trait, set[int]]:
    members: dict[Trait, set[int]] = {trait: set() for trait in traits}
    for number, request in enumerate(requests):
        for trait in traits.intersection(request.traits):
            members[trait].add(number)
    return members


def _excess(slow: int, slow_total: int, other: int, other_total: int) -> tuple[float, float]:
    """How many more troubled requests have a trait than chance would give, and the variance of that number."""
    total, having = slow_total + other_total, slow + other
    if total < 2:
        return 0, 0
    variance = slow_total * other_total * having * (total - having) / (total * total * (total - 1))
    return slow - slow_total * having / total, variance


def _chance_of(each: Difference) -> float:
    """Fisher's exact test: the chance that so many or more troubled requests have the trait, if it does not matter."""
    having, total = each.slow + each.other, each.slow_total + each.other_total
    all_ways = _log_choose(total, having)
    return sum(
        math.exp(_log_choose(each.slow_total, slow) + _log_choose(each.other_total, having - slow) - all_ways)
        for slow in range(each.slow, min(having, each.slow_total) + 1)
    )


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _entropy(*counts: int) -> float:
    return -sum(count * math.log(count / sum(counts)) for count in counts if count)
