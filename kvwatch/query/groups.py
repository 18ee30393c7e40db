"""Sorts requests into groups, for `stats` and `freq`. The two sides are never in one group."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from kvwatch.base.errors import KvwatchError
from kvwatch.base.stamps import format_stamp
from kvwatch.diagnose.request import Request
from kvwatch.offline.times import TimeZones
from kvwatch.query.output import Form, write_rows
from kvwatch.stats.dimensions import DIMENSIONS, OF_RECORD, Dimension, Value, Values, pod_at
from kvwatch.stats.distribution import EXACT, Distribution
from kvwatch.stats.objectives import Objective, ObjectiveCounts
from kvwatch.stats.sums import PhaseSums, RequestSums, time_in
from kvwatch.stats.time_covered import TimeCovered

if TYPE_CHECKING:
    from kvwatch.query.sources import Source

MAX_GROUPS: Final = 50_000
MAX_CELLS: Final = 400_000  # distinct durations, in all groups together
MAX_SPANS: Final = 400_000  # pods and days, in all groups together
_FEWER_DIGITS: Final = {EXACT: 4, 4: 3, 3: 2}

PHASE: Final = "phase"
START: Final = "start"
Labels = tuple[Value, ...]


class Grouping(NamedTuple):
    """How to group, as the options `--by`, `--phase` and `--every` say."""

    by: Sequence[str]
    phase: str | None = None  # the one phase or hop to measure
    every_us: int = 0

    @property
    def of_phases(self) -> bool:
        """Whether phases are measured instead of whole requests."""
        return PHASE in self.by or self.phase is not None

    @property
    def names(self) -> list[str]:
        """The labels of each group, in the order in which they are printed."""
        dimensions = [each for name in self.by if name != PHASE for each in (*DIMENSIONS[name].within, name)]
        names = (START if self.every_us else None, "side", *dimensions, PHASE if self.of_phases else None)
        return list(dict.fromkeys(filter(None, names)))

    @property
    def needs_totals_only(self) -> bool:
        return not self.of_phases and OF_RECORD.issuperset(self.by)


class Group(NamedTuple):
    """The requests that share `labels`. `measured` holds their totals, or a phase's time where it was seen."""

    labels: dict[str, Any]
    requests: RequestSums
    measured: Distribution
    spans: TimeCovered  # in a series, those of all groups together

    @property
    def unseen(self) -> int:
        """The requests in which the phase was not seen."""
        return self.requests.count - self.measured.count


class _Sums(NamedTuple):
    """All that is added up for one set of labels."""

    requests: RequestSums
    phases: PhaseSums
    spans: TimeCovered


class Groups:
    """A reducer that adds up the requests of each group.

    Percentiles are exact up to MAX_CELLS. Past that, all groups keep fewer `digits` of each duration.
    """

    def __init__(
        self, grouping: Grouping, dimensions: Mapping[str, Dimension], objectives: Sequence[Objective]
    ) -> None:
        self.objectives = ObjectiveCounts(objectives)
        self.grouping = grouping
        self.digits = EXACT
        self._series_spans = TimeCovered()
        self._span_parts = 0
        self._names = [name for name in grouping.names if name != PHASE]
        self._values: list[Values] = [
            self._interval if name == START else dimensions[name].values for name in self._names
        ]
        self._of_phases = grouping.of_phases
        self._cells = 0
        self._sums: dict[Labels, _Sums] = {}
        self._phase_rows = 0

    def observe(self, request: Request) -> None:
        self.objectives.observe(request)
        if self.grouping.every_us:
            self._series_spans.add(request)
        for labels in product(*[values(request) for values in self._values]):
            requests, phases, spans = self._sums.get(labels) or self._new_sums(labels)
            if not self.grouping.every_us:
                self._span_parts += spans.add(request)
            new_cells = requests.add(request)
            self._cells += self._add_phases(phases, request) if self._of_phases else new_cells
        self._keep_within_bounds()

    def merge(self, other: "Groups") -> None:
        if other.digits < self.digits:
            self._round_to(other.digits)
        self.objectives.merge(other.objectives)
        self._series_spans.merge(other._series_spans)
        while other._sums:
            labels, (their_requests, their_phases, their_spans) = other._sums.popitem()
            requests, phases, spans = self._sums.get(labels) or self._new_sums(labels)
            self._span_parts += spans.merge(their_spans)
            self._cells -= self._cells_in(requests, phases)
            self._phase_rows += len(their_phases.seen.keys() - phases.seen.keys())
            requests.merge(their_requests)
            phases.merge(their_phases)
            self._cells += self._cells_in(requests, phases)
            self._keep_within_bounds()

    def __iter__(self) -> Iterator[Group]:
        """By labels, unknown values last. The phases of one group come by their total time, largest first."""
        for labels in sorted(self._sums, key=lambda labels: [(label is None, label) for label in labels]):
            requests, phases, own_spans = self._sums[labels]
            spans = self._series_spans if self.grouping.every_us else own_spans
            named = dict(zip(self._names, labels, strict=True))
            if not self._of_phases:
                yield Group(named, requests, requests.durations, spans)
                continue
            asked = {self.grouping.phase: Distribution()} if self.grouping.phase else {}
            for phase, measured in sorted((asked | phases.seen).items(), key=lambda item: (-item[1].sum_us, item[0])):
                yield Group(named | {PHASE: phase}, requests, measured, spans)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("digits", "objectives", "_series_spans", "_sums")}

    def _interval(self, request: Request) -> tuple[int]:
        return (request.shared_end_us - request.shared_end_us % self.grouping.every_us,)

    def _new_sums(self, labels: Labels) -> _Sums:
        # Where phases are measured, nobody reads the percentiles of the totals, so those get few cells.
        requests = RequestSums(1 if self._of_phases else self.digits)
        return self._sums.setdefault(labels, _Sums(requests, PhaseSums(self.digits), TimeCovered()))

    def _add_phases(self, phases: PhaseSums, request: Request) -> int:
        rows_before, asked = len(phases.seen), self.grouping.phase
        if asked is None:
            new_cells = phases.add(request, hops=False)
        else:
            took_us = time_in(request, asked)
            new_cells = 0 if took_us is None else phases.add_one(asked, took_us)
        self._phase_rows += len(phases.seen) - rows_before
        return new_cells

    def _keep_within_bounds(self) -> None:
        if len(self._sums) + self._phase_rows > MAX_GROUPS:
            raise _too_many(f"more than {MAX_GROUPS:,} groups")
        if self._span_parts > MAX_SPANS:
            raise _too_many("too many groups across this many pods")
        while self._cells > MAX_CELLS:
            if self.digits not in _FEWER_DIGITS:
                raise _too_many("too many groups of this size")
            self._round_to(_FEWER_DIGITS[self.digits])

    def _round_to(self, digits: int) -> None:
        self.digits = digits
        for requests, phases, _ in self._sums.values():
            requests.durations.round_to(digits)
            phases.round_to(digits)
        self._cells = sum(self._cells_in(sums.requests, sums.phases) for sums in self._sums.values())

    def _cells_in(self, requests: RequestSums, phases: PhaseSums) -> int:
        measured = phases.seen.values() if self._of_phases else [requests.durations]
        return sum(distribution.cells.size for distribution in measured)


class GroupTable:
    """What the tables of `stats` and `freq` share: how a group's labels are printed."""

    def __init__(self, groups: Groups, source: "Source", zones: TimeZones) -> None:
        self._groups = groups
        self._grouping = groups.grouping
        self._source = source
        self._zones = zones

    def _write_rows(self, form: Form, figures: Iterable[str], rows: Iterable[dict[str, Any]]) -> None:
        names = self._grouping.names
        utc = ["start_utc"] if START in names and self._zones.utc else []
        write_rows(form, [*names, *utc, *figures, *(["peer_pod"] if "peer" in names else [])], rows)

    def _fields(self, group: Group) -> dict[str, Any]:
        """As JSON and CSV give them."""
        fields = dict(group.labels)
        if START in fields:
            fields[START] = format_stamp(group.labels[START])
            if self._zones.utc:
                fields["start_utc"] = self._zones.show(group.labels[START])
        if "peer" in fields:
            fields["peer_pod"] = pod_at(fields["peer"], self._source.directory)
        return fields

    def _label(self, group: Group, name: str) -> str:
        value = group.labels[name]
        if name == START:
            return self._zones.show(value).replace(".000000", "")
        if name == "peer" and value is not None:
            return self._source.directory.name(value)
        return "-" if value is None else DIMENSIONS[name].show(value) if name in DIMENSIONS else str(value)


def _too_many(what: str) -> KvwatchError:
    return KvwatchError(f"{what}; use fewer --by, a longer --every, or filters")
