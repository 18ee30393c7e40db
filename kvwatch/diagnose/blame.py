"""Names the owner of the largest share of a slow or failed request."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose import phases, tags
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.share import Shares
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
    may_be_parked = not request.took_us(phases.ENTRY_KEY_WAIT) and waits_for_key(request.params)
    stakes: dict[str, _Stake] = {}
    for bar in request.bars:
        if bar.own_us:
            owner = directory.owner(() if may_be_parked and bar.phase in _MAY_BE_PARKED else bar.owners)
            stake = stakes.get(owner)
            if stake is None:
                stake = stakes[owner] = _Stake(owner)
            stake.took_us += bar.own_us
            stake.shares.add(bar.phase, bar.own_us)
    largest = _Stake("")
    for stake in stakes.values():
        if stake.took_us > largest.took_us:
            largest = stake
    request.blamed_us, request.blamed_phase = largest.took_us, largest.main_phase()
    request.culprit = largest.owner if largest.owner and _LINK not in largest.owner else None
    request.suspects = [largest.owner] if request.culprit else [name for name in largest.owner.split(_LINK) if name]


@mypyc_attr(acyclic=True)
class _Stake:
    """One owner's part of a request."""

    __slots__ = ("owner", "took_us", "shares")

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.took_us = 0
        self.shares: Final = Shares()

    def main_phase(self) -> str:
        main, main_us = "", 0
        for at in range(self.shares.count):
            if self.shares.took_us(at) > main_us:
                main, main_us = self.shares.account(at).name, self.shares.took_us(at)
        return main
