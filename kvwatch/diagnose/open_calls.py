"""Calls that a handler announced, and whose end no line shows.

Most end lines are printed only for slow calls, and some releases print none. So the time after such an announcement
may be the handler's own, or the callee's.
"""

from typing import Final

from kvwatch.diagnose.process_spans import ProcessSpans
from kvwatch.diagnose.spans import Span, SpanKind, first_ending_from
from kvwatch.logs.event import Message
from kvwatch.logs.message_type import DATA, META

_MAX_ANNOUNCEMENTS: Final = 64  # the last ones; a retry storm has thousands
_NEARBY: Final = 16
_TIMER_GAP_US: Final = 300


class OpenCall:
    """`begin` is the announcement. The call was over within `at_most_us`, since its handler had moved on by then."""

    def __init__(self, begin: Span, at_most_us: int) -> None:
        self.begin: Final = begin
        self.at_most_us: Final = at_most_us


def open_calls(handler: Span, hop: str = "") -> list[OpenCall]:
    """The open calls to other pods: those on `hop`, or else all."""
    begins = [each for each in handler.instants[-_MAX_ANNOUNCEMENTS:] if each.rpc and each.hop in (META, DATA)]
    found: list[OpenCall] = []
    for at, begin in enumerate(begins):
        if (hop and begin.hop != hop) or (begin.peer and begin.peer == handler.peer):
            continue
        if any(part.rpc == begin.rpc for part in handler.unplaced if part.kind is SpanKind.RPC):
            continue
        over_us = handler.end_us
        for next_step in begins[at + 1 :]:
            if next_step.rpc != begin.rpc:
                over_us = min(over_us, next_step.end_us)
        first = first_ending_from(handler.children, begin.end_us)
        later = handler.children[first : first + _NEARBY]
        if not any(_ends(child, begin, over_us) for child in later):
            over_us = min([over_us, *[child.start_us for child in later if child.hop != begin.hop]])
            found.append(OpenCall(begin, max(0, over_us - begin.end_us)))
    return found


def has_more_open_calls(handler: Span) -> bool:
    """Whether it announced more calls than `open_calls` looks at, and most have no line, as in a retry storm."""
    return len(handler.instants) > max(_MAX_ANNOUNCEMENTS, len([each for each in handler.children if each.is_rpc()]))


def _ends(child: Span, begin: Span, over_us: int) -> bool:
    same_callee = not child.peer or not begin.peer or child.peer == begin.peer
    return child.hop == begin.hop and same_callee and child.end_us <= over_us


def time_open_pulls(handler: Span) -> None:
    """Adds a span for pulls that were left open. It lasts until their handler moved on.

    Where a pull beside them was timed, these were only too quick to print their end.
    """
    pulls = open_calls(handler, DATA) if any(begin.hop == DATA for begin in handler.instants) else []
    if not pulls:
        return
    timed_until_us = max([child.end_us for child in handler.children if child.hop == DATA], default=0)
    by_end: dict[int, list[Span]] = {}
    for call in pulls:
        if call.begin.end_us > timed_until_us:
            by_end.setdefault(call.begin.end_us + call.at_most_us, []).append(call.begin)
    for end_us, begins in by_end.items():
        span = _add_call(handler, begins[0], end_us - begins[0].end_us)
        span.left_open = True
        peers = tuple(dict.fromkeys([begin.peer for begin in begins]))
        if len(peers) > 1:
            span.peer, span.candidates = "", peers


def _add_call(handler: Span, begin: Span, took_us: int) -> Span:
    span = Span(SpanKind.RPC, "", handler.process, begin.thread, begin.end_us + took_us, took_us)
    span.set_hop(begin.hop)
    span.rpc, span.peer = begin.rpc, begin.peer
    handler.children.insert(first_ending_from(handler.children, span.end_us), span)
    return span


def time_by_callees(handler: Span, processes: list[ProcessSpans], timed_callees: list[Span]) -> None:
    """An open call to a master lasted at least from its callee's first line to its last. Adds a span of that length."""
    calls = open_calls(handler, META)
    for call in calls:
        begin = call.begin
        peers = [each.begin.peer for each in calls]
        timed = any(child.hop == begin.hop and child.peer == begin.peer for child in handler.children)
        if timed or peers.count(begin.peer) > 1:
            continue  # the callee's lines belong to several calls
        callees = [each for each in processes if each.process.key != handler.process.key and _stretch_us(each, begin)]
        named = [each for each in callees if each.address and each.address == begin.peer]
        if not named and len(peers) == 1 and len(callees) == 1 and not callees[0].address:
            named = callees
        if not named:
            continue
        took_us = min(_stretch_us(named[0], begin), call.at_most_us)
        its_own = [each for each in timed_callees if each.process.key == named[0].process.key and each.hop == begin.hop]
        if all(took_us > callee.took_us + _TIMER_GAP_US for callee in its_own):
            _add_call(handler, begin, took_us).at_least = True


def _stretch_us(callee: ProcessSpans, begin: Span) -> int:
    """For how long the process's lines show it serving this kind of call, on its own clock."""
    first_us = last_us = 0
    for event in callee.events:
        if event.type.serves and event.type.rpc == begin.rpc:
            start_us = event.at_us - (event.took_us if isinstance(event, Message) else 0)
            first_us, last_us = min(first_us or start_us, start_us), event.at_us
    return last_us - first_us
