"""The rows of a page's tables, from a period's statistics."""

from fractions import Fraction
from typing import Final, NamedTuple

from kvwatch.diagnose.limits import (
    ERROR_RATIO_ATTENTION,
    ERROR_RATIO_NORMAL,
    hop_limits,
    kind_of,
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
_KINDS: Final = ("read", "write", "other")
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


class GroupRow(NamedTuple):
    """The requests of one op, on all nodes or on one."""

    side: str
    op: str
    node: str
    requests: int
    misses: int
    errors: int
    error_level: str
    slow: int
    key_count: int  # of the requests that say how many keys they had
    keys_sought: int  # of the requests that say how many were missing
    key_hit_ratio: float | None
    figures: dict[str, Figure]  # mean, the percentiles, max and min
    untimed: bool  # the logged durations say nothing of how long the calls took


class PhaseRow(NamedTuple):
    """One phase or hop of one op."""

    name: str
    phase: Phase | None  # None for a whole hop
    seen: int
    share: float
    mean_us: float
    mean_seen_us: float
    p99: Figure
    max_us: int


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


def is_untimed(side: str, name: str, op: OpStats) -> bool:
    """Python's MCreate starts its clock after the work. Without a worker's record, its true time is not known."""
    unobserved = op.phases.seen.get(UNOBSERVED)
    return side == SDK and name in UNTIMED_OPS and unobserved is not None and 2 * unobserved.count >= op.whole.count


def group_row(side: str, op: str, sums: RequestSums, content: Content, untimed: bool, node: str = "") -> GroupRow:
    """An op that has objectives is judged by them alone."""
    totals, objectives = sums.durations, content.objectives
    own = {each.share: Limits(each.limit_us / 1000, each.limit_us / 1000) for each in objectives if each.op == op}
    limits = {name: own.get(share) for name, share in _PERCENTILES.items()}
    if not own:
        limits = {name: request_limits(name, side, op) for name in ("mean", "p99", "p99.99")}
    mean_us = totals.sum_us / totals.count
    figures = {"mean": Figure(mean_us, level_of(mean_us, limits.get("mean")), limits.get("mean"))}
    for (name, share), took_us in zip(_PERCENTILES.items(), totals.percentiles(_PERCENTILES.values()), strict=True):
        figures[name] = percentile(took_us, share, totals.count, limits.get(name))
    figures |= {"max": Figure(totals.max_us), "min": Figure(totals.min_us)}
    level = error_level(sums.errors / totals.count)
    counts = totals.count, sums.misses, sums.errors, level, sums.slow, sums.keys, sums.keys_sought
    return GroupRow(side, op, node, *counts, sums.key_hit_ratio, figures, untimed)


def error_level(ratio: float) -> str:
    if ratio > ERROR_RATIO_ATTENTION:
        return ATTENTION
    return ELEVATED if ratio >= ERROR_RATIO_NORMAL else NORMAL


def ops_of(side: SideStats) -> list[tuple[str, OpStats]]:
    """Reads, then writes, then the others. Within each kind, the most frequent first."""

    def order(item: tuple[str, OpStats]) -> tuple[int, int, str]:
        return _KINDS.index(kind_of(side.name, item[0])), -item[1].whole.count, item[0]

    return sorted(side.ops.items(), key=order)


def node_rows(sides: list[SideStats], content: Content, troubled_only: bool) -> list[GroupRow]:
    """The highest P99 first, then those with too few requests for one. Of troubled requests alone, the most first."""
    rows = []
    for side in sides:
        for name, op in ops_of(side):
            untimed = is_untimed(side.name, name, op)
            by_name: dict[str, RequestSums] = {}
            for node, sums in op.nodes.items():
                by_name.setdefault(content.name(node), RequestSums()).merge(sums)
            rows += [group_row(side.name, name, by_name[node], content, untimed, node) for node in sorted(by_name)]
    if troubled_only:
        return sorted(rows, key=lambda row: -row.requests)
    return sorted(rows, key=lambda row: (row.figures["p99"].needs > 0, -row.figures["p99"].us))


def phase_rows(side: str, name: str, op: OpStats) -> list[PhaseRow]:
    """The phases that were seen, in the order of a request, each hop's whole before its parts."""
    totals = op.whole.durations

    def row(part_name: str, phase: Phase | None, limits: Limits | None) -> PhaseRow:
        part = op.phases.seen.get(part_name) or Distribution()
        (p99_us,) = part.percentiles([_PERCENTILES["p99"]], zeros=totals.count - part.count)
        p99 = percentile(p99_us, _PERCENTILES["p99"], totals.count, limits)
        share, mean_us = part.sum_us / max(1, totals.sum_us), part.sum_us / totals.count
        return PhaseRow(
            part_name, phase, part.count, share, mean_us, part.sum_us / max(1, part.count), p99, part.max_us
        )

    rows: dict[str, PhaseRow] = {}
    for phase in PHASES:
        if phase.hop and phase.hop not in rows:
            limits = hop_limits(phase.hop, side, name)
            if limits or phase.hop in op.phases.seen:
                rows[phase.hop] = row(phase.hop, None, limits)
        if phase.name in op.phases.seen:
            rows[phase.name] = row(phase.name, phase, phase_limits(phase, side, name))
    return list(rows.values())


def phase_shares(by_phase_us: dict[str, int]) -> list[PhaseShare]:
    """In the order of a request."""
    whole_us = sum(by_phase_us.values())
    return [
        PhaseShare(phase, by_phase_us[name], by_phase_us[name] / whole_us)
        for name, phase in PHASE_BY_NAME.items()
        if by_phase_us.get(name)
    ]


def peer_rows(sides: list[SideStats], content: Content) -> list[PeerRow]:
    """The most blamed first. A peer that was called by its address and blamed by its name is one row."""
    rows = []
    for side in sides:
        by_name: dict[str, PeerCounts] = {}
        addresses = {content.name(party): party for party, counts in sorted(side.peers.items()) if counts.called}
        for party, counts in side.peers.items():
            by_name.setdefault(content.name(party), PeerCounts()).merge(counts)
        ranked = sorted(
            by_name.items(), key=lambda item: (-item[1].blamed_us, -item[1].called_slow, -item[1].called, item[0])
        )
        for name, counts in ranked:
            rows.append(PeerRow(side.name, name, addresses.get(name) or content.directory.address(name), counts))
    return rows


def failure_counts(sides: list[SideStats]) -> list[tuple[str, str, int, int]]:
    """Side, op, status and count; the most frequent first."""
    found = [
        (side.name, name, status, count)
        for side in sides
        for name, op in side.ops.items()
        for status, count in op.failures.items()
    ]
    return sorted(found, key=lambda each: (-each[3], each))


def percentile_errors(stats: ReportStats) -> tuple[float, float]:
    """The largest relative error of a percentile: in the summary, and in the tables of phases and nodes."""
    ops = [op for side in stats.sides for op in side.ops.values()]
    parts = [part for op in ops for part in op.phases.seen.values()]
    if stats.limits.nodes:
        parts += [node.durations for op in ops for node in op.nodes.values()]
    whole_error = max((op.whole.durations.error for op in ops), default=0.0)
    return whole_error, max((part.error for part in parts), default=0.0)
