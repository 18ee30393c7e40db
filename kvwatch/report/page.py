"""The one page behind `kvwatch report`, the snapshots and `/`."""

from dataclasses import replace
from enum import Enum
from itertools import takewhile
from operator import itemgetter
from typing import Any, Final

import msgspec
from markupsafe import Markup

from kvwatch.base import formats
from kvwatch.base.stamps import SECOND_US
from kvwatch.base.text import Text, phrase, topic
from kvwatch.changes.change import KINDS_OF_A_START, Change, shifted, told_together
from kvwatch.diagnose.phases import PHASES, Phase
from kvwatch.incidents.episodes import Basis
from kvwatch.incidents.incident import Incident
from kvwatch.report import assets, charts, markup
from kvwatch.report.content import Content
from kvwatch.report.dots import Dot
from kvwatch.report.limits import INCIDENT_EXAMPLES_PAGE, MAX_INCIDENTS, MAX_REPORT_BYTES, MAX_SNAPSHOT_BYTES
from kvwatch.report.period_view import PeriodView
from kvwatch.report.request_data import RequestEncoder
from kvwatch.report.waterfall import Waterfall, waterfalls_of
from kvwatch.report.worker_resources import ResourcesView
from kvwatch.stats.contrast import Contrast

MAX_NOTES: Final = 40
_MAX_DIFFERENCES: Final = 8
_MAX_CHANGES: Final = 300
_MAX_HALVINGS: Final = 8
_START_UP_US: Final = 300 * SECOND_US
_LIBRARY_SLOT: Final = "<script data-library></script>"
# The first runs while the chart library, which is large, is still being read.
_SCRIPTS: Final = (("copy.js", "state.js", "selection.js", "rows.js", "matrix.js", "live.js"), ("charts.js",))


class PageForm(Enum):
    """Where a page will be read."""

    ALONE = "alone"  # one file that holds the chart library
    SNAPSHOT = "snapshot"  # a file beside the shared script
    SERVED = "served"  # a page of a daemon or a joiner, which links to its other pages


def render(content: Content, lang: str, form: PageForm, tag: str = "") -> bytes:
    """However long the names in the logs are, the page stays within its size: what is optional gives way.

    `tag` is the ETag that a served page sends back when it asks for news.
    """
    library = assets.script_path().read_bytes() if form is PageForm.ALONE else b""
    limit_bytes = (MAX_REPORT_BYTES if form is PageForm.ALONE else MAX_SNAPSHOT_BYTES) - len(library)
    source = markup.script_hash(library) if library else "'self' file:"
    examples_limits = INCIDENT_EXAMPLES_PAGE
    for _ in range(_MAX_HALVINGS):
        examples = waterfalls_of(content.incident_examples, examples_limits, content)
        page = _render(content, examples, lang, form, source, tag).encode()
        if len(page) <= limit_bytes:
            break
        content = replace(content, periods=[each._replace(limits=each.limits.halved()) for each in content.periods])
        examples_limits = examples_limits.halved()
    return page.replace(_LIBRARY_SLOT.encode(), b"<script>" + library + b"</script>", 1)


def shown_incidents(incidents: list[Incident], hour_start_us: int = 0) -> list[Incident]:
    """The open ones come first, then those that say who or why, and equals in order of time. The largest stay."""

    def urgency(incident: Incident) -> tuple[bool, bool, bool]:
        return not _leads(incident, hour_start_us), not incident.open, not (incident.suspects or incident.cause)

    largest = sorted(incidents, key=lambda each: (urgency(each), -each.slow_requests - each.failed_requests))
    return sorted(largest[:MAX_INCIDENTS], key=lambda each: (urgency(each), each.start_us))


def _leads(incident: Incident, hour_start_us: int) -> bool:
    return incident.basis is not Basis.START_UP and (incident.open or incident.end_us > hour_start_us)


def _told(changes: list[Change]) -> list[tuple[Change, Text]]:
    """The start-up of a cluster, with which many logs begin, takes one sentence."""
    start = list(
        takewhile(lambda each: each.kind in KINDS_OF_A_START and each.at_us < changes[0].at_us + _START_UP_US, changes)
    )
    pods = {each.pod for each in start}
    if len(pods) < 2:
        return told_together(changes)
    text = phrase("change.start_up", count=len(pods), time=formats.time_of_day(start[-1].at_us, with_ms=False))
    return [(start[0], text), *told_together(changes[len(start) :])]


def _render(
    content: Content, examples: list[Waterfall], lang: str, form: PageForm, library_source: str, tag: str
) -> str:
    base_us = next((content.time_us(each.stats.span().first_us) for each in content.periods if each.stats.sides), 0)
    encoder = RequestEncoder(content, base_us // 1000 * 1000)
    periods = [PeriodView(period, content, encoder) for period in content.periods]
    shown = shown_incidents(content.incidents, content.hour_start_us)
    incidents = [each.shifted(content.time_us) for each in shown]
    changes = _told(shifted(content.changes, content.time_us))
    listed = {f"{period.name}-top": period.top for period in periods}
    listed |= {f"{period.name}-failed": period.failed_examples for period in periods} | {"incident-examples": examples}
    workers = ResourcesView(content)
    # Its tiles stand at the top. It is the first period that has requests, unless its shares would mislead.
    lead = next((each for each in periods if each.sides and not each.late), None)
    contrast = _contrast(lead)
    data = _script_data(periods, incidents, listed, encoder, lang) | {
        "gauges": workers.charts,
        "changes": [[first.at_us // 1000, text.say(lang)] for first, text in changes[-_MAX_CHANGES:]],
    }
    scripts = [Markup("\n").join(map(markup.static, names)) for names in _SCRIPTS]
    return markup.render(
        "report.html", lang, content=content, served=form is PageForm.SERVED, alone=form is PageForm.ALONE,
        root="", periods=periods, lead=lead, incidents=incidents,
        leading=sum(_leads(each, content.hour_start_us) for each in shown),
        changes=changes[-_MAX_CHANGES:], change_count=len(changes),
        contrast=contrast, differences=contrast.differences()[:_MAX_DIFFERENCES] if contrast else [],
        incident_examples=examples, listed={each.example.trace_id for rows in listed.values() for each in rows},
        notes=content.notes[:MAX_NOTES], workers=workers, places=_places(), scripts=scripts, pack=markup.PackedMarkup(),
        line_error=charts.LINE_ERROR, window_requests=charts.WINDOW_REQUESTS, tag=tag,
        script_sources=" ".join([library_source, *[markup.script_hash(each.encode()) for each in scripts]]),
        library=Markup(_LIBRARY_SLOT) if form is PageForm.ALONE else "", script_name=assets.script_name(),
        data=Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c")),
    )  # fmt: skip


def _contrast(lead: PeriodView | None) -> Contrast | None:
    """What sets the troubled requests apart, if there are both such requests and others."""
    contrast = lead.contrast if lead else None
    return contrast if contrast and any(all(counts) for counts in contrast.totals().values()) else None


def _script_data(
    periods: list[PeriodView],
    incidents: list[Incident],
    listed: dict[str, list[Waterfall]],
    encoder: RequestEncoder,
    lang: str,
) -> dict[str, Any]:
    rows = {
        table: [
            (each.example.side, each.example.op, encoder.encode(_largest_only(each.example.dot), False))
            for each in waterfalls
        ]
        for table, waterfalls in listed.items()
    }
    return {
        "words": markup.script_words(lang),
        "phases": [
            [phase.name, phase.colour, markup.on_dark(phase.colour), phase.remainder, phase.meaning.say(lang)]
            for phase in PHASES
        ],
        "base_ms": encoder.base_us // 1000,
        "names": list(encoder.names),
        "statuses": dict(sorted(encoder.statuses.items())),
        "addresses": {address: name for address, name in sorted(encoder.addresses.items()) if name in encoder.names},
        "tags": {name: meaning.say(lang) for name, meaning in topic("tag").items() if name in encoder.names},
        "incidents": [
            [each.start_us // 1000, each.end_us // 1000, bool(each.culprit), each.key, each.slow_requests]
            for each in incidents
        ],
        "periods": {
            period.name: {
                "span_ms": [at_us / 1000 for at_us in period.span_us],
                "troubled_only": period.troubled_only,
                "sides": [side.name for side in period.sides],
                "matrices": {side.name: side.matrices for side in period.sides},
            }
            for period in periods
            if period.sides
        },
        "ops": {key: data for period in periods for key, data in period.op_data.items()},
        "rows": rows,
    }


def _largest_only(dot: Dot) -> Dot:
    """A listed request's row shows its phases already. A selection goes by the largest."""
    return dot._replace(phases=max(zip(dot.phases[::2], dot.phases[1::2], strict=True), key=itemgetter(1), default=()))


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
