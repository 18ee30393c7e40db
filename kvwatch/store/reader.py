"""Reads what a daemon kept, also while it runs. Never writes."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Final

import msgspec

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.evidence import restore_detail
from kvwatch.diagnose.request import Request, request_from_json
from kvwatch.store.schema import DATABASE_NAME, refuse_if_newer

_PAGE_ROWS: Final = 1000
_MAX_DETAIL_BYTES: Final = 8 << 20  # of lines in one answer; further requests come without theirs


class StoreReader:
    """Looks up kept requests and incidents.

    Every read is short, so that a slow consumer never keeps the daemon's write-ahead log from shrinking.
    """

    def __init__(self, state_dir: Path) -> None:
        self._database = state_dir / DATABASE_NAME

    def rows(self, after_id: int = 0) -> Iterator[tuple[int, Request]]:
        """Kept requests with their row ids, in the order in which they were kept, without bars or events."""
        while True:
            with self._connect() as connection:
                page = connection.execute(
                    "SELECT id, request FROM requests WHERE id > ? ORDER BY id LIMIT ?", (after_id, _PAGE_ROWS)
                ).fetchall()
                requests = [(row_id, _decode(body)) for row_id, body in page]
            yield from requests
            if len(page) < _PAGE_ROWS:
                return
            after_id = page[-1][0]

    def last_id(self) -> int:
        with self._connect() as connection:
            return int(connection.execute("SELECT coalesce(max(id), 0) FROM requests").fetchone()[0])

    def detailed(self, row_id: int) -> Request | None:
        """With bars and events. None if it has been pruned since."""
        found = self._detailed("id = ?", row_id, 1)
        return found[0] if found else None

    def trace(self, trace_id: str, limit: int = 1000) -> list[Request]:
        """Every kept request with this id, with bars and events."""
        return self._detailed("trace_id = ?", trace_id, limit)

    def stored(self, trace_id: str, limit: int = 1000) -> list[tuple[bytes, bytes]]:
        """The same requests unparsed: each as JSON, and its lines."""
        with self._connect() as connection:
            query = "SELECT request, evidence FROM requests WHERE trace_id = ? ORDER BY id LIMIT ?"
            return [(body, zlib.decompress(lines)) for body, lines in connection.execute(query, (trace_id, limit))]

    def trace_ids(self, prefix: str, limit: int) -> list[str]:
        with self._connect() as connection:
            found = connection.execute(
                "SELECT DISTINCT trace_id FROM requests WHERE trace_id >= ? AND trace_id <= ? LIMIT ?",
                (prefix, prefix + "\U0010ffff", limit),
            )
            return [trace_id for (trace_id,) in found]

    def incidents(self) -> list[dict[str, Any]]:
        with self._connect() as connection:
            found = connection.execute("SELECT incident FROM incidents ORDER BY rowid")
            return [msgspec.json.decode(body) for (body,) in found]

    def _detailed(self, condition: str, value: str | int, limit: int) -> list[Request]:
        requests, room_bytes = [], _MAX_DETAIL_BYTES
        with self._connect() as connection:
            query = f"SELECT request, evidence FROM requests WHERE {condition} ORDER BY id LIMIT ?"
            for body, evidence in connection.execute(query, (value, limit)):
                request = _decode(body)
                if room_bytes > 0:
                    lines = zlib.decompress(evidence)
                    room_bytes -= len(lines)
                    restore_detail(request, lines)
                requests.append(request)
        return requests

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            self._database.stat()
        except FileNotFoundError:
            raise KvwatchError(f"no kvwatch state in {self._database.parent}") from None
        except OSError as error:
            raise KvwatchError(f"cannot read {self._database}: {error.strerror}") from None
        if not os.access(self._database, os.R_OK):
            raise KvwatchError(f"cannot read {self._database}: it is private to uid {self._database.stat().st_uid}")
        # Closing any descriptor of the file would drop the locks of a daemon in this process.
        if not Path(f"{self._database}-wal").exists():
            refuse_if_newer(self._database)
        try:
            with closing(self._open()) as connection:
                refuse_if_newer(self._database, connection.execute("PRAGMA user_version").fetchone()[0])
                yield connection
        except (sqlite3.Error, zlib.error, msgspec.DecodeError) as error:
            raise KvwatchError(f"cannot read {self._database}: {error}") from None

    def _open(self) -> sqlite3.Connection:
        uri = self._database.absolute().as_uri()
        connection = sqlite3.connect(f"{uri}?mode=ro", uri=True, timeout=5)
        try:
            connection.execute("PRAGMA user_version")
        except sqlite3.OperationalError:
            # A copy on a read-only disk, where SQLite cannot make its shared-memory file.
            connection.close()
            return sqlite3.connect(f"{uri}?immutable=1", uri=True)
        return connection


def _decode(body: bytes) -> Request:
    request = request_from_json(msgspec.json.decode(body))
    request.slow = request.outcome != "error"  # one of the two is why it was kept
    return request
