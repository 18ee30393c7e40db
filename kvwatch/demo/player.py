"""Writes a recording out again and again, as if its cluster were running now."""

import gzip
import re
import time
import zlib
from bisect import bisect_left
from datetime import datetime, timedelta
from pathlib import Path
from typing import Final

from kvwatch.base.stamps import SECOND_US, STAMP_CHARS, parse_stamp
from kvwatch.logs.records import RECORD_START

RECORDING: Final = Path(__file__).parent / "recording"
_ROTATE_BYTES: Final = 1 << 20
_ROTATIONS_KEPT: Final = 3
_RECORD_BREAK: Final = re.compile(f"^(?={RECORD_START})".encode(), re.MULTILINE)
_GETS: Final = re.compile(rb"\d+(?:/\d+){4}(?= \|\s*$)")  # the last column of resource.log
_UUID_HEAD: Final = re.compile(rb"[0-9a-f]{8}(?=-[0-9a-f]{4}-)")


class _Log:
    """One log of the recording, and the file that it is written to. That rotates as the datasystem's files do."""

    def __init__(self, source: Path, target: Path) -> None:
        texts = _RECORD_BREAK.split(gzip.decompress(source.read_bytes()))[1:]
        self.records = sorted((parse_stamp(text[:STAMP_CHARS].decode()), text[STAMP_CHARS:]) for text in texts)
        self._path = target
        self._rotated: list[Path] = []
        self._counters = _Counters() if target.name == "resource.log" else None
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()

    def between(self, first_us: int, last_us: int) -> list[tuple[int, bytes]]:
        return self.records[bisect_left(self.records, (first_us,)) : bisect_left(self.records, (last_us,))]

    def append(self, records: list[bytes], lap: int) -> None:
        with self._path.open("ab") as file:
            file.writelines(self._counters.continued(each, lap) if self._counters else each for each in records)
            full = file.tell() >= _ROTATE_BYTES
        if full:
            self._rotate()

    def _rotate(self) -> None:
        if self._rotated:
            plain = self._rotated.pop()
            self._rotated.append(plain.with_name(plain.name + ".gz"))
            self._rotated[-1].write_bytes(gzip.compress(plain.read_bytes(), 1))
            plain.unlink()
        if len(self._rotated) >= _ROTATIONS_KEPT:
            self._rotated.pop(0).unlink()
        self._rotated.append(self._path.rename(self._path.with_suffix(f".{time.strftime('%Y%m%d%H%M%S')}.log")))
        self._path.touch()


class _Counters:
    """The counters of one resource.log. They go on from lap to lap, and fall only where the worker was restarted."""

    def __init__(self) -> None:
        self._lap = 0
        self._recorded: list[int] = []
        self._written: list[int] = []

    def continued(self, record: bytes, lap: int) -> bytes:
        found = _GETS.search(record)
        if found is None:
            return record
        recorded = [int(each) for each in found[0].split(b"/")]
        if lap == self._lap:
            goes_on = bool(self._recorded) and sum(recorded) >= sum(self._recorded)
            steps = zip(self._written, self._recorded, recorded, strict=goes_on)
            self._written = [written + now - before for written, before, now in steps] if goes_on else recorded
        self._lap, self._recorded = lap, recorded
        return record[: found.start()] + b"/".join(b"%d" % each for each in self._written) + record[found.end() :]


class Player:
    """Plays a recording in a loop. Each lap gets the timestamps of the present, and trace ids of its own."""

    def __init__(self, recording: Path, target: Path) -> None:
        sources = sorted(recording.rglob("*.gz"))
        self._logs = [_Log(path, target / path.relative_to(recording).with_suffix("")) for path in sources]
        self._first_us = min(log.records[0][0] for log in self._logs if log.records)
        self._lap_us = max(log.records[-1][0] for log in self._logs if log.records) - self._first_us + 1
        self._began = datetime.now()
        self._played_us = 0

    def play_until(self, elapsed_s: float) -> None:
        until_us = int(elapsed_s * SECOND_US)
        while self._played_us < until_us:
            lap, start_us = divmod(self._played_us, self._lap_us)
            end_us = min(self._lap_us, start_us + until_us - self._played_us)
            for log in self._logs:
                records = log.between(self._first_us + start_us, self._first_us + end_us)
                if records:
                    log.append([self._rewritten(at_us, text, lap) for at_us, text in records], lap)
            self._played_us += end_us - start_us

    def _rewritten(self, at_us: int, text: bytes, lap: int) -> bytes:
        moment = self._began + timedelta(microseconds=lap * self._lap_us + at_us - self._first_us)
        renamed = _UUID_HEAD.sub(lambda found: b"%08x" % zlib.crc32(found[0], lap), text)
        return moment.isoformat(timespec="microseconds").encode() + renamed
