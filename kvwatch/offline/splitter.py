"""Finds the records of a block, and the trace of each. It reads little more than their prefixes.

Whatever stands before a record on its line is cut off: grep's `path:line:`, a container runtime's timestamp, or the
remains of a torn record. So every record that leaves here starts a line. A record whose spaces were changed by
pasting, as in `|0 |`, is put right and taken after the rest of its block.
"""

import re
from typing import Final

from kvwatch.base.stamps import SECOND_US, STAMP_CHARS
from kvwatch.fast.scan import Literals, whole_number
from kvwatch.logs.body import BodyParser
from kvwatch.logs.event import Process
from kvwatch.logs.kinds import RESOURCE, SDK_ACCESS, WORKER_ACCESS
from kvwatch.logs.messages import MESSAGES
from kvwatch.logs.operations import SDK
from kvwatch.logs.parser import Parser
from kvwatch.logs.prefix import SECOND_CHARS, LogThread
from kvwatch.logs.records import (
    MAX_MESSAGE_CHARS,
    MAX_TRACE_ID_CHARS,
    SPACE,
    end_of_line,
    end_of_record,
    find_record,
    is_misspaced_access,
    is_resource_record,
    operation_at,
    respaced,
    starts_process,
    starts_record,
    tears_fields,
    tears_record,
)
from kvwatch.logs.resources import record_of_named
from kvwatch.offline.focus import DecisiveLines
from kvwatch.offline.keys import KEYS, key_at, key_of_record
from kvwatch.offline.pieces import Pieces, PieceWriter
from kvwatch.offline.scope import Scope

# Written behind an access record, with the number of its file. No log holds it, as blocks have no NULs.
SOURCE_MARK: Final = "\n\0"

# The role of a record is the kind of log that it comes from. An INFO record does not say which side wrote it.
INFO: Final = "info"
OTHER: Final = "other"

_MAX_LEAD_IN_CHARS: Final = 512
# In search of a worker's address, the first lines of each thread are parsed, and after them every so many.
_EAGER_PROBES: Final = 64
_PROBE_EVERY: Final = 8
_BANNER: Final = re.compile(rb"===|==> |--$|Binary file |grep: ")
_GREP_PATH: Final = re.compile(rb"(.*?)[:-]?(?:\d+[:-]){0,2}\s*", re.DOTALL)
_GREP_NUMBERS: Final = re.compile(rb"[:-]?(?:\d+[:-]){0,2}")
_LIFE_LEADS: Final = Literals(tuple([row.lead_text for row in MESSAGES if row.life_mark]))
_DIGITS: Final = b"0123456789"


class Splitter:
    """Indexes blocks. It also counts records by pod, role and second in `seen`, for the caller to take away.

    As far as `scope` needs it, it sets a flag in `decisive` for the key of each trace that has one of the
    `DecisiveLines`, and one in `doubtful` if parsing the trace may give a warning.
    """

    def __init__(self, scope: Scope = Scope.EVERYTHING) -> None:
        self._decisive_lines: Final = DecisiveLines() if scope is Scope.TOTALS else None
        self._bodies: Final = BodyParser() if scope is Scope.TOTALS or scope is Scope.SOME_TRACES else None
        self.decisive: Final = bytearray(0 if self._decisive_lines is None else KEYS)
        self.doubtful: Final = bytearray(0 if self._bodies is None else KEYS)
        self._pieces = PieceWriter(b"")
        self.seen: dict[tuple[str, str, int], int] = {}
        self.malformed = 0
        self.torn = 0
        self.stray_lines = 0
        # Reads resource records, and a worker's lines until one gives its address, which blame will need.
        self.parser: Final = Parser()
        self._text = ""  # the current block, as Latin-1
        self._misspaced: list[bytes] = []  # records of the current block, with their spaces put right
        self._may_respace = True
        self._mark = b""
        self._key = 0  # of the latest record
        self._end = 0  # of its first line
        self._pod = ""
        self._role = ""
        self._second_us = 0
        self._run = 0  # records in a row with that pod, role and second

    def split(self, data: bytes, source: int = -1) -> list[Pieces]:
        """`data` is a block of whole records. With a `source`, access records are marked with that number."""
        self._mark = f"{SOURCE_MARK[1:]}{source}".encode() if source >= 0 else b""
        self._may_respace = True
        found = [self._split(data)]
        if self._misspaced:
            misspaced, self._misspaced = self._misspaced, []
            self._may_respace = False
            found.append(self._split(b"\n".join(misspaced)))
        return found

    def _split(self, data: bytes) -> Pieces:
        self._pieces = PieceWriter(data)
        self.parser.prefixes.begin_block()
        text = self._text = data.decode("latin-1")
        if self._bodies is not None:
            self._bodies.text, self._bodies.data = text, data
        size = len(data)
        start = 0
        while start < size:
            end = text.find("\n", start)
            if end < 0:
                end = size
            first = start if starts_record(data, start, end) else find_record(data, start, end)
            invalid = start if first < 0 else self._line(data, first, end)
            if invalid >= 0:
                end = self._set_aside(data, start, first, invalid, end)
            elif end + 1 < size and not starts_record(data, end + 1, size):
                end = self._continue(data, end, data[start:first])
            start = end + 1
        self._end_run()
        return self._pieces.finish()

    def _set_aside(self, data: bytes, start: int, first: int, invalid: int, end: int) -> int:
        """Deals with a line that has no valid record from `invalid` on, and returns where to go on from.

        `first` is where something on the line started like a record, or -1.
        """
        record = respaced(data[invalid:end]) or record_of_named(data[invalid:end])
        if record is not None and self._may_respace:
            lines, end = self._further_lines(data, end, data[start : max(start, first)])
            self._misspaced += [record, *lines]
        elif record is not None or first >= 0:
            self.malformed += 1
        elif end > start:
            self.stray_lines += 1
        return end

    def _line(self, data: bytes, start: int, end: int) -> int:
        """Takes the record that ends this line, past any torn ones. Returns -1, or its start if it is not valid."""
        while not self._record(data, start, end):
            following = find_record(data, start + 1, end)
            if following < 0:
                return start
            if not starts_process(data, following):
                self.torn += 1
            start = following
        return -1

    def _record(self, data: bytes, start: int, end: int) -> bool:
        """Takes the first line of a record. False if it is torn, or not in the form that the datasystem writes."""
        prefix = self.parser.prefixes
        writer = prefix.read(data, start, end)
        if writer is None:
            return False
        id_start: int = prefix.id_start
        id_end: int = prefix.id_end
        body: int = prefix.body
        same_id = prefix.repeated and start == self._end + 1
        if data[id_start - 1] != SPACE or data[id_end] != SPACE or (body <= end and data[body - 1] != SPACE):
            return False
        has_fields = body < end and data[body] != SPACE
        operation = operation_at(data, body, end) if has_fields else None
        if operation is not None:
            if tears_fields(self._text, data, body, end):
                return False
            from_sdk = operation.side == SDK
            self._count(writer.process.pod, SDK_ACCESS if from_sdk else WORKER_ACCESS, prefix.second_us)
            if not from_sdk:
                writer.process.is_worker = True
        elif tears_record(self._text, data, start, body, end):
            return False
        elif not has_fields and not is_misspaced_access(data, start, body, end):
            self._count(writer.process.pod, INFO, prefix.second_us)
            _note_info(writer.process, prefix.second_us, data, start)
            if _LIFE_LEADS.size_at(data, body + 1, end):
                self._parse(start, end_of_record(data, end))
            elif _wants_probe(writer):
                self._parse(start, end)
        elif is_resource_record(data, start):
            self._count(writer.process.pod, RESOURCE, prefix.second_us)
            self._parse(start, end)
        elif self._may_respace and respaced(data[start:end]) != data[start:end]:
            return False
        else:
            self._count(writer.process.pod, OTHER, prefix.second_us)
        if id_end - id_start < 2:
            self._key = key_of_record(self._text[start:end])
        elif not same_id:
            self._key = key_at(data, id_start, id_end)
        self._end = end
        self._pieces.add_record(self._key, operation is not None, start, end)
        if operation is not None and self._mark:
            self._pieces.add_lines(self._mark)
        if self._decisive_lines is not None and self._decisive_lines.has(data, start, body, end, operation):
            self.decisive[self._key] = 1
        if self._bodies is not None:
            fraction_us = whole_number(data, start + SECOND_CHARS + 1, start + STAMP_CHARS)
            is_framed = fraction_us >= 0 and id_end - id_start <= MAX_TRACE_ID_CHARS
            if not (is_framed and self._bodies.is_understood(body, end, prefix.second_us + fraction_us, writer)):
                self.doubtful[self._key] = 1
        return True

    def _parse(self, start: int, end: int) -> None:
        self.parser.parse(self._text[start:end])
        self.parser.prefixes.begin_block()

    def _continue(self, data: bytes, line_end: int, lead_in: bytes) -> int:
        """Adds its further lines to the latest record, and returns where they end."""
        lines, end = self._further_lines(data, line_end, lead_in)
        further = b"\n".join(lines).rstrip(b"\n")
        if further:
            self._pieces.add_lines(further)
            if self._bodies is not None:
                self.doubtful[self._key] = 1  # a status may go on with a timing
            if self._decisive_lines is not None and self._decisive_lines.has_phrase(further, 0, len(further)):
                self.decisive[self._key] = 1
        return end

    def _further_lines(self, data: bytes, line_end: int, lead_in: bytes) -> tuple[list[bytes], int]:
        """The lines after a record's first, and where they end. `lead_in` is what stood before the record."""
        lines: list[bytes] = []
        end, room = line_end, MAX_MESSAGE_CHARS
        while end + 1 < len(data):
            found = data[end + 1 : end_of_line(data, end + 1)]
            if starts_record(found, 0, len(found)) or respaced(found) or record_of_named(found):
                break
            line = _without_lead_in(found, lead_in) if len(found) < room else None
            if line is None:
                if found:
                    self.stray_lines += 1
                room = 0
            else:
                lines.append(line)
                room -= len(line) + 1
            end += len(found) + 1
        return lines, end

    def _count(self, pod: str, role: str, second_us: int) -> None:
        if role != self._role or second_us != self._second_us or pod != self._pod:
            self._end_run()
            self._pod, self._role, self._second_us = pod, role, second_us
        self._run += 1

    def _end_run(self) -> None:
        if self._run:
            key = self._pod, self._role, self._second_us // SECOND_US
            self.seen[key] = self.seen.get(key, 0) + self._run
            self._run = 0


def _note_info(process: Process, second_us: int, data: bytes, start: int) -> None:
    """Keeps the time of a process's earliest INFO record, as the parser does."""
    if second_us < process.info_from_us or not process.info_from_us:
        at_us = second_us + max(0, whole_number(data, start + SECOND_CHARS + 1, start + STAMP_CHARS))
        process.info_from_us = min(at_us, process.info_from_us or at_us)


def _wants_probe(writer: LogThread) -> bool:
    process = writer.process
    if process.address:
        return False
    writer.lines += 1
    only_client = process.is_client and not process.is_worker
    return writer.lines <= _EAGER_PROBES or (not only_client and writer.lines % _PROBE_EVERY == 0)


def _without_lead_in(line: bytes, lead_in: bytes) -> bytes | None:
    """A further line, less what grep or a runtime put before it, as `lead_in` shows. None for grep's own lines."""
    if _BANNER.match(line):
        return None
    if not lead_in or len(lead_in) > _MAX_LEAD_IN_CHARS:
        return line
    if line[: len(lead_in)].translate(None, _DIGITS) == lead_in.translate(None, _DIGITS):
        return line[len(lead_in) :]
    grepped = _GREP_PATH.fullmatch(lead_in)
    path: bytes = grepped[1] if grepped else b""
    numbers = _GREP_NUMBERS.match(line, len(path))
    if numbers is not None and numbers.end() > len(path) and line.startswith(path):
        return line[numbers.end() :]
    return line
