"""The dashboards. They read the daemon's own metrics; threshold lines also need the rule file.

`side` takes one value at a time, so no panel can add the two sides.
"""

from collections.abc import Callable

from deploy.generate import promql
from deploy.generate.grafana import (
    JOB,
    NODES,
    Dashboard,
    Panel,
    Query,
    bars,
    heatmap,
    lines,
    matrix,
    stat,
    table,
    variable,
)
from deploy.generate.records import BURN_RATES
from deploy.generate.thresholds import JUDGED_PHASES
from kvwatch.diagnose import limits, phases

SIDE = f'{NODES}, side="$side"'
OP = f'{SIDE}, op="$op"'
RANGE = "$__range"


def rate(metric: str, selector: str, by: str = "", over: str = "$__rate_interval") -> str:
    return f"sum{f' by ({by}) ' if by else ''}(rate(kvwatch_{metric}{{{selector}}}[{over}]))"


def total(metric: str, selector: str, by: str = "") -> str:
    """Over the time range. A rate would come out too low where the range reaches back before the first scrape."""
    return rate(metric, selector, by, RANGE).replace("(rate(", "(increase(")


def quantile(share: float, histogram: str, selector: str, by: str = "", over: str = "$__rate_interval") -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', selector, f'{by}, le'.lstrip(', '), over)})"


def per_request(metric: str, by: str) -> str:
    return f"{rate(metric, OP, by)} / scalar({rate('requests_total', OP)})"


def outcome_share(outcome: str, by: str = "", over: str = "$__rate_interval") -> str:
    whole = rate("requests_total", OP, by, over)
    part = rate("requests_total", f'{OP}, outcome="{outcome}"', by, over)
    return f"({part} or 0 * {whole}) / ({whole} > 0)"


def gauge(how: str, metric: str, by: str = "instance") -> str:
    return f"{how} by ({by}) (kvwatch_{metric}{{{NODES}}})"


def top(expression: str) -> str:
    return f"topk(10, {expression})"


def threshold(name: str) -> Query:
    return Query(f'max(kvwatch:threshold{{name="{name}", op=~"$op|"}})', "threshold")


def _with_traffic(label: str, selector: str) -> dict:
    """Offers the values that have requests, the busiest first. Grafana opens on the first."""
    requests = f"sum by ({label}) (increase(kvwatch_requests_total{{{selector}}}[{RANGE}])) > 0"
    return variable(label, f"query_result(sort_desc({requests}))", regex=f'/{label}="([^"]+)"/', sort=0)


def _with_pods(expression: str, *labels: str) -> str:
    for label in labels:
        expression = promql.named(expression, label, promql.worker_names())
    return expression


def _verdicts() -> str:
    """The last of the time range for each party, with its pods. The value is 1 while a verdict stands."""
    info, requests = (f"kvwatch_verdict_{name}{{{JOB}}}" for name in ("info", "requests"))
    pods = "culprit, end_a, end_b"
    names = f"topk by (kind, party) (1, group by (kind, party, {pods}) (max_over_time({requests}[{RANGE}])))"
    last = f"topk by (kind, party) (1, timestamp({info}) or max_over_time(timestamp({info})[{RANGE}:1m]))"
    stands = f"group by (kind, party, cause, since) ({last}) * on (kind, party) group_left ({pods}) {names}"
    return f"{stands} and on (kind, party) {info} or 0 * {stands}"


def _waits(summed: Callable[[str, str, str], str]) -> str:
    """Slow time by caller and peer. Joiners see whole traces, so where there are any, the nodes are not asked."""
    on_nodes = _with_pods(summed("peer_slow_seconds_total", JOB, "job, instance, peer"), "peer")
    on_joiners = summed("cluster_peer_slow_seconds_total", JOB, "job, caller, peer")
    return f"({on_joiners} or {promql.copy_label(on_nodes, 'instance', 'caller')} unless on (job) {on_joiners})"


_SIDE_AND_OP = [_with_traffic("side", NODES), _with_traffic("op", SIDE)]
_DURATION = "request_duration_seconds"
_ERROR_STEPS = {limits.ERROR_RATIO_NORMAL: "yellow", limits.ERROR_RATIO_ATTENTION: "red"}
_PEER_TIME = _with_pods(total("peer_slow_seconds_total", NODES, "job, peer"), "peer")
_OBJECTIVES = f'{NODES}, side="$side"'
_MISSED = " / ".join(rate("slo_requests_total", _OBJECTIVES + which, "slo") for which in (', result="bad"', ""))
_KEY_HITS = f"""{rate("keys_total", OP + ', result="hit"')} / ({rate("keys_total", OP)} > 0)"""

# fmt: off
OVERVIEW = Dashboard("kvwatch-overview", "kvwatch / Overview", "Who is at fault, how slow is it, and where?", {
    "Verdict": [
        table("Who is at fault", "The last verdict on each party, whatever the side, op and node.", _verdicts(),
              {"kind": "Verdict", "culprit": "Node", "end_a": "Link from", "end_b": "Link to", "cause": "Cause",
               "since": "Since", "Value": "Still stands (1) or over (0)"}, empty="-"),
        matrix("Who waits on whom", "Slow time in the time range; the 200 worst pairs. A hot column is a bad node, a "
               "hot row is a node that was itself delayed, and two cells that mirror each other are a bad link.", "s",
               f"topk(200, sum by (caller, peer) {_waits(total)} > 0)", rows="caller", columns="peer", width=12),
        lines("Worst nodes, as their callers see them", "Seconds that slow requests waited on a worker, per second. "
              "A stalled node's own requests can look the healthiest. The ten worst.", "s",
              Query(top(f"sum by (peer) {_waits(rate)}") + " > 0", "{{peer}}")),
    ],
    "Over the time range": [
        stat("Requests", "Of the chosen side and op.", "short", total("requests_total", OP)),
        stat("Errors", "Share of requests that failed.", "percentunit", outcome_share("error", over=RANGE),
             _ERROR_STEPS),
        stat("Misses", "Share of requests that found no key.", "percentunit", outcome_share("miss", over=RANGE)),
        *(stat(name, "Interpolated within a histogram bucket.", "s", quantile(share, _DURATION, OP, over=RANGE))
          for name, share in (("P50", 0.5), ("P99", 0.99), ("P99.99", 0.9999))),
    ],
    "Traffic": [
        lines("Requests by op", "Every op of the chosen side. A request is counted up to 45 s after it ended.",
              "reqps", Query(rate("requests_total", SIDE, "op"), "{{op}}"), width=8),
        lines("Errors and misses", "Shares of the op's requests.", "percentunit",
              Query(outcome_share("error"), "errors"), Query(outcome_share("miss"), "misses"), width=8),
        lines("Errors by status", "The datasystem's status code. A worker logs a timed-out Get as 0.", "reqps",
              Query(rate("requests_total", f'{OP}, outcome="error"', "status"), "{{status}}"), width=8),
        lines("Key hit ratio", "Share of the keys that the op asked for and found. A batch that finds one key of many "
              "is no miss as a request, but shows here.", "percentunit", Query(_KEY_HITS, "found")),
        lines("Budget burn", "How many times faster than allowed each objective of --slo is missed. Above 1, the "
              "objective does not hold. The alert fires from the threshold upward.", "short",
              Query(f"{_MISSED} / max by (slo) (kvwatch_slo_budget_ratio{{{NODES}}})", "{{slo}}"),
              Query(f"vector({min(BURN_RATES)})", "threshold")),
    ],
    "Latency": [
        lines("Percentiles", "Dots are kept traces; each links to its page. The threshold is that of P99.", "s",
              *(Query(quantile(share, _DURATION, OP), f"P{share * 100:g}", exemplars=share == 0.99)
                for share in (0.99, 0.5, 0.9, 0.999, 0.9999)), threshold("request")),
        heatmap("Distribution", "Requests a second by latency. A band at a round value is a deadline.",
                rate(f"{_DURATION}_bucket", OP, "le")),
    ],
    "Where and who": [
        lines("Where slow time goes", "Seconds that slow requests spent in each phase, per second.", "s",
              Query(rate("slow_seconds_total", OP, "phase") + " > 0", "{{phase}}"), width=24, stacked=True),
        bars("Who suffers most: P99", "Of each node's own requests. The node at fault is often last.", "s",
             Query(top(quantile(0.99, _DURATION, OP, "instance", RANGE) + " > 0"), "{{instance}}"), width=8),
        bars("Who suffers most: errors", "Share of each node's own requests that failed.", "percentunit",
             Query(top(outcome_share("error", "instance", RANGE)), "{{instance}}"), width=8, steps=_ERROR_STEPS),
        bars("Slow time by suspect", "Slow time in the range in which a worker is a suspect, whatever the side and op. "
             "A link's time goes to both ends, so one node's view also lists that node.", "s",
             Query(top(f"sum by (peer) ({_PEER_TIME})"), "{{peer}}"), width=8),
    ],
    "Workers, from resource.log": [
        lines("Shared memory", "In use, as a share of the limit. The ten fullest.", "percentunit",
              Query(top(f"{gauge('max', 'worker_shared_memory_used_bytes', 'pod')}"
                        f" / ({gauge('max', 'worker_shared_memory_limit_bytes', 'pod')} > 0)"), "{{pod}}")),
        lines("Where keys are found", "Keys a second, as the workers count them.", "ops",
              Query(rate("worker_gets_total", NODES, "source"), "{{source}}"), stacked=True),
        lines("Thread pools: busy", "The ten busiest RPC pools.", "percentunit",
              Query(top(gauge("max", "worker_pool_busy_ratio", "pod, pool")), "{{pod}} {{pool}}")),
        lines("Thread pools: waiting", "Tasks that wait for a thread. The ten longest queues.", "short",
              Query(top(gauge("max", "worker_pool_waiting_tasks", "pod, pool")), "{{pod}} {{pool}}")),
    ],
}, _SIDE_AND_OP)
# fmt: on

_PHASE = "phase_duration_seconds"
_THRESHOLDS_OF_OP = 'kvwatch:threshold{op="$op"}'
_PHASE_THRESHOLDS = f"max by (phase) ({promql.copy_label(_THRESHOLDS_OF_OP, 'name', 'phase')})"


def _each_phase() -> Panel:
    selector = f'{OP}, phase="$phase"'
    panel = lines(
        "$phase",
        "P99 over all requests of the op. Where the phase was not seen it counts as 0, so this is a lower bound.",
        "s",
        Query(quantile(0.99, _PHASE, selector), "P99"),
        Query(f"max({quantile(0.99, _PHASE, selector, 'instance')})", "worst node"),
        threshold("$phase"),
        width=6,
    )
    panel.height = 6
    panel.settings |= {"repeat": "phase", "repeatDirection": "h", "maxPerRow": 4}
    return panel


def _served(work: str) -> Panel:
    selector = f'{NODES}, work="{work}"'
    p99 = promql.served_p99(
        rate("served_duration_seconds_bucket", selector, "job, instance, work, le"),
        rate("served_duration_seconds_count", selector, "job, instance, work"),
        f"max by (job) ({rate('requests_total', JOB, 'job, instance, side')})",
    )
    description = (
        "Time spent waiting on a third node is left out. Quick work mostly leaves no line; it counts as 0, up to the "
        "request count of the busiest node. The ten slowest nodes."
    )
    queries = Query(top(p99), "{{instance}}"), threshold(f"served_{work}")
    return lines(f"P99 of {work} work", description, "s", *queries, width=8)


# fmt: off
PHASES = Dashboard("kvwatch-phases", "kvwatch / Phases", "Each request's time, split into phases that add up.", {
    "All phases": [
        lines("Mean time by phase", "The stack's height is the mean latency.", "s",
              Query(per_request(f"{_PHASE}_sum", "phase") + " > 0", "{{phase}}"), stacked=True),
        bars("P99 against its threshold", "Over the time range; 100 % is the alert's threshold. Needs the rule file.",
             "percentunit",
             Query(top(f"{quantile(0.99, _PHASE, OP, 'phase', RANGE)} / {_PHASE_THRESHOLDS} >= 0"), "{{phase}}"),
             steps={0.5: "yellow", 1: "red"}),
        lines("How often each was seen", "Most timing lines are printed only when slow. Not seen is not the same "
              "as quick: the time is then in the enclosing phase.", "percentunit",
              Query(per_request("phase_measured_total", "phase") + " > 0", "{{phase}}"), width=8),
        lines("P99 of whole hops", "One node often sees a hop's total but not its parts.", "s",
              Query(quantile(0.99, "hop_duration_seconds", OP, "hop"), "{{hop}}"),
              Query('max by (name) (kvwatch:threshold{name=~".+_hop", op="$op"})', "{{name}} threshold"), width=8),
        lines("Tags", "Share of requests that met each kind of trouble, whatever their status.", "percentunit",
              Query(per_request("request_tags_total", "tag") + " > 0", "{{tag}}"), width=8),
    ],
    "P99 of each phase": [_each_phase()],
    "Work for other nodes": [
        *map(_served, phases.SERVED_WORK),
        lines("Served work that left a line", "Calls a second; fewer than were served.", "ops",
              Query(rate("served_duration_seconds_count", NODES, "work"), "{{work}}")),
        lines("Trouble without a request", "Tagged traces that have no access record on their node.", "ops",
              Query(rate("served_tags_total", NODES, "tag") + " > 0", "{{tag}}")),
    ],
}, [*_SIDE_AND_OP, variable("phase", f"label_values(kvwatch_phase_duration_seconds_count{{{OP}}}, phase)", many=True,
                            regex=f"/^({'|'.join(phase.name for phase in JUDGED_PHASES)})$/")])


def _nodes(title: str, description: str, condition: str, colour: str) -> Panel:
    return stat(title, description, "short", f"count(count by (instance) ({condition})) or vector(0)", {1: colour})


def _by_node(title: str, description: str, unit: str, expression: str) -> Panel:
    return lines(title, f"{description} The ten highest.", unit, Query(top(expression), "{{instance}}"), width=8)


def _by_label(title: str, description: str, unit: str, metric: str, label: str) -> Panel:
    return lines(title, description, unit, Query(rate(metric, NODES, label), "{{" + label + "}}"), width=8)


HEALTH = Dashboard("kvwatch-health", "kvwatch / Health", "Can the other dashboards be believed?", {
    "Nodes": [
        stat("Up", "Daemons that answer.", "short", f"sum(up{{{NODES}}})"),
        _nodes("Down", "Daemons that do not answer.", f"up{{{NODES}}} == 0", "red"),
        _nodes("Catching up", "Their rates are of old logs, and their alerts are held off.",
               f"kvwatch_catching_up{{{NODES}}} > 0", "yellow"),
        _nodes("Missing logs", "A path matches nothing, or a file cannot be read or followed.",
               f'kvwatch_missing_paths{{{NODES}}} > 0 or kvwatch_files{{{NODES}, state=~"unreadable|unsupported"}} > 0',
               "red"),
        _nodes("Sampled", "The datasystem samples its logs there, so counts or phases fall short.",
               f"kvwatch_sampling_detected{{{NODES}}} > 0", "yellow"),
        _nodes("Cannot write", "The flight recorder or the snapshots are down.",
               f"kvwatch_output_up{{{NODES}}} == 0", "red"),
    ],
    "Reading": [
        _by_label("Records", "By kind of log.", "ops", "records_total", "log"),
        _by_label("Bytes", "By kind of log, after decompression.", "Bps", "read_bytes_total", "log"),
        _by_label("Not understood", "`changed` counts timing lines with a wording that kvwatch does not know.", "ops",
                  "records_not_understood_total", "reason"),
        _by_node("Lag", "Time since a stream was last read to its end.", "s", gauge("max", "stream_lag_seconds")),
        _by_node("Backlog", "Bytes on disk that are not read yet.", "bytes", gauge("sum", "stream_lag_bytes")),
        _by_node("Silence", "Time since the last record.", "s",
                 f"time() - ({gauge('max', 'last_record_timestamp_seconds')} > 0)"),
        lines("Files", "By what became of them.", "short", Query(gauge("sum", "files", "state"), "{{state}}"), width=8),
        lines("Lost files", "Files removed unread, files replaced, and damaged databases set aside.", "ops",
              *(Query(rate(f"{name}_total", NODES), name) for name in ("gaps", "truncations", "state_resets")),
              width=8),
        lines("Clock offsets", "How far a pod's log clock is from the one that most share; 0 where a node sees only "
              "one. The ten furthest.", "s",
              Query(top(f"abs({gauge('max', 'clock_offset_seconds', 'instance, pod')})"
                        f" or on (instance) 0 * {gauge('max', 'open_traces')}"), "{{instance}} {{pod}}"), width=8),
    ],
    "Joining": [
        _by_node("Open traces", "They wait for more lines.", "short", gauge("sum", "open_traces")),
        lines("Traces closed", "By reason. Late lines came after their request was counted.", "ops",
              Query(rate("traces_closed_total", NODES, "reason"), "{{reason}}"),
              Query(rate("late_lines_total", NODES), "late lines"), width=8),
        _by_label("Dropped", "Detail given up to stay within a limit.", "ops", "dropped_total", "reason"),
    ],
    "Cost": [
        _by_node("CPU", "Share of one core.", "percentunit",
                 f"sum by (instance) (rate(process_cpu_seconds_total{{{NODES}}}[$__rate_interval]))"),
        _by_node("Memory", "Resident.", "bytes", f"sum by (instance) (process_resident_memory_bytes{{{NODES}}})"),
        _by_node("Flight recorder", "The size of its database.", "bytes", gauge("sum", "recorder_bytes")),
        lines("Versions", "Daemons by version. The `python` build needs more CPU than the `compiled` one.", "short",
              Query(gauge("count", "build_info", "version, build"), "{{version}} {{build}}"), width=24),
    ],
})

# A joiner holds a share of every node's traces, so choosing nodes would only hide some of each.
_WHOLE_OP = f'{JOB}, side="$side", op="$op"'
_CULPRIT_OR_LINK = 'label_replace({}, "culprit", "(a link)", "culprit", "")'


def _joiners_see(title: str, description: str, metric: str, state: str, steps: dict[float, str] | None = None) -> Panel:
    return stat(title, description, "short", f'max(kvwatch_cluster_{metric}{{{JOB}, state="{state}"}})', steps)


CLUSTER = Dashboard("kvwatch-cluster", "kvwatch / Cluster", "Slow requests as whole traces, from the joiners.", {
    "Who is heard": [
        _joiners_see("Agents", "Those that the joiners hear.", "agents", "heard"),
        _joiners_see("Silent agents", "Their lines are missing from traces.", "agents", "silent", {1: "yellow"}),
        _joiners_see("Partitions", "Those whose joiner is heard.", "partitions", "heard"),
        _joiners_see("Silent partitions", "Their traces are not being joined.", "partitions", "silent", {1: "red"}),
        _nodes("Disconnected", "Agents and joiners that cannot use the stream.",
               f"kvwatch_nats_connected{{{JOB}}} == 0", "red"),
        stat("Open incidents", "As judged from whole traces.", "short",
             f"max(sum by (instance) (kvwatch_cluster_incidents_open{{{JOB}}})) or vector(0)", {1: "red"}),
    ],
    "Who waits on whom": [
        matrix("Caller by peer", "Slow time over the time range, whatever the side and op; the 200 "
               "worst pairs. A hot column is a bad peer, a hot row a bad caller, and a lone cell a bad link.", "s",
               f"topk(200, {total('cluster_peer_slow_seconds_total', JOB, 'caller, peer')} > 0)",
               rows="caller", columns="peer"),
        lines("Slow time by culprit", "Each request's own culprit, which can mislead: a paused worker shows as a "
              "link. An incident compares requests. The ten worst.", "s",
              Query(top(_CULPRIT_OR_LINK.format(rate("cluster_slow_seconds_total", _WHOLE_OP, "culprit") + " > 0")),
                    "{{culprit}}"), width=8),
        lines("Slow time by phase", "With the lines of masters and data workers, so finer than on the Overview.", "s",
              Query(rate("cluster_slow_seconds_total", _WHOLE_OP, "phase") + " > 0", "{{phase}}"),
              width=8, stacked=True),
        lines("Slow and failed requests", "Those that reached a joiner. In a large cluster, a sample.", "reqps",
              Query(rate("cluster_requests_total", _WHOLE_OP, "outcome"), "{{outcome}}"), width=8),
    ],
    "Transport": [
        _by_node("Published", "Bytes that NATS acknowledged.", "Bps",
                 rate("nats_published_bytes_total", NODES, "instance")),
        _by_node("Buffered", "Bytes that wait to be published.", "bytes", gauge("sum", "nats_buffered_bytes")),
        _by_node("Backlog", "Messages that are not read yet.", "short", gauge("sum", "nats_backlog_messages")),
        lines("Dropped and skipped", "What was not shipped, and messages that could not be used.", "ops",
              Query(rate("nats_dropped_total", NODES, "reason"), "dropped: {{reason}}"),
              Query(rate("nats_skipped_messages_total", NODES, "reason"), "skipped: {{reason}}"), width=8),
        _by_label("Traces closed", "`watermark` is the good way: every agent had answered.", "ops",
                  "cluster_traces_closed_total", "reason"),
        lines("Lines that can be asked for", "How far back an agent can answer. The ten shortest.", "s",
              Query(f"bottomk(10, {gauge('min', 'nats_ring_seconds')})", "{{instance}}"), width=8),
    ],
}, [_with_traffic("side", JOB), _with_traffic("op", f'{JOB}, side="$side"')])
# fmt: on

DASHBOARDS = [OVERVIEW, PHASES, HEALTH, CLUSTER]
