"""Real agents, joiners and a real server, on small invented logs, while things go wrong."""

import shutil
import zlib
from urllib.error import HTTPError

import pytest

from support.bus import Deployment, assert_becomes, kept, troubled_offline
from support.processes import eventually
from support.samples import RECORDINGS
from support.synthetic import Cluster, pod, steady_clock

PATIENT = "--ttl", "1h"


def write_slow_gets(logs, count):
    """Only node 1's own lines tell that the time went to its URMA write."""
    trace_ids = [logs.get(0, master=2, holder=1, data_urma=9000) for _ in range(count)]
    for node in range(3):
        logs.get(node)
    logs.flush()
    return trace_ids


@pytest.fixture
def logs(tmp_path):
    return Cluster(tmp_path / "logs", clock=steady_clock())


@pytest.fixture
def cluster(tmp_path):
    with Deployment(tmp_path, "--ttl", "2s") as deployment:
        yield deployment


def test_a_silent_node_is_not_waited_for_and_its_lines_correct_the_trace_when_it_returns(cluster, logs):
    joiner = cluster.joiner("joiner")
    cluster.agent("sdk", logs.directory(0) / "sdk")
    workers = logs.directory(0) / "worker", logs.directory(1), logs.directory(2)
    cluster.agent("workers", *workers)
    joiner.wait_for("kvwatch_cluster_agents", 2, state="heard")
    cluster.running["sdk"].kill()

    write_slow_gets(logs, 5)
    assert_becomes(lambda: [each["side"] for each in kept(joiner)], ["worker"] * 5)

    scrape = joiner.scrape()
    assert scrape.total("kvwatch_cluster_traces_closed_total", reason="ttl") >= 5
    assert "sdk" in {event["name"] for event in joiner.events("agent_silent")}

    cluster.agent("sdk", logs.directory(0) / "sdk")
    assert_becomes(lambda: kept(joiner), troubled_offline(logs.root))
    assert {(each["side"], each["culprit"]) for each in kept(joiner)} == {("sdk", pod(1))}


def test_with_only_worker_logs_nothing_is_lost_while_the_server_hangs_dies_and_an_agent_with_it(cluster, tmp_path):
    logs = Cluster(tmp_path / "logs", sdk=False, clock=steady_clock())
    joiner = cluster.joiner("joiner", "0/1", *PATIENT)
    entry = cluster.agent("entry", logs.directory(0))
    cluster.agent("peers", logs.directory(1), logs.directory(2))
    joiner.wait_for("kvwatch_cluster_agents", 2, state="heard")

    cluster.server.pause()
    write_slow_gets(logs, 20)
    entry.wait_for("kvwatch_requests_total", 21)
    entry.wait_for("kvwatch_nats_buffered_bytes", 1000)
    cluster.server.kill()
    eventually(lambda: entry.scrape().total("kvwatch_nats_connected") == 0)
    entry.stop()
    cluster.running["peers"].wait_for("kvwatch_requests_total", 2)
    cluster.running["peers"].stop()
    cluster.agent("entry", logs.directory(0))
    cluster.agent("peers", logs.directory(1), logs.directory(2))
    cluster.server.start()

    assert_becomes(lambda: kept(joiner), troubled_offline(logs.root))
    assert [each["phases"]["data_urma"] for each in kept(joiner)] == [9000] * 20
    assert joiner.scrape().total("kvwatch_cluster_peer_slow_seconds_total", caller=pod(0), peer=pod(1)) >= 0.18


def test_bad_messages_are_counted_and_a_stream_that_was_wiped_is_made_again(cluster, logs):
    agent, joiner = cluster.agent("agent", logs.root), cluster.joiner("joiner", "0/1", *PATIENT)
    agent.wait_for("kvwatch_nats_connected", 1)

    async def publish_junk(jetstream):
        for subject in ("announcements", "lines.7", "status.agent"):
            for junk in (b"", b"not ours", b"KVW\x01" + zlib.compress(b"\x93\x01\x02\x03"), b"KVW\x02 of the future"):
                await jetstream.publish(f"kvwatch.{subject}", junk)
        return (await jetstream.stream_info("kvwatch")).config

    limits = cluster.server.call(publish_junk)
    write_slow_gets(logs, 3)

    assert (limits.max_age, limits.max_bytes) == (3600, 10**9)
    assert_becomes(lambda: kept(joiner), troubled_offline(logs.root))
    for reader, subjects in ((agent, 1), (joiner, 2)):
        skipped = reader.scrape().select("kvwatch_nats_skipped_messages_total")
        counts = {each.labels["reason"]: each.value for each in skipped}
        assert counts == {"malformed": 3 * subjects, "newer": subjects, "expired": 0}

    cluster.server.kill()
    shutil.rmtree(cluster.server.home / "store")
    cluster.server.start()
    write_slow_gets(logs, 3)

    assert_becomes(lambda: kept(joiner), troubled_offline(logs.root))
    assert len(kept(joiner)) == 6 and joiner.events("nats_stream_replaced")


def test_going_from_one_partition_to_two_loses_and_doubles_nothing_and_old_traces_are_still_found(cluster, logs):
    cluster.agent("agent", logs.root)
    first = cluster.joiner("first", "0/1")
    before = write_slow_gets(logs, 12)
    assert_becomes(lambda: len(kept(first)), 12)
    first.stop()

    between = write_slow_gets(logs, 12)
    first, second = cluster.joiner("first", "0/2"), cluster.joiner("second", "1/2")

    assert_becomes(lambda: kept(first, second), troubled_offline(logs.root))
    assert all("Processing pull" in second.get(f"/trace/{trace_id}?format=log") for trace_id in before + between)
    elsewhere = kept(second)[0]["trace_id"]
    assert elsewhere in between

    second.kill()
    with pytest.raises(HTTPError, match="503") as refusal:
        first.get(f"/trace/{elsewhere}")
    assert "partition 1/2" in refusal.value.read().decode()


def test_a_real_retry_storm_in_rotated_files_and_requests_without_an_id_arrive_whole(cluster, tmp_path):
    logs = shutil.copytree(RECORDINGS / "rotation", tmp_path / "logs")
    record = "2026-05-10T02:00:0{}.000000 | I | access_recorder.cpp:1 | app | 1:1 |  |  | "
    record += "0 | DS_KV_CLIENT_SET | 90000 | 1 | {{}} | \n"
    (logs / "node-0" / "ds_client_access_1.log").write_text(record.format(1) + record.format(2))
    slow = "--slow", "60ms"
    joiners = [cluster.joiner(f"joiner-{index}", f"{index}/2", *PATIENT, *slow) for index in range(2)]
    for node in ("node-0", "node-1"):
        cluster.agent(node, logs / node, *slow, "--ttl", "6s")
    expected = troubled_offline(logs, 60_000)

    assert_becomes(lambda: kept(*joiners), expected)

    storm = max(expected, key=lambda each: sum(each["tags"].values()))["trace_id"]
    texts = {joiner.get(f"/trace/{storm}?format=log") for joiner in joiners}
    assert len(texts) == 1 and texts.pop().count(storm) > 5000
    assert [each["trace_id"] for each in expected].count("") == 2


def test_a_stream_that_is_edited_between_two_restarts_is_still_the_same(cluster, logs):
    """nats-server then reports another time of creation."""
    agent, joiner = cluster.agent("agent", logs.root), cluster.joiner("joiner", "0/1", *PATIENT)
    write_slow_gets(logs, 2)
    assert_becomes(lambda: len(kept(joiner)), 2)

    async def edit(jetstream):
        await jetstream.update_stream((await jetstream.stream_info("kvwatch")).config, max_age=7200)

    def created():
        return cluster.server.call(lambda jetstream: jetstream.stream_info("kvwatch")).created

    first_created = created()
    cluster.server.restart()
    cluster.server.call(edit)
    cluster.server.restart()
    write_slow_gets(logs, 2)

    assert_becomes(lambda: kept(joiner), troubled_offline(logs.root))
    assert created() != first_created, "this server no longer shows the fault"
    assert agent.events("nats_stream_replaced") == joiner.events("nats_stream_replaced") == []


def test_a_limit_for_one_op_holds_in_agents_and_joiners_and_one_that_differs_is_logged(cluster, logs):
    slow = "--slow", "set=20ms"
    write_slow_gets(logs, 2)
    sets = [logs.set(0, meta_queue=took_us) for took_us in (9000, 30_000)]
    logs.flush()
    cluster.agent("agent", logs.root, *slow)
    joiner = cluster.joiner("joiner", "0/1", *PATIENT, *slow)

    assert_becomes(lambda: sorted(each["op"] for each in kept(joiner)), ["get", "get", "set"])
    assert sets[1] in {each["trace_id"] for each in kept(joiner)} and not joiner.events("slow_differs")

    joiner = cluster.joiner("joiner", "0/1", *PATIENT)
    assert eventually(lambda: joiner.events("slow_differs"))[0]["theirs_by_op_us"]["set"] == 20_000
