"""`kvwatch incidents` on real logs."""

import json
import re
from datetime import datetime, timedelta

import pytest

from support.processes import Daemon, eventually, json_lines, kvwatch
from support.samples import DATA, FIELD_CASES, RECORDINGS, access_records, read, unpack

STALL = RECORDINGS / "stall"
URMA = FIELD_CASES / "urma-timeout-tcp-fallback"
FAULTS = json.loads((STALL / "faults.json").read_text())


def named(*arguments):
    return [incident for incident in json_lines("incidents", *arguments) if incident["suspects"]]


def assert_are_the_faults(incidents):
    assert [incident["culprit"] for incident in incidents] == [f"ds-worker-{fault['node']}" for fault in FAULTS]
    for incident, fault in zip(incidents, FAULTS, strict=True):
        assert incident["cause"] == "stalled"
        for ours, theirs in (("start", "from"), ("end", "to")):
            error = datetime.fromisoformat(incident[ours]) - datetime.fromisoformat(fault[theirs])
            assert abs(error) < timedelta(seconds=2)


@pytest.fixture(scope="module")
def stall():
    return named(STALL, "--slow", "30ms")


def test_each_pause_is_an_incident_that_names_the_paused_worker(stall):
    assert_are_the_faults(stall)


def test_the_counts_and_the_examples_are_those_of_the_access_logs(stall):
    for incident in stall:
        during = [record for record in access_records(STALL) if incident["start"] <= record.end < incident["end"]]
        troubled = [record for record in during if record.total_us >= 30_000 or record.status not in (0, 3)]
        assert (incident["requests"], incident["slow_requests"]) == (len(during), len(troubled))
        assert len({*incident["examples"]} & {record.trace_id for record in troubled}) == 5


def test_the_deadline_that_the_clients_were_given_is_found(stall):
    assert [each["deadline_us"] for each in stall[1]["findings"] if each["kind"] == "deadline"] == [60_000]


def test_a_range_that_holds_only_the_fault_takes_its_baseline_from_outside():
    (incident,) = named(STALL, "--since", FAULTS[1]["from"], "--until", FAULTS[1]["to"])
    assert (incident["culprit"], incident["cause"], incident["has_baseline"]) == ("ds-worker-2", "stalled", True)


def test_a_range_without_calm_around_it_says_that_the_baseline_is_missing():
    done = kvwatch("incidents", URMA, "--since", "2026-01-01")
    assert "the baseline is missing" in done.stderr and "The baseline is missing" in done.stdout


def test_the_first_seconds_of_a_real_cluster_are_no_incident():
    assert json_lines("incidents", RECORDINGS / "steady") == []


def test_the_default_threshold_finds_the_same_faults():
    assert_are_the_faults(named(STALL))


def test_a_clock_25_seconds_off_changes_nothing(stall, tmp_path):
    assert named(unpack("stall", tmp_path, shift={"node-1/*/*": 25}), "--slow", "30ms") == stall


@pytest.mark.parametrize("slow", ["5ms", "30ms"])
def test_nobody_is_named_without_a_fault(slow):
    assert named(RECORDINGS / "steady", "--slow", slow) == []


@pytest.mark.parametrize("node", [0, 1, 2])
def test_one_workers_logs_name_the_peers_that_were_paused(node):
    logs = [read(STALL / f"node-{fault['node']}/worker/datasystem_worker.INFO.log.gz") for fault in FAULTS]
    faults = {
        re.search(rb"--worker_address=(\S+)", log)[1].decode(): fault for log, fault in zip(logs, FAULTS, strict=True)
    }

    found = named(STALL / f"node-{node}" / "worker")

    assert [each["suspects"] for each in found] == [[peer] for peer, fault in faults.items() if fault["node"] != node]
    for incident in found:
        fault = faults[incident["culprit"]]
        assert incident["start"] < fault["to"] and incident["end"] > fault["from"]


def test_the_target_of_two_failed_urma_writes_is_named_with_its_small_sample():
    (incident,) = json_lines("incidents", URMA)
    failures = [each for each in json.loads((URMA / "case.json").read_text())["traces"] if each["blamed_node"]]
    assert (incident["culprit"], incident["phase"], incident["slow_requests"]) == ("kvw-a", "data_urma", 2)
    assert sorted(incident["examples"]) == sorted(failure["trace_id"] for failure in failures)
    assert "a small sample" in incident["summary"]


def test_the_listing_speaks_chinese_and_shows_utc():
    lines = kvwatch("incidents", URMA, "--lang", "zh", "--utc", "--log-timezone", "+08:00").stdout.splitlines()
    assert lines[0].startswith("2026-03-05 UTC 03:02:48-03:02:50：kvw-a 无法被 2 个发送方访问")
    assert lines[-1].strip() == "424a1d26-6f10-4cee-ac0e-958dcd2f45f3"


def test_a_pods_name_cannot_write_to_the_terminal():
    logs = "".join(path.read_text() for path in URMA.rglob("*.log")).replace("kvw-a", "kvw\x1b[2J")
    shown = kvwatch("incidents", "-", input=logs).stdout
    assert "kvw\\x1b[2J" in shown
    assert "\x1b" not in shown


def test_calm_is_told_apart_from_having_seen_nothing(tmp_path):
    assert kvwatch("incidents", FIELD_CASES / "worker-pool-stall").stdout == "No incidents in 3 requests.\n"
    assert "No requests" in kvwatch("incidents", URMA, "--since", "2030-01-01").stdout
    assert "no datasystem logs" in kvwatch("incidents", tmp_path, status=1).stderr
    assert "no kvwatch state" in kvwatch("incidents", "--state-dir", tmp_path, status=1).stderr


def test_the_daemon_logs_and_keeps_the_incidents_that_the_offline_command_finds(tmp_path):
    logs = unpack("stall", tmp_path / "logs")
    # Later requests let log time pass the second fault, so that it closes as soon as it is judged.
    for path in list(logs.rglob("*access*.log")):
        records = [line for line in path.read_text().splitlines() if line.endswith("} | ")][:5]
        with path.open("a") as log:
            for step, record in enumerate(records):
                fields = record.split(" | ")
                at = datetime.fromisoformat(FAULTS[-1]["to"]) + timedelta(seconds=60 + step)
                fields[0], fields[5], fields[9] = at.isoformat(timespec="microseconds"), f"{fields[5]}-{step}", "500"
                log.write(" | ".join(fields) + "\n")
    with Daemon(tmp_path, logs, "--from-start", "--slow", "30ms", "--ttl", "2s") as daemon:
        eventually(
            lambda: [event["culprit"] for event in daemon.events("incident_closed")][-1:] == ["ds-worker-2"], 180
        )
        assert daemon.scrape().total("kvwatch_incidents_open", culprit="ds-worker-2") == 1
        daemon.stop()
    kept = named("--state-dir", daemon.state_dir)
    assert kept == named(logs, "--slow", "30ms")
    assert_are_the_faults(kept)
    assert named("--state-dir", daemon.state_dir, "--since", FAULTS[1]["from"]) == kept[1:]
    assert len(daemon.events("incident_opened")) == len(daemon.events("incident_closed"))


def test_filters_choose_the_requests_to_judge():
    gets = named(STALL, "--slow", "30ms", "--op", "get")

    assert [incident["culprit"] for incident in gets] == [f"ds-worker-{fault['node']}" for fault in FAULTS]
    for incident in gets:
        during = [each for each in access_records(STALL) if incident["start"] <= each.end < incident["end"]]
        assert incident["requests"] == sum(each.op == "get" for each in during) < len(during)


def test_an_incident_that_names_nobody_says_who_leads():
    (incident,) = [each for each in json_lines("incidents", DATA / "memory-and-noisy") if not each["suspects"]]

    assert incident["leader"].startswith("ds-worker-") and incident["lead_requests"] > 0
    assert f"{incident['leader']} leads" in incident["details"][0]


@pytest.mark.parametrize("recording", sorted(DATA.glob("*/*/faults.json")), ids=lambda path: path.parent.name)
def test_each_recorded_fault_is_named_with_its_cause_and_nobody_else(recording):
    causes = {"stall": "stalled", "freeze": "stalled", "starve": "stalled", "crash": "gone", "bounce": "gone"}
    causes |= {"restart": "stopped", "link": "network", "urma-fail": "network", "urma-slow": None}
    faults = [each for each in json.loads(recording.read_text()) if each["fault"] in causes]
    victims = [[f"ds-worker-{each[end]}" for end in ("node", "other") if end in each] for each in faults]

    found = [(each["suspects"], each["cause"]) for each in named(recording.parent)]

    assert found == [(pods, causes[each["fault"]]) for pods, each in zip(victims, faults, strict=True)]
