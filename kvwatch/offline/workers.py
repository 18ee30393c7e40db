"""The addresses of the datasystem's workers, gathered from many parsers into one directory."""

from collections.abc import Iterable

from kvwatch.diagnose.blame import MAX_WORKERS, Directory
from kvwatch.logs.event import Process


class KnownWorkers:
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
