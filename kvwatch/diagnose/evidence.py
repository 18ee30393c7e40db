"""A request's raw lines, and the way back from them to its waterfall."""

from typing import Final

from kvwatch.diagnose import tags
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.trace import diagnose
from kvwatch.logs.cut import CLOSED_EARLY, NOT_READ, TOO_LONG, marked, within_limit
from kvwatch.logs.event import Event
from kvwatch.logs.messages import LINES_LEFT_OUT
from kvwatch.logs.parser import Parser

_ALL_SLOW: Final = SlowLimits(0)


class Evidence:
    """The lines to keep for one request, in order."""

    def __init__(self, request: Request) -> None:
        self.request: Final = request
        self.events: Final = within_limit(sorted(request.events, key=_position))
        self.size_bytes = 0
        for event in self.events:
            self.size_bytes += event.length + 1

    def records(self) -> bytes:
        """Ordinary log records, as they were written, and a mark if they are not all."""
        records = [event.text for event in self.events if event.text]
        reason = NOT_READ if len(records) < len(self.events) else self._why_cut()
        return "\n".join([*marked(records, reason), ""]).encode("latin-1")

    def _why_cut(self) -> str:
        if len(self.events) < len(self.request.events):
            return TOO_LONG
        unmarked = tags.TRUNCATED in self.request.tags and all(each.type is not LINES_LEFT_OUT for each in self.events)
        return CLOSED_EARLY if unmarked else ""


def _position(event: Event) -> tuple[int, str, int]:
    """Offsets alone depend on the order of reading."""
    return event.at_us, event.process.key, event.offset


def evidence_of(request: Request) -> bytes:
    return Evidence(request).records()


def restore_detail(request: Request, evidence: bytes) -> None:
    """Gives a stored request its `events` and, if they still hold its access record, its `bars`."""
    events = Parser().parse(evidence.decode("latin-1"), keep_text=True)
    request.events = events
    for again in diagnose(events, _ALL_SLOW).requests:
        if (again.side, again.op, again.end_us, again.thread) == (
            request.side, request.op, request.end_us, request.thread,
        ):  # fmt: skip
            request.bars = again.bars
