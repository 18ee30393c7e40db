"""Who is named, and who is not, in invented traffic whose faults are known."""

import re

import pytest

from kvwatch.incidents.episodes import Basis
from support.traffic import Fault, address, broke, failed, healthy, incidents_in, slowed, span_s, traffic, worker


def verdicts(requests, **options):
    return [(incident.suspects, span_s(incident)) for incident in incidents_in(requests, **options)]


def about(start_s, end_s):
    return pytest.approx((start_s, end_s), abs=2)


@pytest.mark.parametrize(("rate", "chance"), [(50, 0.3), (5000, 0.02)])
def test_a_paused_worker_is_named_at_any_rate(rate, chance):
    assert verdicts(traffic(40, rate, faults=[Fault((1,), 25, 35, chance)])) == [(["kvw-1"], about(25, 35))]


def test_a_fault_stands_out_of_noise_that_is_slow_too():
    (incident,) = incidents_in(traffic(200, noise=0.3, faults=[Fault((2,), 120, 135, 0.2)]))
    assert (incident.culprit, span_s(incident), incident.over_us) == ("kvw-2", about(120, 135), 30_000)
    assert re.search(r"kvw-2 .*delayed \d+ of \d+ slow requests \(over 30 ms\)", incident.summary())
    assert any("higher than --slow" in sentence for sentence in incident.details())


@pytest.mark.parametrize("noise", [0, 0.003, 0.3])
def test_steady_traffic_has_no_incident(noise):
    assert verdicts(traffic(600, noise=noise)) == []


def test_clumps_that_come_all_the_time_are_no_incident_once_they_are_known():
    hiccups = [Fault((), at_s, at_s + 0.25, 1, 8) for at_s in range(3, 300, 10)]
    assert [span for _, span in verdicts(traffic(300, 100, faults=hiccups)) if span[0] > 120] == []


@pytest.mark.parametrize(("paused_ms", "expected"), [(6, []), (500, [(["kvw-0"], about(5, 6))])])
def test_one_hiccup_under_load_is_no_incident_and_one_long_pause_is(paused_ms, expected):
    requests = list(traffic(8, 3000, 1, noise=0))
    for number, request in enumerate(requests[15_000 : 15_000 + 3 * paused_ms]):
        slowed(request, 5 + paused_ms - number / 3, "entry_queue", "kvw-0")
        request.end_us += request.total_us
    assert verdicts(requests) == expected


def test_a_tenth_of_a_second_of_mild_slowness_under_load_names_nobody():
    assert verdicts(traffic(8, 3000, 1, [Fault((0,), 5.15, 5.25, 1, 12, "entry_queue")], noise=0)) == []


@pytest.mark.parametrize("took_ms", [8, 40])
def test_a_node_that_is_slow_from_the_first_line_to_the_last_is_named(took_ms):
    assert verdicts(traffic(150, faults=[Fault((1,), 0, 150, took_ms=took_ms)])) == [(["kvw-1"], about(0, 150))]


def test_a_log_that_starts_in_general_trouble_has_an_incident_until_calm():
    assert verdicts(traffic(200, faults=[Fault((), 0, 130)])) == [([], about(0, 130))]


@pytest.mark.parametrize(
    ("nodes", "faults"),
    [
        pytest.param(3, [Fault((1,), 100, 120), Fault((2,), 100, 120)], id="together"),
        pytest.param(4, [Fault((1,), 100, 120), Fault((2,), 105, 125)], id="overlapping"),
        pytest.param(6, [Fault((1,), 100, 120, 0.9), Fault((2,), 100, 120, 0.1)], id="one far worse"),
        pytest.param(2, [Fault((0,), 100, 115), Fault((1,), 115, 130)], id="back to back"),
        pytest.param(6, [Fault((1, 2), 100, 120, 0.9), Fault((4,), 100, 120, 0.2)], id="a link and a node"),
    ],
)
def test_two_causes_are_two_incidents(nodes, faults):
    expected = [([worker(node) for node in fault.nodes], about(fault.start_s, fault.end_s)) for fault in faults]
    assert sorted(verdicts(traffic(140, 40 * nodes, nodes, faults))) == expected


def test_the_same_node_twice_with_calm_between_is_two_incidents():
    found = verdicts(traffic(100, faults=[Fault((1,), 30, 40), Fault((1,), 55, 65)]))
    assert found == [(["kvw-1"], about(30, 40)), (["kvw-1"], about(55, 65))]


def test_a_slow_link_has_two_suspects_and_no_culprit():
    (incident,) = incidents_in(traffic(80, 100, 4, [Fault((1, 2), 50, 65, 0.8)]))
    assert (incident.culprit, incident.suspects, incident.phase) == (None, ["kvw-1", "kvw-2"], "meta_network")
    assert "between kvw-1 and kvw-2" in incident.summary()


def test_the_only_link_in_sight_is_not_named():
    (incident,) = incidents_in(traffic(80, 100, 2, [Fault((0, 1), 50, 65)], entries=[0]))
    assert (incident.suspects, incident.phase) == ([], "meta_network")


@pytest.mark.parametrize("kind", ["paused", "meta_queue"])
@pytest.mark.parametrize("weights", [None, [10, 1, 1, 1], [30, 1, 1, 1]])
@pytest.mark.parametrize("entries", [None, [1]])
def test_nobody_is_named_when_all_are_slow_alike_however_busy_one_is(kind, weights, entries):
    (incident,) = incidents_in(traffic(70, 100, 4, [Fault((), 40, 60, kind=kind)], weights=weights, entries=entries))
    assert incident.suspects == []
    assert "no suspect is named" in incident.summary()
    assert "kvw-" not in incident.summary()


def test_the_busiest_node_is_named_when_it_is_the_slow_one():
    found = verdicts(traffic(70, 200, 4, [Fault((0,), 40, 60)], weights=[10, 1, 1, 1]))
    assert found == [(["kvw-0"], about(40, 60))]


def test_short_general_trouble_never_names_anybody_by_chance():
    found = [
        incident
        for seed in range(150)
        for incident in incidents_in(traffic(20, 20, 2 + seed % 3, [Fault((), 12, 13 + seed % 5)], seed=seed))
    ]
    assert len(found) > 100
    assert {incident.basis for incident in found} == {Basis.THIN, Basis.ALIKE}


def test_a_node_is_named_only_for_its_own_part_of_a_general_slowdown():
    found = verdicts(traffic(240, faults=[Fault((1,), 150, 165, 0.5), Fault((), 120, 220, 0.04)]))
    assert found == [([], about(120, 220)), (["kvw-1"], about(150, 165))]


def test_a_culprit_is_let_go_when_everyone_becomes_as_slow():
    found = verdicts(traffic(300, faults=[Fault((1,), 100, 200), Fault((), 200, 280)]))
    assert found == [(["kvw-1"], about(100, 200)), ([], about(200, 280))]


def test_one_node_of_many_is_found_under_the_tail_of_all_the_others():
    found = verdicts(traffic(60, 2000, 64, [Fault((7,), 40, 55, 0.4, 7)], noise=0.02))
    assert found == [(["kvw-7"], about(40, 55))]


def test_an_incident_far_longer_than_the_window_counts_each_request_once():
    requests = list(traffic(500, noise=0, faults=[Fault((1,), 100, 400, 0.1)]))
    (incident,) = incidents_in(requests)
    during = [request for request in requests if incident.start_us <= request.end_us < incident.end_us]
    assert span_s(incident) == about(100, 400)
    assert incident.requests == len(during)
    assert incident.slow_requests == sum(request.slow for request in during)
    assert incident.suspected_requests == sum(bool({worker(1), address(1)} & {*each.suspects}) for each in during)
    assert incident.clients == 3


def test_general_slowness_becomes_normal_after_half_an_hour():
    ((suspects, (start_s, end_s)),) = verdicts(traffic(2600, 10, faults=[Fault((), 100, 2600, 0.4, 8)]))
    assert suspects == []
    assert 1800 < end_s - start_s < 2300


def test_one_workers_logs_name_a_paused_peer_by_its_address():
    requests = traffic(70, 100, 4, [Fault((2,), 40, 55)], entries=[0])
    assert verdicts(requests, nodes=[0]) == [([address(2)], about(40, 55))]


def test_a_node_whose_logs_are_missing_does_not_make_the_others_look_slow():
    requests = list(traffic(70, 100, 4, noise=0, entries=[0, 1, 2]))
    for request in requests[::4]:
        slowed(request, 8, "entry_queue", request.node)
    assert [suspects for suspects, _ in verdicts(requests) if suspects] == []


def test_a_node_whose_sdk_logs_are_missing_does_not_make_the_others_look_slow():
    requests = list(traffic(70, 100, 3, noise=0))
    for number, request in enumerate(requests):
        if request.node == "kvw-0":
            request.side, request.client = "worker", None
        elif number % 4 == 0:
            slowed(request, 8, "entry_network", request.client, request.node)
    assert [suspects for suspects, _ in verdicts(requests) if suspects] == []


@pytest.mark.parametrize("nodes", [2, 4])
def test_a_paused_worker_does_not_convict_the_peers_that_it_timed_out_on(nodes):
    requests = list(traffic(70, 100, nodes, noise=0, entries=[0]))
    for request in requests[4000:5500:3]:
        if request.peers != [address(0)]:
            failed(slowed(request, 60, "meta_rpc", *request.peers), 1002, (worker(0), *request.peers))
    assert verdicts(requests) == [([], about(40, 55))]


@pytest.mark.parametrize(("phase", "culprit"), [("entry_pool_wait", "kvw-0"), ("entry_process", None)])
def test_a_lone_worker_is_named_for_time_measured_inside_it_and_not_for_a_remainder(phase, culprit):
    (incident,) = incidents_in(traffic(60, 100, 4, [Fault((0,), 40, 42, kind=phase)], entries=[0]))
    assert (incident.culprit, incident.phase) == (culprit, phase)


@pytest.mark.parametrize("entries", [None, [0]])
def test_a_worker_is_not_named_for_a_pool_that_a_silent_peer_has_filled(entries):
    requests = list(traffic(60, 100, 12, noise=0, entries=entries))
    for request in requests[4000:5500]:
        if request.node == "kvw-0":
            waited = ("meta_rpc", address(2)) if request.peers == [address(2)] else ("entry_pool_wait", "kvw-0")
            slowed(request, 40, *waited)
    # Only where the other nodes' logs are missing is a single accuser enough.
    assert [suspects for suspects, _ in verdicts(requests)] == [[]] + [["kvw-2"]] * bool(entries)


def test_a_slow_client_is_the_culprit():
    requests = list(traffic(60, 90))
    for request in requests[3600:4500]:
        if request.client == "app-2":
            slowed(request, 30, "client_process", "app-2")
    (incident,) = incidents_in(requests)
    assert (incident.culprit, incident.role, incident.clients) == ("app-2", "client", 1)


def test_waiting_for_a_key_is_no_trouble():
    assert verdicts([slowed(healthy(at / 50), 900, "entry_key_wait") for at in range(1000)]) == []


def test_quick_failures_accuse_nobody_for_where_their_time_went():
    requests = list(traffic(60, 90, noise=0))
    for request in requests[3600:4500]:
        if request.node == "kvw-1":
            failed(slowed(request, 0.3, "entry_queue", "kvw-1"), 2)
    (incident,) = incidents_in(requests)
    assert (incident.suspects, incident.basis) == ([], Basis.UNATTRIBUTED)
    assert f"{incident.failed_requests} failed with status 2 (K_INVALID)." in incident.details()


def test_a_worker_that_is_out_of_memory_is_named_for_its_quick_failures():
    requests = list(traffic(60, 90, noise=0))
    for request in requests[3600:4500]:
        if request.node == "kvw-1":
            failed(slowed(request, 0.3, "entry_network", "kvw-1"), 6).tags["refused"] = 1
    assert verdicts(requests) == [(["kvw-1"], about(40, 50))]


def urma_failures(paths):
    return [
        broke(
            slowed(healthy(at / 10, target), 300, "data_urma", worker(sender), address(target)),
            worker(sender),
            address(target),
        )
        for at, (sender, target) in enumerate(paths)
    ]


@pytest.mark.parametrize(
    ("paths", "culprits"),
    [
        pytest.param([(1, 0), (2, 0)], ["kvw-0"], id="two senders"),
        pytest.param([(1, 0), (1, 0)], [], id="one sender"),
        pytest.param([(1, 0), (2, 0), (0, 1), (0, 2)], ["kvw-0"], id="both directions"),
        pytest.param([(2, 0), (3, 0), (2, 1), (3, 1), (4, 0), (4, 1)], ["kvw-0", "kvw-1"], id="two targets"),
        pytest.param([(a, b) for a in range(3) for b in range(3) if a != b], [], id="all three towards all"),
        pytest.param([(a, b) for a in range(5) for b in range(5) if a != b], [], id="all five towards all"),
        pytest.param([(1, 0), (2, 0), (3, 4), (5, 6), (7, 8)], [], id="scattered"),
    ],
)
def test_explicit_transport_failures_name_a_target_that_two_senders_agree_on(paths, culprits):
    named = [incident for incident in incidents_in(urma_failures(paths)) if incident.suspects]
    assert [incident.culprit for incident in named] == culprits
    assert all(incident.basis is Basis.TRANSPORT for incident in named)


def test_two_timeouts_are_not_explicit_failures():
    timeouts = [
        failed(slowed(healthy(at, at), 60, "meta_rpc", address(0)), 1002, (worker(at), address(0))) for at in (1, 2)
    ]
    assert verdicts(timeouts) == []


def test_a_urma_failure_after_the_budget_was_spent_elsewhere_accuses_no_target():
    requests = urma_failures([(1, 0), (2, 0)])
    for sender, request in enumerate(requests, start=1):
        slowed(request, 13, "data_process", worker(sender))
    assert verdicts(requests) == []
