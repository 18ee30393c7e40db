"""A change, as programs and people see it. It is a fact, and no verdict."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from kvwatch.base import formats
from kvwatch.base.stamps import SECOND_US, format_stamp, parse_stamp
from kvwatch.base.text import Text, listed, phrase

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


KINDS_OF_A_START: Final = (ChangeKind.STARTED, ChangeKind.SERVING, ChangeKind.JOINED)


class Rate(msgspec.Struct, frozen=True):
    """A load. The bytes are those of the requests whose logs give a size."""

    requests_per_s: float
    bytes_per_s: int

    def text(self) -> Text:
        requests = f"{self.requests_per_s:,.0f}" if self.requests_per_s >= 10 else f"{self.requests_per_s:.2g}"
        key = "change.rate" if self.bytes_per_s else "change.request_rate"
        return phrase(key, requests=requests, size=formats.size(self.bytes_per_s))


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
        return phrase(
            f"change.kind.{self.kind}",
            pod=pods or self.pod,
            before=self.before or phrase("change.defaults"),
            after=self.after or phrase("change.defaults"),
            percent=formats.percent(self.memory_ratio, 0),
            at=phrase("change.at_worker", worker=self.worker) if self.worker else "",
            rate=rate,
            usual=usual,
        )

    def as_json(self, lang: str = "en") -> dict[str, Any]:
        fields = msgspec.to_builtins(self)
        return {"time": format_stamp(fields.pop("at_us")), **fields, "text": self.text().say(lang)}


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
    """One more name is shorter than "and 1 more"."""
    return listed(pods, _PODS_NAMED if len(pods) > _PODS_NAMED + 1 else None)
