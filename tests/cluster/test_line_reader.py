"""The line index, and reading lines again from real files."""

import asyncio
import gzip
import os
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvwatch.cluster.agent import line_reader
from kvwatch.cluster.agent.line_index import LineIndex
from kvwatch.cluster.agent.line_reader import LineReader
from kvwatch.cluster.protocol import fingerprint
from kvwatch.live.reader import LiveReader
from kvwatch.logs.cut import NOT_READ, TOO_LONG
from kvwatch.logs.parser import Parser
from support.samples import access_records, unpack

IDS = "a", "b", "c", "d"
TWINS = "plumless", "buckeroo"  # they have the same CRC-32


def line(trace_id, text="something"):
    return f"2026-05-10T02:00:00.000000 | I | a.cpp:1 | pod | 1:1 | {trace_id} |  |  {text}\n"


class GrowingFile:
    """Stands for a plain file, and indexes what is added to it."""

    compressed = False

    def __init__(self, limit_bytes=1 << 20):
        self.text, self.dropped = "", Counter()
        self.reader = LineReader(LineIndex(limit_bytes, 600), lambda source: self, 1, self.dropped)

    def add(self, lines):
        self.reader.add(Parser().parse("".join(lines), 7, len(self.text)))
        self.text += "".join(lines)

    def answer(self, *trace_ids, shipped=None):
        async def records():
            wanted = {fingerprint(each) for each in trace_ids}
            return [record + "\n" async for _, record in self.reader.lines(wanted, shipped or {})]

        return asyncio.run(records())

    def approach(self, offset):
        return True

    def read(self, offset, size):
        return self.text[offset : offset + size].encode()

    def close(self):
        pass


LINES = st.tuples(st.sampled_from(IDS), st.sampled_from([0, 0, 0, 900, 9000]))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(LINES, min_size=1, max_size=30), max_size=30), st.integers(1000, 6000))
def test_the_index_finds_every_line_of_the_latest_blocks_and_stays_within_its_bound(blocks, limit_bytes):
    file, written = GrowingFile(limit_bytes), []
    index = file.reader.index

    for block in blocks:
        offset = len(file.text)
        lines = [line(name, f"{offset} {at} {'x' * size}.") for at, (name, size) in enumerate(block)]
        file.add(lines)
        written += [(offset, name, text) for (name, _), text in zip(block, lines, strict=True)]
        assert index.size_bytes <= limit_bytes and index.spans()[7][0] <= offset

    oldest = index.spans().get(7, (0, 0))[0]
    for wanted in (*IDS, "ac"):
        assert file.answer(*wanted) == [text for offset, name, text in written if name in wanted and offset >= oldest]
    assert not file.dropped


def test_an_id_that_is_used_for_everything_is_shipped_only_once():
    file = GrowingFile()
    file.add([line("constant")] * 2000)
    assert len(file.answer("constant")) == 2000

    file.add([line("constant")] * 3)

    assert len(file.answer("constant")) == 3


def test_a_trace_that_was_shipped_is_sent_again_only_if_it_has_grown():
    file = GrowingFile()
    file.add([line("a"), line("b")] * 7)
    assert file.answer("a", shipped={fingerprint("a"): 7}) == []

    file.add([line("a")])

    assert file.answer("a", shipped={fingerprint("a"): 7}) == [line("a")] * 8


def test_lines_that_are_no_longer_in_their_file_are_counted_and_marked():
    file = GrowingFile()
    file.add([line("a", "first"), line("b"), line("a", "second")])
    file.text = file.text.replace(line("a", "first"), "\0" * (len(line("a", "first")) - 1) + "\n")

    kept, mark = file.answer("a")

    assert kept == line("a", "second") and mark.endswith(f"{NOT_READ}\n") and file.dropped == {"lines": 1}


@pytest.mark.parametrize(("limit", "value"), [("MAX_TRACE_RECORDS", 8), ("MAX_TRACE_BYTES", 8 * len(line("a")))])
def test_a_trace_that_is_too_long_is_cut_and_marked(monkeypatch, limit, value):
    monkeypatch.setattr(line_reader, limit, value)
    file = GrowingFile()
    file.add([line("a")] * 20)

    *kept, mark = file.answer("a")

    assert kept == [line("a")] * 8 and mark.endswith(f"{TOO_LONG}\n") and file.dropped == {"lines": 12}


class Reading:
    def __init__(self, logs, saved=None):
        self.intake = LiveReader([str(logs)], ttl_s=1, window_bytes=1 << 28, from_start=True, saved=saved)
        self.dropped = Counter()
        self.reader = LineReader(LineIndex(1 << 24, 600), self.intake.open_content, 128, self.dropped)
        self.intake.on_read = lambda events, now_s: self.reader.add(events)
        self.catch_up()

    def catch_up(self):
        for later_s in (0, 100):
            self.intake.scan(time.monotonic() + later_s, time.time())
            while self.intake.step(time.monotonic() + later_s):
                pass

    async def lines(self, *trace_ids):
        records = [record async for _, record in self.reader.lines({fingerprint(each) for each in trace_ids}, {})]
        return sorted(each for record in records for each in record.split("\n") if " | " in each)


def rotate(path, keep_inode=False):
    path.with_name(path.name.replace(".log", ".20260510020000_000.log.gz")).write_bytes(
        gzip.compress(path.read_bytes(), 1)
    )
    if not keep_inode:
        path.unlink()
    path.write_text("")


@pytest.fixture
def node(tmp_path):
    """The worker logs of one node, some trace ids, and their lines."""
    logs = unpack("stall", tmp_path, "node-1/worker/*")
    trace_ids = [record.trace_id for record in access_records(logs, "worker")[::40]]
    files = [path for path in logs.rglob("*.log") if path.name != "request_out.log"]
    lines = [each for path in files for each in path.read_text("latin-1").split("\n") if " | " in each]
    return logs, trace_ids, sorted(each for each in lines if any(trace_id in each for trace_id in trace_ids))


@pytest.mark.parametrize("keep_inode", [False, True], ids=["renamed", "truncated"])
async def test_lines_are_found_after_their_file_was_rotated_and_gzipped(node, keep_inode):
    logs, trace_ids, expected = node
    reading = Reading(logs)
    assert await reading.lines(*trace_ids) == expected

    for path in [*logs.rglob("*INFO.log"), *logs.rglob("access.log")]:
        rotate(path, keep_inode)
    reading.catch_up()

    assert await reading.lines(*trace_ids) == expected and not reading.dropped.total()


async def test_the_next_process_builds_the_index_again_even_from_a_gzip(node):
    logs, trace_ids, expected = node
    before = Reading(logs)
    rotate(next(logs.rglob("*INFO.log")))

    after = Reading(logs, before.intake.tailer.positions())
    assert await after.lines(*trace_ids) == []
    after.reader.unbuilt = before.reader.spans()
    await after.reader.rebuild()

    assert await after.lines(*trace_ids) == expected


async def test_a_deleted_file_is_let_go_with_its_last_line(tmp_path):
    path = tmp_path / "datasystem_worker.INFO.log"
    path.write_text(line(TWINS[0]) + line(TWINS[1]))
    reading = Reading(tmp_path)
    path.unlink()
    reading.catch_up()

    def is_held():
        return any(str(path) in os.path.realpath(each.path) for each in os.scandir("/proc/self/fd"))

    assert await reading.lines(TWINS[0]) == [line(TWINS[0]).strip()] and is_held()

    reading.reader.expire(time.monotonic() + 601)

    assert await reading.lines(TWINS[0]) == [] and not is_held()
