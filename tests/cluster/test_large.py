"""In a large cluster, what one agent announces and what it counts stay within bounds that do not grow with it."""

import pytest

from kvwatch.cluster.agent.budget import ANNOUNCING_AGENTS, CLUSTER_TRACES_PER_S, ClusterShare
from kvwatch.cluster.bounded_counts import MAX_PEERS, bounded
from kvwatch.incidents.counts_format import decode_counts, encode_counts
from support.traffic import address, counts_of, directory_of, healthy, incidents_of, slowed, traffic, worker

ROUND_S = 4
SLOW = [slowed(healthy(number / 1000), 6 + number, "meta_queue", "kvw-1") for number in range(400)]


@pytest.mark.parametrize("agents", [64, 250, 1000])
def test_all_agents_together_announce_no_more_however_many_they_are(agents):
    share, shipped = ClusterShare(), []
    for number in range(250):
        share.note_size(agents, number * ROUND_S)
        share.begin_round(number * ROUND_S)
        shipped.append(len(share.choose(SLOW)) + share.room_for_extras(2))

    steady = shipped[100:]
    assert agents * sum(steady) / (len(steady) * ROUND_S) == pytest.approx(CLUSTER_TRACES_PER_S, rel=0.15)
    assert agents * sum(map(bool, steady)) / len(steady) == pytest.approx(ANNOUNCING_AGENTS, rel=0.15)


def test_a_quiet_agent_of_a_large_cluster_can_always_ship_a_slow_request():
    for quiet_rounds in range(40):
        share = ClusterShare()
        share.note_size(1000, 0)
        for number in range(quiet_rounds):
            share.begin_round(number * ROUND_S)
            share.room_for_extras(2)
        assert share.choose(SLOW[:1]) == SLOW[:1]


def test_an_agent_ships_everything_while_no_joiner_tells_it_the_size():
    """Joiners of the first release never do."""
    share = ClusterShare()
    assert share.choose(SLOW * 2) == SLOW * 2
    share.note_size(1000, 0)
    assert len(share.choose(SLOW * 2)) < 800
    share.begin_round(601)
    assert share.choose(SLOW * 2) == SLOW * 2


def test_the_counts_of_eight_nodes_are_not_cut():
    counts = counts_of(traffic(3, 2000, 8, noise=0.5))
    assert bounded(counts).rows() == counts.rows()


def test_a_second_with_many_peers_keeps_its_totals_and_its_worst_suspect_and_does_not_grow():
    def testimony(peers):
        requests = [slowed(healthy(0, 0, peer), 7, "meta_rpc", address(peer)) for peer in range(2, peers)]
        return bounded(counts_of([*requests, slowed(healthy(0, 0, 1), 40, "meta_rpc", address(1))]))

    (cell,) = decode_counts(encode_counts(testimony(1000))).cells.values()

    assert cell.requests == sum(requests for requests, _ in cell.symptoms.values()) == 999
    named = {peer for symptom in cell.symptoms for peer in symptom.suspects}
    assert named == {address(1)} and len(cell.calls) == MAX_PEERS
    assert testimony(1000).size_bytes == testimony(50).size_bytes


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("none", []), ("slow peer", [["kvw-7"]]), ("slow links", [["kvw-7"]]), ("all slow", [[]])],
)
def test_cut_counts_name_the_faulty_node_and_never_the_hot_one(fault, expected):
    """Node 3 gets ten times the calls of any other. A tenth of all requests are slow, so most names are cut."""
    nodes, requests = 30, []
    for number, request in enumerate(traffic(24, 4500, nodes=30, noise=0, weights=[1] * 3 + [10] + [1] * 26)):
        entry, (peer,) = request.node, request.peers
        during, ends = 15 * 4500 <= number < 20 * 4500, (entry, peer)
        if during and ((fault == "slow peer" and peer == address(7)) or (fault == "all slow" and number % 7 < 2)):
            slowed(request, 40, "meta_rpc", peer)
        elif during and fault == "slow links" and (entry == worker(7)) != (peer == address(7)):
            slowed(request, 40, "meta_network", *ends)
        elif number % 10 == 0:
            slowed(request, 7, "meta_rpc", peer)
        requests.append(request)
    counts = counts_of(requests)
    assert bounded(counts).size_bytes < counts.size_bytes

    assert [each.suspects for each in incidents_of(bounded(counts), {}, directory_of(range(nodes)))] == expected
