"""`kvwatch traces`, `top`, `stats` and `freq`: the commands that list or sum up the requests which filters select."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, Final

from click import Option, command

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_us
from kvwatch.cli import options, reading, serving
from kvwatch.cli.config import outranks
from kvwatch.cli.filters import FILTERS, selection_from, split
from kvwatch.cli.options import Given
from kvwatch.query.bin_edges import MAX_BINS
from kvwatch.query.figures import FigureTable, sort_column
from kvwatch.query.freq import FrequencyTable
from kvwatch.query.groups import PHASE, Grouping, Groups
from kvwatch.query.output import Form
from kvwatch.query.selection import Predicate
from kvwatch.stats.dimensions import GROUPINGS, PHASES_AND_HOPS, known_name

if TYPE_CHECKING:
    from kvwatch.offline.analyse import AnyReducer
    from kvwatch.query.listing import Listing, Rank
    from kvwatch.query.sources import Source

_BY_NAMES: Final = (*GROUPINGS, PHASE)
_BY: Final = options.several("--by", "NAME", f"Group by one or more of: {', '.join(_BY_NAMES)}. Default: op.")
_PHASE: Final = options.text("--phase", "NAME", "Measure this phase, or the hop meta or data, instead of the total.")
_SHARED: Final = (*reading.INPUT, *FILTERS)


def _limit(default: int | None = None) -> Option:
    return options.number("--limit -n", "Print no more than this many.", default, 1)


@command(
    params=[
        _limit(),
        options.switch("--follow -f", "Print slow and failed requests as they happen."),
        serving.TTL,
        *reading.FORMS, reading.RAW, *_SHARED,
    ]
)  # fmt: skip
def traces(limit: int | None, follow: bool, ttl: str, **given: Any) -> None:
    """List requests in the order in which they ended."""
    from kvwatch.query.listing import by_end, write_requests

    form, zones = reading.form(given), reading.time_zones(given)
    if follow:
        _follow(given, form, limit, duration_us("--ttl", ttl) / 1e6)
        return
    with _listed(given, by_end, limit, form) as listing:
        if listing or form is not Form.TABLE:
            write_requests(listing.texts(), form, zones)


@command(params=[_limit(10), _PHASE, *reading.FORMS, reading.RAW, *_SHARED])
def top(limit: int, **given: Any) -> None:
    """List the slowest requests."""
    from kvwatch.query.listing import slowest_first, write_requests, write_top

    form, zones, phase = reading.form(given), reading.time_zones(given), _phase(given)
    with _listed(given, slowest_first(phase), limit, form) as listing:
        if form is not Form.TABLE:
            write_requests(listing.texts(), form, zones)
        elif listing:
            write_top(listing.texts(), zones, phase)


@command(
    params=[
        _BY, _PHASE,
        options.duration("--every", "Print a series, with a row for each interval of this length."),
        options.text("--sort", "COLUMN", "Sort by a column, such as p99, count or node. Figures come largest first."),
        options.switch("--reverse", "Reverse the order of the rows."),
        _limit(), *reading.FORMS, *_SHARED,
    ]
)  # fmt: skip
def stats(every: str | None, sort: str | None, reverse: bool, limit: int | None, **given: Any) -> None:
    """Count, mean, percentiles and throughput, by group."""
    form, grouping = reading.form(given), _grouping(given, _above_zero("--every", every, "interval") or 0)
    column = sort_column(sort, grouping.names) if sort else None
    with _grouped(given, grouping) as (groups, source):
        FigureTable(groups, source.offsets, source.kept_only, reading.time_zones(given)).write(
            form, column, reverse, limit
        )


@command(
    params=[
        _BY, _PHASE,
        options.number("--bins --resolution", "Use at most this many bins.", 20, 1, MAX_BINS),
        options.switch("--linear/--log", "Bins of equal width, or each wider than the last by the same factor."),
        options.duration("--bin-width", "Use linear bins of this width."),
        _limit(), *reading.FORMS, *_SHARED,
    ]
)  # fmt: skip
def freq(bins: int, linear: bool, bin_width: str | None, limit: int | None, **given: Any) -> None:
    """The distribution of latency, or of one phase."""
    form, width_us = reading.form(given), _above_zero("--bin-width", bin_width, "width")
    if not linear and outranks("linear", "bin_width"):
        width_us = None
    with _grouped(given, _grouping(given)) as (groups, source):
        FrequencyTable(groups, bins, linear, width_us, source.kept_only).write(form, limit, reading.time_zones(given))


def _above_zero(option: str, typed: str | None, what: str) -> int | None:
    value_us = duration_us(option, typed) if typed else None
    if value_us == 0:
        raise UsageError(f"{option}: the {what} must be above zero")
    return value_us


def _phase(given: Given) -> str | None:
    names = [known_name("--phase", typed, PHASES_AND_HOPS) for typed in split([given["phase"] or ""])]
    if len(names) > 1:
        raise UsageError("--phase takes one name; --by phase gives them all")
    return names[0] if names else None


def _grouping(given: Given, every_us: int = 0) -> Grouping:
    by = [known_name("--by", typed, _BY_NAMES) for typed in split(given["by"])]
    return Grouping(by or ["op"], _phase(given), every_us)


@contextmanager
def _query(
    given: Given,
    make_reducer: Callable[["Source", Predicate], "AnyReducer"],
    sourced: bool = False,
    series: bool = False,
) -> Iterator[tuple["AnyReducer", "Source"]]:
    """Runs a reducer, which is false if it selected nothing, and says on stderr what may mislead in its result."""
    from kvwatch.offline.findings import NOTABLE_OFFSET_US

    zones, selection = reading.time_zones(given), selection_from(given)
    with reading.open_source(given, reading.time_range(given, zones), sourced) as source:
        reducer = source.reduce(lambda: make_reducer(source, selection.predicate(lambda: source.span_us)))
        if not reducer:
            first_us, last_us = source.span_us
            span = f"; the records run from {zones.show_second(first_us)} to {zones.show_second(last_us)}"
            reading.tell("no requests match" + span * bool(last_us))
        uses_times = series or given["since"] or given["until"] or given["at"]
        if uses_times and any(abs(offset_us) >= NOTABLE_OFFSET_US for offset_us in source.offsets.values()):
            reading.tell("warning: clocks differ between pods, and each request is timed by its own; see kvwatch check")
        yield reducer, source


@contextmanager
def _listed(given: Given, rank: "Rank", limit: int | None, form: Form) -> Iterator["Listing"]:
    from kvwatch.query.listing import Listing

    def make_listing(source: "Source", selects: Predicate) -> Listing:
        return Listing(source.scratch, selects, rank, limit, form, reading.time_zones(given))

    with _query(given, make_listing) as (listing, _):
        yield listing


@contextmanager
def _grouped(given: Given, grouping: Grouping) -> Iterator[tuple[Groups, "Source"]]:
    def make_groups(source: "Source", selects: Predicate) -> Groups:
        return Groups(grouping, selects, source.dimensions())

    with _query(given, make_groups, sourced="source" in grouping.by, series=grouping.every_us > 0) as (groups, source):
        if source.kept_only:
            reading.tell("warning: a daemon keeps only slow and failed requests; these are not figures for all traffic")
        yield groups, source


def _follow(given: Given, form: Form, limit: int | None, ttl_s: float) -> None:
    from kvwatch.query import arrivals
    from kvwatch.query.listing import text_of, write_requests

    if given["since"] or given["until"] or given["at"]:
        raise UsageError("--follow starts from now, and takes no --since, --until or --at")
    selects, zones = selection_from(given).predicate(lambda: (0, 0)), reading.time_zones(given)
    state_dir = reading.store_to_read(given)
    if state_dir is not None:
        requests = arrivals.from_store(state_dir, detailed=form is Form.RAW)
    elif not given["paths"] or "-" in given["paths"]:
        raise UsageError("--follow needs files, or a --state-dir")
    else:
        requests = arrivals.from_logs(list(given["paths"]), duration_us("--slow", given["slow"]), ttl_s)
    with closing(requests):
        texts = (text_of(request, form, zones) for request in islice(filter(selects, requests), limit))
        write_requests(texts, form, zones, arrivals.WIDTHS)
