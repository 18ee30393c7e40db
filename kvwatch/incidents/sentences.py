"""An incident in words, in English or Simplified Chinese. The summary names no party that the verdict does not."""

import re
from collections.abc import Iterator
from operator import add
from typing import TYPE_CHECKING, Final, NamedTuple

from kvwatch.base.stamps import format_stamp
from kvwatch.base.text import Text
from kvwatch.base.units import size_text
from kvwatch.changes.change import told_together
from kvwatch.diagnose.phases import PHASE_BY_NAME
from kvwatch.incidents import resource_changes, symptoms
from kvwatch.incidents.causes import Cause, Sign
from kvwatch.incidents.episodes import Basis
from kvwatch.incidents.loads import LoadShift
from kvwatch.incidents.resource_changes import ResourceChange
from kvwatch.logs.statuses import status_name

if TYPE_CHECKING:
    from kvwatch.incidents.incident import Incident, IncidentFinding

SMALL_SAMPLE: Final = 10

_SLOW: Final = Text("{count} slow requests", "{count} 个慢请求")
_OVER: Final = Text("{count} slow requests (over {over_ms} ms)", "{count} 个慢请求（超过 {over_ms} ms）")
_FAILED: Final = Text("{count} failed requests", "{count} 个失败请求")
_SLOW_OR_FAILED: Final = Text("{count} slow or failed requests", "{count} 个慢请求或失败请求")
_OVER_OR_FAILED: Final = Text(
    "{count} requests that failed or took over {over_ms} ms", "{count} 个失败或超过 {over_ms} ms 的请求"
)

_NODE: Final = Text(
    "{culprit}{did} held up {suspected} of {requests}{role}",
    "{culprit} {did}拖慢了 {requests}中的 {suspected} 个{role}",
)
_NODE_DID: Final = {
    Cause.GONE: Text(" went down and", "已退出，"),
    Cause.STOPPED: Text(" was stopped and", "被正常停止，"),
    Cause.MEMORY: Text(" ran out of memory and", "内存耗尽，"),
    Cause.STALLED: Text(" stalled and", "发生停顿，"),
    Cause.NETWORK: Text(" had network trouble and", "网络异常，"),
    Cause.OVERLOADED: Text(" was overloaded and", "过载，"),
    None: Text("", ""),
}
_UNHURT: Final = {
    Cause.STOPPED: Text("{culprit} was stopped and did not come back", "{culprit} 被正常停止，之后没有恢复"),
    Cause.STALLED: Text("{culprit} stopped running for a time", "{culprit} 一度停止运行"),
    None: Text("{culprit} went down", "{culprit} 已退出"),
}
_NO_HARM: Final = Text("No request in these logs has waited for it.", "这些日志中还没有请求因它而受影响。")
_RESTARTED: Final = Text(" restarted and", "发生重启，")
_UNREACHABLE: Final = Text(" could not be reached from {senders} senders and", "无法被 {senders} 个发送方访问，")
_LINK: Final = Text(
    "the network between {one} and {other} held up {suspected} of {requests}",
    "{one} 与 {other} 之间的网络拖慢了 {requests}中的 {suspected} 个",
)
_LINK_OR_ENDS: Final = Text(
    "calls between {one} and {other} held up {suspected} of {requests}; either end or the link may be at fault",
    "{one} 与 {other} 之间的调用拖慢了 {requests}中的 {suspected} 个，问题可能在任一端或链路",
)
_LINKS: Final[dict[Cause | None, Text]] = {
    Cause.NETWORK: _LINK,
    Cause.OVERLOADED: Text(
        "calls between {one} and {other} were overloaded and held up {suspected} of {requests}",
        "{one} 与 {other} 之间的调用过载，拖慢了 {requests}中的 {suspected} 个",
    ),
}
_START_UP: Final = Text(
    "start-up: {requests} in the cluster's first seconds, most often in {phase}; nobody is named",
    "启动阶段：集群刚启动的几秒内有 {requests}，最常见的阶段是 {phase}；不指认任何节点",
)
_NOBODY: Final = Text(
    "{requests}, most often in {phase}; nobody is named, because {reason}",
    "出现 {requests}，最常见的阶段是 {phase}；不指认任何节点，因为{reason}",
)
_WHY_NOBODY: Final = {
    Basis.ALIKE: Text("no node stands out from the others", "各节点表现相近"),
    Basis.THIN: Text("there are too few to tell the nodes apart", "样本太少，无法区分各节点"),
    Basis.NO_WITNESS: Text(
        "these logs show too little healthy traffic elsewhere to compare with",
        "这些日志中其他节点的正常流量太少，无从对比",
    ),
    Basis.LOST: Text("the lines do not say which worker held the values", "日志没有说明数据原先在哪个 worker 上"),
    Basis.UNATTRIBUTED: Text("their lines point at no node", "日志没有指向任何节点"),
}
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

_SIGNS: Final = {
    Sign.LOG_ENDED: Text(
        "{party} stopped writing its resource.log, and has not begun again.",
        "{party} 停止写入 resource.log，且至今没有恢复。",
    ),
    Sign.RESTARTED: Text(
        "The resource.log of {party} breaks off, and goes on from a new process.",
        "{party} 的 resource.log 中断，之后由一个新进程继续写入。",
    ),
    Sign.LOG_LATE: Text(
        "{party} did not run for at least {late_s} s: its resource.log, written at a fixed interval, was that late.",
        "{party} 至少有 {late_s} 秒没有运行：它按固定间隔写入的 resource.log 晚了这么久。",
    ),
    Sign.STOPPED: Text("{party} logged an orderly shutdown.", "{party} 的日志记录了正常停止。"),
    Sign.VALUES_LOST: Text(
        "{count} reads failed because no worker has their value any more. A worker loses its values when it ends, "
        "and reads of them fail until they are written again.",
        "{count} 次读取失败，因为已没有 worker 持有其数据。worker 退出时会丢失数据，在重新写入之前读取都会失败。",
    ),
    Sign.MEMORY_FULL: Text(
        "{count} waited for shared memory, while resource.log shows that of {party} full.",
        "{count} 个请求在等待分配共享内存，而 resource.log 显示 {party} 的共享内存已满。",
    ),
    Sign.LOAD_ROSE: Text(
        "Most of these requests went bad while the load was several times the usual.",
        "这些请求大多发生在负载达到平时数倍的时段。",
    ),
    Sign.OUT_OF_MEMORY: Text("{count} requests were refused for lack of memory.", "{count} 个请求因内存不足被拒绝。"),
    Sign.PEER_DEAD: Text(
        "For {count} requests, the transport said that {party} is dead.",
        "有 {count} 个请求的传输层报告 {party} 已不存在。",
    ),
    Sign.SLOW_EVERYWHERE: Text(
        "{party} was slow in many unrelated phases at once, as a process is when it gets too little CPU.",
        "{party} 在多个互不相关的阶段同时变慢，这是进程得不到足够 CPU 的表现。",
    ),
    Sign.FAILED_TRANSFERS: Text(
        "For {count} requests, the transport itself reported that a transfer had failed.",
        "有 {count} 个请求的传输层明确报告传输失败。",
    ),
    Sign.RESENT: Text(
        "{count} waited on the network for about 200 ms or a multiple of it, which is how long TCP takes to send a "
        "lost packet again.",
        "{count} 个请求在网络上等待了约 200 ms 或其整数倍，这正是 TCP 重传丢失报文所需的时间。",
    ),
    Sign.ON_THE_WIRE: Text(
        "{count} waited between two workers, while resource.log shows that {party} kept running.",
        "{count} 个请求耗在两个 worker 之间，而 resource.log 显示 {party} 一直在运行。",
    ),
    Sign.NO_ANSWERS: Text(
        "{count} calls to and from {party} got a late answer or none, while resource.log shows that it kept running.",
        "进出 {party} 的 {count} 次调用应答迟到或没有应答，而 resource.log 显示它一直在运行。",
    ),
    Sign.QUEUED: Text(
        "{count} waited in RPC queues or for a thread pool.", "{count} 个请求耗在 RPC 队列或线程池的排队上。"
    ),
}
_ADVICE: Final = {
    Cause.GONE: Text(
        "Look at: why the process ended (its exit status, the OOM killer, a core dump, an eviction), and the last "
        "lines of its log.",
        "排查方向：进程退出的原因（退出码、OOM killer、core dump、驱逐），以及它日志的最后几行。",
    ),
    Cause.STOPPED: Text(
        "Look at: who stopped it (a rollout, a drain or a scale-in), and whether its new process starts.",
        "排查方向：是谁停止了它（滚动升级、节点排空或缩容），以及新进程能否启动。",
    ),
    Cause.MEMORY: Text(
        "Look at: which clients hold the most values, the values' time to live, and shared_memory_size_mb.",
        "排查方向：哪些客户端占用最多、数据的 TTL，以及 shared_memory_size_mb。",
    ),
    Cause.STALLED: Text(
        "Look at: CPU limits and throttling, other load on its host, swapping, and whatever can pause a process, "
        "such as a debugger or a VM migration.",
        "排查方向：CPU 限额与限流、同一主机上的其他负载、内存换出，以及调试器、虚拟机迁移等会暂停进程的操作。",
    ),
    Cause.NETWORK: Text(
        "Look at: dropped and resent packets, bandwidth limits, and the network cards, cables and switch ports on "
        "that path.",
        "排查方向：丢包与重传、带宽限制，以及该路径上的网卡、线缆和交换机端口。",
    ),
    Cause.OVERLOADED: Text(
        "Look at: the request rate, hot keys, and the number of RPC threads (rpc_thread_num).",
        "排查方向：请求速率、热点 key，以及 RPC 线程数（rpc_thread_num）。",
    ),
}
# These go before the advice for the cause.
_ADVICE_BY_SIGN: Final = {
    Sign.VALUES_LOST: Text(
        "Look at: whether the application writes a value again when its read fails, and whether a worker moves its "
        "values to others before it stops (a voluntary scale-in).",
        "排查方向：应用在读取失败后是否会重新写入，以及 worker 停止前是否先迁移数据（主动缩容）。",
    ),
    Sign.LOAD_ROSE: Text(
        "Look at: whether that load is meant to be there, and whether it can be limited or moved to other hosts.",
        "排查方向：这部分负载是否符合预期，能否限流或迁移到其他主机。",
    ),
}
_ROLLOUT: Final = Text(
    "This is part of a rolling restart: {count} workers were stopped, one after another.",
    "这是滚动重启的一部分：已有 {count} 个 worker 先后被停止。",
)
_WITHOUT_CULPRIT: Final = {
    Sign.VALUES_LOST: Text(
        "{requests}, mostly reads of values that were lost when a worker ended",
        "出现 {requests}，主要是在读取 worker 退出时丢失的数据",
    ),
    Sign.LOAD_ROSE: Text("the cluster was overloaded, with {requests}", "集群过载，出现 {requests}"),
}
_HEAVY: Final = Text("; {pod} raised the load with {rate}", "；{pod} 带来了新的负载：{rate}")
_HEAVY_AT: Final = Text("; new load came in at {pod}: {rate}", "；{pod} 收到了新的负载：{rate}")
_LOAD_ROSE: Final = Text(
    "The cluster's load rose to {during}, from {before}.", "集群负载升至{during}，此前为{before}。"
)
_LOAD_SPREAD: Final = Text(" The rise is spread over many clients.", "增量分散在多个客户端。")
_LOAD_STEADY: Final = Text(
    "The cluster's load did not jump: it was {during}, and {before} before.",
    "集群负载没有突增：期间为{during}，此前为{before}。",
)
_WRITERS: Final = Text(
    "These clients wrote most while it filled: {writers}.", "内存写满期间写入最多的客户端：{writers}。"
)
_NO_WRITERS: Final = Text(
    "These logs do not show which clients filled it: that takes their access logs from that time.",
    "这些日志无法显示是哪些客户端写满了内存：需要它们当时的 access 日志。",
)
_CHANGE: Final = Text("Change at {time}: {change}.", "{time} 的变更：{change}。")
_START_UP_ADVICE: Final = Text(
    "The workers had just started. The first requests set up connections and touch fresh memory, so this usually "
    "needs no action.",
    "worker 刚刚启动。最初的请求需要建立连接并首次访问内存，通常无需处理。",
)
_COUNTS: Final = Text(
    "That is {slow} of the {requests} requests in this time.",
    "这段时间共有 {requests} 个请求，其中 {slow} 个属于上述情况。",
)
_USUAL: Final = Text(" Normally it would be about {usual}.", "正常情况下约为 {usual} 个。")
_NO_BASELINE: Final = Text(
    " The baseline is missing: these logs hold too little calm time before it to say what is normal.",
    "缺少基线：这些日志中此前的平稳时段太短，无法得知正常水平。",
)
_LEAD: Final = Text(
    " Of these, {suspected} point at {party}. Of the other {rest}, at most {runner_up} point at any one node.",
    "其中 {suspected} 个指向 {party}；其余 {rest} 个中，指向同一节点的最多 {runner_up} 个。",
)
_NO_RIVAL: Final = Text(
    " Of these, {suspected} point at {party}, and the rest at no node.",
    "其中 {suspected} 个指向 {party}，其余的不指向任何节点。",
)
_ALL: Final = Text(" All of them point at {party}.", "它们全部指向 {party}。")
_SPREAD: Final = Text(" At most {runner_up} of them point at any one node.", "其中指向同一节点的最多 {runner_up} 个。")
_LEADER: Final = Text(
    " {leader} leads: {runner_up} of them point at it, which is {lead} more than at any other.",
    "其中指向 {leader} 的最多，有 {runner_up} 个，比其他任何节点多 {lead} 个。",
)
_THRESHOLD: Final = Text(
    "Only slow requests over {over_ms} ms are counted here. That is higher than --slow, because the trouble stands "
    "out most clearly among them.",
    "这里只统计超过 {over_ms} ms 的慢请求。该阈值高于 --slow，因为问题在这些请求中最为明显。",
)
_LOOK_AT: Final = Text(" Look at: {check}.", "排查方向：{check}。")
_PHASE: Final = Text("The most common phase is {phase}: {meaning}.", "最常见的阶段是 {phase}：{meaning}。")
_MORE_LOGS: Final = Text(
    "One node cannot tell its own trouble from its peers'. A joiner, or the other nodes' logs, may settle it.",
    "单个节点无法区分是自身还是对端的问题。joiner 或其他节点的日志或可得出结论。",
)
_FINDINGS: Final = {
    "status": Text(
        "{count} failed with status {status} ({status_name}).", "{count} 个请求以状态码 {status}（{status_name}）失败。"
    ),
    "deadline": Text(
        "{count} piled up at a deadline of {deadline_ms} ms.", "{count} 个请求堆积在 {deadline_ms} ms 的截止时间处。"
    ),
    symptoms.BLOCKED: Text("{count} took a second or more.", "{count} 个请求耗时 1 秒以上。"),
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

_WHAT: Final[dict[Cause | Sign | Basis | None, Text]] = {
    Sign.RESTARTED: Text("Restarted", "发生重启"),
    Sign.VALUES_LOST: Text("Reads failed on lost values", "数据丢失，读取失败"),
    Sign.LOAD_ROSE: Text("Overloaded by new load", "新增负载导致过载"),
    Cause.GONE: Text("Went down", "已退出"),
    Cause.STOPPED: Text("Was stopped", "被正常停止"),
    Cause.MEMORY: Text("Ran out of memory", "内存耗尽"),
    Cause.STALLED: Text("Stalled", "发生停顿"),
    Cause.NETWORK: Text("Network trouble", "网络异常"),
    Cause.OVERLOADED: Text("Overloaded", "过载"),
    Basis.START_UP: Text("The cluster's start-up", "集群启动阶段"),
    Basis.TRANSPORT: Text("Could not be reached", "无法访问"),
}
_WHAT_UNKNOWN: Final = Text("Slow or failed requests, of unknown cause", "请求变慢或失败，原因不明")
_WHAT_ROLLOUT: Final = Text("Was stopped in a rolling restart", "在滚动重启中被停止")
_HARM: Final = Text(
    "It hit {share} of all {total} requests: {requests}{clients}.",
    "波及全部 {total} 个请求中的 {share}：{requests}{clients}。",
)
_HARM_FAILED: Final = Text("{count} failed.", "其中 {count} 个失败。")
_POINT_AT: Final = Text("{count} point at {party}{small}.", "其中 {count} 个指向{party}{small}。")
_NOT_NAMED: Final = Text("No node is named, because {reason}.", "不指认任何节点，因为{reason}。")
_NEW_LOAD: Final = Text("The new load is that of {pod}: {rate}.", "新增负载来自 {pod}：{rate}。")
_NEW_LOAD_AT: Final = Text("The new load came in at {pod}: {rate}.", "新增负载由 {pod} 接收：{rate}。")
_THIS_NODE: Final = Text("this node", "该节点")
_THIS_LINK: Final = Text("this link or its ends", "该链路或其两端")
_EACH_END: Final = Text("each end", "两端")
_THE_WORKER: Final = Text("a worker", "某个 worker")
_SEE_TRACES: Final = Text("Open the example traces below.", "请打开下方的示例 trace。")


class Brief(NamedTuple):
    """The answers for somebody who has just been woken. They stand under the suspects' names."""

    what: str
    harm: str
    why: str
    advice: str
    circumstances: str
    is_not_back: bool


def brief(incident: "Incident", lang: str) -> Brief:
    def said(*texts: Text | None) -> str:
        sentences = [text.say(lang) for text in texts if text]
        # Only the stand-in for a name is in lower case at the start of a sentence.
        return ("" if lang == "zh" else " ").join(re.sub(r"^(this|each|a) ", _capital, each) for each in sentences)

    sign, is_link = incident.cause_evidence and incident.cause_evidence.kind, len(incident.suspects) == 2
    what = next((_WHAT[key] for key in (sign, incident.cause, incident.basis) if key in _WHAT), _WHAT_UNKNOWN)
    if incident.rollout_workers and incident.culprit and incident.cause is Cause.STOPPED:
        what = _WHAT_ROLLOUT
    phase = PHASE_BY_NAME.get(incident.phase)
    why = [_sign(incident, _EACH_END if is_link else _THIS_NODE if incident.suspects else _THE_WORKER)]
    if not sign and phase:
        why.append(_PHASE.filled(phase=phase.name, meaning=phase.meaning))
    if (load := _new_load(incident)) and load.pod_during:
        text = _NEW_LOAD_AT if load.pod == load.worker else _NEW_LOAD
        why.append(text.filled(pod=load.pod, rate=load.pod_during.text()))
    if incident.basis in _WHY_NOBODY and sign not in _WITHOUT_CULPRIT:
        why.append(_NOT_NAMED.filled(reason=_WHY_NOBODY[incident.basis]))
    advice = _advice(incident) or (_LOOK_AT.filled(check=phase.check) if phase else _SEE_TRACES)
    return Brief(
        said(what),
        said(*_harm(incident, _THIS_LINK if is_link else _THIS_NODE)),
        said(*why) or said(what),
        said(advice).strip(),
        said(*_circumstances(incident), _MORE_LOGS if incident.basis is Basis.NO_WITNESS else None),
        sign is Sign.LOG_ENDED,
    )


def _capital(word: re.Match[str]) -> str:
    return word[0].capitalize()


def _harm(incident: "Incident", party: Text) -> Iterator[Text]:
    if incident.suspects and not incident.suspected_requests:
        yield _NO_HARM
        return
    share = f"{100 * incident.slow_requests / max(1, incident.requests, incident.slow_requests):.3g}%"
    clients = (
        _CLIENTS.filled(count=incident.clients, s="" if incident.clients == 1 else "s") if incident.clients else ""
    )
    yield _HARM.filled(requests=_requests(incident), total=f"{incident.requests:,}", share=share, clients=clients)
    if 0 < incident.failed_requests < incident.slow_requests:
        yield _HARM_FAILED.filled(count=f"{incident.failed_requests:,}")
    if incident.suspects:
        small = _SMALL if incident.suspected_requests < SMALL_SAMPLE else ""
        yield _POINT_AT.filled(count=f"{incident.suspected_requests:,}", party=party, small=small)


def summary(incident: "Incident", lang: str) -> str:
    start, end = (format_stamp(at_us)[11:19] for at_us in (incident.start_us, incident.end_us))
    said = _TIMES.say(lang, start=start, end=end) + _verdict(incident).say(lang)
    if incident.suspects and 0 < incident.suspected_requests < SMALL_SAMPLE:
        said += _SMALL.say(lang)
    if (load := _new_load(incident)) and load.pod_during:
        said += (_HEAVY_AT if load.pod == load.worker else _HEAVY).say(lang, pod=load.pod, rate=load.pod_during.text())
    if incident.clients:
        said += _CLIENTS.say(lang, count=incident.clients, s="" if incident.clients == 1 else "s")
    return said


def details(incident: "Incident", lang: str) -> list[str]:
    is_unhurt = bool(incident.suspects) and not incident.suspected_requests
    said = [_NO_HARM.say(lang) if is_unhurt else _counts(incident, lang)]
    if incident.over_us and not is_unhurt:
        said.append(_THRESHOLD.say(lang, over_ms=incident.over_us // 1000))
    advice = _advice(incident)
    if not is_unhurt and (phase := PHASE_BY_NAME.get(incident.phase)):
        look_at = "" if advice else _LOOK_AT.say(lang, check=phase.check)
        said.append(_PHASE.say(lang, phase=phase.name, meaning=phase.meaning) + look_at)
    if sign := _sign(incident, _party(incident)):
        said.append(sign.say(lang))
    said += [each.say(lang) for each in _circumstances(incident)]
    if advice:
        said.append(advice.say(lang))
    if incident.basis is Basis.NO_WITNESS:
        said.append(_MORE_LOGS.say(lang))
    said += [_finding(finding, lang) for finding in incident.findings if finding.kind in _FINDINGS]
    said += [_resource_change(change, lang) for change in incident.resources if change.figure in _FIGURES]
    changes = told_together(incident.changes)
    return said + [_CHANGE.say(lang, time=format_stamp(first.at_us)[11:19], change=text) for first, text in changes]


def _advice(incident: "Incident") -> Text | None:
    """It goes before the advice for a phase, which would mislead: a paused worker shows as network time."""
    if incident.cause_evidence and incident.cause_evidence.kind in _ADVICE_BY_SIGN:
        return _ADVICE_BY_SIGN[incident.cause_evidence.kind]
    if incident.basis is Basis.START_UP:
        return _START_UP_ADVICE
    return _ADVICE[incident.cause] if incident.cause else None


def _sign(incident: "Incident", party: Text) -> Text | None:
    if not (evidence := incident.cause_evidence):
        return None
    late_s = f"{(evidence.late_us or 0) // 100_000 / 10:g}"
    return _SIGNS[evidence.kind].filled(party=party, count=f"{evidence.requests or 0:,}", late_s=late_s)


def _new_load(incident: "Incident") -> LoadShift | None:
    is_about_load = incident.cause in (Cause.OVERLOADED, Cause.MEMORY) or not (incident.cause or incident.suspects)
    return incident.load if is_about_load else None


def _circumstances(incident: "Incident") -> Iterator[Text]:
    if incident.rollout_workers:
        yield _ROLLOUT.filled(count=incident.rollout_workers)
    if incident.cause is Cause.MEMORY:
        writers = ", ".join(f"{each.client} ({size_text(each.written_bytes)})" for each in incident.writers)
        yield _WRITERS.filled(writers=writers) if writers else _NO_WRITERS
    if (load := incident.load) and (load.rose or not (incident.suspects or incident.cause)):
        text = (_LOAD_ROSE if load.rose else _LOAD_STEADY).filled(during=load.during.text(), before=load.before.text())
        yield Text(*map(add, text, _LOAD_SPREAD)) if load.rose and not load.pod else text


def _requests(incident: "Incident") -> Text:
    requests = _kind(incident).filled(count=f"{incident.slow_requests:,}", over_ms=(incident.over_us or 0) // 1000)
    return Text(requests.en.replace("requests", "request"), requests.zh) if incident.slow_requests == 1 else requests


def _verdict(incident: "Incident") -> Text:
    requests = _requests(incident)
    if incident.basis is Basis.START_UP:
        return _START_UP.filled(requests=requests, phase=incident.phase)
    if incident.cause_evidence and incident.cause_evidence.kind in _WITHOUT_CULPRIT and not incident.suspects:
        return _WITHOUT_CULPRIT[incident.cause_evidence.kind].filled(requests=requests)
    if incident.basis in _WHY_NOBODY:
        return _NOBODY.filled(requests=requests, phase=incident.phase, reason=_WHY_NOBODY[incident.basis])
    if incident.culprit and not incident.suspected_requests:
        return _UNHURT.get(incident.cause, _UNHURT[None]).filled(culprit=incident.culprit)
    counts = {"suspected": f"{incident.suspected_requests:,}", "requests": requests}
    if len(incident.suspects) == 2:
        link = _LINKS.get(incident.cause, _LINK_OR_ENDS)
        return link.filled(one=incident.suspects[0], other=incident.suspects[1], **counts)
    did = _NODE_DID[incident.cause]
    if incident.cause_evidence and incident.cause_evidence.kind is Sign.RESTARTED:
        did = _RESTARTED
    elif incident.basis is Basis.TRANSPORT and incident.cause in (None, Cause.NETWORK):
        did = _UNREACHABLE.filled(senders=incident.senders)
    return _NODE.filled(culprit=incident.culprit, did=did, role=_ROLES.get(incident.role, _ROLES[None]), **counts)


def _party(incident: "Incident") -> Text:
    return Text(" and ".join(incident.suspects), " 和 ".join(incident.suspects))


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
        "lead": incident.lead_requests,
        "runner_up": incident.runner_up_requests,
    }
    values = {name: f"{count:,}" for name, count in counts.items()}
    if incident.suspects:
        comparison = _ALL if not rest else _LEAD if incident.runner_up_requests else _NO_RIVAL
    else:
        comparison = _LEADER if incident.lead_requests else _SPREAD if incident.runner_up_requests else Text("", "")
    usual = _USUAL if incident.has_baseline else _NO_BASELINE
    parts = [_COUNTS] if incident.basis is Basis.START_UP else [_COUNTS, usual, comparison]
    return "".join(part.say(lang, party=_party(incident), leader=incident.leader, **values) for part in parts)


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


def what_to_do(incident: "Incident", lang: str) -> str:
    """The advice among the details. Empty if there is none."""
    phase = PHASE_BY_NAME.get(incident.phase)
    advice = _advice(incident) or (_LOOK_AT.filled(check=phase.check) if phase else None)
    return advice.say(lang).strip() if advice else ""
