"""Finds kept requests by key, by pod, or by another word that their row shows.

A term is one key or one pod. The keys of a batch call are in its lines. The table `search_terms` holds a hash of each
term of each request, sorted first by block, which is a run of 16,384 request ids. So a commit changes only the pages
of the newest block, pruning drops whole blocks, and a lookup takes one seek in each block.

An entry may be left over from a request that is gone, and two terms may share a hash, so a reader checks what it
finds. The index may also lag, as after an upgrade: `indexed_through` says how far it goes.

Other words, such as a status, are seldom searched for and would double the index, so a search for one reads the store.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

import msgspec

from kvwatch.diagnose.request import request_from_json
from kvwatch.store.schema import first_and_last, has_table, insert_new, select_ids, select_lines, select_requests

BLOCK_BITS: Final = 14
_REQUESTS_PER_STEP: Final = 2000
_BATCH_KEYS_PER_STEP: Final = 20_000
_LEAST_BATCH_KEYS: Final = 100  # reading a batch's lines costs as much as indexing that many
_NO_BATCH: Final = (b'"keys":1,', b'"keys":null')


class _Names(msgspec.Struct):
    """The fields of a stored request that can be searched for."""

    key: str | None = None
    keys: int | None = None
    client: str | None = None
    node: str | None = None
    suspects: list[str] = []


_DECODER: Final = msgspec.json.Decoder(_Names)


class _Row(_Names):
    """What a row of a table shows of a request."""

    op: str = ""
    outcome: str = ""
    status: int = 0
    status_name: str = ""
    peers: list[str] = []
    phases: dict[str, int] = {}
    tags: dict[str, int] = {}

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

    def hashed(self) -> int:
        return zlib.crc32(self.name.encode(), self.is_key) >> 1  # 31 bits take four bytes in SQLite

    def condition(self) -> tuple[str, list[bytes]]:
        """SQL that holds for every request with this term, and its values."""
        name = msgspec.json.encode(self.name)
        if self.is_key:
            return "(instr(request, ?) OR NOT (instr(request, ?) OR instr(request, ?)))", [b'"key":' + name, *_NO_BATCH]
        return "instr(request, ?)", [name]


def indexed_through(connection: sqlite3.Connection) -> int:
    """The request id up to which every request is in the index.

    SQLite gives an id out again once the last row is deleted, and an older kvwatch does that without telling the
    index. So the id counts only while it still belongs to the same request.
    """
    if not has_table(connection, "search_reach"):
        return 0
    query = "SELECT id FROM search_reach p CROSS JOIN requests r ON r.id = p.request_id AND r.identity = p.identity"
    return next((int(row_id) for (row_id,) in connection.execute(query).fetchall()), 0)


def set_indexed_through(connection: sqlite3.Connection, row_id: int) -> None:
    connection.execute("DELETE FROM search_reach")
    connection.execute(
        "INSERT INTO search_reach SELECT id, identity FROM requests WHERE id <= ? ORDER BY id DESC LIMIT 1",
        (row_id,),
    )


def extend(connection: sqlite3.Connection) -> bool:
    """Indexes the next few requests. False if there were none."""
    values = indexed_through(connection), _REQUESTS_PER_STEP
    requests = select_requests(connection, "id > ? ORDER BY id LIMIT ?", values)
    if not requests:
        return False
    entries, room = [], _BATCH_KEYS_PER_STEP
    for row_id, body in requests:
        with suppress(
            ValueError, KeyError, zlib.error, msgspec.DecodeError
        ):  # a reader says so when it meets that request
            names = _DECODER.decode(body)
            terms = [Term(pod, False) for pod in {names.client, names.node, *names.suspects} if pod]
            keys = [names.key] if names.key else []
            if names.key and names.keys != 1:
                request = request_from_json(msgspec.json.decode(body))
                request.read_lines = partial(select_lines, connection, row_id)
                keys = request.named_keys()
                room -= max(len(keys), _LEAST_BATCH_KEYS)
            terms += [Term(key, True) for key in keys]
            entries += [(row_id >> BLOCK_BITS, term.hashed(), row_id) for term in terms]
        if room <= 0:
            break
    insert_new(connection, "search_terms", ("block", "term", "request_id"), entries)
    set_indexed_through(connection, row_id)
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


def candidates(connection: sqlite3.Connection, term: Term, first_id: int, last_id: int) -> Iterator[list[int]]:
    """For each block of that range, the last first: the ids of the requests that may have this term."""
    through_id = indexed_through(connection)
    for block in reversed(_blocks(first_id, last_id)):
        start_id, end_id = block << BLOCK_BITS, min(last_id, ((block + 1) << BLOCK_BITS) - 1)
        row_ids = []
        if through_id and through_id >= start_id:
            source = "search_terms WHERE block = ? AND term = ? AND request_id <= ?"
            row_ids = select_ids(connection, source, (block, term.hashed(), through_id), "request_id")
        if through_id < end_id:
            condition, texts = term.condition()
            source = f"requests WHERE id BETWEEN ? AND ? AND {condition}"
            row_ids += select_ids(connection, source, (max(start_id, through_id + 1), end_id, *texts))
        yield row_ids


def with_word(connection: sqlite3.Connection, word: str) -> Iterator[list[int]]:
    """The ids of the requests whose row shows this word in any case, a few at a time, the last first."""
    first_id, last_id = first_and_last(connection, "requests", "id")
    word = " ".join(word.lower().split())
    part = msgspec.json.encode(word.rpartition(" ")[2]).decode()[1:-1] if word.isascii() else ""
    condition = "id > ? AND id <= ? AND instr(lower(CAST(request AS TEXT)), ?)"
    for end_id in range(last_id or 0, (first_id or 1) - 1, -_REQUESTS_PER_STEP):
        rows = select_requests(connection, condition, (end_id - _REQUESTS_PER_STEP, end_id, part))
        yield [row_id for row_id, body in rows if word in _ROW_DECODER.decode(body).words()]


def _blocks(first_id: int, last_id: int) -> range:
    return range(first_id >> BLOCK_BITS, (last_id >> BLOCK_BITS) + 1)
