"""`kvwatch traces`, `top`, `stats` and `freq`: the commands that list or sum up the requests which filters select."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Final

from click import command

from kvwatch.base.errors import GateError, UsageError
from kvwatch.base.units import duration_us
from kvwatch.cli import options, reading, serving
from kvwatch.cli.config import outranks
from kvwatch.cli.filters import FILTERS, refuse_unknown_ops, scope_of, select, selection_from, split
from kvwatch.cli.options import Given
from kvwatch.diagnose.directory import Directory
from kvwatch.query.figures import FigureTable, attainment_text, sort_column
from kvwatch.query.freq import MAX_BINS, FrequencyTable
from kvwatch.query.groups import PHASE, Grouping, Groups
from kvwatch.query.output import Form
from kvwatch.query.selection import Selection
from kvwatch.query.terminal import tell
from kvwatch.stats.dimensions import GROUPINGS, OF_FILES, PHASES_AND_HOPS, known_name
from kvwatch.stats.objectives import Objective

if TYPE_CHECKING:
    from kvwatch.query.listing import Listing, Rank
    from kvwatch.query.sources import Source

_BY_NAMES: Final = (*GROUPINGS, PHASE)
_BY: Final = options.several("--by", "NAME", f"Group by one or more of: {', '.join(_BY_NAMES)}. Default: op.")
_PHASE: Final = options.text("--phase", "NAME", "Measure this phase, or the hop meta or data, instead of the total.")
_SHARED: Final = (*reading.INPUT, *FILTERS)


@command(
    params=[
        options.limit(),
        options.switch("--follow -f", "Print slow and failed requests as they happen."),
        serving.TTL,
        *reading.FORMS, reading.RAW, *_SHARED,
    ]
)  # fmt: skip
def traces(limit: int | None, follow: bool, ttl: str, **given: Any) -> None:
    """List requests in the order in which they ended."""
    from kvwatch.query.listing import write_requests

    form, zones = reading.form(given), reading.time_zones(given)
    if follow:
        _follow(given, form, limit, duration_us("--ttl", ttl) / 1e6)
        return
    with _listed(given, lambda request: request.end_us, limit, form) as listing:
        if listing or form is not Form.TABLE:
            write_requests(listing.texts(), form, zones)


@command(params=[options.limit(10), _PHASE, *reading.FORMS, reading.RAW, *_SHARED])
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
        options.SLO, options.limit(), *reading.FORMS, *_SHARED,
    ]
)  # fmt: skip
def stats(every: str | None, sort: str | None, reverse: bool, limit: int | None, **given: Any) -> None:
    """Count, mean, percentiles and throughput, by group.

    With --slo, the exit status is 3 if an objective does not hold, or has no requests.
    """
    form, grouping = reading.form(given), _grouping(given, _above_zero("--every", every, "interval") or 0)
    column = sort_column(sort, grouping.names) if sort else None
    with _grouped(given, grouping, options.objectives(given)) as (groups, source):
        attainments = groups.objectives.attainments()
        missed = [attainment_text(each) for each in attainments if not each.holds]
        with reading.gate(GateError("; ".join(missed)) if missed else None):
            FigureTable(groups, source, reading.time_zones(given)).write(form, column, reverse, limit)
            sys.stdout.flush()
            for attainment in attainments:
                if attainment.holds:
                    tell(attainment_text(attainment))


@command(
    params=[
        _BY, _PHASE,
        options.number("--bins --resolution", "Use at most this many bins.", 20, 1, MAX_BINS),
        options.switch("--linear/--log", "Bins of equal width, or each wider than the last by the same factor."),
        options.duration("--bin-width", "Use linear bins of this width."),
        options.limit(), *reading.FORMS, *_SHARED,
    ]
)  # fmt: skip
def freq(bins: int, linear: bool, bin_width: str | None, limit: int | None, **given: Any) -> None:
    """The distribution of latency, or of one phase."""
    form, width_us = reading.form(given), _above_zero("--bin-width", bin_width, "width")
    if not linear and outranks("linear", "bin_width"):
        width_us = None
    with _grouped(given, _grouping(given)) as (groups, source):
        FrequencyTable(groups, source, reading.time_zones(given)).write(form, limit, bins, linear, width_us)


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
def _listed(given: Given, rank: "Rank", limit: int | None, form: Form) -> Iterator["Listing"]:
    from kvwatch.query.listing import Listing

    zones, selection = reading.time_zones(given), selection_from(given)
    with reading.open_source(given, scope=scope_of(given, selection)) as source:
        listing = select(given, selection, source, lambda: Listing(source.scratch, rank, limit, form, zones))
        if form is Form.RAW and listing and (source.kept_only or limit or selection != Selection()):
            tell("these lines are only a part of the traffic, too little to name an incident's culprit or to compare "
                 "clocks; kvwatch bundle exports enough")  # fmt: skip
        yield listing


@contextmanager
def _grouped(
    given: Given, grouping: Grouping, objectives: Sequence[Objective] = ()
) -> Iterator[tuple[Groups, "Source"]]:
    selection = selection_from(given)
    sourced, scope = not OF_FILES.isdisjoint(grouping.by), scope_of(given, selection, grouping.needs_totals_only)
    with reading.open_source(given, sourced, scope) as source:
        if source.kept_only and objectives:
            raise GateError("--slo has no data: a daemon keeps only slow and failed requests, so give PATHs of logs")
        make_groups = partial(Groups, grouping, source.dimensions(grouping.by), objectives)
        groups = select(given, selection, source, make_groups, grouping.every_us > 0, grouping.needs_totals_only)
        if source.kept_only:
            tell("warning: a daemon keeps only slow and failed requests; these are not figures for all traffic")
        yield groups, source


def _follow(given: Given, form: Form, limit: int | None, ttl_s: float) -> None:
    from kvwatch.query import arrivals
    from kvwatch.query.listing import text_of, write_requests
    from kvwatch.query.sources import directory_of
    from kvwatch.store.stores import Stores

    if given["since"] or given["until"] or given["at"]:
        raise UsageError("--follow starts from now, and takes no --since, --until or --at")
    selection, zones, state_dirs = selection_from(given), reading.time_zones(given), reading.stores_to_read(given)
    refuse_unknown_ops(given)
    directory = Directory()
    if state_dirs:
        directory = directory_of(Stores(state_dirs))
        requests = arrivals.from_store(Stores(state_dirs), options.given_slow_limits(given), detailed=form is Form.RAW)
    elif not given["paths"] or "-" in given["paths"]:
        raise UsageError("--follow needs files, or a --state-dir")
    else:
        requests = arrivals.from_logs(list(given["paths"]), options.slow_limits(given), ttl_s, directory)
    with closing(requests):
        selected = islice(filter(selection.predicate(directory), requests), limit)
        write_requests((text_of(request, form, zones) for request in selected), form, zones, streamed=True)
