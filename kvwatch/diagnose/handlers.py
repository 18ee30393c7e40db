"""Sorts the spans of one worker process by the role it played: entry worker, or master and data worker."""

from typing import Final

from kvwatch.diagnose import phases
from kvwatch.diagnose.cost_lists import add_listed, listed_total_us
from kvwatch.diagnose.process_spans import ProcessSpans, TraceFacts
from kvwatch.diagnose.spans import WHOLE_MS_SLACK_US, Span, SpanKind, end_of, first_ending_from, handler_phase, span_of
from kvwatch.logs.event import Access, Message
from kvwatch.logs.message_type import DATA, ENTRY, META, NOTIFY, Role
from kvwatch.logs.messages import QUEUE_IN
from kvwatch.logs.operations import SDK
from kvwatch.logs.params import waits_for_key
from kvwatch.logs.rpcs import FANNING_RPCS, ONWARD_RPCS

_NEARBY: Final = 16  # handlers of one trace that can overlap in one process
_ADJACENT_US: Final = 1000


def sort_roles(process: ProcessSpans, facts: TraceFacts) -> None:
    """Adds the process's handlers and callees to `facts`. The spans of an SDK in the same process stay in `orphans`."""
    handlers = _handlers(process) if process.has_handlers else []
    orphans: list[Span] = []
    for span in process.orphans if handlers else _adopt_across_threads(process.orphans):
        if span.kind is SpanKind.CALLEE and span.cost_list:
            add_listed(span)
        handler = _enclosing(handlers, span) if handlers else None
        if handler is None:
            orphans.append(span)
        else:
            _adopt(handler, span)
    if orphans and not process.has_calls:
        _place_orphans(process, orphans, handlers, facts.callees)
    process.orphans = orphans
    if process.has_queues:
        for event in process.events:
            if isinstance(event, Message) and event.type.role is Role.QUEUE:
                _add_queue(handlers, event)
    for handler in handlers:
        if process.address:
            handler.peer = process.address
        if handler.cost_list:
            add_listed(handler)
        facts.handlers.append(handler)


def _handlers(process: ProcessSpans) -> list[Span]:
    """One span for each handler, whether an access record timed it, an INFO line, or both."""
    found: list[Span] = []
    for record in process.events:
        if not isinstance(record, Access) or record.operation.side == SDK:
            continue
        rpc = record.operation.rpc
        handler = span_of(SpanKind.HANDLER, handler_phase(rpc), record, record.took_us)
        handler.rpc, handler.access, handler.failed = rpc, record, record.status != 0
        found.append(handler)
    unrecorded: list[Span] = []
    for done in process.events:
        if not isinstance(done, Message) or done.type.role is not Role.HANDLER:
            continue
        took_us = done.took_us if done.type.timed else listed_total_us(done.cost_list)
        recorded = _record_of(found, done, took_us)
        if recorded is not None:
            recorded.cost_list = done.cost_list
            _add_parked(recorded, done)
        elif took_us or done.type.failed:
            handler = span_of(SpanKind.HANDLER, handler_phase(done.type.rpc), done, took_us)
            handler.cost_list, handler.failed = done.cost_list, done.type.failed
            handler.slack_us = 0 if done.type.timed or not took_us else WHOLE_MS_SLACK_US
            unrecorded.append(handler)
    return sorted(found + unrecorded, key=end_of) if unrecorded else found


def _record_of(handlers: list[Span], done: Message, took_us: int) -> Span | None:
    """The access record of the handler that `done` times once more."""
    middle = first_ending_from(handlers, done.at_us)
    best: Span | None = None
    best_us = 0
    for at in range(max(0, middle - _NEARBY), min(len(handlers), middle + _NEARBY)):
        handler = handlers[at]
        if handler.rpc != done.type.rpc or handler.end_us - handler.took_us > done.at_us:
            continue
        same_thread = handler.thread == done.thread
        if same_thread or handler.end_us >= done.at_us - took_us:
            apart_us = abs(handler.end_us - done.at_us) + (0 if same_thread else _ADJACENT_US)
            if best is None or apart_us < best_us:
                best, best_us = handler, apart_us
    return best


def _add_parked(handler: Span, done: Message) -> None:
    """A Get that waits for a key finishes its processing first, and is answered later."""
    record = handler.access
    if record is not None and done.at_us < handler.end_us and waits_for_key(record.params):
        parked_us = handler.end_us - done.at_us
        handler.children.append(span_of(SpanKind.STEP, phases.ENTRY_KEY_WAIT, record, parked_us))


def _enclosing(handlers: list[Span], span: Span) -> Span | None:
    """The handler during which `span` ended. One on the same thread is preferred."""
    if span.hop == ENTRY and span.kind is not SpanKind.INSTANT:
        return None
    first = first_ending_from(handlers, span.end_us)
    found: Span | None = None
    for at in range(first, min(len(handlers), first + _NEARBY)):
        handler = handlers[at]
        if handler.end_us - handler.took_us - handler.slack_us <= span.end_us:
            if handler.thread == span.thread:
                return handler
            if found is None:
                found = handler
    # A Get that timed out in the pool has no handler, although a later attempt's may overlap it.
    return None if span.phase == phases.ENTRY_POOL_WAIT and span.failed else found


def _adopt(handler: Span, span: Span) -> None:
    if span.kind is SpanKind.INSTANT:
        handler.instants.append(span)
        handler.failed = handler.failed or span.failed
        if not span.unanswered or span.hop or handler.rpc != "MultiPublish":
            return
        # It calls its masters side by side, and announces none. Only the line that gives one up shows that call.
        span = Span(SpanKind.RPC, "", span.process, span.thread, span.end_us, span.end_us - handler.start_us)
        span.unanswered = True
    if span.kind is SpanKind.CALLEE and span.hop == DATA:
        return  # a local master read the value itself
    if not span.phase:
        span.set_hop(DATA if handler.rpc == "Get" and _is_past_queries(handler) else META)
        if span.hop == DATA:
            span.peer = ""  # the announcement on its thread was of a query
        elif handler.rpc == "MultiPublish":
            span.rpc = "CreateMultiMeta"
        elif handler.rpc in FANNING_RPCS:
            span = _from_announcement(handler, span)
    if handler.children and handler.children[-1].end_us > span.end_us:
        handler.children.insert(first_ending_from(handler.children, span.end_us), span)
    else:
        handler.children.append(span)


def _from_announcement(handler: Span, attempt: Span) -> Span:
    """An attempt that timed out prints nothing. So a call lasted from its announcement to its last attempt's line."""
    begin = next((each for each in reversed(handler.instants) if each.thread == attempt.thread), None)
    if begin is None or begin.peer != attempt.peer or not begin.rpc:
        return attempt
    call = Span(SpanKind.RPC, "", attempt.process, attempt.thread, attempt.end_us, attempt.end_us - begin.end_us)
    call.set_hop(META)
    call.rpc, call.peer, call.children, attempt.rpc = begin.rpc, begin.peer, [attempt], begin.rpc
    return call


def _is_past_queries(handler: Span) -> bool:
    """A framework line of no known call is a query's or a pull's. A Get ends its queries before it pulls."""
    return any(child.kind is SpanKind.RPC and child.rpc in ("QueryMeta", "Pull") for child in handler.children[-4:])


def _adopt_across_threads(orphans: list[Span]) -> list[Span]:
    """A callee's handler may have waited on one thread and ended on another. Returns the spans that are left."""
    left: list[Span] = []
    for span in orphans:
        while span.kind is SpanKind.CALLEE and left and _lies_inside(left[-1], span):
            inner = left.pop()
            if inner.kind is SpanKind.URMA:
                inner.phase = phases.DATA_URMA
            span.children.insert(0, inner)
        left.append(span)
    return left


def _lies_inside(inner: Span, callee: Span) -> bool:
    fits = inner.kind is SpanKind.URMA if callee.hop == DATA else inner.hop == NOTIFY and inner.is_rpc()
    return fits and inner.end_us > callee.start_us and inner.took_us <= callee.took_us


def _place_orphans(process: ProcessSpans, orphans: list[Span], handlers: list[Span], callees: list[Span]) -> None:
    """A span whose parent was not logged gets a parent that is just long enough to hold it.

    Beside a handler that was logged, other orphans are work that went on after the reply.
    """
    recorded = bool(handlers)
    called_onward = process.called_peers and any(span.hop != NOTIFY and span.peer for span in orphans)
    handler: Span | None = None
    callee: Span | None = None
    for span in orphans:
        if span.kind is SpanKind.CALLEE:
            span.peer = process.address
            callees.append(span)
            callee = span
        elif span.phase == phases.ENTRY_POOL_WAIT and span.failed:
            waited = _implied(SpanKind.HANDLER, phases.ENTRY_PROCESS, "", "Get", span)
            waited.failed = True
            waited.children.append(span)
            handlers.append(waited)
        elif recorded or span.kind is SpanKind.INSTANT:
            continue
        elif span.hop == NOTIFY or _is_callee_step(span) or (span.kind is SpanKind.URMA and not called_onward):
            hop = META if span.hop in (NOTIFY, META) else DATA
            if callee is None or not callee.fallback or callee.hop != hop or callee.thread != span.thread:
                phase = phases.META_PROCESS if hop == META else phases.DATA_PROCESS
                callee = _implied(SpanKind.CALLEE, phase, hop, "" if hop == META else "Pull", span)
                callee.peer, callee.fallback = process.address, True
                callees.append(callee)
            if span.kind is SpanKind.URMA:
                span.phase = phases.DATA_URMA
            _stretch(callee, span)
            callee.children.append(span)
        elif _needs_handler(span):
            if handler is None:
                writes = span.rpc in ("CreateMeta", "UpdateMeta")
                handler = _implied(SpanKind.HANDLER, phases.ENTRY_PROCESS, "", "Publish" if writes else "", span)
                handlers.append(handler)
            _stretch(handler, span)
            _adopt(handler, span)


def _is_callee_step(span: Span) -> bool:
    return span.kind is SpanKind.STEP and span.hop in (META, DATA)


def _needs_handler(span: Span) -> bool:
    """Whether only an entry worker's handler can have done this. A framework line may also be of background work."""
    if span.kind is SpanKind.BREAKDOWN:
        return any(span.rpc in onward for onward in ONWARD_RPCS.values())
    return span.hop != ENTRY and span.rpc != "RemoveMeta"


def _implied(kind: SpanKind, phase: str, hop: str, rpc: str, around: Span) -> Span:
    span = Span(kind, phase, around.process, around.thread, around.end_us, around.took_us)
    span.hop, span.rpc = hop, rpc
    return span


def _stretch(parent: Span, child: Span) -> None:
    start_us = min(parent.start_us, child.start_us)
    parent.end_us = max(parent.end_us, child.end_us)
    parent.took_us = parent.end_us - start_us


def _add_queue(handlers: list[Span], queue: Message) -> None:
    """A queue line belongs to the handler that starts as it ends, or ends as it starts."""
    incoming = queue.type.meaning == QUEUE_IN.name
    edge_us = queue.at_us if incoming else queue.at_us - queue.took_us
    first = first_ending_from(handlers, edge_us - _ADJACENT_US)
    for handler in handlers[first : first + _NEARBY]:
        if abs((handler.start_us if incoming else handler.end_us) - edge_us) <= _ADJACENT_US:
            if incoming:
                handler.lead_us = queue.took_us
            handler.queued_us += queue.took_us
            return


def served_work(process: ProcessSpans, callees: list[Span]) -> list[tuple[str, int]]:
    """What a worker did for requests that began elsewhere, as (work, microseconds).

    Work that ran but was too quick to be printed counts as 0. A master's wait for other workers is left out.
    """
    found: list[tuple[str, int]] = []
    masters = pulls = writes = 0
    for callee in callees:
        if callee.hop == META:
            masters += 1
            waited_us = sum([each.took_us for each in callee.children + callee.unplaced if each.hop == NOTIFY])
            found.append((phases.SERVED_MASTER, max(0, callee.took_us - waited_us)))
            continue
        pulls += 1
        found.append((phases.SERVED_PULL, callee.took_us))
        longest_us = 0
        for write in callee.children + callee.unplaced:
            if write.kind is SpanKind.URMA:
                longest_us = max(longest_us, write.took_us)
        if longest_us:
            writes += 1
            found.append((phases.SERVED_URMA, longest_us))
    for _ in range(masters, process.master_visits):
        found.append((phases.SERVED_MASTER, 0))
    for _ in range(pulls, process.pull_visits):
        found.append((phases.SERVED_PULL, 0))
    for _ in range(writes, max(pulls, process.pull_visits)):
        found.append((phases.SERVED_URMA, 0))
    return found
