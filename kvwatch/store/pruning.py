"""Keeps the database within its age and size, in steps that each need about 2 MiB of free disk.

A step is one transaction. SQLite copies every page that a transaction changes into its write-ahead log, so removing
half the store at once would first make it half as large again.
"""

import sqlite3
from contextlib import suppress
from typing import Final

import msgspec

from kvwatch.store import search_index

STEP_ROWS: Final = 256  # deleting a row changes about one page of an index
_STEP_BYTES: Final = 32 << 20  # of deleted rows; their own pages are freed without being copied
_RESOURCE_ROW_BYTES: Final = 400  # about, with its index entry
_SIDE_TABLE_SHARE: Final = 0.1  # of the room, for each table but `requests`

# The tables that are pruned, each with the size of a row. Rows are in the order in which they were kept.
_ROW_BYTES: Final = {
    "incidents": "length(incident)",
    "changes": "2 * length(change)",  # with its key and the indexes
    "example_requests": "length(request) + length(evidence)",
    "resources": str(_RESOURCE_ROW_BYTES),
    "requests": "length(request) + length(evidence)",
}


class _Examples(msgspec.Struct):
    """The one field of a stored incident that pruning needs."""

    examples: list[str] = []


class Pruner:
    """Removes what is too old and, when the room is used up, the oldest requests. Then it shrinks the file.

    Incidents, their examples, changes and resource samples are small and are what people come back for. They outlast
    the other requests, as long as each kind takes no more than a tenth of the room.
    """

    def __init__(self, keep_s: float, room_bytes: int) -> None:
        self.step_rows = STEP_ROWS  # the caller lowers it while the disk is too full for a whole step
        self._keep_s = keep_s
        self._room_bytes = room_bytes
        self._example_ids: set[str] | None = None

    def note_incidents_changed(self) -> None:
        self._example_ids = None

    def remove_some(self, connection: sqlite3.Connection, wall_s: float) -> bool:
        """One step, inside the caller's transaction. False if nothing has to go."""
        return (
            (self.step_rows == STEP_ROWS and search_index.drop_unused_block(connection))
            or self._remove_expired(connection, wall_s - self._keep_s)
            or self._remove_excess(connection)
        )

    def shrink_file(self, connection: sqlite3.Connection) -> bool:
        """One step, outside any transaction: gives free pages back to the disk. False if there is no need."""
        used_bytes, free_bytes = _page_bytes(connection)
        if not free_bytes or (used_bytes + free_bytes <= self._room_bytes and free_bytes < used_bytes // 4):
            return False  # new rows will use them
        connection.executescript(f"PRAGMA incremental_vacuum({self.step_rows})")
        return _page_bytes(connection)[1] < free_bytes

    def _remove_expired(self, connection: sqlite3.Connection, oldest_s: float) -> bool:
        # An incident is renewed while it lasts, so those are not in the order of their age.
        expired = "SELECT rowid FROM incidents WHERE kept_at_s < ? LIMIT ?"
        if connection.execute(f"DELETE FROM incidents WHERE rowid IN ({expired})", (oldest_s, self.step_rows)).rowcount:
            self.note_incidents_changed()
            return True
        for table in ("changes", "example_requests", "resources", "requests"):
            first = connection.execute(f"SELECT kept_at_s FROM {table} ORDER BY rowid LIMIT 1").fetchone()
            if first is not None and first[0] < oldest_s:
                last_id = self._end_of_step(connection, table, _STEP_BYTES)
                connection.execute(f"DELETE FROM {table} WHERE rowid <= ? AND kept_at_s < ?", (last_id, oldest_s))
                return True
        return False

    def _remove_excess(self, connection: sqlite3.Connection) -> bool:
        (checkpoint_bytes,) = connection.execute("SELECT total(length(body)) FROM checkpoint").fetchone()
        excess_bytes = _page_bytes(connection)[0] - int(checkpoint_bytes) - self._room_bytes
        if excess_bytes <= 0:  # the checkpoint comes on top, so that it never pushes evidence out
            return False
        table, size_bytes = self._table_over_its_share(connection) or ("requests", excess_bytes)
        last_id = self._end_of_step(connection, table, min(_STEP_BYTES, size_bytes + self._room_bytes // 100))
        if not last_id:
            return False
        if table == "requests":
            self._save_examples(connection, last_id)
        connection.execute(f"DELETE FROM {table} WHERE rowid <= ?", (last_id,))
        return True

    def _table_over_its_share(self, connection: sqlite3.Connection) -> tuple[str, int] | None:
        """A table other than `requests` that takes more than its tenth, and by how many bytes."""
        for table in ("incidents", "changes", "example_requests", "resources"):
            over_bytes = int(_size_bytes(connection, table) - self._room_bytes * _SIDE_TABLE_SHARE)
            if over_bytes > 0:
                return table, over_bytes
        return None

    def _end_of_step(self, connection: sqlite3.Connection, table: str, size_bytes: int) -> int:
        """The id up to which the table's first rows take `size_bytes` or fill a step. 0 if it has none."""
        first = f"SELECT rowid AS row_id, {_ROW_BYTES[table]} AS size FROM {table} ORDER BY rowid LIMIT ?"
        query = f"SELECT group_concat(row_id || ' ' || size) FROM ({first})"
        (found,) = connection.execute(query, (self.step_rows,)).fetchone()  # as one row: each must win the GIL back
        rows = sorted(tuple(map(int, each.split())) for each in found.split(",")) if found else [(0, 0)]
        for row_id, row_bytes in rows:
            size_bytes -= row_bytes
            if size_bytes <= 0:
                return row_id
        return rows[-1][0]

    def _save_examples(self, connection: sqlite3.Connection, last_id: int) -> None:
        if self._example_ids is None:
            self._example_ids = _example_ids(connection)
        query = "SELECT group_concat(hex(trace_id)) FROM requests WHERE id <= ?"
        going = connection.execute(query, (last_id,)).fetchone()[0].split(",")
        columns = "identity, trace_id, kept_at_s, request, evidence"
        for trace_id in self._example_ids.intersection(bytes.fromhex(each).decode(errors="replace") for each in going):
            connection.execute(
                f"INSERT OR REPLACE INTO example_requests ({columns}) "
                f"SELECT {columns} FROM requests WHERE trace_id = ? AND id <= ?",
                (trace_id, last_id),
            )


def _example_ids(connection: sqlite3.Connection) -> set[str]:
    (lines,) = connection.execute("SELECT CAST(group_concat(incident, char(10)) AS BLOB) FROM incidents").fetchone()
    trace_ids: set[str] = set()
    for line in (lines or b"").splitlines():
        with suppress(msgspec.DecodeError):
            trace_ids.update(msgspec.json.decode(line, type=_Examples).examples)
    return trace_ids - {""}


def _size_bytes(connection: sqlite3.Connection, table: str) -> float:
    query = f"SELECT total({_ROW_BYTES[table]}) FROM {table}"
    if table == "resources":  # too many to count at each step
        rows = "(SELECT max(id) FROM resources) - (SELECT min(id) FROM resources) + 1"
        query = f"SELECT total({rows}) * {_RESOURCE_ROW_BYTES}"
    return float(connection.execute(query).fetchone()[0])


def _page_bytes(connection: sqlite3.Connection) -> tuple[int, int]:
    """The bytes in pages that are in use, and in free ones."""
    used_bytes, free_bytes = connection.execute(
        "SELECT (page_count - freelist_count) * page_size, freelist_count * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    return used_bytes, free_bytes
