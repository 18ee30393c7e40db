"""Turns a batch of whole traces into requests: parses, drops duplicates, diagnoses and blames."""

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64, u64

from kvwatch.diagnose.blame import MAX_WORKERS, Directory, blame
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.trace import diagnose
from kvwatch.fast.build import COMPILED
from kvwatch.logs.event import Access, Event
from kvwatch.logs.message_type import Role
from kvwatch.logs.operations import SDK
from kvwatch.logs.parser import Parser
from kvwatch.offline.clock_traces import ClockTraces
from kvwatch.offline.splitter import SOURCE_MARK

_FOREVER_US: Final = 1 << 61
_COMPARED_IN_PAIRS: Final = 24  # compiled, that is quicker than a set
_MAX_SAME_MOMENT: Final = 64


class Examiner:
    def __init__(
        self,
        directory: Directory,
        slow_us: int,
        observe: Callable[[Request], None],
        wants_detail: Callable[[Request], bool] | None = None,
        keep_text: bool = False,
        sourced: bool = False,
    ) -> None:
        self.parser = Parser(untorn=True)
        self.clock_traces = ClockTraces()
        self.duplicates = 0
        self.recognised = 0
        self.sdk_requests = 0
        self.worker_requests = 0
        self.joined = 0
        self.total_us = 0
        self.remainder_us = 0
        self.peers: set[str] = set()
        self._directory = directory
        self._slow_us = slow_us
        self._observe = observe
        self._wants_detail = wants_detail
        self._keep_text = keep_text
        self._sourced = sourced
        self._since_us = 0
        self._until_us = _FOREVER_US
        self._text = ""
        self._truncated = False
        self._claimed = False
        self._detailed: dict[tuple[str, str, int, int, int], Request] = {}

    def select(self, since_us: int | None, until_us: int | None) -> None:
        self._since_us = 0 if since_us is None else since_us
        self._until_us = _FOREVER_US if until_us is None else until_us

    def examine(self, text: str, truncated: bool, claimed: bool) -> None:
        self._text, self._truncated, self._claimed = text, truncated, claimed
        for trace_id, found in self.traces(text).items():
            events = self.distinct(found, text)
            if not trace_id:
                for event in events:
                    self._trace([event])
                continue
            self._trace(events)
            self.clock_traces.offer(trace_id, events)
        self._text = ""

    def traces(self, text: str) -> dict[str, list[Event]]:
        traces: dict[str, list[Event]] = {}
        latest: list[Event] = []
        latest_id: str | None = None
        for event in self.parser.parse(text, 0, 0, self._keep_text):
            if event.trace_id is not latest_id:
                latest_id = event.trace_id
                latest = traces.setdefault(latest_id, [])
            latest.append(event)
        self.parser.resources.clear()
        return traces

    def distinct(self, events: list[Event], text: str) -> list[Event]:
        if self._sourced:
            for event in events:
                _take_source(event, text)
        if not _share_a_moment(events):
            return events
        kept = _without_repeats(events, text)
        self.duplicates += len(events) - len(kept)
        return kept

    def _trace(self, events: list[Event]) -> None:
        has_request = False
        for event in events:
            role = event.shape.role
            if role is not Role.OTHER:
                self.recognised += 1
                has_request = has_request or role is Role.ACCESS
        if not has_request:
            return
        for request in diagnose(events, self._slow_us, self._truncated, self._claimed).requests:
            self._count(request)
            if self._since_us <= request.end_us < self._until_us:
                if request.troubled:
                    blame(request, self._directory)
                if self._wants_detail is not None and self._wants_detail(request):
                    self._add_detail(request, events)
                self._observe(request)
        if self._detailed:
            self._detailed = {}

    def _count(self, request: Request) -> None:
        if request.side == SDK:
            self.sdk_requests += 1
            self.joined += request.node is not None
        else:
            self.worker_requests += 1
        self.total_us += request.total_us
        for at in range(request.shares.count):
            if request.shares.account(at).remainder:
                self.remainder_us += request.shares.took_us(at)
        for peer in request.peers:
            if peer not in self.peers and len(self.peers) < MAX_WORKERS:
                self.peers.add(peer)

    def _add_detail(self, request: Request, events: list[Event]) -> None:
        if not request.troubled:
            if not self._detailed:
                again = diagnose(events, 0, self._truncated, self._claimed).requests
                self._detailed = {_identity(each): each for each in again}
            twin = self._detailed[_identity(request)]
            request.bars, request.events = twin.bars, twin.events
        for event in request.events:
            event.text = event.text or text_of(event, self._text)


def text_of(event: Event, text: str) -> str:
    return text[event.offset : event.offset + event.length]


def _identity(request: Request) -> tuple[str, str, int, int, int]:
    return request.side, request.op, request.end_us, request.total_us, request.thread


def _take_source(event: Event, text: str) -> None:
    if isinstance(event, Access):
        record, mark, rest = text_of(event, text).partition(SOURCE_MARK)
        if mark:
            event.source, event.length = int(rest.partition("\n")[0]), len(record)


def _share_a_moment(events: list[Event]) -> bool:
    if not COMPILED or len(events) > _COMPARED_IN_PAIRS:
        return len({event.at_us for event in events}) < len(events)
    seen: u64 = 0  # a bit for each of the moments so far, which many share
    for event in events:
        bit = u64(1) << u64(event.at_us & 63)
        if seen & bit and _first_at(events, event.at_us) is not event:
            return True
        seen |= bit
    return False


def _first_at(events: list[Event], at_us: i64) -> Event | None:
    for event in events:
        if event.at_us == at_us:
            return event
    return None


def _without_repeats(events: list[Event], text: str) -> list[Event]:
    """Copies differ where grep kept only a first line or a file was cut short. The fullest is kept."""
    kept: list[Event] = []
    first_lines: dict[tuple[int, int, str], list[str]] = {}
    exact: set[str] = set()
    for event in sorted(events, key=_fullest_first):
        line = text_of(event, text).partition("\n")[0].rstrip()
        rivals = first_lines.setdefault((event.at_us, event.thread, event.process.key), [])
        if line not in exact and not any(rival.startswith(line) for rival in rivals):
            kept.append(event)
            exact.add(line)
            if len(rivals) < _MAX_SAME_MOMENT:
                rivals.append(line)
    return kept


def _fullest_first(event: Event) -> tuple[int, int]:
    return -event.length, event.source
