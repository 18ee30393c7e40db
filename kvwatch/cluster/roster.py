"""Who is in the cluster, and how far each member has come. Pure.

Its time is the stream's own: it moves with the server's timestamps on heartbeats, and skips the gaps between them.
So a joiner that replays an hour decides as it would have at the time, and an outage of NATS makes nobody silent.
"""

from collections.abc import Iterable
from typing import Final, Literal

import msgspec

from kvwatch.cluster.protocol import Status

MAX_AGENTS: Final = 10_000
FORGET_AFTER_S: Final = 3600
STUCK_AFTER_S: Final = 300  # a backlog does not run the TTL down, but an agent that never catches up must not rule
_LEAST_TTL_S: Final = 1.0
_LONGEST_STEP_S: Final = 3.0  # a longer gap between any two heartbeats is an outage

Reason = Literal["watermark", "ttl", "age"]


class Member(msgspec.Struct):
    name: str
    heard_s: float | None  # None for a joiner that is only known from the others' N
    awaited_s: float  # its TTL runs from here
    moved_s: float
    answered: int = 0
    counted: int = 0
    workers: list[tuple[str, str]] = []


class Roster(msgspec.Struct):
    ttl_s: float
    now_s: float = 0.0
    stored_s: float = 0.0
    agents: dict[str, Member] = {}
    joiners: dict[tuple[int, int], Member] = {}

    def hear(self, status: Status, sequence: int, stored_s: float) -> Member:
        self.now_s += min(max(0.0, stored_s - self.stored_s), min(_LONGEST_STEP_S, self._patience_s() / 5))
        self.stored_s = stored_s
        member = self.agent(status.sender) if status.partition is None else self._joiner(*status.partition)
        if not self.is_heard(member):
            member.moved_s = self.now_s
        member.name, member.heard_s, member.awaited_s = status.name, self.now_s, self.now_s
        if max(status.answered, status.counted) < sequence:  # or it speaks of a stream that is gone
            if status.counted > member.counted:
                member.counted, member.moved_s = status.counted, self.now_s
            member.answered = max(member.answered, status.answered)
        return member

    def agent(self, sender: str) -> Member:
        """An agent whose lines come before its first heartbeat is waited for from then on."""
        if sender not in self.agents:
            if len(self.agents) >= MAX_AGENTS:
                del self.agents[min(self.agents, key=lambda each: self.agents[each].awaited_s)]
            self.agents[sender] = Member(sender, self.now_s, self.now_s, self.now_s)
        return self.agents[sender]

    def is_heard(self, member: Member) -> bool:
        return member.heard_s is not None and self.now_s - member.heard_s < self._patience_s()

    def silent_agents(self) -> dict[str, str]:
        """Their names, by sender."""
        return {sender: agent.name for sender, agent in self.agents.items() if not self.is_heard(agent)}

    def silent_partitions(self, count: int) -> list[int]:
        heard = [index for (index, of), joiner in self.joiners.items() if of == count and self.is_heard(joiner)]
        return [index for index in range(count) if index not in heard]

    def closing_marks(self, read_through: int) -> list[tuple[int, Reason]]:
        """Traces that began up to each of these messages may be closed, for that reason. The marks never fall."""
        agents = list(self.agents.values())
        groups: list[tuple[list[Member], Reason]] = [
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

    def _joiner(self, index: int, count: int) -> Member:
        """Joiners tend to start together, so the first one back gives the others another TTL."""
        known = self.joiners.get((index, count))
        if known is None or not self.is_heard(known):
            for each in range(count):
                sibling = self.joiners.setdefault((each, count), Member("", None, self.now_s, self.now_s))
                sibling.awaited_s = sibling.moved_s = self.now_s
        return self.joiners[index, count]

    def _awaited(self, members: Iterable[Member], depth: int = 1) -> list[Member]:
        """A joiner has a `depth` of 2: it may be stuck only because it waits for an agent that is."""
        since_s = self.now_s - self._patience_s()
        moved_since_s = self.now_s - depth * max(STUCK_AFTER_S, 5 * self.ttl_s)
        return [member for member in members if member.awaited_s > since_s and member.moved_s > moved_since_s]

    def _patience_s(self) -> float:
        return max(self.ttl_s, _LEAST_TTL_S)
