"""A request's raw lines, and the way back from them to its waterfall."""

from operator import attrgetter
from typing import Final

from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.trace import diagnose
from kvwatch.logs.event import Event
from kvwatch.logs.parser import Parser

MAX_EVIDENCE_BYTES: Final = 8 << 20  # twice the largest retry storm on record
_POSITION: Final = attrgetter("at_us", "process.key", "offset")  # offsets alone depend on the order of reading
_ALL_SLOW: Final = SlowLimits(0)


class Evidence:
    """The lines to keep for one request, in order. If they exceed the limit, those in the middle are left out."""

    def __init__(self, request: Request) -> None:
        self.request: Final = request
        self.events = sorted(request.events, key=_POSITION)
        self.size_bytes = 0
        for event in self.events:
            self.size_bytes += event.length + 1
        if self.size_bytes > MAX_EVIDENCE_BYTES:
            self.size_bytes, half = MAX_EVIDENCE_BYTES, MAX_EVIDENCE_BYTES // 2
            self.events = _within(self.events, half) + _within(self.events[::-1], half)[::-1]

    def records(self) -> bytes:
        """Ordinary log records, as they were written."""
        records = [event.text for event in self.events if event.text]
        return ("\n".join(records) + "\n").encode("latin-1") if records else b""


def evidence_of(request: Request) -> bytes:
    return Evidence(request).records()


def _within(events: list[Event], budget_bytes: int) -> list[Event]:
    for count, event in enumerate(events):
        budget_bytes -= event.length + 1
        if budget_bytes < 0:
            return events[:count]
    return events


def restore_detail(request: Request, evidence: bytes) -> None:
    """Gives a stored request its `events` and, if they still hold its access record, its `bars`."""
    events = Parser().parse(evidence.decode("latin-1"), keep_text=True)
    request.events = events
    for again in diagnose(events, _ALL_SLOW).requests:
        if (again.side, again.op, again.end_us, again.thread) == (
            request.side, request.op, request.end_us, request.thread,
        ):  # fmt: skip
            request.bars = again.bars
