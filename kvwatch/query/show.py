"""`show`: a trace as a waterfall, a timeline of its lines, and what else its worker was doing."""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Final, TypeVar

from kvwatch.base import formats
from kvwatch.base.errors import KvwatchError
from kvwatch.base.text import phrase, phrase_if_any
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.phases import PHASE_BY_NAME
from kvwatch.diagnose.request import Bar, Request
from kvwatch.logs.event import readable
from kvwatch.offline.times import TimeZones
from kvwatch.query import columns, output
from kvwatch.query.columns import Column
from kvwatch.query.listing import op_text, pods_text, public_fields, result_text
from kvwatch.query.output import Form
from kvwatch.query.story import Story, TimedLine, owners_of
from kvwatch.query.terminal import Styled, columns_of, draws_blocks, write_text
from kvwatch.report.trace_formats import ExportedLine, otlp_resource_spans, perfetto_trace
from kvwatch.stats.dimensions import known_size

_MAX_REQUESTS: Final = 10
_MAX_BARS: Final = 60
_MAX_LINES: Final = 200
_MAX_NEIGHBOURS: Final = 20
_WATERFALL_CELLS: Final = 40
_WATERFALL_TEXT_CELLS: Final = 100  # what the other columns of a waterfall usually take
_LEAST_WATERFALL_CELLS: Final = 10
_PREFIX: Final = re.compile(r"\S+ \| (\w) \|[^|]*\|([^|]*)\|(?:[^|]*\|){3} *")
_WATERFALL_COLUMNS: Final = (
    Column("SPAN", least=18), columns.number("AT MS", spare=2), columns.number("TOOK"), columns.number("OWN", spare=1),
    Column(""), Column("OWN TIME IS"), columns.pods("POD"),
)  # fmt: skip
_PHASE_COLUMNS: Final = (Column("PHASE"), columns.number("MS"), columns.number("SHARE"), Column("", least=20))
_NEIGHBOUR_COLUMNS: Final = (
    columns.number("AT MS"), columns.number("TOOK"), Column("HANDLER"), Column("RESULT"), Column("TRACE ID", least=9),
    columns.name("CLIENT"),
)  # fmt: skip
_COLOURS: Final = {"client": "magenta", "entry": "blue", "meta": "yellow", "data": "green"}
_LINE_COLUMNS: Final = ("time", "pod", "text")

Row = TypeVar("Row")


def write_story(story: Story, form: Form, zones: TimeZones, everything: bool, lang: str) -> None:
    if form is Form.RAW:
        output.write_raw("".join(line.event.text + "\n" for line in story.lines).encode("latin-1"))
    elif form is Form.CSV:
        output.write_rows(form, _LINE_COLUMNS, (_line_fields(line, zones) for line in story.lines))
    elif form is Form.JSON:
        output.write_json(_objects(story, zones))
    else:
        _StoryPrinter(story, zones, everything, lang).write()


def write_export(story: Story, export: str, zones: TimeZones) -> None:
    """`export` is `otlp` or `perfetto`."""
    lines = [ExportedLine(line.at_us, line.event.process.name, readable(line.event.text)) for line in story.lines]
    if export == "perfetto":
        output.write_json([perfetto_trace(story.requests, story.directory, zones, lines)])
        return
    if not story.requests:
        raise KvwatchError(f"no access record has the id {story.trace_id}, so it has no spans to export")
    spans = [
        entry
        for number, request in enumerate(story.requests)
        for entry in otlp_resource_spans(request, story.directory, zones, [] if number else lines)
    ]
    output.write_json([{"resourceSpans": spans}])


def _objects(story: Story, zones: TimeZones) -> Iterator[dict[str, Any]]:
    """Lines and neighbours belong to the trace, so they stand in the first object only."""
    shared = {
        "lines": [_line_fields(line, zones) for line in story.lines],
        "clock_corrections_us": story.corrections_us,
        "in_flight": [each._asdict() | {"client": each.client or None} for each in sorted(story.neighbours.found)],
        "in_flight_count": story.neighbours.count if story.visit else None,
    }
    if not story.requests:
        yield {"trace_id": story.trace_id, "side": None, **shared}
    for number, request in enumerate(story.requests):
        yield (
            public_fields(request, zones)
            | {"spans": [_span_fields(bar, story.directory) for bar in request.bars]}
            | ({} if number else shared)
        )


def _line_fields(line: TimedLine, zones: TimeZones) -> dict[str, Any]:
    values = zones.show(line.at_us), line.event.process.name, readable(line.event.text)
    return dict(zip(_LINE_COLUMNS, values, strict=True))


def _span_fields(bar: Bar, directory: Directory) -> dict[str, Any]:
    return {
        "depth": bar.depth,
        "label": bar.label,
        "phase": bar.phase,
        "start_us": bar.start_us,
        "took_us": bar.took_us,
        "own_us": bar.own_us,
        "owners": [directory.name(owner) or None for owner in bar.owners],
        "uncertain": bar.uncertain,
    }


class _StoryPrinter:
    """Prints a story for people. Long lists lose their middle, unless `everything` is asked for."""

    def __init__(self, story: Story, zones: TimeZones, everything: bool, lang: str) -> None:
        self._story = story
        self._zones = zones
        self._everything = everything
        self._lang = lang
        self._left_out = False

    def write(self) -> None:
        story = self._story
        write_text(f"Trace {story.trace_id}", "bold")
        if not story.requests:
            write_text("No access record has this id: it is background work, or a part of a request made elsewhere.")
        for request in self._ends(story.requests, _MAX_REQUESTS):
            if request is None:
                write_text(f"... {len(story.requests) - _MAX_REQUESTS:,} more requests with this id")
            else:
                self._write_summary(request)
                self._write_waterfall(request)
                self._write_phases(request)
        self._write_texts()
        self._write_neighbours()
        if self._left_out:
            write_text("--all shows what was left out.", "dim")

    def _ends(self, rows: Sequence[Row], most: int) -> Sequence[Row | None]:
        """None stands for the middle that was left out."""
        if self._everything or len(rows) <= most:
            return rows
        self._left_out = True
        return [*rows[: most // 2], None, *rows[-most // 2 :]]

    def _write_summary(self, request: Request) -> None:
        write_text()
        write_text(
            *result_text(request),
            lead=Styled(f"{op_text(request.side, request.op)}  {formats.ms(request.total_us)} ms  ", "bold"),
        )
        size_bytes, directory = known_size(request), self._story.directory
        facts = {
            "ended": self._zones.show(request.end_us),
            "key": request.key,
            "keys": _keys_text(request),
            "size": None if size_bytes is None else formats.size(size_bytes),
            "client": request.client and f"{request.client} (pid {request.pid}, thread {request.thread})",
            "node": request.node or "not seen",
            "peers": ", ".join(map(directory.name, request.peers)),
            "verdict": _verdict(request),
        }
        for name, value in facts.items():
            if value:
                write_text(value, lead=f"  {name:8}")
        for tag, times in request.tags.items():
            label, meaning = f"{tag} x{times}" if times > 1 else tag, phrase_if_any(f"tag.{tag}")
            write_text(f"{label}: {meaning.say(self._lang)}" if meaning else label, lead=f"  {'tag':8}")

    def _write_waterfall(self, request: Request) -> None:
        def row(bar: Bar | None) -> list[Any]:
            if bar is None:
                return [f"... {len(request.bars) - _MAX_BARS:,} more", *[""] * 6]
            return [
                "  " * bar.depth + bar.label + (" (failed)" if bar.failed_path else ""),
                formats.ms(bar.start_us),
                formats.ms(bar.took_us),
                formats.ms(bar.own_us) if bar.own_us else "",
                _drawn(bar, request.total_us),
                bar.phase if bar.own_us else "",
                pods_text(owners_of(bar, self._story.directory), bar.uncertain) if bar.own_us else "",
            ]

        if request.bars:
            write_text()
            columns.write_table(_WATERFALL_COLUMNS, map(row, self._ends(request.bars, _MAX_BARS)))

    def _write_phases(self, request: Request) -> None:
        largest_first = sorted(request.phases.items(), key=lambda item: -item[1])
        if not largest_first:
            return
        meanings = {name: phase.meaning.say(self._lang) for name, phase in PHASE_BY_NAME.items()}
        rows = [
            [phase, formats.ms(took_us), formats.percent(took_us / request.total_us, 0), meanings.get(phase, "")]
            for phase, took_us in largest_first
        ]
        write_text()
        columns.write_table(_PHASE_COLUMNS, rows)
        if (largest := PHASE_BY_NAME.get(largest_first[0][0])) is not None:
            write_text(phrase("phase.advice", phase=largest.name, check=largest.check).say(self._lang))

    def _write_texts(self) -> None:
        story = self._story
        if not story.lines:
            return
        first = story.requests[0] if story.requests else None
        zero_us = first.end_us - first.total_us if first else story.lines[0].at_us
        write_text()
        write_text(f"Lines: {len(story.lines):,}, in ms from {self._zones.show(zero_us)}", "bold")
        for pod, correction_us in story.corrections_us.items():
            write_text(f"The clock of {pod} is estimated at {formats.clock_offset(correction_us)}; corrected.", "dim")
        for line in self._ends(story.lines, _MAX_LINES):
            if line is None:
                write_text(f"{'...':>9}  {len(story.lines) - _MAX_LINES:,} more")
                continue
            write_record(line.event.text, f"{formats.ms(line.at_us - zero_us):>9}  ")

    def _write_neighbours(self) -> None:
        visit, neighbours = self._story.visit, self._story.neighbours
        if visit is None:
            return
        shown = neighbours.found if self._everything else neighbours.found[:_MAX_NEIGHBOURS]
        among = " among the kept requests" if self._story.kept_only else ""
        longest = f"; the longest {len(shown)}" if len(shown) < neighbours.count else ""
        write_text()
        write_text(f"Also in flight on {visit.node}{among}: {neighbours.count or 'nothing'}{longest}", "bold")
        rows = [
            [formats.ms(each.start_us), formats.ms(each.took_us), each.op, each.outcome, each.trace_id, each.client]
            for each in sorted(shown)
        ]
        if rows:
            columns.write_table(_NEIGHBOUR_COLUMNS, rows)
            write_text("Counted from when this trace reached the worker.", "dim")


def write_record(text: str, lead: str) -> None:
    """A log record. On a terminal, only the pod and the level are left of its long prefix."""
    head, *rest = readable(text).split("\n")
    prefix = _PREFIX.match(head)
    if prefix is not None and sys.stdout.isatty():
        head = f"{prefix[2].strip()} {prefix[1]} {head[prefix.end() :]}"
    write_text(head.rstrip(), "yellow" if prefix and prefix[1] != "I" else "", lead)
    for further in rest:
        write_text(further, lead=" " * len(lead))


def _keys_text(request: Request) -> str | None:
    if not request.keys or (request.keys == 1 and not request.keys_missing):
        return None
    return f"{request.keys:,}" + (f", of which {request.keys_missing:,} not found" if request.keys_missing else "")


def _verdict(request: Request) -> str | None:
    if request.culprit:
        return request.culprit
    if request.suspects and request.uncertain:
        return f"no culprit: the lines do not show where the time went. Suspects: {', '.join(request.suspects)}"
    if request.suspects:
        return "the link between " + " and ".join([*request.suspects, "an unknown peer"][:2])
    return "unknown" if request.troubled else None


def _drawn(bar: Bar, total_us: int) -> Styled:
    """Solid where the span's time is mostly its own, shaded where deeper spans explain it."""
    room = (columns_of(sys.stdout) or sys.maxsize) - _WATERFALL_TEXT_CELLS
    width = max(min(room, _WATERFALL_CELLS), _LEAST_WATERFALL_CELLS)
    scale = width / max(total_us, 1)
    first = min(int(bar.start_us * scale), width - 1)
    cells = min(max(round(bar.took_us * scale), 1), width - first)
    solid, shaded = "█░" if draws_blocks() else "#-"
    drawn = " " * first + (solid if 2 * bar.own_us > bar.took_us else shaded) * cells
    return Styled(drawn, _COLOURS.get(bar.phase.partition("_")[0], "cyan"))
