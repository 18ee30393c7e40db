"""Writes a recording out the way the datasystem does: buffered, in blocks that cut lines, rotated and gzipped."""

import gzip
import re
from collections import defaultdict
from datetime import datetime

from support.samples import RECORDINGS, log_files, read

_RECORD_BREAK = re.compile(rb"^(?=\d{4}-\d\d-\d\dT[\d:.]{15} \| )", re.MULTILINE)
_ROTATION = re.compile(r"\.\d{14}(_\d+)?")


class _Log:
    def __init__(self, path, rotate_bytes):
        self.path, self.rotate_bytes = path, rotate_bytes
        self.is_info = "access" not in path.name
        self.buffer, self.rotated, self.rotations = b"", [], 0
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def add(self, records):
        for record in records:
            self.buffer += record
            if len(self.buffer) >= (4096 if self.is_info else 100_000):
                self.flush(len(self.buffer) // 4096 * 4096 if self.is_info else None)
                if self.path.stat().st_size >= self.rotate_bytes:
                    self.rotate()

    def flush(self, size=None):
        size = len(self.buffer) if size is None else size
        with self.path.open("ab") as file:
            file.write(self.buffer[:size])
        self.buffer = self.buffer[size:]

    def rotate(self):
        self.flush()
        self.rotations += 1
        self.rotated.append(self.path.rename(self.path.with_suffix(f".{20260510020000 + self.rotations}.log")))
        self.path.touch()

    def compress(self):
        while self.rotated:
            plain = self.rotated.pop()
            plain.with_name(plain.name + ".gz").write_bytes(gzip.compress(plain.read_bytes(), 1))
            plain.unlink()


class Writer:
    """Iterating writes one second of log time at each step. INFO logs flush every 10 s, access logs every 30."""

    def __init__(self, recording, target, pattern="*", rotate_bytes=500_000, change=lambda path, record: record):
        self._logs = {}
        self._seconds = defaultdict(lambda: defaultdict(list))
        for path in log_files(RECORDINGS / recording, pattern):
            name = path.relative_to(RECORDINGS / recording).with_name(_ROTATION.sub("", path.stem))
            log = self._logs.setdefault(name, _Log(target / name, rotate_bytes))
            for record in _RECORD_BREAK.split(read(path))[1:]:
                second = int(datetime.fromisoformat(record[:19].decode() + "Z").timestamp())
                self._seconds[second][log].append(change(name, record))

    def __iter__(self):
        for second in range(min(self._seconds), max(self._seconds) + 1):
            for turn, log in enumerate(self._logs.values()):
                log.add(self._seconds.get(second, {}).get(log, []))
                if (second + 7 * turn) % (10 if log.is_info else 30) == 0:
                    log.flush()
                if (second + turn) % 5 == 0:
                    log.compress()
            yield second
        for log in self._logs.values():
            log.flush()


def write_between(recording, target, since, until):
    """Appends the records with timestamps in that range. Calls with adjoining ranges make each file grow."""
    for path in log_files(RECORDINGS / recording):
        plain = target / path.relative_to(RECORDINGS / recording).with_suffix("")
        plain.parent.mkdir(parents=True, exist_ok=True)
        records = _RECORD_BREAK.split(read(path))[1:]
        with plain.open("ab") as file:
            file.writelines(record for record in records if since.encode() <= record[:26] < until.encode())
