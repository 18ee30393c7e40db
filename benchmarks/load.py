"""Makes load with known answers out of a bundled recording: many copies of it, each under trace ids of its own."""

import gzip
import os
import re
import zlib
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from measure import in_another_process

RECORDINGS = Path(__file__).resolve().parent.parent / "tests" / "data" / "recordings"

_STAMP_BYTES = 26
_RECORD_BREAK = re.compile(rb"^(?=\d{4}-\d\d-\d\dT[\d:.]{15} \| )", re.MULTILINE)
_ACCESS = re.compile(rb"\| (\d+) \| DS_(KV_CLIENT|POSIX)_(\w+) \| \d+ \|")
_TOOK = re.compile(rb"\| DS_\w+ \| (\d+) \|")
_EPOCH = datetime(1970, 1, 1)
_COPY_STEP_US = 997


class Log:
    """A recorded log. Each record is cut where its trace id can be changed."""

    def __init__(self, path):
        self.name = path.relative_to(path.parents[2]).with_suffix("")
        self.records = []
        for text in _RECORD_BREAK.split(gzip.decompress(path.read_bytes()))[1:]:
            at_us = (datetime.fromisoformat(text[:_STAMP_BYTES].decode()) - _EPOCH) // timedelta(microseconds=1)
            trace_id = text.split(b" | ", 6)[5].strip()
            self.records.append((at_us, trace_id, text[_STAMP_BYTES:].split(trace_id or b"\0")))


def logs_of(recording):
    """The logs of a recording without rotated files."""
    name, _, variant = str(recording).partition("+")
    root = RECORDINGS.parent / name if "/" in name else RECORDINGS / name
    logs = [Log(path) for path in sorted(root.glob("*/*/*.gz")) if "kv_resource" not in path.name]
    return quietened(logs) if variant == "quiet" else logs


def quietened(logs):
    """As release 0.9 logs on quick hardware: access records, and the other lines only of the slowest 1 %."""
    records = [record for log in logs if "client_access" in log.name.name for record in log.records]
    found = {trace_id: _TOOK.search(trace_id.join(pieces)) for _, trace_id, pieces in records if trace_id}
    took_us = {trace_id: int(each[1]) for trace_id, each in found.items() if each}
    slowest = set(sorted(took_us, key=took_us.get)[-len(took_us) // 100 :])
    for log in logs:
        if "access" not in log.name.name:
            log.records = [record for record in log.records if record[1] in slowest or record[1] not in took_us]
    return logs


def copy_of(trace_id, pieces, copy):
    """A record's text after its timestamp."""
    if not copy or len(trace_id) < 8:
        return trace_id.join(pieces)
    return (trace_id[:-8] + b"%08x" % zlib.crc32(trace_id, copy)).join(pieces)


def stamp(at_us):
    return (_EPOCH + timedelta(microseconds=at_us)).isoformat(timespec="microseconds").encode()


def multiply(recording, target, copies):
    """Interleaves the copies, so that the request rate and every count are `copies` times the recording's."""
    for log in logs_of(recording):
        order = sorted(
            (record[0] + copy * _COPY_STEP_US, index, copy)
            for index, record in enumerate(log.records)
            for copy in range(copies)
        )
        path = Path(target) / log.name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(stamp(at_us) + copy_of(*log.records[index][1:], copy) for at_us, index, copy in order)
    return Path(target)


def count_requests(data):
    """By (side, op, status), straight from access records."""
    return Counter(
        ("sdk" if family == b"KV_CLIENT" else "worker", op.decode().lower(), status.decode())
        for status, family, op in _ACCESS.findall(data)
    )


def expected_requests(root, side="sdk"):
    found = Counter()
    for path in Path(root).rglob("*access*.log"):
        found += count_requests(path.read_bytes())
    return Counter({key: count for key, count in found.items() if key[0] == side})


class AccessRecord(NamedTuple):
    stamp: str
    trace_id: str
    op: str
    took_us: int


def access_records(root):
    """Those of the SDKs."""
    for path in Path(root).glob("*/sdk/*access*.log"):
        for fields in (line.split(" | ") for line in path.read_text().splitlines()):
            if len(fields) > 9 and fields[8].startswith("DS_KV_CLIENT_"):
                op = fields[8].removeprefix("DS_KV_CLIENT_").lower()
                yield AccessRecord(fields[0], fields[5], op, int(fields[9]))


class Load(NamedTuple):
    """A multiplied recording on disk, and the counts that kvwatch must find in it."""

    recording: str
    copies: int
    logs: Path
    requests: Counter
    size_bytes: int

    def __str__(self):
        return f"{self.recording} x {self.copies}: {self.requests.total():,} requests, {self.size_bytes / 1e6:.0f} MB"


def make_load(recording, target, copies):
    logs = in_another_process(multiply, recording, target, copies)
    os.sync()  # or writing it out would be part of what is measured
    size_bytes = sum(path.stat().st_size for path in logs.rglob("*.log"))
    return Load(recording, copies, logs, in_another_process(expected_requests, logs), size_bytes)
