"""The slow and failed requests of one window of seconds, as the search for episodes takes them apart."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.phases import ENTRY_POOL_WAIT
from kvwatch.incidents.baseline import Baseline
from kvwatch.incidents.episodes import Basis, Episode, Party, waited_on
from kvwatch.incidents.evidence import Stretch
from kvwatch.incidents.seconds import Second
from kvwatch.incidents.shares import Shape, Shares, shape_of
from kvwatch.incidents.symptoms import FAILED, LEVELS_MS, UNCERTAIN, Place, Symptom
from kvwatch.stats.lives import Lives

MAX_LEAD_IN_S: Final = 120  # how long before its end a request may have begun to wait
MILD_BELOW: Final = LEVELS_MS.index(20)
_LEVELS: Final = (FAILED, *[LEVELS_MS.index(level_ms) for level_ms in (1000, 100, 50, 30, 20, 10, 5, 0)])


class Hit(NamedTuple):
    """The requests of one second that have the same symptom. `parties` are those that it counts against."""

    at: int  # an index into the window
    symptom: Symptom
    requests: int
    moments: int
    shape: Shape
    parties: tuple[Party, ...]


class Trouble:
    """The requests of one window that no episode explains yet."""

    def __init__(self, window: Sequence[Second], baseline: Baseline, lives: Lives, now_s: int) -> None:
        self.hits = list(_hits_of(window))
        self.window, self.baseline, self.lives, self.now_s = window, baseline, lives, now_s
        self.times_s = [second.at_s for second in window]
        self.named = [set(second.named) for second in window]
        self.shares = Shares(window, {node for hit in self.hits for node in hit.symptom.suspects})

    def set_aside(self, episode: Episode) -> None:
        covered = {at for at, at_s in enumerate(self.times_s) if episode.covers(at_s)}
        self.hits = [hit for hit in self.hits if hit.at not in covered or not episode.touches(hit.symptom)]
        for at in covered if len(episode.party) == 1 else ():
            self.named[at].update(episode.party)

    def excuse_start_up(self, episode: Episode) -> bool:
        """Drops the slow requests of the cluster's first seconds, if the episode begins with some."""
        first = list(takewhile(lambda at_s: self.lives.is_start_up(at_s, at_s), range(episode.first_s, episode.last_s)))
        hits = [hit for hit in self.hits if self.times_s[hit.at] not in first or hit.symptom.level == FAILED]
        has_some, self.hits = len(hits) < len(self.hits), hits
        return has_some

    def bands(self) -> Iterator[tuple[int, list[Hit]]]:
        """From the highest level down: the hits that each adds to those above it."""
        for above, level in zip((FAILED + 1, *_LEVELS), _LEVELS, strict=False):
            if band := [hit for hit in self.hits if level <= hit.symptom.level < above]:
                yield level, band

    def during(self, episode: Episode) -> list[Hit]:
        return [hit for hit in self.hits if episode.first_s <= self.times_s[hit.at] <= episode.last_s]

    def episode(self, party: Party, basis: Basis, level: int, stretch: Stretch) -> Episode:
        """A request is counted when it ends. If some took seconds, the episode began when they did."""
        began_s = [
            second.at_s - min(MAX_LEAD_IN_S, round(total_us / SECOND_US))
            for second in self.window[stretch.first : stretch.last + 1]
            for (_, total_us, _), suspects in second.examples
            if total_us >= SECOND_US and (not party or waited_on(party, suspects))
        ]
        return Episode(party, basis, level, min([self.times_s[stretch.first], *began_s]), self.times_s[stretch.last])


def _hits_of(window: Sequence[Second]) -> Iterator[Hit]:
    # A pool fills up when its threads wait for a peer, and the few that do so cause the many that queue.
    severe = [each for second in window for each in second.symptoms if each.level >= MILD_BELOW]
    waiting_for_peers = {each.entry for each in severe if each.place is Place.UNANSWERED}
    for at, second in enumerate(window):
        for symptom, requests in second.symptoms.items():
            link, shape = symptom.link, shape_of(symptom)
            parties = (*[(node,) for node in link], link) if link else tuple((node,) for node in symptom.suspects)
            is_blind = UNCERTAIN in symptom.findings and len(parties) == 1  # suspected only for want of lines
            if is_blind or (symptom.phase == ENTRY_POOL_WAIT and symptom.entry in waiting_for_peers):
                shape, parties = Shape(0, False), ()
            yield Hit(at, symptom, requests, second.moments[symptom], shape, parties)
