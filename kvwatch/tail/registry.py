"""Decides which log file each inode holds, and remembers files for a while after they are gone."""

import os
from collections import Counter
from contextlib import suppress
from typing import Final

from kvwatch.tail.disk_file import DiskFile
from kvwatch.tail.log_file import LogFile, Position

MAX_GONE: Final = 2000
_MAX_LOOKALIKES: Final = 16  # compared with a new copy, of the files that share its first line


class Registry:
    def __init__(self, troubles: Counter[str], saved: list[Position]) -> None:
        self.files: dict[int, LogFile] = {}
        self.owners: dict[DiskFile, LogFile] = {}
        self.just_gone: list[LogFile] = []
        self._troubles = troubles
        self._by_key: dict[bytes, list[LogFile]] = {}
        self.next_number = max((position.number for position in saved), default=0) + 1
        self.just_gone += [self._add(position) for position in saved]

    def attach(self, copy: DiskFile) -> LogFile:
        lookalikes = [file for file in self._by_key.get(copy.key, []) if file.at.number not in copy.is_not]
        lookalikes.sort(key=lambda file: (file.at.inode != copy.inode, -file.at.number))
        file = next((file for file in lookalikes[:_MAX_LOOKALIKES] if _may_hold(copy, file)), None)
        fresh = file is None
        if file is None:
            file = self._add(Position(self.next_number, copy.key, os.fsencode(copy.stream)))
            self.next_number += 1
        file.copies.append(copy)
        self.owners[copy] = file
        self.refresh(copy)
        if fresh and copy.old_bytes:
            file.skip_old_bytes()
        copy.old_bytes = 0
        return file

    def refresh(self, copy: DiskFile) -> None:
        """A spare that is no longer than the copy being read changes nothing."""
        file = self.owners[copy]
        current = file.copies[0]
        longer = not copy.compressed and (current.compressed or copy.content_bytes > current.content_bytes)
        if copy is current or longer or current.compressed:
            file.choose_copy()

    def detach(self, copy: DiskFile) -> None:
        file = self.owners.pop(copy, None)
        if file is not None:
            file.drop_copy(copy)
            if not file.copies:
                self.just_gone.append(file)

    def forget_oldest(self) -> None:
        gone = [file for file in self.files.values() if not file.copies]
        for file in gone[: max(0, len(gone) - MAX_GONE)]:
            del self.files[file.at.number]
            self._by_key[file.at.key].remove(file)
            if not self._by_key[file.at.key]:
                del self._by_key[file.at.key]

    def _add(self, position: Position) -> LogFile:
        file = self.files[position.number] = LogFile(position, self._troubles)
        self._by_key.setdefault(position.key, []).append(file)
        return file


def _may_hold(copy: DiskFile, file: LogFile) -> bool:
    """With nothing to compare it with, the next read will tell."""
    with suppress(OSError):
        return not file.copies or copy.agrees_with(file.copies[0])
    return True
