"""A change, as programs and people see it. It is a fact, and no verdict."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from kvwatch.base.stamps import SECOND_US, format_stamp, parse_stamp
from kvwatch.base.text import Text
from kvwatch.base.units import size_text

MAX_CHANGES: Final = 50_000  # in one answer
_TOGETHER_US: Final = 5 * SECOND_US
_PODS_NAMED: Final = 3


class ChangeKind(StrEnum):
    """The values are public."""

    STARTED = "started"
    START_FAILED = "start_failed"
    SERVING = "serving"
    STOPPED = "stopped"
    DIED = "died"
    JOINED = "joined"
    LEFT = "left"
    RELEASE = "release"
    FLAGS = "flags"
    MEMORY_FULL = "memory_full"
    MEMORY_FREED = "memory_freed"
    EVICTING = "evicting"
    NEW_CLIENT = "new_client"
    LOAD_ROSE = "load_rose"


class Rate(msgspec.Struct, frozen=True):
    """A load. The bytes are those of the requests whose logs give a size."""

    requests_per_s: float
    bytes_per_s: int

    def text(self) -> Text:
        requests = f"{self.requests_per_s:,.0f}" if self.requests_per_s >= 10 else f"{self.requests_per_s:.2g}"
        text = _RATE if self.bytes_per_s else _REQUEST_RATE
        return text.filled(requests=requests, size=size_text(self.bytes_per_s))


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """The fields are public JSON: add to them, but change none. The time is on the clock that most nodes share."""

    at_us: int
    kind: ChangeKind = msgspec.field(name="change")
    pod: str
    before: str | None = None  # the release, or the flags that differ
    after: str | None = None
    memory_ratio: float | None = None
    worker: str | None = None  # that a client calls
    rate: Rate | None = None
    usual_rate: Rate | None = None

    def text(self, pods: str | Text = "") -> Text:
        rate, usual = (each.text() if each else "" for each in (self.rate, self.usual_rate))
        return _SENTENCES[self.kind].filled(
            pod=pods or self.pod,
            before=self.before or _DEFAULTS,
            after=self.after or _DEFAULTS,
            percent=f"{100 * (self.memory_ratio or 0):.0f}",
            at=_AT_WORKER.filled(worker=self.worker) if self.worker else "",
            rate=rate,
            usual=usual,
        )

    def as_json(self, lang: str = "en") -> dict[str, Any]:
        fields = msgspec.to_builtins(self)
        return {"time": format_stamp(fields.pop("at_us")), **fields, "text": self.text().say(lang)}


_RATE: Final = Text("{requests} requests and {size} a second", "每秒 {requests} 个请求、{size}")
_REQUEST_RATE: Final = Text("{requests} requests a second", "每秒 {requests} 个请求")
_DEFAULTS: Final = Text("the defaults", "默认值")
_AT_WORKER: Final = Text(" at {worker}", "（连接 {worker}）")
_AND_MORE: Final = Text("{pods} and {count} more", "{pods} 等 {all} 个")
_SENTENCES: Final = {
    ChangeKind.STARTED: Text("{pod} started a new process", "{pod} 启动了新进程"),
    ChangeKind.START_FAILED: Text("{pod} failed to start", "{pod} 启动失败"),
    ChangeKind.SERVING: Text("{pod} began to serve", "{pod} 开始提供服务"),
    ChangeKind.STOPPED: Text("{pod} began an orderly shutdown", "{pod} 开始正常停止"),
    ChangeKind.DIED: Text("{pod} ended without logging a shutdown", "{pod} 已退出，日志中没有停止记录"),
    ChangeKind.JOINED: Text("{pod} joined the cluster", "{pod} 加入集群"),
    ChangeKind.LEFT: Text("{pod} left the cluster", "{pod} 离开集群"),
    ChangeKind.RELEASE: Text("{pod} changed release from {before} to {after}", "{pod} 的版本从 {before} 变为 {after}"),
    ChangeKind.FLAGS: Text("{pod} changed flags from {before} to {after}", "{pod} 的参数从 {before} 变为 {after}"),
    ChangeKind.MEMORY_FULL: Text("{pod} filled {percent} % of its shared memory", "{pod} 的共享内存已用 {percent} %"),
    ChangeKind.MEMORY_FREED: Text(
        "{pod} has free shared memory again ({percent} % in use)", "{pod} 的共享内存恢复空闲（已用 {percent} %）"
    ),
    ChangeKind.EVICTING: Text("{pod} began to evict values from memory", "{pod} 开始从内存中淘汰数据"),
    ChangeKind.NEW_CLIENT: Text("the client {pod} appeared{at}, with {rate}", "出现新客户端 {pod}{at}，{rate}"),
    ChangeKind.LOAD_ROSE: Text(
        "the load of {pod}{at} rose to {rate}, from {usual}", "{pod}{at} 的负载升至{rate}，此前为{usual}"
    ),
}


def fields_of_json(fields: dict[str, Any]) -> dict[str, Any]:
    """The way back from `as_json`, for msgspec to convert."""
    return fields | {"at_us": parse_stamp(fields["time"])}


def shifted(changes: Iterable[Change], shift_us: Callable[[int], int]) -> list[Change]:
    return [replace(each, at_us=shift_us(each.at_us)) for each in changes]


def told_together(changes: Iterable[Change]) -> list[tuple[Change, Text]]:
    """One sentence for the pods that did the same thing within seconds, with the first of those changes."""
    groups: list[list[Change]] = []
    latest: dict[Change, list[Change]] = {}
    for change in sorted(changes, key=lambda each: each.at_us):
        alike = replace(change, at_us=0, pod="")
        group = latest.get(alike)
        if group is None or change.at_us - group[0].at_us > _TOGETHER_US:
            group = latest[alike] = []
            groups.append(group)
        group.append(change)
    return [(group[0], group[0].text(_listed(sorted({each.pod for each in group})))) for group in groups]


def _listed(pods: list[str]) -> Text:
    shown = pods if len(pods) <= _PODS_NAMED + 1 else pods[:_PODS_NAMED]
    named = Text(", ".join(shown), "、".join(shown))
    return named if shown == pods else _AND_MORE.filled(pods=named, count=len(pods) - len(shown), all=len(pods))
