"""Puts the lines of error statuses back behind their records.

A status of several lines often ends with the address of the worker that failed, so blame needs it. Log stores keep
each line apart. They export them newest first, or mixed with the lines of other pods. The last line of a status, its
*closing line*, repeats the trace id, and that tells which record it belongs to.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from kvwatch.logs.records import (
    RECORD_START,
    STATUS_BEGINS,
    STATUS_CLOSES,
    STATUS_LINE,
    find_record,
    respaced,
    trace_id_of,
)
from kvwatch.offline.chunks import OverLimit, Unreadable

MAX_HELD_BYTES: Final = 2 << 20  # a line is looked for within about this distance of its record
_MAX_LINES_BACK: Final = 16
_MAX_WAITING: Final = 64  # records of one trace that lack their closing line

_BEGINS: Final = STATUS_BEGINS.encode()
_CLOSES: Final = STATUS_CLOSES.encode()
_FILE_LINE: Final = b"File  "
_CLOSING_LINE: Final = re.compile(re.escape(_CLOSES) + rb"([^\s\],]*)")
_STATUS_LINE: Final = re.compile(STATUS_LINE.encode())
# A record of one line that opens no status, and the start of another. No status is split by a cut between them.
_CALM_PLACE: Final = re.compile(
    rf"\n(?=[^\n]{{0,1024}}?{RECORD_START}(?![^\n]*{STATUS_BEGINS})[^\n]*(\n)[^\n]{{0,1024}}?{RECORD_START})".encode()
)


def calm_place(data: bytes, start: int = 0) -> int:
    """The first start of a line, from `start` on, at which a cut is safe whichever way the lines run. -1 if none."""
    found = _CALM_PLACE.search(data, start)
    return found.end(1) if found else -1


@dataclass(slots=True, eq=False)
class _Record:
    """A record's lines. `lacking` is the number of statuses in it that have begun and not been closed."""

    lines: list[bytes]
    trace_id: bytes = b""
    lacking: int = 0
    trailing: list[bytes] = field(default_factory=list)  # lines that followed it, and belong to no status

    def add(self, line: bytes) -> None:
        self.lines.append(line)
        self.lacking += line.count(_BEGINS) - (_CLOSES in line)

    def is_closed_by(self, line_id: bytes) -> bool:
        """A record without an id takes any closing line. An id may be followed by a full stop."""
        return self.lacking > 0 and self.trace_id in (b"", line_id, line_id.removesuffix(b"."))


class StatusMender:
    """Mends the blocks of one file. `unplaced` counts the closing lines that could belong to several records."""

    def __init__(self) -> None:
        self.unplaced = 0

    def mended(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Blocks whose lines are in order pass unchanged. The others are mended together with their neighbours."""
        held, disordered = b"", False
        try:
            for block in blocks:
                disordered = disordered or not _is_in_order(block)
                if not disordered:
                    yield held
                    held = block
                    continue
                held += block
                if len(held) > MAX_HELD_BYTES:
                    cut = calm_place(held, len(held) - MAX_HELD_BYTES // 8)
                    cut = len(held) if cut < 0 else cut
                    yield self._mend(held[:cut])
                    held = held[cut:]
                    disordered = not _is_in_order(held)
        except (Unreadable, OverLimit):
            yield self._mend(held) if disordered else held
            raise
        yield self._mend(held) if disordered else held

    def _mend(self, data: bytes) -> bytes:
        lines = data.removesuffix(b"\n").split(b"\n")
        if _runs_backward(lines):
            lines.reverse()
        records = [_Record([])]
        waiting: dict[bytes, list[_Record]] = {}  # by trace id
        loose: list[tuple[bytes, list[bytes]]] = []  # closing lines without a record so far, and the lines before them
        middle: list[bytes] = []  # lines of a status, while the latest record is not the one that lacks them
        for line in lines:
            latest = records[-1]
            if record := _record(line):
                records.append(record)
                if record.lacking:
                    waiting.setdefault(record.trace_id, []).append(record)
            elif closing := _CLOSING_LINE.search(line):
                owners = _owners(waiting, closing[1])
                # Where the id names no record or several, a status that is whole so far decides.
                if latest.lacking > 0 and _FILE_LINE in latest.lines[-1] and (not owners or latest in owners):
                    owners = [latest]
                if len(owners) == 1:
                    _close(owners[0], [*middle, line])
                elif owners:
                    self.unplaced += 1
                    for owner in owners:
                        owner.lacking = 0  # given up, or every later status of the trace would be in doubt too
                else:
                    loose.append((closing[1], [*middle, line]))
                middle = []
            elif latest.lacking > 0:
                if line != latest.lines[-1]:
                    latest.add(line)
            elif _STATUS_LINE.search(line):
                middle.append(line)
            else:
                latest.trailing.append(line)
        self._place_loose(loose, waiting, records)
        return b"".join(line + b"\n" for record in records for line in record.lines + record.trailing)

    def _place_loose(
        self, loose: list[tuple[bytes, list[bytes]]], waiting: dict[bytes, list[_Record]], records: list[_Record]
    ) -> None:
        """A loose line with no owner at all is dropped: its record was filtered out, or it was delivered twice."""
        whole = {record.lines[0] for record in records if len(record.lines) > 1 and record.lacking <= 0}
        for line_id, lines in loose:
            owners = [record for record in _owners(waiting, line_id) if record.lines[0] not in whole]
            if len(owners) == 1:
                _close(owners[0], lines)
            elif owners:
                self.unplaced += 1


def _record(line: bytes) -> _Record | None:
    start = find_record(line, 0, len(line))
    record = line[start:] if start >= 0 else respaced(line)
    if record is None:
        return None
    begun = line.count(_BEGINS)
    return _Record([line], trace_id_of(record.decode("latin-1")).encode("latin-1") if begun else b"", begun)


def _owners(waiting: dict[bytes, list[_Record]], line_id: bytes) -> list[_Record]:
    """The distinct records that a closing line with this id could belong to."""
    records = waiting.get(line_id) or waiting.get(line_id.removesuffix(b"."), [])
    records[:] = [record for record in records[-_MAX_WAITING:] if record.lacking > 0]
    return list({record.lines[0]: record for record in records}.values())


def _close(record: _Record, lines: list[bytes]) -> None:
    for line in lines:
        record.add(line)


def _runs_backward(lines: list[bytes]) -> bool:
    """Whether more closing lines have a record of their trace after them than before them."""
    marks: list[tuple[bytes, int]] = []  # a trace id, and how many statuses begin (or, if -1, close) there
    for line in lines:
        if _BEGINS in line and (record := _record(line)):
            marks.append((record.trace_id, record.lacking))
        elif closing := _CLOSING_LINE.search(line):
            marks.append((closing[1].removesuffix(b"."), -1))
    return _closed(marks[::-1]) > _closed(marks)


def _closed(marks: list[tuple[bytes, int]]) -> int:
    lacking: Counter[bytes] = Counter()
    closed = 0
    for trace_id, change in marks:
        if lacking[trace_id] + change >= 0:
            lacking[trace_id] += change
            closed += change < 0
    return closed


def _is_in_order(block: bytes) -> bool:
    """Whether each closing line follows a record that it can belong to. This runs on every block of every log."""
    at = block.find(_CLOSES)
    while at >= 0:
        closing = _CLOSING_LINE.match(block, at)
        if closing is not None and not _follows_its_status(block, at, closing[1]):
            record = _record_before(block, at)
            if record is not None and not record.is_closed_by(closing[1]):
                return False
        at = block.find(_CLOSES, at + 1)
    return True


def _follows_its_status(block: bytes, at: int, line_id: bytes) -> bool:
    """The usual case, which is quick to tell: the last line with a bar has that id, and begins a status."""
    bar = max(0, block.rfind(b"|", 0, at))
    line = block[block.rfind(b"\n", 0, bar) + 1 : block.find(b"\n", bar)]
    return line.split(b" | ", 6)[5:6] == [line_id] and _BEGINS in line


def _record_before(block: bytes, at: int) -> _Record | None:
    """The record that the line at `at` follows. None if that line is itself a record, or the record is far away."""
    end = block.rfind(b"\n", 0, at)
    if find_record(block, end + 1, at) >= 0:
        return None
    for _ in range(_MAX_LINES_BACK):
        if end < 0:
            return _Record([])
        start = block.rfind(b"\n", 0, end) + 1
        if record := _record(block[start:end]):
            return record
        end = start - 1
    return None
