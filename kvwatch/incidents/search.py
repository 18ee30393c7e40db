"""Finds the episodes in one window of seconds, and whom each names. docs/naming-a-node.md explains the method.

The party with the most evidence is named, its requests are set aside, and the search begins again. What is then left
over the usual is an episode that names nobody.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from heapq import nlargest
from math import inf, log, prod
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.phases import ENTRY_POOL_WAIT
from kvwatch.incidents.baseline import Baseline
from kvwatch.incidents.episodes import CALM_S, Basis, Episode, Party, waited_on
from kvwatch.incidents.evidence import MIN_FACTOR, Stretch, above_share, above_usual, densest
from kvwatch.incidents.seconds import Second
from kvwatch.incidents.shares import Shape, Shares, shape_of
from kvwatch.incidents.symptoms import (
    BLOCKED,
    BLOCKED_LEVEL,
    FAILED,
    LEVELS_MS,
    SEVERE_LEVEL,
    UNCERTAIN,
    Place,
    Symptom,
)
from kvwatch.stats.lives import AbsenceKind, Lives

MIN_COUNT: Final = 5
MAX_LEAD_IN_S: Final = 120  # how long before its end a request may have begun to wait

_NAMING_EVIDENCE: Final = 7
_STRICT_EVIDENCE: Final = 12  # for a rise that names nobody, mild slowness, a link, and a picked stretch
_MILD_BELOW: Final = LEVELS_MS.index(20)
_LEVELS: Final = (FAILED, *[LEVELS_MS.index(level_ms) for level_ms in (1000, 100, 50, 30, 20, 10, 5, 0)])
_MOST: Final = 0.8
_MANY: Final = 20
_CANDIDATES: Final = 6  # of each kind of party, at each level
_MAX_EPISODES: Final = 16


class _Hit(NamedTuple):
    """The requests of one second that have the same symptom. `parties` are those that it counts against."""

    at: int  # an index into the window
    symptom: Symptom
    requests: int
    moments: int
    shape: Shape
    parties: tuple[Party, ...]


class _Series(NamedTuple):
    """One party's figures at one level, second by second."""

    hits: list[float]  # the requests that suspect it
    moments: list[float]
    tries: list[float]  # the requests that could have
    fair: list[float]  # how many of those would, if all parties were alike
    peers: list[float]  # the hits that it would have at the others' rate
    usual: list[float]  # and at the usual rate


class _Case(NamedTuple):
    """A party that could be named. One whose own signs of life convict it goes first."""

    is_absent: bool
    evidence: float
    episode: Episode


def find_episodes(window: Sequence[Second], baseline: Baseline, lives: Lives, now_s: int) -> list[Episode]:
    """`now_s` is a time up to which the logs have been read."""
    search, found = _Search(window, baseline, lives, now_s), []
    for find in (search.best_case, search.one_of_two, search.best_case, search.failed_transfers, search.rise):
        for _ in range(_MAX_EPISODES):
            if not search.hits or (episode := find()) is None:
                break
            is_start_up = search.is_start_up(episode)
            search.set_aside(episode)
            found += [episode] * (not is_start_up)
    for pod, absence in lives.missed():  # a worker that is gone is an incident, even if nobody calls it
        first_s, last_s = int(absence.start_s), min(now_s - 1, int(absence.missed_s))
        own = [each for each in found if each.party == (pod,) and each.last_s >= first_s]
        if own or first_s <= last_s >= now_s - MAX_LEAD_IN_S:
            first_s, last_s = (
                min([each.first_s for each in own] or [first_s]),
                max([last_s, *[each.last_s for each in own]]),
            )
            found = [each for each in found if each not in own]
            found.append(Episode((pod,), Basis.SILENCE, BLOCKED_LEVEL, first_s, last_s))
    return _joined(found)


def _joined(episodes: list[Episode]) -> list[Episode]:
    joined: list[Episode] = []
    for episode in episodes:
        for known in [each for each in joined if each.party == episode.party and each.near(episode)]:
            joined.remove(known)
            episode = known._replace(
                first_s=min(known.first_s, episode.first_s), last_s=max(known.last_s, episode.last_s)
            )
        joined.append(episode)
    return joined


def _hits_of(window: Sequence[Second]) -> Iterator[_Hit]:
    # A pool fills up when its threads wait for a peer, and the few that do so cause the many that queue.
    severe = [each for second in window for each in second.symptoms if each.level >= _MILD_BELOW]
    held_up = {each.entry for each in severe if each.place is Place.UNANSWERED}
    for at, second in enumerate(window):
        for symptom, requests in second.symptoms.items():
            link, shape = symptom.link, shape_of(symptom)
            parties = (*[(node,) for node in link or symptom.suspects], *[link] * bool(link))
            is_blind = UNCERTAIN in symptom.findings and len(parties) == 1  # suspected only for want of lines
            if is_blind or (symptom.phase == ENTRY_POOL_WAIT and symptom.entry in held_up):
                shape, parties = Shape(0, False), ()
            yield _Hit(at, symptom, requests, second.moments[symptom], shape, parties)


class _Search:
    """The requests of one window that no episode explains yet."""

    def __init__(self, window: Sequence[Second], baseline: Baseline, lives: Lives, now_s: int) -> None:
        self.hits = list(_hits_of(window))
        self._window, self._baseline, self._lives, self._now_s = window, baseline, lives, now_s
        self._times_s = [second.at_s for second in window]
        self._named = [set(second.named) for second in window]
        self._shares = Shares(window, {node for hit in self.hits for node in hit.symptom.suspects})

    def set_aside(self, episode: Episode) -> None:
        covered = {at for at, at_s in enumerate(self._times_s) if episode.covers(at_s)}
        self.hits = [hit for hit in self.hits if hit.at not in covered or not episode.touches(hit.symptom)]
        for at in covered if len(episode.party) == 1 else ():
            self._named[at].update(episode.party)

    def is_start_up(self, episode: Episode) -> bool:
        """The first requests of a cluster set up connections and touch fresh memory. Failures are never excused."""
        if episode.basis is Basis.SILENCE or not self._lives.is_start_up(episode.first_s, episode.last_s):
            return False
        return not any(hit.symptom.level == FAILED for hit in self._during(episode))

    def best_case(self) -> Episode | None:
        cases: list[_Case] = []
        by_party: defaultdict[Party, list[_Hit]] = defaultdict(list)
        counts: Counter[Party] = Counter()
        shapes = [Counter[Shape]() for _ in self._window]
        for level, band in self._bands():
            for hit in band:
                shapes[hit.at][hit.shape] += hit.requests
                for party in hit.parties:
                    by_party[party].append(hit)
                    counts[party] += hit.requests
            nodes: dict[Party, float] = {
                party: count / self._shares.weight(party[0]) for party, count in counts.items() if len(party) == 1
            }
            links: dict[Party, float] = {
                party: count for party, count in counts.items() if len(party) == 2 and count >= MIN_COUNT
            }
            for party in [
                each for kind in (nodes, links) for each in nlargest(_CANDIDATES, sorted(kind), kind.__getitem__)
            ]:
                cases += self._cases(party, level, by_party, shapes)
        return max(cases).episode if cases else None

    def one_of_two(self) -> Episode | None:
        """Two faults at once hide each other among few nodes. So it looks again, without the most suspected node."""
        rise = self.rise()
        if rise is None or rise.basis is not Basis.ALIKE:
            return None
        suspected = Counter(node for hit in self._during(rise) for node in hit.symptom.suspects * hit.moments)
        rest = copy(self)
        rest._named = deepcopy(self._named)
        rest.set_aside(rise._replace(party=(max(sorted(suspected), key=suspected.__getitem__),)))
        found = rest.best_case()
        return found if found is not None and len(found.party) == 1 and len(rest._during(found)) >= _MANY else None

    def failed_transfers(self) -> Episode | None:
        """Two failed URMA writes are too few to compare, but the transport itself says that they failed."""
        broken = [hit for hit in self.hits if hit.symptom.broken_path]
        paths = {hit.symptom.broken_path for hit in broken}
        for target, senders in sorted(Counter(path[1] for path in paths).items()):
            others = {path for path in paths if target not in path}
            if (
                senders >= 2
                and senders > len({path[1] for path in others})
                and not any(path[::-1] in others for path in others)
            ):
                return self._around((target,), [hit for hit in broken if hit.symptom.broken_path[1] == target])
        link = tuple(sorted({node for path in paths for node in path}))
        return (
            self._around(link, broken) if len(link) == 2 and sum(hit.requests for hit in broken) >= MIN_COUNT else None
        )

    def rise(self) -> Episode | None:
        """More slow and failed requests than usual, whoever they suspect."""
        rises, counts, moments = [], [0] * len(self._window), [0] * len(self._window)
        for level, band in self._bands():
            for hit in band:
                counts[hit.at] += hit.requests
                moments[hit.at] += hit.moments
            usual = self._baseline.usual(level)
            expected = [usual.share * second.requests for second in self._window]
            stretch = densest(self._times_s, counts, expected)
            if stretch is not None and stretch.sum(moments) >= MIN_COUNT:
                worth = min(stretch.sum(moments) / stretch.sum(counts), 1 / usual.dispersion)
                rises.append((worth * above_usual(stretch.sum(counts), stretch.sum(expected)), level, stretch))
        evidence, level, stretch = max(rises, default=(0, 0, Stretch(0, 0)))
        return self._why_nobody(self._episode((), Basis.THIN, level, stretch)) if evidence >= _STRICT_EVIDENCE else None

    def _bands(self) -> Iterator[tuple[int, list[_Hit]]]:
        """From the highest level down: the hits that each adds to those above it."""
        for above, level in zip((FAILED + 1, *_LEVELS), _LEVELS, strict=False):
            if band := [hit for hit in self.hits if level <= hit.symptom.level < above]:
                yield level, band

    def _cases(
        self, party: Party, level: int, by_party: dict[Party, list[_Hit]], shapes: list[Counter[Shape]]
    ) -> Iterator[_Case]:
        least = _MANY if level < _MILD_BELOW else MIN_FACTOR if level < BLOCKED_LEVEL else 1
        if sum(hit.moments for hit in by_party[party]) < least or self._is_as_usual(party, level, by_party[party]):
            return
        series = self._series(party, level, by_party[party], shapes)
        whole = densest(self._times_s, series.hits, series.usual)
        # This one finds a party's own part of a general slowdown. It is picked for looking bad, so it needs more.
        own = densest(self._times_s, series.hits, list(map(max, series.usual, series.peers)))
        is_apart = own is not None and (whole is None or whole.last - whole.first - (own.last - own.first) > MIN_COUNT)
        for stretch, is_picked in ((whole, False), (own if is_apart else None, True)):
            if stretch is None:
                continue
            count, moments, tries = (stretch.sum(each) for each in (series.hits, series.moments, series.tries))
            worth = moments / count  # one hiccup is one piece of evidence, however many it delays
            parties = len(self._shares.workers) ** len(party) / len(party)
            against_peers = worth * above_share(count, tries, stretch.sum(series.fair) / tries) - log(max(1, parties))
            against_usual = worth * above_usual(count, stretch.sum(series.usual))
            evidence = against_peers + (0.0 if is_picked else min(against_peers, against_usual))
            is_strict = is_picked or level < _MILD_BELOW or len(party) == 2
            episode = self._episode(party, Basis.NODE if len(party) == 1 else Basis.LINK, level, stretch)
            if level >= SEVERE_LEVEL and (absent := self._while_absent(episode, series, by_party[party])):
                yield absent
            elif (
                evidence >= (_STRICT_EVIDENCE if is_strict else _NAMING_EVIDENCE)
                and moments >= (_MANY if level < _MILD_BELOW else MIN_COUNT)
                and against_usual
                and self._stands_alone(party, stretch, by_party, count)
            ):
                yield _Case(False, against_peers, episode)

    def _is_as_usual(self, party: Party, level: int, own: list[_Hit]) -> bool:
        """A rough and quick look, which spares calm logs the test."""
        if level >= SEVERE_LEVEL or self._baseline.cold:
            return False
        hits, share = [0] * len(self._window), self._baseline.usual(level).share * prod(map(self._shares.weight, party))
        for hit in own:
            hits[hit.at] += hit.requests
        stretch = densest(self._times_s, hits, [share * second.requests for second in self._window])
        return stretch is None or stretch.sum(hits) < (_MANY if level < _MILD_BELOW else MIN_COUNT)

    def _series(self, party: Party, level: int, own: list[_Hit], shapes: list[Counter[Shape]]) -> _Series:
        series = _Series(*([0.0] * len(self._window) for _ in _Series._fields))
        hits, moments, tries, fair, peers, usual = series
        for hit in own:
            hits[hit.at] += hit.requests
            moments[hit.at] += hit.moments
        for at, counts in enumerate(shapes):
            chances = self._shares.chances(party, at, counts, self._named[at] - {*party}) if counts else []
            for count, chance in zip(counts.values(), chances, strict=True):
                if chance is not None:
                    tries[at] += count
                    fair[at] += count * chance
            tries[at] = max(tries[at], hits[at])
            peers[at] = (tries[at] - hits[at]) * fair[at] / (tries[at] - fair[at]) if tries[at] > fair[at] else hits[at]
        share = self._baseline.usual(level).share * sum(fair) / sum(tries)
        # A worker that is slow from the first line on must not pass for usual.
        if self._baseline.cold and self._shares.clients.isdisjoint(party):
            share = min(share, (sum(peers) + 1) / max(1, sum(second.requests for second in self._window)))
        usual[:] = [share * second.requests for second in self._window]
        return series

    def _while_absent(self, episode: Episode, series: _Series, own: list[_Hit]) -> _Case | None:
        """A caller that waits for a dead or frozen worker sends nothing else, so few requests show such a fault."""
        node, *other_end = episode.party
        absence = None if other_end else self._lives.absence(node, episode.first_s, episode.last_s + 1, self._now_s)
        if absence is None:
            return None
        is_late = absence.kind is AbsenceKind.LATE
        end_s = absence.end_s + (1 if is_late else CALM_S)  # after a new start, it refuses calls for a while
        own = [
            hit
            for hit in own
            if max(episode.first_s, absence.start_s - 1) <= self._times_s[hit.at] <= min(episode.last_s, end_s)
            and node in hit.symptom.suspects
        ]
        is_blocking = any(BLOCKED in hit.symptom.findings for hit in own)
        is_timely = episode.level == FAILED or absence.start_s >= episode.first_s - 2 * CALM_S
        if not is_blocking and (sum(hit.requests for hit in own) < MIN_FACTOR or not is_timely):
            return None
        stretch = Stretch(min(hit.at for hit in own), max(hit.at for hit in own))
        if 2 * stretch.sum(series.hits) < stretch.sum(series.tries):
            return None
        episode = self._episode(episode.party, Basis.SILENCE, episode.level, stretch)
        if not is_late and absence.end_s != inf:
            episode = episode._replace(last_s=max(episode.last_s, min(self._now_s - 1, int(absence.end_s))))
        return _Case(True, sum(hit.moments for hit in own), episode)

    def _stands_alone(self, party: Party, stretch: Stretch, by_party: dict[Party, list[_Hit]], count: float) -> bool:
        """Whether its requests tell it from the other end of a link, and a link from a fault of one end."""

        def during(each: Party) -> list[_Hit]:
            return [hit for hit in by_party.get(each, ()) if stretch.first <= hit.at <= stretch.last]

        if len(party) == 2:
            # Both ends accuse each other, and no third node either: a mild stall looks like links with a common end.
            others = [
                sum(
                    hit.requests for hit in during((end,)) if not {*party} <= {*hit.symptom.suspects, *hit.symptom.link}
                )
                for end in party
            ]
            witnesses = {node for second in self._window[stretch.first : stretch.last + 1] for node in second.callers}
            accusers = {each for hit in during(party) for each in (hit.symptom.entry, hit.symptom.client)}
            is_mutual = accusers >= {*party} & self._shares.callers
            return MIN_FACTOR * max(others) < count and is_mutual and not witnesses <= {*party}
        beside: Counter[str] = Counter()
        for hit in during(party):
            beside.update(dict.fromkeys({*hit.symptom.suspects, *hit.symptom.link} - {*party}, hit.requests))
        is_accused = any(party[0] in hit.symptom.suspects for hit in during(party))
        # Most of a client's calls go to one worker, so time between the two says little against the client.
        limit = count * (_MOST if self._shares.clients.isdisjoint(party) else 1 / MIN_FACTOR)
        return is_accused and all(
            shared < limit or self._shares.weight(node) > _MOST for node, shared in beside.items()
        )

    def _why_nobody(self, episode: Episode) -> Episode:
        hits = [hit for hit in self._during(episode) if hit.symptom.level >= episode.level]
        total, suspected, inside = sum(hit.requests for hit in hits), Counter[str](), Counter[str]()
        are_direct = sum(2 * sum(second.callers.values()) - second.requests for second in self._window) < 0
        for hit in hits:
            suspected.update(dict.fromkeys(hit.symptom.suspects if hit.parties else (), hit.requests))
            # Quick direct reads name no worker. Where most requests are such, even a remainder phase stands out.
            if hit.parties and (hit.symptom.first_hand or (are_direct and hit.symptom.place is Place.INSIDE)):
                inside[hit.symptom.suspects[0]] += hit.requests
        if 2 * sum(hit.requests for hit in hits if not any(hit.shape)) >= total or not suspected:
            return episode._replace(basis=Basis.UNATTRIBUTED)
        leader = max(sorted(suspected), key=suspected.__getitem__)
        if suspected[leader] >= _MOST * total and self._shares.weight(leader) > _MOST:
            # In one worker's logs there is nobody to compare it with, but time that was measured inside it is its own.
            is_own = inside[leader] >= _MOST * total and not self._shares.is_called(leader)
            return (
                episode._replace(party=(leader,), basis=Basis.NODE)
                if is_own
                else episode._replace(basis=Basis.NO_WITNESS)
            )
        return episode._replace(basis=Basis.ALIKE if sum(hit.moments for hit in hits) >= _MANY else Basis.THIN)

    def _during(self, episode: Episode) -> list[_Hit]:
        return [hit for hit in self.hits if episode.first_s <= self._times_s[hit.at] <= episode.last_s]

    def _around(self, party: Party, hits: list[_Hit]) -> Episode:
        stretch = Stretch(min(hit.at for hit in hits), max(hit.at for hit in hits))
        return self._episode(
            party, Basis.TRANSPORT if len(party) == 1 else Basis.LINK, min(hit.symptom.level for hit in hits), stretch
        )

    def _episode(self, party: Party, basis: Basis, level: int, stretch: Stretch) -> Episode:
        """A request is counted when it ends. If some took seconds, the episode began when they did."""
        began_s = [
            second.at_s - min(MAX_LEAD_IN_S, round(total_us / SECOND_US))
            for second in self._window[stretch.first : stretch.last + 1]
            for (_, total_us, _), suspects in second.examples
            if total_us >= SECOND_US and (not party or waited_on(party, suspects))
        ]
        return Episode(party, basis, level, min([self._times_s[stretch.first], *began_s]), self._times_s[stretch.last])
