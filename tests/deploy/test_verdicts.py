"""Who the rules name: on recorded faults, on a simulated cluster, and in small scenes that are written out here."""

import pytest

from kvwatch.metrics import catalogue
from kvwatch.metrics.lean import LeanMetrics
from kvwatch.metrics.readings import Readings
from kvwatch.metrics.testimony import Calls, add_testimony, periods_of
from support.samples import DATA, RECORDINGS
from support.simulated_nodes import SimulatedNodes
from support.synthetic import address, pod
from support.witnesses import SCRAPE_S, RecordedCluster, fired, fired_by_job

NODE, LINK, GONE = "KvwatchNodeAtFault", "KvwatchLinkAtFault", "KvwatchWorkerGone"


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        (DATA / "worker-logs/freeze-and-crash", {(NODE, "ds-worker-1"), (GONE, "ds-worker-2")}),
        (DATA / "worker-logs/link", {(LINK, "ds-worker-0", "ds-worker-1")}),
        (RECORDINGS / "steady", set()),
    ],
    ids=["freeze and crash", "link", "no fault"],
)
def test_worker_logs_alone_name_the_recorded_fault(tmp_path, root, expected):
    alerts = fired(RecordedCluster(root).scrapes(tmp_path), tmp_path)

    assert {(each.alert, *each.named) for each in alerts} == expected


def test_among_20_nodes_with_hot_keys_and_bursts_only_the_slow_one_is_named(tmp_path):
    cluster = SimulatedNodes(20)
    windows = [cluster.window() for _ in range(3)] + [cluster.window(faulty=7)]
    scrapes = {node: {at * 30: window[node] for at, window in enumerate(windows)} for node in windows[0]}

    assert [(each.first_s, each.alert, each.named) for each in fired(scrapes, tmp_path)] == [(90, NODE, (pod(7),))]


def node(
    number, suspects=None, calls=300, unanswered_s=0, missed=0.5, stopped=False, paused_s=0, level=16, more=(), of=4
):
    """One node at one scrape. `suspects` gives its slow requests by peer, all in the same few seconds."""
    readings, by_peer = Readings(), {}
    for peer in set(range(of)) - {number}:
        each = by_peer[address(peer)] = Calls()
        slow = (suspects or {}).get(peer, 0)
        each.add_calls(0, calls)
        if slow:
            each.add_suspicion(level, 0, slow)
        if slow and unanswered_s:
            each.add_failure(1, 1 + unanswered_s * 10**6)
    add_testimony(readings, address(number), by_peer)
    readings.add(catalogue.BUILD_INFO, 1, "0", "python")
    own = {catalogue.MISSED_HEARTBEATS: missed, catalogue.WORKER_STOPPED: stopped}
    for metric, value in (own | {catalogue.WORKER_INFO: 1}).items():
        readings.add(metric, value, address(number), pod(number))
    for period in periods_of(0) if paused_s else ["all"]:
        readings.add(catalogue.WORKER_PAUSED, paused_s, address(number), pod(number), period)
    for metric in more:
        readings.add(metric, 1)
    return readings


def cluster(*given, **of_all):
    """The first nodes as given, and the others healthy."""
    return [*given, *(node(number, **of_all) for number in range(len(given), 4))]


def twelve(suspects_by_node):
    """So many that a witness lists only the peers that it suspects."""
    return [node(number, suspects_by_node.get(number), of=12) for number in range(12)]


def accused(slow=20, itself=None, **of_accusers):
    """The other three suspect node 0."""
    return [itself or node(0), *(node(number, {0: slow}, **of_accusers) for number in (1, 2, 3))]


def scrapes_of(*stretches):
    """Each stretch is its seconds and the nodes."""
    scenes = [nodes for seconds, nodes in stretches for _ in range(seconds // SCRAPE_S)]
    by_node = enumerate(zip(*scenes, strict=True))
    return {f"node-{number}": {at * SCRAPE_S: each for at, each in enumerate(scrapes)} for number, scrapes in by_node}


def play(home, *stretches):
    """Gives (alert, severity, pods…) with the first and the last second at which it fired."""
    alerts = fired(scrapes_of(*stretches), home)
    return {(each.alert, each.severity, *each.named): (each.first_s, each.last_s) for each in alerts}


CALM = (60, cluster())
NOTICE, PAGE, GONE_PAGE = (NODE, "warning", "kvw-0"), (NODE, "critical", "kvw-0"), (GONE, "critical", "kvw-0")
NO_DAEMON = Readings()
BAD_LINK = cluster(node(0, {1: 12}), node(1, {0: 12}))

# fmt: off
SCENES = {
    "several accusers name a node": (accused(), [NOTICE]),
    "one accuser names nobody": (cluster(node(0), node(1, {0: 90})), []),
    "a few slow requests name nobody": (accused(2), []),
    "but they do if the node also accuses everyone": (accused(2, node(0, {1: 2, 2: 2, 3: 2})), [NOTICE]),
    "a node that only accuses everyone is not named": (cluster(node(0, {1: 30, 2: 30, 3: 30})), []),
    "a freeze that blocks three callers is named by its late heartbeat": (accused(1, node(0, paused_s=3)), [NOTICE]),
    "a pause of all nodes names nobody": (accused(1, node(0, paused_s=3), paused_s=3), []),
    "a pause that hurts nobody is quiet": (cluster(node(0, paused_s=3)), []),
    "a cluster that is slow everywhere names nobody": (cluster(suspects=dict.fromkeys(range(4), 50)), []),
    "one hiccup in heavy traffic is quiet": (accused(100, calls=200_000, level=1), []),
    "testimony from old logs is ignored": (accused(more=[catalogue.CATCHING_UP]), []),
    "two that accuse only each other name their link": (BAD_LINK, [(LINK, "warning", "kvw-0", "kvw-1")]),
    "a stray accusation does not turn a link into a node": (
        [*BAD_LINK[:2], node(2, {0: 1}), node(3)], [(LINK, "warning", "kvw-0", "kvw-1")]),
    "a link is not named while a third node accuses one end": ([*BAD_LINK[:2], node(2, {0: 6}), node(3)], []),
    "a silent worker is gone, with no traffic at all": (cluster(node(0, missed=3.1), calls=0), [GONE_PAGE]),
    "a silent worker that others call is only gone": (accused(50, node(0, missed=4), unanswered_s=40), [GONE_PAGE]),
    "a node that died with its daemon is gone": (accused(50, NO_DAEMON, unanswered_s=12), [GONE_PAGE]),
    "a living worker that answers nobody is at fault, and not gone": (accused(50, unanswered_s=40), [NOTICE]),
    "a worker that was stopped is not gone": (cluster(node(0, missed=9, stopped=True)), []),
    "a worker whose logs are away is not gone": (cluster(node(0, missed=9, more=[catalogue.MISSING_PATHS])), []),
    "a daemon that is down says nothing of its worker": (cluster(NO_DAEMON), []),
}
# fmt: on


def lean(readings):
    thinned = Readings()
    thinned.values |= {metric: dict(values) for metric, values in readings.values.items()}
    LeanMetrics().thin_out(thinned)
    return thinned


@pytest.fixture(scope="module", params=["full", "lean"])
def verdicts(request, tmp_path_factory):
    jobs = {f"job-{at}": scrapes_of((15, cluster()), (45, nodes)) for at, (nodes, _) in enumerate(SCENES.values())}
    if request.param == "lean":
        for scrapes in (each for nodes in jobs.values() for each in nodes.values()):
            scrapes |= {second: lean(readings) for second, readings in scrapes.items()}
    return dict(zip(SCENES, fired_by_job(jobs, tmp_path_factory.mktemp("scenes")).values(), strict=True))


@pytest.mark.parametrize("scene", SCENES)
def test_exactly_the_expected_verdicts_are_given(verdicts, scene):
    assert [(each.alert, each.severity, *each.named) for each in verdicts[scene]] == SCENES[scene][1]


def test_a_larger_cluster_is_judged_although_the_rules_copy_only_a_few_accusations(tmp_path):
    link, strays = {0: {1: 30}, 1: {0: 30}}, {number: {0: 1} for number in (2, 3, 4)}
    scenes = {
        "node": twelve({number: {0: 20} for number in range(1, 12)}),
        "one-loud-accuser": twelve({1: {0: 90}, 2: {0: 1}}),
        "one-accuser-with-two-daemons": [*twelve({1: {0: 90}}), node(1, {0: 90}, of=12)],
        "link": twelve(link),
        "link-and-strays": twelve(link | strays),
        "link-and-third-accuser": twelve(link | strays | {5: {0: 12}}),
    }

    alerts = fired_by_job({job: scrapes_of((30, nodes)) for job, nodes in scenes.items()}, tmp_path)

    named = {job: {(each.alert, *each.named) for each in found} for job, found in alerts.items()}
    assert named["node"] == {(NODE, "kvw-0")}
    assert named["one-loud-accuser"] == named["one-accuser-with-two-daemons"] == set()
    assert named["link"] == named["link-and-strays"] == {(LINK, "kvw-0", "kvw-1")}
    assert (LINK, "kvw-0", "kvw-1") not in named["link-and-third-accuser"]


def test_a_short_fault_is_a_notice_at_once_and_then_ends(tmp_path):
    assert play(tmp_path, CALM, (90, accused()), (120, cluster())) == {NOTICE: (60, 140)}


@pytest.mark.parametrize(("nodes", "page"), [(accused(), PAGE), (BAD_LINK, (LINK, "critical", "kvw-0", "kvw-1"))])
def test_a_fault_that_lasts_pages(tmp_path, nodes, page):
    assert play(tmp_path, CALM, (180, nodes))[page][0] == 200


def test_a_fault_that_recurs_pages(tmp_path):
    assert play(tmp_path, CALM, (90, accused()), (60, cluster()), (90, accused()))[PAGE] == (260, 280)


def test_a_verdict_stays_while_traffic_has_collapsed_and_ends_when_it_is_back(tmp_path):
    alerts = play(tmp_path, CALM, (60, accused()), (120, cluster(calls=0)), (60, cluster()))

    assert alerts == {NOTICE: (60, 230)}


def test_a_verdict_outlasts_some_failed_scrapes_of_its_accusers(tmp_path):
    unscraped = [*accused()[:2], NO_DAEMON, NO_DAEMON]

    assert play(tmp_path, CALM, (30, accused()), (30, unscraped), (30, cluster())) == {NOTICE: (60, 110)}


def test_a_dead_node_stays_gone_when_nobody_calls_it_until_it_is_back(tmp_path):
    given_up = (120, cluster(NO_DAEMON))

    assert play(tmp_path, CALM, (60, accused(50, NO_DAEMON, unanswered_s=12)), given_up, CALM) == {GONE_PAGE: (60, 230)}


def test_a_crash_on_a_busy_cluster_is_not_first_a_notice(tmp_path):
    stretches = [(15, accused(50, node(0, missed=at / 10), unanswered_s=at)) for at in (3, 18, 33, 48)]

    assert list(play(tmp_path, CALM, *stretches)) == [GONE_PAGE]


def test_a_node_that_was_drained_and_removed_is_not_gone_although_calls_to_it_fail(tmp_path):
    alerts = play(tmp_path, (60, cluster(node(0, stopped=True))), (60, accused(50, NO_DAEMON, unanswered_s=12)))

    assert GONE_PAGE not in alerts
