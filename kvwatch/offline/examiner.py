"""Turns the text of whole traces into requests: it parses, drops repeated records, and has each trace diagnosed."""

from collections.abc import Callable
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
from kvwatch.logs.operations import SDK
from kvwatch.logs.parser import Parser
from kvwatch.logs.rpcs import DIRECT_READ
from kvwatch.offline.clock_traces import ClockTraces
from kvwatch.offline.focus import Focus, Window, deciding_record, has_unnamed_worker, has_wanted_record
from kvwatch.offline.splitter import SOURCE_MARK

_MAX_SAME_MOMENT: Final = 64  # records of one thread and microsecond that are compared with each other
_MAX_SEARCHED_EVENTS: Final = 64
# These calls can end inside the SDK, with no record on a worker. A buffer that is not in shared memory is made there.
_LOCAL_OPS: Final = frozenset(
    {"create", "mcreate", "object_create"}
    | {"hetero_init", "hetero_shutdown", "hetero_generatekey", "hetero_preregisterdevicememory"}
)
_IS_REMAINDER: Final = [phase.remainder for phase in PHASES]


class Hooks:
    """The methods of a reducer that the engine calls. A reducer needs only the first.

    - `observe(request)` sees each request that ends in the chosen time range.
    - `observe_outside(request)` sees the other requests.
    - `wants_detail(request)` can ask for a request's bars and events, with their text, before it is observed.
      Otherwise only slow and failed requests have bars and events.
    - `observe_trace(events, requests)` sees every trace with its text, whatever its time, even if it has no request.
      A record without an id is a trace of its own. The records of resource.log come this way too.
    """

    def __init__(self, reducer: object) -> None:
        self.observe: Callable[[Request], None] | None = getattr(reducer, "observe", None)
        self.observe_outside: Callable[[Request], None] | None = getattr(reducer, "observe_outside", None)
        self.wants_detail: Callable[[Request], bool] | None = getattr(reducer, "wants_detail", None)
        self.observe_trace: Callable[[list[Event], list[Request]], None] | None = getattr(
            reducer, "observe_trace", None
        )


class Examiner:
    """Shows traces and requests to `hooks`, and keeps totals for the survey.

    With `keep_text`, every event has its text. With `sourced`, a request's `source` is the number of its file.
    """

    def __init__(
        self, directory: Directory, slow: SlowLimits, hooks: Hooks, keep_text: bool = False, sourced: bool = False
    ) -> None:
        self.parser = Parser(untorn=True)
        self.diagnoser = Diagnoser(slow, directory)
        self.clock_traces = ClockTraces()
        self.duplicates = 0
        self.recognised = 0
        self.sdk_requests = 0
        self.worker_requests = 0
        self.joined = 0
        self.local_requests = 0
        self.unjoined_reads: dict[str, int] = {}  # by the SDK's pod
        self.direct_readers: set[str] = set()  # pods whose SDK reads without an entry worker
        self.matched: set[tuple[str, str]] = set()  # an address, and the pod that served a call to it
        self.breakdowns = 0
        self.total_us = 0
        self.remainder_us = 0
        self.peers: set[str] = set()
        self._detail_diagnoser = Diagnoser(SlowLimits(0), directory)  # all are slow to it, so all get their bars
        self._slow: Final = slow
        self._hooks = hooks
        self._keep_text = keep_text or hooks.observe_trace is not None
        self._sourced = sourced
        self._window = Window(None, None, {})
        self._focus: Focus | None = None
        self._named: Final = frozenset(directory.pods.values())
        self._text = ""
        self._claimed = False
        self._detailed: dict[tuple[str, str, int, int, int], Request] = {}  # of the current trace

    def select(self, window: Window, focus: Focus | None = None) -> None:
        """Only requests that end in this range are observed. Without a `focus`, the totals still cover all."""
        self._focus = focus
        self._window = window

    def examine(self, text: str, claimed: bool) -> None:
        """`claimed` is passed on to `Diagnoser.diagnose`."""
        self._text, self._claimed = text, claimed
        for trace_id, found in self.traces(text).items():
            events = self.distinct(found, text)
            if trace_id:
                self._examine_trace(events)
                self.clock_traces.offer(trace_id, events)
            else:
                for event in events:
                    self._examine_trace([event])
        self._text = ""

    def traces(self, text: str) -> dict[str, list[Event]]:
        """The events of `text`, by trace id."""
        traces: dict[str, list[Event]] = {}
        latest: list[Event] = []
        latest_id = ""
        for event in self.parser.parse(text, 0, 0, self._keep_text):
            if not latest or event.trace_id != latest_id:
                latest_id = event.trace_id
                latest = traces.setdefault(latest_id, [])
            latest.append(event)
        self.parser.resources.clear()
        return traces

    def distinct(self, events: list[Event], text: str) -> list[Event]:
        """One trace's events, without those that repeat another."""
        if self._sourced:
            for event in events:
                _take_source(event, text)
        if len(events) == 1 or len({event.at_us for event in events}) == len(events):
            return events
        kept = _without_repeats(events, text)
        self.duplicates += len(events) - len(kept)
        return kept

    def _examine_trace(self, events: list[Event]) -> None:
        has_request = False
        for event in events:
            role = event.type.role
            if role is not Role.OTHER and role is not Role.UNREAD:
                self.recognised += 1
                if isinstance(event, RpcBreakdown) and not event.failed:  # a failure always prints
                    self.breakdowns += 1
                has_request = has_request or role is Role.ACCESS
        hooks = self._hooks
        requests = self._diagnose(events) if has_request else []
        for request in requests:
            if request.is_batch:
                request.read_lines = partial(_lines_of, events, self._text)
            if self._focus is None:
                self._count(request, events)
            if not self._window.place(request):
                if hooks.observe_outside is not None:
                    hooks.observe_outside(request)
            elif hooks.observe is not None:
                if hooks.wants_detail is not None and hooks.wants_detail(request):
                    self._add_detail(request, events)
                hooks.observe(request)
            request.read_lines = None  # a reducer may keep the request, and must not keep the text
        if hooks.observe_trace is not None:
            hooks.observe_trace(events, requests)
        if self._detailed:
            self._detailed = {}

    def _diagnose(self, events: list[Event]) -> list[Request]:
        focus = self._focus
        if focus is not None and (focus.totals_only or not has_unnamed_worker(events, self._named)):
            if not has_wanted_record(events, focus, self._window):
                return []
            if focus.totals_only and not self._claimed and (record := deciding_record(events)) is not None:
                request = request_of(record, record.took_us, self._slow)
                request.outcome = outcome(record, False, request.tags)
                return [request]
        diagnosis = self.diagnoser.diagnose(events, False, self._claimed)
        if diagnosis.addresses and len(self.matched) < 4 * MAX_WORKERS:
            self.matched.update(diagnosis.addresses)
        return diagnosis.requests

    def _count(self, request: Request, events: list[Event]) -> None:
        if request.side == SDK:
            self.sdk_requests += 1
            if request.node is not None:
                self.joined += 1
            else:
                self._count_unjoined(request, events)
        else:
            self.worker_requests += 1
        self.total_us += request.total_us
        times = request.times
        for at in range(times.size):
            if _IS_REMAINDER[times.key_at(at)]:
                self.remainder_us += times.sum_at(at)
        for peer in request.peers:
            if peer not in self.peers and len(self.peers) < MAX_WORKERS:
                self.peers.add(peer)

    def _count_unjoined(self, request: Request, events: list[Event]) -> None:
        pod = request.client or ""
        if request.op in _LOCAL_OPS:
            self.local_requests += 1
        elif kind_of(SDK, request.op) == READ and len(self.unjoined_reads) < MAX_PROCESSES:
            self.unjoined_reads[pod] = self.unjoined_reads.get(pod, 0) + 1
            if pod not in self.direct_readers and _is_direct_read(request, events):
                self.direct_readers.add(pod)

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


def _without_repeats(events: list[Event], text: str) -> list[Event]:
    """Keeps the fullest copy of each record.

    Copies differ where grep kept one line, a file was cut short, spaces were changed, or an export added fields.
    """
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
