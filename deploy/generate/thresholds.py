"""Every number that an alert compares with. Each becomes a series, which a rule of the user's can override."""

from typing import NamedTuple

from kvwatch.diagnose import limits, phases
from kvwatch.metrics.catalogue import bound_from_ms


class Threshold(NamedTuple):
    """`profile` is set for a latency that depends on the op. Ops of the same kind and size share a profile."""

    name: str
    value: float
    profile: str = ""
    meaning: str = ""


def _profile(side: str, op: str) -> str:
    profile = limits.OPS[side, op]
    return f"{profile.size} {profile.kind}"


PROFILE_OF_OP = {op: _profile(side, op) for side, op in limits.OPS}
assert all(PROFILE_OF_OP[op] == _profile(side, op) for side, op in limits.OPS), "an op has one profile on both sides"


def _op_latencies() -> list[Threshold]:
    """Each is rounded up to a bucket bound, so that interpolation cannot carry a P99 across it."""
    found: dict[tuple[str, str], Threshold] = {}
    for side, op in limits.OPS:
        by_name = {"request": limits.request_limits("p99", side, op)}
        by_name |= {f"{hop}_hop": limits.hop_limits(hop, side, op) for hop in phases.HOPS}
        by_name |= {phase.name: limits.phase_limits(phase, side, op) for phase in limits.phases_of(side, op)}
        for name, limit in by_name.items():
            if limit:
                bound_ms = bound_from_ms(limit.attention_ms)
                found[PROFILE_OF_OP[op], name] = Threshold(name, bound_ms / 1000, PROFILE_OF_OP[op])
    return list(found.values())


OP_LATENCIES = _op_latencies()
JUDGED_PHASES = [phase for phase in phases.PHASES if any(each.name == phase.name for each in OP_LATENCIES)]
# A master's lines do not say whether they served a read or a write, so the looser limit holds.
SERVED_LATENCIES = [
    Threshold(
        f"served_{work}",
        max(each.value for each in OP_LATENCIES if each.name == phase and each.profile.startswith("single")),
    )
    for work, phase in phases.SERVED_WORK.items()
]
OTHERS = [
    Threshold(name, value, meaning=meaning)
    for name, value, meaning in (
        ("latency_factor", 1, "Multiplies every default latency above. It leaves your own overrides as they are"),
        ("min_requests", 500, "The latency of a node, side and op is judged only with this many requests in 5 minutes"),
        ("min_batch_requests", 100, "The same for ops that take many keys, or that copy to or from a device"),
        ("min_events", 20, "Drops, malformed records, or requests that failed or missed an objective, in 5 minutes"),
        ("error_ratio", limits.ERROR_RATIO_ATTENTION, "Share of requests that fail"),
        ("hidden_trouble_ratio", 0.01, "Share of requests that were retried or rescued"),
        ("page_after_seconds", 60, "A verdict pages when its culprit was at fault this long in all, within 30 minutes"),
        ("changed_lines", 5, "Timing lines with an unknown wording in an hour, on all nodes together"),
        ("lag_seconds", 120, "How long a log may go without being read to its end"),
        ("silence_seconds", 300, "How long kvwatch may go without reading any record"),
        ("not_understood_ratio", 0.01, "Share of records that do not parse"),
    )
]
BY_OP = {op: [each for each in OP_LATENCIES if each.profile == profile] for op, profile in PROFILE_OF_OP.items()}


def series(name: str) -> str:
    return f'kvwatch:threshold{{name="{name}"}}'


def scalar(name: str) -> str:
    return f"scalar({series(name)})"
