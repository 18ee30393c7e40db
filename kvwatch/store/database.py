"""Writes the state directory. One daemon owns it, and uses it from one thread at a time.

A commit holds kept requests and, now and then, a checkpoint, all or nothing. So a checkpoint is never ahead
of the requests, and a request that is read again after a crash meets its own identity and is kept once.

Each SQL statement and each row that is fetched must win the GIL back from the tailer, which can take 5 ms.
That is why rows are written and read many at a time.
"""

import errno
import os
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, NamedTuple

import msgspec
import structlog

from kvwatch.base.errors import KvwatchError, UsageError
from kvwatch.changes.change import Change
from kvwatch.logs.resources import ResourceSample
from kvwatch.store import schema, search_index, upgrading
from kvwatch.store.directory import Command, StateDirectory, is_intact
from kvwatch.store.pruning import STEP_ROWS, Pruner, delete_requests
from kvwatch.store.schema import RequestRow

_FULLY_CHECKED_BYTES: Final = 128 << 20  # in a larger database, damage is found when it is met
_MAX_LOG_BYTES: Final = 4 << 20
# About one request. Thinning leaves holes in a larger page, which SQLite keeps until two thirds of it are empty.
_PAGE_BYTES: Final = 2048
_STEPS_PER_COMMIT: Final = 6
_MAX_EARLIER_PODS: Final = 2000
_MAY_PASS: Final = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EROFS})

log = structlog.get_logger()


@dataclass
class PendingWrites:
    """All that one commit writes."""

    rows: list[RequestRow] = field(default_factory=list)
    withdrawn: list[bytes] = field(default_factory=list)  # identities; they go before `rows` come
    incidents: dict[str, bytes | None] = field(default_factory=dict)  # None removes one
    changes: dict[str, Change | None] = field(default_factory=dict)  # the same
    resources: list[ResourceSample] = field(default_factory=list)
    pod_facts: dict[str, bytes] = field(default_factory=dict)
    left_out: Counter[int] = field(default_factory=Counter)  # requests by minute
    checkpoint: list[bytes] | None = None

    def can_wait(self) -> bool:
        """Resource samples and facts about pods are not worth a commit of their own."""
        return self.checkpoint is None and not (self.rows or self.withdrawn or self.incidents or self.changes)


class StoreStatus(NamedTuple):
    """How the store stands after a change."""

    size_bytes: int
    kept_ids: set[str]  # those of the trace ids asked about that are in the store


class Database:
    """The one writer of a state directory. Call `start`, then `commit`, and `tidy` while it `is_untidy`."""

    def __init__(self, state_dir: Path, keep_s: float, keep_bytes: int) -> None:
        self.resets = 0  # times that the database was lost, and an empty one begun
        self.keep_s = keep_s
        self.is_untidy = False  # `tidy` may have work to do
        self._directory = StateDirectory(state_dir)
        self._log_bytes = min(_MAX_LOG_BYTES, keep_bytes // 10)
        self._pruner = Pruner(keep_s, keep_bytes - 2 * self._log_bytes)
        self._command: Command = "run"
        self._connection: sqlite3.Connection | None = None
        self._tidying_error: str | None = None  # the one that was logged last
        self._inode: int | None = None  # of the database that was last opened

    def start(self, command: Command = "run") -> list[bytes] | None:
        """Returns the checkpoint's parts. A full or read-only disk is no reason not to start."""
        schema.refuse_old_sqlite()
        self._command = command
        try:
            return self._read_checkpoint(self._connect())
        except OSError as error:
            if error.errno not in _MAY_PASS:
                cause = f"{error.strerror} (as uid {os.geteuid()})"
                raise UsageError(f"--state-dir: cannot use {error.filename or self._directory.path}: {cause}") from None
        except sqlite3.Error as error:
            self._recover_from(error)
        with suppress(sqlite3.Error), self._directory.untouched() as connection:
            return self._read_checkpoint(connection)
        return None

    def commit(self, writes: PendingWrites, wall_s: float) -> int:
        """Writes, and then tidies about as much as it wrote. Returns the number of new requests.

        Raises OSError if nothing was written. The next commit starts afresh.
        """
        self.is_untidy = True
        with self._using() as connection:
            connection.execute("BEGIN IMMEDIATE")
            new_rows = _write(connection, writes, int(wall_s))
            connection.execute("COMMIT")
        if writes.incidents:
            self._pruner.note_incidents_changed()
        for _ in range(_STEPS_PER_COMMIT + 6 * new_rows // STEP_ROWS):
            if self.is_untidy:
                self.tidy(wall_s)
        return new_rows

    def tidy(self, wall_s: float) -> None:
        """One short step of pruning, shrinking, upgrading or indexing. A nearly full disk gets smaller steps."""
        while True:
            try:
                with self._using() as connection:
                    self.is_untidy = self._tidy(connection, wall_s)
            except OSError as error:
                if error.errno != errno.ENOSPC or self._pruner.step_rows == 1:
                    self.is_untidy = False  # until the next commit
                    if error.strerror != self._tidying_error:
                        self._tidying_error = error.strerror
                        log.warning("pruning_failed", error=error.strerror, effect="the store may outgrow its limits")
                    return
                self._pruner.step_rows = max(1, self._pruner.step_rows // 4)
            else:
                self._pruner.step_rows = min(STEP_ROWS, self._pruner.step_rows + 1)
                return

    def status(self, trace_ids: list[str]) -> StoreStatus:
        kept_ids: set[str] = set()
        with suppress(sqlite3.Error):
            if self._connection is not None:
                kept_ids = _kept_among(self._connection, trace_ids)
        return StoreStatus(self._directory.size_bytes(), kept_ids)

    def close(self) -> None:
        self._disconnect()
        self._directory.unlock()

    def _tidy(self, connection: sqlite3.Connection, wall_s: float) -> bool:
        """Space is given back before the index takes more."""
        connection.execute("BEGIN IMMEDIATE")
        removed = self._pruner.remove_some(connection, wall_s)
        connection.execute("COMMIT")
        if removed or self._pruner.shrink_file(connection):
            connection.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
            return True
        connection.execute("BEGIN IMMEDIATE")
        worked = upgrading.rewrite_some(connection) or search_index.extend(connection)
        connection.execute("COMMIT")
        return worked

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        """Every failure comes out as an OSError."""
        try:
            yield self._connect()
        except sqlite3.Error as error:
            self._recover_from(error)
            may_be_full = _code_of(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)  # a quota gives the latter
            raise OSError(errno.ENOSPC if may_be_full else errno.EIO, str(error)) from None
        except KvwatchError as error:
            raise OSError(errno.EBUSY, str(error)) from None

    def _connect(self) -> sqlite3.Connection:
        directory = self._directory
        if self._inode is not None and _inode_of(directory.database) != self._inode:
            self.close()
            self._note_reset()
            effect = "kept requests and incidents are lost; a new store begins"
            log.error("state_removed", path=str(directory.database), effect=effect)
        if self._connection is not None:
            return self._connection
        directory.lock()
        directory.refuse_unless_for(self._command)
        if directory.database.is_dir():
            self._set_aside("it is a directory")
        os.close(os.open(directory.database, os.O_RDWR | os.O_CREAT, 0o600))  # SQLite gives its other files this mode
        self._inode = _inode_of(directory.database)
        self._connection = sqlite3.connect(directory.database, isolation_level=None, check_same_thread=False)
        try:
            directory.refuse_by_content(self._connection, self._command)  # a copy's log is seen only now
        except KvwatchError:
            self._disconnect()
            raise
        _prepare(self._connection, self._log_bytes)
        return self._connection

    def _read_checkpoint(self, connection: sqlite3.Connection) -> list[bytes] | None:
        is_writable = connection is self._connection
        small = is_writable and self._directory.size_bytes() <= _FULLY_CHECKED_BYTES
        if small and connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            self._set_aside("it fails SQLite's check")
            return None
        parts = connection.execute("SELECT checksum, body FROM checkpoint ORDER BY part").fetchall()
        if all(is_intact(checksum, body) for checksum, body in parts):
            return [body for _, body in parts] or None
        if is_writable:
            self._set_aside("its checkpoint fails its checksum")
        return None

    def _recover_from(self, error: sqlite3.Error) -> None:
        """Only a corrupt file is set aside. A full disk, a lock or a statement that fails says nothing against it."""
        self._disconnect()
        bad_header = str(error) == "unsupported file format"  # it has no code of its own
        if _code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or bad_header:
            with suppress(OSError):
                self._set_aside(str(error))

    def _set_aside(self, cause: str) -> None:
        self._disconnect()
        if self._directory.set_aside(cause):
            self._note_reset()

    def _note_reset(self) -> None:
        self.resets += 1
        self._inode = None
        self._pruner.note_incidents_changed()

    def _disconnect(self) -> None:
        if self._connection is not None:
            with suppress(sqlite3.Error):
                self._connection.close()
            self._connection = None


def _code_of(error: sqlite3.Error) -> int:
    """SQLite's primary result code, or 0 for an error of Python's own."""
    return (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF


def _inode_of(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def _prepare(connection: sqlite3.Connection, log_bytes: int) -> None:
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version <= 0:
        connection.executescript(f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL")
    (page_bytes,) = connection.execute("PRAGMA page_size").fetchone()
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;"
        f"PRAGMA journal_size_limit = {log_bytes}; PRAGMA wal_autocheckpoint = {log_bytes // page_bytes};"
        "PRAGMA busy_timeout = 2000;"
        "PRAGMA secure_delete = OFF"  # some systems turn it on, and then every freed page is written once more
    )
    upgrading.migrate(connection, version)


def _write(connection: sqlite3.Connection, writes: PendingWrites, wall_s: int) -> int:
    for identity in writes.withdrawn:
        delete_requests(connection, schema.select_ids(connection, "requests WHERE identity = ?", (identity,)))
        connection.execute("DELETE FROM example_requests WHERE identity = ?", (identity,))
    schema.add_left_out(connection, writes.left_out, wall_s)
    new_rows = schema.insert_new(connection, "requests", RequestRow._fields, writes.rows)
    samples = [(each.at_us, each.pod, wall_s, schema.encode_sample(each)) for each in writes.resources]
    schema.insert_new(connection, "resources", ("at_us", "pod", "kept_at_s", "sample"), samples)
    for key, incident in writes.incidents.items():
        if incident is None:
            connection.execute("DELETE FROM incidents WHERE key = ?", (key,))
        else:
            connection.execute(
                "INSERT INTO incidents VALUES (?, ?, ?) "
                "ON CONFLICT (key) DO UPDATE SET kept_at_s = excluded.kept_at_s, incident = excluded.incident",
                (key, wall_s, incident),
            )
    connection.executemany("DELETE FROM changes WHERE key = ?", [(key,) for key in writes.changes])
    changes = [(key, each.at_us, wall_s, msgspec.json.encode(each)) for key, each in writes.changes.items() if each]
    schema.insert_new(connection, "changes", ("key", "at_us", "kept_at_s", "change"), changes)
    facts = dict(writes.pod_facts)
    if schema.CLOCK_OFFSETS in facts:
        facts[schema.CLOCK_OFFSETS] = _with_earlier_pods(connection, facts[schema.CLOCK_OFFSETS])
    connection.executemany("INSERT OR REPLACE INTO pod_facts VALUES (?, ?)", facts.items())
    if writes.checkpoint is not None:
        connection.execute("DELETE FROM checkpoint")
        parts = [(part, zlib.crc32(body), body) for part, body in enumerate(writes.checkpoint)]
        connection.executemany("INSERT INTO checkpoint VALUES (?, ?, ?)", parts)
    return new_rows


def _with_earlier_pods(connection: sqlite3.Connection, offsets: bytes) -> bytes:
    """A daemon forgets the clock of a pod that has gone, but its kept requests still need it."""
    known = msgspec.json.decode(offsets)
    with suppress(msgspec.DecodeError):
        earlier = schema.select_offsets_us(connection)
        known |= dict([each for each in earlier.items() if each[0] not in known][:_MAX_EARLIER_PODS])
    return msgspec.json.encode(known)


def _kept_among(connection: sqlite3.Connection, trace_ids: list[str]) -> set[str]:
    places = ", ".join("?" * len(trace_ids))
    query = f"SELECT group_concat(DISTINCT hex(trace_id)) FROM requests WHERE trace_id IN ({places})"
    found = connection.execute(query, trace_ids).fetchone()[0]
    return {bytes.fromhex(each).decode() for each in found.split(",")} if found else set()
