"""`kvwatch report`."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from click import command

from kvwatch.base.errors import KvwatchError, UsageError
from kvwatch.base.text import printable
from kvwatch.cli import options, reading
from kvwatch.logs.records import RECORD_START
from kvwatch.query.terminal import tell

_STDOUT: Final = Path("-")
_SNIFF_BYTES: Final = 4096


@command(
    params=[
        *reading.INPUT,
        options.path("--output -o", "FILE", "The file to write; - for standard output.", "trace_latency_report.html"),
        *reading.TIME_RANGE,
        options.number("--top-n", "How many of the slowest requests are listed.", 50, 0),
        options.switch("--open open_it", "Open the report in a browser."),
        options.LANG,
        options.SLO,
    ]
)
def report(output: Path, top_n: int, open_it: bool, lang: str, **given: Any) -> None:
    """Write one HTML file: incidents, percentiles, phases and the slowest requests."""
    zones, objectives = reading.time_zones(given), options.objectives(given)
    output = output.expanduser()
    check_output(output, given["paths"])
    from kvwatch.base import formats
    from kvwatch.query.report_content import report_content
    from kvwatch.report import browser, page

    with reading.open_source(given) as source:
        content = report_content(source, zones, top_n, objectives)
        first_us, last_us = source.span_us
    html = page.render(content, lang, page.PageForm.ALONE)
    write_output(output, html)
    if output == _STDOUT:
        return
    counts = [f"{side.count:,} {side.name}" for side in content.periods[0].stats.sides]
    kind = "kept requests" if source.kept_only else "requests"
    print(printable(f"Report: {output} ({formats.size(len(html), ' ')}; {kind}: {', '.join(counts) or 'none'})"))
    if not counts and last_us and (given["since"] or given["until"]):
        covered = f"{zones.show_second(first_us)} to {zones.show_second(last_us)}"
        what = "the kept requests" if source.kept_only else "the logs"
        tell(f"warning: no request ends in that time range; {what} cover {covered}")
    if open_it and not browser.open_in_browser(output):
        tell(f"found no browser to start; open {output.absolute()} yourself")


def check_output(output: Path, inputs: Sequence[str]) -> None:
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


def write_output(output: Path, data: bytes) -> None:
    """To standard output for `-`. A file appears whole or not at all, where its directory allows that."""
    from kvwatch.report.page_files import replacing

    if output == _STDOUT:
        sys.stdout.buffer.write(data)
        return
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        target = output.resolve()
        # A device or a pipe is written to, not replaced; so is a file in a directory that is not ours.
        in_place = output.exists() and not (target.is_file() and os.access(target.parent, os.W_OK))
        with output.open("wb") if in_place else replacing(target, 0o666) as file:
            file.write(data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise KvwatchError(f"cannot write {output}: {error.strerror}") from None
