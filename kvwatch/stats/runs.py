"""What `kvwatch compare` remembers of one run: each op's requests, added up in consecutive stretches of time."""

import math
from collections import Counter, defaultdict
from fractions import Fraction
from typing import Final, NamedTuple

from kvwatch.diagnose.request import ERROR, OK, Request
from kvwatch.stats.dimensions import DIMENSIONS, Value
from kvwatch.stats.sums import PhaseTotals, RequestSums
from kvwatch.stats.time_covered import TimeCovered

BLOCKS: Final = 16
TOTAL: Final = ""  # stands for the whole request where a phase's name is expected
ERRORS: Final = "errors"
MISSES: Final = "misses"
MISSING_KEYS: Final = "missing_keys"  # of the batch Gets that succeeded: one hit is enough for status 0
SHARES: Final = (ERRORS, MISSES, MISSING_KEYS)
MAX_OPS: Final = 200
_MAX_SLOTS: Final = 2 * BLOCKS
_MAX_CELLS: Final = 20_000
_MAX_PODS: Final = 5000
_BANDS_PER_E: Final = 32  # a band of latency is 3 % wide

Pods = tuple[str, ...]  # one pod, or all the suspects of one request


class Block:
    """The requests of one stretch of time. They are counted in narrow bands of latency, each with its phases' sums."""

    def __init__(self) -> None:
        self.sums = RequestSums(digits=1)  # the bands tell the durations
        self._batches = 0  # that succeeded, and say how many of their keys were missing
        self._missing = 0.0  # the sum of each one's own share
        self._counts: Counter[int] = Counter()  # by band, like the next two
        self._totals_us: Counter[int] = Counter()
        self._phases = defaultdict[int, PhaseTotals](PhaseTotals)

    def add(self, request: Request, band: int) -> None:
        self.sums.add(request)
        if request.outcome == OK and request.keys_missing is not None and request.keys and request.keys > 1:
            self._batches += 1
            self._missing += request.keys_missing / request.keys
        self._counts[band] += 1
        self._totals_us[band] += request.total_us
        self._phases[band].add(request)

    def merge(self, other: "Block") -> None:
        self.sums.merge(other.sums)
        self._batches += other._batches
        self._missing += other._missing
        self._counts.update(other._counts)
        self._totals_us.update(other._totals_us)
        for band, phases in other._phases.items():
            self._phases[band].merge(phases)

    def share(self, name: str) -> tuple[float, int]:
        """One of SHARES, as its part and its whole."""
        sums = self.sums
        of_outcomes = {ERRORS: (sums.errors, sums.count), MISSES: (sums.misses, sums.count - sums.errors)}
        return of_outcomes.get(name, (self._missing, self._batches))

    def count_up_to(self, limit_us: int) -> float:
        """Within the band that holds the limit, requests are taken to be evenly spread."""
        position = _position(limit_us)
        return sum(count * min(max(position - band, 0), 1) for band, count in self._counts.items())

    def sums_us(self, cap_us: float = math.inf) -> dict[str, float]:
        """By phase or TOTAL. A request that took longer than `cap_us` is shrunk to that length, phases and all."""
        found = defaultdict[str, float](float)
        for band, total_us in sorted(self._totals_us.items()):
            scale = min(cap_us * self._counts[band] / max(total_us, 1), 1)
            for phase, sum_us in ({TOTAL: total_us} | self._phases[band].by_name()).items():
                found[phase] += sum_us * scale
        return found

    def slowest(self, count: int) -> tuple[dict[int, float], dict[str, float]]:
        """Of its `count` slowest requests: the part of each band that they are, and each phase's mean share."""
        parts, shares, left = {}, defaultdict[str, float](float), count
        for band, in_band in sorted(self._counts.items(), reverse=True):
            if not (taken := min(left, in_band)):
                break
            left -= taken
            parts[band] = taken / in_band
            for phase, sum_us in self._phases[band].by_name().items():
                shares[phase] += sum_us / max(self._totals_us[band], 1) * taken / count
        return parts, shares


class Tail(NamedTuple):
    """The requests from a percentile up. Each is shrunk to the percentile's length, so the phases add up to that."""

    requests: int
    phases_us: dict[str, float]
    suspects: dict[Pods, float]  # shares of the requests
    nodes: dict[Pods, float]


def _position(took_us: int) -> float:
    return math.log1p(took_us) * _BANDS_PER_E


class OpRun:
    """The requests of one side and op in one run."""

    def __init__(self) -> None:
        self.sums = RequestSums(max_cells=_MAX_CELLS)
        self.spans = TimeCovered()
        self.sizes: Counter[Value] = Counter()  # requests by size class, where it is known
        self.node_counts: Counter[str] = Counter()  # by entry worker
        self.node_sums_us: Counter[str] = Counter()
        self.blamed_us: Counter[Pods] = Counter()  # the time of troubled requests, by their suspects
        self.failed: Counter[Pods] = Counter()  # failed requests, by their suspects
        self._banded: Counter[tuple[int, Pods, Pods]] = Counter()  # requests by band, suspects and entry worker
        self._slots = defaultdict[int, Block](Block)  # by the end time, divided by 2 to the power of `_shift`
        self._shift = 0

    def add(self, request: Request) -> None:
        self.sums.add(request)
        self.spans.add(request)
        if (size_class := DIMENSIONS["size"].values(request)[0]) is not None:
            self.sizes[size_class] += 1
        if request.node and (request.node in self.node_counts or len(self.node_counts) < _MAX_PODS):
            self.node_counts[request.node] += 1
            self.node_sums_us[request.node] += request.total_us
        suspects = tuple(request.suspects)
        if suspects and (suspects in self.blamed_us or len(self.blamed_us) < _MAX_PODS):
            self.blamed_us[suspects] += request.blamed_us
            if request.outcome == ERROR:
                self.failed[suspects] += 1
        band = int(_position(request.total_us))
        self._banded[band, suspects, (request.node,) if request.node else ()] += 1
        self._keep_slowest()
        self._slots[request.end_us >> self._shift].add(request, band)
        if len(self._slots) > _MAX_SLOTS:
            self._widen(self._shift)

    def merge(self, other: "OpRun") -> None:
        self.sums.merge(other.sums)
        self.spans.merge(other.spans)
        self.sizes.update(other.sizes)
        self.node_counts.update(other.node_counts)
        self.node_sums_us.update(other.node_sums_us)
        self.blamed_us.update(other.blamed_us)
        self.failed.update(other.failed)
        self._banded.update(other._banded)
        self._keep_slowest()
        self._widen(max(self._shift, other._shift))
        for number, slot in other._slots.items():
            self._slots[number >> (self._shift - other._shift)].merge(slot)
        self._widen(self._shift)

    def blocks(self) -> list[Block]:
        """At most BLOCKS stretches of about the same length, in order. Time without requests is left out."""
        blocks = [Block() for _ in range(min(BLOCKS, len(self._slots)))]
        for place, number in enumerate(sorted(self._slots)):
            blocks[place * len(blocks) // len(self._slots)].merge(self._slots[number])
        return blocks

    def tail(self, share: Fraction) -> Tail:
        whole = Block()
        for slot in self._slots.values():
            whole.merge(slot)
        count = self.sums.count - math.ceil(share * self.sums.count) + 1
        parts, shares = whole.slowest(count)
        (length_us,) = self.sums.durations.percentiles([share])
        tail = Tail(count, {phase: each * length_us for phase, each in shares.items()}, {}, {})
        for (band, suspects, node), requests in self._banded.items():
            for found, pods in ((tail.suspects, suspects), (tail.nodes, node)):
                if pods and band in parts:
                    found[pods] = found.get(pods, 0) + requests * parts[band] / count
        return tail

    def _keep_slowest(self) -> None:
        """The requests that are dropped count as having no suspect and no entry worker."""
        if len(self._banded) > 2 * _MAX_CELLS:
            self._banded = Counter(dict(sorted(self._banded.items())[-_MAX_CELLS:]))

    def _widen(self, shift: int) -> None:
        """Joins neighbouring slots, up to at least `shift` and until they are few enough."""
        while len({number >> (shift - self._shift) for number in self._slots}) > _MAX_SLOTS:
            shift += 1
        if shift > self._shift:
            slots, self._slots = self._slots, defaultdict(Block)
            for number, slot in slots.items():
                self._slots[number >> (shift - self._shift)].merge(slot)
            self._shift = shift


class Run:
    """A reducer: one run's requests by side and op. Ops past MAX_OPS are counted in `left_out`."""

    def __init__(self) -> None:
        self.ops = defaultdict[tuple[str, str], OpRun](OpRun)
        self.left_out = 0

    @property
    def count(self) -> int:
        return sum(op.sums.count for op in self.ops.values())

    def observe(self, request: Request) -> None:
        if (key := (request.side, request.op)) in self.ops or len(self.ops) < MAX_OPS:
            self.ops[key].add(request)
        else:
            self.left_out += 1

    def merge(self, other: "Run") -> None:
        self.left_out += other.left_out
        for key, op in other.ops.items():
            self.ops[key].merge(op)
