"""An incident in words, in English or Simplified Chinese. The summary names no party that the verdict does not."""

from typing import TYPE_CHECKING, Final

from kvwatch.base.stamps import format_stamp
from kvwatch.base.text import Text
from kvwatch.diagnose.phases import PHASE_BY_NAME
from kvwatch.incidents import resource_changes, symptoms
from kvwatch.incidents.resource_changes import ResourceChange
from kvwatch.incidents.verdict import Basis
from kvwatch.logs.operations import status_name

if TYPE_CHECKING:
    from kvwatch.incidents.incident import Incident, IncidentFinding

SMALL_SAMPLE: Final = 10

_NOBODY: Final = Text(
    "{requests}, most often in {phase}; nobody is named, as ", "{requests}，最常见的阶段是 {phase}；不指认任何节点："
)
_VERDICTS: Final = {
    Basis.NODE: Text(
        "{share} % of {requests} waited on {culprit}{role}", "{requests}中有 {share}% 在等待 {culprit}{role}"
    ),
    Basis.LINK: Text(
        "{share} % of {requests} waited between {one} and {other}; either end or the link may be at fault",
        "{requests}中有 {share}% 耗在 {one} 与 {other} 之间，问题可能在任一端或链路",
    ),
    Basis.TRANSPORT: Text(
        "transfers to {culprit} failed from {senders} senders, and {suspected} of {requests} waited on it",
        "{senders} 个发送方到 {culprit} 的传输失败，{requests}中有 {suspected} 个在等待它",
    ),
}
_WHY_NOBODY: Final = {
    Basis.ALIKE: Text("no node stands out from the others", "各节点表现相近，没有哪个突出"),
    Basis.THIN: Text("the evidence is too thin to tell the nodes apart", "样本太少，无法区分各节点"),
    Basis.NO_WITNESS: Text(
        "these logs show too little healthy traffic elsewhere to compare with",
        "这些日志中其他节点的正常流量太少，无从对比",
    ),
    Basis.UNATTRIBUTED: Text("their lines point at no node", "日志没有指向任何节点"),
}
_SLOW: Final = Text("{count} slow requests", "{count} 个慢请求")
_OVER: Final = Text("{count} requests over {over_ms} ms", "{count} 个超过 {over_ms} ms 的请求")
_FAILED: Final = Text("{count} failed requests", "{count} 个失败请求")
_SLOW_OR_FAILED: Final = Text("{count} slow or failed requests", "{count} 个慢或失败的请求")
_OVER_OR_FAILED: Final = Text(
    "{count} requests failed or over {over_ms} ms", "{count} 个失败或超过 {over_ms} ms 的请求"
)
_ROLES: Final = {
    "client": Text(", mostly as client", "（主要作为客户端）"),
    "entry": Text(", mostly as entry worker", "（主要作为入口 worker）"),
    "master": Text(", mostly as master", "（主要作为 master）"),
    "data": Text(", mostly as data worker", "（主要作为数据 worker）"),
    None: Text(", in several roles", "（涉及多种角色）"),
}
_SMALL: Final = Text(" (a small sample)", "（样本很小）")
_CLIENTS: Final = Text("; {count} client{s} affected", "；影响 {count} 个客户端")
_TIMES: Final = Text("{start}-{end}: ", "{start}-{end}：")

_COUNTS: Final = Text(
    "{slow} of {requests} requests, where the baseline gives {usual}.",
    "{requests} 个请求中有 {slow} 个，按基线应为 {usual} 个。",
)
_LEAD: Final = Text(
    " {suspected} suspect {party}; of the other {rest}, at most {runner_up} suspect any one node.",
    "其中 {suspected} 个指向 {party}；其余 {rest} 个中，指向同一节点的最多 {runner_up} 个。",
)
_ALL: Final = Text(" All suspect {party}.", "全部指向 {party}。")
_SPREAD: Final = Text(" At most {runner_up} suspect any one node.", "指向同一节点的最多 {runner_up} 个。")
_PHASE: Final = Text(
    "The most common phase is {phase}: {meaning}. Look at: {check}.",
    "最常见的阶段是 {phase}：{meaning}。排查方向：{check}。",
)
_MORE_LOGS: Final = Text(
    "One node cannot tell its own trouble from its peers': the other nodes' logs of this time may settle it.",
    "单个节点无法区分是自身还是对端的问题：加入其他节点同一时段的日志或可得出结论。",
)
_FINDINGS: Final = {
    "status": Text(
        "{count} failed with status {status} ({status_name}).", "{count} 个请求以状态码 {status}（{status_name}）失败。"
    ),
    "deadline": Text(
        "{count} piled up at a deadline of {deadline_ms} ms.", "{count} 个请求堆积在 {deadline_ms} ms 的截止时间处。"
    ),
    symptoms.RESCUED_BY_RETRY: Text("{count} got an answer only after a retry.", "{count} 个请求经重试才得到应答。"),
    symptoms.RESCUED_BY_TCP: Text(
        "{count} succeeded only by falling back to TCP.", "{count} 个请求回退到 TCP 后才成功。"
    ),
    symptoms.FALLBACK_REFUSED: Text(
        "{count} could not fall back to TCP, which refused the value.", "{count} 个请求回退到 TCP 被拒绝。"
    ),
    symptoms.NEW_CONNECTIONS: Text("{count} had to set up a new connection.", "{count} 个请求需要新建连接。"),
    symptoms.RETRY_STORM: Text(
        "{count} went into a retry storm, of {storm} or more attempts.",
        "{count} 个请求陷入重试风暴（{storm} 次以上）。",
    ),
}
_FIGURES: Final = {
    resource_changes.MEMORY: Text("shared memory in use reached {during}", "共享内存使用率达到 {during}"),
    resource_changes.POOL_WAITING: Text(
        "tasks waiting for the {pool} pool reached {during}", "{pool} 线程池的等待任务数达到 {during}"
    ),
    resource_changes.POOL_BUSY: Text("use of the {pool} pool reached {during}", "{pool} 线程池使用率达到 {during}"),
    resource_changes.MISSES: Text("the share of keys not found reached {during}", "未命中率达到 {during}"),
}
_RESOURCE_CHANGE: Final = Text("resource.log of {pod}: {figure}{before}.", "{pod} 的 resource.log：{figure}{before}。")
_BEFORE: Final = Text(", from {before}", "，此前为 {before}")


def summary(incident: "Incident", lang: str) -> str:
    requests = _kind(incident).say(lang, count=f"{incident.slow_requests:,}", over_ms=(incident.over_us or 0) // 1000)
    if incident.basis in _WHY_NOBODY:
        verdict = _NOBODY.say(lang, requests=requests, phase=incident.phase) + _WHY_NOBODY[incident.basis].say(lang)
    else:
        verdict = _VERDICTS[incident.basis].say(
            lang,
            requests=requests,
            share=100 * incident.suspected_requests // max(1, incident.slow_requests),
            suspected=f"{incident.suspected_requests:,}",
            culprit=incident.culprit,
            one=incident.suspects[0],
            other=incident.suspects[-1],
            role=_ROLES.get(incident.role, _ROLES[None]).say(lang),
            senders=incident.senders,
        )
        if incident.suspected_requests < SMALL_SAMPLE:
            verdict += _SMALL.say(lang)
    clients = (
        _CLIENTS.say(lang, count=incident.clients, s="" if incident.clients == 1 else "s") if incident.clients else ""
    )
    start, end = (format_stamp(at_us)[11:19] for at_us in (incident.start_us, incident.end_us))
    return _TIMES.say(lang, start=start, end=end) + verdict + clients


def details(incident: "Incident", lang: str) -> list[str]:
    said = [_counts(incident, lang)]
    phase = PHASE_BY_NAME.get(incident.phase)
    if phase is not None:
        said.append(_PHASE.say(lang, phase=phase.name, meaning=phase.meaning.say(lang), check=phase.check.say(lang)))
    if incident.basis is Basis.NO_WITNESS:
        said.append(_MORE_LOGS.say(lang))
    said += [_finding(finding, lang) for finding in incident.findings if finding.kind in _FINDINGS]
    return said + [_resource_change(change, lang) for change in incident.resources if change.figure in _FIGURES]


def _kind(incident: "Incident") -> Text:
    if incident.failed_requests == incident.slow_requests:
        return _FAILED
    if incident.over_us:
        return _OVER_OR_FAILED if incident.failed_requests else _OVER
    return _SLOW_OR_FAILED if incident.failed_requests else _SLOW


def _counts(incident: "Incident", lang: str) -> str:
    rest = incident.slow_requests - incident.suspected_requests
    counts = {
        "slow": incident.slow_requests,
        "requests": incident.requests,
        "usual": incident.usual_requests,
        "suspected": incident.suspected_requests,
        "rest": rest,
        "runner_up": incident.runner_up_requests,
    }
    values = {name: f"{count:,}" for name, count in counts.items()} | {"party": " / ".join(incident.suspects)}
    comparison = _SPREAD if not incident.suspects else _LEAD if rest else _ALL
    return _COUNTS.say(lang, **values) + comparison.say(lang, **values)


def _finding(finding: "IncidentFinding", lang: str) -> str:
    return _FINDINGS[finding.kind].say(
        lang,
        count=f"{finding.requests:,}",
        status=finding.status,
        status_name=status_name(finding.status or 0),
        deadline_ms=f"{(finding.deadline_us or 0) / 1000:g}",
        storm=symptoms.STORM_ATTEMPTS,
    )


def _resource_change(change: ResourceChange, lang: str) -> str:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if change.figure == resource_changes.POOL_WAITING else f"{100 * value:.0f} %"

    figure = _FIGURES[change.figure].say(lang, pool=change.pool, during=shown(change.during))
    before = "" if change.before is None else _BEFORE.say(lang, before=shown(change.before))
    return _RESOURCE_CHANGE.say(lang, pod=change.pod, figure=figure, before=before)
