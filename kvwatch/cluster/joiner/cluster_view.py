"""What every joiner knows of the whole cluster: members, names, clocks, and the counts behind incidents. Pure."""

from collections.abc import Callable
from math import inf
from statistics import median_low
from typing import Final

import msgspec

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.stamps import SECOND_US
from kvwatch.cluster.joiner.roster import MAX_AGENTS, Roster
from kvwatch.cluster.protocol import CountsMessage, Heartbeat
from kvwatch.diagnose.directory import Directory
from kvwatch.incidents.counts_format import decode_counts
from kvwatch.incidents.live import LiveIncidents
from kvwatch.incidents.second_counts import CellKey
from kvwatch.incidents.seconds import corrected_s
from kvwatch.join.offsets import ClockOffsets
from kvwatch.logs.event import Process

_MAX_RUNS: Final = 2 * MAX_AGENTS
_MAX_WAITING_CELLS: Final = 500_000


class SavedView(msgspec.Struct):
    """The part of a `ClusterView` that a checkpoint holds."""

    roster: Roster
    numbers: dict[str, int] = {}  # of the last counts of each process
    first_counted_in: dict[CellKey, int] = {}  # for each cell that is not judged yet, the first message that had it
    clock_samples: dict[tuple[str, str], list[int]] = {}
    pods: dict[str, str] = {}
    info_logs: dict[str, int] = {}


class ClusterView:
    """Takes in heartbeats and counts. Each joiner reads all of them, so all joiners find the same incidents."""

    def __init__(
        self,
        saved: SavedView,
        directory: Directory,
        incidents: LiveIncidents,
        observe_resources: Callable[[list[tuple[Process, int, str]]], None],
    ) -> None:
        self.saved = saved
        saved.numbers = BoundedMap[str, int](_MAX_RUNS).filled(saved.numbers)
        self.roster = saved.roster
        self.clocks = ClockOffsets()
        self.clocks.samples.update(saved.clock_samples)
        self._directory = directory
        self._incidents = incidents
        self._observe_resources = observe_resources
        for agent in self.roster.agents.values():
            self._learn_workers([(address, pod) for address, pod in agent.workers if not address])
        self._learn_workers(list(saved.pods.items()))
        directory.info_logs.update(saved.info_logs)
        saved.pods, saved.info_logs, saved.clock_samples = directory.pods, directory.info_logs, self.clocks.samples

    def hear(self, heartbeat: Heartbeat, sequence: int, stored_s: float) -> None:
        member = self.roster.hear(heartbeat, sequence, stored_s)
        if heartbeat.workers != member.workers:
            # Only news counts: an agent goes on naming a worker of the past, whose address may be another's by now.
            self._learn_workers([worker for worker in heartbeat.workers if worker not in member.workers])
            member.workers = heartbeat.workers
        for process_key, from_us in heartbeat.info_logs:
            self._directory.add_info_log(process_key, from_us)
        for one, other, samples_us in heartbeat.clocks:
            self.clocks.add(one, other, samples_us)

    def count(self, message: CountsMessage, sequence: int) -> None:
        """Raises ValueError if the counts do not decode."""
        numbers, first_counted_in = self.saved.numbers, self.saved.first_counted_in
        if message.number <= numbers.get(message.run, 0):
            return
        counts = decode_counts(message.counts)
        early = None if message.early is None else decode_counts(message.early)
        numbers[message.run] = message.number
        if len(first_counted_in) >= _MAX_WAITING_CELLS:
            self._incidents.dropped["memory"] += sum(cell.requests for cell in counts.cells.values())
            return
        for key in counts.cells:
            first_counted_in.setdefault(key, sequence)
        self._incidents.merge(counts)
        if early is None:
            self._incidents.early.replace(counts)
        else:
            self._incidents.early.add(early)
        self._observe_resources([(Process(pod, pid), at_us, text) for pod, pid, at_us, text in message.resources])

    def take_complete_us(self, offsets_us: dict[str, int]) -> int:
        """A time on the shared clock before which every request has been counted, or 0 if there is no new one.

        A second was over when its first count was published. So it is complete once everybody has counted all
        that had ended by then. Most pods must agree, so that one with an unknown offset neither hurries nor halts it.
        """
        seconds = {key: corrected_s(key, offsets_us) for key in self.saved.first_counted_in}
        counted = self.roster.counted_by_joiners()
        over: set[int] = set()
        unsure_from: dict[str, int] = {}  # by pod
        for key, sequence in self.saved.first_counted_in.items():
            if sequence <= counted:
                over.add(seconds[key])
            else:
                unsure_from[key[0]] = min(seconds[key], unsure_from.get(key[0], seconds[key]))
        limit_s = median_low(unsure_from.values()) if unsure_from else inf
        complete_s = max((at_s + 1 for at_s in over if at_s <= limit_s), default=0)
        for key, at_s in seconds.items():
            if at_s < complete_s:
                del self.saved.first_counted_in[key]
        return complete_s * SECOND_US

    def forget_stream(self) -> None:
        self.roster.forget_stream()
        self.saved.first_counted_in = dict.fromkeys(self.saved.first_counted_in, 1)

    def _learn_workers(self, workers: list[tuple[str, str]]) -> None:
        for address, pod in workers:
            process = Process(pod, 0)
            process.address, process.is_worker = address, True
            self._directory.learn([process])
