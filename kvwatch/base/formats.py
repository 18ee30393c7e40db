"""Numbers and times as people read them, in terminals, pages and sentences. A dash stands for an unknown value."""

import math
from typing import Final

from kvwatch.base.stamps import SECOND_US, format_stamp, without_zone

_UNKNOWN: Final = "-"


def ms(took_us: float | None, signed: bool = False) -> str:
    """To the microsecond, so that columns line up and can be checked against the logs."""
    return _UNKNOWN if took_us is None else format(took_us / 1000, "+z.3f" if signed else ".3f")


def brief_ms(took_us: float) -> str:
    value = took_us / 1000
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def span(took_us: float) -> str:
    """In the unit that suits it."""
    for unit, unit_us, least in (("d", 86_400e6, 2), ("h", 3600e6, 2), ("min", 60e6, 2), ("s", 1e6, 1)):
        if abs(took_us) >= least * unit_us:
            return f"{took_us / unit_us:.1f}".removesuffix(".0") + f" {unit}"
    return f"{brief_ms(took_us)} ms"


def clock_offset(offset_us: int) -> str:
    """A time zone's part is set apart: `+8h00m -0.002s`."""
    rest_us = without_zone(offset_us)
    hours, minutes = divmod(abs(offset_us - rest_us) // (60 * SECOND_US), 60)
    zone = f"{'+' if offset_us > 0 else '-'}{hours}h{minutes:02}m " if hours or minutes else ""
    return f"{zone}{rest_us / SECOND_US:+z.3f}s"


def number(count: int) -> str:
    return f"{count:,}"


def rate(per_s: float | None) -> str:
    return _UNKNOWN if per_s is None else f"{per_s:.1f}"


def percent(ratio: float | None, digits: int | None = None, signed: bool = False) -> str:
    """Unless `digits` are given, a part is never rounded to nothing or to the whole."""
    if ratio is None:
        return _UNKNOWN
    if digits is None:
        if 0 < ratio < 0.0001:
            return "<0.01%"
        if 0.999 < ratio < 1:
            return ">99.9%"
        digits = 0 if ratio in (0, 1) else 2 if ratio < 0.01 else 1
    return format(ratio, f"{'+' if signed else ''}z.{digits}%")


def at_most(ratio: float) -> str:
    """A bound, so it is rounded up."""
    return f"{math.ceil(ratio * 10_000) / 100:g}%"


def size(size_bytes: float | None, gap: str = "") -> str:
    """Such as `512B` or `1.5MiB`: one word, which an option takes again. Pages put a `gap` before the unit."""
    if size_bytes is None:
        return _UNKNOWN
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >= 1 << power:
            return f"{size_bytes / (1 << power):.1f}".removesuffix(".0") + gap + unit
    return f"{size_bytes:.0f}{gap}B"


def moment(at_us: int) -> str:
    return format_stamp(at_us)[:19].replace("T", " ")


def time_of_day(at_us: int, with_ms: bool = True) -> str:
    return format_stamp(at_us)[11 : 23 if with_ms else 19]


def time_range(first_us: int, last_us: int) -> str:
    first, last = moment(first_us), moment(last_us)
    if first == last:
        return first
    return f"{first} \N{EN DASH} {last[11:] if first[:10] == last[:10] else last}"
