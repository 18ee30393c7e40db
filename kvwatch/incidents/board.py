"""The incidents that a service has made known. Each keeps its key, and more requests never take a name back."""

from collections import deque
from collections.abc import Collection, Iterator
from typing import Final, Literal, NamedTuple

from msgspec.structs import replace

from kvwatch.base.stamps import SECOND_US
from kvwatch.incidents.episodes import CALM_S, NOBODY
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.pairing import paired

MAX_RECENT: Final = 100


class IncidentChange(NamedTuple):
    """News of an incident. `named` means that its suspects changed, and `withdrawn` that later evidence refuted it."""

    kind: Literal["opened", "updated", "named", "closed", "withdrawn"]
    incident: Incident

    @property
    def event(self) -> str | None:
        """The name to log it under, if it is worth a line."""
        return None if self.kind == "updated" else f"incident_{self.kind}"


def overlap(one: Incident, other: Incident) -> bool:
    return max(one.start_us, other.start_us) - min(one.end_us, other.end_us) <= CALM_S * SECOND_US


class Board:
    """Matches what the judge finds with what has been told before."""

    def __init__(self) -> None:
        self.open: dict[str, Incident] = {}  # by key
        self.recent: deque[Incident] = deque(maxlen=MAX_RECENT)

    def settle(self, closed: list[Incident], missed: Collection[str]) -> Iterator[IncidentChange]:
        """Takes the judge's last word on some incidents. That of a worker in `missed` stays open until it is back."""
        for incident, known in self._pairs(closed):
            yield from self._show(incident, known)
            if incident.culprit not in missed:
                yield self._close((known or incident).key)

    def show(
        self, current: list[Incident], settled_before_us: float, clocks_moved: bool = False
    ) -> Iterator[IncidentChange]:
        """Takes all that is open now. One that the judge no longer finds ends when its seconds are settled.

        If a clock has just turned out to be far off, such an incident was only that node's seconds in the wrong place.
        """
        pairs = self._pairs(current)
        for incident, known in pairs:
            yield from self._show(incident, known)
        for key in sorted(self.open.keys() - {(known or incident).key for incident, known in pairs}):
            if clocks_moved or not self.open[key].suspects:
                yield IncidentChange("withdrawn", replace(self.open.pop(key), open=False))
            elif self.open[key].end_us < settled_before_us:
                yield self._close(key)

    def _pairs(self, found: list[Incident]) -> list[tuple[Incident, Incident | None]]:
        def continues(incident: Incident, each: Incident) -> bool:
            return each.subject == incident.subject and overlap(each, incident)

        def names(incident: Incident, each: Incident) -> bool:
            return each.subject == NOBODY and bool(incident.suspects) and overlap(each, incident)

        return paired(found, self.open.values(), continues, names)[0]

    def _show(self, incident: Incident, known: Incident | None) -> Iterator[IncidentChange]:
        if known is not None and known.suspected_requests and incident.suspects and not incident.suspected_requests:
            # The judge has forgotten the requests, and knows only that the worker is still away.
            incident = replace(
                known, end_us=incident.end_us, cause=incident.cause, cause_evidence=incident.cause_evidence
            )
        key = (known or incident).key
        self.open[key] = incident = replace(incident, key=key, open=True)
        if known is None:
            yield IncidentChange("opened", incident)
        elif known != incident:
            yield IncidentChange("updated" if known.suspects == incident.suspects else "named", incident)

    def _close(self, key: str) -> IncidentChange:
        self.recent.append(replace(self.open.pop(key), open=False))
        return IncidentChange("closed", self.recent[-1])
