"""All that a page says of a period's requests, in bounded memory. Tallies merge, in any order.

The two sides are never added together. Names past a limit are counted under `OTHER`.
"""

from typing import Any, Final

from kvwatch.diagnose.phases import MAIN_OPS, PHASES
from kvwatch.diagnose.request import ERROR, MISS, Request
from kvwatch.diagnose.share import DATA_HOP, META_HOP
from kvwatch.logs.operations import SDK, WORKER
from kvwatch.report.histogram import Histogram
from kvwatch.report.limits import MAX_NAME_CHARS, MAX_OPS, MAX_STATUSES, MemoryLimits
from kvwatch.report.timeline import SHARED_CLOCK, Timeline
from kvwatch.report.top import Top

# No name in a log holds the field separator.
OTHER: Final = " | other"
VIA_CLIENT: Final = " | client "  # before a client's name, where no line tells the entry worker
OTHER_STATUS: Final = -1
_MIN_BINS: Final = 48


class Group:
    """Requests that share an op, or an op and a node."""

    __slots__ = ("totals", "errors", "misses", "slow")

    def __init__(self, totals: Histogram) -> None:
        self.totals = totals
        self.errors = 0
        self.misses = 0
        self.slow = 0

    def add(self, request: Request, failed: bool) -> None:
        self.totals.add(request.total_us)
        if failed:
            self.errors += 1
        elif request.outcome == MISS:
            self.misses += 1
        if request.slow:
            self.slow += 1

    def merge(self, other: "Group") -> None:
        self.totals.merge(other.totals)
        self.errors += other.errors
        self.misses += other.misses
        self.slow += other.slow

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_group, (self.totals, self.errors, self.misses, self.slow)


def _unpickle_group(totals: Histogram, errors: int, misses: int, slow: int) -> Group:
    group = Group(totals)
    group.errors, group.misses, group.slow = errors, misses, slow
    return group


class OpTally:
    """Only a main op has `parts` (its phases and hops), `nodes` and a `timeline`."""

    __slots__ = ("budget", "whole", "failures", "parts", "_by_number", "nodes", "timeline")

    def __init__(self, budget: MemoryLimits, main: bool) -> None:
        self.budget = budget
        self.whole = Group(Histogram(budget.total_bins if main else budget.total_bins // 16))
        self.failures: dict[int, int] = {}  # by status
        self.parts: dict[str, Histogram] = {}
        self._by_number: Final[list[Histogram | None]] = [None] * len(PHASES)  # the phases among them
        self.nodes: dict[str, Group] = {}
        self.timeline = Timeline(budget) if main else None

    def add(self, request: Request, failed: bool, clock: str, end_us: int) -> None:
        self.whole.add(request, failed)
        if failed:
            self._count_failures(request.status, 1)
        timeline = self.timeline
        if timeline is None:
            return
        timeline.add(request, failed, clock, end_us)
        self._node(request.node or VIA_CLIENT + (request.client or "")).add(request, failed)
        shares = request.shares
        for at in range(shares.count):
            account = shares.account(at)
            part = self._by_number[account.number]
            if part is None:
                part = self._by_number[account.number] = self._part(account.name)
            part.add(shares.took_us(at))
        meta_us, data_us = shares.hops_us()
        if meta_us:
            self._part(META_HOP).add(meta_us)
        if data_us:
            self._part(DATA_HOP).add(data_us)

    def merge(self, other: "OpTally") -> None:
        self.whole.merge(other.whole)
        for status, count in other.failures.items():
            self._count_failures(status, count)
        for name, part in other.parts.items():
            self._part(name).merge(part)
        for name, node in other.nodes.items():
            self._node(name).merge(node)
        if self.timeline is not None and other.timeline is not None:
            self.timeline.merge(other.timeline)

    def _count_failures(self, status: int, count: int) -> None:
        if status not in self.failures and len(self.failures) >= MAX_STATUSES:
            status = OTHER_STATUS
        self.failures[status] = self.failures.get(status, 0) + count

    def _part(self, name: str) -> Histogram:
        part = self.parts.get(name)
        if part is None:
            part = self.parts[name] = Histogram(self.budget.phase_bins, self.budget.part_bits)
        return part

    def _node(self, name: str) -> Group:
        node = self.nodes.get(name)
        if node is None:
            name = name[:MAX_NAME_CHARS] if len(self.nodes) < self.budget.nodes else OTHER
            node = self.nodes.get(name)
        if node is None:
            bins = max(_MIN_BINS, self.budget.node_bins >> len(self.nodes).bit_length())
            node = self.nodes[name] = Group(Histogram(bins, self.budget.part_bits))
            for each in self.nodes.values():
                each.totals.fit(bins)
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_op, (self.budget, (self.whole, self.failures, self.parts, self.nodes, self.timeline))


def _unpickle_op(budget: MemoryLimits, state: Any) -> OpTally:
    op = OpTally(budget, False)
    op.whole, op.failures, op.parts, op.nodes, op.timeline = state
    return op


# The figures kept of each peer, as positions in a list.
CALLED, CALLED_SLOW, CALLED_FAILED, CULPRIT, SUSPECT, BLAMED_US = range(6)


class SideTally:
    """`peers` are keyed by address where a request called them, and by name where it suspects them."""

    __slots__ = ("budget", "side", "ops", "slow_us", "tags", "peers")

    def __init__(self, budget: MemoryLimits, side: str) -> None:
        self.budget = budget
        self.side = side
        self.ops: dict[str, OpTally] = {}
        self.slow_us: dict[str, int] = {}  # by phase, of slow requests
        self.tags: dict[str, int] = {}  # requests that have each
        self.peers: dict[str, list[int]] = {}

    def add(self, request: Request, failed: bool, clock: str, end_us: int) -> None:
        self._op(request.op).add(request, failed, clock, end_us)
        if request.tags:
            for tag in request.tags:
                self.tags[tag] = self.tags.get(tag, 0) + 1
        for address in request.peers:
            peer = self._peer(address)
            peer[CALLED] += 1
            if request.slow:
                peer[CALLED_SLOW] += 1
            if failed:
                peer[CALLED_FAILED] += 1
        if request.slow:
            for at in range(request.shares.count):
                phase = request.shares.account(at).name
                self.slow_us[phase] = self.slow_us.get(phase, 0) + request.shares.took_us(at)
        for name in request.suspects:
            peer = self._peer(name)
            peer[CULPRIT if request.culprit else SUSPECT] += 1
            peer[BLAMED_US] += request.blamed_us

    def merge(self, other: "SideTally") -> None:
        for name, op in other.ops.items():
            self._op(name).merge(op)
        _add_counts(other.slow_us, self.slow_us)
        _add_counts(other.tags, self.tags)
        for name, figures in other.peers.items():
            peer = self._peer(name)
            for at in range(len(figures)):
                peer[at] += figures[at]

    def _op(self, name: str) -> OpTally:
        op = self.ops.get(name)
        if op is None:
            main = (self.side, name) in MAIN_OPS
            name = name[:MAX_NAME_CHARS] if main or len(self.ops) < MAX_OPS else OTHER
            op = self.ops.setdefault(name, OpTally(self.budget, main))
        return op

    def _peer(self, name: str) -> list[int]:
        peer = self.peers.get(name)
        if peer is None:
            name = name[:MAX_NAME_CHARS] if len(self.peers) < self.budget.peers else OTHER
            peer = self.peers.setdefault(name, [0, 0, 0, 0, 0, 0])
        return peer

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_side, (self.budget, self.side, (self.ops, self.slow_us, self.tags, self.peers))


def _unpickle_side(budget: MemoryLimits, side: str, state: Any) -> SideTally:
    tally = SideTally(budget, side)
    tally.ops, tally.slow_us, tally.tags, tally.peers = state
    return tally


class ReportStats:
    """`spans` holds the first and the last end on each pod's clock.

    Pods past the budget's number of clocks go onto the shared one at once, by `offsets_us`.
    """

    __slots__ = ("budget", "sdk", "worker", "top", "spans", "offsets_us")

    def __init__(self, budget: MemoryLimits, top_n: int) -> None:
        self.budget = budget
        self.sdk = SideTally(budget, SDK)
        self.worker = SideTally(budget, WORKER)
        self.top = Top(budget, top_n)
        self.spans: dict[str, list[int]] = {}
        self.offsets_us: dict[str, int] = {}

    def add(self, request: Request) -> None:
        clock, end_us = request.clock, request.end_us
        span = self.spans.get(clock)
        if span is None:
            if len(self.spans) >= self.budget.clocks:
                clock, end_us = SHARED_CLOCK, end_us - self.offsets_us.get(clock, 0)
            self._cover(clock, end_us, end_us)
        elif end_us > span[1]:
            span[1] = end_us
        elif end_us < span[0]:
            span[0] = end_us
        failed = request.outcome == ERROR
        (self.sdk if request.side == SDK else self.worker).add(request, failed, clock, end_us)
        if failed or request.total_us >= self.top.floor_us:
            self.top.offer(request)

    def merge(self, other: "ReportStats") -> None:
        """Leaves `other` as it is."""
        self.sdk.merge(other.sdk)
        self.worker.merge(other.worker)
        self.top.merge(other.top)
        for clock, span in other.spans.items():
            room = clock in self.spans or len(self.spans) < self.budget.clocks
            self._cover(clock if room else SHARED_CLOCK, span[0], span[1])

    def align(self, offsets_us: dict[str, int]) -> None:
        """Puts all times on the shared clock. `offsets_us` says how far ahead of it each pod is."""
        spans, self.spans = self.spans, {}
        for clock, span in spans.items():
            ahead_us = offsets_us.get(clock, 0)
            self._cover(SHARED_CLOCK, span[0] - ahead_us, span[1] - ahead_us)
        for side in (self.sdk, self.worker):
            for op in side.ops.values():
                if op.timeline is not None:
                    op.timeline.align(offsets_us)

    def _cover(self, clock: str, first_us: int, last_us: int) -> None:
        span = self.spans.setdefault(clock, [first_us, last_us])
        span[0], span[1] = min(span[0], first_us), max(span[1], last_us)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_tally, (self.budget, (self.sdk, self.worker, self.top, self.spans))


def _unpickle_tally(budget: MemoryLimits, state: Any) -> ReportStats:
    tally = ReportStats(budget, 0)
    tally.sdk, tally.worker, tally.top, tally.spans = state
    return tally


def _add_counts(source: dict[str, int], target: dict[str, int]) -> None:
    for name, count in source.items():
        target[name] = target.get(name, 0) + count
