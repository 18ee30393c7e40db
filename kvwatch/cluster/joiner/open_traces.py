"""A joiner's open traces: text that waits for the agents' watermarks. Pure."""

import heapq
from typing import Final

from kvwatch.cluster.protocol import MAX_TRACE_BYTES, slot_of

_MAX_GATHERED_BYTES: Final = 4 * MAX_TRACE_BYTES
_TRACE_BYTES: Final = 500
_FRAGMENT_BYTES: Final = 60

Opening = tuple[int, int]  # the message that opened a trace, and the trace's fingerprint


class OpenTraces:
    """The fragments of each open trace. A fragment is some lines of one trace from one agent.

    The checkpoint holds only `openings` and `read_through`. After a restart, the text is read again from the stream.
    """

    def __init__(self, read_through: dict[int, int], openings: list[Opening]) -> None:
        self.read_through = read_through  # by slot
        self.openings = sorted(opening for opening in openings if slot_of(opening[1]) in read_through)  # a heap
        self.size_bytes = _TRACE_BYTES * len(self.openings)
        self._fragments: dict[int, list[bytes]] = {trace: [] for _, trace in self.openings}

    def add(self, slot: int, sequence: int, fragments: list[tuple[int, bytes]]) -> int:
        """A message that was read before opens no trace again. Returns how many fragments did not fit."""
        refused = 0
        for trace, text in fragments:
            known = self._fragments.get(trace)
            if known is None:
                if sequence <= self.read_through[slot]:
                    continue
                known = self._fragments[trace] = []
                heapq.heappush(self.openings, (sequence, trace))
                self.size_bytes += _TRACE_BYTES
            if sum(map(len, known)) + len(text) > _MAX_GATHERED_BYTES:
                refused += 1
            elif text not in known:
                known.append(text)
                self.size_bytes += _FRAGMENT_BYTES + len(text)
        self.note_read(slot, sequence)
        return refused

    def note_read(self, slot: int, sequence: int) -> None:
        self.read_through[slot] = max(self.read_through[slot], sequence)

    def take_oldest(self, opened_through: int) -> tuple[int, list[bytes]] | None:
        """Closes the oldest trace if it opened by that message, and gives its fingerprint and fragments."""
        if not self.openings or self.openings[0][0] > opened_through:
            return None
        _, trace = heapq.heappop(self.openings)
        fragments = self._fragments.pop(trace)
        self.size_bytes -= _TRACE_BYTES + sum(_FRAGMENT_BYTES + len(text) for text in fragments)
        return trace, fragments

    def closed_through(self) -> int:
        """No message up to this one is needed any more."""
        return min([*self.read_through.values(), *(sequence - 1 for sequence, _ in self.openings[:1])])

    def forget_stream(self) -> None:
        self.read_through = dict.fromkeys(self.read_through, 0)
        self.openings = sorted((1, trace) for _, trace in self.openings)
