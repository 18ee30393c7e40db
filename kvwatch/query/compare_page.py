"""`compare -o`: the comparison as one HTML file, drawn without scripts."""

import math
from fractions import Fraction
from typing import Final, NamedTuple

from kvwatch.base.text import Text
from kvwatch.query.compare import Comparison, figure_cells, telling_phases
from kvwatch.query.compare_answer import by_gravity
from kvwatch.report import markup
from kvwatch.stats.comparison import OpComparison, main_measure, verdict_of
from kvwatch.stats.estimates import CONFIDENCE, Change
from kvwatch.stats.runs import SHARES, OpRun

_CURVE_POINTS: Final = 60
_NINES: Final = 3  # the curves end at P99.9
_RANGE_LIMIT: Final = 4  # a change is drawn from a quarter to fourfold
_WORDS: Final = {
    "title": Text("Comparison", "对比"),
    "before": Text("Before", "之前"),
    "after": Text("After", "之后"),
    "worse": Text("worse", "变差"),
    "better": Text("better", "变好"),
    "same": Text("same", "持平"),
    "unclear": Text("unclear", "无法确定"),
    "change": Text("Change", "变化"),
    "range": Text("Could be", "可能范围"),
    "requests": Text("requests", "请求数"),
    "rate": Text("requests/s", "请求/秒"),
    "errors": Text("errors", "错误率"),
    "misses": Text("misses", "未命中率"),
    "missing_keys": Text("missing keys", "缺失键比例"),
    "typical": Text("typical", "典型值"),
    "mean": Text("mean", "平均值"),
    "curve": Text("Latency by percentile, in ms", "各分位时延（ms）"),
    "phases": Text("Where the time goes", "耗时分布"),
    "phase": Text("Phase", "阶段"),
    "share": Text("Share of the change", "占总变化"),
    "nodes": Text("Entry worker", "入口 worker"),
    "suspects": Text("Blamed", "被归责方"),
    "adds": Text("Adds to the mean", "对平均值的贡献"),
    "notes": Text("Notes", "说明"),
    "method": Text(
        "Durations are in ms. The true change lies in the range with {confidence:.1%} confidence; the range comes from "
        "how much each figure varies within a run. Typical is the mean with every request cut off at the P90.",
        "时长单位为 ms。真实变化以 {confidence:.1%} 的置信度落在所示范围内；该范围来自各指标在一次运行中随时间的波动。"
        "典型值是把每个请求截断到 P90 之后的平均值。",
    ).filled(confidence=CONFIDENCE),
}


class Curves(NamedTuple):
    """Latency by percentile in both runs. Coordinates run from 0 to 1, with latency on a logarithmic axis."""

    lines: list[list[tuple[float, float]]]
    percentile_ticks: list[tuple[float, str]]
    latency_ticks: list[tuple[float, str]]


def render(comparison: Comparison, lang: str) -> bytes:
    return markup.render(
        "compare.html", lang, comparison=comparison, ops=by_gravity(op for op in comparison.ops if op.is_judged),
        words={key: text.say(lang) for key, text in _WORDS.items()}, curves=_curves, range_of=_range_of,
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
