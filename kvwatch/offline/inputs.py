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
    seen: set[tuple[int, int]] = set()
    for given in dict.fromkeys(map(os.fspath, paths)):
        if given == STANDARD_INPUT:
            inputs.append(Input(given, is_pipe=True))
            continue
        for path in _matches(given):
            for found in _walk(path, seen):
                inputs.append(found)
                if len(inputs) > MAX_FILES:
                    raise KvwatchError(f"{given}: more than {MAX_FILES:,} files; name the log directories")
    return inputs


def _matches(given: str) -> list[str]:
    if os.path.lexists(given):
        return [given]
    pattern = os.path.expanduser(given)
    matches = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if matches:
        return matches
    try:
        os.lstat(pattern)
    except PermissionError:
        return [pattern]
    except OSError:
        pass
    reason = "no file matches" if glob.has_magic(pattern) else "no such file or directory"
    raise KvwatchError(f"{given}: {reason}")


def _walk(root: str, seen: set[tuple[int, int]]) -> Iterator[Input]:
    pending = [root]
    while pending:
        path = pending.pop()
        try:
            status = os.stat(path)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            if stat.S_ISDIR(status.st_mode):
                pending += [os.path.join(path, name) for name in sorted(os.listdir(path), reverse=True)]
            elif stat.S_ISREG(status.st_mode):
                yield from _ranges(path, status.st_size)
            elif path == root and stat.S_ISFIFO(status.st_mode):  # one that merely lies in a directory would block
                yield Input(path, is_pipe=True)
        except OSError as error:
            yield Input(path, problem=unreadable(path, error))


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
