"""Sorts the spans of one worker process by the role it played: entry worker, or master and data worker."""

from typing import Final

from mypy_extensions import i64

from kvwatch.diagnose import phases
from kvwatch.diagnose.exceed import add_listed, listed_total_us
from kvwatch.diagnose.fold import Fold
from kvwatch.diagnose.lists import NOTHING, plus
from kvwatch.diagnose.span import WHOLE_MS_SLACK_US, Kind, Span, span_of
from kvwatch.logs.event import Message
from kvwatch.logs.message_type import DATA, ENTRY, META, NOTIFY
from kvwatch.logs.messages import QUEUE_IN
from kvwatch.logs.operations import ALLOCATING_RPCS
from kvwatch.logs.params import waits_for_key

_NEARBY: Final = 16  # handlers of one trace that can overlap in one process
_ADJACENT_US: Final = 1000


def handler_phase(rpc: str) -> str:
    return phases.ENTRY_CREATE if rpc in ALLOCATING_RPCS else phases.ENTRY_PROCESS


def sort_roles(fold: Fold) -> None:
    """Fills the fold's `handlers` and `serves`. What belongs to an SDK in the same process stays in `loose`."""
    own = fold.handlers = _handlers(fold) if fold.records or fold.dones else NOTHING
    orphans: list[Span] = NOTHING
    for span in fold.loose:
        if span.kind is Kind.SERVE and span.listed:
            add_listed(span)
        handler = _enclosing(own, span) if own else None
        if handler is None:
            orphans = plus(orphans, span)
        else:
            _adopt(handler, span)
    if orphans and not fold.calls:
        _place_orphans(fold, orphans)
    fold.loose = orphans
    for queue in fold.queues:
        _add_queue(fold.handlers, queue)
    for handler in fold.handlers:
        if fold.address:
            handler.peer = fold.address
        if handler.listed:
            add_listed(handler)


def _handlers(fold: Fold) -> list[Span]:
    found: list[Span] = NOTHING
    for record in fold.records:
        rpc = record.operation.rpc
        handler = span_of(Kind.HANDLER, handler_phase(rpc), record, record.took_us)
        handler.rpc, handler.access, handler.failed = rpc, record, record.status != 0
        found = plus(found, handler)
    unrecorded: list[Span] = NOTHING
    for done in fold.dones:
        took_us = done.took_us if done.shape.timed else listed_total_us(done.detail)
        twin = _twin(found, done, took_us)
        if twin is not None:
            twin.listed = done.detail
            _add_parked(twin, done)
        elif took_us:
            handler = span_of(Kind.HANDLER, handler_phase(done.shape.rpc), done, took_us)
            handler.listed = done.detail
            handler.slack_us = 0 if done.shape.timed else WHOLE_MS_SLACK_US
            unrecorded = plus(unrecorded, handler)
    return sorted(found + unrecorded, key=_end) if unrecorded else found


def _end(span: Span) -> int:
    return span.end_us


def first_ending_from(spans: list[Span], at_us: i64) -> int:
    """`spans` are in the order of their ends."""
    low, high = 0, len(spans)
    while low < high:
        middle = (low + high) >> 1
        if spans[middle].end_us < at_us:
            low = middle + 1
        else:
            high = middle
    return low


def _twin(handlers: list[Span], done: Message, took_us: i64) -> Span | None:
    """The access record of the handler that `done` times once more."""
    middle = first_ending_from(handlers, done.at_us)
    best: Span | None = None
    best_us = 0
    for at in range(max(0, middle - _NEARBY), min(len(handlers), middle + _NEARBY)):
        handler = handlers[at]
        if handler.rpc != done.shape.rpc or handler.end_us - handler.took_us > done.at_us:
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
        handler.add_child(span_of(Kind.STEP, phases.ENTRY_KEY_WAIT, record, parked_us))


def _enclosing(handlers: list[Span], span: Span) -> Span | None:
    if span.hop == ENTRY and span.kind is not Kind.MARK:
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
    if span.kind is Kind.MARK:
        handler.add_mark(span)
        handler.failed = handler.failed or span.failed
        return
    if span.kind is Kind.SERVE and span.hop == DATA:
        return  # a local master read the value itself
    if not span.phase:
        if handler.rpc == "Get":
            return  # a query or a pull, and no line says which
        span.set_hop(META)
    if handler.children and handler.children[-1].end_us > span.end_us:
        handler.children.insert(first_ending_from(handler.children, span.end_us), span)
    else:
        handler.add_child(span)


def _place_orphans(fold: Fold, orphans: list[Span]) -> None:
    """A span whose parent was not logged gets a parent that is just long enough to hold it.

    Beside a handler that was logged, other orphans are work that went on after the reply.
    """
    recorded = bool(fold.handlers)
    called_onward = bool(fold.peers) and any(span.hop != NOTIFY and span.peer for span in orphans)
    handler: Span | None = None
    serve: Span | None = None
    for span in orphans:
        if span.kind is Kind.SERVE:
            span.peer = fold.address
            fold.serves = plus(fold.serves, span)
            serve = span
        elif span.phase == phases.ENTRY_POOL_WAIT and span.failed:
            waited = _implied(Kind.HANDLER, phases.ENTRY_PROCESS, "", "Get", span)
            waited.failed = True
            waited.add_child(span)
            fold.handlers = plus(fold.handlers, waited)
        elif recorded or span.kind is Kind.MARK:
            continue
        elif span.hop == NOTIFY or (span.kind is Kind.URMA and not called_onward):
            hop = META if span.hop == NOTIFY else DATA
            if serve is None or not serve.stand_in or serve.hop != hop or serve.thread != span.thread:
                phase = phases.META_PROCESS if hop == META else phases.DATA_PROCESS
                serve = _implied(Kind.SERVE, phase, hop, "" if hop == META else "Pull", span)
                serve.peer, serve.stand_in = fold.address, True
                fold.serves = plus(fold.serves, serve)
            if hop == DATA:
                span.phase = phases.DATA_URMA
            _stretch(serve, span)
            serve.add_child(span)
        elif span.kind is not Kind.WIRE and span.hop != ENTRY and span.rpc != "RemoveMeta":
            if handler is None:
                writes = span.rpc in ("CreateMeta", "UpdateMeta")
                handler = _implied(Kind.HANDLER, phases.ENTRY_PROCESS, "", "Publish" if writes else "", span)
                fold.handlers = plus(fold.handlers, handler)
            _stretch(handler, span)
            _adopt(handler, span)


def _implied(kind: Kind, phase: str, hop: str, rpc: str, around: Span) -> Span:
    span = Span(kind, phase, around.process, around.thread, around.end_us, around.took_us)
    span.hop, span.rpc = hop, rpc
    return span


def _stretch(parent: Span, child: Span) -> None:
    start_us = min(parent.start_us, child.start_us)
    parent.end_us = max(parent.end_us, child.end_us)
    parent.took_us = parent.end_us - start_us


def _add_queue(handlers: list[Span], queue: Message) -> None:
    """A queue line belongs to the handler that starts as it ends, or ends as it starts."""
    incoming = queue.shape is QUEUE_IN
    edge_us = queue.at_us if incoming else queue.at_us - queue.took_us
    first = first_ending_from(handlers, edge_us - _ADJACENT_US)
    for handler in handlers[first : first + _NEARBY]:
        if abs((handler.start_us if incoming else handler.end_us) - edge_us) <= _ADJACENT_US:
            if incoming:
                handler.lead_us = queue.took_us
            handler.queued_us += queue.took_us
            return
