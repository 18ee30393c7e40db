"""What an access record says of its request: the outcome, the size and the keys."""

from typing import Final

from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import ERROR, OK, Request, status_outcome
from kvwatch.logs.event import Access, readable
from kvwatch.logs.operations import SDK
from kvwatch.logs.params import key_count, parameter
from kvwatch.logs.statuses import STATUS_NOT_FOUND, STATUS_OK

_MISS_REPLY: Final = "Cannot get objects"


def request_of(record: Access, total_us: int, slow: SlowLimits) -> Request:
    """A request with all that its record says but the outcome, and no phases yet."""
    operation = record.operation
    request = Request(readable(record.trace_id), operation.side, operation.name, record.status, record.at_us, total_us)
    request.keys = keys_of(record)
    request.size_bytes = size_bytes(record, request.keys)
    if operation.side == SDK:
        request.client = record.process.pod or None
    else:
        request.node = record.process.pod or None
    request.pid, request.thread = record.process.pid, record.thread
    request.params, request.source = record.params, record.source
    request.slow = total_us >= slow.of(operation.name, request.keys)
    return request


def outcome(record: Access, timed_out: bool, found_tags: dict[str, int]) -> str:
    """`timed_out` says that the worker logged a passed deadline, which it records as status 0."""
    operation = record.operation
    if record.status != STATUS_OK:
        return status_outcome(operation.name, record.status, found_tags)
    if operation.rpc != "Get":
        return OK
    if timed_out:
        return ERROR
    empty = record.size == 0 and operation.name == "get"  # values cannot be empty
    if empty or record.reply.startswith(_MISS_REPLY):
        return status_outcome(operation.name, STATUS_NOT_FOUND, found_tags)
    return OK


def size_bytes(record: Access, keys: int | None) -> int | None:
    """None where the field is no size. Some calls with a list of keys log their number there."""
    if not record.operation.sized or record.size < 0:
        return None
    return None if record.size == keys and record.params.startswith("Object_key:[") else record.size


def keys_of(record: Access) -> int | None:
    """How many keys the call was for, or None if the record does not say."""
    operation = record.operation
    if operation.rpc == "MultiPublish" and "[" not in record.params[:12] and not parameter(record.params, ",count:"):
        # Only the first key is named. The SDK's buffer MSet logs the number of keys as its size.
        return record.size if operation.side == SDK and operation.name == "mset" else None
    return key_count(record.params)
