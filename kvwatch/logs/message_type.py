"""The terms in which the table in `messages` describes an INFO message."""

from enum import Enum
from typing import Final

from kvwatch.fast.pattern import Pattern
from kvwatch.fast.scan import Literal

# A hop is one kind of call between two processes.
ENTRY: Final = "entry"  # from the SDK to its entry worker
META: Final = "meta"  # to the master of a key
DATA: Final = "data"  # to the worker that holds a value
NOTIFY: Final = "notify"  # from a master to the other holders of an overwritten key

LEAD_CHARS: Final = 7  # rows are found by this many first characters, so no lead may be shorter
MIN_TELLING_LEAD_CHARS: Final = 12  # a shorter lead, such as `object(`, also starts unrelated messages

# Pieces of patterns.
_NUMBER: Final = r"\d{1,12}+(?:\.\d{1,20}+|)(?:e[-+]?\d{1,2}|)"
HOST_PORT: Final = r"(?:[\w.-]{1,253}+|\[[0-9A-Fa-f:.%\w]{2,64}\]):\d{1,5}"
US: Final = r"(?P<us>\d{1,15})"
MS: Final = rf"(?P<ms>{_NUMBER})"
WHOLE_MS: Final = r"(?P<whole_ms>\d{1,12})"
CODE: Final = r"code: \[(?P<code>[^\]]*)\]"
PEER: Final = rf"(?P<peer>{HOST_PORT})"
OWN: Final = rf"(?P<own>{HOST_PORT})"
LIST: Final = r"(?:exceed 3ms: \{(?P<cost_list>[^}]{0,4096})\}|)"
LAST_LIST: Final = r"(?:.*exceed 3ms(?:: \{(?P<cost_list>[^}]{0,4096})\}|)|)"
TO_PEER: Final = rf"(?:.*?, src={OWN}|)(?:.*?, dst={PEER}|)"
FROM_PEER: Final = rf"(?:.*?, src={PEER}|)(?:.*?, dst={OWN}|)"
BREAKDOWN_GROUPS: Final = ("send", "receive", "queue_in", "handler", "queue_out", "network", "failed")


class Role(Enum):
    """What a record adds to its trace."""

    OTHER = "other"  # nothing; it is only kept as evidence
    UNREAD = "unread"  # it looks like a timing, and kvwatch cannot read it
    NOTE = "note"  # a tag or an address
    ACCESS = "access"  # an access record: a whole SDK call, or a whole handler
    HANDLER = "handler"  # the entry worker's handler, as its INFO log times it
    STEP = "step"  # timed work inside one process, spent in the row's phase
    POOL = "pool"  # a wait for the Get thread pool
    QUEUE = "queue"  # a wait in an RPC queue, logged by the process that was called
    URMA = "urma"  # a URMA write, logged by the writer
    BEGIN = "begin"  # this thread is about to call a peer
    END = "end"  # that call is over
    TIMEOUT = "timeout"  # the handler found that its deadline had passed
    RPC = "rpc"  # a call, timed by the caller
    BREAKDOWN = "breakdown"  # a call, split into queues, network and handler by the caller's RPC framework
    CALLEE = "callee"  # the handler of a master or a data worker
    CALLEE_RAN = "callee_ran"  # such a handler ran, but the line does not time it


class MessageType:
    """One kind of INFO message. It starts with the text `lead`, and the regular expression `rest` matches what follows.

    Named groups in `rest` give the message's values. Other groups are ignored.

    - `us`, `ms` or `whole_ms`: the duration
    - `code`: the text of a status, such as `OK`
    - `peer`, `own`: the address of the other end, and that of the writer
    - `cost_list`: the entries of an `exceed 3ms` list, or the steps of a direct read
    - `method` and `BREAKDOWN_GROUPS`: the fields of a framework line

    The options say what the message means:

    - `hop`, `rpc`: the call that it belongs to. The hop decides the phases of a call.
    - `phase`: where the time of a step, a pool wait or a URMA write is spent
    - `tag`: a tag for its request
    - `life_mark`: the moment in a worker's life that it shows; see `life_marks`
    - `failed`: the line is only written when the work failed
    - `client`: only an SDK writes it
    - `fallback`: it counts only if no more exact line timed the same thing
    - `fans_out`: the call has branches on other threads
    - `relayed`: a timeout status with one of these phrases came from a callee that did answer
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
        phase: str = "",
        tag: str = "",
        life_mark: str = "",
        failed: bool = False,
        client: bool = False,
        fallback: bool = False,
        fans_out: bool = False,
        relayed: tuple[str, ...] = (),
        from_site: bool = False,
    ) -> None:
        if bool(phase) != (role in (Role.STEP, Role.POOL, Role.URMA)):
            raise ValueError(f"message {name}: a step, a pool wait and a URMA write name a phase, and no others do")
        self.name: Final = name
        self.role: Final = role
        self.lead_text: Final = lead
        self.lead: Final = Literal(lead)
        self.rest: Final = Pattern(rest) if rest else None
        self.hop: Final = hop
        self.rpc: Final = rpc
        self.phase: Final = phase
        self.tag: Final = tag
        self.failed: Final = failed
        self.client: Final = client
        self.fallback: Final = fallback
        self.fans_out: Final = fans_out
        self.relayed: Final = relayed
        # Only a master or a data worker writes it, while it serves a call.
        self.serves: Final = role in (Role.CALLEE, Role.CALLEE_RAN) or (role is Role.NOTE and bool(rpc))
        self.from_site: Final = from_site
        self.life_mark: Final = life_mark
        self.meaning = name  # a site's row has the name of the built-in row that it rewords
        # The number of each named group, or 0 if the message has none.
        self.groups: Final = dict(self.rest.regex.groupindex) if self.rest is not None else {}
        self.us_group: Final = self.groups.get("us", 0)
        self.ms_group: Final = self.groups.get("ms", self.groups.get("whole_ms", 0))
        self.code_group: Final = self.groups.get("code", 0)
        self.peer_group: Final = self.groups.get("peer", 0)
        self.own_group: Final = self.groups.get("own", 0)
        self.cost_list_group: Final = self.groups.get("cost_list", 0)
        self.method_group: Final = self.groups.get("method", 0)
        self.breakdown_groups: Final = [self.groups.get(each, 0) for each in BREAKDOWN_GROUPS]
        self.timed: Final = self.us_group > 0 or self.ms_group > 0 or (role is Role.RPC and self.cost_list_group > 0)

    def reworded(self, name: str, lead: str, rest: str) -> "MessageType":
        """A site's row that means the same as this one."""
        row = MessageType(
            name, self.role, lead, rest, hop=self.hop, rpc=self.rpc, phase=self.phase, tag=self.tag, failed=self.failed,
            client=self.client, fallback=self.fallback, fans_out=self.fans_out, relayed=self.relayed, from_site=True,
            life_mark=self.life_mark,
        )  # fmt: skip
        row.meaning = self.meaning
        return row
