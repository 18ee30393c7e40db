"""Writes the state directory. One daemon owns it, and uses it from one thread.

A commit holds kept requests and, now and then, a checkpoint, all or nothing. So a checkpoint is never ahead
of the requests, and a request that is read again after a crash meets its own identity and is kept once.
"""

import errno
import fcntl
import os
import shutil
import sqlite3
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, NamedTuple

import structlog

from kvwatch.base.errors import KvwatchError, UsageError
from kvwatch.store.schema import DATABASE_NAME, MIGRATIONS, refuse_if_newer

DAMAGED_NAME: Final = "damaged"
_FULLY_CHECKED_BYTES: Final = 128 << 20  # in a larger database, damage is found when it is met
_MAX_LOG_BYTES: Final = 4 << 20
_ROWS_PER_STATEMENT: Final = 150  # each statement must win the GIL back from the tailer
_MAY_PASS: Final = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS})
_DAMAGE: Final = frozenset({sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR})

log = structlog.get_logger()


class RequestRow(NamedTuple):
    """One kept request, as the table `requests` holds it."""

    identity: bytes
    trace_id: str
    kept_at_s: int
    request: bytes
    evidence: bytes


@dataclass
class PendingWrites:
    """All that one commit writes."""

    rows: list[RequestRow] = field(default_factory=list)
    withdrawn: list[bytes] = field(default_factory=list)  # identities; they go before `rows` come
    incidents: dict[str, bytes | None] = field(default_factory=dict)  # None removes one
    checkpoint: list[bytes] | None = None
    watched_ids: list[str] = field(default_factory=list)


class CommitResult(NamedTuple):
    """What a commit did, and how the store stands after it."""

    new_rows: int
    size_bytes: int
    kept_ids: set[str]  # those of the watched ids that are in the store


class Database:
    """The one writer of a state directory. It locks the directory, commits, prunes, and sets damage aside."""

    def __init__(self, state_dir: Path, keep_s: float, keep_bytes: int) -> None:
        self.resets = 0
        self._directory = state_dir
        self._path = state_dir / DATABASE_NAME
        self.keep_s = keep_s
        self._keep_bytes = keep_bytes
        self._lock: int | None = None
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def start(self) -> list[bytes] | None:
        """Returns the checkpoint's parts. A full or read-only disk is no reason not to start."""
        try:
            return self._checkpoint(self._connect())
        except OSError as error:
            if error.errno in _MAY_PASS:
                return self._checkpoint_if_readable()
            cause = f"{error.strerror} (as uid {os.geteuid()})"
            raise UsageError(f"--state-dir: cannot use {error.filename or self._directory}: {cause}") from None
        except sqlite3.Error as error:
            self._recover_from(error)
            return self._checkpoint_if_readable()

    def commit(self, batch: PendingWrites, wall_s: float) -> CommitResult:
        """Raises OSError if nothing was written. The next commit starts afresh."""
        try:
            connection = self._connect()
            connection.execute("BEGIN IMMEDIATE")
            new_rows = _write(connection, batch, int(wall_s))
            pruned = self._prune(connection, wall_s)
            connection.execute("COMMIT")
        except sqlite3.Error as error:
            self._recover_from(error)
            raise OSError(errno.EIO, str(error)) from None
        except KvwatchError as error:
            raise OSError(errno.EBUSY, str(error)) from None
        kept_ids: set[str] = set()
        with suppress(sqlite3.Error):
            kept_ids = _kept_among(connection, batch.watched_ids)
            if pruned:
                connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")
        return CommitResult(new_rows, sum(path.stat().st_size for path in self._files()), kept_ids)

    def close(self) -> None:
        self._disconnect()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is not None:
            with suppress(OSError):
                if self._path.stat().st_ino == self._inode:
                    return self._connection
            self.close()  # somebody removed it
        self._take_lock()
        refuse_if_newer(self._path)
        if self._path.is_dir():
            self.set_aside("it is a directory")
        os.close(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))  # SQLite gives its other files this mode
        self._inode = self._path.stat().st_ino
        connection = self._connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        refuse_if_newer(self._path, version)
        log_bytes = min(_MAX_LOG_BYTES, self._keep_bytes // 10)
        connection.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            f"PRAGMA journal_size_limit = {log_bytes}; PRAGMA wal_autocheckpoint = {log_bytes // 4096};"
            "PRAGMA temp_store = MEMORY; PRAGMA busy_timeout = 2000"
        )
        for step in range(max(version, 0), len(MIGRATIONS)):
            connection.executescript(f"BEGIN; {MIGRATIONS[step]} PRAGMA user_version = {step + 1}; COMMIT")
            connection.execute("PRAGMA wal_checkpoint")  # the version belongs in the file's header
        return connection

    def _take_lock(self) -> None:
        if self._lock is None:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                raise KvwatchError(f"another kvwatch is using {self._directory}: give another --state-dir") from None
            self._lock = lock

    def _checkpoint(self, connection: sqlite3.Connection) -> list[bytes] | None:
        small = self._path.stat().st_size <= _FULLY_CHECKED_BYTES
        if small and connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            self.set_aside("it fails SQLite's check")
            return None
        parts = connection.execute("SELECT checksum, body FROM checkpoint ORDER BY part").fetchall()
        if any(not isinstance(body, bytes) or zlib.crc32(body) != checksum for checksum, body in parts):
            self.set_aside("its checkpoint fails its checksum")
            return None
        return [body for _, body in parts] or None

    def _checkpoint_if_readable(self) -> list[bytes] | None:
        with suppress(sqlite3.Error, OSError):
            connection = sqlite3.connect(f"{self._path.absolute().as_uri()}?immutable=1", uri=True)
            try:
                return self._checkpoint(connection)
            finally:
                connection.close()
        return None

    def _recover_from(self, error: sqlite3.Error) -> None:
        self._disconnect()
        if (error.sqlite_errorcode or 0) & 0xFF in _DAMAGE:
            with suppress(OSError):
                self.set_aside(str(error))

    def set_aside(self, cause: str) -> None:
        """Only the latest damaged database is kept."""
        self._disconnect()
        aside = self._directory / DAMAGED_NAME
        shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir(mode=0o700, exist_ok=True)
        for path in self._files():
            path.rename(aside / path.name)
        self.resets += 1
        log.error("state_set_aside", cause=cause, moved_to=str(aside))

    def _disconnect(self) -> None:
        if self._connection is not None:
            with suppress(sqlite3.Error):
                self._connection.close()
            self._connection = None

    def _files(self) -> list[Path]:
        return list(self._directory.glob(f"{DATABASE_NAME}*"))

    def _prune(self, connection: sqlite3.Connection, wall_s: float) -> bool:
        """Rows are in the order of their age, so no query here looks at more than it removes."""
        before = connection.total_changes
        oldest_s = wall_s - self.keep_s
        connection.execute("DELETE FROM incidents WHERE kept_at_s < ?", (oldest_s,))
        connection.execute(
            "DELETE FROM requests WHERE id < coalesce("
            "(SELECT id FROM requests WHERE kept_at_s >= ? ORDER BY id LIMIT 1), (SELECT max(id) + 1 FROM requests))",
            (oldest_s,),
        )
        room_bytes = self._keep_bytes - 2 * min(_MAX_LOG_BYTES, self._keep_bytes // 10)
        while (used_bytes := _used_bytes(connection)) > room_bytes:
            span = "SELECT min(id) FROM requests UNION ALL SELECT max(id) FROM requests"
            (first,), (last,) = connection.execute(span).fetchall()
            if first is None:
                break
            share = max(0.01, (1 - room_bytes / used_bytes) / 2)
            connection.execute("DELETE FROM requests WHERE id <= ?", (first + int((last - first) * share),))
        return connection.total_changes > before


def _write(connection: sqlite3.Connection, batch: PendingWrites, wall_s: int) -> int:
    for identity in batch.withdrawn:
        connection.execute("DELETE FROM requests WHERE identity = ?", (identity,))
    before = connection.total_changes
    for start in range(0, len(batch.rows), _ROWS_PER_STATEMENT):
        rows = batch.rows[start : start + _ROWS_PER_STATEMENT]
        places = ", ".join(["(?, ?, ?, ?, ?)"] * len(rows))
        connection.execute(
            f"INSERT OR IGNORE INTO requests ({', '.join(RequestRow._fields)}) VALUES {places}",
            [value for row in rows for value in row],
        )
    new_rows = connection.total_changes - before
    for key, incident in batch.incidents.items():
        if incident is None:
            connection.execute("DELETE FROM incidents WHERE key = ?", (key,))
        else:
            connection.execute(
                "INSERT INTO incidents VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET kept_at_s = ?2, incident = ?3",
                (key, wall_s, incident),
            )
    if batch.checkpoint is not None:
        connection.execute("DELETE FROM checkpoint")
        parts = [(part, zlib.crc32(body), body) for part, body in enumerate(batch.checkpoint)]
        connection.executemany("INSERT INTO checkpoint VALUES (?, ?, ?)", parts)
    return new_rows


def _kept_among(connection: sqlite3.Connection, trace_ids: list[str]) -> set[str]:
    places = ", ".join("?" * len(trace_ids))
    query = f"SELECT group_concat(DISTINCT hex(trace_id)) FROM requests WHERE trace_id IN ({places})"
    found = connection.execute(query, trace_ids).fetchone()[0]  # as one row: each must win the GIL back
    return {bytes.fromhex(each).decode() for each in found.split(",")} if found else set()


def _used_bytes(connection: sqlite3.Connection) -> int:
    """Without the checkpoint, which must not push evidence out."""
    pages = "(page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    query = f"SELECT (SELECT {pages}) - (SELECT total(length(body)) FROM checkpoint)"
    return int(connection.execute(query).fetchone()[0])
