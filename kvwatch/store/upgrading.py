"""Brings a store of format 1 to format 2. Nothing else knows what format 1 lacked.

A daemon adds the missing tables at once, and rewrites the requests in small steps while it runs. Until that is done,
and in a store that no daemon of this release has opened, readers see the same through temporary views.
"""

import sqlite3
import threading
import zlib
from contextlib import suppress
from functools import lru_cache, partial
from typing import Final

import msgspec

from kvwatch.base.stamps import format_stamp
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import ERROR, request_from_json, status_outcome
from kvwatch.join.offsets import ClockOffsets
from kvwatch.logs.event import Access
from kvwatch.logs.params import waits_for_key
from kvwatch.logs.parser import Parser
from kvwatch.store import schema

_STEP_ROWS: Final = 50  # each must win the GIL back
_ROWS_READ_FOR_FACTS: Final = 50
_IS_OLD: Final = """NOT instr(request, CAST('"blamed_us":' AS BLOB))"""


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Brings the tables up to date."""
    connection.create_function("fact_in_lines", 1, partial(_fact_in_lines, connection))
    for step in range(max(version, 0), len(schema.MIGRATIONS)):
        connection.executescript(f"BEGIN; {schema.MIGRATIONS[step]} PRAGMA user_version = {step + 1}; COMMIT")
        connection.executescript("PRAGMA wal_checkpoint")  # the version belongs in the file's header


def rewrite_some(connection: sqlite3.Connection) -> bool:
    """One step, the newest requests first. False if all are done."""
    found = connection.execute("SELECT name, through_id FROM old_rows ORDER BY name DESC").fetchall()
    if not found:
        return False
    name, through_id = found[0]
    table = next(each for each in schema.REQUEST_TABLES if each == name)
    first_id = schema.start_of_last(connection, table, through_id, _STEP_ROWS)
    if first_id is None:
        connection.execute("DELETE FROM old_rows WHERE name = ?", (table,))
        return True
    _add_function(connection)
    rewrite = f"UPDATE {table} SET request = upgraded(request, evidence) WHERE id BETWEEN ? AND ? AND {_IS_OLD}"
    connection.execute(rewrite, (first_id, through_id))
    connection.execute("UPDATE old_rows SET through_id = ? WHERE name = ?", (first_id - 1, table))
    return True


def show_as_current(connection: sqlite3.Connection, version: int) -> None:
    """For a reader. SQLite looks for a name among the temporary views, then in the file, then in what is attached."""
    if version == 1:
        connection.executescript(f"ATTACH ':memory:' AS blank; {schema.TABLES_OF_FORMAT_2.format(db='blank')}")
    elif not connection.execute("SELECT 1 FROM old_rows").fetchall():
        return
    connection.execute("PRAGMA temp_store = MEMORY")
    _add_function(connection)
    request = f"CASE WHEN {_IS_OLD} THEN upgraded(request, evidence) ELSE request END AS request"
    stored = {name for (name,) in connection.execute("SELECT name FROM main.sqlite_master")}
    for table in stored.intersection(schema.REQUEST_TABLES):
        columns = f"id, identity, trace_id, kept_at_s, {request}, evidence"
        connection.execute(f"CREATE TEMP VIEW {table} AS SELECT {columns} FROM main.{table}")
    if "pod_facts" not in stored:
        connection.create_function("fact_in_lines", 1, partial(_fact_in_lines, connection))
        connection.execute(f"CREATE TEMP VIEW pod_facts AS {schema.FACTS_IN_LINES}")


def upgraded(slow: SlowLimits, body: bytes, evidence: bytes) -> bytes:
    """`blamed_us` and `blamed_phase` stay unknown: they would take a whole diagnosis for each row."""
    try:
        request, lines = request_from_json(msgspec.json.decode(body)), zlib.decompress(evidence).decode("latin-1")
    except (ValueError, KeyError, TypeError, zlib.error, msgspec.DecodeError):
        return body  # a reader says so when it meets this request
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
    return msgspec.json.encode(request.as_stored())


def _fact_in_lines(connection: sqlite3.Connection, name: str) -> bytes:
    """What the lines of the latest requests show of their pods' clocks, or of their addresses."""
    clocks, directory = ClockOffsets(), Directory()
    latest = f"SELECT id, evidence FROM main.requests ORDER BY id DESC LIMIT {_ROWS_READ_FOR_FACTS}"
    with suppress(TypeError, zlib.error, sqlite3.DatabaseError):  # damage is reported where it is met next
        for (evidence,) in connection.execute(f"SELECT evidence FROM ({latest}) ORDER BY id"):
            events = _parser(threading.get_ident()).parse(zlib.decompress(evidence).decode("latin-1"))
            clocks.learn(events)
            directory.learn([event.process for event in events])
    return msgspec.json.encode(clocks.by_pod() if name == schema.CLOCK_OFFSETS else directory.pods)


def _add_function(connection: sqlite3.Connection) -> None:
    connection.create_function("upgraded", 2, partial(upgraded, schema.select_slow_limits(connection)))


@lru_cache(4)
def _parser(thread: int) -> Parser:
    """Making one takes far longer than parsing a line, and threads cannot share one."""
    return Parser()
