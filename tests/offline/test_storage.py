"""The buckets and the temporary files between the two passes."""

import pytest

from kvwatch.offline import forks, scratch
from kvwatch.offline.keys import BUCKETS
from kvwatch.offline.pieces import RECORD_WEIGHT, Buckets, PieceWriter
from support.offline import use_children


@pytest.mark.parametrize("size_bytes", [10, 100_000])
def test_buckets_give_their_pieces_in_order_and_keep_nothing_of_them(size_bytes):
    buckets, piece = Buckets(), b"x" * size_bytes

    for times, last in enumerate((b"first", b"second"), 1):
        writer = PieceWriter(piece + b"\nlow")
        writer.add_record(BUCKETS + 7, False, 0, size_bytes)
        writer.add_lines(last)
        writer.add_record(3, False, size_bytes + 1, size_bytes + 4)
        buckets.deal(writer.finish())

        assert buckets.sizes_bytes.as_list()[7] == size_bytes + len(last) + 2
        assert buckets.weights.as_list()[3] == times * (4 + RECORD_WEIGHT)
        assert buckets.take(0, BUCKETS) == b"low\n" + piece + b"\n" + last + b"\n"
        assert buckets.held_bytes == sum(buckets.sizes_bytes.as_list()) == 0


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
        use_children(monkeypatch, children)
        for result in forks.Children(shared).run("Writing", work, range(200), 200):
            assert all(stored.get(offset, data) == data for offset, data in result.items())
            stored |= result | {shared.append(b"meanwhile"): b"meanwhile"}

    assert len(stored) == 1 + 2 * 200 + 5
    assert {offset: shared.read(offset, len(data)) for offset, data in stored.items()} == stored
    shared.close()
