"""One figure of an op in two runs, and how far noise alone could have moved it.

Requests that are close in time are alike: one pause slows hundreds of them. So the uncertainty of a figure is not
worked out from the number of requests, but from how much the figure varies between a run's stretches of time (the
method of batch means). It is widened further if neighbouring stretches resemble each other.
"""

import math
from fractions import Fraction
from itertools import pairwise
from statistics import NormalDist
from typing import Final, NamedTuple

from kvwatch.diagnose.limits import ERROR_RATIO_ATTENTION, ERROR_RATIO_NORMAL
from kvwatch.stats.runs import ERRORS, TOTAL, OpRun

WORSE: Final = "worse"
BETTER: Final = "better"
SAME: Final = "same"
UNCLEAR: Final = "unclear"

CONFIDENCE: Final = 0.999  # high, because each op has many figures that could cry wolf
LEAST_REQUESTS: Final = 20  # in each run; an op with fewer is not judged
LEAST_CHANGE_US: Final = 10  # a smaller change is called the same: logging a line takes as long
# A range that rests on the few slowest requests is itself unsure, so it must stay this far from no change.
TAIL_MARGINS: Final = {"p90": 0.1, "p99": 0.2}
# By which factor a time must move to be unclear rather than the same, and to be large although it is not certain.
FACTORS: Final = {"p50": (1.1, 1.75), "typical": (1.1, 1.75), "mean": (1.25, 2), "p90": (1.25, 2.5), "p99": (1.5, 3)}
_WIDE_RANGE: Final = 0.5  # a typical time that could hide such a change is unclear
_LEAST_SLOW: Final = 10
_TIMES_AS_COMMON: Final = 5
_HICCUP_SHARE: Final = 0.03  # any machine now and then delays so many requests of a short run,
_HICCUP_US: Final = 40_000  # by so long
_LEAST_BEYOND: Final = 5
_LEAST_BLOCKS: Final = 4
_MAX_LIKENESS: Final = 0.7
_LARGE_SHARE: Final = 0.05


class Estimate(NamedTuple):
    """A figure of one run, and the range in which it would lie if the run were repeated. `high` may be infinite."""

    value: float
    low: float
    high: float


class Change(NamedTuple):
    """One figure in both runs. `low` and `high` bound the difference, after less before."""

    before: Estimate
    after: Estimate
    verdict: str = SAME
    is_large: bool = False  # it is unclear, but rose too far for a gate to pass it

    @property
    def difference(self) -> float:
        return self.after.value - self.before.value

    @property
    def low(self) -> float:
        return self.difference - math.hypot(self.after.value - self.after.low, self.before.high - self.before.value)

    @property
    def high(self) -> float:
        return self.difference + math.hypot(self.after.high - self.after.value, self.before.value - self.before.low)

    @property
    def relative(self) -> float:
        """The difference as a share of the figure before. Infinite if that was zero."""
        return self.difference / self.before.value if self.before.value else math.inf if self.difference else 0

    def judged(self, least: float, surely: float = 0) -> "Change":
        """With its verdict. The difference must be at least `least`, and its whole range must lie beyond `surely`."""
        if abs(self.difference) < least:
            return self
        return self._replace(verdict=WORSE if self.low > surely else BETTER if self.high < -surely else SAME)


Figures = dict[str, Change]  # by name: the SHARES that are known, and in microseconds mean, typical, p50, p90 and p99


class Pair:
    """Works out the figures of one op in both runs. With too few requests, every range is unbounded."""

    def __init__(self, before: OpRun, after: OpRun, cap_us: int) -> None:
        self._runs = before, after
        self._blocks = [run.blocks() for run in self._runs]
        self._counts = [[block.sums.count for block in blocks] for blocks in self._blocks]
        self._sums_us = {
            name: [[block.sums_us(limit_us) for block in blocks] for blocks in self._blocks]
            for name, limit_us in (("typical", cap_us), ("mean", math.inf))
        }
        self.phases = {phase for run in self._sums_us["mean"] for sums_us in run for phase in sums_us} - {TOTAL}
        self.is_enough = _are_enough(self._counts)

    def means(self, phase: str, confidence: float) -> Figures:
        figures = {}
        for name, runs in self._sums_us.items():
            sums_us = [[block.get(phase, 0) for block in run] for run in runs]
            figures[name] = _ratios(sums_us, self._counts, confidence)
        return figures

    def share(self, name: str) -> Change | None:
        """One of SHARES. None if a run does not tell it, or if it is about keys and neither run missed any."""
        runs = [[share for block in blocks if (share := block.share(name))[1]] for blocks in self._blocks]
        bad, counts = [[part for part, _ in run] for run in runs], [[whole for _, whole in run] for run in runs]
        if not all(runs) or (name != ERRORS and not any(map(any, bad))):
            return None
        pooled = sum(map(sum, bad)) / sum(map(sum, counts))
        change = _ratios(bad, counts, CONFIDENCE, pooled).judged(ERROR_RATIO_NORMAL)
        low, moved = min(change.before.value, change.after.value), abs(change.difference)
        # How far it would move if requests were independent.
        chance = math.sqrt(pooled * (1 - pooled) * sum(1 / sum(each) for each in counts))
        if change.verdict != SAME or moved < max(ERROR_RATIO_NORMAL, low / 10):
            return change
        # One burst proves nothing. But it must not pass if it doubles the share, or adds a tenth of all requests.
        is_far = moved >= max(min(low, 0.1), ERROR_RATIO_ATTENTION if name == ERRORS else _LARGE_SHARE)
        if is_far and name == ERRORS and moved > 3 * chance:
            return change._replace(verdict=WORSE if change.difference > 0 else BETTER)
        are_first_errors = name == ERRORS and not low and moved >= _LARGE_SHARE and sum(bad[1]) >= 3
        is_large = change.difference > 0 and is_far and (moved > 3 * chance or are_first_errors)
        return change._replace(verdict=UNCLEAR, is_large=is_large) if is_far or moved > 2 * chance else change

    def doubted(self, name: str, change: Change) -> Change:
        """A time that is not surely worse or better is the same only if it moved little."""
        before_us, after_us = change.before.value, change.after.value
        doubtful, large = FACTORS[name]
        is_near = max(before_us, after_us) <= min(before_us, after_us) * doubtful + LEAST_CHANGE_US
        is_wide = name == "typical" and change.high - change.difference > before_us * _WIDE_RANGE + LEAST_CHANGE_US
        if change.verdict != SAME or (is_near and not is_wide and self.is_enough):
            return change
        is_large = after_us > before_us * large + LEAST_CHANGE_US
        if name in TAIL_MARGINS:
            # One stall more can lift a tail manifold. So such requests must also have become far more common.
            slow_us = round(after_us / large)
            was, now = (sum(block.sums.count - block.count_up_to(slow_us) for block in run) for run in self._blocks)
            usual = was * self._runs[1].sums.count / self._runs[0].sums.count
            is_hiccup = now < self._runs[1].sums.count * _HICCUP_SHARE and change.difference < _HICCUP_US
            is_large = is_large and not is_hiccup and now >= max(_LEAST_SLOW, usual * _TIMES_AS_COMMON)
        return change._replace(verdict=UNCLEAR, is_large=is_large)

    def percentile(self, share: Fraction) -> Change:
        """Woodruff's method: find how far the share of requests below the percentile could be off, and look that up."""
        values_us = [run.sums.durations.percentiles([share])[0] for run in self._runs]
        below = [
            [block.count_up_to(us) for block in blocks] for us, blocks in zip(values_us, self._blocks, strict=True)
        ]
        estimates = []
        for run, value_us, margin in zip(
            self._runs, values_us, _margins(below, self._counts, CONFIDENCE, float(share)), strict=True
        ):
            low, high = share - margin, share + margin
            low_us = run.sums.durations.percentiles([Fraction(low)])[0] if low > 0 else 0
            high_us = run.sums.durations.percentiles([Fraction(high)])[0] if high < 1 else _longest_us(run, share)
            estimates.append(Estimate(value_us, low_us, high_us))
        return Change(estimates[0], estimates[1])


def _are_enough(counts: list[list[int]]) -> bool:
    return all(sum(each) >= LEAST_REQUESTS and len(each) >= _LEAST_BLOCKS for each in counts)


def _ratios(sums: list[list[float]], counts: list[list[int]], confidence: float, share: float = 0) -> Change:
    values = [sum(each) / sum(count) for each, count in zip(sums, counts, strict=True)]
    margins = _margins(sums, counts, confidence, share)
    before, after = (Estimate(mid, max(mid - by, 0), mid + by) for mid, by in zip(values, margins, strict=True))
    return Change(before, after)


def _margins(sums: list[list[float]], counts: list[list[int]], confidence: float, share: float) -> list[float]:
    """How far each run's sum for each request could be off. `sums` and `counts` go by run, then by block.

    If the figure is a `share` of the requests, it is never more certain than independent requests would make it.
    """
    if not _are_enough(counts):
        return [math.inf, math.inf]
    residuals = list(map(_residuals, sums, counts))
    likeness = min(max(sum(map(_likeness, residuals)) / 2, 0), _MAX_LIKENESS)
    widening = (1 + likeness) / (1 - likeness)
    factor = _student_t(confidence, sum(len(each) - 1 for each in residuals))
    margins = []
    for count, each in zip(map(sum, counts), residuals, strict=True):
        variance = sum(residual**2 for residual in each) * (len(each) - 1) / len(each) * widening
        margins.append(factor * math.sqrt(max(variance, count * share * (1 - share))) / count)
    return margins


def _longest_us(run: OpRun, share: Fraction) -> float:
    """The maximum bounds a percentile only if several requests lie beyond that percentile."""
    return run.sums.durations.max_us if run.sums.count * (1 - share) >= _LEAST_BEYOND else math.inf


def _residuals(sums: list[float], counts: list[int]) -> list[float]:
    """What each block holds beyond what the other blocks would predict for it (the jackknife).

    Measured against the mean of all blocks, a burst that holds half of a run's requests would look usual.
    """
    whole, requests = sum(sums), sum(counts)
    return [each - (whole - each) / (requests - count) * count for each, count in zip(sums, counts, strict=True)]


def _likeness(residuals: list[float]) -> float:
    """The correlation between neighbouring blocks."""
    spread = sum(each**2 for each in residuals)
    return sum(one * other for one, other in pairwise(residuals)) / spread if spread else 0


def _student_t(confidence: float, freedom: int) -> float:
    """The two-sided quantile of Student's t, by its series in the normal quantile (Cornish and Fisher)."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + sum(term / freedom**power for power, term in enumerate(terms, start=1))
