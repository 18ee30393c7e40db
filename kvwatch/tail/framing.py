"""Finds where whole records end, in bytes that were read from a growing file and so may stop anywhere."""

from typing import Final, NamedTuple

from kvwatch.logs.records import last_record_line, may_go_on

_HOLE: Final = bytes(16)  # fewer NULs are junk inside a line


class Cut(NamedTuple):
    """Three places at which the bytes can be cut, from the safest to the furthest."""

    certain: int  # the records before it are whole, because another one has begun
    likely: int  # nothing suggests that more lines belong to the record before it
    lines: int  # the lines before it are whole


def cut(data: bytes) -> Cut:
    lines = data.rfind(b"\n") + 1
    start = last_record_line(data)
    if start in (-1, lines):  # no record at all, or the unfinished line begins a new one
        return Cut(lines, lines, lines)
    return Cut(start, start if may_go_on(data[start : lines - 1].decode("latin-1")) else lines, lines)


def find_hole(data: bytes) -> int:
    """Where a run of NULs begins, or -1. A crash, or truncation under a writer, leaves such holes in a file."""
    first = data.find(0)
    return first if first < 0 else data.find(_HOLE, first)
