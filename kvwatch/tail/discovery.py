"""Finds the files that PATH arguments stand for, right now."""

import glob
import os
import stat
from dataclasses import dataclass, field
from itertools import islice
from typing import Final

from kvwatch.tail.names import live_name

MAX_FILES: Final = 50_000
MAX_DIRECTORIES: Final = 20_000

Inode = tuple[int, int]


@dataclass
class FoundFiles:
    """What one walk found. Files and directories are keyed by inode, so one with two names appears once."""

    files: dict[Inode, tuple[str, os.stat_result]] = field(default_factory=dict)
    directories: dict[Inode, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # patterns that match nothing
    unreadable: dict[str, OSError] = field(default_factory=dict)
    over_limit: int = 0  # files and directories that were left out


def walk(patterns: list[str], excluded: frozenset[str] = frozenset()) -> FoundFiles:
    """Symbolic links are resolved anew each time. `excluded` directories are given by their real paths."""
    found = FoundFiles()
    for pattern in patterns:
        paths = [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)
        wanted: dict[str, set[str]] = {}
        exists = False
        for path in paths or [pattern]:
            try:
                is_directory = stat.S_ISDIR(os.stat(path).st_mode)
                exists = True
            except (FileNotFoundError, NotADirectoryError):
                is_directory = False
            except OSError as error:
                found.unreadable[path] = error
                exists = True
                continue
            if is_directory:
                _descend(os.path.abspath(path), found, excluded)
                continue
            # A file stands for its rotations too, also behind a link, and while its own name is free.
            for each in {os.path.abspath(path), os.path.realpath(path)}:
                directory, name = os.path.split(each)
                wanted.setdefault(directory, set()).add(name)
        for directory, names in wanted.items():
            _list_rotations(directory, names, found)
        if not exists:
            found.missing.append(pattern)
    return found


def _descend(root: str, found: FoundFiles, excluded: frozenset[str]) -> None:
    pending, visited = [root], set()
    while pending:
        directory = pending.pop()
        inode, entries = _entries(directory, found)
        if inode in visited:
            continue
        visited.add(inode)
        for entry in entries:
            if _add(entry, found) and not (excluded and os.path.realpath(entry.path) in excluded):
                pending.append(entry.path)


def _list_rotations(directory: str, names: set[str], found: FoundFiles) -> None:
    for entry in _entries(directory, found)[1]:
        if entry.name in names or live_name(entry.name) in names:
            _add(entry, found)


def _entries(directory: str, found: FoundFiles) -> tuple[Inode, list[os.DirEntry[str]]]:
    try:
        status = os.stat(directory)
        inode = status.st_dev, status.st_ino
        if inode not in found.directories and len(found.directories) >= MAX_DIRECTORIES:
            found.over_limit += 1
            return inode, []
        with os.scandir(directory) as entries:
            found.directories.setdefault(inode, directory)
            return inode, list(islice(entries, 2 * MAX_FILES))
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        found.unreadable[directory] = error
    return (0, 0), []


def _add(entry: os.DirEntry[str], found: FoundFiles) -> bool:
    """True if it is a directory."""
    try:
        status = entry.stat()
    except PermissionError as error:
        found.unreadable[entry.path] = error
        return False
    except OSError:  # gone since, or a link to nowhere
        return False
    if stat.S_ISREG(status.st_mode):
        if len(found.files) < MAX_FILES:
            found.files.setdefault((status.st_dev, status.st_ino), (entry.path, status))
        else:
            found.over_limit += 1
    return stat.S_ISDIR(status.st_mode)
