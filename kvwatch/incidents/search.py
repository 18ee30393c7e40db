"""Finds the episodes in a window of seconds: each rise of slow requests, and the party behind it if there is one.

Once a party is named, the requests that touched it are set aside and the rest is searched again. So two faults
at once give two episodes.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.incidents.baseline import P99_SHARE, Baseline
from kvwatch.incidents.episodes import Episode, SymptomRow
from kvwatch.incidents.failed_transfers import unreachable
from kvwatch.incidents.few_requests import FewRequests
from kvwatch.incidents.liveness import Liveness, SilenceKind
from kvwatch.incidents.seconds import Second, add, ranked
from kvwatch.incidents.significance import MIN_COUNT, MIN_FACTOR, MIN_SCORE, Rise, densest, likeliest, rises
from kvwatch.incidents.symptoms import FAILED, Place
from kvwatch.incidents.verdict import Basis, Party, StretchCounts, parties_at_fault, waited_on, why_nobody

MAX_ROUNDS: Final = 8
_NODES_FOLLOWED: Final = 3  # the most suspected at each level, whose own rises are looked for
MAX_LEAD_IN_S: Final = 120  # how long before its first request ended an episode can begin
_START_UP_S: Final = 10  # from the first request
_TAINTED_SHARE: Final = 0.3  # a node that is a culprit for more of a stretch than this is no witness in it


class _Candidate(NamedTuple):
    """A rise for which a party may be named."""

    rise: Rise
    level: int
    usual_share: float
    node: str = ""  # whose own rise it is; empty for a rise of all requests
    assumed: bool = False  # a rise only over what is assumed for want of a history


def find_episodes(
    seconds: Sequence[Second], baseline: Baseline, known: Sequence[Episode], liveness: Liveness, now_s: int
) -> list[Episode]:
    """`seconds` are in order, and span a minute or so. `known` is what was found the last time.

    `now_s` is a time up to which the logs have been read.
    """
    if not any(second.symptoms for second in seconds):
        return []
    search = _Search(seconds, baseline, liveness, now_s)
    for failures in unreachable(seconds):
        level = min(failure.level for failure in failures)
        search.accept(Episode((failures[0].target,), Basis.TRANSPORT, level, failures[0].at_s, failures[-1].at_s))
    for _ in range(MAX_ROUNDS):
        if not search.name_next(known) and not search.name_from_few_requests():
            break
    search.take_start_up()
    for _ in range(MAX_ROUNDS):
        if not search.take_unnamed():
            break
    return sorted(search.episodes, key=lambda episode: (episode.first_s, episode.party))


class _Search:
    """One window's search. Each episode that it accepts takes the rows that it explains out of the search."""

    def __init__(self, seconds: Sequence[Second], baseline: Baseline, liveness: Liveness, now_s: int) -> None:
        self.episodes: list[Episode] = []
        self._liveness = liveness
        self._now_s = now_s
        self._start_up_s = liveness.start_up(seconds[0].at_s, seconds[-1].at_s + 1)
        self._few_requests = FewRequests(seconds, baseline, liveness, now_s)
        self._seconds = seconds
        self._baseline = baseline
        self._start_s = seconds[0].at_s
        self._requests = [0] * (seconds[-1].at_s - self._start_s + 1)
        self._visits: dict[str, int] = {}
        self._rows: list[SymptomRow] = []
        self._set_aside: list[SymptomRow] = []
        for second in seconds:
            at = second.at_s - self._start_s
            self._requests[at] = second.requests
            self._rows += [
                SymptomRow(at, symptom, count, second.moments.get(symptom, 1))
                for symptom, count in second.symptoms.items()
            ]
            for node, count in (second.clients | second.workers).items():
                add(self._visits, node, count)
        self._rows.sort(key=lambda row: -row.symptom.level)

    def accept(self, episode: Episode) -> None:
        self._remove(episode)
        episode = self._with_lead_in(episode)
        for known in [each for each in self.episodes if each.is_like(episode) and each.near(episode)]:
            self.episodes.remove(known)
            episode = known._replace(
                first_s=min(known.first_s, episode.first_s), last_s=max(known.last_s, episode.last_s)
            )
        self.episodes.append(episode)

    def name_next(self, known: Sequence[Episode]) -> bool:
        """Takes the strongest rise that somebody can be named for. False if there is none."""
        candidates = sorted(self._candidates(), key=lambda each: (each.assumed, bool(each.node), -each.rise.score))
        for rise, level, share, node, assumed in candidates:
            stretch = self._stretch(rise, level, share, node)
            near = self._unnamed(rise, level).near
            picked = bool(node) or assumed
            standing = [] if picked else [episode.party for episode in filter(near, [*self.episodes, *known])]
            parties = parties_at_fault(stretch, picked or any(map(near, self.episodes)), standing)
            episodes = [self._at_silent_end(self._trimmed(party, parties, rise, level, share)) for party in parties]
            episodes = [episode for episode in episodes if not self._is_start_up(episode)]
            for episode in episodes:
                self.accept(episode)
            if episodes:
                return True
        return False

    def name_from_few_requests(self) -> bool:
        episode = self._few_requests.find(self._rows)
        if episode is None or self._is_start_up(episode):
            return False
        self.accept(self._at_silent_end(episode))
        return True

    def take_start_up(self) -> None:
        """In a cluster's first seconds, connections are made and memory is touched for the first time."""
        if self._start_up_s is None:
            return
        first, last = (int(at_s) - self._start_s for at_s in self._start_up_s)
        busy = [at for at, requests in enumerate(self._requests) if requests and first <= at <= last]
        found = []
        for level, _, totals in self._levels():
            if busy and level < FAILED:
                early = [count * (busy[0] <= at <= min(last, busy[0] + _START_UP_S)) for at, count in enumerate(totals)]
                share, dispersion = self._baseline.usual(level)
                found += [(rise, level) for rise in rises(early, self._expected(share), dispersion)]
        if found:
            episode = self._unnamed(*max(found))._replace(basis=Basis.START_UP)
            if self._is_start_up(episode):
                self.accept(episode)

    def take_unnamed(self) -> bool:
        """Takes the strongest rise that is left, and that nobody can be named for."""
        found = []
        for level, _, totals in self._levels():
            share, dispersion = self._baseline.usual(level)
            found += [(rise, level) for rise in rises(totals, self._expected(share), dispersion)]
        found = [(rise, level) for rise, level in found if level == FAILED or self._is_more_than_hiccups(rise, level)]
        if not found:
            return False
        rise, level = max(found)
        episode = self._unnamed(rise, level)
        if self._is_side_effect(rise, level):
            self._remove(episode)
        else:
            self.accept(episode._replace(basis=why_nobody(self._stretch(rise, level, 0, ""))))
        return True

    def _is_start_up(self, episode: Episode) -> bool:
        """Whether it is mere slowness in the cluster's first seconds, when nodes warm up at different speeds."""
        if (
            self._start_up_s is None
            or episode.first_s < self._start_up_s[0] - 1
            or episode.last_s > self._start_up_s[1]
        ):
            return False
        if any(self._was_silent(node, episode) for node in episode.party):
            return False
        rows = [row for row in self._rows if episode.first_s <= self._start_s + row.at <= episode.last_s]
        rows = [row for row in rows if row.symptom.level >= episode.level and episode.touches(row.symptom)]
        return 2 * sum(row.requests for row in rows if row.symptom.level == FAILED) < sum(row.requests for row in rows)

    def _at_silent_end(self, episode: Episode) -> Episode:
        """If one end of a slow link was not running, that end is named."""
        silent = [node for node in episode.party if len(episode.party) == 2 and self._was_silent(node, episode)]
        return episode._replace(party=(silent[0],), basis=Basis.SILENCE) if len(silent) == 1 else episode

    def _was_silent(self, node: str, episode: Episode) -> bool:
        silence = self._liveness.silence(node, episode.first_s, episode.last_s + 1, self._now_s)
        return silence is not None and silence.kind is SilenceKind.LATE

    def _with_lead_in(self, episode: Episode) -> Episode:
        """Requests count when they end. If some were blocked for seconds, the trouble began when they did."""
        began_s = [
            second.at_s - min(MAX_LEAD_IN_S, ceil(total_us / SECOND_US))
            for second in self._seconds
            if episode.first_s <= second.at_s <= episode.last_s
            for (level, total_us, _), suspects in second.examples
            if total_us >= SECOND_US and level >= episode.level
            if not episode.party or waited_on(episode.party, suspects)
        ]
        return episode._replace(first_s=max(0, min([episode.first_s, *began_s])))

    def _remove(self, episode: Episode) -> None:
        kept: list[SymptomRow] = []
        for row in self._rows:
            if not episode.covers(self._start_s + row.at) or not episode.touches(row.symptom):
                kept.append(row)
            elif episode.party:
                self._set_aside.append(row)
        self._rows = kept

    def _levels(self) -> Iterator[tuple[int, list[SymptomRow], list[int]]]:
        """From the top: each level in use, its own rows, and the counts per second at it and above."""
        totals = [0] * len(self._requests)
        for level, group in groupby(self._rows, key=lambda row: row.symptom.level):
            rows = list(group)
            for row in rows:
                totals[row.at] += row.requests
            yield level, rows, totals

    def _candidates(self) -> Iterator[_Candidate]:
        """A node's own rise can hide in a large cluster's usual tail, or inside a longer, general rise."""
        series: dict[str, list[int]] = {}
        for level, rows, totals in self._levels():
            for row in rows:
                for node in row.symptom.suspects:
                    if node not in series:
                        series[node] = [0] * len(totals)
                    series[node][row.at] += row.requests
            share, dispersion = self._baseline.usual(level)
            usual = self._expected(share)
            yield from (_Candidate(rise, level, share) for rise in rises(totals, usual, dispersion))
            if self._baseline.cold and share > P99_SHARE:  # a node can have been slower than its peers all along
                found = rises(totals, self._expected(P99_SHARE), dispersion)
                yield from (_Candidate(rise, level, P99_SHARE, assumed=True) for rise in found)
            for node, _ in ranked({node: sum(counts) for node, counts in series.items()})[:_NODES_FOLLOWED]:
                found = rises(series[node], self._fair((node,), series[node], totals, share), dispersion)
                yield from (_Candidate(rise, level, share, node) for rise in found)

    def _fair(self, party: Party, own: list[int], totals: list[int], share: float) -> list[float]:
        """How many slow requests a party would be in by chance, given the baseline and how the others fare."""
        seen = min(self._visits.get(node, 0) for node in party) / sum(self._requests)
        part = min(0.5, max(seen, 1 / max(1, len(self._visits))))  # quick calls may leave no line, hence the floor
        usual = self._expected(share)
        return [part * max(usual[at], (totals[at] - own[at]) / (1 - part)) for at in range(len(own))]

    def _expected(self, share: float) -> list[float]:
        return [share * requests for requests in self._requests]

    def _within(self, rows: list[SymptomRow], rise: Rise, level: int) -> list[SymptomRow]:
        return [row for row in rows if row.symptom.level >= level and rise.first <= row.at <= rise.last]

    def _stretch(self, rise: Rise, level: int, share: float, node: str) -> StretchCounts:
        requests = sum(self._requests[rise.first : rise.last + 1])
        rows = self._within(self._rows, rise, level)
        troubled = {row.at for row in rows if not node or node in row.symptom.suspects}
        stretch = StretchCounts(requests, share * requests, len(troubled))
        for row in rows:
            stretch.count(row.symptom, row.requests, row.moments)
        seconds = [second for second in self._seconds if rise.first <= second.at_s - self._start_s <= rise.last]
        named_s: dict[str, int] = {}
        for second in seconds:
            stretch.entries |= second.entries
            stretch.sdk_entries |= second.sdk_entries
            for visits, more in ((stretch.workers, second.workers), (stretch.clients, second.clients)):
                for party, count in more.items():
                    add(visits, party, count)
            for party in set(second.named).union(*(each.party for each in self.episodes if each.covers(second.at_s))):
                add(named_s, party, 1)
        stretch.named.update(party for party, count in named_s.items() if count > _TAINTED_SHARE * len(seconds))
        return stretch

    def _trimmed(self, party: Party, group: list[Party], rise: Rise, level: int, share: float) -> Episode:
        """Of the rise, the part in which this party stood out."""
        own, totals = [0] * len(self._requests), [0] * len(self._requests)
        for at, symptom, count, _ in self._within(self._rows, rise, level):
            if not any(waited_on(other, symptom.suspects) for other in group if other != party):
                totals[at] += count
                cut_off = party == (symptom.entry,) and symptom.place is Place.UNANSWERED
                own[at] += count * (cut_off or waited_on(party, symptom.suspects))
        span = densest(own, self._fair(party, own, own, share), rise.first, rise.last) or rise  # against the baseline
        span = likeliest(own, self._fair(party, own, totals, share), span.first, span.last, MIN_FACTOR) or span
        return self._unnamed(span, level)._replace(party=party, basis=Basis.NODE if len(party) == 1 else Basis.LINK)

    def _unnamed(self, rise: Rise, level: int) -> Episode:
        return Episode((), Basis.THIN, level, self._start_s + rise.first, self._start_s + rise.last)

    def _is_more_than_hiccups(self, rise: Rise, level: int) -> bool:
        moments = sum(row.moments for row in self._within(self._rows, rise, level))
        return moments >= MIN_COUNT and rise.score * moments / rise.observed >= MIN_SCORE

    def _is_side_effect(self, rise: Rise, level: int) -> bool:
        """A smaller rise that keeps to the time of a named one: requests that queued behind those."""
        rows = self._within(self._rows, rise, level)
        named = [episode for episode in self.episodes if episode.party]
        during = sum(row.requests for row in rows if any(episode.covers(self._start_s + row.at) for episode in named))
        explained = sum(row.requests for row in self._set_aside if row.symptom.level >= level)
        return during * 2 > rise.observed and rise.observed < explained
