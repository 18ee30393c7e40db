"""Everything that a page says about a period's requests, gathered one request at a time in bounded memory.

The statistics of two sets of requests merge, in any order. The SDK side and the worker side are never added together.
Once there are too many different names (ops, nodes, peers), further ones are counted under `OTHER`.
"""

from collections.abc import Sequence
from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.limits import OPS
from kvwatch.diagnose.request import ERROR, Request
from kvwatch.logs.operations import SDK, WORKER
from kvwatch.report.dots import DotSample
from kvwatch.report.examples import Examples
from kvwatch.report.limits import MAX_NAME_CHARS, MemoryLimits
from kvwatch.report.pairs import Pairs
from kvwatch.report.timeline import SHARED_CLOCK, Timeline, bucket_of
from kvwatch.stats.contrast import Contrast
from kvwatch.stats.main_span import MainSpan, main_span
from kvwatch.stats.objectives import Objective, ObjectiveCounts
from kvwatch.stats.sums import PhaseTotals, RequestSums
from kvwatch.stats.tally import OTHER, OpTally, Tally, counted_op_name

VIA_CLIENT: Final = " | client "  # stands before the client's name where no line tells the entry worker
_MIN_NODE_CELLS: Final = 100


@mypyc_attr(serializable=True)
class OpStats(OpTally):
    """The tally of one op on one side, and the detail that only a page needs."""

    def __init__(self, limits: MemoryLimits) -> None:
        super().__init__(limits.total_cells, limits.part_digits, limits.phase_cells)
        self.limits = limits
        self.phases_by_bucket: dict[int, PhaseTotals] = {}  # by the latency bucket of the whole request
        self.nodes: dict[str, RequestSums] = {}  # by entry worker
        self.timeline = Timeline(limits)
        self.dots = DotSample(limits)

    @property
    def failures(self) -> dict[int, int]:
        """By status."""
        return {status: count for (outcome, status), count in self.results.items() if outcome == ERROR}

    def add_detail(self, request: Request, failed: bool, clock: str, end_us: int) -> None:
        bucket = bucket_of(request.total_us)
        self._phases_of_bucket(bucket).add(request)
        self._node(request.node or VIA_CLIENT + (request.client or "")).add(request)
        self.timeline.add(clock, end_us, request.total_us, bucket)
        self.dots.add(request, failed, bucket)

    def merge(self, other: "OpStats") -> None:
        self.add_tally(other)
        for bucket, totals in other.phases_by_bucket.items():
            self._phases_of_bucket(bucket).merge(totals)
        for name, node in other.nodes.items():
            self._node(name).merge(node)
        self.timeline.merge(other.timeline)
        self.dots.merge(other.dots)

    def _phases_of_bucket(self, bucket: int) -> PhaseTotals:
        totals = self.phases_by_bucket.get(bucket)
        if totals is None:
            totals = self.phases_by_bucket[bucket] = PhaseTotals()
        return totals

    def _node(self, name: str) -> RequestSums:
        node = self.nodes.get(name)
        if node is None:
            name = name[:MAX_NAME_CHARS] if len(self.nodes) < self.limits.nodes else OTHER
            node = self.nodes.get(name)
        if node is None:
            cells = max(_MIN_NODE_CELLS, self.limits.node_cells >> len(self.nodes).bit_length())
            node = self.nodes[name] = RequestSums(self.limits.part_digits, cells)
            for each in self.nodes.values():
                each.durations.fit(cells)
        return node


@mypyc_attr(serializable=True)
class PeerCounts:
    """How many requests called one worker, and how many were blamed on it."""

    def __init__(self) -> None:
        self.called = 0
        self.called_slow = 0
        self.called_failed = 0
        self.as_culprit = 0
        self.as_suspect = 0  # one of several, with no culprit
        self.blamed_us = 0

    def merge(self, other: "PeerCounts") -> None:
        self.called += other.called
        self.called_slow += other.called_slow
        self.called_failed += other.called_failed
        self.as_culprit += other.as_culprit
        self.as_suspect += other.as_suspect
        self.blamed_us += other.blamed_us


@mypyc_attr(serializable=True)
class SideStats:
    """The requests of one side: those that SDKs recorded, or those that only a worker did."""

    def __init__(self, limits: MemoryLimits, name: str) -> None:
        self.limits = limits
        self.name = name
        self.ops: dict[str, OpStats] = {}
        self.peers: dict[str, PeerCounts] = {}  # by address where they were called, by name where they were blamed
        self.pairs = Pairs(limits.pairs)
        self.joined = 0  # requests with lines of their entry worker
        self.direct = 0  # requests without them that called other workers themselves

    @property
    def count(self) -> int:
        return sum([op.whole.count for op in self.ops.values()])

    @property
    def slow_phases(self) -> PhaseTotals:
        totals = PhaseTotals()
        for op in self.ops.values():
            totals.merge(op.slow_phases)
        return totals

    @property
    def tags(self) -> dict[str, int]:
        tags = {tag for op in self.ops.values() for tag in op.tags}
        return {tag: sum([op.tags.get(tag, 0) for op in self.ops.values()]) for tag in tags}

    def add_detail(self, request: Request, failed: bool, clock: str, end_us: int) -> None:
        self.op(request.op).add_detail(request, failed, clock, end_us)
        self.pairs.add(request)
        if request.node is not None:
            self.joined += 1
        elif request.peers:
            self.direct += 1
        for address in request.peers:
            peer = self._peer(address)
            peer.called += 1
            peer.called_slow += request.slow
            peer.called_failed += failed
        for name in request.suspects:
            peer = self._peer(name)
            peer.blamed_us += request.blamed_us
            if request.culprit:
                peer.as_culprit += 1
            else:
                peer.as_suspect += 1

    def merge(self, other: "SideStats") -> None:
        for name, op in other.ops.items():
            self.op(name).merge(op)
        for name, peer in other.peers.items():
            self._peer(name).merge(peer)
        self.pairs.merge(other.pairs)
        self.joined += other.joined
        self.direct += other.direct

    def op(self, name: str) -> OpStats:
        op = self.ops.get(name)
        if op is None:
            name = counted_op_name(name, self.ops)
            limits = self.limits if (self.name, name) in OPS else self.limits.for_rare_op()
            op = self.ops[name] = self.ops.get(name) or OpStats(limits)
        return op

    def _peer(self, name: str) -> PeerCounts:
        peer = self.peers.get(name)
        if peer is None:
            name = name[:MAX_NAME_CHARS] if len(self.peers) < self.limits.peers else OTHER
            peer = self.peers.setdefault(name, PeerCounts())
        return peer


@mypyc_attr(serializable=True)
class ReportStats:
    """The requests of one period: a report's time range, a snapshot's interval, or the last hour.

    A request's time is on its own pod's clock, and the clocks' offsets may be known only at the end. So times are kept
    apart by pod until `align` is called. Pods beyond `limits.clocks` are corrected at once, by `offsets_us`.
    """

    def __init__(self, limits: MemoryLimits, top_n: int, objectives: Sequence[Objective] = ()) -> None:
        self.limits = limits
        self.sdk = SideStats(limits, SDK)
        self.worker = SideStats(limits, WORKER)
        self.examples = Examples(limits, top_n)
        self.contrast = Contrast(limits.contrast_requests) if limits.contrast_requests else None
        self.objectives = ObjectiveCounts(objectives) if objectives else None
        self.offsets_us: dict[str, int] = {}
        self._clocks: set[str] = set()

    @property
    def sides(self) -> list[SideStats]:
        """Those that have requests, the busier first."""
        return sorted([side for side in (self.sdk, self.worker) if side.ops], key=lambda side: -side.count)

    def add(self, request: Request) -> None:
        self._side(request.side).op(request.op).add(request)
        if self.objectives is not None:
            self.objectives.observe(request)
        self._add_detail(request)

    def add_details(self, requests: list[Request]) -> None:
        """For requests whose sums come through `add_tally`."""
        for request in requests:
            self._add_detail(request)

    def add_tally(self, tally: Tally) -> None:
        for side, ops in tally.ops.items():
            for name, op in ops.items():
                self._side(side).op(name).add_tally(op)
        if self.objectives is not None:
            self.objectives.merge(tally.objectives)

    def _side(self, name: str) -> SideStats:
        return self.sdk if name == SDK else self.worker

    def _add_detail(self, request: Request) -> None:
        clock, end_us = request.clock, request.end_us
        if clock not in self._clocks:
            if len(self._clocks) < self.limits.clocks:
                self._clocks.add(clock)
            else:
                clock, end_us = SHARED_CLOCK, max(0, end_us - self.offsets_us.get(clock, 0))
        failed = request.outcome == ERROR
        self._side(request.side).add_detail(request, failed, clock, end_us)
        if failed or request.total_us >= self.examples.floor_us:
            self.examples.offer(request)
        if self.contrast is not None:
            self.contrast.observe(request)

    def merge(self, other: "ReportStats") -> None:
        """Leaves `other` as it is."""
        self.sdk.merge(other.sdk)
        self.worker.merge(other.worker)
        self.examples.merge(other.examples)
        if self.contrast is not None and other.contrast is not None:
            self.contrast.merge(other.contrast)
        if self.objectives is not None and other.objectives is not None:
            self.objectives.merge(other.objectives)

    def align(self, offsets_us: dict[str, int]) -> None:
        """Puts all times on the clock that most pods share. `offsets_us` says how far ahead of it each pod is."""
        for side in self.sides:
            for op in side.ops.values():
                op.timeline.align(offsets_us)

    def span(self) -> MainSpan:
        """From the first request to the last, without those that are dated far off. Call `align` first."""
        slots = [slot for side in self.sides for op in side.ops.values() for slot in op.timeline.slots.values()]
        return main_span([(slot.first_us, slot.count) for slot in slots] + [(slot.last_us, 0) for slot in slots])
