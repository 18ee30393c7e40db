"""Shows Prometheus each new counter at zero first.

`increase()` and `rate()` need two samples, so they miss whatever a series has counted before its first one. That is
the first burst of a new op, phase or peer: just what an alert is for. A series exists only once it has occurred.
So in the first scrape that has a series, a Prometheus gets it as 0, and from the next scrape on it gets the true
value. Nothing is lost, and the count is late by one scrape. Other clients, such as curl, always get the true values.
"""

from collections.abc import Hashable
from typing import Final

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.metrics.catalogue import HOP_DURATION, PHASE_DURATION, REQUEST_DURATION, WORKER_GETS, Metric
from kvwatch.metrics.histogram import Histogram, HistogramSums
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
        self._shown = BoundedMap[Hashable, dict[Metric, set[Labels]]](MAX_SCRAPERS)
        self._requests: dict[Labels, int] = {}  # by side and op, in the last scrape
        self._unseen: dict[Labels, int] = {}  # by phase and hop: the requests of the scrapes that did not have it

    def leave_out_earlier_zeros(self, readings: Readings) -> None:
        """A new phase counts as 0 in all earlier requests. If they came along, they would drown its first slow ones."""
        for metric in (PHASE_DURATION, HOP_DURATION):
            histograms = readings.histograms.get(metric, {})
            for labels, sums in histograms.items():
                unseen = self._unseen.setdefault(labels, min(self._requests.get(labels[:2], 0), sums.up_to_bound[0]))
                histograms[labels] = HistogramSums([count - unseen for count in sums.up_to_bound], sums.sum_us)
        totals = readings.histograms.get(REQUEST_DURATION, {})
        self._requests = {labels: sums.up_to_bound[-1] for labels, sums in totals.items()}

    def show_at_zero(self, readings: Readings, scraper: Hashable, now_s: float) -> set[tuple[str, Labels]]:
        """Sets to zero the counters and histograms that were not in this scraper's last scrape, and returns them."""
        counters = {
            metric: values
            for metric, values in readings.values.items()
            if metric.kind == "counter" and metric not in _NOT_FROM_ZERO
        }
        shown = self._shown.get(scraper)
        self._shown[scraper] = {metric: set(series) for metric, series in (counters | readings.histograms).items()}
        if shown is None and now_s - self._started_s > STARTING_S:
            return set()
        shown = shown or {}
        new = {metric: series - shown.get(metric, set()) for metric, series in self._shown[scraper].items()}
        for metric, values in counters.items():
            values.update(dict.fromkeys(new[metric], 0))
        for metric, histograms in readings.histograms.items():
            histograms.update(dict.fromkeys(new[metric], Histogram().sums()))
        return {(metric.name, labels) for metric, series in new.items() for labels in series}
