"""Batch calls get one answer live, offline, bundled and joined: dense ones, and a real Get of 10,000 keys."""

import json
import re
from collections import Counter

import pytest

from kvwatch.store.reader import StoreReader
from kvwatch.store.row_ids import Search
from support.bus import Deployment, assert_becomes, in_order, kept, troubled_offline
from support.driver import Driver, answers, offline_answers
from support.processes import json_lines, kvwatch
from support.samples import DATA, access_records, log_files, multiplied, read, unpack

LARGE = DATA / "large-batch"


@pytest.fixture(scope="module", params=["large", "dense"])
def logs(request, tmp_path_factory):
    home = tmp_path_factory.mktemp(request.param) / "logs"
    return unpack(LARGE, home) if request.param == "large" else multiplied(DATA / "faults/batch-faults", home, 3)


def test_a_daemon_answers_as_the_offline_commands_do_and_finds_no_clock_offset_on_one_host(logs):
    driver = Driver(logs, slow_us=50_000).poll()
    streams = driver.reader.streams.values()
    matched = [each for each in streams if each.shares_clock_with(max(streams, key=lambda one: one.clock.group().size))]

    assert len({each.clock.corrected_us(0) for each in matched}) == 1
    assert answers(driver.finish()) == offline_answers(logs, slow_us=50_000)
    assert all(abs(offset_us) < 500_000 for offset_us in driver.pods.offsets.by_pod().values())


def test_joiners_answer_as_the_offline_commands_do(logs, tmp_path):
    with Deployment(tmp_path, "--slow", "50ms", "--ttl", "4s") as cluster:
        joiner, nodes = cluster.joiner("joiner", "0/1", "--ttl", "1h"), sorted(each.name for each in logs.iterdir())
        for node in nodes:
            cluster.agent(node, tmp_path / "later" / node)
        joiner.wait_for("kvwatch_cluster_agents", len(nodes), state="heard")
        (tmp_path / "later").symlink_to(logs)

        assert_becomes(lambda: kept(joiner), troubled_offline(logs, 50_000))

        request = max(kept(joiner), key=lambda each: each["keys"] or 0)
        text = "".join(read(path).decode() for path in log_files(logs) if "INFO" in path.name)
        key = re.findall(rf"{request['trace_id']} .*Processing pull object\[(.*?)\]", text)[-1]
        assert request["trace_id"] in [each.trace_id for each in StoreReader(joiner.state_dir).find(Search(key=key))]
        assert request["trace_id"] in joiner.get(f"/search?q={key}")
        assert request in json_lines("traces", "--state-dir", joiner.state_dir, "--key", key)


def test_a_bundle_answers_as_its_logs_do(logs, tmp_path):
    kvwatch("bundle", logs, "--slow", "50ms", "--since", "+0s", "-o", tmp_path / "bundle.tar.gz")

    assert troubled_offline(tmp_path / "bundle.tar.gz", 50_000) == troubled_offline(logs, 50_000)


@pytest.fixture(scope="module")
def large_get():
    (record,) = [each for each in access_records(LARGE) if each.op == "get"]
    (request,) = json_lines("traces", LARGE, "--op", "get")
    return record, request


def test_ten_thousand_keys_are_split_as_the_sdk_s_own_line_says(large_get):
    record, request = large_get
    text = "".join(read(path).decode() for path in log_files(LARGE, "sdk/*INFO*"))
    (rpc_us,) = map(int, re.findall(rf"{record.trace_id} .*Get done, .*costUs: (\d+)", text))

    assert request["keys"] == 10_000 and "truncated" not in request["tags"]
    assert request["phases"]["client_process"] == record.total_us - rpc_us
    assert Counter(request["phases"]).most_common(1)[0][0].startswith(("data_", "meta_"))


def test_the_raw_lines_of_a_trace_give_its_answer_again_also_where_they_were_cut(large_get):
    record, request = large_get

    def again(*options):
        raw = kvwatch("show", record.trace_id, LARGE, "--raw", *options).stdout
        return in_order(map(json.loads, kvwatch("traces", "-", "--json", input=raw).stdout.splitlines()))

    assert again() == [request]
    (cut,) = again("--max-memory", "128MiB")
    assert (cut["tags"]["truncated"], cut["suspects"], cut["total_us"]) == (1, [], record.total_us)
    assert not cut["phases"].keys() & {"client_process", "entry_process"}
