"""`bisect` and `dict` are the reference. These tests matter most on the compiled build."""

import pickle
from bisect import bisect_left
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from kvwatch.fast.numbers import Counters, NumberMap, SmallSums, SortedNumbers

WORDS = st.integers(-(2**62), 2**62) | st.integers(-3, 3)


@given(st.lists(WORDS), WORDS)
def test_sorted_numbers_count_as_bisect_does(numbers, value):
    assert SortedNumbers(sorted(numbers)).count_below(value) == bisect_left(sorted(numbers), value)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10**15))))
def test_small_sums_add_up_as_a_dictionary_does(pairs):
    sums, expected = SmallSums(), Counter()

    for key, value in pairs:
        sums.add(key, value)
        expected[key] += value

    assert [(sums.key_at(at), sums.sum_at(at)) for at in range(sums.size)] == list(expected.items())
    assert [sums.of(key) for key in range(32)] == [expected[key] for key in range(32)]


@given(st.lists(st.tuples(WORDS | st.integers(0, 40).map(lambda each: each << 32), st.integers(1, 10**9)), max_size=99))
def test_a_number_map_adds_up_as_a_dictionary_does(pairs):
    found, expected = NumberMap(), Counter()

    for key, amount in pairs:
        assert found.add(key, amount) == (key not in expected)
        expected[key] += amount

    assert (found.as_dict(), found.size) == (dict(expected), len(expected))
    assert [found.of(key + 1) for key, _ in pairs] == [expected[key + 1] for key, _ in pairs]
    assert pickle.loads(pickle.dumps(found)).as_dict() == dict(expected)


def test_counters_reach_another_process_whole():
    counters = Counters(3)
    counters.add(1, 2**40)

    assert pickle.loads(pickle.dumps(counters)).as_list() == [0, 2**40, 0]
