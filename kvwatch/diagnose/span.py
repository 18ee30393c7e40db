"""A span is a stretch of time that some line measured. Spans nest into the tree of one request."""

from enum import Enum
from typing import Final

from mypy_extensions import i64, mypyc_attr

from kvwatch.diagnose import phases
from kvwatch.diagnose.lists import NOTHING, plus
from kvwatch.logs.event import Access, Event, Process, Wire
from kvwatch.logs.message_type import DATA, ENTRY, META, NOTIFY

WHOLE_MS_SLACK_US: Final = 999


class Kind(Enum):
    CALL = "call"  # the SDK's whole call
    RPC = "rpc"  # a call to a peer, as its caller timed it
    WIRE = "wire"  # the same, split by the framework
    HANDLER = "handler"  # the entry worker's handler
    SERVE = "serve"  # a master's or data worker's handler
    URMA = "urma"
    STEP = "step"  # any other timed work; it has no parts
    MARK = "mark"  # a moment that tells of a peer or a failure


class HopPhases:
    __slots__ = ("rpc", "network", "queue", "process")

    def __init__(self, rpc: str, network: str, queue: str, process: str) -> None:
        self.rpc = rpc
        self.network = network
        self.queue = queue
        self.process = process


HOP_PHASES: Final = {
    ENTRY: HopPhases(phases.ENTRY_RPC, phases.ENTRY_NETWORK, phases.ENTRY_QUEUE, phases.ENTRY_PROCESS),
    META: HopPhases(phases.META_RPC, phases.META_NETWORK, phases.META_QUEUE, phases.META_PROCESS),
    DATA: HopPhases(phases.DATA_RPC, phases.DATA_NETWORK, phases.DATA_QUEUE, phases.DATA_PROCESS),
    NOTIFY: HopPhases(phases.META_NOTIFY, phases.META_NOTIFY, phases.META_NOTIFY, phases.META_NOTIFY),
}


@mypyc_attr(acyclic=True)
class Span:
    """`children` were timed on this span's clock, and may overlap. `parts` have only a duration: another
    clock timed them, or a list reported them. Whatever neither covers is spent in `phase`."""

    __slots__ = (
        "kind", "phase", "process", "thread", "end_us", "took_us", "slack_us", "hop", "rpc", "peer",
        "callee", "failed", "silent", "stand_in", "children", "parts", "marks", "wire", "access", "listed",
        "served_us", "queued_us", "lead_us", "trail_us",
    )  # fmt: skip

    def __init__(self, kind: Kind, phase: str, process: Process, thread: int, end_us: i64, took_us: i64) -> None:
        self.kind = kind
        self.phase = phase
        self.process = process
        self.thread = thread
        self.end_us = end_us
        self.took_us = took_us
        self.slack_us: i64 = 0  # how much longer it may have been, if it was printed in whole milliseconds
        self.hop = ""
        self.rpc = ""
        self.peer = ""  # the callee's address; of a SERVE, its own
        self.callee = ""  # the callee's pod, once its lines are matched
        self.failed = False
        self.silent = False  # no answer came
        self.stand_in = False
        self.children: list[Span] = NOTHING
        self.parts: list[Span] = NOTHING
        self.marks: list[Span] = NOTHING
        self.wire: Wire | None = None
        self.access: Access | None = None
        self.listed = ""  # the entries of its exceed list
        self.served_us: i64 = 0  # of an RPC: its callee's time, if a summary reported that
        self.queued_us: i64 = 0  # of a HANDLER: time in the RPC queues around it, if the worker logged that
        self.lead_us: i64 = -1  # time before the entry worker's first handler; of a HANDLER, its incoming queue
        self.trail_us: i64 = -1  # time after its last, if there were several

    @property
    def start_us(self) -> i64:
        return self.end_us - self.took_us

    def add_child(self, child: "Span") -> None:
        self.children = plus(self.children, child)

    def add_part(self, part: "Span") -> None:
        self.parts = plus(self.parts, part)

    def add_mark(self, mark: "Span") -> None:
        self.marks = plus(self.marks, mark)

    def set_hop(self, hop: str) -> None:
        self.hop = hop
        self.phase = HOP_PHASES[hop].rpc

    def reported(self, kind: Kind, phase: str, took_us: i64) -> "Span":
        """A new part of this span, known by its duration alone."""
        part = Span(kind, phase, self.process, self.thread, self.end_us, took_us)
        self.add_part(part)
        return part


def span_of(kind: Kind, phase: str, event: Event, took_us: i64) -> Span:
    span = Span(kind, phase, event.process, event.thread, event.at_us, took_us)
    span.hop = event.shape.hop
    span.rpc = event.shape.rpc
    return span


def descendants(span: Span, found: list[Span]) -> list[Span]:
    """Appends to `found` all that is below `span`, and returns it."""
    for child in span.children:
        found.append(child)
        descendants(child, found)
    for part in span.parts:
        found.append(part)
        descendants(part, found)
    return found
