"""Numbers and times as pages print them."""

import math

from kvwatch.base.stamps import format_stamp


def ms(took_us: float) -> str:
    """To the microsecond, so that columns line up and can be checked against the logs."""
    return f"{took_us / 1000:.3f}"


def brief_ms(took_us: float) -> str:
    value = took_us / 1000
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def span(took_us: float) -> str:
    """In the unit that suits it."""
    for unit, unit_us, least in (("d", 86_400e6, 2), ("h", 3600e6, 2), ("min", 60e6, 2), ("s", 1e6, 1)):
        if abs(took_us) >= least * unit_us:
            return f"{took_us / unit_us:.1f}".removesuffix(".0") + f" {unit}"
    return f"{brief_ms(took_us)} ms"


def count(number: int) -> str:
    return f"{number:,}"


def percent(ratio: float) -> str:
    """Never rounds a part to nothing or to the whole."""
    if 0 < ratio < 0.0001:
        return "<0.01%"
    if 0.999 < ratio < 1:
        return ">99.9%"
    digits = 0 if ratio in (0, 1) else 2 if ratio < 0.01 else 1
    return f"{100 * ratio:.{digits}f}%"


def at_most(ratio: float) -> str:
    """A bound, so it is rounded up."""
    return f"{math.ceil(ratio * 10_000) / 100:g}%"


def size(size_bytes: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >= 1 << power:
            return f"{size_bytes / (1 << power):.1f}".removesuffix(".0") + f" {unit}"
    return f"{size_bytes:.0f} B"


def moment(at_us: int) -> str:
    return format_stamp(at_us)[:19].replace("T", " ")


def time_of_day(at_us: int) -> str:
    return format_stamp(at_us)[11:23]


def time_range(first_us: int, last_us: int) -> str:
    first, last = moment(first_us), moment(last_us)
    if first == last:
        return first
    return f"{first} \N{EN DASH} {last[11:] if first[:10] == last[:10] else last}"
