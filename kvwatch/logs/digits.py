"""Whole numbers in log text."""

from typing import Final

from mypy_extensions import i64

from kvwatch.logs.build import COMPILED

_ZERO: Final = 48
_MAX_DIGITS: Final = 18


def whole_number(text: str, start: i64, end: i64) -> int:
    """Negative unless `text[start:end]` is ASCII digits. Compiled, a loop is several times quicker than `int`."""
    if not COMPILED or end - start > _MAX_DIGITS:
        digits = text[start:end]
        return int(digits) if digits.isdecimal() else -1
    value: i64 = 0
    for at in range(start, end):
        digit: i64 = ord(text[at]) - _ZERO
        if digit < 0 or digit > 9:
            return -1
        value = value * 10 + digit
    return int(value) if end > start else -1
