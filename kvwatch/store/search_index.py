"""Finds kept requests by key, by pod, or by another word that their row shows.

A term is one key or one pod. The keys of a batch call are in its lines. The table `search_terms` holds a hash of each
term of each request, sorted first by block, which is a run of 16,384 request ids. So a commit changes only the pages
of the newest block, pruning sweeps one block at a time, and a lookup takes one seek in each block.

An entry may be left over from a request that is gone, and two terms may share a hash, so a reader checks what it
finds. The index may also lag, as after an upgrade: `indexed_through` says how far it goes.

Other words, such as a status, are seldom searched for and would double the index, so a search for one reads the store.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Final, NamedTuple

import msgspec

from kvwatch.diagnose.request import request_from_json
from kvwatch.store import schema
from kvwatch.store.schema import insert_new, select_ids, select_lines, select_requests

BLOCK_BITS: Final = 14
_REQUESTS_PER_STEP: Final = 2000
_BATCH_KEYS_PER_STEP: Final = 20_000
_LEAST_BATCH_KEYS: Final = 100  # reading a batch's lines costs as much as indexing that many
_AS_STORED: Final = "main.requests"  # a scan does not go through the view of upgrading.py
_NO_BATCH: Final = (b'"keys":1,', b'"keys":null')
_DECODER: Final = msgspec.json.Decoder(schema.RequestFields)


class _Row(schema.RequestFields):
    """What a row of a table shows of a request."""

    status: int = 0
    status_name: str = ""
    peers: tuple[str, ...] = ()
    phases: dict[str, int] = msgspec.field(default_factory=dict)
    tags: dict[str, int] = msgspec.field(default_factory=dict)

    def words(self) -> set[str]:
        parties = [each for each in (self.client, self.node, *self.suspects, *self.peers) if each]
        hosts = [each.rpartition(":")[0] for each in parties]
        largest = max(sorted(self.phases), key=self.phases.__getitem__, default="")
        status = str(self.status), self.status_name, f"{self.status} {self.status_name}"
        return {each.lower() for each in (*parties, *hosts, *status, *self.tags, largest, self.op, self.outcome)}


_ROW_DECODER: Final = msgspec.json.Decoder(_Row)


class Term(NamedTuple):
    """A key and a pod of the same name are two terms. So a search for the one reads no request of the other."""

    name: str
    is_key: bool

    def condition(self) -> tuple[str, list[bytes]]:
        """SQL that holds for every request with this term, and its values."""
        name = msgspec.json.encode(self.name)
        if self.is_key:
            return "(instr(request, ?) OR NOT (instr(request, ?) OR instr(request, ?)))", [b'"key":' + name, *_NO_BATCH]
        return "instr(request, ?)", [name]


def _hashed(name: str, is_key: bool) -> int:
    return zlib.crc32(name.encode(), is_key) >> 1  # 31 bits take four bytes in SQLite


def indexed_through(connection: sqlite3.Connection) -> int:
    """The request id up to which every request is in the index."""
    return int(connection.execute("SELECT indexed_through FROM search_state").fetchone()[0])


def note_deleted(connection: sqlite3.Connection, condition: str) -> None:
    """Call it before requests go. SQLite gives an id out again once the last row is deleted."""
    connection.execute(
        f"INSERT INTO stale_blocks SELECT id >> {BLOCK_BITS}, sum({schema.REQUEST_BYTES}) FROM requests "
        f"WHERE {condition} GROUP BY 1 ON CONFLICT (block) DO UPDATE SET gone_bytes = gone_bytes + excluded.gone_bytes"
    )
    last_id = f"coalesce((SELECT id FROM requests WHERE NOT ({condition}) ORDER BY id DESC LIMIT 1), 0)"
    connection.execute(f"UPDATE search_state SET indexed_through = min(indexed_through, {last_id})")


def extend(connection: sqlite3.Connection) -> bool:
    """Indexes the next few requests. False if there were none."""
    values = indexed_through(connection), _REQUESTS_PER_STEP
    requests = select_requests(connection, "id > ? ORDER BY id LIMIT ?", values)
    if not requests:
        return False
    entries, room = [], _BATCH_KEYS_PER_STEP
    for row_id, body in requests:
        try:
            names = _DECODER.decode(body)
            keys = [names.key] if names.key else []
            if names.key and names.keys != 1:
                request = request_from_json(msgspec.json.decode(body))
                request.read_lines = partial(select_lines, connection, row_id)
                keys = request.named_keys()
                room -= max(len(keys), _LEAST_BATCH_KEYS)
        except (ValueError, KeyError, zlib.error, msgspec.DecodeError):
            continue  # a reader says so when it meets that request
        block = row_id >> BLOCK_BITS
        entries += [(block, _hashed(pod, False), row_id) for pod in {names.client, names.node, *names.suspects} if pod]
        entries += [(block, _hashed(key, True), row_id) for key in keys]
        if room <= 0:
            break
    insert_new(connection, "search_terms", ("block", "term", "request_id"), entries)
    connection.execute("UPDATE search_state SET indexed_through = ?", (row_id,))
    return True


def sweep_block(connection: sqlite3.Connection, over_bytes: int) -> bool:
    """Once requests of that size have gone, drops their entries from the block that lost most. False if not yet."""
    query = "SELECT block, max(gone_bytes), total(gone_bytes) FROM stale_blocks"
    block, _, gone_bytes = connection.execute(query).fetchone()
    if gone_bytes <= over_bytes:
        return False
    held = f"SELECT id FROM requests WHERE id >= {block << BLOCK_BITS} AND id < {(block + 1) << BLOCK_BITS}"
    connection.execute(f"DELETE FROM search_terms WHERE block = ? AND request_id NOT IN ({held})", (block,))
    connection.execute("DELETE FROM stale_blocks WHERE block = ?", (block,))
    return True


def candidates(connection: sqlite3.Connection, term: Term, first_id: int, last_id: int) -> Iterator[list[int]]:
    """The ids in that range of the requests that may have this term, some at a time, the last first."""
    through_id, span = indexed_through(connection), 1 << BLOCK_BITS
    while last_id >= first_id:
        start_id = max(first_id, last_id - span + 1)
        blocks = schema.listed(range(start_id >> BLOCK_BITS, (last_id >> BLOCK_BITS) + 1))
        source = f"search_terms WHERE block IN ({blocks}) AND term = ? AND request_id BETWEEN ? AND ?"
        row_ids = select_ids(connection, source, (_hashed(*term), start_id, min(last_id, through_id)), "request_id")
        if through_id < last_id:
            condition, texts = term.condition()
            source = f"{_AS_STORED} WHERE id BETWEEN ? AND ? AND {condition}"
            row_ids += select_ids(connection, source, (max(start_id, through_id + 1), last_id, *texts))
        yield row_ids
        last_id, span = start_id - 1, 2 * span  # older blocks are thinned, and many


def with_word(connection: sqlite3.Connection, word: str) -> Iterator[list[int]]:
    """The ids of the requests whose row shows this word in any case, a few at a time, the last first."""
    last_id = schema.first_and_last(connection, _AS_STORED, "id")[1] or 0
    word = " ".join(word.lower().split())
    part = msgspec.json.encode(word.rpartition(" ")[2]).decode()[1:-1] if word.isascii() else ""
    condition = "id BETWEEN ? AND ? AND instr(lower(CAST(request AS TEXT)), ?)"
    while start_id := schema.start_of_last(connection, _AS_STORED, last_id, _REQUESTS_PER_STEP):
        rows = select_requests(connection, condition, (start_id, last_id, part), _AS_STORED)
        yield [row_id for row_id, body in rows if word in _ROW_DECODER.decode(body).words()]
        last_id = start_id - 1
