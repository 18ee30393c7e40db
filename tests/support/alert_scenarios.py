"""Series in the notation of promtool, and the alerts that they must raise.

A scenario is some minutes of series. It lists every alert that must be firing at its end, so each also shows that no
other does.
"""

import re
from dataclasses import dataclass, field

from kvwatch.metrics.catalogue import BUCKETS_MS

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
GET = {"side": "sdk", "op": "get"}
VERDICT_ALERTS = {"node": "NodeAtFault", "link": "LinkAtFault", "gone": "WorkerGone"}
PARTIES = {
    "node": {"party": "10.0.0.7:31501", "culprit": "kvw-7"},
    "link": {"party": "10.0.0.1:31501 10.0.0.2:31501", "end_a": "kvw-1", "end_b": "kvw-2"},
    "gone": {"party": "10.0.0.8:31501", "culprit": "kvw-8"},
}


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


def verdict(kind, node="j0", lasted=10, minutes="Vx99", rank=2, cause="stalled", key="k1"):
    """`minutes` is the notation of promtool, with V for a value."""
    names = PARTIES[kind] | {"kind": kind}
    info = {"kind": kind, "party": names["party"], "cause": cause, "since": "2026-05-10 02:00:07", "key": key}
    found = series("kvwatch_verdict_requests", minutes.replace("V", "67"), node, **names)
    found += series("kvwatch_verdict_lasted_seconds", minutes.replace("V", str(lasted)), node, **names)
    return found + series("kvwatch_verdict_info", minutes.replace("V", str(rank)), node, **info)


def named(kind, *severities):
    return [alert(VERDICT_ALERTS[kind], "", **PARTIES[kind], severity=each) for each in severities]


def muting(*what):
    return [alert("RecentVerdict", "", mutes=each) for each in what]


def rollout(stopped, serving, failed, minutes="Vx99", node="j0", scope="cluster", first=0):
    found = series("kvwatch_rollout_failed_requests", minutes.replace("V", str(failed)), node, scope=scope)
    for state, count in (("stopped", stopped), ("serving", serving)):
        for pod in range(first, first + count):
            found += series("kvwatch_rollout_worker", minutes.replace("V", "1"), node, pod=f"kvw-{pod}", state=state)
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
             + requests(op="set") + requests(500, op="set", outcome="ok", status=2004)),
    Scenario("the outcome alone says what is an error",
             requests(op="set") + requests(500, op="set", outcome="error", status=2004),
             [alert("RequestsFailing", **GET | {"op": "set"})]),
    Scenario("errors in too few requests are quiet", requests(3, outcome="error", status=1002)),
    Scenario("nine errors in ten fire at half a request a second",
             requests(3) + requests(27, outcome="error", status=1002), [alert("RequestsFailing", **GET)]),
    Scenario("alerts that a little healthy traffic ended do not return when that stops too",
             series("kvwatch_requests_total", "0+950x10 9501+1x9 9510x99", outcome="ok", status=0, **GET)
             + until(10, FAILING[1:]), minute=35),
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
    Scenario("a short fault is a notice at once", verdict("node", lasted=59) + verdict("link", lasted=59),
             named("node", "warning") + named("link", "warning") + muting("notices"), minute=0),
    Scenario("a fault of a minute pages", verdict("node", lasted=60) + verdict("link", lasted=60),
             named("node", "warning", "critical") + named("link", "warning", "critical") + muting("notices", "pages")),
    Scenario("only the fault that lasted pages", verdict("node") + verdict("link", lasted=60),
             named("node", "warning") + named("link", "warning", "critical") + muting("notices", "pages")),
    Scenario("the time before a page can be overridden",
             verdict("node", lasted=60) + override("page_after_seconds", 150),
             named("node", "warning") + muting("notices")),
    Scenario("a short fault pages while a budget burns", verdict("node") + objective(150),
             [*named("node", "warning", "critical"), *muting("notices"),
              alert("BudgetBurn", "", slo="get:p99<2ms", **GET)]),
    Scenario("a short fault within the budget does not page", verdict("node") + objective(50),
             named("node", "warning") + muting("notices")),
    Scenario("a worker that several processes find gone is one page",
             verdict("gone") + verdict("gone", "j1") + verdict("gone", "a", rank=1),
             named("gone", "critical") + muting("notices", "pages"), minute=9),
    Scenario("a worker that stays gone mutes nothing", verdict("gone") + FAILING + SLOW_QUEUE[1:],
             [*named("gone", "critical"), alert("RequestsFailing", **GET), phase_alert("meta_queue")], minute=11),
    Scenario("a verdict outlasts a restart of its joiner", verdict("node", minutes="Vx5 stale"),
             named("node", "warning") + muting("notices"), minute=6),
    Scenario("symptoms that outlast their verdict are still muted",
             verdict("node", minutes="Vx7 stale") + requests() + until(6, SLOW_QUEUE[1:]),
             [phase_alert("meta_queue"), *muting("notices")], minute=10),
    Scenario("nothing of a fault is left when the muting ends, even if the traffic has dried up",
             verdict("node", minutes="Vx7 stale") + until(6, FAILING + SLOW_QUEUE[1:]), minute=13),
    Scenario("a long rolling restart is one notice, and its failures page nobody", rollout(9, 8, 4000) + FAILING,
             [alert("Rollout", ""), *muting("notices")], minute=40),
    Scenario("one restart that costs nothing is no notice", rollout(1, 1, 0), muting("notices")),
    Scenario("a rollout that burns the budget pages", rollout(3, 2, 900) + objective(150),
             [alert("Rollout", ""), *muting("notices"), alert("BudgetBurn", "", slo="get:p99<2ms", **GET)]),
    Scenario("a worker that does not come back from a rollout pages", rollout(3, 2, 900) + verdict("gone"),
             [alert("Rollout", ""), *named("gone", "critical"), *muting("notices", "pages")], minute=5),
    Scenario("failures that outlast a rollout page", rollout(3, 3, 900, "Vx7 stale") + FAILING,
             [alert("RequestsFailing", **GET)], minute=16),
    Scenario("workers without a joiner fire", worker("a") + worker("b") + gauge("judged_workers", 0),
             [alert("NobodyCanBeNamed", "")]),
    Scenario("workers whose joiner is down fire",
             worker("a") + worker("b") + series("kvwatch_judged_workers", "2x3 stale", "j0"),
             [alert("NobodyCanBeNamed", "")]),
    Scenario("workers with a joiner are quiet", worker("a") + worker("b") + gauge("judged_workers", 2, "j0")),
    Scenario("one worker needs no joiner, even if two daemons read its logs",
             worker("a") + gauge("worker_info", 1, "b", address=address("a"), pod="kvw-a")),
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
    Scenario("the incident of a gone worker is no further alert",
             verdict("gone") + INCIDENT + gauge("incidents_open", 1, phase="meta_rpc", culprit="kvw-8"),
             [*named("gone", "critical"), alert("IncidentOpen", "", phase="meta_rpc", culprit="kvw-c")]),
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
