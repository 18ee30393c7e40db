"""The arithmetic of the judge. *Evidence* is a log likelihood ratio: chance gives n about once in e^n looks."""

from collections.abc import Sequence
from math import log
from typing import Final, NamedTuple

from kvwatch.incidents.episodes import CALM_S

MIN_FACTOR: Final = 3.0  # trouble is at least this many times what a comparison gives
MIN_COUNT: Final = 5
MANY: Final = 20
MOST: Final = 0.8
NAMING_EVIDENCE: Final = 7
STRICT_EVIDENCE: Final = 12  # for a rise that names nobody, mild slowness, a link, and a picked stretch
_TINY: Final = 1e-9


class Stretch(NamedTuple):
    """The first and the last index of some seconds."""

    first: int
    last: int

    def sum(self, values: Sequence[float]) -> float:
        return sum(values[self.first : self.last + 1])


def above_share(hits: float, tries: float, share: float) -> float:
    """The evidence that a party has more than its `share` of the `tries`. It is 0 under `MIN_FACTOR` times the rest."""
    rest = tries - hits
    if hits * (1 - share) <= MIN_FACTOR * rest * share or share > 1 - _TINY:
        return 0.0
    return hits * log(hits / (tries * max(_TINY, share))) + (
        rest * log(rest / (tries * (1 - share))) if rest > 0 else 0
    )


def above_usual(hits: float, usual: float) -> float:
    """The evidence that a count is above the usual one. It is 0 under `MIN_FACTOR` times that."""
    return hits * log(hits / max(_TINY, usual)) - hits + usual if hits >= MIN_FACTOR * usual and hits else 0.0


def densest(times_s: Sequence[int], counts: Sequence[float], expected: Sequence[float]) -> Stretch | None:
    """The stretch that a rise explains best. A second pass, which knows how steep it is, trims strays off its ends."""
    rough = _likeliest(times_s, counts, expected, Stretch(0, len(counts) - 1), MIN_FACTOR + 1)
    if rough is None:
        return None
    steepness = rough.sum(counts) / max(_TINY, rough.sum(expected)) / (MIN_FACTOR + 1)
    return (steepness > MIN_FACTOR + 1 and _likeliest(times_s, counts, expected, rough, steepness)) or rough


def _likeliest(
    times_s: Sequence[int], counts: Sequence[float], expected: Sequence[float], within: Stretch, factor: float
) -> Stretch | None:
    """Kadane's maximum subarray, over the evidence for `factor` times the expected rate."""
    gain, cost = log(factor), factor - 1
    best, most = None, 0.0
    running, first, latest_s = 0.0, 0, 0
    for at in range(within.first, within.last + 1):
        if running <= 0 or times_s[at] - latest_s > CALM_S:
            running, first = 0.0, at
        running += counts[at] * gain - expected[at] * cost
        if counts[at]:
            latest_s = times_s[at]
            if running > most:
                best, most = Stretch(first, at), running
    return best
