"""Turns the text of whole traces into requests: it parses, drops repeated records, and has each trace diagnosed."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Final

from kvwatch.diagnose.access_records import outcome, request_of
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import MAX_PROCESSES, MAX_WORKERS, Directory
from kvwatch.diagnose.limits import SlowLimits, kind_of
from kvwatch.diagnose.phases import PHASES, READ
from kvwatch.diagnose.request import Request
from kvwatch.logs.event import Access, Event, RpcBreakdown
from kvwatch.logs.message_type import Role
from kvwatch.logs.operations import SDK, WORKER
from kvwatch.logs.parser import Parser
from kvwatch.logs.rpcs import DIRECT_READ
from kvwatch.offline.batches import TraceBatch
from kvwatch.offline.clock_traces import ClockTraces
from kvwatch.offline.focus import Focus, deciding_record, has_unnamed_worker, wanted_records
from kvwatch.offline.second_pass import SecondPassNotes
from kvwatch.offline.splitter import SOURCE_MARK
from kvwatch.offline.survey import Survey

_MAX_SAME_MOMENT: Final = 64  # records of one thread and microsecond that are compared with each other
_MAX_SEARCHED_EVENTS: Final = 64
# These calls can end inside the SDK, with no record on a worker. A buffer that is not in shared memory is made there.
_LOCAL_OPS: Final = frozenset(
    {"create", "mcreate", "object_create"}
    | {"hetero_init", "hetero_shutdown", "hetero_generatekey", "hetero_preregisterdevicememory"}
)
_IS_REMAINDER: Final = [phase.remainder for phase in PHASES]


def traces_in(text: str, parser: Parser, keep_text: bool) -> dict[str, list[Event]]:
    """The events of `text`, by trace id."""
    traces: dict[str, list[Event]] = {}
    latest: list[Event] = []
    latest_id = ""
    for event in parser.parse(text, 0, 0, keep_text):
        if not latest or event.trace_id != latest_id:
            latest_id = event.trace_id
            latest = traces.setdefault(latest_id, [])
        latest.append(event)
    parser.resources.clear()
    return traces


class Examiner:
    """One process's part of the second pass. It shows traces and requests to a `Reducer`, and takes notes.

    Only requests in the survey's window are observed. Without a `focus`, the notes still cover all. With `sourced`, a
    request's `source` is the number of its file.
    """

    def __init__(
        self,
        reducer: object,
        directory: Directory,
        survey: Survey,
        slow: SlowLimits,
        focus: Focus | None,
        sourced: bool,
    ) -> None:
        self._observe: Callable[[Request], None] | None = getattr(reducer, "observe", None)
        self._observe_outside: Callable[[Request], None] | None = getattr(reducer, "observe_outside", None)
        self._wants_detail: Callable[[Request], bool] | None = getattr(reducer, "wants_detail", None)
        self._observe_trace: Callable[[list[Event], list[Request]], None] | None = getattr(
            reducer, "observe_trace", None
        )
        self._parser: Final = Parser(untorn=True)
        self._diagnoser: Final = Diagnoser(slow, directory)
        self._detail_diagnoser: Final = Diagnoser(SlowLimits(0), directory)  # all are slow to it, so all get bars
        self._clock_traces: Final = ClockTraces(quick_only=survey.excerpt_us is not None)
        self._slow: Final = slow
        self._sourced: Final = sourced
        self._window: Final = survey.window
        self._focus: Final = focus
        self._named: Final = frozenset(directory.pods.values())
        self._notes: Final = SecondPassNotes()
        self._matched: Final[set[tuple[str, str]]] = set()  # an address, and the pod that served a call to it
        # These counts change with each line or request, so they go into the notes only at the end.
        self._recognised = self._breakdowns = 0
        self._sdk_requests = self._worker_requests = self._joined = 0
        self._total_us = self._remainder_us = 0
        self._text = ""  # these describe the current batch
        self._claimed = False
        self._detailed: dict[tuple[str, str, int, int, int], Request] = {}  # of the current trace

    def examine(self, number: int, batches: Iterable[TraceBatch]) -> None:
        """`batches` are those of the bucket range with this number."""
        for batch in batches:
            self._text, self._claimed = batch.text, batch.claimed
            self._examine_batch()
            self._text = ""
            self._notes.counts["truncated_traces"] += batch.opens_flood
            self._notes.counts["duplicates"] += batch.dropped_duplicates
        for pair, samples_us in self._clock_traces.take_samples().items():
            self._notes.add_clock_samples(pair, [(number, sample_us) for sample_us in samples_us])

    def finish(self) -> SecondPassNotes:
        self._notes.counts.update(
            {SDK: self._sdk_requests, WORKER: self._worker_requests},
            joined=self._joined,
            breakdowns=self._breakdowns,
            recognised=self._recognised,
            total_us=self._total_us,
            remainder_us=self._remainder_us,
            internal_errors=self._diagnoser.internal_errors,
        )
        self._notes.workers.add_matched(self._matched)
        self._notes.add_parser(self._parser)
        return self._notes

    def _examine_batch(self) -> None:
        for trace_id, found in traces_in(self._text, self._parser, self._observe_trace is not None).items():
            if self._sourced:
                for event in found:
                    _take_source(event, self._text)
            events = distinct(found, self._text)
            if len(events) < len(found):
                self._notes.counts["duplicates"] += len(found) - len(events)
            if trace_id:
                self._examine_trace(events)
                self._clock_traces.offer(trace_id, events)
            else:
                for event in events:
                    self._examine_trace([event])

    def _examine_trace(self, events: list[Event]) -> None:
        has_request = False
        for event in events:
            role = event.type.role
            if role is not Role.OTHER and role is not Role.UNREAD:
                self._recognised += 1
                if isinstance(event, RpcBreakdown) and not event.failed:  # a failure always prints
                    self._breakdowns += 1
                has_request = has_request or role is Role.ACCESS
        requests = self._diagnose(events) if has_request else []
        for request in requests:
            if request.is_batch:
                request.read_lines = partial(_lines_of, events, self._text)
            if self._focus is None:
                self._count(request, events)
            if not self._window.place(request):
                if self._observe_outside is not None:
                    self._observe_outside(request)
            elif self._observe is not None:
                if self._wants_detail is not None and self._wants_detail(request):
                    self._add_detail(request, events)
                self._observe(request)
            request.read_lines = None  # a reducer may keep the request, and must not keep the text
        if self._observe_trace is not None:
            self._observe_trace(events, requests)
        if self._detailed:
            self._detailed = {}

    def _diagnose(self, events: list[Event]) -> list[Request]:
        focus = self._focus
        if focus is not None and (focus.totals_only or not has_unnamed_worker(events, self._named)):
            if not wanted_records(events, focus, self._window):
                return []
            if focus.totals_only and not self._claimed and (record := deciding_record(events)) is not None:
                request = request_of(record, record.took_us, self._slow)
                request.outcome = outcome(record, False, request.tags)
                return [request]
        diagnosis = self._diagnoser.diagnose(events, False, self._claimed)
        if diagnosis.addresses and len(self._matched) < 4 * MAX_WORKERS:
            self._matched.update(diagnosis.addresses)
        return diagnosis.requests

    def _count(self, request: Request, events: list[Event]) -> None:
        if request.side == SDK:
            self._sdk_requests += 1
            if request.node is not None:
                self._joined += 1
            else:
                self._count_unjoined(request, events)
        else:
            self._worker_requests += 1
        self._total_us += request.total_us
        times = request.times
        for at in range(times.size):
            if _IS_REMAINDER[times.key_at(at)]:
                self._remainder_us += times.sum_at(at)
        for peer in request.peers:
            if peer not in self._notes.peers and len(self._notes.peers) < MAX_WORKERS:
                self._notes.peers.add(peer)

    def _count_unjoined(self, request: Request, events: list[Event]) -> None:
        notes, pod = self._notes, request.client or ""
        if request.op in _LOCAL_OPS:
            notes.counts["local"] += 1
        elif kind_of(SDK, request.op) == READ and len(notes.unjoined_reads) < MAX_PROCESSES:
            notes.unjoined_reads[pod] += 1
            if pod not in notes.direct_readers and _is_direct_read(request, events):
                notes.direct_readers.add(pod)

    def _add_detail(self, request: Request, events: list[Event]) -> None:
        if not request.troubled:
            if not self._detailed:
                again = self._detail_diagnoser.diagnose(events, False, self._claimed).requests
                self._detailed = {_identity(each): each for each in again}
            twin = self._detailed.get(_identity(request), request)
            request.bars, request.events = twin.bars, twin.events
        for event in request.events:
            event.text = event.text or _text_of(event, self._text)


def _is_direct_read(request: Request, events: list[Event]) -> bool:
    if "client.rpc.direct_" in request.params:
        return True
    for event in events[:_MAX_SEARCHED_EVENTS]:
        if event.type.name.startswith("sdk_direct_") or event.type.rpc == DIRECT_READ:
            return True
    return False


def _text_of(event: Event, text: str) -> str:
    return text[event.offset : event.offset + event.length]


def _lines_of(events: list[Event], text: str) -> str:
    return "\n".join([_text_of(event, text) for event in events])


def _identity(request: Request) -> tuple[str, str, int, int, int]:
    return request.side, request.op, request.end_us, request.total_us, request.thread


def _take_source(event: Event, text: str) -> None:
    """Moves the file number that the splitter wrote behind an access record into the event."""
    if isinstance(event, Access):
        record, mark, rest = _text_of(event, text).partition(SOURCE_MARK)
        if mark:
            event.source, event.length = int(rest.partition("\n")[0]), len(record)


def distinct(events: list[Event], text: str) -> list[Event]:
    """One trace's events, with only the fullest copy of each record.

    Copies differ where grep kept one line, a file was cut short, spaces were changed, or an export added fields.
    """
    if len(events) == 1 or len({event.at_us for event in events}) == len(events):
        return events
    kept: list[Event] = []
    first_lines: dict[tuple[int, int, str], list[str]] = {}
    exact: set[str] = set()
    for event in sorted(events, key=lambda event: _fullest_first(event, text)):
        line = _text_of(event, text).partition("\n")[0].replace(" ", "").rstrip()
        if isinstance(event, Access) and "}|" in line:
            line = line[: line.index("}|") + 2]  # up to the reply, which adds nothing that tells two calls apart
        rivals = first_lines.setdefault((event.at_us, event.thread, event.process.key), [])
        if line not in exact and not any(rival.startswith(line) for rival in rivals):
            kept.append(event)
            exact.add(line)
            if len(rivals) < _MAX_SAME_MOMENT:
                rivals.append(line)
    return kept


def _fullest_first(event: Event, text: str) -> tuple[int, int, int]:
    return -text.count("\n", event.offset, event.offset + event.length), -event.length, event.source
