"""The content of `kvwatch report`, from log files or from a daemon's state directory."""

from collections.abc import Sequence
from typing import Self

from kvwatch.base import formats
from kvwatch.base.text import phrase
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.request import Request
from kvwatch.incidents.offline import RangeCounts
from kvwatch.join.offsets import real_offsets
from kvwatch.logs.operations import SDK
from kvwatch.logs.resources import ResourceSample, resource_samples
from kvwatch.offline.analyse import Logs
from kvwatch.offline.focus import Window
from kvwatch.offline.survey import Survey
from kvwatch.offline.times import TimeZones
from kvwatch.query.sources import LogSource, Source, StoreSource
from kvwatch.query.terminal import tell
from kvwatch.report.content import Content, Period, with_findings
from kvwatch.report.kept import examples_of, kept_incidents, sample_warnings, troubled_only_note
from kvwatch.report.limits import REPORT_MEMORY, REPORT_PAGE
from kvwatch.report.page import shown_incidents
from kvwatch.report.pairs import has_urma
from kvwatch.report.report_stats import ReportStats
from kvwatch.stats.objectives import Objective


class ReportReducer:
    """Gathers from logs the page's statistics, and the counts that incidents are found in."""

    def __init__(self, logs: Logs, top_n: int, objectives: Sequence[Objective] = ()) -> None:
        self.stats = ReportStats(REPORT_MEMORY, top_n, objectives)
        self.seconds = RangeCounts(logs)

    def wants_detail(self, request: Request) -> bool:
        """A page says of a slow or failed request whether its lines can be had, and in logs they always can."""
        return request.troubled or self.stats.examples.wants_detail(request)

    def observe(self, request: Request) -> None:
        self.stats.add(request)
        self.seconds.observe(request)

    def observe_outside(self, request: Request) -> None:
        self.seconds.observe_outside(request)

    def merge(self, other: Self) -> None:
        self.stats.merge(other.stats)
        self.seconds.merge(other.seconds)


def report_content(source: Source, zones: TimeZones, top_n: int, objectives: Sequence[Objective] = ()) -> Content:
    """What a report says about the source's time range. Give it to `report.page.render`."""
    if isinstance(source, LogSource):
        reducer = source.reduce(lambda: ReportReducer(source.logs, top_n, objectives))
        return content_of_logs(source, reducer, zones, objectives)
    if objectives:
        tell("warning: --slo is left out, because a state directory holds only slow and failed requests")
    return _of_store(source, zones, top_n)


def content_of_logs(
    source: LogSource, reducer: ReportReducer, zones: TimeZones, objectives: Sequence[Objective] = ()
) -> Content:
    """`reducer` is that of the source's latest pass."""
    logs, slow, survey = source.logs, source.slow, source.logs.survey
    offsets_us = real_offsets(survey.offsets)
    reducer.stats.align(offsets_us)
    judged, diagnoser = reducer.seconds.judge(survey), Diagnoser(slow, survey.directory)

    def find_trace(trace_id: str) -> list[Request]:
        events = logs.trace(trace_id)
        return diagnoser.diagnose(events).requests if events else []

    content = Content(
        periods=[Period("report", reducer.stats, REPORT_PAGE, troubled_only=not survey.thinning)],
        slow=slow,
        objectives=objectives,
        incidents=judged.incidents,
        changes=judged.changes,
        incident_examples=examples_of(shown_incidents(judged.incidents), find_trace, REPORT_MEMORY),
        resources=[sample for sample in resource_samples(survey.resources) if _is_selected(sample, survey)],
        warnings=[phrase("note.no_baseline")] if judged.lacks_baseline else [],
        facts=_facts_of_logs(survey, zones) + _facts_of_range(survey.since_us, survey.until_us, zones),
        offsets_us=offsets_us,
        directory=survey.directory,
        shown_us=zones.shown_us,
        zone="UTC" if zones.utc else "",
    )
    return with_findings(content, survey)


def _of_store(source: StoreSource, zones: TimeZones, top_n: int) -> Content:
    store, offsets_us, time_range_us = source.reader, source.corrections_us, source.range_us()
    stats = ReportStats(REPORT_MEMORY._replace(contrast_requests=0), top_n)
    for request in source.requests(lambda request: stats.examples.wants_detail(request) or has_urma(request)):
        stats.add(request)
    stats.align(offsets_us)
    incidents = kept_incidents(store, *time_range_us)
    window = Window(*time_range_us, offsets_us)
    samples = [each for own in window.on_own_clocks() for each in store.resources(*own)]
    first_us, last_us = store.span_us()
    covered = formats.time_range(zones.shown_us(first_us), zones.shown_us(last_us)) if last_us else "-"
    return Content(
        periods=[Period("kept", stats, REPORT_PAGE, troubled_only=True)],
        slow=source.known_slow,
        incidents=incidents,
        incident_examples=examples_of(shown_incidents(incidents), store.trace, REPORT_MEMORY),
        changes=store.changes(*time_range_us),
        resources=[sample for sample in samples if window.holds(sample.at_us, sample.pod)],
        warnings=sample_warnings(store, *time_range_us, offsets_us),
        notes=[troubled_only_note()],
        facts=[("fact_kept_span", covered), *_facts_of_range(*time_range_us, zones)],
        offsets_us=offsets_us,
        directory=source.directory,
        shown_us=zones.shown_us,
        zone="UTC" if zones.utc else "",
    )


def _is_selected(sample: ResourceSample, survey: Survey) -> bool:
    """A sample that is dated far off would flatten the charts."""
    return survey.first_us <= sample.at_us <= survey.last_us and survey.window.holds(sample.at_us, sample.pod)


def _facts_of_logs(survey: Survey, zones: TimeZones) -> list[tuple[str, str]]:
    facts = [
        ("fact_files", formats.number(len(survey.log_files))),
        ("fact_records", formats.number(survey.records)),
        ("fact_logs_span", formats.time_range(zones.shown_us(survey.first_us), zones.shown_us(survey.last_us))),
    ]
    if survey.releases:
        facts.append(("fact_release", ", ".join(survey.releases)))
    if expected := survey.requests.get(SDK, 0) - survey.unserved:
        facts.append(("fact_joined", formats.percent(survey.joined / expected)))
    return facts


def _facts_of_range(since_us: int | None, until_us: int | None, zones: TimeZones) -> list[tuple[str, str]]:
    ends = (("fact_since", since_us), ("fact_until", until_us))
    return [(name, formats.moment(zones.shown_us(at_us))) for name, at_us in ends if at_us is not None]
