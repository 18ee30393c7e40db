"""The judge. It follows incidents through time. Live, offline and in a cluster, the same seconds give the same ones.

Every ten seconds of log time, the last minute is searched again. So the verdict of an open incident can change as
evidence arrives; that of a closed one never does. A second that leaves the window goes into the totals of the open
incidents that cover it, or else into the baseline. Only the window, the baseline and the open incidents are held.
"""

import copy
import hashlib
from collections.abc import Iterable
from typing import Final

import msgspec
from msgspec.structs import replace

from kvwatch.base.stamps import SECOND_US
from kvwatch.changes.of_loads import MAX_PODS
from kvwatch.changes.of_workers import filling_s
from kvwatch.diagnose.phases import ENTRY_RPC
from kvwatch.incidents.baseline import BLOCK_S, MAX_BLOCKS, Baseline, CalmBlock, blocks_of
from kvwatch.incidents.causes import Cause, Sign, explain
from kvwatch.incidents.episodes import CALM_S, Basis, Episode, outlasts
from kvwatch.incidents.evidence import MIN_COUNT
from kvwatch.incidents.incident import Incident, incident_of
from kvwatch.incidents.loads import load_shift, writers
from kvwatch.incidents.pairing import paired
from kvwatch.incidents.resource_changes import ResourceHistory
from kvwatch.incidents.search import find_episodes
from kvwatch.incidents.seconds import Second, add
from kvwatch.incidents.symptoms import BLOCKED_LEVEL, UNCERTAIN
from kvwatch.incidents.totals import IncidentTotals, widest_level
from kvwatch.incidents.trouble import MAX_LEAD_IN_S
from kvwatch.logs.statuses import UNANSWERED_STATUSES
from kvwatch.stats.life import AbsenceKind
from kvwatch.stats.lives import Lives

WINDOW_S: Final = 60
CLOSE_AFTER_S: Final = 20
CLOSE_GONE_AFTER_S: Final = 130  # without a deadline, each call to a dead worker takes a minute or two to fail
LEAP_S: Final = 86_400  # seconds that lie further apart have nothing to do with each other
_PAST_LEVEL: Final = BLOCKED_LEVEL  # milder symptoms are forgotten when they leave the window
MIN_CALM_S: Final = 20  # before an incident, for its baseline to count as measured
NEW_NORMAL_AFTER_S: Final = 1800  # from here on, slowness that has no culprit counts towards the baseline


class _Tracked(msgspec.Struct):
    """An open incident, with the episode that it was last seen as."""

    episode: Episode = msgspec.field(name="cause")
    incident: Incident
    earlier: IncidentTotals | None = None  # of its seconds that have left the window

    def is_over(self, now_s: int) -> bool:
        calm_s = CLOSE_GONE_AFTER_S if self.awaits_more() else CLOSE_AFTER_S
        return self.episode.last_s < now_s - calm_s

    def awaits_more(self) -> bool:
        """Whether its culprit is still gone, so that more calls to it may yet fail."""
        evidence = self.incident.cause_evidence
        return evidence is not None and evidence.kind is Sign.LOG_ENDED

    def stands_without(self, episodes: list[Episode]) -> bool:
        """Whether it ends where it was last seen, rather than being withdrawn, now that no episode continues it.

        Seconds that have left the window cannot be judged again. A rise that names nobody is never withdrawn.
        """
        return self.earlier is not None or not (self.episode.party or any(map(self.episode.near, episodes)))


class Judge(msgspec.Struct):
    """Takes whole seconds in order, and tells what becomes of incidents. Its fields are its saved state."""

    complete_s: int = 0  # every second before this one has been given
    window: list[Second] = []
    history: list[CalmBlock] = []
    tracked: list[_Tracked] = []
    past: list[Second] = []  # the seconds just before the window, since an incident can reach back to them
    workers_of_clients: dict[str, str] = {}  # the last that each client is known to have called

    @property
    def open(self) -> list[Incident]:
        return [each.incident for each in self.tracked]

    def feed(self, seconds: Iterable[Second], resources: ResourceHistory) -> list[Incident]:
        """`seconds` are whole, in order, and from `complete_s` on. Like the next two, it returns those that closed."""
        closed = []
        for second in seconds:
            closed += self.advance(second.at_s, resources)
            self.window.append(self._with_absent_workers(second, resources.lives))
            closed += self.advance(second.at_s + 1, resources)
        return closed

    def advance(self, complete_s: int, resources: ResourceHistory) -> list[Incident]:
        closed = []
        if complete_s - self.complete_s > LEAP_S and (self.window or self.tracked):
            closed += self.finish(resources)
            self.window, self.past = [], []  # a lone record dated 1970 must not count towards the baseline
        for now_s in range(self.complete_s - self.complete_s % BLOCK_S + BLOCK_S, complete_s + 1, BLOCK_S):
            if not self.window and not self.tracked:
                break
            closed += self._review(now_s, resources, final=False)
            self._retire(now_s + BLOCK_S - WINDOW_S)
        self.complete_s = max(self.complete_s, complete_s)
        return closed

    def finish(self, resources: ResourceHistory) -> list[Incident]:
        """Judges the window as it is, and closes everything."""
        return self._review(self.complete_s, resources, final=True)

    def foresee(self, seconds: list[Second], now_s: int, resources: ResourceHistory) -> list[Incident]:
        """The incidents as they would close with these further seconds, which may be incomplete. It changes nothing."""
        trial = replace(self, tracked=list(self.tracked), workers_of_clients=dict(self.workers_of_clients))
        seconds = [trial._with_absent_workers(second, resources.lives) for second in seconds]
        trial.window = [replace(second, named=list(second.named)) for second in self.window + seconds]
        return trial._review(now_s, resources, final=True)

    def rewind(self) -> None:
        """After `finish`, accepts earlier seconds again. The baseline stays."""
        if sum(second.requests for second in self.window) >= MIN_COUNT:
            self._retire(self.complete_s)
        self.complete_s, self.window, self.past = 0, [], []

    def _with_absent_workers(self, second: Second, lives: Lives) -> Second:
        """From 0.9 on, a client does not log whom it failed to reach. If its own worker was away, it was that."""
        known = self.workers_of_clients
        for client, load in second.loads.items():
            if load.is_client and load.worker and (client in known or len(known) < MAX_PODS):
                known[client] = load.worker
        symptoms, moments = dict(second.symptoms), dict(second.moments)
        for symptom in second.symptoms:
            if symptom.status in UNANSWERED_STATUSES and not (symptom.suspects or symptom.entry):
                worker = known.get(symptom.client, "")
                absence = lives.absence(worker, second.at_s - CALM_S, second.at_s + 1, second.at_s)
                if absence is not None and absence.kind is not AbsenceKind.LATE:
                    findings = tuple(kind for kind in symptom.findings if kind != UNCERTAIN)
                    named = symptom._replace(suspects=(worker,), phase=ENTRY_RPC, findings=findings)
                    add(symptoms, named, symptoms.pop(symptom))
                    add(moments, named, moments.pop(symptom))
        return replace(second, symptoms=symptoms, moments=moments)

    def _review(self, now_s: int, resources: ResourceHistory, final: bool) -> list[Incident]:
        closed: list[Incident] = []
        while True:
            baseline = Baseline(self.history, self.window)
            episodes = find_episodes(self.window, baseline, resources.lives, now_s)
            episodes = [episode for episode in episodes if not self._is_fragment(episode)]
            pairs, lost = self._match(episodes)
            waiting = [each for each in lost if each.awaits_more()]
            lost = [each for each in lost if each not in waiting]
            ended = [each for each in lost if each.stands_without(episodes)]
            if not ended:
                break
            closed += self._close(ended)
        self.tracked = waiting + [
            self._follow(each, known, episodes, baseline, now_s, resources) for each, known in pairs
        ]
        return closed + self._close([each for each in self.tracked if final or each.is_over(now_s)])

    def _is_fragment(self, episode: Episode) -> bool:
        """The window's edge can cut a few requests off a long incident, too few to be recognised as its own."""
        lasting = [each.episode for each in self.tracked if each.episode.party and each.earlier is not None]
        return episode.basis is Basis.THIN and any(
            each.covers(episode.first_s) and each.covers(episode.last_s) for each in lasting
        )

    def _match(self, episodes: list[Episode]) -> tuple[list[tuple[Episode, _Tracked | None]], list[_Tracked]]:
        """Pairs each episode with the incident that it continues. Also gives the incidents that none continues."""

        def continues(episode: Episode, each: _Tracked) -> bool:
            return each.episode.subject == episode.subject and (each.episode.near(episode) or each.awaits_more())

        def revises(episode: Episode, each: _Tracked) -> bool:
            is_of_losses = Basis.LOST in (episode.basis, each.episode.basis)
            return each.earlier is None and each.episode.near(episode) and not is_of_losses

        return paired(episodes, self.tracked, continues, revises)

    def _follow(
        self,
        episode: Episode,
        known: _Tracked | None,
        episodes: list[Episode],
        baseline: Baseline,
        now_s: int,
        resources: ResourceHistory,
    ) -> _Tracked:
        """Counts the episode afresh over the window, on top of what its incident has from earlier seconds."""
        others = [other for other in episodes if other is not episode]
        earlier, uncounted_from_s = None, episode.first_s
        if known is not None and known.earlier is not None:
            earlier, uncounted_from_s = known.earlier, known.episode.last_s + 1
            last_s = max(episode.last_s, known.episode.last_s)
            episode = episode._replace(level=earlier.level, first_s=known.episode.first_s, last_s=last_s)
        else:
            if known is not None and known.awaits_more() and known.episode.party == episode.party:
                episode = episode._replace(first_s=min(episode.first_s, known.episode.first_s))
            level = widest_level(self.window, episode, others, baseline)
            reaches_back = bool(self.past) and episode.first_s <= self.past[-1].at_s
            episode = episode._replace(level=max(level, _PAST_LEVEL) if reaches_back else level)
        usual_share = baseline.usual(episode.level).share
        earlier = copy.deepcopy(earlier)
        if uncounted := [second for second in self.past if uncounted_from_s <= second.at_s <= episode.last_s]:
            earlier = earlier or IncidentTotals(episode.level)
            earlier.count(uncounted, episode, others, usual_share)
        totals = copy.deepcopy(earlier) or IncidentTotals(episode.level)
        totals.count(self.window, episode, others, usual_share)

        key = known.incident.key if known else _key_of(episode)
        changes = resources.changes(episode.party, episode.first_s * SECOND_US, (episode.last_s + 1) * SECOND_US)
        incident = incident_of(key, episode, totals, changes)
        before = known.incident if known and known.earlier else None
        return _Tracked(episode, self._explained(incident, before, episode, totals, resources.lives, now_s), earlier)

    def _explained(
        self,
        incident: Incident,
        before: Incident | None,
        episode: Episode,
        totals: IncidentTotals,
        lives: Lives,
        now_s: int,
    ) -> Incident:
        """Adds the cause and its circumstances. `before` has what the seconds that have left the window showed."""
        held, load = self.past + self.window, before.load if before else None
        load = load if load is not None and load.rose else load_shift(held, episode) or load
        filled_s = filling_s(lives, incident.culprit or "", episode.first_s, episode.last_s + 1)
        # The records of resource.log that showed the cause may have been forgotten since.
        known_cause = (before.cause, before.cause_evidence) if before else (None, None)
        cause, evidence = explain(episode, totals, lives, now_s, filled_s is not None, load) or known_cause
        wrote = before.writers if before else []
        if incident.culprit and cause is Cause.MEMORY and not wrote:
            wrote = writers(held, incident.culprit, *(filled_s or (episode.first_s - WINDOW_S, episode.last_s)))
        calm = [second for second in self.window if second.at_s < episode.first_s and not second.in_incident]
        has_baseline = before.has_baseline if before else len(self.history) * BLOCK_S + len(calm) >= MIN_CALM_S
        return replace(
            incident, cause=cause, cause_evidence=evidence, has_baseline=has_baseline, load=load, writers=wrote
        )

    def _close(self, ended: list[_Tracked]) -> list[Incident]:
        """Takes their requests out of the window, so that nothing is found twice."""
        self.tracked = [each for each in self.tracked if each not in ended]
        for second in self.window:
            closed = [each.episode for each in ended if each.episode.covers(second.at_s)]
            if closed:
                going_on = [each.episode for each in self.tracked if each.episode.covers(second.at_s)]
                second.in_incident = True
                second.named += [episode.party[0] for episode in closed if len(episode.party) == 1]
                second.symptoms = {
                    symptom: count for symptom, count in second.symptoms.items() if outlasts(symptom, closed, going_on)
                }
        return [replace(each.incident, open=False) for each in ended]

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
        self.past += [_for_the_past(second) for second in leaving]
        self.past = [second for second in self.past if second.at_s >= before_s - MAX_LEAD_IN_S]
        del self.window[: len(leaving)]


def _key_of(episode: Episode) -> str:
    return hashlib.sha256(repr((episode.first_s, episode.party)).encode()).hexdigest()[:16]


def _for_the_past(second: Second) -> Second:
    symptoms = {symptom: count for symptom, count in second.symptoms.items() if symptom.level >= _PAST_LEVEL}
    return Second(second.at_s, second.requests, symptoms=symptoms, loads=second.loads)
