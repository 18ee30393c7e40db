"""The kinds of option, and the options that nearly all commands share.

Each option is made once, and listed by every command that takes it.
"""

import re
from collections.abc import Callable, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import Any, Final

from click import Choice, Context, IntRange, Option, Parameter
from click import Path as PathType
from click.types import StringParamType

from kvwatch.base.errors import UsageError
from kvwatch.base.text import LANGUAGES
from kvwatch.base.units import duration_us
from kvwatch.cli.config import given_twice
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.offline.times import parse_zone
from kvwatch.stats.dimensions import op_name
from kvwatch.stats.objectives import Objective, parse_objectives

LEAST_MEMORY: Final = "128MiB"

Given = dict[str, Any]  # a command's values, by the names of its parameters


class _Count(IntRange):
    """A whole number. It may be written 50.0, as templates that make configuration often do."""

    def convert(self, value: Any, param: Parameter | None, ctx: Context | None) -> Any:
        value = re.sub(r"\.0+\s*$", "", str(value))
        return super().convert(value, param, ctx)


class _Path(PathType):
    """An empty one is refused: it usually comes from a variable that was not set, and would mean this directory."""

    envvar_list_splitter = "\0"  # a variable names one path, whatever it holds

    def convert(self, value: Any, param: Parameter | None, ctx: Context | None) -> Any:
        if value == "":
            self.fail("it is empty", param, ctx)
        return super().convert(value, param, ctx)


class _CommaList(StringParamType):
    """In the environment, its values are separated by commas, because a value may hold spaces."""

    envvar_list_splitter = ","


def text(flags: str, metavar: str, meaning: str, default: str | None = None) -> Option:
    return Option(flags.split(), metavar=metavar, help=meaning, default=default, show_default=True)


def several(flags: str, metavar: str, meaning: str) -> Option:
    return Option(flags.split(), metavar=metavar, help=meaning, multiple=True)


def comma_list(flags: str, metavar: str, meaning: str) -> Option:
    """Like `several`, for values that may hold spaces."""
    return Option(flags.split(), type=_CommaList(), metavar=metavar, help=meaning, multiple=True)


def duration(flags: str, meaning: str, default: str | None = None) -> Option:
    return text(flags, "DURATION", meaning, default)


def size(flags: str, meaning: str, default: str | None = None) -> Option:
    return text(flags, "SIZE", meaning, default)


def number(flags: str, meaning: str, default: int | None, least: int, most: int | None = None) -> Option:
    within = _Count(least, most)
    return Option(flags.split(), type=within, metavar="N", help=meaning, default=default, show_default=True)


def limit(default: int | None = None) -> Option:
    return number("--limit -n", "Print no more than this many.", default, 1)


def path(flags: str, metavar: str, meaning: str, default: str | None = None) -> Option:
    kind = _Path(path_type=Path)
    return Option(flags.split(), type=kind, metavar=metavar, help=meaning, default=default, show_default=True)


def paths(flags: str, metavar: str, meaning: str) -> Option:
    return Option(flags.split(), type=_Path(path_type=Path), metavar=metavar, help=meaning, multiple=True)


def choice(flags: str, choices: Sequence[str], meaning: str, default: str | None) -> Option:
    return Option(flags.split(), type=Choice(choices), help=meaning, default=default, show_default=True)


def switch(flags: str, meaning: str, default: bool = False) -> Option:
    """`flags` may be a pair, `--on/--off`, and may end with the parameter's name."""
    return Option(flags.split(), is_flag=True, help=meaning, default=default, show_default=True)


SLOW_LIMITS: Final = comma_list(
    "--slow",
    "[OP=]DURATION",
    "A request is slow from this latency upward. Repeat it for single ops: --slow 5ms --slow msetnx=30ms. "
    "Default: 5ms, but 20ms for batch calls, such as a Get of 8 keys or more, and 200ms for device copies.",
)
SLO: Final = comma_list(
    "--slo", "OBJECTIVE", "An objective, such as 'get:p99<2ms': 99 % of Gets succeed in under 2 ms. Repeatable."
)
LOG_TIMEZONE: Final = text(
    "--log-timezone", "ZONE", "The zone of the logs, such as +08:00 or Asia/Shanghai. Default: local."
)
LANG: Final = choice("--lang", LANGUAGES, "The language of pages and verdicts.", "en")


def at_least(option: str, typed: str, least: str, parse: Callable[[str, str], int]) -> int:
    value = parse(option, typed)
    if value < parse(option, least):
        raise UsageError(f"{option}: {typed} is too small; the least is {least}")
    return value


def slow_limits(given: Given) -> SlowLimits:
    """From `SLOW_LIMITS`."""
    by_op: dict[str, int] = {}
    for typed in given["slow"]:
        for part in re.split(r"\s*,\s*|\s+(?=[\d.]|\w+=)", re.sub(r"\s*=\s*", "=", typed.strip())):
            op, equals, least = part.rpartition("=")
            name, least_us = op_name("--slow", op) if equals else "", duration_us("--slow", least)
            if by_op.get(name, least_us) != least_us:
                given_twice(f"--slow {name}".strip())
            by_op[name] = least_us
    return SlowLimits(by_op.pop("", None), by_op)


def given_slow_limits(given: Given) -> SlowLimits | None:
    """For a store. Without --slow, each request is as slow as its daemon judged it."""
    return slow_limits(given) if given["slow"] else None


def log_zone(given: Given) -> tzinfo | None:
    """From `LOG_TIMEZONE`. None stands for the local zone."""
    typed = given["log_timezone"]
    try:
        return parse_zone(typed) if typed else None
    except ValueError:
        raise UsageError(
            f"--log-timezone: {typed!r} is not a zone; write it like +08:00, UTC or Asia/Shanghai"
        ) from None


def objectives(given: Given) -> tuple[Objective, ...]:
    """From `SLO`."""
    return parse_objectives(given["slo"])
