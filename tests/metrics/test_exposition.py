import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from kvwatch.diagnose.directory import Directory
from kvwatch.logs.statuses import STATUS_NAMES
from kvwatch.metrics import catalogue
from kvwatch.metrics.counts import Counts
from kvwatch.metrics.exposition import render
from kvwatch.metrics.new_series import NewSeries
from kvwatch.metrics.readings import Readings
from kvwatch.stats.tally import SharedTally
from support.engine import requests_in
from support.lines import access, many_gets, sdk
from support.processes import Scrape

BOUNDS_MS = [
    0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10, 15, 18, 20, 25, 30, 50, 100, 250, 500, 1000,
    5000, 30000,
]  # fmt: skip


@pytest.fixture
def counts():
    return Counts(SharedTally(), Directory())


def count(counts, *texts, suspects=None):
    requests = requests_in(texts)
    for request, suspect in zip(requests, suspects or [], strict=False):
        request.suspects, request.blamed_us = [suspect], 1000
    add(counts, requests)


def add(counts, requests):
    counts._tally.add(requests)
    counts._tally.pass_on()


def scrape(counts):
    readings = Readings()
    counts.add_readings(readings)
    return Scrape(render(readings, "")[0].decode())


def test_an_op_has_no_series_before_its_first_request_and_then_no_errors(counts):
    before = scrape(counts)
    count(counts, access(0, "app", "DS_HETERO_CLIENT_MGETH2D", 40_000))

    found = scrape(counts)

    assert {each.labels.get("op") for each in before.samples} == {None}
    assert {each.labels.get("op") for each in found.samples} == {None, "hetero_mgeth2d"}
    assert [each.value for each in found.select("kvwatch_requests_total", outcome="error")] == [0]


def test_a_phase_has_no_series_until_it_is_seen(counts):
    count(counts, sdk(0, 700, trace="alone"))
    before = scrape(counts)
    count(counts, *many_gets(2, query_us=9000).values())

    assert [each.labels["phase"] for each in before.select("kvwatch_phase_duration_seconds_count")] == ["unobserved"]
    assert not before.select("kvwatch_hop_duration_seconds_count")
    assert scrape(counts).total("kvwatch_phase_duration_seconds_count", phase="meta_rpc") == 3


def test_prometheus_gets_a_new_phase_without_the_zeros_of_earlier_scrapes(counts):
    new_series = NewSeries(0)

    def buckets():
        readings = Readings()
        counts.add_readings(readings)
        new_series.leave_out_earlier_zeros(readings)
        sums = readings.histograms[catalogue.PHASE_DURATION].get(("sdk", "get", "meta_rpc"))
        return sums and (sums.up_to_bound[0], sums.up_to_bound[-1])

    count(counts, *[sdk(0, 700, trace=f"early{n}") for n in range(50)])
    assert buckets() is None
    count(counts, *many_gets(2, query_us=9000).values(), sdk(0, 700, trace="alone"))
    assert buckets() == (1, 3)
    count(counts, sdk(0, 700, trace="later"))
    assert buckets() == (2, 4)


def test_an_op_that_neither_reads_nor_writes_gets_only_the_series_that_it_uses(counts):
    count(counts, sdk(0, 900, "EXIST"))

    phases = scrape(counts).select("kvwatch_phase_measured_total", op="exist")

    assert [each.labels["phase"] for each in phases] == ["unobserved"]


def test_keys_count_as_hits_and_misses_only_where_both_numbers_are_known(counts):
    requests = requests_in([sdk(0, 900, trace=f"t{n}") for n in range(3)])
    for request, known in zip(requests, [(16, 3), (1, 1), (8, None)], strict=True):
        request.keys, request.keys_missing = known
    add(counts, requests)

    found = scrape(counts).select("kvwatch_keys_total", side="sdk", op="get")

    assert {each.labels["result"]: each.value for each in found} == {"hit": 13, "miss": 4}


def test_each_bucket_counts_up_to_and_with_its_bound(counts):
    totals_us = [max(0, round(bound * 1000) + step) for bound in BOUNDS_MS for step in (-1, 0, 1)]
    count(counts, "".join(sdk(0, total_us, trace=f"t{n}") for n, total_us in enumerate(totals_us)))

    buckets = scrape(counts).select("kvwatch_request_duration_seconds_bucket", side="sdk", op="get")

    expected = {bound / 1000: sum(us <= round(bound * 1000) for us in totals_us) for bound in BOUNDS_MS}
    assert [float(each.labels["le"]) for each in buckets[:-1]] == pytest.approx(list(expected))
    assert [each.value for each in buckets] == [*expected.values(), len(totals_us)]


def test_a_phase_that_was_not_seen_counts_as_zero_so_that_sums_add_up(counts):
    count(counts, *many_gets(2, query_us=9000).values(), sdk(0, 700, trace="alone"))

    found, get = scrape(counts), {"side": "sdk", "op": "get"}

    assert {each.value for each in found.select("kvwatch_phase_duration_seconds_count", **get)} == {3}
    assert found.total("kvwatch_phase_duration_seconds_bucket", **get, phase="meta_rpc", le="0") == 1
    assert found.total("kvwatch_phase_measured_total", **get, phase="meta_rpc") == 2
    assert found.total("kvwatch_phase_duration_seconds_sum", **get) == pytest.approx(2 * 0.0096 + 0.0007)
    assert found.total("kvwatch_hop_duration_seconds_sum", **get, hop="meta") == pytest.approx(0.018)
    assert found.total("kvwatch_slow_seconds_total", **get) == pytest.approx(2 * 0.0096)


def test_label_values_from_logs_are_capped_and_no_count_is_lost(counts):
    """open-telemetry/opentelemetry-collector-contrib#38990"""
    lines = [sdk(0, 9000, f"OP{n}", trace=f"t{n}", status=n) for n in range(400)]
    count(counts, "".join(lines), suspects=[f"10.0.{n // 200}.{n % 200}:1" for n in range(400)])

    found = scrape(counts)

    for name, label, cap in [
        ("requests", "op", 66),
        ("requests", "status", 65 + len(STATUS_NAMES)),
        ("peer_slow_seconds", "peer", 257),
    ]:
        values = {each.labels[label] for each in found.select(f"kvwatch_{name}_total")}
        assert "other" in values and len(values) <= cap
    assert found.total("kvwatch_requests_total") == 400


def test_junk_crowds_out_neither_a_real_status_nor_for_long_a_living_peer(counts):
    junk = [sdk(0, 9000, trace=f"t{n}", status=10_000 + n) for n in range(400)]
    count(counts, "".join(junk), suspects=[f"10.0.{n // 200}.{n % 200}:1" for n in range(400)])
    counts.peers.advance(601)
    count(counts, sdk(0, 9000, status=5001), suspects=["10.9.9.9:1"])

    found = scrape(counts)

    assert found.total("kvwatch_requests_total", status="5001") == 1
    assert found.total("kvwatch_peer_slow_seconds_total", peer="10.9.9.9:1") == 0.001
    assert len(found.select("kvwatch_peer_slow_seconds_total")) == 257


def test_each_peer_expires_by_itself(counts):
    """open-telemetry/opentelemetry-collector-contrib#44187"""
    count(counts, sdk(0, 9000), suspects=["10.0.0.1:1"])
    counts.peers.advance(3000)
    count(counts, sdk(0, 9000), suspects=["10.0.0.2:1"])
    counts.peers.advance(4000)

    assert [each.labels["peer"] for each in scrape(counts).select("kvwatch_peer_slow_seconds_total")] == ["10.0.0.2:1"]


def test_any_text_stays_one_label_in_strict_openmetrics(counts):
    readings = Readings()
    counts.add_readings(readings)
    readings.add(catalogue.WORKER_INFO, 1, '100% "a" \\ b', "line\nbreak\udcff")

    body, content_type = render(readings, "application/openmetrics-text; version=1.0.0")

    (family,) = [each for each in text_string_to_metric_families(body.decode()) if each.name == "kvwatch_worker_info"]
    assert family.samples[0].labels == {"address": '100% "a" \\ b', "pod": "line\\nbreak\\udcff"}
    assert content_type.startswith("application/openmetrics-text")
