"""The format of the state directory. A change raises FORMAT_VERSION, and adds a step to MIGRATIONS."""

from pathlib import Path
from typing import Final

from kvwatch.base.errors import KvwatchError

FORMAT_VERSION: Final = 1
DATABASE_NAME: Final = "kvwatch.db"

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

_MAGIC: Final = b"SQLite format 3\0"
_USER_VERSION_AT: Final = slice(60, 64)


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
