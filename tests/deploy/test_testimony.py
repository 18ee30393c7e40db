"""What a daemon exports for the verdict rules: its testimony, and its workers' heartbeats."""

from datetime import datetime, timedelta
from types import SimpleNamespace

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.logs.parser import Parser
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.serve.sinks.node_witness import WitnessSink
from support.engine import texts_under, traces_in
from support.synthetic import Cluster, address, steady_clock

OWN = address(0)


def new_sink(directory=None):
    return WitnessSink(SimpleNamespace(directory=directory or Directory(), settings=SimpleNamespace(slow=SlowLimits())))


def values(sink, metric):
    readings = Readings()
    sink.add_readings(readings)
    return readings.values[metric]


def suspected(sink, period="all"):
    counts = values(sink, catalogue.PEER_SUSPECTED).items()
    return {(peer, level): count for (_, peer, _, level, when), count in counts if when == period}


def witness_of(cluster):
    """A sink that has seen node 0's logs."""
    cluster.flush()
    traces, directory = traces_in(texts_under(cluster.directory(0)))
    sink, diagnoser = new_sink(directory), Diagnoser(SlowLimits(), directory)
    sink.advance(1000)
    sink.observe_traces([], [diagnoser.diagnose(events) for events in traces.values()])
    return sink


def test_slow_requests_count_against_their_peer_at_each_level_that_they_reach(tmp_path):
    cluster = Cluster(tmp_path, sdk=False, clock=steady_clock(per_second=1))
    for took_us in (100, 6000, 21_000, 90_000):
        cluster.get(0, master=1, holder=2, meta_queue=took_us)
    cluster.get(0, master=1, holder=2, entry_process=90_000)

    sink = witness_of(cluster)

    assert values(sink, catalogue.PEER_CALLS) == {(OWN, address(1)): 5, (OWN, address(2)): 5}
    assert suspected(sink) == {(address(1), "1"): 3, (address(1), "4"): 2, (address(1), "16"): 1}
    assert values(sink, catalogue.ALL_CALLS)[OWN, "all"] == 10


def test_testimony_leaves_the_window_after_90_seconds(tmp_path):
    cluster = Cluster(tmp_path, sdk=False, clock=steady_clock())
    cluster.get(0, meta_queue=6000)
    sink, held = witness_of(cluster), []

    for second in range(1, 120):
        sink.advance(1000 + second)
        held += [second] * len(suspected(sink))

    assert held == list(range(1, 95))  # it moves in steps of five seconds


def test_faults_at_different_times_fall_into_different_periods_in_any_time_zone(tmp_path):
    def periods(start):
        cluster = Cluster(tmp_path / str(start.hour), sdk=False, clock=steady_clock(1 / 30, start))
        cluster.get(0, master=1, meta_queue=6000)
        cluster.get(0, master=2, meta_queue=6000)
        sink = witness_of(cluster)
        return [{peer for peer, _ in suspected(sink, str(period))} for period in range(5)]

    expected = [{address(1)}, {address(1)}, set(), {address(2)}, {address(2)}]
    assert periods(datetime(2026, 5, 10, 2, 0, 5)) == periods(datetime(2026, 5, 10, 7, 45, 5)) == expected


def test_a_slow_overwrite_is_not_held_against_a_master_that_may_have_waited_on_others(tmp_path):
    cluster = Cluster(tmp_path, sdk=False, clock=steady_clock(per_second=1))
    cluster.set(0, master=1, meta_process=6000)
    cluster.flush()
    log = cluster.directory(0) / "worker/datasystem_worker.INFO.log"
    created = suspected(witness_of(cluster))

    log.write_text(log.read_text().replace("Create", "Update"))

    assert (created, suspected(witness_of(cluster))) == ({(address(1), "1"): 1}, {})


def test_a_healthy_node_lists_no_peer(tmp_path):
    cluster = Cluster(tmp_path, sdk=False, clock=steady_clock())
    cluster.get(0)

    assert values(witness_of(cluster), catalogue.PEER_CALLS) == {}


def test_of_many_peers_only_those_that_stand_out_are_listed_and_at_most_eight(tmp_path):
    def listed(bad_peers):
        cluster = Cluster(tmp_path / str(len(bad_peers)), nodes=201, sdk=False, clock=steady_clock(per_second=10))
        for peer in range(1, 201):
            for at in range(20 if peer in bad_peers else 4):
                cluster.get(
                    0, master=peer, miss=True, meta_queue=6000 if peer in bad_peers or peer % 5 + at == 0 else 30
                )
        return {peer for _, peer in values(witness_of(cluster), catalogue.PEER_CALLS)}

    assert listed({7}) == {address(7)}
    assert len(many := listed(set(range(1, 13)))) == 8 and many < {address(peer) for peer in range(1, 13)}


class Worker:
    """Feeds a sink as the daemon does, one second at a step."""

    def __init__(self, sink=None):
        self.sink, self.parser, self.second = sink or new_sink(), Parser(), 0

    def write(self, source, body, pod="kvw-0", pid=100):
        stamp = (datetime(2026, 5, 10) + timedelta(seconds=self.second)).isoformat(timespec="microseconds")
        self.sink.observe_events(self.parser.parse(f"{stamp} | I | {source}:1 | {pod} | {pid}:1 |  |  | {body}\n"))
        self.sink.observe_resources(self.parser.resources)
        self.parser.resources = []
        return self

    def beat(self, *gaps_s, **who):
        for gap_s in gaps_s:
            self.wait(gap_s).write("res_metric_collector.cpp", "0/0/0/0 | 1 |", **who)
        return self

    def wait(self, seconds):
        for _ in range(seconds):
            self.second += 1
            self.sink.advance(self.second)
        return self

    def by_pod(self, metric):
        return {pod: value for (_, pod, *period), value in values(self.sink, metric).items() if period in ([], ["all"])}


def test_a_worker_that_ends_misses_heartbeats():
    assert Worker().beat(1, 10, 10).wait(35).by_pod(catalogue.MISSED_HEARTBEATS) == {"kvw-0": 3.5}


def test_a_longer_interval_is_learnt_before_anything_is_missed():
    worker = Worker().beat(1).wait(59)

    assert worker.by_pod(catalogue.MISSED_HEARTBEATS) == {}
    assert worker.beat(1).wait(30).by_pod(catalogue.MISSED_HEARTBEATS) == {"kvw-0": 0.5}


def test_a_late_heartbeat_shows_the_pause_for_one_window():
    worker = Worker().beat(1, 10, 14, 10)

    assert worker.by_pod(catalogue.WORKER_PAUSED) == {"kvw-0": 4}
    assert worker.beat(*[10] * 9).by_pod(catalogue.WORKER_PAUSED) == {"kvw-0": 0}


def test_a_worker_is_stopped_from_its_shutdown_until_it_starts_again():
    worker = Worker().beat(1, 10).write("worker_oc_server.cpp", " Worker process executing a shutdown.")

    assert worker.by_pod(catalogue.WORKER_STOPPED) == {"kvw-0": 1}
    assert worker.write("worker.cpp", " Worker start success").by_pod(catalogue.WORKER_STOPPED) == {"kvw-0": 0}


def test_a_new_worker_takes_the_place_of_a_dead_one():
    worker = Worker().beat(1, 10).wait(60).beat(1, 10, pod="kvw-0-new", pid=200)

    assert worker.by_pod(catalogue.MISSED_HEARTBEATS) == {"kvw-0-new": 0}


def test_a_dead_worker_stays_dead_when_its_daemon_restarts():
    restarted = new_sink()

    restarted.restore(Worker().beat(1, 10).wait(40).sink.save())

    assert Worker(restarted).by_pod(catalogue.MISSED_HEARTBEATS) == {"kvw-0": 4}


def test_a_daemon_that_was_itself_paused_does_not_count_that_as_silence():
    worker = Worker().beat(1, 10)

    worker.sink.advance(worker.second + 600)

    assert worker.by_pod(catalogue.MISSED_HEARTBEATS)["kvw-0"] < 1
