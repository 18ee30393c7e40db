"""How often a party would be a suspect if all were alike. That follows from its share of the calls."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Final, NamedTuple

from kvwatch.incidents.episodes import Party
from kvwatch.incidents.seconds import Second
from kvwatch.incidents.symptoms import LINK_LEFT_OUT, PEER_LEFT_OUT, Symptom

_ENOUGH_CALLS: Final = 5  # a second with fewer calls goes partly by the shares of the whole window


class Shape(NamedTuple):
    """Whom a request suspects, without the names."""

    workers: int
    client: bool


def shape_of(symptom: Symptom) -> Shape:
    """A call that got no answer may be the fault of either end."""
    client = symptom.client in symptom.suspects and symptom.client != symptom.entry
    left_out = LINK_LEFT_OUT in symptom.findings or PEER_LEFT_OUT in symptom.findings
    return Shape(len(symptom.link or symptom.suspects) - client + left_out, client)


class _Role:
    """The share of each party in one role, second by second.

    Nodes write their logs out at different moments. In a second that only one has written, that one has all the calls.
    """

    def __init__(self, seconds: Sequence[Mapping[str, int]], least: float = 0.0) -> None:
        self.totals: Counter[str] = Counter()
        for counts in seconds:
            self.totals.update(counts)
        self.least = least
        self._seconds = seconds
        self._sums = [sum(counts.values()) for counts in seconds]
        self._total = max(1, sum(self._sums))

    def overall(self, name: str) -> float:
        return max(self.least, self.totals[name] / self._total)

    def share(self, name: str, at: int, named: Collection[str]) -> float:
        """Among the parties that are not `named` already."""
        share = self._share(name, at)
        return share / max(share, 1 - sum(self._share(each, at) for each in named)) if named and share else share

    def _share(self, name: str, at: int) -> float:
        lacking = max(0, _ENOUGH_CALLS - self._sums[at])
        calls = self._seconds[at].get(name, 0) + lacking * self.totals[name] / self._total
        return max(self.least, calls / (self._sums[at] + lacking))


class Shares:
    """For the seconds of one window. `suspects` are those that its requests name."""

    def __init__(self, window: Sequence[Second], suspects: Iterable[str]) -> None:
        self._callers, self._sdk_callers, self._clients, self._callees = (
            _Role(list(map(attrgetter(role), window))) for role in ("callers", "sdk_callers", "clients", "callees")
        )
        self.callers = self._callers.totals.keys()
        self.clients = self._clients.totals.keys() - self._callers.totals.keys()
        self.workers = {*self._callers.totals, *self._callees.totals, *suspects} - self.clients
        # From 0.9 on, a quick call may not log its peer. Keys are spread by hash, so each worker has about its part.
        self._callees.least = 1 / max(1, len(self.workers) - (len(self._callers.totals) == 1))

    def weight(self, node: str) -> float:
        """A rough share, for choosing whom to test."""
        return max(role.overall(node) for role in (self._callers, self._callees, self._clients))

    def is_called(self, node: str) -> bool:
        """Whether other workers in these logs call it."""
        return node in self._callees.totals

    def chances(self, party: Party, at: int, shapes: Iterable[Shape], named: Collection[str]) -> list[float | None]:
        """For each shape, the chance that such a request suspects the party. None if it suspects none of its kind."""
        if len(party) == 2:
            chance = sum(
                (self._clients if one in self.clients else self._callers).share(one, at, named)
                * (1.0 if one in self.clients and len(self._callees.totals) else self._callees.share(other, at, named))
                for one, other in (party, party[::-1])
                if other not in self.clients
            )
            with_client = not self.clients.isdisjoint(party)
            return [min(1, chance or 1) if shape.client == with_client else None for shape in shapes]
        (node,) = party
        if node in self.clients:
            return [self._clients.share(node, at, named) if shape.client else None for shape in shapes]
        caller, callee = self._callers.share(node, at, named), self._callees.share(node, at, named)
        alone = [max(caller, callee), max(self._sdk_callers.share(node, at, named), callee)]
        return [
            None if not workers else alone[client] if workers == 1 else min(1, caller + (workers - 1) * callee)
            for workers, client in shapes
        ]
