"""The example configuration, in a real Alertmanager that is handed the alerts of a large cluster."""

import json
import subprocess
import sys
import urllib.request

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


def page_for(alertmanager, alerts):
    """Causes stand first in `alerts`, so that a stalled test cannot deliver a symptom without its cause."""
    job = alerts[0]["labels"]["job"]
    post(f"http://{alertmanager.address}/api/v2/alerts", alerts)
    pages = eventually(lambda: alertmanager.pages(job))
    groups = alertmanager.api("v2/alerts/groups", filter=f'job="{job}"', receiver="pager")
    assert len(groups) == len(pages) == 1
    return [(each["labels"]["alertname"], each["labels"].get("instance")) for each in pages[0]["alerts"]]


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    with Alertmanager(tmp_path_factory.mktemp("alertmanager"), group_wait="2s", group_interval="10m") as server:
        yield server


def test_amtool_accepts_the_configuration():
    assert "SUCCESS" in tool("amtool", "check-config", ALERTMANAGER)


def test_a_bad_node_that_64_others_suffer_from_is_one_page_about_that_node(alertmanager):
    job = "named"
    cause = [firing(job, "PeerDominatesSlowTime", peer="kvw-7"), firing(job, "ServedWorkSlow", instance="node-7")]
    failures = [firing(job, "RequestsFailing", instance=node, side="worker", op="get") for node in NODES]

    page = page_for(alertmanager, [*cause, firing(job, "Down", instance="node-7"), *failures, *symptoms(job)])

    assert sorted(page) == [("KvwatchPeerDominatesSlowTime", None), ("KvwatchServedWorkSlow", "node-7")]


def test_with_nobody_named_it_is_still_one_page_of_the_finest_findings(alertmanager):
    page = page_for(alertmanager, symptoms("unnamed"))

    assert sorted(page) == sorted(("KvwatchPhaseSlow", node) for node in NODES)


def test_a_named_peer_does_not_hide_a_slow_client(alertmanager):
    client = firing("both", "PhaseSlow", phase="client_process", instance="node-3", side="sdk", op="set")

    page = page_for(alertmanager, [firing("both", "PeerDominatesSlowTime", peer="kvw-7"), client, *symptoms("both")])

    assert sorted(page) == [("KvwatchPeerDominatesSlowTime", None), ("KvwatchPhaseSlow", "node-3")]


def test_the_compose_receiver_prints_a_real_notification(alertmanager):
    page_for(alertmanager, [firing("printed", "RequestsSlow", instance="node-0")])
    port = free_port()

    def delivered():
        try:
            return post(f"http://127.0.0.1:{port}/page", alertmanager.pages("printed")[0])
        except OSError:
            return False

    command = [sys.executable, ROOT / "deploy/compose/receiver.py", "127.0.0.1", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as receiver:
        try:
            eventually(delivered)
        finally:
            receiver.kill()
        assert receiver.stdout.read().splitlines()[:2] == [
            "To pager:",
            "  firing KvwatchRequestsSlow: It is slow. See docs/runbooks.md#kvwatchrequestsslow",
        ]
