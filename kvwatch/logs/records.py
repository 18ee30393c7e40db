"""Where lines end and records begin, in a block."""

import re
from typing import Final

from mypy_extensions import i64

from kvwatch.base.stamps import RECORD_START, STAMP_CHARS
from kvwatch.fast.scan import find_byte

SOURCE_AT: Final = 33  # past the timestamp and the level
BAR: Final = 124
SPACE: Final = 32

_NEWLINE: Final = 10
_RECORD_START: Final = re.compile(RECORD_START.encode())


def end_of_line(data: bytes, start: i64) -> i64:
    end = find_byte(data, _NEWLINE, start, len(data))
    return i64(len(data)) if end < 0 else end


def starts_record(data: bytes, start: i64, end: i64) -> bool:
    return (
        start + SOURCE_AT < end
        and data[start + STAMP_CHARS + 1] == BAR
        and data[start + STAMP_CHARS + 5] == BAR
        and data[start + 10] == ord("T")
        and data[start + 19] == ord(".")
    )


def find_record(data: bytes, start: i64, end: i64) -> i64:
    """Where a record starts in the middle of a line, or -1: processes that share a file tear lines."""
    bar = find_byte(data, BAR, start, end)
    if bar < 0:
        return -1
    found = _RECORD_START.search(data, max(start, bar - STAMP_CHARS - 1), end)
    return -1 if found is None else found.start()


def tears_fields(text: str, data: bytes, start: i64, end: i64) -> bool:
    """Whether another record starts among an access record's fields, which have bars of their own."""
    return text.find(" | I | ", start, end) >= 0 and find_record(data, start, end) >= 0
