"""`freq`: how many requests fall in each range of duration, with the same ranges for every group."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import count, islice, pairwise
from typing import Any, Final

from kvwatch.base.errors import UsageError
from kvwatch.offline.times import Clock
from kvwatch.query import output
from kvwatch.query.form import MAX_BINS, Form
from kvwatch.query.groups import Group, Groups
from kvwatch.query.stats import label_columns, label_fields, label_text
from kvwatch.stats.distribution import EXACT, rounded_down

_COLUMNS: Final = ("from_us", "to_us", "count", "share", "cumulative", "kept_only")
_BAR_CELLS: Final = 50


def log_edges(least_us: int, most_us: int, bins: int, digits: int) -> list[int]:
    """At most `bins` ranges, each a like factor wider than the last, with edges as round as that allows."""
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


class Freq:
    def __init__(self, groups: Groups, bins: int, linear: bool, width_us: int | None, kept_only: bool) -> None:
        self._groups = groups
        self._kept_only = kept_only
        seen = [group.measured for group in groups if group.measured.count]
        least_us, most_us = min((each.least for each in seen), default=0), max((each.most for each in seen), default=0)
        if not seen:
            self._edges = []
        elif linear or width_us:
            self._edges = linear_edges(least_us, most_us, bins, width_us, groups.digits)
        else:
            self._edges = log_edges(least_us, most_us, bins, groups.digits)

    def write(self, form: Form, limit: int | None, clock: Clock) -> None:
        groups = islice(self._groups, limit)
        if form is Form.TABLE:
            for number, group in enumerate(groups):
                if number:
                    output.write_line()
                self._write_chart(group, clock)
            return
        rows = (label_fields(group, clock) | row for group in groups for row in self._rows(group))
        if form is Form.JSON:
            output.write_json(rows)
        else:
            columns = [*label_columns(self._groups, clock), *_COLUMNS]
            output.write_csv(columns, (list(map(row.get, columns)) for row in rows))

    def _rows(self, group: Group) -> Iterator[dict[str, Any]]:
        """For a phase, the first row has no range: it counts the requests in which the phase was not seen."""
        counts = [0] * (len(self._edges) - 1)
        for value, times in group.measured.counts.items():
            counts[max(bisect_right(self._edges, value) - 1, 0)] += times
        ranges: list[tuple[Any, int]] = [((None, None), group.unseen)] * self._groups.of_phases
        below = 0
        for (from_us, to_us), times in [*ranges, *zip(pairwise(self._edges), counts, strict=True)]:
            below += times
            shares = (round(each / group.requests.count, 6) for each in (times, below))
            yield dict(zip(_COLUMNS, (from_us, to_us, times, *shares, self._kept_only), strict=True))

    def _write_chart(self, group: Group, clock: Clock) -> None:
        fields = label_fields(group, clock)
        labels = [f"{name}={'-' if fields[name] is None else label_text(name, fields)}" for name in self._groups.names]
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
