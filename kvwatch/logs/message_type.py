"""The vocabulary in which `messages` describes an INFO message."""

import re
from enum import Enum
from typing import Final

from mypy_extensions import i64

from kvwatch.fast.pattern import Pattern
from kvwatch.fast.scan import Literal

ENTRY: Final = "entry"
META: Final = "meta"
DATA: Final = "data"
NOTIFY: Final = "notify"

_GROUP: Final = re.compile(r"\(\?P<(\w+)>")


class Role(Enum):
    """What a record contributes to its trace."""

    OTHER = "other"  # evidence only
    NOTE = "note"  # a tag or an address
    ACCESS = "access"  # a whole call, or a whole handler
    HANDLER = "handler"  # the entry worker's handler, as its INFO log times it
    POOL = "pool"  # a wait for the Get thread pool
    QUEUE = "queue"  # a callee's RPC queue, logged by the callee
    COPY = "copy"  # work inside the SDK
    L2 = "l2"  # a read of persistent storage
    URMA = "urma"  # a URMA write, logged by the writer
    BEGIN = "begin"  # this thread is about to call a peer
    END = "end"  # that call is over
    TIMEOUT = "timeout"  # the handler found its deadline gone
    RPC = "rpc"  # a call, timed by the caller
    WIRE = "wire"  # one RPC, split by the caller's framework
    SERVE = "serve"  # a master's or data worker's handler
    SERVING = "serving"  # such a handler ran, for a time not given


class MessageType:
    """One kind of message: it starts with `lead`, and `rest` matches what follows.

    The groups of `rest`, but for a wire's, are named: `us`, `ms` or `whole_ms` (the duration), `code`
    (a status), `peer` (the other end's address), `own` (the writer's address) and `detail` (an exceed list).
    A `stand_in` counts only where no finer line of its hop was logged. A call that `fans_out` has
    branches on other threads. A status that holds one of `relayed` was passed on by a callee that
    did answer.
    """

    def __init__(
        self,
        name: str,
        role: Role,
        lead: str = "",
        rest: str = "",
        *,
        hop: str = "",
        rpc: str = "",
        tag: str = "",
        client: bool = False,
        stand_in: bool = False,
        fans_out: bool = False,
        relayed: tuple[str, ...] = (),
    ) -> None:
        self.name: Final = name
        self.role: Final = role
        self.lead: Final = Literal(lead)
        self.hop: Final = hop
        self.rpc: Final = rpc
        self.tag: Final = tag
        self.client: Final = client
        self.stand_in: Final = stand_in
        self.fans_out: Final = fans_out
        self.relayed: Final = relayed
        self.rest: Final = Pattern(rest) if rest else None
        # The numbers of its groups, or 0: far cheaper per line than lookups by name.
        groups = {name: number for number, name in enumerate(_GROUP.findall(rest), start=1)}
        self.us_group: Final[i64] = groups.get("us", 0)
        self.ms_group: Final[i64] = groups.get("ms", groups.get("whole_ms", 0))
        self.code_group: Final[i64] = groups.get("code", 0)
        self.peer_group: Final[i64] = groups.get("peer", 0)
        self.own_group: Final[i64] = groups.get("own", 0)
        self.detail_group: Final[i64] = groups.get("detail", 0)
        self.timed: Final = self.us_group > 0 or self.ms_group > 0 or role is Role.WIRE
