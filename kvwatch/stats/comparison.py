"""Whether one run is worse or better than another, or only differs by noise. The pure part of `kvwatch compare`.

Requests that are close in time are alike: one pause slows hundreds of them. So the uncertainty of a figure is not
worked out from the number of requests, but from how much the figure varies between a run's stretches of time (the
method of batch means). It is widened further if neighbouring stretches resemble each other.
"""

import math
from collections import Counter
from fractions import Fraction
from itertools import pairwise
from statistics import NormalDist
from typing import Final, NamedTuple

from kvwatch.stats.dimensions import Value
from kvwatch.stats.runs import TOTAL, Block, OpRun, Run

WORSE: Final = "worse"
BETTER: Final = "better"
SAME: Final = "same"

CONFIDENCE: Final = 0.999  # high, because each op has six figures that could cry wolf
LEAST_REQUESTS: Final = 20  # in each run; an op with fewer is not judged
LEAST_CHANGE: Final = 0.03  # a smaller change is called the same, however certain it is
PERCENTILES: Final = {"p50": Fraction(50, 100), "p90": Fraction(90, 100), "p99": Fraction(99, 100)}
FIGURE_NAMES: Final = ("errors", *PERCENTILES, "typical", "mean")
# A range that rests on the few slowest requests is itself unsure, so it must stay this far from no change.
_TAIL_MARGINS: Final = {"p90": 0.1, "p99": 0.2}
_LEAST_BEYOND: Final = 5
_LEAST_BLOCKS: Final = 4
_CONFIDENCE_IN_A_CAUSE: Final = 0.99  # for a phase that moves the way the total is known to have moved
_CONFIDENCE_IN_A_SHIFT: Final = 0.99999  # for a phase that moves by itself; there are two dozen of them
_MAX_LIKENESS: Final = 0.7
_NORMAL_ERROR_SHARE: Final = 0.001
_BAD_ERROR_SHARE: Final = 0.01
_LEAST_ERRORS: Final = 10
_LEAST_MIX_CHANGE: Final = 0.1
_MAX_PODS_LISTED: Final = 5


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


Figures = dict[str, Change]  # by name: errors (a share), and in microseconds mean, typical, p50, p90 and p99


class PodChange(NamedTuple):
    """A figure in microseconds of one pod or link, and how much of the change in the op's mean comes from it."""

    pods: tuple[str, ...]
    before_us: float | None
    after_us: float
    adds_us: float


class OpComparison(NamedTuple):
    """One side and op in both runs.

    The *typical* latency is the mean with every request cut off at the P90, so that a few stalls do not decide it.
    Each phase has a mean and a typical time, and those add up to the op's.
    """

    side: str
    op: str
    before: OpRun
    after: OpRun
    figures: Figures  # empty if a run lacks the op
    phases: dict[str, Figures]  # the one that accounts for most of the change comes first
    is_judged: bool  # false if a run has too few requests; every verdict is then `same`

    @property
    def verdict(self) -> str:
        return verdict_of(self.figures)

    @property
    def name(self) -> str:
        return f"{self.side} {self.op}"

    def share_of_change(self, phase: str) -> float | None:
        """How much of the op's change lies in a phase. None if the op's latency did not change."""
        measure = main_measure(self.figures)
        whole = self.figures[measure].difference
        return self.phases[phase][measure].difference / whole if whole and self.verdict != SAME else None

    def nodes(self) -> list[PodChange]:
        """The entry workers whose mean moved the way the op's did, by how much they account for."""
        before, after, found = self.before, self.after, []
        for node, count in after.node_counts.items():
            before_us = before.node_sums_us[node] / before.node_counts[node] if node in before.node_counts else None
            after_us = after.node_sums_us[node] / count
            usual_us = self.figures["mean"].before.value if before_us is None else before_us
            found.append(PodChange((node,), before_us, after_us, (after_us - usual_us) * count / after.sums.count))
        return self._largest(found)

    def suspects(self) -> list[PodChange]:
        """The same for the pods and links that were blamed. Their figure is the blamed time for each request."""
        found = []
        for pods in self.before.blamed_us | self.after.blamed_us:
            before_us, after_us = (run.blamed_us[pods] / run.sums.count for run in (self.before, self.after))
            found.append(PodChange(pods, before_us, after_us, after_us - before_us))
        return self._largest(found)

    def _largest(self, changes: list[PodChange]) -> list[PodChange]:
        sign = -1 if self.verdict == BETTER else 1
        same_way = [each for each in changes if each.adds_us * sign > 0]
        return sorted(same_way, key=lambda each: (-abs(each.adds_us), each.pods))[:_MAX_PODS_LISTED]


def verdict_of(figures: Figures) -> str:
    """Worse if any figure is worse; otherwise better if any is better."""
    verdicts = {change.verdict for change in figures.values()}
    return WORSE if WORSE in verdicts else BETTER if BETTER in verdicts else SAME


def compare_runs(before: Run, after: Run) -> list[OpComparison]:
    return [
        _compare(side, op, before.ops.get((side, op), OpRun()), after.ops.get((side, op), OpRun()))
        for side, op in sorted(before.ops | after.ops)
    ]


def mix_differs(before: Counter[Value], after: Counter[Value]) -> bool:
    """Whether a tenth of the requests moved between some classes, and more than chance would move."""
    totals, classes = (before.total(), after.total()), before.keys() | after.keys()
    if not all(totals):
        return False
    moved = sum(abs(before[each] / totals[0] - after[each] / totals[1]) for each in classes) / 2
    return moved >= max(_LEAST_MIX_CHANGE, math.sqrt(len(classes) * (1 / totals[0] + 1 / totals[1])))


def _compare(side: str, op: str, before: OpRun, after: OpRun) -> OpComparison:
    if not before.sums.count or not after.sums.count:
        return OpComparison(side, op, before, after, {}, {}, False)
    cap_us = max(run.sums.durations.percentiles([PERCENTILES["p90"]])[0] for run in (before, after))
    pair = _Pair(before, after, cap_us)
    totals = {name: pair.percentile(share) for name, share in PERCENTILES.items()} | pair.means(TOTAL, CONFIDENCE)
    least_us = {name: change.before.value * LEAST_CHANGE for name, change in totals.items()}
    figures = {"errors": pair.errors()}
    for name, change in totals.items():
        figures[name] = change.judged(least_us[name], change.before.value * _TAIL_MARGINS.get(name, 0))

    def judged_phase(phase: str, confidence: float) -> Figures:
        return {name: each.judged(least_us[name]) for name, each in pair.means(phase, confidence).items()}

    phases = {phase: judged_phase(phase, _CONFIDENCE_IN_A_SHIFT) for phase in pair.phases}
    if verdict_of(figures) == SAME:
        for name in ("typical", "mean"):
            figures[name] = _judged_by_phases(figures[name], [each[name] for each in phases.values()], least_us[name])
    verdict = verdict_of(figures)
    for phase in pair.phases if verdict != SAME else ():
        if verdict_of(likely := judged_phase(phase, _CONFIDENCE_IN_A_CAUSE)) == verdict:
            phases[phase] = likely
    measure, sign = main_measure(figures), -1 if verdict == BETTER else 1
    ranked = sorted(phases.items(), key=lambda item: (-sign * item[1][measure].difference, item[0]))
    return OpComparison(side, op, before, after, figures, dict(ranked), pair.is_enough)


def _judged_by_phases(whole: Change, phases: list[Change], least_us: float) -> Change:
    """Noise in other phases can hide a change in the total that is certain in one phase.

    That counts if the total moved with it. If it did not, time has only gone from one phase to another.
    """
    certain_us = sum(each.difference for each in phases if each.verdict != SAME)
    if not certain_us or min(abs(certain_us), abs(whole.difference)) < least_us or whole.difference / certain_us < 0.5:
        return whole
    return whole._replace(verdict=WORSE if certain_us > 0 else BETTER)


def main_measure(figures: Figures) -> str:
    """Which of its two means shows an op's change better: the plain one if the change lies in the tail."""
    typical, mean = figures["typical"], figures["mean"]
    if verdict_of(figures) == SAME or (typical.verdict != SAME and mean.verdict == SAME):
        return "typical"
    return "mean"


class _Pair:
    """Works out the figures of one op in both runs. With too few requests, every range is unbounded."""

    def __init__(self, before: OpRun, after: OpRun, cap_us: int) -> None:
        self._runs = before, after
        self._blocks = [run.blocks() for run in self._runs]
        self._sums_us = {
            name: [[block.sums_us(limit_us) for block in blocks] for blocks in self._blocks]
            for name, limit_us in (("typical", cap_us), ("mean", math.inf))
        }
        self.phases = {phase for run in self._sums_us["mean"] for sums_us in run for phase in sums_us} - {TOTAL}
        self.is_enough = all(run.sums.count >= LEAST_REQUESTS for run in self._runs) and all(
            len(blocks) >= _LEAST_BLOCKS for blocks in self._blocks
        )

    def means(self, phase: str, confidence: float) -> Figures:
        figures = {}
        for name, runs in self._sums_us.items():
            sums_us = [[block.get(phase, 0) for block in run] for run in runs]
            figures[name] = self._ratios(sums_us, confidence)
        return figures

    def errors(self) -> Change:
        errors: list[list[float]] = [[block.errors for block in blocks] for blocks in self._blocks]
        pooled = sum(map(sum, errors)) / sum(run.sums.count for run in self._runs)
        change = self._ratios(errors, CONFIDENCE, pooled).judged(_NORMAL_ERROR_SHARE)
        # Failures come in bursts, and one burst proves nothing. But nobody would call such a run the same.
        for verdict, healthy, failing in ((WORSE, *self._runs), (BETTER, *self._runs[::-1])):
            is_healthy = healthy.sums.errors <= healthy.sums.count * _NORMAL_ERROR_SHARE
            is_failing = failing.sums.errors >= max(failing.sums.count * _BAD_ERROR_SHARE, _LEAST_ERRORS)
            if self.is_enough and is_healthy and is_failing and healthy.sums.count * _BAD_ERROR_SHARE >= 3:
                return change._replace(verdict=verdict)
        return change

    def percentile(self, share: Fraction) -> Change:
        """Woodruff's method: find how far the share of requests below the percentile could be off, and look that up."""
        values_us = [run.sums.durations.percentiles([share])[0] for run in self._runs]
        below = [
            [block.count_up_to(us) for block in blocks] for us, blocks in zip(values_us, self._blocks, strict=True)
        ]
        estimates = []
        for run, value_us, margin in zip(
            self._runs, values_us, self._margins(below, CONFIDENCE, float(share)), strict=True
        ):
            low, high = share - margin, share + margin
            low_us = run.sums.durations.percentiles([Fraction(low)])[0] if low > 0 else 0
            high_us = run.sums.durations.percentiles([Fraction(high)])[0] if high < 1 else _longest_us(run, share)
            estimates.append(Estimate(value_us, low_us, high_us))
        return Change(estimates[0], estimates[1])

    def _ratios(self, sums: list[list[float]], confidence: float, share: float = 0) -> Change:
        values = [sum(each) / run.sums.count for each, run in zip(sums, self._runs, strict=True)]
        margins = self._margins(sums, confidence, share)
        before, after = (Estimate(mid, max(mid - by, 0), mid + by) for mid, by in zip(values, margins, strict=True))
        return Change(before, after)

    def _margins(self, sums: list[list[float]], confidence: float, share: float) -> list[float]:
        """How far each run's sum for each request could be off. `sums` has a figure for each block of each run.

        If the figure is a `share` of the requests, it is never more certain than independent requests would make it.
        """
        if not self.is_enough:
            return [math.inf, math.inf]
        residuals = [_residuals(each, blocks) for each, blocks in zip(sums, self._blocks, strict=True)]
        likeness = min(max(sum(map(_likeness, residuals)) / 2, 0), _MAX_LIKENESS)
        widening = (1 + likeness) / (1 - likeness)
        factor = _student_t(confidence, sum(len(each) - 1 for each in residuals))
        margins = []
        for run, each in zip(self._runs, residuals, strict=True):
            variance = sum(residual**2 for residual in each) * (len(each) - 1) / len(each) * widening
            margins.append(factor * math.sqrt(max(variance, run.sums.count * share * (1 - share))) / run.sums.count)
        return margins


def _longest_us(run: OpRun, share: Fraction) -> float:
    """The maximum bounds a percentile only if several requests lie beyond that percentile."""
    return run.sums.durations.max_us if run.sums.count * (1 - share) >= _LEAST_BEYOND else math.inf


def _residuals(sums: list[float], blocks: list[Block]) -> list[float]:
    """What each block holds beyond what the other blocks would predict for it (the jackknife).

    Measured against the mean of all blocks, a burst that holds half of a run's requests would look usual.
    """
    whole, count = sum(sums), sum(block.count for block in blocks)
    return [
        each - (whole - each) / (count - block.count) * block.count for each, block in zip(sums, blocks, strict=True)
    ]


def _likeness(residuals: list[float]) -> float:
    """The correlation between neighbouring blocks."""
    spread = sum(each**2 for each in residuals)
    return sum(one * other for one, other in pairwise(residuals)) / spread if spread else 0


def _student_t(confidence: float, freedom: int) -> float:
    """The two-sided quantile of Student's t, by its series in the normal quantile (Cornish and Fisher)."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + sum(term / freedom**power for power, term in enumerate(terms, start=1))
