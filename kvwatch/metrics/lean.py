"""`--metrics lean`: the same metrics with far fewer series, for a Prometheus that scrapes many nodes.

A series appears only when it has something to count, and a histogram keeps only the bounds that alerts and the main
panels need. Nothing is counted differently: every value that is exported is exact.
"""

from typing import Final

from kvwatch.diagnose import limits
from kvwatch.diagnose.phases import PHASE_BY_NAME, Limits
from kvwatch.metrics import catalogue
from kvwatch.metrics.catalogue import BUCKETS_MS, Metric
from kvwatch.metrics.histogram import bucket_of
from kvwatch.metrics.readings import Labels, Readings

LEFT_OUT: Final = (catalogue.PHASE_MEASURED, catalogue.PEER_SLOW_SECONDS, catalogue.HOP_DURATION)
_ONLY_ABOVE_ZERO: Final = (
    catalogue.REQUESTS, catalogue.REQUEST_TAGS, catalogue.SERVED_TAGS, catalogue.SLOW_SECONDS, catalogue.KEYS,
)  # fmt: skip
# Bounds as multiples of the limit that an alert compares with. Each is rounded up to a bound of the full set.
_REQUEST_MULTIPLES: Final = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 50)
_PHASE_MULTIPLES: Final = (0, 1, 5, 50)
_LIMIT_OF_OTHER_OPS: Final = Limits(10, 20)
_SERVED_BOUNDS_MS: Final = (0, 5, 10, 25, 50, 500)


def thin_out(readings: Readings) -> None:
    for metric in LEFT_OUT:
        readings.values.pop(metric, None)
        readings.histograms.pop(metric, None)
    for metric in _ONLY_ABOVE_ZERO:
        readings.values[metric] = {labels: value for labels, value in readings.values[metric].items() if value}
    for metric, histograms in readings.histograms.items():
        for labels, sums in list(histograms.items()):
            if sums.up_to_bound[-1]:
                readings.kept_buckets[metric, labels] = _kept_buckets(metric, labels)
            else:
                del histograms[labels]


def _kept_buckets(metric: Metric, labels: Labels) -> set[int]:
    """Their indexes. The last bucket, which has no bound, is always kept."""
    if metric is catalogue.SERVED_DURATION:
        bounds_ms: list[float] = list(_SERVED_BOUNDS_MS)
    elif metric is catalogue.REQUEST_DURATION:
        limit = limits.request_limits("p99", *labels) or _LIMIT_OF_OTHER_OPS
        bounds_ms = [multiple * _as_bound_ms(limit) for multiple in _REQUEST_MULTIPLES]
    else:
        side, op, name = labels
        found = limits.phase_limits(PHASE_BY_NAME[name], side, op)
        bounds_ms = [multiple * _as_bound_ms(found) for multiple in _PHASE_MULTIPLES] if found else [0]
    return {bucket_of(round(bound_ms * 1000)) for bound_ms in bounds_ms} | {len(BUCKETS_MS)}


def _as_bound_ms(limit: Limits) -> float:
    return catalogue.bound_from_ms(limit.attention_ms)
