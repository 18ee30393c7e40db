"""The rows of a page's tables, from a period's statistics."""

from fractions import Fraction
from typing import Final, NamedTuple

from kvwatch.diagnose.limits import (
    ERROR_RATIO_ATTENTION,
    ERROR_RATIO_NORMAL,
    hop_limits,
    phase_limits,
    request_limits,
)
from kvwatch.diagnose.phases import PHASE_BY_NAME, PHASES, UNOBSERVED, Limits, Phase
from kvwatch.logs.operations import SDK, UNTIMED_OPS
from kvwatch.report.content import Content
from kvwatch.report.report_stats import OpStats, PeerCounts, ReportStats, SideStats
from kvwatch.stats.distribution import Distribution
from kvwatch.stats.sums import RequestSums

NORMAL: Final = "normal"
ELEVATED: Final = "elevated"
ATTENTION: Final = "attention"
_PERCENTILES: Final = {name: Fraction(name[1:]) / 100 for name in ("p50", "p90", "p99", "p99.99")}
_SAMPLES_NEEDED: Final = {share: int(1 / (1 - share)) for share in _PERCENTILES.values()}


class Figure(NamedTuple):
    """A duration in a table, and how it compares with its limits.

    A percentile of too few requests is not judged. `needs` then says how many it would take.
    """

    us: float
    level: str = ""
    limits: Limits | None = None
    needs: int = 0


class GroupRow:
    """The requests of one op, on all nodes or on one. An op that has objectives is judged by them alone."""

    def __init__(
        self, side: str, op: str, stats: OpStats, content: Content, node: str = "", sums: RequestSums | None = None
    ) -> None:
        self.side = side
        self.op = op
        self.node = node
        self.sums = sums or stats.whole
        self.requests = self.sums.count
        self.error_level = error_level(self.sums.errors / self.requests)
        self.figures = _figures(self.sums.durations, _limits_of(side, op, content))
        # Python's MCreate starts its clock after the work. Without a worker's record, its true time is not known.
        unobserved = stats.phases.seen.get(UNOBSERVED, Distribution())
        self.untimed = side == SDK and op in UNTIMED_OPS and 2 * unobserved.count >= stats.whole.count


class PhaseRow:
    """One phase of one op or, without `phase`, a whole hop."""

    def __init__(self, name: str, phase: Phase | None, op: OpStats, limits: Limits | None) -> None:
        totals, part = op.whole.durations, op.phases.seen.get(name) or Distribution()
        self.name = name
        self.phase = phase
        self.seen = part.count
        self.share = part.sum_us / max(1, totals.sum_us)
        self.mean_us = part.sum_us / totals.count
        self.mean_seen_us = part.sum_us / max(1, part.count)
        self.max_us = part.max_us
        (p99_us,) = part.percentiles([_PERCENTILES["p99"]], zeros=totals.count - part.count)
        self.p99 = percentile(p99_us, _PERCENTILES["p99"], totals.count, limits)


class PhaseShare(NamedTuple):
    """A phase's part of some time."""

    phase: Phase
    us: int
    share: float


class PeerRow(NamedTuple):
    """A worker that was called or blamed."""

    side: str
    name: str
    address: str
    counts: PeerCounts


def level_of(took_us: float, limits: Limits | None) -> str:
    if limits is None:
        return ""
    took_ms = took_us / 1000
    return ATTENTION if took_ms >= limits.attention_ms else ELEVATED if took_ms >= limits.normal_ms else NORMAL


def percentile(took_us: int, share: Fraction, requests: int, limits: Limits | None) -> Figure:
    if requests < _SAMPLES_NEEDED[share]:
        return Figure(took_us, "", limits, _SAMPLES_NEEDED[share])
    return Figure(took_us, level_of(took_us, limits), limits)


def _limits_of(side: str, op: str, content: Content) -> dict[str, Limits | None]:
    """By the name of a figure."""
    own = {each.share: each.limit_us / 1000 for each in content.objectives if each.op == op}
    if own:
        return {name: Limits(own[share], own[share]) for name, share in _PERCENTILES.items() if share in own}
    return {name: request_limits(name, side, op) for name in ("mean", "p99", "p99.99")}


def _figures(totals: Distribution, limits: dict[str, Limits | None]) -> dict[str, Figure]:
    """The mean, the percentiles, max and min."""
    mean_us = totals.sum_us / totals.count
    figures = {"mean": Figure(mean_us, level_of(mean_us, limits.get("mean")), limits.get("mean"))}
    for (name, share), took_us in zip(_PERCENTILES.items(), totals.percentiles(_PERCENTILES.values()), strict=True):
        figures[name] = percentile(took_us, share, totals.count, limits.get(name))
    return figures | {"max": Figure(totals.max_us), "min": Figure(totals.min_us)}


def error_level(ratio: float) -> str:
    if ratio > ERROR_RATIO_ATTENTION:
        return ATTENTION
    return ELEVATED if ratio >= ERROR_RATIO_NORMAL else NORMAL


def node_rows(side: str, name: str, op: OpStats, content: Content) -> list[GroupRow]:
    by_name: dict[str, RequestSums] = {}
    for node, sums in op.nodes.items():
        by_name.setdefault(content.name(node), RequestSums()).merge(sums)
    return [GroupRow(side, name, op, content, node, by_name[node]) for node in sorted(by_name)]


def phase_rows(side: str, name: str, op: OpStats) -> list[PhaseRow]:
    """The phases that were seen, in the order of a request, each hop's whole before its parts."""
    rows: dict[str, PhaseRow] = {}
    for phase in PHASES:
        if phase.hop and phase.hop not in rows:
            limits = hop_limits(phase.hop, side, name)
            if limits or phase.hop in op.phases.seen:
                rows[phase.hop] = PhaseRow(phase.hop, None, op, limits)
        if phase.name in op.phases.seen:
            rows[phase.name] = PhaseRow(phase.name, phase, op, phase_limits(phase, side, name))
    return list(rows.values())


def phase_shares(by_phase_us: dict[str, int]) -> list[PhaseShare]:
    """In the order of a request."""
    whole_us = sum(by_phase_us.values())
    return [
        PhaseShare(phase, by_phase_us[name], by_phase_us[name] / whole_us)
        for name, phase in PHASE_BY_NAME.items()
        if by_phase_us.get(name)
    ]


def peer_rows(side: SideStats, content: Content) -> list[PeerRow]:
    """The most blamed first. A peer that was called by its address and blamed by its name is one row."""
    by_name: dict[str, PeerCounts] = {}
    addresses = {content.name(party): party for party, counts in sorted(side.peers.items()) if counts.called}
    for party, counts in side.peers.items():
        by_name.setdefault(content.name(party), PeerCounts()).merge(counts)
    rows = [
        PeerRow(side.name, name, addresses.get(name) or content.directory.address(name), counts)
        for name, counts in by_name.items()
    ]
    return sorted(rows, key=lambda row: (-row.counts.blamed_us, -row.counts.called_slow, -row.counts.called, row.name))


def percentile_errors(stats: ReportStats) -> tuple[float, float]:
    """The largest relative error of a percentile: in the summary, and in the tables of phases and nodes."""
    ops = [op for side in stats.sides for op in side.ops.values()]
    parts = [part for op in ops for part in op.phases.seen.values()]
    if stats.limits.nodes:
        parts += [node.durations for op in ops for node in op.nodes.values()]
    whole_error = max((op.whole.durations.error for op in ops), default=0.0)
    return whole_error, max((part.error for part in parts), default=0.0)
