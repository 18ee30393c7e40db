"""The options that select requests, and their way into a `Selection`."""

import math
from collections.abc import Callable, Sequence
from typing import Final

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_us, size_bytes
from kvwatch.cli import options, reading
from kvwatch.offline.times import parse_moment
from kvwatch.query.selection import Bounds, Selection
from kvwatch.stats import dimensions

FILTERS: Final = (
    *reading.TIME_RANGE,
    options.text("--at", "TIME", "Requests in flight at this moment."),
    *(options.several(each.flags, each.metavar, each.help) for each in dimensions.FILTERS.values()),
    options.duration("--min-duration", "Requests that took at least this long."),
    options.duration("--max-duration", "Requests that took at most this long."),
    options.size("--min-size", "Requests of at least this size."),
    options.size("--max-size", "Requests of at most this size."),
)


def selection_from(given: options.Given) -> Selection:
    """All filters but --since and --until, which the source applies itself."""
    wanted = {
        name: [each.parse(f"--{name}", typed) for typed in split(given[name])]
        for name, each in dimensions.FILTERS.items()
    }
    return Selection(
        {name: values for name, values in wanted.items() if values},
        _bounds("duration", given, duration_us),
        _bounds("size", given, size_bytes),
        parse_moment("--at", given["at"], reading.time_zones(given)) if given["at"] else None,
    )


def split(typed: Sequence[str]) -> list[str]:
    """The values of a repeatable option, each of which may be a list with commas."""
    return [part.strip() for each in typed for part in each.split(",") if part.strip()]


def _bounds(name: str, given: options.Given, parse: Callable[[str, str], int]) -> Bounds | None:
    least, most = given[f"min_{name}"], given[f"max_{name}"]
    if not least and not most:
        return None
    low, high = parse(f"--min-{name}", least) if least else 0, parse(f"--max-{name}", most) if most else math.inf
    if low > high:
        raise UsageError(f"--min-{name} {least} is above --max-{name} {most}")
    return low, high
