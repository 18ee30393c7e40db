"""The buckets and the temporary files between the two passes."""

import pytest

from kvwatch.offline import forks, scratch
from kvwatch.offline.buckets import BUCKETS, Buckets


@pytest.mark.parametrize("size_bytes", [10, 100_000])
def test_buckets_give_their_pieces_in_order_and_keep_nothing_of_them(size_bytes):
    buckets, piece = Buckets(), b"x" * size_bytes

    for last in (b"first", b"second"):
        buckets.add(7, piece, 2)
        buckets.add(3, b"low", 1)
        buckets.add(7, last, 0)

        assert (buckets.records()[7], buckets.sizes_bytes()[7]) == (2, size_bytes + len(last) + 2)
        assert buckets.take(0, BUCKETS) == b"low\n" + piece + b"\n" + last + b"\n"
        assert buckets.held_bytes == sum(buckets.records()) == sum(buckets.sizes_bytes()) == 0


def test_what_the_parent_and_each_round_of_children_append_can_be_read_by_all(monkeypatch):
    monkeypatch.setattr(scratch, "MAX_IN_MEMORY_BYTES", 100)
    shared = scratch.Scratch()
    stored = {shared.append(b"in memory at first"): b"in memory at first"}

    def work(numbers, advance):
        read = {offset: shared.read(offset, len(data)) for offset, data in stored.items()}
        for number in numbers:
            head, tail = b"task %d " % number, b"y" * number
            offset = shared.append(head)
            shared.append(tail)
            read[offset] = head + tail
        return read

    for children in (2, 3):
        for result in forks.run(work, 200, children, lambda amount: None, shared):
            assert all(stored.get(offset, data) == data for offset, data in result.items())
            stored |= result | {shared.append(b"meanwhile"): b"meanwhile"}

    assert len(stored) == 1 + 2 * 200 + 5
    assert {offset: shared.read(offset, len(data)) for offset, data in stored.items()} == stored
    shared.close()
