"""`freq`: how many requests fall in each range of duration, with the same ranges for every group."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, Final

from kvwatch.offline.times import TimeZones
from kvwatch.query import output
from kvwatch.query.bin_edges import linear_edges, log_edges
from kvwatch.query.groups import Group, Groups
from kvwatch.query.output import Form
from kvwatch.stats.distribution import EXACT

_COLUMNS: Final = ("from_us", "to_us", "count", "share", "cumulative", "kept_only")
_BAR_CELLS: Final = 50


class FrequencyTable:
    """Prints each group's distribution, in at most `bins` bins of equal ratio or, if `linear`, of equal width."""

    def __init__(self, groups: Groups, bins: int, linear: bool, width_us: int | None, kept_only: bool) -> None:
        self._groups = groups
        self._kept_only = kept_only
        seen = [group.measured for group in groups if group.measured.count]
        least_us = min((each.min_us for each in seen), default=0)
        most_us = max((each.max_us for each in seen), default=0)
        if not seen:
            self._edges = []
        elif linear or width_us:
            self._edges = linear_edges(least_us, most_us, bins, width_us, groups.digits)
        else:
            self._edges = log_edges(least_us, most_us, bins, groups.digits)

    def write(self, form: Form, limit: int | None, zones: TimeZones) -> None:
        groups = islice(self._groups, limit)
        if form is Form.TABLE:
            for number, group in enumerate(groups):
                if number:
                    output.write_line()
                self._write_chart(group, zones)
            return
        rows = (group.fields(zones) | row for group in groups for row in self._rows(group))
        if form is Form.JSON:
            output.write_json(rows)
        else:
            columns = [*self._groups.grouping.columns(zones), *_COLUMNS]
            output.write_csv(columns, (list(map(row.get, columns)) for row in rows))

    def _rows(self, group: Group) -> Iterator[dict[str, Any]]:
        """For a phase, the first row has no range: it counts the requests in which the phase was not seen."""
        counts = [0] * (len(self._edges) - 1)
        for value, times in group.measured.counts.items():
            counts[max(bisect_right(self._edges, value) - 1, 0)] += times
        ranges: list[tuple[Any, int]] = [((None, None), group.unseen)] * self._groups.grouping.of_phases
        below = 0
        for (from_us, to_us), times in [*ranges, *zip(pairwise(self._edges), counts, strict=True)]:
            below += times
            shares = (round(each / group.requests.count, 6) for each in (times, below))
            yield dict(zip(_COLUMNS, (from_us, to_us, times, *shares, self._kept_only), strict=True))

    def _write_chart(self, group: Group, zones: TimeZones) -> None:
        labels = [f"{name}={group.label_text(name, zones)}" for name in self._groups.grouping.names]
        rounded = "" if self._groups.digits == EXACT else f", rounded down to {self._groups.digits} digits"
        output.write_line(output.styled(" ".join(labels), "bold"), f"  ({group.requests.count:,} requests{rounded})")
        rows = list(self._rows(group))
        tallest = max([1, *(row["count"] for row in rows if row["from_us"] is not None)])
        cells = max(min(_BAR_CELLS, output.terminal_columns() - 52), 10)
        table = (
            [
                "not seen" if row["from_us"] is None else output.milliseconds(row["from_us"]),
                "" if row["to_us"] is None else output.milliseconds(row["to_us"]),
                row["count"],
                f"{row['share']:.1%}",
                f"{row['cumulative']:.2%}",
                "" if row["from_us"] is None else output.bar(row["count"] / tallest, cells),
            ]
            for row in rows
        )
        output.write_table(["FROM MS", "BELOW MS", "COUNT", "SHARE", "SO FAR", ""], table, range(5))
