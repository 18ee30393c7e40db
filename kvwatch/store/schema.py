"""The format of the state directory's database, and the queries that its writer and its readers share.

A change of the format raises FORMAT_VERSION and adds a step to MIGRATIONS.
"""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.join.offsets import real_offsets
from kvwatch.logs.resources import Pool, ResourceSample

FORMAT_VERSION: Final = 2
OLDEST_SQLITE: Final = (3, 26, 0)
DATABASE_NAME: Final = "kvwatch.db"
JOINER_MARK: Final = b"joiner"  # the first part of a joiner's checkpoint

CLOCK_OFFSETS: Final = "clock_offsets_us"  # names in pod_facts
PODS_BY_ADDRESS: Final = "pods_by_address"
SLOW_LIMITS: Final = "slow_limits"  # the arguments of SlowLimits

# Rows for pod_facts. The function is in upgrading.py.
FACTS_IN_LINES: Final = " UNION ALL ".join(
    f"SELECT '{name}' AS name, fact_in_lines('{name}') AS value" for name in (CLOCK_OFFSETS, PODS_BY_ADDRESS)
)

# Some stores of format 1 have some of these.
TABLES_OF_FORMAT_2: Final = """
    CREATE TABLE IF NOT EXISTS {db}.search_terms (  -- see search_index.py
        block INTEGER, term INTEGER, request_id INTEGER, PRIMARY KEY (block, term, request_id)
    ) WITHOUT ROWID;
    CREATE TABLE {db}.search_state (indexed_through INTEGER NOT NULL);
    INSERT INTO {db}.search_state VALUES (0);
    CREATE TABLE {db}.stale_blocks (block INTEGER PRIMARY KEY, gone_bytes INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS {db}.example_requests (  -- examples of incidents that were thinned out of requests
        id INTEGER PRIMARY KEY,
        identity BLOB NOT NULL UNIQUE,
        trace_id TEXT NOT NULL,
        kept_at_s INTEGER NOT NULL,
        request BLOB NOT NULL,
        evidence BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS {db}.example_requests_by_trace ON example_requests (trace_id);
    CREATE TABLE IF NOT EXISTS {db}.resources (
        id INTEGER PRIMARY KEY,
        at_us INTEGER NOT NULL,
        pod TEXT NOT NULL,
        kept_at_s INTEGER NOT NULL,
        sample BLOB NOT NULL,  -- JSON of a StoredSample
        UNIQUE (at_us, pod)
    );
    CREATE TABLE IF NOT EXISTS {db}.changes (
        key TEXT NOT NULL UNIQUE,
        at_us INTEGER NOT NULL,
        kept_at_s INTEGER NOT NULL,
        change BLOB NOT NULL  -- JSON of a Change
    );
    CREATE INDEX IF NOT EXISTS {db}.changes_by_time ON changes (at_us);
    CREATE TABLE IF NOT EXISTS {db}.pod_facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);  -- JSON, the latest only
    CREATE TABLE {db}.left_out (  -- slow and failed requests that are not in requests, by the minute of their end
        minute INTEGER PRIMARY KEY, kept_at_s INTEGER NOT NULL, requests INTEGER NOT NULL
    );
"""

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
    f"""
    DROP TABLE IF EXISTS search_terms; DROP TABLE IF EXISTS search_progress; DROP TABLE IF EXISTS search_reach;
    {TABLES_OF_FORMAT_2.format(db="main")}
    INSERT OR IGNORE INTO pod_facts {FACTS_IN_LINES};
    CREATE TABLE old_rows (name TEXT PRIMARY KEY, through_id INTEGER NOT NULL);  -- see upgrading.py
    INSERT INTO old_rows SELECT 'requests', id FROM requests ORDER BY id DESC LIMIT 1;
    INSERT INTO old_rows SELECT 'example_requests', id FROM example_requests ORDER BY id DESC LIMIT 1;
    CREATE TABLE places (  -- see shelves.py
        kind INTEGER, start_s INTEGER, worth INTEGER, request_id INTEGER, size_bytes INTEGER NOT NULL,
        PRIMARY KEY (kind, start_s, worth, request_id)
    ) WITHOUT ROWID;
    CREATE INDEX places_by_request ON places (request_id);
    CREATE TABLE shelves (kind INTEGER, start_s INTEGER, size_bytes INTEGER, PRIMARY KEY (kind, start_s)) WITHOUT ROWID;
    CREATE TRIGGER place_taken AFTER INSERT ON places BEGIN
        INSERT OR IGNORE INTO shelves VALUES (new.kind, new.start_s, 0);
        UPDATE shelves SET size_bytes = size_bytes + new.size_bytes WHERE kind = new.kind AND start_s = new.start_s;
    END;
    CREATE TRIGGER place_left AFTER DELETE ON places BEGIN
        UPDATE shelves SET size_bytes = size_bytes - old.size_bytes WHERE kind = old.kind AND start_s = old.start_s;
        DELETE FROM shelves WHERE kind = old.kind AND start_s = old.start_s AND size_bytes <= 0;
    END;
    """,
)

REQUEST_TABLES: Final = ("example_requests", "requests")  # the one with the older requests comes first
REQUEST_BYTES: Final = "length(request) + length(evidence)"
MINUTE_US: Final = 60_000_000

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


class RequestFields(msgspec.Struct):
    """The few fields of a stored request that the index and the shelves go by. They decode quicker than all."""

    trace_id: str = ""
    side: str = ""
    op: str = ""
    outcome: str = ""
    total_us: int = 0
    key: str | None = None
    keys: int | None = None
    client: str | None = None
    node: str | None = None
    suspects: list[str] = []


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


def listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def as_hex(column: str) -> str:
    """A column of bytes or text, for `select_rows`."""
    return f"""'"' || hex({column}) || '"'"""


def start_of_last(connection: sqlite3.Connection, table: str, through_id: int, count: int) -> int | None:
    """The first id of the last `count` rows up to an id. Thinning leaves wide gaps between ids."""
    query = f"SELECT min(id) FROM (SELECT id FROM {table} WHERE id <= ? ORDER BY id DESC LIMIT ?)"
    first_id: int | None = connection.execute(query, (through_id, count)).fetchone()[0]
    return first_id


def first_and_last(
    connection: sqlite3.Connection, source: str, column: str, values: Sequence[object] = ()
) -> tuple[Any, Any]:
    """The least and the greatest value. Asked for apart, each takes one seek; together they would take a scan."""
    query = f"SELECT (SELECT min({column}) FROM {source}), (SELECT max({column}) FROM {source})"
    first, last = connection.execute(query, [*values, *values]).fetchone()
    return first, last


def select_ids(connection: sqlite3.Connection, source: str, values: Sequence[object], column: str = "id") -> list[int]:
    """The numbers in a column of `source`, which is a table and a condition, in no order.

    They are fetched as one row, because each row must win the GIL back from a busy daemon, which can take 5 ms.
    """
    (found,) = connection.execute(f"SELECT group_concat({column}) FROM {source}", values).fetchone()
    return msgspec.json.decode(f"[{found or ''}]", type=list[int])


def select_rows(
    connection: sqlite3.Connection, columns: Sequence[str], source: str, values: Sequence[object] = ()
) -> list[list[Any]]:
    """Like `select_ids`, for several columns, and sorted."""
    row = " || ',' || ".join(f"({column})" for column in columns)
    query = f"SELECT group_concat(item) FROM (SELECT '[' || {row} || ']' AS item FROM {source})"
    return sorted(msgspec.json.decode(f"[{connection.execute(query, values).fetchone()[0] or ''}]"))


def first_to_fill(rows: list[list[Any]], size_bytes: int) -> list[list[Any]]:
    """The first rows that together reach a size, or all. The last column of a row is its size."""
    for at, row in enumerate(rows):
        size_bytes -= row[-1]
        if size_bytes <= 0:
            return rows[: at + 1]
    return rows


def select_requests(
    connection: sqlite3.Connection, condition: str, values: Sequence[object], table: str = "requests"
) -> list[tuple[int, bytes]]:
    """The id and the JSON of the requests that meet a condition, by id. They too are fetched as one row."""
    lines = "CAST(group_concat(id || ' ' || request, x'ff') AS BLOB)"  # UTF-8 has no such byte
    (found,) = connection.execute(
        f"SELECT {lines} FROM (SELECT id, request FROM {table} WHERE {condition})", values
    ).fetchone()
    parts = [part.partition(b" ") for part in (found or b"").split(b"\xff")]
    return sorted((int(number), body) for number, _, body in parts if number.isdigit())


def select_fact(connection: sqlite3.Connection, name: str) -> dict[str, Any]:
    found = connection.execute("SELECT value FROM pod_facts WHERE name = ?", (name,)).fetchone()
    return dict(msgspec.json.decode(found[0])) if found else {}


def select_slow_limits(connection: sqlite3.Connection) -> SlowLimits:
    return SlowLimits(**select_fact(connection, SLOW_LIMITS))


def select_offsets_us(connection: sqlite3.Connection) -> dict[str, int]:
    """The clock offsets that are large enough to correct."""
    return real_offsets(select_fact(connection, CLOCK_OFFSETS))


def add_left_out(connection: sqlite3.Connection, by_minute: dict[int, int], kept_at_s: int) -> None:
    if by_minute:
        rows = ", ".join(f"({minute}, {kept_at_s}, {count})" for minute, count in by_minute.items())
        connection.execute(
            f"INSERT INTO left_out VALUES {rows} ON CONFLICT (minute) "
            "DO UPDATE SET kept_at_s = max(kept_at_s, excluded.kept_at_s), requests = requests + excluded.requests"
        )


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
            list(chain.from_iterable(some)),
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
