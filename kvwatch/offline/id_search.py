"""Searches plain logs for the bytes of a trace id, and chooses the parts that `show` must parse.

Those are the seconds around the trace, and the rest of its worker's access log, where a long neighbour ends. The first
lines of each process name it. The tail of each file shows how the clocks differ, which the calls during a stall do not.
A file that is compressed, or not in order of time, is parsed whole.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US, STAMP_CHARS, parse_stamp
from kvwatch.logs.records import starts_record
from kvwatch.offline.archives import is_plain_text
from kvwatch.offline.chunks import HEAD_BYTES
from kvwatch.offline.inputs import RANGE_BYTES, Input

WORTH_SEARCHING_BYTES: Final = 16 << 20
STEP_BYTES: Final = 128 << 10
_MARGIN_US: Final = SECOND_US
_MIN_ID_BYTES: Final = 6  # a shorter text is found everywhere
_PROCESS: Final = re.compile(rb"\| [^|\n]* \| \d+:")
_HANDLER_TOOK: Final = rb"[^|\n]{0,128}\|[^|\n]*\| -?\d+ \| DS_\w*POSIX_\w+ \| (\d{1,15}) \|"  # after the id
_WORKER_RECORD: Final = re.compile(rb"\| ([^|\n]*) \| \d+:\d+ \|[^\n]*\| DS_\w*POSIX_")


class Excerpt(NamedTuple):
    """Inputs that hold every line with the id, and every line from `since_us` to `until_us` on its own clock."""

    inputs: list[Input]
    since_us: int
    until_us: int


class _Searched(NamedTuple):
    """One input. A mark is the offset and the time of a record at which it can be cut."""

    given: Input
    marks: list[tuple[int, int]]  # none if it must be parsed whole
    hits_us: list[int]  # when lines with the id were written, and when its handlers began
    wanted: set[int]  # the offsets of the blocks with the id, and of those in which a process may have started
    workers: set[bytes]  # the pods of some of its access records, if they are a worker's


def excerpt_around(inputs: list[Input], id_prefix: str) -> Excerpt | None:
    """None if a search cannot help."""
    needle = id_prefix.encode("utf-8", "surrogateescape")
    is_small = sum(each.size_bytes for each in inputs) < WORTH_SEARCHING_BYTES
    if is_small or len(needle) < _MIN_ID_BYTES or any(each.is_pipe for each in inputs):
        return None
    searched = [_search(each, needle) for each in inputs]
    if not (times_us := [at_us for each in searched for at_us in each.hits_us]):
        return None
    since_us, until_us = min(times_us) - _MARGIN_US, max(times_us) + _MARGIN_US
    # A file that is parsed whole may show a visit to any worker.
    is_known = all(each.marks or _lacks(each.given, needle) for each in searched)
    visited = {pod for each in searched if each.hits_us or not is_known for pod in each.workers}
    parts = (_parts(each, since_us, until_us, not each.workers.isdisjoint(visited)) for each in searched)
    return Excerpt([part for some in parts for part in some], since_us, until_us)


def _search(given: Input, needle: bytes) -> _Searched:
    searched = _Searched(given, [], [], set(), set())
    marks, processes = searched.marks, set()
    with suppress(OSError, ValueError):  # the first pass says what is wrong with the file
        for offset, block in _blocks(given):
            marks.append((offset, _time_at(block, 0)))
            head = block[: 4 * HEAD_BYTES]
            if (process := _PROCESS.search(head)) and process[0] not in processes:
                processes.add(process[0])
                searched.wanted.update(mark[0] for mark in marks[-2:])
            if b"POSIX_" in head:
                searched.workers.update(_WORKER_RECORD.findall(head))
            if (found := block.find(needle)) >= 0:
                searched.wanted.add(offset)
                searched.hits_us.extend(_time_at(block, at) for at in (found, block.rfind(needle)))
                handlers = re.finditer(re.escape(needle) + _HANDLER_TOOK, block)
                searched.hits_us.extend(_time_at(block, each.start()) - int(each[1]) for each in handlers)
        if all(earlier[1] <= later[1] for earlier, later in pairwise(marks)):
            return searched
    return searched._replace(marks=[])


def _lacks(given: Input, needle: bytes) -> bool:
    """Whether it is plain text without the id, as kv_resource.log is. False if that is not certain."""
    with suppress(OSError), open(given.path, "rb") as file:
        if given.size_bytes <= 2 * RANGE_BYTES and is_plain_text(file.read(HEAD_BYTES)):
            file.seek(given.start)
            return needle not in file.read(given.size_bytes)
    return not given.size_bytes


def _blocks(given: Input) -> Iterator[tuple[int, bytes]]:
    """Each begins with a record. Raises ValueError if the input is not a plain log, or a record fills a block."""
    offset, end = given.start, given.start + given.size_bytes
    with open(given.path, "rb", buffering=0) as file:
        while offset < end:
            file.seek(offset)
            block = file.read(min(STEP_BYTES, end - offset))
            if not starts_record(block, 0, len(block)) or not is_plain_text(block[:HEAD_BYTES]):
                raise ValueError(given.path)
            is_last = offset + len(block) >= end
            size = len(block) if is_last else _record_at(block, block.rfind(b"\n"))
            if not size:
                raise ValueError(given.path)
            yield offset, block[:size]
            offset += size


def _record_at(block: bytes, at: int) -> int:
    """Where the record begins that this byte belongs to."""
    start = block.rfind(b"\n", 0, max(0, at)) + 1
    while not starts_record(block, start, len(block)):
        start = block.rfind(b"\n", 0, start - 1) + 1
    return start


def _time_at(block: bytes, at: int) -> int:
    start = _record_at(block, at)
    return parse_stamp(block[start : start + STAMP_CHARS].decode())


def _parts(searched: _Searched, since_us: int, until_us: int, to_its_end: bool) -> Iterator[Input]:
    """Runs of the blocks that are wanted."""
    given, marks = searched.given, searched.marks
    if len(marks) < 2:
        yield given
        return
    wanted = searched.wanted | {offset for offset, _ in marks[-2:] if given.end is None}
    run_start = given.start
    for (offset, at_us), (next_offset, next_us) in pairwise([*marks[1:], (given.start + given.size_bytes, until_us)]):
        if not (offset in wanted or (next_us >= since_us and (to_its_end or at_us <= until_us))):
            if run_start < offset:
                yield Input(given.path, offset - run_start, run_start, offset)
            run_start = next_offset
    if size_bytes := given.start + given.size_bytes - run_start:
        yield Input(given.path, size_bytes, run_start, given.end)
