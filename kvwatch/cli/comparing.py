"""`kvwatch compare` and `explain`: the commands that set two groups of requests against each other."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import Argument, command

from kvwatch.base.errors import GateError, UsageError
from kvwatch.cli import options, reading, report
from kvwatch.cli.filters import FILTERS, predicate, select, selection_from
from kvwatch.cli.options import Given
from kvwatch.offline.times import TimeRange, parse_moment
from kvwatch.query.output import Form
from kvwatch.query.terminal import tell

if TYPE_CHECKING:
    from kvwatch.query.compare import NamedRun
    from kvwatch.query.sources import LogSource


@command(
    params=[
        Argument(["before_path"], metavar="BEFORE", help="The first run: a file, directory, glob or archive."),
        Argument(["after_path"], required=False, metavar="[AFTER]", help="The second run. Default: BEFORE."),
        options.text("--split", "TIME", "Compare the time before this moment with the time from it on."),
        options.text("--before", "TIME..TIME", "Take only this time of BEFORE, such as 02:00..02:05."),
        options.text("--after", "TIME..TIME", "Take only this time of AFTER. Either end may be left out."),
        options.text("--fail-if-worse", "PERCENT", "Exit with status 3 if an op is worse by over this, such as 10%."),
        options.path("--output -o", "FILE", "Also draw the comparison in this HTML file."),
        options.LANG, *reading.FORMS, options.SLOW_LIMITS, *reading.OPTIONS, *FILTERS,
    ]
)  # fmt: skip
def compare(before_path: str, after_path: str | None, output: Path | None, **given: Any) -> None:
    """Say whether a second run is worse or better than a first, and in which phase.

    \b
    kvwatch compare old-logs/ new-logs/ --fail-if-worse 10%
    kvwatch compare logs/ --split 14:30
    """
    from kvwatch.query import compare_page
    from kvwatch.query.compare import Comparison

    form, lang, tolerated = reading.form(given), given["lang"], _share(given["fail_if_worse"])
    paths = [before_path, after_path or before_path]
    if after_path is None and not (given["split"] or (given["before"] and given["after"])):
        raise UsageError("give AFTER too; or, for two times of the same logs, --split, or --before and --after")
    if given["split"] and (given["before"] or given["after"]):
        raise UsageError("give either --split, or --before and --after")
    if output == Path("-"):
        raise UsageError("--output: name a file; standard output has the table")
    if output is not None:
        report.check_output(output := output.expanduser(), paths)
    comparison = Comparison(*_runs(paths, given))
    if output is not None:
        report.write_output(output, compare_page.render(comparison, lang))
    failures = [] if tolerated is None else list(comparison.gate_failures(tolerated))
    try:
        with reading.gate(GateError(f"--fail-if-worse: {'; '.join(failures)}") if failures else None):
            comparison.write(form, lang)
    finally:  # the answer comes first, and neither a failed gate nor a closed pipe hides the notes
        reading.warn(given, comparison.warnings())
        if output is not None:
            tell(f"wrote {output}")


def _share(typed: str | None) -> float | None:
    if typed is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,6}(?:\.\d+)?) *[%％]\s*|0", typed)
    if found is None:
        raise UsageError(f"--fail-if-worse: {typed!r} is not a percentage; write it like 10%")
    return float(found[1] or 0) / 100


def _runs(paths: list[str], given: Given) -> list["NamedRun"]:
    from kvwatch.query.compare import RUN_NAMES, NamedRun
    from kvwatch.stats.runs import Run

    selection = selection_from(given)
    ranges = [_time_range(name, given) for name in RUN_NAMES]
    runs = []
    with ExitStack() as stack:
        sources: dict[str, LogSource] = {}
        for path, (time_range, typed) in zip(paths, ranges, strict=True):
            if path not in sources:
                stack.close()  # only one set of logs takes up room at a time
                sources[path] = stack.enter_context(reading.open_log_source([path], given))
            source = sources[path]
            source.time_range = time_range
            run = select(given, selection, source, Run)
            runs.append(NamedRun(f"{path} {typed}".strip(), run, dict(source.offsets), source.logs.survey.thinning))
    return runs


def _time_range(name: str, given: Given) -> tuple[TimeRange, str]:
    """A run's range, and how it was typed. --since and --until give the ends that it leaves open."""
    zones = reading.time_zones(given)
    option, typed = f"--{name}", given[name] or ""
    if given["split"]:
        option, typed = "--split", f"..{given['split']}" if name == "before" else f"{given['split']}.."
    since, dots, until = typed.partition("..")
    if typed and not dots:
        raise UsageError(f"{option}: {typed!r} is not a range; write it like 02:00..02:05, or +10s..")
    shared = reading.time_range(given)
    moments = [parse_moment(option, each, zones) if each.strip() else None for each in (since, until)]
    label = f"{since or given['since'] or ''}..{until or given['until'] or ''}"
    return TimeRange(moments[0] or shared.since, moments[1] or shared.until), "" if label == ".." else label


@command(params=[options.limit(20), *reading.FORMS, *reading.INPUT, *FILTERS])
def explain(limit: int, **given: Any) -> None:
    """Say what the slow and failed requests have in common that the others lack."""
    from kvwatch.query.explain import SAMPLE_SIZE, why_nothing, write_differences
    from kvwatch.query.sources import Selected
    from kvwatch.stats.contrast import Contrast, Recount

    form, selection = reading.form(given), selection_from(given)
    with reading.open_source(given) as source:
        contrast = select(given, selection, source, lambda: Contrast(SAMPLE_SIZE))
        found = contrast.differences()[:limit]
        if found and not contrast.is_exact:
            heavy = contrast.client_bytes.heavy_times()
            recount = source.reduce(lambda: Selected(predicate(selection, source), Recount(found, heavy)))
            found = recount.reducer.differences()
        if source.kept_only:
            tell("warning: a daemon keeps only slow and failed requests, so the others are those under this --slow")
        if not found and form is not Form.TABLE:
            for side, totals in contrast.totals().items():
                tell(f"{side}: {why_nothing(*totals)}")
        write_differences(found, contrast, form, source.directory)
