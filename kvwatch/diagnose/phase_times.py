"""One request's time by phase, in the form that is quickest to add up."""

from typing import Final

from kvwatch.diagnose.phases import HOPS, PHASE_NAMES, PHASE_NUMBERS, PHASES
from kvwatch.fast.numbers import SmallSums

# For each phase: the place of its hop in HOPS, or -1.
_HOP_NUMBERS: Final = [HOPS.index(phase.hop) if phase.hop else -1 for phase in PHASES]


def phase_times(by_name: dict[str, int]) -> SmallSums:
    """Microseconds by each phase's place in PHASES. A phase that only a later release knows is left out."""
    times = SmallSums()
    for name, took_us in by_name.items():
        if name in PHASE_NUMBERS:
            times.add(PHASE_NUMBERS[name], took_us)
    return times


def by_name(times: SmallSums) -> dict[str, int]:
    return {PHASE_NAMES[times.key_at(at)]: times.sum_at(at) for at in range(times.size)}


def hop_us(times: SmallSums, hop_number: int) -> int:
    """The time in all phases of the hop at that place in HOPS."""
    total_us = 0
    for at in range(times.size):
        if _HOP_NUMBERS[times.key_at(at)] == hop_number:
            total_us += times.sum_at(at)
    return total_us
