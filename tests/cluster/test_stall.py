"""Three agents, one for each node of the `stall` recording, and two joiners, against `kvwatch` on all the logs."""

import signal
from urllib.error import HTTPError

import pytest

from kvwatch.store.reader import StoreReader
from support.bus import Deployment, assert_becomes, kept, troubled_offline
from support.pages import Page
from support.processes import eventually, json_lines
from support.samples import access_records, unpack

SLOW_US = 20_000
OPTIONS = "--slow", f"{SLOW_US}us"
PATIENT = "--ttl", "1h"  # so only watermarks can close a trace
NODES = "node-0", "node-1", "node-2"


def verdicts(incidents):
    fields = "start", "end", "phase", "culprit", "suspects", "basis", "findings", "examples"
    fields += "slow_requests", "failed_requests", "requests"
    return sorted([incident[name] for name in fields] for incident in incidents)


def assert_agrees_with_offline(joiners, logs):
    expected, incidents = troubled_offline(logs, SLOW_US), verdicts(json_lines("incidents", logs, *OPTIONS))
    assert len(expected) > 50 and incidents
    assert_becomes(lambda: kept(*joiners), expected)
    for joiner in joiners:
        assert_becomes(lambda joiner=joiner: verdicts(StoreReader(joiner.state_dir).incidents()), incidents)
    return expected


def start(cluster, logs):
    """The logs appear once everybody is known to the joiners."""
    joiners = [cluster.joiner(f"joiner-{index}", f"{index}/2", *PATIENT) for index in range(2)]
    for node in NODES:
        cluster.agent(node, logs / node)
    for joiner in joiners:
        joiner.wait_for("kvwatch_cluster_agents", 3, state="heard")
    return joiners


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("stall")
    with Deployment(home, *OPTIONS, "--ttl", "4s") as cluster:
        joiners = start(cluster, home / "logs")
        unpack("stall", home / "unpacked").rename(home / "logs")
        yield cluster, joiners, assert_agrees_with_offline(joiners, home / "logs")


def test_two_joiners_share_out_exactly_the_troubled_requests(finished):
    cluster, joiners, expected = finished
    slow_sdk = {each.trace_id for each in access_records(cluster.home / "logs") if each.total_us >= SLOW_US}

    first, second = ({each["trace_id"] for each in kept(joiner)} for joiner in joiners)

    assert not first & second and slow_sdk <= first | second
    assert min(len(first), len(second)) > len(expected) / 4


def test_a_kept_trace_has_the_lines_of_every_node_at_either_joiner(finished):
    cluster, joiners, expected = finished
    logs = [line for path in (cluster.home / "logs").rglob("*.log") for line in path.read_text().splitlines()]
    widest = [each["trace_id"] for each in expected if len(each["peers"]) == 2][:6]
    assert widest

    for trace_id in widest:
        for joiner in joiners:
            served = joiner.get(f"/trace/{trace_id}?format=log").splitlines()
            assert {line for line in served if trace_id in line} == {line for line in logs if trace_id in line}
            assert trace_id in joiner.get(f"/trace/{trace_id}")
    with pytest.raises(HTTPError, match="404"):
        joiners[0].get("/trace/nobody-has-this")


def test_joiners_count_slow_time_once_and_under_names_of_their_own(finished):
    cluster, joiners, expected = finished
    scrapes = [joiner.scrape() for joiner in joiners]

    for culprit in {each["culprit"] for each in expected}:
        slow_us = sum(
            each["total_us"] for each in expected if each["culprit"] == culprit and each["total_us"] >= SLOW_US
        )
        seconds = sum(each.total("kvwatch_cluster_slow_seconds_total", culprit=culprit or "") for each in scrapes)
        assert seconds == pytest.approx(slow_us / 1e6)
    assert sum(each.total("kvwatch_cluster_requests_total") for each in scrapes) == len(expected)
    assert not any(
        each.select("kvwatch_requests_total") or each.select("kvwatch_slow_seconds_total") for each in scrapes
    )
    counted = sum(cluster.running[node].scrape().total("kvwatch_requests_total", side="sdk") for node in NODES)
    assert counted == len(access_records(cluster.home / "logs"))


def test_a_joiners_page_says_what_it_covers(finished):
    _, joiners, _ = finished

    eventually(lambda: "partition 1/2" in joiners[1].get("/"))

    assert "分区 1/2" in joiners[1].get("/?lang=zh")


def test_every_process_killed_once_and_a_clock_25_seconds_off_change_nothing(tmp_path):
    logs = tmp_path / "logs"
    with Deployment(tmp_path, *OPTIONS, "--ttl", "6s") as cluster:
        joiners = start(cluster, logs)
        unpack("stall", tmp_path / "unpacked", shift={"node-1/*/*": 25}).rename(logs)

        cluster.running["node-0"].wait_for("kvwatch_requests_total", 1)
        cluster.agent("node-0", logs / "node-0")
        joiners[0].wait_for("kvwatch_cluster_open_traces", 1)
        cluster.joiner("joiner-0", "0/2", *PATIENT)
        cluster.agent("node-1", logs / "node-1")
        cluster.server.kill()
        cluster.agent("node-2", logs / "node-2")
        cluster.server.start()
        eventually(lambda: kept(joiners[1]))
        cluster.joiner("joiner-1", "1/2", *PATIENT)

        assert_agrees_with_offline(joiners, logs)
        offsets = cluster.running["joiner-0"].scrape().select("kvwatch_cluster_clock_offset_seconds")
        assert sorted({round(each.value) for each in offsets}) == [0, 25]


def test_either_joiner_s_pages_cover_the_requests_of_both(finished):
    _, joiners, expected = finished
    incident = max(StoreReader(joiners[0].state_dir).incidents(), key=lambda each: each["slow_requests"])
    during = {each["trace_id"] for each in expected if incident["start"] <= each["end"] < incident["end"]}
    elsewhere = next(iter(kept(joiners[1])))["trace_id"]

    eventually(lambda: "Requests in the cluster" in Page(joiners[0].get("/")).text, every_s=1)
    front, of_incident = (Page(joiners[0].get(route)) for route in ("/", f"/requests-of-{incident['key']}"))

    for page, ids in (front, {each["trace_id"] for each in expected}), (of_incident, during):
        keys = [key for key in page.charts["ops"] if key.startswith("kept-")]
        assert ids <= {dot.trace_id for key in keys for dot in page.dots(key)}
    assert front.tiles[0].startswith("Requests in the cluster") and not any("P99" in tile for tile in front.tiles)
    assert f"Trace {elsewhere}" in Page(joiners[0].get(f"/search?q={elsewhere[:13].upper()}")).text


def test_pages_say_that_a_joiner_does_not_answer_until_it_does_again(finished):
    _, (asked, other), _ = finished
    key = StoreReader(asked.state_dir).incidents()[0]["key"]
    elsewhere = kept(other)[0]["trace_id"]
    missing = "joiners did not answer: 1/2"

    other.process.send_signal(signal.SIGSTOP)
    try:
        for typed in elsewhere[:13], elsewhere:
            with pytest.raises(HTTPError, match="503") as refusal:
                asked.get(f"/trace/{typed}")
            text = Page(refusal.value.read()).text
            assert missing in text and "No request with this id is kept" not in text
        assert all(missing in asked.get(route) for route in (f"/incidents/{key}", "/search?q=K_OK"))
    finally:
        other.process.send_signal(signal.SIGCONT)

    eventually(lambda: missing not in asked.get("/search?q=K_OK"), every_s=1)
    assert max(kept(other), key=lambda each: each["end"])["trace_id"] in asked.get("/search?q=K_OK")
