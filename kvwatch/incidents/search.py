"""Finds the episodes in one window of seconds, and whom each names. docs/naming-a-node.md explains the method.

The party with the most evidence is named, its requests are set aside, and the search begins again. What is then left
over the usual is an episode that names nobody.
"""

from collections import Counter
from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Final

from kvwatch.changes.of_workers import filling_s
from kvwatch.incidents.baseline import Baseline
from kvwatch.incidents.cases import best_case
from kvwatch.incidents.episodes import NOBODY, Basis, Episode, Party
from kvwatch.incidents.evidence import MANY, MIN_COUNT, MOST, STRICT_EVIDENCE, Stretch, above_usual, densest
from kvwatch.incidents.seconds import Second
from kvwatch.incidents.symptoms import BLOCKED_LEVEL, FAILED, VALUE_LOST, Place
from kvwatch.incidents.trouble import MAX_LEAD_IN_S, Hit, Trouble
from kvwatch.logs.statuses import STATUS_OUT_OF_MEMORY
from kvwatch.stats.lives import Lives

_MAX_EPISODES: Final = 16


def find_episodes(window: Sequence[Second], baseline: Baseline, lives: Lives, now_s: int) -> list[Episode]:
    """`now_s` is a time up to which the logs have been read."""
    trouble, found = Trouble(window, baseline, lives, now_s), []
    for find in (_lost_values, best_case, _one_of_two, best_case, _out_of_memory, _failed_transfers, _rise):
        for _ in range(_MAX_EPISODES):
            if not trouble.hits or (episode := find(trouble)) is None:
                break
            if episode.subject == NOBODY and trouble.excuse_start_up(episode):
                continue
            if not _is_start_up(trouble, episode):
                found.append(episode)
            trouble.set_aside(episode)
    found = _joined(_with_missed(found, lives, now_s))
    return [episode for episode in found if not _is_side_effect(episode, found)]


def _is_side_effect(episode: Episode, found: list[Episode]) -> bool:
    """While a worker is away, the others retry their calls to it, and the lines often show that as their own time."""
    return episode.subject == NOBODY and any(
        each.basis is Basis.SILENCE and each.covers(episode.first_s) and each.covers(episode.last_s) for each in found
    )


def _with_missed(found: list[Episode], lives: Lives, now_s: int) -> list[Episode]:
    """A worker that is overdue is an incident, even if nobody calls it."""
    for pod, absence in lives.missed():
        first_s, last_s = int(absence.start_s), min(now_s - 1, int(absence.missed_s))
        own = [each for each in found if each.party == (pod,) and each.last_s >= first_s]
        if own or last_s >= max(first_s, now_s - MAX_LEAD_IN_S):
            first_s = min([each.first_s for each in own], default=first_s)
            last_s = max([last_s, *[each.last_s for each in own]])
            found = [each for each in found if each not in own]
            found.append(Episode((pod,), Basis.SILENCE, BLOCKED_LEVEL, first_s, last_s))
    return found


def _joined(episodes: list[Episode]) -> list[Episode]:
    joined: list[Episode] = []
    for episode in episodes:
        for known in [each for each in joined if each.subject == episode.subject and each.near(episode)]:
            joined.remove(known)
            episode = known._replace(
                first_s=min(known.first_s, episode.first_s), last_s=max(known.last_s, episode.last_s)
            )
        joined.append(episode)
    return joined


def _is_start_up(trouble: Trouble, episode: Episode) -> bool:
    """The first requests of a cluster set up connections and touch fresh memory. Failures are never excused."""
    if episode.basis is Basis.SILENCE or not trouble.lives.is_start_up(episode.first_s, episode.last_s):
        return False
    return not any(hit.symptom.level == FAILED for hit in trouble.during(episode))


def _lost_values(trouble: Trouble) -> Episode | None:
    """Reads go on failing after a worker is back. Their lines do not say which worker held the values."""
    lost = [hit for hit in trouble.hits if VALUE_LOST in hit.symptom.findings]
    if sum(hit.requests for hit in lost) < MIN_COUNT or trouble.lives.latest_end(trouble.times_s[lost[-1].at]) is None:
        return None
    return Episode((), Basis.LOST, FAILED, trouble.times_s[lost[0].at], trouble.times_s[lost[-1].at])


def _one_of_two(trouble: Trouble) -> Episode | None:
    """Two faults at once hide each other among few nodes. So it looks again, without the most suspected node."""
    rise = _rise(trouble)
    if rise is None or rise.basis is not Basis.ALIKE:
        return None
    suspected = Counter(node for hit in trouble.during(rise) for node in hit.symptom.suspects * hit.moments)
    rest = copy(trouble)
    rest.named = deepcopy(trouble.named)
    rest.set_aside(rise._replace(party=(max(sorted(suspected), key=suspected.__getitem__),)))
    found = best_case(rest)
    return found if found is not None and len(found.party) == 1 and len(rest.during(found)) >= MANY else None


def _out_of_memory(trouble: Trouble) -> Episode | None:
    """A worker that refuses calls for lack of memory says so itself, and needs no comparison with others."""
    refused = [hit for hit in trouble.hits if hit.symptom.status == STATUS_OUT_OF_MEMORY]
    for party in sorted({hit.symptom.suspects for hit in refused if len(hit.symptom.suspects) == 1}):
        own = [hit for hit in refused if hit.symptom.suspects == party]
        episode = _around(trouble, party, own)._replace(basis=Basis.NODE)
        is_full = filling_s(trouble.lives, party[0], episode.first_s, episode.last_s + 1) is not None
        if is_full or sum(hit.requests for hit in own) >= MIN_COUNT:
            return episode
    return None


def _failed_transfers(trouble: Trouble) -> Episode | None:
    """Two failed URMA writes are too few to compare, but the transport itself says that they failed."""
    broken = [hit for hit in trouble.hits if hit.symptom.broken_path]
    paths = {hit.symptom.broken_path for hit in broken}
    for target, senders in sorted(Counter(path[1] for path in paths).items()):
        others = {path for path in paths if target not in path}
        is_scattered = senders <= len({path[1] for path in others}) or any(path[::-1] in others for path in others)
        if senders >= 2 and not is_scattered:
            return _around(trouble, (target,), [hit for hit in broken if hit.symptom.broken_path[1] == target])
    link = tuple(sorted({node for path in paths for node in path}))
    is_one_link = len(link) == 2 and sum(hit.requests for hit in broken) >= MIN_COUNT
    return _around(trouble, link, broken) if is_one_link else None


def _rise(trouble: Trouble) -> Episode | None:
    """More slow and failed requests than usual, whoever they suspect."""
    rises, counts, moments = [], [0] * len(trouble.window), [0] * len(trouble.window)
    for level, band in trouble.bands():
        for hit in band:
            counts[hit.at] += hit.requests
            moments[hit.at] += hit.moments
        usual = trouble.baseline.usual(level)
        expected = [usual.share * second.requests for second in trouble.window]
        stretch = densest(trouble.times_s, counts, expected)
        if stretch is not None and stretch.sum(moments) >= MIN_COUNT:
            worth = min(stretch.sum(moments) / stretch.sum(counts), 1 / usual.dispersion)
            rises.append((worth * above_usual(stretch.sum(counts), stretch.sum(expected)), level, stretch))
    evidence, level, stretch = max(rises, default=(0, 0, Stretch(0, 0)))
    if evidence < STRICT_EVIDENCE:
        return None
    return _with_basis(trouble, trouble.episode((), Basis.THIN, level, stretch))


def _with_basis(trouble: Trouble, episode: Episode) -> Episode:
    """Says why a rise names nobody."""
    hits = [hit for hit in trouble.during(episode) if hit.symptom.level >= episode.level]
    total, suspected, inside = sum(hit.requests for hit in hits), Counter[str](), Counter[str]()
    are_direct = sum(2 * sum(second.callers.values()) - second.requests for second in trouble.window) < 0
    for hit in hits:
        suspected.update(dict.fromkeys(hit.symptom.suspects if hit.parties else (), hit.requests))
        # Quick direct reads name no worker. Where most requests are such, even a remainder phase stands out.
        if hit.parties and (hit.symptom.first_hand or (are_direct and hit.symptom.place is Place.INSIDE)):
            inside[hit.symptom.suspects[0]] += hit.requests
    if 2 * sum(hit.requests for hit in hits if not any(hit.shape)) >= total or not suspected:
        return episode._replace(basis=Basis.UNATTRIBUTED)
    leader = max(sorted(suspected), key=suspected.__getitem__)
    if suspected[leader] >= MOST * total and trouble.shares.weight(leader) > MOST:
        # In one worker's logs there is nobody to compare it with, but time that was measured inside it is its own.
        if inside[leader] >= MOST * total and not trouble.shares.is_called(leader):
            return episode._replace(party=(leader,), basis=Basis.NODE)
        return episode._replace(basis=Basis.NO_WITNESS)
    return episode._replace(basis=Basis.ALIKE if sum(hit.moments for hit in hits) >= MANY else Basis.THIN)


def _around(trouble: Trouble, party: Party, hits: list[Hit]) -> Episode:
    stretch = Stretch(min(hit.at for hit in hits), max(hit.at for hit in hits))
    basis = Basis.TRANSPORT if len(party) == 1 else Basis.LINK
    return trouble.episode(party, basis, min(hit.symptom.level for hit in hits), stretch)
