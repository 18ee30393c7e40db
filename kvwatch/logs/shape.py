"""The vocabulary in which `messages` describes an INFO message."""

import re
from collections.abc import Callable
from enum import Enum
from typing import Final

ENTRY: Final = "entry"
META: Final = "meta"
DATA: Final = "data"
NOTIFY: Final = "notify"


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


class Shape:
    """One kind of message: it starts with `lead`, and `rest` matches what follows.

    Named groups in `rest`: `us`, `ms` or `whole_ms` (the duration), `code` (a status), `peer` (the other
    end's address), `own` (the writer's address) and `detail` (an exceed list or a method).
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
        self.name = name
        self.role = role
        self.lead = lead
        self.hop = hop
        self.rpc = rpc
        self.tag = tag
        self.client = client
        self.stand_in = stand_in
        self.fans_out = fans_out
        self.relayed = relayed
        pattern = re.compile(rest, re.ASCII | re.DOTALL)
        self.match_rest: Callable[[str, int, int], re.Match[str] | None] | None = pattern.match if rest else None
        groups = dict(pattern.groupindex)
        # Positions in `match.groups()`, or -1: far cheaper per line than lookups by name.
        self.us_at = groups.get("us", 0) - 1
        self.ms_at = groups.get("ms", groups.get("whole_ms", 0)) - 1
        self.code_at = groups.get("code", 0) - 1
        self.peer_at = groups.get("peer", 0) - 1
        self.own_at = groups.get("own", 0) - 1
        self.detail_at = groups.get("detail", 0) - 1
        self.whole_ms = "whole_ms" in groups
        self.timed = self.us_at >= 0 or self.ms_at >= 0 or role is Role.WIRE
