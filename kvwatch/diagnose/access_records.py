"""What an access record says of its request: the outcome and the size."""

from typing import Final

from kvwatch.diagnose import tags
from kvwatch.diagnose.request import ERROR, MISS, OK
from kvwatch.logs.event import Access
from kvwatch.logs.operations import STATUS_NOT_FOUND, STATUS_OK
from kvwatch.logs.params import key_count

_MISS_REPLY: Final = "Cannot get objects"


def outcome(record: Access, timed_out: bool, found_tags: dict[str, int]) -> str:
    """`timed_out` says that the worker logged a passed deadline, which it records as status 0."""
    if record.operation.rpc != "Get":
        return OK if record.status == STATUS_OK else ERROR
    if timed_out or record.status not in (STATUS_OK, STATUS_NOT_FOUND):
        return ERROR
    empty = record.size == 0 and record.operation.name == "get"  # values cannot be empty
    if record.status == STATUS_OK and not empty and not record.reply.startswith(_MISS_REPLY):
        return OK
    # The key was there, and could not be brought.
    return ERROR if tags.URMA_FAILURE in found_tags or tags.TCP_FALLBACK_REFUSED in found_tags else MISS


def size_bytes(record: Access) -> int | None:
    """None where the field is no size. Some multi-key calls log their number of keys there."""
    if not record.operation.sized or record.size < 0:
        return None
    size, params = record.size, record.params
    may_count = params.startswith("Object_key:[") and (size < len(params) or "total:" in params)
    return None if may_count and size == key_count(params) else size
