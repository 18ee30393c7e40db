"""What the logs say about the datasystem's workers: their addresses, and their records in resource.log."""

from collections.abc import Iterable
from typing import Final

from kvwatch.diagnose.blame import MAX_WORKERS, Directory
from kvwatch.logs.event import Process

MAX_RESOURCE_CHARS: Final = 16 << 20  # 40,000 records or so: 64 nodes for 100 minutes at full resolution
_RECORD_OVERHEAD: Final = 100
_FIRST_SLOT_US: Final = 1 << 20


class KnownWorkers:
    """The workers that any parser has met, gathered to make one `Directory` of addresses and pods."""

    def __init__(self) -> None:
        self._workers: set[tuple[str, int, str]] = set()  # pod, pid, and the address if a line gave it

    def learn(self, processes: Iterable[Process]) -> None:
        self._add({(each.pod, each.pid, each.address) for each in processes if each.address or each.is_worker})

    def merge(self, other: "KnownWorkers") -> None:
        self._add(other._workers)

    def directory(self) -> Directory:
        """An address that several pods have held stays an address: naming the wrong pod is worse."""
        addressed = {(pod, pid) for pod, pid, address in self._workers if address}
        holders: dict[str, set[str]] = {}
        processes = []
        for pod, pid, address in sorted(self._workers):
            if address or (pod, pid) not in addressed:
                process = Process(pod, pid)
                process.address, process.is_worker = address, True
                holders.setdefault(address, set()).add(process.name)
                processes.append(process)
        directory = Directory()
        directory.learn([each for each in processes if not each.address or len(holders[each.address]) == 1])
        return directory

    def _add(self, workers: set[tuple[str, int, str]]) -> None:
        if len(self._workers) < 4 * MAX_WORKERS:
            self._workers |= workers


class ResourceRecords:
    """The records of resource.log, once each.

    Time is cut into slots, and each worker keeps one record in a slot. When there are too many records, the slots
    are made twice as long. So records are thinned evenly over time.
    """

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
        if self._chars > MAX_RESOURCE_CHARS:
            self._thin(max(self._slot_us * 2, _FIRST_SLOT_US))

    def merge(self, other: "ResourceRecords") -> None:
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
