"""`bisect` and `dict` are the reference. These tests matter most on the compiled build."""

from bisect import bisect_left
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from kvwatch.fast.numbers import SmallSums, SortedNumbers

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
