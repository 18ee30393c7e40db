"""Decides which older requests stay when the store is full.

An older request stands on up to three kinds of shelf, and stays for as long as it stands on any:
- its hour's shelf of the slowest, which loses its quickest first;
- if it is severe, its hour's shelf of bursts and failures, which is thinned evenly;
- the shelf of each incident that it lies in, which is thinned evenly too, the examples last.

The fullest shelf is trimmed first, so a storm thins only itself.
"""

import sqlite3
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, NamedTuple

import msgspec

from kvwatch.base.stamps import SECOND_US, parse_stamp
from kvwatch.logs.operations import SDK
from kvwatch.store import schema
from kvwatch.store.admission import is_severe

SLOWEST: Final = 0  # the kinds of shelf; they are stored
SEVERE: Final = 1
INCIDENT: Final = 2

_HOUR_S: Final = 3600
_INCIDENT_HOURS: Final = 8  # an incident's shelf has the room of this many hours' shelves
_INCIDENT_MARGIN_US: Final = 10 * SECOND_US
_EXAMPLE_WORTH: Final = 1 << 32  # more than any checksum
_MAX_WORTH: Final = 1 << 62
_MAX_SLOWEST_BYTES: Final = 8192  # a longer trace counts as this much, so that it does not stand for its hour alone
_SAMPLED_ROWS: Final = 256


class IncidentProof(NamedTuple):
    """What a stored incident needs: its time on the shared clock, and the trace ids of its examples."""

    start_us: int
    end_us: int
    examples: frozenset[str]


class Shelf(NamedTuple):
    """One row of the table `shelves`."""

    kind: int
    start_s: int
    size_bytes: int


class _StoredIncident(msgspec.Struct):
    """The fields of a stored incident that say what its proof is."""

    start: str = ""
    end: str = ""
    examples: list[str] = []


def proofs_in(connection: sqlite3.Connection) -> list[IncidentProof]:
    (lines,) = connection.execute("SELECT CAST(group_concat(incident, char(10)) AS BLOB) FROM incidents").fetchone()
    proofs = []
    for line in (lines or b"").splitlines():
        with suppress(ValueError, msgspec.DecodeError):
            stored = msgspec.json.decode(line, type=_StoredIncident)
            start_us, end_us = (parse_stamp(each) if each else 0 for each in (stored.start, stored.end))
            proofs.append(IncidentProof(start_us, end_us, frozenset(stored.examples) - {""}))
    return proofs


def unshelved_bytes(connection: sqlite3.Connection) -> float:
    """The size of the newest requests, which are all kept. It is estimated from rows that are spread over them."""
    row_ids = range(_shelved_through(connection) + 1, (schema.first_and_last(connection, "requests", "id")[1] or 0) + 1)
    step = len(row_ids) // _SAMPLED_ROWS + 1
    query = f"SELECT total({schema.REQUEST_BYTES}) FROM requests WHERE id IN ({schema.listed(row_ids[::step])})"
    return float(connection.execute(query).fetchone()[0]) * step


def shelve(connection: sqlite3.Connection, proofs: Sequence[IncidentProof], count: int, size_bytes: int) -> bool:
    """Shelves the oldest requests that are on no shelf yet, up to a count and a size. False if there are none."""
    condition, values = "id > ? ORDER BY id LIMIT ?", (_shelved_through(connection), count)
    columns = "id", schema.as_hex("identity"), schema.REQUEST_BYTES
    rows = schema.first_to_fill(
        schema.select_rows(connection, columns, f"requests WHERE {condition}", values), size_bytes
    )
    if not rows:
        return False
    bodies = dict(schema.select_requests(connection, condition, (values[0], len(rows))))
    slow = schema.select_slow_limits(connection)
    offsets_us = schema.select_offsets_us(connection)
    ends_us = [schema.end_us_of(bytes.fromhex(identity)) for _, identity, _ in rows]
    reach_us = _INCIDENT_MARGIN_US + max(map(abs, offsets_us.values()), default=0)
    first_us, last_us = min(ends_us) - reach_us, max(ends_us) + reach_us
    near = [proof for proof in proofs if proof.start_us <= last_us and proof.end_us >= first_us]
    places = []
    for (row_id, identity, row_bytes), end_us in zip(rows, ends_us, strict=True):
        request = schema.RequestFields()
        with suppress(KeyError, msgspec.DecodeError):
            request = msgspec.json.decode(bodies[row_id], type=schema.RequestFields)
        hour_s, lot = end_us // SECOND_US // _HOUR_S * _HOUR_S, zlib.crc32(identity.encode())
        places.append((SLOWEST, hour_s, min(request.total_us, _MAX_WORTH), row_id, min(row_bytes, _MAX_SLOWEST_BYTES)))
        if is_severe(request.outcome, request.total_us, request.op, request.keys, slow):
            places.append((SEVERE, hour_s, lot, row_id, row_bytes))
        shared_us = end_us - offsets_us.get((request.client if request.side == SDK else request.node) or "", 0)
        for proof in near:
            if proof.start_us - _INCIDENT_MARGIN_US <= shared_us < proof.end_us + _INCIDENT_MARGIN_US:
                worth = _EXAMPLE_WORTH if request.trace_id in proof.examples else lot
                places.append((INCIDENT, proof.start_us // SECOND_US, worth, row_id, row_bytes))
    schema.insert_new(connection, "places", ("kind", "start_s", "worth", "request_id", "size_bytes"), places)
    return True


def hours(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT count(*) FROM shelves WHERE kind = ?", (SLOWEST,)).fetchone()[0])


def fullest(connection: sqlite3.Connection, kinds: Sequence[int], over_bytes: int) -> Shelf | None:
    fill = f"size_bytes / CASE kind WHEN {INCIDENT} THEN {_INCIDENT_HOURS} ELSE 1 END"
    query = f"SELECT * FROM shelves WHERE kind IN ({schema.listed(kinds)}) AND size_bytes > ? ORDER BY {fill} DESC"
    found = connection.execute(f"{query}, start_s LIMIT 1", (over_bytes,)).fetchall()
    return Shelf(*found[0]) if found else None


def trim(connection: sqlite3.Connection, shelf: Shelf, count: int, size_bytes: int) -> list[int]:
    """Takes the least worthy off a shelf, up to a count and a size. Returns the ids of those that stand on no other."""
    on_shelf = f"places WHERE kind = {shelf.kind} AND start_s = {shelf.start_s}"
    source = f"{on_shelf} ORDER BY worth, request_id LIMIT {count}"
    least = schema.first_to_fill(
        schema.select_rows(connection, ("worth", "request_id", "size_bytes"), source), size_bytes
    )
    row_ids = [row_id for _, row_id, _ in least]
    connection.execute(f"DELETE FROM {on_shelf} AND (worth, request_id) <= (?, ?)", least[-1][:2])
    held = schema.select_ids(connection, f"places WHERE request_id IN ({schema.listed(row_ids)})", (), "request_id")
    return list(set(row_ids).difference(held))


def _shelved_through(connection: sqlite3.Connection) -> int:
    last_id = schema.first_and_last(connection, "places", "request_id")[1]
    return last_id or (schema.first_and_last(connection, "requests", "id")[0] or 1) - 1
