"""Tells from a few bytes whether a file is a datasystem log, and which."""

import hashlib
import re
from typing import Final

from kvwatch.base.stamps import STAMP_CHARS, STAMP_PATTERN, parse_stamp
from kvwatch.logs import kinds
from kvwatch.logs.operations import SDK
from kvwatch.logs.records import RECORD_START, is_resource_record, operation_of
from kvwatch.logs.resources import NAMED_RECORD_START

SAMPLE_BYTES: Final = 64 << 10
KEY_BYTES: Final = 128  # holds a timestamp to the microsecond, a pod, a pid and a thread

# A whole line with a whole prefix. It may stand behind a hole of NULs or a byte order mark.
_RECORD: Final = re.compile(
    rf"(?:^|(?<=\x00)|(?<=^\xef\xbb\xbf)){RECORD_START}(?:[^|\n]*\|){{5}}.*\n".encode(), re.MULTILINE
)
_NAMED_RECORD: Final = re.compile(NAMED_RECORD_START.encode())
STAMP: Final = re.compile(rf'\n(?:{{"time":")?({STAMP_PATTERN})(?: \| |",)'.encode())
_TAR_MAGIC_AT: Final = slice(257, 262)


def identity_key(head: bytes) -> bytes:
    """A hash of the first line, which identifies a log under any name. Empty until that line is long enough."""
    line, newline, _ = head[:KEY_BYTES].partition(b"\n")
    return hashlib.blake2b(line, digest_size=8).digest() if newline or len(line) == KEY_BYTES else b""


def is_archive(head: bytes) -> bool:
    return head[_TAR_MAGIC_AT] == b"ustar" or head.startswith(b"PK\x03\x04")


def first_record(sample: bytes, named: str | None) -> tuple[str, int] | None:
    """The kind of log and the first timestamp, given what the file's name suggests."""
    found = _RECORD.search(sample) if b" | " in sample else None
    if found is None:
        found = _NAMED_RECORD.search(sample)
        return None if found is None else (kinds.RESOURCE, _stamp(found[1]))
    known = operation_of(found[0])
    if known is not None:
        kind = kinds.SDK_ACCESS if known.side == SDK else kinds.WORKER_ACCESS
    elif is_resource_record(found[0], 0) and named is None:
        kind = kinds.RESOURCE
    else:
        kind = named or kinds.WORKER_INFO
    return kind, _stamp(found[0][:STAMP_CHARS])


def last_stamp(sample: bytes) -> int:
    """The timestamp of the last record that starts in `sample`, or 0."""
    stamps = STAMP.findall(b"\n" + sample)
    return _stamp(stamps[-1]) if stamps else 0


def _stamp(text: bytes) -> int:
    try:
        return parse_stamp(text.decode())
    except ValueError:
        return 0
