"""Who is in the cluster, and how far each member has come. Pure."""

from collections.abc import Iterable
from typing import Final, Literal

import msgspec

from kvwatch.cluster.protocol import Heartbeat

MAX_AGENTS: Final = 10_000
FORGET_AFTER_S: Final = 3600
STUCK_AFTER_S: Final = 300  # a backlog does not run the TTL down, but nobody waits for an agent for ever
_LEAST_TTL_S: Final = 1.0
_LONGEST_STEP_S: Final = 3.0  # a longer gap between any two heartbeats is an outage

CloseReason = Literal["watermark", "ttl", "age"]


class RosterEntry(msgspec.Struct):
    """One agent or joiner: its watermarks, and when it was heard. Times are on the roster's clock."""

    name: str
    heard_s: float | None  # None for a joiner that is only known from the others' N
    awaited_s: float  # its TTL runs from here
    moved_s: float  # when `counted` last rose
    answered: int = 0
    counted: int = 0
    workers: list[tuple[str, str]] = []


class Roster(msgspec.Struct):
    """The agents and joiners that have been heard. It is part of the saved state.

    Its clock, `now_s`, moves with the server's timestamps on heartbeats, and skips long gaps between them. So a
    joiner that replays an hour decides as it would have at the time, and an outage of NATS makes nobody silent.
    """

    ttl_s: float
    now_s: float = 0.0
    stored_s: float = 0.0
    agents: dict[str, RosterEntry] = {}
    joiners: dict[tuple[int, int], RosterEntry] = {}

    def hear(self, heartbeat: Heartbeat, sequence: int, stored_s: float) -> RosterEntry:
        self.now_s += min(max(0.0, stored_s - self.stored_s), min(_LONGEST_STEP_S, self._patience_s() / 5))
        self.stored_s = stored_s
        member = self.agent(heartbeat.sender) if heartbeat.partition is None else self._joiner(*heartbeat.partition)
        if not self.is_heard(member):
            member.moved_s = self.now_s
        member.name, member.heard_s, member.awaited_s = heartbeat.name, self.now_s, self.now_s
        if max(heartbeat.answered, heartbeat.counted) < sequence:  # or it speaks of a stream that is gone
            if heartbeat.counted > member.counted:
                member.counted, member.moved_s = heartbeat.counted, self.now_s
            member.answered = max(member.answered, heartbeat.answered)
        return member

    def agent(self, sender: str) -> RosterEntry:
        """An agent whose lines come before its first heartbeat is waited for from then on."""
        if sender not in self.agents:
            if len(self.agents) >= MAX_AGENTS:
                del self.agents[min(self.agents, key=lambda each: self.agents[each].awaited_s)]
            self.agents[sender] = RosterEntry(sender, self.now_s, self.now_s, self.now_s)
        return self.agents[sender]

    def is_heard(self, member: RosterEntry) -> bool:
        return member.heard_s is not None and self.now_s - member.heard_s < self._patience_s()

    def silent_agents(self) -> dict[str, str]:
        """Their names, by sender."""
        return {sender: agent.name for sender, agent in self.agents.items() if not self.is_heard(agent)}

    def silent_partitions(self, count: int) -> list[int]:
        heard = [index for (index, of), joiner in self.joiners.items() if of == count and self.is_heard(joiner)]
        return [index for index in range(count) if index not in heard]

    def closable_through(self, read_through: int) -> list[tuple[int, CloseReason]]:
        """Traces that opened up to each of these messages may be closed, for that reason. In rising order."""
        agents = list(self.agents.values())
        groups: list[tuple[list[RosterEntry], CloseReason]] = [
            (agents, "watermark"),
            ([agent for agent in agents if self.is_heard(agent)], "ttl"),
            (self._awaited(agents), "age"),
        ]
        return [(min([read_through, *(each.answered for each in group)]), reason) for group, reason in groups]

    def counted_by_agents(self, read_through: int) -> int:
        return min([read_through, *(agent.counted for agent in self._awaited(self.agents.values()))])

    def counted_by_joiners(self) -> int:
        """This includes the agents. While no joiner is there, nothing is complete."""
        return min((joiner.counted for joiner in self._awaited(self.joiners.values(), 2)), default=0)

    def forget_departed(self) -> None:
        oldest_s = self.now_s - max(FORGET_AFTER_S, self.ttl_s)
        self.agents = {sender: agent for sender, agent in self.agents.items() if agent.awaited_s > oldest_s}

    def forget_stream(self) -> None:
        for member in (*self.agents.values(), *self.joiners.values()):
            member.answered = member.counted = 0

    def _joiner(self, index: int, count: int) -> RosterEntry:
        """Joiners tend to start together, so the first one back gives the others another TTL."""
        known = self.joiners.get((index, count))
        if known is None or not self.is_heard(known):
            for each in range(count):
                sibling = self.joiners.setdefault((each, count), RosterEntry("", None, self.now_s, self.now_s))
                sibling.awaited_s = sibling.moved_s = self.now_s
        return self.joiners[index, count]

    def _awaited(self, members: Iterable[RosterEntry], depth: int = 1) -> list[RosterEntry]:
        """A joiner has a `depth` of 2: it may be stuck only because it waits for an agent that is."""
        since_s = self.now_s - self._patience_s()
        moved_since_s = self.now_s - depth * max(STUCK_AFTER_S, 5 * self.ttl_s)
        return [member for member in members if member.awaited_s > since_s and member.moved_s > moved_since_s]

    def _patience_s(self) -> float:
        return max(self.ttl_s, _LEAST_TTL_S)
