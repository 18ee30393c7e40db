import pickle
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvwatch.report.bins import Bins
from kvwatch.report.histogram import Histogram
from kvwatch.report.limits import INTERVAL
from kvwatch.report.report_stats import ReportStats
from support.engine import requests_under
from support.pages import Page, nearest_rank, rendered, request, tally_of
from support.samples import RECORDINGS

DURATIONS = st.lists(st.integers(0, 10**9), min_size=1, max_size=300)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def histogram_of(values, limit):
    histogram = Histogram(limit)
    for value in values:
        histogram.add(value)
    return histogram


@seeded
@given(DURATIONS, st.sampled_from([48, 100, 1000]))
def test_a_percentile_is_within_the_error_that_its_histogram_states(values, limit):
    histogram = histogram_of(values, limit)

    assert len(histogram.counts) <= limit
    assert histogram.error == 0 or len(set(values)) > limit
    for percent, per_10k in (("50", 5000), ("90", 9000), ("99", 9900), ("99.99", 9999)):
        true_us = nearest_rank(values, percent)
        assert abs(histogram.percentile(per_10k) - true_us) <= true_us * histogram.error


@seeded
@given(DURATIONS, DURATIONS)
def test_merged_histograms_equal_one_that_saw_everything(some, others):
    merged = histogram_of(some, 48)
    merged.merge(histogram_of(others, 48))

    whole = histogram_of(others + some, 48)
    assert (merged.counts, merged.sum_us, merged.min_us) == (whole.counts, sum(some + others), min(some + others))


def test_the_page_is_the_same_however_requests_are_ordered_and_shared_out():
    requests = requests_under(RECORDINGS / "stall", "worker/*")
    expected = rendered(tally_of(requests, INTERVAL))

    random.Random(1).shuffle(requests)
    merged = ReportStats(INTERVAL, 50)
    for share in (requests[:100], requests[100:3000], requests[3000:]):
        merged.merge(pickle.loads(pickle.dumps(tally_of(share, INTERVAL))))

    assert rendered(merged) == expected


def ever_new(count):
    """Every request is slow, and brings a new name wherever a name can stand."""
    chance = random.Random(2)
    for at in range(count):
        name = f"name-{at:07}"
        yield request(
            chance.randrange(5000, 10**7), at * 10, name, op=name if at % 2 else "get", status=at % 3 and at,
            client=name, node=name, peers=[name], suspects=[name],
        )  # fmt: skip


def test_a_tally_stops_growing_and_still_counts_every_request():
    small, large = tally_of(ever_new(8000), INTERVAL), tally_of(ever_new(32_000), INTERVAL)

    assert len(pickle.dumps(large)) < 1.3 * len(pickle.dumps(small))
    summary = Page(rendered(large)).keyed("report-summary-table")
    assert sum(row["Count"].number for row in summary.values()) == 32_000
    assert summary["other ops"]["Count"].number > 15_000


@pytest.mark.parametrize("top_n", [0, 1, 7])
def test_the_top_is_the_slowest_in_order(top_n):
    totals = random.Random(3).sample(range(100, 100_000), 500)

    top = Page(rendered(tally_of([request(us, trace_id=str(us)) for us in totals], top_n=top_n))).top()

    assert top == [str(us) for us in sorted(totals, reverse=True)[:top_n]]


@seeded
@given(st.lists(st.tuples(st.integers(0, 50) | st.integers(0, 1 << 50), st.integers(1, 1000)), max_size=300))
def test_bins_count_as_a_counter_does(additions):
    bins, expected = Bins(), Counter()
    for key, count in additions:
        bins.add(key, count)
        expected[key] += count

    assert {key: bins.count(key) for key in bins.in_use()} == expected
    assert (bins.used, bins.count(51 << 50)) == (len(expected), 0)
