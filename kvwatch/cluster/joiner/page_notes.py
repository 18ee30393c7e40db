"""What the reader of a joiner's page should know about the traces behind it."""

from typing import Final

from kvwatch.base.text import listed, phrase
from kvwatch.cluster.joiner.roster import Roster
from kvwatch.report.content import Caveats, Note

_MAX_NAMES: Final = 10


def caveats_of(partition: tuple[int, int], roster: Roster, connected: bool) -> Caveats:
    index, count = partition
    warnings = []
    if not connected:
        warnings.append(phrase("note.no_nats"))
    if not roster.agents:
        warnings.append(phrase("note.no_agents"))
    if agents := sorted(roster.silent_agents().values()):
        warnings.append(phrase("note.silent_agents", names=listed(agents, _MAX_NAMES)))
    if partitions := [f"{silent}/{count}" for silent in roster.silent_partitions(count) if silent != index]:
        warnings.append(phrase("note.no_joiner", names=listed(partitions)))
    notes = [Note(phrase("note.joiner"), phrase("note.joiner_advice"))]
    if count > 1:
        notes.append(Note(phrase("note.own_partition", index=index, count=count)))
    return Caveats(warnings, notes, partitioned=count > 1)
