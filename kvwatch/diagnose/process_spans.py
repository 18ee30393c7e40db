"""Turns the lines of each process in a trace into spans, on that process's clock alone.

A line is written when its span ends, so children come before their parent. A span is an orphan until a later line
covers it and adopts it.
"""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose import phases
from kvwatch.diagnose.cost_lists import direct_read_us, listed_total_us
from kvwatch.diagnose.nesting import MAX_PASSED_OVER, MAX_PEERS, adopt_into_rpc, has_finer, take_inside
from kvwatch.diagnose.spans import HOP_PHASES, WHOLE_MS_SLACK_US, Span, SpanKind, span_of
from kvwatch.logs.event import ANSWERED, REFUSED, SUCCEEDED, UNANSWERED, Access, Event, Message, RpcBreakdown
from kvwatch.logs.message_type import ENTRY, META, NOTIFY, Role
from kvwatch.logs.messages import LINES_LEFT_OUT, PULL_RECORD
from kvwatch.logs.operations import SDK
from kvwatch.logs.rpcs import RPC_ALIASES, SERVICE_HOPS

_MOVED_START_US: Final = 500
_QUERY_START_US: Final = 250  # from the line that announces a query to the start of its RPC


@mypyc_attr(acyclic=True)
class TraceFacts:
    """What the processes of one trace add up to."""

    def __init__(self) -> None:
        self.tagged: Final[list[Event]] = []  # the events that give a tag
        self.peers: Final[list[str]] = []  # addresses of the masters and data workers that were called
        self.handlers: Final[list[Span]] = []  # of entry workers
        self.callees: Final[list[Span]] = []  # the handlers of masters and data workers
        self.master = ""  # the first whose address was announced
        self.asked_several = False  # and then another's
        self.is_cut = False  # kvwatch has left some of its lines out


@mypyc_attr(acyclic=True)
class ProcessSpans:
    """What one process logged under one trace id. `events` are in the order of time."""

    def __init__(self, events: list[Event], facts: TraceFacts) -> None:
        self.events: Final = events
        self.process: Final = events[0].process
        self.orphans: list[Span] = []  # in the order of their ends
        self.has_calls = False  # it wrote an SDK's access record
        self.has_handlers = False  # it wrote a worker's access record, or a line that times the entry worker's handler
        self.has_queues = False
        self.address = ""
        self.entry_address = ""  # of the worker that this SDK process called
        self.called_peers = False
        self.understood = 0  # INFO lines that were recognised
        self.unread = False  # it wrote a timing line, or a record of an operation, that kvwatch does not know
        self.served: tuple[str, ...] = ()  # the hops on which it was called
        self.master_visits = 0  # handlers that are known to have run, timed or not
        self.pull_visits = 0
        self._facts: Final = facts
        self._begun: dict[int, Span] = {}  # by thread: the call that it has announced
        for event in events:
            self._add(event)

    def still_waiting(self) -> list[Span]:
        """The announcements of calls that were the last thing that their thread logged."""
        return [begin for begin in self._begun.values() if begin.hop != NOTIFY and begin is self._last_on(begin.thread)]

    def _last_on(self, thread: int) -> Span | None:
        return next((span for span in reversed(self.orphans) if span.thread == thread), None)

    def _add(self, event: Event) -> None:
        if isinstance(event, Access):
            if event.operation.side == SDK:
                self.has_calls = True
            else:
                self.has_handlers = True
                self.unread = self.unread or not event.operation.known
            return
        self.understood += 1
        if event.type.tag and not (isinstance(event, Message) and event.result == ANSWERED):
            self._facts.tagged.append(event)
        if event.type.serves and event.type.hop not in self.served:
            self.served = (*self.served, event.type.hop)
        if isinstance(event, RpcBreakdown):
            self._breakdown(event)
        elif isinstance(event, Message):
            self._message(event)
        elif event.type.role is Role.UNREAD:
            self._unread(event)
        elif event.type.role is not Role.NOTE:
            self._message(Message(event.type, event.at_us, event.process, event.thread))
        elif event.type is LINES_LEFT_OUT:
            self._facts.is_cut = True

    def _message(self, event: Message) -> None:
        role = event.type.role
        if event.own:
            self.address = event.own
        if role is Role.RPC:
            self._rpc(event)
        elif role is Role.HANDLER:
            self.has_handlers = True
        elif role is Role.BEGIN:
            self._begin(event)
        elif role is Role.END:
            self._end(event)
        elif role is Role.CALLEE:
            self._callee(event)
        elif role is Role.CALLEE_RAN:
            if event.type.hop == META:
                self.master_visits += 1
            else:
                self.pull_visits += 1
        elif role is Role.NOTE:
            if event.peer and event.type.hop == ENTRY:
                self.entry_address = event.peer
        elif role is Role.QUEUE:
            self.has_queues = True
        elif role is Role.URMA:
            self._urma(event)
        elif role is Role.POOL:
            self._pool(event)
        elif role is Role.TIMEOUT:
            instant = span_of(SpanKind.INSTANT, "", event, 0)
            instant.hop, instant.failed = ENTRY, True
            self.orphans.append(instant)
        elif role is Role.UNREAD:
            self._unread(event)
        elif role is Role.STEP:
            self.orphans.append(span_of(SpanKind.STEP, event.type.phase, event, event.took_us))
        else:
            raise ValueError(f"message {event.type.name} has the role {role.value}, which makes no span")

    def _unread(self, event: Event) -> None:
        """It may be the end of a call, and the framework line before it that call's. Nothing says whom it went to."""
        self.unread = True
        last = self.orphans[-1] if self.orphans else None
        if (
            last is not None
            and last.thread == event.thread
            and last.breakdown is not None
            and not last.breakdown.method
        ):
            last.peer = ""

    def _begin(self, event: Message) -> None:
        earlier = self._begun.get(event.thread)
        if earlier is not None and earlier.hop == NOTIFY and event.type.hop == NOTIFY:
            self._bracket(earlier, event)  # holders are told one after another
        instant = span_of(SpanKind.INSTANT, "", event, 0)
        instant.peer = event.peer
        self._note_peer(event.peer)
        if instant.hop == META and event.peer:
            self._facts.master = self._facts.master or event.peer
            self._facts.asked_several = self._facts.asked_several or event.peer != self._facts.master
        self._begun[event.thread] = instant
        self.orphans.append(instant)

    def _end(self, event: Message) -> None:
        hop = event.type.hop
        self._follow_move(event, hop, 0)
        begun = self._begun.get(event.thread)
        # A quick query prints no end, so its announcement may be old. A query that fails is timed by another line.
        if begun is not None and begun.rpc != "QueryMeta" and (not hop or hop == begun.hop):
            del self._begun[event.thread]
            self._bracket(begun, event)
        if event.result == UNANSWERED:
            instant = span_of(SpanKind.INSTANT, "", event, 0)
            instant.unanswered, instant.peer = True, event.peer
            self.orphans.append(instant)

    def _bracket(self, begun: Span, end: Message) -> None:
        """A call that no line timed lies between the line that announced it and the one that ended it."""
        span = span_of(SpanKind.RPC, "", end, end.at_us - begun.end_us)
        span.set_hop(begun.hop)
        span.rpc, span.peer, span.unanswered = begun.rpc, begun.peer or end.peer, end.result == UNANSWERED
        span.refused = end.result == REFUSED
        adopt_into_rpc(span, take_inside(self.orphans, span, False, self._begun), False)
        self.orphans.append(span)

    def _rpc(self, event: Message) -> None:
        message_type = event.type
        took_us = direct_read_us(event.cost_list) if event.cost_list else event.took_us
        if not message_type.fans_out and not message_type.fallback:
            self._follow_move(event, message_type.hop, took_us)
        span = span_of(SpanKind.RPC, HOP_PHASES[message_type.hop].rpc, event, took_us)
        span.peer, span.unanswered, span.refused = event.peer, event.result == UNANSWERED, event.result == REFUSED
        if message_type.hop != ENTRY:
            self._note_peer(event.peer)
        elif event.peer:
            self.entry_address = event.peer
        self._begun.pop(event.thread, None)
        if message_type.fallback and has_finer(self.orphans, span):
            return
        adopt_into_rpc(span, take_inside(self.orphans, span, message_type.fans_out, self._begun), message_type.fans_out)
        if event.result == SUCCEEDED and (message_type.code_group > 0 or message_type.fans_out):
            span.unanswered = False
        self.orphans.append(span)

    def _follow_move(self, end: Event, hop: str, took_us: int) -> None:
        """From 0.9.1 on, a handler can wake on another thread after a call. Takes its announcement along."""
        if not self._begun or end.thread in self._begun:
            return
        waiting = [begin for begin in self._begun.values() if begin.hop == hop]
        if took_us:
            start_us = end.at_us - took_us
            waiting = [begin for begin in waiting if abs(begin.end_us - start_us) <= _MOVED_START_US] or waiting
        if isinstance(end, Message) and end.peer:
            waiting = [begin for begin in waiting if not begin.peer or begin.peer == end.peer]
        if len(waiting) != 1:
            return
        left_thread = waiting[0].thread
        self._begun[end.thread] = self._begun.pop(left_thread)
        for span in self.orphans[-MAX_PASSED_OVER:]:
            if span.thread == left_thread:
                span.thread = end.thread

    def _breakdown(self, event: RpcBreakdown) -> None:
        span = span_of(SpanKind.BREAKDOWN, "", event, event.took_us)
        span.breakdown, span.unanswered = event, event.failed
        path, _, method = event.method.rpartition(".")
        hop = SERVICE_HOPS.get(path.rpartition(".")[2]) if path else None
        if hop is not None:
            self._follow_move(event, hop, event.took_us)
        begun = self._begun.get(event.thread)
        if event.method:
            if hop is not None:
                span.set_hop(hop)
                span.rpc = RPC_ALIASES.get(method, method)
            if begun is not None and begun.hop == hop:
                span.peer = begun.peer
        elif begun is not None:
            span.peer = begun.peer
            if begun.rpc != "QueryMeta" or span.end_us - span.took_us - begun.end_us <= _QUERY_START_US:
                span.set_hop(begun.hop)
                span.rpc = begun.rpc
        self.orphans.append(span)

    def _callee(self, event: Message) -> None:
        message_type = event.type
        span = span_of(SpanKind.CALLEE, HOP_PHASES[message_type.hop].process, event, event.took_us)
        span.cost_list, span.fallback = event.cost_list, message_type.fallback
        if not message_type.timed:
            span.took_us, span.slack_us = listed_total_us(event.cost_list), WHOLE_MS_SLACK_US
            if not span.took_us:
                if message_type.rpc == "CreateMultiMeta":  # the only handler that announces itself no other way
                    self.master_visits += 1
                return
        if message_type is PULL_RECORD and has_finer(self.orphans, span):
            return
        for inner in take_inside(self.orphans, span, False, self._begun):
            if inner.kind is SpanKind.CALLEE:  # a fallback: its writes are this handler's
                for write in inner.children:
                    span.children.append(write)
            elif inner.kind is not SpanKind.INSTANT:
                if inner.kind is SpanKind.URMA:
                    inner.phase = phases.DATA_URMA
                elif inner.kind is not SpanKind.STEP:
                    inner.set_hop(NOTIFY)
                span.children.append(inner)
        self.orphans.append(span)

    def _urma(self, event: Message) -> None:
        span = span_of(SpanKind.URMA, event.type.phase, event, event.took_us)
        span.peer, span.failed = event.peer, event.result != SUCCEEDED
        if span.failed:
            self._facts.tagged.append(event)
        # The chunks of a value are posted together, and waited for one after another.
        for chunk in take_inside(self.orphans, span, False, self._begun):
            span.took_us = max(span.took_us, span.end_us - chunk.start_us)
            span.failed = span.failed or chunk.failed
        self.orphans.append(span)

    def _pool(self, event: Message) -> None:
        if event.type.failed:
            for earlier in self.orphans[-8:]:
                waited = earlier.phase == phases.ENTRY_POOL_WAIT and earlier.thread == event.thread
                if waited and event.at_us - earlier.end_us < earlier.took_us:  # the same wait, printed twice
                    earlier.failed = True
                    return
        if event.took_us:
            span = span_of(SpanKind.STEP, event.type.phase, event, event.took_us)
            span.failed = event.type.failed
            self.orphans.append(span)

    def _note_peer(self, address: str) -> None:
        if address:
            self.called_peers = True
            peers = self._facts.peers
            if len(peers) < MAX_PEERS and address not in peers:
                peers.append(address)
