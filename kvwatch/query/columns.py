"""Tables. One that is too wide for the terminal is made to fit; one that goes to a pipe or a file stays whole."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Final, NamedTuple

from kvwatch.query.terminal import Styled, coloured, columns_of, paragraph, safe, shortened, width_of

_MEASURED_ROWS: Final = 1000  # a longer table is streamed, at the widths of these
_MAX_PADDING: Final = 100
_GAP: Final = "  "
_LAST_RESORT_WIDTH: Final = 6
_LEAST_NAME_WIDTH: Final = 3
_BETWEEN_PODS: Final = re.compile(r"(<->|\?,)")


class Column(NamedTuple):
    """A column, and how it gives way when the terminal is too narrow.

    First every cell is put through `brief`. Then columns are hidden, from the highest `spare` down, until the rest
    would fit at their `least` widths. Then the widest of those are cut. Numbers have no `least`, and are never cut.
    """

    heading: str
    right: bool = False
    spare: int = 0  # 0 is never hidden
    least: int | None = None
    keep_end: bool = False  # whether a cut takes the start, as suits a path or a pod's name
    brief: Callable[[str], str] | None = None
    expected: int = 0  # its width in a table that prints rows as they come


def number(heading: str, spare: int = 0, expected: int = 0) -> Column:
    return Column(heading, right=True, spare=spare, expected=expected)


def name(heading: str, spare: int = 0, expected: int = 0) -> Column:
    """For pods and files, whose names differ at their end."""
    return Column(heading, spare=spare, least=12, keep_end=True, expected=expected)


def pods(heading: str, spare: int = 0, expected: int = 0) -> Column:
    """For one pod or a few, such as the ends of a link."""
    return name(heading, spare, expected)._replace(least=17)


def moment(heading: str, spare: int = 0, expected: int = 0) -> Column:
    """For a date and time, of which a narrow table shows only the time."""
    return Column(heading, spare=spare, brief=lambda text: text.rpartition("T")[2], expected=expected)


def write_table(columns: Sequence[Column], rows: Iterable[Sequence[Any]], streamed: bool = False) -> None:
    """With `streamed`, no row is held back, and the columns have their expected widths."""
    sys.stdout.writelines(line + "\n" for line in table_lines(columns, rows, streamed))


def table_lines(
    columns: Sequence[Column], rows: Iterable[Sequence[Any]], streamed: bool = False, note_hidden: bool = True
) -> Iterator[str]:
    room = columns_of(sys.stdout)
    cells: Iterator[list[Styled]] = ([_cell(value) for value in row] for row in rows)
    headings = [Styled(safe(column.heading), "bold") for column in columns]
    # The T lets a column of times shrink as its real cells will, to the 15 characters after it.
    stand_in = [Styled("T".rjust(column.expected - 15).ljust(column.expected)) for column in columns]
    first, expected = ([], [stand_in]) if streamed else (list(islice(cells, _MEASURED_ROWS)), [])
    widths = _widths([headings, *first, *expected])
    if room is None:
        widths = {at: min(width, _MAX_PADDING) for at, width in widths.items()}
    elif _total(widths) > room:
        first, expected = ([_briefer(row, columns) for row in each] for each in (first, expected))
        cells = (_briefer(row, columns) for row in cells)
        widths = _fitted(columns, _widths([headings, *first, *expected]), room)
    for row in chain([headings], first, cells):
        yield _line(row, columns, widths, room)
    hidden = [column.heading for at, column in enumerate(columns) if at not in widths and column.heading]
    if hidden and note_hidden:
        yield from paragraph(f"Not shown: {', '.join(hidden)}. Widen the terminal, or pipe to less -S.", "dim")


def _cell(value: Any) -> Styled:
    if isinstance(value, Styled):
        return Styled(safe(value.text), value.style)
    return Styled("-" if value is None else safe(str(value)))


def _briefer(row: list[Styled], columns: Sequence[Column]) -> list[Styled]:
    return [
        cell._replace(text=column.brief(cell.text)) if column.brief else cell
        for cell, column in zip(row, columns, strict=True)
    ]


def _widths(rows: list[list[Styled]]) -> dict[int, int]:
    return {at: max(width_of(cell.text) for cell in column) for at, column in enumerate(zip(*rows, strict=True))}


def _total(widths: dict[int, int]) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1)


def _fitted(columns: Sequence[Column], widths: dict[int, int], room: int) -> dict[int, int]:
    """The widths of the columns that are shown, by their index."""
    least = {at: min(width, columns[at].least or width) for at, width in widths.items() if width}
    for at in sorted((at for at in least if columns[at].spare), key=lambda at: (-columns[at].spare, -at)):
        if _total(least) > room:
            del least[at]
    if _total(least) > room:
        least = {at: min(width, _LAST_RESORT_WIDTH) if columns[at].least else width for at, width in least.items()}
    while _total(least) > room and len(least) > 1:
        least.popitem()
    fitted = dict(least)
    while _total(fitted) < room and (short := [at for at in fitted if fitted[at] < widths[at]]):
        fitted[min(short, key=fitted.__getitem__)] += 1
    return fitted


def _cut(text: str, width: int, column: Column) -> str:
    """In a list of pods, each name is cut by itself, so that none disappears."""
    parts = _BETWEEN_PODS.split(text) if column.keep_end and width_of(text) > width else [text]
    names, room = parts[::2], width - len("".join(parts[1::2]))
    if room < _LEAST_NAME_WIDTH * len(names):
        return shortened(text, width, column.keep_end)
    for left, at in enumerate(sorted(range(len(names)), key=lambda at: width_of(names[at]))):
        parts[2 * at] = shortened(names[at], room // (len(names) - left), column.keep_end)
        room -= width_of(parts[2 * at])
    return "".join(parts)


def _line(row: list[Styled], columns: Sequence[Column], widths: dict[int, int], room: int | None) -> str:
    parts = []
    for at, width in widths.items():
        column, (text, style) = columns[at], row[at]
        if room is not None and column.least is not None and width:
            text = _cut(text, width, column)
        padding = " " * (width - width_of(text))
        parts.append(padding + coloured(text, style) if column.right else coloured(text, style) + padding)
    return _GAP.join(parts).rstrip()
