"""`kvwatch show`, `worker`, `check` and `incidents`: a close look at one trace, one pod, or the logs as a whole."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final

from click import Argument, command

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_us
from kvwatch.cli import options, reading
from kvwatch.cli.filters import PROPERTY_FILTERS, refuse_unknown_ops, selection_from
from kvwatch.offline.scope import Scope
from kvwatch.offline.times import parse_moment
from kvwatch.query.output import Form
from kvwatch.query.terminal import tell

if TYPE_CHECKING:
    from kvwatch.query.story import Story

_MAX_AROUND_US: Final = 600 * 10**6
_EVERYTHING: Final = options.switch("--all everything", "Leave nothing out of long lists.")


@command(
    params=[
        Argument(["trace_id"], metavar="TRACE_ID", help="A trace id, or a start that only one id has."),
        options.choice("--export", ("perfetto", "otlp"), "Print JSON for Perfetto, or for Tempo and Jaeger.", None),
        _EVERYTHING, options.LANG, *reading.FORMS, reading.RAW, *reading.INPUT,
    ]
)  # fmt: skip
def show(trace_id: str, export: str | None, everything: bool, lang: str, **given: Any) -> None:
    """One request: its waterfall, its lines, and what else was in flight."""
    from kvwatch.query.show import write_export, write_story

    form, zones = reading.form(given), reading.time_zones(given)
    if export and form not in (Form.TABLE, Form.JSON):
        raise UsageError(f"give only one of --export and --{form.value}")
    if not trace_id.strip():
        raise UsageError("TRACE_ID is empty")
    story = _story(trace_id.strip().removesuffix("…"), given | {"lang": lang})  # as copied from a narrow table
    if export:
        write_export(story, export, zones)
    else:
        write_story(story, form, zones, everything, lang)


def _story(id_prefix: str, given: options.Given) -> "Story":
    """From the lines around the id if they are enough, and else from all."""
    from kvwatch.offline.id_search import excerpt_around
    from kvwatch.offline.inputs import find_inputs
    from kvwatch.query.story import ExcerptTooSmall, find_story

    paths = [] if reading.stores_to_read(given) else reading.paths(given["paths"])
    if excerpt := excerpt_around(find_inputs(paths), id_prefix):
        with (
            suppress(ExcerptTooSmall),
            reading.open_log_source(paths, given, False, Scope.ONE_TRACE, excerpt) as part,
        ):
            return find_story(part, id_prefix)
    with reading.open_source(given, scope=Scope.ONE_TRACE) as source:
        return find_story(source, id_prefix)


@command(
    params=[
        Argument(["pod"], metavar="POD", help="The worker's pod, or its address."),
        options.text("--at", "TIME", "The moment, on that worker's clock, such as 02:00:30.250. Required."),
        options.duration("--around", "How far before and after it silences and warnings are looked for.", "5s"),
        _EVERYTHING, *reading.FORMS, *reading.INPUT, *PROPERTY_FILTERS,
    ]
)  # fmt: skip
def worker(pod: str, at: str | None, around: str, everything: bool, **given: Any) -> None:
    """What one worker was doing at one moment."""
    from kvwatch.query.worker_moment import find_moment
    from kvwatch.query.worker_view import MomentPrinter

    form, zones, around_us = reading.form(given), reading.time_zones(given), duration_us("--around", around)
    if not at:
        raise UsageError("give the moment with --at, such as --at 02:00:30.250")
    if around_us > _MAX_AROUND_US:
        raise UsageError(f"--around: {around} is too long; the most is 10m")
    refuse_unknown_ops(given)
    when, selection = parse_moment("--at", at, zones), selection_from(given)
    with reading.open_source(given) as source:
        moment = find_moment(source, pod, when, around_us, selection)
        first_us, last_us = source.logged_span_us
    if not first_us <= moment.at_us <= last_us:
        tell(f"warning: the records only run from {zones.show_second(first_us)} to {zones.show_second(last_us)}")
    MomentPrinter(moment, zones).write(form, everything)


@command(params=[reading.PATHS, _EVERYTHING, options.LANG, *reading.OPTIONS, *reading.FORMS])
def check(everything: bool, lang: str, **given: Any) -> None:
    """What was found, understood and missing in these logs, and what changed."""
    from kvwatch.query.check import SurveyPrinter
    from kvwatch.query.incident_list import found_in

    form, zones = reading.form(given), reading.time_zones(given)
    inputs = reading.paths(given["paths"])
    # A death is dated by the calls that it fails or blocks. Milder slowness is not needed.
    with reading.open_log_source(inputs, given | {"lang": lang, "slow": ["1s"]}) as source:
        judged = found_in(source)
    SurveyPrinter(source.logs.survey, judged, zones, lang).write(form, everything)


@command(params=[*reading.INPUT, *reading.TIME_RANGE, *PROPERTY_FILTERS, options.LANG, reading.JSON])
def incidents(lang: str, **given: Any) -> None:
    """Say when it was bad, in which phase, and because of whom."""
    from kvwatch.base.text import phrase
    from kvwatch.query import incident_list
    from kvwatch.query.sources import LogSource

    refuse_unknown_ops(given)
    zones, selection, requests = reading.time_zones(given), selection_from(given), None
    with reading.open_source(given | {"lang": lang}) as source:
        if isinstance(source, LogSource):
            judged = incident_list.found_in(source, selection)
            found, requests = judged.incidents, judged.requests
            if judged.lacks_baseline:
                tell(f"warning: {phrase('note.no_baseline').say(lang)}")
        else:
            found = incident_list.kept_in(source, selection)
    if reading.form(given) is Form.JSON:
        incident_list.write_as_json(found, zones, lang)
    else:
        incident_list.write_as_text(found, requests, zones, lang)
