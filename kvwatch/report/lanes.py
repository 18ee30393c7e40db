"""The proof on an incident's page: a thin lane for each node, all on one time axis, drawn as inline SVG."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import inf
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.request import ERROR, Request
from kvwatch.incidents.causes import Cause
from kvwatch.incidents.incident import Incident
from kvwatch.report.content import Content
from kvwatch.stats.life import Absence
from kvwatch.stats.lives import Lives

_MARGIN_S: Final = 30  # drawn before and after an incident, at least
_MAX_BINS: Final = 120
_MAX_OTHERS: Final = 4  # lanes beside those of the suspects
_MAX_POINTS: Final = 240  # of a lane


class Axis(NamedTuple):
    """Whole seconds on the shared clock. The end is exclusive."""

    first_s: int
    last_s: int

    @property
    def bin_s(self) -> int:
        return (self.last_s - self.first_s) // _MAX_BINS + 1

    def place(self, at_s: float) -> float:
        """In percent of the width."""
        return round(100 * min(1, max(0, (at_s - self.first_s) / (self.last_s - self.first_s))), 2)


class RequestLane(NamedTuple):
    """The kept requests that point at a node or a link. Without a name, those that point at nobody."""

    name: str
    is_suspect: bool
    bins: Counter[int]  # by the second in which each begins
    during: int  # how many of them ended in the incident's own time


class WorkerLane(NamedTuple):
    """What one worker's resource.log shows."""

    name: str
    is_suspect: bool
    beats_s: list[float]
    absence: Absence | None
    ran_throughout: bool
    memory: list[tuple[float, float]]  # a time, and the share in use

    @property
    def peak_memory(self) -> float:
        return max((ratio for _, ratio in self.memory), default=0)


def axis_around(incident: Incident) -> Axis:
    """An open incident has no time after it."""
    start_s, end_s = incident.start_us // SECOND_US, incident.end_us // SECOND_US
    margin_s = max(_MARGIN_S, (end_s - start_s) // 2)
    return Axis(max(0, start_s - margin_s), end_s + (1 if incident.open else margin_s))


def request_lanes(incident: Incident, requests: Iterable[Request], axis: Axis, content: Content) -> list[RequestLane]:
    """The suspect comes first, then the most suspected of the others. Slow means what it does in the verdict."""
    suspects, party = set(content.names(incident.suspects)), " ↔ ".join(incident.suspects)
    bins: dict[str, Counter[int]] = defaultdict(Counter)
    during = Counter[str]()
    for request in requests:
        at_s = content.time_us(request.end_us, request.clock) // SECOND_US
        counts = request.outcome == ERROR or request.total_us >= (incident.over_us or 0)
        if counts and axis.first_s <= at_s < axis.last_s:
            names = content.names(filter(None, request.suspects))
            for name in [party] if suspects and suspects.issubset(names) else names or [""]:
                bins[name][at_s - (at_s - axis.first_s) % axis.bin_s] += 1
                if incident.start_us <= at_s * SECOND_US < incident.end_us:
                    during[name] += 1
    if not bins:
        return []
    others = sorted(bins.keys() - {party, ""}, key=lambda name: (-during[name], -bins[name].total(), name))
    shown = ([party] if party else []) + others[:_MAX_OTHERS] + ([""] if "" in bins else [])
    return [RequestLane(name, bool(name) and name == party, bins[name], during[name]) for name in shown]


def worker_lanes(incident: Incident, axis: Axis, content: Content) -> list[WorkerLane]:
    """The suspects come first, then those that were absent, then the fullest."""
    by_pod = content.resources_by_pod()
    lives = Lives(len(by_pod), len(content.resources))
    lives.offsets_us = content.offsets_us
    lives.add_samples(content.resources)
    during_s, lanes = (incident.start_us / SECOND_US, incident.end_us / SECOND_US), []
    for pod, samples in by_pod.items():
        timed = [(content.time_us(each.at_us, pod) / SECOND_US, each.memory_ratio) for each in samples]
        shown = [(at_s, ratio) for at_s, ratio in timed if axis.first_s <= at_s < axis.last_s]
        shown = shown[:: len(shown) // _MAX_POINTS + 1]
        name = content.name(pod)
        is_suspect = name in content.names(incident.suspects)
        # That a log stops may only mean that the rest is not read yet, unless the verdict has found the worker gone.
        absence = lives.absence(pod, *during_s, now_s=inf if is_suspect and incident.cause is Cause.GONE else 0)
        # Only a later heartbeat shows that it ran to the end.
        ran = timed[-1][0] >= during_s[1] and lives.ran_throughout(pod, *during_s)
        memory = [(at_s, ratio) for at_s, ratio in shown if ratio is not None]
        if shown or absence:
            lanes.append(WorkerLane(name, is_suspect, [at_s for at_s, _ in shown], absence, ran, memory))
    lanes.sort(key=lambda lane: (not lane.is_suspect, not lane.absence, -round(lane.peak_memory, 1), lane.name))
    return lanes[: len(incident.suspects) + _MAX_OTHERS]
