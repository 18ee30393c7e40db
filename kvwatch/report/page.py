"""The one page behind `kvwatch report`, the snapshots and `/`."""

from dataclasses import replace
from enum import Enum
from typing import Any, Final, NamedTuple

import msgspec
from markupsafe import Markup

from kvwatch.diagnose.phases import MAIN_OPS, PHASES, Phase
from kvwatch.incidents.incident import Incident
from kvwatch.report import assets, charts, markup, tables
from kvwatch.report.content import Content, Period
from kvwatch.report.limits import MAX_REPORT_BYTES, MAX_SNAPSHOT_BYTES
from kvwatch.report.report_stats import SideStats
from kvwatch.report.timeline import SHARED_CLOCK
from kvwatch.report.waterfall import Waterfall, waterfalls_of
from kvwatch.report.worker_resources import resources_view

MAX_INCIDENTS: Final = 100
MAX_NOTES: Final = 40
_MINOR_SHARE: Final = 0.1  # a side with fewer requests than this share of the other's is folded away
_MAX_HALVINGS: Final = 8
_LIBRARY_SLOT: Final = "<script data-library></script>"


class PageForm(Enum):
    """Where a page will be read."""

    ALONE = "alone"  # one file that holds the chart library
    SNAPSHOT = "snapshot"  # a file beside the shared script
    SERVED = "served"  # a daemon's page, which links to its traces


class SideView(NamedTuple):
    """The figures of one side, ready for the template."""

    name: str
    requests: int
    slow: int
    errors: int
    error_level: str
    summary: list[tables.GroupRow]
    slow_shares: list[tables.PhaseShare]
    tags: list[tuple[str, int]]
    minor: bool


class OpView(NamedTuple):
    """The section of one op, ready for the template."""

    key: str
    kind: str  # "get" or "set"
    side: SideView
    whole: tables.GroupRow
    phases: list[tables.PhaseRow]
    chart: dict[str, Any]


class PeriodView(NamedTuple):
    """The sections of one period, ready for the template."""

    name: str
    span_us: list[int]
    sides: list[SideView]
    ops: list[OpView]
    top: list[Waterfall]
    top_cut: bool
    failures: list[tuple[str, str, int, int]]
    failed_examples: list[Waterfall]  # those that are not among the slowest
    nodes: list[tables.GroupRow]
    peers: list[tables.PeerRow]
    table_rows: int
    errors: tuple[float, float]


def render(content: Content, lang: str, form: PageForm) -> bytes:
    """However long the names in the logs are, the page stays within its size: what is optional gives way."""
    library = assets.script_path().read_bytes() if form is PageForm.ALONE else b""
    limit_bytes = (MAX_REPORT_BYTES if form is PageForm.ALONE else MAX_SNAPSHOT_BYTES) - len(library)
    source = markup.script_hash(library) if library else "'self' file:"
    for _ in range(_MAX_HALVINGS):
        page = _render(content, lang, form, source).encode()
        if len(page) <= limit_bytes:
            break
        content = replace(content, periods=[each._replace(limits=each.limits.halved()) for each in content.periods])
    return page.replace(_LIBRARY_SLOT.encode(), b"<script>" + library + b"</script>", 1)


def _render(content: Content, lang: str, form: PageForm, library_source: str) -> str:
    periods = [_period_view(period, content) for period in content.periods]
    incidents = _chosen(content)
    workers = resources_view(content)
    scripts = [markup.static(name) for name in ("page.js", "charts.js")]
    data = {
        "words": {key: text for key, text in markup.words(lang).items() if key.startswith("chart_")},
        "phases": [[phase.name, phase.colour, phase.remainder] for phase in PHASES],
        "slow_us": content.slow_us,
        "incidents": [[each.start_us // 1000, each.end_us // 1000, bool(each.culprit)] for each in incidents],
        "ops": {op.key: op.chart for period in periods for op in period.ops},
        "gauges": workers.charts,
    }
    listed = {each.example.trace_id for period in periods for each in period.top + period.failed_examples}
    slow_shares = next((period.sides[0].slow_shares for period in periods if period.sides), [])
    return markup.render(
        "report.html", lang, content=content, form=form.value, periods=periods, incidents=incidents, listed=listed,
        notes=content.notes[:MAX_NOTES], workers=workers, places=_places(), scripts=scripts, pack=markup.PackedMarkup(),
        slow_share={each.phase.name: each.share for each in slow_shares},
        line_error=charts.LINE_ERROR, window_requests=charts.WINDOW_REQUESTS,
        script_sources=" ".join([library_source, *[markup.script_hash(each.encode()) for each in scripts]]),
        library=Markup(_LIBRARY_SLOT) if form is PageForm.ALONE else "", script_name=assets.script_name(),
        data=Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c")),
    )  # fmt: skip


def _chosen(content: Content) -> list[Incident]:
    """On the reader's clock. The open ones and those that name somebody come first; of too many, the largest stay."""

    def urgency(incident: Incident) -> tuple[bool, bool]:
        return not incident.open, not incident.culprit

    kept = sorted(content.incidents, key=lambda each: (urgency(each), -each.slow_requests - each.failed_requests))
    return [
        msgspec.structs.replace(each, start_us=content.time_us(each.start_us), end_us=content.time_us(each.end_us))
        for each in sorted(kept[:MAX_INCIDENTS], key=lambda each: (urgency(each), each.start_us))
    ]


def _period_view(period: Period, content: Content) -> PeriodView:
    stats, limits = period.stats, period.limits
    sides = stats.sides
    views = [_side_view(side, sides[0].count) for side in sides]
    charted = [
        (view, name, op, op.timeline)
        for side, view in zip(sides, views, strict=True)
        for name, op in tables.ops_of(side)
        if op.timeline is not None
    ]
    ops = []
    for view, name, op, timeline in charted:
        dot_bytes = limits.dot_bytes // max(2, len(charted))
        chart = charts.op_chart(timeline, op.whole.count, content, dot_bytes, limits.columns)
        whole, rows = tables.group_row(view.name, name, op.whole), tables.phase_rows(view.name, name, op)
        ops.append(OpView(f"{period.name}-{view.name}-{name}", MAIN_OPS[view.name, name], view, whole, rows, chart))

    slowest = stats.examples.slowest[: limits.top_rows]
    ranks = {example.rank for example in slowest}
    failed = sorted(
        (each for each in stats.examples.failures.values() if each.rank not in ranks), key=lambda each: each.rank
    )
    details = waterfalls_of(slowest + failed, limits, content)
    return PeriodView(
        name=period.name,
        span_us=[content.time_us(at_us) for at_us in stats.spans_us.get(SHARED_CLOCK, [])],
        sides=views,
        ops=ops,
        top=details[: len(slowest)],
        top_cut=len(slowest) == limits.top_rows,
        failures=tables.failure_counts(sides),
        failed_examples=details[len(slowest) :],
        nodes=tables.node_rows(sides) if limits.table_rows else [],
        peers=tables.peer_rows(sides, content.pods) if limits.table_rows else [],
        table_rows=limits.table_rows,
        errors=tables.percentile_errors(stats),
    )


def _side_view(side: SideStats, most_requests: int) -> SideView:
    summary, requests = tables.summary_rows(side), side.count
    errors = sum(row.errors for row in summary)
    return SideView(
        name=side.name,
        requests=requests,
        slow=sum(row.slow for row in summary),
        errors=errors,
        error_level=tables.error_level(errors / requests),
        summary=summary,
        slow_shares=sorted(tables.phase_shares(side.slow_us), key=lambda each: -each.us),
        tags=sorted(side.tags.items(), key=lambda item: (-item[1], item[0])),
        minor=requests < _MINOR_SHARE * most_requests,
    )


def _places() -> dict[str, list[Phase]]:
    """The branches of the decision tree: where each phase is spent."""
    places: dict[str, list[Phase]] = {}
    for phase in PHASES:
        prefix = phase.name.partition("_")[0]
        if phase.on_worker_side:
            place = phase.hop or "entry"
        else:
            place = prefix if prefix in ("client", "unobserved") else "link"
        places.setdefault(place, []).append(phase)
    return places
