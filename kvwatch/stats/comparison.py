"""Whether one run is worse or better than another, or only differs by noise."""

import math
from collections import Counter
from fractions import Fraction
from typing import Final, NamedTuple

from kvwatch.diagnose.limits import ERROR_RATIO_ATTENTION
from kvwatch.logs.operations import UNTIMED_OPS, UNTIMED_US
from kvwatch.stats.dimensions import Value
from kvwatch.stats.estimates import (
    BETTER,
    CONFIDENCE,
    FACTORS,
    LEAST_CHANGE_US,
    LEAST_REQUESTS,
    SAME,
    TAIL_MARGINS,
    UNCLEAR,
    WORSE,
    Change,
    Figures,
    Pair,
)
from kvwatch.stats.runs import SHARES, TOTAL, OpRun, Run

LEAST_CHANGE: Final = 0.03  # a smaller change is called the same, however certain it is
PERCENTILES: Final = {"p50": Fraction(50, 100), "p90": Fraction(90, 100), "p99": Fraction(99, 100)}
FIGURE_NAMES: Final = (*SHARES, *PERCENTILES, "typical", "mean")
_CONFIDENCE_IN_A_CAUSE: Final = 0.99  # for a phase that moves the way the total is known to have moved
_CONFIDENCE_IN_A_SHIFT: Final = 0.99999  # for a phase that moves by itself; there are two dozen of them
_LEAST_MIX_CHANGE: Final = 0.1
_MAX_PODS_LISTED: Final = 5
_MAIN_SHARE: Final = 0.05
_MAIN_REQUESTS: Final = 200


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
    run_counts: tuple[int, int]  # the requests of all ops in each run
    figures: Figures  # empty if a run lacks the op
    phases: dict[str, Figures]  # the one that accounts for most of the change comes first
    is_judged: bool = False  # false if a run has too few requests; it is then `unclear`
    is_untimed: bool = False  # its logged times mean nothing

    @property
    def verdict(self) -> str:
        return verdict_of(self.figures) if self.is_judged else UNCLEAR

    @property
    def time_verdict(self) -> str:
        return verdict_of({name: each for name, each in self.figures.items() if name not in SHARES})

    @property
    def name(self) -> str:
        return f"{self.side} {self.op}"

    @property
    def is_main(self) -> bool:
        return any(
            run.sums.count >= max(LEAST_REQUESTS, min(of_all * _MAIN_SHARE, _MAIN_REQUESTS))
            for run, of_all in zip((self.before, self.after), self.run_counts, strict=True)
        )

    @property
    def is_gone(self) -> bool:
        # A handful of worker records that no SDK record claims come and go, and are no op that went missing.
        was_used = self.before.sums.count >= max(LEAST_REQUESTS, self.run_counts[0] / 100)
        return was_used and self.after.sums.count < min(LEAST_REQUESTS, self.before.sums.count / 5)

    @property
    def is_new_and_failing(self) -> bool:
        is_new = self.is_main and not self.before.sums.count
        return is_new and self.after.sums.errors >= max(self.after.sums.count * ERROR_RATIO_ATTENTION, 3)

    def share_of_change(self, phase: str) -> float | None:
        """How much of the op's change lies in a phase. None if the op's latency did not change."""
        measure = main_measure(self.figures)
        whole = self.figures[measure].difference
        return self.phases[phase][measure].difference / whole if whole and self.time_verdict != SAME else None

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
        sign = _direction(self.time_verdict, self.figures)
        same_way = [each for each in changes if each.adds_us * sign > 0]
        return sorted(same_way, key=lambda each: (-abs(each.adds_us), each.pods))[:_MAX_PODS_LISTED]


def verdict_of(figures: Figures) -> str:
    """That of the gravest figure. A large rise that is unclear outweighs a figure that is better."""
    verdicts = {change.verdict for change in figures.values()}
    if any(change.is_large for change in figures.values()):
        verdicts.discard(BETTER)
    return next((each for each in (WORSE, BETTER, UNCLEAR) if each in verdicts), SAME)


def compare_runs(before: Run, after: Run) -> list[OpComparison]:
    counts = before.count, after.count
    return [
        _judged(OpComparison(*key, before.ops.get(key, OpRun()), after.ops.get(key, OpRun()), counts, {}, {}))
        for key in sorted(before.ops | after.ops)
    ]


def mix_differs(before: Counter[Value], after: Counter[Value]) -> bool:
    """Whether a tenth of the requests moved between some classes, and more than chance would move."""
    totals, classes = (before.total(), after.total()), before.keys() | after.keys()
    if not all(totals):
        return False
    moved = sum(abs(before[each] / totals[0] - after[each] / totals[1]) for each in classes) / 2
    return moved >= max(_LEAST_MIX_CHANGE, math.sqrt(len(classes) * (1 / totals[0] + 1 / totals[1])))


def _judged(op: OpComparison) -> OpComparison:
    before, after = op.before, op.after
    if not before.sums.count or not after.sums.count:
        return op
    cap_us = max(run.sums.durations.percentiles([PERCENTILES["p90"]])[0] for run in (before, after))
    pair = Pair(before, after, cap_us)
    totals = {name: pair.percentile(share) for name, share in PERCENTILES.items()} | pair.means(TOTAL, CONFIDENCE)
    least_us = {name: max(change.before.value * LEAST_CHANGE, LEAST_CHANGE_US) for name, change in totals.items()}
    shares = {name: change for name in SHARES if (change := pair.share(name))}
    if op.op in UNTIMED_OPS and min(each.value for each in totals["p50"][:2]) < UNTIMED_US:
        untimed = {name: change._replace(verdict=UNCLEAR) for name, change in totals.items()}
        return op._replace(figures=shares | untimed, is_judged=pair.is_enough, is_untimed=True)
    figures = {}
    for name, change in totals.items():
        figures[name] = change.judged(least_us[name], change.before.value * TAIL_MARGINS.get(name, 0))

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
    figures = {name: pair.doubted(name, change) for name, change in figures.items()}
    for each in phases.values():  # a phase that could make the total unclear is unclear too
        for name, change in each.items():
            is_moved = abs(change.difference) > totals[name].before.value * (FACTORS[name][0] - 1)
            if not pair.is_enough or (change.verdict == SAME and is_moved):
                each[name] = change._replace(verdict=UNCLEAR)
    measure, sign = main_measure(figures), _direction(verdict_of(figures), figures)
    ranked = sorted(phases.items(), key=lambda item: (-sign * item[1][measure].difference, item[0]))
    return op._replace(figures=shares | figures, phases=dict(ranked), is_judged=pair.is_enough)


def _judged_by_phases(whole: Change, phases: list[Change], least_us: float) -> Change:
    """Noise in other phases can hide a change in the total that is certain in one phase.

    That counts if the total moved with it. If it did not, time has only gone from one phase to another.
    """
    certain_us = sum(each.difference for each in phases if each.verdict != SAME)
    if not certain_us or min(abs(certain_us), abs(whole.difference)) < least_us or whole.difference / certain_us < 0.5:
        return whole
    return whole._replace(verdict=WORSE if certain_us > 0 else BETTER)


def _direction(verdict: str, figures: Figures) -> int:
    has_fallen = verdict == BETTER or (verdict == UNCLEAR and figures[main_measure(figures)].difference < 0)
    return -1 if has_fallen else 1


def main_measure(figures: Figures) -> str:
    """Which of its two means shows an op's change better: the plain one if the change lies in the tail."""
    typical, mean = figures["typical"], figures["mean"]
    if all(figures[name].verdict == SAME for name in FACTORS) or (typical.verdict != SAME and mean.verdict == SAME):
        return "typical"
    return "mean"
