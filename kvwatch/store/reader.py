"""Reads what a daemon kept, also while it runs. Never writes."""

import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Final

import msgspec

from kvwatch.base.errors import KvwatchError
from kvwatch.base.stamps import format_stamp, parse_stamp
from kvwatch.changes.change import MAX_CHANGES, Change
from kvwatch.diagnose.evidence import restore_detail
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import ERROR, Request, request_from_json, status_outcome
from kvwatch.logs.event import Access
from kvwatch.logs.params import waits_for_key
from kvwatch.logs.parser import Parser
from kvwatch.logs.resources import ResourceSample, once_each
from kvwatch.store import schema, search_index
from kvwatch.store.schema import select_ids, select_requests
from kvwatch.store.search_index import Term

_PAGE_ROWS: Final = 1000
_MAX_DETAIL_BYTES: Final = 8 << 20  # of lines in one answer; further requests come without theirs
_END_OF_TIME_US: Final = (1 << 63) - 1
_LAST_CHARACTER: Final = "\U0010ffff"
_STARTS_WITH: Final = "trace_id BETWEEN ? AND ?"
_ENDS_WITHIN: Final = "identity >= ? AND identity < ?"


class StoreReader:
    """Looks up kept requests, incidents and resource samples. Every method raises KvwatchError if it cannot read.

    A time range includes `since_us` and excludes `until_us`. Requests are placed by their end, on their own clock.
    Every read is short, so that a slow consumer never keeps the daemon's write-ahead log from shrinking.
    """

    def __init__(self, state_dir: Path) -> None:
        self._database = state_dir / schema.DATABASE_NAME

    def rows(
        self,
        after_id: int = 0,
        since_us: int | None = None,
        until_us: int | None = None,
        trace_prefixes: Sequence[str] = (),
    ) -> Iterator[tuple[int, Request]]:
        """Kept requests with their row ids, in the order in which they were kept, without bars or events."""
        if since_us is None and until_us is None and not trace_prefixes:
            yield from self._all_rows(after_id)
            return
        with self._connect() as connection:
            if trace_prefixes:
                row_ids = _ids_by_prefix(connection, trace_prefixes)
            else:
                row_ids = select_ids(connection, f"requests WHERE {_ENDS_WITHIN}", _identities(since_us, until_us))
        for page in _pages(sorted(row_id for row_id in row_ids if row_id > after_id), _PAGE_ROWS):
            with self._connect() as connection:
                requests = self._decoded(connection, _among(connection, page, since_us, until_us), reads_lines=True)
            yield from requests

    def find(
        self,
        *,
        id_prefix: str | None = None,
        key: str | None = None,
        pod: str | None = None,
        since_us: int | None = None,
        until_us: int | None = None,
        limit: int = 100,
        word: str | None = None,
    ) -> list[Request]:
        """The last `limit` kept requests that match all that is given, the newest first, without bars or events.

        `id_prefix` matches in any case. `key` is any key of a request. `pod` is its client, its node or a suspect.
        `word` is anything else that its row shows, and takes the place of `id_prefix`.
        """
        found: list[Request] = []
        term = Term(_storable(name), is_key=bool(key)) if (name := key or pod) else None
        with self._connect() as connection:
            by_word = search_index.with_word(connection, word) if word else None
            for row_ids in by_word or _candidates(connection, id_prefix, term, since_us, until_us):
                for page in _pages(sorted(row_ids, reverse=True), max(1, min(_PAGE_ROWS, 4 * limit))):
                    requests = self._decoded(connection, _among(connection, page, since_us, until_us))
                    found += [request for _, request in reversed(requests) if _matches(request, key, pod)]
                    if len(found) >= limit:
                        return _newest_first(found[:limit])
        return _newest_first(found)

    def span_us(self, since_us: int | None = None, until_us: int | None = None) -> tuple[int, int]:
        """When the first and the last kept request in the range ended. (0, 0) if there is none."""
        with self._connect() as connection:
            first, last = (
                connection.execute(
                    f"SELECT {end}(identity) FROM requests WHERE {_ENDS_WITHIN}", _identities(since_us, until_us)
                ).fetchone()[0]
                for end in ("min", "max")
            )
        return (schema.end_us_of(first), schema.end_us_of(last)) if first and last else (0, 0)

    def held(self, identities: Sequence[bytes]) -> set[bytes]:
        """Those of up to 999 identities that are in this store."""
        with self._connect() as connection:
            query = f"SELECT identity FROM requests WHERE identity IN ({','.join('?' * len(identities))})"
            return {identity for (identity,) in connection.execute(query, identities)}

    def last_id(self) -> int:
        with self._connect() as connection:
            return int(connection.execute("SELECT coalesce(max(id), 0) FROM requests").fetchone()[0])

    def detailed(self, row_id: int) -> Request | None:
        """With bars and events. None if it has been pruned since."""
        with self._connect() as connection:
            found = _with_detail(
                connection, connection.execute("SELECT request, evidence FROM requests WHERE id = ?", (row_id,))
            )
        return found[0] if found else None

    def trace(self, trace_id: str, limit: int = 1000) -> list[Request]:
        """Every kept request with this id, with bars and events."""
        with self._connect() as connection:
            return _with_detail(connection, _of_trace(connection, trace_id, limit))

    def stored(self, trace_id: str, limit: int = 1000) -> list[tuple[bytes, bytes]]:
        """The same requests unparsed: each as JSON, and its lines."""
        with self._connect() as connection:
            return [(body, zlib.decompress(lines)) for body, lines in _of_trace(connection, trace_id, limit)]

    def trace_ids(self, prefix: str, limit: int, any_case: bool = False) -> list[str]:
        """The first `limit` ids that begin with `prefix`, sorted."""
        found: set[str] = set()
        with self._connect() as connection:
            for table in _request_tables(connection):
                query = f"SELECT DISTINCT trace_id FROM {table} WHERE {_STARTS_WITH} ORDER BY trace_id LIMIT ?"
                for spelling in _spellings(connection, table, prefix) if any_case else [prefix]:
                    found.update(each for (each,) in connection.execute(query, (*_id_range(spelling), limit)))
        return sorted(found)[:limit]

    def incidents(self, since_us: int | None = None, until_us: int | None = None) -> list[dict[str, Any]]:
        """The JSON fields of each incident that overlaps the range, in the order in which they opened."""
        return list(self.incidents_by_key(since_us, until_us).values())

    def incidents_by_key(self, since_us: int | None = None, until_us: int | None = None) -> dict[str, dict[str, Any]]:
        with self._connect() as connection:
            found = connection.execute("SELECT key, incident FROM incidents ORDER BY rowid")
            return {
                key: fields
                for key, fields in ((key, msgspec.json.decode(body)) for key, body in found)
                if (since_us is None or parse_stamp(fields["end"]) > since_us)
                and (until_us is None or parse_stamp(fields["start"]) < until_us)
            }

    def incident(self, key: str) -> dict[str, Any] | None:
        with self._connect() as connection:
            found = connection.execute("SELECT incident FROM incidents WHERE key = ?", (_storable(key),)).fetchone()
            return dict(msgspec.json.decode(found[0])) if found else None

    def changes(self, since_us: int | None = None, until_us: int | None = None) -> list[Change]:
        """The newest `MAX_CHANGES` in the range, in order."""
        with self._connect() as connection:
            if not schema.has_table(connection, "changes"):
                return []
            found = connection.execute(
                "SELECT change FROM changes WHERE at_us >= ? AND at_us < ? ORDER BY at_us DESC, key DESC LIMIT ?",
                (since_us or 0, _END_OF_TIME_US if until_us is None else until_us, MAX_CHANGES),
            )
            return [msgspec.json.decode(body, type=Change) for (body,) in found][::-1]

    def resources(self, since_us: int | None = None, until_us: int | None = None) -> list[ResourceSample]:
        """The samples of resource.log in the range, in the order of their timestamps."""
        with self._connect() as connection:
            if not schema.has_table(connection, "resources"):
                return []
            found = connection.execute(
                "SELECT pod, at_us, sample FROM resources WHERE at_us >= ? AND at_us < ? ORDER BY at_us, pod",
                (since_us or 0, _END_OF_TIME_US if until_us is None else until_us),
            )
            return once_each(schema.decode_sample(*row) for row in found)

    def clock_offsets_us(self) -> dict[str, int]:
        """How far each pod's clock was ahead, when the daemon last knew."""
        return self._pod_facts(schema.CLOCK_OFFSETS)

    def pods_by_address(self) -> dict[str, str]:
        return self._pod_facts(schema.PODS_BY_ADDRESS)

    def slow_limits(self) -> dict[str, Any]:
        """The arguments of the daemon's latest `SlowLimits`. An earlier release stored none."""
        return self._pod_facts(schema.SLOW_LIMITS)

    def _pod_facts(self, name: str) -> dict[str, Any]:
        with self._connect() as connection:
            return schema.select_fact(connection, name)

    def _all_rows(self, after_id: int) -> Iterator[tuple[int, Request]]:
        while True:
            with self._connect() as connection:
                page = select_requests(connection, "id > ? ORDER BY id LIMIT ?", (after_id, _PAGE_ROWS))
                requests = self._decoded(connection, page, reads_lines=True)
            yield from requests
            if len(page) < _PAGE_ROWS:
                return
            after_id = page[-1][0]

    def _decoded(
        self, connection: sqlite3.Connection, rows: list[tuple[int, bytes]], reads_lines: bool = False
    ) -> list[tuple[int, Request]]:
        """`reads_lines` takes a statement for each row of an earlier release, which is too slow inside a daemon."""
        slow, lines_of = _limits_in(connection), partial(schema.select_lines, connection)
        requests = [
            (at, decode_request(body, slow, partial(lines_of, at) if reads_lines else str)) for at, body in rows
        ]
        for row_id, request in requests:
            if request.is_batch:
                request.read_lines = partial(self._lines, row_id)
        return requests

    def _lines(self, row_id: int) -> str:
        with self._connect() as connection:
            return schema.select_lines(connection, row_id)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        schema.refuse_old_sqlite()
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
            schema.refuse_if_newer(self._database)
        try:
            with closing(self._open()) as connection:
                schema.refuse_if_newer(self._database, connection.execute("PRAGMA user_version").fetchone()[0])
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
            return sqlite3.connect(f"{uri}?mode=ro&immutable=1", uri=True)
        return connection


def decode_request(body: bytes, slow: SlowLimits | None = None, read_lines: Callable[[], str] = str) -> Request:
    """A request as it was stored. `slow` and `read_lines` are used only for what an earlier release left out."""
    fields = msgspec.json.decode(body)
    request = request_from_json(fields)
    if "slow" not in fields:
        _fill_in(request, slow or SlowLimits(), read_lines())
    return request


def _fill_in(request: Request, slow: SlowLimits, lines: str) -> None:
    """`blamed_us` and `blamed_phase` stay unknown: they would take a whole diagnosis for each row."""
    # A request that did not fail was kept because it was slow.
    request.slow = request.outcome != ERROR or request.total_us >= slow.of(request.op, request.keys)
    if request.outcome == ERROR and request.status:  # an answer may have been stored as a failure, and blamed
        request.outcome = status_outcome(request.op, request.status, request.tags)
        if not request.troubled:
            request.culprit, request.suspects, request.uncertain = None, [], False
    stamp = format_stamp(request.end_us)
    own_lines = "\n".join(line for line in lines.split("\n") if line.startswith(stamp))
    for record in _parser(threading.get_ident()).parse(own_lines) if own_lines else []:
        if isinstance(record, Access) and (record.operation.side, record.thread) == (request.side, request.thread):
            request.params = record.params
            request.may_wait = record.operation.rpc == "Get" and waits_for_key(record.params)


@lru_cache(4)
def _parser(thread: int) -> Parser:
    """Making one takes far longer than parsing a line, and threads cannot share one."""
    return Parser()


def _limits_in(connection: sqlite3.Connection) -> SlowLimits:
    return SlowLimits(**schema.select_fact(connection, schema.SLOW_LIMITS))


def _among(
    connection: sqlite3.Connection, row_ids: list[int], since_us: int | None, until_us: int | None
) -> list[tuple[int, bytes]]:
    # A plus sign keeps SQLite from using the index on that column.
    condition = f"id IN ({','.join(map(str, row_ids))}) AND +identity >= ? AND +identity < ?"
    return select_requests(connection, condition, _identities(since_us, until_us))


def _with_detail(connection: sqlite3.Connection, rows: Iterable[tuple[bytes, bytes]]) -> list[Request]:
    requests, room_bytes, slow = [], _MAX_DETAIL_BYTES, _limits_in(connection)
    for body, evidence in rows:
        lines = zlib.decompress(evidence) if room_bytes > 0 else b""
        request = decode_request(body, slow, partial(lines.decode, "latin-1"))
        if room_bytes > 0:
            room_bytes -= len(lines)
            restore_detail(request, lines)
        requests.append(request)
    return requests


def _request_tables(connection: sqlite3.Connection) -> list[str]:
    """The one with the older requests comes first."""
    return ["example_requests", "requests"] if schema.has_table(connection, "example_requests") else ["requests"]


def _of_trace(connection: sqlite3.Connection, trace_id: str, limit: int) -> Iterator[tuple[bytes, bytes]]:
    seen: set[bytes] = set()
    for table in _request_tables(connection):
        query = f"SELECT identity, request, evidence FROM {table} WHERE trace_id = ? ORDER BY id LIMIT ?"
        for identity, body, evidence in connection.execute(query, (_storable(trace_id), limit - len(seen))):
            if identity not in seen:
                seen.add(identity)
                yield body, evidence


def _candidates(
    connection: sqlite3.Connection, id_prefix: str | None, term: Term | None, since_us: int | None, until_us: int | None
) -> Iterable[Iterable[int]]:
    """Sets of row ids that may match, by the index that narrows them most. Later sets hold earlier rows."""
    if id_prefix:
        return [_ids_by_prefix(connection, _spellings(connection, "requests", id_prefix))]
    source, identities = f"requests WHERE {_ENDS_WITHIN}", _identities(since_us, until_us)
    if term is None:
        return [select_ids(connection, source, identities)]
    if since_us is None and until_us is None:
        first_id, last_id = schema.first_and_last(connection, "requests", "id")
    else:
        first_id, last_id = connection.execute(f"SELECT min(id), max(id) FROM {source}", identities).fetchone()
    return search_index.candidates(connection, term, first_id, last_id) if first_id and last_id else []


def _matches(request: Request, key: str | None, pod: str | None) -> bool:
    if pod and pod not in (request.client, request.node, *request.suspects):
        return False
    return not key or request.key == key or key in request.named_keys()


def _newest_first(requests: list[Request]) -> list[Request]:
    return sorted(requests, key=lambda request: -request.end_us)


def _pages(row_ids: list[int], size: int) -> Iterator[list[int]]:
    return (row_ids[start : start + size] for start in range(0, len(row_ids), size))


def _identities(since_us: int | None, until_us: int | None) -> tuple[bytes, bytes]:
    until_us = _END_OF_TIME_US if until_us is None else until_us
    return schema.identity_prefix(since_us or 0), schema.identity_prefix(until_us)


def _ids_by_prefix(connection: sqlite3.Connection, prefixes: Iterable[str]) -> list[int]:
    source = f"requests WHERE {_STARTS_WITH}"
    return list({row_id for prefix in prefixes for row_id in select_ids(connection, source, _id_range(prefix))})


def _spellings(connection: sqlite3.Connection, table: str, prefix: str) -> list[str]:
    """The mixtures of upper and lower case in which `prefix` begins a kept id.

    They are grown one character at a time, and each is looked up at once, so the ordinary index is enough.
    """
    query, spellings = f"SELECT 1 FROM {table} WHERE {_STARTS_WITH} LIMIT 1", [""]
    for character in prefix:
        cases = {character, character.lower(), character.upper()}
        spellings = [start + case for start in spellings for case in cases]
        if len(cases) > 1:
            spellings = [each for each in spellings if connection.execute(query, _id_range(each)).fetchall()]
    return spellings


def _id_range(prefix: str) -> tuple[str, str]:
    return _storable(prefix), _storable(prefix) + _LAST_CHARACTER


def _storable(text: str) -> str:
    """SQLite refuses the surrogates that stand for bytes that are not UTF-8, as a command line may hold."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
