"""All that is known of one trace: its requests, its lines on one clock, and what its worker was doing meanwhile."""

import heapq
import math
from dataclasses import dataclass
from itertools import islice
from typing import Final, NamedTuple

from kvwatch.base.errors import KvwatchError
from kvwatch.base.stamps import SECOND_US, without_zone
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Bar, Request
from kvwatch.logs.event import Access, Event
from kvwatch.logs.kinds import SDK_ACCESS
from kvwatch.logs.operations import WORKER
from kvwatch.offline.analyse import Logs
from kvwatch.offline.focus import Focus
from kvwatch.offline.splitter import INFO
from kvwatch.query.sources import ALL_ARE_SLOW, LogSource, Source, StoreSource, judged
from kvwatch.store.stores import Place

MAX_NEIGHBOURS: Final = 200
ESTIMATE_NOISE_US: Final = 20_000  # an estimated clock offset can be this wrong
_MAX_CANDIDATES: Final = 6
_MAX_KEPT_LOOKED_AT: Final = 500
_MAX_KEPT_NEARBY: Final = 3000
_REACHES_US: Final = (50_000, 500_000, 5 * SECOND_US, 60 * SECOND_US)


class TimedLine(NamedTuple):
    """A log line, with its time on the clock of the trace's first request."""

    at_us: int
    event: Event


class Neighbour(NamedTuple):
    """Another request's handler, timed on the worker's own clock from the start of this trace's there."""

    start_us: int
    took_us: int
    trace_id: str
    op: str
    outcome: str
    client: str


class Visit(NamedTuple):
    """When a trace was on its entry worker, by that worker's clock."""

    trace_id: str
    node: str
    first_us: int
    last_us: int

    def overlaps(self, record: Access) -> bool:
        """Whether the record is of a handler that ran on that worker meanwhile."""
        is_meanwhile = record.at_us >= self.first_us and record.at_us - record.took_us <= self.last_us
        return is_meanwhile and record.process.pod == self.node


class Neighbours:
    """A reducer that finds the other requests which were on the worker during a visit. It keeps the longest."""

    def __init__(self, visit: Visit | None) -> None:
        self._visit = visit
        self.count = 0
        self.found: list[Neighbour] = []

    def observe(self, request: Request) -> None:
        visit = self._visit
        if visit is None or request.node != visit.node or request.trace_id == visit.trace_id:
            return
        for record in _handlers(request):
            if visit.overlaps(record):
                start_us = record.at_us - record.took_us
                names = request.trace_id, record.operation.name, request.outcome, request.client or ""
                self._add(1, [Neighbour(start_us - visit.first_us, record.took_us, *names)])
                return

    def merge(self, other: "Neighbours") -> None:
        self._add(other.count, other.found)

    def _add(self, count: int, found: list[Neighbour]) -> None:
        self.count += count
        self.found = heapq.nlargest(MAX_NEIGHBOURS, self.found + found, key=lambda each: (each.took_us, each))


@dataclass
class Story:
    """Everything that `show` prints about one trace id."""

    trace_id: str
    requests: list[Request]
    lines: list[TimedLine]
    corrections_us: dict[str, int]  # what was subtracted from each pod's timestamps
    visit: Visit | None
    neighbours: Neighbours
    kept_only: bool
    directory: Directory


class ExcerptTooSmall(Exception):
    """Lines that were not read may change the story."""


def find_story(source: Source, prefix: str) -> Story:
    return _from_logs(source, prefix) if isinstance(source, LogSource) else _from_store(source, prefix)


def _from_logs(source: LogSource, prefix: str) -> Story:
    logs = source.logs
    trace_id = _only(logs.trace_ids(prefix, _MAX_CANDIDATES), prefix, "in these logs")
    events = logs.trace(trace_id)
    visit = _visit(_with_detail(events, logs.survey.directory))
    wants, pod = (visit.overlaps, visit.node) if visit else (lambda record: False, None)
    for rough_clocks in (True, False):
        focus = Focus(wants, pod=pod, rough_clocks=rough_clocks)
        neighbours = logs.reduce(lambda: Neighbours(visit), slow=ALL_ARE_SLOW, focus=focus)
        # Only now, after a second pass, does the directory know every worker's name.
        requests = _with_detail(events, logs.survey.directory)
        lines, corrections_us = _timeline(requests, events, source.offsets)
        fits = not corrections_us and _fit_as_logged(requests, events)
        needs_clocks = not fits and _may_depend_on_estimate(events, source.offsets, corrections_us)
        if logs.survey.excerpt_us and (needs_clocks or not _is_within_excerpt(logs, events, visit, neighbours)):
            raise ExcerptTooSmall
        if not logs.is_shelved or not needs_clocks:
            break
    source.warn()
    _judge(requests, source.slow)
    return Story(trace_id, requests, lines, corrections_us, visit, neighbours, False, source.directory)


def _judge(requests: list[Request], slow: SlowLimits | None) -> None:
    """Nobody is blamed for a request that is neither slow nor failed."""
    for request in requests:
        if not judged(request, slow).troubled:
            request.culprit, request.suspects, request.uncertain = None, [], False


def _is_within_excerpt(logs: Logs, events: list[Event], visit: Visit | None, neighbours: Neighbours) -> bool:
    """Whether what was read names the workers, shows since when their INFO logs run, and has the visits whole."""
    survey = logs.survey
    since_us, until_us = survey.excerpt_us or (0, 0)
    has_sdk_logs = any(role == SDK_ACCESS for _, role in survey.coverage)
    first_us = visit.first_us if visit else 0
    return (
        logs.are_workers_named
        and (visit is None or since_us <= visit.first_us <= visit.last_us <= until_us)
        and all(
            survey.directory.info_logs.get(event.process.key, math.inf) <= event.at_us
            for event in events
            if (event.process.pod, INFO) in survey.coverage
        )
        and all(
            since_us <= first_us + each.start_us <= until_us - each.took_us and (each.client or not has_sdk_logs)
            for each in neighbours.found
        )
    )


def _fit_as_logged(requests: list[Request], events: list[Event]) -> bool:
    """Whether each pod's first line lies within the first request. No estimate would then move a line."""
    return all(
        any(request.end_us - request.total_us <= first_us <= request.end_us for request in requests[:1])
        for first_us in _first_lines_us(events).values()
    )


def _first_lines_us(events: list[Event]) -> dict[str, int]:
    """By pod."""
    return {event.process.name: event.at_us for event in sorted(events, key=lambda event: -event.at_us)}


def _may_depend_on_estimate(events: list[Event], offsets: dict[str, int], corrections_us: dict[str, int]) -> bool:
    """False if the trace's clocks clearly agree, but for time zones, and no line had to be moved by an estimate."""
    pods = {event.process.name for event in events}
    if len(pods) < 2:
        return False
    if not pods <= offsets.keys() or any(map(without_zone, corrections_us.values())):
        return True
    aheads_us = [without_zone(offsets[pod] - offsets[min(pods)]) for pod in pods]
    return max(aheads_us) - min(aheads_us) >= ESTIMATE_NOISE_US // 2


def _with_detail(events: list[Event], directory: Directory) -> list[Request]:
    """Only slow requests get a waterfall, so here all count as slow."""
    return sorted(Diagnoser(ALL_ARE_SLOW, directory).diagnose(events).requests, key=_start)


def _from_store(source: StoreSource, prefix: str) -> Story:
    reader = source.reader
    where = "in this state directory, which keeps only slow and failed requests"
    trace_id = _only(reader.trace_ids(prefix, _MAX_CANDIDATES), prefix, where)
    requests = sorted(reader.trace(trace_id), key=_start)
    if not requests:
        raise KvwatchError(f"trace {trace_id} has just been pruned")
    _judge(requests, source.given_slow)
    events = list({event.text: event for request in requests for event in request.events}.values())
    visit = _visit(requests)
    neighbours = Neighbours(visit)
    offsets = source.offsets
    if visit is not None:
        for place in _kept_during(source, visit, offsets):
            if (other := reader.detailed(place)) is not None:
                neighbours.observe(other)
    source.directory.learn([event.process for event in events])
    return Story(trace_id, requests, *_timeline(requests, events, offsets), visit, neighbours, True, source.directory)


def _kept_during(source: StoreSource, visit: Visit, offsets: dict[str, int]) -> list[Place]:
    """The places of the requests that may have been on the worker during the visit, the longest first."""
    shifts_us = {pod: offset_us - offsets.get(visit.node, 0) for pod, offset_us in offsets.items()}
    whole_seconds = {round(shift_us / SECOND_US) * SECOND_US for shift_us in (0, *shifts_us.values())}
    found = {}
    for place, other in _kept_near(source, visit, whole_seconds).items():
        end_us = other.end_us - shifts_us.get(other.clock, 0)
        overlaps = end_us - other.total_us - SECOND_US <= visit.last_us and end_us + SECOND_US >= visit.first_us
        if other.node == visit.node and (overlaps or other.clock not in shifts_us):
            found[place] = max(end_us - other.total_us - visit.last_us, visit.first_us - end_us, 0), -other.total_us
    return sorted(found, key=found.__getitem__)[:_MAX_KEPT_LOOKED_AT]


def _kept_near(source: StoreSource, visit: Visit, shifts_us: set[int]) -> dict[Place, Request]:
    """By place, the requests that end near the visit, on any of some clocks. If few do, it looks further."""
    found: dict[Place, Request] = {}
    for reach_us in _REACHES_US:
        for shift_us in sorted(shifts_us, key=abs):
            rows = source.reader.rows(max(visit.first_us + shift_us - reach_us, 0), visit.last_us + shift_us + reach_us)
            found.update(islice(rows, _MAX_KEPT_NEARBY))
            if len(found) >= _MAX_KEPT_NEARBY:
                return found
    return found


def owners_of(bar: Bar, directory: Directory) -> list[str]:
    return list(dict.fromkeys(directory.name(owner) or "?" for owner in bar.owners))


def _only(trace_ids: list[str], prefix: str, where: str) -> str:
    if prefix in trace_ids:
        return prefix
    if not trace_ids:
        raise KvwatchError(f"no trace id starts with {prefix!r} {where}")
    if len(trace_ids) > 1:
        listed = ", ".join(trace_ids[: _MAX_CANDIDATES - 1]) + (", ..." if len(trace_ids) >= _MAX_CANDIDATES else "")
        raise KvwatchError(f"several trace ids start with {prefix!r}: {listed}")
    return trace_ids[0]


def _start(request: Request) -> tuple[bool, int]:
    return request.side == WORKER, request.end_us - request.total_us


def _handlers(request: Request) -> list[Access]:
    records = [event for event in request.events if isinstance(event, Access)]
    return [record for record in records if record.operation.side == WORKER and record.process.pod == request.node]


def _visit(requests: list[Request]) -> Visit | None:
    for request in requests:
        if request.node and (records := _handlers(request)):
            first_us = min(record.at_us - record.took_us for record in records)
            return Visit(request.trace_id, request.node, first_us, max(record.at_us for record in records))
    return None


def _timeline(
    requests: list[Request], events: list[Event], offsets: dict[str, int]
) -> tuple[list[TimedLine], dict[str, int]]:
    """An estimated offset is right only to some milliseconds, so lines that fit without it are left as they are."""
    corrections_us = {}
    ends_us = [request.end_us for request in requests[:1]]
    own_pods = [event.process.name for event in events if isinstance(event, Access) and event.at_us in ends_us]
    own_us = offsets.get(min(own_pods, default=""), 0)
    for pod, first_us in sorted(_first_lines_us(events).items()):
        offset_us = offsets.get(pod, own_us) - own_us
        zone_us = offset_us - without_zone(offset_us)
        may_be_noise = abs(offset_us - zone_us) < ESTIMATE_NOISE_US  # then a late start is late work
        fits = any(
            request.end_us - request.total_us <= first_us - zone_us
            and (may_be_noise or first_us - zone_us <= request.end_us)
            for request in requests
        )
        if correction_us := zone_us if fits else offset_us:
            corrections_us[pod] = correction_us
    lines = [TimedLine(event.at_us - corrections_us.get(event.process.name, 0), event) for event in events]
    return sorted(lines, key=lambda line: (line.at_us, line.event.text)), corrections_us
