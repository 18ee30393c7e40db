"""Deals a block's records into buckets by trace id, looking at nothing but their prefixes.

Whatever stands before a record on its line is cut off: grep's `path:line:`, a container runtime's stamp, or
the remains of a torn record. Every record that leaves here starts a line.
"""

import re
from typing import Final
from zlib import adler32

from mypy_extensions import i64

from kvwatch.logs.event import Process, readable
from kvwatch.logs.kinds import RESOURCE, SDK_ACCESS, WORKER_ACCESS
from kvwatch.logs.lines import SOURCE_AT, WRITER, end_of_line, find_record, starts_record
from kvwatch.logs.parser import Parser
from kvwatch.logs.stamps import SECOND_US, STAMP_CHARS, parse_stamp

BUCKETS: Final = 4096
RECORD_WEIGHT: Final = 200  # bytes that a parsed record takes beyond its text
MAX_CONTINUATION_CHARS: Final = 32_768
MAX_WRITERS: Final = 20_000
SOURCE_MARK: Final = "\n\0"  # follows an access record, with the number of its file; logs have lost their NULs

# A record's role is one of the kinds of log, but an INFO record does not say which side wrote it.
INFO: Final = "info"
OTHER: Final = "other"

_MAX_PREFIX_CHARS: Final = 512
_JOINED_AT_ONCE: Final = 1024  # records: what is joined stays in the processor's cache
_EAGER_PROBES: Final = 64
_PROBE_EVERY: Final = 8
_BANNER: Final = re.compile(r"===|==> |--$|Binary file |grep: ")
_GREP_PATH: Final = re.compile(r"(.*?)[:-]?(?:\d+[:-]){0,2}\s*", re.DOTALL)
_GREP_NUMBERS: Final = re.compile(r"[:-]?(?:\d+[:-]){0,2}")
_NO_DIGITS: Final = str.maketrans("", "", "0123456789")
_SPACE: Final = 32


class Writer:
    __slots__ = ("process", "lines")

    def __init__(self, process: Process) -> None:
        self.process = process
        self.lines = 0


class Splitter:
    """Fills its buckets, and tells of each block in `seen`: records by pod, role and second."""

    def __init__(self) -> None:
        self._buckets: list[list[str]] = [[] for _ in range(BUCKETS)]
        self.held_weight = 0
        self.seen: dict[tuple[str, str, int], int] = {}
        self.malformed = 0
        self.torn = 0
        self.stray_lines = 0
        # Reads resource records, and each worker's lines until one tells its address: blame needs them all.
        self.parser = Parser()
        self._writers: dict[str, Writer] = {}
        self._fields = ""
        self._latest_writer: Writer | None = None
        self._mark = ""
        self._last: list[str] = []  # the bucket of the latest record
        self._trace_id = ""  # of the latest record with a bucket; the next often has the same
        self._bucket: list[str] = []
        self._pod = ""
        self._role = ""
        self._second = ""
        self._second_s = 0
        self._run = 0  # records in a row with that pod, role and second

    def split(self, text: str, source: int = -1) -> None:
        """With a `source`, access records are marked with it."""
        self._mark = f"{SOURCE_MARK}{source}" if source >= 0 else ""
        size: i64 = len(text)
        start: i64 = 0
        while start < size:
            end = end_of_line(text, start, size)
            first = start if starts_record(text, start, end) else find_record(text, start, end)
            if first < 0:
                self.stray_lines += end > start
            elif self._line(text, first, end) and end + 1 < size and not starts_record(text, end + 1, size):
                end = self._continue(text, end, text[start:first])
            start = end + 1
        self._end_run()

    def drain(self) -> tuple[list[bytes], list[int], list[int]]:
        """Empties the buckets. Gives their records in order, and each bucket's bytes and number of records."""
        parts: list[bytes] = []
        records: list[str] = []
        sizes_bytes = [0] * BUCKETS
        counts = [0] * BUCKETS
        for number in range(BUCKETS):
            bucket = self._buckets[number]
            size_bytes = len(bucket)
            for record in bucket:
                size_bytes += len(record)
                records.append(record)
            sizes_bytes[number], counts[number] = size_bytes, len(bucket)
            bucket.clear()
            if len(records) >= _JOINED_AT_ONCE or number == BUCKETS - 1:
                records.append("")
                parts.append("\n".join(records).encode("latin-1"))
                records = []
        self.held_weight = 0
        return parts, sizes_bytes, counts

    def _line(self, text: str, start: i64, end: i64) -> bool:
        while not self._record(text, start, end):
            start = find_record(text, start + 1, end)
            if start < 0:
                self.malformed += 1
                return False
            self.torn += 1
        return True

    def _record(self, text: str, start: i64, end: i64) -> bool:
        after_source: i64 = text.find("|", start + SOURCE_AT, end)
        after_pod: i64 = text.find("|", after_source + 1, end) if after_source >= 0 else -1
        after_thread: i64 = text.find("|", after_pod + 1, end) if after_pod >= 0 else -1
        after_id: i64 = text.find("|", after_thread + 1, end) if after_thread >= 0 else -1
        after_cluster: i64 = text.find("|", after_id + 1, end) if after_id >= 0 else -1
        if after_cluster < 0:
            return False
        body = after_cluster + 2
        role = INFO if body >= end or ord(text[body]) == _SPACE else _role_of_fields(text, start, body, end)
        if role is SDK_ACCESS or role is WORKER_ACCESS:
            if text.find(" | I | ", body, end) >= 0 and find_record(text, body, end) >= 0:
                return False
        elif text.find("|", body, end) >= 0 and find_record(text, start + 1, end) >= 0:
            return False
        fields = text[after_source + 1 : after_thread]
        if fields != self._fields:
            self._fields, self._latest_writer = fields, self._writer(fields)
        writer = self._latest_writer
        if writer is None or not self._count(writer.process.pod, role, text[start : start + 19]):
            return False
        record = text[start:end]
        if role is INFO:
            self._probe(writer, record)
        elif role is RESOURCE:
            self.parser.parse(record)
            self._last = [record]
            return True
        elif role is not OTHER:
            writer.process.is_worker = writer.process.is_worker or role is WORKER_ACCESS
            record += self._mark
        trace_id = text[after_thread + 2 : after_id - 1]
        if len(trace_id) < 2:
            trace_id = trace_id_of(record) or record[:STAMP_CHARS]
        if trace_id != self._trace_id:
            self._trace_id, self._bucket = trace_id, self._buckets[bucket_of(trace_id)]
        self._last = self._bucket
        self._last.append(record)
        self.held_weight += end - start + RECORD_WEIGHT
        return True

    def _continue(self, text: str, end: i64, prefix: str) -> int:
        """Adds the lines after `end` to the latest record, up to the next one. Returns where they end."""
        size = len(text)
        lines = [self._last[-1]]
        room = MAX_CONTINUATION_CHARS
        while end + 1 < size:
            following = end_of_line(text, end + 1, size)
            if starts_record(text, end + 1, following) or find_record(text, end + 1, following) >= 0:
                break
            line = _without_prefix(text[end + 1 : following], prefix) if following - end <= room else None
            if line is None:
                self.stray_lines += following > end + 1
                room = 0
            else:
                lines.append(line)
                room -= len(line) + 1
                self.held_weight += len(line)
            end = following
        if len(lines) > 1:
            self._last[-1] = "\n".join(lines).rstrip("\n")
        return end

    def _writer(self, fields: str) -> Writer | None:
        writer = self._writers.get(fields)
        if writer is not None:
            return writer
        found = WRITER.fullmatch(fields)
        if found is None:
            return None
        if len(self._writers) >= MAX_WRITERS:
            self._writers.clear()
        writer = self._writers[fields] = Writer(self.parser.process(readable(found[1].strip()), int(found[2])))
        return writer

    def _probe(self, writer: Writer, record: str) -> None:
        process = writer.process
        if not process.address:
            writer.lines += 1
            only_client = process.is_client and not process.is_worker
            if writer.lines <= _EAGER_PROBES or (not only_client and writer.lines % _PROBE_EVERY == 0):
                self.parser.parse(record)

    def _count(self, pod: str, role: str, second: str) -> bool:
        """False if `second` is no time."""
        if role is not self._role or second != self._second or pod != self._pod:
            self._end_run()
            if second != self._second:
                try:
                    self._second_s = parse_stamp(second) // SECOND_US
                except ValueError:
                    return False
            self._pod, self._role, self._second = pod, role, second
        self._run += 1
        return True

    def _end_run(self) -> None:
        if self._run:
            key = self._pod, self._role, self._second_s
            self.seen[key] = self.seen.get(key, 0) + self._run
            self._run = 0


def bucket_of(trace_id: str) -> int:
    """The same in every run, unlike `hash`. Adler's two sums spread ids evenly, at a quarter of a CRC's cost."""
    checksum: int = adler32(trace_id.encode("latin-1"))
    return ((checksum >> 16) + 97 * checksum) % BUCKETS


def trace_id_of(record: str) -> str:
    """The framework's own threads log outside any trace, and name it in the message."""
    fields = record.split("|", 6)
    trace_id = fields[5][1:-1]
    if trace_id.strip():
        return trace_id
    return fields[6].partition("\n")[0].partition(" trace_id=")[2].partition(" ")[0]


def _role_of_fields(text: str, start: i64, body: i64, end: i64) -> str:
    at = text.find("| DS_", body, min(end, body + 20))
    if at >= 0:
        family = text[at + 5 : at + 10]
        return WORKER_ACCESS if family == "POSIX" else OTHER if family == "ETCD_" else SDK_ACCESS
    return RESOURCE if text[start + SOURCE_AT : start + SOURCE_AT + 10] == "res_metric" else OTHER


def _without_prefix(line: str, prefix: str) -> str | None:
    """A further line of a record that stood behind `prefix`, or None if it belongs to something else."""
    if _BANNER.match(line):
        return None
    if not prefix or len(prefix) > _MAX_PREFIX_CHARS:
        return line
    if line[: len(prefix)].translate(_NO_DIGITS) == prefix.translate(_NO_DIGITS):
        return line[len(prefix) :]
    grepped = _GREP_PATH.fullmatch(prefix)
    path: str = grepped[1] if grepped else ""
    numbers = _GREP_NUMBERS.match(line, len(path))
    if numbers is not None and numbers.end() > len(path) and line.startswith(path):
        return line[numbers.end() :]
    return line
