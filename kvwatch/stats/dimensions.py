"""The dimensions: the properties by which requests are grouped and filtered.

`--by`, the filter options and their help texts all come from `DIMENSIONS`. A new dimension is one row there.
"""

import difflib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Final, NamedTuple

from kvwatch.base.errors import UsageError
from kvwatch.base.text import Text
from kvwatch.base.units import size_text
from kvwatch.diagnose.phases import HOPS, PHASE_BY_NAME
from kvwatch.diagnose.request import OUTCOMES, Request
from kvwatch.diagnose.tags import TAGS
from kvwatch.logs.event import readable
from kvwatch.logs.operations import OP_NAMES, SIDES, STATUS_NAMES, operation
from kvwatch.stats.sums import time_in

Value = str | int | None  # None stands for "not known" or "has none"
Values = Callable[[Request], Sequence[Value]]

PHASES_AND_HOPS: Final = (*PHASE_BY_NAME, *HOPS)
_SMALLEST_SIZE_CLASS_BYTES: Final = 1024
_KEY_LIST: Final = "Object_key:["


class Filter(NamedTuple):
    """The option that selects requests by a dimension, such as `--node POD`."""

    flags: str
    metavar: str
    help: str
    parse: Callable[[str, str], Value] = lambda option, typed: typed  # raises UsageError for an impossible value
    values: Values | None = None  # what the filter looks at, if that is more than the dimension's own values
    by_start: bool = False  # whether the start of a value is enough


class Dimension(NamedTuple):
    """A property of requests, such as their node. A request may have several values, as it may have several tags."""

    name: str
    title: Text
    values: Values
    filter: Filter | None = None
    within: tuple[str, ...] = ()  # the dimensions without which a value means nothing: a pid needs its pod
    groups: bool = True  # whether `--by` takes it
    show: Callable[[Value], str] = str  # for people; never called with None


def known_name(option: str, typed: str, known: Collection[str], patterns: bool = False) -> str:
    """One of `known`, or with `patterns` a name with a `*`. A misspelt name must not pass for an empty result."""
    name = typed.lower().replace("-", "_")
    if name in known or (patterns and "*" in name):
        return name
    close = difflib.get_close_matches(name, known, 1)
    hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
    raise UsageError(f"{option}: {name!r} is not known; {hint}")


def _number(option: str, typed: str) -> int:
    try:
        return int(typed)
    except ValueError:
        raise UsageError(f"{option}: {typed!r} is not a number") from None


def op_name(option: str, typed: str) -> str:
    """An op that a known release has, or any op by its name in the log, such as DS_KV_CLIENT_GET."""
    logged = operation(typed.upper())
    return logged.name if logged else known_name(option, typed, sorted(OP_NAMES))


def _op(option: str, typed: str) -> str:
    logged = operation(typed.upper())
    return logged.name if logged else typed.lower()


def _status(option: str, typed: str) -> int:
    if typed[-1].isdigit():
        return _number(option, typed)
    codes = {name.lower().removeprefix("k_"): code for code, name in STATUS_NAMES.items()}
    return codes[known_name(option, typed.lower().removeprefix("k_"), codes)]


def _size_class(request: Request) -> Sequence[Value]:
    """The upper bound of the class: 0, 1 KiB, 4 KiB, 16 KiB and so on."""
    size_bytes = request.size_bytes
    if not size_bytes:
        return (size_bytes,)
    bound_bytes = _SMALLEST_SIZE_CLASS_BYTES
    while bound_bytes < size_bytes:
        bound_bytes *= 4
    return (bound_bytes,)


def _show_size_class(bound_bytes: Value) -> str:
    return f"<={size_text(int(bound_bytes))}" if bound_bytes else "0"


def _path(request: Request) -> Sequence[Value]:
    """How far the lines show that the request went, such as `entry+meta`."""
    steps = [hop for hop in HOPS if time_in(request, hop) is not None]
    steps += ["l2"] * ("entry_l2" in request.phases)
    return ("+".join(["entry", *steps]) if request.node or steps else None,)


def _dominant_phase_and_hop(request: Request) -> Sequence[Value]:
    phase = request.dominant_phase
    return (phase, phase.partition("_")[0]) if phase else ()


def _listed_keys(request: Request) -> Sequence[Value]:
    """All that the access record lists, which for a long list is only the first."""
    if not request.params.startswith(_KEY_LIST):
        return [request.key]
    listed = request.params[len(_KEY_LIST) : request.params.rfind("]")].split(",")
    return [readable(each.strip("[]")) for each in listed if not each.startswith(("total:", " off:", " size:", "***"))]


def _unknown(request: Request) -> Sequence[Value]:
    """For what a request does not know of itself. A query that has the files at hand puts the real function in."""
    return (None,)


# fmt: off
_ROWS: Final = (
    Dimension("side", Text("side", "视角"), lambda request: (request.side,),
              Filter("--side", "SIDE", "sdk or worker. Repeat a filter, or list values with commas.",
                     partial(known_name, known=SIDES))),
    Dimension("op", Text("operation", "操作"), lambda request: (request.op,),
              Filter("--op", "NAME", "The operation, such as get or set. Names may be patterns: 'mset*'.", _op)),
    Dimension("outcome", Text("outcome", "结果"), lambda request: (request.outcome,),
              Filter("--outcome", "NAME", "ok, miss or error.", partial(known_name, known=OUTCOMES))),
    Dimension("status", Text("status", "状态码"), lambda request: (request.status,),
              Filter("--status", "CODE", "A status code or its name, such as 1002 or RPC_UNAVAILABLE.", _status)),
    Dimension("node", Text("entry worker", "入口 worker"), lambda request: (request.node,),
              Filter("--node", "POD", "The entry worker: the worker that the SDK called.")),
    Dimension("client", Text("client", "客户端"), lambda request: (request.client,),
              Filter("--client", "POD", "The caller's pod.")),
    Dimension("pod", Text("pod", "pod"), lambda request: (request.clock or None,), groups=False),
    Dimension("pid", Text("process", "进程"), lambda request: (request.pid,),
              Filter("--pid", "N", "The process that wrote the access record.", _number), within=("pod",)),
    Dimension("thread", Text("thread", "线程"), lambda request: (request.thread,),
              Filter("--thread --tid", "N", "The thread that wrote the access record.", _number),
              within=("pod", "pid")),
    Dimension("key", Text("key", "key"), lambda request: (request.key,),
              Filter("--key", "NAME", "Any one of the request's keys.", values=_listed_keys)),
    Dimension("trace", Text("trace id", "trace id"), lambda request: (request.trace_id,),
              Filter("--trace", "PREFIX", "The start of the trace id.", by_start=True), groups=False),
    Dimension("tag", Text("tag", "标签"), lambda request: list(request.tags) or (None,),
              Filter("--tag", "NAME", "Trouble that the request met, such as rpc_retry or new_connection.",
                     partial(known_name, known=TAGS, patterns=True))),
    Dimension("culprit", Text("culprit", "责任节点"), lambda request: (request.culprit,),
              Filter("--culprit", "POD", "The pod that is to blame for a slow or failed request.")),
    Dimension("suspect", Text("suspect", "可疑节点"), lambda request: request.suspects or (None,),
              Filter("--suspect", "POD", "The culprit, or either end of the link that is to blame."), groups=False),
    Dimension("peer", Text("peer", "对端"), lambda request: request.peers or (None,),
              Filter("--peer", "IP:PORT", "A master or data worker that was called for the request.")),
    Dimension("dominant", Text("largest phase", "最大阶段"), lambda request: (request.dominant_phase,),
              Filter("--dominant --dominant-phase", "NAME", "The request's largest phase, or the hop of that phase.",
                     partial(known_name, known=PHASES_AND_HOPS, patterns=True), _dominant_phase_and_hop)),
    Dimension("size", Text("size", "大小"), _size_class, show=_show_size_class),
    Dimension("path", Text("path", "路径"), _path),
    Dimension("source", Text("log file", "日志文件"), _unknown),
)
# fmt: on
DIMENSIONS: Final = {dimension.name: dimension for dimension in _ROWS}
FILTERS: Final = {dimension.name: dimension.filter for dimension in _ROWS if dimension.filter}
GROUPINGS: Final = tuple(dimension.name for dimension in _ROWS if dimension.groups)
