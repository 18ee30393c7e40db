"""The kinds of option, and the options that nearly all commands share.

Each option is made once, and listed by every command that takes it.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from click import Choice, Context, IntRange, Option, Parameter
from click import Path as PathType

from kvwatch.base.text import LANGUAGES

MIN_MEMORY_BYTES: Final = 128 << 20

Given = dict[str, Any]  # a command's values, by the names of its parameters


class _Count(IntRange):
    """A whole number. It may be written 50.0, as templates that make configuration often do."""

    def convert(self, value: Any, param: Parameter | None, ctx: Context | None) -> Any:
        value = re.sub(r"\.0+\s*$", "", str(value))
        return super().convert(value, param, ctx)


def text(flags: str, metavar: str, meaning: str, default: str | None = None) -> Option:
    return Option(flags.split(), metavar=metavar, help=meaning, default=default, show_default=True)


def several(flags: str, metavar: str, meaning: str) -> Option:
    return Option(flags.split(), metavar=metavar, help=meaning, multiple=True)


def duration(flags: str, meaning: str, default: str | None = None) -> Option:
    return text(flags, "DURATION", meaning, default)


def size(flags: str, meaning: str, default: str | None = None) -> Option:
    return text(flags, "SIZE", meaning, default)


def number(flags: str, meaning: str, default: int | None, least: int, most: int | None = None) -> Option:
    within = _Count(least, most)
    return Option(flags.split(), type=within, metavar="N", help=meaning, default=default, show_default=True)


def path(flags: str, metavar: str, meaning: str, default: str | None = None) -> Option:
    kind = PathType(path_type=Path)
    return Option(flags.split(), type=kind, metavar=metavar, help=meaning, default=default, show_default=True)


def choice(flags: str, choices: Sequence[str], meaning: str, default: str) -> Option:
    return Option(flags.split(), type=Choice(choices), help=meaning, default=default, show_default=True)


def switch(flags: str, meaning: str, default: bool = False) -> Option:
    """`flags` may be a pair, `--on/--off`, and may end with the parameter's name."""
    return Option(flags.split(), is_flag=True, help=meaning, default=default, show_default=True)


SLOW: Final = duration("--slow", "A request is slow from this latency upward.", "5ms")
LANG: Final = choice("--lang", LANGUAGES, "The language of pages and verdicts.", "en")
