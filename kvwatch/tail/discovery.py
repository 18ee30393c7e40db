"""Finds the files that PATH arguments stand for, right now. The daemon and the offline commands both use `Walk`."""

import fnmatch
import glob
import heapq
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Final

from kvwatch.tail.names import live_name

MAX_FILES: Final = 50_000
MAX_DIRECTORIES: Final = 20_000
_MAX_ENTRIES: Final = 200_000  # of one directory

Inode = tuple[int, int]


class Walk:
    """One look through directories. It follows symbolic links, and ends however they loop.

    No directory is entered twice, and a link to a directory above itself is not followed. Nothing raises: what
    could not be seen is in `unreadable`, `vanished` and `over_limit` afterwards.
    """

    def __init__(self, excluded: frozenset[str] = frozenset(), max_directories: int = MAX_DIRECTORIES) -> None:
        """`excluded` directories are given by their real paths."""
        self.directories: dict[Inode, str] = {}  # those that were listed
        self.unreadable: dict[str, OSError] = {}
        self.vanished: dict[str, OSError] = {}  # listed but not there: a link to nowhere, or renamed just now
        self.over_limit = 0  # directories that were left out, in whole or in part
        self._excluded = excluded
        self._max_directories = max_directories
        self._mtimes_ns: dict[str, int] = {}
        self._descended: set[Inode] = set()

    def expand(self, pattern: str) -> list[str]:
        """The paths that a shell pattern matches, sorted. `**` is any depth of directories, and wildcards do not
        match a leading dot. A pattern that ends in `**` gives only the top directories, which stand for the rest.
        """
        parts = [part for part in pattern.split(os.sep) if part]
        only_directories = pattern.endswith(os.sep)
        while parts and parts[-1] == "**":
            parts.pop()
            only_directories = True
        paths = [os.sep if pattern.startswith(os.sep) else ""]
        for part in parts:
            if part == "**":
                paths = self._with_subdirectories(paths)
            elif glob.has_magic(part):
                paths = [path for directory in _each_once(paths) for path in self._matching(directory, part)]
            else:
                paths = [os.path.join(directory, part) for directory in paths]
        exists = os.path.isdir if only_directories else self._may_exist
        return sorted(path or os.curdir for path in paths if exists(path or os.curdir))

    def files(self, root: str) -> Iterator[tuple[str, os.stat_result]]:
        """The regular files in a directory and below it, sorted by name within each directory."""
        if not _is_new(root, self._descended):
            return
        pending = self.entries(root)[::-1]
        while pending:
            entry = pending.pop()
            status = self.status_of(entry)
            if status is not None and stat.S_ISREG(status.st_mode):
                yield entry.path, status
            elif status is not None and self._may_enter(entry) and _is_new(entry.path, self._descended):
                pending += self.entries(entry.path)[::-1]

    def entries(self, directory: str) -> list[os.DirEntry[str]]:
        """One directory's entries, sorted by name."""
        try:
            status = os.stat(directory)
            inode = status.st_dev, status.st_ino
            if inode not in self.directories and len(self.directories) >= self._max_directories:
                self.over_limit += 1
                return []
            with os.scandir(directory) as listing:
                entries = sorted(islice(listing, _MAX_ENTRIES), key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            self.unreadable[directory] = error
            return []
        self.directories.setdefault(inode, directory)
        self._mtimes_ns.setdefault(directory, status.st_mtime_ns)
        self.over_limit += len(entries) == _MAX_ENTRIES
        return entries

    def status_of(self, entry: os.DirEntry[str]) -> os.stat_result | None:
        try:
            return entry.stat()
        except OSError as error:
            is_gone = isinstance(error, FileNotFoundError) or (entry.is_symlink() and not _is_denied(error))
            (self.vanished if is_gone else self.unreadable)[entry.path] = error
            return None

    def was_disturbed(self) -> bool:
        """Whether a directory changed while it was being listed. A file that was renamed then may have been missed."""
        try:
            changed = any(os.stat(path).st_mtime_ns != mtime_ns for path, mtime_ns in self._mtimes_ns.items())
        except OSError:
            return True
        return changed or not all(map(os.path.islink, self.vanished))

    def _matching(self, directory: str, part: str) -> list[str]:
        entries = self.entries(directory or os.curdir)
        names = set(fnmatch.filter([entry.name for entry in entries], part))
        return [
            os.path.join(directory, entry.name)
            for entry in entries
            if entry.name in names and (part[0] == "." or entry.name[0] != ".") and not _leads_upward(entry)
        ]

    def _with_subdirectories(self, roots: list[str]) -> list[str]:
        seen: set[Inode] = set()
        found = [root for root in roots if _is_new(root, seen)]
        for directory in found:  # it grows meanwhile
            for entry in self.entries(directory or os.curdir):
                if entry.name[0] != "." and self._may_enter(entry) and _is_new(entry.path, seen):
                    found.append(os.path.join(directory, entry.name))
        return found

    def _may_enter(self, entry: os.DirEntry[str]) -> bool:
        try:
            is_directory = entry.is_dir()
        except OSError:  # a link that leads round in a circle
            return False
        return (
            is_directory
            and not _leads_upward(entry)
            and not (self._excluded and os.path.realpath(entry.path) in self._excluded)
        )

    def _may_exist(self, path: str) -> bool:
        try:
            os.lstat(path)
        except OSError as error:
            if _is_denied(error):
                self.unreadable[path] = error
            return False
        return True


def _is_denied(error: OSError) -> bool:
    return isinstance(error, PermissionError)


def _is_new(path: str, seen: set[Inode]) -> bool:
    """Adds the path's inode to `seen`. One that cannot be looked at counts as new, so that listing it says why."""
    try:
        status = os.stat(path or os.curdir)
    except OSError:
        return True
    inode = status.st_dev, status.st_ino
    is_new = inode not in seen
    seen.add(inode)
    return is_new


def _each_once(paths: list[str]) -> list[str]:
    seen: set[Inode] = set()
    return [path for path in paths if _is_new(path, seen)]


def _leads_upward(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return False
    target = os.path.realpath(entry.path)
    return os.path.commonpath([target, os.path.realpath(os.path.dirname(entry.path))]) == target


@dataclass
class FoundFiles:
    """What the daemon's paths stand for at one scan. Files are keyed by inode, so one with two names appears once."""

    files: dict[Inode, tuple[str, os.stat_result]] = field(default_factory=dict)
    directories: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # patterns that match nothing
    unreadable: dict[str, OSError] = field(default_factory=dict)
    over_limit: int = 0  # files and directories that were left out
    disturbed: bool = False  # a file may have been missed, because its directory changed during the scan

    def add(self, files: Iterable[tuple[str, os.stat_result]]) -> None:
        for path, status in files:
            self.files.setdefault((status.st_dev, status.st_ino), (path, status))
            if len(self.files) > MAX_FILES + MAX_FILES // 4:
                self.keep_newest()

    def keep_newest(self) -> None:
        """Past the limit, the files of processes that ended long ago must not crowd out those being written."""
        excess = max(0, len(self.files) - MAX_FILES)
        for inode in heapq.nsmallest(excess, self.files, key=lambda inode: self.files[inode][1].st_mtime_ns):
            del self.files[inode]
        self.over_limit += excess


def find_logs(patterns: list[str], excluded: frozenset[str] = frozenset()) -> FoundFiles:
    """A directory stands for all files below it. A file stands for its rotations too, also behind a link, and
    while its own name is free.
    """
    walk, found = Walk(excluded), FoundFiles()
    for pattern in patterns:
        names_by_directory: dict[str, set[str]] = {}
        exists = False
        for path in [pattern] if os.path.lexists(pattern) else walk.expand(pattern) or [pattern]:
            try:
                is_directory = stat.S_ISDIR(os.stat(path).st_mode)
                exists = True
            except (FileNotFoundError, NotADirectoryError):
                is_directory = False
            except OSError as error:
                walk.unreadable[path] = error
                exists = True
                continue
            if is_directory:
                found.add(walk.files(os.path.abspath(path)))
                continue
            for each in (os.path.abspath(path), os.path.realpath(path)):
                directory, name = os.path.split(each)
                names_by_directory.setdefault(directory, set()).add(name)
        for directory, names in names_by_directory.items():
            found.add(_with_rotations(walk, directory, names))
        if not exists:
            found.missing.append(pattern)
    found.keep_newest()
    found.directories, found.unreadable = list(walk.directories.values()), walk.unreadable
    found.over_limit += walk.over_limit
    found.disturbed = walk.was_disturbed()
    return found


def _with_rotations(walk: Walk, directory: str, names: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    for entry in walk.entries(directory):
        if entry.name in names or live_name(entry.name) in names:
            status = walk.status_of(entry)
            if status is not None and stat.S_ISREG(status.st_mode):
                yield entry.path, status
