"""The example configuration, in a real Alertmanager that is handed the alerts of a large cluster."""

import json
import subprocess
import sys
import urllib.request
from collections import Counter

import pytest

from support.monitoring import ALERTMANAGER, ROOT, Alertmanager, alert_rules, tool
from support.processes import eventually, free_port

NODES = [f"node-{number}" for number in range(64)]
RULES = alert_rules()


def firing(job, name, **labels):
    """With the labels that the shipped rule gives it."""
    named = [rule for rule in RULES if rule["alert"] == f"Kvwatch{name}"]
    rule = max(named, key=lambda rule: len(rule["labels"].items() & labels.items()))
    notes = {"summary": "It is slow.", "runbook_url": rule["annotations"]["runbook_url"]}
    return {"labels": rule["labels"] | labels | {"alertname": rule["alert"], "job": job}, "annotations": notes}


def symptoms(job, nodes=NODES):
    where = [{"instance": node, "side": "worker", "op": "get"} for node in nodes]
    kinds = [("PhaseSlow", {"phase": "meta_queue"}), ("HopSlow", {"hop": "meta"}), ("RequestsSlow", {})]
    return [firing(job, name, **labels, **place) for place in where for name, labels in kinds]


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30).status


def deliver(alertmanager, alerts, notifications=1, groups=None):
    """What each receiver hears. Causes stand first in `alerts`, so that no symptom can arrive without its cause."""
    job = alerts[0]["labels"]["job"]
    post(f"http://{alertmanager.address}/api/v2/alerts", alerts)
    eventually(lambda: len(alertmanager.sent(job)) >= notifications)
    # A group whose alerts are all muted is never sent, and every other one has been.
    unmuted = alertmanager.api("v2/alerts/groups", filter=f'job="{job}"', inhibited="false", receiver="pager|notices")
    assert len(unmuted) == (groups or notifications)
    return sorted(
        (each["receiver"], sorted(Counter(alert["labels"]["alertname"] for alert in each["alerts"]).items()))
        for each in alertmanager.sent(job)
    )


def verdict(job, name, severity):
    return firing(job, name, severity=severity, party="10.0.0.7:31501", culprit="kvw-7")


def recent(job, *mutes):
    return [firing(job, "RecentVerdict", mutes=each) for each in mutes]


def failures(job):
    return [firing(job, "RequestsFailing", instance=node, side="worker", op="get") for node in NODES]


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    with Alertmanager(tmp_path_factory.mktemp("alertmanager"), group_wait="2s", group_interval="10m") as server:
        yield server


def test_amtool_accepts_the_configuration():
    assert "SUCCESS" in tool("amtool", "check-config", ALERTMANAGER)


def test_a_bad_node_that_64_others_suffer_from_is_one_page_about_that_node(alertmanager):
    verdicts = [verdict("named", "NodeAtFault", severity) for severity in ("critical", "warning")]
    verdicts += recent("named", "notices", "pages")

    heard = deliver(alertmanager, [*verdicts, *failures("named"), *symptoms("named")])

    assert heard == [("pager", [("KvwatchNodeAtFault", 1)])]


def test_a_worker_that_is_gone_is_one_page(alertmanager):
    verdicts = [verdict("gone", "WorkerGone", "critical"), verdict("gone", "NodeAtFault", "critical")]
    verdicts += recent("gone", "notices", "pages")

    heard = deliver(alertmanager, [*verdicts, *failures("gone"), *symptoms("gone")])

    assert heard == [("pager", [("KvwatchWorkerGone", 1)])]


def test_a_worker_that_has_long_been_gone_hides_nothing(alertmanager):
    heard = deliver(alertmanager, [verdict("old", "WorkerGone", "critical"), *failures("old"), *symptoms("old")], 3)

    assert heard == [
        ("notices", [("KvwatchPhaseSlow", 64)]),
        ("pager", [("KvwatchRequestsFailing", 64)]),
        ("pager", [("KvwatchWorkerGone", 1)]),
    ]


def test_symptoms_are_not_sent_just_after_their_verdict_has_ended(alertmanager):
    left = [*recent("over", "notices", "pages"), *failures("over"), *symptoms("over")]

    assert deliver(alertmanager, [*left, firing("over", "Down")]) == [("notices", [("KvwatchDown", 1)])]


def test_a_rolling_restart_is_one_notice(alertmanager):
    incidents = [firing("roll", "IncidentOpen", phase="entry_rpc", culprit=node) for node in NODES]

    heard = deliver(
        alertmanager, [firing("roll", "Rollout"), *recent("roll", "notices"), *incidents, *symptoms("roll")]
    )

    assert heard == [("notices", [("KvwatchRollout", 1)])]


def test_with_nobody_named_slow_phases_are_one_notice_and_no_page(alertmanager):
    assert deliver(alertmanager, symptoms("unnamed")) == [("notices", [("KvwatchPhaseSlow", 64)])]


def test_symptoms_that_were_sent_delay_neither_a_verdict_nor_a_burning_budget(alertmanager):
    deliver(alertmanager, symptoms("later"))
    named = [verdict("later", "NodeAtFault", "warning"), *recent("later", "notices")]

    heard = deliver(alertmanager, [*named, firing("later", "BudgetBurn")], 3, 2)

    assert ("notices", [("KvwatchNodeAtFault", 1)]) in heard
    assert ("pager", [("KvwatchBudgetBurn", 1)]) in heard


def test_a_notice_about_a_node_hides_neither_failing_requests_nor_a_slow_client(alertmanager):
    client = firing("both", "PhaseSlow", phase="client_process", instance="node-3", side="sdk", op="set")
    named = [verdict("both", "NodeAtFault", "warning"), *recent("both", "notices")]

    heard = deliver(alertmanager, [*named, client, *failures("both"), *symptoms("both")], 3)

    assert heard == [
        ("notices", [("KvwatchNodeAtFault", 1)]),
        ("notices", [("KvwatchPhaseSlow", 1)]),
        ("pager", [("KvwatchRequestsFailing", 64)]),
    ]


def test_the_compose_receiver_prints_a_real_notification(alertmanager):
    deliver(alertmanager, [firing("printed", "RequestsSlow", instance="node-0")])
    port = free_port()

    def delivered():
        try:
            return post(f"http://127.0.0.1:{port}/page", alertmanager.sent("printed")[0])
        except OSError:
            return False

    command = [sys.executable, ROOT / "deploy/compose/receiver.py", "127.0.0.1", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as receiver:
        try:
            eventually(delivered)
        finally:
            receiver.kill()
        lines = receiver.stdout.read().splitlines()
    assert lines[:2] == ["To notices:", "  firing KvwatchRequestsSlow: It is slow."]
    assert lines[2].startswith("    runbook: http://localhost:3000/d/kvwatch-runbooks")
