"""An episode: a stretch of trouble, as one window of seconds shows it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Final, NamedTuple

from kvwatch.incidents.symptoms import VALUE_LOST, Symptom

CALM_S: Final = 10  # trouble that pauses for longer than this is two incidents
_AFTERMATH_S: Final = 2

Party = tuple[str, ...]  # a node, or the two ends of a link


class Basis(StrEnum):
    """Why a party is named, or why none is. The values are public."""

    NODE = "node"
    LINK = "link"
    TRANSPORT = "transport"  # transfers to it failed
    SILENCE = "silence"  # its own signs of life show that it was not running
    ALIKE = "alike"  # no node stands out
    THIN = "thin"  # there are too few requests to compare
    NO_WITNESS = "no_witness"  # there is too little traffic that avoids the suspect
    UNATTRIBUTED = "unattributed"  # the requests have no suspects
    LOST = "lost"  # they read values that were lost with a worker
    # Only stored incidents have these.
    BLOCKED = "blocked"
    START_UP = "start_up"


Subject = tuple[Party, bool]
NOBODY: Final[Subject] = ((), False)


def subject_of(party: Sequence[str], basis: Basis) -> Subject:
    """What an incident is about. Lost values can be missed for long, and must not hide other trouble meanwhile."""
    return tuple(party), basis is Basis.LOST


def waited_on(party: Party, suspects: tuple[str, ...]) -> bool:
    """Whether a request with these suspects waited on the party."""
    return party[0] in suspects if len(party) == 1 else bool(party) and party == suspects


class Episode(NamedTuple):
    """The judge follows an episode from window to window, and makes an incident of it.

    `party` is empty if nobody is named. Requests count from `level` up. Both `first_s` and `last_s` are included.
    """

    party: Party
    basis: Basis
    level: int
    first_s: int
    last_s: int

    @property
    def subject(self) -> Subject:
        return subject_of(self.party, self.basis)

    def near(self, other: "Episode") -> bool:
        return self.first_s - other.last_s <= CALM_S and other.first_s - self.last_s <= CALM_S

    def covers(self, at_s: int) -> bool:
        return self.first_s - _AFTERMATH_S <= at_s <= self.last_s + _AFTERMATH_S

    def touches(self, symptom: Symptom) -> bool:
        """Whether the episode explains a symptom. A paused worker suspects its peers, so its own requests count too."""
        if self.basis is Basis.LOST:
            return VALUE_LOST in symptom.findings
        if len(self.party) == 2:
            return symptom.link == self.party
        return not self.party or self.party[0] in (*symptom.suspects, symptom.entry, symptom.client)


def outlasts(symptom: Symptom, closed: Sequence[Episode], going_on: Sequence[Episode]) -> bool:
    """Whether a request is left to be judged when some episodes of its second close. A lost value stays a loss."""
    wanted_by = [episode for episode in going_on if episode.touches(symptom)]
    if any(episode.basis is Basis.LOST for episode in wanted_by):
        return True
    is_taken = any(episode.subject != NOBODY and episode.touches(symptom) for episode in closed)
    return not is_taken and (bool(wanted_by) or all(episode.basis is Basis.LOST for episode in closed))
