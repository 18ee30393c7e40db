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
class Listing:
    files: dict[Inode, tuple[str, os.stat_result]] = field(default_factory=dict)
    directories: dict[Inode, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    unreadable: dict[str, OSError] = field(default_factory=dict)
    over_limit: int = 0


def walk(patterns: list[str], excluded: frozenset[str] = frozenset()) -> Listing:
    """Symbolic links are resolved anew each time. `excluded` directories are given by their real paths."""
    listing = Listing()
    for pattern in patterns:
        paths = [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)
        wanted: dict[str, set[str]] = {}
        found = False
        for path in paths or [pattern]:
            try:
                is_directory = stat.S_ISDIR(os.stat(path).st_mode)
                found = True
            except (FileNotFoundError, NotADirectoryError):
                is_directory = False
            except OSError as error:
                listing.unreadable[path] = error
                found = True
                continue
            if is_directory:
                _descend(os.path.abspath(path), listing, excluded)
                continue
            # A file stands for its rotations too, also behind a link, and while its own name is free.
            for each in {os.path.abspath(path), os.path.realpath(path)}:
                directory, name = os.path.split(each)
                wanted.setdefault(directory, set()).add(name)
        for directory, names in wanted.items():
            _list_rotations(directory, names, listing)
        if not found:
            listing.missing.append(pattern)
    return listing


def _descend(root: str, listing: Listing, excluded: frozenset[str]) -> None:
    pending, visited = [root], set()
    while pending:
        directory = pending.pop()
        inode, entries = _entries(directory, listing)
        if inode in visited:
            continue
        visited.add(inode)
        for entry in entries:
            if _add(entry, listing) and not (excluded and os.path.realpath(entry.path) in excluded):
                pending.append(entry.path)


def _list_rotations(directory: str, names: set[str], listing: Listing) -> None:
    for entry in _entries(directory, listing)[1]:
        if entry.name in names or live_name(entry.name) in names:
            _add(entry, listing)


def _entries(directory: str, listing: Listing) -> tuple[Inode, list[os.DirEntry[str]]]:
    try:
        status = os.stat(directory)
        inode = status.st_dev, status.st_ino
        if inode not in listing.directories and len(listing.directories) >= MAX_DIRECTORIES:
            listing.over_limit += 1
            return inode, []
        with os.scandir(directory) as entries:
            listing.directories.setdefault(inode, directory)
            return inode, list(islice(entries, 2 * MAX_FILES))
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        listing.unreadable[directory] = error
    return (0, 0), []


def _add(entry: os.DirEntry[str], listing: Listing) -> bool:
    """True if it is a directory."""
    try:
        status = entry.stat()
    except PermissionError as error:
        listing.unreadable[entry.path] = error
        return False
    except OSError:  # gone since, or a link to nowhere
        return False
    if stat.S_ISREG(status.st_mode):
        if len(listing.files) < MAX_FILES:
            listing.files.setdefault((status.st_dev, status.st_ino), (entry.path, status))
        else:
            listing.over_limit += 1
    return stat.S_ISDIR(status.st_mode)
