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
        ("min_requests", 500, "A node is judged for a side and an op only if it had this many requests in 5 minutes"),
        ("min_batch_requests", 100, "The same for ops that take many keys, or that copy to or from a device"),
        ("min_events", 20, "Drops, malformed records, or requests that missed an objective, in 5 minutes"),
        ("error_ratio", limits.ERROR_RATIO_ATTENTION, "Share of requests that fail"),
        ("hidden_trouble_ratio", 0.01, "Share of requests that were retried or rescued"),
        ("fault_evidence", 6, "Evidence needed to name a node or a link, beyond the logarithm of the number of nodes"),
        ("fault_factor", 3, "How many times more often calls to a suspect must be slow than other calls"),
        (
            "fault_share",
            0.0025,
            "Share of the calls to a suspect that must be slow. At level 4, a quarter of it will do",
        ),
        ("page_after_seconds", 150, "A verdict pages when it has stood this long in all, within 30 minutes"),
        ("missed_heartbeats", 3, "A worker is gone when it has missed this many records of resource.log"),
        ("paused_seconds", 0.25, "A worker counts as paused if a record of resource.log came this much late"),
        ("changed_lines", 5, "Timing lines with an unknown wording in an hour, on all nodes together"),
        ("peer_share", 0.4, "Share of the job's slow time in which one peer must be a suspect"),
        ("peer_witnesses", 2, "How many other nodes must single that peer out"),
        ("witness_share", 0.7, "A node does so if this share of its slow time on other workers is on that peer"),
        ("witness_seconds", 0.5, "That slow time must be at least this long, in 5 minutes"),
        ("witness_cost_ratio", 0.02, "It must also be at least this share of all the node's request time"),
        ("lag_seconds", 120, "How long a log may go without being read to its end"),
        ("silence_seconds", 300, "How long kvwatch may go without reading any record"),
        ("not_understood_ratio", 0.01, "Share of records that do not parse"),
    )
]


def series(name: str) -> str:
    return f'kvwatch:threshold{{name="{name}"}}'


def scalar(name: str) -> str:
    return f"scalar({series(name)})"
