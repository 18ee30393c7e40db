import pickle
import statistics
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvwatch.stats.distribution import Distribution, rounded_down
from kvwatch.stats.sums import PhaseSums, RequestSums, time_in
from support.pages import nearest_rank, request

DURATIONS = st.lists(st.integers(0, 3000) | st.integers(0, 10**9), min_size=1, max_size=400)
PERCENTS = ("50", "90", "99", "99.99")
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def distribution_of(values, **limits):
    distribution = Distribution(**limits)
    for value in values:
        distribution.add(value)
    return distribution


@seeded
@given(DURATIONS, st.sampled_from([150, 1000]), st.integers(0, 50))
def test_a_percentile_is_never_too_high_and_is_within_the_stated_error(values, max_cells, zeros):
    distribution = distribution_of(values, max_cells=max_cells)

    found = distribution.percentiles([Fraction(percent) / 100 for percent in PERCENTS], zeros)

    assert len(distribution.counts) <= max_cells
    assert distribution.error == 0 or len(set(values)) > max_cells
    for percent, found_us in zip(PERCENTS, found, strict=True):
        true_us = nearest_rank(values + [0] * zeros, percent)
        assert true_us * (1 - distribution.error) <= found_us <= true_us


@seeded
@given(DURATIONS, DURATIONS)
def test_merged_distributions_equal_one_that_saw_everything(some, others):
    merged = distribution_of(some, max_cells=20)
    merged.merge(pickle.loads(pickle.dumps(distribution_of(others, max_cells=20))))

    values = others + some
    assert merged.counts == distribution_of(values, max_cells=20).counts
    assert (merged.sum_us, merged.min_us, merged.max_us) == (sum(values), min(values), max(values))
    assert merged.stdev(3) == pytest.approx(statistics.stdev([*values, 0, 0, 0]))


def test_rounding_keeps_the_first_digits():
    assert [rounded_down(value, 3) for value in (0, 999, 1009, 12_345)] == [0, 999, 1000, 12_300]
    assert distribution_of([12_345, 12_399, 7], digits=3).counts == {12_300: 2, 7: 1}


def test_a_hop_is_the_sum_of_its_phases_and_counts_only_where_one_was_seen():
    remote = request(900, phases={"meta_queue": 500, "meta_rpc": 100, "entry_process": 300})
    sums = PhaseSums()

    sums.add(remote)
    sums.add(request(40))

    assert {name: each.counts for name, each in sums.seen.items()} == {
        "meta_queue": {500: 1}, "meta_rpc": {100: 1}, "meta": {600: 1}, "entry_process": {300: 1, 40: 1},
    }  # fmt: skip
    assert [time_in(remote, name) for name in ("meta", "meta_rpc", "data", "data_rpc")] == [600, 100, None, None]


def test_a_failed_request_moves_no_bytes():
    sums = RequestSums()

    for each in request(9000, size_bytes=10), request(1, status=5, size_bytes=20), request(1, outcome="miss"):
        sums.add(each)

    assert (sums.count, sums.errors, sums.misses, sums.slow, sums.size_bytes) == (3, 1, 1, 1, 10)
