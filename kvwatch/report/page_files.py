"""Pages on disk. A reader sees a whole page or the one before it, never a part."""

import os
import re
import time
from calendar import timegm
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import BinaryIO, Final, NamedTuple

from kvwatch.report import assets

LATEST: Final = "latest.html"
_NAME_FORMAT: Final = "snapshot-%Y%m%dT%H%M%SZ.html"
_NAME: Final = re.compile(r"snapshot-([1-9]\d{3})(0[1-9]|1[0-2])(\d\d)T(\d\d)(\d\d)(\d\d)Z\.html", re.ASCII)
_SCRIPT: Final = re.compile(r"kvwatch-[0-9a-f]{8}\.js")
_UNFINISHED: Final = re.compile(r"\.kvwatch-\d+\.tmp")


class SnapshotFile(NamedTuple):
    """One dated snapshot in the directory."""

    name: str
    taken_s: int
    size_bytes: int
    written_s: float


@contextmanager
def replacing(path: Path, mode: int) -> Iterator[BinaryIO]:
    unfinished = path.with_name(f".kvwatch-{os.getpid()}.tmp")
    try:
        unfinished.unlink(missing_ok=True)
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
        unfinished.replace(path)
    except BaseException:
        with suppress(OSError):
            unfinished.unlink()
        raise


class SnapshotDirectory:
    """The snapshot directory. Only files with kvwatch's own names are ever removed.

    `keep_bytes` covers the snapshots and `latest.html`, and not the shared script. The newest always stays.
    """

    def __init__(self, directory: Path, keep_s: float, keep_bytes: int) -> None:
        self._directory = directory
        self._keep_s = keep_s
        self._keep_bytes = keep_bytes

    def probe(self) -> None:
        """Raises OSError if nothing can be written there."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=self._directory).close()

    def listing(self) -> list[SnapshotFile]:
        """The newest first."""
        files = []
        for path in self._directory.glob("snapshot-*.html"):
            if named := _NAME.fullmatch(path.name):
                with suppress(OSError):
                    taken_s, facts = timegm(tuple(map(int, named.groups()))), path.stat()
                    files.append(SnapshotFile(path.name, taken_s, facts.st_size, facts.st_mtime))
        return sorted(files, reverse=True)

    def read(self, name: str) -> bytes | None:
        """A snapshot or a script. None for any other name, and for a symbolic link, which kvwatch never makes."""
        if name == LATEST or _NAME.fullmatch(name) or _SCRIPT.fullmatch(name):
            with suppress(OSError), open(os.open(self._directory / name, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
                return file.read()
        return None

    def put(self, page: bytes, latest: bytes, now_s: float) -> Path:
        """Writes `page` under its date, and `latest` as latest.html."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self._directory / time.strftime(_NAME_FORMAT, time.gmtime(now_s))
        # First, so that a full disk gets its room back.
        self._prune(now_s, self._keep_bytes - len(page) - len(latest))
        self._put_script()
        for target, html in ((path, page), (self._directory / LATEST, latest)):
            with replacing(target, 0o600) as file:
                file.write(html)
        return path

    def _put_script(self) -> None:
        source, target = assets.script_path(), self._directory / assets.script_name()
        if not target.exists() or target.stat().st_size != source.stat().st_size:
            with source.open("rb") as script, replacing(target, 0o600) as file:
                copyfileobj(script, file)

    def _prune(self, now_s: float, room_bytes: int) -> None:
        names = os.listdir(self._directory)
        unwanted, oldest_written_s = list(filter(_UNFINISHED.fullmatch, names)), inf
        for file in self.listing():
            room_bytes -= file.size_bytes
            if room_bytes < 0 or now_s - file.taken_s > self._keep_s:
                unwanted.append(file.name)
            else:
                oldest_written_s = min(oldest_written_s, file.written_s)
        # Another version's script goes once no snapshot is older than this version's.
        script = self._directory / assets.script_name()
        if script.name in names and script.stat().st_mtime <= oldest_written_s:
            unwanted += [name for name in filter(_SCRIPT.fullmatch, names) if name != script.name]
        for name in unwanted:
            with suppress(FileNotFoundError, IsADirectoryError):
                (self._directory / name).unlink()
