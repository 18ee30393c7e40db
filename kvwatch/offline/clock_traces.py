"""Chooses the traces from which the offsets between the pods' clocks are estimated."""

from typing import Final

from kvwatch.join.clock_evidence import shows_delay
from kvwatch.join.offsets import MAX_EVENTS, ClockOffsets
from kvwatch.logs.event import Event

_TRACES_PER_POD: Final = 3  # between two calls of `take_samples`


class ClockTraces:
    """Keeps a few traces for every pod that shares a trace with another pod, however rarely it does.

    It keeps those with the lowest ids, so the choice does not depend on the order of reading. With `quick_only`, a
    delayed call gives no sample. That suits an excerpt, in which most calls may have met one stall.
    """

    def __init__(self, quick_only: bool) -> None:
        self._quick_only: Final = quick_only
        self._lowest: dict[str, dict[str, list[Event]]] = {}  # by pod and trace id
        self._highest_ids: dict[str, str] = {}  # by pod, once it has all its traces

    def offer(self, trace_id: str, events: list[Event]) -> None:
        if self._quick_only and any(shows_delay(event) for event in events):
            return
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
        """For pairs of pods, samples of how far the second is ahead of the first. The traces are then forgotten."""
        chosen = {trace_id: events for lowest in self._lowest.values() for trace_id, events in lowest.items()}
        self._lowest, self._highest_ids = {}, {}
        clocks = ClockOffsets()
        for trace_id in sorted(chosen):
            clocks.learn(chosen[trace_id])
        return clocks.samples

    def _offer_for(self, pod: str, trace_id: str, events: list[Event]) -> None:
        highest_id = self._highest_ids.get(pod)
        if highest_id is not None and trace_id >= highest_id:
            return
        lowest = self._lowest.setdefault(pod, {})
        lowest.setdefault(trace_id, events if len(events) <= MAX_EVENTS else [])
        if len(lowest) > _TRACES_PER_POD:
            del lowest[max(lowest)]
        if len(lowest) == _TRACES_PER_POD:
            self._highest_ids[pod] = max(lowest)
