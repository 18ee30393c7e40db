"""The values of one scrape. They are copied on the event loop, so that another thread can render them."""

from collections import defaultdict
from collections.abc import Mapping

from kvwatch.metrics.catalogue import Metric
from kvwatch.metrics.histogram import HistogramSums
from kvwatch.store.recorder import Exemplar

Labels = tuple[str, ...]


class Readings:
    """For each metric, its value for each set of labels."""

    def __init__(self) -> None:
        self.values: defaultdict[Metric, dict[Labels, float]] = defaultdict(dict)
        self.histograms: defaultdict[Metric, dict[Labels, HistogramSums]] = defaultdict(dict)
        self.kept_buckets: dict[tuple[Metric, Labels], set[int]] = {}  # their indexes, if not all are exported
        self.exemplars: dict[tuple[Labels, int], Exemplar] = {}  # of request durations, by labels and bucket
        self.with_otlp_ids = False  # whether exemplars also carry the id that `--otlp` gives their trace

    def add(self, metric: Metric, value: float, *labels: str) -> None:
        """Values with the same labels add up, so several callers can contribute to one series."""
        self.values[metric][labels] = self.values[metric].get(labels, 0) + value

    def add_each(self, metric: Metric, values: Mapping[str, float], *labels: str) -> None:
        """Adds one series for each key of `values`. The key is the last label."""
        for label, value in values.items():
            self.add(metric, value, *labels, label)

    def add_histogram(self, metric: Metric, sums: HistogramSums, *labels: str) -> None:
        self.histograms[metric][labels] = sums
