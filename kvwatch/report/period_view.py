"""The sections of one period, ready for the templates."""

from typing import Any, Final, NamedTuple

from kvwatch.base import formats
from kvwatch.diagnose.limits import MAIN_OPS, kind_of
from kvwatch.report import charts, tables
from kvwatch.report.bands import Bands, bands_of
from kvwatch.report.content import Content, Period
from kvwatch.report.matrix import matrices
from kvwatch.report.report_stats import OpStats, SideStats
from kvwatch.report.request_data import RequestEncoder
from kvwatch.report.waterfall import Waterfall, waterfalls_of
from kvwatch.stats.main_span import MainSpan
from kvwatch.stats.objectives import Attainment
from kvwatch.stats.tally import OTHER

_MINOR_SIDE_SHARE: Final = 0.05  # a side with fewer requests than this share of the other's is folded away
_MAIN_OP_SHARE: Final = 0.05  # of a side's requests, or of their time
_MAX_MAIN_OPS: Final = 6  # for each side
_SKEWED_SHARE: Final = 0.1  # of a period's slow and failed requests
_NEGLIGIBLE_REQUESTS: Final = 2
_NEGLIGIBLE_SHARE: Final = 0.001  # of all its requests


class SideView(NamedTuple):
    """The figures of one side."""

    name: str
    requests: int
    slow: int
    errors: int
    error_level: str
    summary: list[tables.GroupRow]
    slow_shares: list[tables.PhaseShare]
    tags: list[tuple[str, int]]
    matrices: dict[str, dict[str, Any]]
    minor: bool


class OpView(NamedTuple):
    """The section of one op. One that is not `main` carries little of the traffic, and is folded away."""

    key: str
    kind: str
    main: bool
    side: SideView
    whole: tables.GroupRow
    phases: list[tables.PhaseRow]
    bands: Bands | None
    explained: bool  # an incident knows why its slowest requests were slow, which their phases cannot tell


class PeriodView(NamedTuple):
    """All sections of one period. `op_data` is what the scripts get of each op, by its key."""

    name: str
    troubled_only: bool
    newest_only: bool
    waiting: int  # 0 unless enough requests are still to be counted to change the picture
    late: bool  # enough of its requests belong to an earlier period to change the picture
    span_us: list[int]
    day: str  # the date of the whole span; empty if it has several
    strays: int  # requests that are dated far outside the span
    attainments: list[Attainment]
    sides: list[SideView]
    ops: list[OpView]
    op_data: dict[str, dict[str, Any]]
    top: list[Waterfall]
    top_cut: bool
    failures: list[tuple[str, str, int, int]]
    failed_examples: list[Waterfall]  # those that are not among the slowest
    nodes: list[tables.GroupRow]
    peers: list[tables.PeerRow]
    table_rows: int
    errors: tuple[float, float]

    @property
    def skewed(self) -> bool:
        """Whether its shares and percentiles would mislead."""
        return self.late or self.waiting > 0


def period_view(period: Period, content: Content, encoder: RequestEncoder) -> PeriodView:
    stats, limits = period.stats, period.limits
    sides, span = stats.sides, stats.span()
    views = [_side_view(side, sides[0].count, period, content) for side in sides]
    ops = [op for side, view in zip(sides, views, strict=True) for op in _op_views(side, view, period, content)]
    slowest = stats.examples.slowest[: limits.top_rows]
    ranks = {example.rank for example in slowest}
    failed = sorted((each for each in stats.examples.failures.values() if each.rank not in ranks), key=lambda e: e.rank)
    waterfalls = waterfalls_of(slowest + failed, limits, content)
    requests, troubled = sum(view.requests for view in views), sum(view.slow + view.errors for view in views)
    notable = max(_NEGLIGIBLE_REQUESTS, _SKEWED_SHARE * troubled, _NEGLIGIBLE_SHARE * requests)
    span_us = [content.time_us(span.first_us), content.time_us(span.last_us)] if sides else []
    days = {formats.moment(at_us)[:10] for at_us in span_us}
    return PeriodView(
        name=period.name,
        troubled_only=period.troubled_only,
        newest_only=period.newest_only,
        waiting=period.waiting if period.waiting > notable else 0,
        late=period.late > notable,
        span_us=span_us,
        day=days.pop() if len(days) == 1 else "",
        strays=requests - span.count,
        attainments=stats.objectives.attainments() if stats.objectives else [],
        sides=views,
        ops=ops,
        op_data=_op_data(period, {op.key for op in ops}, span, content, encoder),
        top=waterfalls[: len(slowest)],
        top_cut=len(slowest) == limits.top_rows,
        failures=tables.failure_counts(sides),
        failed_examples=waterfalls[len(slowest) :],
        nodes=tables.node_rows(sides, content, period.troubled_only) if limits.table_rows else [],
        peers=tables.peer_rows(sides, content) if limits.table_rows else [],
        table_rows=limits.table_rows,
        errors=tables.percentile_errors(stats),
    )


def _side_view(side: SideStats, most_requests: int, period: Period, content: Content) -> SideView:
    summary = [
        tables.group_row(side.name, name, op.whole, content, tables.is_untimed(side.name, name, op))
        for name, op in tables.ops_of(side)
    ]
    errors, minor = sum(row.errors for row in summary), side.count < _MINOR_SIDE_SHARE * most_requests
    return SideView(
        name=side.name,
        requests=side.count,
        slow=sum(row.slow for row in summary),
        errors=errors,
        error_level=tables.error_level(errors / side.count),
        summary=summary,
        slow_shares=sorted(tables.phase_shares(side.slow_phases.by_name()), key=lambda each: -each.us),
        tags=sorted(side.tags.items(), key=lambda item: (-item[1], item[0])),
        matrices=matrices(side.pairs, content) if period.limits.table_rows and not minor else {},
        minor=minor,
    )


def _op_views(side: SideStats, view: SideView, period: Period, content: Content) -> list[OpView]:
    """The ops that carry the traffic, and then as many of the others as the page has room for."""
    whole_us = max(1, sum(op.whole.durations.sum_us for op in side.ops.values()))

    def weight(op: OpStats) -> float:
        return max(op.whole.count / view.requests, op.whole.durations.sum_us / whole_us)

    ops = {name: op for name, op in tables.ops_of(side) if name != OTHER}
    rows = {row.op: row for row in view.summary}
    heaviest = sorted(ops, key=lambda name: -weight(ops[name]))
    main = [name for name in heaviest if weight(ops[name]) >= _MAIN_OP_SHARE or (side.name, name) in MAIN_OPS]
    main = [] if view.minor else main[:_MAX_MAIN_OPS]
    folded = [name for name in heaviest if name not in main][: period.limits.folded_ops]
    return [
        OpView(
            _key(period, side, name),
            kind_of(side.name, name),
            name in main,
            view,
            rows[name],
            tables.phase_rows(side.name, name, ops[name]),
            None if period.troubled_only or rows[name].untimed else bands_of(ops[name]),
            _is_explained(ops[name], content),
        )
        for name in [name for name in ops if name in main] + folded
    ]


def _is_explained(op: OpStats, content: Content) -> bool:
    """Whether most of the time of its slowest hundredth lies in incidents with a known cause."""
    tail = op.dots.slowest.kept()[: 1 + op.whole.count // 100]
    known = [dot for dot in tail if any(each.cause for each in content.incidents_at(dot.end_us, dot.clock))]
    return 2 * sum(dot.total_us for dot in known) > sum(dot.total_us for dot in tail)


def _op_data(
    period: Period, charted: set[str], span: MainSpan, content: Content, encoder: RequestEncoder
) -> dict[str, dict[str, Any]]:
    """Every op gets an equal part of the room for dots. What a small op leaves goes to the larger ones."""
    ops = [(side, name, op) for side in period.stats.sides for name, op in tables.ops_of(side)]
    room_bytes, found = period.limits.dot_bytes, {}
    for served, (side, name, op) in enumerate(sorted(ops, key=lambda each: each[2].whole.count)):
        sample, used_bytes = encoder.sample(op.dots, room_bytes // (len(ops) - served), period.name == "kept")
        room_bytes -= used_bytes
        key = _key(period, side, name)
        chart = charts.op_chart(op.timeline, span, content, encoder.base_us, period.limits.columns)
        slow_us = content.slow.of(name) if content.slow else None
        identity: dict[str, Any] = {"period": period.name, "side": side.name, "op": name, "slow_us": slow_us}
        identity["objectives"] = [[each.name, each.limit_us] for each in content.objectives if each.op == name]
        found[key] = identity | sample | (chart if key in charted else {})
    return found


def _key(period: Period, side: SideStats, op: str) -> str:
    return f"{period.name}-{side.name}-{op}"
