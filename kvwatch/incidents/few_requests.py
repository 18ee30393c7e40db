"""Names a party when a fault leaves too few slow requests for the tests in `verdict`.

Callers that wait for a dead or frozen worker send nothing else meanwhile, and packet loss delays one call in many.
So each rule here asks for fewer requests, and for another kind of evidence in their place:

- The suspect's own resource.log shows that it was not running.
- Several workers each waited a second or more for the same one.
- Very long waits on the network all have the same end, or the same two ends.
- Transfers between the same two workers failed explicitly.
"""

from collections.abc import Iterator, Sequence
from typing import Final

from kvwatch.incidents.baseline import Baseline
from kvwatch.incidents.episodes import Episode, SymptomRow
from kvwatch.incidents.liveness import Liveness, Silence, SilenceKind
from kvwatch.incidents.seconds import Second, add, ranked
from kvwatch.incidents.significance import CALM_S, MIN_COUNT, MIN_FACTOR, chance_of_at_least, densest
from kvwatch.incidents.symptoms import BLOCKED, FAILED, LEVELS_MS, TIMED_OUT, Place
from kvwatch.incidents.verdict import EVERYWHERE, MIN_COVER, Basis, Party, waited_on

_LONG_SILENCE_S: Final = 2  # a worker that stops for this long makes requests fail or block; nothing milder counts
_SILENT_COVER: Final = 0.5  # lower than usual: calls also queue behind those that wait for the silent worker
_MIN_SILENT_SCORE: Final = 6.0  # a log likelihood ratio
_MAX_BLOCKED: Final = 12  # with more, the usual tests can decide
_HOT_SHARE: Final = 0.8  # of all calls; whoever is blocked is then most likely calling this node
_MIN_TRAFFIC: Final = 100  # requests, to tell how calls are spread
_RARE_LEVELS: Final = (LEVELS_MS.index(100), LEVELS_MS.index(200))  # TCP resends a lost packet after 200 ms
_RARE_COVER: Final = 0.75
_MAX_RARE_CHANCE: Final = 0.005
_MIN_SECONDS: Final = 3  # so that it is no single hiccup


class FewRequests:
    """The rules, on one window. Each takes the rows that are still unexplained, and gives an episode or None."""

    def __init__(self, seconds: Sequence[Second], baseline: Baseline, liveness: Liveness, now_s: int) -> None:
        self._baseline = baseline
        self._liveness = liveness
        self._now_s = now_s
        self._start_s = seconds[0].at_s
        self._requests = [0] * (seconds[-1].at_s - self._start_s + 1)
        self._visits: dict[str, int] = {}
        for second in seconds:
            self._requests[second.at_s - self._start_s] = second.requests
            for node, count in second.workers.items():
                add(self._visits, node, count)

    def find(self, rows: list[SymptomRow]) -> Episode | None:
        return (
            self._silent_worker(rows)
            or self._blocked_callers(rows)
            or self._rare_network_delays(rows)
            or self._broken_link(rows)
        )

    def _silent_worker(self, rows: list[SymptomRow]) -> Episode | None:
        for node in sorted({node for row in rows for node in row.symptom.suspects}):
            # Requests end when the worker runs again, or when they give up.
            silence = self._liveness.silence(node, self._start_s - 1, self._start_s + len(self._requests), self._now_s)
            if silence is not None and (episode := self._held_up_by(node, silence, rows)):
                return episode
        return None

    def _held_up_by(self, node: str, silence: Silence, rows: list[SymptomRow]) -> Episode | None:
        rows = [row for row in rows if silence.start_s - 1 <= self._start_s + row.at <= silence.end_s + 1]
        if silence.kind is SilenceKind.ENDED and any(self._outlives(node, silence, row) for row in rows):
            return None
        if silence.lost_s >= _LONG_SILENCE_S:
            for spell in _spells([row for row in rows if _is_stuck(row)]):
                own = [row for row in spell if node in row.symptom.suspects]
                enough = any(BLOCKED in row.symptom.findings for row in own) or _count(own) >= _MIN_SECONDS
                if enough and _touching(node, _during(spell, own)) >= _SILENT_COVER:
                    return self._episode((node,), Basis.SILENCE, own)
        if silence.kind is not SilenceKind.LATE:
            return None
        found = [
            (score, own)
            for score, own in self._own_rises(node, rows)
            if _touching(node, _during(rows, own)) >= MIN_COVER
        ]
        return self._episode((node,), Basis.SILENCE, max(found)[1]) if found else None

    def _outlives(self, node: str, silence: Silence, row: SymptomRow) -> bool:
        """Whether the worker wrote an access record long after its resource.log ended, which was then only cut off."""
        return (
            row.symptom.entry == node
            and not row.symptom.client
            and self._start_s + row.at > silence.start_s + 2 * CALM_S
        )

    def _own_rises(self, node: str, rows: list[SymptomRow]) -> Iterator[tuple[float, list[SymptomRow]]]:
        """For each level, the stretch in which the requests that suspect the node most exceed the baseline."""
        own = [row for row in rows if node in row.symptom.suspects]
        for level in {row.symptom.level for row in own}:
            counts = [0] * len(self._requests)
            for row in own:
                counts[row.at] += row.requests * (row.symptom.level >= level)
            share = self._baseline.usual(level).share
            rise = densest(counts, [share * requests for requests in self._requests], 0, len(counts) - 1)
            if rise is not None and rise.score >= _MIN_SILENT_SCORE and rise.observed >= MIN_FACTOR * rise.expected:
                within = [row for row in own if row.symptom.level >= level and rise.first <= row.at <= rise.last]
                if sum(row.moments for row in within) >= MIN_COUNT:
                    yield rise.score, within

    def _blocked_callers(self, rows: list[SymptomRow]) -> Episode | None:
        for spell in _spells([row for row in rows if BLOCKED in row.symptom.findings]):
            node = _most_suspected(spell)
            own = [row for row in spell if node in row.symptom.suspects]
            if not own or _count(spell) > _MAX_BLOCKED or _touching(node, spell) < _RARE_COVER:
                continue
            callers = {row.symptom.entry for row in own} - {node, ""}
            unanswered = all(row.symptom.place is Place.UNANSWERED for row in own)
            if len(callers) < (2 if unanswered and not self._liveness.knows(node) else 3):
                continue
            episode = self._episode((node,), Basis.BLOCKED, own)
            # A caller that was paused itself wakes up to find that its peer has not answered.
            paused = any(self._liveness.lost_s(each, episode.first_s - 1, episode.last_s + 1) >= 1 for each in callers)
            if not paused and not self._is_hot(node) and self._is_unusual(rows, own):
                return episode
        return None

    def _rare_network_delays(self, rows: list[SymptomRow]) -> Episode | None:
        for level in _RARE_LEVELS:
            for spell in _spells([row for row in rows if row.symptom.level >= level]):
                on_wire = [row for row in spell if row.symptom.place is Place.WIRE and len(row.symptom.suspects) == 2]
                if not on_wire:
                    continue
                party, fair_share = self._common_ends(on_wire)
                own = [row for row in on_wire if waited_on(party, row.symptom.suspects)]
                hits = sum(row.moments for row in own)
                misses = sum(row.moments for row in _during(spell, own) if not waited_on(party, row.symptom.suspects))
                if (
                    hits >= max(MIN_COUNT, _RARE_COVER * (hits + misses))
                    and len({row.at for row in own}) >= _MIN_SECONDS
                    and chance_of_at_least(hits, hits + misses, fair_share) <= _MAX_RARE_CHANCE
                    and self._is_unusual(rows, own)
                ):
                    return self._episode(party, Basis.NODE if len(party) == 1 else Basis.LINK, own)
        return None

    def _broken_link(self, rows: list[SymptomRow]) -> Episode | None:
        for spell in _spells([row for row in rows if row.symptom.broken_path and len(row.symptom.suspects) == 2]):
            links: dict[Party, int] = {}
            for row in spell:
                add(links, row.symptom.suspects, row.requests)
            link, count = ranked(links)[0]
            if count >= max(MIN_COUNT, _RARE_COVER * _count(spell)):
                return self._episode(link, Basis.LINK, [row for row in spell if row.symptom.suspects == link])
        return None

    def _common_ends(self, on_wire: list[SymptomRow]) -> tuple[Party, float]:
        """The most suspected node, or its link if one has nearly all. Also the share of calls that it has by chance."""
        node = _most_suspected(on_wire)
        links: dict[Party, int] = {}
        for row in on_wire:
            if node in row.symptom.suspects:
                add(links, row.symptom.suspects, row.moments)
        link, count = ranked(links)[0]
        if sum(links.values()) - count >= max(_MIN_SECONDS, count / MIN_FACTOR):
            return (node,), self._share(node)
        return link, self._share(link[0]) * self._share(link[1])

    def _is_hot(self, node: str) -> bool:
        return sum(self._requests) >= _MIN_TRAFFIC and self._share(node) >= _HOT_SHARE

    def _share(self, node: str) -> float:
        """Of the calls between two workers, the share that have this one at an end."""
        visits = self._visits.get(node, 0)
        if visits >= EVERYWHERE * sum(self._requests) or len(self._visits) <= 2:
            return 1.0
        # Quick calls may leave no line, so no node counts as less busy than the average.
        return min(1.0, 2 * max(visits / sum(self._visits.values()), 1 / len(self._visits)))

    def _is_unusual(self, rows: list[SymptomRow], own: list[SymptomRow]) -> bool:
        """Whether such slow requests are far rarer at other times. The baseline's median is too coarse for that."""
        level = min(row.symptom.level for row in own)
        during = sum(self._requests[min(row.at for row in own) : max(row.at for row in own) + 1])
        slow, requests = self._baseline.history_totals(level)
        slow += _count([row for row in rows if row.symptom.level >= level]) - _count(_during(rows, own))
        requests += sum(self._requests) - during
        return _count(own) * requests >= MIN_FACTOR * slow * during

    def _episode(self, party: Party, basis: Basis, own: list[SymptomRow]) -> Episode:
        times_s = [self._start_s + row.at for row in own]
        return Episode(party, basis, min(row.symptom.level for row in own), min(times_s), max(times_s))


def _is_stuck(row: SymptomRow) -> bool:
    symptom = row.symptom
    return (
        BLOCKED in symptom.findings
        or TIMED_OUT in symptom.findings
        or (symptom.level == FAILED and bool(symptom.suspects))
    )


def _count(rows: list[SymptomRow]) -> int:
    return sum(row.requests for row in rows)


def _spells(rows: list[SymptomRow]) -> list[list[SymptomRow]]:
    """Cuts the rows where they pause for longer than an incident may."""
    spells: list[list[SymptomRow]] = []
    for row in sorted(rows):
        if not spells or row.at - spells[-1][-1].at > CALM_S:
            spells.append([])
        spells[-1].append(row)
    return spells


def _during(rows: list[SymptomRow], own: list[SymptomRow]) -> list[SymptomRow]:
    """Those of `rows` that lie in the time of `own`, and are no milder."""
    first, last, level = min(row.at for row in own), max(row.at for row in own), min(row.symptom.level for row in own)
    return [row for row in rows if first <= row.at <= last and row.symptom.level >= level]


def _touching(node: str, rows: list[SymptomRow]) -> float:
    """The share of requests that suspect the node, or entered there."""
    return _count([row for row in rows if node in row.symptom.suspects or node == row.symptom.entry]) / _count(rows)


def _most_suspected(rows: list[SymptomRow]) -> str:
    counts: dict[str, int] = {}
    for row in rows:
        for node in row.symptom.suspects:
            add(counts, node, row.requests)
    return ranked(counts)[0][0] if counts else ""
