"""Decides whom to name for one stretch of time, by comparing its slow requests with each other and the healthy ones.

A party is a node or a link. To be named, it must pass three tests:

- *Cover.* With any others named beside it, it is a suspect in most of the slow requests beyond the usual.
- *Lead.* It beats every other party in a sign test over the requests that suspect just one of the two.
- *Witness.* Other nodes served requests without it, and were slow far less often. This clears a node that is in
  most slow requests because it is in most requests, and peers whose only accuser was itself paused.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Final, NamedTuple

from kvwatch.diagnose.phases import ENTRY_POOL_WAIT
from kvwatch.incidents.seconds import add, ranked
from kvwatch.incidents.significance import MIN_COUNT, MIN_FACTOR, chance_of_at_least
from kvwatch.incidents.symptoms import PEER_LEFT_OUT, UNCERTAIN, Place, Symptom

MAX_AT_ONCE: Final = 4
MIN_COVER: Final = 0.7
MAX_CHANCE: Final = 1e-3
MAX_CHANCE_IF_PICKED: Final = 1e-5  # for a stretch or a group that was picked because it looks bad
MAX_CHANCE_TO_STAND: Final = 1e-2  # once a node is named, it stays named while p is at most this

EVERYWHERE: Final = 0.95  # a party in this share of all requests is the one whose logs these are, and no witness
_FEW_WITNESSES: Final = 0.1
_PLAIN: Final = 0.8  # the share of slow requests that needs no witness
_PER_SECOND_IF_PICKED: Final = 4  # requests: on a crowded host, nodes take turns at having a bad second
_ENOUGH_TO_COMPARE: Final = 20

Party = tuple[str, ...]  # a node, or the two ends of a link
Votes = dict[tuple[str, ...], int]  # slow requests by their suspects


class Basis(StrEnum):
    """Why a party is named, or why none is. The values are public."""

    NODE = "node"  # it passed the three tests
    LINK = "link"
    TRANSPORT = "transport"  # transfers to it failed
    SILENCE = "silence"  # its own resource.log shows that it was not running
    BLOCKED = "blocked"  # several workers waited for it for seconds
    START_UP = "start_up"  # the cluster had just started
    ALIKE = "alike"  # no node stands out
    THIN = "thin"  # there are too few requests to compare
    NO_WITNESS = "no_witness"  # there is too little traffic that avoids the suspect
    UNATTRIBUTED = "unattributed"  # the requests have no suspects


@dataclass
class StretchCounts:
    """The requests of one stretch of time, counted in the ways that the three tests need."""

    requests: int
    usual: float  # how many of them the baseline would have made slow
    troubled_seconds: int
    workers: dict[str, int] = field(default_factory=dict)  # all requests that each had a part in
    clients: dict[str, int] = field(default_factory=dict)
    entries: set[str] = field(default_factory=set)  # the workers at which requests entered
    sdk_entries: set[str] = field(default_factory=set)  # those of them whose clients' logs are there too
    votes: Votes = field(default_factory=dict)
    moments: Votes = field(default_factory=dict)  # the same, counting requests that one hiccup delayed as one
    votes_by_entry: dict[tuple[str, tuple[str, ...]], int] = field(default_factory=dict)
    uncertain: Votes = field(default_factory=dict)  # those whose time the lines do not pin on anybody
    unanswered: dict[str, dict[str, int]] = field(default_factory=dict)  # by entry worker and by the silent peer
    left_out: int = 0  # slow requests that suspect a peer whose name was not shipped
    first_hand: dict[str, int] = field(default_factory=dict)
    inside: dict[str, int] = field(default_factory=dict)  # as `first_hand`, with the rest of its own handlers
    pool_waits: dict[str, int] = field(default_factory=dict)
    # Earlier culprits: with their slow requests set aside, they would pass for healthy witnesses.
    named: set[str] = field(default_factory=set)

    def count(self, symptom: Symptom, requests: int, moments: int) -> None:
        add(self.votes, symptom.suspects, requests)
        add(self.moments, symptom.suspects, moments)
        add(self.votes_by_entry, (symptom.entry, symptom.suspects), requests)
        if PEER_LEFT_OUT in symptom.findings:
            self.left_out += requests
        if UNCERTAIN in symptom.findings:
            add(self.uncertain, symptom.suspects, requests)
        if symptom.place in (Place.INSIDE, Place.QUEUE):
            add(self.inside, symptom.suspects[0], requests)
        if symptom.place is Place.UNANSWERED and symptom.suspects != (symptom.entry,):
            add(self.unanswered.setdefault(symptom.entry, {}), symptom.suspects[0], requests)
        if symptom.first_hand:
            add(self.first_hand, symptom.suspects[0], requests)
            if symptom.phase == ENTRY_POOL_WAIT:
                add(self.pool_waits, symptom.suspects[0], requests)


class _Rates(NamedTuple):
    """The requests that a node had a part in, against those of its witnesses that kept clear of it."""

    slow: int
    visits: int
    their_slow: int
    their_visits: int

    @property
    def differ(self) -> bool:
        return self.slow * self.their_visits >= MIN_FACTOR * self.their_slow * self.visits


def waited_on(party: Party, suspects: tuple[str, ...]) -> bool:
    """Whether a request with these suspects waited on the party."""
    return party[0] in suspects if len(party) == 1 else bool(party) and party == suspects


def parties_at_fault(stretch: StretchCounts, picked: bool, standing: Iterable[Party]) -> list[Party]:
    """The fewest parties that find_episodes the stretch, or none. `standing` were named in it or next to it."""
    for party in standing:
        if len(party) == 1 and _Comparison(stretch, False, MAX_CHANCE_TO_STAND).is_at_fault([party]):
            return [party]
    parties: list[Party] = []
    rest = stretch.votes
    while len(parties) < MAX_AT_ONCE:
        comparison = _Comparison(stretch, picked or bool(parties))
        leader = comparison.leader(rest)
        if not leader:
            break
        parties.append(leader)
        rest = _without(rest, [leader])
        if comparison.is_at_fault(parties):
            return parties
    return []


def why_nobody(stretch: StretchCounts) -> Basis:
    total = sum(stretch.votes.values())
    if (stretch.votes.get((), 0) - stretch.left_out) * 2 >= total:
        return Basis.UNATTRIBUTED
    comparison = _Comparison(stretch, False)
    leader = comparison.leader(stretch.votes)
    covered = _held(leader, stretch.votes)
    rates = [comparison.rates(node, leader, [leader]) for node in leader]
    if covered < MIN_COVER * total or not any(each.differ for each in rates):
        return Basis.ALIKE if sum(stretch.moments.values()) >= _ENOUGH_TO_COMPARE else Basis.THIN
    alone = all(each.their_visits < _FEW_WITNESSES * each.visits for each in rates)
    return Basis.NO_WITNESS if alone else Basis.THIN


def _without(votes: Votes, parties: Iterable[Party]) -> Votes:
    for party in parties:
        votes = {suspects: count for suspects, count in votes.items() if not waited_on(party, suspects)}
    return votes


def _held(party: Party, votes: Votes) -> int:
    return sum(count for suspects, count in votes.items() if waited_on(party, suspects))


def _by_node(votes: Votes) -> dict[str, int]:
    counts: dict[str, int] = {}
    for suspects, count in votes.items():
        for node in suspects:
            add(counts, node, count)
    return counts


class _Comparison:
    """The three tests, on one stretch. A stretch that was `picked` for looking bad needs more evidence."""

    def __init__(self, stretch: StretchCounts, picked: bool, max_chance: float = MAX_CHANCE) -> None:
        self._stretch = stretch
        self._picked = picked
        self._max_chance = MAX_CHANCE_IF_PICKED if picked else max_chance
        self._worth: dict[Party, float] = {}  # of each of its requests, as evidence

    def leader(self, votes: Votes) -> Party:
        """The most suspected node, or its link if it cannot be told from the other end."""
        nodes = ranked(_by_node(votes))
        if not nodes:
            return ()
        node, count = nodes[0]
        for suspects, shared in votes.items():
            if len(suspects) == 2 and node in suspects and shared * 2 > count:
                other = dict(nodes)[suspects[0] if suspects[1] == node else suspects[1]]
                if not self._ahead((node,), count - shared, other - shared):
                    return suspects
        return (node,)

    def is_at_fault(self, group: list[Party]) -> bool:
        votes = self._stretch.votes
        total = sum(votes.values())
        covered = total - sum(_without(votes, group).values())
        covered += sum(count for party in group for peer, count in self._cut_off(party).items() if (peer,) not in group)
        if covered < MIN_COVER * (total - self._stretch.usual):
            return False
        return all(
            self._leads(party, _without(votes, [other for other in group if other != party]))
            and any(self._has_witness(node, party, group) for node in party)
            and not self._is_held_up(party)
            and not self._rests_on_ignorance(party)
            for party in group
        )

    def _cut_off(self, party: Party) -> dict[str, int]:
        """A node's own calls that got no answer, by peer, if they accuse several alike. They count against the node."""
        by_peer = self._stretch.unanswered.get(party[0], {}) if len(party) == 1 else {}
        return by_peer if by_peer and max(by_peer.values()) <= MIN_COVER * sum(by_peer.values()) else {}

    def _rests_on_ignorance(self, party: Party) -> bool:
        """Whether it is suspected mostly because the lines do not show where else the time went.

        Uncertain requests still name a node that they have in common while their other suspects differ.
        """
        return self._stretch.uncertain.get(party, 0) * 2 > _held(party, self._stretch.votes)

    def _is_held_up(self, party: Party) -> bool:
        """A pool fills up when its threads wait for a peer, and the few that do so cause the many that queue."""
        stretch, node = self._stretch, party[0]
        if stretch.pool_waits.get(node, 0) * 2 < _held(party, stretch.votes):
            return False
        onward = _by_node({each: count for (entry, each), count in stretch.votes_by_entry.items() if entry == node})
        enough = max(MIN_COUNT, MIN_FACTOR * stretch.usual)
        return any(count >= enough for peer, count in onward.items() if peer != node and peer not in stretch.clients)

    def _leads(self, party: Party, votes: Votes) -> bool:
        own = {suspects: count for suspects, count in votes.items() if waited_on(party, suspects)}
        count, shared = sum(own.values()), _by_node(own)
        cut_off = self._cut_off(party)
        rivals = {node: count - cut_off.get(node, 0) for node, count in _by_node(_without(votes, [party])).items()}
        return self._ahead(party, count, 0) and all(
            self._ahead(party, count - shared.get(rival, 0), rivals.get(rival, 0))
            for rival in (rivals.keys() | shared.keys()) - set(party)
        )

    def rates(self, node: str, party: Party, group: list[Party]) -> _Rates:
        stretch = self._stretch
        kind = stretch.clients if node in stretch.clients and node not in stretch.workers else stretch.workers
        votes = _without(stretch.votes, [other for other in group if other != party])
        slow = _held(party, votes)
        visits = min(stretch.requests, max(slow, kind.get(node, 0)))
        accused = stretch.named.union(*group)
        everywhere = EVERYWHERE * stretch.requests
        witnesses = {other for other, seen in kind.items() if other not in accused and seen < everywhere}
        if node in stretch.entries and kind is stretch.workers:
            # The fewer of a node's logs are there, the healthier it looks.
            witnesses &= stretch.sdk_entries if node in stretch.sdk_entries else stretch.entries
        their_slow = stretch.left_out + sum(
            count
            for (entry, suspects), count in stretch.votes_by_entry.items()
            if entry != node
            and not witnesses.isdisjoint(suspects)
            and not any(waited_on(each, suspects) for each in group)
        )
        return _Rates(slow, visits, their_slow, min(stretch.requests - visits, sum(map(kind.__getitem__, witnesses))))

    def _has_witness(self, node: str, party: Party, group: list[Party]) -> bool:
        stretch, rates = self._stretch, self.rates(node, party, group)
        if not rates.differ:
            return False
        alone = rates.their_visits < _FEW_WITNESSES * rates.visits and len(party) == 1 and not self._picked
        # Quick direct reads name no worker. If most requests are such, these are not just the logs of this node.
        measured = stretch.inside if 2 * rates.visits < stretch.requests else stretch.first_hand
        if alone and measured.get(node, 0) >= _PLAIN * sum(stretch.votes.values()):
            return True  # little to compare with, but the time was measured inside it
        fair_share = rates.visits / (rates.visits + rates.their_visits)
        return self._beyond_chance(party, rates.slow, rates.their_slow, fair_share)

    def _ahead(self, party: Party, count: int, rival: int) -> bool:
        return count >= MIN_FACTOR * rival and self._beyond_chance(party, count, rival, 0.5)

    def _beyond_chance(self, party: Party, count: int, rival: int, fair_share: float) -> bool:
        if party not in self._worth:
            votes, moments = (_held(party, each) for each in (self._stretch.votes, self._stretch.moments))
            self._worth[party] = moments / max(1, votes)
        worth = self._worth[party]
        if self._picked:
            worth = min(worth, _PER_SECOND_IF_PICKED * self._stretch.troubled_seconds / max(1, count))
        count, rival = round(count * worth), round(rival * worth)
        return chance_of_at_least(count, count + rival, fair_share) <= self._max_chance
