"""Decides which log file each inode holds, and remembers files for a while after they are gone."""

import os
from bisect import bisect_left
from collections import Counter
from contextlib import suppress
from typing import Final

from kvwatch.tail.discovery import MAX_FILES
from kvwatch.tail.disk_file import UNSEEN, DiskFile
from kvwatch.tail.log_file import FilePosition, LogFile
from kvwatch.tail.names import kind_by_name
from kvwatch.tail.overlap import begins_inside, find_mark, first_later

LATEST_GONE: Final = 2000
_GONE_TOGETHER_S: Final = 3600
_MAX_GONE: Final = MAX_FILES + LATEST_GONE
_MAX_LOOKALIKES: Final = 16  # compared with a new file on disk, of the files that share its first line
_COPYING_S: Final = 3  # how long a copy of a log's end may take to be written


class FileRegistry:
    """Every known `LogFile`, and which files on disk hold it.

    A file on disk is matched by its first line. So a log that comes back under another name, or as a gzip, goes
    on from where it was, and is not read twice. A file with a new first line may repeat the end of another, and is
    then read from behind what they share.
    """

    def __init__(self, troubles: Counter[str], saved: list[FilePosition]) -> None:
        self.files: dict[int, LogFile] = {}  # by source
        self.owners: dict[DiskFile, LogFile] = {}
        self.just_gone: list[LogFile] = []
        self._troubles = troubles
        self._by_key: dict[bytes, list[LogFile]] = {}
        self._by_place: dict[str, list[LogFile]] = {}  # by stream and by directory, during one scan
        self.next_source = max((position.source for position in saved), default=0) + 1
        for position in saved:
            self._add(position)

    def begin_scan(self) -> None:
        self._by_place = {}

    def knows(self, disk_file: DiskFile) -> bool:
        return any(file.begins_like(disk_file) for file in self._by_key.get(disk_file.key, []))

    def attach(self, disk_file: DiskFile, now_s: float) -> None:
        """Finds the log file that `disk_file` holds, or begins a new one, or leaves that to a later scan."""
        lookalikes = [
            file
            for file in self._by_key.get(disk_file.key, [])
            if file.begins_like(disk_file) and file.position.source not in disk_file.differs_from
        ]
        lookalikes.sort(key=lambda file: (file.position.inode != disk_file.inode, -file.position.source))
        file = next((file for file in lookalikes[:_MAX_LOOKALIKES] if _may_hold(disk_file, file)), None)
        fresh = file is None
        originals = self._possible_originals(disk_file) if fresh else []
        if any(_is_too_early(disk_file, original, now_s) for original in originals):
            disk_file.size_and_mtime = UNSEEN
            return
        if file is None:
            file = self._add(FilePosition(self.next_source, disk_file.key, os.fsencode(disk_file.stream)))
            self.next_source += 1
            self._note_place(file)
        file.disk_files.append(disk_file)
        file.position.gone_at_s = None
        self.owners[disk_file] = file
        self.refresh(disk_file)
        if fresh and disk_file.old_bytes:
            file.skip_old_bytes()
        disk_file.old_bytes = 0
        for original in originals:
            _skip_what_was_read(file, original)

    def holders(self, source: int) -> tuple[list[DiskFile], int]:
        """The files on disk that hold a log file or its end, the best first, and how much is cut off their head."""
        file, cut_bytes = self.files.get(source), 0
        while file and not file.disk_files and (copy := file.position.copy):
            file, cut_bytes = self.files.get(copy[0]), cut_bytes + copy[1]
        return file.disk_files if file else [], cut_bytes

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

    def _possible_originals(self, disk_file: DiskFile) -> list[LogFile]:
        """The latest files of its stream. If its name is not that of a log, those of its directory."""
        if not self._by_place:
            for file in sorted(self.files.values(), key=_last_us):
                self._note_place(file)
        if disk_file.old_bytes:
            return []
        directory, name = os.path.split(disk_file.path)
        files = self._by_place.get(disk_file.stream if kind_by_name(name) else directory, [])
        # Timestamps are not quite in order, so the file that was read last is looked at whatever they say.
        last = files[-1:] if disk_file.is_live and not disk_file.compressed else []
        likely = [file for file in files[-_MAX_LOOKALIKES:] if file not in last]
        return last + [file for file in reversed(likely) if _begins_within(disk_file, file)]

    def _note_place(self, file: LogFile) -> None:
        stream = os.fsdecode(file.position.stream)
        for place in (stream, os.path.dirname(stream)):
            self._by_place.setdefault(place, []).append(file)

    def _add(self, position: FilePosition) -> LogFile:
        file = self.files[position.source] = LogFile(position, self._troubles)
        self._by_key.setdefault(position.key, []).append(file)
        return file


def _gone_at_s(file: LogFile) -> float:
    return file.position.gone_at_s or 0


def _last_us(file: LogFile) -> int:
    return file.position.marks[-1].at_us if file.position.marks else file.position.first_us


def _begins_within(disk_file: DiskFile, file: LogFile) -> bool:
    last_us = _last_us(file)
    if file.disk_files and file.unread_bytes:
        with suppress(OSError):
            last_us = max(last_us, file.current.last_stamp_us())
    return file.position.first_us <= disk_file.first_us <= last_us


def _is_too_early(disk_file: DiskFile, original: LogFile, now_s: float) -> bool:
    """Whether it may be a copy, and either the original is still to be read to its end or the copy is half written."""
    position, since_s = original.position, disk_file.copy_since_s
    if position.source not in since_s:
        if original.disk_files:
            may_be_copy = _begins_within(disk_file, original) and begins_inside(disk_file, original.current)
        else:
            may_be_copy = _begins_within(disk_file, original) and not original.begins_like(disk_file)
        if not may_be_copy:
            return False
        since_s[position.source] = min(now_s, disk_file.changed_s)
    if original.disk_files and original.unread_bytes:
        return True
    is_young = now_s - since_s[position.source] < _COPYING_S
    return is_young and not any(find_mark(disk_file, mark) for mark in position.marks[-1:])


def _skip_what_was_read(file: LogFile, original: LogFile) -> None:
    """If the original grew after it was copied, its last mark is missing. Timestamps then tell where the copy ends."""
    disk_file, marks = file.current, original.position.marks
    for mark in reversed(marks):
        end = find_mark(disk_file, mark) if mark is marks[-1] or mark.at_us >= disk_file.first_us else None
        if end is not None:
            cut_bytes = mark.end - end
            original.position.copy = file.position.source, cut_bytes
            end = end if mark is marks[-1] else first_later(disk_file, end, marks[-1])
            if end > file.position.offset:
                moved = [each._replace(end=each.end - cut_bytes) for each in marks]
                file.position.marks = [each for each in moved if 0 < each.end <= mark.end - cut_bytes]
                file.skip_to(end)
            if not original.disk_files:
                original.position.pending = original.position.live = False  # so it is no gap
            return


def _may_hold(disk_file: DiskFile, file: LogFile) -> bool:
    """Whether `disk_file` can be `file`. If there is nothing to compare it with, the next read will tell."""
    with suppress(OSError):
        return not file.disk_files or disk_file.agrees_with(file.current)
    return True
