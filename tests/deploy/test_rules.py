"""Each alert firing and not firing, in `promtool test rules`.

A scenario is some minutes of steady series. It lists every alert that must be firing at its end, so each also
shows that no other does.
"""

import re
from dataclasses import dataclass, field

import pytest
import yaml

from kvwatch.metrics import catalogue
from kvwatch.metrics.catalogue import BUCKETS_MS
from kvwatch.metrics.exposition import render
from kvwatch.metrics.histogram import Histogram
from kvwatch.metrics.lean import LeanMetrics
from kvwatch.metrics.readings import Readings
from support.monitoring import DASHBOARDS, ROOT, RULES, alert_rules, load, tool
from support.processes import Scrape

JOB = "kvwatch"
# The attention levels of the datasystem's engineers, and kvwatch's own where they give none: ms for (get, set).
PHASE_LIMITS_MS = {
    "client_process": (5, 10), "client_queue": (1, 1), "request_delay": (5, 5), "response_delay": (3, 5),
    "entry_rpc": (7.5, 10), "entry_network": (2, 2), "entry_queue": (2, 2), "entry_pool_wait": (2, None),
    "entry_l2": (10, None), "entry_urma": (5, 5), "entry_create": (None, 1), "entry_process": (5, 5),
    "meta_rpc": (2, 3), "meta_network": (2, 3), "meta_queue": (3, 5), "meta_process": (3, 5), "meta_notify": (None, 5),
    "data_rpc": (3, None), "data_network": (3, None), "data_queue": (3, None), "data_process": (10, None),
    "data_urma": (5, None),
}  # fmt: skip
SERVED_LIMITS_MS = {"master": 5, "pull": 10, "urma": 5}
RUNBOOKS = {panel["title"]: panel for panel in DASHBOARDS["kvwatch-runbooks"]["panels"]}
GET = {"side": "sdk", "op": "get"}


def selector(name, labels):
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def series(name, values, node="a", **labels):
    return [{"series": selector(name, {"job": JOB, "instance": node} | labels), "values": values}]


def gauge(name, value, node="a", **labels):
    return series(f"kvwatch_{name}", f"{value}x99", node, **labels)


def counter(name, a_minute, node="a", **labels):
    return series(f"kvwatch_{name}", f"0+{a_minute}x99", node, **labels)


def histogram(name, a_minute_by_ms, node="a", **labels):
    """Only the bounds on either side of each value are written: the others add nothing to a quantile."""
    above = {next(at for at, bound in enumerate(BUCKETS_MS) if bound >= ms) for ms in a_minute_by_ms}
    found = []
    for at in sorted(above | {max(at - 1, 0) for at in above} | {0}):
        count = sum(count for ms, count in a_minute_by_ms.items() if ms <= BUCKETS_MS[at])
        found += counter(f"{name}_duration_seconds_bucket", count, node, le=BUCKETS_MS[at] / 1000, **labels)
    total = sum(a_minute_by_ms.values())
    found += counter(f"{name}_duration_seconds_bucket", total, node, le="+Inf", **labels)
    return found + counter(f"{name}_duration_seconds_count", total, node, **labels)


def requests(a_minute=1000, node="a", outcome="ok", status=0, **labels):
    return counter("requests_total", a_minute, node, outcome=outcome, status=status, **GET | labels)


def tail(name, ms, share=0.05, a_minute=1000, **labels):
    """A histogram in which that share of requests took `ms`, and the others were not seen."""
    return histogram(name, {0: a_minute * (1 - share), ms: a_minute * share}, **GET | labels)


def address(node):
    return f"10.0.0.{ord(node)}:31501"


def worker(node):
    return gauge("worker_info", 1, node, address=address(node), pod=f"kvw-{node}")


def slow_time(node, a_minute_by_peer, slow_s=10, all_s=20):
    found = worker(node) + requests(node=node) + counter("request_duration_seconds_sum", all_s, node, **GET)
    found += counter("slow_seconds_total", slow_s, node, phase="meta_rpc", **GET)
    for peer, seconds in a_minute_by_peer.items():
        found += counter("peer_slow_seconds_total", seconds, node, peer=address(peer))
    return found


def objective(bad_a_minute, slo="get:p99<2ms", budget=0.01, a_minute=1000):
    found = gauge("slo_budget_ratio", budget, slo=slo)
    found += counter("slo_requests_total", bad_a_minute, slo=slo, result="bad", **GET)
    return found + counter("slo_requests_total", a_minute - bad_a_minute, slo=slo, result="good", **GET)


def until(minute, found):
    """The same counters, which stop growing at that minute."""
    steps = [float(re.fullmatch(r"0\+(.*)x99", each["values"])[1]) for each in found]
    return [each | {"values": f"0+{step}x{minute} {step * minute}x99"} for each, step in zip(found, steps, strict=True)]


def override(name, value, **labels):
    return [{"series": selector("kvwatch:threshold:override", {"name": name} | labels), "values": f"{value}x99"}]


def alert(name, node="a", **labels):
    return {"alertname": f"Kvwatch{name}", "job": JOB} | ({"instance": node} if node else {}) | labels


def phase_alert(phase, **labels):
    hop = {"hop": phase[:4]} if phase[:5] in ("meta_", "data_") else {}
    return alert("PhaseSlow", phase=phase, **hop, **GET | labels)


@dataclass
class Scenario:
    name: str
    series: list
    firing: list = field(default_factory=list)
    minute: int = 12
    up: str = "1x99"
    overridden: bool = False


def at_limits(above):
    """Every phase of both ops, at its limit or just over it."""
    found, alerts = requests() + requests(op="set"), []
    for phase, limits in PHASE_LIMITS_MS.items():
        for op, ms in zip(("get", "set"), limits, strict=True):
            if ms:
                found += tail("phase", ms + above, phase=phase, op=op)
                alerts += [phase_alert(phase, op=op)] if above else []
    return found, alerts


CATCHING_UP = gauge("catching_up", 1)
SLOW_QUEUE = requests() + tail("phase", 8, phase="meta_queue")
FAILING = requests(950) + requests(50, outcome="error", status=1002)
RETRYING = requests() + counter("request_tags_total", 50, tag="several_attempts", **GET)
SLOW_MASTER = requests() + histogram("served", {8: 50}, work="master")
BAD_PEER = slow_time("a", {"a": 9, "c": 9}) + slow_time("b", {"b": 9, "c": 9})
INCIDENT = gauge("incidents_open", 1, phase="meta_rpc", culprit="kvw-c")
DROPPING = counter("dropped_total", 10, reason="memory_lines")
RECORDS = counter("records_total", 10_000, log="worker_access")
MALFORMED = RECORDS + counter("records_not_understood_total", 500, reason="malformed")
LAGGING = gauge("stream_lag_seconds", 200, stream="access")
WORKER_PUBLISH = {"side": "worker", "op": "publish"}

# fmt: off
SCENARIOS = [
    Scenario("no phase at its limit fires", *at_limits(0)),
    Scenario("each phase over its limit fires", *at_limits(0.01)),
    Scenario("a phase slow in under 1 % is quiet", requests() + tail("phase", 50, 0.009, phase="meta_queue")),
    Scenario("a slow phase in too few requests is quiet",
             requests(90) + tail("phase", 50, 0.5, 90, phase="meta_queue")),
    Scenario("the two sides do not add up to enough requests",
             requests(60) + requests(60, side="worker") + tail("phase", 50, 0.5, 60, phase="meta_queue")),
    Scenario("a wait for a key is quiet", requests() + tail("phase", 500, phase="entry_key_wait")),
    Scenario("a worker's publish is held to the limits of a set",
             requests(**WORKER_PUBLISH) + tail("phase", 4, phase="meta_queue", **WORKER_PUBLISH)
             + tail("phase", 4, phase="meta_rpc", **WORKER_PUBLISH), [phase_alert("meta_rpc", **WORKER_PUBLISH)]),
    Scenario("a slow phase is quiet for its first minutes", SLOW_QUEUE, minute=2),
    Scenario("slow hops fire", requests() + tail("hop", 3.1, hop="meta") + tail("hop", 10.1, hop="data"),
             [alert("HopSlow", hop="meta", **GET), alert("HopSlow", hop="data", **GET)]),
    Scenario("hops at their limits are quiet", requests() + tail("hop", 3, hop="meta") + tail("hop", 10, hop="data")),
    Scenario("slow requests fire", requests() + tail("request", 21), [alert("RequestsSlow", **GET)]),
    Scenario("requests at their limit are quiet", requests() + tail("request", 20)),
    Scenario("errors fire", FAILING, [alert("RequestsFailing", **GET)]),
    Scenario("rare errors, misses and keys that exist are quiet",
             requests() + requests(9, outcome="error", status=1002) + requests(500, outcome="miss", status=3)
             + requests(500, outcome="error", status=2004)),
    Scenario("errors in too few requests are quiet", requests(3, outcome="error", status=1002)),
    Scenario("retries fire", RETRYING, [alert("HiddenTrouble", tag="several_attempts", **GET)]),
    Scenario("TCP fallback fires", requests() + counter("request_tags_total", 50, tag="tcp_fallback", **GET),
             [alert("HiddenTrouble", tag="tcp_fallback", **GET)]),
    Scenario("rare retries and harmless tags are quiet",
             requests() + counter("request_tags_total", 5, tag="several_attempts", **GET)
             + counter("request_tags_total", 500, tag="object_not_found", **GET)),
    Scenario("slow served work fires",
             SLOW_MASTER + histogram("served", {0: 900, 11: 50}, work="pull")
             + histogram("served", {6: 50}, work="urma"),
             [alert("ServedWorkSlow", work=work) for work in ("master", "pull", "urma")]),
    Scenario("a slow master with no clients of its own fires",
             requests(node="b") + histogram("served", {8: 50}, work="master"),
             [alert("ServedWorkSlow", work="master")]),
    Scenario("served work whose only lines are a few slow ones is quiet",
             requests(100_000) + histogram("served", {50: 500}, work="master")),
    Scenario("served work counts its own quick calls where they outnumber requests",
             requests() + histogram("served", {0: 10_000, 50: 50}, work="pull")),
    Scenario("served work with no requests to compare with is quiet",
             requests(0) + histogram("served", {50: 500}, work="master")),
    Scenario("a batch op is held to its own limits, and needs fewer requests",
             requests(30, op="msetnx") + tail("request", 100, 0.5, 30, op="msetnx")
             + tail("phase", 21, 0.5, 30, phase="meta_queue", op="msetnx"), [phase_alert("meta_queue", op="msetnx")]),
    Scenario("a healthy copy to a device is quiet",
             requests(op="hetero_mgeth2d") + tail("request", 45, 1, op="hetero_mgeth2d")
             + tail("phase", 40, 1, phase="client_device", op="hetero_mgeth2d")),
    Scenario("a slow copy to a device fires",
             requests(op="hetero_mgeth2d") + tail("request", 1100, op="hetero_mgeth2d")
             + tail("phase", 1000, phase="client_device", op="hetero_mgeth2d"),
             [alert("RequestsSlow", side="sdk", op="hetero_mgeth2d"),
              phase_alert("client_device", op="hetero_mgeth2d")]),
    Scenario("alerts stay when the traffic dries up", until(10, FAILING + tail("phase", 8, phase="meta_queue")),
             [alert("RequestsFailing", **GET), phase_alert("meta_queue")], minute=25),
    Scenario("alerts end when the traffic goes on and is healthy",
             requests(950) + until(10, FAILING[1:] + tail("phase", 8, phase="meta_queue")), minute=17),
    Scenario("one burst of errors pages nobody",
             requests() + series("kvwatch_requests_total", "0 0 500 1000 1500x99", outcome="error", status=1002, **GET),
             minute=7),
    Scenario("a budget that is spent 15 times too fast burns", objective(150),
             [alert("BudgetBurn", "", slo="get:p99<2ms", **GET)]),
    Scenario("a budget that is spent 5 times too fast is quiet", objective(50)),
    Scenario("a few misses of an objective are quiet", objective(2, a_minute=4)),
    Scenario("a short burst after a long healthy time is quiet",
             objective(0)[::2]
             + series("kvwatch_slo_requests_total", "0x50 500x20", slo="get:p99<2ms", result="bad", **GET),
             minute=54),
    Scenario("a loose objective can burn too", objective(950, "get:p50<1ms", 0.5),
             [alert("BudgetBurn", "", slo="get:p50<1ms", **GET)]),
    Scenario("a burning budget stays when the traffic dries up", objective(150)[:1] + until(10, objective(150)[1:]),
             [alert("BudgetBurn", "", slo="get:p99<2ms", **GET)], minute=50),
    Scenario("one factor scales every default, and no override",
             SLOW_QUEUE + tail("request", 50) + tail("phase", 4, phase="meta_rpc") + SLOW_MASTER[1:]
             + override("latency_factor", 5) + override("meta_rpc", 0.003), [phase_alert("meta_rpc")]),
    Scenario("an override that does nothing fires",
             override("meta_queu", 1) + override("error_ratio", 1, op="get") + override("request", 1, op="set"),
             [{"alertname": "KvwatchUnknownOverride", "name": "meta_queu"},
              {"alertname": "KvwatchUnknownOverride", "name": "error_ratio", "op": "get"}]),
    Scenario("a peer that two nodes wait on fires, by its pod's name",
             BAD_PEER + slow_time("c", {"c": 9}), [alert("PeerDominatesSlowTime", "", peer="kvw-c")]),
    Scenario("a peer with no kvwatch fires, by its address", BAD_PEER,
             [alert("PeerDominatesSlowTime", "", peer=address("c"))]),
    Scenario("one slow link names neither end", slow_time("a", {"a": 9, "b": 9}) + slow_time("b", {"a": 9, "b": 9})),
    Scenario("a cluster that is slow everywhere names nobody",
             [each for node in "abc" for each in slow_time(node, {peer: 10 if peer == node else 5 for peer in "abc"})]),
    Scenario("a peer that dominates a trifle of slow time is quiet",
             slow_time("a", {"c": 9}, all_s=1000) + slow_time("b", {"c": 9}, all_s=1000)),
    Scenario("a peer that dominates a few slow requests is quiet",
             slow_time("a", {"c": 0.05}, 0.05, 1) + slow_time("b", {"c": 0.05}, 0.05, 1)),
    Scenario("a peer that is not the job's main trouble is quiet", BAD_PEER + slow_time("d", {"d": 100}, 100, 100)),
    Scenario("an incident seen under an address and under a name fires once",
             gauge("incidents_open", 1, phase="meta_rpc", culprit=address("c")) + worker("c")
             + gauge("incidents_open", 1, "c", phase="meta_rpc", culprit="kvw-c"),
             [alert("IncidentOpen", "", phase="meta_rpc", culprit="kvw-c")]),
    Scenario("an incident that names nobody fires", gauge("incidents_open", 1, phase="meta_rpc") + worker("c"),
             [alert("IncidentOpen", "", phase="meta_rpc")]),
    Scenario("the joiners' incidents replace those of the nodes, and fire once",
             gauge("incidents_open", 1, phase="meta_rpc") + gauge("cluster_agents", 3, "j0", state="heard")
             + gauge("cluster_incidents_open", 1, "j0", phase="meta_process", culprit="kvw-c")
             + gauge("cluster_incidents_open", 1, "j1", phase="meta_process", culprit="kvw-c"),
             [alert("IncidentOpen", "", phase="meta_process", culprit="kvw-c")]),
    Scenario("a closed incident is quiet", gauge("incidents_open", 0, phase="meta_rpc", culprit="kvw-c")),
    Scenario("catching up holds off all that reads rates",
             CATCHING_UP + tail("phase", 8, phase="meta_queue") + tail("hop", 8, hop="meta") + tail("request", 50)
             + requests(50, outcome="error", status=1002) + RETRYING[1:] + SLOW_MASTER[1:] + objective(150) + INCIDENT
             + DROPPING + MALFORMED + gauge("last_record_timestamp_seconds", 0)),
    Scenario("the hold lasts while old logs are in the window",
             SLOW_QUEUE + series("kvwatch_catching_up", "1x5 0x90"), minute=11),
    Scenario("the hold ends", SLOW_QUEUE + series("kvwatch_catching_up", "1x5 0x90"), [phase_alert("meta_queue")], 17),
    Scenario("another node's catching up holds nothing off", SLOW_QUEUE + gauge("catching_up", 1, "b"),
             [phase_alert("meta_queue")]),
    Scenario("an hour's hold fires", CATCHING_UP, [alert("AlertsHeldOff")], minute=62),
    Scenario("a daemon that is down fires", series("up", "0x99", "b"), [alert("Down", "b")]),
    Scenario("a restart and another job are quiet", series("up", "1x9 0 0 0", "b") + series("up", "0x99", job="etcd")),
    Scenario("no daemon up fires", [], [alert("Down"), {"alertname": "KvwatchAbsent"}], up="0x99"),
    Scenario("a lag fires", LAGGING, [alert("Lagging")]),
    Scenario("a short lag is quiet", gauge("stream_lag_seconds", 100, stream="access")),
    Scenario("a backlog that shrinks is quiet",
             LAGGING + CATCHING_UP + series("kvwatch_stream_lag_bytes", "9000-10x99", stream="access")),
    Scenario("a backlog that grows fires", LAGGING + CATCHING_UP + counter("stream_lag_bytes", 10, stream="access"),
             [alert("Lagging")]),
    Scenario("dropping fires", DROPPING, [alert("Dropping", reason="memory_lines")]),
    Scenario("a few drops are quiet", counter("dropped_total", 1, reason="memory_lines")),
    Scenario("one lost file fires", series("kvwatch_gaps_total", "0x9 1x9"), [alert("LogsLost")]),
    Scenario("a file lost long ago is quiet", series("kvwatch_gaps_total", "0 1x99")),
    Scenario("no record ever fires", gauge("last_record_timestamp_seconds", 0), [alert("NoLogs")]),
    Scenario("fresh records are quiet", counter("last_record_timestamp_seconds", 60)),
    Scenario("INFO logs alone fire", counter("records_total", 1000, log="worker_info"), [alert("NoAccessLogs")]),
    Scenario("an idle worker is quiet",
             counter("records_total", 1000, log="worker_info") + counter("records_total", 6, log="resource")),
    Scenario("unreadable files fire", gauge("files", 2, state="unreadable"),
             [alert("LogsUnreadable", state="unreadable")]),
    Scenario("ignored files are quiet", gauge("files", 0, state="unreadable") + gauge("files", 2, state="ignored")),
    Scenario("many malformed records fire", MALFORMED, [alert("LogsNotUnderstood", reason="malformed")]),
    Scenario("nothing but malformed records fires",
             counter("records_total", 0, log="worker_access") + MALFORMED[1:],
             [alert("LogsNotUnderstood", reason="malformed")]),
    Scenario("of rare faults, only a changed wording fires, and once for all nodes",
             RECORDS + counter("records_not_understood_total", 10, reason="torn")
             + [each for node in "ab" for each in counter("records_not_understood_total", 1, node, reason="changed")],
             [alert("LogsChanged", "")]),
    Scenario("one odd line is quiet", series("kvwatch_records_not_understood_total", "0 1x99", reason="changed")),
    Scenario("logs in a container's format fire", gauge("files", 2, state="unsupported"),
             [alert("LogsUnsupported", state="unsupported")]),
    Scenario("an output that is down fires",
             gauge("output_up", 0, output="recorder") + gauge("output_up", 1, output="snapshots"),
             [alert("OutputDown", output="recorder")]),
    Scenario("trouble with NATS fires",
             gauge("nats_connected", 0) + counter("nats_dropped_total", 10, reason="buffer")
             + gauge("cluster_partitions", 1, "j0", state="silent"),
             [alert("NatsDisconnected"), alert("NatsDropping", reason="buffer"), alert("PartitionSilent", "")]),
    Scenario("a working cluster is quiet",
             gauge("nats_connected", 1) + counter("nats_dropped_total", 1, reason="lines")
             + counter("nats_dropped_total", 1000, reason="cluster_share")
             + gauge("cluster_partitions", 0, "j0", state="silent")
             + gauge("cluster_partitions", 2, "j0", state="heard")),
    # The example file: meta_queue 7.5 ms for get and 20 ms otherwise, and 5 % of errors.
    Scenario("overrides raise thresholds",
             requests(960) + requests(40, outcome="error", status=1002) + requests(op="set")
             + tail("phase", 7, phase="meta_queue") + tail("phase", 18, phase="meta_queue", op="set"), overridden=True),
    Scenario("an op's override wins, and other thresholds stay", SLOW_QUEUE + tail("phase", 4, phase="meta_rpc"),
             [phase_alert("meta_queue"), phase_alert("meta_rpc")], overridden=True),
]
# fmt: on


def unit_test(scenario):
    firing = 'max without (alertstate, severity, about) (ALERTS{alertstate="firing"})'
    expected = [{"labels": selector("", labels), "value": 1} for labels in scenario.firing]
    return {
        "name": scenario.name,
        "interval": "1m",
        "input_series": scenario.series + series("up", scenario.up),
        "promql_expr_test": [{"expr": firing, "eval_time": f"{scenario.minute}m", "exp_samples": expected}],
    }


def promtool_test(directory, tests, *more_rules):
    suite = {
        "rule_files": [str(path) for path in (*more_rules, RULES)],
        "evaluation_interval": "1m",
        "group_eval_order": ["kvwatch-overrides", "kvwatch-thresholds", "kvwatch", "kvwatch-verdicts"],
        "tests": tests,
    }
    (directory / "tests.yaml").write_text(yaml.safe_dump(suite))
    tool("promtool", "test", "rules", directory / "tests.yaml")


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_exactly_the_expected_alerts_fire(tmp_path, scenario):
    overrides = [ROOT / "deploy/prometheus/overrides.example.yaml"] if scenario.overridden else []

    promtool_test(tmp_path, [unit_test(scenario)], *overrides)


def exported(metrics, over_us, trouble=0):
    """The daemon's own series in that set. In a twentieth of the requests, each duration is that far over its limit."""
    readings = Readings()

    def add_tail(metric, limit_ms, *labels):
        durations = Histogram()
        for _ in range(50):
            durations.observe(round(limit_ms * 1000) + over_us)
        readings.add_histogram(metric, durations.sums(1000), *labels)

    for phase, limits in PHASE_LIMITS_MS.items():
        for op, ms in zip(("get", "set"), limits, strict=True):
            if ms:
                add_tail(catalogue.PHASE_DURATION, ms, "sdk", op, phase)
    add_tail(catalogue.REQUEST_DURATION, 20, "sdk", "get")
    add_tail(catalogue.HOP_DURATION, 3, "sdk", "get", "meta")
    for work, ms in SERVED_LIMITS_MS.items():
        add_tail(catalogue.SERVED_DURATION, ms, work)
    readings.add(catalogue.REQUESTS, 1000, "sdk", "set", "ok", "0")
    readings.add(catalogue.REQUESTS, 1000 - trouble, "sdk", "get", "ok", "0")
    readings.add(catalogue.REQUESTS, trouble, "sdk", "get", "error", "1002")
    readings.add(catalogue.REQUEST_TAGS, trouble, "sdk", "get", "tcp_fallback")
    if metrics == "lean":
        LeanMetrics().thin_out(readings)
    samples = [each for each in Scrape(render(readings, "")[0].decode()).samples if each.name.startswith("kvwatch_")]
    return [found for each in samples for found in series(each.name, f"0+{each.value}x12", **each.labels)]


@pytest.mark.parametrize("metrics", ["full", "lean"])
def test_both_sets_of_metrics_fire_the_same_alerts_at_the_same_limits_except_for_hops(tmp_path, metrics):
    firing = at_limits(above=1)[1] + [alert("ServedWorkSlow", work=work) for work in SERVED_LIMITS_MS]
    firing += [alert("RequestsSlow", **GET), alert("RequestsFailing", **GET)]
    firing += [alert("HiddenTrouble", tag="tcp_fallback", **GET)]
    firing += [alert("HopSlow", hop="meta", **GET)] if metrics == "full" else []
    at, over = Scenario("at", exported(metrics, 0)), Scenario("over", exported(metrics, 1, trouble=50), firing)

    promtool_test(tmp_path, [unit_test(at), unit_test(over)])


def test_every_alert_rule_fires_in_some_scenario():
    fired = [labels for scenario in SCENARIOS for labels in scenario.firing]

    for rule in alert_rules(but="kvwatch-verdicts"):  # those are in test_verdicts.py
        own = {key: value for key, value in rule["labels"].items() if key not in ("severity", "about")}
        assert any((own | {"alertname": rule["alert"]}).items() <= labels.items() for labels in fired), rule


def test_a_phase_alert_says_how_slow_and_what_to_look_at(tmp_path):
    labels = phase_alert("meta_queue") | {"severity": "warning", "about": "datasystem"}
    annotations = {  # four fifths into the bucket from 7.5 to 10 ms
        "summary": "a sdk get: P99 of meta_queue is 9.5ms (in the master's RPC queues). Look at: rpc_thread_num.",
        "summary_zh": "a sdk get：meta_queue 的 P99 为 9.5ms（master 的 RPC 队列）。请检查：rpc_thread_num 配置。",
        "runbook_url": f"http://localhost:3000/d/kvwatch-runbooks?viewPanel={RUNBOOKS['KvwatchPhaseSlow']['id']}#meta_queue",
    }
    expected = {"exp_labels": labels, "exp_annotations": annotations}
    check = {"eval_time": "12m", "alertname": labels.pop("alertname"), "exp_alerts": [expected]}

    promtool_test(tmp_path, [{"interval": "1m", "input_series": SLOW_QUEUE, "alert_rule_test": [check]}])


def test_the_recorded_shares_of_slow_time_by_peer_have_their_values(tmp_path):
    expected = {"round(100 * kvwatch:peer_slow_seconds:share5m) > 50": 90, "kvwatch:peer_witnesses:count + 0": 2}
    suspect = selector("", {"job": JOB, "peer": address("c")})
    checks = [
        {"eval_time": "12m", "expr": expression, "exp_samples": [{"labels": suspect, "value": value}]}
        for expression, value in expected.items()
    ]

    promtool_test(tmp_path, [{"interval": "1m", "input_series": BAD_PEER, "promql_expr_test": checks}])


def test_every_released_alert_keeps_its_name():
    """A site's routes and silences match them by name."""
    released = """
        Absent AlertsHeldOff Down Dropping HiddenTrouble HopSlow IncidentOpen Lagging LogsLost LogsNotUnderstood
        LogsUnreadable NatsDisconnected NatsDropping NoAccessLogs NoLogs OutputDown PartitionSilent
        PeerDominatesSlowTime PhaseSlow RequestsFailing RequestsSlow ServedWorkSlow
    """

    assert {f"Kvwatch{name}" for name in released.split()} <= {rule["alert"] for rule in alert_rules()}


def test_promtool_finds_no_fault_in_the_rules():
    assert "SUCCESS" in tool("promtool", "check", "rules", "--lint=all", "--lint-fatal", RULES)


def test_every_alert_links_to_a_section_of_the_runbooks():
    sections = re.findall(r"^#+ (\w+)$", (ROOT / "docs/runbooks.md").read_text().lower(), re.MULTILINE)

    for rule in alert_rules():
        page, _, section = rule["annotations"]["runbook_url"].partition("#")
        assert page == f"http://localhost:3000/d/kvwatch-runbooks?viewPanel={RUNBOOKS[rule['alert']]['id']}"
        assert section in sections


def test_latency_thresholds_are_bucket_bounds():
    """Between two bounds a P99 is interpolated, and could cross a threshold that no request did."""
    latencies = [rule for rule in load(RULES)["groups"][0]["rules"] if "profile" in rule.get("labels", ())]

    assert {rule["expr"] for rule in latencies} <= {f"vector({bound / 1000:g})" for bound in BUCKETS_MS}
    assert len(latencies) > len(PHASE_LIMITS_MS)
