"""The files that had one name, oldest first."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Final

from kvwatch.base.stamps import SECOND_US, without_zone
from kvwatch.tail.disk_file import DiskFile
from kvwatch.tail.log_file import LogFile
from kvwatch.tail.names import rotated_at_us

_MAX_ZONE_US: Final = 14 * 3600 * SECOND_US
_WRITTEN_WITHIN_US: Final = 90 * SECOND_US


@dataclass
class LogStream:
    """One log through all its rotations, such as a worker's `access.log`. It has no files while that is empty."""

    name: str
    kind: str
    files: list[LogFile] = field(default_factory=list)
    interrupted: bool = False  # a file was renamed under it: only the next scan can tell what comes next

    def next_file(self) -> LogFile | None:
        for file in () if self.interrupted else self.files:
            if file.position.pending and file.disk_files:
                return file
        return None

    def has_unread(self) -> bool:
        return self.next_file() is not None

    def next_first_us(self) -> int:
        """The first timestamp of the file that is read next, or 0."""
        file = self.next_file()
        return file.current.first_us if file else 0

    def unread_bytes(self) -> int:
        return sum(file.unread_bytes for file in self.files)

    def changed_s(self) -> float:
        return max((file.current.changed_s for file in self.files if file.disk_files), default=-inf)

    def held_since_s(self) -> float | None:
        return min((file.held_since_s for file in self.files if file.held_since_s is not None), default=None)

    def zone_us(self) -> int | None:
        """How far its timestamps are ahead of UTC, if its newest file lets that be guessed."""
        for disk_file in [file.current for file in self.files if file.disk_files][-1:]:
            with suppress(OSError):
                return _zone_us(disk_file.last_stamp_us(), disk_file)
        return None

    def sort(self) -> None:
        """The live file comes last. A clock can step back, so names order the others better than first lines."""
        rotated = [file for file in self.files if not file.position.live or file.current.missing_since_s is not None]
        times_us = _rotation_times_us(rotated) or [file.current.first_us for file in rotated]
        order = dict(zip(rotated, times_us, strict=True))
        self.files.sort(key=lambda file: (order.get(file, inf), file.current.first_us))


def _rotation_times_us(files: list[LogFile]) -> list[int]:
    """When each file was rotated, by its name. Empty unless every name tells.

    Names hold local time, which repeats an hour when summer time ends. Mtimes tell the two apart, unless the
    files were copied.
    """
    stamps_us = [max(rotated_at_us(os.path.basename(each.path)) for each in file.disk_files) for file in files]
    if not all(stamps_us):
        return []
    zones_us = [_zone_us(stamp_us, file.current) for stamp_us, file in zip(stamps_us, files, strict=True)]
    if None in zones_us:
        return stamps_us
    return [stamp_us - (zone_us or 0) for stamp_us, zone_us in zip(stamps_us, zones_us, strict=True)]


def _zone_us(stamp_us: int, disk_file: DiskFile) -> int | None:
    """`stamp_us` is a local time close to the file's last write. None if the mtime does not bear that out."""
    ahead_us = stamp_us - disk_file.size_and_mtime[1] // 1000
    zone_us = ahead_us - without_zone(ahead_us)
    return zone_us if abs(zone_us) <= _MAX_ZONE_US and abs(ahead_us - zone_us) <= _WRITTEN_WITHIN_US else None
