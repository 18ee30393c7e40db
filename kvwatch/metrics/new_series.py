"""Shows Prometheus each new counter at zero first.

`increase()` and `rate()` need two samples, so they miss whatever a series has counted before its first one. That is
the first burst of a new op, peer or status: just what an alert is for. Not every series can exist from the start.
So in the first scrape that has a series, a Prometheus gets it as 0, and from the next scrape on it gets the true
value. Nothing is lost, and the count is late by one scrape. Other clients, such as curl, always get the true values.
"""

from collections.abc import Hashable
from typing import Final

from kvwatch.metrics.catalogue import WORKER_GETS, Metric
from kvwatch.metrics.histogram import Histogram
from kvwatch.metrics.readings import Labels, Readings

MAX_SCRAPERS: Final = 16
# A scraper that first comes this soon after the start is taken to be seeing this process for the first time. A later
# one may be a Prometheus with a new address, which would take a 0 for a restart and count everything again.
STARTING_S: Final = 120
_NOT_FROM_ZERO: Final = frozenset({WORKER_GETS})  # the worker's own counts, which began before kvwatch did


class NewSeries:
    """Remembers which series each scraper has been shown."""

    def __init__(self, started_s: float) -> None:
        self._started_s = started_s
        self._shown: dict[Hashable, dict[Metric, set[Labels]]] = {}  # the scraper that came last is last

    def show_at_zero(self, readings: Readings, scraper: Hashable, now_s: float) -> set[tuple[str, Labels]]:
        """Sets to zero the counters and histograms that were not in this scraper's last scrape, and returns them."""
        counters = {
            metric: values
            for metric, values in readings.values.items()
            if metric.kind == "counter" and metric not in _NOT_FROM_ZERO
        }
        shown = self._shown.pop(scraper, None)
        self._shown[scraper] = {metric: set(series) for metric, series in (counters | readings.histograms).items()}
        if len(self._shown) > MAX_SCRAPERS:
            del self._shown[next(iter(self._shown))]
        if shown is None and now_s - self._started_s > STARTING_S:
            return set()
        shown = shown or {}
        new = {metric: series - shown.get(metric, set()) for metric, series in self._shown[scraper].items()}
        for metric, values in counters.items():
            values.update(dict.fromkeys(new[metric], 0))
        for metric, histograms in readings.histograms.items():
            histograms.update(dict.fromkeys(new[metric], Histogram().sums()))
        return {(metric.name, labels) for metric, series in new.items() for labels in series}
