"""Tables, JSON and CSV. Text from logs passes through here, so that it reaches terminals and spreadsheets as text."""

import csv
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from enum import Enum
from itertools import chain, islice
from typing import Any, Final

import msgspec

from kvwatch.base import units
from kvwatch.base.text import printable

_MEASURED_ROWS: Final = 1000  # a longer table is streamed, at the widths of these
_MAX_PADDING: Final = 100
_FORMULA_STARTS: Final = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_NOT_PLAIN_ASCII: Final = re.compile(r"[^\0-~]")
_EIGHTHS: Final = " ▏▎▍▌▋▊▉"
_STYLES: Final = {
    "bold": "1",
    "dim": "2",
    "red": "31",
    "green": "32",
    "yellow": "33",
    "blue": "34",
    "magenta": "35",
    "cyan": "36",
}
_encode: Final = msgspec.json.Encoder().encode


class Form(Enum):
    """The forms in which a command can print. RAW is the log lines themselves."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    RAW = "raw"


class Drawn(str):
    """Text that kvwatch drew itself, with colours: it is not escaped, and is `width` cells wide."""

    width: int

    def __new__(cls, text: str, width: int) -> "Drawn":
        drawn = super().__new__(cls, text)
        drawn.width = width
        return drawn


def milliseconds(duration_us: float | None) -> str:
    return "-" if duration_us is None else f"{duration_us / 1000:.3f}"


def size_text(size_bytes: float | None) -> str:
    return "-" if size_bytes is None else units.size_text(size_bytes)


def uses_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def terminal_columns() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def styled(text: str, style: str) -> Drawn:
    text = printable(text)
    if not text or not style or not uses_colour():
        return Drawn(text, _width(text))
    return Drawn(f"\x1b[{_STYLES[style]}m{text}\x1b[0m", _width(text))


def draws_blocks() -> bool:
    return (sys.stdout.encoding or "").lower().startswith("utf")


def bar(share: float, cells: int) -> str:
    """Anything above zero is visible."""
    eighths = max(round(share * cells * 8), share > 0)
    if not draws_blocks():
        return "#" * -(-eighths // 8)
    return ("█" * (eighths // 8) + _EIGHTHS[eighths % 8]).rstrip()


def write_line(*parts: str) -> None:
    line = "".join([part if isinstance(part, Drawn) else printable(part) for part in parts])
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write((line if line.isascii() else line.encode(encoding, "backslashreplace").decode(encoding)) + "\n")


def write_raw(records: bytes) -> None:
    """Byte for byte, except to a terminal."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(records)
        return
    for line in records.decode("utf-8", "replace").removesuffix("\n").split("\n"):
        write_line(line)


def json_line(fields: dict[str, Any]) -> str:
    """In ASCII: some characters beyond it are controls to a terminal, or line ends to a reader."""
    line = _encode(fields).decode()
    return line if line.isascii() and "\x7f" not in line else _NOT_PLAIN_ASCII.sub(_json_escape, line)


def _json_escape(found: re.Match[str]) -> str:
    units = found[0].encode("utf-16-be").hex()
    return "".join(f"\\u{units[at : at + 4]}" for at in range(0, len(units), 4))


def write_json(objects: Iterable[dict[str, Any]]) -> None:
    sys.stdout.writelines(json_line(fields) + "\n" for fields in objects)


def write_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(_Lines(), lineterminator="")
    writer.writerow(columns)
    writer.writerows([_csv_cell(cell) for cell in row] for row in rows)


class _Lines:
    """A file for `csv.writer` that sends each row through `write_line`."""

    write = staticmethod(write_line)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    elif isinstance(value, dict):
        value = " ".join(f"{name}={each}" for name, each in value.items())
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip(' "').startswith(_FORMULA_STARTS) else text


def write_table(
    headings: Sequence[str], rows: Iterable[Sequence[Any]], right: Collection[int] = (), widths: Sequence[int] = ()
) -> None:
    """`right` holds the indexes of the columns that are aligned to the right. With `widths`, no row is held back."""
    cells = ([_cell(value) for value in row] for row in rows)
    first = [[styled(heading, "bold") for heading in headings], *islice(cells, 0 if widths else _MEASURED_ROWS)]
    widths = widths or [min(max(cell.width for cell in column), _MAX_PADDING) for column in zip(*first, strict=True)]
    for row in chain(first, cells):
        line = "  ".join([_padded(cell, widths[at], at in right) for at, cell in enumerate(row)])
        write_line(Drawn(line.rstrip(), 0))


def _cell(value: Any) -> Drawn:
    if isinstance(value, Drawn):
        return value
    text = "-" if value is None else printable(str(value))
    return Drawn(text, _width(text))


def _padded(cell: Drawn, width: int, right: bool) -> str:
    padding = " " * (width - cell.width)
    return padding + cell if right else cell + padding


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
