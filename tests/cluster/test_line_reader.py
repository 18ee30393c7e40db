"""The line index, and reading lines again from real files."""

import gzip
import os
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvwatch.cluster.agent.line_reader import LineReader
from kvwatch.cluster.protocol import fingerprint
from kvwatch.fast.line_index import LineIndex
from kvwatch.live.reader import LiveReader
from support.samples import access_records, unpack

IDS = "a", "b", "c", "t148209"  # the first and the last share a bucket
TWINS = "plumless", "buckeroo"  # they have the same CRC-32


def line(trace_id, text="something"):
    return f"2026-05-10T02:00:00.000000 | I | a.cpp:1 | pod | 1:1 | {trace_id} |  |  {text}\n"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.sampled_from(IDS), min_size=1, max_size=30), max_size=30), st.integers(1000, 6000))
def test_the_index_finds_every_line_of_the_latest_blocks_and_stays_within_its_bound(blocks, limit_bytes):
    index, file, starts = LineIndex(limit_bytes, 600), "", {name: [] for name in IDS}

    for block in blocks:
        offset, offsets = len(file), []
        for name in block:
            starts[name].append(len(file))
            offsets.append(len(file))
            file += line(name, str(len(file)))
        index.add(7, block, offsets, len(file) - 1, 0)
        assert index.size_bytes() <= limit_bytes and index.spans()[7][0] <= offset

    oldest = index.spans().get(7, (0, 0))[0]
    for name in IDS:
        found = [
            file[offset : offset + length].strip()
            for _, offset, length in sorted(index.find(fingerprint(name), 10_000))
        ]
        assert found == [line(name, str(start)).strip() for start in starts[name] if start >= oldest]


def test_an_id_that_is_used_for_everything_is_shipped_only_once():
    index = LineIndex(1 << 20, 600)
    index.add(0, ["constant"] * 2000, list(range(2000)), 2000, 0)
    assert len(index.find(fingerprint("constant"), 10_000)) == 2000

    index.add(0, ["constant"] * 3, [2000, 2001, 2002], 2003, 0)

    assert len(index.find(fingerprint("constant"), 10_000)) == 3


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
