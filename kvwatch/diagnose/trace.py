"""Splits the requests of one trace into phases. The result depends on its events alone, in whatever order they come."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose import latency_summary, phases, tags
from kvwatch.diagnose.access_records import outcome, request_of
from kvwatch.diagnose.attribution import Attribution, waited_for
from kvwatch.diagnose.certainty import Certainty
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.event_index import EventIndex
from kvwatch.diagnose.failures import refusers
from kvwatch.diagnose.grouping import events_by_process
from kvwatch.diagnose.handler_matching import awaited_handlers, match_handlers
from kvwatch.diagnose.handlers import served_work, sort_roles
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.process_spans import ProcessSpans, TraceFacts
from kvwatch.diagnose.request import ERROR, MISS, OK, Request
from kvwatch.diagnose.sdk_call import attach_handlers, mark_device_copy, name_failed_callee
from kvwatch.diagnose.spans import Span, SpanKind, total_us
from kvwatch.diagnose.trace_tree import MAX_UNMATCHED, attach_callees, gather_calls, is_sdk, mark_parked, note_address
from kvwatch.logs.event import Access, Event
from kvwatch.logs.messages import KEY_NOT_FOUND
from kvwatch.logs.params import first_key, is_retry, waits_for_key
from kvwatch.logs.statuses import STATUS_DEADLINE, hides_refusal
from kvwatch.logs.summary import summary_in

MAX_REQUESTS_SHARING_LINES: Final = 8  # beyond this, each request keeps only its own lines as evidence


@mypyc_attr(acyclic=True)
class Diagnosis:
    """What one trace comes to.

    `served` is the work done for requests that began on other nodes, as (work, microseconds). `stray_tags` are the tags
    of a trace that has no request here. `addresses` are (address, pod) of workers that served a call to that address
    and never printed it themselves.
    """

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.served: list[tuple[str, int]] = []
        self.stray_tags: list[str] = []
        self.addresses: list[tuple[str, str]] = []


def diagnose(
    events: list[Event],
    slow: SlowLimits,
    truncated: bool = False,
    claimed: bool = False,
    directory: Directory | None = None,
) -> Diagnosis:
    """The requests come without blame. Use `Diagnoser`, which explains the arguments, to get them blamed."""
    return _Trace(events, slow, truncated, Directory() if directory is None else directory).diagnose(claimed)


@mypyc_attr(acyclic=True)
class _Trace:
    """The work on one trace: gathers the spans of all processes, matches them, and finishes each request."""

    def __init__(self, events: list[Event], slow: SlowLimits, truncated: bool, directory: Directory) -> None:
        self._events = events
        self._slow = slow
        self._directory = directory
        self._certainty: Certainty | None = None
        self._facts: Final = TraceFacts()
        self._processes: Final = [ProcessSpans(group, self._facts) for group in events_by_process(events)]
        self._truncated = truncated or self._facts.is_cut
        self._result: Final = Diagnosis()
        self._calls: Final[list[Span]] = []
        self._handlers = self._facts.handlers
        self._callees: Final = self._facts.callees
        self._tagged: Final = self._facts.tagged
        self._understood = 0
        self._records = 0
        self._tag_index: EventIndex | None = None
        self._line_index: EventIndex | None = None

    def diagnose(self, claimed: bool) -> Diagnosis:
        for process in self._processes:
            self._gather(process)
        calls = self._calls
        if not calls and not self._handlers:
            self._note_stray_tags()
            return self._result
        matched, unmatched = match_handlers(calls, self._handlers)
        recorded: list[Span] = []
        if unmatched and not claimed:
            recorded = [handler for handler in unmatched if handler.access is not None]
        self._records = len(calls) + len(recorded)

        for at, call in enumerate(calls):
            matched[at] = self._prepare_call(call, matched[at])
        for at, call in enumerate(calls):
            for handler in matched[at]:
                if not handler.peer and len(matched[at]) <= 2:
                    handler.peer = call.peer
        attach_callees(calls, self._handlers, self._processes, self._facts, self._result.addresses)
        for at, call in enumerate(calls):
            self._finish_call(call, matched[at])
        for handler in recorded:
            self._finish(self._request(handler, [handler]), handler, [handler])
        if not self._records and not claimed:
            self._note_stray_tags()
        return self._result

    def _note_stray_tags(self) -> None:
        if self._tagged:
            self._result.stray_tags = list(_count_tags(self._tagged, {}))

    def _gather(self, process: ProcessSpans) -> None:
        self._understood += process.understood
        handlers_before, callees_before = len(self._handlers), len(self._callees)
        if process.has_handlers or (process.orphans and not process.has_calls and not is_sdk(process)):
            sort_roles(process, self._facts)
        if process.has_calls:
            gather_calls(process, self._calls)
        elif len(self._handlers) == handlers_before and (
            len(self._callees) > callees_before or process.master_visits or process.pull_visits
        ):
            self._result.served += served_work(process, self._callees[callees_before:])

    def _prepare_call(self, call: Span, handlers: list[Span]) -> list[Span]:
        """Returns the handlers that the call waited for."""
        if len(handlers) > 1:
            handlers = awaited_handlers(call, handlers)
        handlers = self._read_summary(call, handlers)
        if call.failed:
            name_failed_callee(call)
        elif len(handlers) == 1 and not handlers[0].fallback:
            note_address(self._result.addresses, call.peer, handlers[0])
        return handlers

    def _read_summary(self, call: Span, handlers: list[Span]) -> list[Span]:
        """Returns the call's handlers, among them any that only its summary reports."""
        summary = summary_in(call.access.params) if call.access is not None else None
        if summary is None:
            return handlers
        meaning = latency_summary.client_meaning(summary, call.took_us, total_us(handlers))
        latency_summary.add_client_values(call, summary, meaning, handlers)
        if not handlers:
            handlers = latency_summary.reported_handlers(call, summary, meaning)
            self._handlers = self._handlers + handlers
        elif len(handlers) == 1 and handlers[0].access is None:
            latency_summary.add_worker_values(handlers[0], summary, meaning)
        latency_summary.add_own_time(call, summary, handlers)
        return handlers

    def _finish_call(self, call: Span, handlers: list[Span]) -> None:
        # Python's MCreate starts its clock after the work, and logs a few microseconds.
        worker_us = total_us(handlers) if call.rpc == "MultiCreate" else 0
        timed_by_worker = worker_us > 2 * call.took_us and not call.failed
        if timed_by_worker:
            call.took_us = worker_us
        request = self._request(call, handlers)
        found = request.tags
        if timed_by_worker:
            found[tags.TIMED_BY_WORKER] = 1
        abandoned = attach_handlers(call, handlers, not self._understood)
        if abandoned:
            found[tags.WORKED_AFTER_CALLER_LEFT] = abandoned
        if len(handlers) > 1 or len(call.children) > 1:
            attempts = max(_count_rpc(handlers, call.rpc), _count_rpc(waited_for(call.children), call.rpc))
            if attempts > 1:
                found[tags.SEVERAL_ATTEMPTS] = attempts
        if request.may_wait:
            mark_parked(call)
        if call.access is not None and call.access.operation.copies_to_device:
            mark_device_copy(call)
        self._finish(request, call, handlers)

    def _finish(self, request: Request, root: Span, handlers: list[Span]) -> None:
        record, found = root.access, request.tags
        assert record is not None
        self._tag(record, root, handlers, found)
        timed_out = root.kind is SpanKind.HANDLER and root.failed and not record.status
        request.outcome = outcome(record, timed_out, found)
        if root.rpc == "Get":
            request.keys_missing = self._keys_missing(request, handlers)
        attribution = Attribution(request.times, self._certain() if request.troubled else None, self._truncated)
        attribution.spend(root, root.took_us, 0)
        if request.may_wait and request.took_us(phases.ENTRY_KEY_WAIT):
            found[tags.WAITED_FOR_KEY] = 1
        if request.outcome == ERROR:
            request.refusers = refusers(root, handlers, self._lines_of(root, handlers, self._attempts()))
            if request.refusers:
                found[tags.REFUSED] = 1
        if request.troubled:
            request.bars = attribution.bars
            request.events = self._lines_of(root, handlers, MAX_REQUESTS_SHARING_LINES)
        self._result.requests.append(request)

    def _attempts(self) -> int:
        """How many of the trace's requests may be attempts at one call: only a worker's, for the same keys."""
        if self._calls or not 1 < self._records <= MAX_UNMATCHED:
            return 1
        keys = {first_key(handler.access.params) for handler in self._handlers if handler.access is not None}
        return self._records if len(keys) == 1 else 1

    def _lines_of(self, root: Span, handlers: list[Span], max_sharing: int) -> list[Event]:
        """All lines of the trace, unless it has more requests than `max_sharing`."""
        if self._records <= max_sharing:
            return self._events
        self._line_index = self._line_index or EventIndex(self._events)
        return self._line_index.during(root, handlers)

    def _certain(self) -> Certainty:
        if self._certainty is None:
            self._certainty = Certainty(self._events, self._processes, self._directory)
        return self._certainty

    def _keys_missing(self, request: Request, handlers: list[Span]) -> int | None:
        """A batch with one hit has status 0. Only the worker's INFO log tells of its missing keys, one line each."""
        keys = request.keys
        if keys is None or request.outcome != OK:
            return keys if request.outcome == MISS else None
        if keys <= 1:
            return 0
        last = handlers[-1] if handlers else None
        if last is None or last.access is None or last.rpc != "Get" or self._truncated:
            return None
        sampled_out = last.process.is_sampling() and not last.access.params.endswith("logSampled:true")
        if sampled_out or not self._certain().read_info_log(last):
            return None
        if self._records > 1 or len(handlers) > 1:
            self._tag_index = self._tag_index or EventIndex(self._tagged)
        lines = self._tagged if self._tag_index is None else self._tag_index.during(last, [])
        return min(keys - 1, len([line for line in lines if line.type.meaning == KEY_NOT_FOUND.name]))

    def _request(self, root: Span, handlers: list[Span]) -> Request:
        record = root.access
        assert record is not None
        request = request_of(record, root.took_us, self._slow)
        request.may_wait = root.rpc == "Get" and _may_wait(root, handlers)
        if handlers and not handlers[-1].fallback:
            request.node = handlers[-1].process.pod or None
        request.peers = self._facts.peers
        return request

    def _tag(self, record: Access, root: Span, handlers: list[Span], found: dict[str, int]) -> None:
        if self._tagged and self._records == 1:
            _count_tags(self._tagged, found)
        elif self._tagged:
            self._tag_index = self._tag_index or EventIndex(self._tagged)
            _count_tags(self._tag_index.during(root, handlers), found)
        if record.status and (record.status == STATUS_DEADLINE or "RPC_RECV_TIMEOUT" in record.reply):
            found.setdefault(tags.DEADLINE_PASSED, 1)
        if record.status:
            replies = [handler.access.reply for handler in handlers if handler.access is not None]
            if hides_refusal(record.status, " ".join([record.reply, *replies])):  # Python's MSet logs no reply
                found[tags.REFUSED] = 1
        for handler in handlers:
            if handler.rpc == "Publish" and handler.access is not None and is_retry(handler.access.params):
                found.setdefault(tags.SEVERAL_ATTEMPTS, 2)
        if self._truncated:
            found[tags.TRUNCATED] = 1


def _may_wait(root: Span, handlers: list[Span]) -> bool:
    """A hetero call's own record has no timeout, but its worker's has."""
    if root.access is not None and not root.access.operation.copies_to_device:
        return waits_for_key(root.access.params)
    return any(handler.access is not None and waits_for_key(handler.access.params) for handler in handlers)


def _count_tags(events: list[Event], found: dict[str, int]) -> dict[str, int]:
    for event in events:
        tag = event.type.tag or tags.URMA_FAILURE
        found[tag] = found.get(tag, 0) + 1
    return found


def _count_rpc(spans: list[Span], rpc: str) -> int:
    return len([span for span in spans if span.rpc == rpc]) if rpc else 0
