"""`show`: a trace as a waterfall, a timeline of its lines, and what else its worker was doing."""

from collections.abc import Iterator, Sequence
from typing import Any, Final, TypeVar

from kvwatch.base.text import Text
from kvwatch.diagnose.phases import PHASE_BY_NAME
from kvwatch.diagnose.request import Bar, Request
from kvwatch.diagnose.tags import TAGS
from kvwatch.logs.event import readable
from kvwatch.offline.findings import offset_text
from kvwatch.offline.times import TimeZones
from kvwatch.query import output
from kvwatch.query.listing import op_text, public_fields, result_text
from kvwatch.query.output import Form, milliseconds, styled, write_line
from kvwatch.query.story import Story, TimedLine

_MAX_REQUESTS: Final = 10
_MAX_BARS: Final = 60
_MAX_LINES: Final = 200
_MAX_NEIGHBOURS: Final = 20
_WATERFALL_CELLS: Final = 40
_COLOURS: Final = {"client": "magenta", "entry": "blue", "meta": "yellow", "data": "green"}
_WITH_ADVICE: Final = Text("{meaning}; look at: {check}", "{meaning}；排查：{check}")
_LINE_COLUMNS: Final = ("time", "pod", "text")

Row = TypeVar("Row")


def write_story(story: Story, form: Form, zones: TimeZones, everything: bool, lang: str) -> None:
    if form is Form.RAW:
        output.write_raw("".join(line.event.text + "\n" for line in story.lines).encode("latin-1"))
    elif form is Form.CSV:
        output.write_csv(_LINE_COLUMNS, (list(_line_fields(line, zones).values()) for line in story.lines))
    elif form is Form.JSON:
        output.write_json(_objects(story, zones))
    else:
        _StoryPrinter(story, zones, everything, lang).write()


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
            | {"spans": list(map(_span_fields, request.bars))}
            | ({} if number else shared)
        )


def _line_fields(line: TimedLine, zones: TimeZones) -> dict[str, Any]:
    values = zones.show(line.at_us), line.event.process.name, readable(line.event.text)
    return dict(zip(_LINE_COLUMNS, values, strict=True))


def _span_fields(bar: Bar) -> dict[str, Any]:
    return {
        "depth": bar.depth,
        "label": bar.label,
        "phase": bar.phase,
        "start_us": bar.start_us,
        "took_us": bar.took_us,
        "own_us": bar.own_us,
        "owners": [owner or None for owner in bar.owners],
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
        write_line(styled(f"Trace {story.trace_id}", "bold"))
        if not story.requests:
            write_line("No access record has this id: it is background work, or a part of a request made elsewhere.")
        for request in self._ends(story.requests, _MAX_REQUESTS):
            if request is None:
                write_line(f"... {len(story.requests) - _MAX_REQUESTS:,} more requests with this id")
            else:
                self._write_summary(request)
                self._write_waterfall(request)
                self._write_phases(request)
        self._write_lines()
        self._write_neighbours()
        if self._left_out:
            write_line(styled("--all shows what was left out.", "dim"))

    def _ends(self, rows: Sequence[Row], most: int) -> Sequence[Row | None]:
        """None stands for the middle that was left out."""
        if self._everything or len(rows) <= most:
            return rows
        self._left_out = True
        return [*rows[: most // 2], None, *rows[-most // 2 :]]

    def _write_summary(self, request: Request) -> None:
        write_line()
        took = f"  {milliseconds(request.total_us)} ms  "
        write_line(styled(op_text(request), "bold"), took, result_text(request))
        size = None if request.size_bytes is None else output.size_text(request.size_bytes)
        facts = {
            "ended": self._zones.show(request.end_us),
            "key": request.key,
            "size": size,
            "client": request.client and f"{request.client} (pid {request.pid}, thread {request.thread})",
            "node": request.node or "not seen",
            "peers": ", ".join(request.peers),
            "blame": _verdict(request),
        }
        for name, value in facts.items():
            if value:
                write_line(f"  {name:8}{value}")
        for tag, times in request.tags.items():
            meaning = f": {TAGS[tag].say(self._lang)}" if tag in TAGS else ""
            write_line(f"  {'tag':8}{tag}{f' x{times}' * (times > 1)}{meaning}")

    def _write_waterfall(self, request: Request) -> None:
        def row(bar: Bar | None) -> list[Any]:
            if bar is None:
                return [f"... {len(request.bars) - _MAX_BARS:,} more", *[""] * 6]
            return [
                "  " * bar.depth + bar.label + " (failed)" * bool(bar.failed_path),
                milliseconds(bar.start_us),
                milliseconds(bar.took_us),
                milliseconds(bar.own_us) if bar.own_us else "",
                _drawn(bar, request.total_us),
                bar.phase if bar.own_us else "",
                "<->".join(owner or "?" for owner in bar.owners) if bar.own_us else "",
            ]

        if request.bars:
            write_line()
            headings = ["SPAN", "AT MS", "TOOK", "OWN", "", "OWN TIME IS", "OWNER"]
            output.write_table(headings, map(row, self._ends(request.bars, _MAX_BARS)), (1, 2, 3))

    def _write_phases(self, request: Request) -> None:
        largest_first = sorted(request.phases.items(), key=lambda item: -item[1])
        rows = [
            [phase, milliseconds(took_us), f"{took_us / request.total_us:.0%}", self._meaning(phase, rank == 0)]
            for rank, (phase, took_us) in enumerate(largest_first)
        ]
        if rows:
            write_line()
            output.write_table(["PHASE", "MS", "SHARE", ""], rows, (1, 2))

    def _meaning(self, name: str, with_advice: bool) -> str:
        phase = PHASE_BY_NAME.get(name)
        if phase is None:
            return ""
        text = _WITH_ADVICE.filled(meaning=phase.meaning, check=phase.check) if with_advice else phase.meaning
        return text.say(self._lang)

    def _write_lines(self) -> None:
        story = self._story
        if not story.lines:
            return
        first = story.requests[0] if story.requests else None
        zero_us = first.end_us - first.total_us if first else story.lines[0].at_us
        write_line()
        write_line(styled(f"Lines: {len(story.lines):,}, in ms from {self._zones.show(zero_us)}", "bold"))
        for pod, correction_us in story.corrections_us.items():
            write_line(styled(f"The clock of {pod} is estimated at {offset_text(correction_us)}; corrected.", "dim"))
        for line in self._ends(story.lines, _MAX_LINES):
            if line is None:
                write_line(f"{'...':>9}  {len(story.lines) - _MAX_LINES:,} more")
                continue
            head, *rest = readable(line.event.text).split("\n")
            style = "" if " | I | " in head[:40] else "yellow"
            write_line(f"{milliseconds(line.at_us - zero_us):>9}  ", styled(head.rstrip(), style))
            for further in rest:
                write_line(" " * 11, further)

    def _write_neighbours(self) -> None:
        visit, neighbours = self._story.visit, self._story.neighbours
        if visit is None:
            return
        shown = neighbours.found if self._everything else neighbours.found[:_MAX_NEIGHBOURS]
        among = " among the kept requests" * self._story.kept_only
        longest = f"; the longest {len(shown)}" * (len(shown) < neighbours.count)
        write_line()
        write_line(styled(f"Also in flight on {visit.node}{among}: {neighbours.count or 'nothing'}{longest}", "bold"))
        rows = [
            [milliseconds(each.start_us), milliseconds(each.took_us), each.op, each.outcome, each.trace_id, each.client]
            for each in sorted(shown)
        ]
        if rows:
            output.write_table(["AT MS", "TOOK", "HANDLER", "RESULT", "TRACE ID", "CLIENT"], rows, (0, 1))
            write_line(styled("Counted from when this trace reached the worker.", "dim"))


def _verdict(request: Request) -> str | None:
    if request.culprit:
        return request.culprit
    if request.suspects:
        return "the link between " + " and ".join([*request.suspects, "an unknown peer"][:2])
    return "unknown" if request.troubled else None


def _drawn(bar: Bar, total_us: int) -> str:
    """Solid where the span's time is mostly its own, shaded where deeper spans explain it."""
    scale = _WATERFALL_CELLS / max(total_us, 1)
    first = min(int(bar.start_us * scale), _WATERFALL_CELLS - 1)
    cells = min(max(round(bar.took_us * scale), 1), _WATERFALL_CELLS - first)
    solid, shaded = "█░" if output.draws_blocks() else "#-"
    drawn = " " * first + (solid if 2 * bar.own_us > bar.took_us else shaded) * cells
    return styled(drawn, _COLOURS.get(bar.phase.partition("_")[0], "cyan"))
