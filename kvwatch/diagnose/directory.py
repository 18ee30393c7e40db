"""Names for the workers, and what else blame needs to know beyond one trace."""

from typing import Final

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.logs.event import Process

MAX_WORKERS: Final = 4096
MAX_PROCESSES: Final = 40_000
NAME_SEPARATOR: Final = "\n"  # no name holds one


class Directory:
    """What is known of the processes beyond one trace: which pod answers at which address, and whose INFO log is read.

    It affects names and blame, and never a phase.
    """

    def __init__(self) -> None:
        self.pods: dict[str, str] = {}  # by address
        self.info_logs: Final[dict[str, int]] = BoundedMap(MAX_PROCESSES)  # by process: its earliest INFO record read
        self._matched: set[str] = set()  # addresses that no worker has stated as its own
        self._addresses: dict[str, str] = {}
        self._ip_named: set[str] = set()
        self._owners: dict[tuple[str, ...] | str, str] = {}  # until a name changes

    def add(self, address: str, pod: str) -> None:
        self._matched.discard(address)
        if self.pods.get(address) == pod:
            return
        earlier = self._addresses.get(pod, "")
        if earlier in self._matched:
            self._matched.remove(earlier)
            del self.pods[earlier]
        self._owners.clear()
        if len(self.pods) >= MAX_WORKERS:
            oldest = next(iter(self.pods))
            self._matched.discard(oldest)
            self._addresses.pop(self.pods.pop(oldest), None)
        self._addresses.pop(self.pods.get(address, ""), None)
        self.pods[address] = pod
        self._addresses[pod] = address

    def add_matched(self, address: str, pod: str) -> None:
        """An address that is known only because calls to it were served by `pod`. What workers state goes first."""
        known = [address, self._addresses.get(pod, "")]
        if all(each not in self.pods or each in self._matched for each in known):
            self.add(address, pod)
            self._matched.add(address)

    def add_info_log(self, process_key: str, from_us: int) -> None:
        """Notes that a process's INFO log is being read from that time on. The longest unheard-of make room."""
        self.info_logs[process_key] = min(from_us, self.info_logs.get(process_key, from_us))

    def learn(self, processes: list[Process]) -> None:
        for process in processes:
            if process.info_from_us:
                self.add_info_log(process.key, process.info_from_us)
            if process.address:
                self.add(process.address, process.name)
            elif process.is_worker and process.pod not in self._ip_named:
                if len(self._ip_named) >= MAX_PROCESSES:
                    self._ip_named.clear()  # the living ones are learned again
                self._ip_named.add(process.pod)
                self._owners.clear()

    def name(self, party: str) -> str:
        """A pod's name or, failing that, `ip:port`."""
        pod = self.pods.get(party, party)
        if pod.startswith("pid-"):
            return self._addresses.get(pod, pod)
        host = pod.rpartition(":")[0]
        return host if host and host in self._ip_named else pod

    def owner(self, parties: tuple[str, ...]) -> str:
        """One text for a set of parties: their names in a fixed order."""
        key = parties[0] if len(parties) == 1 else parties  # a string knows its hash, and a tuple works it out
        owner = self._owners.get(key)
        if owner is None:
            if len(self._owners) >= MAX_WORKERS:
                self._owners.clear()
            owner = self._owners[key] = NAME_SEPARATOR.join(sorted({self.name(party) for party in parties}))
        return owner

    def address(self, name: str) -> str:
        """Empty for a client, and for a worker that never printed its address."""
        return self._addresses.get(name, name if name.rpartition(":")[2].isdigit() and ":" in name else "")
