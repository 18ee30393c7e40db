"""Decides which log file each inode holds, and remembers files for a while after they are gone."""

import os
from bisect import bisect_left
from collections import Counter
from contextlib import suppress
from typing import Final

from kvwatch.tail.discovery import MAX_FILES
from kvwatch.tail.disk_file import DiskFile
from kvwatch.tail.log_file import FilePosition, LogFile

LATEST_GONE: Final = 2000
_GONE_TOGETHER_S: Final = 3600
_MAX_GONE: Final = MAX_FILES + LATEST_GONE
_MAX_LOOKALIKES: Final = 16  # compared with a new file on disk, of the files that share its first line


class FileRegistry:
    """Every known `LogFile`, and which files on disk hold it.

    A file on disk is matched by its first line. So a log that comes back under another name, or as a gzip, goes
    on from where it was, and is not read twice.
    """

    def __init__(self, troubles: Counter[str], saved: list[FilePosition]) -> None:
        self.files: dict[int, LogFile] = {}  # by source
        self.owners: dict[DiskFile, LogFile] = {}
        self.just_gone: list[LogFile] = []
        self._troubles = troubles
        self._by_key: dict[bytes, list[LogFile]] = {}
        self.next_source = max((position.source for position in saved), default=0) + 1
        for position in saved:
            self._add(position)

    def attach(self, disk_file: DiskFile) -> LogFile:
        """Finds the log file that `disk_file` holds, or begins a new one."""
        lookalikes = [
            file for file in self._by_key.get(disk_file.key, []) if file.position.source not in disk_file.differs_from
        ]
        lookalikes.sort(key=lambda file: (file.position.inode != disk_file.inode, -file.position.source))
        file = next((file for file in lookalikes[:_MAX_LOOKALIKES] if _may_hold(disk_file, file)), None)
        fresh = file is None
        if file is None:
            file = self._add(FilePosition(self.next_source, disk_file.key, os.fsencode(disk_file.stream)))
            self.next_source += 1
        file.disk_files.append(disk_file)
        file.position.gone_at_s = None
        self.owners[disk_file] = file
        self.refresh(disk_file)
        if fresh and disk_file.old_bytes:
            file.skip_old_bytes()
        disk_file.old_bytes = 0
        return file

    def refresh(self, disk_file: DiskFile) -> None:
        """Call it when a file on disk has changed. A backup that is no longer than the current file changes nothing."""
        file = self.owners[disk_file]
        current = file.current
        longer = not disk_file.compressed and (current.compressed or disk_file.content_bytes > current.content_bytes)
        if disk_file is current or longer or current.compressed:
            file.choose_current()

    def detach(self, disk_file: DiskFile) -> None:
        file = self.owners.pop(disk_file, None)
        if file is not None:
            file.drop(disk_file)
            if not file.disk_files:
                self.just_gone.append(file)

    def forget_long_gone(self, wall_s: float) -> None:
        """A forgotten file that comes back is read again. So the 2,000 that went last are remembered, and all that
        went within an hour before those: a directory that is away takes all its files with it, however many.
        """
        gone = [file for file in self.files.values() if not file.disk_files]
        for file in gone:
            file.position.gone_at_s = file.position.gone_at_s or wall_s
        if len(gone) <= LATEST_GONE:
            return
        gone.sort(key=_gone_at_s)
        long_gone = bisect_left(gone, _gone_at_s(gone[-LATEST_GONE]) - _GONE_TOGETHER_S, key=_gone_at_s)
        for file in gone[: max(long_gone, len(gone) - _MAX_GONE)]:
            del self.files[file.position.source]
            self._by_key[file.position.key].remove(file)
            if not self._by_key[file.position.key]:
                del self._by_key[file.position.key]

    def _add(self, position: FilePosition) -> LogFile:
        file = self.files[position.source] = LogFile(position, self._troubles)
        self._by_key.setdefault(position.key, []).append(file)
        return file


def _gone_at_s(file: LogFile) -> float:
    return file.position.gone_at_s or 0


def _may_hold(disk_file: DiskFile, file: LogFile) -> bool:
    """Whether `disk_file` can be `file`. If there is nothing to compare it with, the next read will tell."""
    with suppress(OSError):
        return not file.disk_files or disk_file.agrees_with(file.current)
    return True
