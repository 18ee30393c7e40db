"""Reads `latencySummary`, the durations that releases from 0.9 on put into a slow access record.

The values have two meanings, and the record does not say which. Up to 0.9.1 they nest: an `rpc` value contains the
callee's time. From 0.9.2 an `rpc` value is the communication alone. In most requests the sums show which it is.
Otherwise only what is true under both meanings is used. A value counts only if no line timed the same thing.
"""

from enum import Enum
from typing import Final

from kvwatch.diagnose import phases
from kvwatch.diagnose.cost_lists import add_master_call
from kvwatch.diagnose.spans import HOP_PHASES, Span, SpanKind, descendants, handler_phase
from kvwatch.logs.message_type import DATA, ENTRY, META
from kvwatch.logs.rpcs import DIRECT_READ
from kvwatch.logs.summary import KNOWN_KEYS, Summary, known_key


class _Call:
    """A call that a summary can time: the key of its caller's value, and that of its callee's."""

    def __init__(self, hop: str, rpc: str, caller_key: str, callee_key: str = "") -> None:
        self.hop: Final = hop
        self.rpc: Final = rpc
        self.caller: Final = known_key(caller_key)
        self.callee: Final = known_key(callee_key)


_ENTRY_CALLS: Final = [
    _Call(ENTRY, rpc, f"client.rpc.{rpc.lower()}", f"worker.process.{rpc.lower()}")
    for rpc in ("Get", "Create", "Publish", "Exist")
]
# These contain the callee's time under both meanings.
_WHOLE_CALLS: Final = [
    _Call(ENTRY, "Create", "client.rpc.create_total"),
    _Call(ENTRY, "Publish", "client.rpc.publish_total"),
]
_NESTED_CALLS: Final = _WHOLE_CALLS + _ENTRY_CALLS
_ONWARD_CALLS: Final = [
    _Call(META, "QueryMeta", "worker.rpc.query_meta", "master.process.query_meta"),
    _Call(META, "CreateMeta", "worker.rpc.create_meta", "master.process.create_meta"),
    _Call(META, "UpdateMeta", "worker.rpc.update_meta", "master.process.update_meta"),
    _Call(DATA, "Pull", "worker.rpc.remote_get", "worker.process.remote_get"),
]
_DIRECT_QUERY: Final = _Call(META, DIRECT_READ, "client.rpc.direct_query_and_get")
_DIRECT_PULL: Final = _Call(DATA, "Pull", "client.rpc.direct_get_data")
_WHOLE_KEYS: Final = [call.caller for call in _WHOLE_CALLS]
_WORKER_L2: Final = known_key("worker.process.l2cache_read")
_WORKER_URMA: Final = known_key("worker.urma.urma_total")
_SDK_OWN: Final = [known_key(f"client.process.{name}") for name in ("get", "set", "create", "exist")]
_SDK_COPY: Final = known_key("client.process.memory_copy")
_SDK_URMA: Final = known_key("client.urma.ub_transfer")
# All that are known. The last two are the SDK's own time around a direct read, which is `client_process` anyway.
KEY_NAMES: Final = frozenset({*KNOWN_KEYS, "client.process.direct_route", "client.process.direct_materialize"})


class Meaning(Enum):
    """Whether an `rpc` value contains the callee's time (nested) or leaves it out (communication)."""

    NESTED = "nested"
    COMMUNICATION = "communication"
    UNKNOWN = "unknown"


def client_meaning(summary: Summary, total_us: int, handlers_us: int) -> Meaning:
    """Nested, the client's values alone add up to the call. Otherwise they leave room for the worker's."""
    whole_us, reported_us = summary.sum_of(_WHOLE_KEYS), 0
    for entry in _ENTRY_CALLS:
        reported_us = max(reported_us, summary.of(entry.callee))
    if reported_us:
        nested = total_us - (summary.client_us - whole_us) < reported_us // 2
        return Meaning.NESTED if nested else Meaning.COMMUNICATION
    if summary.client_rpcs_us - whole_us < handlers_us:
        return Meaning.COMMUNICATION
    # With the later meaning, the client's own value would have absorbed the worker's unreported time.
    return Meaning.NESTED if summary.sum_of(_SDK_OWN) < handlers_us else Meaning.UNKNOWN


def worker_meaning(summary: Summary, handler: Span) -> Meaning:
    """Nested, the handler's own value leaves room for its RPCs. Otherwise it contains them."""
    own_us = 0
    for entry in _ENTRY_CALLS:
        if entry.rpc == handler.rpc:
            own_us = summary.of(entry.callee)
    if not own_us or not summary.worker_rpcs_us or handler.access is None:
        return Meaning.UNKNOWN
    own_us += summary.of(_WORKER_L2) + summary.of(_WORKER_URMA)
    return Meaning.NESTED if own_us < handler.took_us - summary.worker_rpcs_us // 2 else Meaning.COMMUNICATION


def add_worker_values(handler: Span, summary: Summary, meaning: Meaning) -> None:
    timed = descendants(handler, [])
    for onward in _ONWARD_CALLS:
        call_us, serve_us, rpc = summary.of(onward.caller), summary.of(onward.callee), onward.rpc
        if not call_us and not serve_us:
            continue
        whole_us = call_us + serve_us if meaning is Meaning.COMMUNICATION else max(call_us, serve_us)
        calls = [span for span in timed if span.rpc == rpc and span.kind is not SpanKind.CALLEE]
        if len(calls) == 1 and calls[0].slack_us:  # a list's whole milliseconds give way
            calls[0].took_us, calls[0].slack_us = max(whole_us, calls[0].took_us), 0
        elif not calls and not any(span.rpc == rpc for span in timed):
            calls = [add_master_call(handler, rpc, whole_us)]
            calls[0].set_hop(onward.hop)
        if len(calls) == 1 and serve_us and not calls[0].children and calls[0].breakdown is None:
            calls[0].served_us = serve_us
    _add_step(handler, timed, SpanKind.STEP, phases.ENTRY_L2, summary.of(_WORKER_L2))
    _add_step(handler, timed, SpanKind.URMA, phases.ENTRY_URMA, summary.of(_WORKER_URMA))


def add_reported_callees(calls: list[Span]) -> None:
    """Once callees' own lines have had their turn, the summary fills in for those that printed none."""
    for call in calls:
        if call.served_us and not call.unplaced:
            call.add_unplaced(SpanKind.STEP, HOP_PHASES[call.hop].process, call.served_us).rpc = call.rpc


def reported_handlers(call: Span, summary: Summary, meaning: Meaning) -> list[Span]:
    """The entry worker's handlers, for when its logs are missing."""
    handlers: list[Span] = []
    for entry in _ENTRY_CALLS:
        took_us, rpc = summary.of(entry.callee), entry.rpc
        if not took_us:
            continue
        handler = Span(SpanKind.HANDLER, handler_phase(rpc), call.process, call.thread, call.end_us, took_us)
        handler.rpc, handler.fallback = rpc, True
        if rpc != "Create":
            handler.took_us += summary.of(_WORKER_L2) + summary.of(_WORKER_URMA)
            if meaning is Meaning.NESTED:
                handler.took_us += summary.worker_rpcs_us
            add_worker_values(handler, summary, meaning)
        handlers.append(handler)
    return handlers


def add_client_values(call: Span, summary: Summary, meaning: Meaning, handlers: list[Span]) -> None:
    timed = call.children
    if took_us := summary.of(_DIRECT_QUERY.caller):
        _add_direct_step(call, timed, handlers, _DIRECT_QUERY, DIRECT_READ, took_us)
    if took_us := summary.of(_DIRECT_PULL.caller):
        _add_direct_step(call, timed, handlers, _DIRECT_PULL, "Get", took_us)
    for entry in _NESTED_CALLS if meaning is Meaning.NESTED else _WHOLE_CALLS:
        took_us = summary.of(entry.caller)
        if took_us and not any(span.rpc == entry.rpc for span in timed + call.unplaced):
            _add_rpc(call, ENTRY, entry.rpc, took_us)
    if summary.of(_SDK_URMA) and not any(span.kind is SpanKind.URMA for span in timed):
        call.add_unplaced(SpanKind.URMA, phases.ENTRY_URMA, summary.of(_SDK_URMA))
    _add_step(call, timed, SpanKind.STEP, phases.CLIENT_PROCESS, summary.of(_SDK_COPY))


def add_own_time(call: Span, summary: Summary, handlers: list[Span]) -> None:
    """The SDK's own value may contain the worker's time. Less the handlers, it is a lower bound under both meanings.

    A routed Set reports no RPC at all, and its own value then contains the way to the worker too.
    """
    if handlers and summary.client_rpcs_us and not call.has_rpcs():
        own_us = summary.sum_of(_SDK_OWN)
        for handler in handlers:
            own_us -= 0 if handler.fallback else handler.took_us
        if own_us > 0:
            call.add_unplaced(SpanKind.STEP, phases.CLIENT_PROCESS, own_us)


def _add_direct_step(
    call: Span, timed: list[Span], handlers: list[Span], direct: _Call, entry_rpc: str, took_us: int
) -> None:
    """Where an entry worker serves this step of a direct read instead, its RPC is `entry_rpc`."""
    on_entry = [span for span in timed if span.hop == ENTRY and span.rpc == entry_rpc]
    if on_entry or any(handler.rpc == entry_rpc for handler in handlers):
        step = _add_rpc(call, ENTRY, entry_rpc, took_us)
        step.children = on_entry
    else:
        step = _add_rpc(call, direct.hop, direct.rpc, took_us)
        step.children = [span for span in timed if span.hop == direct.hop]
    call.children = [span for span in call.children if span not in step.children]
    if len({span.peer for span in step.children}) == 1:
        step.peer = step.children[0].peer


def _add_step(parent: Span, timed: list[Span], kind: SpanKind, phase: str, took_us: int) -> None:
    if took_us and not any(span.phase == phase for span in timed):
        parent.add_unplaced(kind, phase, took_us)


def _add_rpc(call: Span, hop: str, rpc: str, took_us: int) -> Span:
    step = call.add_unplaced(SpanKind.RPC, "", took_us)
    step.set_hop(hop)
    step.rpc = rpc
    return step
