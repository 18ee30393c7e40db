"""Reads the lists that handlers print, such as `exceed 3ms: {Worker to master rpc QueryMeta: 4 ms; }`.

An entry has whole milliseconds and no place in time. It becomes a span only if no more exact line timed the same thing.
"""

import re
from typing import Final

from kvwatch.diagnose import phases
from kvwatch.diagnose.spans import WHOLE_MS_SLACK_US, Span, SpanKind, descendants
from kvwatch.logs.message_type import DATA, META, NOTIFY
from kvwatch.logs.rpcs import RPC_ALIASES

_TO_MASTER: Final = "Worker to master rpc "
_TO_WORKER: Final = "Master to worker rpc "
_URMA_WAIT: Final = "Urma wait time."
_ALLOCATE: Final = "AllocateMemory"
_SAME_CALL_US: Final = 1000  # two timers around one call differ by less than this
_STEP: Final = re.compile(r"([a-z0-9_.]+):(\d{1,15})")
_CONNECTIONS: Final = ("connection_acquire", "connection_rebuild", "ub_fallback_connection", "tcp_fallback_connection")
_CONNECTION_STEPS: Final = (
    "connection_read_lock_wait", "connection_write_lock_wait", "rpc_client_create", "urma_connect_info_exchange",
    "urma_connection_finalize",
)  # fmt: skip


def entries(listed: str) -> list[tuple[str, int]]:
    found: list[tuple[str, int]] = []
    for entry in listed.split(" ms;"):
        name, _, digits = entry.rpartition(": ")
        if 0 < len(digits) <= 12 and digits.isascii() and digits.isdigit():
            found.append((name.lstrip(), int(digits) * 1000))
    return found


def listed_total_us(listed: str) -> int:
    total_us = 0
    if listed:
        for name, took_us in entries(listed):
            if name.startswith("Total ") or name == "ProcessGetObjectRequest":
                total_us = max(total_us, took_us)
    return total_us


def add_listed(span: Span) -> None:
    """`span` is a handler of any role, with its timed children in place."""
    if span.cost_list.find(";") >= len(span.cost_list) - 2:
        return  # a lone entry is the total
    timed = descendants(span, [])
    notified = any(inner.hop == NOTIFY for inner in timed)
    notices_us: list[int] = []
    for name, took_us in entries(span.cost_list):
        if name.startswith(_TO_MASTER):
            rpc = name[len(_TO_MASTER) :]
            _add_master_call(span, timed, RPC_ALIASES.get(rpc, rpc), took_us)
        elif name.startswith(_TO_WORKER):
            if not notified:
                notices_us.append(took_us)
        elif name == _ALLOCATE:
            if span.kind is SpanKind.HANDLER and span.rpc in ("Publish", "MultiPublish"):
                span.add_unplaced(SpanKind.STEP, phases.ENTRY_CREATE, took_us)
        elif name == _URMA_WAIT and not any(inner.kind is SpanKind.URMA for inner in timed):
            span.add_unplaced(SpanKind.URMA, phases.DATA_URMA if span.hop == DATA else phases.ENTRY_URMA, took_us)
    if notices_us:
        master = span
        for inner in timed:  # a local master's notices are in the entry worker's list
            if inner.hop == META and inner.thread == span.thread and inner.took_us >= max(notices_us):
                master = inner
                break
        for took_us in notices_us:
            master.add_unplaced(SpanKind.RPC, "", took_us).set_hop(NOTIFY)


def _add_master_call(handler: Span, timed: list[Span], rpc: str, took_us: int) -> None:
    for at, inner in enumerate(timed):
        if inner.kind is SpanKind.RPC and inner.rpc == rpc and inner.took_us >= took_us:
            return
        same_call = inner.kind is SpanKind.BREAKDOWN and inner.hop == META and inner.rpc in ("", rpc)
        if same_call and -_SAME_CALL_US < inner.took_us - took_us <= WHOLE_MS_SLACK_US:
            del timed[at]
            return
    call = add_master_call(handler, rpc, took_us)
    call.slack_us = WHOLE_MS_SLACK_US


def add_master_call(handler: Span, rpc: str, took_us: int) -> Span:
    """A call that only a list or a summary timed. The handler's instants say whom it went to."""
    call = handler.add_unplaced(SpanKind.RPC, "", took_us)
    call.set_hop(META)
    call.rpc = rpc
    peers = {instant.peer for instant in handler.instants if instant.rpc == rpc}
    if len(peers) == 1:
        call.peer = peers.pop()
    call.unanswered = rpc != "RemoveMeta" and any(
        instant.unanswered and instant.hop == META for instant in handler.instants
    )
    return call


def direct_read_us(steps: str) -> int:
    """Adds up the steps of `phasesUs={…}`. Setting up a connection has inner steps, which count only by themselves."""
    steps_us = {name: int(took_us) for name, took_us in _STEP.findall(steps)}
    inner_us = sum([took_us for name, took_us in steps_us.items() if name in _CONNECTION_STEPS])
    connection_us = sum([took_us for name, took_us in steps_us.items() if name in _CONNECTIONS])
    return sum(steps_us.values()) - min(inner_us, connection_us)
