"""What the logs say about the datasystem's processes: addresses, INFO logs, and the records of resource.log."""

from collections.abc import Collection
from typing import Final

from kvwatch.diagnose.directory import MAX_PROCESSES, MAX_WORKERS, Directory
from kvwatch.logs.event import Process
from kvwatch.stats.lives import Lives

MAX_LIVES: Final = 4096
MAX_SIGNS_PER_POD: Final = 17_280  # a day, from both of its files
MAX_RESOURCE_CHARS: Final = 16 << 20  # 40,000 records or so: 64 nodes for 100 minutes at full resolution
_RECORD_OVERHEAD: Final = 100
_BYTES_PER_CHAR: Final = 64  # of --max-memory: a record is held in several forms, and by every process
_FIRST_SLOT_US: Final = 1 << 20


class KnownWorkers:
    """Gathers what many parsers have learnt into one `Directory`, which is the same in any order of reading."""

    def __init__(self) -> None:
        self._workers: set[tuple[str, int, str]] = set()  # pod, pid, and the address if one of its lines gave it
        self._matched: set[tuple[str, str]] = set()  # an address, and a pod that served calls to it
        self._info_from_us: dict[str, int] = {}  # by process, SDKs too: the time of its earliest INFO record

    def learn(self, processes: Collection[Process]) -> None:
        self._add({(each.pod, each.pid, each.address) for each in processes if each.address or each.is_worker})
        self._add_info_logs({each.key: each.info_from_us for each in processes if each.info_from_us})

    def add_matched(self, matched: set[tuple[str, str]]) -> None:
        if len(self._matched) < 4 * MAX_WORKERS:
            self._matched |= matched

    def merge(self, other: "KnownWorkers") -> None:
        self._add(other._workers)
        self.add_matched(other._matched)
        self._add_info_logs(other._info_from_us)

    def have_addresses(self) -> bool:
        """Whether every worker process has printed its own address."""
        addressed = {(pod, pid) for pod, pid, address in self._workers if address}
        return all((pod, pid) in addressed for pod, pid, _ in self._workers)

    def directory(self) -> Directory:
        """What workers state goes before what matched calls suggest.

        An address that several pods have held is its own name, because naming the wrong pod is worse.
        """
        directory = Directory()
        addressed = {(pod, pid) for pod, pid, address in self._workers if address}
        stated = []
        for pod, pid, address in sorted(self._workers):
            process = Process(pod, pid)
            process.is_worker = True
            if address:
                stated.append((address, process.name))
            elif (pod, pid) not in addressed:
                directory.learn([process])
        _name(stated, directory)
        matched = sorted(self._matched)
        _name([each for each in matched if each[0] not in directory.pods and not directory.address(each[1])], directory)
        for key, from_us in self._info_from_us.items():
            directory.add_info_log(key, from_us)
        return directory

    def _add(self, workers: set[tuple[str, int, str]]) -> None:
        if len(self._workers) < 4 * MAX_WORKERS:
            self._workers |= workers

    def _add_info_logs(self, info_from_us: dict[str, int]) -> None:
        for key, from_us in info_from_us.items():
            if key in self._info_from_us or len(self._info_from_us) < MAX_PROCESSES:
                self._info_from_us[key] = min(from_us, self._info_from_us.get(key, from_us))


def _name(addresses_and_pods: list[tuple[str, str]], directory: Directory) -> None:
    holders: dict[str, set[str]] = {}
    for address, pod in addresses_and_pods:
        holders.setdefault(address, set()).add(pod)
    for address, pod in addresses_and_pods:
        directory.add(address, pod if len(holders[address]) == 1 else address)


def new_lives() -> Lives:
    """Signs of life are never thinned, since a gap among them is evidence. They take far less room than the records."""
    return Lives(MAX_LIVES, MAX_SIGNS_PER_POD)


class ResourceRecords:
    """The records of resource.log, once each.

    Time is cut into slots, and each worker keeps one record in a slot. When there are too many records, the slots
    are made twice as long. So records are thinned evenly over time.
    """

    def __init__(self, max_memory_bytes: int | None = None) -> None:
        affordable_chars = MAX_RESOURCE_CHARS if max_memory_bytes is None else max_memory_bytes // _BYTES_PER_CHAR
        self._max_chars = min(MAX_RESOURCE_CHARS, affordable_chars)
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
        if self._chars > self._max_chars:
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
