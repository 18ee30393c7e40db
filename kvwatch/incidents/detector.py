"""Follows incidents through time. Live, offline and in a cluster, the same seconds give the same incidents.

Every ten seconds of log time, the last minute is searched again. So the verdict of an open incident can change as
evidence arrives; that of a closed one never does. A second that leaves the window goes into the totals of the open
incidents that cover it, or else into the baseline. Only the window, the baseline and the open incidents are held.
"""

import copy
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Final, Literal, NamedTuple

import msgspec

from kvwatch.base.stamps import SECOND_US
from kvwatch.incidents.baseline import BLOCK_S, MAX_BLOCKS, Baseline, CalmBlock, blocks_of
from kvwatch.incidents.episodes import Episode, find_episodes
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.resource_changes import ResourceChange
from kvwatch.incidents.seconds import Second
from kvwatch.incidents.totals import IncidentTotals, widest_level
from kvwatch.incidents.verdict import Basis

WINDOW_S: Final = 60
CLOSE_AFTER_S: Final = 20
NEW_NORMAL_AFTER_S: Final = 1800  # from here on, slowness that has no culprit counts towards the baseline

ResourceLookup = Callable[[Sequence[str], int, int], list[ResourceChange]]  # takes pods, a start and an end


class IncidentChange(NamedTuple):
    """News of an incident. `named` means that its suspects changed, and `withdrawn` that later evidence refuted it."""

    kind: Literal["opened", "updated", "named", "closed", "withdrawn"]
    incident: Incident

    @property
    def event(self) -> str | None:
        """The name to log it under, if it is worth a line."""
        return None if self.kind == "updated" else f"incident_{self.kind}"


class _Tracked(msgspec.Struct):
    """An open incident, with the episode that it was last seen as."""

    episode: Episode = msgspec.field(name="cause")
    incident: Incident
    earlier: IncidentTotals | None = None  # of its seconds that have left the window

    def stands_without(self, episodes: list[Episode]) -> bool:
        """Whether it ends where it was last seen, rather than being withdrawn, now that no episode continues it.

        Seconds that have left the window cannot be judged again. A rise that accuses nobody is never withdrawn.
        """
        return self.earlier is not None or not (self.episode.party or any(map(self.episode.near, episodes)))


class Detector(msgspec.Struct):
    """Takes whole seconds in order, and tells what becomes of incidents. Its fields are its saved state."""

    complete_s: int = 0  # every second before this one has been given
    window: list[Second] = []
    history: list[CalmBlock] = []
    tracked: list[_Tracked] = []

    @property
    def open(self) -> list[Incident]:
        return [each.incident for each in self.tracked]

    def feed(self, seconds: Iterable[Second], lookup: ResourceLookup) -> list[IncidentChange]:
        """`seconds` are whole, in order, and from `complete_s` on."""
        changes = []
        for second in seconds:
            changes += self.advance(second.at_s, lookup)
            self.window.append(second)
            changes += self.advance(second.at_s + 1, lookup)
        return changes

    def advance(self, complete_s: int, lookup: ResourceLookup) -> list[IncidentChange]:
        changes = []
        for now_s in range(self.complete_s - self.complete_s % BLOCK_S + BLOCK_S, complete_s + 1, BLOCK_S):
            if not self.window and not self.tracked:
                break
            changes += self._review(now_s, now_s - CLOSE_AFTER_S, lookup)
            self._retire(now_s + BLOCK_S - WINDOW_S)
        self.complete_s = max(self.complete_s, complete_s)
        return changes

    def finish(self, lookup: ResourceLookup) -> list[IncidentChange]:
        """Judges the window as it is, and closes everything."""
        return self._review(self.complete_s, self.complete_s, lookup)

    def rewind(self) -> None:
        """After `finish`, accepts earlier seconds again. The baseline stays."""
        self._retire(self.complete_s)
        self.complete_s = 0

    def _review(self, now_s: int, calm_since_s: int, lookup: ResourceLookup) -> list[IncidentChange]:
        changes: list[IncidentChange] = []
        while True:
            baseline = Baseline(self.history, self.window)
            episodes = find_episodes(self.window, baseline, [each.episode for each in self.tracked])
            episodes = [episode for episode in episodes if not self._is_fragment(episode)]
            pairs, lost = self._match(episodes)
            ended = [each for each in lost if each.stands_without(episodes)]
            if not ended:
                break
            changes += self._close(ended)
        changes += [IncidentChange("withdrawn", msgspec.structs.replace(each.incident, open=False)) for each in lost]
        self.tracked = []
        for episode, known in pairs:
            current = self._follow(episode, known, episodes, baseline, now_s, lookup)
            self.tracked.append(current)
            if known is None:
                changes.append(IncidentChange("opened", current.incident))
            elif known.incident != current.incident:
                changes.append(
                    IncidentChange("updated" if known.episode.party == episode.party else "named", current.incident)
                )
        return changes + self._close([each for each in self.tracked if each.episode.last_s < calm_since_s])

    def _is_fragment(self, episode: Episode) -> bool:
        """The window's edge can cut a few requests off a long incident, too few to be recognised as its own."""
        lasting = [each.episode for each in self.tracked if each.episode.party and each.earlier is not None]
        return episode.basis is Basis.THIN and any(
            each.covers(episode.first_s) and each.covers(episode.last_s) for each in lasting
        )

    def _match(self, episodes: list[Episode]) -> tuple[list[tuple[Episode, _Tracked | None]], list[_Tracked]]:
        """Pairs each episode with the incident that it continues. Also gives the incidents that none continues."""
        known: dict[Episode, _Tracked] = {}
        lost = list(self.tracked)
        for same_party in (True, False):
            for episode in episodes:
                for each in lost:
                    fits = each.episode.party == episode.party if same_party else each.earlier is None
                    if fits and episode not in known and each.episode.near(episode):
                        known[episode] = each
                        lost.remove(each)
                        break
        return [(episode, known.get(episode)) for episode in episodes], lost

    def _follow(
        self,
        episode: Episode,
        known: _Tracked | None,
        episodes: list[Episode],
        baseline: Baseline,
        now_s: int,
        lookup: ResourceLookup,
    ) -> _Tracked:
        others = [other for other in episodes if other is not episode]
        earlier = known.earlier if known else None
        if known is not None and earlier is not None:
            start_s, totals = known.incident.start_us // SECOND_US, copy.deepcopy(earlier)
            episode = episode._replace(first_s=start_s, last_s=max(episode.last_s, known.episode.last_s))
        else:
            totals = IncidentTotals(widest_level(self.window, episode, others))
        episode = episode._replace(level=totals.level)
        totals.count(self.window, episode, others, baseline.usual(episode.level).share)
        key = (
            known.incident.key
            if known
            else hashlib.sha256(repr((now_s, episode.first_s, episode.party)).encode()).hexdigest()[:16]
        )
        resources = lookup(episode.party, episode.first_s * SECOND_US, (episode.last_s + 1) * SECOND_US)
        return _Tracked(episode, totals.incident(key, episode, resources), earlier)

    def _close(self, ended: list[_Tracked]) -> list[IncidentChange]:
        """Takes their requests out of the window, so that nothing is found twice."""
        self.tracked = [each for each in self.tracked if each not in ended]
        for second in self.window:
            closed = [each.episode for each in ended if each.episode.covers(second.at_s)]
            if closed:
                going_on = [each.episode for each in self.tracked if each.episode.covers(second.at_s)]
                second.in_incident = True
                second.named += [node for episode in closed for node in episode.party]
                second.symptoms = {
                    symptom: count
                    for symptom, count in second.symptoms.items()
                    if any(episode.touches(symptom) for episode in going_on)
                    and not any(episode.party and episode.touches(symptom) for episode in closed)
                }
        return [IncidentChange("closed", msgspec.structs.replace(each.incident, open=False)) for each in ended]

    def _retire(self, before_s: int) -> None:
        leaving = [second for second in self.window if second.at_s < before_s]
        baseline = Baseline(self.history, self.window) if self.tracked else None
        for each in self.tracked:
            episode = each.episode
            if baseline is not None and episode.first_s < before_s:
                others = [other.episode for other in self.tracked if other is not each]
                each.earlier = each.earlier or IncidentTotals(episode.level)
                each.earlier.count(leaving, episode, others, baseline.usual(episode.level).share)
            for second in leaving:
                lasting = not episode.party and second.at_s - episode.first_s > NEW_NORMAL_AFTER_S
                second.in_incident |= episode.covers(second.at_s) and not lasting
        self.history = (self.history + blocks_of(leaving))[-MAX_BLOCKS:]
        del self.window[: len(leaving)]
