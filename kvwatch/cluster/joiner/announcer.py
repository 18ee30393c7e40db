"""What a joiner announces to the agents: the size of the cluster, and the traces that it wants as evidence."""

from collections.abc import Container, Iterable
from typing import Final

from kvwatch.cluster import protocol
from kvwatch.cluster.joiner.finisher import TraceFinisher
from kvwatch.cluster.outbox import Outbox
from kvwatch.incidents.incident import Incident

_SIZE_EVERY_S: Final = 30
_LONG_AGO_S: Final = 3600  # as an announcement's age: agents need not wait for their logs to be flushed


class Announcer:
    """Agents of a large cluster ship only some slow requests whole, and count the others.

    This tells them how large it is. If an incident's example is one that was only counted, it asks for its lines.
    """

    def __init__(self, outbox: Outbox, finisher: TraceFinisher, partition: tuple[int, int]) -> None:
        self._outbox = outbox
        self._finisher = finisher
        self._slots = protocol.slots_of(*partition)
        self._size_due_s = 0.0

    def tell_size(self, agents: int, now_s: float) -> None:
        if agents > protocol.SMALL_CLUSTER and now_s >= self._size_due_s:
            self._size_due_s = now_s + _SIZE_EVERY_S
            self._outbox.send(protocol.ANNOUNCEMENTS, protocol.Announcement(b"", _LONG_AGO_S, agents))

    def ask_for_examples(self, incidents: Iterable[Incident], shipped: Container[str]) -> None:
        """Each joiner asks once for those of its own partition, unless they are `shipped` anyway."""
        asked, kept = self._finisher.counted_by_agents, self._finisher.kept
        examples = {protocol.fingerprint(each) for one in incidents for each in one.examples if each not in shipped}
        own = [each for each in examples if protocol.slot_of(each) in self._slots]
        if wanted := [each for each in own if each not in kept and each not in asked]:
            asked.update(dict.fromkeys(wanted))
            announcement = protocol.Announcement(protocol.pack_fingerprints(wanted), _LONG_AGO_S)
            self._outbox.send(protocol.ANNOUNCEMENTS, announcement)
