"""The judge's test: whether far more requests suspect a party than its share of the calls, and than usual."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from heapq import nlargest
from math import inf, log, prod
from typing import Final, NamedTuple

from kvwatch.incidents.episodes import CALM_S, Basis, Episode, Party
from kvwatch.incidents.evidence import (
    MANY,
    MIN_COUNT,
    MIN_FACTOR,
    MOST,
    NAMING_EVIDENCE,
    STRICT_EVIDENCE,
    Stretch,
    above_share,
    above_usual,
    densest,
)
from kvwatch.incidents.shares import Shape
from kvwatch.incidents.symptoms import BLOCKED, BLOCKED_LEVEL, FAILED, SEVERE_LEVEL
from kvwatch.incidents.trouble import MILD_BELOW, Hit, Trouble
from kvwatch.stats.life import AbsenceKind

_CANDIDATES: Final = 6  # of each kind of party, at each level


class _Series(NamedTuple):
    """One party's figures at one level, second by second."""

    hits: list[float]  # the requests that suspect it
    moments: list[float]
    tries: list[float]  # the requests that could have
    fair: list[float]  # how many of those would, if all parties were alike
    peers: list[float]  # the hits that it would have at the others' rate
    usual: list[float]  # and at the usual rate


class _Case(NamedTuple):
    """A party that could be named. One whose own signs of life show that it was away goes first."""

    is_absent: bool
    evidence: float
    episode: Episode


def best_case(trouble: Trouble) -> Episode | None:
    """The party with the most evidence, at any level, if that is enough to name it."""
    cases: list[_Case] = []
    by_party: defaultdict[Party, list[Hit]] = defaultdict(list)
    counts: Counter[Party] = Counter()
    shapes = [Counter[Shape]() for _ in trouble.window]
    for level, band in trouble.bands():
        for hit in band:
            shapes[hit.at][hit.shape] += hit.requests
            for party in hit.parties:
                by_party[party].append(hit)
                counts[party] += hit.requests
        for party in _candidates(trouble, counts):
            cases += _cases(trouble, party, level, by_party, shapes)
    return max(cases).episode if cases else None


def _candidates(trouble: Trouble, counts: Mapping[Party, int]) -> list[Party]:
    nodes = [party for party in sorted(counts) if len(party) == 1]
    links = [party for party in sorted(counts) if len(party) == 2 and counts[party] >= MIN_COUNT]
    most_suspected = nlargest(_CANDIDATES, nodes, lambda node: counts[node] / trouble.shares.weight(node[0]))
    return most_suspected + nlargest(_CANDIDATES, links, counts.__getitem__)


def _cases(
    trouble: Trouble, party: Party, level: int, by_party: dict[Party, list[Hit]], shapes: list[Counter[Shape]]
) -> Iterator[_Case]:
    least = MANY if level < MILD_BELOW else MIN_FACTOR if level < BLOCKED_LEVEL else 1
    if sum(hit.moments for hit in by_party[party]) < least or _is_as_usual(trouble, party, level, by_party[party]):
        return
    series = _series(trouble, party, level, by_party[party], shapes)
    whole = densest(trouble.times_s, series.hits, series.usual)
    # This one finds a party's own part of a general slowdown. It is picked for looking bad, so it needs more.
    own = densest(trouble.times_s, series.hits, list(map(max, series.usual, series.peers)))
    is_apart = own is not None and (whole is None or whole.last - whole.first - (own.last - own.first) > MIN_COUNT)
    for stretch, is_picked in ((whole, False), (own if is_apart else None, True)):
        if stretch is None:
            continue
        count, moments, tries = (stretch.sum(each) for each in (series.hits, series.moments, series.tries))
        worth = moments / count  # one hiccup is one piece of evidence, however many it delays
        parties = len(trouble.shares.workers) ** len(party) / len(party)
        against_peers = worth * above_share(count, tries, stretch.sum(series.fair) / tries) - log(max(1, parties))
        against_usual = worth * above_usual(count, stretch.sum(series.usual))
        evidence = against_peers + (0.0 if is_picked else min(against_peers, against_usual))
        is_strict = is_picked or level < MILD_BELOW or len(party) == 2
        episode = trouble.episode(party, Basis.NODE if len(party) == 1 else Basis.LINK, level, stretch)
        if level >= SEVERE_LEVEL and (absent := _while_absent(trouble, episode, series, by_party[party])):
            yield absent
        elif (
            evidence >= (STRICT_EVIDENCE if is_strict else NAMING_EVIDENCE)
            and moments >= (MANY if level < MILD_BELOW else MIN_COUNT)
            and against_usual
            and _stands_alone(trouble, party, stretch, by_party, count)
        ):
            yield _Case(False, against_peers, episode)


def _is_as_usual(trouble: Trouble, party: Party, level: int, own: list[Hit]) -> bool:
    """A rough and quick look, which spares calm logs the test."""
    if level >= SEVERE_LEVEL or trouble.baseline.cold:
        return False
    hits, share = (
        [0] * len(trouble.window),
        trouble.baseline.usual(level).share * prod(map(trouble.shares.weight, party)),
    )
    for hit in own:
        hits[hit.at] += hit.requests
    stretch = densest(trouble.times_s, hits, [share * second.requests for second in trouble.window])
    return stretch is None or stretch.sum(hits) < (MANY if level < MILD_BELOW else MIN_COUNT)


def _series(trouble: Trouble, party: Party, level: int, own: list[Hit], shapes: list[Counter[Shape]]) -> _Series:
    series = _Series(*([0.0] * len(trouble.window) for _ in _Series._fields))
    hits, moments, tries, fair, peers, usual = series
    for hit in own:
        hits[hit.at] += hit.requests
        moments[hit.at] += hit.moments
    for at, counts in enumerate(shapes):
        chances = trouble.shares.chances(party, at, counts, trouble.named[at] - {*party}) if counts else []
        for count, chance in zip(counts.values(), chances, strict=True):
            if chance is not None:
                tries[at] += count
                fair[at] += count * chance
        tries[at] = max(tries[at], hits[at])
        peers[at] = (tries[at] - hits[at]) * fair[at] / (tries[at] - fair[at]) if tries[at] > fair[at] else hits[at]
    share = trouble.baseline.usual(level).share * sum(fair) / sum(tries)
    # A worker that is slow from the first line on must not pass for usual.
    if trouble.baseline.cold and trouble.shares.clients.isdisjoint(party):
        share = min(share, (sum(peers) + 1) / max(1, sum(second.requests for second in trouble.window)))
    usual[:] = [share * second.requests for second in trouble.window]
    return series


def _while_absent(trouble: Trouble, episode: Episode, series: _Series, own: list[Hit]) -> _Case | None:
    """A caller that waits for a dead or frozen worker sends nothing else, so few requests show such a fault."""
    node, *other_end = episode.party
    absence = None if other_end else trouble.lives.absence(node, episode.first_s, episode.last_s + 1, trouble.now_s)
    if absence is None:
        return None
    is_late = absence.kind is AbsenceKind.LATE
    end_s = absence.end_s + (1 if is_late else CALM_S)  # after a new start, it refuses calls for a while
    own = [
        hit
        for hit in own
        if max(episode.first_s, absence.start_s - 1) <= trouble.times_s[hit.at] <= min(episode.last_s, end_s)
        and node in hit.symptom.suspects
    ]
    is_blocking = any(BLOCKED in hit.symptom.findings for hit in own)
    is_timely = episode.level == FAILED or absence.start_s >= episode.first_s - 2 * CALM_S
    if not is_blocking and (sum(hit.requests for hit in own) < MIN_FACTOR or not is_timely):
        return None
    stretch = Stretch(min(hit.at for hit in own), max(hit.at for hit in own))
    if 2 * stretch.sum(series.hits) < stretch.sum(series.tries):
        return None
    episode = trouble.episode(episode.party, Basis.SILENCE, episode.level, stretch)
    if not is_late and absence.end_s != inf:
        episode = episode._replace(last_s=max(episode.last_s, min(trouble.now_s - 1, int(absence.end_s))))
    return _Case(True, sum(hit.moments for hit in own), episode)


def _stands_alone(
    trouble: Trouble, party: Party, stretch: Stretch, by_party: dict[Party, list[Hit]], count: float
) -> bool:
    """Whether its requests tell it from the other end of a link, and a link from a fault of one end."""

    def during(each: Party) -> list[Hit]:
        return [hit for hit in by_party.get(each, ()) if stretch.first <= hit.at <= stretch.last]

    if len(party) == 2:
        # Both ends suspect each other, and no third node either: a mild stall looks like links with a common end.
        others = [
            sum(hit.requests for hit in during((end,)) if not {*party} <= {*hit.symptom.suspects, *hit.symptom.link})
            for end in party
        ]
        witnesses = {node for second in trouble.window[stretch.first : stretch.last + 1] for node in second.callers}
        accusers = {each for hit in during(party) for each in (hit.symptom.entry, hit.symptom.client)}
        is_mutual = accusers >= {*party} & trouble.shares.callers
        return MIN_FACTOR * max(others) < count and is_mutual and not witnesses <= {*party}
    beside: Counter[str] = Counter()
    for hit in during(party):
        beside.update(dict.fromkeys({*hit.symptom.suspects, *hit.symptom.link} - {*party}, hit.requests))
    is_accused = any(party[0] in hit.symptom.suspects for hit in during(party))
    # Most of a client's calls go to one worker, so time between the two says little against the client.
    limit = count * (MOST if trouble.shares.clients.isdisjoint(party) else 1 / MIN_FACTOR)
    return is_accused and all(shared < limit or trouble.shares.weight(node) > MOST for node, shared in beside.items())
