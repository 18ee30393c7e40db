"""`stats`: one row of figures for each group."""

from fractions import Fraction
from functools import cached_property
from typing import Any, Final

from kvwatch.base import formats
from kvwatch.base.errors import UsageError
from kvwatch.base.stamps import SECOND_US
from kvwatch.base.units import duration_text
from kvwatch.query import columns
from kvwatch.query.groups import START, Group, GroupTable
from kvwatch.query.output import Form
from kvwatch.query.terminal import Styled, bar, write_text
from kvwatch.stats.distribution import EXACT
from kvwatch.stats.objectives import Attainment

PERCENTILES: Final = {name: Fraction(name[1:]) / 100 for name in ("p50", "p90", "p99", "p99.9", "p99.99")}
_DURATIONS: Final = ("min", "mean", "stdev", *PERCENTILES, "max")
# What `--sort` calls each figure, and its field.
FIGURES: Final = {
    "count": "count",
    "errors": "errors",
    "seen": "seen",
    **{name: f"{name.replace('.', '_')}_us" for name in (*_DURATIONS, "total")},
    "rate": "requests_per_s",
    "throughput": "bytes_per_s",
}
_SLOW_FIGURES: Final = {"slow": "slow", "slow_share": "slow_share"}  # they come last in CSV
_FIELDS: Final = FIGURES | _SLOW_FIGURES
# The order in which columns give way on a narrow terminal, from the first.
_SPARE: Final = ("stdev", "p99.99", "min", "total", "", "p99.9", "bytes/s", "mean", "p90", "req/s", "max", "slow")
_BAR_CELLS: Final = 10
_FEW: Final = "*"


def sort_column(given: str, labels: list[str]) -> str:
    """A column may be named by its heading or by its JSON field."""
    headings = {"req/s": "rate", "bytes/s": "throughput", "avg": "mean", "slow%": "slow_share"}
    names = {name: name for name in (*labels, *_FIELDS)}
    column = (names | headings | {field: name for name, field in FIGURES.items()}).get(given.lower())
    if column is None:
        raise UsageError(f"--sort: {given!r} is not a column; choose from {', '.join(names)}")
    return column


class FigureTable(GroupTable):
    """Prints the count, mean, percentiles and rates of each group."""

    def write(self, form: Form, sort: str | None, reverse: bool, limit: int | None) -> None:
        groups = self._ordered(sort, reverse)[:limit]
        if form is not Form.TABLE:
            names = [*FIGURES.values(), "percentile_digits", "kept_only", *_SLOW_FIGURES]
            self._write_rows(form, names, map(self._row, groups))
        elif groups:
            self._write_table(groups)

    def _ordered(self, sort: str | None, reverse: bool) -> list[Group]:
        """Figures sort from the largest, labels from the first; an unknown value comes last."""
        groups = list(self._groups)
        if sort is None:
            return groups[::-1] if reverse else groups
        field = _FIELDS.get(sort, sort)
        keyed = [(self._row(group)[field], group) for group in groups]
        known = [pair for pair in keyed if pair[0] is not None]
        known.sort(key=lambda pair: pair[0], reverse=(sort in _FIELDS) != reverse)
        return [group for _, group in known] + [group for value, group in keyed if value is None]

    def _row(self, group: Group) -> dict[str, Any]:
        requests, measured = group.requests, group.measured
        stdev_us = measured.stdev(group.unseen)
        period_s = self._period_us(group) / SECOND_US
        figures = [
            requests.count,
            requests.errors,
            measured.count,
            0 if group.unseen else measured.min_us,
            round(measured.sum_us / requests.count, 1),
            None if stdev_us is None else round(stdev_us, 1),
            *measured.percentiles(PERCENTILES.values(), group.unseen),
            measured.max_us,
            measured.sum_us,
            round(requests.count / period_s, 3) if period_s > 0 else None,
            round(requests.size_bytes / period_s) if period_s > 0 else None,
        ]
        return {
            **self._fields(group),
            **dict(zip(FIGURES.values(), figures, strict=True)),
            "percentile_digits": None if self._groups.digits == EXACT else self._groups.digits,
            "kept_only": self._source.kept_only,
            "slow": requests.slow,
            "slow_share": round(requests.slow / requests.count, 6),
        }

    def _period_us(self, group: Group) -> int:
        """The time that the group's rates are taken over. One request alone has no rate."""
        if not self._grouping.every_us:
            first_us, last_us = group.spans.bounds_us(self._source.offsets)
            return last_us - first_us if group.requests.count > 1 else 0
        (first_us, last_us), start_us = self._series_bounds_us, int(group.labels[START])
        return min(last_us, start_us + self._grouping.every_us) - max(first_us, start_us)

    @cached_property
    def _series_bounds_us(self) -> tuple[int, int]:
        return next(iter(self._groups)).spans.bounds_us(self._source.corrections_us)

    def _write_table(self, groups: list[Group]) -> None:
        names, of_phases = self._grouping.names, self._grouping.of_phases
        figures = ["count", "seen" if of_phases else "errors", *_DURATIONS, "total"]
        figures += [] if of_phases else ["req/s", "bytes/s", "slow"]
        spare = {name: len(_SPARE) - place for place, name in enumerate(_SPARE)}
        table = [
            *(columns.moment("START") if name == START else columns.name(name.upper()) for name in names),
            *(columns.number(name.replace("total", "total s").upper(), spare.get(name, 0)) for name in figures),
            columns.Column("", spare=spare[""]),
        ]
        largest_us = max(group.measured.sum_us for group in self._groups) or 1
        columns.write_table(table, (self._cells(group, largest_us) for group in groups))
        notes = ["Durations in ms; bars show total time."]
        if any(_are_too_few(group, name) for group in groups for name in PERCENTILES):
            notes.append(f"{_FEW} Too few requests for this percentile: it is the maximum.")
        if of_phases:
            notes.append("A phase counts as 0 where it was not seen.")
        if self._groups.digits != EXACT:
            notes.append(f"Percentiles are rounded down to {self._groups.digits} digits.")
        write_text(" ".join(notes), "dim")

    def _cells(self, group: Group, largest_us: int) -> list[Any]:
        row, of_phases = self._row(group), self._grouping.of_phases
        rates = formats.rate(row["requests_per_s"]), formats.size(row["bytes_per_s"])
        durations = {name: formats.ms(row[FIGURES[name]]) for name in _DURATIONS}
        return [
            *(self._label(group, name) for name in self._grouping.names),
            row["count"],
            row["seen" if of_phases else "errors"],
            *(Styled(_FEW + text, "dim") if _are_too_few(group, name) else text for name, text in durations.items()),
            f"{row['total_us'] / SECOND_US:.3f}",
            *([] if of_phases else [*rates, formats.percent(row["slow_share"])]),
            bar(row["total_us"] / largest_us, _BAR_CELLS),
        ]


def _are_too_few(group: Group, figure: str) -> bool:
    return figure in PERCENTILES and group.requests.count * (1 - PERCENTILES[figure]) < 1


def attainment_text(each: Attainment) -> str:
    objective = each.objective
    if not each.requests:
        return f"{objective.name} has no data: no {objective.op} request was selected"
    return (
        f"{objective.name} {'holds' if each.holds else 'does not hold'}: {each.missed:,} of {each.requests:,} "
        f"{each.side} requests failed or took {duration_text(objective.limit_us)} or more, "
        f"and {int(objective.budget * each.requests):,} may"
    )
