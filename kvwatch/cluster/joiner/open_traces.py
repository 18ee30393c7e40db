"""A joiner's open traces: text that waits for the agents' watermarks. Pure."""

import heapq
from typing import Final, NamedTuple

from isal import isal_zlib

from kvwatch.cluster.protocol import slot_of
from kvwatch.logs.cut import MAX_TRACE_BYTES, TOO_LONG, cut_mark

_MAX_GATHERED_BYTES: Final = 2 * MAX_TRACE_BYTES  # an agent sends its lines again if more have come
_DEFLATED_FROM_BYTES: Final = 8 << 10
_TRACE_BYTES: Final = 500
_FRAGMENT_BYTES: Final = 140

Opening = tuple[int, int]  # the message that opened a trace, and the trace's fingerprint


class Fragment(NamedTuple):
    """Some lines of one trace from one agent. Those of a large batch are held deflated, at a tenth of their size."""

    held: bytes
    text_bytes: int

    @staticmethod
    def of(text: bytes) -> "Fragment":
        return Fragment(text if len(text) < _DEFLATED_FROM_BYTES else isal_zlib.compress(text, 1), len(text))

    def text(self) -> bytes:
        return self.held if self.text_bytes < _DEFLATED_FROM_BYTES else isal_zlib.decompress(self.held)


class OpenTraces:
    """The fragments of each open trace.

    The checkpoint holds only `openings` and `read_through`. After a restart, the text is read again from the stream.
    """

    def __init__(self, read_through: dict[int, int], openings: list[Opening]) -> None:
        self.read_through = read_through  # by slot
        self.openings = sorted(opening for opening in openings if slot_of(opening[1]) in read_through)  # a heap
        self.size_bytes = _TRACE_BYTES * len(self.openings)
        self._fragments: dict[int, list[Fragment]] = {trace: [] for _, trace in self.openings}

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
            gathered_bytes = sum(each.text_bytes for each in known)
            if known and gathered_bytes + len(text) > _MAX_GATHERED_BYTES:
                refused += 1
                text = cut_mark(known[0].text().decode("latin-1"), TOO_LONG).encode("latin-1")
            if (fragment := Fragment.of(text)) not in known:
                known.append(fragment)
                self.size_bytes += _FRAGMENT_BYTES + len(fragment.held)
        self.note_read(slot, sequence)
        return refused

    def fragments_of(self, trace: int) -> list[Fragment]:
        """A copy, which any thread may take."""
        return list(self._fragments.get(trace, ()))

    def note_read(self, slot: int, sequence: int) -> None:
        self.read_through[slot] = max(self.read_through[slot], sequence)

    def take_oldest(self, opened_through: int) -> tuple[int, list[Fragment]] | None:
        """Closes the oldest trace if it opened by that message, and gives its fingerprint and fragments."""
        if not self.openings or self.openings[0][0] > opened_through:
            return None
        _, trace = heapq.heappop(self.openings)
        fragments = self._fragments.pop(trace)
        self.size_bytes -= _TRACE_BYTES + sum(_FRAGMENT_BYTES + len(each.held) for each in fragments)
        return trace, fragments

    def closed_through(self) -> int:
        """No message up to this one is needed any more."""
        return min([*self.read_through.values(), *(sequence - 1 for sequence, _ in self.openings[:1])])

    def forget_stream(self) -> None:
        self.read_through = dict.fromkeys(self.read_through, 0)
        self.openings = sorted((1, trace) for _, trace in self.openings)
