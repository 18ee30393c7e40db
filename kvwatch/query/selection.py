"""Which requests a command is about. Different filters must all hold; of one filter's values, any will do."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from kvwatch.diagnose.phases import HOPS, PHASE_BY_NAME
from kvwatch.diagnose.request import Request
from kvwatch.logs.event import readable

Test = Callable[[Request], bool]

_KEY_LIST: Final = "Object_key:["

# The values of a request that each filter compares its own with.
_VALUES: Final[dict[str, Callable[[Request], Iterable[object]]]] = {
    "side": lambda request: (request.side,),
    "op": lambda request: (request.op,),
    "outcome": lambda request: (request.outcome,),
    "status": lambda request: (request.status,),
    "node": lambda request: (request.node,),
    "client": lambda request: (request.client,),
    "pid": lambda request: (request.pid,),
    "thread": lambda request: (request.thread,),
    "key": lambda request: _keys(request),
    "tag": lambda request: request.tags,
    "culprit": lambda request: (request.culprit,),
    "suspect": lambda request: request.suspects,
    "peer": lambda request: request.peers,
    "dominant": lambda request: _dominant(request),
}
PHASE_NAMES: Final = (*PHASE_BY_NAME, *HOPS)


def one_of(name: str, wanted: Sequence[object]) -> Test:
    """A text may be a shell pattern, such as `kvw-*`."""
    values_of = _VALUES[name]
    exact = frozenset(wanted)
    globs = [each for each in wanted if isinstance(each, str) and any(mark in each for mark in "*?[")]
    if not globs:
        return lambda request: not exact.isdisjoint(values_of(request))
    pattern = re.compile("|".join(map(fnmatch.translate, globs)))
    return lambda request: any(
        value in exact or (isinstance(value, str) and pattern.match(value)) for value in values_of(request)
    )


def with_prefix(prefixes: Sequence[str]) -> Test:
    starts = tuple(prefixes)
    return lambda request: request.trace_id.startswith(starts)


def duration_within(least_us: int, most_us: float) -> Test:
    return lambda request: least_us <= request.total_us <= most_us


def size_within(least_bytes: int, most_bytes: float) -> Test:
    return lambda request: request.size_bytes is not None and least_bytes <= request.size_bytes <= most_bytes


def in_flight_at(at_us: int) -> Test:
    return lambda request: request.end_us - request.total_us <= at_us <= request.end_us


def all_of(tests: Sequence[Test]) -> Test:
    if not tests:
        return lambda request: True
    return tests[0] if len(tests) == 1 else lambda request: all(test(request) for test in tests)


def phase_us(request: Request, name: str) -> int | None:
    """The time in a phase or in a whole hop. None if it was not seen."""
    if name not in HOPS:
        return request.phases.get(name)
    parts = [took_us for phase, took_us in request.phases.items() if phase.startswith(name)]
    return sum(parts) if parts else None


def _dominant(request: Request) -> tuple[str, ...]:
    phase = request.dominant_phase
    return (phase, phase.partition("_")[0]) if phase else ()


def _keys(request: Request) -> list[str | None]:
    """All that the access record lists, which for a long list is only the first."""
    if not request.params.startswith(_KEY_LIST):
        return [request.key]
    listed = request.params[len(_KEY_LIST) : request.params.rfind("]")].split(",")
    return [readable(each.strip("[]")) for each in listed if not each.startswith(("total:", " off:", " size:", "***"))]
