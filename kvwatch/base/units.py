"""Durations and sizes as people write them."""

import re
from typing import Final

from kvwatch.base.errors import UsageError

_QUANTITY: Final = re.compile(r"\s*(\d{1,15}(?:\.\d*)?|\.\d+)\s*([a-zµ]*)\s*", re.IGNORECASE)
_MICROSECONDS: Final = {
    "us": 1, "µs": 1, "ms": 10**3, "s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6, "d": 86_400 * 10**6,
}  # fmt: skip
_BYTES: Final = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}


def _quantity(text: str, units: dict[str, int]) -> int | None:
    found = _QUANTITY.fullmatch(text)
    if found is None:
        return None
    scale = units.get(found[2].lower(), 0 if float(found[1]) == 0 and not found[2] else None)
    return None if scale is None else round(float(found[1]) * scale)


def duration_us(option: str, text: str) -> int:
    value = _quantity(text, _MICROSECONDS)
    if value is None:
        raise UsageError(f"{option}: {text!r} is not a duration; write it like 500us, 5ms, 60s, 10m, 2h or 7d")
    return value


def size_bytes(option: str, text: str) -> int:
    value = _quantity(text, _BYTES)
    if value is None:
        raise UsageError(f"{option}: {text!r} is not a size; write it like 4096, 64KiB, 400MiB or 1GB")
    return value


def duration_text(value_us: int) -> str:
    """Such as `500us` or `2.5ms`, which `duration_us` reads again exactly."""
    unit = "s" if value_us >= 10**6 else "ms" if value_us >= 10**3 else "us"
    return f"{value_us / _MICROSECONDS[unit]:.6f}".rstrip("0").removesuffix(".") + unit
