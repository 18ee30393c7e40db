"""The pure parts: messages, the outbox, watermarks, and counting exactly once."""

import random
import zlib
from collections import Counter

import msgspec
import pytest

from kvwatch.cluster import catalogue, protocol
from kvwatch.cluster.agent.announcements import PendingAnnouncements
from kvwatch.cluster.agent.batcher import LineBatcher
from kvwatch.cluster.counts_publisher import CountsPublisher
from kvwatch.cluster.joiner.blame_metrics import BlameMetrics
from kvwatch.cluster.joiner.cluster_view import ClusterView, SavedView
from kvwatch.cluster.joiner.open_traces import Fragment, OpenTraces
from kvwatch.cluster.joiner.roster import Roster
from kvwatch.cluster.outbox import Outbox
from kvwatch.cluster.protocol import (
    SLOTS,
    Announcement,
    CountsMessage,
    Heartbeat,
    LinesMessage,
    UnusableMessage,
    decode,
    encode,
    slots_of,
)
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.request import Request
from kvwatch.incidents.early import EarlySeconds
from kvwatch.metrics.readings import Readings

ANY = Announcement | LinesMessage | CountsMessage | Heartbeat


def heartbeat(sender, answered=0, counted=0, partition=None, **more):
    return Heartbeat(sender, sender, 5000, answered, counted, partition, **more)


def request(pod="a", at_s=100):
    made = Request("id", "worker", "get", 0, at_s * 1_000_000, 9000)
    made.node = pod
    return made


def test_a_fingerprint_never_changes():
    """Agents of different versions must send a trace to the same joiner. The halves: `b2sum -l 32`, and CRC-32."""
    assert protocol.fingerprint("123456789") == 0xE5089C4D_CBF43926


@pytest.mark.parametrize("count", [1, 2, 3, 7, SLOTS])
def test_every_slot_belongs_to_exactly_one_partition(count):
    assert sorted(slot for index in range(count) for slot in slots_of(index, count)) == list(range(SLOTS))


def test_ids_that_differ_only_in_a_counter_spread_over_all_slots():
    sizes = Counter(protocol.slot_of(protocol.fingerprint(f"request-{number}")) for number in range(SLOTS * 200))

    assert len(sizes) == SLOTS and max(sizes.values()) < 260


def test_a_damaged_message_is_skipped_or_still_well_formed():
    chance, packed = (
        random.Random(1),
        msgspec.msgpack.encode(heartbeat("a", partition=(1, 2), clocks=[("a", "b", [5])])),
    )
    outcomes = Counter()
    for _ in range(2000):
        damaged = bytearray(packed)
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            found = decode(b"KVW\x01" + zlib.compress(damaged), ANY)
            assert found.partition is None or found.partition[0] < found.partition[1] <= SLOTS
            outcomes["decoded"] += 1
        except UnusableMessage as skipped:
            outcomes[skipped.args[0]] += 1

    assert outcomes.keys() == {"decoded", "malformed"}


def test_a_message_that_inflates_without_end_is_malformed():
    with pytest.raises(UnusableMessage, match="malformed"):
        decode(encode(LinesMessage("a", [(1, bytes(40 << 20))])), ANY)


def test_a_full_outbox_drops_its_oldest_messages_and_counts_them():
    outbox = Outbox(1000)
    outbox.extend([("s", bytes([number]) * 100) for number in range(10)])
    in_flight = outbox.oldest(4)

    outbox.extend([("s", bytes([number]) * 100) for number in range(10, 13)])
    outbox.remove(in_flight)

    assert [data[0] for _, data in outbox.waiting] == list(range(4, 13))
    assert (outbox.size_bytes, outbox.dropped["buffer"]) == (900, 3)


def test_a_retry_storm_is_cut_into_messages_that_fit_behind_its_announcement():
    outbox, chance = Outbox(1 << 30), random.Random(1)
    batcher, records = LineBatcher(outbox, "a"), [chance.randbytes(200).hex() for _ in range(15_000)]

    batcher.announce(5, 0)
    for record in records:
        batcher.add(5, record)
    batcher.flush()

    announcement, *batches = [decode(data, ANY) for _, data in outbox.waiting]
    assert protocol.unpack_fingerprints(announcement.fingerprints) == (5,)
    assert [each for batch in batches for each in batch.fragments[0][1].decode().split("\n")] == records
    assert max(len(data) for _, data in outbox.waiting) < 1 << 20


def test_an_agent_answers_once_its_logs_have_settled_and_promises_no_more_than_that():
    pending = PendingAnnouncements(Counter())
    pending.add(10, Announcement(bytes(8), age_s=1), now_s=100)
    pending.add(20, Announcement(bytes(8), age_s=30), now_s=101)

    assert [each.sequence for each in pending.due(settled_s=80)] == [20]
    pending.remove(pending.due(80))
    assert pending.answered(read_through=50) == 9
    pending.remove(pending.due(99))
    assert pending.answered(read_through=50) == 50


def beat(roster, seconds, *heartbeats):
    for _ in range(seconds):
        stored_s = roster.stored_s + 1
        for each in heartbeats:
            roster.hear(each, 1000, stored_s)


def test_traces_wait_for_the_slowest_agent_and_for_a_silent_one_no_longer_than_the_ttl():
    roster = Roster(ttl_s=60)
    beat(roster, 1, heartbeat("a", answered=50), heartbeat("b", answered=30))

    beat(roster, 59, heartbeat("a", answered=90))
    assert {through for through, _ in roster.closable_through(1000)} == {30}

    beat(roster, 1, heartbeat("a", answered=90))
    assert roster.closable_through(1000)[:2] == [(30, "watermark"), (90, "ttl")]
    assert roster.silent_agents() == {"b": "b"}


def test_an_outage_of_the_server_makes_nobody_silent():
    roster = Roster(ttl_s=60)
    beat(roster, 1, heartbeat("a"), heartbeat("b"))

    roster.hear(heartbeat("a"), 1000, roster.stored_s + 3600)

    assert not roster.silent_agents()


def test_an_agent_in_a_backlog_is_waited_for_beyond_the_ttl_but_not_for_ever():
    roster = Roster(ttl_s=10)

    beat(roster, 290, heartbeat("a", answered=7))
    assert roster.closable_through(1000)[-1] == (7, "age")

    beat(roster, 20, heartbeat("a", answered=7))
    assert roster.closable_through(1000)[-1] == (1000, "age")


def test_incidents_wait_for_a_partition_that_has_not_started_yet():
    roster = Roster(ttl_s=60)

    beat(roster, 30, heartbeat("0/2", counted=500, partition=(0, 2)))
    assert (roster.counted_by_joiners(), roster.silent_partitions(2)) == (0, [1])

    beat(roster, 1, heartbeat("1/2", counted=400, partition=(1, 2)))
    assert roster.counted_by_joiners() == 400


def test_a_replay_fills_the_open_traces_and_opens_no_closed_one():
    before = OpenTraces({0: 0}, [])
    stream = [(1, [(11, b"closed")]), (2, [(22, b"open")]), (3, [(11, b"answer"), (22, b"answer")])]
    for sequence, fragments in stream:
        before.add(0, sequence, fragments)
    assert before.take_oldest(1) == (11, [Fragment.of(b"closed"), Fragment.of(b"answer")])
    assert before.take_oldest(1) is None

    after = OpenTraces(dict(before.read_through), before.openings)
    for sequence, fragments in stream[after.closed_through() :] * 2:
        after.add(0, sequence, fragments)

    assert after.take_oldest(3) == (22, [Fragment.of(b"open"), Fragment.of(b"answer")])
    assert after.take_oldest(3) is None
    assert after.size_bytes == 0


class Counted:
    """Stands where the incidents would, and adds up what reaches them."""

    def __init__(self):
        self.requests = 0
        self.early = EarlySeconds(1 << 20)

    def merge(self, counts):
        self.requests += sum(cell.requests for cell in counts.cells.values())


def counts_of(*requests):
    outbox = Outbox(1 << 30)
    publisher = CountsPublisher(outbox, "status.agent", is_agent=True)
    for each in requests:
        publisher.pending.observe(each)
    publisher.seal(counted=9)
    assert not outbox.waiting and not publisher.counted, "nothing leaves before the checkpoint is committed"
    publisher.release()
    return [decode(data, ANY) for _, data in outbox.waiting]


def test_counts_that_are_sent_again_are_counted_once():
    counted = Counted()
    view = ClusterView(SavedView(Roster(60)), Directory(), counted, list)
    parts = counts_of(*(request(at_s=at_s) for at_s in range(2000)))
    assert len(parts) > 1

    for sequence, counts in enumerate(parts + parts + counts_of(request())):
        view.count(counts, sequence)

    assert counted.requests == 2001


@pytest.mark.parametrize("wild_s", [-8 * 3600, 8 * 3600])
def test_a_pod_with_an_unknown_offset_neither_hurries_nor_halts_incidents(wild_s):
    view = ClusterView(SavedView(Roster(60)), Directory(), Counted(), list)
    for sequence, at_s in enumerate(range(100_000, 100_010), start=1):
        view.count(*counts_of(request("a", at_s), request("b", at_s), request("wild", at_s + wild_s)), sequence)

    view.hear(heartbeat("0/1", counted=4, partition=(0, 1)), 20, 0)

    assert view.take_complete_us({}) == 100_004 * 1_000_000


def test_an_address_that_passed_to_another_pod_stays_with_it():
    directory = Directory()
    view = ClusterView(SavedView(Roster(60)), directory, Counted(), list)
    old, new = heartbeat("a", workers=[("10.0.0.1:1", "old")]), heartbeat("b", workers=[("10.0.0.1:1", "new")])

    for each in (old, new, old):
        view.hear(each, 1, 0)

    assert directory.name("10.0.0.1:1") == "new"


def test_series_named_after_pods_are_capped_without_losing_time_and_expire():
    blamed, readings, later = BlameMetrics(), Readings(), Readings()
    for number in range(catalogue.MAX_BLAME_SERIES + 500):
        slow = request()
        slow.slow, slow.phases, slow.blamed_us = True, {"meta_queue": 9000}, 9000
        slow.culprit, slow.suspects = f"pod-{number}", [f"pod-{number}"]
        blamed.add(slow)

    blamed.add_readings(readings)
    blamed.advance(3601)
    blamed.add_readings(later)

    for metric in (catalogue.SLOW_SECONDS, catalogue.PEER_SLOW_SECONDS):
        assert len(readings.values[metric]) <= catalogue.MAX_BLAME_SERIES + 1
        assert sum(readings.values[metric].values()) == pytest.approx((catalogue.MAX_BLAME_SERIES + 500) * 0.009)
        assert not any("pod-" in label for labels in later.values[metric] for label in labels)


def test_pods_that_are_blamed_no_more_make_room_for_those_that_are():
    metrics, readings = BlameMetrics(), Readings()
    for number, now_s in [*((number, 0) for number in range(catalogue.MAX_BLAME_SERIES)), ("living", 601)]:
        slow = request()
        slow.slow, slow.phases, slow.blamed_us = True, {"meta_queue": 9000}, 9000
        slow.culprit, slow.suspects = f"pod-{number}", [f"pod-{number}"]
        if now_s:
            metrics.advance(now_s)
        metrics.add(slow)

    metrics.add_readings(readings)

    for metric in (catalogue.SLOW_SECONDS, catalogue.PEER_SLOW_SECONDS):
        assert any("pod-living" in labels for labels in readings.values[metric])


def test_a_joiner_learns_whose_info_log_is_read_and_still_knows_after_a_restart():
    view, restarted = ClusterView(SavedView(Roster(60)), Directory(), Counted(), list), Directory()
    view.hear(heartbeat("a", info_logs=[("kvw-a:9", 123)]), 1, 0)

    ClusterView(msgspec.msgpack.decode(msgspec.msgpack.encode(view.saved), type=SavedView), restarted, Counted(), list)

    assert restarted.info_logs == {"kvw-a:9": 123}
