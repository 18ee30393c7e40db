"""`stats`: one row of figures for each group."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, Final

from kvwatch.base.errors import UsageError
from kvwatch.base.stamps import SECOND_US
from kvwatch.offline.times import TimeZones
from kvwatch.query import output
from kvwatch.query.groups import START, Group, Groups
from kvwatch.query.output import Form
from kvwatch.stats.distribution import EXACT

PERCENTILES: Final = {name: Fraction(name[1:]) / 100 for name in ("p50", "p90", "p99", "p99.9", "p99.99")}
# What `--sort` calls each figure, and its field.
FIGURES: Final = {
    "count": "count",
    "errors": "errors",
    "seen": "seen",
    **{name: f"{name.replace('.', '_')}_us" for name in ("min", "mean", "stdev", *PERCENTILES, "max", "total")},
    "rate": "requests_per_s",
    "throughput": "bytes_per_s",
}
_BAR_CELLS: Final = 10
_FEW: Final = "*"


def sort_column(given: str, labels: list[str]) -> str:
    """A column may be named by its heading or by its JSON field."""
    headings = {"req/s": "rate", "bytes/s": "throughput", "avg": "mean"}
    names = {name: name for name in (*labels, *FIGURES)}
    column = (names | headings | {field: name for name, field in FIGURES.items()}).get(given.lower())
    if column is None:
        raise UsageError(f"--sort: {given!r} is not a column; choose from {', '.join(names)}")
    return column


class FigureTable:
    """Prints the count, mean, percentiles and rates of each group. `offsets` are the pods' clock offsets."""

    def __init__(self, groups: Groups, offsets: dict[str, int], kept_only: bool, zones: TimeZones) -> None:
        self._groups = groups
        self._every_us = every_us = groups.grouping.every_us
        self._kept_only = kept_only
        self._zones = zones
        # Intervals are cut on the logs' own clocks; one rate for the whole period needs them corrected.
        shifts = {} if every_us else offsets
        spans = [[end - shifts.get(pod, 0) for end in span] for pod, span in groups.spans_us.items()]
        self._first_us = min((first_us for first_us, _ in spans), default=0)
        self._last_us = max((last_us for _, last_us in spans), default=0)

    def write(self, form: Form, sort: str | None, reverse: bool, limit: int | None) -> None:
        groups = self._ordered(sort, reverse)[:limit]
        rows = map(self._row, groups)
        if form is Form.JSON:
            output.write_json(rows)
        elif form is Form.CSV:
            columns = [*self._groups.grouping.columns(self._zones), *FIGURES.values(), "percentile_digits", "kept_only"]
            output.write_csv(columns, (list(map(row.get, columns)) for row in rows))
        elif self._groups:
            self._write_table(groups)

    def _ordered(self, sort: str | None, reverse: bool) -> list[Group]:
        """Figures sort from the largest, labels from the first; an unknown value comes last."""
        groups = list(self._groups)
        if sort is None:
            return groups[::-1] if reverse else groups
        field = FIGURES.get(sort, sort)
        keyed = [(self._row(group)[field], group) for group in groups]
        known = [pair for pair in keyed if pair[0] is not None]
        known.sort(key=lambda pair: pair[0], reverse=(sort in FIGURES) != reverse)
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
            **group.fields(self._zones),
            **dict(zip(FIGURES.values(), figures, strict=True)),
            "percentile_digits": None if self._groups.digits == EXACT else self._groups.digits,
            "kept_only": self._kept_only,
        }

    def _period_us(self, group: Group) -> int:
        if not self._every_us:
            return self._last_us - self._first_us
        start_us: int = group.labels[START]
        return min(self._last_us, start_us + self._every_us) - max(self._first_us, start_us)

    def _write_table(self, groups: Iterable[Group]) -> None:
        names, of_phases = self._groups.grouping.names, self._groups.grouping.of_phases
        durations = [name for name, field in FIGURES.items() if field.endswith("_us") and name != "total"]
        headings = [*names, "count", "seen" if of_phases else "errors", *durations, "total s"]
        headings += [] if of_phases else ["req/s", "bytes/s"]
        largest_us = max(group.measured.sum_us for group in self._groups) or 1
        any_few = False

        def cells() -> Iterator[list[Any]]:
            nonlocal any_few
            for group in groups:
                row = self._row(group)
                few = {name: row["count"] * (1 - share) < 1 for name, share in PERCENTILES.items()}
                any_few = any_few or any(few.values())
                rate = None if row["requests_per_s"] is None else f"{row['requests_per_s']:.1f}"
                yield [
                    *(group.label_text(name, self._zones) for name in names),
                    row["count"],
                    row["seen" if of_phases else "errors"],
                    *(_duration_cell(row[FIGURES[name]], few.get(name, False)) for name in durations),
                    f"{row['total_us'] / SECOND_US:.3f}",
                    *([] if of_phases else [rate, output.size_text(row["bytes_per_s"])]),
                    output.bar(row["total_us"] / largest_us, _BAR_CELLS),
                ]

        output.write_table([*map(str.upper, headings), ""], cells(), range(len(names), len(headings)))
        notes = ["Durations in ms; bars show total time."]
        notes += [f"{_FEW} Too few requests for this percentile: it is the maximum."] * any_few
        notes += ["A phase counts as 0 where it was not seen."] * of_phases
        if self._groups.digits != EXACT:
            notes.append(f"Percentiles are rounded down to {self._groups.digits} digits.")
        output.write_line(output.styled(" ".join(notes), "dim"))


def _duration_cell(duration_us: float | None, few: bool) -> str:
    return output.styled(_FEW + output.milliseconds(duration_us), "dim") if few else output.milliseconds(duration_us)
