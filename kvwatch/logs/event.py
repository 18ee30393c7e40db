"""An event is one record, parsed. It knows where its text lies, and holds the text only if asked to."""

from typing import Final

from mypy_extensions import i64, mypyc_attr

from kvwatch.logs.message_type import MessageType
from kvwatch.logs.messages import ACCESS
from kvwatch.logs.operations import Operation

SUCCEEDED: Final = 0
FAILED: Final = 1
SILENT: Final = 2  # failed because no answer came


def readable(text: str) -> str:
    """Logs are parsed as Latin-1, one character a byte; people read them as UTF-8."""
    return text if text.isascii() else text.encode("latin-1", "replace").decode("utf-8", "replace")


class Process:
    """The writer of a record. Timestamps compare only within one process's pod."""

    __slots__ = ("pod", "pid", "key", "name", "address", "is_client", "is_worker", "sampled", "unsampled")

    def __init__(self, pod: str, pid: int) -> None:
        self.pod: Final = pod
        self.pid: Final = pid
        self.key: Final = f"{pod}/{pid}"
        self.name: Final = pod or f"pid-{pid}"
        self.address = ""
        self.is_client = False
        self.is_worker = False
        self.sampled = 0  # access records with `logSampled:true`
        self.unsampled = 0

    def is_sampling(self) -> bool:
        """Without sampling, either every access record has the mark or none has."""
        return self.sampled > 0 and self.unsampled > 0


@mypyc_attr(acyclic=True)
class Event:
    __slots__ = ("shape", "trace_id", "at_us", "process", "thread", "source", "offset", "length", "text")

    def __init__(self, shape: MessageType, at_us: i64, process: Process, thread: int) -> None:
        self.shape: Final = shape
        self.trace_id = ""
        self.at_us = at_us
        self.process = process
        self.thread: Final = thread
        self.source = 0
        self.offset: i64 = 0
        self.length: i64 = 0
        self.text = ""


@mypyc_attr(acyclic=True)
class Message(Event):
    """An INFO message with values. What it does not give is 0 or empty."""

    __slots__ = ("took_us", "result", "peer", "own", "detail")

    def __init__(self, shape: MessageType, at_us: i64, process: Process, thread: int) -> None:
        Event.__init__(self, shape, at_us, process, thread)
        self.took_us: i64 = 0
        self.result = SUCCEEDED
        self.peer = ""
        self.own = ""
        self.detail = ""


@mypyc_attr(acyclic=True)
class Wire(Event):
    """A framework line: one RPC, in parts that need no two clocks to agree."""

    __slots__ = (
        "method", "took_us", "send_us", "receive_us", "queue_in_us", "handler_us", "queue_out_us",
        "network_us", "failed",
    )  # fmt: skip

    def __init__(self, shape: MessageType, at_us: i64, process: Process, thread: int) -> None:
        Event.__init__(self, shape, at_us, process, thread)
        self.method = ""
        self.took_us: i64 = 0
        self.send_us: i64 = 0
        self.receive_us: i64 = 0
        self.queue_in_us: i64 = 0
        self.handler_us: i64 = 0
        self.queue_out_us: i64 = 0
        self.network_us: i64 = 0
        self.failed = False


@mypyc_attr(acyclic=True)
class Access(Event):
    """An access record. `params` and `reply` are cut to a bounded length, and read on demand."""

    __slots__ = ("operation", "status", "took_us", "size", "params", "reply")

    def __init__(self, operation: Operation, at_us: i64, process: Process, thread: int) -> None:
        Event.__init__(self, ACCESS, at_us, process, thread)
        self.operation: Final = operation
        self.status = 0
        self.took_us = 0
        self.size = 0
        self.params = ""
        self.reply = ""
