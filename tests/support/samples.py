"""The bundled logs, and a reader of their access records that shares no code with kvwatch."""

import gzip
import heapq
import re
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

DATA = Path(__file__).parent.parent / "data"
RECORDINGS = DATA / "recordings"
RECORDING_NAMES = sorted(path.name for path in RECORDINGS.iterdir())
FIELD_CASES = DATA / "field-cases"

_STAMP = re.compile(rb"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}(?= \|)", re.MULTILINE)
_RECORD = re.compile(rb"(?m)^(?=\d{4}-\d\d-\d\dT)")
_SIDES = {"sdk": "DS_KV_CLIENT_", "worker": "DS_POSIX_"}


class AccessRecord(NamedTuple):
    end: str
    pod: str
    trace_id: str
    status: int
    op: str
    total_us: int
    size: int


def read(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def log_files(root, pattern="*"):
    """`pattern` is matched against paths from the right, as in `worker/*`."""
    return sorted(path for path in Path(root).rglob("*.log*") if path.match(pattern))


def unpack(name, target, pattern="*", shift=None):
    """Writes a recording out as plain files. `shift` maps a path pattern to the seconds that its clock is off."""
    for path in log_files(RECORDINGS / name, pattern):
        seconds = sum(value for where, value in (shift or {}).items() if path.match(where))
        plain = target / path.relative_to(RECORDINGS / name).with_suffix("")
        plain.parent.mkdir(parents=True, exist_ok=True)
        plain.write_bytes(shifted(read(path), seconds) if seconds else read(path))
    return target


def multiplied(name, target, copies):
    """Like `unpack`, with each request repeated under new ids, a millisecond apart."""

    def copy(records, number):
        for record in records:
            fields = record.split(b" | ", 6)
            if number == 0:
                yield record
            elif len(fields[5]) == 36 and b"res_metric" not in fields[2]:
                yield shifted(record, number / 1000).replace(fields[5], b"%x" % number + fields[5])

    for path in log_files(unpack(name, target)):
        records = _RECORD.split(path.read_bytes())[1:]
        path.write_bytes(b"".join(heapq.merge(*[copy(records, n) for n in range(copies)], key=lambda each: each[:26])))
    return target


def shifted(data, seconds, since=""):
    """Moves the timestamps from `since` on."""

    def move(found):
        stamp = found[0].decode()
        moved = datetime.fromisoformat(stamp) + timedelta(seconds=seconds if stamp >= since else 0)
        return moved.isoformat(timespec="microseconds").encode()

    return _STAMP.sub(move, data)


def access_records(root, side="sdk"):
    found = []
    for path in log_files(root, "*access*"):
        for line in read(path).decode(errors="replace").split("\n"):
            fields = line.split(" | ")
            if len(fields) > 11 and fields[8].startswith(_SIDES[side]):
                op = fields[8].removeprefix(_SIDES[side]).lower()
                numbers = int(fields[9]), int(fields[10])
                found.append(AccessRecord(fields[0], fields[3], fields[5], int(fields[7]), op, *numbers))
    return found


def access_totals(root, side="sdk"):
    """Counts by (op, status), and microseconds by op."""
    counts, total_us = Counter(), defaultdict(int)
    for record in access_records(root, side):
        counts[record.op, record.status] += 1
        total_us[record.op] += record.total_us
    return counts, dict(total_us)
