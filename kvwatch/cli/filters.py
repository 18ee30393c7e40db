"""The options that select requests, and running a query with them."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Final

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_us, size_bytes
from kvwatch.cli import options, reading
from kvwatch.diagnose.directory import Directory
from kvwatch.logs.event import readable
from kvwatch.logs.operations import OP_NAMES, operation
from kvwatch.offline.scope import Scope
from kvwatch.offline.times import TimeRange
from kvwatch.query.selection import Bounds, OccurringValues, Predicate, Selection
from kvwatch.query.terminal import tell
from kvwatch.stats import dimensions

if TYPE_CHECKING:
    from kvwatch.offline.analyse import AnyReducer
    from kvwatch.query.sources import Source

PROPERTY_FILTERS: Final = (
    *(options.several(each.flags, each.metavar, each.help) for each in dimensions.FILTERS.values()),
    options.duration("--min-duration", "Requests that took at least this long."),
    options.duration("--max-duration", "Requests that took at most this long."),
    options.size("--min-size", "Requests of at least this size."),
    options.size("--max-size", "Requests of at most this size."),
)
FILTERS: Final = (
    *reading.TIME_RANGE,
    options.text("--at", "TIME", "Requests in flight at this moment."),
    *PROPERTY_FILTERS,
)


def selection_from(given: options.Given) -> Selection:
    """All filters but --since and --until, which the source applies itself."""
    wanted = {
        name: [each.parse(each.flag, typed) for typed in split(given[name])]
        for name, each in dimensions.FILTERS.items()
    }
    return Selection(
        {name: values for name, values in wanted.items() if values},
        _bounds("duration", given, duration_us),
        _bounds("size", given, size_bytes),
        reading.moment(given, "at"),
    )


def split(typed: Sequence[str]) -> list[str]:
    """The values of a repeatable option, each of which may be a list with commas."""
    return [part.strip(" ") for each in typed for part in each.split(",") if part.strip(" ")]


def _bounds(name: str, given: options.Given, parse: Callable[[str, str], int]) -> Bounds | None:
    least, most = given[f"min_{name}"], given[f"max_{name}"]
    if not least and not most:
        return None
    low, high = parse(f"--min-{name}", least) if least else 0, parse(f"--max-{name}", most) if most else math.inf
    if low > high:
        raise UsageError(f"--min-{name} {least} is above --max-{name} {most}")
    return low, high


def scope_of(given: options.Given, selection: Selection, totals_only: bool = False) -> Scope:
    """How much of the logs `select` will need."""
    if totals_only and selection.of_record:
        return Scope.TOTALS
    return Scope.SOME_TRACES if given["since"] or given["until"] or selection.trace_prefixes else Scope.EVERYTHING


def select(
    given: options.Given,
    selection: Selection,
    source: "Source",
    make_reducer: Callable[[], "AnyReducer"],
    series: bool = False,
    totals_only: bool = False,
) -> "AnyReducer":
    """Runs a reducer on the selected requests, and says on stderr what may mislead in its result.

    `totals_only` says that the reducer looks at nothing but what a request's own access record says.
    """
    from kvwatch.offline.focus import Focus
    from kvwatch.query.sources import LogSource, Selected

    totals_only = totals_only and selection.of_record
    timed = series or selection.in_flight_at is not None
    starts = tuple(selection.trace_prefixes)

    def make_selecting() -> "Selected[AnyReducer]":
        return Selected(predicate(selection, source), make_reducer())

    if isinstance(source, LogSource):
        wants = (lambda record: readable(record.trace_id).startswith(starts)) if starts else None
        selected = source.reduce(make_selecting, Focus(wants, totals_only, timed=timed))
    else:
        selected = source.reduce(make_selecting, starts)
    unknown_ops = _unknown_ops(given)
    # A large store is not read whole just to say that it has no such id.
    is_costly = source.kept_only and selection.trace_prefixes
    occurring = OccurringValues(selection, Directory())
    if unknown_ops or (not selected and selection.wanted and not is_costly):
        occurring = source.reduce(lambda: OccurringValues(selection, source.directory))
    refuse_unknown_ops(given, occurring.counts.get("op", ()))
    if not selected:
        (first_us, last_us), zones = source.span_us, reading.time_zones(given)
        span = f"; the records run from {zones.show_second(first_us)} to {zones.show_second(last_us)}"
        tell(f"no requests match{span}" if last_us else "no requests match")
        for hint in occurring.hints():
            tell(hint)
    if (timed or source.time_range != TimeRange()) and source.corrections_us:
        tell("clocks differ between pods: times follow the shared clock, but each end is as logged; see kvwatch check")
    return selected.reducer


def predicate(selection: Selection, source: "Source") -> Predicate:
    needs_names = any(dimensions.FILTERS[name].of_pods for name in selection.wanted)
    return selection.predicate(source.directory if needs_names else Directory(), lambda: source.span_us)


def refuse_unknown_ops(given: options.Given, occurring: Collection[dimensions.Value] = ()) -> None:
    """`--op gett` is a slip, unless the input has such an op."""
    for typed in _unknown_ops(given):
        if typed not in occurring:
            dimensions.op_name("--op", typed)


def _unknown_ops(given: options.Given) -> list[str]:
    plain = [typed.lower() for typed in split(given["op"]) if not any(sign in typed for sign in "*?[")]
    return [typed for typed in plain if typed not in OP_NAMES and operation(typed.upper()) is None]
