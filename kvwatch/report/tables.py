"""The rows of a page's tables, from a tally."""

from typing import Final, NamedTuple

from kvwatch.diagnose import phases
from kvwatch.diagnose.phases import HOP_LIMITS, MAIN_OPS, PHASE_BY_NAME, PHASES, REQUEST_LIMITS, Limits, Phase
from kvwatch.report.histogram import Histogram
from kvwatch.report.report_stats import BLAMED_US, CALLED, CALLED_SLOW, Group, OpTally, ReportStats, SideTally

NORMAL: Final = "normal"
ELEVATED: Final = "elevated"
ATTENTION: Final = "attention"
_PERCENTILES: Final = {"p50": 5000, "p90": 9000, "p99": 9900, "p99.99": 9999}
_NOTHING: Final = Histogram(1)


class Figure(NamedTuple):
    """`needs` is the number of samples that a percentile takes, if there were fewer. It is then not judged."""

    us: float
    level: str = ""
    limits: Limits | None = None
    needs: int = 0


class GroupRow(NamedTuple):
    side: str
    op: str
    node: str
    requests: int
    misses: int
    errors: int
    error_level: str
    slow: int
    figures: dict[str, Figure]  # mean, the percentiles, max and min


class PhaseRow(NamedTuple):
    name: str
    phase: Phase | None  # None for a whole hop
    seen: int
    share: float
    mean_us: float
    mean_seen_us: float
    p99: Figure
    max_us: int


class Share(NamedTuple):
    phase: Phase
    us: int
    share: float


class PeerRow(NamedTuple):
    side: str
    name: str
    address: str
    called: int
    slow: int
    failed: int
    culprit: int
    suspect: int
    blamed_us: int


def level_of(took_us: float, limits: Limits | None) -> str:
    if limits is None:
        return ""
    took_ms = took_us / 1000
    return ATTENTION if took_ms >= limits.attention_ms else ELEVATED if took_ms >= limits.normal_ms else NORMAL


def percentile(histogram: Histogram, per_10k: int, population: int, limits: Limits | None) -> Figure:
    took_us = histogram.percentile(per_10k, population)
    needs = 10_000 // (10_000 - per_10k)
    if population < needs:
        return Figure(took_us, "", limits, needs)
    return Figure(took_us, level_of(took_us, limits), limits)


def group_row(side: str, op: str, groups: Group, node: str = "") -> GroupRow:
    totals = groups.totals
    kind = MAIN_OPS.get((side, op))
    limits = {name: by_kind[kind] for name, by_kind in REQUEST_LIMITS.items() if kind}
    mean_us = totals.sum_us / totals.count
    figures = {"mean": Figure(mean_us, level_of(mean_us, limits.get("mean")), limits.get("mean"))}
    for name, per_10k in _PERCENTILES.items():
        figures[name] = percentile(totals, per_10k, totals.count, limits.get(name))
    figures |= {"max": Figure(totals.max_us), "min": Figure(totals.min_us)}
    level = error_level(groups.errors / totals.count)
    return GroupRow(side, op, node, totals.count, groups.misses, groups.errors, level, groups.slow, figures)


def error_level(ratio: float) -> str:
    if ratio > phases.ERROR_RATIO_ATTENTION:
        return ATTENTION
    return ELEVATED if ratio >= phases.ERROR_RATIO_NORMAL else NORMAL


def requests_of(side: SideTally) -> int:
    return sum(op.whole.totals.count for op in side.ops.values())


def sides_of(tally: ReportStats) -> list[SideTally]:
    """Those that have requests, the busier first."""
    return sorted((side for side in (tally.sdk, tally.worker) if side.ops), key=lambda side: -requests_of(side))


def ops_of(side: SideTally) -> list[tuple[str, OpTally]]:
    """Get and Set first, then by count."""

    def order(item: tuple[str, OpTally]) -> tuple[str, int, str]:
        return MAIN_OPS.get((side.side, item[0]), "z"), -item[1].whole.totals.count, item[0]

    return sorted(side.ops.items(), key=order)


def summary_rows(side: SideTally) -> list[GroupRow]:
    return [group_row(side.side, name, op.whole) for name, op in ops_of(side)]


def node_rows(sides: list[SideTally]) -> list[GroupRow]:
    """The highest P99 first."""
    rows = [
        group_row(side.side, name, group, node)
        for side in sides
        for name, op in ops_of(side)
        for node, group in sorted(op.nodes.items())
    ]
    return sorted(rows, key=lambda row: -row.figures["p99"].us)


def phase_rows(side: str, name: str, op: OpTally) -> list[PhaseRow]:
    """The phases that were seen, in the order of a request, each hop's whole before its parts."""
    kind, totals = MAIN_OPS[side, name], op.whole.totals

    def row(part_name: str, phase: Phase | None, limits: Limits | None) -> PhaseRow:
        part = op.parts.get(part_name, _NOTHING)
        p99 = percentile(part, _PERCENTILES["p99"], totals.count, limits)
        share, mean_us = part.sum_us / max(1, totals.sum_us), part.sum_us / totals.count
        return PhaseRow(
            part_name, phase, part.count, share, mean_us, part.sum_us / max(1, part.count), p99, part.max_us
        )

    rows: dict[str, PhaseRow] = {}
    for phase in PHASES:
        if phase.hop not in rows and (phase.hop in op.parts or (phase.hop, kind) in HOP_LIMITS):
            rows[phase.hop] = row(phase.hop, None, HOP_LIMITS.get((phase.hop, kind)))
        if phase.name in op.parts:
            rows[phase.name] = row(phase.name, phase, phases.limits(phase, kind))
    return list(rows.values())


def shares(by_phase_us: dict[str, int]) -> list[Share]:
    """In the order of a request."""
    whole_us = sum(by_phase_us.values())
    return [
        Share(phase, by_phase_us[name], by_phase_us[name] / whole_us)
        for name, phase in PHASE_BY_NAME.items()
        if by_phase_us.get(name)
    ]


def peer_rows(sides: list[SideTally], pods: dict[str, str]) -> list[PeerRow]:
    """The most blamed first. A peer that was called by its address and blamed by its name is one row."""
    addresses = {pod: address for address, pod in pods.items()}
    rows = []
    for side in sides:
        by_name: dict[str, list[int]] = {}
        for party, figures in side.peers.items():
            host = party.rpartition(":")[0]  # some workers are named after their IP
            name = pods.get(party) or (host if host in side.peers else party)
            if name != party:
                addresses.setdefault(name, party)
            held = by_name.get(name, [0] * len(figures))
            by_name[name] = [one + other for one, other in zip(held, figures, strict=True)]
        ranked = sorted(
            by_name.items(), key=lambda item: (-item[1][BLAMED_US], -item[1][CALLED_SLOW], -item[1][CALLED], item[0])
        )
        rows += [PeerRow(side.side, name, addresses.get(name, ""), *figures) for name, figures in ranked]
    return rows


def failure_counts(sides: list[SideTally]) -> list[tuple[str, str, int, int]]:
    """Side, op, status and count; the most frequent first."""
    found = [
        (side.side, name, status, count)
        for side in sides
        for name, op in side.ops.items()
        for status, count in op.failures.items()
    ]
    return sorted(found, key=lambda each: (-each[3], each))


def percentile_errors(tally: ReportStats) -> tuple[float, float]:
    """The largest relative error of a percentile: in the summary, and in the tables of phases and nodes."""
    ops = [op for side in sides_of(tally) for op in side.ops.values()]
    parts = [part for op in ops for part in op.parts.values()]
    if tally.budget.nodes:
        parts += [node.totals for op in ops for node in op.nodes.values()]
    whole_error = max((op.whole.totals.error for op in ops), default=0.0)
    return whole_error, max((part.error for part in parts), default=0.0)
