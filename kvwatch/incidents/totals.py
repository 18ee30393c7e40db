"""The figures of an incident. They add up second by second, so an incident may last longer than the window."""

from collections.abc import Iterator, Sequence
from typing import Final

import msgspec

from kvwatch.diagnose import phases
from kvwatch.incidents.baseline import Baseline, from_each_level
from kvwatch.incidents.episodes import Basis, Episode, waited_on
from kvwatch.incidents.second_counts import ExampleTrace
from kvwatch.incidents.seconds import Second, add, ranked
from kvwatch.incidents.symptoms import FAILED, SEVERE_LEVEL, VALUE_LOST, Place, Symptom

MAX_EXAMPLES: Final = 5
MAX_PARTIES: Final = 4096
_CLEAR_SHARE: Final = 0.8


class IncidentTotals(msgspec.Struct):
    """Running counts over an incident's seconds. They are part of the saved state.

    The fields down to `failed` count all slow requests from `level` up. The later ones count only those that
    waited on the named party, or all of them if nobody is named.
    """

    level: int
    requests: int = 0
    usual: float = 0
    milder: int = 0  # slow, but under the level
    slow: int = 0
    rivals: dict[str, int] = {}  # by suspect, of the requests that did not wait on the named party
    failed: int = 0
    suspected: int = 0
    phases: dict[str, int] = {}
    roles: dict[str, int] = {}
    findings: dict[str, int] = msgspec.field(default_factory=dict, name="notes")
    statuses: dict[int, int] = {}
    deadlines_us: dict[int, int] = {}
    clients: set[str] = set()
    senders: set[str] = set()
    examples: list[ExampleTrace] = []
    places: dict[str, int] = {}
    severe: int = 0
    severe_on_wire: int = 0
    broken: int = 0
    unanswered_own: int = 0  # not among those that waited on the culprit: its own calls that got no answer

    def count(self, seconds: Sequence[Second], episode: Episode, others: Sequence[Episode], usual_share: float) -> None:
        for second in seconds:
            if episode.first_s <= second.at_s <= episode.last_s:
                self.requests += second.requests
                self.usual += second.requests * usual_share
                for symptom, count in _symptoms_of(second, episode, others):
                    self._count_symptom(symptom, count, episode)
                self.examples += [
                    example
                    for example, suspects in second.examples
                    if example[0] >= self.level
                    and not _of_another(second.at_s, suspects, episode, others)
                    and (not episode.party or waited_on(episode.party, suspects))
                    and not (episode.basis is Basis.LOST and suspects)
                ]
        self.examples = sorted(set(self.examples), reverse=True)[:MAX_EXAMPLES]

    def _count_symptom(self, symptom: Symptom, count: int, episode: Episode) -> None:
        if symptom.level < self.level:
            self.milder += count
            return
        self.slow += count
        if symptom.level == FAILED:
            self.failed += count
            if symptom.status in self.statuses or len(self.statuses) < MAX_PARTIES:
                add(self.statuses, symptom.status, count)
        if waited_on(episode.party, symptom.suspects):
            self.suspected += count
            add(self.roles, _role(episode.party[0], symptom), count)
        else:
            for rival in symptom.suspects:
                if rival in self.rivals or len(self.rivals) < MAX_PARTIES:
                    add(self.rivals, rival, count)
            if episode.party:
                if episode.party == (symptom.entry,) and symptom.place is Place.UNANSWERED:
                    self.unanswered_own += count
                return
        add(self.phases, symptom.phase, count)
        add(self.places, symptom.place.value, count)
        self.broken += count if symptom.broken_path else 0
        if symptom.level >= SEVERE_LEVEL:
            self.severe += count
            self.severe_on_wire += count if symptom.place is Place.WIRE else 0
        for kind in symptom.findings:
            add(self.findings, kind, count)
        if symptom.deadline_us:
            add(self.deadlines_us, symptom.deadline_us, count)
        if symptom.client and len(self.clients) < MAX_PARTIES:
            self.clients.add(symptom.client)
        if episode.party and symptom.broken_path[1:] == episode.party and len(self.senders) < MAX_PARTIES:
            self.senders.add(symptom.broken_path[0])

    @property
    def waited(self) -> int:
        """The requests that the later fields count."""
        return sum(self.places.values())

    @property
    def role(self) -> str | None:
        """None if no role has half."""
        role, count = ranked(self.roles)[0] if self.roles else (None, 0)
        return role if count * 2 >= sum(self.roles.values()) else None

    def share(self, *places: Place) -> float:
        return sum(self.places.get(place, 0) for place in places) / max(1, self.waited)


def widest_level(seconds: Sequence[Second], episode: Episode, others: Sequence[Episode], baseline: Baseline) -> int:
    """The lowest level at which the party still stands out, so that an incident counts all that is clearly its own."""
    during = [second for second in seconds if episode.party and episode.first_s <= second.at_s <= episode.last_s]
    symptoms = [each for second in during for each in _symptoms_of(second, episode, others)]
    own = from_each_level(each for each in symptoms if waited_on(episode.party, each[0].suspects))
    total, requests = from_each_level(symptoms), sum(second.requests for second in during)
    widest = episode.level
    for level in reversed(range(episode.level)):
        is_clear = own[level] > own[level + 1] and own[level] >= _CLEAR_SHARE * total[level]
        if is_clear and total[level] > baseline.usual(level).share * requests:
            widest = level
    return widest


def _symptoms_of(second: Second, episode: Episode, others: Sequence[Episode]) -> Iterator[tuple[Symptom, int]]:
    for symptom, count in second.symptoms.items():
        if belongs(second.at_s, symptom, episode, others):
            yield symptom, count


def belongs(at_s: int, symptom: Symptom, episode: Episode, others: Sequence[Episode]) -> bool:
    """Whether a request of the episode's time is its own."""
    is_loss = VALUE_LOST in symptom.findings and any(
        each.basis is Basis.LOST and each.covers(at_s) for each in (episode, *others)
    )
    return is_loss == (episode.basis is Basis.LOST) and not _of_another(at_s, symptom.suspects, episode, others)


def _of_another(at_s: int, suspects: tuple[str, ...], episode: Episode, others: Sequence[Episode]) -> bool:
    return not waited_on(episode.party, suspects) and any(
        each.covers(at_s) and waited_on(each.party, suspects) for each in others
    )


def _role(node: str, symptom: Symptom) -> str:
    phase = phases.PHASE_BY_NAME.get(symptom.phase)
    hop = phase.hop if phase else ""
    if node == symptom.client and (node != symptom.entry or symptom.phase.startswith("client_")):
        return "client"
    if not hop or (node == symptom.entry and len(symptom.suspects) == 2):
        return "entry"
    return phases.HOP_ROLES[hop]
