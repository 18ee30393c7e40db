"""Writes one node's logs live at a chosen rate: buffered, rotated, gzipped and pruned as the datasystem does."""

import gzip
import shutil
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from load import copy_of, count_requests, logs_of, stamp

_TICK_US = 50_000
_STEADY_FROM_US = 25_000_000  # past the recording's start-up and its burst of Sets
_LAP_US = 20_000_000
_ROTATIONS_KEPT = 4


class _File:
    def __init__(self, path, rotate_bytes, housekeeper):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.rotate_bytes, self.housekeeper = path, rotate_bytes, housekeeper
        self.is_access = "access" in path.name
        self.file = path.open("ab", buffering=0)
        self.buffer, self.flushed_s, self.rotated = b"", time.monotonic(), deque()
        self.on_disk = Counter()

    def add(self, data):
        self.buffer += data
        if self.file.tell() + len(self.buffer) > self.rotate_bytes:
            self.flush()
            self.file.close()
            plain = self.path.rename(self.path.with_suffix(f".{datetime.now():%Y%m%d%H%M%S}.log"))
            self.file = self.path.open("ab", buffering=0)
            self.housekeeper.submit(self._compress, plain)
        elif time.monotonic() - self.flushed_s > (30 if self.is_access else 10):
            self.flush()
        elif not self.is_access:
            whole = len(self.buffer) // 4096 * 4096
            for start in range(0, whole, 4096):
                self.file.write(self.buffer[start : start + 4096])
            self.buffer = self.buffer[whole:]
        elif len(self.buffer) >= 100_000:
            self.flush()

    def flush(self):
        self.file.write(self.buffer)
        if self.is_access:
            self.on_disk += count_requests(self.buffer)
        self.buffer, self.flushed_s = b"", time.monotonic()

    def _compress(self, plain):
        time.sleep(1)
        with plain.open("rb") as source, gzip.open(f"{plain}.gz", "wb", compresslevel=1) as packed:
            shutil.copyfileobj(source, packed)
        plain.unlink()
        self.rotated.append(plain.with_name(plain.name + ".gz"))
        if len(self.rotated) > _ROTATIONS_KEPT:
            self.rotated.popleft().unlink()


class Emitter:
    """The worker's log also has its work for the other nodes of the recording, as a real one does."""

    def __init__(self, target, per_s, with_sdk=True, rotate_bytes=100 << 20):
        logs = [log for log in logs_of("steady") if log.name.parts[0] == "node-0"]
        origin_us = min(log.records[0][0] for log in logs) + _STEADY_FROM_US
        self._housekeeper = ThreadPoolExecutor(1)
        self._ticks = [[] for _ in range(_LAP_US // _TICK_US)]
        self._files, requests = [], 0
        for log in logs:
            records = [(at_us - origin_us, *rest) for at_us, *rest in log.records if 0 <= at_us - origin_us < _LAP_US]
            requests += len(records) if log.name.name == "ds_client_access.log" else 0
            if with_sdk or log.name.parts[1] == "worker":
                self._files.append(_File(target / log.name, rotate_bytes, self._housekeeper))
                for tick in self._ticks:
                    tick.append([])
                for record in records:
                    self._ticks[record[0] // _TICK_US][-1].append(record)
        self._copies = round(per_s * _LAP_US / 1e6 / requests)

    def on_disk(self, side):
        found = sum((file.on_disk for file in self._files), Counter())
        return Counter({key: count for key, count in found.items() if key[0] == side})

    def run(self, seconds):
        """Each copy plays the same lap from another point in it. Yields once a second, and flushes at the end."""
        began_s, now_us = time.monotonic(), int((datetime.now() - datetime(1970, 1, 1)).total_seconds() * 1e6)
        for tick in range(seconds * 1_000_000 // _TICK_US):
            time.sleep(max(0, began_s + (tick + 1) * _TICK_US / 1e6 - time.monotonic()))
            for index, file in enumerate(self._files):
                file.add(b"".join(stamp(now_us + at_us) + text for at_us, text in self._records(tick, index)))
            if (tick + 1) * _TICK_US % 1_000_000 == 0:
                yield
        for file in self._files:
            file.flush()
        self._housekeeper.shutdown()

    def _records(self, tick, index):
        records = []
        for copy in range(self._copies):
            lap, place = divmod(tick + copy * len(self._ticks) // self._copies, len(self._ticks))
            for at_us, trace_id, pieces in self._ticks[place][index]:
                text = copy_of(trace_id, pieces, 1 + lap * self._copies + copy)
                records.append((tick * _TICK_US + at_us % _TICK_US, text))
        return sorted(records)
