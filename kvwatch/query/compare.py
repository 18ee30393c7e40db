"""`compare`: two runs side by side as rows and tables, the warnings about them, and the gate for CI."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

from kvwatch.base import formats
from kvwatch.base.stamps import SECOND_US
from kvwatch.base.text import Text, listed, phrase
from kvwatch.offline.findings import thinned_warning
from kvwatch.query import columns
from kvwatch.query.columns import Column
from kvwatch.query.compare_answer import Answer, answer_of
from kvwatch.query.output import Form, write_rows
from kvwatch.query.terminal import Styled, write_text
from kvwatch.stats.comparison import (
    FIGURE_NAMES,
    OpComparison,
    PodChange,
    compare_runs,
    main_measure,
    mix_differs,
    verdict_of,
)
from kvwatch.stats.dimensions import DIMENSIONS, Value
from kvwatch.stats.estimates import BETTER, CONFIDENCE, LEAST_REQUESTS, SAME, UNCLEAR, WORSE, Change, Figures
from kvwatch.stats.runs import MAX_OPS, SHARES, OpRun, Run

RUN_NAMES: Final = ("before", "after")
_MAX_PHASES_SHOWN: Final = 6
_MAX_CLASSES_NAMED: Final = 5
_STYLES: Final = {WORSE: "red", BETTER: "green", UNCLEAR: "yellow", SAME: ""}
_FIGURE_COLUMNS: Final = (
    Column(""), columns.number("BEFORE"), columns.number("AFTER"), columns.number("CHANGE"),
    columns.number("COULD BE FROM"), columns.number("TO"), Column(""),
)  # fmt: skip


@dataclass
class NamedRun:
    """One of the two runs. `offsets_us` says how far each pod's clock is ahead."""

    label: str
    run: Run
    offsets_us: Mapping[str, int]
    thinning: int = 1

    def rate(self, op: OpRun) -> float | None:
        """Requests a second, over the op's own span."""
        first_us, last_us = op.spans.bounds_us(self.offsets_us)
        return op.sums.count * SECOND_US / (last_us - first_us) if op.sums.count > 1 and last_us > first_us else None


class Comparison:
    """Two runs, compared for each side and op."""

    def __init__(self, before: NamedRun, after: NamedRun) -> None:
        self.before = before
        self.after = after
        self.ops = compare_runs(before.run, after.run)

    def rates(self, op: OpComparison) -> tuple[float | None, float | None]:
        return self.before.rate(op.before), self.after.rate(op.after)

    def answer(self) -> Answer:
        return answer_of(self.ops)

    def warnings(self) -> Iterator[Text]:
        yield from thinned_warning(self.before.thinning) or thinned_warning(self.after.thinning)
        for side in sorted({op.side for op in self.ops}):
            of_side = [op for op in self.ops if op.side == side]
            before: Counter[Value] = Counter({op.op: op.before.sums.count for op in of_side})
            after: Counter[Value] = Counter({op.op: op.after.sums.count for op in of_side})
            yield from _mix_warning("compare.ops_differ", "op", before, after, side=side)
        unjudged = [op for op in self.ops if not op.is_judged]
        if few := [f"{op.name} ({op.before.sums.count:,} -> {op.after.sums.count:,})" for op in unjudged]:
            yield phrase("compare.too_few", ops=listed(few), least=LEAST_REQUESTS)
        for op in (op for op in self.ops if op.is_judged):
            yield from _mix_warning("compare.sizes_differ", "size", op.before.sizes, op.after.sizes, name=op.name)
            if op.is_untimed:
                yield phrase("compare.untimed", name=op.name)
        if self.before.run.left_out or self.after.run.left_out:
            yield phrase("compare.too_many_ops", most=MAX_OPS)

    def gate_failures(self, tolerated: float) -> Iterator[str]:
        """Why `--fail-if-worse` does not hold. `tolerated` is the share by which a figure may be worse."""
        if not any(op.is_judged for op in self.ops):
            yield "there is no data: no op has enough requests in both runs"
            return
        for op in self.ops:
            before, after = op.before.sums, op.after.sums
            if op.is_gone:
                yield f"{op.name} has no data after: {after.count} requests, against {before.count:,}"
            if op.is_new_and_failing:
                yield f"{op.name} is new, and {after.errors:,} of its {after.count:,} requests failed"
            over = {name: change for name, change in op.figures.items() if _rise(name, change) > tolerated}
            if worse := [_move_text(name, change) for name, change in over.items() if change.verdict == WORSE]:
                yield f"{op.name} is worse by over {tolerated * 100:g}%: {', '.join(worse)}"
            large = [_move_text(name, change) for name, change in over.items() if change.is_large]
            if large and op.is_main:
                yield f"{op.name} is unclear (a burst, or a short run), but rose too far to pass: {', '.join(large)}"

    def write(self, form: Form, lang: str) -> None:
        if form is not Form.TABLE:
            blank = OpComparison("", "", OpRun(), OpRun(), (0, 0), {}, {})
            rows = (self._row(op, phase) for op in self.ops for phase in (None, *op.phases))
            write_rows(form, list(self._row(blank, None)), rows)
            return
        answer = self.answer()
        write_text(answer.headline.say(lang), _STYLES[answer.verdict] or "bold")
        for claim, *reasons in answer.points:
            write_text(claim.say(lang), "bold" if reasons else "", "- ")
            for reason in reasons:
                write_text(reason.say(lang), lead="  ")
        write_text()
        write_text(self.before.label, lead=Styled("Before  ", "bold"))
        write_text(self.after.label, lead=Styled("After   ", "bold"))
        for op in self.ops:
            if op.is_judged:
                self._write_op(op)
        write_text()
        write_text(
            f"Durations in ms. The true change lies in the range with {formats.percent(CONFIDENCE, 1)} confidence. "
            "Typical is the mean with every request cut off at the P90. Unclear: it may have changed; run longer.",
            "dim",
        )

    def _row(self, op: OpComparison, phase: str | None) -> dict[str, Any]:
        figures = op.figures if phase is None else op.phases[phase]
        row: dict[str, Any] = {
            "side": op.side,
            "op": op.op,
            "phase": phase,
            "change": op.verdict if phase is None else verdict_of(figures),
            "judged": op.is_judged,
        }
        for name, run, rate in zip(RUN_NAMES, (op.before, op.after), self.rates(op), strict=True):
            row |= {f"count_{name}": run.sums.count, f"requests_per_s_{name}": _rounded(rate, 3)}
        for name in FIGURE_NAMES:
            row |= _figure_fields(name, figures.get(name))
        is_whole = phase is None and op.is_judged
        return row | {
            "share_of_change": None if phase is None else _rounded(op.share_of_change(phase), 4),
            "nodes": [_pod_fields(each) for each in op.nodes()] if is_whole else [],
            "suspects": [_pod_fields(each) for each in op.suspects()] if is_whole else [],
        }

    def _write_op(self, op: OpComparison) -> None:
        write_text()
        write_text(op.verdict, _STYLES[op.verdict], Styled(f"{op.name}: ", "bold"))
        before_rate, after_rate = self.rates(op)
        rate_change = (
            formats.percent(after_rate / before_rate - 1, 1, signed=True) if before_rate and after_rate else None
        )
        rows: list[list[Any]] = [
            ["requests", op.before.sums.count, op.after.sums.count, "", "", "", ""],
            ["req/s", formats.rate(before_rate), formats.rate(after_rate), rate_change, "", "", ""],
            *([name, *figure_cells(name, each), _verdict_cell(each.verdict)] for name, each in op.figures.items()),
        ]
        columns.write_table(_FIGURE_COLUMNS, rows)
        if phases := telling_phases(op):
            self._write_phases(op, phases)
        if op.time_verdict != SAME and not op.is_untimed:
            for title, changes in (("Entry workers", op.nodes()), ("Suspects", op.suspects())):
                added = ", ".join(
                    f"{'<->'.join(each.pods)} {formats.ms(each.adds_us, signed=True)}" for each in changes
                )
                if added:
                    write_text(f"{title}, by what they add to the mean: {added}")

    def _write_phases(self, op: OpComparison, phases: dict[str, Figures]) -> None:
        measure = main_measure(op.figures)
        rows = [
            [
                phase,
                *(formats.ms(each.value) for each in figures[measure][:2]),
                formats.ms(figures[measure].difference, signed=True),
                formats.percent(op.share_of_change(phase), 0),
                _verdict_cell(verdict_of(figures)),
            ]
            for phase, figures in phases.items()
        ]
        write_text()
        figure_columns = map(columns.number, ["BEFORE", "AFTER", "CHANGE", "OF ALL"])
        columns.write_table([Column(f"PHASE ({measure})"), *figure_columns, Column("")], rows)


def telling_phases(op: OpComparison) -> dict[str, Figures]:
    """Those that changed. If the op did, also those that may account for a tenth of that."""
    telling = [
        (phase, figures)
        for phase, figures in op.phases.items()
        if verdict_of(figures) != SAME or abs(op.share_of_change(phase) or 0) >= 0.1
    ]
    return dict(telling[:_MAX_PHASES_SHOWN])


def _rise(name: str, change: Change) -> float:
    """From 95 % misses to 100 % is a small rise, but the loss of every hit."""
    lost = change.difference / (1 - change.before.value) if name in SHARES and change.before.value < 1 else 0
    return max(change.relative, lost)


def _move_text(name: str, change: Change) -> str:
    return f"{name} {figure_text(name, change.before.value)} -> {figure_text(name, change.after.value)}"


def figure_text(name: str, value: float) -> str:
    return formats.percent(value, 2) if name in SHARES else f"{formats.ms(value)} ms"


def figure_cells(name: str, change: Change) -> list[str]:
    """Before, after, the change, and the two ends of its range. Shares change by percentage points."""

    def move_text(move: float) -> str:
        if name in SHARES and not math.isinf(move):
            return f"{move * 100:+z.2f}pt"
        is_known = change.before.value and not math.isinf(move)
        return formats.percent(max(move / change.before.value, -1), 1, signed=True) if is_known else "?"

    values = [figure_text(name, each.value).removesuffix(" ms") for each in change[:2]]
    return [*values, *map(move_text, (change.difference, change.low, change.high))]


def _verdict_cell(verdict: str) -> Styled:
    return Styled(verdict, _STYLES[verdict] or "dim")


def _figure_fields(name: str, change: Change | None) -> dict[str, Any]:
    unit, digits = ("", 6) if name in SHARES else ("_us", 1)
    values = [None] * 4 if change is None else [change.before.value, change.after.value, change.low, change.high]
    parts = zip((*RUN_NAMES, "low", "high"), values, strict=True)
    fields = {f"{name}_{part}{unit}": _rounded(value, digits) for part, value in parts}
    return {**fields, f"{name}_change": None if change is None else change.verdict}


def _pod_fields(change: PodChange) -> dict[str, Any]:
    figures = {name: _rounded(getattr(change, name), 1) for name in ("before_us", "after_us", "adds_us")}
    return {"name": "<->".join(change.pods), **figures}


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None or math.isinf(value) else round(value, digits)


def _mix_warning(key: str, dimension: str, before: Counter[Value], after: Counter[Value], **of: str) -> Iterator[Text]:
    if mix_differs(before, after):
        yield phrase(key, before=_mix_text(before, dimension), after=_mix_text(after, dimension), **of)


def _mix_text(counts: Counter[Value], dimension: str) -> str:
    return ", ".join(
        f"{DIMENSIONS[dimension].show(value)} {formats.percent(count / counts.total(), 0)}"
        for value, count in sorted(counts.items(), key=lambda item: (-item[1], str(item[0])))[:_MAX_CLASSES_NAMED]
        if count
    )
