"""Faults that leave few slow requests, and the causes of incidents, in invented traffic whose faults are known."""

import random

import pytest

from kvwatch.incidents.live import LiveIncidents
from support.traffic import (
    START_US,
    Fault,
    address,
    directory_of,
    failed,
    healthy,
    heartbeats,
    incidents_in,
    slowed,
    span_s,
    traffic,
    worker,
)

NODES = 4


def told(incidents):
    return [(incident.suspects, incident.cause) for incident in incidents]


def calm(seconds, pause=(0, 0), **options):
    """Callers that are blocked send nothing, so the traffic can have a hole."""
    requests = traffic(seconds, 40, NODES, **options)
    return [each for each in requests if not pause[0] <= (each.end_us - START_US) / 1e6 < pause[1]]


def blocked(entry, on, from_s, to_s, status=0):
    request = slowed(healthy(to_s, entry, on, "worker"), (to_s - from_s) * 1000, "meta_rpc", address(on))
    return failed(request, status) if status else request


def all_alive(seconds, *, but=()):
    return [sample for node in range(NODES) if node not in but for sample in heartbeats(node, 0, seconds)]


def crash():
    """Node 2 dies at 100 s. Each caller then waits a minute for it, three times."""
    requests = calm(101) + [
        blocked(entry, 2, 100 + 60 * turn + entry / 4, 160 + 60 * turn + entry / 4, 1002)
        for entry in (0, 1, 3)
        for turn in range(3)
    ]
    return requests, all_alive(330, but=[2]) + heartbeats(2, 0, 100)


def test_a_killed_worker_whose_callers_have_no_deadline_is_one_incident_from_the_kill_on():
    requests, samples = crash()

    (incident,) = incidents_in(requests, samples=samples)

    assert (incident.culprit, incident.cause, incident.cause_evidence.kind) == ("kvw-2", "gone", "log_ended")
    assert span_s(incident) == (100, 281)
    during = [request for request in requests if incident.start_us <= request.end_us < incident.end_us]
    assert (incident.requests, incident.failed_requests) == (len(during), 9)
    assert "kvw-2 went down and delayed 9 of 9 failed requests" in incident.summary()


def test_live_finds_the_same_killed_worker():
    (requests, samples), live, changes = crash(), LiveIncidents(), []
    for now_s in range(600):
        live.add_samples([each for each in samples if (each.at_us - START_US) // 10**6 == now_s])
        for request in requests:
            if (request.end_us - START_US) // 10**6 == now_s - 20:
                live.waiting.observe(request)
        changes += live.advance(now_s, {}, directory_of(range(NODES)))

    assert told(live.recent) == [(["kvw-2"], "gone")]
    assert (span_s(live.recent[0]), live.recent[0].failed_requests) == ((100, 281), 9)


def test_a_restart_of_kvwatch_does_not_forget_that_a_worker_fell_silent():
    (requests, samples), before, after = crash(), LiveIncidents(), LiveIncidents()
    before.add_samples(samples)
    for request in requests:
        before.waiting.observe(request)

    after.load(before.dump())
    after.finish({}, directory_of(range(NODES)))

    assert told(after.recent) == [(["kvw-2"], "gone")]


@pytest.mark.parametrize("new_pid", [True, False], ids=["new pid", "same pid"])
def test_a_restarted_worker_is_told_from_one_that_stays_dead(new_pid):
    requests = calm(200, pause=(101, 112)) + [blocked(entry, 2, 100.5, 112, 1002) for entry in (0, 1)]
    samples = all_alive(200, but=[2]) + heartbeats(2, 0, 100) + heartbeats(2, 117, 200, pid=1 + new_pid)

    (incident,) = incidents_in(requests, samples=samples)

    assert (incident.cause, incident.cause_evidence.kind) == ("gone", "restarted")
    assert "kvw-2 restarted" in incident.summary()


@pytest.mark.parametrize("callers", [(0,), (0, 2, 3)])
@pytest.mark.parametrize("ahead_s", [0, 25])
def test_a_freeze_that_blocks_a_handful_of_callers_is_a_stall(callers, ahead_s):
    requests = calm(160, pause=(101, 103)) + [blocked(entry, 1, 100.6, 103.5) for entry in callers]
    frozen = heartbeats(1, ahead_s, 160 + ahead_s, pauses={100.5 + ahead_s: 3})

    (incident,) = incidents_in(
        requests, samples=all_alive(160, but=[1]) + frozen, offsets_us={"kvw-1": ahead_s * 10**6}
    )

    assert (incident.culprit, incident.cause, span_s(incident)) == ("kvw-1", "stalled", (100, 104))
    assert incident.cause_evidence.late_us == pytest.approx(3e6, abs=50_000)
    assert any("throttling" in each for each in incident.details()) and "congestion" not in str(incident.details())


def test_a_paused_host_blocks_everybody_and_names_nobody():
    requests = calm(160, pause=(101, 103)) + [blocked(entry, 1, 100.6, 103.5) for entry in (0, 2, 3)]
    samples = [sample for node in range(NODES) for sample in heartbeats(node, 0, 160, pauses={100.5: 3})]

    assert told(incidents_in(requests, samples=samples)) == []


def test_a_frozen_worker_does_not_accuse_the_peer_that_it_was_waiting_for():
    requests = calm(160, pause=(101, 103)) + [blocked(1, 2, 100.4, 103.5, 1002) for _ in range(3)]
    samples = all_alive(160, but=[1]) + heartbeats(1, 0, 160, pauses={100.5: 3})

    assert ["kvw-2"] not in [incident.suspects for incident in incidents_in(requests, samples=samples)]


@pytest.mark.parametrize("own", [heartbeats(1, 0, 50), heartbeats(1, 0, 200, pauses={100: 3})], ids=["ends", "late"])
def test_a_gap_in_resource_log_alone_is_no_incident(own):
    assert incidents_in(calm(200, noise=0.02), samples=all_alive(200, but=[1]) + own) == []


def test_a_worker_whose_logs_were_collected_earlier_than_the_others_is_not_called_gone():
    requests = calm(300, faults=[Fault((1,), 200, 220)])

    assert [
        (each.culprit, each.cause == "gone")
        for each in incidents_in(requests, samples=all_alive(300, but=[1]) + heartbeats(1, 0, 100))
    ] == [("kvw-1", False)]


def resent(pairs, from_s=100):
    return [
        slowed(healthy(from_s + 1.3 * at, *pair), 207, "meta_network", worker(pair[0]), address(pair[1]))
        for at, pair in enumerate(pairs)
    ]


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        pytest.param([(0, 1), (1, 2), (3, 1)] * 3, [(["kvw-1"], "network")], id="into one node"),
        pytest.param([(0, 1), (1, 0)] * 3, [(["kvw-0", "kvw-1"], "network")], id="on one link"),
        pytest.param([(0, 1), (1, 0)] * 4 + [(0, 2)], [(["kvw-0", "kvw-1"], "network")], id="a link and a stray"),
        pytest.param([(0, 1), (1, 2), (3, 1), (1, 0)], [], id="too few"),
    ],
)
def test_sparse_packet_loss_is_named(pairs, expected):
    assert told(incidents_in(calm(160) + resent(pairs), samples=all_alive(160))) == expected


def test_sparse_loss_on_every_link_rarely_names_anybody():
    """With four nodes, one can be at an end of every lost packet by chance. The rules allow that twice in 100."""
    dice, requests = random.Random(1), calm(50, noise=0)
    runs = [resent([dice.sample(range(NODES), 2) for _ in range(5 + run % 10)], from_s=30) for run in range(100)]

    assert sum(any(incident.suspects for incident in incidents_in(requests + run)) for run in runs) <= 2


def test_network_time_is_a_stall_if_the_worker_did_not_run_and_unexplained_without_its_log():
    requests = calm(160, faults=[Fault((1,), 100, 120, took_ms=80)], entries=[0, 1, 2, 3])
    paused = heartbeats(1, 0, 160, pauses={105: 0.6, 115: 0.6})

    assert told(incidents_in(requests, samples=all_alive(160, but=[1]) + paused)) == [(["kvw-1"], "stalled")]
    assert told(incidents_in(requests)) == [(["kvw-1"], None)]


def test_a_slow_link_whose_one_end_did_not_run_names_that_end():
    requests = calm(160, faults=[Fault((0, 1), 100, 120, 0.9, 80)])
    paused = heartbeats(1, 0, 160, pauses={105: 0.6, 115: 0.6})

    assert told(incidents_in(requests, samples=all_alive(160))) == [(["kvw-0", "kvw-1"], "network")]
    assert told(incidents_in(requests, samples=all_alive(160, but=[1]) + paused)) == [(["kvw-1"], "stalled")]


@pytest.mark.parametrize(("phase", "cause"), [("meta_queue", "overloaded"), ("meta_process", None)])
def test_queues_are_overload_and_a_slow_handler_has_no_known_cause(phase, cause):
    requests = calm(160, faults=[Fault((1,), 100, 120, 0.6, kind=phase)])

    assert told(incidents_in(requests, samples=all_alive(160))) == [(["kvw-1"], cause)]


@pytest.mark.parametrize("nodes", [(), (1,)], ids=["all nodes", "one node"])
def test_a_burst_is_no_incident_if_the_workers_have_just_started(nodes):
    requests = calm(90, faults=[Fault(nodes, 0, 4, 0.9)])
    fresh = [sample for node in range(NODES) for sample in heartbeats(node, -3, 90, fresh=True)]

    assert incidents_in(requests, samples=fresh) == []
    assert [each.suspects for each in incidents_in(requests, samples=all_alive(90))] == [[*map(worker, nodes)]]


def test_a_fault_that_outlasts_the_start_up_is_named():
    fresh = [sample for node in range(NODES) for sample in heartbeats(node, -3, 90, fresh=True)]

    assert [each.culprit for each in incidents_in(calm(90, faults=[Fault((1,), 0, 40)]), samples=fresh)] == ["kvw-1"]


def uncertain(request, *suspects):
    request.uncertain = True
    return slowed(request, 40, "entry_process", *suspects)


@pytest.mark.parametrize(
    ("suspects", "expected"),
    [
        pytest.param(lambda entry: [worker(entry)] * (entry == 0), [], id="one pod whose lines are missing"),
        pytest.param(lambda entry: [worker(0), address(3)] * (entry == 0), [], id="a pod and its one peer"),
        pytest.param(
            lambda entry: [worker(entry), address((entry + 1) % 3), address(3)], ["kvw-3"], id="a common peer"
        ),
    ],
)
def test_uncertain_requests_name_only_a_node_that_they_single_out(suspects, expected):
    requests = list(traffic(80, 100, NODES, noise=0))
    for request in requests[5000:6500]:
        if request.peers == [address(3)] and (names := suspects(int(request.node[-1]))):
            uncertain(request, *names)

    assert [incident.suspects for incident in incidents_in(requests)] == [expected]


@pytest.mark.parametrize(("op", "keys", "incidents"), [("mset", 16, 0), ("get", 16, 0), ("get", 1, 1)])
def test_batch_calls_may_take_longer_than_single_ones_before_there_is_a_baseline(op, keys, incidents):
    requests = calm(60, faults=[Fault((), 0, 60, 0.2, 30)])
    for request in requests:
        request.op, request.keys = op, keys

    assert len(incidents_in(requests)) == incidents


def test_a_node_whose_calls_time_out_in_both_directions_while_it_runs_has_network_trouble():
    requests = calm(160, entries=[0, 1, 2, 3], noise=0)
    for request in requests[4000:4600:2]:
        if (request.node == "kvw-2") != (request.peers == [address(2)]):
            failed(slowed(request, 170, "meta_rpc", *request.peers, tags={"deadline_passed": 1}), 1002)

    (incident,) = incidents_in(requests, samples=all_alive(160))

    assert (incident.culprit, incident.cause, incident.cause_evidence.kind) == ("kvw-2", "network", "no_answers")
    assert span_s(incident) == pytest.approx((100, 115), abs=1)


def test_calls_that_hang_in_their_own_queue_for_a_dead_peer_name_that_peer():
    """The datasystem's RPC layer logs the wait for a connection as the caller's queue."""
    hung = [slowed(healthy(129, entry, 2, "worker"), 29_000, "entry_queue", worker(entry)) for entry in (0, 1, 3)]
    requests = calm(101) + [failed(request, 1002, (request.node, address(2))) for request in hung]

    assert told(incidents_in(requests, samples=all_alive(200, but=[2]) + heartbeats(2, 0, 100))) == [
        (["kvw-2"], "gone")
    ]
