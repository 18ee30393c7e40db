"""Finds and ranks the traits that set troubled (slow or failed) requests apart. docs/comparing.md gives the rules.

A *trait* is one value of one dimension, such as "client is app-3". Requests are compared only with those of their op.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median_low
from typing import Any, Final, NamedTuple

from kvwatch.base.text import Text, phrase
from kvwatch.diagnose import tags
from kvwatch.logs.statuses import status_name
from kvwatch.stats.dimensions import DIMENSIONS, Value

HEAVY_CLIENT: Final = "heavy_client"  # the field of "it ended while this client moved much data"
_FALSE_ALARM_RATE: Final = 0.001  # how often data with no real difference gives any finding at all
_LEAST_RATIO: Final = 1.25
_LEAST_EXPLAINED: Final = 0.03  # of the troubled requests
_LEAST_REQUESTS: Final = 3  # with a trait
_LEAST_OTHERS: Final = 50  # for a comparison within a part of the requests
_LEAST_SURPRISE: Final = 5  # with which a finding must stand out once another is allowed for: about 3 sigma
_SAME_OVERLAP: Final = 0.9
_LEAST_TIMES_RIVALS: Final = 1.5
_MAX_TRIED: Final = 1000
_MAX_CANDIDATES: Final = 100
# How well a reader can act on each field, the best first. Any other has the least weight.
_WEIGHTS: Final = {
    HEAVY_CLIENT: 1, "node": 1, "suspect": 1, "client": 1, "peer": 1, "status": 0.3, "size": 0.3, "keys": 0.3,
    "pid": 0.3, "thread": 0.3,
}  # fmt: skip
_LEAST_WEIGHT: Final = 0.1
_FIELDS: Final = (*_WEIGHTS, *DIMENSIONS)
# These tags are more often an effect of being slow than its cause, so they come after all other findings.
_EFFECTS: Final = frozenset(
    {tags.DEADLINE_PASSED, tags.WORKED_AFTER_CALLER_LEFT, tags.SEVERAL_ATTEMPTS, tags.TRUNCATED, tags.REFUSED}
    | {name for name in tags.TAGS if name.endswith(("_failed", "_timeout", "_retry"))}
)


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
        return phrase(f"dimension.{self.field}")

    @property
    def label(self) -> str:
        """The value for people, such as `<=64KiB` or `app-3/17/42`."""
        show = DIMENSIONS[self.field].show if self.field in DIMENSIONS else str
        value = f"{self.value} {status_name(int(str(self.value)))}" if self.field == "status" else show(self.value)
        return "/".join([*(str(each) for each in self.within), value])


OF_HEAVY_CLIENT: Final = Trait("of_heavy_client", None)  # marks a heavy client's own requests; never a finding


class Difference(NamedTuple):
    """A finding: `slow` of the `slow_total` troubled requests have the trait, and `other` of the other ones."""

    side: str
    trait: Trait
    slow: int
    slow_total: int
    other: int
    other_total: int
    explained: float = 0  # the share of the troubled requests that would be fine, were they like the rest of their op
    aliases: tuple[Trait, ...] = ()  # traits of the same requests: the logs cannot tell which matters
    worst_share: float | None = None  # of a suspect, in the worst of the troubled requests
    bytes_per_s: int | None = None  # of a heavy client
    value_bytes: int | None = None  # its mean for one request

    @property
    def slow_share(self) -> float:
        return self.slow / self.slow_total

    @property
    def other_share(self) -> float:
        return self.other / self.other_total

    @property
    def rank(self) -> tuple[bool, float]:
        has_no_culprit = self.trait.field == "status" and not self.trait.within
        weight = _LEAST_WEIGHT if has_no_culprit else _WEIGHTS.get(self.trait.field, _LEAST_WEIGHT)
        return self.trait.is_effect, -self.explained * weight

    def as_json(self) -> dict[str, Any]:
        trait = self.trait
        within = ("culprit",) if trait.field == "status" else DIMENSIONS[trait.field].within if trait.within else ()
        return {
            "side": self.side,
            "field": trait.field,
            "value": trait.value,
            "within": dict(zip(within, trait.within, strict=False)),
            "slow_share": round(self.slow_share, 6),
            "other_share": round(self.other_share, 6),
            "slow_count": self.slow,
            "slow_total": self.slow_total,
            "other_count": self.other,
            "other_total": self.other_total,
            "same_as": next((f"{each.field}={each.label}" for each in self.aliases), None),
            "worst_share": self.worst_share,
            "bytes_per_s": self.bytes_per_s,
            "value_bytes": self.value_bytes,
        }


class _Effect(NamedTuple):
    explained: float
    ratio: float  # of how often requests are troubled with the trait to how often without
    surprise: float  # chance gives so many at most once in e to this power


class Comparison:
    """The requests of one side, each given by its traits. A set of requests is a number with one bit for each.

    The troubled ones come worst first, and the first `worst` of them are the worst.
    """

    def __init__(
        self, side: str, troubled: Sequence[Collection[Trait]], others: Sequence[Collection[Trait]], worst: int
    ) -> None:
        self._side = side
        self._slow = (1 << len(troubled)) - 1
        self._worst = (1 << worst) - 1
        self._all = (1 << len(troubled) + len(others)) - 1
        counts = Counter(trait for traits in troubled for trait in traits)
        least = max(_LEAST_REQUESTS, _LEAST_EXPLAINED * len(troubled))
        common = [trait for trait, count in counts.items() if count >= least or trait.field == "op"]
        common = [trait for trait in common if trait.field != "status" and trait != OF_HEAVY_CLIENT]
        common.sort(key=lambda trait: (trait.field != "op", -counts[trait], trait.field, trait.label))
        self._with = dict.fromkeys(common[:_MAX_TRIED], 0)
        self._with_peer = self._of_heavy = 0
        for number, traits in enumerate([*troubled, *others]):
            bit = 1 << number
            for trait in traits:
                if trait in self._with:
                    self._with[trait] |= bit
            if any(trait.field == "peer" for trait in traits):
                self._with_peer |= bit
            if OF_HEAVY_CLIENT in traits:
                self._of_heavy |= bit
        self._ops = [members for trait, members in self._with.items() if trait.field == "op"]
        self._slow_counts = counts
        self._counts = counts + Counter(trait for traits in others for trait in traits)

    def differences(self) -> list[Difference]:
        could_stand_out = sum(count >= _LEAST_REQUESTS for count in self._counts.values())
        least_surprise = math.log(max(could_stand_out, 1) / _FALSE_ALARM_RATE)
        effects = {trait: self._effect(trait, self._parts(trait)) for trait in self._with}
        candidates = [
            trait
            for trait, effect in effects.items()
            if effect.surprise >= least_surprise
            and effect.ratio >= _LEAST_RATIO
            and effect.explained >= _LEAST_EXPLAINED
            and self._is_unbiased(trait)
        ]
        candidates.sort(key=lambda trait: (trait.is_effect, -round(effects[trait].surprise, 6), _preference(trait)))
        found = []
        for group in self._groups(candidates[:_MAX_CANDIDATES]):
            trait, *aliases = sorted(group, key=_preference)
            aliases = [
                one for one in aliases if one.field != "suspect" or sum(each.value == one.value for each in group) == 1
            ]
            found.append(self._difference(trait, effects[trait].explained, tuple(aliases)))
        return found

    def _judged(self, trait: Trait) -> int:
        """Requests that are barely slow accuse every pod alike, and would hide the one that a fault accuses."""
        return self._worst if trait.field == "suspect" else self._slow

    def _parts(self, trait: Trait) -> list[int]:
        """The sets of requests within which a trait is judged."""
        among = self._all & ~self._slow | self._judged(trait)
        if trait.field == "peer" and (self._with_peer & ~self._slow).bit_count() >= _LEAST_OTHERS:
            among &= self._with_peer
        # A heavy client's many quick requests would make a finding of all that the other clients have in common.
        members = self._with[trait]
        is_its_own = 2 * (members & self._of_heavy).bit_count() > members.bit_count()
        is_always = (
            trait.field == HEAVY_CLIENT and 4 * (among & ~self._of_heavy & ~members).bit_count() < members.bit_count()
        )
        if not is_its_own and not is_always:
            among &= ~self._of_heavy
        return [among] if trait.field == "op" else [op & among for op in self._ops]

    def _is_unbiased(self, trait: Trait) -> bool:
        """Quick requests have no suspect and often log no peer, so every pod would seem to go with being slow."""
        if trait.field not in ("peer", "suspect"):
            return True
        workers = {each.value for each in self._counts if each.field == ("peer" if trait.field == "peer" else "node")}
        count, *rivals = (
            (self._with.get(Trait(trait.field, pod), 0) & self._judged(trait)).bit_count()
            for pod in [trait.value, *workers - {trait.value}]
        )
        return not rivals or count >= _LEAST_TIMES_RIVALS * median_low(rivals)

    def _effect(self, trait: Trait, parts: list[int]) -> _Effect:
        observed = trials = 0
        by_chance = as_the_rest = 0.0
        for part in parts:
            members = self._with[trait] & part
            total, having = part.bit_count(), members.bit_count()
            slow, slow_having = (part & self._slow).bit_count(), (members & self._slow).bit_count()
            if 0 < having < total and 0 < slow < total:
                observed += slow_having
                trials += min(having, slow)
                by_chance += having * slow / total
                as_the_rest += having * (slow - slow_having) / (total - having)
        if observed <= by_chance:
            return _Effect(0, 1, 0)
        # Chernoff's bound. Unlike the normal approximation, it also holds for a handful of requests.
        surprise = observed * math.log(observed / by_chance)
        if observed < trials:
            surprise += (trials - observed) * math.log((trials - observed) / (trials - by_chance))
        explained = (observed - as_the_rest) / self._judged(trait).bit_count()
        return _Effect(explained, observed / as_the_rest if as_the_rest else math.inf, surprise)

    def _adds_to(self, trait: Trait, given: Trait) -> bool:
        """Whether it still stands out among the requests with the `given` trait, and among those without."""
        ours, theirs = self._with[trait], self._with[given]
        if (ours & theirs).bit_count() >= _SAME_OVERLAP * (ours | theirs).bit_count():
            return False
        effect = self._effect(trait, [part & half for part in self._parts(trait) for half in (theirs, ~theirs)])
        return effect.surprise >= _LEAST_SURPRISE and effect.ratio >= _LEAST_RATIO

    def _groups(self, candidates: list[Trait]) -> list[list[Trait]]:
        """Joins traits of the same requests. Leaves out what only echoes a stronger one, as a client's threads do."""
        groups: list[list[Trait]] = []
        for trait in candidates:
            echoed = [group for group in groups if not self._adds_to(trait, group[0]) or _is_same_pod(trait, group[0])]
            if not echoed:
                groups.append([trait])
            elif not trait.within and not trait.is_effect:
                same = next((group for group in echoed if not self._adds_to(group[0], trait)), None)
                if same and all(trait.field != each.field for each in same):
                    same.append(trait)
        return groups

    def _difference(self, trait: Trait, explained: float, aliases: tuple[Trait, ...]) -> Difference:
        slow, slow_total = self._slow_counts[trait], self._slow.bit_count()
        other, other_total = self._counts[trait] - slow, self._all.bit_count() - slow_total
        of_worst = (self._with[trait] & self._worst).bit_count() / self._worst.bit_count()
        worst_share = round(of_worst, 6) if trait.field == "suspect" else None
        return Difference(self._side, trait, slow, slow_total, other, other_total, explained, aliases, worst_share)


def _is_same_pod(one: Trait, other: Trait) -> bool:
    return one.value == other.value and "suspect" in (one.field, other.field)


def _preference(trait: Trait) -> tuple[int, str]:
    return _FIELDS.index(trait.field), trait.label
