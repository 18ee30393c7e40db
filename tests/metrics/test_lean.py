"""`--metrics lean`. The rules and dashboards run against it in tests/deploy/test_end_to_end.py."""

from kvwatch.metrics import catalogue
from kvwatch.metrics.exposition import render
from kvwatch.metrics.histogram import Histogram, bucket_of
from kvwatch.metrics.lean import thin_out
from kvwatch.metrics.readings import Readings
from kvwatch.serve.daemon import Daemon
from kvwatch.store.recorder import Exemplar
from support.samples import access_totals, unpack
from support.services import quick_settings, running


async def test_one_troubled_worker_makes_at_most_600_series_with_exact_counts_and_sums(tmp_path):
    counts, total_us = access_totals(unpack("stall", tmp_path / "logs", "node-0/worker/*"), "worker")

    async with running(Daemon(quick_settings(tmp_path, lean_metrics=True))) as client:
        scrape = await client.wait_for("kvwatch_requests_total", counts.total())

    assert len(scrape.samples) <= 600
    assert scrape.total("kvwatch_requests_total") == counts.total()
    for name in ("request", "phase"):
        assert round(scrape.total(f"kvwatch_{name}_duration_seconds_sum") * 1e6) == sum(total_us.values())


def test_the_exemplar_of_a_bucket_that_is_left_out_goes_to_the_next():
    readings, total = Readings(), Histogram()
    total.observe(24_000)
    readings.add_histogram(catalogue.REQUEST_DURATION, total.sums(), "worker", "get")
    readings.exemplars[("worker", "get"), bucket_of(24_000)] = Exemplar("slow-one", 24_000, 1.0)

    thin_out(readings)

    (line,) = (each for each in render(readings, "application/openmetrics-text")[0].splitlines() if b"slow-one" in each)
    assert b'le="0.1"' in line
