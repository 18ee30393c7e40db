"""Finds kept requests by key or by pod.

A term is a hash of one key or pod name. The table `search_terms` holds the terms of each request, sorted first by
block, which is a run of 16,384 request ids. So a commit changes only the pages of the newest block, pruning drops
whole blocks, and a lookup takes one seek in each block.

An entry may be left over from a request that is gone, and two names may share a hash, so a reader checks what it
finds. The index may also lag, as after an upgrade: `indexed_through` says how far it goes.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

import msgspec

from kvwatch.store.schema import first_and_last, has_table, insert_new, select_ids, select_requests

BLOCK_BITS: Final = 14
_REQUESTS_PER_STEP: Final = 2000


class _Names(msgspec.Struct):
    """The fields of a stored request that can be searched for."""

    key: str | None = None
    client: str | None = None
    node: str | None = None
    suspects: list[str] = []


_DECODER: Final = msgspec.json.Decoder(_Names)


def term_of(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1  # 31 bits take four bytes in SQLite


def indexed_through(connection: sqlite3.Connection) -> int:
    """The request id up to which every request is in the index.

    SQLite gives an id out again once the last row is deleted, and an older kvwatch does that without telling the
    index. So the id counts only while it still belongs to the same request.
    """
    if not has_table(connection, "search_progress"):
        return 0
    query = "SELECT id FROM search_progress p CROSS JOIN requests r ON r.id = p.request_id AND r.identity = p.identity"
    return next((int(row_id) for (row_id,) in connection.execute(query).fetchall()), 0)


def set_indexed_through(connection: sqlite3.Connection, row_id: int) -> None:
    connection.execute("DELETE FROM search_progress")
    connection.execute(
        "INSERT INTO search_progress SELECT id, identity FROM requests WHERE id <= ? ORDER BY id DESC LIMIT 1",
        (row_id,),
    )


def extend(connection: sqlite3.Connection) -> bool:
    """Indexes the next few requests. False if there were none."""
    values = indexed_through(connection), _REQUESTS_PER_STEP
    requests = select_requests(connection, "id > ? ORDER BY id LIMIT ?", values)
    if not requests:
        return False
    entries = []
    for row_id, body in requests:
        with suppress(ValueError, msgspec.DecodeError):  # a reader says so when it meets that request
            names = _DECODER.decode(body)
            for name in {names.key, names.client, names.node, *names.suspects}:
                if name:
                    entries.append((row_id >> BLOCK_BITS, term_of(name), row_id))
    insert_new(connection, "search_terms", ("block", "term", "request_id"), entries)
    set_indexed_through(connection, requests[-1][0])
    return True


def drop_unused_block(connection: sqlite3.Connection) -> bool:
    """Drops one block all of whose requests are gone. False if there is none."""
    first_id, last_id = first_and_last(connection, "requests", "id")
    in_use = _blocks(first_id, last_id) if first_id and last_id else range(0)
    for block in first_and_last(connection, "search_terms", "block"):
        if block is not None and block not in in_use:
            connection.execute("DELETE FROM search_terms WHERE block = ?", (block,))
            return True
    return False


def candidates(connection: sqlite3.Connection, name: str, first_id: int, last_id: int) -> Iterator[list[int]]:
    """For each block of that range, the last first: the ids of the requests that may have this key or pod."""
    through_id = indexed_through(connection)
    for block in reversed(_blocks(first_id, last_id)):
        start_id, end_id = block << BLOCK_BITS, min(last_id, ((block + 1) << BLOCK_BITS) - 1)
        row_ids = []
        if through_id and through_id >= start_id:
            source = "search_terms WHERE block = ? AND term = ? AND request_id <= ?"
            row_ids = select_ids(connection, source, (block, term_of(name), through_id), "request_id")
        if through_id < end_id:
            source = "requests WHERE id BETWEEN ? AND ? AND instr(request, ?)"
            values = max(start_id, through_id + 1), end_id, msgspec.json.encode(name)
            row_ids += select_ids(connection, source, values)
        yield row_ids


def _blocks(first_id: int, last_id: int) -> range:
    return range(first_id >> BLOCK_BITS, (last_id >> BLOCK_BITS) + 1)
