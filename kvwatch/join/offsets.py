"""How far apart the pods' clocks are, from the traces that they share. No join or duration depends on it."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Final

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.stamps import SECOND_US
from kvwatch.join.clock_evidence import QUICK_US, is_of_a_call, shows_delay
from kvwatch.logs.event import Event

MAX_PAIRS: Final = 4096
SAMPLES_PER_PAIR: Final = 15
MAX_EVENTS: Final = 64  # longer traces are retry storms or background threads
IDLE_S: Final = 600
SAME_CLOCK_US: Final = 500_000  # a smaller offset is within the error of its estimate


class ClockOffsets:
    """Estimates how far each pod's clock is ahead of the others'.

    A trace with lines from two pods is one sample for that pair. Only the latest samples are kept, so the
    estimate follows a clock that steps.
    """

    def __init__(self) -> None:
        # How far the second pod is ahead of the first.
        self.samples: Final[dict[tuple[str, str], list[int]]] = BoundedMap(MAX_PAIRS)
        self._idle_since_s: dict[tuple[str, str], float] = {}

    def learn(self, events: list[Event]) -> None:
        """`events` are one trace's. A sample is right to within about the request's duration.

        So a call that was delayed gives one only for pods that have no other.
        """
        if len(events) > MAX_EVENTS:
            return
        spans: dict[str, tuple[int, int]] = {}
        for event in events:
            if is_of_a_call(event):
                first_us, last_us = spans.get(event.process.name, (event.at_us, event.at_us))
                spans[event.process.name] = min(first_us, event.at_us), max(last_us, event.at_us)
        pods = sorted(spans)
        delayed = any(map(shows_delay, events)) or any(last - first > QUICK_US for first, last in spans.values())
        for at in range(1, len(pods)):
            if not delayed or (pods[at - 1], pods[at]) not in self.samples:
                self.add(pods[at - 1], pods[at], [spans[pods[at]][1] - spans[pods[at - 1]][1]])

    def add(self, one: str, other: str, samples_us: list[int]) -> None:
        self.samples[one, other] = (self.samples.get((one, other), []) + samples_us)[-SAMPLES_PER_PAIR:]
        self._idle_since_s.pop((one, other), 0.0)

    def forget_idle(self, now_s: float) -> None:
        """Forgets the pairs that have had no new sample for ten minutes, so that dead pods leave. Call it often."""
        self._idle_since_s = {pair: self._idle_since_s.get(pair, now_s) for pair in self.samples}
        for pair, since_s in self._idle_since_s.items():
            if now_s - since_s >= IDLE_S:
                del self.samples[pair]

    def by_pod(self) -> dict[str, int]:
        """Microseconds that each pod is ahead of the clock that most of the pods it meets share.

        The pods that were seen last come first, so a caller with room for only some keeps the living.
        """
        links: dict[str, list[tuple[int, str, int]]] = {}
        for (one, other), samples_us in self.samples.items():
            median_us = sorted(samples_us)[len(samples_us) // 2]
            links.setdefault(one, []).append((-len(samples_us), other, median_us))
            links.setdefault(other, []).append((-len(samples_us), one, -median_us))
        offsets: dict[str, int] = {}
        for start in sorted(links):
            if start not in offsets:
                offsets.update(_from_majority(_connected(start, links)))
        return {pod: offsets[pod] for pair in reversed(list(self.samples)) for pod in pair}


def seconds_ahead(offsets_us: Mapping[str, int], pod: str) -> int:
    """Whole seconds: offsets are estimates, and a verdict should not change with their noise."""
    return round(offsets_us.get(pod, 0) / SECOND_US)


def real_offsets(offsets_us: Mapping[str, int]) -> dict[str, int]:
    """The clock offsets that are large enough to correct."""
    return {pod: ahead_us for pod, ahead_us in offsets_us.items() if abs(ahead_us) >= SAME_CLOCK_US}


def _connected(start: str, links: dict[str, list[tuple[int, str, int]]]) -> dict[str, int]:
    """How far each pod that can be reached from `start` is ahead of it. Pairs with more samples are used first."""
    group = {start: 0}
    pending = [start]
    for pod in pending:
        for _, other, ahead_us in sorted(links[pod]):
            if other not in group:
                group[other] = group[pod] + ahead_us
                pending.append(other)
    return group


def _from_majority(group: dict[str, int]) -> dict[str, int]:
    """The same offsets, measured from the middle of the largest set of clocks that agree."""
    values = sorted(group.values())
    firsts = [bisect_left(values, value - SAME_CLOCK_US) for value in values]
    count, first = max([(last - first + 1, first) for last, first in enumerate(firsts)])
    shared_us = values[first + count // 2]
    return {pod: offset_us - shared_us for pod, offset_us in group.items()}
