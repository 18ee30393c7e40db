"""The two statistical tests behind incidents: is a count more than usual, and is one party ahead of another."""

from collections.abc import Sequence
from math import exp, lgamma, log, log1p
from typing import Final, NamedTuple

CALM_S: Final = 10  # trouble that pauses for longer than this is two incidents
MIN_COUNT: Final = 5
MIN_FACTOR: Final = 3.0
MIN_SCORE: Final = 12.0  # a log likelihood ratio: chance gives it about once in a million looks

_SOUGHT_FACTOR: Final = 4.0
_TINY: Final = 1e-9


class Rise(NamedTuple):
    """A stretch of a series of counts that is above what was expected. `first` and `last` are its indexes."""

    score: float
    first: int
    last: int
    observed: int
    expected: float


def chance_of_at_least(hits: int, tries: int, probability: float) -> float:
    """The binomial tail, for telling whether it is small: at or below the mean it is given as 1."""
    if hits <= tries * probability:
        return 1.0
    if probability <= 0:
        return 0.0
    ways = lgamma(tries + 1) - lgamma(hits + 1) - lgamma(tries - hits + 1)
    term = exp(ways + hits * log(probability) + (tries - hits) * log1p(-probability))
    total = 0.0
    while hits <= tries and term > total * _TINY:
        total += term
        term *= (tries - hits) / (hits + 1) * probability / (1 - probability)
        hits += 1
    return min(1.0, total)


def rises(counts: Sequence[int], expected: Sequence[float], dispersion: float) -> list[Rise]:
    """The stretches in which counts per second are beyond doubt a multiple of what was expected.

    `dispersion` is the usual variance over the mean: if slow requests usually come in bursts, a rise needs more.
    """
    found = []
    pending = [(0, len(counts) - 1)]
    while pending:
        low, high = pending.pop()
        if sum(counts[low : high + 1]) < MIN_COUNT:
            continue
        rise = densest(counts, expected, low, high)
        if rise is None:
            continue
        pending += [(low, rise.first - 1), (rise.last + 1, high)]
        large = rise.observed >= max(MIN_COUNT, MIN_FACTOR * rise.expected)
        if large and rise.score >= MIN_SCORE * dispersion:
            found.append(rise)
    return found


def densest(counts: Sequence[int], expected: Sequence[float], low: int, high: int) -> Rise | None:
    """The stretch that a rise explains best. A second pass, which knows how steep it is, trims strays off its ends."""
    rough = likeliest(counts, expected, low, high, _SOUGHT_FACTOR)
    if rough is None:
        return None
    factor = max(_SOUGHT_FACTOR, rough.observed / rough.expected / _SOUGHT_FACTOR)
    return likeliest(counts, expected, rough.first, rough.last, factor) or rough


def likeliest(counts: Sequence[int], expected: Sequence[float], low: int, high: int, factor: float) -> Rise | None:
    """Kadane's maximum subarray over the Poisson log likelihood ratio of `factor` times the expected rate."""
    gain, cost = log(factor), factor - 1
    best, best_first, best_last = 0.0, -1, -1
    running, first, latest = 0.0, low, low
    for at in range(low, high + 1):
        if running <= 0 or at - latest > CALM_S:
            running, first, latest = 0.0, at, at
        running += counts[at] * gain - expected[at] * cost
        if counts[at]:
            latest = at
            if running > best:
                best, best_first, best_last = running, first, at
    if best_first < 0:
        return None
    count = sum(counts[best_first : best_last + 1])
    usual = max(_TINY, sum(expected[best_first : best_last + 1]))
    return Rise(count * log(count / usual) - (count - usual), best_first, best_last, count, usual)
