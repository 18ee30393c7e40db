"""Spans: stretches of time that some line measured. They nest into one tree for each request."""

from bisect import bisect_left
from enum import Enum
from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose import phases
from kvwatch.logs.event import Access, Event, Process, RpcBreakdown
from kvwatch.logs.message_type import DATA, ENTRY, META, NOTIFY
from kvwatch.logs.rpcs import ALLOCATING_RPCS

WHOLE_MS_SLACK_US: Final = 999
_CONNECTING_US: Final = 10_000


class SpanKind(Enum):
    """What a span measured."""

    CALL = "call"  # the SDK's whole call
    RPC = "rpc"  # a call to a peer, as its caller timed it
    BREAKDOWN = "breakdown"  # such a call, as the caller's RPC framework split it
    HANDLER = "handler"  # the entry worker's handler
    CALLEE = "callee"  # the handler of a master or a data worker
    URMA = "urma"  # a URMA write
    STEP = "step"  # any other timed work; it has no children
    INSTANT = "instant"  # no duration: a moment at which a call began or failed


class HopPhases:
    """The phases into which a call on one hop is split. `rpc` holds what is not split."""

    def __init__(self, rpc: str, network: str, queue: str, process: str) -> None:
        self.rpc: Final = rpc
        self.network: Final = network
        self.queue: Final = queue
        self.process: Final = process


HOP_PHASES: Final = {
    ENTRY: HopPhases(phases.ENTRY_RPC, phases.ENTRY_NETWORK, phases.ENTRY_QUEUE, phases.ENTRY_PROCESS),
    META: HopPhases(phases.META_RPC, phases.META_NETWORK, phases.META_QUEUE, phases.META_PROCESS),
    DATA: HopPhases(phases.DATA_RPC, phases.DATA_NETWORK, phases.DATA_QUEUE, phases.DATA_PROCESS),
    NOTIFY: HopPhases(phases.META_NOTIFY, phases.META_NOTIFY, phases.META_NOTIFY, phases.META_NOTIFY),
}


@mypyc_attr(acyclic=True)
class Span:
    """A stretch of time on one process's clock, with what happened inside it.

    `children` were timed on the same clock, so their places are known and they may overlap. `unplaced` children have
    only a duration, because another clock timed them or a list reported them. Time that no child covers is spent in
    `phase`. An empty phase means that the span's hop is not known yet.
    """

    def __init__(self, kind: SpanKind, phase: str, process: Process, thread: int, end_us: int, took_us: int) -> None:
        self.kind = kind
        self.phase = phase
        self.process = process
        self.thread = thread
        self.end_us = end_us
        self.took_us = took_us
        self.slack_us = 0  # how much longer it may have been, if it was printed in whole milliseconds
        self.hop = ""
        self.rpc = ""
        self.peer = ""  # the callee's address; of a HANDLER or a CALLEE, its own
        self.callee = ""  # the callee's pod, once its lines are matched
        self.one_of_several = False  # of handlers that ran side by side, and the call to another may have ended later
        self.candidates: tuple[str, ...] = ()  # of a call whose callee is not known: those that it may have been
        self.guessed = False  # of a CALLEE: only its duration ties it to its call
        self.failed = False
        self.refused = False  # the callee answered that it had no room, was not ready, or was leaving
        self.unanswered = False  # the callee gave no answer
        self.fallback = False  # it only stands in for a line that was not logged
        self.at_least = False  # of an RPC: only its callee's lines timed it, so it may have been longer
        self.left_open = False  # of an RPC: no line shows its end, so it may have been shorter
        self.children: list[Span] = []
        self.unplaced: list[Span] = []
        self.instants: list[Span] = []  # of a HANDLER or a CALL
        self.breakdown: RpcBreakdown | None = None
        self.access: Access | None = None
        self.cost_list = ""  # the entries of its `exceed 3ms` list
        self.served_us = 0  # of an RPC: its callee's time, if a summary reported that
        self.queued_us = 0  # of a HANDLER: time in the RPC queues around it, if the worker logged that
        self.lead_us = -1  # time before the entry worker's first handler; of a HANDLER, its incoming queue
        self.trail_us = -1  # time after its last, if there were several

    @property
    def start_us(self) -> int:
        return self.end_us - self.took_us

    def is_rpc(self) -> bool:
        return self.kind is SpanKind.RPC or self.kind is SpanKind.BREAKDOWN

    def has_rpcs(self) -> bool:
        return any(child.is_rpc() for child in self.children) or any(part.is_rpc() for part in self.unplaced)

    def never_connected(self) -> bool:
        """Whether a call that got no answer took so long to send that it was waiting for its callee to connect."""
        own = self.breakdown is not None and self.unanswered and self.breakdown.send_us > _CONNECTING_US
        return own or any(child.never_connected() for child in self.children)

    def set_hop(self, hop: str) -> None:
        self.hop = hop
        self.phase = HOP_PHASES[hop].rpc

    def add_unplaced(self, kind: SpanKind, phase: str, took_us: int) -> "Span":
        """Adds a child that is known by its duration alone, and returns it."""
        part = Span(kind, phase, self.process, self.thread, self.end_us, took_us)
        self.unplaced.append(part)
        return part


def span_of(kind: SpanKind, phase: str, event: Event, took_us: int) -> Span:
    span = Span(kind, phase, event.process, event.thread, event.at_us, took_us)
    span.hop = event.type.hop
    span.rpc = event.type.rpc
    return span


def descendants(span: Span, found: list[Span]) -> list[Span]:
    """Appends to `found` all that is below `span`, and returns it."""
    for child in span.children:
        found.append(child)
        descendants(child, found)
    for part in span.unplaced:
        found.append(part)
        descendants(part, found)
    return found


def handler_phase(rpc: str) -> str:
    """The phase of the entry worker's own time in the handler of an RPC."""
    return phases.ENTRY_CREATE if rpc in ALLOCATING_RPCS else phases.ENTRY_PROCESS


def total_us(spans: list[Span]) -> int:
    took_us = 0
    for span in spans:
        took_us += span.took_us
    return took_us


def end_of(span: Span) -> int:
    return span.end_us


def duration_of(span: Span) -> int:
    return span.took_us


def first_ending_from(spans: list[Span], at_us: int) -> int:
    """The index of the first span that ends at `at_us` or later. `spans` are in the order of their ends."""
    if not spans or spans[0].end_us >= at_us:
        return 0
    if spans[-1].end_us < at_us:
        return len(spans)
    return bisect_left(spans, at_us, key=end_of)
