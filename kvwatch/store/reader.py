"""Reads what a daemon kept, also while it runs. Never writes."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec

from kvwatch.base.stamps import parse_stamp
from kvwatch.changes.change import MAX_CHANGES, Change
from kvwatch.diagnose.evidence import restore_detail
from kvwatch.diagnose.request import Request, request_from_json
from kvwatch.logs.resources import ResourceSample, once_each
from kvwatch.store import schema
from kvwatch.store.read_only import read_only
from kvwatch.store.row_ids import (
    ENDS_WITHIN,
    STARTS_WITH,
    Search,
    id_range,
    identity_range,
    ids_by_prefix,
    ids_by_time,
    spellings_of,
    storable,
    time_range,
)
from kvwatch.store.schema import MINUTE_US, select_requests

_PAGE_ROWS: Final = 1000
_MAX_DETAIL_BYTES: Final = 8 << 20  # of lines in one answer; further requests come without theirs


class Sample(NamedTuple):
    """How many slow and failed requests of some time a store holds, and how many there were."""

    held: int
    total: int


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
        with read_only(self._database) as connection:
            if trace_prefixes:
                row_ids = ids_by_prefix(connection, trace_prefixes)
            else:
                row_ids = ids_by_time(connection, since_us, until_us)
        for page in _pages(sorted(row_id for row_id in row_ids if row_id > after_id), _PAGE_ROWS):
            with read_only(self._database) as connection:
                requests = self._decoded(_among(connection, page, since_us, until_us))
            yield from requests

    def find(self, search: Search) -> list[Request]:
        """The newest first, without bars or events."""
        found: list[Request] = []
        page_rows = max(1, min(_PAGE_ROWS, 4 * search.limit))
        with read_only(self._database) as connection:
            pages = (page for ids in search.candidates(connection) for page in _pages(sorted(ids)[::-1], page_rows))
            for page in pages:
                requests = self._decoded(_among(connection, page, search.since_us, search.until_us))
                found += [request for _, request in reversed(requests) if search.matches(request)]
                if len(found) >= search.limit:
                    break
        return sorted(found[: search.limit], key=lambda request: -request.end_us)

    def span_us(self, since_us: int | None = None, until_us: int | None = None) -> tuple[int, int]:
        """When the first and the last kept request in the range ended. (0, 0) if there is none."""
        source, identities = f"requests WHERE {ENDS_WITHIN}", identity_range(since_us, until_us)
        with read_only(self._database) as connection:
            first, last = schema.first_and_last(connection, source, "identity", identities)
        return (schema.end_us_of(first), schema.end_us_of(last)) if first and last else (0, 0)

    def sample(self, since_us: int | None = None, until_us: int | None = None) -> Sample:
        """For the whole minutes that the range touches."""
        since_us, until_us = time_range(since_us, until_us)
        first, end = since_us // MINUTE_US, -(-until_us // MINUTE_US)
        with read_only(self._database) as connection:
            held, left_out = connection.execute(
                f"SELECT (SELECT count(*) FROM requests WHERE {ENDS_WITHIN}), "
                "(SELECT total(requests) FROM left_out WHERE minute >= ? AND minute < ?)",
                (*identity_range(first * MINUTE_US, end * MINUTE_US), first, end),
            ).fetchone()
        return Sample(held, held + int(left_out))

    def held(self, identities: Sequence[bytes]) -> set[bytes]:
        """Those of up to 999 identities that are in this store."""
        with read_only(self._database) as connection:
            query = f"SELECT identity FROM requests WHERE identity IN ({','.join('?' * len(identities))})"
            return {identity for (identity,) in connection.execute(query, identities)}

    def last_id(self) -> int:
        with read_only(self._database) as connection:
            return int(connection.execute("SELECT coalesce(max(id), 0) FROM requests").fetchone()[0])

    def detailed(self, row_id: int) -> Request | None:
        """With bars and events. None if it has been pruned since."""
        with read_only(self._database) as connection:
            found = _with_detail(connection.execute("SELECT request, evidence FROM requests WHERE id = ?", (row_id,)))
        return found[0] if found else None

    def trace(self, trace_id: str, limit: int = 1000) -> list[Request]:
        """Every kept request with this id, with bars and events."""
        with read_only(self._database) as connection:
            return _with_detail(_of_trace(connection, trace_id, limit))

    def stored(self, trace_id: str, limit: int = 1000) -> list[tuple[bytes, bytes]]:
        """The same requests unparsed: each as JSON, and its lines."""
        with read_only(self._database) as connection:
            return [(body, zlib.decompress(lines)) for body, lines in _of_trace(connection, trace_id, limit)]

    def trace_ids(self, prefix: str, limit: int, any_case: bool = False) -> list[str]:
        """The first `limit` ids that begin with `prefix`, sorted."""
        found: set[str] = set()
        with read_only(self._database) as connection:
            for table in schema.REQUEST_TABLES:
                query = f"SELECT DISTINCT trace_id FROM {table} WHERE {STARTS_WITH} ORDER BY trace_id LIMIT ?"
                for spelling in spellings_of(connection, table, prefix) if any_case else [prefix]:
                    found.update(each for (each,) in connection.execute(query, (*id_range(spelling), limit)))
        return sorted(found)[:limit]

    def incidents(self, since_us: int | None = None, until_us: int | None = None) -> list[dict[str, Any]]:
        """The JSON fields of each incident that overlaps the range, in the order in which they opened."""
        with read_only(self._database) as connection:
            found = connection.execute("SELECT incident FROM incidents ORDER BY rowid")
            return [
                fields
                for fields in (msgspec.json.decode(body) for (body,) in found)
                if (since_us is None or parse_stamp(fields["end"]) > since_us)
                and (until_us is None or parse_stamp(fields["start"]) < until_us)
            ]

    def incident(self, key: str) -> dict[str, Any] | None:
        with read_only(self._database) as connection:
            found = connection.execute("SELECT incident FROM incidents WHERE key = ?", (storable(key),)).fetchone()
            return dict(msgspec.json.decode(found[0])) if found else None

    def changes(self, since_us: int | None = None, until_us: int | None = None) -> list[Change]:
        """The newest `MAX_CHANGES` in the range, in order."""
        with read_only(self._database) as connection:
            found = connection.execute(
                "SELECT change FROM changes WHERE at_us >= ? AND at_us < ? ORDER BY at_us DESC, key DESC LIMIT ?",
                (*time_range(since_us, until_us), MAX_CHANGES),
            )
            return [msgspec.json.decode(body, type=Change) for (body,) in found][::-1]

    def resources(self, since_us: int | None = None, until_us: int | None = None) -> list[ResourceSample]:
        """The samples of resource.log in the range, in the order of their timestamps."""
        with read_only(self._database) as connection:
            found = connection.execute(
                "SELECT pod, at_us, sample FROM resources WHERE at_us >= ? AND at_us < ? ORDER BY at_us, pod",
                time_range(since_us, until_us),
            )
            return once_each(schema.decode_sample(*row) for row in found)

    def clock_offsets_us(self) -> dict[str, int]:
        """How far each pod's clock was ahead, when the daemon last knew."""
        return self._pod_facts(schema.CLOCK_OFFSETS)

    def pods_by_address(self) -> dict[str, str]:
        return self._pod_facts(schema.PODS_BY_ADDRESS)

    def slow_limits(self) -> dict[str, Any]:
        """The arguments of the daemon's latest `SlowLimits`."""
        return self._pod_facts(schema.SLOW_LIMITS)

    def _pod_facts(self, name: str) -> dict[str, Any]:
        with read_only(self._database) as connection:
            return schema.select_fact(connection, name)

    def _all_rows(self, after_id: int) -> Iterator[tuple[int, Request]]:
        while True:
            with read_only(self._database) as connection:
                page = select_requests(connection, "id > ? ORDER BY id LIMIT ?", (after_id, _PAGE_ROWS))
                requests = self._decoded(page)
            yield from requests
            if len(page) < _PAGE_ROWS:
                return
            after_id = page[-1][0]

    def _decoded(self, rows: list[tuple[int, bytes]]) -> list[tuple[int, Request]]:
        requests = [(row_id, decode_request(body)) for row_id, body in rows]
        for row_id, request in requests:
            if request.is_batch:
                request.read_lines = partial(self._lines, row_id)
        return requests

    def _lines(self, row_id: int) -> str:
        with read_only(self._database) as connection:
            return schema.select_lines(connection, row_id)


def decode_request(body: bytes) -> Request:
    return request_from_json(msgspec.json.decode(body))


def _among(
    connection: sqlite3.Connection, row_ids: list[int], since_us: int | None, until_us: int | None
) -> list[tuple[int, bytes]]:
    # A plus sign keeps SQLite from using the index on that column.
    condition = f"id IN ({schema.listed(row_ids)}) AND +identity >= ? AND +identity < ?"
    return select_requests(connection, condition, identity_range(since_us, until_us))


def _with_detail(rows: Iterable[tuple[bytes, bytes]]) -> list[Request]:
    requests, room_bytes = [], _MAX_DETAIL_BYTES
    for body, evidence in rows:
        requests.append(decode_request(body))
        if room_bytes > 0:
            lines = zlib.decompress(evidence)
            room_bytes -= len(lines)
            restore_detail(requests[-1], lines)
    return requests


def _of_trace(connection: sqlite3.Connection, trace_id: str, limit: int) -> Iterator[tuple[bytes, bytes]]:
    seen: set[bytes] = set()
    for table in schema.REQUEST_TABLES:
        query = f"SELECT identity, request, evidence FROM {table} WHERE trace_id = ? ORDER BY id LIMIT ?"
        for identity, body, evidence in connection.execute(query, (storable(trace_id), limit - len(seen))):
            if identity not in seen:
                seen.add(identity)
                yield body, evidence


def _pages(row_ids: list[int], size: int) -> Iterator[list[int]]:
    return (row_ids[start : start + size] for start in range(0, len(row_ids), size))
