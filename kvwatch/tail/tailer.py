"""Follows log files through rename, gzip, truncation and pruning.

A scan brings what is known in line with the disk; reads then move through the streams, oldest file first.
Every byte is handed out once. Bytes are lost only if they are removed before they are read: that is a gap.
Time comes in as an argument, and nothing here waits.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Final

from kvwatch.tail import open_files
from kvwatch.tail.content import ContentReader
from kvwatch.tail.departures import Departure, Departures
from kvwatch.tail.discovery import FoundFiles, Inode, find_logs
from kvwatch.tail.disk_file import UNSEEN, DescriptorCache, DiskFile
from kvwatch.tail.log_file import ContentReplaced, FilePosition, RecordBlock
from kvwatch.tail.names import is_ignored, kind_by_name
from kvwatch.tail.registry import FileRegistry
from kvwatch.tail.stream import LogStream

DRAIN_DEADLINE_S: Final = 30  # a deleted file takes up disk for as long as it is open
_KEEP_OPEN_S: Final = 600


class Tailer:
    """Follows the logs under some paths. Call `scan`, then `read` each of `streams` while it has unread bytes.

    A file is known to callers by its `source`, a number that stays the same through renames, gzip and restarts.
    """

    def __init__(
        self,
        patterns: list[str],
        *,
        from_start: bool,
        hold_s: float,
        saved: list[FilePosition] | None = None,
        excluded: frozenset[str] = frozenset(),
        is_needed: Callable[[int], bool] = lambda source: False,
        before_losing: Callable[[int], None] = lambda source: None,
    ) -> None:
        """A deleted file is kept open while `is_needed(source)`, up to the deadline. `before_losing(source)` is
        called when a file's records are about to become costly or impossible to read again.
        """
        open_files.raise_limit()
        self.streams: dict[str, LogStream] = {}
        self.passed_over: dict[str, str] = {}  # the form of each file whose records are wrapped, by path
        self.unreadable: dict[str, OSError] = {}
        self.troubles: Counter[str] = Counter()  # gaps, gap_bytes, truncations, hole_bytes, oversize_record, files
        self.changes = 0  # grows when files come, go or are renamed
        self._gaps: list[tuple[str, int]] = []
        self._found = FoundFiles()
        self._patterns = patterns
        self._hold_s = hold_s
        self._excluded = excluded
        self._is_needed = is_needed
        self._before_losing = before_losing
        self._skip_old = not from_start and saved is None
        self._descriptors = DescriptorCache()
        self._registry = FileRegistry(self.troubles, saved or [])
        self._departures = Departures()
        self._first_scan_wall_s: float | None = None
        self._files_are_moving = False  # so the last scan may have missed one
        self._disk_files: dict[Inode, DiskFile] = {}
        self._regroup = True

    @property
    def missing_paths(self) -> list[str]:
        """The given paths that matched nothing in the last scan."""
        return self._found.missing

    @property
    def directories(self) -> list[str]:
        """The directories that the last scan looked into."""
        return self._found.directories

    @property
    def spare_descriptors(self) -> int:
        """How many readers from `open_content` the caller may hold."""
        return open_files.shares().held_files

    def is_waiting_for_files(self) -> bool:
        """Whether a file that was being written has just gone with its whole directory, which may yet come back."""
        return self._departures.has_live_file_outside(self._directories_with_files())

    def scan(self, now_s: float, wall_s: float) -> None:
        """Looks at the disk.

        A listing can miss a file that is being renamed or compressed, and yet show its successor, which would
        then be read first. So one that finds a new file is made twice.
        """
        newest = self._registry.next_source
        self._scan_once(now_s, wall_s)
        if self._registry.next_source != newest:
            self._scan_once(now_s, wall_s)

    def read(self, stream: LogStream, now_s: float) -> RecordBlock | None:
        """One bounded step, which may yield nothing although more is to come."""
        file = stream.next_file()
        if file is None:
            return None
        disk_file = file.current
        try:
            return file.read(now_s, self._hold_s)
        except ContentReplaced:
            file.position.pending = False
            self._registry.detach(disk_file)
            disk_file.differs_from.add(file.position.source)
            disk_file.size_and_mtime = UNSEEN  # the next scan finds out what it is now
            stream.interrupted = self._regroup = True
        except FileNotFoundError:
            stream.interrupted = self._regroup = True
        except OSError as error:
            self.unreadable[disk_file.path] = error
            disk_file.close()
            stream.files.remove(file)  # still pending; the next scan puts it back
            self._regroup = True
        return None

    def texts(self, source: int, spans: Iterable[tuple[int, int]]) -> Iterator[str]:
        """The text at sorted (offset, length) spans of a file, for as long as that can be read."""
        if content := self.open_content(source):
            with closing(content), suppress(OSError):
                for offset, length in spans:
                    yield content.read(offset, length).decode("latin-1")

    def open_content(self, source: int) -> ContentReader | None:
        """A reader of that file, which the caller must close. None if the file is gone or cannot be opened."""
        disk_files, cut_bytes = self._registry.holders(source)
        with suppress(OSError):
            return (
                ContentReader(disk_files[0].descriptor(), disk_files[0].compressed, cut_bytes) if disk_files else None
            )
        return None

    def is_on_disk(self, source: int) -> bool:
        """Whether another process could still open it."""
        return any(each.missing_since_s is None for each in self._registry.holders(source)[0])

    def is_seekable(self, source: int) -> bool:
        return any(not each.compressed for each in self._registry.holders(source)[0])

    def stream_name(self, source: int) -> str:
        file = self._registry.files.get(source)
        return os.fsdecode(file.position.stream) if file else ""

    def note_gap(self, stream: str, lost_bytes: int) -> None:
        self.troubles.update(gaps=1, gap_bytes=lost_bytes)
        self._gaps.append((stream, lost_bytes))

    def take_gaps(self) -> list[tuple[str, int]]:
        """The stream and the lost bytes of each gap since the last call."""
        gaps, self._gaps = self._gaps, []
        return gaps

    def positions(self) -> list[FilePosition]:
        return [file.position for file in self._registry.files.values()]

    def file_counts(self) -> dict[str, int]:
        followed = len(self._registry.owners)
        unreadable, unsupported = len(self.unreadable), len(self.passed_over)
        ignored = max(0, len(self._found.files) - followed - unreadable - unsupported)
        return {"followed": followed, "ignored": ignored, "unreadable": unreadable, "unsupported": unsupported}

    def close(self) -> None:
        for disk_file in list(self._descriptors.open):
            disk_file.close()

    def _scan_once(self, now_s: float, wall_s: float) -> None:
        self._descriptors.follow_limit()
        over_limit = self._found.over_limit
        self._found = find_logs(self._patterns, self._excluded)
        self.troubles["files"] += max(0, self._found.over_limit - over_limit)
        self.unreadable = dict(self._found.unreadable)
        self._files_are_moving = self._found.disturbed
        changed = [disk_file for disk_file in self._note_listed(now_s, wall_s) if self._inspect(disk_file)]
        for disk_file in [disk_file for inode, disk_file in self._disk_files.items() if inode not in self._found.files]:
            self._note_missing(disk_file, now_s)
        self._registry.begin_scan()
        # Known and older files come first, since a new one may repeat them.
        changed.sort(
            key=lambda each: (not self._registry.knows(each), each.compressed, each.first_us, -each.content_bytes)
        )
        for disk_file in changed:
            self._identify(disk_file, now_s)
        self._skip_old = self._skip_old and self._files_are_moving
        if self._regroup:
            self._registry.forget_long_gone(wall_s)
            self._group_streams()
        self._settle_departures(now_s)
        if self._first_scan_wall_s is None:
            self._first_scan_wall_s = wall_s
            self._departures.add(list(self._registry.files.values()), now_s, while_stopped=True)
        self._tidy(now_s)

    def _note_listed(self, now_s: float, wall_s: float) -> list[DiskFile]:
        changed = []
        for inode, (path, status) in self._found.files.items():
            disk_file = self._disk_files.get(inode)
            if disk_file is not None and disk_file.path == path and disk_file.missing_since_s is None:
                if disk_file.size_and_mtime == (status.st_size, status.st_mtime_ns):
                    continue
                disk_file.changed_s = now_s
            elif is_ignored(os.path.basename(path)):
                continue
            else:
                if disk_file is None:
                    disk_file = self._disk_files[inode] = DiskFile(inode, path, self._descriptors)
                    disk_file.old_bytes = status.st_size if self._is_old(status) else 0
                self._files_are_moving |= disk_file.path != path
                disk_file.path, disk_file.missing_since_s = path, None
                disk_file.changed_s = now_s - max(0.0, wall_s - status.st_mtime)
                self._regroup = True
            changed.append(disk_file)
        return changed

    def _is_old(self, status: os.stat_result) -> bool:
        """Whether a file was there before kvwatch began, even if the first scan missed it as it was being renamed."""
        return self._skip_old and (self._first_scan_wall_s is None or status.st_mtime < self._first_scan_wall_s)

    def _inspect(self, disk_file: DiskFile) -> bool:
        wrapper = disk_file.wrapper
        try:
            disk_file.inspect()
        except OSError as error:
            if isinstance(error, FileNotFoundError):
                self._files_are_moving = True
            else:
                self.unreadable[disk_file.path] = error
            disk_file.close()
            return False
        self._regroup |= disk_file.wrapper != wrapper
        file = self._registry.owners.get(disk_file)
        if file is not None and not file.begins_like(disk_file):
            self._registry.detach(disk_file)
            self._regroup = True
        return True

    def _identify(self, disk_file: DiskFile, now_s: float) -> None:
        if disk_file in self._registry.owners:
            self._registry.refresh(disk_file)
        elif disk_file.kind is not None:
            self._regroup = True
            try:
                self._registry.attach(disk_file, now_s)
            except OSError:  # it went away just now; if it is back, it is followed from its end
                self._registry.detach(disk_file)
                disk_file.size_and_mtime = UNSEEN
                self._files_are_moving = True

    def _note_missing(self, disk_file: DiskFile, now_s: float) -> None:
        file = self._registry.owners.get(disk_file)
        being_read = file is not None and disk_file is file.current
        if file is not None and being_read and disk_file.is_open:
            if disk_file.missing_since_s is None:
                disk_file.missing_since_s, self._regroup = now_s, True
                if self._inspect(disk_file) and disk_file in self._registry.owners:
                    file.choose_current()
            if now_s - disk_file.missing_since_s >= DRAIN_DEADLINE_S:
                self._before_losing(file.position.source)
            elif file.position.pending or self._is_needed(file.position.source):
                return
        lost_at_once = being_read and not disk_file.is_open and not disk_file.compressed
        del self._disk_files[disk_file.inode]
        self._registry.detach(disk_file)
        disk_file.close()
        self._regroup = True
        if file is not None and file.disk_files and lost_at_once:
            self._before_losing(file.position.source)

    def _group_streams(self) -> None:
        self._regroup = False
        self.changes += 1
        streams: dict[str, LogStream] = {}
        for file in [file for file in self._registry.files.values() if file.disk_files]:
            name = os.fsdecode(file.position.stream)
            streams.setdefault(name, LogStream(name, file.current.kind or "")).files.append(file)
        for stream in streams.values():
            stream.sort()
        for disk_file in self._disk_files.values():
            kind = None if disk_file.key else kind_by_name(os.path.basename(disk_file.path))
            if kind is not None:
                streams.setdefault(disk_file.stream, LogStream(disk_file.stream, kind))
        self.streams = streams
        self.passed_over = {each.path: each.wrapper for each in self._disk_files.values() if each.wrapper}

    def _settle_departures(self, now_s: float) -> None:
        """Judges the files that earlier scans missed. Those that this scan missed wait for the next."""
        if self._departures:
            in_view = set() if self._files_are_moving else self._directories_with_files()
            for departure in self._departures.take_certain(now_s, in_view):
                self._count_loss(departure)
        self._departures.add(self._registry.just_gone, now_s, while_stopped=False)
        self._registry.just_gone = []

    def _directories_with_files(self) -> set[str]:
        """An empty directory may be a mount point without its volume."""
        with_files = {os.path.dirname(path) for path, _ in self._found.files.values()}
        return with_files - {os.path.dirname(path) for path in self.unreadable}

    def _count_loss(self, departure: Departure) -> None:
        position = departure.file.position
        successor = self._disk_files.get(position.inode)
        if position.live and successor is not None and successor.path == departure.stream:
            self.troubles["truncations"] += 1
        rotated_unseen = departure.while_stopped and position.live and departure.stream in self.streams
        if (position.pending and position.size_bytes != position.offset) or rotated_unseen:
            self.note_gap(departure.stream, max(0, position.size_bytes - position.offset))
        position.pending = position.live = False

    def _tidy(self, now_s: float) -> None:
        """Has held records looked at again, and closes the files that are unlikely to be read soon."""
        for stream in self.streams.values():
            for file in stream.files:
                if file.held_since_s is not None and file.disk_files:
                    file.position.pending = True
        for disk_file in list(self._descriptors.open):
            owner = self._registry.owners.get(disk_file)
            wanted = owner is not None and disk_file is owner.current
            written_lately = not disk_file.compressed and now_s - disk_file.changed_s < _KEEP_OPEN_S
            if (
                owner is None
                or not wanted
                or not (owner.position.pending or written_lately or disk_file.missing_since_s is not None)
            ):
                disk_file.close()
