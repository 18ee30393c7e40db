"""Holds the records of resource.log, once each, thinned evenly over time when there are too many."""

from typing import Final

from kvwatch.logs.event import Process

MAX_CHARS: Final = 16 << 20  # 40,000 records or so: 64 nodes for 100 minutes at full resolution
_RECORD_OVERHEAD: Final = 100
_FIRST_SLOT_US: Final = 1 << 20


class Resources:
    def __init__(self) -> None:
        self._slot_us = 1
        self._chars = 0
        self._records: dict[tuple[str, int, int], tuple[int, str]] = {}  # the earliest, by pod, pid and slot

    def add(self, pod: str, pid: int, at_us: int, fields: str) -> None:
        key = pod, pid, at_us // self._slot_us
        known = self._records.get(key)
        if known is None:
            self._chars += len(fields) + _RECORD_OVERHEAD
        elif (known[0], -len(known[1])) <= (at_us, -len(fields)):
            return
        self._records[key] = at_us, fields
        if self._chars > MAX_CHARS:
            self._thin(max(self._slot_us * 2, _FIRST_SLOT_US))

    def merge(self, other: "Resources") -> None:
        if other._slot_us > self._slot_us:
            self._thin(other._slot_us)
        for (pod, pid, _), (at_us, fields) in other._records.items():
            self.add(pod, pid, at_us, fields)

    def in_order(self) -> list[tuple[Process, int, str]]:
        processes = {(pod, pid): Process(pod, pid) for pod, pid, _ in self._records}
        ordered = sorted(self._records.items(), key=lambda item: (item[1][0], item[0]))
        return [(processes[pod, pid], at_us, fields) for (pod, pid, _), (at_us, fields) in ordered]

    def _thin(self, slot_us: int) -> None:
        records = list(self._records.items())
        if slot_us > 1 << 60:  # too many processes even for one record each
            slot_us, records = self._slot_us, records[: len(records) // 2]
        self._slot_us, self._chars, self._records = slot_us, 0, {}
        while records:
            (pod, pid, _), (at_us, fields) = records.pop()
            self.add(pod, pid, at_us, fields)
