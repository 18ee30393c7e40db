import copy
import pickle

import msgspec
import pytest

from kvwatch.base.bounded_map import BoundedMap


def test_the_entry_that_was_set_longest_ago_goes_and_reading_saves_none():
    bounded = BoundedMap(3).filled({"a": 1, "b": 2, "c": 3})

    bounded["a"] = 4
    assert bounded["b"] == bounded.setdefault("b", 0) == 2
    bounded["d"] = 5

    assert list(bounded.items()) == [("c", 3), ("a", 4), ("d", 5)]


def test_every_way_to_add_keeps_the_bound():
    bounded = BoundedMap(2).filled(dict.fromkeys("abc"))
    assert list(bounded) == ["b", "c"]
    bounded |= {"d": None}
    assert list(bounded) == ["c", "d"]
    bounded.setdefault("e")
    assert list(bounded) == ["d", "e"]


def test_it_is_stored_as_a_plain_map_in_its_order():
    bounded = BoundedMap(3).filled({"a": 1, "b": 2})
    bounded["a"] = 3

    assert msgspec.msgpack.encode(bounded) == msgspec.msgpack.encode({"b": 2, "a": 3})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_duplicate_has_the_order_and_the_limit(duplicate):
    again = duplicate(BoundedMap(2).filled({"b": 1, "a": 2}))
    again["c"] = 3

    assert list(again.items()) == [("a", 2), ("c", 3)]
