"""How long a trace may be, and the mark that kvwatch leaves where it hands on less than a whole one.

The mark is a log record under the trace's id. So it goes wherever the lines go: into the store, a bundle, a joiner, or
a pipe. Whoever reads it tags the trace's requests `truncated`.
"""

from bisect import bisect_right
from itertools import accumulate
from typing import Final

from kvwatch.logs.event import Access, Event
from kvwatch.logs.messages import LINES_LEFT_OUT
from kvwatch.logs.records import operation_of, trace_id_of

# A Get that pulls 10,000 keys has 85,000 records and 25 MB.
MAX_TRACE_RECORDS: Final = 200_000
MAX_TRACE_BYTES: Final = 64 << 20

# The reasons, which end a mark.
TOO_LONG: Final = "The trace was too long."
CLOSED_EARLY: Final = "The trace was closed before all its lines had come."
NOT_READ: Final = "They could not be read."
NOT_SENT: Final = "There was no room to send them."


def cut_mark(record: str, reason: str) -> str:
    """A mark with the time and the writer of `record`. It is empty if that is no record."""
    fields = record.partition("\n")[0].split("|", 7)
    if len(fields) < 8:
        return ""
    prefix = "|".join([fields[0], " I ", " kvwatch ", fields[3], fields[4], f" {trace_id_of(record)} ", fields[6]])
    return f"{prefix}|  {LINES_LEFT_OUT.lead_text} {reason}"


def within_limit(events: list[Event]) -> list[Event]:
    """The same list, unless it is too long. Then the access records are kept, and the first of the other lines."""
    if sum([event.length for event in events]) <= MAX_TRACE_BYTES:
        return events
    ranked = sorted(events, key=_is_message)
    return ranked[: bisect_right(list(accumulate([event.length for event in ranked])), MAX_TRACE_BYTES)]


def marked(records: list[str], reason: str) -> list[str]:
    """`records` and, if there is a reason, a mark. A message lends it its prefix, if there is one."""
    if not reason or not records:
        return records
    lender = next((each for each in records if operation_of(each.encode("latin-1")) is None), records[0])
    return [*records, cut_mark(lender, reason)]


def _is_message(event: Event) -> bool:
    return not isinstance(event, Access)
