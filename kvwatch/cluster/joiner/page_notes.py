"""What the reader of a joiner's page should know about the traces behind it."""

from typing import Final

from kvwatch.base.text import Text
from kvwatch.cluster.joiner.roster import Roster

_MAX_NAMES: Final = 10


def notes_on(partition: tuple[int, int], roster: Roster, connected: bool) -> list[Text]:
    index, count = partition
    agents = sorted(roster.silent_agents().values())
    names = ", ".join(agents[:_MAX_NAMES]) + (", …" if len(agents) > _MAX_NAMES else "")
    partitions = ", ".join(f"{silent}/{count}" for silent in roster.silent_partitions(count) if silent != index)
    conditional = (
        (
            True,
            f"Incidents cover the whole cluster. All other figures cover only the slow and failed requests of "
            f"partition {index}/{count}, so its percentiles and error rates are not those of the traffic.",
            f"事件覆盖整个集群。其余数字只统计分区 {index}/{count} 的慢请求和失败请求，"
            "因此这里的分位数和错误率不代表全部流量。",
        ),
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
    return [Text(english, chinese) for holds, english, chinese in conditional if holds]
