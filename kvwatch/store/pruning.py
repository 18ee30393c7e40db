"""Keeps the database within its age and size, in steps that each need about 2 MiB of free disk.

A step is one transaction. SQLite copies every page that a transaction changes into its write-ahead log, so removing
half the store at once would first make it half as large again.
"""

import sqlite3
from collections import Counter
from typing import Final

from kvwatch.store import schema, search_index, shelves
from kvwatch.store.schema import MINUTE_US, listed
from kvwatch.store.shelves import INCIDENT, SEVERE, SLOWEST, IncidentProof

STEP_ROWS: Final = 256  # deleting a row changes about one page of an index
_RESOURCE_MARGIN_US: Final = 5 * MINUTE_US  # around an incident
_STEP_BYTES: Final = 32 << 20  # of deleted rows; their own pages are freed without being copied
_RESOURCE_ROW_BYTES: Final = 400  # about, with its index entry
# Shares of the room.
_FILLED_SHARE: Final = 0.99  # the rest takes new rows, so that a full file need not grow and shrink with each commit
_SIDE_TABLE_SHARE: Final = 0.1  # for each table but `requests`
_SLOWEST_SHARE: Final = 0.1  # for the slowest of all hours together
_NEWEST_SHARE: Final = 0.25  # for requests that are not thinned yet, so that incidents have time to name theirs
_STALE_SHARE: Final = 0.05  # of requests that are gone, and still in the search index

# The tables other than `requests` that are pruned, each with the size of a row.
_ROW_BYTES: Final = {
    "incidents": "length(incident)",
    "changes": "2 * length(change)",  # with its key and the indexes
    "example_requests": schema.REQUEST_BYTES,
    "left_out": "20",
    "resources": str(_RESOURCE_ROW_BYTES),
}
_UNORDERED: Final = ("incidents", "example_requests", "left_out")  # the others' rows are in the order of age


class Pruner:
    """Removes what is too old and, when the room is used up, what is worth least. Then it shrinks the file.

    Incidents, their examples, changes and resource samples are small and are what people come back for. Each kind may
    take a tenth of the room. Past that, the day that has the most of it loses some.
    """

    def __init__(self, keep_s: float, room_bytes: int) -> None:
        self.step_rows = STEP_ROWS  # the caller lowers it while the disk is too full for a whole step
        self._keep_s = keep_s
        self._room_bytes = room_bytes
        self._known_proofs: list[IncidentProof] | None = None

    def note_incidents_changed(self) -> None:
        self._known_proofs = None

    def remove_some(self, connection: sqlite3.Connection, wall_s: float) -> bool:
        """One step, inside the caller's transaction. False if nothing has to go."""
        return (
            (self.step_rows == STEP_ROWS and search_index.sweep_block(connection, self._share_bytes(_STALE_SHARE)))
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
        for table, row_bytes in (*_ROW_BYTES.items(), ("requests", schema.REQUEST_BYTES)):
            source = f"{table} WHERE kept_at_s < ?"
            if table not in _UNORDERED:
                first = connection.execute(f"SELECT kept_at_s, rowid FROM {table} ORDER BY rowid LIMIT 1").fetchone()
                if first is None or first[0] >= oldest_s:
                    continue
                source += f" AND rowid IN (SELECT rowid FROM {table} ORDER BY rowid LIMIT {self.step_rows})"
            rows = schema.select_rows(connection, ("rowid", row_bytes), f"{source} LIMIT ?", (oldest_s, self.step_rows))
            if rows:
                self._delete(connection, table, [row_id for row_id, _ in schema.first_to_fill(rows, _STEP_BYTES)])
                return True
        return False

    def _remove_excess(self, connection: sqlite3.Connection) -> bool:
        (checkpoint_bytes,) = connection.execute("SELECT total(length(body)) FROM checkpoint").fetchone()
        excess_bytes = _page_bytes(connection)[0] - int(checkpoint_bytes) - self._share_bytes(_FILLED_SHARE)
        if excess_bytes <= 0:  # the checkpoint comes on top, so that it never pushes evidence out
            return False
        for table, row_bytes in _ROW_BYTES.items():
            size = f"count(*) * {row_bytes}" if row_bytes.isdigit() else f"total({row_bytes})"
            (size_bytes,) = connection.execute(f"SELECT {size} FROM {table}").fetchone()
            if (over_bytes := int(size_bytes) - self._share_bytes(_SIDE_TABLE_SHARE)) > 0:
                rows = self._least_needed(connection, table)
                step_bytes = min(_STEP_BYTES, over_bytes + self._room_bytes // 100)
                self._delete(connection, table, [row_id for row_id, _ in schema.first_to_fill(rows, step_bytes)])
                return True
        return self._thin_requests(connection, excess_bytes)

    def _least_needed(self, connection: sqlite3.Connection, table: str) -> list[list[int]]:
        """The ids and sizes of some rows. Resource samples go first where there was no incident, and then evenly."""
        columns, older, order = ("rowid", _ROW_BYTES[table]), f"{table} WHERE TRUE", "rowid"
        if table == "resources":
            newest_rows = self._share_bytes(_SIDE_TABLE_SHARE * _NEWEST_SHARE) // _RESOURCE_ROW_BYTES
            older = f"resources WHERE id <= (SELECT max(id) FROM resources) - {newest_rows}"
            quiet = f"{older} AND at_us / {MINUTE_US} NOT IN ({listed(self._minutes_of_incidents(connection))})"
            if rows := schema.select_rows(connection, columns, f"{quiet} ORDER BY id LIMIT {self.step_rows}"):
                return rows
            order = "id * 40503 % 65521"  # scatters them
        day = "kept_at_s / 86400"
        fullest_day = f"SELECT {day} FROM {older} GROUP BY 1 ORDER BY total({columns[1]}) DESC, 1 LIMIT 1"
        source = f"{older} AND {day} = ({fullest_day}) ORDER BY {order} LIMIT {self.step_rows}"
        return schema.select_rows(connection, columns, source)

    def _thin_requests(self, connection: sqlite3.Connection, excess_bytes: int) -> bool:
        """Mildly slow requests go first, then bursts are thinned, and each hour's slowest go last."""
        floor_bytes = self._share_bytes(_SLOWEST_SHARE) // max(1, shelves.hours(connection))
        if shelf := shelves.fullest(connection, [SLOWEST], floor_bytes + floor_bytes // 4):  # a step is worth its cost
            return self._trim(connection, shelf, shelf.size_bytes - floor_bytes)
        # Shelving takes a little room, and gives none back.
        is_disk_full = self.step_rows < STEP_ROWS
        if is_disk_full or shelves.unshelved_bytes(connection) <= self._share_bytes(_NEWEST_SHARE):
            shelf = shelves.fullest(connection, [SEVERE, INCIDENT], floor_bytes)
        step_bytes = excess_bytes + self._room_bytes // 20
        if shelf is None and shelves.shelve(connection, self._proofs(connection), 4 * self.step_rows, step_bytes):
            return True
        shelf = shelf or shelves.fullest(connection, [SLOWEST, SEVERE, INCIDENT], 0)
        return shelf is not None and self._trim(connection, shelf, shelf.size_bytes // 4)

    def _trim(self, connection: sqlite3.Connection, shelf: shelves.Shelf, size_bytes: int) -> bool:
        row_ids = shelves.trim(connection, shelf, self.step_rows, min(size_bytes, _STEP_BYTES))
        columns = "kept_at_s", "id", schema.as_hex("identity"), schema.as_hex("trace_id")
        if rows := schema.select_rows(connection, columns, f"requests WHERE id IN ({listed(row_ids)})"):
            minutes = Counter(schema.end_us_of(bytes.fromhex(identity)) // MINUTE_US for _, _, identity, _ in rows)
            schema.add_left_out(connection, minutes, rows[-1][0])
            named = {each.encode().hex().upper() for proof in self._proofs(connection) for each in proof.examples}
            examples = listed(row_id for _, row_id, _, trace_id in rows if trace_id in named)
            fields = ", ".join(schema.RequestRow._fields)
            connection.execute(
                f"INSERT OR REPLACE INTO example_requests ({fields}) "
                f"SELECT {fields} FROM requests WHERE id IN ({examples})"
            )
            delete_requests(connection, row_ids)
        return True

    def _delete(self, connection: sqlite3.Connection, table: str, row_ids: list[int]) -> None:
        if table == "requests":
            delete_requests(connection, row_ids)
        else:
            connection.execute(f"DELETE FROM {table} WHERE rowid IN ({listed(row_ids)})")
        if table == "incidents":
            self.note_incidents_changed()

    def _proofs(self, connection: sqlite3.Connection) -> list[IncidentProof]:
        if self._known_proofs is None:
            self._known_proofs = shelves.proofs_in(connection)
        return self._known_proofs

    def _minutes_of_incidents(self, connection: sqlite3.Connection) -> set[int]:
        """With their margins, on any pod's clock. Of a very long one, the first week."""
        offsets_us = schema.select_offsets_us(connection).values()
        shifts = {0, *(round(offset_us / MINUTE_US) for offset_us in offsets_us)}
        minutes: set[int] = set()
        for start_us, end_us, _ in self._proofs(connection):
            first, last = (start_us - _RESOURCE_MARGIN_US) // MINUTE_US, (end_us + _RESOURCE_MARGIN_US) // MINUTE_US
            minutes.update(range(first, last + 1)[: 7 * 24 * 60])
        return {minute + shift for minute in minutes for shift in shifts}

    def _share_bytes(self, share: float) -> int:
        return max(0, int(self._room_bytes * share))


def delete_requests(connection: sqlite3.Connection, row_ids: list[int]) -> None:
    condition = f"id IN ({listed(row_ids)})"
    search_index.note_deleted(connection, condition)
    connection.execute(f"DELETE FROM places WHERE request_id IN ({listed(row_ids)})")
    connection.execute(f"DELETE FROM requests WHERE {condition}")


def _page_bytes(connection: sqlite3.Connection) -> tuple[int, int]:
    """The bytes in pages that are in use, and in free ones."""
    used_bytes, free_bytes = connection.execute(
        "SELECT (page_count - freelist_count) * page_size, freelist_count * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    return used_bytes, free_bytes
