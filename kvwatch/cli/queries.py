"""`kvwatch traces`, `top`, `stats`, `freq`, `show` and `check`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, Final

from click import Argument, Option, command

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_us
from kvwatch.cli import options, reading, serving
from kvwatch.cli.filters import FILTERS, ORIGIN, Origin, chosen, tests_from
from kvwatch.cli.options import Given
from kvwatch.query.form import MAX_BINS, Form

if TYPE_CHECKING:
    from kvwatch.offline.analyse import AnyReducer
    from kvwatch.query.groups import Groups
    from kvwatch.query.listing import Listing, Rank
    from kvwatch.query.selection import Test
    from kvwatch.query.sources import Source

_FORMS: Final = (reading.JSON, reading.CSV)
_RAW: Final = options.switch("--raw", "Print the log lines, which kvwatch and grep can read again.")
_EVERYTHING: Final = options.switch("--all everything", "Leave nothing out of long lists.")
_PHASE: Final = options.text("--phase", "NAME", "Measure this phase, or the hop meta or data, instead of the total.")
_BY: Final = options.several(
    "--by",
    "NAME",
    "Group by op (the default), phase, node, client, pid, thread, peer, size, path, source, outcome, "
    "status, tag, culprit, dominant or key. Several may be given.",
)


def _limit(default: int | None = None) -> Option:
    return options.number("--limit -n", "Print no more than this many.", default, 1)


@command(
    params=[
        _limit(),
        options.switch("--follow -f", "Print slow and failed requests as they happen."),
        serving.TTL,
        *_FORMS, _RAW, *ORIGIN, *FILTERS,
    ]
)  # fmt: skip
def traces(limit: int | None, follow: bool, ttl: str, **given: Any) -> None:
    """List requests in the order in which they ended."""
    from kvwatch.query.listing import by_end, write_requests

    form, clock = _form(given), reading.clock(given)
    if follow:
        _follow(given, form, limit, duration_us("--ttl", ttl) / 1e6)
        return
    with _listed(given, by_end, limit, form) as listing:
        if listing or form is not Form.TABLE:
            write_requests(listing.texts(), form, clock)


@command(params=[_limit(10), _PHASE, *_FORMS, _RAW, *ORIGIN, *FILTERS])
def top(limit: int, phase: str | None, **given: Any) -> None:
    """List the slowest requests."""
    from kvwatch.query.listing import slowest_first, write_requests, write_top

    form, clock, phase = _form(given), reading.clock(given), _phase(phase)
    with _listed(given, slowest_first(phase), limit, form) as listing:
        if form is not Form.TABLE:
            write_requests(listing.texts(), form, clock)
        elif listing:
            write_top(listing.texts(), clock, phase)


@command(
    params=[
        _BY, _PHASE,
        options.duration("--every", "A series, with a row for each such interval."),
        options.text("--sort", "COLUMN", "Such as p99 or count (largest first), or node."),
        options.switch("--reverse", "Turn the order round."),
        _limit(), *_FORMS, *ORIGIN, *FILTERS,
    ]
)  # fmt: skip
def stats(
    phase: str | None, every: str | None, sort: str | None, reverse: bool, limit: int | None, **given: Any
) -> None:
    """Count, mean, percentiles and throughput, by group."""
    from kvwatch.query.groups import group_names
    from kvwatch.query.stats import Stats, sort_column

    form, phase, dimensions = _form(given), _phase(phase), _dimensions(given["by"])
    every_us = duration_us("--every", every) if every else 0
    if every and not every_us:
        raise UsageError("--every: the interval must be above zero")
    column = sort_column(sort, group_names(dimensions, phase, every_us)) if sort else None
    with _grouped(given, dimensions, phase, every_us) as (groups, source):
        figures = Stats(groups, source.offsets, every_us, source.kept_only, reading.clock(given))
        figures.write(form, column, reverse, limit)


@command(
    params=[
        _BY, _PHASE,
        options.number("--bins --resolution", "At most this many bins.", 20, 1, MAX_BINS),
        options.switch("--linear/--log", "Bins of equal width, or of equal ratio."),
        options.duration("--bin-width", "Linear bins of this width."),
        _limit(), *_FORMS, *ORIGIN, *FILTERS,
    ]
)  # fmt: skip
def freq(phase: str | None, bins: int, linear: bool, bin_width: str | None, limit: int | None, **given: Any) -> None:
    """The distribution of latency, or of one phase."""
    from kvwatch.query.freq import Freq

    form = _form(given)
    width_us = duration_us("--bin-width", bin_width) if bin_width else None
    if width_us == 0:
        raise UsageError("--bin-width: the width must be above zero")
    with _grouped(given, _dimensions(given["by"]), _phase(phase), 0) as (groups, source):
        Freq(groups, bins, linear, width_us, source.kept_only).write(form, limit, reading.clock(given))


@command(
    params=[
        Argument(["trace_id"], metavar="TRACE_ID", help="A trace id, or a start that only one has."),
        _EVERYTHING, serving.LANG, *_FORMS, _RAW, *ORIGIN,
    ]
)  # fmt: skip
def show(trace_id: str, everything: bool, lang: str, **given: Any) -> None:
    """One request: its waterfall, its lines, and what else was in flight."""
    from kvwatch.offline.times import Window
    from kvwatch.query.show import write_story
    from kvwatch.query.story import find_story

    form, clock = _form(given), reading.clock(given)
    if not trace_id.strip():
        raise UsageError("TRACE_ID is empty")
    with Origin(given).open(Window()) as source:
        story = find_story(source, trace_id.strip())
    write_story(story, form, clock, everything, lang)


@command(params=[reading.PATHS, _EVERYTHING, serving.LANG, *reading.OPTIONS, *_FORMS])
def check(paths: tuple[str, ...], everything: bool, lang: str, **given: Any) -> None:
    """What was found, understood and missing in these logs."""
    from kvwatch.offline.analyse import analyse
    from kvwatch.query.check import NEVER_SLOW_US, Check, Nothing

    form, clock, budget = _form(given), reading.clock(given), reading.memory_bytes(given)
    with reading.progress() as progress:
        _, survey = analyse(
            reading.paths(paths), Nothing, slow_us=NEVER_SLOW_US, max_memory_bytes=budget, progress=progress
        )
    Check(survey, clock, lang).write(form, everything)


def _form(given: Given) -> Form:
    names = {Form.JSON: "as_json", Form.CSV: "as_csv", Form.RAW: "raw"}
    asked = [form for form, name in names.items() if given.get(name)]
    if len(asked) > 1:
        raise UsageError(f"give only one of {' and '.join(f'--{form.value}' for form in asked)}")
    return asked[0] if asked else Form.TABLE


def _phase(given: str | None) -> str | None:
    from kvwatch.query.selection import PHASE_NAMES

    names = chosen("--phase", [given or ""], PHASE_NAMES)
    if len(names) > 1:
        raise UsageError("--phase takes one name; --by phase gives them all")
    return names[0] if names else None


def _dimensions(by: Sequence[str]) -> list[str]:
    from kvwatch.query.groups import DIMENSIONS

    return chosen("--by", by, DIMENSIONS) or ["op"]


@contextmanager
def _query(
    given: Given,
    make: Callable[["Source", "Test"], "AnyReducer"],
    sourced: bool = False,
    series: bool = False,
) -> Iterator[tuple["AnyReducer", "Source"]]:
    """Runs a reducer, which is false if it selected nothing, and says on stderr what may mislead in its result."""
    from kvwatch.offline.findings import NOTABLE_OFFSET_US
    from kvwatch.offline.times import parse_moment
    from kvwatch.query.selection import all_of, in_flight_at

    clock, tests = reading.clock(given), tests_from(given)
    at = parse_moment("--at", given["at"], clock) if given["at"] else None
    with Origin(given).open(reading.window(given, clock), sourced) as source:
        if at is not None:
            tests.append(in_flight_at(at.resolve(*source.span_us)))
        reducer = source.reduce(lambda: make(source, all_of(tests)))
        if not reducer:
            first_us, last_us = source.span_us
            span = f"; the records run from {clock.show_second(first_us)} to {clock.show_second(last_us)}"
            reading.tell("no requests match" + span * bool(last_us))
        uses_times = series or given["since"] or given["until"] or at
        if uses_times and any(abs(offset_us) >= NOTABLE_OFFSET_US for offset_us in source.offsets.values()):
            reading.tell("warning: clocks differ between pods, and each request is timed by its own; see kvwatch check")
        yield reducer, source


@contextmanager
def _listed(given: Given, rank: "Rank", limit: int | None, form: Form) -> Iterator["Listing"]:
    from kvwatch.query.listing import Listing

    def make(source: "Source", test: "Test") -> Listing:
        return Listing(source.scratch, test, rank, limit, form, reading.clock(given))

    with _query(given, make) as (listing, _):
        yield listing


@contextmanager
def _grouped(given: Given, by: list[str], phase: str | None, every_us: int) -> Iterator[tuple["Groups", "Source"]]:
    from kvwatch.query.groups import SOURCE, Groups

    def make(source: "Source", test: "Test") -> Groups:
        return Groups(test, by, phase, every_us, source.file_of)

    with _query(given, make, sourced=SOURCE in by, series=every_us > 0) as (groups, source):
        if source.kept_only:
            reading.tell("warning: a daemon keeps only slow and failed requests; these are not figures for all traffic")
        yield groups, source


def _follow(given: Given, form: Form, limit: int | None, ttl_s: float) -> None:
    from kvwatch.query import follow
    from kvwatch.query.listing import text_of, write_requests
    from kvwatch.query.selection import all_of

    if given["since"] or given["until"] or given["at"]:
        raise UsageError("--follow starts from now, and takes no --since, --until or --at")
    origin = Origin(given)
    test, clock, store = all_of(tests_from(given)), reading.clock(given), origin.store()
    if store is not None:
        requests = follow.from_store(store, detailed=form is Form.RAW)
    elif not origin.paths or "-" in origin.paths:
        raise UsageError("--follow needs files, or a --state-dir")
    else:
        requests = follow.from_logs(origin.paths, origin.slow_us, ttl_s)
    with closing(requests):
        texts = (text_of(request, form, clock) for request in islice(filter(test, requests), limit))
        write_requests(texts, form, clock, follow.WIDTHS)
