"""`kvwatch traces`, `top`, `stats`, `freq`, `show` and `check`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from kvwatch.cli import reading, serving
from kvwatch.cli.filters import Filters, Origin, Several, chosen, with_groups
from kvwatch.cli.units import duration_us
from kvwatch.errors import UsageError
from kvwatch.query.form import MAX_BINS, Form

if TYPE_CHECKING:
    from kvwatch.offline.analyse import AnyReducer
    from kvwatch.query.groups import Groups
    from kvwatch.query.listing import Listing, Rank
    from kvwatch.query.selection import Test
    from kvwatch.query.sources import Source

Raw = Annotated[bool, Option("--raw", help="Print the log lines, which kvwatch and grep can read again.")]
Everything = Annotated[bool, Option("--all", help="Leave nothing out of long lists.")]
Phase = Annotated[
    str | None, Option(metavar="NAME", help="Measure this phase, or the hop meta or data, instead of the total.")
]
By = Annotated[
    Several,
    Option(
        metavar="NAME",
        help="Group by op (the default), phase, node, client, pid, thread, peer, size, path, source, outcome, "
        "status, tag, culprit, dominant or key. Several may be given.",
    ),
]
Limit = Annotated[int | None, Option("--limit", "-n", min=1, metavar="N", help="Print no more than this many.")]


def register(app: typer.Typer) -> None:
    for command in (traces, top, stats, freq, show, check):
        app.command()(with_groups(command))


def traces(
    origin: Origin,
    filters: Filters,
    limit: Limit = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Print slow and failed requests as they happen.")] = False,
    ttl: serving.Ttl = "60s",
    as_json: reading.Json = False,
    as_csv: reading.Csv = False,
    raw: Raw = False,
) -> None:
    """List requests in the order in which they ended."""
    from kvwatch.query.listing import by_end, write_requests

    form, clock = _form(as_json, as_csv, raw), origin.clock
    if follow:
        _follow(origin, filters, form, limit, duration_us("--ttl", ttl) / 1e6)
        return
    with _listed(origin, filters, by_end, limit, form) as listing:
        if listing or form is not Form.TABLE:
            write_requests(listing.texts(), form, clock)


def top(
    origin: Origin,
    filters: Filters,
    limit: Limit = 10,
    phase: Phase = None,
    as_json: reading.Json = False,
    as_csv: reading.Csv = False,
    raw: Raw = False,
) -> None:
    """List the slowest requests."""
    from kvwatch.query.listing import slowest_first, write_requests, write_top

    form, clock, phase = _form(as_json, as_csv, raw), origin.clock, _phase(phase)
    with _listed(origin, filters, slowest_first(phase), limit, form) as listing:
        if form is not Form.TABLE:
            write_requests(listing.texts(), form, clock)
        elif listing:
            write_top(listing.texts(), clock, phase)


def stats(
    origin: Origin,
    filters: Filters,
    by: By = None,
    phase: Phase = None,
    every: Annotated[
        str | None, Option(metavar="DURATION", help="A series, with a row for each such interval.")
    ] = None,
    sort: Annotated[str | None, Option(metavar="COLUMN", help="Such as p99 or count (largest first), or node.")] = None,
    reverse: Annotated[bool, Option("--reverse", help="Turn the order round.")] = False,
    limit: Limit = None,
    as_json: reading.Json = False,
    as_csv: reading.Csv = False,
) -> None:
    """Count, mean, percentiles and throughput, by group."""
    from kvwatch.query.groups import group_names
    from kvwatch.query.stats import Stats, sort_column

    form, phase, dimensions = _form(as_json, as_csv), _phase(phase), _dimensions(by)
    every_us = duration_us("--every", every) if every else 0
    if every and not every_us:
        raise UsageError("--every: the interval must be above zero")
    column = sort_column(sort, group_names(dimensions, phase, every_us)) if sort else None
    with _grouped(origin, filters, dimensions, phase, every_us) as (groups, source):
        Stats(groups, source.offsets, every_us, source.kept_only, origin.clock).write(form, column, reverse, limit)


def freq(
    origin: Origin,
    filters: Filters,
    by: By = None,
    phase: Phase = None,
    bins: Annotated[
        int, Option("--bins", "--resolution", min=1, max=MAX_BINS, metavar="N", help="At most this many bins.")
    ] = 20,
    linear: Annotated[bool, Option("--linear/--log", help="Bins of equal width, or of equal ratio.")] = False,
    bin_width: Annotated[str | None, Option(metavar="DURATION", help="Linear bins of this width.")] = None,
    limit: Limit = None,
    as_json: reading.Json = False,
    as_csv: reading.Csv = False,
) -> None:
    """The distribution of latency, or of one phase."""
    from kvwatch.query.freq import Freq

    form = _form(as_json, as_csv)
    width_us = duration_us("--bin-width", bin_width) if bin_width else None
    if width_us == 0:
        raise UsageError("--bin-width: the width must be above zero")
    with _grouped(origin, filters, _dimensions(by), _phase(phase), 0) as (groups, source):
        Freq(groups, bins, linear, width_us, source.kept_only).write(form, limit, origin.clock)


def show(
    trace_id: Annotated[str, Argument(metavar="TRACE_ID", help="A trace id, or a start that only one has.")],
    origin: Origin,
    everything: Everything = False,
    lang: serving.Lang = serving.Language.en,
    as_json: reading.Json = False,
    as_csv: reading.Csv = False,
    raw: Raw = False,
) -> None:
    """One request: its waterfall, its lines, and what else was in flight."""
    from kvwatch.offline.times import Window
    from kvwatch.query.show import write_story
    from kvwatch.query.story import find_story

    form, clock = _form(as_json, as_csv, raw), origin.clock
    if not trace_id.strip():
        raise UsageError("TRACE_ID is empty")
    with origin.open(Window()) as source:
        story = find_story(source, trace_id.strip())
    write_story(story, form, clock, everything, lang.value)


def check(
    paths: reading.Paths = None,
    everything: Everything = False,
    lang: serving.Lang = serving.Language.en,
    utc: reading.Utc = False,
    log_timezone: reading.LogTimezone = None,
    max_memory: reading.MaxMemory = None,
    as_json: reading.Json = False,
    as_csv: reading.Csv = False,
) -> None:
    """What was found, understood and missing in these logs."""
    from kvwatch.offline.analyse import analyse
    from kvwatch.query.check import NEVER_SLOW_US, Check, Nothing

    form, clock, budget = _form(as_json, as_csv), reading.clock(utc, log_timezone), reading.memory_bytes(max_memory)
    with reading.progress() as progress:
        _, survey = analyse(
            reading.paths(paths), Nothing, slow_us=NEVER_SLOW_US, max_memory_bytes=budget, progress=progress
        )
    Check(survey, clock, lang.value).write(form, everything)


def _form(as_json: bool, as_csv: bool, raw: bool = False) -> Form:
    asked = [form for form, given in ((Form.JSON, as_json), (Form.CSV, as_csv), (Form.RAW, raw)) if given]
    if len(asked) > 1:
        raise UsageError(f"give only one of {' and '.join(f'--{form.value}' for form in asked)}")
    return asked[0] if asked else Form.TABLE


def _phase(given: str | None) -> str | None:
    from kvwatch.query.selection import PHASE_NAMES

    names = chosen("--phase", [given or ""], PHASE_NAMES)
    if len(names) > 1:
        raise UsageError("--phase takes one name; --by phase gives them all")
    return names[0] if names else None


def _dimensions(by: Several) -> list[str]:
    from kvwatch.query.groups import DIMENSIONS

    return chosen("--by", by, DIMENSIONS) or ["op"]


@contextmanager
def _query(
    origin: Origin,
    filters: Filters,
    make: Callable[["Source", "Test"], "AnyReducer"],
    sourced: bool = False,
    series: bool = False,
) -> Iterator[tuple["AnyReducer", "Source"]]:
    """Runs a reducer, which is false if it selected nothing, and says on stderr what may mislead in its result."""
    from kvwatch.offline.findings import NOTABLE_OFFSET_US
    from kvwatch.offline.times import parse_moment
    from kvwatch.query.selection import all_of, in_flight_at

    clock, tests = origin.clock, filters.tests()
    at = parse_moment("--at", filters.at, clock) if filters.at else None
    with origin.open(reading.window(filters.since, filters.until, clock), sourced) as source:
        if at is not None:
            tests.append(in_flight_at(at.resolve(*source.span_us)))
        reducer = source.reduce(lambda: make(source, all_of(tests)))
        if not reducer:
            first_us, last_us = source.span_us
            span = f"; the records run from {clock.show_second(first_us)} to {clock.show_second(last_us)}"
            reading.tell("no requests match" + span * bool(last_us))
        uses_times = series or filters.since or filters.until or at
        if uses_times and any(abs(offset_us) >= NOTABLE_OFFSET_US for offset_us in source.offsets.values()):
            reading.tell("warning: clocks differ between pods, and each request is timed by its own; see kvwatch check")
        yield reducer, source


@contextmanager
def _listed(origin: Origin, filters: Filters, rank: "Rank", limit: int | None, form: Form) -> Iterator["Listing"]:
    from kvwatch.query.listing import Listing

    def make(source: "Source", test: "Test") -> Listing:
        return Listing(source.scratch, test, rank, limit, form, origin.clock)

    with _query(origin, filters, make) as (listing, _):
        yield listing


@contextmanager
def _grouped(
    origin: Origin, filters: Filters, by: list[str], phase: str | None, every_us: int
) -> Iterator[tuple["Groups", "Source"]]:
    from kvwatch.query.groups import SOURCE, Groups

    def make(source: "Source", test: "Test") -> Groups:
        return Groups(test, by, phase, every_us, source.file_of)

    with _query(origin, filters, make, sourced=SOURCE in by, series=every_us > 0) as (groups, source):
        if source.kept_only:
            reading.tell("warning: a daemon keeps only slow and failed requests; these are not figures for all traffic")
        yield groups, source


def _follow(origin: Origin, filters: Filters, form: Form, limit: int | None, ttl_s: float) -> None:
    from kvwatch.query import follow
    from kvwatch.query.listing import text_of, write_requests
    from kvwatch.query.selection import all_of

    if filters.since or filters.until or filters.at:
        raise UsageError("--follow starts from now, and takes no --since, --until or --at")
    test, clock, store = all_of(filters.tests()), origin.clock, origin.store()
    if store is not None:
        requests = follow.from_store(store, detailed=form is Form.RAW)
    elif not origin.paths or "-" in origin.paths:
        raise UsageError("--follow needs files, or a --state-dir")
    else:
        requests = follow.from_logs(origin.paths, origin.slow_us, ttl_s)
    with closing(requests):
        texts = (text_of(request, form, clock) for request in islice(filter(test, requests), limit))
        write_requests(texts, form, clock, follow.WIDTHS)
