"""Decides whether time that no line explains may be blamed on the pod where it was spent.

Not knowing is no evidence. Such time belongs to its pod only if all of these hold:

- the pod's INFO log was being read, so a slow step inside would have been seen;
- the pod left no call open that could have taken the time;
- the pod wrote no timing line in this trace that kvwatch cannot read.
"""

from typing import Final

from kvwatch.diagnose import phases
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.open_calls import has_more_open_calls, open_calls
from kvwatch.diagnose.process_spans import ProcessSpans
from kvwatch.diagnose.spans import Span, SpanKind, total_us
from kvwatch.logs.event import Access, Event, Message, Process
from kvwatch.logs.message_type import ENTRY, META, NOTIFY, Role
from kvwatch.logs.messages import CALLER_QUEUE
from kvwatch.logs.rpcs import DIRECT_READ, FANNING_RPCS, NOTIFYING_RPCS, failed_call

# A slow step inside these would be in the INFO log. Without that log, they are only what an access record leaves over.
_NEED_INFO_LOG: Final = frozenset({phases.ENTRY_PROCESS, phases.CLIENT_DEVICE})
_CALLER_QUEUE: Final = CALLER_QUEUE.name
_MAX_LOOKED_AT: Final = 256
_WAKING_US: Final = 5000  # the threads of a process that was paused all go on within this time


class Certainty:
    """Answers for the spans of one trace."""

    def __init__(self, events: list[Event], processes: list[ProcessSpans], directory: Directory) -> None:
        self._events: Final = events
        self._processes: Final = processes
        self._directory: Final = directory
        self._unread: Final = {each.process.key for each in processes if each.unread}
        self._stirred: Final[list[Event]] = []
        self._notices: Final[list[Message]] = []
        for event in events:
            if event.type.meaning == _CALLER_QUEUE:
                self._stirred.append(event)
            elif event.type.hop == NOTIFY and isinstance(event, Message) and event.peer:
                self._notices.append(event)
        del self._stirred[:-_MAX_LOOKED_AT], self._notices[:-_MAX_LOOKED_AT]

    def other_suspects(self, span: Span, own_us: int) -> list[str] | None:
        """None if the span's own time is surely its pod's. Otherwise the peers that may have taken it, if any."""
        if span.fallback and span.kind is SpanKind.HANDLER:
            # A summary timed it. It lists the calls that the handler made, except those of a batch to its masters.
            return [] if _may_hide_masters(span, own_us) else None
        doubtful = span.process.key in self._unread or (span.phase in _NEED_INFO_LOG and not self.read_info_log(span))
        peers: list[str] = []
        if span.kind is SpanKind.CALL:
            peers = [span.callee or span.peer, *[child.callee or child.peer for child in span.children]]
            # A summary lists a direct read's own steps. What it leaves over may be a call to the local worker.
            doubtful = doubtful or any(each.rpc == DIRECT_READ for each in span.unplaced)
        elif span.kind is SpanKind.HANDLER:
            left_open = [call for call in open_calls(span) if not self._is_pod(call.begin.peer, span.process)]
            peers = [call.begin.peer for call in left_open] + [each.peer for each in span.children if each.at_least]
            could_take_us = sum([call.at_most_us for call in left_open])
            doubtful = doubtful or 2 * could_take_us >= own_us or any(each.at_least for each in span.children)
            if has_more_open_calls(span):
                doubtful = True
                peers += [each.peer for each in span.children[-_MAX_LOOKED_AT:] if each.is_rpc()]
            if _may_hide_masters(span, own_us):
                doubtful = True
                peers += [each.process.name for each in self._processes if META in each.served]
            call = failed_call(span.access.reply) if span.failed and span.access is not None else None
            if call is not None and not any(child.hop == call.hop for child in span.children):
                doubtful = True
                peers.append(call.callee)
        return [peer for peer in peers if peer] if doubtful else None

    def waited_on(self, rpc: Span) -> list[str] | None:
        """For an SDK's call that got no answer: the peers that its worker had called and was still waiting for."""
        if rpc.hop != ENTRY and rpc.kind is not SpanKind.CALL:
            return None
        for process in self._processes:
            waiting = [begin.peer for begin in process.still_waiting() if not self._is_pod(begin.peer, process.process)]
            if waiting and not process.has_handlers and not process.has_calls:
                return [peer for peer in waiting if peer]
        return None

    def notified_unseen(self, call: Span) -> list[str] | None:
        """For a call whose master may have waited on the other holders of a key: those that are known.

        None if the master's own lines time that wait, or show that there was none.
        """
        if (
            call.rpc not in NOTIFYING_RPCS
            or call.unplaced
            or call.phase == phases.META_PROCESS
            or call.never_connected()
        ):
            return None
        master = call.callee or call.peer
        if not any(self._is_pod(master, each.process) for each in self._processes):
            return []
        if call.children:
            return None
        return [notice.peer for notice in self._notices if self._is_pod(master, notice.process)] or None

    def was_asleep(self, call: Span) -> bool:
        """Whether a caller that gave up may have been paused itself: just then, it sent the call or found the reply."""
        key = call.process.key
        return any(each.process.key == key and abs(each.at_us - call.end_us) <= _WAKING_US for each in self._stirred)

    def was_heard(self, call: Span) -> bool:
        """Whether the callee of an unanswered call logged work early in it. Then the answer may have been lost."""
        callee, early_us = call.callee or call.peer, call.start_us + call.took_us // 2
        return (call.hop == NOTIFY or (call.hop != ENTRY and not call.unplaced)) and any(
            call.start_us <= event.at_us <= early_us
            for each in self._processes
            if each.process is not call.process and self._is_pod(callee, each.process)
            for event in each.events[:_MAX_LOOKED_AT]
        )

    def owners_that_refused(self, call: Span) -> list[str] | None:
        """An SDK that reads directly sleeps and asks again for keys whose owner is gone. No line times that."""
        if call.kind is not SpanKind.CALL and call.rpc != DIRECT_READ:
            return None
        refused = [each for each in self._events[:_MAX_LOOKED_AT] if isinstance(each, Message) and each.refuser]
        return [each.refuser for each in refused if each.process is call.process and ":" in each.refuser] or None

    def read_info_log(self, span: Span) -> bool:
        key = span.process.key
        if 0 < self._directory.info_logs.get(key, 0) <= span.end_us:
            return True
        return any(event.process.key == key and _is_info(event) for event in self._events)

    def understands(self, worker: str) -> bool:
        """Whether the trace has INFO lines of that worker, none of them unread and none of an open call."""
        return any(
            self._is_pod(worker, each.process) and each.understood and not each.unread and not each.still_waiting()
            for each in self._processes
        )

    def _is_pod(self, party: str, process: Process) -> bool:
        return bool(party) and self._directory.name(party) == self._directory.name(process.name)


def _may_hide_masters(handler: Span, own_us: int) -> bool:
    """Whether it asked masters without announcing it. Such a call may print nothing, however slow it is."""
    announced = handler.rpc != "MultiPublish" and any(each.hop == META for each in handler.instants)
    return handler.rpc in FANNING_RPCS and not announced and own_us > total_us(handler.unplaced)


def _is_info(event: Event) -> bool:
    return not isinstance(event, Access) and (event.type.role is not Role.OTHER or event.process.info_from_us > 0)
