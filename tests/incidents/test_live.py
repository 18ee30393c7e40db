"""The stream, the checkpoint and shipped counts give what the offline search gives."""

import pickle
import random
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvwatch.base.envelope import seal
from kvwatch.base.stamps import parse_stamp
from kvwatch.incidents.board import Board
from kvwatch.incidents.counts_format import decode_counts, encode_counts
from kvwatch.incidents.live import LiveIncidents
from kvwatch.incidents.second_counts import SecondCounts
from support.traffic import (
    START_US,
    Fault,
    counts_of,
    directory_of,
    failed,
    healthy,
    incidents_in,
    incidents_of,
    slowed,
    span_s,
    traffic,
)

DIRECTORY = directory_of(range(3))
FAULTS = [Fault((1,), 100, 115), Fault((), 150, 165), Fault((2,), 200, 290, 0.15)]
REQUESTS = list(traffic(330, 30, faults=FAULTS))
OFFLINE = incidents_in(REQUESTS)


def log_s(request):
    return (request.end_us - START_US) / 1e6


def arrivals(requests, late_s=60, speed=1, delay=None):
    """Requests by the second of wall time in which the daemon closes them."""
    dice, turns = random.Random(1), {}
    for request in requests:
        delay_s = delay(request) if delay else dice.uniform(0, late_s)
        turns.setdefault(int((log_s(request) + delay_s) / speed), []).append(request)
    return turns


def play(live, turns, first_s=0, last_s=600, offsets_us=None):
    changes = []
    for now_s in range(first_s, last_s):
        for request in turns.get(now_s, []):
            live.waiting.observe(request)
        changes += live.advance(now_s, offsets_us or {}, DIRECTORY)
    return changes


def test_the_offline_search_finds_the_faults_that_the_others_are_held_to():
    assert [incident.suspects for incident in OFFLINE] == [["kvw-1"], [], ["kvw-2"]]


@pytest.mark.parametrize("speed", [1, 100])
def test_requests_that_come_a_minute_out_of_order_give_the_offline_incidents(speed):
    live = LiveIncidents()
    changes = play(live, arrivals(REQUESTS, speed=speed))
    assert (live.recent, live.open, live.dropped) == (OFFLINE, [], {"late": 0, "memory": 0})
    for incident in OFFLINE:
        events = [change.event for change in changes if change.incident.key == incident.key and change.event]
        assert [event for event in events if event != "incident_named"] == ["incident_opened", "incident_closed"]


def test_a_backlog_whose_slow_requests_come_last_gives_the_offline_incidents():
    live = LiveIncidents()
    play(live, arrivals(REQUESTS, speed=100, delay=lambda request: 3000 * request.slow))
    assert live.recent == OFFLINE


def test_a_backlog_that_outgrows_its_room_is_judged_without_waiting():
    live = LiveIncidents(max_bytes=1_500_000)
    play(live, arrivals(REQUESTS, late_s=20, speed=30), last_s=13)
    assert (live.recent, live.dropped) == (OFFLINE[:2], {"late": 0, "memory": 0})


def test_a_node_whose_requests_come_first_is_not_accused_of_general_trouble():
    turns = arrivals(traffic(200, faults=[Fault((), 100, 130)]), delay=lambda request: 60 * (request.node != "kvw-0"))
    changes = play(LiveIncidents(), turns)
    assert {tuple(change.incident.suspects) for change in changes} == {()}


def test_an_incident_is_named_before_its_seconds_are_complete():
    live = LiveIncidents()
    (opened, *_) = play(live, arrivals(REQUESTS, late_s=0), last_s=106)
    assert (opened.kind, opened.incident.culprit, span_s(opened.incident)[0]) == ("opened", "kvw-1", 100)
    assert [(each.kind, each.incident.key) for each in live.verdicts] == [("node", opened.incident.key)]


def test_a_promise_of_completeness_closes_an_incident_without_the_wait():
    live = LiveIncidents()
    for request in REQUESTS[: 145 * 30]:
        live.waiting.observe(request)
    assert [change.kind for change in live.advance(0, {}, DIRECTORY, START_US + 100_000_000)] == ["opened"]
    assert live.advance(1, {}, DIRECTORY, START_US + 145_000_000)[-1].kind == "closed"
    assert live.recent == OFFLINE[:1]


def test_an_incident_keeps_its_key_when_more_evidence_names_its_culprit():
    (unnamed,), board = incidents_in(traffic(130, faults=[Fault((), 100, 110)])), Board()

    changes = [*board.show([unnamed], 0), *board.show(OFFLINE[:1], 0), *board.settle(OFFLINE[:1], ())]

    assert [(change.kind, change.incident.key) for change in changes] == [
        (kind, unnamed.key) for kind in ("opened", "named", "closed")
    ]


def test_an_incident_that_named_somebody_is_closed_and_never_withdrawn():
    board = Board()
    list(board.show(OFFLINE[:2], 0))

    assert [change.kind for change in board.show([], 0)] == ["withdrawn"]
    assert [change.kind for change in board.show([], OFFLINE[0].end_us + 1)] == ["closed"]
    assert list(board.recent) == OFFLINE[:1]


def test_an_early_incident_moves_when_its_node_s_clock_turns_out_to_be_off():
    requests = list(traffic(150, 90, noise=0))
    for request in requests:
        if request.node == "kvw-1":
            if 100 <= log_s(request) < 110:
                slowed(request, 40, "entry_queue", "kvw-1")
            request.end_us += 25 * 10**6
    live = LiveIncidents()
    play(live, {0: requests}, last_s=5)
    assert [span_s(each) for each in live.open] == [(125, 135)]

    play(live, {}, first_s=5, offsets_us={"app-1": 25 * 10**6})

    assert [(each.culprit, span_s(each)) for each in live.recent + live.open] == [("kvw-1", (100, 110))]


def test_an_incident_that_opens_and_closes_in_one_flush_stays_in_the_gauge_for_a_minute():
    live, turns = LiveIncidents(wait_s=5), {0: REQUESTS[: 145 * 30]}
    assert [change.event for change in play(live, turns, last_s=6)][-1] == "incident_closed"
    play(live, {}, first_s=6, last_s=59)
    assert (live.open, live.gauged) == ([], OFFLINE[:1])
    play(live, {}, first_s=59, last_s=62)
    assert live.gauged == []


def test_an_incident_that_is_judged_only_at_the_finish_is_in_the_gauge_too():
    live = LiveIncidents()
    play(live, {1000: REQUESTS[: 145 * 30]}, first_s=1000, last_s=1001)
    live.finish({}, DIRECTORY)
    play(live, {}, first_s=1001, last_s=1030)
    assert [incident.culprit for incident in live.gauged] == ["kvw-1"]


def test_an_incident_closes_when_the_logs_stop_in_the_middle_of_it():
    live = LiveIncidents()
    play(live, arrivals(REQUESTS[: 112 * 30]))
    assert (live.open, [(each.culprit, span_s(each)) for each in live.recent]) == ([], [("kvw-1", (100, 112))])


@pytest.mark.parametrize("restart_s", [190, 350])
def test_a_restart_in_the_middle_of_an_incident_changes_nothing(restart_s):
    turns, before, after = arrivals(REQUESTS), LiveIncidents(), LiveIncidents()
    play(before, turns, last_s=restart_s)
    assert before.open
    after.load(before.dump())
    assert after.open == before.open
    play(after, turns, first_s=restart_s)
    assert after.recent == OFFLINE


@pytest.mark.parametrize("ahead_s", [25.003, -8 * 3600])
def test_a_skewed_clock_changes_nothing(ahead_s):
    skewed, offsets_us = pickle.loads(pickle.dumps(REQUESTS)), {"app-1": round(ahead_s * 1e6)}
    turns = arrivals(skewed)
    for request in skewed:
        request.end_us += round(ahead_s) * 10**6 * (request.client == "app-1")
    live = LiveIncidents()
    play(live, turns, offsets_us=offsets_us)
    assert live.recent == OFFLINE


def test_one_timestamp_in_the_far_future_and_one_straggler_are_only_counted_as_late():
    turns, live = arrivals(REQUESTS), LiveIncidents()
    turns[20].append(healthy(50 * 365 * 86400))
    turns[300].append(healthy(5))
    play(live, turns)
    assert (live.recent, live.dropped["late"]) == (OFFLINE, 2)


@pytest.mark.parametrize("year", [1970, 2099])
@pytest.mark.parametrize("arrives_s", [0, 130, 235])
def test_one_record_dated_far_off_changes_no_incident_even_if_the_logs_pause_after_it(year, arrives_s):
    stray = failed(slowed(healthy(0), 60, "meta_rpc", "kvw-0"), 1002)
    stray.end_us = parse_stamp(f"{year}-01-01T00:00:05")
    turns = {at_s + 100 * (at_s >= 140): requests for at_s, requests in arrivals(REQUESTS, late_s=0).items()}
    turns.setdefault(arrives_s, []).append(stray)
    live = LiveIncidents()

    play(live, turns)

    assert incidents_in([stray, *REQUESTS]) == OFFLINE
    assert [(each.suspects, span_s(each), each.slow_requests) for each in live.recent] == [
        (each.suspects, span_s(each), each.slow_requests) for each in OFFLINE
    ]
    assert live.dropped == {"late": 1, "memory": 0}


def test_a_promise_of_completeness_that_comes_from_a_stray_record_makes_nothing_late():
    live, far_s = LiveIncidents(), 73 * 365 * 86400
    for request in [*REQUESTS[: 90 * 30], healthy(far_s)]:
        live.waiting.observe(request)
    live.advance(0, {}, DIRECTORY, START_US + (far_s + 1) * 10**6)
    for request in REQUESTS[90 * 30 :]:
        live.waiting.observe(request)

    live.finish({}, DIRECTORY)

    assert (live.recent, live.dropped["late"]) == (OFFLINE, 1)


def test_the_judged_seconds_add_up_to_the_traffic():
    live = LiveIncidents()
    play(live, arrivals(REQUESTS))
    assert sum(second.requests for second in live.traffic) == len(REQUESTS)
    assert sum(second.slow for second in live.traffic) == sum(request.slow for request in REQUESTS)


def test_symptoms_that_were_stored_apart_from_their_row_are_read_and_then_shipped_in_it():
    """Release 2a1bef2 wrote the file, of two slow requests. It kept a symptom with over two suspects apart."""
    counts = decode_counts(Path(__file__).with_name("counts-2a1bef2.msgpack").read_bytes())
    shipped = encode_counts(counts)
    _, (rows, *_) = msgspec.msgpack.decode(shipped)

    (cell,) = counts.cells.values()
    assert {each.suspects: requests for each, (requests, _) in cell.symptoms.items()} == {("a", "b", "c"): 1, ("a",): 1}
    assert decode_counts(shipped).rows() == counts.rows()
    assert len(rows[0][1][4]) == 2


def test_detection_resumes_after_all_clocks_are_set_back_an_hour():
    again = list(traffic(400, 30, faults=[Fault((0,), 300, 320)]))
    turns = arrivals(REQUESTS, late_s=0) | {at + 330: each for at, each in arrivals(again, late_s=0).items()}
    for request in again:
        request.end_us -= 3270 * 10**6
    live = LiveIncidents()
    play(live, turns, last_s=900)
    assert [incident.culprit for incident in live.recent] == ["kvw-1", None, "kvw-2", "kvw-0"]


def test_past_its_bound_the_stream_counts_what_it_drops_and_goes_on():
    live = LiveIncidents(max_bytes=600_000)
    flood = {0: [healthy(at - 5000) for at in range(1000)]}
    play(live, {at + 1: each for at, each in arrivals(REQUESTS[:4000], late_s=0).items()} | flood)
    assert live.dropped == {"late": 0, "memory": 1000}
    assert [incident.culprit for incident in live.recent] == ["kvw-1"]


def test_counts_past_their_bound_keep_no_biased_part():
    small, whole = SecondCounts(100_000), counts_of(REQUESTS[:100])
    for request in REQUESTS:
        small.observe(request)
    whole.merge(small)
    assert (len(whole), whole.dropped) == (0, len(REQUESTS) + 100)


@pytest.mark.parametrize(
    "ship", [lambda counts: decode_counts(encode_counts(counts)), lambda counts: pickle.loads(pickle.dumps(counts))]
)
def test_counts_split_at_random_and_shipped_merge_to_the_same_incidents(ship):
    shuffled = random.Random(2).sample(REQUESTS, len(REQUESTS))
    merged, live = SecondCounts(), LiveIncidents()
    for part in range(7):
        merged.merge(ship(counts_of(shuffled[part::7])))
        live.merge(ship(counts_of(shuffled[part::7])))
    live.finish({}, DIRECTORY)
    assert incidents_of(merged, {}, DIRECTORY) == live.recent == OFFLINE


def test_state_of_another_version_is_refused():
    with pytest.raises(ValueError, match="format 2"):
        decode_counts(seal(2, []))
    with pytest.raises(ValueError, match="format 2"):
        LiveIncidents().load(seal(2, []))


SHIPPED = encode_counts(counts_of(REQUESTS[3000:3150]))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, len(SHIPPED) - 1), st.integers(0, 255))
def test_damaged_counts_are_refused_or_harmless(at, byte):
    try:
        counts = decode_counts(SHIPPED[:at] + bytes([byte]) + SHIPPED[at + 1 :])
    except ValueError:
        return
    assert all(incident.as_json()["summary"] for incident in incidents_of(counts, {}, DIRECTORY))
