"""The alerts. Those about the datasystem wait equally long, so that a cause and its symptoms arrive together."""

from dataclasses import dataclass, field

from deploy.generate.promql import named
from deploy.generate.thresholds import JUDGED_PHASES, scalar, series
from kvwatch.base.text import Text
from kvwatch.diagnose import phases

WINDOW = "5m"
_JOBS = 'job=~".*kvwatch.*"'
_JUDGED = "and on (job, instance, side, op) kvwatch:judged"
_NOT_HELD_OFF = "unless on (job, instance) kvwatch:held_off"

_NODE = "{{ $labels.instance }}"
_WHERE = _NODE + " {{ $labels.side }} {{ $labels.op }}"
_TIME = "{{ $value | humanizeDuration }}"
_SHARE = "{{ $value | humanizePercentage }}"
_COUNT = '{{ $value | printf "%.0f" }}'
_REASON = "{{ $labels.reason }}"


@dataclass(frozen=True)
class Alert:
    name: str
    expression: str
    summary: Text
    severity: str = "warning"
    about: str = "kvwatch"
    lasts: str = "5m"
    labels: dict[str, str] = field(default_factory=dict)
    section: str = ""  # of the runbooks, if not the alert's name


def _page(name: str, expression: str, summary: Text, section: str = "", **labels: str) -> Alert:
    return Alert(name, expression, summary, "critical", "datasystem", labels=labels, section=section)


def _over(p99: str, threshold: str) -> str:
    return f"{p99}\n> on (op) group_left () {series(threshold)}\n{_JUDGED}"


def _phase(phase: phases.Phase) -> Alert:
    return _page(
        "KvwatchPhaseSlow",
        _over(f'kvwatch:phase_duration_seconds:p99_5m{{phase="{phase.name}"}}', phase.name),
        Text(
            f"{_WHERE}: P99 of {phase.name} is {_TIME} ({phase.meaning.en}). Look at: {phase.check.en}.",
            f"{_WHERE}：{phase.name} 的 P99 为 {_TIME}（{phase.meaning.zh}）。请检查：{phase.check.zh}。",
        ),
        section=phase.name,
        phase=phase.name,
        **({"hop": phase.hop} if phase.hop else {}),
    )


def _hop(hop: str) -> Alert:
    return _page(
        "KvwatchHopSlow",
        _over(f'kvwatch:hop_duration_seconds:p99_5m{{hop="{hop}"}}', f"{hop}_hop"),
        Text(f"{_WHERE}: P99 of the whole {hop} hop is {_TIME}.", f"{_WHERE}：整个 {hop} 环节的 P99 为 {_TIME}。"),
        hop=hop,
    )


def _served(work: str) -> Alert:
    return _page(
        "KvwatchServedWorkSlow",
        f'kvwatch:served_duration_seconds:p99_5m{{work="{work}"}} > {scalar(f"served_{work}")}\n'
        f"and on (job) kvwatch:busiest_node_requests:increase5m >= {scalar('min_requests')}\n{_NOT_HELD_OFF}",
        Text(
            f"{_NODE}: P99 of its {work} work for other nodes is about {_TIME}.",
            f"{_NODE}：为其他节点执行的 {work} 工作，P99 约为 {_TIME}。",
        ),
        work=work,
    )


_DOMINANT_PEER = (
    f"(kvwatch:peer_slow_seconds:share5m > {scalar('peer_share')}"
    f" and kvwatch:peer_witnesses:count >= {scalar('peer_witnesses')})"
)
_CULPRIT = "{{ if $labels.culprit }}%s{{ else }}%s{{ end }}"

_DATASYSTEM = [
    _page(
        "KvwatchPeerDominatesSlowTime",
        f"max by (job, peer) ({named(_DOMINANT_PEER, 'peer')})",
        Text(
            f"{{{{ $labels.peer }}}} is a suspect in {_SHARE} of all slow time, and several other nodes agree.",
            f"{_SHARE} 的慢请求耗时与 {{{{ $labels.peer }}}} 有关，且多个其他节点的观测一致。",
        ),
    ),
    _page(
        "KvwatchRequestsSlow",
        _over("kvwatch:request_duration_seconds:p99_5m", "request"),
        Text(f"{_WHERE}: P99 of requests is {_TIME}.", f"{_WHERE}：请求的 P99 为 {_TIME}。"),
    ),
    _page(
        "KvwatchRequestsFailing",
        f"kvwatch:errors:ratio5m > {scalar('error_ratio')}\n{_JUDGED}",
        Text(f"{_WHERE}: {_SHARE} of requests fail.", f"{_WHERE}：{_SHARE} 的请求失败。"),
    ),
    *map(_phase, JUDGED_PHASES),
    *map(_hop, phases.HOPS),
    *map(_served, phases.SERVED_WORK),
    Alert(
        "KvwatchHiddenTrouble",
        f"kvwatch:hidden_trouble:ratio5m > {scalar('hidden_trouble_ratio')}\n{_JUDGED}",
        Text(
            f"{_WHERE}: {_SHARE} of requests met {{{{ $labels.tag }}}}, whatever their status.",
            f"{_WHERE}：{_SHARE} 的请求出现 {{{{ $labels.tag }}}}（与最终状态无关）。",
        ),
        about="datasystem",
    ),
    # The detector has its own minimum of samples, and many incidents are over within a minute.
    Alert(
        "KvwatchIncidentOpen",
        f"group by (job, phase, culprit) ({named('kvwatch:incidents_open', 'culprit')})",
        Text(
            "An incident is open in {{ $labels.phase }}; "
            + _CULPRIT % ("the culprit is {{ $labels.culprit }}.", "nobody is named."),
            "{{ $labels.phase }} 阶段有未结束的事件；"
            + _CULPRIT % ("责任节点为 {{ $labels.culprit }}。", "未能确定责任节点。"),
        ),
        about="datasystem",
        lasts="0s",
    ),
]


def _recent(selector: str, labels: str = "") -> str:
    return f"sum by (job, instance{labels}) (increase({selector}[{WINDOW}]))"


_NOT_UNDERSTOOD = _recent("kvwatch_records_not_understood_total", ", reason")
_CHANGED = _recent('kvwatch_records_not_understood_total{reason="changed"}', ", reason")
_MONITOR_RECORDS = _recent('kvwatch_records_total{log=~".*_access|resource"}')
_INFO_RECORDS = _recent('kvwatch_records_total{log=~".*_info"}')

_KVWATCH = [
    Alert(
        "KvwatchDown",
        f"up{{{_JOBS}}} == 0",
        Text(f"kvwatch on {_NODE} does not answer.", f"{_NODE} 上的 kvwatch 无响应。"),
    ),
    Alert(
        "KvwatchAbsent",
        f"absent(up{{{_JOBS}}} == 1)",
        Text("No kvwatch is being scraped, so no other alert can fire.", "没有可抓取的 kvwatch，其他告警均不会触发。"),
        severity="critical",
    ),
    # Catching up excuses a lag only while the backlog shrinks.
    Alert(
        "KvwatchLagging",
        f"max by (job, instance) (kvwatch_stream_lag_seconds) > {scalar('lag_seconds')}\n"
        f"unless (kvwatch:held_off and sum by (job, instance) (deriv(kvwatch_stream_lag_bytes[{WINDOW}])) < 0)",
        Text(
            f"kvwatch on {_NODE} has not reached the end of a log for {_TIME}.",
            f"{_NODE} 上的 kvwatch 已有 {_TIME} 未读到日志末尾。",
        ),
        lasts="10m",
    ),
    Alert(
        "KvwatchAlertsHeldOff",
        "kvwatch:held_off",
        Text(
            f"kvwatch on {_NODE} has been catching up for an hour, and the node's alerts are held off.",
            f"{_NODE} 上的 kvwatch 追读旧日志已达一小时，该节点的告警一直处于暂停状态。",
        ),
        lasts="1h",
    ),
    Alert(
        "KvwatchDropping",
        f"{_recent('kvwatch_dropped_total', ', reason')} >= {scalar('min_events')}\n{_NOT_HELD_OFF}",
        Text(
            f"kvwatch on {_NODE} gave up detail {_COUNT} times in {WINDOW}: {_REASON}.",
            f"{_NODE} 上的 kvwatch 在 {WINDOW} 内丢弃细节 {_COUNT} 次：{_REASON}。",
        ),
    ),
    Alert(
        "KvwatchLogsLost",
        f"{_recent('kvwatch_gaps_total')} > 0",
        Text(
            f"Log files on {_NODE} were removed before kvwatch had read them; counts fall short.",
            f"{_NODE} 上有日志文件在读完之前被删除，计数会偏少。",
        ),
        lasts="0s",
    ),
    Alert(
        "KvwatchNoLogs",
        f"time() - kvwatch_last_record_timestamp_seconds > {scalar('silence_seconds')}\n{_NOT_HELD_OFF}",
        Text(f"kvwatch on {_NODE} reads no logs.", f"{_NODE} 上的 kvwatch 读不到日志。"),
    ),
    Alert(
        "KvwatchNoAccessLogs",
        f"{_INFO_RECORDS} >= {scalar('min_requests')}\nunless {_MONITOR_RECORDS} > 0\n{_NOT_HELD_OFF}",
        Text(
            f"kvwatch on {_NODE} reads INFO logs but no access logs, so it counts no requests.",
            f"{_NODE} 上的 kvwatch 只读到 INFO 日志而没有 access 日志，因此统计不到请求。",
        ),
    ),
    Alert(
        "KvwatchLogsUnreadable",
        'kvwatch_files{state="unreadable"} > 0',
        Text(f"kvwatch on {_NODE} cannot read {_COUNT} files.", f"{_NODE} 上的 kvwatch 无法读取 {_COUNT} 个文件。"),
    ),
    # Timing lines are rare beside the rest, so a changed one counts at any ratio.
    Alert(
        "KvwatchLogsNotUnderstood",
        f"(\n  {_NOT_UNDERSTOOD}\n  > on (job, instance) group_left ()\n"
        f"  ({scalar('not_understood_ratio')} * {_recent('kvwatch_records_total')})\n  or {_CHANGED}\n"
        f") >= {scalar('min_events')}\n{_NOT_HELD_OFF}",
        Text(
            f"kvwatch on {_NODE} did not understand {_COUNT} records in {WINDOW}: {_REASON}.",
            f"{_NODE} 上的 kvwatch 在 {WINDOW} 内有 {_COUNT} 条记录无法解析：{_REASON}。",
        ),
    ),
    Alert(
        "KvwatchOutputDown",
        "kvwatch_output_up == 0",
        Text(
            f"kvwatch on {_NODE} cannot write its {{{{ $labels.output }}}}.",
            f"{_NODE} 上的 kvwatch 无法写入 {{{{ $labels.output }}}}。",
        ),
    ),
]

_CLUSTER = [
    Alert(
        "KvwatchNatsDisconnected",
        "kvwatch_nats_connected == 0",
        Text(f"kvwatch on {_NODE} cannot use its NATS stream.", f"{_NODE} 上的 kvwatch 无法使用 NATS 流。"),
    ),
    Alert(
        "KvwatchNatsDropping",
        f"{_recent('kvwatch_nats_dropped_total', ', reason')} >= {scalar('min_events')}\n{_NOT_HELD_OFF}",
        Text(
            f"kvwatch on {_NODE} left out what it should ship {_COUNT} times in {WINDOW}: {_REASON}.",
            f"{_NODE} 上的 kvwatch 在 {WINDOW} 内有 {_COUNT} 次未能发送数据：{_REASON}。",
        ),
    ),
    Alert(
        "KvwatchPartitionSilent",
        'max by (job) (kvwatch_cluster_partitions{state="silent"}) > 0',
        Text(
            f"Partitions without a joiner: {_COUNT}. Their traces are not being joined.",
            f"{_COUNT} 个分区没有 joiner，其中的 trace 未被合并。",
        ),
    ),
]

ALERTS = _DATASYSTEM + _KVWATCH + _CLUSTER
