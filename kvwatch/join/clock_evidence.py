"""Which lines show how two clocks differ.

Two lines of one trace were written at about the same moment only if its call was quick and succeeded. A retry, a
worker that wakes up late, or a background thread that keeps one id for life can put any time between them.
"""

from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.logs.event import SUCCEEDED, Access, Event, Message, RpcBreakdown
from kvwatch.logs.message_type import Role
from kvwatch.logs.statuses import is_failure

QUICK_US: Final = SECOND_US // 4


def is_of_a_call(event: Event) -> bool:
    """Whether only a request writes this line, while it runs. The RPC framework's lines come from anywhere."""
    role = event.type.role
    return role is Role.ACCESS or role is Role.RPC or role is Role.HANDLER or role is Role.BEGIN or event.type.serves


def shows_delay(event: Event) -> bool:
    if isinstance(event, Access):
        return event.took_us > QUICK_US or is_failure(event.operation.name, event.status, event.reply)
    if isinstance(event, Message):
        return event.took_us > QUICK_US or event.result != SUCCEEDED
    return isinstance(event, RpcBreakdown) and (event.took_us > QUICK_US or event.failed)
