"""`kvwatch show`, `check` and `incidents`: the commands that take no filters."""

from typing import Any, Final

from click import Argument, command

from kvwatch.base.errors import UsageError
from kvwatch.cli import options, reading
from kvwatch.offline.times import TimeRange
from kvwatch.query.output import Form

_EVERYTHING: Final = options.switch("--all everything", "Leave nothing out of long lists.")


@command(
    params=[
        Argument(["trace_id"], metavar="TRACE_ID", help="A trace id, or a start that only one id has."),
        _EVERYTHING, options.LANG, *reading.FORMS, reading.RAW, *reading.INPUT,
    ]
)  # fmt: skip
def show(trace_id: str, everything: bool, lang: str, **given: Any) -> None:
    """One request: its waterfall, its lines, and what else was in flight."""
    from kvwatch.query.show import write_story
    from kvwatch.query.story import find_story

    form, zones = reading.form(given), reading.time_zones(given)
    if not trace_id.strip():
        raise UsageError("TRACE_ID is empty")
    with reading.open_source(given, TimeRange()) as source:
        story = find_story(source, trace_id.strip())
    write_story(story, form, zones, everything, lang)


@command(params=[reading.PATHS, _EVERYTHING, options.LANG, *reading.OPTIONS, *reading.FORMS])
def check(everything: bool, lang: str, **given: Any) -> None:
    """What was found, understood and missing in these logs."""
    from kvwatch.query.check import SurveyPrinter
    from kvwatch.query.sources import NEVER_SLOW_US, NoReducer

    form, zones = reading.form(given), reading.time_zones(given)
    with reading.open_log_source(reading.paths(given["paths"]), given, NEVER_SLOW_US, TimeRange()) as source:
        source.reduce(NoReducer)
    SurveyPrinter(source.logs.survey, zones, lang).write(form, everything)


@command(params=[*reading.INPUT, *reading.TIME_RANGE, options.LANG, reading.JSON])
def incidents(lang: str, **given: Any) -> None:
    """Say when it was bad, in which phase, and because of whom."""
    from kvwatch.query import incident_list
    from kvwatch.query.sources import LogSource

    zones, requests = reading.time_zones(given), None
    with reading.open_source(given, reading.time_range(given, zones)) as source:
        if isinstance(source, LogSource):
            found, requests = incident_list.found_in(source, lang)
        else:
            found = incident_list.kept_in(source)
    if reading.form(given) is Form.JSON:
        incident_list.write_as_json(found, zones, lang)
    else:
        incident_list.write_as_text(found, requests, zones, lang)
