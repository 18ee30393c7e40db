"""Folds the lines of one process into spans, on that process's clock alone.

A line is written when its span ends, so children come before their parent. Each span waits in `loose`
until a later line covers it and adopts it.
"""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose import phases
from kvwatch.diagnose.exceed import listed_total_us
from kvwatch.diagnose.lists import NOTHING, plus
from kvwatch.diagnose.span import HOP_PHASES, WHOLE_MS_SLACK_US, Kind, Span, span_of
from kvwatch.logs.event import SILENT, SUCCEEDED, Access, Event, Message, Process, Wire
from kvwatch.logs.message_type import DATA, ENTRY, META, NOTIFY, Role
from kvwatch.logs.messages import POOL_TIMEOUT, RPC_ALIASES, SERVICE_HOPS
from kvwatch.logs.operations import SDK

MAX_PEERS: Final = 64
_MAX_PASSED_OVER: Final = 256  # spans of other threads that one adoption looks past
_QUERY_START_US: Final = 250  # from the line that announces a query to the start of its RPC
_NONE_BEGUN: Final[dict[int, Span]] = {}  # shared, and never changed


@mypyc_attr(acyclic=True)
class Fold:
    def __init__(self, process: Process) -> None:
        self.process: Final = process
        self.calls: list[Access] = NOTHING
        self.records: list[Access] = NOTHING  # the worker's access records
        self.dones: list[Message] = NOTHING
        self.queues: list[Message] = NOTHING
        self.loose: list[Span] = NOTHING
        self.handlers: list[Span] = NOTHING  # these two are for `sort_roles` to fill
        self.serves: list[Span] = NOTHING
        self.tagged: list[Event] = NOTHING
        self.address = ""
        self.entry_address = ""  # of the worker that this SDK process called
        self.peers: list[str] = NOTHING
        self.understood = 0  # INFO lines that were recognised
        self.master_visits = 0  # handlers that are known to have run, timed or not
        self.pull_visits = 0
        self._begun = _NONE_BEGUN  # by thread: the call that it has announced

    def add(self, event: Event) -> None:
        if isinstance(event, Access):
            if event.operation.side == SDK:
                self.calls = plus(self.calls, event)
            else:
                self.records = plus(self.records, event)
            return
        self.understood += 1
        if event.shape.tag:
            self.tagged = plus(self.tagged, event)
        if isinstance(event, Wire):
            self._wire(event)
        elif isinstance(event, Message):
            self._message(event)
        elif event.shape.role is not Role.NOTE:
            self._message(Message(event.shape, event.at_us, event.process, event.thread))

    def _message(self, event: Message) -> None:
        role = event.shape.role
        if event.own:
            self.address = event.own
        if role is Role.RPC:
            self._rpc(event)
        elif role is Role.HANDLER:
            self.dones = plus(self.dones, event)
        elif role is Role.BEGIN:
            self._begin(event)
        elif role is Role.END:
            self._end(event)
        elif role is Role.SERVE:
            self._serve(event)
        elif role is Role.SERVING:
            if event.shape.hop == META:
                self.master_visits += 1
            else:
                self.pull_visits += 1
        elif role is Role.NOTE:
            if event.peer and event.shape.hop == ENTRY:
                self.entry_address = event.peer
        elif role is Role.QUEUE:
            self.queues = plus(self.queues, event)
        elif role is Role.URMA:
            self._urma(event)
        elif role is Role.POOL:
            self._pool(event)
        elif role is Role.TIMEOUT:
            mark = span_of(Kind.MARK, "", event, 0)
            mark.hop, mark.failed = ENTRY, True
            self.loose = plus(self.loose, mark)
        else:
            phase = phases.ENTRY_L2 if role is Role.L2 else phases.CLIENT_PROCESS
            self.loose = plus(self.loose, span_of(Kind.STEP, phase, event, event.took_us))

    def _begin(self, event: Message) -> None:
        earlier = self._begun_on(event.thread)
        if earlier is not None and earlier.hop == NOTIFY and event.shape.hop == NOTIFY:
            self._bracket(earlier, event)  # holders are told one after another
        mark = span_of(Kind.MARK, "", event, 0)
        mark.peer = event.peer
        self._note_peer(event.peer)
        if self._begun is _NONE_BEGUN:
            self._begun = {}
        self._begun[event.thread] = mark
        self.loose = plus(self.loose, mark)

    def _end(self, event: Message) -> None:
        begun = self._begun_on(event.thread)
        hop = event.shape.hop
        # A query's announcement is often left standing, as a quick one prints no end. Its failure is timed.
        if begun is not None and begun.rpc != "QueryMeta" and (not hop or hop == begun.hop):
            del self._begun[event.thread]
            self._bracket(begun, event)
        if event.result == SILENT:
            mark = span_of(Kind.MARK, "", event, 0)
            mark.silent = True
            self.loose = plus(self.loose, mark)

    def _bracket(self, begun: Span, end: Message) -> None:
        """A call that no line timed lies between the line that announced it and the one that ended it."""
        span = span_of(Kind.RPC, "", end, end.at_us - begun.end_us)
        span.set_hop(begun.hop)
        span.rpc, span.peer, span.silent = begun.rpc, begun.peer, end.result == SILENT
        self._adopt_into_rpc(span, False)
        self.loose = plus(self.loose, span)

    def _rpc(self, event: Message) -> None:
        shape = event.shape
        span = span_of(Kind.RPC, HOP_PHASES[shape.hop].rpc, event, event.took_us)
        span.peer, span.silent = event.peer, event.result == SILENT
        if shape.hop != ENTRY:
            self._note_peer(event.peer)
        elif event.peer:
            self.entry_address = event.peer
        if self._begun_on(event.thread) is not None:
            del self._begun[event.thread]
        if shape.stand_in and self._has_finer(span):
            return
        self._adopt_into_rpc(span, shape.fans_out)
        if event.result == SUCCEEDED and (shape.code_group > 0 or shape.fans_out):
            span.silent = False
        self.loose = plus(self.loose, span)

    def _adopt_into_rpc(self, span: Span, fans_out: bool) -> None:
        announced = 0
        for inner in self._take(span, fans_out):
            if inner.kind is not Kind.MARK:
                if inner.kind is Kind.WIRE and inner.hop != NOTIFY and not (inner.wire and inner.wire.method):
                    if inner.hop != span.hop:
                        inner.peer = ""
                    inner.set_hop(span.hop)
                    inner.rpc, inner.peer = span.rpc, span.peer or inner.peer
                elif inner.hop == span.hop and inner.kind is not Kind.SERVE and not inner.peer:
                    inner.peer = span.peer
                span.add_child(inner)
            elif inner.silent:
                span.silent = True
            elif inner.hop == span.hop and inner.peer != span.peer:
                announced += 1
                span.peer = span.peer or inner.peer
        if fans_out and announced > 1:
            span.peer = ""

    def _take(self, parent: Span, any_thread: bool) -> list[Span]:
        """Removes from `loose`, and returns in order, what lies inside `parent` and can be part of it."""
        loose = self.loose
        taken: list[Span] = NOTHING
        start_us = parent.end_us - parent.took_us - parent.slack_us
        at = len(loose) - 1
        passed_over = 0
        while at >= 0 and passed_over < _MAX_PASSED_OVER and loose[at].end_us >= start_us:
            inner = loose[at]
            if (any_thread or inner.thread == parent.thread) and _can_hold(parent, inner):
                taken = plus(taken, loose.pop(at))
            else:
                passed_over += 1
            at -= 1
        if len(taken) > 1:
            taken.reverse()
        return taken

    def _has_finer(self, span: Span) -> bool:
        for at in range(max(0, len(self.loose) - _MAX_PASSED_OVER), len(self.loose)):
            inner = self.loose[at]
            same_kind = inner.kind is span.kind and inner.hop == span.hop and inner.thread == span.thread
            if same_kind and inner.end_us > span.end_us - span.took_us:
                return True
        return False

    def _wire(self, event: Wire) -> None:
        span = span_of(Kind.WIRE, "", event, event.took_us)
        span.wire, span.silent = event, event.failed
        begun = self._begun_on(event.thread)
        if event.method:
            path, _, method = event.method.rpartition(".")
            hop = SERVICE_HOPS.get(path.rpartition(".")[2])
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
        self.loose = plus(self.loose, span)

    def _serve(self, event: Message) -> None:
        shape = event.shape
        span = span_of(Kind.SERVE, HOP_PHASES[shape.hop].process, event, event.took_us)
        span.listed, span.stand_in = event.detail, shape.stand_in
        if not shape.timed:
            span.took_us, span.slack_us = listed_total_us(event.detail), WHOLE_MS_SLACK_US
            if not span.took_us:
                if shape.rpc == "CreateMultiMeta":  # the only handler that announces itself no other way
                    self.master_visits += 1
                return
        for inner in self._take(span, False):
            if inner.kind is Kind.SERVE:  # a stand-in: its writes are this handler's
                for write in inner.children:
                    span.add_child(write)
            elif inner.kind is not Kind.MARK:
                if inner.kind is Kind.URMA:
                    inner.phase = phases.DATA_URMA
                else:
                    inner.set_hop(NOTIFY)
                span.add_child(inner)
        self.loose = plus(self.loose, span)

    def _urma(self, event: Message) -> None:
        span = span_of(Kind.URMA, phases.ENTRY_URMA, event, event.took_us)
        span.peer, span.failed = event.peer, event.result != SUCCEEDED
        if span.failed:
            self.tagged = plus(self.tagged, event)
        self.loose = plus(self.loose, span)

    def _pool(self, event: Message) -> None:
        if event.shape is POOL_TIMEOUT:
            for earlier in self.loose[-8:]:
                waited = earlier.phase == phases.ENTRY_POOL_WAIT and earlier.thread == event.thread
                if waited and event.at_us - earlier.end_us < earlier.took_us:  # the same wait, printed twice
                    earlier.failed = True
                    return
        if event.took_us:
            span = span_of(Kind.STEP, phases.ENTRY_POOL_WAIT, event, event.took_us)
            span.failed = event.shape is POOL_TIMEOUT
            self.loose = plus(self.loose, span)

    def _begun_on(self, thread: int) -> Span | None:
        return self._begun.get(thread) if self._begun else None

    def _note_peer(self, address: str) -> None:
        if address and address not in self.peers and len(self.peers) < MAX_PEERS:
            self.peers = plus(self.peers, address)


def _can_hold(parent: Span, inner: Span) -> bool:
    kind = inner.kind
    if kind is Kind.MARK:
        return not inner.failed
    if parent.kind is Kind.SERVE:
        if kind is Kind.SERVE:
            return inner.stand_in and not parent.stand_in
        if parent.hop == DATA:
            return kind is Kind.URMA
        return kind is Kind.WIRE or inner.hop == NOTIFY
    if kind is Kind.WIRE:
        return inner.thread == parent.thread or not inner.hop or inner.hop == parent.hop
    if parent.hop == META and (inner.hop == NOTIFY or (kind is Kind.SERVE and inner.hop == META)):
        return True  # a local master
    # Calls nest one level deep at most, so that no input can build a tower of them.
    return kind is Kind.RPC and inner.hop == parent.hop and not _holds_rpc(inner)


def _holds_rpc(span: Span) -> bool:
    return any(child.kind is Kind.RPC for child in span.children)
