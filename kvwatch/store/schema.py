"""The format of the state directory's database, and the queries that its writer and its readers share.

A change that an older kvwatch could misread raises FORMAT_VERSION and adds a step to MIGRATIONS. A table that an
older kvwatch can safely ignore goes into ADDITIONS instead, so that a site can still roll back.
"""

import hashlib
import sqlite3
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.request import Request
from kvwatch.logs.resources import Pool, ResourceSample

FORMAT_VERSION: Final = 1
OLDEST_SQLITE: Final = (3, 26, 0)
DATABASE_NAME: Final = "kvwatch.db"
JOINER_MARK: Final = b"joiner"  # the first part of a joiner's checkpoint

# The step at index n brings format n to n + 1. Format 0 is an empty database.
MIGRATIONS: Final = (
    """
    CREATE TABLE requests (
        id INTEGER PRIMARY KEY,
        identity BLOB NOT NULL UNIQUE,  -- the same request, read twice, is kept once
        trace_id TEXT NOT NULL,
        kept_at_s INTEGER NOT NULL,
        request BLOB NOT NULL,          -- JSON, as `kvwatch traces --json` prints it
        evidence BLOB NOT NULL          -- log records, deflated
    );
    CREATE INDEX requests_by_trace ON requests (trace_id);
    CREATE TABLE incidents (key TEXT PRIMARY KEY, kept_at_s INTEGER NOT NULL, incident BLOB NOT NULL);
    CREATE TABLE checkpoint (part INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, body BLOB NOT NULL);
    """,
)

# A reader must work without these, since it never writes.
ADDITIONS: Final = """
    CREATE TABLE IF NOT EXISTS search_terms (  -- see search_index.py
        block INTEGER, term INTEGER, request_id INTEGER, PRIMARY KEY (block, term, request_id)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS search_reach (request_id INTEGER NOT NULL, identity BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS example_requests (  -- examples of incidents, which the size limit pushed out of requests
        id INTEGER PRIMARY KEY,
        identity BLOB NOT NULL UNIQUE,
        trace_id TEXT NOT NULL,
        kept_at_s INTEGER NOT NULL,
        request BLOB NOT NULL,
        evidence BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS example_requests_by_trace ON example_requests (trace_id);
    CREATE TABLE IF NOT EXISTS resources (
        id INTEGER PRIMARY KEY,
        at_us INTEGER NOT NULL,
        pod TEXT NOT NULL,
        kept_at_s INTEGER NOT NULL,
        sample BLOB NOT NULL,  -- JSON of a StoredSample
        UNIQUE (at_us, pod)
    );
    CREATE TABLE IF NOT EXISTS changes (
        key TEXT NOT NULL UNIQUE,
        at_us INTEGER NOT NULL,
        kept_at_s INTEGER NOT NULL,
        change BLOB NOT NULL  -- JSON of a Change
    );
    CREATE INDEX IF NOT EXISTS changes_by_time ON changes (at_us);
    CREATE TABLE IF NOT EXISTS pod_facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);  -- JSON, the latest only
"""

CLOCK_OFFSETS: Final = "clock_offsets_us"  # names in pod_facts
PODS_BY_ADDRESS: Final = "pods_by_address"
SLOW_LIMITS: Final = "slow_limits"  # the arguments of SlowLimits

_ROWS_PER_STATEMENT: Final = 150  # SQLite before 3.32 takes 999 values
_MAGIC: Final = b"SQLite format 3\0"
_USER_VERSION_AT: Final = slice(60, 64)


class RequestRow(NamedTuple):
    """One kept request, as the table `requests` holds it."""

    identity: bytes
    trace_id: str
    kept_at_s: int
    request: bytes
    evidence: bytes


class StoredSample(msgspec.Struct):
    """The figures of one record of resource.log. It is apart from `ResourceSample`, because it is a stored format."""

    memory_used_bytes: int | None
    memory_limit_bytes: int | None
    pools: dict[str, tuple[int, int, float]]  # threads, waiting, busy ratio
    gets: dict[str, int]
    pid: int


def encode_sample(sample: ResourceSample) -> bytes:
    pools = {name: (pool.threads, pool.waiting, pool.busy_ratio) for name, pool in sample.pools.items()}
    return msgspec.json.encode(
        StoredSample(sample.memory_used_bytes, sample.memory_limit_bytes, pools, sample.gets, sample.pid)
    )


def decode_sample(pod: str, at_us: int, body: bytes) -> ResourceSample:
    stored = msgspec.json.decode(body, type=StoredSample)
    pools = {name: Pool(*figures) for name, figures in stored.pools.items()}
    return ResourceSample(
        pod, at_us, stored.memory_used_bytes, stored.memory_limit_bytes, pools, stored.gets, stored.pid
    )


def identity_of(request: Request) -> bytes:
    """What makes a request the same when it is read again. The time goes first, so the index grows at its end."""
    writer = request.clock, request.pid, request.thread
    fields = request.trace_id, request.side, request.op, request.total_us, request.status, writer
    return identity_prefix(request.end_us) + hashlib.blake2b(msgspec.msgpack.encode(fields), digest_size=8).digest()


def identity_prefix(end_us: int) -> bytes:
    """How the identity of a request that ended then begins. So the index of identities is also the index of time."""
    return min(max(end_us, 0), (1 << 63) - 1).to_bytes(8)


def end_us_of(identity: bytes) -> int:
    return int.from_bytes(identity[:8])


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    return connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None


def first_and_last(connection: sqlite3.Connection, table: str, column: str) -> tuple[int | None, int | None]:
    """The least and the greatest value. Asked for apart, each takes one seek; together they would take a scan."""
    query = f"SELECT (SELECT min({column}) FROM {table}), (SELECT max({column}) FROM {table})"
    first, last = connection.execute(query).fetchone()
    return first, last


def select_ids(connection: sqlite3.Connection, source: str, values: Sequence[object], column: str = "id") -> list[int]:
    """The numbers in a column of `source`, which is a table and a condition, in no order.

    They are fetched as one row, because each row must win the GIL back from a busy daemon, which can take 5 ms.
    """
    (found,) = connection.execute(f"SELECT group_concat({column}) FROM {source}", values).fetchone()
    return msgspec.json.decode(f"[{found or ''}]", type=list[int])


def select_requests(
    connection: sqlite3.Connection, condition: str, values: Sequence[object]
) -> list[tuple[int, bytes]]:
    """The id and the JSON of the requests that meet a condition, by id. They too are fetched as one row."""
    lines = "CAST(group_concat(id || ' ' || request, x'ff') AS BLOB)"  # UTF-8 has no such byte
    (found,) = connection.execute(
        f"SELECT {lines} FROM (SELECT id, request FROM requests WHERE {condition})", values
    ).fetchone()
    parts = [part.partition(b" ") for part in (found or b"").split(b"\xff")]
    return sorted((int(number), body) for number, _, body in parts if number.isdigit())


def select_fact(connection: sqlite3.Connection, name: str) -> dict[str, Any]:
    query = "SELECT value FROM pod_facts WHERE name = ?"
    found = has_table(connection, "pod_facts") and connection.execute(query, (name,)).fetchone()
    return dict(msgspec.json.decode(found[0])) if found else {}


def select_lines(connection: sqlite3.Connection, row_id: int) -> str:
    """The lines of a request, as the parser takes them. They are empty if it has been pruned."""
    found = connection.execute("SELECT evidence FROM requests WHERE id = ?", (row_id,)).fetchone()
    return zlib.decompress(found[0]).decode("latin-1") if found else ""


def insert_new(
    connection: sqlite3.Connection, table: str, columns: Sequence[str], rows: Sequence[Sequence[object]]
) -> int:
    """Returns how many of the rows were not there yet."""
    inserted, places = 0, f"({', '.join('?' * len(columns))})"
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        inserted += connection.execute(
            f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) VALUES {', '.join([places] * len(some))}",
            [value for row in some for value in row],
        ).rowcount
    return inserted


def refuse_old_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        found, needed = (".".join(map(str, each)) for each in (sqlite3.sqlite_version_info, OLDEST_SQLITE))
        raise KvwatchError(
            f"this Python uses SQLite {found}, and a state directory needs {needed} or newer: "
            "upgrade the system's SQLite library, or use a Python that comes with a newer one"
        )


def refuse_if_newer(database: Path, version: int | None = None) -> None:
    """Without `version`, looks at the file's header only: opening a database would leave files beside it."""
    if version is None:
        try:
            with database.open("rb") as file:
                header = file.read(100)
        except OSError:
            return
        version = int.from_bytes(header[_USER_VERSION_AT]) if header.startswith(_MAGIC) else 0
    if version > FORMAT_VERSION:
        raise KvwatchError(
            f"{database.parent} has state format {version}, and this kvwatch reads up to {FORMAT_VERSION}: "
            "upgrade kvwatch, or give another --state-dir"
        )
