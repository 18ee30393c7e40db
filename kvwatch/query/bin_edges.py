"""Where the bins of a latency distribution begin and end. `digits` is how many digits of each value are known."""

from itertools import count
from typing import Final

from kvwatch.base.errors import UsageError
from kvwatch.stats.distribution import rounded_down

MAX_BINS: Final = 1000


def log_edges(least_us: int, most_us: int, bins: int, digits: int) -> list[int]:
    """At most `bins` ranges, each a like factor wider than the last, with edges as round as that allows."""
    for kept in range(2, min(digits, 6) + 1):
        low = rounded_down(max(least_us, 1), kept)
        high = rounded_down(most_us, kept) + 10 ** max(len(str(most_us)) - kept, 0)
        inner = {rounded_down(round(low * (high / low) ** (step / bins)), kept) for step in range(1, bins)}
        edges = sorted({min(low, least_us), *inner, high})
        if len(edges) > bins:
            break
    return edges


def linear_edges(least_us: int, most_us: int, bins: int, width_us: int | None, digits: int) -> list[int]:
    """Without a width, the narrowest round one that needs at most `bins` ranges."""
    finest_us = 10 ** max(len(str(most_us)) - digits, 0)
    if width_us is None:
        round_widths = (step * finest_us * 10**power for power in count() for step in (1, 2, 5))
        width_us = next(each for each in round_widths if most_us // each - least_us // each < bins)
    if most_us // width_us - least_us // width_us >= MAX_BINS:
        raise UsageError(f"--bin-width: more than {MAX_BINS:,} bins; widen them, or cut the tail with --max-duration")
    return list(range(least_us - least_us % width_us, most_us + width_us + 1, width_us))
