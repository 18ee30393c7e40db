"""Pages on disk. A reader sees a whole page or the one before it, never a part."""

import os
import re
import time
from calendar import timegm
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import copyfileobj
from typing import BinaryIO, Final

from kvwatch.report import assets

LATEST: Final = "latest.html"
_NAME_FORMAT: Final = "snapshot-%Y%m%dT%H%M%SZ.html"
_NAME: Final = re.compile(r"snapshot-([1-9]\d{3})(0[1-9]|1[0-2])(\d\d)T(\d\d)(\d\d)(\d\d)Z\.html", re.ASCII)
_UNFINISHED: Final = re.compile(r"\.kvwatch-\d+\.tmp")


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

    def put(self, page: bytes, now_s: float) -> Path:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self._directory / time.strftime(_NAME_FORMAT, time.gmtime(now_s))
        # First, so that a full disk gets its room back.
        self._prune(now_s, self._keep_bytes - 2 * len(page))
        self._put_script()
        for target in (path, self._directory / LATEST):
            with replacing(target, 0o600) as file:
                file.write(page)
        return path

    def _put_script(self) -> None:
        source, target = assets.script_path(), self._directory / assets.script_name()
        if not target.exists() or target.stat().st_size != source.stat().st_size:
            with source.open("rb") as script, replacing(target, 0o600) as file:
                copyfileobj(script, file)

    def _prune(self, now_s: float, room_bytes: int) -> None:
        oldest_written_s = float("inf")
        with os.scandir(self._directory) as entries:
            newest_first = sorted(entries, key=lambda entry: entry.name, reverse=True)
        for entry in newest_first:
            with suppress(FileNotFoundError, IsADirectoryError):
                if named := _NAME.fullmatch(entry.name):
                    facts = entry.stat()
                    room_bytes -= facts.st_size
                    if room_bytes < 0 or now_s - timegm(tuple(map(int, named.groups()))) > self._keep_s:
                        os.unlink(entry)
                    else:
                        oldest_written_s = min(oldest_written_s, facts.st_mtime)
                elif _UNFINISHED.fullmatch(entry.name):
                    os.unlink(entry)
        self._prune_scripts(oldest_written_s)

    def _prune_scripts(self, oldest_written_s: float) -> None:
        """Another version's script goes once no snapshot is older than this version's."""
        scripts = {path.name: path for path in self._directory.glob(assets.SCRIPT_GLOB)}
        current = scripts.pop(assets.script_name(), None)
        if scripts and current is not None and current.stat().st_mtime <= oldest_written_s:
            for path in scripts.values():
                path.unlink(missing_ok=True)
