"""What the reader of a joiner's page should know about the traces behind it."""

from typing import Final

from kvwatch.base.text import Text
from kvwatch.cluster.joiner.roster import Roster
from kvwatch.report.content import Caveats, Note

_MAX_NAMES: Final = 10
_TROUBLED_ONLY: Final = Note(
    Text(
        "A joiner gets only the slow and failed requests, so it has no percentiles.",
        "joiner 只收到慢请求和失败请求，因此没有分位数。",
    ),
    Text("They are in each node's metrics and on its page.", "分位数见各节点的指标和页面。"),
)
_OWN_PARTITION: Final = Text(
    "The last interval and the last hour cover only partition {index}/{count}. Incidents, the cluster's totals, "
    "kept requests and the search cover the whole cluster.",
    "最近一个周期和最近一小时只统计分区 {index}/{count}。异常事件、集群总数、保留的请求和搜索覆盖整个集群。",
)


def caveats_of(partition: tuple[int, int], roster: Roster, connected: bool) -> Caveats:
    index, count = partition
    agents = sorted(roster.silent_agents().values())
    names = ", ".join(agents[:_MAX_NAMES]) + (", …" if len(agents) > _MAX_NAMES else "")
    partitions = ", ".join(f"{silent}/{count}" for silent in roster.silent_partitions(count) if silent != index)
    conditional = (
        (not connected, "NATS cannot be reached, so nothing new arrives.", "无法连接 NATS，收不到新数据。"),
        (
            not roster.agents,
            "No agent has been heard yet. Start them with kvwatch run --nats.",
            "尚未收到任何 agent 的消息。请用 kvwatch run --nats 启动。",
        ),
        (agents, f"Silent agents, whose lines are missing: {names}.", f"以下 agent 失联，缺少其日志：{names}。"),
        (
            partitions,
            f"Partitions without a joiner, whose requests are missing from incidents: {partitions}.",
            f"以下分区没有 joiner，事件中缺少其请求：{partitions}。",
        ),
    )
    warnings = [Text(english, chinese) for holds, english, chinese in conditional if holds]
    notes = [_TROUBLED_ONLY] + [Note(_OWN_PARTITION.filled(index=index, count=count))] * (count > 1)
    return Caveats(warnings, notes, partitioned=count > 1)
