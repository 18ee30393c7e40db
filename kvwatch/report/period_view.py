"""The sections of one period, ready for the templates."""

from functools import cached_property
from typing import Any, Final

from kvwatch.base import formats
from kvwatch.diagnose.limits import MAIN_OPS, kind_of
from kvwatch.report import charts, tables
from kvwatch.report.bands import Bands, bands_of
from kvwatch.report.content import Content, Period
from kvwatch.report.matrix import matrices
from kvwatch.report.report_stats import OpStats, SideStats
from kvwatch.report.request_data import RequestEncoder
from kvwatch.report.waterfall import waterfalls_of
from kvwatch.stats.main_span import MainSpan
from kvwatch.stats.tally import OTHER

_KINDS: Final = ("read", "write", "other")
_MINOR_SIDE_SHARE: Final = 0.05  # a side with fewer requests than this share of the other's is folded away
_MAIN_OP_SHARE: Final = 0.05  # of a side's requests, or of their time
_MAX_MAIN_OPS: Final = 6  # for each side
_SKEWED_SHARE: Final = 0.1  # of a period's slow and failed requests
_NEGLIGIBLE_REQUESTS: Final = 2
_NEGLIGIBLE_SHARE: Final = 0.001  # of all its requests


class SideView:
    """The figures of one side."""

    def __init__(self, side: SideStats, period: Period, content: Content) -> None:
        self.name = side.name
        self.minor = side.count < _MINOR_SIDE_SHARE * period.stats.sides[0].count
        self.ops = [OpView(self, name, op, period, content) for name, op in _ops_of(side)]
        self.summary = [op.whole for op in self.ops]
        self.requests = side.count
        self.slow = sum(row.sums.slow for row in self.summary)
        self.errors = sum(row.sums.errors for row in self.summary)
        self.error_level = tables.error_level(self.errors / side.count)
        self.slow_shares = sorted(tables.phase_shares(side.slow_phases.by_name()), key=lambda each: -each.us)
        self.tags = sorted(side.tags.items(), key=lambda item: (-item[1], item[0]))
        self.matrices = matrices(side.pairs, content) if period.limits.table_rows and not self.minor else {}
        self.peers = tables.peer_rows(side, content) if period.limits.table_rows else []
        self.main_ops, self.folded_ops = self._with_sections(period.limits.folded_ops)

    def _with_sections(self, max_folded: int) -> tuple[list["OpView"], list["OpView"]]:
        """The ops that carry the traffic, and as many of the others as the page has room for."""
        whole_us = max(1, sum(row.sums.durations.sum_us for row in self.summary))

        def weight(op: OpView) -> float:
            return max(op.whole.requests / self.requests, op.whole.sums.durations.sum_us / whole_us)

        heaviest = sorted((op for op in self.ops if op.name != OTHER), key=weight, reverse=True)
        main = [op for op in heaviest if weight(op) >= _MAIN_OP_SHARE or (self.name, op.name) in MAIN_OPS]
        main = [] if self.minor else main[:_MAX_MAIN_OPS]
        return [op for op in self.ops if op in main], [op for op in heaviest if op not in main][:max_folded]


class OpView:
    """One op of one side. One that is not `main` carries little of the traffic: its section is folded or left out."""

    def __init__(self, side: SideView, name: str, stats: OpStats, period: Period, content: Content) -> None:
        self.side = side
        self.name = name
        self.stats = stats
        self.key = f"{period.name}-{side.name}-{name}"
        self.kind = kind_of(side.name, name)
        self.whole = tables.GroupRow(side.name, name, stats, content)
        self._period = period
        self._content = content

    @property
    def main(self) -> bool:
        return self in self.side.main_ops

    @cached_property
    def phases(self) -> list[tables.PhaseRow]:
        return tables.phase_rows(self.side.name, self.name, self.stats)

    @cached_property
    def bands(self) -> Bands | None:
        return None if self._period.troubled_only or self.whole.untimed else bands_of(self.stats)

    @cached_property
    def explained(self) -> bool:
        """Whether most of the time of its slowest hundredth lies in incidents with a known cause."""
        tail = self.stats.dots.slowest.kept()[: 1 + self.whole.requests // 100]
        known = [dot for dot in tail if any(each.cause for each in self._content.incidents_at(dot.end_us, dot.clock))]
        return 2 * sum(dot.total_us for dot in known) > sum(dot.total_us for dot in tail)


class PeriodView:
    """All sections of one period."""

    def __init__(self, period: Period, content: Content, encoder: RequestEncoder) -> None:
        stats, limits, span = period.stats, period.limits, period.stats.span()
        self.name = period.name
        self.troubled_only = period.troubled_only
        self.newest_only = period.newest_only
        self.limits = limits
        self.contrast = stats.contrast
        self.attainments = stats.objectives.attainments() if stats.objectives else []

        self.sides = [SideView(side, period, content) for side in stats.sides]
        self.ops = [op for side in self.sides for op in side.main_ops + side.folded_ops]  # those with a section
        self._every_op = [op for side in self.sides for op in side.ops]
        self.op_data = self._script_data(span, content, encoder)  # by the op's key

        self.span_us = [content.time_us(span.first_us), content.time_us(span.last_us)] if self.sides else []
        days = {formats.moment(at_us)[:10] for at_us in self.span_us}
        self.day = days.pop() if len(days) == 1 else ""
        requests = sum(side.requests for side in self.sides)
        self.strays = requests - span.count  # they are dated far outside the span

        # Requests that are still to come, or that belong to an earlier period, matter only if they change the picture.
        troubled = sum(side.slow + side.errors for side in self.sides)
        notable = max(_NEGLIGIBLE_REQUESTS, _SKEWED_SHARE * troubled, _NEGLIGIBLE_SHARE * requests)
        self.waiting = period.waiting if period.waiting > notable else 0
        self.late = period.late > notable
        self.skewed = self.late or self.waiting > 0  # its shares and percentiles would mislead

        slowest = stats.examples.slowest[: limits.top_rows]
        ranks = {example.rank for example in slowest}
        failed = [each for each in stats.examples.failures.values() if each.rank not in ranks]
        waterfalls = waterfalls_of(slowest + sorted(failed, key=lambda each: each.rank), limits, content)
        self.top, self.failed_examples = waterfalls[: len(slowest)], waterfalls[len(slowest) :]

        self.peers = [row for side in self.sides for row in side.peers]
        self.nodes = self._node_rows(content) if limits.table_rows else []
        self.errors = tables.percentile_errors(stats)

    @cached_property
    def failures(self) -> list[tuple[str, str, int, int]]:
        """Side, op, status and count; the most frequent first."""
        found = [(op.side.name, op.name, *failure) for op in self._every_op for failure in op.stats.failures.items()]
        return sorted(found, key=lambda each: (-each[3], each))

    def _node_rows(self, content: Content) -> list[tables.GroupRow]:
        """The highest P99 first, then those with too few requests for one. Of troubled ones alone, the most first."""
        rows = [row for op in self._every_op for row in tables.node_rows(op.side.name, op.name, op.stats, content)]
        if self.troubled_only:
            return sorted(rows, key=lambda row: -row.requests)
        return sorted(rows, key=lambda row: (row.figures["p99"].needs > 0, -row.figures["p99"].us))

    def _script_data(self, span: MainSpan, content: Content, encoder: RequestEncoder) -> dict[str, dict[str, Any]]:
        """Every op gets an equal part of the room for dots. What a small op leaves goes to the larger ones."""
        ops, room_bytes, found = sorted(self._every_op, key=lambda op: op.whole.requests), self.limits.dot_bytes, {}
        for served, op in enumerate(ops):
            sample, used_bytes = encoder.sample(op.stats.dots, room_bytes // (len(ops) - served), self.name == "kept")
            room_bytes -= used_bytes
            found[op.key] = {
                "period": self.name,
                "side": op.side.name,
                "op": op.name,
                "slow_us": content.slow.of(op.name) if content.slow else None,
                "objectives": [[each.name, each.limit_us] for each in content.objectives if each.op == op.name],
                **sample,
            }
            if op in self.ops:
                found[op.key] |= charts.op_chart(op.stats.timeline, span, content, encoder.base_us, self.limits.columns)
        return found


def _ops_of(side: SideStats) -> list[tuple[str, OpStats]]:
    """Reads, then writes, then the others. Within each kind, the most frequent first."""

    def order(item: tuple[str, OpStats]) -> tuple[int, int, str]:
        return _KINDS.index(kind_of(side.name, item[0])), -item[1].whole.count, item[0]

    return sorted(side.ops.items(), key=order)
