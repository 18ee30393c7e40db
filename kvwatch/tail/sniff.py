"""Tells from a few bytes whether a file is a datasystem log, and which."""

import hashlib
import re
from typing import Final

from kvwatch.base.stamps import STAMP_PATTERN, parse_stamp
from kvwatch.logs import kinds
from kvwatch.logs.operations import SDK, operation

SAMPLE_BYTES: Final = 64 << 10
KEY_BYTES: Final = 128  # holds a timestamp to the microsecond, a pod, a pid and a thread

_RECORD: Final = re.compile(
    rf"(?:^|(?<=\x00)|(?<=^\xef\xbb\xbf))(?P<stamp>{STAMP_PATTERN}) \| [A-Z] \| (?P<source>[^|\n]*)\|(?:[^|\n]*\|){{4}}"
    r"(?: -?\d+ \| (?P<op>DS_\w+) \|)?.*\n".encode(),
    re.MULTILINE,
)
_STAMP: Final = re.compile(rf"\n({STAMP_PATTERN}) \| ".encode())
_TAR_MAGIC_AT: Final = slice(257, 262)


def identity_key(head: bytes) -> bytes:
    """Of the first line. Empty until that is long enough or has ended."""
    line, newline, _ = head[:KEY_BYTES].partition(b"\n")
    return hashlib.blake2b(line, digest_size=8).digest() if newline or len(line) == KEY_BYTES else b""


def is_archive(head: bytes) -> bool:
    return head[_TAR_MAGIC_AT] == b"ustar" or head.startswith(b"PK\x03\x04")


def first_record(sample: bytes, named: str | None) -> tuple[str, int] | None:
    """The kind of log and the first timestamp, given what the file's name suggests."""
    found = _RECORD.search(sample) if b" | " in sample else None
    if found is None:
        return None
    known = operation(found["op"].decode()) if found["op"] else None
    if known is not None:
        kind = kinds.SDK_ACCESS if known.side == SDK else kinds.WORKER_ACCESS
    elif found["source"].startswith(b"res_metric") and named is None:
        kind = kinds.RESOURCE
    else:
        kind = named or kinds.WORKER_INFO
    return kind, _stamp(found["stamp"])


def last_stamp(sample: bytes) -> int:
    stamps = _STAMP.findall(b"\n" + sample)
    return _stamp(stamps[-1]) if stamps else 0


def _stamp(text: bytes) -> int:
    try:
        return parse_stamp(text.decode())
    except ValueError:
        return 0
