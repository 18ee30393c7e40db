"""Lets a query skip the diagnosis of traces that cannot change its answer. Every line is still parsed."""

from collections.abc import Callable
from typing import Final

from kvwatch.logs.event import SUCCEEDED, Access, Event, Message
from kvwatch.logs.message_type import Role
from kvwatch.logs.operations import SDK, STATUS_OK
from kvwatch.logs.rpcs import WRITING_RPCS


class Focus:
    """What a reducer needs. With a focus, the survey's counts of requests and of their time are not complete.

    A trace may be skipped unless it has an access record in the time range that `wants` accepts. With `totals_only`,
    a request may come with nothing but what its own access record says: no phases, node, peers, tags or blame.
    """

    def __init__(self, wants: Callable[[Access], bool] | None = None, totals_only: bool = False) -> None:
        self.wants: Final = wants
        self.totals_only: Final = totals_only


def has_wanted_record(events: list[Event], focus: Focus, since_us: int, until_us: int) -> bool:
    wants = focus.wants
    for event in events:
        if isinstance(event, Access) and since_us <= event.at_us < until_us and (wants is None or wants(event)):
            return True
    return False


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
    return None if rpc == "MultiCreate" or (has_worker_get and rpc in WRITING_RPCS) else record


def _shows_failure(event: Event) -> bool:
    kind = event.type
    if kind.failed or kind.tag or kind.role is Role.TIMEOUT:
        return True
    return isinstance(event, Message) and event.result != SUCCEEDED
