"""`show` parses only around the lines with its id. Here small logs pass for large ones."""

import random

import pytest

from kvwatch.offline import analyse, id_search
from support.offline import info, worker_get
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


def test_a_file_that_is_not_in_order_of_time_is_parsed_whole(show, log):
    lines = [*calm_worker(100), worker_get(50.001, "wanted"), worker_get(50.0011, "beside", took_us=500)]
    random.Random(1).shuffle(lines)

    text, share = show("wanted", log(*lines))

    assert '"beside"' in text and share >= 1
