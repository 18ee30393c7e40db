"""Follows incidents through time. Live, offline and in a cluster, the same seconds give the same incidents.

Every ten seconds of log time the last minute is explained afresh, so an open incident's verdict can change
with the evidence; a closed one never does. Seconds that leave the window go into the evidence of the open
incidents that cover them, or else into the baseline. Memory is the window, the baseline and the open incidents.
"""

import copy
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Final, Literal, NamedTuple

import msgspec

from kvwatch.base.stamps import SECOND_US
from kvwatch.incidents.baseline import BLOCK_S, MAX_BLOCKS, Baseline, Block, blocks_of
from kvwatch.incidents.causes import Cause, explain
from kvwatch.incidents.evidence import Evidence, widest_level
from kvwatch.incidents.facts import Basis, ResourceChange
from kvwatch.incidents.incident import Incident
from kvwatch.incidents.timeline import Second

WINDOW_S: Final = 60
CLOSE_AFTER_S: Final = 20
NEW_NORMAL_AFTER_S: Final = 1800  # from here on, slowness that has no culprit counts towards the baseline

Quote = Callable[[Sequence[str], int, int], list[ResourceChange]]  # what moved on these pods between two times


class Change(NamedTuple):
    """`named` is an update that changed the suspects. A `withdrawn` incident was dissolved by more evidence."""

    kind: Literal["opened", "updated", "named", "closed", "withdrawn"]
    incident: Incident

    @property
    def event(self) -> str | None:
        """The name to log it under, if it is worth a line."""
        return None if self.kind == "updated" else f"incident_{self.kind}"


class _Open(msgspec.Struct):
    cause: Cause
    incident: Incident
    earlier: Evidence | None = None  # of its seconds that have left the window

    def stands_without(self, causes: list[Cause]) -> bool:
        """Whether it ends where it was last seen, rather than being withdrawn, now that no cause continues it.

        What has left the window cannot be revised, and a rise that accuses nobody did happen.
        """
        return self.earlier is not None or not (self.cause.party or any(map(self.cause.near, causes)))


class Detector(msgspec.Struct):
    """Its fields are its whole state, and are saved as they are."""

    complete_s: int = 0  # every second before this one has been given
    window: list[Second] = []
    history: list[Block] = []
    tracked: list[_Open] = []

    @property
    def open(self) -> list[Incident]:
        return [each.incident for each in self.tracked]

    def feed(self, seconds: Iterable[Second], quote: Quote) -> list[Change]:
        """`seconds` are whole, in order, and from `complete_s` on."""
        changes = []
        for second in seconds:
            changes += self.advance(second.at_s, quote)
            self.window.append(second)
            changes += self.advance(second.at_s + 1, quote)
        return changes

    def advance(self, complete_s: int, quote: Quote) -> list[Change]:
        changes = []
        for now_s in range(self.complete_s - self.complete_s % BLOCK_S + BLOCK_S, complete_s + 1, BLOCK_S):
            if not self.window and not self.tracked:
                break
            changes += self._review(now_s, now_s - CLOSE_AFTER_S, quote)
            self._retire(now_s + BLOCK_S - WINDOW_S)
        self.complete_s = max(self.complete_s, complete_s)
        return changes

    def finish(self, quote: Quote) -> list[Change]:
        """Judges the window as it is, and closes everything."""
        return self._review(self.complete_s, self.complete_s, quote)

    def rewind(self) -> None:
        """After `finish`, accepts earlier seconds again. The baseline stays."""
        self._retire(self.complete_s)
        self.complete_s = 0

    def _review(self, now_s: int, calm_since_s: int, quote: Quote) -> list[Change]:
        changes: list[Change] = []
        while True:
            baseline = Baseline(self.history, self.window)
            causes = explain(self.window, baseline, [each.cause for each in self.tracked])
            causes = [cause for cause in causes if not self._is_fragment(cause)]
            pairs, lost = self._match(causes)
            ended = [each for each in lost if each.stands_without(causes)]
            if not ended:
                break
            changes += self._close(ended)
        changes += [Change("withdrawn", msgspec.structs.replace(each.incident, open=False)) for each in lost]
        self.tracked = []
        for cause, known in pairs:
            current = self._follow(cause, known, causes, baseline, now_s, quote)
            self.tracked.append(current)
            if known is None:
                changes.append(Change("opened", current.incident))
            elif known.incident != current.incident:
                changes.append(Change("updated" if known.cause.party == cause.party else "named", current.incident))
        return changes + self._close([each for each in self.tracked if each.cause.last_s < calm_since_s])

    def _is_fragment(self, cause: Cause) -> bool:
        """The window's edge can cut a few requests off a long incident, too few to be recognised as its own."""
        lasting = [each.cause for each in self.tracked if each.cause.party and each.earlier is not None]
        return cause.basis is Basis.THIN and any(
            each.covers(cause.first_s) and each.covers(cause.last_s) for each in lasting
        )

    def _match(self, causes: list[Cause]) -> tuple[list[tuple[Cause, _Open | None]], list[_Open]]:
        """Pairs each cause with the incident that it continues. Also gives the incidents that none continues."""
        known: dict[Cause, _Open] = {}
        lost = list(self.tracked)
        for same_party in (True, False):
            for cause in causes:
                for each in lost:
                    fits = each.cause.party == cause.party if same_party else each.earlier is None
                    if fits and cause not in known and each.cause.near(cause):
                        known[cause] = each
                        lost.remove(each)
                        break
        return [(cause, known.get(cause)) for cause in causes], lost

    def _follow(
        self, cause: Cause, known: _Open | None, causes: list[Cause], baseline: Baseline, now_s: int, quote: Quote
    ) -> _Open:
        others = [other for other in causes if other is not cause]
        earlier = known.earlier if known else None
        if known is not None and earlier is not None:
            start_s, evidence = known.incident.start_us // SECOND_US, copy.deepcopy(earlier)
            cause = cause._replace(first_s=start_s, last_s=max(cause.last_s, known.cause.last_s))
        else:
            evidence = Evidence(widest_level(self.window, cause, others))
        cause = cause._replace(level=evidence.level)
        evidence.count(self.window, cause, others, baseline.normal(cause.level).share)
        key = (
            known.incident.key
            if known
            else hashlib.sha256(repr((now_s, cause.first_s, cause.party)).encode()).hexdigest()[:16]
        )
        moves = quote(cause.party, cause.first_s * SECOND_US, (cause.last_s + 1) * SECOND_US)
        return _Open(cause, evidence.incident(key, cause, moves), earlier)

    def _close(self, ended: list[_Open]) -> list[Change]:
        """Takes their requests out of the window, so that nothing is found twice."""
        self.tracked = [each for each in self.tracked if each not in ended]
        for second in self.window:
            closed = [each.cause for each in ended if each.cause.covers(second.at_s)]
            if closed:
                going_on = [each.cause for each in self.tracked if each.cause.covers(second.at_s)]
                second.spent = True
                second.named += [node for cause in closed for node in cause.party]
                second.marks = {
                    mark: count
                    for mark, count in second.marks.items()
                    if any(cause.touches(mark) for cause in going_on)
                    and not any(cause.party and cause.touches(mark) for cause in closed)
                }
        return [Change("closed", msgspec.structs.replace(each.incident, open=False)) for each in ended]

    def _retire(self, before_s: int) -> None:
        leaving = [second for second in self.window if second.at_s < before_s]
        baseline = Baseline(self.history, self.window) if self.tracked else None
        for each in self.tracked:
            cause = each.cause
            if baseline is not None and cause.first_s < before_s:
                others = [other.cause for other in self.tracked if other is not each]
                each.earlier = each.earlier or Evidence(cause.level)
                each.earlier.count(leaving, cause, others, baseline.normal(cause.level).share)
            for second in leaving:
                lasting = not cause.party and second.at_s - cause.first_s > NEW_NORMAL_AFTER_S
                second.spent |= cause.covers(second.at_s) and not lasting
        self.history = (self.history + blocks_of(leaving))[-MAX_BLOCKS:]
        del self.window[: len(leaving)]
