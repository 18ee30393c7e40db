"""How long an op may take: what counts as slow, and the limits that pages, panels and alerts judge it by."""

from typing import Final, NamedTuple

from kvwatch.diagnose.phases import CLIENT_DEVICE, OTHER, PHASES, READ, WRITE, Limits, Phase
from kvwatch.logs.operations import SDK, WORKER

# The size of an op's usual call.
SINGLE: Final = "single"  # one key, or a few
BATCH: Final = "batch"  # many keys
DEVICE: Final = "device"  # many keys, whose values are also copied between host and device


class OpProfile(NamedTuple):
    """What an op does (`READ`, `WRITE` or `OTHER`), and how large its usual call is."""

    kind: str
    size: str


_PROFILES: Final = (
    (SDK, READ, SINGLE, "get object_get"),
    (SDK, WRITE, SINGLE, "set create object_put object_publish object_create"),
    (SDK, WRITE, BATCH, "msetnx mset mcreate"),
    (SDK, READ, DEVICE, "hetero_mgeth2d hetero_asyncmgeth2d"),
    (SDK, WRITE, DEVICE, "hetero_msetd2h hetero_asyncmsetd2h"),
    (SDK, OTHER, BATCH, "exist delete hetero_exist hetero_delete"),
    (WORKER, READ, SINGLE, "get query_and_get"),
    (WORKER, WRITE, SINGLE, "publish create"),
    (WORKER, WRITE, BATCH, "multipublish multi_create"),
    (WORKER, OTHER, BATCH, "exist delete_all_copy"),
)
# The ops that have limits, panels and alerts, by (side, op).
OPS: Final = {(side, op): OpProfile(kind, size) for side, kind, size, ops in _PROFILES for op in ops.split()}
# Their series are exported from the start. Those of other ops appear with their first request.
MAIN_OPS: Final = ((SDK, "get"), (SDK, "set"), (WORKER, "get"), (WORKER, "publish"))

MANY_KEYS: Final = 8  # from which any call is a batch
DEFAULT_SLOW_US: Final = {SINGLE: 5_000, BATCH: 20_000, DEVICE: 200_000}
ERROR_RATIO_NORMAL: Final = 0.001
ERROR_RATIO_ATTENTION: Final = 0.01

# The limits of phases and hops are stated for one key. A call of many keys may take this many times as long.
_PHASE_FACTORS: Final = {SINGLE: 1, BATCH: 4, DEVICE: 4}
# The same for whole requests. Copying 256 MB to a device takes about 40 ms.
_REQUEST_FACTORS: Final = {SINGLE: 1, BATCH: 4, DEVICE: 10}
# The P99 of all of a hop's phases together.
_HOP_LIMITS: Final = {
    ("meta", READ): Limits(0.5, 3),
    ("meta", WRITE): Limits(1, 5),
    ("meta", OTHER): Limits(0.5, 3),
    ("data", READ): Limits(3, 10),
}
# For reads and other ops, and for writes.
_REQUEST_LIMITS: Final = {
    "mean": (Limits(3, 10), Limits(5, 10)),
    "p99": (Limits(10, 20), Limits(15, 20)),
    "p99.99": (Limits(20, 50), Limits(30, 50)),
}
_DEVICE_MEAN: Final = Limits(50, 100)


class SlowLimits:
    """From which duration a request is slow, for each op. This is what `--slow` sets.

    An op in `by_op` has its own limit. Every other op has `bare_us` if that is given, or else the default for its size.
    The size of a Get depends on its number of keys.
    """

    def __init__(self, bare_us: int | None = None, by_op: dict[str, int] | None = None) -> None:
        self.given_us: Final = bare_us
        self.bare_us: Final = DEFAULT_SLOW_US[SINGLE] if bare_us is None else bare_us
        self.by_op: Final = dict(by_op or {})
        defaults = {op: DEFAULT_SLOW_US[profile.size] for (_, op), profile in OPS.items()} if bare_us is None else {}
        self._limits_us: Final = defaults | self.by_op

    def of(self, op: str, keys: int | None = None) -> int:
        limit_us = self._limits_us.get(op, self.bare_us)
        if keys is not None and keys >= MANY_KEYS and self.given_us is None and op not in self.by_op:
            return max(limit_us, DEFAULT_SLOW_US[BATCH])
        return limit_us

    def __reduce__(self) -> tuple[type["SlowLimits"], tuple[int | None, dict[str, int]]]:
        return SlowLimits, (self.given_us, self.by_op)


def kind_of(side: str, op: str) -> str:
    profile = OPS.get((side, op))
    return OTHER if profile is None else profile.kind


def phases_of(side: str, op: str) -> list[Phase]:
    """The phases that an op is expected to have."""
    profile = OPS.get((side, op), OpProfile(OTHER, SINGLE))
    return [
        phase
        for phase in PHASES
        if profile.kind in phase.kinds
        and (side == SDK or phase.on_worker_side)
        and (phase.name != CLIENT_DEVICE or profile.size == DEVICE)
    ]


def phase_limits(phase: Phase, side: str, op: str) -> Limits | None:
    """None if the op or the phase is not judged."""
    profile = OPS.get((side, op))
    if profile is None:
        return None
    factor = 1 if phase.name == CLIENT_DEVICE else _PHASE_FACTORS[profile.size]
    return _scaled(phase.write if profile.kind == WRITE else phase.read, factor)


def hop_limits(hop: str, side: str, op: str) -> Limits | None:
    profile = OPS.get((side, op))
    return None if profile is None else _scaled(_HOP_LIMITS.get((hop, profile.kind)), _PHASE_FACTORS[profile.size])


def request_limits(figure: str, side: str, op: str) -> Limits | None:
    """`figure` is `mean`, `p99` or `p99.99`."""
    profile = OPS.get((side, op))
    if profile is None:
        return None
    if figure == "mean" and profile.size == DEVICE:
        return _DEVICE_MEAN
    read, write = _REQUEST_LIMITS[figure]
    return _scaled(write if profile.kind == WRITE else read, _REQUEST_FACTORS[profile.size])


def _scaled(limits: Limits | None, factor: int) -> Limits | None:
    return None if limits is None else Limits(limits.normal_ms * factor, limits.attention_ms * factor)
