"""`compare -o`: the comparison as one HTML file, drawn without scripts."""

import math
from fractions import Fraction
from typing import Final, NamedTuple

from kvwatch.query.compare import Comparison, figure_cells, telling_phases
from kvwatch.query.compare_answer import by_gravity
from kvwatch.report import markup
from kvwatch.stats.comparison import OpComparison, main_measure, verdict_of
from kvwatch.stats.estimates import CONFIDENCE, Change
from kvwatch.stats.runs import SHARES, OpRun

_CURVE_POINTS: Final = 60
_NINES: Final = 3  # the curves end at P99.9
_RANGE_LIMIT: Final = 4  # a change is drawn from a quarter to fourfold


class Curves(NamedTuple):
    """Latency by percentile in both runs. Coordinates run from 0 to 1, with latency on a logarithmic axis."""

    lines: list[list[tuple[float, float]]]
    percentile_ticks: list[tuple[float, str]]
    latency_ticks: list[tuple[float, str]]


def render(comparison: Comparison, lang: str) -> bytes:
    return markup.render(
        "compare.html", lang, comparison=comparison, ops=by_gravity(op for op in comparison.ops if op.is_judged),
        confidence=CONFIDENCE, curves=_curves, range_of=_range_of,
        shares=SHARES, answer=comparison.answer(), notes=list(comparison.warnings()),
        figure_cells=figure_cells, telling_phases=telling_phases, main_measure=main_measure, verdict_of=verdict_of,
    ).encode()  # fmt: skip


def _range_of(change: Change) -> list[float]:
    """Where the low end, the change and the high end lie, from 0 to 100. No change lies at 50."""
    base = change.before.value or 1
    factors = [
        min(max(1 + move / base, 1 / _RANGE_LIMIT), _RANGE_LIMIT)
        for move in (change.low, change.difference, change.high)
    ]
    return [round(50 + 48 * math.log(factor, _RANGE_LIMIT), 1) for factor in factors]


def _curves(op: OpComparison) -> Curves:
    points = [_curve(run) for run in (op.before, op.after)]
    levels = [level for line in points for _, level in line]
    low, high = min(levels) - 0.05, max(levels) + 0.05
    steps = (1, 2, 5) if high - low < 2.5 else (1,)
    ticks_us = [step * 10**power for power in range(math.floor(low), math.ceil(high)) for step in steps]
    return Curves(
        [[(place, (level - low) / (high - low)) for place, level in line] for line in points],
        [(-math.log10(1 - percent / 100) / _NINES, f"P{percent:g}") for percent in (50, 90, 99, 99.9)],
        [((math.log10(us) - low) / (high - low), f"{us / 1000:g}") for us in ticks_us if low <= math.log10(us) <= high],
    )


def _curve(run: OpRun) -> list[tuple[float, float]]:
    """It stops where too few requests are left to give a percentile."""
    places = [step / _CURVE_POINTS for step in range(1, _CURVE_POINTS + 1)]
    places = [place for place in places if 10 ** (place * _NINES) <= run.sums.count]
    values_us = run.sums.durations.percentiles(Fraction(1 - 10 ** (-place * _NINES)) for place in places)
    return [(place, math.log10(max(value_us, 1))) for place, value_us in zip(places, values_us, strict=True)]
