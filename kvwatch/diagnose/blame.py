"""Names the owner of the largest share of a slow or failed request."""

from typing import Final

from kvwatch.diagnose import phases, tags
from kvwatch.diagnose.request import Request
from kvwatch.logs.event import Process
from kvwatch.logs.params import waits_for_key

MAX_WORKERS: Final = 4096
# With a caller that agreed to wait for a key, time here may be that wait, unlogged.
_MAY_BE_PARKED: Final = frozenset({phases.ENTRY_PROCESS, phases.ENTRY_RPC, phases.RESPONSE_DELAY})


class Directory:
    """Which pod answers at which address, as the workers' own lines say. It never affects a phase."""

    def __init__(self) -> None:
        self.pods: dict[str, str] = {}  # by address
        self._addresses: dict[str, str] = {}
        self._ip_named: set[str] = set()

    def add(self, address: str, pod: str) -> None:
        if self.pods.get(address) == pod:
            return
        if len(self.pods) >= MAX_WORKERS:
            self._addresses.pop(self.pods.pop(next(iter(self.pods))), None)
        self._addresses.pop(self.pods.get(address, ""), None)
        self.pods[address] = pod
        self._addresses[pod] = address

    def learn(self, processes: list[Process]) -> None:
        for process in processes:
            if process.address:
                self.add(process.address, process.name)
            elif process.is_worker and len(self._ip_named) < MAX_WORKERS:
                self._ip_named.add(process.pod)

    def name(self, party: str) -> str:
        """A pod's name or, failing that, `ip:port`."""
        pod = self.pods.get(party, party)
        if pod.startswith("pid-"):
            return self._addresses.get(pod, pod)
        host = pod.rpartition(":")[0]
        return host if host and host in self._ip_named else pod

    def address(self, name: str) -> str:
        """Empty for a client, and for a worker that never printed its address."""
        return self._addresses.get(name, name if name.rpartition(":")[2].isdigit() and ":" in name else "")


def blame(request: Request, directory: Directory) -> None:
    """Fills in the culprit and the suspects. Safe to repeat once the directory knows more."""
    if tags.TRUNCATED in request.tags:
        return  # dropped lines would pass for their parent's time
    shares: dict[tuple[str, str], int] = {}
    by_phase: dict[tuple[tuple[str, str], str], int] = {}
    may_be_parked = phases.ENTRY_KEY_WAIT not in request.phases and waits_for_key(request.params)
    for bar in request.bars:
        if bar.own_us:
            parked = may_be_parked and bar.phase in _MAY_BE_PARKED
            owner = _owner(() if parked else bar.owners, directory)
            shares[owner] = shares.get(owner, 0) + bar.own_us
            by_phase[owner, bar.phase] = by_phase.get((owner, bar.phase), 0) + bar.own_us
    largest, largest_us = ("", ""), 0
    for owner, share_us in shares.items():
        if share_us > largest_us:
            largest, largest_us = owner, share_us
    phase_us = 0
    for (owner, phase), share_us in by_phase.items():
        if owner == largest and share_us > phase_us:
            request.blamed_phase, phase_us = phase, share_us
    first, second = largest
    request.blamed_us = largest_us
    request.culprit = first if first and first == second else None
    request.suspects = [name for name in ([first] if first == second else [first, second]) if name]


def _owner(parties: tuple[str, ...], directory: Directory) -> tuple[str, str]:
    """The two ends of a link in a fixed order; a pod is a link to itself."""
    if not parties:
        return "", ""
    first = directory.name(parties[0])
    second = directory.name(parties[1]) if len(parties) > 1 else first
    return (first, second) if first <= second else (second, first)
