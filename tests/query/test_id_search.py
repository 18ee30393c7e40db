"""`show` parses only around the lines with its id. Here small logs pass for large ones."""

import gzip
import json
import random
import zlib

import pytest

from kvwatch.offline import analyse, id_search
from support.offline import info, sdk_get, worker_get
from support.samples import access_records, unpack

PULL = "[Get] Remote done, count: 1, path: TCP, cost: 8.000ms, src=10.0.0.1:1, dst=10.0.0.2:1"


@pytest.fixture
def show(cli, monkeypatch):
    """Holds the answer against that of a full read. Gives it, and the share of the bytes that were parsed for it."""
    read_bytes, read = [], analyse.read_inputs

    def note(inputs, *others):
        read_bytes.append(sum(each.size_bytes for each in inputs))
        return read(inputs, *others)

    def ask(*arguments):
        read_bytes.clear()
        monkeypatch.setattr(id_search, "WORTH_SEARCHING_BYTES", 1 << 60)
        full = cli.text("show", *arguments, "--json"), cli.stderr
        monkeypatch.setattr(id_search, "WORTH_SEARCHING_BYTES", 0)
        assert (cli.text("show", *arguments, "--json"), cli.stderr) == full
        return full[0], sum(read_bytes[1:]) / read_bytes[0]

    monkeypatch.setattr(id_search, "STEP_BYTES", 32 << 10)
    monkeypatch.setattr(analyse, "read_inputs", note)
    return ask


@pytest.mark.parametrize("recording", ["stall", "batches"])
def test_it_gives_the_answer_of_a_full_read_from_a_part_of_the_logs(show, tmp_path, recording):
    logs = unpack(recording, tmp_path)
    records = sorted(access_records(logs), key=lambda record: record.total_us)

    shares = [show(each.trace_id[:8], logs)[1] for each in (records[-1], *random.Random(1).sample(records, 2))]

    assert sorted(shares)[1] < 0.5  # in logs this small, the heads and the access logs are a large part


def test_all_is_read_if_clocks_differ(show, tmp_path):
    logs = unpack("stall", tmp_path, shift={"node-1/worker/*": 25})
    slowest = max((each for each in access_records(logs) if each.pod == "app-1-0"), key=lambda each: each.total_us)

    assert show(slowest.trace_id, logs)[1] > 1


def calm_worker(seconds):
    return [info(0, "named", PULL), *(worker_get(step / 20, f"calm{step}") for step in range(1, 20 * seconds))]


def test_a_neighbour_that_ends_a_minute_later_is_found(show, log):
    lines = [*calm_worker(100), worker_get(10.001, "wanted"), worker_get(70.001, "long", took_us=61_000_000)]

    assert '"long"' in show("wanted", log(*sorted(lines)))[0]


def test_a_long_handler_that_logs_only_its_end_has_all_its_neighbours(show, log):
    text, share = show("wanted", log(*sorted([*calm_worker(200), worker_get(180.001, "wanted", took_us=30_000_000)])))

    assert json.loads(text)["in_flight_count"] == 30 * 20 and share < 0.5


def test_a_visit_in_a_compressed_file_has_its_neighbours_from_the_next_file(show, log, tmp_path):
    (tmp_path / "rotated.gz").write_bytes(gzip.compress(worker_get(50.001, "wanted").encode()))
    log(*sorted([*calm_worker(100), worker_get(50.002, "beside", took_us=1200)]), name="access.log")
    log(sdk_get(80, "wanted", took_us=30_000_000), name="sdk.log")

    assert '"beside"' in show("wanted", tmp_path)[0]


def test_a_worker_that_starts_in_the_middle_of_a_file_is_named(show, log):
    lines = sorted([*calm_worker(200), info(50.01, "named", PULL), worker_get(180.001, "wanted")])
    restart = lines.index(info(50.01, "named", PULL))

    path = log(*lines[:restart], *(line.replace("| 5:7 |", "| 6:7 |") for line in lines[restart:]))

    assert show("wanted", path)[1] < 0.5


@pytest.mark.parametrize("status, is_clock", [(1001, False), (0, True)], ids=["after timeouts", "after answers"])
def test_late_lines_of_a_worker_are_a_clock_offset_only_if_it_answered(show, log, tmp_path, status, is_clock):
    times_s = sorted([*(step / 100 for step in range(1, 15_000)), *(85 + step / 3001 for step in range(3000))])
    ends_s = {f"{zlib.crc32(b'%d' % number):08x}": at_s for number, at_s in enumerate(times_s)}
    late = {name for name, at_s in ends_s.items() if (5 if is_clock else 75) < at_s < (145 if is_clock else 95)}
    served = [worker_get(at_s + (0.8 if name in late else 0), name) for name, at_s in ends_s.items()]
    called = [sdk_get(at_s + 0.0002, name, status=status if name in late else 0) for name, at_s in ends_s.items()]
    log(info(0, "named", PULL), *sorted(served), name="worker.log")
    log(*called, name="sdk.log")

    text, share = show(list(ends_s)[10_000], tmp_path)

    assert bool(json.loads(text)["clock_corrections_us"]) == (share > 1) == is_clock


def test_a_text_without_the_id_does_not_make_it_parse_other_workers_logs(show, log, tmp_path):
    far = [line.replace("kvw", "far").replace("calm", "far").replace(".1:", ".3:") for line in calm_worker(500)]
    log(*sorted([*calm_worker(20), worker_get(10.001, "wanted")]), name="near.log")
    log(*far, name="far.log")
    log("{}\n", name="kv_resource.log")

    assert show("wanted", tmp_path)[1] < 0.3


def test_a_file_that_is_not_in_order_of_time_is_parsed_whole(show, log):
    lines = [*calm_worker(100), worker_get(50.001, "wanted"), worker_get(50.0011, "beside", took_us=500)]
    random.Random(1).shuffle(lines)

    text, share = show("wanted", log(*lines))

    assert '"beside"' in text and share >= 1
