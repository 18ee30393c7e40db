"""What every joiner knows of the whole cluster: members, names, clocks, and the counts behind incidents. Pure.

All of it comes from the status subjects, which each joiner reads whole, so all of them name the same incidents.
"""

from math import inf
from statistics import median_low
from typing import Final

import msgspec

from kvwatch.base.stamps import SECOND_US
from kvwatch.cluster.protocol import Counts, Status
from kvwatch.cluster.roster import MAX_AGENTS, Roster
from kvwatch.diagnose.blame import Directory
from kvwatch.incidents.live import LiveIncidents
from kvwatch.incidents.second_counts import CellKey
from kvwatch.incidents.timeline import corrected_s
from kvwatch.incidents.wire import decode_tally
from kvwatch.join.offsets import ClockOffsets
from kvwatch.logs.event import Process

_MAX_RUNS: Final = 2 * MAX_AGENTS
_MAX_WAITING_CELLS: Final = 500_000


class Known(msgspec.Struct):
    """The part that is saved."""

    roster: Roster
    numbers: dict[str, int] = {}  # of the last counts of each process
    first_counted_in: dict[CellKey, int] = {}  # the message that first had a second which is not judged yet
    clock_samples: dict[tuple[str, str], list[int]] = {}
    pods: dict[str, str] = {}


class Overview:
    def __init__(self, known: Known, directory: Directory, incidents: LiveIncidents) -> None:
        self.known = known
        self.roster = known.roster
        self.clocks = ClockOffsets()
        self.clocks.samples = known.clock_samples
        self._directory = directory
        self._incidents = incidents
        for agent in self.roster.agents.values():
            self._learn_workers([(address, pod) for address, pod in agent.workers if not address])
        self._learn_workers(list(known.pods.items()))
        known.pods = directory.pods

    def hear(self, status: Status, sequence: int, stored_s: float) -> None:
        member = self.roster.hear(status, sequence, stored_s)
        if status.workers != member.workers:
            # Only news counts: an agent goes on naming a worker of the past, whose address may be another's by now.
            self._learn_workers([worker for worker in status.workers if worker not in member.workers])
            member.workers = status.workers
        for one, other, samples_us in status.clocks:
            self.clocks.add(one, other, samples_us)

    def count(self, counts: Counts, sequence: int) -> None:
        """Raises ValueError if the tally does not decode."""
        numbers, first_counted_in = self.known.numbers, self.known.first_counted_in
        if counts.number <= numbers.get(counts.run, 0):
            return
        tally = decode_tally(counts.tally)
        numbers.pop(counts.run, None)
        numbers[counts.run] = counts.number
        if len(numbers) > _MAX_RUNS:
            del numbers[next(iter(numbers))]
        if len(first_counted_in) >= _MAX_WAITING_CELLS:
            self._incidents.dropped["memory"] += sum(cell.requests for cell in tally.cells.values())
            return
        for key in tally.cells:
            first_counted_in.setdefault(key, sequence)
        self._incidents.merge(tally)
        self._incidents.add_resources((Process(pod, pid), at_us, text) for pod, pid, at_us, text in counts.resources)

    def take_complete_us(self, offsets_us: dict[str, int]) -> int:
        """A time on the shared clock before which every request has been counted, or 0 if there is no new one.

        A second was over when its first count was published. So it is complete once everybody has counted all
        that had ended by then. Most pods must agree, so that one with an unknown offset neither hurries nor halts it.
        """
        seconds = {key: corrected_s(key, offsets_us) for key in self.known.first_counted_in}
        counted = self.roster.counted_by_joiners()
        over: set[int] = set()
        unsure_from: dict[str, int] = {}  # by pod
        for key, sequence in self.known.first_counted_in.items():
            if sequence <= counted:
                over.add(seconds[key])
            else:
                unsure_from[key[0]] = min(seconds[key], unsure_from.get(key[0], seconds[key]))
        limit_s = median_low(unsure_from.values()) if unsure_from else inf
        complete_s = max((at_s + 1 for at_s in over if at_s <= limit_s), default=0)
        for key, at_s in seconds.items():
            if at_s < complete_s:
                del self.known.first_counted_in[key]
        return complete_s * SECOND_US

    def forget_stream(self) -> None:
        self.roster.forget_stream()
        self.known.first_counted_in = dict.fromkeys(self.known.first_counted_in, 1)

    def _learn_workers(self, workers: list[tuple[str, str]]) -> None:
        for address, pod in workers:
            process = Process(pod, 0)
            process.address, process.is_worker = address, True
            self._directory.learn([process])
