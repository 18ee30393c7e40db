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

_ENTRY_RPCS: Final = {"get": "Get", "create": "Create", "publish": "Publish", "exist": "Exist"}
# The caller's key, the callee's key, the hop, and the RPC.
_ONWARD: Final = (
    ("worker.rpc.query_meta", "master.process.query_meta", META, "QueryMeta"),
    ("worker.rpc.create_meta", "master.process.create_meta", META, "CreateMeta"),
    ("worker.rpc.update_meta", "master.process.update_meta", META, "UpdateMeta"),
    ("worker.rpc.remote_get", "worker.process.remote_get", DATA, "Pull"),
)
_WORKER_STEPS: Final = (
    ("worker.process.l2cache_read", SpanKind.STEP, phases.ENTRY_L2),
    ("worker.urma.urma_total", SpanKind.URMA, phases.ENTRY_URMA),
)
# The two steps of a direct read: the key, its hop and RPC, and its RPC where an entry worker serves it instead.
_DIRECT: Final = (
    ("client.rpc.direct_query_and_get", META, DIRECT_READ, DIRECT_READ),
    ("client.rpc.direct_get_data", DATA, "Pull", "Get"),
)
_WHOLE_RPCS: Final = {"client.rpc.create_total": "Create", "client.rpc.publish_total": "Publish"}
_NESTED_RPCS: Final = {f"client.rpc.{name}": rpc for name, rpc in _ENTRY_RPCS.items()}
_SDK_OWN: Final = ("client.process.get", "client.process.set", "client.process.create", "client.process.exist")
_SDK_COPY: Final = "client.process.memory_copy"
_SDK_URMA: Final = "client.urma.ub_transfer"
# Every key that is known. The last two are the SDK's own time around a direct read, which is `client_process` anyway.
KEYS: Final = frozenset({
    *[f"worker.process.{name}" for name in _ENTRY_RPCS], *_NESTED_RPCS,
    *[row[0] for row in _ONWARD], *[row[1] for row in _ONWARD], *[row[0] for row in _WORKER_STEPS],
    *[row[0] for row in _DIRECT], *_WHOLE_RPCS, *_SDK_OWN, _SDK_COPY, _SDK_URMA,
    "client.process.direct_route", "client.process.direct_materialize",
})  # fmt: skip


class Meaning(Enum):
    """Whether an `rpc` value contains the callee's time (nested) or leaves it out (communication)."""

    NESTED = "nested"
    COMMUNICATION = "communication"
    UNKNOWN = "unknown"


def _sum(values: dict[str, int], prefix: str) -> int:
    return sum([took_us for name, took_us in values.items() if name.startswith(prefix)])


def client_meaning(values: dict[str, int], total_us: int, handlers_us: int) -> Meaning:
    """Nested, the client's values alone add up to the call. Otherwise they leave room for the worker's."""
    values = {key: took_us for key, took_us in values.items() if key not in _WHOLE_RPCS}
    reported_us = max([values.get(f"worker.process.{name}", 0) for name in _ENTRY_RPCS])
    if reported_us:
        nested = total_us - _sum(values, "client.") < reported_us // 2
        return Meaning.NESTED if nested else Meaning.COMMUNICATION
    if handlers_us:
        if _sum(values, "client.rpc.") < handlers_us:
            return Meaning.COMMUNICATION
        # With the later meaning, the client's own value would have absorbed the worker's unreported time.
        own_us = sum([values.get(key, 0) for key in _SDK_OWN])
        if own_us < handlers_us:
            return Meaning.NESTED
    return Meaning.UNKNOWN


def worker_meaning(values: dict[str, int], handler: Span) -> Meaning:
    """Nested, the handler's own value leaves room for its RPCs. Otherwise it contains them."""
    own_us = values.get(f"worker.process.{handler.rpc.lower()}", 0)
    onward_us = _sum(values, "worker.rpc.")
    if not own_us or not onward_us or handler.access is None:
        return Meaning.UNKNOWN
    for name, _, _ in _WORKER_STEPS:
        own_us += values.get(name, 0)
    return Meaning.NESTED if own_us < handler.took_us - onward_us // 2 else Meaning.COMMUNICATION


def add_worker_values(handler: Span, values: dict[str, int], meaning: Meaning) -> None:
    timed = descendants(handler, [])
    for call_key, serve_key, hop, rpc in _ONWARD:
        call_us, serve_us = values.get(call_key, 0), values.get(serve_key, 0)
        if not call_us and not serve_us:
            continue
        whole_us = call_us + serve_us if meaning is Meaning.COMMUNICATION else max(call_us, serve_us)
        calls = [span for span in timed if span.rpc == rpc and span.kind is not SpanKind.CALLEE]
        if len(calls) == 1 and calls[0].slack_us:  # a list's whole milliseconds give way
            calls[0].took_us, calls[0].slack_us = max(whole_us, calls[0].took_us), 0
        elif not calls and not any(span.rpc == rpc for span in timed):
            calls = [add_master_call(handler, rpc, whole_us)]
            calls[0].set_hop(hop)
        if len(calls) == 1 and serve_us and not calls[0].children and calls[0].breakdown is None:
            calls[0].served_us = serve_us
    for name, kind, phase in _WORKER_STEPS:
        if values.get(name) and not any(span.phase == phase for span in timed):
            handler.add_unplaced(kind, phase, values[name])


def add_reported_callees(calls: list[Span]) -> None:
    """Once callees' own lines have had their turn, the summary fills in for those that printed none."""
    for call in calls:
        if call.served_us and not call.unplaced:
            call.add_unplaced(SpanKind.STEP, HOP_PHASES[call.hop].process, call.served_us).rpc = call.rpc


def reported_handlers(call: Span, values: dict[str, int], meaning: Meaning) -> list[Span]:
    """The entry worker's handlers, for when its logs are missing."""
    handlers: list[Span] = []
    for name, rpc in _ENTRY_RPCS.items():
        took_us = values.get(f"worker.process.{name}", 0)
        if not took_us:
            continue
        handler = Span(SpanKind.HANDLER, handler_phase(rpc), call.process, call.thread, call.end_us, took_us)
        handler.rpc, handler.fallback = rpc, True
        if rpc != "Create":
            handler.took_us += sum([values.get(key, 0) for key, _, _ in _WORKER_STEPS])
            if meaning is Meaning.NESTED:
                handler.took_us += _sum(values, "worker.rpc.")
            add_worker_values(handler, values, meaning)
        handlers.append(handler)
    return handlers


def add_client_values(call: Span, values: dict[str, int], meaning: Meaning, handlers: list[Span]) -> None:
    timed = list(call.children)
    entry_rpcs = {span.rpc for span in timed if span.hop == ENTRY} | {handler.rpc for handler in handlers}
    for key, hop, rpc, entry_rpc in _DIRECT:
        if values.get(key):
            hop, rpc = (ENTRY, entry_rpc) if entry_rpc in entry_rpcs else (hop, rpc)
            step = _add_rpc(call, hop, rpc, values[key])
            step.children = [span for span in timed if span.hop == hop and (hop != ENTRY or span.rpc == rpc)]
            call.children = [span for span in call.children if span not in step.children]
            if len({span.peer for span in step.children}) == 1:
                step.peer = step.children[0].peer
    for key, rpc in (_WHOLE_RPCS | _NESTED_RPCS if meaning is Meaning.NESTED else _WHOLE_RPCS).items():
        if values.get(key) and not any(span.rpc == rpc for span in timed + call.unplaced):
            _add_rpc(call, ENTRY, rpc, values[key])
    if values.get(_SDK_URMA) and not any(span.kind is SpanKind.URMA for span in timed):
        call.add_unplaced(SpanKind.URMA, phases.ENTRY_URMA, values[_SDK_URMA])
    if values.get(_SDK_COPY) and not any(span.phase == phases.CLIENT_PROCESS for span in timed):
        call.add_unplaced(SpanKind.STEP, phases.CLIENT_PROCESS, values[_SDK_COPY])


def add_own_time(call: Span, values: dict[str, int], handlers: list[Span]) -> None:
    """The SDK's own value may contain the worker's time. Less the handlers, it is a lower bound under both meanings.

    A routed Set reports no RPC at all, and its own value then contains the way to the worker too.
    """
    if handlers and _sum(values, "client.rpc.") and not any(span.is_rpc() for span in call.children + call.unplaced):
        unreported_us = sum([handler.took_us for handler in handlers if not handler.fallback])
        own_us = sum([values.get(key, 0) for key in _SDK_OWN]) - unreported_us
        if own_us > 0:
            call.add_unplaced(SpanKind.STEP, phases.CLIENT_PROCESS, own_us)


def _add_rpc(call: Span, hop: str, rpc: str, took_us: int) -> Span:
    step = call.add_unplaced(SpanKind.RPC, "", took_us)
    step.set_hop(hop)
    step.rpc = rpc
    return step
