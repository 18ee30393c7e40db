"""The state directory as files: its lock, whose it is, and where a damaged database goes."""

import fcntl
import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Final, Literal

import structlog

from kvwatch.base.errors import KvwatchError
from kvwatch.store.schema import DATABASE_NAME, JOINER_MARK, refuse_if_newer

DAMAGED_NAME: Final = "damaged"
MAX_SET_ASIDE: Final = 5  # in one run

Command = Literal["run", "join"]

log = structlog.get_logger()


class StateDirectory:
    """The directory around the database. Only the process that holds its lock may change anything in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / DATABASE_NAME
        self.write_ahead_log = path / f"{DATABASE_NAME}-wal"
        self._lock: int | None = None
        self._set_aside = 0

    def lock(self) -> None:
        """Makes the directory if there is none."""
        if self._lock is None:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                raise KvwatchError(f"another kvwatch is using {self.path}: give another --state-dir") from None
            self._lock = lock

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def size_bytes(self) -> int:
        size_bytes = 0
        for path in self._files():
            with suppress(OSError):
                size_bytes += path.stat().st_size
        return size_bytes

    @contextmanager
    def untouched(self) -> Iterator[sqlite3.Connection]:
        """A connection that writes nothing, and makes no file. It sees what a killed process left in the log."""
        _, write_ahead_log, shared_memory = self._files()
        options = "readonly_shm=1" if write_ahead_log.exists() and shared_memory.exists() else "immutable=1"
        with closing(sqlite3.connect(f"{self.database.absolute().as_uri()}?mode=ro&{options}", uri=True)) as connection:
            yield connection

    def refuse_unless_for(self, command: Command) -> None:
        """Raises KvwatchError if the state is a newer kvwatch's, or the other command's."""
        refuse_if_newer(self.database)
        with suppress(sqlite3.Error), self.untouched() as connection:  # damage is dealt with when it is opened to write
            self.refuse_by_content(connection, command)

    def refuse_by_content(self, connection: sqlite3.Connection, command: Command) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        refuse_if_newer(self.database, version)
        if version <= 0:
            return
        for checksum, body in connection.execute("SELECT checksum, body FROM checkpoint WHERE part = 0").fetchall():
            owner = "join" if body == JOINER_MARK else "run"
            if owner != command and is_intact(checksum, body):
                advice = f"give `kvwatch {command}` another --state-dir"
                raise KvwatchError(f"{self.path} belongs to `kvwatch {owner}`: {advice}")

    def set_aside(self, cause: str) -> bool:
        """Moves the database to `damaged/`, or from the second time in a run to `damaged/2/` and so on.

        The first time replaces what earlier runs left there. False if too many have been set aside: a disk that
        spoils every database must not be filled with them.
        """
        if self._set_aside >= MAX_SET_ASIDE:
            return False
        aside = self.path / DAMAGED_NAME
        if self._set_aside:
            aside /= str(self._set_aside + 1)
        else:
            shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._set_aside += 1
        for path in self._files():
            with suppress(FileNotFoundError):
                path.rename(aside / path.name)
        log.error("state_set_aside", cause=cause, moved_to=str(aside))
        return True

    def _files(self) -> list[Path]:
        return [self.database, self.write_ahead_log, self.path / f"{DATABASE_NAME}-shm"]


def is_intact(checksum: int, body: object) -> bool:
    """Whether a part of the checkpoint is as it was written."""
    return isinstance(body, bytes) and zlib.crc32(body) == checksum
