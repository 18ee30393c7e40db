"""Turns PATHs into inputs that can be read side by side: whole files, pipes, and ranges of large plain files."""

import glob
import os
import stat
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from kvwatch.base.errors import KvwatchError
from kvwatch.offline.archives import is_plain_text
from kvwatch.offline.chunks import HEAD_BYTES
from kvwatch.offline.exports import SAMPLE_BYTES, is_export
from kvwatch.offline.statuses import calm_place
from kvwatch.tail.discovery import Inode, Walk

STANDARD_INPUT: Final = "-"
MAX_FILES: Final = 100_000
RANGE_BYTES: Final = 16 << 20
_CUT_SEARCH_BYTES: Final = 64 << 10


class Input(NamedTuple):
    """One task of the first pass: a pipe, or the bytes of a file from `start` to `end` (None for its end).

    A pipe has size 0. If there is a `problem`, it says why nothing can be read.
    """

    path: str
    size_bytes: int = 0
    start: int = 0
    end: int | None = None
    is_pipe: bool = False
    problem: str = ""


def find_inputs(paths: Sequence[str]) -> list[Input]:
    """A file that is reached by two names is read once."""
    inputs: list[Input] = []
    walk = Walk(max_directories=MAX_FILES)
    seen: set[Inode] = set()
    for given in dict.fromkeys(map(os.fspath, paths)):
        if given == STANDARD_INPUT:
            inputs.append(Input(given, is_pipe=True))
            continue
        for path, status in _files(given, walk):
            if (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))
                inputs += _inputs_of(path, status)
            if len(seen) > MAX_FILES:
                break
        if len(seen) > MAX_FILES or walk.over_limit:
            raise KvwatchError(f"{given}: more than {MAX_FILES:,} files or directories; name the log directories")
    problems = sorted((walk.unreadable | walk.vanished).items())
    return inputs + [Input(path, problem=unreadable(path, error)) for path, error in problems]


def _files(given: str, walk: Walk) -> Iterator[tuple[str, os.stat_result]]:
    """A pipe is read only if it is named: one that merely lies in a directory would block for ever."""
    for path in _matches(given, walk):
        try:
            status = os.stat(path)
        except OSError as error:
            walk.unreadable[path] = error
            continue
        if stat.S_ISDIR(status.st_mode):
            yield from walk.files(path)
        elif stat.S_ISREG(status.st_mode) or (stat.S_ISFIFO(status.st_mode) and not glob.has_magic(given)):
            yield path, status


def _matches(given: str, walk: Walk) -> list[str]:
    pattern = os.path.expanduser(given)
    for path in (given, pattern):
        if os.path.lexists(path):
            return [path]
    denied = len(walk.unreadable)
    matches = walk.expand(pattern) if pattern else []
    if not matches and len(walk.unreadable) == denied and not walk.over_limit:
        reason = "no file matches" if glob.has_magic(pattern) else "no such file or directory"
        raise KvwatchError(f"{given}: {reason}")
    return matches


def _inputs_of(path: str, status: os.stat_result) -> list[Input]:
    try:
        return [Input(path, is_pipe=True)] if stat.S_ISFIFO(status.st_mode) else _ranges(path, status.st_size)
    except OSError as error:
        return [Input(path, problem=unreadable(path, error))]


def unreadable(path: str, error: OSError) -> str:
    reason = f"cannot be read: {error.strerror or error}"
    if isinstance(error, PermissionError):
        while path and not os.path.exists(path):
            path = os.path.dirname(path)
        return f"{reason}; run as uid {os.stat(path or '.').st_uid} or root"
    return reason


def _ranges(path: str, size_bytes: int) -> list[Input]:
    """Cuts a large plain file at the starts of records, so that several processes can read it."""
    cuts = [0]
    if size_bytes > RANGE_BYTES:
        with open(path, "rb") as file:
            head = file.read(SAMPLE_BYTES)
            plain = is_plain_text(head[:HEAD_BYTES]) and not is_export(head)
            for near in range(RANGE_BYTES, size_bytes if plain else 0, RANGE_BYTES):
                file.seek(near)
                place = calm_place(file.read(min(_CUT_SEARCH_BYTES, RANGE_BYTES)))
                if place >= 0:
                    cuts.append(near + place)
    ends: list[int | None] = [*cuts[1:], None]
    return [Input(path, (end or size_bytes) - start, start, end) for start, end in zip(cuts, ends, strict=True)]
