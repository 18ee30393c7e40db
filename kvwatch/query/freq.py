"""`freq`: how many requests fall in each range of duration, with the same ranges for every group."""

import sys
from bisect import bisect_right
from collections.abc import Iterator
from itertools import count, islice, pairwise
from typing import Any, Final

from kvwatch.base import formats
from kvwatch.base.errors import UsageError
from kvwatch.query import columns
from kvwatch.query.groups import Group, GroupTable
from kvwatch.query.output import Form
from kvwatch.query.terminal import bar, columns_of, write_text
from kvwatch.stats.distribution import EXACT, rounded_down

MAX_BINS: Final = 1000
_COLUMNS: Final = ("from_us", "to_us", "count", "share", "cumulative", "kept_only")
_BAR_CELLS: Final = 50


class FrequencyTable(GroupTable):
    """Prints each group's distribution, in at most `bins` bins of equal ratio or, if `linear`, of equal width."""

    def write(self, form: Form, limit: int | None, bins: int, linear: bool, width_us: int | None) -> None:
        groups, edges = islice(self._groups, limit), self._edges(bins, linear, width_us)
        if form is not Form.TABLE:
            rows = (self._fields(group) | row for group in groups for row in self._rows(group, edges))
            self._write_rows(form, _COLUMNS, rows)
            return
        for number, group in enumerate(groups):
            if number:
                write_text()
            self._write_chart(group, list(self._rows(group, edges)))

    def _edges(self, bins: int, linear: bool, width_us: int | None) -> list[int]:
        seen = [group.measured for group in self._groups if group.measured.count]
        if not seen:
            return []
        least_us, most_us = min(each.min_us for each in seen), max(each.max_us for each in seen)
        if linear or width_us:
            return linear_edges(least_us, most_us, bins, width_us, self._groups.digits)
        return log_edges(least_us, most_us, bins, self._groups.digits)

    def _rows(self, group: Group, edges: list[int]) -> Iterator[dict[str, Any]]:
        """For a phase, the first row has no range: it counts the requests in which the phase was not seen."""
        counts = [0] * (len(edges) - 1)
        for value, times in group.measured.counts.items():
            counts[max(bisect_right(edges, value) - 1, 0)] += times
        ranges: list[tuple[Any, int]] = [((None, None), group.unseen)] if self._grouping.of_phases else []
        below = 0
        for (from_us, to_us), times in [*ranges, *zip(pairwise(edges), counts, strict=True)]:
            below += times
            shares = (round(each / group.requests.count, 6) for each in (times, below))
            yield dict(zip(_COLUMNS, (from_us, to_us, times, *shares, self._source.kept_only), strict=True))

    def _write_chart(self, group: Group, rows: list[dict[str, Any]]) -> None:
        labels = [f"{name}={self._label(group, name)}" for name in self._grouping.names]
        rounded = "" if self._groups.digits == EXACT else f", rounded down to {self._groups.digits} digits"
        write_text(f"{' '.join(labels)}  ({group.requests.count:,} requests{rounded})", "bold")
        tallest = max([1, *(row["count"] for row in rows if row["from_us"] is not None)])
        cells = max(min(_BAR_CELLS, (columns_of(sys.stdout) or 120) - 52), 10)
        table = (
            [
                "not seen" if row["from_us"] is None else formats.ms(row["from_us"]),
                "" if row["to_us"] is None else formats.ms(row["to_us"]),
                row["count"],
                formats.percent(row["share"], 1),
                formats.percent(row["cumulative"], 2),
                "" if row["from_us"] is None else bar(row["count"] / tallest, cells),
            ]
            for row in rows
        )
        headings = map(columns.number, ["FROM MS", "BELOW MS", "COUNT", "SHARE", "SO FAR"])
        columns.write_table([*headings, columns.Column("", spare=1)], table)


def log_edges(least_us: int, most_us: int, bins: int, digits: int) -> list[int]:
    """At most `bins` ranges, each a like factor wider than the last, with edges as round as `digits` allow."""
    for kept in range(2, min(digits, 6) + 1):
        low = rounded_down(max(least_us, 1), kept)
        high = rounded_down(most_us, kept) + 10 ** max(len(str(most_us)) - kept, 0)
        inner = {rounded_down(round(low * (high / low) ** (step / bins)), kept) for step in range(1, bins)}
        edges = sorted({min(low, least_us), *inner, high})
        if len(edges) > bins:
            break
    return edges


def linear_edges(least_us: int, most_us: int, bins: int, width_us: int | None, digits: int) -> list[int]:
    """Without a width, the narrowest round one that needs at most `bins` ranges."""
    finest_us = 10 ** max(len(str(most_us)) - digits, 0)
    if width_us is None:
        round_widths = (step * finest_us * 10**power for power in count() for step in (1, 2, 5))
        width_us = next(each for each in round_widths if most_us // each - least_us // each < bins)
    if most_us // width_us - least_us // width_us >= MAX_BINS:
        raise UsageError(f"--bin-width: more than {MAX_BINS:,} bins; widen them, or cut the tail with --max-duration")
    return list(range(least_us - least_us % width_us, most_us + width_us + 1, width_us))
