"""The alerts. Verdicts name who is at fault, and come at once. Symptoms say who suffers, and wait a few minutes."""

from dataclasses import dataclass, field

from deploy.generate.grafana import GRAFANA_URL
from deploy.generate.promql import named
from deploy.generate.records import NOT_HELD_OFF, OP, WINDOW, increase
from deploy.generate.thresholds import JUDGED_PHASES, scalar
from kvwatch.base.text import Text
from kvwatch.diagnose import phases

_JOBS = 'job=~".*kvwatch.*"'

_NODE = "{{ $labels.instance }}"
_WHERE = _NODE + " {{ $labels.side }} {{ $labels.op }}"
_TIME = "{{ $value | humanizeDuration }}"
_SHARE = "{{ $value | humanizePercentage }}"
_COUNT = '{{ $value | printf "%.0f" }}'
_REASON = "{{ $labels.reason }}"
_OVERVIEW = f"{GRAFANA_URL}/d/kvwatch-overview?var-job={{{{ $labels.job | urlquery }}}}"


@dataclass(frozen=True)
class Alert:
    """One alerting rule. A `critical` alert pages somebody, and a `warning` is a notice that wakes nobody."""

    name: str
    expression: str
    summary: Text
    severity: str = "warning"
    about: str = "kvwatch"
    lasts: str = "5m"
    labels: dict[str, str] = field(default_factory=dict)
    section: str = ""  # of the runbooks, if not the alert's name
    notes: dict[str, str] = field(default_factory=dict)  # annotations beside the summaries and the runbook


# A joiner that starts again exports nothing for a while. Without this, its verdicts would end and page again.
_HELD_FOR = "2m"
_RECENT_VERDICT = "kvwatch:recent_verdict:lasted_seconds"
_BURNING = "last_over_time(kvwatch:slo_missed:over_limit[1h]) > 0"
_ROLLOUT = f"last_over_time(kvwatch_rollout_worker[{_HELD_FOR}])"
_CAUSES = {
    "gone": Text("it has ended or hangs", "进程已退出或卡死"),
    "stopped": Text("it was stopped in good order", "已被正常停止"),
    "stalled": Text("its process was not running", "进程曾暂停运行"),
    "network": Text("the network is slow or loses packets", "网络缓慢或丢包"),
    "overloaded": Text("it has more work than it can do", "负载过高"),
    "memory": Text("its shared memory is full", "共享内存已满"),
    "unknown": Text("the logs do not show why", "日志未显示原因"),
}


def _standing(metric: str, kind: str) -> str:
    """Several processes can export the same verdict."""
    held = f'last_over_time(kvwatch_verdict_{metric}{{kind="{kind}"}}[{_HELD_FOR}])'
    return f"max by (job, party, culprit, end_a, end_b) ({held})"


def _from_info(kind: str, shown: str) -> str:
    """Template text in which `.` is the verdict's `kvwatch_verdict_info`.

    A process that answers now is preferred, then a joiner, and then the first by name: topk would take any.
    """
    info = f'kvwatch_verdict_info{{job=%[1]q, kind="{kind}", party=%[2]q}}'
    ranked = f"({info} + 2 or last_over_time({info}[{_HELD_FOR}]))"
    best = f"printf `{ranked} == scalar(max{ranked})` $labels.job $labels.party | query"
    first = '. | sortByLabel "key" | sortByLabel "instance" | first'
    return f"{{{{ with {best} }}}}{{{{ with {first} }}}}{shown}{{{{ end }}}}{{{{ end }}}}"


def _of_job(expression: str, shown: str) -> str:
    """Template text for the value of an expression in which `%[1]q` is the alert's job. Nothing if it has none."""
    return f"{{{{ with printf `{expression}` $labels.job | query }}}}{shown}{{{{ end }}}}"


def _in_rollout(state: str, of_job: str = ", job=%[1]q") -> str:
    held = f'last_over_time(kvwatch_rollout_worker{{state="{state}"{of_job}}}[{_HELD_FOR}])'
    return f"count by (job) (group by (job, pod) ({held}))"


def _rollout_failures(of_job: str = ", job=%[1]q") -> str:
    """Without a joiner, each daemon tells of its own node."""
    cluster, nodes = (
        f'last_over_time(kvwatch_rollout_failed_requests{{scope="{scope}"{of_job}}}[{_HELD_FOR}])'
        for scope in ("cluster", "node")
    )
    return f"(max by (job) ({cluster}) or sum by (job) ({nodes}))"


_VALUE = '{{ . | first | value | printf "%.0f" }}'
_DURING_ROLLOUT = Text(
    _of_job(_in_rollout("stopped"), f" A rollout is under way. Workers stopped in it so far: {_VALUE}."),
    _of_job(_in_rollout("stopped"), f"滚动重启正在进行，已停止 {_VALUE} 个 worker。"),
)


def _rollout() -> Alert:
    """One restart is news only if requests fail."""
    stopped, failed = _in_rollout("stopped", ""), _of_job(_rollout_failures(), _VALUE)
    serving = _of_job(f"{_in_rollout('serving')} or vector(0)", _VALUE)
    workers = f"count(group by (address) (last_over_time(kvwatch_worker_info{{job=%[1]q}}[{_HELD_FOR}])))"
    pod = _of_job('kvwatch_rollout_worker{state="stopped", job=%[1]q}', '{{ . | first | label "pod" }}')
    either = "{{ if gt $value 1.0 }}%s{{ else }}%s{{ end }}"
    summary = Text(
        either
        % ("A rolling restart is under way.", f"{pod} was stopped in good order. More workers may follow.")
        + f" Workers stopped so far: {_COUNT}{_of_job(workers, f' of {_VALUE}')}. Serving again: {serving}."
        f" Requests that have failed since it began: {failed}.",
        either
        % ("滚动重启正在进行。", f"{pod} 已被正常停止，可能还会有其他 worker。")
        + f"已停止 {_COUNT} 个 worker{_of_job(workers, f'（共 {_VALUE} 个）')}，{serving} 个已恢复服务。"
        f"开始以来有 {failed} 个请求失败。",
    )
    expression = f"{stopped} > 1\nor {stopped} and {_rollout_failures('')} > 0"
    notes = {"cause": "stopped", "dashboard_url": _OVERVIEW}
    return Alert("KvwatchRollout", expression, summary, about="datasystem", lasts="0s", notes=notes)


def _verdict(name: str, kind: str, severity: str, finding: Text, condition: str = "") -> Alert:
    """`party` is a worker's address, or the two addresses of a link. The other labels give their pods."""
    cause, since, instance, key = (f'{{{{ label "{each}" . }}}}' for each in ("cause", "since", "instance", "key"))
    if_cause = '{{ if eq (label "cause" .) "%s" }}%s{{ end }}'
    in_english = "".join(if_cause % (each, f" ({text.en})") for each, text in _CAUSES.items())
    in_chinese = "".join(if_cause % (each, f"（{text.zh}）") for each, text in _CAUSES.items())
    summary = Text(
        f"{finding.en}{_from_info(kind, f' since {since}. Cause: {cause}{in_english}')}. "
        f"It has delayed {_COUNT} slow or failed requests.{_DURING_ROLLOUT.en}",
        f"{finding.zh}{_from_info(kind, f'，始于 {since}。原因：{cause}{in_chinese}')}。"
        f"已有 {_COUNT} 个慢请求或失败请求受其影响。{_DURING_ROLLOUT.zh}",
    )
    # An `instance` that is a node's name has no port.
    port = '{{ if not (match ":[0-9]+$" (label "instance" .)) }}:9788{{ end }}'
    notes = {
        "cause": _from_info(kind, cause),
        "dashboard_url": _OVERVIEW,
        "incident_url": _from_info(kind, f"http://{instance}{port}/incidents/{key}"),
    }
    return Alert(name, _standing("requests", kind) + condition, summary, severity, "datasystem", "0s", notes=notes)


def _page_and_notice(name: str, kind: str, finding: Text) -> list[Alert]:
    lasted = f"{_standing('lasted_seconds', kind)}\n  >= {scalar('page_after_seconds')}"
    grave = f"\nand (\n  {lasted}\n  or {_standing('requests', kind)} and on (job) {_BURNING}\n)"
    return [_verdict(name, kind, "critical", finding, grave), _verdict(name, kind, "warning", finding)]


def _muting(mutes: str, verdicts: str) -> Alert:
    """Symptoms outlast their verdict, and a gone worker outlasts its symptoms. So a verdict cannot mute them itself."""
    summary = Text(
        "A recent verdict explains the symptoms. This alert only mutes them; send it to nobody.",
        "近期的结论已能解释各项症状。此告警仅用于抑制症状告警，无需通知任何人。",
    )
    expression = f"group by (job) ({verdicts})"
    return Alert("KvwatchRecentVerdict", expression, summary, "none", lasts="0s", labels={"mutes": mutes})


_CULPRIT, _ONE_END, _OTHER_END = "{{ $labels.culprit }}", "{{ $labels.end_a }}", "{{ $labels.end_b }}"
VERDICTS = [
    _verdict("KvwatchWorkerGone", "gone", "critical", Text(f"{_CULPRIT} has been gone", f"{_CULPRIT} 已失联")),
    *_page_and_notice("KvwatchNodeAtFault", "node", Text(f"{_CULPRIT} has been at fault", f"{_CULPRIT} 是责任节点")),
    *_page_and_notice(
        "KvwatchLinkAtFault",
        "link",
        Text(
            f"The link between {_ONE_END} and {_OTHER_END} has been at fault",
            f"{_ONE_END} 与 {_OTHER_END} 之间的链路有故障",
        ),
    ),
    _rollout(),
    _muting("notices", f"{_RECENT_VERDICT} or {_ROLLOUT}"),
    _muting("pages", f'{_RECENT_VERDICT}{{kind="gone"}} or {_RECENT_VERDICT} >= {scalar("page_after_seconds")}'),
]


def _last_known(over_limit: str) -> str:
    """Silence is no sign of recovery, so an alert stays if the traffic dries up.

    That does not hold after a verdict or a rollout: the alert was muted, and would then come as news.
    """
    return (
        f"{over_limit} > 0\nor last_over_time({over_limit}[1h]) > 0\n  unless on ({OP}) kvwatch:judged\n"
        f"  unless on (job) last_over_time({_RECENT_VERDICT}[1h])\n"
        "  unless on (job) last_over_time(kvwatch_rollout_worker[1h])"
    )


def _symptom(name: str, expression: str, summary: Text, section: str = "", **labels: str) -> Alert:
    return Alert(name, expression, summary, about="datasystem", lasts="2m", labels=labels, section=section)


def _phase(phase: phases.Phase) -> Alert:
    return _symptom(
        "KvwatchPhaseSlow",
        _last_known(f'kvwatch:phase_duration_seconds:over_limit{{phase="{phase.name}"}}'),
        Text(
            f"{_WHERE}: P99 of {phase.name} is {_TIME} ({phase.meaning.en}). Look at: {phase.check.en}.",
            f"{_WHERE}：{phase.name} 的 P99 为 {_TIME}（{phase.meaning.zh}）。请检查：{phase.check.zh}。",
        ),
        section=phase.name,
        phase=phase.name,
        **({"hop": phase.hop} if phase.hop in phases.HOPS else {}),
    )


def _served(work: str) -> Alert:
    return _symptom(
        "KvwatchServedWorkSlow",
        f'kvwatch:served_duration_seconds:p99_5m{{work="{work}"}} > {scalar(f"served_{work}")}\n'
        f"and on (job) kvwatch:busiest_node_requests:increase5m >= {scalar('min_requests')}\n{NOT_HELD_OFF}",
        Text(
            f"{_NODE}: P99 of its {work} work for other nodes is about {_TIME}.",
            f"{_NODE}：为其他节点执行的 {work} 工作，P99 约为 {_TIME}。",
        ),
        work=work,
    )


_IF_NAMED = "{{ if $labels.culprit }}%s{{ else }}%s{{ end }}"
_OBJECTIVE = "{{ $labels.slo }}"

SYMPTOMS = [
    Alert(
        "KvwatchBudgetBurn",
        _BURNING,
        Text(
            f"{_SHARE} of requests miss the objective {_OBJECTIVE} on the {{{{ $labels.side }}}} side. "
            f"That is far more than it allows.{_DURING_ROLLOUT.en}",
            f"{{{{ $labels.side }}}} 侧有 {_SHARE} 的请求未达到目标 {_OBJECTIVE}，远超其允许的比例。"
            + _DURING_ROLLOUT.zh,
        ),
        "critical",
        "datasystem",
        lasts="2m",
        notes={"dashboard_url": _OVERVIEW},
    ),
    Alert(
        "KvwatchRequestsFailing",
        f"({_last_known('kvwatch:errors:over_limit')})\nunless on (job) {_ROLLOUT}",
        Text(f"{_WHERE}: {_SHARE} of requests fail.", f"{_WHERE}：{_SHARE} 的请求失败。"),
        "critical",
        "datasystem",
        notes={"dashboard_url": _OVERVIEW},
    ),
    _symptom(
        "KvwatchRequestsSlow",
        _last_known("kvwatch:request_duration_seconds:over_limit"),
        Text(f"{_WHERE}: P99 of requests is {_TIME}.", f"{_WHERE}：请求的 P99 为 {_TIME}。"),
    ),
    *map(_phase, JUDGED_PHASES),
    _symptom(
        "KvwatchHopSlow",
        _last_known("kvwatch:hop_duration_seconds:over_limit"),
        Text(
            f"{_WHERE}: P99 of the whole {{{{ $labels.hop }}}} hop is {_TIME}.",
            f"{_WHERE}：整个 {{{{ $labels.hop }}}} 环节的 P99 为 {_TIME}。",
        ),
    ),
    *map(_served, phases.SERVED_WORK),
    _symptom(
        "KvwatchHiddenTrouble",
        f"kvwatch:hidden_trouble:ratio5m > {scalar('hidden_trouble_ratio')}\n"
        "and on (job, instance, side, op) kvwatch:judged",
        Text(
            f"{_WHERE}: {_SHARE} of requests needed a retry or a fallback ({{{{ $labels.tag }}}}).",
            f"{_WHERE}：{_SHARE} 的请求经历了重试或降级（{{{{ $labels.tag }}}}）。",
        ),
    ),
    # The judge has its own minimum of samples, and many incidents are over within a minute.
    # The incident of a gone worker stays open for as long as its own alert, and adds nothing to that.
    Alert(
        "KvwatchIncidentOpen",
        f"group by (job, phase, culprit) ({named('kvwatch:incidents_open', 'culprit')})\n"
        f"unless on (job, culprit) {_standing('requests', 'gone')}",
        Text(
            "An incident is open in {{ $labels.phase }}; "
            + _IF_NAMED % ("the culprit is {{ $labels.culprit }}.", "no suspect is named."),
            "{{ $labels.phase }} 阶段有未结束的事件；"
            + _IF_NAMED % ("责任节点为 {{ $labels.culprit }}。", "未能确定责任节点。"),
        ),
        about="datasystem",
        lasts="0s",
    ),
]


_NOT_UNDERSTOOD = increase('kvwatch_records_not_understood_total{reason!="changed"}', "reason")
_CHANGED = 'kvwatch_records_not_understood_total{reason="changed"}'
_OVERRIDE = "kvwatch:threshold:override"
_MONITOR_RECORDS = increase('kvwatch_records_total{log=~".*_access|resource"}')
_INFO_RECORDS = increase('kvwatch_records_total{log=~".*_info"}')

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
            f"kvwatch on {_NODE} has been reading old logs for an hour. The node's alerts are off until it is done.",
            f"{_NODE} 上的 kvwatch 追读旧日志已达一小时，该节点的告警一直处于暂停状态。",
        ),
        lasts="1h",
    ),
    Alert(
        "KvwatchDropping",
        f"{increase('kvwatch_dropped_total', 'reason')} >= {scalar('min_events')}\n{NOT_HELD_OFF}",
        Text(
            f"kvwatch on {_NODE} dropped detail {_COUNT} times in {WINDOW} to stay within a limit: {_REASON}.",
            f"{_NODE} 上的 kvwatch 在 {WINDOW} 内丢弃细节 {_COUNT} 次：{_REASON}。",
        ),
    ),
    Alert(
        "KvwatchLogsLost",
        f"{increase('kvwatch_gaps_total')} > 0",
        Text(
            f"Log files on {_NODE} were removed before kvwatch had read them; counts fall short.",
            f"{_NODE} 上有日志文件在读完之前被删除，计数会偏少。",
        ),
        lasts="0s",
    ),
    Alert(
        "KvwatchNoLogs",
        f"time() - kvwatch_last_record_timestamp_seconds > {scalar('silence_seconds')}\n{NOT_HELD_OFF}",
        Text(f"kvwatch on {_NODE} reads no logs.", f"{_NODE} 上的 kvwatch 读不到日志。"),
    ),
    Alert(
        "KvwatchNoAccessLogs",
        f"{_INFO_RECORDS} >= {scalar('min_requests')}\nunless {_MONITOR_RECORDS} > 0\n{NOT_HELD_OFF}",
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
    Alert(
        "KvwatchLogsUnsupported",
        'kvwatch_files{state="unsupported"} > 0',
        Text(
            f"kvwatch on {_NODE} does not follow {_COUNT} files, because they are in a container runtime's format.",
            f"{_NODE} 上有 {_COUNT} 个日志文件为容器运行时格式，kvwatch 不会跟踪它们。",
        ),
    ),
    # Timing lines are rare beside the rest, so a few count. An upgrade changes them on every node at once.
    Alert(
        "KvwatchLogsChanged",
        f"sum by (job) (increase({_CHANGED}[1h])) >= {scalar('changed_lines')}",
        Text(
            f"{_COUNT} timing lines in the last hour have a wording that kvwatch does not know. "
            "Their time is not split into phases. Run `kvwatch check` on the logs to see them.",
            f"最近一小时有 {_COUNT} 条耗时日志的措辞 kvwatch 无法识别，其耗时未能细分。"
            "请对日志运行 `kvwatch check` 查看。",
        ),
    ),
    Alert(
        "KvwatchUnknownOverride",
        f'{_OVERRIDE}{{op=""}} unless on (name) kvwatch:threshold\n'
        f'or {_OVERRIDE}{{op!=""}} unless on (name, op) kvwatch:threshold',
        Text(
            "An override has no effect: there is no threshold {{ $labels.name }}"
            "{{ with $labels.op }} for {{ . }}{{ end }}.",
            "有一条阈值覆盖未生效：{{ with $labels.op }}{{ . }} {{ end }}不存在名为 {{ $labels.name }} 的阈值。",
        ),
        lasts="2m",
    ),
    Alert(
        "KvwatchLogsNotUnderstood",
        f"{_NOT_UNDERSTOOD} >= {scalar('min_events')}\n> on (job, instance) group_left ()\n"
        f"({scalar('not_understood_ratio')} * {increase('kvwatch_records_total')})\n{NOT_HELD_OFF}",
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

# In a large cluster, agents ship only a share of their slow requests by design.
_NATS_DROPPED = increase('kvwatch_nats_dropped_total{reason!="cluster_share"}', "reason")

_CLUSTER = [
    Alert(
        "KvwatchNobodyCanBeNamed",
        "count by (job) (count by (job, address) (kvwatch_worker_info)) >= 2\n"
        "unless on (job) kvwatch_judged_workers >= 2",
        Text(
            f"No joiner compares the {_COUNT} workers, so no node or link can be named as at fault.",
            f"没有 joiner 在比较这 {_COUNT} 个 worker，因此无法确定责任节点或链路。",
        ),
    ),
    Alert(
        "KvwatchNatsDisconnected",
        "kvwatch_nats_connected == 0",
        Text(f"kvwatch on {_NODE} cannot use its NATS stream.", f"{_NODE} 上的 kvwatch 无法使用 NATS 流。"),
    ),
    Alert(
        "KvwatchNatsDropping",
        f"{_NATS_DROPPED} >= {scalar('min_events')}\n{NOT_HELD_OFF}",
        Text(
            f"kvwatch on {_NODE} could not send data to the joiners {_COUNT} times in {WINDOW}: {_REASON}.",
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

HEALTH = _KVWATCH + _CLUSTER
ALERTS = VERDICTS + SYMPTOMS + HEALTH
