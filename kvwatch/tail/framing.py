"""Finds where whole records end in bytes that may stop anywhere."""

import re
from typing import Final, NamedTuple

from kvwatch.base.stamps import RECORD_START, STAMP_CHARS
from kvwatch.logs.parser import MULTI_LINE_STATUS

MAX_RECORD_BYTES: Final = 1 << 20  # an access record with 1,024 keys of 255 bytes takes a quarter of it
_HOLE: Final = bytes(16)  # fewer NULs are junk inside a line
_RECORD_START: Final = re.compile(RECORD_START.encode())
_STATUS: Final = MULTI_LINE_STATUS.encode()
_ACCESS: Final = b" | access_recorder."
_STATUS_END: Final = b"\ntraceId "


class Cut(NamedTuple):
    certain: int  # up to here, another record has begun
    likely: int  # up to here, nothing suggests that more lines follow
    lines: int  # up to here, lines are whole


def cut(data: bytes) -> Cut:
    lines = data.rfind(b"\n") + 1
    start = lines
    while not _RECORD_START.match(data, start):
        if start == 0:
            return Cut(lines, lines, lines)  # lines of no record
        start = data.rfind(b"\n", 0, start - 1) + 1
    if start == lines:
        return Cut(lines, lines, lines)
    return Cut(start, start if _may_go_on(data[start : lines - 1]) else lines, lines)


def _may_go_on(record: bytes) -> bool:
    if _STATUS in record and _ACCESS in record:  # every miss: not worth holding its stream up for
        return record.count(_STATUS) > record.count(_STATUS_END)
    return _STATUS in record or record[STAMP_CHARS + 3] != ord("I") or b"\n" in record


def find_hole(data: bytes) -> int:
    """Where a run of NULs begins, or -1."""
    first = data.find(0)
    return first if first < 0 else data.find(_HOLE, first)
