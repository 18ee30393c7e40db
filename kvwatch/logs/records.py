"""What a record is. The parser, the tailer and the offline engine all ask this module.

A record is what the datasystem writes in one go. Its first line has a prefix of seven fields, and then a body:

    2026-05-10T02:00:00.123456 | I | file.cpp:12 | POD | PID:TID | TRACE_ID | CLUSTER | BODY

- In an INFO log, the body is one more space and a message.
- In an access log, the body is more fields: `STATUS | OPERATION | MICROSECONDS | SIZE | {PARAMETERS} | REPLY`.
- A record goes on until the next one starts. Most have one line, but an error status is often printed as four.
- Processes that share a file can write into the middle of each other's lines. The record that is cut short is *torn*.

Positions are byte offsets into a block of a log. Where a function takes both `data` and `text`, they are the same
block, as bytes and decoded as Latin-1: compiled code searches a whole line fastest with `str.find`.
"""

import re
from typing import Final

from kvwatch.base.stamps import STAMP_CHARS, STAMP_PATTERN
from kvwatch.fast.memo import Memo
from kvwatch.fast.scan import byte_or_end, find_byte, whole_number
from kvwatch.logs.messages import ZMQ_PHASE_LEAD
from kvwatch.logs.operations import Operation, operation

RECORD_START: Final = STAMP_PATTERN + r" \| [A-Z] \| "
MAX_RECORD_BYTES: Final = 2 << 20  # twice an access record that lists 1,024 keys of 1,024 bytes
MAX_MESSAGE_CHARS: Final = 32_768  # the datasystem cuts INFO records at 29,998
MAX_TRACE_ID_CHARS: Final = 125  # the datasystem cuts ids at 49

LEVEL_AT: Final = 29  # from the start of a record
SOURCE_AT: Final = 33
BAR: Final = 124
SPACE: Final = 32

_NEWLINE: Final = 10
_PREFIX_FIELDS: Final = 7
_RECORD_START: Final = re.compile(RECORD_START.encode())

# A status of several lines begins in a record's first line. Three more lines follow; the last repeats the trace id.
STATUS_BEGINS: Final = "Thread ID "
STATUS_CLOSES: Final = "traceId      : "
STATUS_LINE: Final = f"Line of code : |File {{9}}: |{STATUS_CLOSES}"
_STATUS_ENDS: Final = "\ntraceId "

# A record's start after an editor or a mail program has changed its spaces.
_MISSPACED_START: Final = re.compile(rb"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d\.\d+)[ \t]*\|[ \t]*[A-Z][ \t]*\|")
_ACCESS_SOURCE_INITIAL: Final = 97  # the "a" of access_recorder.cpp: one byte rules out nearly every message
_ACCESS_FIELDS: Final = 13
_ACCESS_BODY: Final = re.compile(rb"[^|]{0,16}\|\s*DS_")

_ID_LABEL: Final = " trace_id="
_MAX_STATUS_FIELD_CHARS: Final = 12
_MAX_OPERATION_CHARS: Final = 68
_OPERATIONS: Final = Memo[Operation](4096)


def starts_record(data: bytes, start: int, end: int) -> bool:
    """Whether `data[start:end]` begins like a record. This looks at four bytes; the parser checks the rest."""
    return (
        start + SOURCE_AT < end
        and data[start + LEVEL_AT - 2] == BAR
        and data[start + LEVEL_AT + 2] == BAR
        and data[start + 10] == ord("T")
        and data[start + 19] == ord(".")
    )


def find_record(data: bytes, start: int, end: int) -> int:
    """Where the first record in `data[start:end]` starts, even in the middle of a line. -1 if none does."""
    bar: int = find_byte(data, BAR, start, end)
    if bar < 0:
        return -1
    found = _RECORD_START.search(data, max(start, bar - STAMP_CHARS - 1), end)
    return -1 if found is None else found.start()


def last_record_line(data: bytes) -> int:
    """Where the last line that starts with a record begins, or -1. That line need not have ended."""
    start = data.rfind(b"\n") + 1
    while not _RECORD_START.match(data, start):
        if start == 0:
            return -1
        start = data.rfind(b"\n", 0, start - 1) + 1
    return start


def end_of_line(data: bytes, start: int) -> int:
    """Where the next newline is, or the end of `data`."""
    return byte_or_end(data, _NEWLINE, start, len(data))


def end_of_record(data: bytes, line_end: int) -> int:
    """Where the record ends whose first line ends at `line_end`: before the next line that holds a record."""
    end, size = line_end, len(data)
    while end + 1 < size and not starts_record(data, end + 1, size):
        following = end_of_line(data, end + 1)
        if find_record(data, end + 1, following) >= 0:
            break
        end = following
    return end


def tears_message(text: str, data: bytes, start: int, end: int) -> bool:
    """Whether another record starts inside the message from `start` to `end`."""
    return text.find("|", start, end) >= 0 and find_record(data, start, end) >= 0


def tears_record(text: str, data: bytes, start: int, body: int, end: int) -> bool:
    """Like `tears_message`, but the other record may also start inside the prefix of the one at `start`."""
    return text.find("|", body, end) >= 0 and find_record(data, start + 1, end) >= 0


def tears_fields(text: str, data: bytes, start: int, end: int) -> bool:
    """Like `tears_message`, for the fields of an access record. They have bars too, so this looks for a level."""
    return text.find(" | I | ", start, end) >= 0 and find_record(data, start, end) >= 0


def opens_status(text: str, start: int, line_end: int) -> bool:
    """Whether this line begins a status of several lines. If so, its message goes on to the end of the record."""
    return text.find(STATUS_BEGINS, start, line_end) >= 0


def may_go_on(record: str) -> bool:
    """Whether more lines may belong to the last record of a file that is still being written.

    Every miss writes an access record with a status, so those count as whole once their last line is there.
    """
    if STATUS_BEGINS in record and " | access_recorder." in record:
        return record.count(STATUS_BEGINS) > record.count(_STATUS_ENDS)
    return STATUS_BEGINS in record or record[LEVEL_AT] != "I" or "\n" in record


def id_in_message(text: str, start: int, end: int) -> str:
    """The trace id that a message names, or "". The RPC framework's own threads log with no id in the prefix."""
    if text[start : start + len(ZMQ_PHASE_LEAD)] != ZMQ_PHASE_LEAD:
        return ""
    label = text.find(_ID_LABEL, start, end)
    id_start = label + len(_ID_LABEL)
    id_end = text.find(" ", id_start, min(end, label + MAX_TRACE_ID_CHARS + 3))
    return text[id_start:id_end] if label >= 0 and id_end >= 0 else ""


def trace_id_of(record: str) -> str:
    """The id in a record's prefix, or else the one in its message, or else ""."""
    fields = record.partition("\n")[0].split("|", _PREFIX_FIELDS)
    if len(fields) <= _PREFIX_FIELDS:
        return ""
    trace_id, body = fields[5][1:-1], fields[_PREFIX_FIELDS]
    return trace_id if trace_id.strip() else id_in_message(body, 2, len(body))


def operation_at(data: bytes, body: int, end: int) -> Operation | None:
    """The operation of the access record whose body starts at `body`. None if the record is not a request's."""
    bar: int = find_byte(data, BAR, body, min(end, body + _MAX_STATUS_FIELD_CHARS))
    if bar < 0 or whole_number(data, body + 1 if data[body] == ord("-") else body, bar - 1) < 0:
        return None
    name_start = bar + 2
    name_end: int = find_byte(data, SPACE, name_start, min(end, name_start + _MAX_OPERATION_CHARS))
    if name_end <= name_start:
        return None
    known = _OPERATIONS.get(data, name_start, name_end)
    if known is None:
        name = data[name_start:name_end].decode("latin-1")
        known = operation(name)
        if known is not None:
            _OPERATIONS.put(name, known)
    return known


def operation_of(record: bytes) -> Operation | None:
    """Like `operation_at`, for a record whose prefix has not been read."""
    fields = record.partition(b"\n")[0].split(b"|", _PREFIX_FIELDS)
    return operation_at(fields[-1], 1, len(fields[-1])) if len(fields) > _PREFIX_FIELDS else None


def respaced(line: bytes) -> bytes | None:
    """The record in `line`, with the spaces around its bars as the datasystem writes them. None if there is none."""
    bar = line.find(b"|")
    found = None if bar < 0 else _MISSPACED_START.search(line, max(0, bar - 2 * STAMP_CHARS))
    if found is None:
        return None
    fields = line[found.start() :].split(b"|", _PREFIX_FIELDS)
    fields[0] = found[1] + b"T" + found[2]
    is_access = _ACCESS_BODY.match(fields[-1]) is not None
    if is_access:
        fields.extend(fields.pop().split(b"|", _ACCESS_FIELDS - _PREFIX_FIELDS - 1))
    prefix = b" | ".join([field.strip() for field in fields[:-1]]) + b" | "
    return prefix + (b"" if is_access or is_resource_record(prefix, 0) else b" ") + fields[-1].lstrip()


def is_misspaced_access(data: bytes, start: int, body: int, end: int) -> bool:
    """Whether a body that starts with a space, as a message does, is really the fields of an access record."""
    return data[start + SOURCE_AT] == _ACCESS_SOURCE_INITIAL and _ACCESS_BODY.match(data, body, end) is not None


def starts_process(data: bytes, start: int) -> bool:
    """Whether the record at `start` is a process's first. It follows the half line that a killed one left."""
    return data[start + SOURCE_AT : start + SOURCE_AT + 12] == b"logging.cpp:"


def is_resource_record(data: bytes, start: int) -> bool:
    """Whether the record at `start` is one of resource.log, in which a worker reports its memory and thread pools."""
    return data[start + SOURCE_AT : start + SOURCE_AT + 10] == b"res_metric"
