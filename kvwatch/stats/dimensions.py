"""The dimensions: the properties by which requests are grouped and filtered.

`--by`, the filter options, their help texts and `kvwatch explain` all come from `DIMENSIONS`.
A new dimension is one row there, and its title in words/dimension.toml.
"""

import difflib
import fnmatch
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Final, NamedTuple

from kvwatch.base import formats
from kvwatch.base.errors import UsageError
from kvwatch.base.text import Text, phrase
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.phases import HOPS, PHASE_BY_NAME
from kvwatch.diagnose.request import OK, OUTCOMES, Request
from kvwatch.diagnose.tags import TAGS
from kvwatch.logs.event import readable
from kvwatch.logs.operations import OP_NAMES, SIDES, operation
from kvwatch.logs.params import named_params
from kvwatch.logs.statuses import STATUS_NAMES
from kvwatch.stats.sums import time_in

Value = str | int | None  # None stands for "not known" or "has none"
Values = Callable[[Request], Sequence[Value]]

PHASES_AND_HOPS: Final = (*PHASE_BY_NAME, *HOPS)
_SMALLEST_SIZE_CLASS_BYTES: Final = 1024
_TRANSPORT: Final = "transportType"
_MAX_PREFIXES: Final = 4
_PREFIX_END: Final = re.compile(r"[\W_]+(?=[^\W_])|^[^\W\d_]{3,}(?=\d)")  # separators, or the letters of `key123`
_UUID_END: Final = re.compile(r"[\da-f]{8}-[\da-f]{4}-[\da-f-]{0,22}$", re.IGNORECASE)


def _as_logged(option: str, typed: str) -> str:
    """Typed bytes that are not UTF-8 get the same escapes as in text from logs."""
    return readable(typed.encode(errors="surrogateescape").decode("latin-1"))


class Filter(NamedTuple):
    """The option that selects requests by a dimension, such as `--node POD`."""

    flags: str
    metavar: str
    help: str
    parse: Callable[[str, str], Value] = _as_logged  # raises UsageError for an impossible value
    by_start: bool = False  # whether the start of a value is enough
    of_pods: bool = False  # whether a pod's name and its address stand for each other

    @property
    def flag(self) -> str:
        return self.flags.split()[0]


class Dimension(NamedTuple):
    """A property of requests, such as their node. A request may have several values, as it may have several tags."""

    name: str
    values: Values
    filter: Filter | None = None
    candidates: Values | None = None  # what filters and `explain` look at, if that is more than `values`
    within: tuple[str, ...] = ()  # the dimensions without which a value means nothing: a pid needs its pod
    groups: bool = True  # whether `--by` takes it
    explains: bool = True  # false for what follows from being slow or failing, such as the culprit
    show: Callable[[Value], str] = str  # for people; never called with None

    @property
    def title(self) -> Text:
        return phrase(f"dimension.{self.name}")


def known_size(request: Request) -> int | None:
    """A request that failed or missed logs a size of 0, which says nothing of the value that it was for."""
    return request.size_bytes or (0 if request.size_bytes == 0 and request.outcome == OK else None)


def pod_at(address: Value, directory: Directory) -> str | None:
    name = directory.name(str(address))
    return None if address is None or name == address else name


def known_name(option: str, typed: str, known: Collection[str], patterns: bool = False) -> str:
    """One of `known`, or with `patterns` a name with a `*`. A misspelt name must not pass for an empty result."""
    name = typed.lower().replace("-", "_")
    if name in known or (patterns and "*" in name and fnmatch.filter(known, name)):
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


def _any_op(option: str, typed: str) -> str:
    """A later release may have more ops, so a name is refused only once the logs have been seen to lack it."""
    logged = operation(typed.upper())
    return logged.name if logged else typed.lower()


def _status(option: str, typed: str) -> int:
    if typed[-1].isdigit():
        return _number(option, typed)
    codes = {name.lower().removeprefix("k_"): code for code, name in STATUS_NAMES.items()}
    return codes[known_name(option, typed.lower().removeprefix("k_"), codes)]


def _size_class(request: Request) -> Sequence[Value]:
    """The upper bound of the class: 0, 1 KiB, 4 KiB, 16 KiB and so on."""
    size_bytes = known_size(request)
    if not size_bytes:
        return (size_bytes,)
    bound_bytes = _SMALLEST_SIZE_CLASS_BYTES
    while bound_bytes < size_bytes:
        bound_bytes *= 4
    return (bound_bytes,)


def _show_size_class(bound_bytes: Value) -> str:
    return f"<={formats.size(int(bound_bytes))}" if bound_bytes else "0"


def _path(request: Request) -> Sequence[Value]:
    """How far the lines show that the request went, such as `entry+meta`."""
    steps = [hop for hop in HOPS if time_in(request, hop) is not None]
    if "entry_l2" in request.phases:
        steps.append("l2")
    return ("+".join(["entry", *steps]) if request.node or steps else None,)


def _dominant_phase_and_hop(request: Request) -> Sequence[Value]:
    phase = request.dominant_phase
    return (phase, phase.partition("_")[0]) if phase else ()


def _prefixes(text: str) -> list[str]:
    """`tenant-b/blk_12` has `tenant-`, `tenant-b/` and `tenant-b/blk_`."""
    return [text[: found.end()] for found in _PREFIX_END.finditer(text)][:_MAX_PREFIXES]


def _key_prefixes(request: Request) -> Sequence[Value]:
    return _prefixes(request.key or "")


def _key_prefix(request: Request) -> Sequence[Value]:
    """The longest prefix that takes in no further number, since numbers are what makes keys differ."""
    prefixes = _prefixes(request.key or "")
    plain = [each for each in prefixes if not any(map(str.isdigit, each[len(prefixes[0]) :]))]
    return (plain[-1] if plain else None,)


def _trace_prefix(request: Request) -> Sequence[Value]:
    """What the application chose. The SDK logs it before a `;`; other programs put it before a UUID or a number."""
    chosen, semicolon, _ = request.trace_id.rpartition(";")
    if semicolon:
        return (chosen or None,)
    without_uuid = _UUID_END.sub("", request.trace_id)
    return (without_uuid or None,) if without_uuid != request.trace_id else _prefixes(without_uuid)[:1] or (None,)


def _transport(request: Request) -> Sequence[Value]:
    return (readable(named_params(request.params).get(_TRANSPORT, "")).upper() or None,)


def _parameters(request: Request) -> Sequence[Value]:
    """Those that no other dimension covers, each as `name=value` in lower case."""
    others = [
        (name, value) for name, value in named_params(request.params).items() if name not in (_TRANSPORT, "count")
    ]
    return [readable(f"{name}={value}").lower() for name, value in others] or (None,)


def _parameter(option: str, typed: str) -> str:
    if "=" not in typed:
        raise UsageError(f"{option}: {typed!r} is not NAME=VALUE, such as write_mode=1")
    return typed.lower()


def _unknown(request: Request) -> Sequence[Value]:
    """For what a request does not know of itself. A query that has the files at hand puts the real function in."""
    return (None,)


# fmt: off
_ROWS: Final = (
    Dimension("side", lambda request: (request.side,),
              Filter("--side", "SIDE", "sdk or worker. Repeat a filter, or list values with commas.",
                     partial(known_name, known=SIDES)), explains=False),
    Dimension("op", lambda request: (request.op,),
              Filter("--op", "NAME", "The operation, such as get or set. Names may be patterns: 'mset*'.", _any_op)),
    Dimension("outcome", lambda request: (request.outcome,),
              Filter("--outcome", "NAME", "ok, miss or error.", partial(known_name, known=OUTCOMES)), explains=False),
    Dimension("status", lambda request: (request.status,),
              Filter("--status", "CODE", "A status code or its name, such as 1002 or RPC_UNAVAILABLE.", _status),
              explains=False),
    Dimension("client", lambda request: (request.client,),
              Filter("--client", "POD", "The caller's pod.")),
    Dimension("node", lambda request: (request.node,),
              Filter("--node", "POD", "The worker that the SDK called, by its pod or its address.", of_pods=True)),
    Dimension("peer", lambda request: request.peers or (None,),
              Filter("--peer", "POD", "A master or data worker that was called for the request.", of_pods=True)),
    Dimension("pod", lambda request: (request.clock or None,), groups=False, explains=False),
    Dimension("pid", lambda request: (request.pid,),
              Filter("--pid", "N", "The process that wrote the access record.", _number), within=("pod",)),
    Dimension("thread", lambda request: (request.thread,),
              Filter("--thread --tid", "N", "The thread that wrote the access record.", _number),
              within=("pod", "pid")),
    Dimension("size", _size_class, show=_show_size_class),
    Dimension("keys", lambda request: (request.keys,),
              Filter("--keys", "N", "The number of keys in the call.", _number)),
    Dimension("key_prefix", _key_prefix, candidates=_key_prefixes),
    Dimension("key", lambda request: (request.key,),
              Filter("--key", "NAME", "Any one of the request's keys. For a prefix, write 'blk_*'."),
              Request.named_keys),
    Dimension("trace_prefix", _trace_prefix),
    Dimension("trace", lambda request: (request.trace_id,),
              Filter("--trace", "PREFIX", "The start of the trace id.", by_start=True), groups=False, explains=False),
    Dimension("transport", _transport,
              Filter("--transport", "NAME", "How the value travelled, such as SHM, TCP or UB.",
                     lambda option, typed: typed.upper())),
    Dimension("param", _parameters,
              Filter("--param", "NAME=VALUE", "Another parameter of the call, such as write_mode=1.", _parameter)),
    Dimension("tag", lambda request: list(request.tags) or (None,),
              Filter("--tag", "NAME", "Trouble that the request met, such as rpc_retry or new_connection.",
                     partial(known_name, known=TAGS, patterns=True))),
    Dimension("culprit", lambda request: (request.culprit,),
              Filter("--culprit", "POD", "The pod that delayed a request, or made it fail.", of_pods=True),
              explains=False),
    Dimension("suspect", lambda request: request.suspects or (None,),
              Filter("--suspect", "POD", "A pod that is or may be the culprit, such as an end of a slow link.",
                     of_pods=True), explains=False),
    Dimension("dominant", lambda request: (request.dominant_phase,),
              Filter("--dominant --dominant-phase", "NAME", "The request's largest phase, or the hop of that phase.",
                     partial(known_name, known=PHASES_AND_HOPS, patterns=True)),
              _dominant_phase_and_hop, explains=False),
    Dimension("path", _path, explains=False),
    Dimension("source", _unknown, explains=False),
    Dimension("input", _unknown, explains=False),
)
# fmt: on
DIMENSIONS: Final = {dimension.name: dimension for dimension in _ROWS}
FILTERS: Final = {dimension.name: dimension.filter for dimension in _ROWS if dimension.filter}
GROUPINGS: Final = tuple(dimension.name for dimension in _ROWS if dimension.groups)
OF_FILES: Final = frozenset(dimension.name for dimension in _ROWS if dimension.values is _unknown)
# Those that a request's own access record decides. A query that uses no others need not split phases.
OF_RECORD: Final = OF_FILES | {
    "side", "op", "outcome", "status", "client", "pid", "thread", "size", "keys", "key_prefix", "key",
    "trace_prefix", "trace", "transport", "param",
}  # fmt: skip
