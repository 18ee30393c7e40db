"""Adds requests up. Every label value that comes from a log is capped."""

from typing import Final

from kvwatch.diagnose.blame import Directory
from kvwatch.diagnose.phases import MAIN_OPS, PHASES, SERVED_WORK, phases_of
from kvwatch.diagnose.request import ERROR, MISS, OK, Request
from kvwatch.diagnose.share import ACCOUNTS, DATA_HOP, META_HOP
from kvwatch.diagnose.tags import TAGS
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.logs.operations import SIDES
from kvwatch.metrics.catalogue import MAX_OPS, MAX_PEERS, MAX_STATUSES, OVERFLOW, PEER_EXPIRY_S
from kvwatch.metrics.histogram import Histogram

# `increase()` cannot see a series that is born with a value, so the main ops start with these at zero.
_COMMON_RESULTS: Final = (
    (OK, 0), (MISS, 0), (MISS, 3), (ERROR, 0), (ERROR, 5), (ERROR, 6), (ERROR, 1001), (ERROR, 1002),
)  # fmt: skip


class PhaseCounts:
    __slots__ = ("seen", "slow_us")

    def __init__(self) -> None:
        self.seen: Final = Histogram()
        self.slow_us = 0


class OpCounts:
    """Phases and hops hold only the requests in which they were seen."""

    __slots__ = ("side", "op", "total", "phases", "_by_number", "hops", "plain_ok", "results", "tags")

    def __init__(self, side: str, op: str) -> None:
        self.side = side
        self.op = op
        self.total = Histogram()
        self.phases: dict[str, PhaseCounts] = {}
        self._by_number: Final[list[PhaseCounts | None]] = [None] * len(PHASES)
        self.hops: dict[str, Histogram] = {}
        self.plain_ok = 0  # with status 0: nearly all, and so kept out of `results`
        self.results: dict[tuple[str, str], int] = {}
        self.tags: dict[str, int] = {}

    def add_phase(self, name: str) -> PhaseCounts:
        account = ACCOUNTS[name]
        counts = self.phases[name] = self._by_number[account.number] = PhaseCounts()
        if hop := PHASES[account.number].hop:
            self.hops.setdefault(hop, Histogram())
        return counts

    def add_time(self, request: Request) -> None:
        self.total.observe(request.total_us)
        shares = request.shares
        for at in range(shares.count):
            account, took_us = shares.account(at), shares.took_us(at)
            counts = self._by_number[account.number] or self.add_phase(account.name)
            counts.seen.observe(took_us)
            if request.slow:
                counts.slow_us += took_us
        meta_us, data_us = shares.hops_us()
        if meta_us:
            self.hops[META_HOP].observe(meta_us)
        if data_us:
            self.hops[DATA_HOP].observe(data_us)


class Counts:
    def __init__(self, directory: Directory) -> None:
        self.ops: dict[str, dict[str, OpCounts]] = {side: {} for side in SIDES}
        self.served = {work: Histogram() for work in SERVED_WORK}
        self.served_tags = dict.fromkeys(TAGS, 0)
        self.peers_us: dict[str, int] = {}
        self._peers_seen_s: dict[str, float] = {}
        self._now_s = 0.0
        self._statuses = {status for _, status in _COMMON_RESULTS}
        self._directory = directory
        for side, op in MAIN_OPS:
            counts = self.of(side, op)
            counts.results = {(outcome, str(status)): 0 for outcome, status in _COMMON_RESULTS}
            counts.tags = dict.fromkeys(TAGS, 0)
            for phase in phases_of(side, op):
                counts.add_phase(phase.name)

    def of(self, side: str, op: str) -> OpCounts:
        ops = self.ops[side]
        counts = ops.get(op)
        if counts is None:
            name = op if len(ops) < MAX_OPS else OVERFLOW
            counts = ops.setdefault(name, OpCounts(side, name))
        return counts

    def add(self, diagnoses: list[Diagnosis]) -> None:
        for diagnosis in diagnoses:
            for request in diagnosis.requests:
                self._add_request(request)
            for work, took_us in diagnosis.served:
                self.served[work].observe(took_us)
            for tag in diagnosis.stray_tags:
                self.served_tags[tag] += 1

    def requests(self) -> int:
        return sum([counts.total.count for ops in self.ops.values() for counts in ops.values()])

    def advance(self, now_s: float) -> None:
        """Peers that have not been suspects for a while are forgotten."""
        self._now_s = now_s
        for peer in [peer for peer, seen_s in self._peers_seen_s.items() if now_s - seen_s > PEER_EXPIRY_S]:
            del self._peers_seen_s[peer], self.peers_us[peer]

    def _add_request(self, request: Request) -> None:
        counts = self.of(request.side, request.op)
        counts.add_time(request)
        if request.status == 0 and request.outcome == OK:
            counts.plain_ok += 1
        else:
            result = request.outcome, self._status_label(request.status)
            counts.results[result] = counts.results.get(result, 0) + 1
        if request.tags:
            for tag in request.tags:
                counts.tags[tag] = counts.tags.get(tag, 0) + 1
        if request.slow:
            for suspect in request.suspects:
                self._add_peer(self._directory.address(suspect), request.blamed_us)

    def _status_label(self, status: int) -> str:
        if len(self._statuses) < MAX_STATUSES:
            self._statuses.add(status)
        return str(status) if status in self._statuses else OVERFLOW

    def _add_peer(self, address: str, slow_us: int) -> None:
        if address:
            peer = address if address in self.peers_us or len(self.peers_us) < MAX_PEERS else OVERFLOW
            self.peers_us[peer] = self.peers_us.get(peer, 0) + slow_us
            self._peers_seen_s[peer] = self._now_s
