"""Chooses the traces that time the pods' clocks: the same ones, whichever worker read which file."""

from typing import Final

from kvwatch.join.offsets import MAX_EVENTS, ClockOffsets
from kvwatch.logs.event import Event

_TRACES_PER_POD: Final = 3  # in each partition


class ClockTraces:
    """Of every pod that meets another, however rarely, it keeps the traces with the lowest ids."""

    def __init__(self) -> None:
        self._lowest: dict[str, list[tuple[str, list[Event]]]] = {}  # by pod, in order

    def offer(self, trace_id: str, events: list[Event]) -> None:
        process = events[0].process
        first_pod, several = process.name, False
        for event in events:
            if event.process is not process:
                process = event.process
                if process.name != first_pod:
                    several = True
                    self._offer_for(process.name, trace_id, events)
        if several:
            self._offer_for(first_pod, trace_id, events)

    def take_samples(self) -> dict[tuple[str, str], list[int]]:
        chosen = {trace_id: events for lowest in self._lowest.values() for trace_id, events in lowest}
        self._lowest = {}
        clocks = ClockOffsets()
        for trace_id in sorted(chosen):
            clocks.learn(chosen[trace_id])
        return clocks.samples

    def _offer_for(self, pod: str, trace_id: str, events: list[Event]) -> None:
        lowest = self._lowest.get(pod)
        if lowest is None:
            lowest = self._lowest[pod] = []
        at = len(lowest)
        while at and trace_id < lowest[at - 1][0]:
            at -= 1
        if at < _TRACES_PER_POD and not (at and trace_id == lowest[at - 1][0]):
            lowest.insert(at, (trace_id, events if len(events) <= MAX_EVENTS else []))
            del lowest[_TRACES_PER_POD:]
