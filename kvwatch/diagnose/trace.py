"""Diagnoses one trace. The result depends on its events alone, in whatever order they come."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose import phases, summary, tags
from kvwatch.diagnose.call import adopt_own, attach_handlers
from kvwatch.diagnose.callees import attach_unmatched, mark_local, match_serves, onward_calls
from kvwatch.diagnose.claims import claim
from kvwatch.diagnose.fold import Fold
from kvwatch.diagnose.handlers import first_ending_from, sort_roles
from kvwatch.diagnose.ledger import Ledger
from kvwatch.diagnose.lists import NOTHING, joined, plus
from kvwatch.diagnose.ordering import fold_by_process, in_order
from kvwatch.diagnose.outcome import outcome, size_bytes
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.scope import Scope
from kvwatch.diagnose.served import served_work
from kvwatch.diagnose.span import Kind, Span, span_of
from kvwatch.logs.event import Access, Event, readable
from kvwatch.logs.message_type import ENTRY
from kvwatch.logs.operations import STATUS_DEADLINE
from kvwatch.logs.params import is_retry, latency_summary, waits_for_key

MAX_REQUESTS_SHARING_LINES: Final = 8  # beyond this, each request keeps only its own lines as evidence
_MAX_UNMATCHED: Final = 64


@mypyc_attr(acyclic=True)
class Diagnosis:
    """`served` is the work done for other nodes; `stray_tags` is trouble in a trace that has no request."""

    __slots__ = ("requests", "served", "stray_tags")

    def __init__(self) -> None:
        self.requests: list[Request] = NOTHING
        self.served: list[tuple[str, int]] = NOTHING
        self.stray_tags: list[str] = NOTHING


def diagnose(events: list[Event], slow_us: int, truncated: bool = False, claimed: bool = False) -> Diagnosis:
    """`events` share one id; those without an id must come one at a time.

    `claimed` says that an SDK record with this id was counted earlier, so worker records are no requests.
    Requests come unblamed: see `blame`.
    """
    return _Trace(events, slow_us, truncated).diagnose(claimed)


@mypyc_attr(acyclic=True, free_list_len=1)
class _Trace:
    def __init__(self, events: list[Event], slow_us: int, truncated: bool) -> None:
        self._events = events
        self._slow_us = slow_us
        self._truncated = truncated
        self._folds = fold_by_process(in_order(events))
        self._result: Final = Diagnosis()
        self._calls: list[Span] = NOTHING
        self._handlers: list[Span] = NOTHING
        self._serves: list[Span] = NOTHING
        self._tagged: list[Event] = NOTHING
        self._peers: list[str] = NOTHING
        self._understood = 0
        self._records = 0
        self._tag_scope: Scope | None = None
        self._line_scope: Scope | None = None

    def diagnose(self, claimed: bool) -> Diagnosis:
        for fold in self._folds:
            self._sort(fold)
        calls = self._calls
        if not calls and not self._handlers:
            self._note_stray_tags()
            return self._result
        claims, unclaimed = claim(calls, self._handlers)
        recorded: list[Span] = NOTHING
        if unclaimed and not claimed:
            recorded = [handler for handler in unclaimed if handler.access is not None]
        self._records = len(calls) + len(recorded)

        for at, call in enumerate(calls):
            claims[at] = self._read_summary(call, claims[at])
        self._match_callees(calls, claims)
        for at, call in enumerate(calls):
            self._finish_call(call, claims[at])
        for handler in recorded:
            self._finish(self._request(handler, [handler]), handler, [handler])
        if not self._records and not claimed:
            self._note_stray_tags()
        return self._result

    def _note_stray_tags(self) -> None:
        if self._tagged:
            self._result.stray_tags = list(_count_tags(self._tagged, {}))

    def _sort(self, fold: Fold) -> None:
        self._understood += fold.understood
        self._tagged = joined(self._tagged, fold.tagged)
        if fold.records or fold.dones or (fold.loose and not fold.calls and not _is_sdk(fold)):
            sort_roles(fold)
        if not fold.handlers and not fold.calls and (fold.serves or fold.master_visits or fold.pull_visits):
            self._result.served = joined(self._result.served, served_work(fold))
        self._handlers, self._serves = joined(self._handlers, fold.handlers), joined(self._serves, fold.serves)
        for peer in fold.peers:
            if peer not in self._peers:
                self._peers = plus(self._peers, peer)
        first = 0
        for record in fold.calls:
            call = span_of(Kind.CALL, phases.CLIENT_PROCESS, record, record.took_us)
            call.access, call.rpc, call.failed = record, record.operation.rpc, record.status != 0
            own = fold.loose
            if len(fold.calls) > 1:
                first = first_ending_from(own, call.start_us)
                own = own[first : first_ending_from(own, call.end_us + 1)]
                own = [_copy_attempt(span) for span in own if span.thread == call.thread]
            elif own and (own[-1].end_us > call.end_us or own[0].end_us < call.start_us):
                own = [span for span in own if call.start_us <= span.end_us <= call.end_us]
            adopt_own(call, own, fold.entry_address)
            self._calls = plus(self._calls, call)

    def _read_summary(self, call: Span, handlers: list[Span]) -> list[Span]:
        """Returns the call's handlers, among them any that only its summary reports."""
        values = latency_summary(call.access.params) if call.access is not None else None
        if values is None:
            return handlers
        meaning = summary.client_meaning(values, call.took_us, sum([each.took_us for each in handlers]))
        summary.add_client_values(call, values, meaning)
        if not handlers:
            handlers = summary.reported_handlers(call, values, meaning)
            self._handlers = self._handlers + handlers
        elif len(handlers) == 1 and handlers[0].access is None:
            summary.add_worker_values(handlers[0], values, meaning)
        return handlers

    def _match_callees(self, calls: list[Span], claims: list[list[Span]]) -> None:
        for at, call in enumerate(calls):
            for handler in claims[at]:
                if not handler.peer and len(claims[at]) <= 2:
                    handler.peer = call.peer
        onward: list[Span] = NOTHING
        for handler in self._handlers:
            values = latency_summary(handler.access.params) if handler.access is not None else None
            if values is not None:
                summary.add_worker_values(handler, values, summary.worker_meaning(values, handler))
            if handler.children or handler.parts:
                own = onward_calls(handler)
                mark_local(own, handler.peer)
                onward = joined(onward, own)
        for call in calls:
            onward = joined(onward, onward_calls(call))
        rest = match_serves(onward, self._serves) if self._serves else NOTHING
        if rest and len(calls) <= 1:  # with several calls under one id, nothing says whose they are
            rest = rest[:_MAX_UNMATCHED]
            for parent in reversed(self._handlers or calls):
                rest = attach_unmatched(parent, parent.rpc, onward_calls(parent), rest)
        summary.add_reported_serves(onward)

    def _finish_call(self, call: Span, handlers: list[Span]) -> None:
        request = self._request(call, handlers)
        found = request.tags
        abandoned = attach_handlers(call, handlers, not self._understood)
        if abandoned:
            found[tags.WORKED_AFTER_CALLER_LEFT] = abandoned
        if len(handlers) > 1 or len(call.children) > 1:
            attempts = max(_count_rpc(handlers, call.rpc), _count_rpc(call.children, call.rpc))
            if attempts > 1:
                found[tags.SEVERAL_ATTEMPTS] = attempts
        if call.rpc == "Get" and call.access is not None and waits_for_key(call.access.params):
            _mark_parked(call)
        self._finish(request, call, handlers)

    def _finish(self, request: Request, root: Span, handlers: list[Span]) -> None:
        record, found = root.access, request.tags
        assert record is not None
        self._tag(record, root, handlers, found)
        timed_out = root.kind is Kind.HANDLER and root.failed and not record.status
        request.outcome = outcome(record, timed_out, found)
        ledger = Ledger(request.troubled)
        ledger.spend(root, record.took_us, 0)
        request.shares = ledger.shares
        if request.took_us(phases.ENTRY_KEY_WAIT):
            found[tags.WAITED_FOR_KEY] = 1
        if request.troubled:
            request.bars = ledger.bars
            request.events = self._events
            if self._records > MAX_REQUESTS_SHARING_LINES:
                self._line_scope = self._line_scope or Scope(self._events)
                request.events = self._line_scope.during(root, handlers)
        self._result.requests = plus(self._result.requests, request)

    def _request(self, root: Span, handlers: list[Span]) -> Request:
        record = root.access
        assert record is not None
        operation = record.operation
        request = Request(
            readable(record.trace_id), operation.side, operation.name, record.status, record.at_us, record.took_us
        )
        request.size_bytes = size_bytes(record)
        if root.kind is Kind.CALL:
            request.client = record.process.pod or None
        if handlers and not handlers[-1].stand_in:
            request.node = handlers[-1].process.pod or None
        request.pid, request.thread = record.process.pid, record.thread
        request.params, request.source = record.params, record.source
        request.peers = self._peers
        request.slow = record.took_us >= self._slow_us
        return request

    def _tag(self, record: Access, root: Span, handlers: list[Span], found: dict[str, int]) -> None:
        if self._tagged and self._records == 1:
            _count_tags(self._tagged, found)
        elif self._tagged:
            self._tag_scope = self._tag_scope or Scope(self._tagged)
            _count_tags(self._tag_scope.during(root, handlers), found)
        if record.status and (record.status == STATUS_DEADLINE or "RPC_RECV_TIMEOUT" in record.reply):
            found.setdefault(tags.DEADLINE_PASSED, 1)
        for handler in handlers:
            if handler.rpc == "Publish" and handler.access is not None and is_retry(handler.access.params):
                found.setdefault(tags.SEVERAL_ATTEMPTS, 2)
        if self._truncated:
            found[tags.TRUNCATED] = 1


def _is_sdk(fold: Fold) -> bool:
    return bool(fold.entry_address) or any(span.hop == ENTRY and span.kind is Kind.RPC for span in fold.loose)


def _count_tags(events: list[Event], found: dict[str, int]) -> dict[str, int]:
    for event in events:
        tag = event.shape.tag or tags.URMA_FAILURE
        found[tag] = found.get(tag, 0) + 1
    return found


def _count_rpc(spans: list[Span], rpc: str) -> int:
    return len([span for span in spans if span.rpc == rpc]) if rpc else 0


def _mark_parked(call: Span) -> None:
    """A parked Get's access record may carry another trace's id. The SDK's framework line still has it."""
    for attempt in call.children:
        for wire in attempt.children:
            if wire.parts and wire.parts[0].access is None and not wire.parts[0].stand_in:
                wire.served_us = wire.parts[0].took_us


def _copy_attempt(span: Span) -> Span:
    """Nested calls share their RPCs, and each attaches the handlers to them anew."""
    copy = Span(span.kind, span.phase, span.process, span.thread, span.end_us, span.took_us)
    copy.hop, copy.rpc, copy.peer, copy.wire = span.hop, span.rpc, span.peer, span.wire
    copy.silent, copy.failed = span.silent, span.failed
    for child in span.children:
        copy.add_child(_copy_attempt(child))
    return copy
