"""Every number that an alert compares with. Each becomes a series, which a rule of the user's can override."""

from typing import NamedTuple

from kvwatch.diagnose import phases

KIND_OF_OP = {op: kind for (_, op), kind in phases.MAIN_OPS.items()}
JUDGED_PHASES = [phase for phase in phases.PHASES if phase.get or phase.set]


class Threshold(NamedTuple):
    name: str
    value: float
    op: str = ""
    meaning: str = ""


def _latencies() -> list[Threshold]:
    """Each is a bucket bound, so that interpolation cannot carry a P99 across it."""
    found = []
    for op, kind in KIND_OF_OP.items():
        possible = {phase for side, each in phases.MAIN_OPS if each == op for phase in phases.phases_of(side, op)}
        by_name = {"request": phases.REQUEST_LIMITS["p99"][kind]}
        by_name |= {f"{hop}_hop": phases.HOP_LIMITS.get((hop, kind)) for hop in phases.HOPS}
        by_name |= {phase.name: phases.limits(phase, kind) for phase in phases.PHASES if phase in possible}
        found += [Threshold(name, limits.attention_ms / 1000, op) for name, limits in by_name.items() if limits]
    for work, name in phases.SERVED_WORK.items():
        # The master's lines do not say whether they served a Get or a Set.
        phase = phases.PHASE_BY_NAME[name]
        loosest_ms = max(limits.attention_ms for limits in (phase.get, phase.set) if limits)
        found.append(Threshold(f"served_{work}", loosest_ms / 1000))
    return found


LATENCIES = _latencies()
OTHERS = [
    Threshold(name, value, meaning=meaning)
    for name, value, meaning in (
        ("min_requests", 500, "Requests of one side and op in the window, below which a node is not judged"),
        ("min_events", 20, "Drops, or records not understood, in the window"),
        ("error_ratio", phases.ERROR_RATIO_ATTENTION, "Share of requests that fail"),
        ("hidden_trouble_ratio", 0.01, "Share of requests with one of the tags of hidden trouble"),
        ("peer_share", 0.4, "Share of the job's slow time in which a peer must be a suspect"),
        ("peer_witnesses", 2, "Other nodes that must single it out"),
        ("witness_share", 0.7, "A node does so with this share of the slow time that it spent on other workers"),
        ("witness_seconds", 0.5, "and with this much slow time on the peer in the window"),
        ("witness_cost_ratio", 0.02, "which must be this share of all its request time"),
        ("lag_seconds", 120, "How long a stream may go without being read to its end"),
        ("silence_seconds", 300, "How long no record may be read"),
        ("not_understood_ratio", 0.01, "Share of records that do not parse"),
    )
]


def series(name: str) -> str:
    return f'kvwatch:threshold{{name="{name}"}}'


def scalar(name: str) -> str:
    return f"scalar({series(name)})"
