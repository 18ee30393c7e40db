"""Opens a store for reading, also while its daemon runs. Every failure comes out as a KvwatchError."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from kvwatch.base.errors import KvwatchError
from kvwatch.store import schema, upgrading


@contextmanager
def read_only(database: Path) -> Iterator[sqlite3.Connection]:
    schema.refuse_old_sqlite()
    try:
        database.stat()
    except FileNotFoundError:
        raise KvwatchError(f"no kvwatch state in {database.parent}") from None
    except OSError as error:
        raise KvwatchError(f"cannot read {database}: {error.strerror}") from None
    if not os.access(database, os.R_OK):
        raise KvwatchError(f"cannot read {database}: it is private to uid {database.stat().st_uid}")
    # Closing any descriptor of the file would drop the locks of a daemon in this process.
    if not Path(f"{database}-wal").exists():
        schema.refuse_if_newer(database)
    try:
        with closing(_open(database)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            schema.refuse_if_newer(database, version)
            upgrading.show_as_current(connection, version)
            yield connection
    except (sqlite3.Error, zlib.error, msgspec.DecodeError) as error:
        raise KvwatchError(f"cannot read {database}: {error}") from None


def _open(database: Path) -> sqlite3.Connection:
    uri = database.absolute().as_uri()
    connection = sqlite3.connect(f"{uri}?mode=ro", uri=True, timeout=5)
    try:
        connection.execute("PRAGMA user_version")
    except sqlite3.OperationalError:
        # A copy on a read-only disk, where SQLite cannot make its shared-memory file.
        connection.close()
        return sqlite3.connect(f"{uri}?mode=ro&immutable=1", uri=True)
    return connection
