"""Tells whether a file's last line, which has no line break, was cut short or only lacks that break."""

import re
from typing import Final

from kvwatch.logs.event import RpcBreakdown
from kvwatch.logs.message_type import Role
from kvwatch.logs.parser import Parser
from kvwatch.logs.records import respaced

_LAST_ADDRESS: Final = re.compile(rb"[\d.]{7,15}:\d{0,5}$")
_ROUNDING_US: Final = 10


def is_unfinished(line: bytes, earlier: bytes) -> bool:
    """`earlier` are the lines before it. A line that cannot be read is taken for unfinished."""
    if not line[:1].isdigit():
        return False  # it is no record, but a further line of one
    events = Parser().parse((respaced(line) or line).decode("latin-1"))
    if not events:
        return True
    event = events[-1]
    if isinstance(event, RpcBreakdown) and line.rpartition(b" ")[2].startswith(b"network_residual_us="):
        # The last number is what the others leave of the total.
        callee_us = event.queue_in_us + event.handler_us + event.queue_out_us + event.network_us
        return event.send_us + callee_us + event.receive_us + _ROUNDING_US < event.took_us and event.handler_us > 0
    address = _LAST_ADDRESS.search(line[-24:])
    is_cut_address = address is not None and re.search(re.escape(address[0]) + rb"\d", earlier) is not None
    return event.type.role is Role.UNREAD or is_cut_address
