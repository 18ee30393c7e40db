"""Floods at a reduced scale, against limits reduced alike. benchmarks/offline.py runs them at full size."""

import gzip
import io
import os
import random
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvwatch.offline import analyse, archives, batches, blocks, sorting
from kvwatch.offline.chunks import MAX_INDEX_BYTES
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.survey import MAX_STRETCHES, Coverage
from support.offline import analysed, info, sdk_get, worker_get


def call(at_s, trace_id):
    return (worker_get(at_s, trace_id) + sdk_get(at_s + 0.0002, trace_id)).encode()


def between_calls(path, flood):
    path.write_bytes(call(0, "before") + flood + call(9, "after"))
    return path


def joined(requests):
    return [request["trace_id"] for request in requests if request["node"] and not request["tags"]]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_WEIGHT", 100_000)
    monkeypatch.setattr(analyse, "MAX_TRACE_WEIGHT", 200_000)
    monkeypatch.setattr(sorting, "MAX_HELD_BYTES", 30_000)
    monkeypatch.setattr(sorting, "MAX_OPEN_RUNS", 4)


FLOODS = {
    "a long line": lambda: b"x" * 9_000_000 + b"\n",
    "a long line that does not end": lambda: b"x" * 9_000_000,
    "a long record": lambda: info(1, "long", "x" * 9_000_000).encode(),
    "a long line of bars": lambda: b"| I | " * 500_000 + b"\n",
    "a record with endless lines": lambda: info(1, "long", "dump").encode() + b"line\n" * 600_000,
    "NULs": lambda: b"\0" * 9_000_000,
    "invalid UTF-8": lambda: info(1, "bad", "").encode()[:-1] + b"\xff\xfe\xc3(\n" + random.Random(1).randbytes(99_999),
    "orphan ids": lambda: "".join(info(1, f"o{number}", "hello") for number in range(20_000)).encode(),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_requests_around_a_flood_are_still_counted(flood, tmp_path):
    requests, _ = analysed(between_calls(tmp_path / "log", FLOODS[flood]()))

    assert joined(requests) == ["before", "after"]


def test_no_block_is_much_longer_than_the_longest_record():
    chunks = [info(1, "long", "").encode()[:-1], *[b"x" * 100_000] * 100]

    assert max(map(len, blocks.blocks(iter(chunks)))) < blocks.MAX_RECORD_BYTES + 200_000


def test_a_trace_of_too_many_lines_keeps_its_request_and_its_join_across_time_zones(tmp_path, small_batches):
    storm = "".join(info(1 + number / 1e4, "storm", "Remove location failed") for number in range(3000))
    storm += worker_get(1.15, "storm", 100_000) + sdk_get(8 * 3600 + 2, "storm", 900_000)

    requests, survey = analysed(between_calls(tmp_path / "log", storm.encode() * 2))

    assert joined(requests) == ["before", "after"]
    assert len(requests) == 3
    assert (requests[-1]["node"], requests[-1]["tags"]["truncated"]) == ("kvw", 1)
    assert (requests[-1]["culprit"], requests[-1]["suspects"]) == (None, [])
    assert sum(requests[-1]["phases"].values()) == 900_000
    assert (survey.truncated_traces, survey.duplicates) == (1, 3002)


@pytest.mark.parametrize("trace_id", ["shared", ""])
def test_any_number_of_calls_under_one_id_are_each_counted_once(trace_id, tmp_path, small_batches):
    calls = "".join(sdk_get(1, trace_id, 100 + number, thread=number) for number in range(2000))
    handlers = "".join(worker_get(3600 + number, trace_id) for number in range(500)) if trace_id else ""

    requests, _ = analysed(between_calls(tmp_path / "log", (calls + handlers).encode() * 2))

    assert [each["total_us"] for each in requests if each["trace_id"] == trace_id] == list(range(100, 2100))


def test_one_line_repeated_without_end_is_one_line(tmp_path, small_batches):
    requests, survey = analysed(between_calls(tmp_path / "log", call(5, "again") * 3000))

    assert joined(requests) == ["before", "again", "after"]
    assert survey.duplicates == 2 * 2999


def test_a_gzip_that_expands_a_thousandfold_is_read_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREE_EXPANSION_BYTES", 0)
    data = call(0, "before") + b"\0" * 30_000_000 + call(9, "after")
    (tmp_path / "log").write_bytes(packed := gzip.compress(data))

    assert len(data) > 1000 * len(packed)
    assert joined(analysed(tmp_path)[0]) == ["before", "after"]


def test_layers_that_expand_without_bound_are_given_up_with_a_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREE_EXPANSION_BYTES", 1 << 20)
    bomb = gzip.compress(call(0, "before")) + gzip.compress(b"\0" * 1_000_000) * 5000
    (tmp_path / "bomb").write_bytes(gzip.compress(gzip.compress(bomb)))
    (tmp_path / "log").write_bytes(call(9, "after"))

    requests, survey = analysed(tmp_path)

    assert joined(requests) == ["before", "after"]
    assert "expands more than" in survey.files[0].problem


def test_wrapping_without_end_is_given_up_with_a_reason(tmp_path):
    data = call(0, "deep")
    for _ in range(archives.MAX_DEPTH + 1):
        data = gzip.compress(data)
    (tmp_path / "deep").write_bytes(data)
    (tmp_path / "log").write_bytes(call(9, "after"))

    requests, survey = analysed(tmp_path)

    assert joined(requests) == ["after"]
    assert "wrapped more than" in survey.files[0].problem


def test_a_tar_header_that_claims_gigabytes_is_not_believed(tmp_path):
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 4 << 30
    (tmp_path / "a.tar").write_bytes(header.tobuf(tarfile.GNU_FORMAT) + b"x" * 2048)
    os.truncate(tmp_path / "a.tar", 2 * MAX_INDEX_BYTES)
    (tmp_path / "log").write_bytes(call(9, "after"))

    assert "index of more than" in analysed(tmp_path)[1].files[0].problem


def archived():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for data in (call(1, "a"), gzip.compress(call(2, "b"), mtime=0)):
            entry = tarfile.TarInfo("name")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()[:2560]


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([archived(), call(1, "a") * 3]),
    st.lists(st.tuples(st.integers(0, 2560), st.integers(0, 40), st.binary(max_size=4) | st.just(b" | ")), max_size=5),
)
def test_no_damage_to_one_file_crashes_the_run_or_costs_another_file(tmp_path_factory, data, edits):
    for at, length, replacement in edits:
        at %= len(data) + 1
        data = data[:at] + replacement + data[at + length :]
    root = tmp_path_factory.mktemp("damage")
    (root / "damaged").write_bytes(data)
    (root / "log").write_bytes(call(9, "after"))

    assert "after" in joined(analysed(root)[0])


def test_the_sorter_orders_more_than_it_holds(small_batches):
    items = [(random.Random(number).random(), "x" * 200) for number in range(3000)]
    sorter = sorting.Sorter(Scratch())
    for item in items:
        sorter.add(item)

    assert list(sorter) == list(sorter) == sorted(items)


def test_coverage_forgets_the_shortest_silences_first():
    coverage = Coverage()
    for second in [*range(0, 50_000, 100), *range(90_000, 99_000, 100)]:
        coverage.add(second, second)

    stretches = coverage.stretches()

    assert len(stretches) <= MAX_STRETCHES
    assert (stretches[0][0], stretches[-1][1]) == (0, 98_900)
    assert not any(first < 70_000 < last for first, last in stretches)
