"""Content for pages from what the flight recorder holds. It keeps only slow and failed requests."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple

from kvwatch.base.errors import KvwatchError
from kvwatch.base.stamps import SECOND_US
from kvwatch.base.text import Text, listed, phrase
from kvwatch.diagnose.request import Request
from kvwatch.incidents.incident import Incident, incident_from_json
from kvwatch.join.offsets import seconds_ahead
from kvwatch.offline.focus import Window
from kvwatch.report.content import Content, Note, Period
from kvwatch.report.examples import Example, example_of
from kvwatch.report.limits import KEPT_MEMORY, KEPT_PAGE, MemoryLimits
from kvwatch.report.pairs import has_urma
from kvwatch.report.report_stats import ReportStats
from kvwatch.stats.contrast import Contrast
from kvwatch.store.reader import StoreReader
from kvwatch.store.row_ids import Search
from kvwatch.store.schema import identity_of
from kvwatch.store.stores import Stores

INCIDENT_REQUESTS: Final = 3000
_RESOURCE_MARGIN_US: Final = 300 * SECOND_US
_CONTRAST_REQUESTS: Final = 1000
_MAX_DETAILED: Final = 200
_LINES_PER_DETAILED: Final = 1000  # a longer trace counts as several
_MAX_CLOCKS: Final = 8  # different offsets; a time range is looked up on each


class Found(NamedTuple):
    """For each of several searches, its requests, the newest first. `silent` names the partitions that are missing."""

    requests: list[list[Request]]
    silent: Sequence[str] = ()

    @property
    def warnings(self) -> list[Text]:
        return [phrase("note.silent_partitions", names=listed(self.silent))] if self.silent else []


class Surroundings(NamedTuple):
    """The kept requests before, during and after an incident."""

    requests: list[Request]
    unread_s: list[tuple[float, float]]  # the stretches that have more requests than were read
    contrast: Contrast  # no healthy request is kept, so the incident's are set against the troubled ones before it
    warnings: list[Text]


def troubled_only_note() -> Note:
    return Note(phrase("note.troubled_only"), phrase("note.troubled_only_advice"))


def search_store(store: StoreReader, searches: Sequence[Search]) -> Found:
    return Found([store.find(search) for search in searches])


def sample_warnings(
    store: StoreReader | Stores, since_us: int | None, until_us: int | None, offsets_us: dict[str, int]
) -> list[Text]:
    """One, unless the store holds every slow and failed request of a range on the shared clock."""
    ranges = Window(since_us, until_us, offsets_us).on_own_clocks()
    held, total = store.sample(ranges[0][0], ranges[-1][1])
    return [phrase("note.sampled", held=held, total=total)] if held < total else []


def kept_incidents(
    store: StoreReader | Stores, since_us: int | None = None, until_us: int | None = None
) -> list[Incident]:
    """Those that overlap the range, the newest first."""
    return sorted(map(_incident_of, store.incidents(since_us, until_us)), key=lambda each: (-each.start_us, each.key))


def kept_incident(store: StoreReader, key: str) -> Incident | None:
    return None if (fields := store.incident(key)) is None else _incident_of(fields)


def _incident_of(fields: dict[str, Any]) -> Incident:
    try:
        return incident_from_json(fields)
    except (ValueError, KeyError) as error:
        raise KvwatchError(f"cannot read the kept incidents: {error}") from None


def examples_of(
    incidents: Iterable[Incident], find_trace: Callable[[str], list[Request]], limits: MemoryLimits
) -> list[Example]:
    """The slowest request of each example trace that can be had."""
    examples = []
    for trace_id in dict.fromkeys(each for incident in incidents for each in incident.examples if each):
        if requests := find_trace(trace_id):
            slowest = max(requests, key=lambda request: (request.troubled, request.total_us))
            examples.append(example_of(slowest, limits.bars, limits.lines, limits.line_bytes))
    return examples


@dataclass
class KeptData:
    """What a daemon has kept, or all the joiners of a cluster together. Its methods block, and may raise KvwatchError.

    `store` is this process's own. `search` and `find_trace` also ask the other joiners.
    """

    store: StoreReader
    search: Callable[[Sequence[Search]], Found]
    find_trace: Callable[[str], list[Request]]
    top_n: int

    def has_anything(self) -> bool:
        """It does not raise."""
        with suppress(KvwatchError):
            return bool(self.store.last_id() or self.store.incidents())
        return False

    def trace_if_kept(self, trace_id: str) -> list[Request]:
        """Like `find_trace`, but a trace that cannot be had is empty."""
        with suppress(KvwatchError):
            return self.find_trace(trace_id)
        return []

    def with_period(self, content: Content, since_us: int | None, until_us: int | None, limit: int) -> Content:
        """`content`, with a last period of the newest kept requests in a range of time on the shared clock."""
        requests, found = self._newest(content, since_us, until_us, limit)
        is_cut = any(len(some) >= limit for some in found.requests)
        period = Period("kept", self._stats(requests, content), KEPT_PAGE, troubled_only=True, newest_only=is_cut)
        sampled = sample_warnings(self.store, since_us, until_us, content.offsets_us)
        return replace(
            content,
            periods=[*content.periods, period],
            warnings=content.warnings + found.warnings + sampled,
            notes=content.notes + ([Note(phrase("note.newest_only", count=len(requests)))] if is_cut else []),
        )

    def incident_content(self, incident: Incident, content: Content) -> Content:
        """Without periods. `content` gives names and clocks, and the samples that may not be stored yet."""
        first_us, last_us = incident.start_us - _RESOURCE_MARGIN_US, incident.end_us + _RESOURCE_MARGIN_US
        offsets_us = [0, *content.offsets_us.values()]
        stored = self.store.resources(first_us + min(offsets_us), last_us + max(offsets_us))
        samples = {
            (each.at_us, each.pod): each
            for each in (*stored, *content.resources)
            if first_us <= each.at_us - content.offsets_us.get(each.pod, 0) < last_us
        }
        return replace(
            content,
            incidents=[incident],
            changes=self.store.changes(first_us, last_us) or incident.changes,
            incident_examples=examples_of([incident], self.trace_if_kept, KEPT_MEMORY),
            resources=[samples[key] for key in sorted(samples)],
            notes=[troubled_only_note()],
        )

    def surroundings(self, incident: Incident, until_us: int, content: Content) -> Surroundings:
        stretches = (
            (0, incident.start_us, _CONTRAST_REQUESTS),
            (incident.start_us, incident.end_us, INCIDENT_REQUESTS),
            (incident.end_us, until_us, _CONTRAST_REQUESTS),
        )
        lists, unread_s, warnings = [], [], list[Text]()
        for since_us, end_us, limit in stretches:
            requests, found = self._newest(content, since_us, end_us, limit)
            lists.append(requests)
            warnings = found.warnings or warnings
            if oldest := [some[-1] for some in found.requests if len(some) >= limit]:
                read_from_us = max(content.time_us(each.end_us, each.clock) for each in oldest)
                unread_s.append((since_us / SECOND_US, read_from_us / SECOND_US))
        warnings += sample_warnings(self.store, incident.start_us, incident.end_us, content.offsets_us)
        before, during, after = lists
        contrast = Contrast(_CONTRAST_REQUESTS)
        for request in during[:_CONTRAST_REQUESTS]:
            contrast.observe(request)
        for request in before:
            contrast.observe_as_other(request)
        return Surroundings(before + during + after, unread_s, contrast, warnings)

    def _newest(
        self, content: Content, since_us: int | None, until_us: int | None, limit: int
    ) -> tuple[list[Request], Found]:
        """The store goes by each request's own clock, so the range is looked up once for each offset."""
        offsets_s = {pod: seconds_ahead(content.offsets_us, pod) for pod in content.offsets_us}
        shifts_s = sorted({0, *offsets_s.values()}, key=abs)[:_MAX_CLOCKS]

        def shifted(at_us: int | None, shift_s: int) -> int | None:
            return None if at_us is None else max(0, at_us + shift_s * SECOND_US)

        def nearest_shift_s(request: Request) -> int:
            return min(shifts_s, key=lambda shift_s: abs(shift_s - offsets_s.get(request.clock, 0)))

        ranges = [(shifted(since_us, shift_s), shifted(until_us, shift_s)) for shift_s in shifts_s]
        found = self.search([Search(since_us=since, until_us=until, limit=limit) for since, until in ranges])
        by_shift = zip(shifts_s, found.requests, strict=True)
        return [each for shift_s, some in by_shift for each in some if nearest_shift_s(each) == shift_s], found

    def _stats(self, requests: list[Request], content: Content) -> ReportStats:
        stats, detailed = ReportStats(KEPT_MEMORY, self.top_n), 0
        for request in sorted(requests, key=lambda each: -each.total_us):
            wanted = stats.examples.wants_detail(request) or has_urma(request)
            if wanted and request.trace_id and detailed < _MAX_DETAILED:
                trace = self.trace_if_kept(request.trace_id)
                request = next((each for each in trace if identity_of(each) == identity_of(request)), request)
                detailed += 1 + len(request.events) // _LINES_PER_DETAILED
            stats.add(request)
        stats.align(content.offsets_us)
        return stats
