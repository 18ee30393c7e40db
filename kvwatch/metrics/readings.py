"""The values of one scrape. They are copied on the event loop, so that another thread can render them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.request import OK
from kvwatch.metrics import catalogue
from kvwatch.metrics.catalogue import Metric
from kvwatch.metrics.counts import Counts, OpCounts
from kvwatch.metrics.histogram import Histogram

Labels = tuple[str, ...]


class Exemplar(NamedTuple):
    trace_id: str
    total_us: int
    kept_at_s: float


class Readings:
    def __init__(self) -> None:
        self.values: defaultdict[Metric, dict[Labels, float]] = defaultdict(dict)
        self.histograms: defaultdict[Metric, dict[Labels, Histogram]] = defaultdict(dict)
        self.exemplars: dict[tuple[Labels, int], Exemplar] = {}  # of request durations, by labels and bucket

    def add(self, metric: Metric, value: float, *labels: str) -> None:
        """Values with the same labels add up, as those past a cap must."""
        self.values[metric][labels] = self.values[metric].get(labels, 0) + value

    def add_each(self, metric: Metric, values: Mapping[str, float], *labels: str) -> None:
        for label, value in values.items():
            self.add(metric, value, *labels, label)

    def add_counts(self, counts: Counts) -> None:
        for ops in counts.ops.values():
            for op in ops.values():
                self._add_op(op)
        for work, histogram in counts.served.items():
            self.histograms[catalogue.SERVED_DURATION][(work,)] = histogram.padded_to(histogram.count)
        self.add_each(catalogue.SERVED_TAGS, counts.served_tags)
        for peer, slow_us in counts.peers_us.items():
            self.add(catalogue.PEER_SLOW_SECONDS, slow_us / SECOND_US, peer)

    def _add_op(self, op: OpCounts) -> None:
        labels, requests = (op.side, op.op), op.total.count
        self.add(catalogue.REQUESTS, op.plain_ok, *labels, OK, "0")
        for result, count in op.results.items():
            self.add(catalogue.REQUESTS, count, *labels, *result)
        self.add_each(catalogue.REQUEST_TAGS, op.tags, *labels)
        self.histograms[catalogue.REQUEST_DURATION][labels] = op.total.padded_to(requests)
        for name, phase in op.phases.items():
            self.histograms[catalogue.PHASE_DURATION][*labels, name] = phase.seen.padded_to(requests)
            self.add(catalogue.PHASE_MEASURED, phase.seen.count, *labels, name)
            self.add(catalogue.SLOW_SECONDS, phase.slow_us / SECOND_US, *labels, name)
        for hop, seen in op.hops.items():
            self.histograms[catalogue.HOP_DURATION][*labels, hop] = seen.padded_to(requests)
