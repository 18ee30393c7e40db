"""Lets a query skip the traces, and the lines, that cannot change its answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from kvwatch.diagnose import tags
from kvwatch.diagnose.request import Request
from kvwatch.fast.scan import Literals
from kvwatch.logs import site_messages
from kvwatch.logs.body import after_prefixes
from kvwatch.logs.event import SUCCEEDED, Access, Event, Message
from kvwatch.logs.message_type import LEAD_CHARS, MessageType, Role
from kvwatch.logs.messages import MESSAGES, PHRASES
from kvwatch.logs.operations import SDK, Operation
from kvwatch.logs.records import LEVEL_AT
from kvwatch.logs.rpcs import WRITING_RPCS
from kvwatch.logs.statuses import STATUS_OK
from kvwatch.offline.keys import key_of_record

_FOREVER_US: Final = 1 << 61
_TIMED_BY_WORKER: Final = "MultiCreate"


@dataclass
class Focus:
    """What a reducer needs. With a focus, the survey's counts of requests and of their time are not complete.

    A trace may be skipped unless it has an access record in the time range that `wants` accepts. With `totals_only`,
    a request may come with nothing but what its own access record says: no phases, node, peers, tags or blame.
    `pod` is a promise that `wants` accepts no other pod's records. `timed` says that it reads `shared_end_us`.
    With `rough_clocks`, the offsets between clocks come from a few traces, and may leave pods out.
    """

    wants: Callable[[Access], bool] | None = None
    totals_only: bool = False
    pod: str | None = None
    timed: bool = False
    rough_clocks: bool = False


class DecisiveLines:
    """Tells, without parsing it, whether a line may make a request's outcome or duration other than its record says.

    Those are the lines that may tell of a timeout or a failed transfer, and the record of an MCreate.
    """

    def __init__(self) -> None:
        rows = [row for row in (*site_messages.installed_types(), *MESSAGES) if _may_decide(row)]
        self._leads: Final = Literals(tuple({row.lead_text[:LEAD_CHARS] for row in rows}))
        self._phrases: Final = [row.lead for row in PHRASES if _may_decide(row)]

    def has(self, data: bytes, start: int, body: int, end: int, operation: Operation | None) -> bool:
        """`operation` is that of an access record, and None for any other record."""
        if operation is not None:
            return operation.rpc == _TIMED_BY_WORKER
        if data[start + LEVEL_AT] != ord("I") and self.has_phrase(data, body, end):
            return True
        message = body + 1 if body < end and data[body] == ord(" ") else body
        return self._leads.size_at(data, after_prefixes(data, message, end), end) > 0

    def has_phrase(self, data: bytes, start: int, end: int) -> bool:
        """A warning is also known by a phrase, which may stand on any of its lines."""
        return any(phrase.find(data, start, end) >= 0 for phrase in self._phrases)


def _may_decide(row: MessageType) -> bool:
    return row.failed or row.role in (Role.TIMEOUT, Role.URMA) or row.tag in tags.FAILED_TRANSFERS


class Window:
    """A time range on the shared clock. `corrections_us` says how far pods are ahead of that clock."""

    def __init__(self, since_us: int | None, until_us: int | None, corrections_us: dict[str, int]) -> None:
        self.since_us: Final = -_FOREVER_US if since_us is None else since_us
        self.until_us: Final = _FOREVER_US if until_us is None else until_us
        self.corrections_us: Final = corrections_us

    def holds(self, at_us: int, pod: str) -> bool:
        return self.since_us <= at_us - self.corrections_us.get(pod, 0) < self.until_us

    def place(self, request: Request) -> bool:
        """Gives the request its `ahead_us`, and says whether it ends in the range."""
        if self.corrections_us:
            request.ahead_us = self.corrections_us.get(request.clock, 0)
        return self.since_us <= request.shared_end_us < self.until_us

    def on_own_clocks(self) -> list[tuple[int, int]]:
        """Ranges that cover this one on every pod's clock. They do not overlap."""
        ranges: list[tuple[int, int]] = []
        for ahead_us in sorted({0} | set(self.corrections_us.values())):
            since_us = self.since_us + ahead_us
            if ranges and since_us <= ranges[-1][1]:
                since_us = ranges.pop()[0]
            ranges.append((since_us, self.until_us + ahead_us))
        return ranges


def wanted_records(events: list[Event], focus: Focus, window: Window) -> list[Access]:
    wants = focus.wants
    return [
        event
        for event in events
        if isinstance(event, Access)
        and window.holds(event.at_us, event.process.pod)
        and (wants is None or wants(event))
    ]


def wanted_keys(events: list[Event], text: str, focus: Focus, window: Window) -> list[int]:
    """The keys of the traces that a query needs. `events` were parsed from `text`."""
    wanted = wanted_records(events, focus, window)
    return [key_of_record(text[event.offset : event.offset + event.length]) for event in wanted]


def has_unnamed_worker(events: list[Event], named: frozenset[str]) -> bool:
    """Only the diagnosis of such a trace can find that worker's address, which may name it in other traces."""
    for event in events:
        process = event.process
        if (process.is_worker or not process.is_client) and process.name not in named:
            return True
    return False


def deciding_record(events: list[Event]) -> Access | None:
    """The trace's one request, if no other line can change its outcome or its duration."""
    from_sdk: Access | None = None
    from_worker: Access | None = None
    worker_records = 0
    has_worker_get = has_failure = False
    for event in events:
        if not isinstance(event, Access):
            has_failure = has_failure or _shows_failure(event)
        elif event.operation.side != SDK:
            from_worker, worker_records = event, worker_records + 1
            has_worker_get = has_worker_get or event.operation.rpc == "Get"
        elif from_sdk is None:
            from_sdk = event
        else:
            return None
    record = from_sdk or (from_worker if worker_records == 1 else None)
    if record is None or record.status != STATUS_OK or has_failure:
        return None
    rpc = record.operation.rpc
    # An MCreate may be timed by its worker, and a Get that waited for a key is answered under the id of that key's Set.
    return None if rpc == _TIMED_BY_WORKER or (has_worker_get and rpc in WRITING_RPCS) else record


def _shows_failure(event: Event) -> bool:
    kind = event.type
    if kind.failed or kind.tag or kind.role is Role.TIMEOUT:
        return True
    return isinstance(event, Message) and event.result != SUCCEEDED
