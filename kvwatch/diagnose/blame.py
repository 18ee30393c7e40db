"""Finds who held up a slow or failed request the longest: a pod, or a link between two."""

from typing import Final

from kvwatch.diagnose import phases, tags
from kvwatch.diagnose.request import Request
from kvwatch.logs.event import Process
from kvwatch.logs.params import waits_for_key

MAX_WORKERS: Final = 4096
_LINK: Final = "\n"  # between the names of a link's ends; no name holds one
# With a caller that agreed to wait for a key, time here may be that wait, unlogged.
_MAY_BE_PARKED: Final = frozenset({phases.ENTRY_PROCESS, phases.ENTRY_RPC, phases.RESPONSE_DELAY})


class Directory:
    """Which pod answers at which address, as the workers' own lines say. It never affects a phase."""

    def __init__(self) -> None:
        self.pods: dict[str, str] = {}  # by address
        self._addresses: dict[str, str] = {}
        self._ip_named: set[str] = set()
        self._owners: dict[tuple[str, ...] | str, str] = {}  # until a name changes

    def add(self, address: str, pod: str) -> None:
        if self.pods.get(address) == pod:
            return
        self._owners.clear()
        if len(self.pods) >= MAX_WORKERS:
            self._addresses.pop(self.pods.pop(next(iter(self.pods))), None)
        self._addresses.pop(self.pods.get(address, ""), None)
        self.pods[address] = pod
        self._addresses[pod] = address

    def learn(self, processes: list[Process]) -> None:
        for process in processes:
            if process.address:
                self.add(process.address, process.name)
            elif process.is_worker and process.pod not in self._ip_named and len(self._ip_named) < MAX_WORKERS:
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
        """A pod's name, or those of a link's two ends in a fixed order."""
        key = parties[0] if len(parties) == 1 else parties  # a string knows its hash, and a tuple works it out
        owner = self._owners.get(key)
        if owner is None:
            if len(self._owners) >= MAX_WORKERS:
                self._owners.clear()
            owner = self._owners[key] = _LINK.join(sorted({self.name(party) for party in parties}))
        return owner

    def address(self, name: str) -> str:
        """Empty for a client, and for a worker that never printed its address."""
        return self._addresses.get(name, name if name.rpartition(":")[2].isdigit() and ":" in name else "")


def blame(request: Request, directory: Directory) -> None:
    """Fills in the culprit and the suspects. Safe to repeat once the directory knows more."""
    if tags.TRUNCATED in request.tags:
        return  # dropped lines would pass for their parent's time
    may_be_parked = phases.ENTRY_KEY_WAIT not in request.phases and waits_for_key(request.params)
    by_owner: dict[str, dict[str, int]] = {}
    for bar in request.bars:
        if bar.own_us:
            owner = directory.owner(() if may_be_parked and bar.phase in _MAY_BE_PARKED else bar.owners)
            by_phase = by_owner.setdefault(owner, {})
            by_phase[bar.phase] = by_phase.get(bar.phase, 0) + bar.own_us
    totals_us = {owner: sum(by_phase.values()) for owner, by_phase in by_owner.items()}
    largest = _largest(totals_us)
    request.blamed_us, request.blamed_phase = totals_us.get(largest, 0), _largest(by_owner.get(largest, {}))
    request.culprit = largest if largest and _LINK not in largest else None
    request.suspects = [name for name in largest.split(_LINK) if name]


def _largest(durations_us: dict[str, int]) -> str:
    """The first key with the longest duration, or nothing."""
    largest, largest_us = "", 0
    for key, took_us in durations_us.items():
        if took_us > largest_us:
            largest, largest_us = key, took_us
    return largest
