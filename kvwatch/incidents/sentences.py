"""An incident in words, in English or Simplified Chinese. The summary names no party that the verdict does not."""

from typing import Final

from kvwatch.base.stamps import format_stamp
from kvwatch.base.text import Text
from kvwatch.diagnose.phases import PHASE_BY_NAME
from kvwatch.incidents import resources, symptoms
from kvwatch.incidents.facts import Basis, Facts, Finding, ResourceChange
from kvwatch.logs.operations import status_name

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
    resources.MEMORY: Text("shared memory in use reached {during}", "共享内存使用率达到 {during}"),
    resources.POOL_WAITING: Text(
        "tasks waiting for the {pool} pool reached {during}", "{pool} 线程池的等待任务数达到 {during}"
    ),
    resources.POOL_BUSY: Text("use of the {pool} pool reached {during}", "{pool} 线程池使用率达到 {during}"),
    resources.MISSES: Text("the share of keys not found reached {during}", "未命中率达到 {during}"),
}
_MOVE: Final = Text("resource.log of {pod}: {figure}{before}.", "{pod} 的 resource.log：{figure}{before}。")
_BEFORE: Final = Text(", from {before}", "，此前为 {before}")


def say(text: Text, lang: str, **values: object) -> str:
    return (text.zh if lang == "zh" else text.en).format(**values)


def summary(facts: Facts, lang: str) -> str:
    requests = say(_kind(facts), lang, count=f"{facts.slow_requests:,}", over_ms=(facts.over_us or 0) // 1000)
    if facts.basis in _WHY_NOBODY:
        verdict = say(_NOBODY, lang, requests=requests, phase=facts.phase) + say(_WHY_NOBODY[facts.basis], lang)
    else:
        verdict = say(
            _VERDICTS[facts.basis],
            lang,
            requests=requests,
            share=100 * facts.suspected_requests // max(1, facts.slow_requests),
            suspected=f"{facts.suspected_requests:,}",
            culprit=facts.culprit,
            one=facts.suspects[0],
            other=facts.suspects[-1],
            role=say(_ROLES.get(facts.role, _ROLES[None]), lang),
            senders=facts.senders,
        )
        if facts.suspected_requests < SMALL_SAMPLE:
            verdict += say(_SMALL, lang)
    clients = say(_CLIENTS, lang, count=facts.clients, s="" if facts.clients == 1 else "s") if facts.clients else ""
    start, end = (format_stamp(at_us)[11:19] for at_us in (facts.start_us, facts.end_us))
    return say(_TIMES, lang, start=start, end=end) + verdict + clients


def details(facts: Facts, lang: str) -> list[str]:
    said = [_counts(facts, lang)]
    phase = PHASE_BY_NAME.get(facts.phase)
    if phase is not None:
        said.append(say(_PHASE, lang, phase=phase.name, meaning=say(phase.meaning, lang), check=say(phase.check, lang)))
    if facts.basis is Basis.NO_WITNESS:
        said.append(say(_MORE_LOGS, lang))
    said += [_finding(finding, lang) for finding in facts.findings if finding.kind in _FINDINGS]
    return said + [_move(move, lang) for move in facts.resources if move.figure in _FIGURES]


def _kind(facts: Facts) -> Text:
    if facts.failed_requests == facts.slow_requests:
        return _FAILED
    if facts.over_us:
        return _OVER_OR_FAILED if facts.failed_requests else _OVER
    return _SLOW_OR_FAILED if facts.failed_requests else _SLOW


def _counts(facts: Facts, lang: str) -> str:
    rest = facts.slow_requests - facts.suspected_requests
    counts = {
        "slow": facts.slow_requests,
        "requests": facts.requests,
        "usual": facts.usual_requests,
        "suspected": facts.suspected_requests,
        "rest": rest,
        "runner_up": facts.runner_up_requests,
    }
    values = {name: f"{count:,}" for name, count in counts.items()} | {"party": " / ".join(facts.suspects)}
    comparison = _SPREAD if not facts.suspects else _LEAD if rest else _ALL
    return say(_COUNTS, lang, **values) + say(comparison, lang, **values)


def _finding(finding: Finding, lang: str) -> str:
    return say(
        _FINDINGS[finding.kind],
        lang,
        count=f"{finding.requests:,}",
        status=finding.status,
        status_name=status_name(finding.status or 0),
        deadline_ms=f"{(finding.deadline_us or 0) / 1000:g}",
        storm=symptoms.STORM_ATTEMPTS,
    )


def _move(move: ResourceChange, lang: str) -> str:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if move.figure == resources.POOL_WAITING else f"{100 * value:.0f} %"

    figure = say(_FIGURES[move.figure], lang, pool=move.pool, during=shown(move.during))
    before = "" if move.before is None else say(_BEFORE, lang, before=shown(move.before))
    return say(_MOVE, lang, pod=move.pod, figure=figure, before=before)
