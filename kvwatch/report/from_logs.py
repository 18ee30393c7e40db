"""`kvwatch report`: the page's content, from log files that the offline engine reads."""

from kvwatch.diagnose.request import Request
from kvwatch.incidents.offline import TOO_MUCH, find_incidents
from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.logs.operations import SDK
from kvwatch.logs.resources import resource_samples
from kvwatch.offline.findings import findings
from kvwatch.offline.survey import Survey
from kvwatch.offline.times import TimeZones
from kvwatch.report import formats
from kvwatch.report.content import Content, Note, Period, real_offsets
from kvwatch.report.limits import REPORT_MEMORY, REPORT_PAGE
from kvwatch.report.report_stats import ReportStats


class ReportReducer:
    """The offline engine feeds this: the page's statistics, and the counts that incidents are found in."""

    def __init__(self, top_n: int) -> None:
        self.stats = ReportStats(REPORT_MEMORY, top_n)
        self.seconds = SecondCounts()

    def wants_detail(self, request: Request) -> bool:
        return self.stats.examples.wants_detail(request)

    def observe(self, request: Request) -> None:
        self.stats.add(request)
        self.seconds.observe(request)

    def merge(self, other: "ReportReducer") -> None:
        self.stats.merge(other.stats)
        self.seconds.merge(other.seconds)


def content_of(reducer: ReportReducer, survey: Survey, slow_us: int, zones: TimeZones) -> Content:
    offsets_us = real_offsets(survey.offsets)
    reducer.stats.align(offsets_us)
    samples = resource_samples(survey.resources)
    notes = [Note(finding.text, finding.advice) for finding in findings(survey)]
    if reducer.seconds.dropped:
        notes.insert(0, Note(TOO_MUCH))
    return Content(
        periods=[Period("report", reducer.stats, REPORT_PAGE)],
        slow_us=slow_us,
        incidents=find_incidents(reducer.seconds, survey.offsets, survey.directory, samples),
        incidents_sought=not reducer.seconds.dropped,
        resources=[sample for sample in samples if _is_selected(sample.at_us, survey)],
        notes=notes,
        facts=_facts(survey, zones),
        offsets_us=offsets_us,
        pods=survey.directory.pods,
        shown_us=zones.shown_us,
        zone="UTC" if zones.utc else "",
    )


def _is_selected(at_us: int, survey: Survey) -> bool:
    return (survey.since_us is None or survey.since_us <= at_us) and (
        survey.until_us is None or at_us < survey.until_us
    )


def _facts(survey: Survey, zones: TimeZones) -> list[tuple[str, str]]:
    facts = [
        ("fact_files", formats.count(len(survey.log_files))),
        ("fact_records", formats.count(survey.records)),
        ("fact_logs_span", formats.time_range(zones.shown_us(survey.first_us), zones.shown_us(survey.last_us))),
    ]
    if survey.releases:
        facts.append(("fact_release", ", ".join(survey.releases)))
    if from_sdk := survey.requests.get(SDK):
        facts.append(("fact_joined", formats.percent(survey.joined / from_sdk)))
    for name, at_us in (("fact_since", survey.since_us), ("fact_until", survey.until_us)):
        if at_us is not None:
            facts.append((name, formats.moment(zones.shown_us(at_us))))
    return facts
