"""How many whole traces one agent may ship. Pure."""

from typing import Final

from kvwatch.cluster.protocol import SMALL_CLUSTER
from kvwatch.diagnose.request import Request
from kvwatch.store.rate_limit import REQUESTS_PER_S, RateLimit

CLUSTER_TRACES_PER_S: Final = SMALL_CLUSTER * REQUESTS_PER_S
ANNOUNCING_AGENTS: Final = 64  # in one round
_BURST_S: Final = 100
_SAVED_TURNS: Final = 2
_SIZE_EXPIRY_S: Final = 600


class ClusterShare:
    """An agent's part of what the whole cluster may announce.

    Every agent reads every announcement. So that this does not cost the square of the cluster, the agents share a
    fixed number of traces a second, and a fixed number of turns: rounds in which one of them announces anything.
    An agent that has been quiet always has a turn left, so a rare slow request is still shipped whole.
    """

    def __init__(self) -> None:
        self._agents = 1
        self._told_s = 0.0
        self._round_began_s = 0.0
        self._traces = 0.0
        self._turns = 0.0
        self._has_turn = False

    def note_size(self, agents: int, now_s: float) -> None:
        """Takes the number of agents, as a joiner has told it."""
        if self._agents <= SMALL_CLUSTER:
            self._traces, self._turns = _BURST_S * CLUSTER_TRACES_PER_S / agents, _SAVED_TURNS
        self._agents, self._told_s = agents, now_s

    def begin_round(self, now_s: float) -> None:
        if now_s - self._told_s > _SIZE_EXPIRY_S:
            self._agents = 1
        per_s = CLUSTER_TRACES_PER_S / self._agents
        self._traces = min(_BURST_S * per_s, self._traces + (now_s - self._round_began_s) * per_s)
        self._turns = min(_SAVED_TURNS, self._turns + ANNOUNCING_AGENTS / self._agents)
        self._round_began_s, self._has_turn = now_s, False

    def choose(self, requests: list[Request]) -> list[Request]:
        """Those that may be shipped. If that is not all, they are the slowest and a sample of the rest."""
        if self._agents <= SMALL_CLUSTER:
            return requests
        if not requests or self._traces < 1 or not self._take_turn(1):
            return []
        chosen = RateLimit(int(self._traces), 0).choose(requests, 0)
        self._traces -= len(chosen)
        return chosen

    def room_for_extras(self, wanted: int) -> int:
        """How many traces that are not slow may be shipped too. They never take the last turn, or the last room."""
        if self._agents <= SMALL_CLUSTER:
            return wanted
        room = min(wanted, int(self._traces / 2))
        if not room or not self._take_turn(_SAVED_TURNS):
            return 0
        self._traces -= room
        return room

    def _take_turn(self, needed: int) -> bool:
        if not self._has_turn and self._turns >= needed:
            self._turns, self._has_turn = self._turns - 1, True
        return self._has_turn
