"""JSON, CSV and raw log lines. Text from logs reaches terminals and spreadsheets as text, and never as a command."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, Final

import msgspec

from kvwatch.base.text import printable
from kvwatch.query.terminal import safe

# A spreadsheet may split at a semicolon, and then ignores our quotes. Tabs and line ends are printed as escapes.
_BEFORE_A_FORMULA: Final = re.compile(r'(?<![^,;])(?=[ "]*[-=+@＝＋－＠])')
_NOT_PLAIN_ASCII: Final = re.compile(r"[^\0-~]")
_encode: Final = msgspec.json.Encoder().encode
input_caveats: Final[dict[str, Any]] = {}  # fields for every JSON object that the running command prints


class Form(Enum):
    """The forms in which a command can print. RAW is the log lines themselves."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    RAW = "raw"


def write_raw(records: bytes) -> None:
    """Byte for byte, except to a terminal."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(records)
        return
    for line in records.decode("utf-8", "replace").removesuffix("\n").split("\n"):
        _Lines.write(line)


def json_line(fields: dict[str, Any]) -> str:
    """In ASCII: some characters beyond it are controls to a terminal, or line ends to a reader."""
    line = _encode(fields | input_caveats if input_caveats else fields).decode()
    return line if line.isascii() and "\x7f" not in line else _NOT_PLAIN_ASCII.sub(_json_escape, line)


def _json_escape(found: re.Match[str]) -> str:
    units = found[0].encode("utf-16-be").hex()
    return "".join(f"\\u{units[at : at + 4]}" for at in range(0, len(units), 4))


def write_json(objects: Iterable[dict[str, Any]]) -> None:
    sys.stdout.writelines(json_line(fields) + "\n" for fields in objects)


def write_rows(form: Form, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    """As JSON, or as CSV with these columns."""
    if form is Form.JSON:
        write_json(rows)
    else:
        writer = csv.writer(_Lines(), lineterminator="")
        writer.writerow(map(_csv_cell, columns))
        writer.writerows([_csv_cell(row.get(column)) for column in columns] for row in rows)


class _Lines:
    """A file for `csv.writer`, which makes each row safe for a terminal."""

    @staticmethod
    def write(line: str) -> None:
        sys.stdout.write(safe(line) + "\n")


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        value = " ".join(str(each["name"] if isinstance(each, dict) else each) for each in value)
    elif isinstance(value, dict):
        value = " ".join(f"{name}={each}" for name, each in value.items())
    return _BEFORE_A_FORMULA.sub("'", printable(value)) if isinstance(value, str) else value
