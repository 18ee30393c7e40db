"""The real process, on files that are being written."""

import os
import random
import signal
import subprocess
import time
from collections import Counter

import pytest

from support.lines import append, many_gets, plain_get
from support.offline import analysed
from support.processes import Daemon, eventually, json_lines, kvwatch
from support.samples import RECORDINGS, access_totals, log_files, unpack
from support.writer import Writer

REQUESTS = "kvwatch_requests_total"


def summed(scrape, name, *labels, **wanted):
    found = Counter()
    for sample in scrape.select(name, **wanted):
        found[tuple(sample.labels[label] for label in labels)] += sample.value
    return +found


def is_troubled(request):
    return request["total_us"] >= 5000 or request["outcome"] == "error"


def blamed(requests):
    return Counter(
        (each["trace_id"], each["side"], each["end"], each["culprit"], *each["suspects"]) for each in requests
    )


def settled(daemon, count, side="sdk"):
    daemon.wait_for(REQUESTS, count, side=side)
    return eventually(lambda: (scrape := daemon.scrape()).total("kvwatch_open_traces") == 0 and scrape)


@pytest.mark.parametrize(("side", "pattern", "watch"), [("sdk", "*", "--watch"), ("worker", "worker/*", "--no-watch")])
def test_counts_and_sums_equal_the_access_logs_and_the_rest_the_offline_answer(tmp_path, side, pattern, watch):
    counts, total_us = access_totals(RECORDINGS / "stall", side)
    expected, _ = analysed(*log_files(RECORDINGS / "stall", pattern), slow_us=5000)
    phase_us, tagged = Counter(), Counter()
    for request in (each for each in expected if each["side"] == side):
        phase_us.update({(request["op"], name): us for name, us in request["phases"].items()})
        tagged.update((request["op"], tag) for tag in request["tags"])
    writer = Writer("stall", tmp_path / "logs", pattern)

    with Daemon(tmp_path, tmp_path / "logs", "--slow", "5ms", "--ttl", "8s", watch).wait_until_ready() as daemon:
        for _ in writer:
            time.sleep(0.02)
        scrape = settled(daemon, counts.total(), side)
        daemon.stop()

    def micros(name, *labels):
        return {key: round(value * 1e6) for key, value in summed(scrape, name, *labels, side=side).items()}

    assert summed(scrape, REQUESTS, "op", "status", side=side) == {(op, str(n)): c for (op, n), c in counts.items()}
    assert micros("kvwatch_request_duration_seconds_sum", "op") == {(op,): us for op, us in total_us.items()}
    assert micros("kvwatch_phase_duration_seconds_sum", "op", "phase") == phase_us
    assert summed(scrape, "kvwatch_request_tags_total", "op", "tag", side=side) == tagged
    assert blamed(kept(tmp_path)) == blamed(each for each in expected if is_troubled(each))
    assert scrape.total("kvwatch_watcher_up") == (watch == "--watch")
    assert scrape.total("kvwatch_dropped_total") == scrape.total("kvwatch_gaps_total") == 0
    assert len(scrape.samples) <= 5000
    subprocess.run(["promtool", "check", "metrics"], input=scrape.text, text=True, check=True)


def test_every_request_is_counted_once_across_a_clean_restart(tmp_path):
    expected = analysed(RECORDINGS / "verbose")[0]
    writer, logs = iter(Writer("verbose", tmp_path / "logs", rotate_bytes=100_000)), tmp_path / "logs"
    arguments = logs, "--slow", "0us", "--from-start"
    for _ in range(6):
        next(writer)
    with Daemon(tmp_path, *arguments).wait_until_ready() as first:
        shown = eventually(lambda: (scrape := first.scrape()).total("kvwatch_open_traces") and scrape)
        first.stop()
    list(writer)

    with Daemon(tmp_path, *arguments, "--ttl", "2s") as second:
        scrape = settled(second, 1)
        second.stop(signal.SIGINT)

    assert second.events("resumed")[0]["open_traces"] > 0
    assert shown.total(REQUESTS) + scrape.total(REQUESTS) == len(expected)
    assert sum(each.events("stopped")[0]["requests"] for each in (first, second)) == len(expected)
    assert kept(tmp_path) == offline(logs)


def kept(home):
    return sorted(json_lines("traces", "--state-dir", home / "state"), key=str)


def offline(logs):
    return sorted(json_lines("traces", logs, "--slow", "0us"), key=str)


@pytest.mark.parametrize("watch", ["--watch", "--no-watch"])
def test_killed_at_random_moments_the_store_ends_up_equal_to_the_offline_result(tmp_path, watch):
    chance, logs = random.Random(watch), tmp_path / "logs"
    writer = iter(Writer("stall", logs, rotate_bytes=200_000))
    arguments = logs, "--slow", "0us", watch
    for _ in range(4):
        with Daemon(tmp_path, *arguments).wait_until_ready():
            for _ in range(chance.randint(8, 16)):
                next(writer, None)
                time.sleep(chance.uniform(0, 0.25))
    list(writer)

    with Daemon(tmp_path, *arguments, "--ttl", "3s") as daemon:
        settled(daemon, 1)
        daemon.stop()

    assert kept(tmp_path) == offline(logs)


def test_a_slow_request_can_be_followed_from_its_exemplar_to_lines_that_read_again(tmp_path):
    slow = plain_get(900_000, "job;a/b <i>", query_us=40_000)
    append(tmp_path / "logs", many_gets(20))
    append(tmp_path / "logs", slow)

    with Daemon(tmp_path, tmp_path / "logs", "--from-start", "--ttl", "1s") as daemon:
        daemon.wait_for("kvwatch_recorder_kept_total", 1)
        exemplars = [
            line
            for line in daemon.get("/metrics", {"Accept": "application/openmetrics-text; version=1.0.0"}).split("\n")
            if " # {" in line
        ]
        page = daemon.get("/trace/job%3Ba%2Fb%20%3Ci%3E")
        (tmp_path / "evidence").write_text(daemon.get("/trace/job%3Ba%2Fb%20%3Ci%3E?format=log"))
        shown = kvwatch("show", "job;", "--state-dir", daemon.state_dir).stdout
        while_running = kept(tmp_path)

    assert len(exemplars) == 1 and 'le="0.05"' in exemplars[0] and '{trace_id="job;a/b <i>"} 0.0406' in exemplars[0]
    assert "meta_rpc" in page and "b <i>" not in page and "b &lt;i&gt;" in page and "Master query done" in shown
    assert sorted((tmp_path / "evidence").read_text().splitlines(keepends=True)) == sorted(slow.values())
    assert json_lines("traces", tmp_path / "evidence") == while_running


def test_incidents_are_logged_and_stored_and_peers_have_names(tmp_path):
    logs = unpack("stall", tmp_path / "logs")
    for path in logs.rglob("*.log"):
        os.utime(path, (0, 0))

    with Daemon(tmp_path, logs, "--from-start", "--slow", "30ms", "--ttl", "2s") as daemon:
        eventually(lambda: sum(bool(each["culprit"]) for each in daemon.events("incident_closed")) == 2)
        scrape = daemon.scrape()
        daemon.stop()

    for told in (daemon.events("incident_closed"), json_lines("incidents", "--state-dir", daemon.state_dir)):
        assert [each["culprit"] for each in told if each["culprit"]] == ["ds-worker-1", "ds-worker-2"]
    assert len(daemon.events("incident_opened")) == len(daemon.events("incident_closed"))
    names = {each.labels["address"]: each.labels["pod"] for each in scrape.select("kvwatch_worker_info")}
    worst = max(scrape.select("kvwatch_peer_slow_seconds_total"), key=lambda sample: sample.value)
    assert names[worst.labels["peer"]] in ("ds-worker-1", "ds-worker-2")
    assert len(scrape.select("kvwatch_worker_shared_memory_used_bytes")) == 3
    assert len(daemon.events("not_compiled")) == scrape.total("kvwatch_build_info", build="python")


def test_the_demo_shows_a_page_with_data_and_cleans_up(tmp_path):
    (tmp_path / "tmp").mkdir()
    with Daemon(tmp_path, command="demo", env={"TMPDIR": str(tmp_path / "tmp")}) as demo:
        demo.wait_for(REQUESTS, 1, side="sdk")
        eventually(lambda: "app-0-0" in demo.get("/") or "ds-worker-" in demo.get("/"))
        eventually(lambda: list(tmp_path.glob("tmp/*/state/snapshots/latest.html")))
        demo.stop(signal.SIGINT)

    assert f"open {demo.url}/" in demo.output() and not demo.events("not_compiled")
    assert list((tmp_path / "tmp").iterdir()) == []
