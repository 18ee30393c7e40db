"""Follows log files through rename, gzip, truncation and pruning.

A scan brings what is known in line with the disk; reads then move through the streams, oldest file first.
Every byte is handed out once. Bytes are lost only if they are removed before they are read: that is a gap.
Time comes in as an argument, and nothing here waits.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Final

from kvwatch.tail.discovery import Inode, Listing, walk
from kvwatch.tail.disk_file import Descriptors, DiskFile
from kvwatch.tail.log_file import Block, LogFile, Position, Replaced
from kvwatch.tail.names import is_ignored, kind_by_name
from kvwatch.tail.registry import Registry
from kvwatch.tail.stream import LogStream

DRAIN_DEADLINE_S: Final = 30  # a deleted file takes up disk for as long as it is open
_KEEP_OPEN_S: Final = 600


class Tailer:
    def __init__(
        self,
        patterns: list[str],
        *,
        from_start: bool,
        hold_s: float,
        saved: list[Position] | None = None,
        excluded: frozenset[str] = frozenset(),
        is_needed: Callable[[int], bool] = lambda source: False,
        before_losing: Callable[[int], None] = lambda source: None,
    ) -> None:
        """Both are called with a file's number. A deleted file is kept open while `is_needed`, up to the deadline.
        `before_losing` says that its records are about to become costly to reread.
        """
        self.streams: dict[str, LogStream] = {}
        self.listing = Listing()
        self.unreadable: dict[str, OSError] = {}
        self.troubles: Counter[str] = Counter()  # gaps, gap_bytes, truncations, hole_bytes, oversize_record, files
        self.gaps: list[tuple[str, int]] = []  # stream and bytes, since the caller last emptied it
        self.changes = 0  # grows when files come, go or are renamed
        self._patterns = patterns
        self._hold_s = hold_s
        self._excluded = excluded
        self._is_needed = is_needed
        self._before_losing = before_losing
        self._skip_old = not from_start and saved is None
        self._descriptors = Descriptors()
        self._registry = Registry(self.troubles, saved or [])
        self._resuming = saved is not None
        self._copies: dict[Inode, DiskFile] = {}
        self._regroup = True

    def scan(self, now_s: float, wall_s: float) -> None:
        """A listing can miss a file that is being renamed or compressed, and yet show its successor, which would
        then be read first. So one that finds a new file is made twice.
        """
        newest = self._registry.next_number
        self._scan_once(now_s, wall_s)
        if self._registry.next_number != newest:
            self._scan_once(now_s, wall_s)

    def read(self, stream: LogStream, now_s: float) -> Block | None:
        """One bounded step, which may yield nothing although more is to come."""
        file = stream.next_file()
        if file is None:
            return None
        copy = file.copies[0]
        try:
            return file.read(now_s, self._hold_s)
        except Replaced:
            file.at.pending = False
            self._registry.detach(copy)
            copy.is_not.add(file.at.number)
            copy.signature = (-1, -1)  # the next scan finds out what it is now
            stream.interrupted = self._regroup = True
        except FileNotFoundError:
            stream.interrupted = self._regroup = True
        except OSError as error:
            self.unreadable[copy.path] = error
            copy.close()
            stream.files.remove(file)  # still pending; the next scan puts it back
            self._regroup = True
        return None

    def texts(self, source: int, spans: Iterable[tuple[int, int]]) -> Iterator[str]:
        """The text at sorted (offset, length) spans of a file, for as long as that can be read."""
        if self.has(source):
            with suppress(OSError):
                yield from self._registry.files[source].texts(spans)

    def has(self, source: int) -> bool:
        return source in self._registry.files and bool(self._registry.files[source].copies)

    def is_on_disk(self, source: int) -> bool:
        """Whether another process could still open it."""
        return self.has(source) and any(copy.missing_since_s is None for copy in self._registry.files[source].copies)

    def is_seekable(self, source: int) -> bool:
        return self.has(source) and not self._registry.files[source].copies[0].compressed

    def stream_name(self, source: int) -> str:
        file = self._registry.files.get(source)
        return os.fsdecode(file.at.stream) if file else ""

    def note_gap(self, stream: str, lost_bytes: int) -> None:
        self.troubles.update(gaps=1, gap_bytes=lost_bytes)
        self.gaps.append((stream, lost_bytes))

    def positions(self) -> list[Position]:
        return [file.at for file in self._registry.files.values()]

    def file_counts(self) -> dict[str, int]:
        followed = len(self._registry.owners)
        unreadable = len(self.unreadable)
        ignored = max(0, len(self.listing.files) - followed - unreadable)
        return {"followed": followed, "ignored": ignored, "unreadable": unreadable}

    def close(self) -> None:
        for copy in list(self._descriptors.open):
            copy.close()

    def _scan_once(self, now_s: float, wall_s: float) -> None:
        over_limit = self.listing.over_limit
        self.listing = walk(self._patterns, self._excluded)
        self.troubles["files"] += max(0, self.listing.over_limit - over_limit)
        self.unreadable = dict(self.listing.unreadable)
        gone, self._registry.just_gone = self._registry.just_gone, []
        changed = [copy for copy in self._note_listed(now_s, wall_s) if self._inspect(copy)]
        for copy in [copy for inode, copy in self._copies.items() if inode not in self.listing.files]:
            self._note_missing(copy, now_s)
        for copy in sorted(changed, key=lambda copy: (copy.compressed, -copy.content_bytes)):
            self._identify(copy)
        self._skip_old = False
        if self._regroup:
            self._group_streams()
        self._account_for(gone)
        self._tidy(now_s)

    def _note_listed(self, now_s: float, wall_s: float) -> list[DiskFile]:
        changed = []
        for inode, (path, status) in self.listing.files.items():
            copy = self._copies.get(inode)
            if copy is not None and copy.path == path and copy.missing_since_s is None:
                if copy.signature == (status.st_size, status.st_mtime_ns):
                    continue
                copy.changed_s = now_s
            elif is_ignored(os.path.basename(path)):
                continue
            else:
                if copy is None:
                    copy = self._copies[inode] = DiskFile(inode, path, self._descriptors)
                    copy.old_bytes = status.st_size if self._skip_old else 0
                copy.path, copy.missing_since_s = path, None
                copy.changed_s = now_s - max(0.0, wall_s - status.st_mtime)
                self._regroup = True
            changed.append(copy)
        return changed

    def _inspect(self, copy: DiskFile) -> bool:
        try:
            copy.inspect()
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                self.unreadable[copy.path] = error
            copy.close()
            return False
        file = self._registry.owners.get(copy)
        if file is not None and file.at.key != copy.key:
            self._registry.detach(copy)
            self._regroup = True
        return True

    def _identify(self, copy: DiskFile) -> None:
        if copy in self._registry.owners:
            self._registry.refresh(copy)
        elif copy.kind is not None:
            self._regroup = True
            try:
                self._registry.attach(copy)
            except OSError:  # it went away just now; if it is back, it is followed from its end
                self._registry.detach(copy)
                copy.signature = (-1, -1)

    def _note_missing(self, copy: DiskFile, now_s: float) -> None:
        file = self._registry.owners.get(copy)
        being_read = file is not None and copy is file.copies[0]
        if file is not None and being_read and copy.is_open:
            if copy.missing_since_s is None:
                copy.missing_since_s, self._regroup = now_s, True
                if self._inspect(copy) and copy in self._registry.owners:
                    file.choose_copy()
            if now_s - copy.missing_since_s >= DRAIN_DEADLINE_S:
                self._before_losing(file.at.number)
            elif file.at.pending or self._is_needed(file.at.number):
                return
        lost_at_once = being_read and not copy.is_open and not copy.compressed
        del self._copies[copy.inode]
        self._registry.detach(copy)
        copy.close()
        self._regroup = True
        if file is not None and file.copies and lost_at_once:
            self._before_losing(file.at.number)

    def _group_streams(self) -> None:
        self._regroup = False
        self.changes += 1
        self._registry.forget_oldest()
        streams: dict[str, LogStream] = {}
        for file in [file for file in self._registry.files.values() if file.copies]:
            name = os.fsdecode(file.at.stream)
            streams.setdefault(name, LogStream(name, file.copies[0].kind or "")).files.append(file)
        for stream in streams.values():
            stream.sort()
        for copy in self._copies.values():
            kind = None if copy.key else kind_by_name(os.path.basename(copy.path))
            if kind is not None:
                streams.setdefault(copy.stream, LogStream(copy.stream, kind))
        self.streams = streams

    def _account_for(self, gone: list[LogFile]) -> None:
        """One scan later, since a file that is being renamed can be missed once."""
        for at in {file.at.number: file.at for file in gone if not file.copies}.values():
            name = os.fsdecode(at.stream)
            successor = self._copies.get(at.inode)
            if at.live and successor is not None and successor.path == name:
                self.troubles["truncations"] += 1
            rotated_unseen = self._resuming and at.live and name in self.streams
            if (at.pending and at.size_bytes != at.offset) or rotated_unseen:
                self.note_gap(name, max(0, at.size_bytes - at.offset))
            at.pending = at.live = False
        self._resuming = False

    def _tidy(self, now_s: float) -> None:
        for stream in self.streams.values():
            for file in stream.files:
                if file.held_since_s is not None and file.copies:
                    file.at.pending = True
        for copy in list(self._descriptors.open):
            owner = self._registry.owners.get(copy)
            wanted = owner is not None and copy is owner.copies[0]
            recent = not copy.compressed and now_s - copy.changed_s < _KEEP_OPEN_S
            if owner is None or not wanted or not (owner.at.pending or recent or copy.missing_since_s is not None):
                copy.close()
