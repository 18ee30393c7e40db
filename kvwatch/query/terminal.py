"""Text for people. On a terminal it is coloured and fits the width; in a pipe or a file it stays plain and whole.

Text from logs passes through `printable` here, so that it cannot move the cursor.
"""

import os
import shutil
import sys
from typing import Final, NamedTuple, TextIO

from kvwatch.base.text import printable

_LEAST_COLUMNS: Final = 40
_EIGHTHS: Final = " ▏▎▍▌▋▊▉"
_STYLES: Final = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


class Styled(NamedTuple):
    """Text with a style, such as `bold` or `red`."""

    text: str
    style: str = ""


def columns_of(stream: TextIO) -> int | None:
    """The width of the terminal, or None if the stream is not one."""
    if not stream.isatty():
        return None
    columns = shutil.get_terminal_size().columns if stream is sys.stdout else os.get_terminal_size(2).columns or 80
    return max(columns, _LEAST_COLUMNS)


def draws_blocks() -> bool:
    return (sys.stdout.encoding or "").lower().startswith("utf")


def safe(text: str) -> str:
    """Without control characters, and without characters that standard output cannot encode."""
    text = printable(text)
    encoding = sys.stdout.encoding or "utf-8"
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


def coloured(text: str, style: str) -> str:
    if not text or not style or not sys.stdout.isatty():
        return text
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if is_plain else f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def width_of(text: str) -> int:
    """In cells of a terminal, of which a Chinese character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shortened(text: str, width: int, keep_end: bool = False) -> str:
    if width_of(text) <= width:
        return text
    kept = text[-width:] if keep_end else text[:width]
    while width_of(kept) >= width:
        kept = kept[1:] if keep_end else kept[:-1]
    mark = "…" if draws_blocks() else "~"
    return mark + kept if keep_end else kept + mark


def wrapped(text: str, width: int | None) -> list[str]:
    if width is None or width_of(text) <= width:
        return [text]
    from rich.console import Console
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(text).wrap(Console(), width, overflow="fold")]


def paragraph(text: str, style: str = "", lead: str | Styled = "") -> list[str]:
    """Lines ready to print. `lead` stands before the first, and the others are indented as far."""
    lead_text, lead_style = lead if isinstance(lead, Styled) else (lead, "")
    lead_text, columns = safe(lead_text), columns_of(sys.stdout)
    indent = width_of(lead_text)
    first, *rest = wrapped(safe(text), None if columns is None else max(columns - indent, _LEAST_COLUMNS // 4))
    return [
        coloured(lead_text, lead_style) + coloured(first, style),
        *(" " * indent + coloured(each, style) for each in rest),
    ]


def write_text(text: str = "", style: str = "", lead: str | Styled = "") -> None:
    sys.stdout.writelines(line + "\n" for line in paragraph(text, style, lead))


def tell(message: str) -> None:
    """A remark or a warning on standard error."""
    print(*wrapped(f"kvwatch: {printable(message)}", columns_of(sys.stderr)), sep="\n", file=sys.stderr)


def bar(share: float, cells: int) -> str:
    """Anything above zero is visible."""
    eighths = max(round(share * cells * 8), share > 0)
    if not draws_blocks():
        return "#" * -(-eighths // 8)
    return ("█" * (eighths // 8) + _EIGHTHS[eighths % 8]).rstrip()
