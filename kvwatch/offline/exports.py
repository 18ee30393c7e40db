"""Takes log lines out of what log stores export: JSON from Loki, Grafana, Elasticsearch or Docker, and CSV.

No store's layout is built in. In JSON, a log line is any string that holds a record, or that stands in the same field
as one that does. In CSV, it is the cell in the column that holds records.

One JSON answer can be larger than memory, or cut short. So it is not loaded whole: a pattern finds its strings, and
`json` decodes those.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Final, NamedTuple

from kvwatch.logs.records import MAX_RECORD_BYTES, RECORD_START, STATUS_LINE
from kvwatch.offline.chunks import Unreadable, peek

SAMPLE_BYTES: Final = 64 << 10  # of a file's start, to tell its form
_MAX_FIELDS: Final = 64  # JSON fields that hold log lines
_MAX_DEPTH: Final = 64
_MAX_NESTING: Final = 3  # JSON inside a JSON string, as when Loki stores Docker's lines
_DOCKER_PART_BYTES: Final = 16 << 10  # Docker splits a longer line; only its last part ends in a newline

_RECORD: Final = re.compile(RECORD_START.encode())
_LOG_TEXT: Final = re.compile(f"{RECORD_START}|{STATUS_LINE}".encode())
_QUOTED_RECORD: Final = re.compile(rb'"(?<![^:,=\[\\\s]")[^"\n]{0,256}?' + RECORD_START.encode())
_JSON_START: Final = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*"|\[\s*[\[{"])')
_JSON_TOKEN: Final = re.compile(
    rb'(?P<string>"(?:[^"\\\n]++|\\.?)*+(?P<closed>")?)(?P<colon> *:)? *'
    rb"|(?P<open>\n?\{)|(?P<close>\})"
    rb"|(?P<bare>(?:" + _LOG_TEXT.pattern + rb").*)"
)
_TIME_OR_ID: Final = re.compile(rb"\d[\da-f_]{9,}")  # Loki lists these in the same array as the lines

_DELIMITERS: Final = ",;\t"
_WHOLE_PREFIX: Final = re.compile(RECORD_START + r"(?:[^|\n]*\|){5}")
_COLUMN_NAME: Final = re.compile(r"[^:=|{}]{0,100}")


class _Table(NamedTuple):
    """The layout of a CSV file: how many cells a row has, and which of them is the log line."""

    delimiter: str
    width: int
    column: int


def log_text(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The log lines in `chunks`. Plain logs pass unchanged, and JSON may begin in the middle of a file."""
    head, chunks = peek(chunks, SAMPLE_BYTES)
    if table := _table(head):
        yield from _csv_lines(chunks, table)
        return
    if _is_json(head):
        yield from _JsonLines().read(chunks)
        return
    for chunk in chunks:
        start = _first_quoted_line(chunk)
        if start >= 0:
            yield chunk[:start]
            yield from _JsonLines().read(chain([chunk[start:]], chunks))
            return
        yield chunk


def is_export(head: bytes) -> bool:
    """Whether a file that starts like this is JSON or CSV, and so must be read from its start."""
    return _is_json(head) or _table(head) is not None


def _is_json(head: bytes) -> bool:
    return _first_quoted_line(head) >= 0 or (b"\n" not in head and _JSON_START.match(head) is not None)


def _first_quoted_line(data: bytes) -> int:
    """Where the first line begins whose record stands inside quotes, or -1."""
    quote = data.find(b'"')
    while quote >= 0:
        start = data.rfind(b"\n", 0, quote) + 1
        end = data.find(b"\n", quote) + 1 or len(data)
        # The datasystem's own JSON messages have quotes too, but after the start of their record.
        if not _RECORD.search(data, start, quote) and _QUOTED_RECORD.search(data, quote, end):
            return start
        quote = data.find(b'"', end)
    return -1


class _JsonLines:
    """Finds the log lines in JSON of any layout: one document or many, on one line or indented."""

    def __init__(self, nesting: int = 0) -> None:
        self._nesting = nesting
        self._path: list[bytes] = []  # the latest key of each open object
        self._log_fields: set[tuple[bytes, ...]] = set()
        self._latest: tuple[tuple[bytes, ...], bytes] = (), b""
        self._inner: _JsonLines | None = None
        self._broken = 0

    def read(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        held = b""
        for chunk in chunks:
            lines, held = self._scan(held + chunk)
            yield lines
            if len(held) > 2 * MAX_RECORD_BYTES:
                raise Unreadable(f"has a JSON string of more than {MAX_RECORD_BYTES >> 19} MiB; the rest was not read")
        yield self._scan(held + b"\n\n")[0]
        if self._broken:
            raise Unreadable(f"is damaged or cut short (log lines that lack their closing quote: {self._broken:,})")

    def unwrapped(self, text: bytes) -> bytes:
        """`text` with a newline; or, if it is itself JSON, the log lines in it."""
        if self._nesting < _MAX_NESTING and _JSON_START.match(text):
            self._inner = self._inner or _JsonLines(self._nesting + 1)
            return self._inner._scan(b"\n" + text + b"\n\n")[0]
        return text if text.endswith(b"\n") else text + b"\n"

    def _scan(self, data: bytes) -> tuple[bytes, bytes]:
        """The log lines in `data`, and the end of `data` that cannot be judged until more has come."""
        lines: list[bytes] = []
        done = 0
        for token in _JSON_TOKEN.finditer(data):
            if token.end() == len(data):
                return b"".join(lines), data[token.start() :]
            done = token.end()
            if token["colon"]:
                self._path[-1:] = [token["string"]]
            elif token["closed"]:
                lines.append(self._line(token["string"]))
            elif token["string"]:
                self._broken += _RECORD.search(token["string"]) is not None
            elif token["bare"]:
                lines.append(token["bare"] + b"\n")
            elif token["close"]:
                del self._path[-1:]
            elif token["open"] == b"\n{" or len(self._path) >= _MAX_DEPTH:  # a new document, even after a broken one
                self._path = [b""]
            else:
                self._path.append(b"")
        return b"".join(lines), data[max(done, len(data) - 64) :]

    def _line(self, string: bytes) -> bytes:
        """What a JSON string adds to the log: usually one line, or nothing."""
        field = tuple(self._path)
        if field not in self._log_fields:
            # Elasticsearch repeats a line under "highlight", with markup in it.
            if not _LOG_TEXT.search(string) or b'"highlight"' in field:
                return b""
            if len(self._log_fields) < _MAX_FIELDS:
                self._log_fields.add(field)
        text = _decoded(string)
        if _TIME_OR_ID.fullmatch(text) or (text == self._latest[1] and field != self._latest[0]):
            return b""  # the second case is one document with its line in two fields
        self._latest = field, text
        return text if len(text) == _DOCKER_PART_BYTES and field == (b'"log"',) else self.unwrapped(text)


def _decoded(string: bytes) -> bytes:
    if b"\\" not in string:
        return string[1:-1]
    try:
        text: str = json.loads(string.decode("utf-8", "surrogateescape"), strict=False)
        return text.encode("utf-8", "surrogateescape")
    except ValueError:  # an escape that JSON does not have; the record around it can still be read
        return string[1:-1]


def _table(head: bytes) -> _Table | None:
    """None unless the records in `head` stand in one column of a CSV file."""
    text = head.decode("latin-1")
    first = _WHOLE_PREFIX.search(text)
    if first is None or (first.start() == 0 and "\t" not in text) or _JSON_START.match(head):
        return None
    for delimiter in _DELIMITERS:
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
        except csv.Error:
            continue
        table = _layout(rows[:-1] if len(head) >= SAMPLE_BYTES and len(rows) > 2 else rows, delimiter)
        if table is None:
            continue
        # Plain logs have commas too, so those alone prove nothing.
        names = next(row for row in rows if len(row) == table.width)
        has_header = table.width > 1 and all(map(_COLUMN_NAME.fullmatch, names))
        is_quoted = re.search(f'(?m)(?:^|{delimiter})"{RECORD_START}', text) and '\\"' not in text
        if has_header or (table.width > 1 and delimiter == "\t" and table.column < table.width - 1):
            return table
        if is_quoted and (table.width > 1 or not any(f'"{other}' in text or f'{other}"' in text for other in ";\t")):
            return table
    return None


def _layout(rows: list[list[str]], delimiter: str) -> _Table | None:
    """The layout that nearly all rows with a record share, if there is one."""
    layouts: Counter[_Table | None] = Counter()
    for row in rows:
        column = next((at for at, cell in enumerate(row) if _WHOLE_PREFIX.search(cell)), None)
        if column is not None:
            is_cut = "{Object_key:" in row[column] and "}" not in row[column]
            layouts[None if is_cut else _Table(delimiter, len(row), column)] += 1
    return next((table for table, count in layouts.items() if count >= 0.9 * layouts.total()), None)


def _csv_lines(chunks: Iterator[bytes], table: _Table) -> Iterator[bytes]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    cells = _JsonLines()
    try:
        for row in csv.reader(_physical_lines(chunks), delimiter=table.delimiter):
            cell = row[table.column] if len(row) == table.width else ""
            if not _WHOLE_PREFIX.search(cell):  # a further line of a record, or a row of another export
                cell = next(filter(_WHOLE_PREFIX.search, row), cell)
            if cell:
                yield cells.unwrapped(cell.encode("latin-1"))
    except csv.Error as error:
        raise Unreadable(f"is damaged CSV ({error}); the rest was not read") from None


def _physical_lines(chunks: Iterator[bytes]) -> Iterator[str]:
    held = b""
    for chunk in chunks:
        *lines, held = (held + chunk).splitlines(keepends=True) or [b""]
        yield from (line.decode("latin-1") for line in lines)
        if len(held) > 2 * MAX_RECORD_BYTES:
            raise csv.Error("a line is too long")
    yield held.decode("latin-1")
