"""What one worker was doing at one moment: its requests in flight, silences, resources, changes and warnings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from kvwatch.base.errors import KvwatchError
from kvwatch.base.stamps import SECOND_US, without_zone
from kvwatch.changes.change import Change, shifted
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.phases import HOP_ROLES, PHASE_BY_NAME
from kvwatch.diagnose.request import Bar, Request
from kvwatch.incidents.offline import RangeCounts
from kvwatch.join.offsets import seconds_ahead
from kvwatch.logs.event import Event, Message
from kvwatch.logs.message_type import Role
from kvwatch.logs.resources import ResourceSample, resource_samples
from kvwatch.offline.analyse import Logs
from kvwatch.offline.times import Moment
from kvwatch.query.presence import Presence
from kvwatch.query.selection import Selection, names_of
from kvwatch.query.sources import LogSource, Source
from kvwatch.query.story import ESTIMATE_NOISE_US, owners_of
from kvwatch.stats.lives import Lives
from kvwatch.store.row_ids import Search

MAX_IN_FLIGHT: Final = 1000
MAX_WARNING_KINDS: Final = 200
_MAX_PODS_NAMED: Final = 8
_CHANGES_BEFORE_US: Final = 3600 * SECOND_US
_CHANGES_AFTER_US: Final = 600 * SECOND_US


class InFlight(NamedTuple):
    """A piece of work that spans the moment. `start_us` counts from the moment, so it is negative.

    `role` is what the pod was to it: `entry`, `master`, `data` or `client`. `phase` is where it was at that moment,
    and `owners` who that time belongs to. `took_us` is None if the logs show no end.
    """

    start_us: int
    took_us: int | None
    trace_id: str
    role: str
    op: str
    outcome: str | None
    phase: str | None
    owners: list[str]
    client: str | None
    uncertain: bool = False  # the lines do not show which of the owners it was


@dataclass
class WarningKind:
    """The warnings or errors that one line of the datasystem's source wrote. `sample` is the nearest to the moment."""

    count: int
    at_us: int
    sample: str


@dataclass
class WorkerMoment:
    """A reducer that gathers it all. Times are on the pod's own clock, and `around_us` reaches to both sides."""

    pod: str
    at_us: int
    around_us: int
    directory: Directory
    offsets_us: Mapping[str, int]
    selection: Selection
    kept_only: bool
    presence: Presence
    counts: RangeCounts | None  # of all requests, since changes are found in them
    end_of_logs_us: int = 0  # tells a worker that fell silent from logs that simply end
    in_flight: list[InFlight] = field(default_factory=list)
    in_flight_count: int = 0
    warnings: dict[str, WarningKind] = field(default_factory=dict)  # by level and source line
    resources: list[ResourceSample] = field(default_factory=list)  # the last before the moment, and the first after
    changes: list[Change] = field(default_factory=list)  # its own and its clients'

    def __post_init__(self) -> None:
        self._selects = self.selection.predicate(self.directory)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("presence", "counts", "in_flight", "in_flight_count", "warnings")
        }

    def wants_detail(self, request: Request) -> bool:
        return 0 <= self._age_us(request) <= request.total_us and self._selects(request)

    def observe(self, request: Request) -> None:
        if self.counts is not None:
            self.counts.observe(request)
        if not self.wants_detail(request):
            return
        age_us = self._age_us(request)
        spanning = [bar for bar in request.bars if bar.start_us <= age_us <= bar.start_us + bar.took_us]
        if role := self._role(request, spanning):
            innermost = max(spanning, key=lambda bar: bar.depth, default=None)
            phase, owners = (None, []) if innermost is None else (innermost.phase, owners_of(innermost, self.directory))
            is_uncertain = innermost is not None and innermost.uncertain
            names = request.trace_id, role, request.op, request.outcome
            self._add(1, [InFlight(-age_us, request.total_us, *names, phase, owners, request.client, is_uncertain)])

    def observe_trace(self, events: list[Event], requests: list[Request]) -> None:
        own = [event for event in events if event.process.name == self.pod]
        for event in own:
            self.presence.add(event)
            if abs(event.at_us - self.at_us) <= self.around_us:
                _, level, place, *_ = (part.strip() for part in event.text.split("|", 3))
                if level != "I":
                    self._note_warning(f"{level} {place}", WarningKind(1, event.at_us, event.text))
        if own and not requests and self.selection == Selection() and (work := self._work_for_others(own)):
            self._add(1, [work])

    def merge(self, other: "WorkerMoment") -> None:
        if self.counts is not None and other.counts is not None:
            self.counts.merge(other.counts)
        self._add(other.in_flight_count, other.in_flight)
        for place, kind in other.warnings.items():
            self._note_warning(place, kind)
        self.presence.merge(other.presence)

    def _age_us(self, request: Request) -> int:
        """How long the request had run at the moment. An offset too small to be trusted is left out."""
        offset_us = self.offsets_us.get(request.clock, 0) - self.offsets_us.get(self.pod, 0)
        noise_us = without_zone(offset_us) if abs(without_zone(offset_us)) < ESTIMATE_NOISE_US else 0
        return self.at_us - (request.end_us - request.total_us - offset_us + noise_us)

    def _role(self, request: Request, spanning: list[Bar]) -> str | None:
        if self.pod in (request.node, request.client):
            return "entry" if request.node == self.pod else "client"
        for bar in reversed(spanning):
            if self.pod in owners_of(bar, self.directory):
                return HOP_ROLES.get(PHASE_BY_NAME[bar.phase].hop, "entry")
        return None

    def _work_for_others(self, events: list[Event]) -> InFlight | None:
        """For a trace with no access record here: a timed line that spans the moment, or a call that never ended."""
        messages = sorted((each for each in events if isinstance(each, Message)), key=lambda each: each.at_us)
        for each in messages:
            if each.took_us and each.at_us - each.took_us <= self.at_us <= each.at_us:
                is_served = each.type.role in (Role.CALLEE, Role.URMA)
                role = HOP_ROLES.get(each.type.hop, "data") if is_served else "entry"
                phase = each.type.phase or f"{each.type.hop}_{'process' if is_served else 'rpc'}"
                owners = [self.pod, self.directory.name(each.peer)] if each.peer and not is_served else [self.pod]
                start_us = each.at_us - each.took_us - self.at_us
                names = each.trace_id, role, each.type.rpc or each.type.name, None
                return InFlight(start_us, each.took_us, *names, phase if phase in PHASE_BY_NAME else None, owners, None)
        last = max(events, key=lambda each: each.at_us)
        age_us = self.at_us - last.at_us
        if isinstance(last, Message) and last.type.role is Role.BEGIN and 0 <= age_us <= self.around_us:
            owners = [self.pod, self.directory.name(last.peer) or "?"]
            return InFlight(-age_us, None, last.trace_id, "entry", last.type.rpc, None, None, owners, None)
        return None

    def _add(self, count: int, found: list[InFlight]) -> None:
        self.in_flight_count += count
        self.in_flight += found
        if len(self.in_flight) > 2 * MAX_IN_FLIGHT:
            self.in_flight = self.oldest_in_flight()

    def oldest_in_flight(self) -> list[InFlight]:
        return sorted(self.in_flight, key=lambda each: (each.start_us, each.trace_id))[:MAX_IN_FLIGHT]

    def _note_warning(self, place: str, kind: WarningKind) -> None:
        known = self.warnings.get(place)
        if known is not None:
            nearest = min(known, kind, key=lambda each: (abs(each.at_us - self.at_us), each.sample))
            self.warnings[place] = WarningKind(known.count + kind.count, nearest.at_us, nearest.sample)
        elif len(self.warnings) < MAX_WARNING_KINDS:
            self.warnings[place] = kind


def find_moment(source: Source, typed_pod: str, at: Moment, around_us: int, selection: Selection) -> WorkerMoment:
    at_us = at.resolve(*source.logged_span_us)

    def gather(pod: str, lives: Lives | None = None, logs: Logs | None = None) -> WorkerMoment:
        known, signs = (dict(source.offsets), selection, source.kept_only), lives.signs_of(pod) if lives else []

        def new_moment() -> WorkerMoment:
            presence, counts = Presence(at_us, around_us, signs), RangeCounts(logs) if logs else None
            return WorkerMoment(pod, at_us, around_us, source.directory, *known, presence, counts)

        return source.reduce(new_moment)

    if isinstance(source, LogSource):
        survey = source.logs.survey
        # Only a pass gives the clock offsets and all the workers' names. A second is needed if they change anything.
        moment = gather(source.directory.name(typed_pod), survey.lives, source.logs)
        assert moment.counts is not None
        samples, changes = resource_samples(survey.resources), moment.counts.judge(survey).changes
        pod = _pod_called(typed_pod, {pod for pod, _ in survey.coverage} | set(survey.peers), source.directory)
        aheads_us = [0, *source.offsets.values()]
        if pod != moment.pod or max(aheads_us) - min(aheads_us) >= ESTIMATE_NOISE_US:
            moment = gather(pod, survey.lives)
        ends_us = [
            min(coverage.stretches()[-1][1] * SECOND_US, survey.last_us) - source.offsets.get(writer, 0)
            for (writer, _), coverage in survey.coverage.items()
        ]
        moment.end_of_logs_us = max(ends_us, default=0) + source.offsets.get(pod, 0)
    else:
        samples, changes = source.reader.resources(), source.reader.changes()
        kept = {typed_pod for each in source.reader.readers if each.find(Search(pod=typed_pod, limit=1))}
        pod = _pod_called(typed_pod, {sample.pod for sample in samples} | kept, source.directory)
        moment = gather(pod)
    ahead_us = seconds_ahead(source.offsets, pod) * SECOND_US
    changes = shifted([each for each in changes if pod in (each.pod, each.worker)], lambda at_us: at_us + ahead_us)
    moment.changes = [each for each in changes if -_CHANGES_BEFORE_US <= each.at_us - at_us <= _CHANGES_AFTER_US]
    own = [sample for sample in samples if sample.pod == pod]
    before, after = [each for each in own if each.at_us <= at_us], [each for each in own if each.at_us > at_us]
    moment.resources = before[-1:] + after[:1]
    return moment


def _pod_called(typed: str, parties: set[str], directory: Directory) -> str:
    pods = {directory.name(each) for each in parties | set(directory.pods) if each}
    matching = [typed] if typed in pods else sorted(pod for pod in pods if typed in names_of(pod, directory))
    if len(matching) == 1:
        return matching[0]
    listed = matching or sorted(pods, key=lambda pod: (not directory.address(pod), pod))
    names = ", ".join(listed[:_MAX_PODS_NAMED]) + (" and more" if len(listed) > _MAX_PODS_NAMED else "")
    raise KvwatchError(
        f"{typed} fits several pods: {names}" if matching else f"no pod is called {typed}; there are {names}"
    )
