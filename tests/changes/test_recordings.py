"""The timeline and the causes on real faults. What happened is read from faults.json, and never from kvwatch."""

import json
from datetime import datetime

import pytest

from support.bus import Deployment, assert_becomes
from support.pages import Page
from support.processes import eventually, json_lines, kvwatch
from support.samples import DATA, RECORDINGS, access_records, log_files, read

RESTARTS, ROLLOUT, MEMORY = DATA / "faults/restarts", DATA / "rollout", DATA / "memory-and-noisy"


def faults(recording):
    return json.loads((recording / "faults.json").read_text())


def changes(*paths):
    return [each for each in json_lines("check", *paths) if each["kind"] == "change"]


def seconds_apart(one, other):
    return abs((datetime.fromisoformat(one) - datetime.fromisoformat(other)).total_seconds())


@pytest.fixture(scope="module")
def memory():
    return json_lines("incidents", MEMORY)


@pytest.mark.parametrize(
    ("recording", "pattern"),
    [(RESTARTS, "node-*"), (RESTARTS, "node-*/worker"), (ROLLOUT, "node-*"), (DATA / "0.9.2/batch", "node-*")],
    ids=["0.8.1", "worker logs", "rollout", "0.9.2"],
)
def test_each_stop_and_start_is_on_the_timeline_within_two_seconds(recording, pattern):
    restarts = [each for each in faults(recording) if each["fault"] in ("restart", "bounce")]
    found = [each for each in changes(*recording.glob(pattern)) if each["time"] >= restarts[0]["from"][:19]]

    ends = [each for each in found if each["change"] in ("stopped", "died", "start_failed")]
    starts = [each for each in found if each["change"] == "started"]
    assert [(each["change"], each["pod"]) for each in ends] == [
        ("stopped" if each["fault"] == "restart" else "died", f"ds-worker-{each['node']}") for each in restarts
    ]
    for fault, end, start in zip(restarts, ends, starts, strict=True):
        assert seconds_apart(end["time"], fault["from"]) < 2 and seconds_apart(start["time"], fault["to"]) < 2
    assert [each["pod"] for each in found if each["change"] == "serving"] == [each["pod"] for each in ends]


@pytest.mark.parametrize("name", ["steady", "verbose", "release-0.8.0", "stall"])
def test_logs_without_a_change_show_none_after_the_first_request(name):
    first = min(record.end for record in access_records(RECORDINGS / name))

    found = changes(RECORDINGS / name)

    assert {each["change"] for each in found} == {"started", "joined", "serving"}
    assert max(each["time"] for each in found) < first


def test_full_memory_is_named_with_the_client_that_wrote_most(memory):
    written = sum(each.size for each in access_records(MEMORY) if each.pod == "job-1-0" and not each.status)

    full = [each for each in memory if each["culprit"]]

    assert {(each["culprit"], each["cause"]) for each in full} == {("ds-worker-1", "memory")}
    assert full[0]["writers"][0] == {"client": "job-1-0", "written_bytes": written}
    assert "K_OUT_OF_MEMORY" in " ".join(full[-1]["details"])
    assert [each["change"] for each in full[0]["changes"]] == ["new_client", "evicting", "memory_full"]


def test_when_all_nodes_slow_down_the_client_that_raised_the_load_is_named(memory):
    own = [each for each in access_records(MEMORY) if each.pod == "job-3-0"]
    span_s = seconds_apart(min(each.end for each in own), max(each.end for each in own))

    (incident,) = [each for each in memory if not each["suspects"]]

    assert (incident["cause"], incident["load"]["pod"]) == ("overloaded", "job-3-0")
    assert incident["load"]["pod_during"]["bytes_per_s"] == pytest.approx(sum(each.size for each in own) / span_s, 0.1)
    assert "job-3-0 raised the load" in incident["summary"]


def test_without_the_clients_logs_the_load_is_told_by_its_worker():
    found = [each for each in changes(*MEMORY.glob("node-*/worker")) if each["change"] in ("load_rose", "new_client")]

    assert [(each["change"], each["pod"]) for each in found] == [("load_rose", "ds-worker-3")]
    assert seconds_apart(found[0]["time"], faults(MEMORY)[1]["from"]) < 2


def test_reads_that_fail_after_a_restart_are_put_down_to_it():
    lost = [each for each in json_lines("incidents", RESTARTS) if not each["suspects"]]
    texts = [read(path) for path in log_files(RESTARTS, "sdk/*access*")]
    incident = lost[0]

    assert sum(each["failed_requests"] for each in lost) == sum(text.count(b"no object copy exists") for text in texts)
    assert incident["cause_evidence"]["kind"] == "values_lost" and incident["start"] > faults(RESTARTS)[0]["from"]
    assert (incident["changes"][0]["pod"], incident["changes"][0]["change"]) == ("ds-worker-2", "stopped")


@pytest.mark.parametrize(
    ("lang", "words"), [("en", "part of a rolling restart: 4"), ("zh", "滚动重启的一部分：已有 4")]
)
def test_a_rolling_restart_says_so_and_gives_no_advice_on_crashes(lang, words):
    found = [each for each in json_lines("incidents", ROLLOUT, "--lang", lang) if each["culprit"]]

    assert [(each["culprit"], each["cause"]) for each in found] == [(f"ds-worker-{n}", "stopped") for n in range(4)]
    assert words in " ".join(found[-1]["details"]) and "OOM" not in json.dumps(found)


def test_worker_and_the_report_list_the_changes(tmp_path):
    moment = kvwatch("worker", "ds-worker-1", MEMORY, "--at", "09:46:40").stdout
    kvwatch("report", ROLLOUT, "--lang", "zh", "-o", tmp_path / "report.html")

    assert "the client job-1-0 appeared" in moment and "filled 96%" in moment and "job-3-0" not in moment
    rows = Page((tmp_path / "report.html").read_text()).cells("change-table")
    assert [text for _, text in rows if "正常停止" in text] == [f"ds-worker-{n} 开始正常停止" for n in range(4)]


def test_a_joiner_keeps_the_same_timeline_and_tells_of_one_rollout(tmp_path):
    expected = [(each["time"], each["change"], each["pod"]) for each in changes(ROLLOUT)]
    failed = sum(each["outcome"] == "error" for each in json_lines("traces", ROLLOUT))

    with Deployment(tmp_path, "--ttl", "2s") as cluster:
        joiner = cluster.joiner("joiner")
        for node in sorted(ROLLOUT.glob("node-*")):
            cluster.agent(node.name, node)
        joiner.wait_for("kvwatch_rollout_worker", 4, state="serving")
        assert_becomes(lambda: joiner.scrape().total("kvwatch_rollout_failed_requests", scope="cluster"), failed)
        eventually(lambda: len({each["culprit"] for each in joiner.events("incident_opened")} - {None}) == 4)
        scrape = joiner.scrape()
        joiner.stop()

    assert scrape.total("kvwatch_rollout_worker", state="stopped") == 4
    assert [each.labels for each in scrape.select("kvwatch_verdict_info") if each.labels["kind"] != "gone"] == []
    for node in range(4):
        pod = f"ds-worker-{node}"
        moment = json_lines("worker", pod, "--state-dir", joiner.state_dir, "--at", faults(ROLLOUT)[0]["from"])
        kept = [(each["time"][:19], each["change"]) for each in moment if each["kind"] == "change"]
        assert kept == [(time[:19], change) for time, change, whose in expected if whose == pod]
