"""Cuts a file's bytes into blocks of whole records, as the parser wants them: UTF-8, with plain newlines."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import Final

from kvwatch.logs.records import MAX_RECORD_BYTES, RECORD_START, starts_record
from kvwatch.logs.unfinished import is_unfinished
from kvwatch.offline.chunks import OverLimit, Unreadable
from kvwatch.offline.exports import log_text

BLOCK_BYTES: Final = 256 << 10
_MAX_LEAD_IN_BYTES: Final = 4096  # what grep or a container runtime may put before a record on its line

_LAST_RECORD: Final = re.compile(rf"(?s:.*)({RECORD_START})".encode())
_LEVEL: Final = re.compile(rb"\| [A-Z] \| ")
_GREP_COLOUR: Final = re.compile(rb"\x1b\[[0-9;]*m\x1b\[K")
_LINE_END: Final = re.compile(rb"\r+\n?")
_NO_BREAK_SPACE: Final = "\xa0".encode()  # in lines that were pasted from mail or chat
_LINE: Final = re.compile(rb"[^\n]+")
_CLEAN_PREFIX: Final = re.compile(RECORD_START.encode() + rb"(?:[^|\xa0]*\|){5} (?!\xc2\xa0)")
_KEYS_OR_ANY_SPACE: Final = re.compile(rb"(Object_key:[^|]*)(?<=\})|\xc2\xa0")
_KEYS_OR_SEPARATOR: Final = re.compile(rb"(Object_key:[^|]*)(?<=\})|(?<=[,:|])\xc2\xa0|\xc2\xa0(?=\|)")
# containerd splits a long line into parts marked P, and a last one marked F.
_RUNTIME_LINE: Final = re.compile(rb"\S+ std(?:out|err) [PF] ")
_RUNTIME_PARTS: Final = re.compile(rb"(?m)^(?:\S+ std(?:out|err) P .*\n)+\S+ std(?:out|err) F ")
_RUNTIME_BREAK: Final = re.compile(rb"\n" + _RUNTIME_LINE.pattern)
_MARKS: Final = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def blocks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """If the input is damaged, this yields the whole lines before the damage and then raises."""
    held = b""
    try:
        for chunk in log_text(_as_utf8(chunks)):
            held += chunk.replace(b"\0", b"")  # a crash leaves holes
            if len(held) >= BLOCK_BYTES and (cut := _cut(held)):
                yield _cleaned(held[:cut])
                held = held[cut:]
    except (Unreadable, OverLimit):
        yield _cleaned(held[: held.rfind(b"\n") + 1])
        raise
    yield _without_cut_record(_cleaned(held))


def _without_cut_record(data: bytes) -> bytes:
    """A running process flushes its log in the middle of a line, so a copy of that log mostly ends there."""
    start = data.rfind(b"\n") + 1
    follows_records = start > 0 and starts_record(data, 0, start)
    return data[:start] if follows_records and is_unfinished(data[start:], data[:start]) else data


def _cut(held: bytes) -> int:
    """Where to end a block: before the last record, as more lines may belong to that. 0 means: read on first."""
    found = _LAST_RECORD.match(held) if _LEVEL.search(held) else None
    if found is None and len(held) > 2 * _MAX_LEAD_IN_BYTES:
        return held.rfind(b"\n", -_MAX_LEAD_IN_BYTES) + 1 or len(held) - _MAX_LEAD_IN_BYTES
    record = found.start(1) if found else 0
    if len(held) - record > MAX_RECORD_BYTES:
        return len(held) - _MAX_LEAD_IN_BYTES
    line = max(held.rfind(b"\n", 0, record), held.rfind(b"\r", 0, record)) + 1
    return line if record - line <= _MAX_LEAD_IN_BYTES else record


def _cleaned(data: bytes) -> bytes:
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
        if b"\n" not in data or b"\r\n" in data:
            data = _LINE_END.sub(b"\n", data)
    if b"\x1b" in data:
        data = _GREP_COLOUR.sub(b"", data)
    if _NO_BREAK_SPACE[:1] in data and _NO_BREAK_SPACE in data:
        data = _LINE.sub(lambda line: _with_plain_spaces(line[0]), data)
    if _RUNTIME_LINE.match(data):
        data = _RUNTIME_PARTS.sub(lambda parts: _RUNTIME_BREAK.sub(b"", parts[0]).replace(b" P ", b" F ", 1), data)
    return data.removeprefix(codecs.BOM_UTF8)


def _with_plain_spaces(line: bytes) -> bytes:
    """Undoes the no-break spaces that pasting puts in. Those in a key belong to the key, and stay."""
    if _NO_BREAK_SPACE not in line:
        return line
    pattern = _KEYS_OR_SEPARATOR if _CLEAN_PREFIX.search(line) else _KEYS_OR_ANY_SPACE
    return pattern.sub(lambda found: found[1] or b" ", line)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    encoding = _wide_encoding(first[:256])
    if encoding is None:
        return chain([first], chunks)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return (decoder.decode(chunk).encode() for chunk in chain([first], chunks))


def _wide_encoding(head: bytes) -> str | None:
    """PowerShell's `>` writes UTF-16. Without a mark, every other byte of ASCII text is zero."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if min(even, odd) == 0 and max(even, odd) > len(head) // 4:
        return "utf-16-le" if odd else "utf-16-be"
    return None
