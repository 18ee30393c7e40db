"""Renders readings with prometheus-client, in the format that the scraper asks for."""

from collections.abc import Iterator
from typing import Final

from prometheus_client import CollectorRegistry, ProcessCollector, samples
from prometheus_client import core as families
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from kvwatch.base.stamps import SECOND_US
from kvwatch.base.trace_ids import otlp_trace_id
from kvwatch.metrics.catalogue import REQUEST_DURATION, Metric
from kvwatch.metrics.histogram import BOUNDS_US, HistogramSums
from kvwatch.metrics.readings import Labels, Readings

_BOUND_LABELS: Final = ["0", *(f"{bound_us / SECOND_US:g}" for bound_us in BOUNDS_US[1:]), "+Inf"]
_OTLP_LABEL: Final = "otlp_trace_id"
_MAX_EXEMPLAR_CHARS: Final = 128 - len("trace_id")  # the limit of OpenMetrics

_Bucket = tuple[str, float] | tuple[str, float, samples.Exemplar]


def render(readings: Readings, accept: str) -> tuple[bytes, str]:
    """The body of `/metrics` and its content type. `accept` is the request's Accept header."""
    registry = CollectorRegistry()
    registry.register(_ReadingsCollector(readings))
    ProcessCollector(registry=registry)
    encode, content_type = choose_encoder(accept)
    return encode(registry), content_type


class _ReadingsCollector(Collector):
    """Gives prometheus-client the metrics of one scrape, in the order of their names."""

    def __init__(self, readings: Readings) -> None:
        self._readings = readings

    def collect(self) -> Iterator[families.Metric]:
        for metric, values in sorted(self._readings.values.items()):
            make = families.CounterMetricFamily if metric.kind == "counter" else families.GaugeMetricFamily
            family = make(metric.name, metric.help, labels=metric.labels)
            for labels, value in values.items():
                family.add_metric(_printable(labels), value)
            yield family
        for metric, histograms in sorted(self._readings.histograms.items()):
            histogram_family = families.HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
            for labels, sums in histograms.items():
                buckets = list(self._buckets(metric, labels, sums))
                histogram_family.add_metric(_printable(labels), buckets, sums.sum_us / SECOND_US)
            yield histogram_family

    def _buckets(self, metric: Metric, labels: Labels, sums: HistogramSums) -> Iterator[_Bucket]:
        exported = self._readings.kept_buckets.get((metric, labels))
        kept = None
        for index, (bound, count) in enumerate(zip(_BOUND_LABELS, sums.up_to_bound, strict=True)):
            if metric is REQUEST_DURATION:
                kept = self._readings.exemplars.get((labels, index), kept)
            if exported is not None and index not in exported:
                continue  # its exemplar goes to the next bucket
            if kept is None or len(kept.trace_id) > _MAX_EXEMPLAR_CHARS:
                yield bound, count
            else:
                total_s = kept.total_us / SECOND_US
                yield bound, count, samples.Exemplar(self._ids(kept.trace_id), total_s, kept.kept_at_s)
            kept = None

    def _ids(self, trace_id: str) -> dict[str, str]:
        otlp_id = otlp_trace_id(trace_id)
        fits = len(trace_id) + len(_OTLP_LABEL) + len(otlp_id) <= _MAX_EXEMPLAR_CHARS
        return {"trace_id": trace_id} | ({_OTLP_LABEL: otlp_id} if self._readings.with_otlp_ids and fits else {})


def _printable(labels: Labels) -> list[str]:
    """Escapes what cannot be sent: a file's name need not be UTF-8, and a pod's name need not be printable."""
    return [label if label.isprintable() else ascii(label)[1:-1] for label in labels]
