"""The kinds of option, and the options that nearly all commands share.

Each option is made once, and listed by every command that takes it.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from click import Choice, Context, IntRange, Option, Parameter
from click import Path as PathType
from click.types import StringParamType

from kvwatch.base.text import LANGUAGES
from kvwatch.base.units import duration_us
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.stats.dimensions import op_name
from kvwatch.stats.objectives import Objective, parse_objectives

MIN_MEMORY_BYTES: Final = 128 << 20

Given = dict[str, Any]  # a command's values, by the names of its parameters


class _Count(IntRange):
    """A whole number. It may be written 50.0, as templates that make configuration often do."""

    def convert(self, value: Any, param: Parameter | None, ctx: Context | None) -> Any:
        value = re.sub(r"\.0+\s*$", "", str(value))
        return super().convert(value, param, ctx)


class _CommaList(StringParamType):
    """In the environment, its values are separated by commas, because a value may hold spaces."""

    envvar_list_splitter = ","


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


SLOW: Final = duration("--slow", "A request is slow from this latency upward.", "5ms")  # SHIM
SLOW_LIMITS: Final = Option(
    ["--slow"], type=_CommaList(), multiple=True, metavar="[OP=]DURATION",
    help="A request is slow from this latency upward. Repeat it for single ops: --slow 5ms --slow msetnx=30ms. "
    "Default: 5ms, but 20ms for batch calls and 200ms for device copies.",
)  # fmt: skip
SLO: Final = Option(
    ["--slo"], type=_CommaList(), multiple=True, metavar="OBJECTIVE",
    help="An objective, such as 'get:p99<2ms': 99 % of Gets succeed in under 2 ms. Repeatable.",
)  # fmt: skip
LANG: Final = choice("--lang", LANGUAGES, "The language of pages and verdicts.", "en")


def slow_limits(given: Given) -> SlowLimits:
    """From `SLOW_LIMITS`. Of two values for the same op, the later one holds."""
    bare_us, by_op = None, {}
    for typed in given["slow"]:
        for part in re.split(r"\s*,\s*|\s+(?=[\d.]|\w+=)", re.sub(r"\s*=\s*", "=", typed.strip())):
            op, equals, limit = part.rpartition("=")
            if equals:
                by_op[op_name("--slow", op)] = duration_us("--slow", limit)
            else:
                bare_us = duration_us("--slow", limit)
    return SlowLimits(bare_us, by_op)


def objectives(given: Given) -> tuple[Objective, ...]:
    """From `SLO`."""
    return parse_objectives(given["slo"])
