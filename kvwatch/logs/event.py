"""Events: the records of a log, parsed."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.logs.message_type import MessageType
from kvwatch.logs.messages import ACCESS
from kvwatch.logs.operations import Operation

_ACCESS: Final = ACCESS  # compiled code would look an imported name up each time

# The result of a call.
SUCCEEDED: Final = 0
FAILED: Final = 1
UNANSWERED: Final = 2  # failed because no answer came
REFUSED: Final = 3  # failed because the callee had no room, was not ready, or was leaving
ANSWERED: Final = 4  # with a status that is no failure, such as a key that exists


def readable(text: str) -> str:
    """Logs are parsed as Latin-1, one character a byte; people read them as UTF-8.

    Other bytes are shown as escapes such as `\\xd6`, so that different keys stay different.
    """
    return text if text.isascii() else text.encode("latin-1", "replace").decode("utf-8", "backslashreplace")


class Process:
    """A process that writes logs, with what its records have told about it so far."""

    __slots__ = (
        "pod",
        "pid",
        "key",
        "name",
        "address",
        "is_client",
        "is_worker",
        "sampled",
        "unsampled",
        "info_from_us",
        "evicted_us",
    )

    def __init__(self, pod: str, pid: int) -> None:
        self.pod: Final = pod
        self.pid: Final = pid
        self.key: Final = f"{pod}/{pid}"
        self.name: Final = pod or f"pid-{pid}"
        self.address = ""  # `ip:port`, once a worker has printed its own
        self.is_client = False
        self.is_worker = False
        self.sampled = 0  # access records with `logSampled:true`
        self.unsampled = 0
        self.info_from_us = 0  # the time of its earliest INFO record, or 0 if none was seen
        self.evicted_us = 0  # the time of the last eviction that was passed on as a mark

    def is_sampling(self) -> bool:
        """Without sampling, either every access record has the mark or none has."""
        return self.sampled > 0 and self.unsampled > 0


@mypyc_attr(acyclic=True)
class Event:
    """One record. `at_us` is on its writer's clock, and compares only with other times from the same pod.

    The record lies at `offset` in the file numbered `source`. `text` is empty unless the parser was asked to keep it.
    """

    __slots__ = ("type", "trace_id", "at_us", "process", "thread", "source", "offset", "length", "text")

    def __init__(self, message_type: MessageType, at_us: int, process: Process, thread: int) -> None:
        self.type: Final = message_type
        self.trace_id = ""
        self.at_us = at_us
        self.process = process
        self.thread: Final = thread
        self.source = 0
        self.offset = 0
        self.length = 0
        self.text = ""


@mypyc_attr(acyclic=True)
class Message(Event):
    """An INFO message with values. What it does not give is 0 or empty."""

    __slots__ = ("took_us", "result", "peer", "own", "cost_list", "refuser")

    def __init__(self, message_type: MessageType, at_us: int, process: Process, thread: int) -> None:
        Event.__init__(self, message_type, at_us, process, thread)
        self.took_us = 0
        self.result = SUCCEEDED
        self.peer = ""
        self.own = ""
        self.cost_list = ""
        self.refuser = ""  # who the line says made a call fail; see `refusals`


@mypyc_attr(acyclic=True)
class RpcBreakdown(Event):
    """A framework line: one RPC, split into durations that need no two clocks to agree.

    `send_us` and `receive_us` are the caller's queues. `queue_in_us`, `handler_us` and `queue_out_us` are the callee's.
    """

    __slots__ = (
        "method", "took_us", "send_us", "receive_us", "queue_in_us", "handler_us", "queue_out_us",
        "network_us", "failed",
    )  # fmt: skip

    def __init__(self, message_type: MessageType, at_us: int, process: Process, thread: int) -> None:
        Event.__init__(self, message_type, at_us, process, thread)
        self.method = ""
        self.took_us = 0
        self.send_us = 0
        self.receive_us = 0
        self.queue_in_us = 0
        self.handler_us = 0
        self.queue_out_us = 0
        self.network_us = 0
        self.failed = False


@mypyc_attr(acyclic=True)
class Access(Event):
    """An access record. `params` and `reply` are cut to a bounded length, and read on demand."""

    __slots__ = ("operation", "status", "took_us", "size", "params", "reply")

    def __init__(self, operation: Operation, at_us: int, process: Process, thread: int) -> None:
        Event.__init__(self, _ACCESS, at_us, process, thread)
        self.operation: Final = operation
        self.status = 0
        self.took_us = 0
        self.size = 0
        self.params = ""
        self.reply = ""
