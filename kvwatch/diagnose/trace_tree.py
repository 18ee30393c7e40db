"""Joins the spans of a trace's processes into trees: the SDK's calls at the top, and the callees at the bottom."""

from typing import Final

from kvwatch.diagnose import latency_summary, phases
from kvwatch.diagnose.callee_matching import (
    attach_unmatched,
    fill_gaps,
    mark_local,
    match_callees,
    name_callees,
    onward_calls,
)
from kvwatch.diagnose.open_calls import time_by_callees, time_open_pulls
from kvwatch.diagnose.process_spans import ProcessSpans, TraceFacts
from kvwatch.diagnose.sdk_call import adopt_own
from kvwatch.diagnose.spans import Span, SpanKind, first_ending_from, span_of
from kvwatch.logs.event import Access
from kvwatch.logs.message_type import ENTRY
from kvwatch.logs.operations import SDK
from kvwatch.logs.summary import summary_in

MAX_UNMATCHED: Final = 64


def is_sdk(process: ProcessSpans) -> bool:
    return bool(process.entry_address) or any(
        span.hop == ENTRY and span.kind is SpanKind.RPC for span in process.orphans
    )


def gather_calls(process: ProcessSpans, calls: list[Span]) -> None:
    records = [event for event in process.events if isinstance(event, Access) and event.operation.side == SDK]
    for record in records:
        call = span_of(SpanKind.CALL, phases.CLIENT_PROCESS, record, record.took_us)
        call.access, call.rpc, call.failed = record, record.operation.rpc, record.status != 0
        own = process.orphans
        if len(records) > 1:
            first = first_ending_from(own, call.start_us)
            own = own[first : first_ending_from(own, call.end_us + 1)]
            own = [_copy_attempt(span) for span in own if span.thread == call.thread]
        elif own and (own[-1].end_us > call.end_us or own[0].end_us < call.start_us):
            own = [span for span in own if call.start_us <= span.end_us <= call.end_us]
        adopt_own(call, own, process.entry_address)
        calls.append(call)


def attach_callees(
    calls: list[Span],
    handlers: list[Span],
    processes: list[ProcessSpans],
    facts: TraceFacts,
    addresses: list[tuple[str, str]],
) -> None:
    """Puts the handlers of masters and data workers under the calls that they served."""
    onward: list[Span] = []
    for handler in handlers:
        summary = summary_in(handler.access.params) if handler.access is not None else None
        if summary is not None:
            latency_summary.add_worker_values(handler, summary, latency_summary.worker_meaning(summary, handler))
        if handler.instants:
            time_open_pulls(handler)
            if len(handlers) == 1 and len(processes) > 1:
                time_by_callees(handler, processes, facts.callees)
        if handler.children or handler.unplaced:
            own = onward_calls(handler)
            mark_local(own, handler.peer)
            onward += own
    for call in calls:
        onward += onward_calls(call)
    rest = _place_callees(onward, calls, handlers, facts.callees) if facts.callees else []
    if onward and any(process.served for process in processes):
        name_callees(onward, processes, facts)
    for rpc in onward if facts.callees else []:
        if rpc.callee and rpc.unplaced and not rpc.unanswered and rpc.unplaced[-1].kind is SpanKind.CALLEE:
            note_address(addresses, rpc.peer, rpc.unplaced[-1])
    if rest and len(calls) <= 1:  # with several calls under one id, nothing says whose they are
        rest = rest[:MAX_UNMATCHED]
        for parent in reversed(handlers or calls):
            rest = attach_unmatched(parent, parent.rpc, onward_calls(parent), rest)
    latency_summary.add_reported_callees(onward)


def note_address(addresses: list[tuple[str, str]], address: str, handler: Span) -> None:
    if address and not handler.process.address:
        addresses.append((address, handler.process.name))


def mark_parked(call: Span) -> None:
    """A parked Get's access record may carry another trace's id. The SDK's framework line still has it."""
    for attempt in call.children:
        for breakdown in attempt.children:
            if breakdown.unplaced and breakdown.unplaced[0].access is None and not breakdown.unplaced[0].fallback:
                breakdown.served_us = breakdown.unplaced[0].took_us


def _place_callees(onward: list[Span], calls: list[Span], handlers: list[Span], callees: list[Span]) -> list[Span]:
    """Returns those that fit no call. Nearly any fits a call that got no answer, so such calls choose last."""
    rest = match_callees([call for call in onward if not call.unanswered], callees)
    if 0 < len(rest) <= MAX_UNMATCHED and len(calls) <= 1:
        for handler in handlers[-MAX_UNMATCHED:]:
            rest = fill_gaps(handler, rest)
    return match_callees([call for call in onward if call.unanswered], rest) if rest else rest


def _copy_attempt(span: Span) -> Span:
    """Nested calls share their RPCs, and each attaches the handlers to them anew."""
    copy = Span(span.kind, span.phase, span.process, span.thread, span.end_us, span.took_us)
    copy.hop, copy.rpc, copy.peer, copy.breakdown = span.hop, span.rpc, span.peer, span.breakdown
    copy.unanswered, copy.failed, copy.refused = span.unanswered, span.failed, span.refused
    for child in span.children:
        copy.children.append(_copy_attempt(child))
    return copy
