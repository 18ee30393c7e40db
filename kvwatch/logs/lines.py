"""Where lines end and records begin, in a block of text."""

import re
from typing import Final

from mypy_extensions import i64

from kvwatch.logs.stamps import RECORD_START, STAMP_CHARS

SOURCE_AT: Final = 33  # past the timestamp and the level
WRITER: Final = re.compile(r" ([^|\n]{0,253}) \| (\d{1,10}):(\d{1,19}) ", re.ASCII)  # pod, pid and thread

_RECORD_START: Final = re.compile(RECORD_START, re.ASCII)


def end_of_line(text: str, start: i64, size: i64) -> i64:
    end: i64 = text.find("\n", start)
    return size if end < 0 else end


def starts_record(text: str, start: i64, end: i64) -> bool:
    return (
        start + SOURCE_AT < end
        and ord(text[start + STAMP_CHARS + 1]) == ord("|")
        and ord(text[start + STAMP_CHARS + 5]) == ord("|")
        and ord(text[start + 10]) == ord("T")
        and ord(text[start + 19]) == ord(".")
    )


def find_record(text: str, start: i64, end: i64) -> i64:
    """Where a record starts in the middle of a line, or -1: processes that share a file tear lines."""
    bar: i64 = text.find("|", start, end)
    if bar < 0:
        return -1
    found = _RECORD_START.search(text, max(start, bar - STAMP_CHARS - 1), end)
    return -1 if found is None else found.start()
