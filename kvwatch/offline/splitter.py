"""Deals a block's records into buckets by trace id, looking at nothing but their prefixes.

Whatever stands before a record on its line is cut off: grep's `path:line:`, a container runtime's stamp, or
the remains of a torn record. Every record that leaves here starts a line.
"""

import re
from typing import Final

from mypy_extensions import i64

from kvwatch.base.stamps import SECOND_US, STAMP_CHARS
from kvwatch.fast.scan import Literal
from kvwatch.logs.kinds import RESOURCE, SDK_ACCESS, WORKER_ACCESS
from kvwatch.logs.parser import Parser
from kvwatch.logs.prefix import LogThread
from kvwatch.logs.records import SOURCE_AT, SPACE, end_of_line, find_record, starts_record, tears_fields
from kvwatch.offline.buckets import Buckets, bucket_at, bucket_of

MAX_CONTINUATION_CHARS: Final = 32_768
SOURCE_MARK: Final = "\n\0"  # follows an access record, with the number of its file; logs have lost their NULs

# A record's role is one of the kinds of log, but an INFO record does not say which side wrote it.
INFO: Final = "info"
OTHER: Final = "other"

_MAX_PREFIX_CHARS: Final = 512
_NO_BUCKET: Final = -1
_EAGER_PROBES: Final = 64
_PROBE_EVERY: Final = 8
_BANNER: Final = re.compile(rb"===|==> |--$|Binary file |grep: ")
_GREP_PATH: Final = re.compile(rb"(.*?)[:-]?(?:\d+[:-]){0,2}\s*", re.DOTALL)
_GREP_NUMBERS: Final = re.compile(rb"[:-]?(?:\d+[:-]){0,2}")
_DIGITS: Final = b"0123456789"
_OPERATION: Final = Literal("| DS_")
_WORKER_FAMILY: Final = Literal("POSIX")
_ETCD_FAMILY: Final = Literal("ETCD_")
_RESOURCE_SOURCE: Final = Literal("res_metric")


class Splitter:
    """Fills its buckets, and tells of each block in `seen`: records by pod, role and second."""

    def __init__(self) -> None:
        self.buckets: Final = Buckets()
        self.seen: dict[tuple[str, str, int], int] = {}
        self.malformed = 0
        self.torn = 0
        self.stray_lines = 0
        # Reads resource records, and each worker's lines until one tells its address: blame needs them all.
        self.parser: Final = Parser()
        self._text = ""  # the block once more: compiled, only `str.find` is quick over a whole line
        self._mark = b""
        self._bucket: i64 = _NO_BUCKET  # of the latest record
        self._piece_start: i64 = 0  # of the records that have not been put into it yet
        self._piece_end: i64 = 0
        self._piece_records: i64 = 0
        self._pod = ""
        self._role = ""
        self._second_us = 0
        self._run = 0  # records in a row with that pod, role and second

    def split(self, data: bytes, source: int = -1) -> None:
        """With a `source`, access records are marked with it."""
        self._mark = f"{SOURCE_MARK[1:]}{source}".encode() if source >= 0 else b""
        self.parser.prefixes.begin_block()
        text = self._text = data.decode("latin-1")
        size: i64 = len(data)
        start: i64 = 0
        while start < size:
            end: i64 = text.find("\n", start)
            if end < 0:
                end = size
            first = start if starts_record(data, start, end) else find_record(data, start, end)
            if first < 0:
                self.stray_lines += end > start
            elif self._line(data, first, end) and end + 1 < size and not starts_record(data, end + 1, size):
                end = self._continue(data, end, data[start:first])
            start = end + 1
        self._end_piece(data)
        self._end_run()

    def _line(self, data: bytes, start: i64, end: i64) -> bool:
        while not self._record(data, start, end):
            start = find_record(data, start + 1, end)
            if start < 0:
                self.malformed += 1
                return False
            self.torn += 1
        return True

    def _record(self, data: bytes, start: i64, end: i64) -> bool:
        prefix = self.parser.prefixes
        writer = prefix.read(data, start, end)
        if writer is None:
            return False
        id_start, id_end, body = prefix.id_start, prefix.id_end, prefix.body
        same_id = prefix.repeated and self._piece_records > 0 and start == self._piece_end + 1
        role = INFO if body >= end or data[body] == SPACE else _role_of_fields(data, start, body, end)
        is_access = role is SDK_ACCESS or role is WORKER_ACCESS
        if is_access:
            if tears_fields(self._text, data, body, end):
                return False
        elif self._text.find("|", body, end) >= 0 and find_record(data, start + 1, end) >= 0:
            return False
        self._count(writer.process.pod, role, prefix.second_us)
        if role is RESOURCE or (role is INFO and _wants_probe(writer)):
            self.parser.parse(self._text[start:end])
            prefix.begin_block()
        elif role is WORKER_ACCESS:
            writer.process.is_worker = True
        if role is RESOURCE:
            self._end_piece(data)
            self._bucket = _NO_BUCKET
            return True
        bucket = self._bucket
        if id_end - id_start < 2:
            record = self._text[start:end]
            bucket = bucket_of(trace_id_of(record) or record[:STAMP_CHARS])
        elif not same_id:
            bucket = bucket_at(data, id_start, id_end)
        self._hold(data, start, end, bucket)
        if is_access and self._mark:
            self._end_piece(data)
            self.buckets.add(bucket, self._mark, 0)
        return True

    def _hold(self, data: bytes, start: i64, end: i64, bucket: i64) -> None:
        if bucket != self._bucket or start != self._piece_end + 1 or not self._piece_records:
            self._end_piece(data)
            self._bucket, self._piece_start = bucket, start
        self._piece_end = end
        self._piece_records += 1

    def _end_piece(self, data: bytes) -> None:
        if self._piece_records:
            self.buckets.add(self._bucket, data[self._piece_start : self._piece_end], self._piece_records)
            self._piece_records = 0

    def _continue(self, data: bytes, end: i64, prefix: bytes) -> i64:
        """Adds the lines after `end` to the latest record, up to the next one. Returns where they end."""
        lines: list[bytes] = []
        room = MAX_CONTINUATION_CHARS
        while end + 1 < len(data):
            following = end_of_line(data, end + 1)
            if starts_record(data, end + 1, following) or find_record(data, end + 1, following) >= 0:
                break
            line = _without_prefix(data[end + 1 : following], prefix) if following - end <= room else None
            if line is None:
                self.stray_lines += following > end + 1
                room = 0
            else:
                lines.append(line)
                room -= len(line) + 1
            end = following
        further = b"\n".join(lines).rstrip(b"\n")
        if further and self._bucket != _NO_BUCKET:
            self._end_piece(data)
            self.buckets.add(self._bucket, further, 0)
        return end

    def _count(self, pod: str, role: str, second_us: int) -> None:
        if role is not self._role or second_us != self._second_us or pod != self._pod:
            self._end_run()
            self._pod, self._role, self._second_us = pod, role, second_us
        self._run += 1

    def _end_run(self) -> None:
        if self._run:
            key = self._pod, self._role, self._second_us // SECOND_US
            self.seen[key] = self.seen.get(key, 0) + self._run
            self._run = 0


def trace_id_of(record: str) -> str:
    """The framework's own threads log outside any trace, and name it in the message."""
    fields = record.split("|", 6)
    trace_id = fields[5][1:-1]
    if trace_id.strip():
        return trace_id
    return fields[6].partition("\n")[0].partition(" trace_id=")[2].partition(" ")[0]


def _wants_probe(writer: LogThread) -> bool:
    process = writer.process
    if process.address:
        return False
    writer.lines += 1
    only_client = process.is_client and not process.is_worker
    return writer.lines <= _EAGER_PROBES or (not only_client and writer.lines % _PROBE_EVERY == 0)


def _role_of_fields(data: bytes, start: i64, body: i64, end: i64) -> str:
    at = _OPERATION.find(data, body, min(end, body + 20))
    if at < 0:
        return RESOURCE if _RESOURCE_SOURCE.is_at(data, start + SOURCE_AT, end) else OTHER
    family = at + _OPERATION.size
    if _WORKER_FAMILY.is_at(data, family, end):
        return WORKER_ACCESS
    return OTHER if _ETCD_FAMILY.is_at(data, family, end) else SDK_ACCESS


def _without_prefix(line: bytes, prefix: bytes) -> bytes | None:
    """A further line of a record that stood behind `prefix`, or None if it belongs to something else."""
    if _BANNER.match(line):
        return None
    if not prefix or len(prefix) > _MAX_PREFIX_CHARS:
        return line
    if line[: len(prefix)].translate(None, _DIGITS) == prefix.translate(None, _DIGITS):
        return line[len(prefix) :]
    grepped = _GREP_PATH.fullmatch(prefix)
    path: bytes = grepped[1] if grepped else b""
    numbers = _GREP_NUMBERS.match(line, len(path))
    if numbers is not None and numbers.end() > len(path) and line.startswith(path):
        return line[numbers.end() :]
    return line
