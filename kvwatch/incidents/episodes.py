"""An episode: a stretch of trouble, as one window of seconds shows it."""

from typing import Final, NamedTuple

from kvwatch.incidents.significance import CALM_S
from kvwatch.incidents.symptoms import Symptom
from kvwatch.incidents.verdict import Basis, Party, waited_on

_AFTERMATH_S: Final = 2


class Episode(NamedTuple):
    """The detector follows an episode from window to window, and makes an incident of it.

    `party` is empty if nobody is named. Requests count from `level` up. Both `first_s` and `last_s` are included.
    """

    party: Party
    basis: Basis
    level: int
    first_s: int
    last_s: int

    def near(self, other: "Episode") -> bool:
        return self.first_s - other.last_s <= CALM_S and other.first_s - self.last_s <= CALM_S

    def is_like(self, other: "Episode") -> bool:
        """Whether the two are one incident if they are near each other."""
        return self.party == other.party and (self.basis is Basis.START_UP) == (other.basis is Basis.START_UP)

    def covers(self, at_s: int) -> bool:
        return self.first_s - _AFTERMATH_S <= at_s <= self.last_s + _AFTERMATH_S

    def touches(self, symptom: Symptom) -> bool:
        """Whether the episode explains a symptom. It does for all that entered at its culprit, too."""
        return not self.party or waited_on(self.party, symptom.suspects) or self.party == (symptom.entry,)


class SymptomRow(NamedTuple):
    """The requests of one second that have the same symptom."""

    at: int  # an index into the window
    symptom: Symptom
    requests: int
    moments: int
