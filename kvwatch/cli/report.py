"""`kvwatch report`."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Final

import typer

from kvwatch.cli import reading, serving
from kvwatch.cli.units import duration_us
from kvwatch.errors import KvwatchError, UsageError
from kvwatch.logs.stamps import RECORD_START

_STDOUT: Final = Path("-")
_SNIFF_BYTES: Final = 4096


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    paths: reading.Paths = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write; - for standard output.")
    ] = Path("trace_latency_report.html"),
    since: reading.Since = None,
    until: reading.Until = None,
    top_n: Annotated[int, typer.Option(min=0, metavar="N", help="How many of the slowest requests are listed.")] = 50,
    open_it: Annotated[bool, typer.Option("--open", help="Open the report in a browser.")] = False,
    lang: serving.Lang = serving.Language.en,
    slow: serving.Slow = "5ms",
    utc: reading.Utc = False,
    log_timezone: reading.LogTimezone = None,
    max_memory: reading.MaxMemory = None,
) -> None:
    """Write one HTML file: incidents, percentiles, phases and the slowest requests."""
    inputs, slow_us, memory_bytes = reading.paths(paths), duration_us("--slow", slow), reading.memory_bytes(max_memory)
    clock = reading.clock(utc, log_timezone)
    window = reading.window(since, until, clock)
    output = output.expanduser()
    _check_output(output, inputs)
    from kvwatch.offline.analyse import analyse
    from kvwatch.report import desktop, formats, offline, page, tables

    with reading.progress() as progress:
        reducer, survey = analyse(
            inputs, lambda: offline.ReportReducer(top_n), slow_us=slow_us, window=window,
            max_memory_bytes=memory_bytes, progress=progress,
        )  # fmt: skip
    reading.warn(survey)
    content = offline.content_of(reducer, survey, slow_us, clock)
    html = page.render(content, lang.value, page.Form.ALONE)
    if output == _STDOUT:
        sys.stdout.buffer.write(html)
        return
    _write(output, html)
    counts = [f"{tables.requests_of(side):,} {side.side}" for side in tables.sides_of(reducer.tally)]
    _say(f"Report: {output} ({formats.size(len(html))}; requests: {', '.join(counts) or 'none'})")
    if not counts and any(survey.requests.values()):
        covered = f"{clock.show_second(survey.first_us)} to {clock.show_second(survey.last_us)}"
        reading.tell(f"warning: no request ends in that time range; the logs cover {covered}")
    if open_it and not desktop.open_in_browser(output):
        reading.tell(f"found no browser to start; open {output.absolute()} yourself")


def _check_output(output: Path, inputs: list[str]) -> None:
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


def _write(output: Path, html: bytes) -> None:
    from kvwatch.report.files import replacing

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


def _say(line: str) -> None:
    from kvwatch.query.output import printable

    print(printable(line))
