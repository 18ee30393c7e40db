"""kvwatch beside a real datasystem cluster, scraped by a real Prometheus. About three minutes.

The file's name keeps it out of the default run. It needs `etcd` and `prometheus` on PATH:

    python3 -m venv /tmp/datasystem && /tmp/datasystem/bin/pip install openyuanrong-datasystem==0.8.1
    DATASYSTEM_PYTHON=/tmp/datasystem/bin/python pytest tests/live/beside_a_cluster.py
"""

import json
import math
import os
import subprocess
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from kvwatch.diagnose.limits import MAIN_OPS, phases_of
from support.monitoring import ROOT, Server
from support.processes import Daemon, eventually, json_lines
from support.samples import access_records

CLUSTER = ["--workers", "3", "--seconds", "35", "--timeout-ms", "200", "--stall", "1:15:10:300"]
WAIT_S = 240


def by(prometheus, label, expression):
    result = prometheus.api("v1/query", query=expression)["data"]["result"]
    return {series["metric"].get(label, ""): float(series["value"][1]) for series in result}


def record(out):
    python = os.environ.get("DATASYSTEM_PYTHON")
    assert python, "set DATASYSTEM_PYTHON to a Python that has openyuanrong-datasystem"
    with subprocess.Popen([python, ROOT / "benchmarks/record.py", out, *CLUSTER]) as recorder:
        try:
            assert recorder.wait(WAIT_S) == 0
        finally:
            recorder.terminate()  # on which it stops its cluster
    return json.loads((out / "calls.json").read_text())


def scraping(home, daemons):
    jobs = [
        {"job_name": name, "static_configs": [{"targets": [daemon.url.removeprefix("http://")]}]}
        for name, daemon in daemons.items()
    ]
    config = {"global": {"scrape_interval": "3s"}, "scrape_configs": jobs}
    (home / "prometheus.yaml").write_text(json.dumps(config))
    return Server(home, "prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One daemon sees all logs, and one the workers' alone. Both are there before the cluster is."""
    home = tmp_path_factory.mktemp("live")
    logs = home / "logs"
    logs.mkdir()
    with (
        Daemon(home / "sdk", logs, "--slow", "30ms") as everything,
        Daemon(home / "worker", logs / "node-*/worker") as workers,
        scraping(home, {"sdk": everything.wait_until_ready(), "worker": workers.wait_until_ready()}) as prometheus,
    ):
        eventually(lambda: by(prometheus, "job", "up") == {"sdk": 1, "worker": 1})
        calls = record(logs)
        for side in ("sdk", "worker"):
            counted, written = f'sum(kvwatch_requests_total{{job="{side}", side="{side}"}})', access_records(logs, side)
            eventually(lambda q=counted, all_=written: by(prometheus, "", q).get("", 0) >= len(all_), WAIT_S, 1)
        time.sleep(10)  # for anything counted twice to show
        yield SimpleNamespace(logs=logs, calls=calls, prometheus=prometheus, daemon=everything)


def test_prometheus_has_the_counts_that_the_clients_kept(run):
    counted = by(run.prometheus, "op", 'sum by (op) (kvwatch_requests_total{job="sdk", side="sdk"})')
    raised = by(run.prometheus, "op", 'sum by (op) (kvwatch_requests_total{job="sdk", side="sdk", status!="0"})')
    assert counted | {f"{op}_raised": count for op, count in raised.items() if count} == run.calls


def test_the_workers_logs_alone_give_their_own_counts(run):
    counted = by(run.prometheus, "op", 'sum by (op) (kvwatch_requests_total{job="worker"}) > 0')
    assert counted == Counter(record.op for record in access_records(run.logs, "worker"))


@pytest.mark.parametrize(("side", "op"), MAIN_OPS)
def test_every_phase_has_a_p99(run, side, op):
    buckets = f'kvwatch_phase_duration_seconds_bucket{{job="{side}", side="{side}", op="{op}"}}'
    p99_s = by(run.prometheus, "phase", f"histogram_quantile(0.99, sum by (phase, le) (rate({buckets}[10m])))")
    assert p99_s.keys() >= {phase.name for phase in phases_of(side, op)}
    assert all(math.isfinite(each) and each >= 0 for each in p99_s.values())
    assert max(p99_s.values()) > 0


def test_the_pause_is_an_incident_in_the_gauge_and_the_store_as_it_is_offline(run):
    offline = json_lines("incidents", run.logs, "--slow", "30ms")
    culprits = {incident["culprit"] or "" for incident in offline}
    assert culprits in ({"ds-worker-1"}, {"ds-worker-1", ""}, {""})  # an overloaded host makes all nodes as slow
    eventually(lambda: len(run.daemon.events("incident_closed")) >= len(offline), WAIT_S, 1)
    eventually(lambda: json_lines("incidents", "--state-dir", run.daemon.state_dir) == offline, 20, 2)
    ever_gauged = 'max_over_time(kvwatch_incidents_open{job="sdk"}[20m]) > 0'
    eventually(lambda: by(run.prometheus, "culprit", ever_gauged).keys() >= culprits, 20, 1)
