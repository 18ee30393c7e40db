"""Finds the row ids of kept requests by time, by the start of a trace id, or by a term."""

import sqlite3
from collections.abc import Iterable
from typing import Final, NamedTuple

from kvwatch.diagnose.request import Request
from kvwatch.store import schema, search_index
from kvwatch.store.schema import select_ids
from kvwatch.store.search_index import Term

_END_OF_TIME_US: Final = (1 << 63) - 1
SEARCH_LIMIT: Final = 100
_LAST_CHARACTER: Final = "\U0010ffff"
STARTS_WITH: Final = "trace_id BETWEEN ? AND ?"
ENDS_WITHIN: Final = "identity >= ? AND identity < ?"


class Search(NamedTuple):
    """Asks for the last `limit` kept requests that match all that is given."""

    id_prefix: str | None = None  # in any case
    key: str | None = None  # any key of a request
    pod: str | None = None  # its client, its node or a suspect
    since_us: int | None = None
    until_us: int | None = None
    limit: int = SEARCH_LIMIT
    word: str | None = None  # anything else that its row shows; it takes the place of `id_prefix`

    def candidates(self, connection: sqlite3.Connection) -> Iterable[Iterable[int]]:
        """Sets of row ids that may match, by the index that narrows them most. Later sets hold earlier rows."""
        if self.word:
            return search_index.with_word(connection, self.word)
        if self.id_prefix:
            return [ids_by_prefix(connection, spellings_of(connection, "requests", self.id_prefix))]
        if not (name := self.key or self.pod):
            return [ids_by_time(connection, self.since_us, self.until_us)]
        if self.since_us is None and self.until_us is None:
            first_id, last_id = schema.first_and_last(connection, "requests", "id")
        else:
            query = f"SELECT min(id), max(id) FROM requests WHERE {ENDS_WITHIN}"
            first_id, last_id = connection.execute(query, identity_range(self.since_us, self.until_us)).fetchone()
        term = Term(storable(name), is_key=bool(self.key))
        return search_index.candidates(connection, term, first_id, last_id) if first_id and last_id else []

    def matches(self, request: Request) -> bool:
        """Whether a candidate has the pod and the key."""
        if self.pod and self.pod not in (request.client, request.node, *request.suspects):
            return False
        return not self.key or request.key == self.key or self.key in request.named_keys()


def time_range(since_us: int | None, until_us: int | None) -> tuple[int, int]:
    return since_us or 0, _END_OF_TIME_US if until_us is None else until_us


def identity_range(since_us: int | None, until_us: int | None) -> list[bytes]:
    return [schema.identity_prefix(at_us) for at_us in time_range(since_us, until_us)]


def ids_by_time(connection: sqlite3.Connection, since_us: int | None, until_us: int | None) -> list[int]:
    return select_ids(connection, f"requests WHERE {ENDS_WITHIN}", identity_range(since_us, until_us))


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
