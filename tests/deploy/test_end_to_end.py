"""Logs in, notification out: real daemons, joiners, Prometheus and Alertmanager, with the shipped rules and dashboards.

Several small clusters run at once, each as a job. Traffic flows until the notifications have come; then the daemons are
stopped, and the tests ask Prometheus about the last moment at which they ran.
"""

import contextlib
import functools
import itertools
import math
import re
import threading
import time
from collections import Counter
from datetime import datetime, timedelta

import pytest

from support.bus import NatsServer
from support.lines import append
from support.monitoring import DASHBOARDS, ROOT, Alertmanager, Prometheus, load, panels
from support.processes import Daemon, eventually
from support.samples import DATA, access_records, log_files, read, shifted, unpack
from support.synthetic import Cluster

BOTH, WORKER, LEAN, HEALTHY, BAD_PEER, CRASH, DEVICE = (
    f"kvwatch-{name}" for name in ("both", "worker", "lean", "healthy", "bad-peer", "crash", "device")
)
FULL = [BOTH, WORKER]
SIDES = {BOTH: "sdk", WORKER: "worker", LEAN: "worker"}
LOST_IN_LEAN = ["Slow time by suspect", "How often each was seen", "P99 of whole hops"]
LOST_IN_LEAN += ["Who waits on whom", "Worst nodes, as their callers see them"]  # without a joiner
PATIENCE_S = 180
ROUND = 200  # Gets on each node


def one_slow_phase(cluster, at):
    """On node 0, one Get in 20 waits 8 ms in a master's queue. The rest is what the panels need, in small doses."""
    slow = {"meta_queue": 8000} if at % 20 == 0 else {}
    cluster.get(0, miss=at % 10 == 1, status=1002 if at == 2 else 0, fallback=at == 3, **slow)
    if at == 4:
        cluster.set(0)
        cluster.get(1, master=2, holder=0, data_urma=2000)
        cluster.get(2, master=0, holder=1, meta_process=1000)
        cluster.stray_fallback(0)


def healthy(cluster, at):
    """One request in 200 is slow. Only those print timing lines, and each is far above its threshold."""
    slow = {"meta_process": 50_000, "data_process": 50_000, "data_urma": 50_000} if at == ROUND - 1 else {}
    cluster.get(0, **slow)
    cluster.get(1, master=0, holder=0, **slow)


def bad_peer(cluster, at):
    """Node 2 keeps stalling. It is a slow master for both others, who are quick masters for each other."""
    for node, other in ((0, 1), (1, 0)):
        if at % 4 == 0:
            cluster.get(node, master=2, holder=other, meta_queue=30_000, meta_process=9000)
        else:
            cluster.get(node, master=other, holder=2 if at == 1 else other)


def crash(cluster, at):
    """Node 2 has ended, so the other two get no answer from it as a master."""
    for node, other in ((0, 1), (1, 0)) if at % 10 == 0 else ():
        cluster.get(node, master=other, miss=True)
        cluster.unanswered_get(node, master=2)


# By job: its traffic, whether SDK logs are written, and the nodes that run kvwatch.
SCENES = {
    BOTH: (one_slow_phase, True, [0]),
    WORKER: (one_slow_phase, False, [0]),
    LEAN: (one_slow_phase, False, [0]),
    HEALTHY: (healthy, True, [0]),
    BAD_PEER: (bad_peer, False, [0, 1, 2]),
    CRASH: (crash, False, [0, 1, 2]),
}


def heartbeat_interval_s(job, node):
    """The stalling worker is a second late each time. Elsewhere they are quick, so that the crash is soon known."""
    return 0.5 if job != BAD_PEER else 11 if node == 2 else 10


class Traffic(threading.Thread):
    """Writes whole rounds, of about two seconds each, until it is left."""

    def __init__(self, clusters):
        super().__init__()
        self.clusters, self.rounds, self._leaving = clusters, 0, threading.Event()
        self._next_heartbeats = {}  # by job and node

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *failure):
        self._leaving.set()
        self.join()

    def run(self):
        while not self._leaving.is_set():
            for at in range(ROUND):
                for job, cluster in self.clusters.items():
                    if job != CRASH or self.rounds:  # its node 2 lives for the first round
                        SCENES[job][0](cluster, at)
                if at % 20 == 19:
                    self._write_heartbeats()
                    for cluster in self.clusters.values():
                        cluster.flush()
                    self._leaving.wait(0.2)
            self.rounds += 1

    def _write_heartbeats(self):
        """Stamped when they were due. Late stamps on a busy test machine would tell of a paused worker."""
        now = datetime.now()
        for job, cluster in self.clusters.items():
            for node in SCENES[job][2]:
                every = timedelta(seconds=heartbeat_interval_s(job, node))
                due = self._next_heartbeats.get((job, node), now - every)
                while due <= now and ((job, node) != (CRASH, 2) or self.rounds == 0):
                    cluster.resources(node, at=due)
                    due += every
                self._next_heartbeats[job, node] = due


class Run:
    def __init__(self, prometheus, alertmanager):
        self.prometheus, self.alertmanager = prometheus, alertmanager
        self.stopped_s = math.inf  # when the traffic stopped
        self.joiner_back_s = math.inf  # when the stall's joiner, which was killed, had its verdict again
        self.gets = 0  # on node 0 of each job
        self.ended = {}  # by job: the time of a scrape that had counted them all
        self.exemplar, self.exemplar_page = {}, ""

    def has(self, expression):
        return bool(self.prometheus.query(expression))

    def heard(self, job):
        """A job's notifications about the datasystem, until the traffic stopped. After that, its workers are gone."""
        sent = [each for each in self.alertmanager.sent(job) if each["received_s"] < self.stopped_s]
        return [each for each in sent if each["commonLabels"].get("about") == "datasystem"]

    def verdicts(self, job):
        return [each for each in self.heard(job) if "party" in each["commonLabels"]]

    def ask(self, job, expression, **variables):
        """A dashboard's query, as Grafana would fill it in."""
        chosen = {
            "job": job,
            "node": ".+",
            "side": SIDES.get(job, "worker"),
            "op": "get",
            "phase": "meta_queue",
        } | variables
        chosen |= {"__rate_interval": "1h", "__range": "1h"}
        return self.prometheus.query(re.sub(r"\$([a-z_]+)", lambda name: chosen[name[1]], expression), self.ended[job])

    def panel(self, job, dashboard, title, query=0, **variables):
        """Its values by legend."""
        (panel,) = (each for each in panels(DASHBOARDS[f"kvwatch-{dashboard}"]) if each["title"] == title)
        target = panel["targets"][query]
        legend = target["legendFormat"].replace("{{", "{").replace("}}", "}")
        return {legend.format(**labels): value for labels, value in self.ask(job, target["expr"], **variables)}


def wait(condition):
    return eventually(condition, PATIENCE_S, every_s=1)


def start_joiner(home, job, nats, *arguments):
    return Daemon(home / f"{job}-joiner", *nats[job], "--ttl=10s", *arguments, command="join")


def start_daemons(home, clusters, nats, running):
    """By job and instance. The jobs in `nats` run in cluster mode."""
    options = nats | {job: ["--slo=get:p90<5ms"] for job in SIDES}
    options |= {job: [*options[job], "--metrics=lean"] for job in (LEAN, CRASH)}
    jobs = {job: {} for job in SCENES}
    (home / DEVICE).mkdir()
    jobs[DEVICE] = {"node-0": running.enter_context(Daemon(home / "device", home / DEVICE, "--ttl=2s"))}
    for job, (_, _, nodes) in SCENES.items():
        for node in nodes:
            arguments = [clusters[job].directory(node), "--ttl=2s", *options.get(job, [])]
            jobs[job][f"node-{node}"] = running.enter_context(Daemon(home / f"{job}-{node}", *arguments))
    for job in nats:
        jobs[job]["joiner"] = running.enter_context(start_joiner(home, job, nats))
    return jobs


def follow_link(jobs, notification):
    """Fetches `incident_url` as the notification arrives. Its host is a made-up name, so it is looked up in `jobs`."""
    link = re.fullmatch(r"http://(.+):9788(/.*)", notification["commonAnnotations"].get("incident_url", ""))
    try:
        return {"page": jobs[notification["commonLabels"]["job"]][link[1]].get(link[2])} if link else {}
    except OSError as error:
        return {"page": str(error)}


def device_logs():
    """The bundled five minutes of MGetH2D, moved closer together: a daemon holds alerts off while it reads old logs."""
    logs = {path: read(path).splitlines(keepends=True) for path in log_files(DATA / "hetero-synthetic")}
    stamps = {
        line.split(b" | ")[5]: datetime.fromisoformat(line[:26].decode()) for each in logs.values() for line in each
    }
    newest, now = max(stamps.values()), datetime.now()
    shifts_s = {trace: (now - stamp - (newest - stamp) / 30).total_seconds() for trace, stamp in stamps.items()}
    return {
        f"{path.parent.name}/{path.stem}": sorted(shifted(line, shifts_s[line.split(b" | ")[5]]) for line in lines)
        for path, lines in logs.items()
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("end-to-end")
    with contextlib.ExitStack() as servers:
        jobs = {}
        on_arrival = functools.partial(follow_link, jobs)
        alertmanager = servers.enter_context(Alertmanager(home, on_arrival, group_wait="3s", group_interval="1s"))
        with contextlib.ExitStack() as running:
            clusters = {job: Cluster(home / job, sdk=sdk) for job, (_, sdk, _) in SCENES.items()}
            nats = {
                job: ["--nats", running.enter_context(NatsServer(home / f"{job}-nats")).url]
                for job in (BAD_PEER, CRASH)
            }
            jobs |= start_daemons(home, clusters, nats, running)
            # The stall pages at once, or a slow test machine would see its notice turn into a page.
            found = Run(servers.enter_context(Prometheus(home, jobs, alertmanager, page_after_seconds=0)), alertmanager)
            for daemon in (daemon for daemons in jobs.values() for daemon in daemons.values()):
                daemon.wait_until_ready()
            wait(lambda: found.has(f"count(kvwatch_build_info) == {sum(map(len, jobs.values()))}"))

            # The first calls go ahead, so that the op's series exist however busy the machine is.
            logs = device_logs()
            append(home / DEVICE, {name: b"".join(lines[:10]) for name, lines in logs.items()})
            wait(lambda: found.has(f'kvwatch_requests_total{{job="{DEVICE}", op="hetero_mgeth2d"}}'))
            append(home / DEVICE, {name: b"".join(lines[10:]) for name, lines in logs.items()})
            with Traffic(clusters) as traffic:
                wait(lambda: found.verdicts(BAD_PEER))
                joiner = jobs[BAD_PEER]["joiner"]
                joiner.kill()
                its = f'job="{BAD_PEER}", instance="joiner"'
                wait(lambda: found.has(f"max_over_time(up{{{its}}}[6s]) == 0"))
                same_port = f"--listen={joiner.url.removeprefix('http://')}"
                running.enter_context(start_joiner(home, BAD_PEER, nats, same_port))
                wait(lambda: found.has(f"kvwatch_verdict_requests{{{its}}}"))
                found.joiner_back_s = time.time()
                wait(lambda: all(found.heard(job) for job in SIDES) and found.verdicts(CRASH))
                wait(
                    lambda: found.has(f'ALERTS{{job="{DEVICE}", alertname="KvwatchRequestsSlow", alertstate="firing"}}')
                )
                wait(lambda: found.has(f'count_over_time(kvwatch:judged{{job="{HEALTHY}"}}[1h]) > 5'))
                wait(lambda: found.has(f'ALERTS{{job="{BAD_PEER}", alertname="KvwatchIncidentOpen", culprit!=""}}'))
                wait(lambda: time.time() > found.joiner_back_s + 6)  # a second page would have come by then
            found.stopped_s = time.time()
            found.gets = traffic.rounds * ROUND
            for job in SCENES.keys() - {CRASH}:
                node = f'job="{job}", instance="node-0"'
                counted = f'sum(kvwatch_requests_total{{{node}, op="get"}}) == {found.gets}'
                moment = f"timestamp(up{{{node}}}) and on () ({counted})"
                every_target_up = f'min(up{{job="{job}"}}) == 1'
                moment += f" and on () ({every_target_up})"
                ((_, found.ended[job]),) = wait(lambda moment=moment: found.prometheus.query(moment))

            exemplars = found.prometheus.api("v1/query_exemplars", query=f'{{job="{BOTH}"}}')["data"]
            found.exemplar = exemplars[0]["exemplars"][0]["labels"]
            found.exemplar_page = jobs[BOTH]["node-0"].get(f"/trace/{found.exemplar['trace_id']}")
        yield found


@pytest.mark.parametrize("job", SIDES)
def test_one_slow_phase_is_a_notice_with_that_phase_s_alert_and_no_page(run, job):
    alerts = [alert["labels"] for each in run.heard(job) for alert in each["alerts"]]
    symptoms = [each for each in alerts if each["alertname"] != "KvwatchIncidentOpen"]

    assert {(each["alertname"], each["instance"], each["side"], each["op"], each["phase"]) for each in symptoms} == {
        ("KvwatchPhaseSlow", "node-0", SIDES[job], "get", "meta_queue")
    }
    assert {each["receiver"] for each in run.heard(job)} == {"notices"}


def test_slow_copies_to_a_device_fire_the_phase_and_request_alerts(run):
    alerts = run.prometheus.query(f'max_over_time(ALERTS{{job="{DEVICE}", op!="", alertstate="firing"}}[1h])')

    assert {(labels["alertname"], labels["op"], labels.get("phase")) for labels, _ in alerts} == {
        ("KvwatchRequestsSlow", "hetero_mgeth2d", None),
        ("KvwatchPhaseSlow", "hetero_mgeth2d", "entry_process"),
    }


def test_a_healthy_run_fires_nothing_although_all_its_timing_lines_are_slow(run):
    printed = f'kvwatch_served_duration_seconds_bucket{{job="{HEALTHY}", work="master"}}'
    ((_, lowest_s),) = run.ask(HEALTHY, f"histogram_quantile(0.01, {printed})")
    ever = f'max_over_time(ALERTS{{job="{HEALTHY}", about="datasystem"}}[1h])'
    at_the_end = f'ALERTS{{job="{HEALTHY}", alertname!="KvwatchDown"}}'  # a busy test machine can miss a scrape

    assert lowest_s > 0.025
    assert run.prometheus.query(ever, run.stopped_s) == run.prometheus.query(at_the_end, run.stopped_s) == []
    assert run.heard(HEALTHY) == []


@pytest.mark.parametrize(
    ("job", "name", "cause", "proof"),
    [
        (BAD_PEER, "KvwatchNodeAtFault", "stalled", ["kvw-2 stalled and delayed", "kvw-2 did not run for at least"]),
        (CRASH, "KvwatchWorkerGone", "gone", ["kvw-2 went down", "kvw-2 stopped writing its resource.log"]),
    ],
)
def test_a_stall_and_a_crash_are_each_one_page_whose_link_shows_node_cause_and_proof(run, job, name, cause, proof):
    (notification,) = run.verdicts(job)
    (alert,) = notification["alerts"]
    labels, notes = alert["labels"], alert["annotations"]

    assert (notification["receiver"], labels["alertname"], labels["culprit"]) == ("pager", name, "kvw-2")
    assert notes["cause"] == cause
    assert re.search(rf"kvw-2 .* since 20\d\d-.* Cause: {cause} .* delayed [1-9]\d* slow or failed", notes["summary"])
    assert notes["dashboard_url"] == f"http://localhost:3000/d/kvwatch-overview?var-job={job}"
    assert notes["runbook_url"].startswith("http://localhost:3000/d/kvwatch-runbooks")
    assert re.fullmatch(r"http://joiner:9788/incidents/.+", notes["incident_url"])
    assert [sentence for sentence in proof if sentence not in notification["page"]] == []


@pytest.mark.parametrize("job", [BAD_PEER, CRASH])
def test_symptoms_fire_and_none_is_sent_after_the_verdict(run, job):
    """Here they wait seconds and not minutes, so some can come before it."""
    symptoms = f'ALERTS{{job="{job}", about="datasystem", party="", alertstate="firing"}}'

    assert run.prometheus.query(symptoms, run.stopped_s)
    assert run.heard(job)[-1:] == run.verdicts(job)


def test_a_joiner_that_is_killed_in_a_fault_comes_back_with_the_same_incident_and_pages_once(run):
    (notification,) = run.verdicts(BAD_PEER)
    ((labels, _),) = run.prometheus.query(f'kvwatch_verdict_info{{job="{BAD_PEER}"}}', run.stopped_s)

    assert notification["received_s"] < run.joiner_back_s
    assert notification["commonAnnotations"]["incident_url"].endswith(f"/incidents/{labels['key']}")


def test_the_overview_opens_on_the_verdict_and_ranks_the_stalled_node_first(run):
    verdict, waits, _ = panels(DASHBOARDS["kvwatch-overview"])[:3]

    ((labels, stands),) = run.ask(BAD_PEER, verdict["targets"][0]["expr"])
    cells = run.ask(BAD_PEER, waits["targets"][0]["expr"])
    without_a_joiner = run.ask(WORKER, waits["targets"][0]["expr"])

    assert (labels["kind"], labels["culprit"], labels["cause"], stands) == ("node", "kvw-2", "stalled", 1)
    assert {(labels["caller"], labels["peer"]) for labels, _ in cells} == {("kvw-0", "kvw-2"), ("kvw-1", "kvw-2")}
    assert {(labels["caller"], labels["peer"]) for labels, _ in without_a_joiner} == {("node-0", "10.0.0.1:31501")}
    assert run.panel(BAD_PEER, "overview", "Worst nodes, as their callers see them").keys() == {"kvw-2"}


def test_an_open_incident_is_annotated_with_its_culprit(run):
    (annotation,) = (
        each for each in DASHBOARDS["kvwatch-overview"]["annotations"]["list"] if each["name"] == "Incidents"
    )

    marked = run.ask(BAD_PEER, f"max_over_time(({annotation['expr']})[10m:1s])")

    assert {labels.get("culprit") for labels, _ in marked} - {None} == {"kvw-2"}


@pytest.mark.parametrize(
    ("job", "name"), [*itertools.product(SIDES, ["overview", "phases", "health"]), (BAD_PEER, "cluster")]
)
def test_every_query_of_every_panel_returns_data(run, job, name):
    queries = [
        (each["title"], target["expr"]) for each in panels(DASHBOARDS[f"kvwatch-{name}"]) for target in each["targets"]
    ]
    queries = [query for query in queries if query[0] != "Who is at fault"]  # here, nobody is

    empty = [query for query in queries if all(math.isnan(value) for _, value in run.ask(job, query[1]))]

    assert [query for query in empty if job != LEAN or query[0] not in LOST_IN_LEAN] == []
    assert job != LEAN or {title for title, _ in empty} == {title for title, _ in queries} & set(LOST_IN_LEAN)


@pytest.mark.parametrize("job", SIDES)
def test_the_variables_offer_what_has_traffic(run, job):
    offered = {}
    for variable in DASHBOARDS["kvwatch-phases"]["templating"]["list"][1:]:
        listed = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"])
        expression, label = listed.groups() if listed else (variable["query"][len("query_result") :], variable["name"])
        offered[variable["name"]] = {labels[label] for labels, _ in run.ask(job, expression)}

    assert offered["job"] >= SCENES.keys()
    assert (offered["node"], offered["side"]) == ({"node-0"}, {SIDES[job]})
    assert offered["op"] == {"get", "set" if job == BOTH else "publish"}
    assert "meta_queue" in offered["phase"] and "data_urma" not in offered["phase"]
    assert ("client_process" in offered["phase"]) == (job == BOTH)


def test_lean_metrics_give_the_same_counts_and_means_and_a_coarser_p99(run):
    def both(dashboard, title):
        return [run.panel(job, dashboard, title) for job in (LEAN, WORKER)]

    for dashboard, title in (("overview", "Requests"), ("overview", "Errors"), ("overview", "Key hit ratio")):
        lean, full = both(dashboard, title)
        assert lean == pytest.approx(full, rel=0.05)
    lean, full = both("phases", "Mean time by phase")
    assert lean == pytest.approx(full, rel=0.05)
    assert 0.005 < run.panel(LEAN, "overview", "P99")[""] <= 0.01
    assert 0.003 < run.panel(LEAN, "phases", "$phase")["P99"] <= 0.015


@pytest.mark.parametrize("job", FULL)
def test_the_main_panels_show_what_was_written(run, job):
    def overview(title, **more):
        return run.panel(job, "overview", title, **more)

    def phases(title, **more):
        return run.panel(job, "phases", title, **more)

    # A tenth of the Gets miss and so make no pull, which saves 130 us. Only a twentieth are slow, by 7,970 us.
    mean_s = ({"sdk": 400, "worker": 310}[SIDES[job]] - 130 / 10 + 7970 / 20) / 1e6
    p99_s = 0.0075 + 0.0025 * 4 / 5  # the slowest 1 % are a fifth of those in the bucket from 7.5 to 10 ms

    assert overview("Requests") == {"": pytest.approx(run.gets)}
    assert overview("Requests by op")["get"] * 3600 == pytest.approx(run.gets)
    assert overview("Errors") == {"": pytest.approx(1 / ROUND)}
    assert overview("Misses") == {"": pytest.approx(0.1)}
    assert 0.0003 < overview("P50")[""] <= 0.0005
    assert overview("P99") == {"": pytest.approx(p99_s)}
    assert overview("Who suffers most: P99") == {"node-0": pytest.approx(p99_s)}
    assert overview("Where slow time goes")["meta_queue"] * 3600 == pytest.approx(run.gets / 20 * 0.008)
    assert overview("Slow time by suspect").keys() == {"10.0.0.1:31501"}
    assert overview("Key hit ratio") == {"found": pytest.approx(0.9, abs=0.01)}
    assert overview("Budget burn") == {"get:p90<5ms": pytest.approx((1 / 20 + 1 / ROUND) / 0.1)}
    assert overview("Shared memory") == {"kvw-0": 0.25}
    assert overview("Thread pools: waiting")["kvw-0 client"] == 3
    assert sum(phases("Mean time by phase").values()) == pytest.approx(mean_s)
    assert phases("Mean time by phase")["meta_queue"] == pytest.approx(0.008 / 20)
    assert phases("How often each was seen")["meta_queue"] == pytest.approx(1 / 20)
    assert phases("$phase") == {"P99": pytest.approx(p99_s)}
    assert phases("$phase", query=2) == {"threshold": 0.003}
    assert phases("P99 against its threshold")["meta_queue"] == pytest.approx(p99_s / 0.003)


def test_the_served_work_panel_tells_a_healthy_master_from_a_slow_one(run):
    assert run.panel(HEALTHY, "phases", "P99 of master work", side="sdk") == {"node-0": 0}
    assert 0.0075 < run.panel(BAD_PEER, "phases", "P99 of master work")["node-2"] <= 0.01


def test_the_cluster_dashboard_shows_both_callers_waiting_on_the_bad_peer(run):
    (matrix,) = (each for each in panels(DASHBOARDS["kvwatch-cluster"]) if each["type"] == "table")
    pivot = matrix["transformations"][0]["options"]

    cells = run.ask(BAD_PEER, matrix["targets"][0]["expr"])
    by_phase = run.panel(BAD_PEER, "cluster", "Slow time by phase")

    assert {(labels[pivot["rowField"]], labels[pivot["columnField"]]) for labels, _ in cells} == {
        ("kvw-0", "kvw-2"),
        ("kvw-1", "kvw-2"),
    }
    assert run.panel(BAD_PEER, "cluster", "Slow time by culprit").keys() == {"kvw-2"}
    assert by_phase["meta_queue"] / by_phase["meta_process"] == pytest.approx(30 / 9, rel=0.01)
    assert run.panel(BAD_PEER, "cluster", "Partitions") == {"": 1}


def test_an_exemplar_leads_to_its_trace_s_page(run):
    (source,) = load(ROOT / "grafana/provisioning/datasources/kvwatch.yaml")["datasources"]
    (link,) = source["jsonData"]["exemplarTraceIdDestinations"]

    assert link["url"].endswith("/trace/$${__value.raw}")
    assert run.exemplar[link["name"]] in run.exemplar_page


def test_one_daemon_on_all_of_a_troubled_recording_exports_at_most_5000_series(tmp_path):
    logs = unpack("stall", tmp_path / "logs")
    requests = len(access_records(logs))

    def complete():
        scrape = daemon.scrape()
        counted = scrape.total("kvwatch_requests_total", side="sdk") == requests
        return counted and not scrape.total("kvwatch_open_traces") and scrape

    with Daemon(tmp_path, logs, "--from-start", "--ttl=2s") as daemon:
        scrape = eventually(complete, PATIENCE_S, every_s=2)

    assert len(scrape.samples) <= 5000, Counter(sample.name for sample in scrape.samples).most_common(5)
