"""Decides what it means that a log file is no longer found: a loss, a truncation, or nothing.

A scan can miss a file that is being renamed, and a whole directory can be away for a while, as when a volume is
mounted again. So a file counts as lost only once a later scan has had a clear view of its directory.
"""

import os
from typing import Final, NamedTuple

from kvwatch.tail.log_file import LogFile

PATIENCE_S: Final = 60  # without a clear view for so long, the file counts as lost all the same


class Departure(NamedTuple):
    """A log file that no file on disk holds any more."""

    file: LogFile
    since_s: float
    while_stopped: bool  # it comes from a checkpoint, and this process has never seen it

    @property
    def stream(self) -> str:
        return os.fsdecode(self.file.position.stream)


class Departures:
    """The files that have gone, and of which it is not known yet whether they will be back."""

    def __init__(self) -> None:
        self._waiting: dict[LogFile, Departure] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, files: list[LogFile], now_s: float, while_stopped: bool) -> None:
        for file in files:
            if not file.disk_files and (file.position.pending or file.position.live):  # no other can be a loss
                self._waiting[file] = Departure(file, now_s, while_stopped)

    def take_certain(self, now_s: float, directories_in_view: set[str]) -> list[Departure]:
        """Those that are gone for good. Files that have come back are dropped."""
        absent = [each for each in self._waiting.values() if not each.file.disk_files]
        certain, self._waiting = [], {}
        for each in absent:
            in_view = os.path.dirname(each.stream) in directories_in_view
            if in_view or each.file.was_deleted or now_s - each.since_s >= PATIENCE_S:
                certain.append(each)
            else:
                self._waiting[each.file] = each
        return certain

    def has_live_file_outside(self, directories: set[str]) -> bool:
        live = (each for each in self._waiting.values() if each.file.position.live)
        return any(os.path.dirname(each.stream) not in directories for each in live)
