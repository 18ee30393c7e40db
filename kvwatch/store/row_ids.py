"""Finds the row ids of kept requests by time, by the start of a trace id, or by a term."""

import sqlite3
from collections.abc import Iterable
from typing import Final

from kvwatch.store import schema, search_index
from kvwatch.store.schema import select_ids
from kvwatch.store.search_index import Term

END_OF_TIME_US: Final = (1 << 63) - 1
_LAST_CHARACTER: Final = "\U0010ffff"
STARTS_WITH: Final = "trace_id BETWEEN ? AND ?"
ENDS_WITHIN: Final = "identity >= ? AND identity < ?"


def candidate_ids(
    connection: sqlite3.Connection, id_prefix: str | None, term: Term | None, since_us: int | None, until_us: int | None
) -> Iterable[Iterable[int]]:
    """Sets of row ids that may match, by the index that narrows them most. Later sets hold earlier rows."""
    if id_prefix:
        return [ids_by_prefix(connection, spellings_of(connection, "requests", id_prefix))]
    source, identities = f"requests WHERE {ENDS_WITHIN}", identity_range(since_us, until_us)
    if term is None:
        return [select_ids(connection, source, identities)]
    if since_us is None and until_us is None:
        first_id, last_id = schema.first_and_last(connection, "requests", "id")
    else:
        first_id, last_id = connection.execute(f"SELECT min(id), max(id) FROM {source}", identities).fetchone()
    return search_index.candidates(connection, term, first_id, last_id) if first_id and last_id else []


def identity_range(since_us: int | None, until_us: int | None) -> tuple[bytes, bytes]:
    until_us = END_OF_TIME_US if until_us is None else until_us
    return schema.identity_prefix(since_us or 0), schema.identity_prefix(until_us)


def ids_by_prefix(connection: sqlite3.Connection, prefixes: Iterable[str]) -> list[int]:
    source = f"requests WHERE {STARTS_WITH}"
    return list({row_id for prefix in prefixes for row_id in select_ids(connection, source, id_range(prefix))})


def spellings_of(connection: sqlite3.Connection, table: str, prefix: str) -> list[str]:
    """The mixtures of upper and lower case in which `prefix` begins a kept id.

    They are grown one character at a time, and each is looked up at once, so the ordinary index is enough.
    """
    query, spellings = f"SELECT 1 FROM {table} WHERE {STARTS_WITH} LIMIT 1", [""]
    for character in prefix:
        cases = {character, character.lower(), character.upper()}
        spellings = [start + case for start in spellings for case in cases]
        if len(cases) > 1:
            spellings = [each for each in spellings if connection.execute(query, id_range(each)).fetchall()]
    return spellings


def id_range(prefix: str) -> tuple[str, str]:
    return storable(prefix), storable(prefix) + _LAST_CHARACTER


def storable(text: str) -> str:
    """SQLite refuses the surrogates that stand for bytes that are not UTF-8, as a command line may hold."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
