"""`kvwatch report`."""

import os
import re
import sys
from pathlib import Path
from typing import Any, Final

from click import command

from kvwatch.base.errors import KvwatchError, UsageError
from kvwatch.base.text import printable
from kvwatch.cli import options, reading
from kvwatch.logs.records import RECORD_START

_STDOUT: Final = Path("-")
_SNIFF_BYTES: Final = 4096


@command(
    params=[
        reading.PATHS,
        options.path("--output -o", "FILE", "The file to write; - for standard output.", "trace_latency_report.html"),
        *reading.TIME_RANGE,
        options.number("--top-n", "How many of the slowest requests are listed.", 50, 0),
        options.switch("--open open_it", "Open the report in a browser."),
        options.LANG,
        options.SLOW_LIMITS,
        *reading.OPTIONS,
    ]
)
def report(paths: tuple[str, ...], output: Path, top_n: int, open_it: bool, lang: str, **given: Any) -> None:
    """Write one HTML file: incidents, percentiles, phases and the slowest requests."""
    inputs, slow = reading.paths(paths), options.slow_limits(given)
    clock = reading.time_zones(given)
    window = reading.time_range(given, clock)
    output = output.expanduser()
    check_output(output, inputs)
    from kvwatch.report import browser, formats, from_logs, page

    with reading.open_log_source(inputs, given, slow, window) as source:
        reducer, survey = source.reduce(lambda: from_logs.ReportReducer(top_n)), source.logs.survey
    content = from_logs.content_of(reducer, survey, slow.bare_us, clock)
    html = page.render(content, lang, page.PageForm.ALONE)
    if output == _STDOUT:
        sys.stdout.buffer.write(html)
        return
    write_output(output, html)
    counts = [f"{side.count:,} {side.name}" for side in reducer.stats.sides]
    print(printable(f"Report: {output} ({formats.size(len(html))}; requests: {', '.join(counts) or 'none'})"))
    if not counts and any(survey.requests.values()):
        covered = f"{clock.show_second(survey.first_us)} to {clock.show_second(survey.last_us)}"
        reading.tell(f"warning: no request ends in that time range; the logs cover {covered}")
    if open_it and not browser.open_in_browser(output):
        reading.tell(f"found no browser to start; open {output.absolute()} yourself")


def check_output(output: Path, inputs: list[str]) -> None:
    """Before the work, so that a slip costs neither minutes nor a log."""
    if output == _STDOUT:
        return
    if output.is_dir():
        raise UsageError(f"--output: {output} is a directory; name a file")
    if output.is_file():
        with output.open("rb") as file:
            head = file.read(_SNIFF_BYTES)
        is_input = any(os.path.exists(path) and output.samefile(path) for path in inputs)
        if is_input or head.startswith(b"\x1f\x8b") or re.search(b"(?m)^" + RECORD_START.encode(), head):
            raise UsageError(f"--output: {output} looks like a log, and kvwatch never overwrites one")
    nearest = next(each for each in (output, *output.absolute().parents) if each.exists())
    if nearest != output and not nearest.is_dir():
        raise UsageError(f"--output: {nearest} is not a directory")
    if not os.access(nearest, os.W_OK):
        raise KvwatchError(f"cannot write {output}: no permission to write to {nearest}")


def write_output(output: Path, html: bytes) -> None:
    from kvwatch.report.page_files import replacing

    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        target = output.resolve()
        # A device or a pipe is written to, not replaced; so is a file in a directory that is not ours.
        in_place = output.exists() and not (target.is_file() and os.access(target.parent, os.W_OK))
        with output.open("wb") if in_place else replacing(target, 0o666) as file:
            file.write(html)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise KvwatchError(f"cannot write {output}: {error.strerror}") from None
