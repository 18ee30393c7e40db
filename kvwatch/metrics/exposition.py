"""Renders readings with prometheus-client, in the format that the scraper asks for."""

from collections.abc import Callable, Iterable
from typing import Final

from prometheus_client import CollectorRegistry, ProcessCollector, samples
from prometheus_client import core as families
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from kvwatch.base.stamps import SECOND_US
from kvwatch.metrics.catalogue import REQUEST_DURATION, Metric
from kvwatch.metrics.histogram import BOUNDS_US, Histogram
from kvwatch.metrics.readings import Labels, Readings

_BOUND_LABELS: Final = ["0", *(f"{bound_us / SECOND_US:g}" for bound_us in BOUNDS_US[1:]), "+Inf"]
_MAX_EXEMPLAR_CHARS: Final = 128 - len("trace_id")
_MAX_FORMS: Final = 32
_END: Final = b"# EOF\n"

Encoder = Callable[[CollectorRegistry], bytes]


class _Given(Collector):
    def __init__(self, given: Iterable[families.Metric]) -> None:
        self._given = given

    def collect(self) -> Iterable[families.Metric]:
        return self._given


class Exposition:
    """Escaping thousands of label sets is most of a scrape's cost. So a family is encoded by the library when
    its label sets change, and that text is then kept as a form to fill the values into.
    """

    def __init__(self) -> None:
        self._process = ProcessCollector(registry=None)
        self._forms: dict[tuple[str, Metric], tuple[list[Labels], str]] = {}

    def render(self, readings: Readings, accept: str) -> tuple[bytes, str]:
        """The body and its content type."""
        encoder, content_type = choose_encoder(accept)
        parts: list[bytes] = []
        for metric, values in readings.values.items():
            if values:
                form = self._form(metric, list(values), encoder, content_type)
                parts.append((form % tuple(map(floatToGoString, values.values()))).encode())
        direct = list(self._process.collect())
        for metric, histograms in readings.histograms.items():
            if metric is REQUEST_DURATION and readings.exemplars and "openmetrics" in content_type:
                direct.append(_histogram_family(metric, histograms, readings))
            else:
                form = self._form(metric, list(histograms), encoder, content_type)
                parts.append((form % tuple(_histogram_values(histograms.values()))).encode())
        return b"".join(parts) + _encode(direct, encoder), content_type

    def _form(self, metric: Metric, label_sets: list[Labels], encoder: Encoder, content_type: str) -> str:
        known = self._forms.get((content_type, metric))
        if known is None or known[0] != label_sets:
            text = _encode([_blank_family(metric, label_sets)], encoder).removesuffix(_END).decode().replace("%", "%%")
            lines = [each for line in text.split("\n")[:-1] for each in _form_lines(line)]
            if len({kind for kind, _ in self._forms}) > _MAX_FORMS:
                self._forms.clear()
            known = self._forms[content_type, metric] = label_sets, "\n".join(lines) + "\n"
        return known[1]


def _encode(given: list[families.Metric], encoder: Encoder) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Given(given))
    return encoder(registry)


def _blank_family(metric: Metric, label_sets: list[Labels]) -> families.Metric:
    """A histogram has its last bucket alone."""
    if metric.kind == "histogram":
        histograms = families.HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
        for labels in label_sets:
            histograms.add_metric(_as_text(labels), [(_BOUND_LABELS[-1], 0)], 0)
        return histograms
    make = families.CounterMetricFamily if metric.kind == "counter" else families.GaugeMetricFamily
    family = make(metric.name, metric.help, labels=metric.labels)
    for labels in label_sets:
        family.add_metric(_as_text(labels), 0)
    return family


def _form_lines(line: str) -> list[str]:
    if line[0] == "#":
        return [line]
    blank = line.rpartition(" ")[0] + " %s"
    before, bucket, after = blank.partition('le="+Inf"')  # within a label's value, these quotes would be escaped
    return [f'{before}le="{bound}"{after}' for bound in _BOUND_LABELS] if bucket else [blank]


def _histogram_family(metric: Metric, histograms: dict[Labels, Histogram], readings: Readings) -> families.Metric:
    family = families.HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
    for labels, histogram in histograms.items():
        buckets: list[tuple[str, float] | tuple[str, float, samples.Exemplar]] = []
        for at, (bound, count) in enumerate(zip(_BOUND_LABELS, histogram.cumulative(), strict=True)):
            kept = readings.exemplars.get((labels, at))
            if kept is None or len(kept.trace_id) > _MAX_EXEMPLAR_CHARS:
                buckets.append((bound, count))
            else:
                exemplar = samples.Exemplar({"trace_id": kept.trace_id}, kept.total_us / SECOND_US, kept.kept_at_s)
                buckets.append((bound, count, exemplar))
        family.add_metric(_as_text(labels), buckets, histogram.sum_us / SECOND_US)
    return family


def _histogram_values(histograms: Iterable[Histogram]) -> list[float]:
    """In the order of the library's samples."""
    values: list[float] = []
    for histogram in histograms:
        values += histogram.cumulative()
        values += histogram.count, histogram.sum_us / SECOND_US
    return values


def _as_text(labels: Labels) -> list[str]:
    """A file's name need not be UTF-8, and a pod's need not be printable."""
    return [label if label.isprintable() else ascii(label)[1:-1] for label in labels]
