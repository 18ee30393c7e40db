"""Random histories of real files, against a list of what was written."""

import gzip
import shutil
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from kvwatch.tail import registry
from kvwatch.tail.log_file import FilePosition
from kvwatch.tail.tailer import Tailer
from kvwatch.tail.waker import Waker
from support.lines import worker
from support.processes import eventually

STATUS = "Thread ID 14 Key not found.\nLine of code : 1\nFile         : a.cpp\ntraceId      : t"


class Tailing(RuleBasedStateMachine):
    """A record may be lost only if its file was pruned, cut or truncated before a checkpoint covered it. None may
    come twice or out of order, once what a killed process did after its last checkpoint is taken back. A gap may be
    reported only if something was removed.
    """

    def __init__(self):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(registry, "LATEST_GONE", 3)
        self.root = Path(tempfile.mkdtemp()) / "logs"
        self.root.mkdir()
        self.passing_files = 0
        self.live = self.root / "access.log"
        self.live.touch()
        self.holds = {self.live: []}  # the records of each file
        self.written, self.may_be_lost, self.seen = [], set(), []
        self.gaps, self.removed = [], False
        self.unwritten = b""
        self.half_compressed = None
        self.now_s = 0.0
        self.tailer = Tailer([str(self.root)], from_start=True, hold_s=11)
        self.checkpoint()

    def teardown(self):
        try:
            self.finish_line()
            self.finish_gzip()
            for _ in range(3):
                self.poll(12)
            counts = Counter(self.seen)
            assert set(self.written) - self.may_be_lost <= counts.keys() <= set(self.written)
            assert max(counts.values(), default=1) == 1
            assert self.seen == sorted(self.seen)
            assert self.removed or not self.gaps
        finally:
            self.tailer.close()
            shutil.rmtree(self.root.parent)
            self.patch.undo()

    def new_record(self, several_lines):
        record = worker(len(self.written), 5, trace=f"r{len(self.written)}", reply=STATUS if several_lines else "")
        self.written.append(record)
        self.holds[self.live].append(record)
        return record.encode()

    def append(self, data):
        with self.live.open("ab") as file:
            file.write(data)

    def finish_line(self):
        self.append(self.unwritten)
        self.unwritten = b""

    def rotated(self, suffix):
        return [path for path in self.holds if path != self.live and path.suffix == suffix]

    @rule(count=st.sampled_from([1, 2, 5, 1800]), several_lines=st.booleans())
    def write(self, count, several_lines):
        self.finish_line()
        self.append(b"".join(self.new_record(several_lines) for _ in range(count)))

    @rule(cut=st.integers(1, 135))
    def half_write(self, cut):
        self.finish_line()
        record = self.new_record(False)
        cut = min(cut, len(record) - 1)
        self.append(record[:cut])
        self.unwritten = record[cut:]

    @rule()
    def rotate(self):
        self.finish_line()
        self.now_s += 1
        self.holds[self.live.rename(self.root / f"access.{int(self.now_s):014}.log")] = self.holds[self.live]
        self.holds[self.live] = []
        self.live.touch()

    @precondition(lambda self: self.rotated(".log") and not self.half_compressed)
    @rule(share=st.floats(0, 1))
    def start_gzip(self, share):
        plain = self.half_compressed = self.rotated(".log")[0]
        packed = gzip.compress(plain.read_bytes(), 1)
        Path(f"{plain}.gz").write_bytes(packed[: int(len(packed) * share)])

    @rule()
    def finish_gzip(self):
        plain, self.half_compressed = self.half_compressed, None
        if plain:
            packed = Path(f"{plain}.gz")
            with packed.open("ab") as file:
                file.write(gzip.compress(plain.read_bytes(), 1)[packed.stat().st_size :])
            plain.unlink()
            self.holds[packed] = self.holds.pop(plain)

    @precondition(lambda self: self.rotated(".gz"))
    @rule()
    def prune(self):
        path = self.rotated(".gz")[0]
        path.unlink()
        self.lose(self.holds.pop(path))

    @rule()
    def truncate(self):
        self.live.write_bytes(b"")
        self.unwritten = b""
        self.lose(self.holds[self.live])
        self.holds[self.live] = []

    @precondition(lambda self: len(self.holds[self.live]) > 1)
    @rule(
        share=st.floats(0, 1),
        in_place=st.booleans(),
        beside=st.booleans(),
        mid_line=st.booleans(),
        seen_midway=st.booleans(),
    )
    def cut_head(self, share, in_place, beside, mid_line, seen_midway):
        """As `tail f > t` does, followed by `cat t > f` or `mv t f`. The copy may lie beside the log."""
        self.finish_line()
        records = self.holds[self.live]
        count = 1 + int(share * (len(records) - 2))
        rest = "".join(records[count:]).encode()
        rest = records[count - 1][-9:].encode() + rest if mid_line else rest
        copy = (self.root if beside else self.root.parent) / "t"
        copy.write_bytes(rest)
        if seen_midway:
            self.poll(0)
        if in_place:
            self.live.write_bytes(rest)
            copy.unlink()
        else:
            copy.replace(self.live)
        self.lose(records[:count])
        self.holds[self.live] = records[count:]

    @rule(count=st.sampled_from([1, 5]))
    def short_lived_files_come_and_go(self, count):
        """Their records are not followed here. They only fill the tailer's memory of files that are gone."""
        numbers = range(self.passing_files, self.passing_files + count)
        self.passing_files += count
        for number in numbers:
            (self.root / f"passing_{number}.log").write_text(worker(number, 5, trace=f"passing-{number}"))
        self.poll(0)
        for number in numbers:
            (self.root / f"passing_{number}.log").unlink()
        self.poll(7200)

    @rule(restart=st.booleans(), mount_point_stays=st.booleans())
    def directory_is_away(self, restart, mount_point_stays):
        away = self.root.rename(self.root.with_name("away"))
        if mount_point_stays:
            self.root.mkdir()
        if restart:
            self.restart()
        self.poll(1)
        self.poll(3)
        away.replace(self.root)

    def lose(self, records):
        self.removed = True
        self.may_be_lost |= set(records) - set(self.seen[: self.saved_count])

    @rule(after_s=st.sampled_from([0, 1, 12]))
    def poll(self, after_s):
        self.scan(after_s)
        while self.read_one():
            pass

    @rule(after_s=st.sampled_from([0, 1]))
    def scan(self, after_s):
        self.now_s += after_s
        self.tailer.scan(self.now_s, time.time() + self.now_s)
        self.gaps += [gap for gap in self.tailer.take_gaps() if "passing" not in gap[0]]

    @rule()
    def read(self):
        self.read_one()

    def read_one(self):
        for stream in self.tailer.streams.values():
            if stream.has_unread():
                block = self.tailer.read(stream, self.now_s)
                if block and "passing" not in stream.name:
                    self.seen += ["2026-" + text for text in block.text.split("2026-")[1:]]
                return True
        return False

    @rule()
    def checkpoint(self):
        self.saved, self.saved_count = msgspec.msgpack.encode(self.tailer.positions()), len(self.seen)

    @rule()
    def restart(self):
        self.checkpoint()
        self.kill()

    @rule()
    def kill(self):
        self.tailer.close()
        del self.seen[self.saved_count :]
        saved = msgspec.msgpack.decode(self.saved, type=list[FilePosition])
        self.tailer = Tailer([str(self.root)], from_start=False, hold_s=11, saved=saved)


class WatchedTailing(Tailing):
    """As in the daemon, a scan follows the watcher's word that something has changed."""

    def __init__(self):
        super().__init__()
        self.woken = threading.Event()
        self.waker = Waker(self.woken.set)
        self.waker.watch([str(self.root)], 0)
        eventually(lambda: self.live.touch() or self.woken.wait(0.5), every_s=0)

    def teardown(self):
        try:
            super().teardown()
        finally:
            self.waker.stop()

    @rule()
    def write_and_be_woken(self):
        self.woken.clear()
        self.write(2, False)
        assert self.woken.wait(60)
        self.poll(0)


TestTailing = Tailing.TestCase
TestTailing.settings = settings(max_examples=150, stateful_step_count=40)
TestWatchedTailing = WatchedTailing.TestCase
TestWatchedTailing.settings = settings(max_examples=8, stateful_step_count=30)
