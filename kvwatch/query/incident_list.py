"""`incidents`: finds them in logs or fetches them from a daemon's store, and prints them."""

import math
from collections.abc import Sequence
from typing import Final

from kvwatch.base.errors import KvwatchError
from kvwatch.base.text import phrase
from kvwatch.incidents.incident import Incident, incident_from_json
from kvwatch.incidents.offline import Judged, RangeCounts
from kvwatch.offline.times import TimeZones
from kvwatch.query.change_list import change_as_json
from kvwatch.query.output import write_json
from kvwatch.query.selection import Selection
from kvwatch.query.sources import LogSource, Selected, StoreSource
from kvwatch.query.terminal import write_text

_INDENT: Final = "  "


def found_in(source: LogSource, selection: Selection | None = None) -> Judged:
    """The judge sees only the requests that pass the filters, in the time range and around it."""
    selection = selection or Selection()
    counts = source.reduce(lambda: Selected(selection.predicate(source.directory), RangeCounts(source.logs)))
    return counts.reducer.judge(source.logs.survey)


def kept_in(source: StoreSource, selection: Selection) -> list[Incident]:
    """The incidents that a daemon kept, if they overlap the time range and have a request that passes the filters."""
    try:
        kept = [incident_from_json(fields) for fields in source.reader.incidents()]
    except ValueError as error:
        raise KvwatchError(f"cannot read the incidents in {source.reader.name}: {error}") from None
    if not kept:
        return []
    kept.sort(key=lambda incident: (incident.start_us, incident.suspects))
    span_us = kept[0].start_us, max(incident.end_us for incident in kept)
    if source.time_range.needs_logs and source.span_us[1]:  # +30s is the same moment as in every other command
        span_us = source.span_us
    kept = overlapping(kept, *source.time_range.resolve(*span_us))
    return [each for each in kept if selection == Selection() or _has_match(source, each, selection)]


def overlapping(incidents: Sequence[Incident], since_us: int | None, until_us: int | None) -> list[Incident]:
    until = math.inf if until_us is None else until_us
    return [each for each in incidents if each.end_us > (since_us or 0) and each.start_us < until]


def _has_match(source: StoreSource, incident: Incident, selection: Selection) -> bool:
    selects = selection.predicate(source.directory)
    return any(selects(request) for _, request in source.rows(incident.start_us, incident.end_us))


def write_as_json(incidents: Sequence[Incident], zones: TimeZones, lang: str) -> None:
    write_json(
        each.shifted(zones.shown_us).as_json(lang)
        | {"start": zones.show(each.start_us), "end": zones.show(each.end_us)}
        | {"changes": [change_as_json(change, zones, lang) for change in each.changes]}
        for each in incidents
    )


def write_as_text(incidents: Sequence[Incident], requests: int | None, zones: TimeZones, lang: str) -> None:
    """`requests` is how many were judged, if that is known."""
    if not incidents:
        nothing = "incident.list.none_found" if requests else "incident.list.no_requests"
        write_text(phrase("incident.list.none_kept" if requests is None else nothing, requests=requests).say(lang))
    for number, incident in enumerate(incidents):
        if number:
            write_text()
        day = zones.show(incident.start_us)[:10] + (" UTC" if zones.utc else "")
        shown = incident.shifted(zones.shown_us)
        headline = f"{day} {shown.summary(lang)}"
        if incident.open:
            headline += phrase("incident.list.open").say(lang)
        write_text(headline, "red" if incident.open else "bold")
        for sentence in shown.details(lang):
            write_text(sentence, lead=_INDENT)
        if incident.examples:
            write_text(phrase("incident.list.examples").say(lang), lead=_INDENT)
        for trace_id in incident.examples:
            write_text(trace_id, lead=_INDENT * 2)
