"""Gives a real Prometheus, with the shipped rules, the metrics of many simulated nodes.

    python benchmarks/many_nodes.py 64 250 1000
    python benchmarks/many_nodes.py 1000 --metrics lean

First all nodes are healthy. Then one is slow for 5 % of the calls to it. The script prints who was named, the number of
series, Prometheus's memory and CPU, and the time of each rule group. `tests/support/simulated_nodes.py` says what is
simulated.

By default, only the series that verdicts use are served. With `--metrics`, a real daemon first reads one worker's logs
from the bundled recording `stall`. Every node then serves that daemon's other series too. One node in 50 goes on with
the slow and failed requests of that recording, and the others with quick requests only. `--page FILE` does the same
with a saved scrape of your own.
"""

import argparse
import re
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from kvwatch.metrics.exposition import render
from support.monitoring import Alertmanager, Prometheus
from support.processes import Daemon, Scrape, eventually, fetch
from support.samples import access_records, unpack
from support.simulated_nodes import SimulatedNodes
from support.synthetic import pod

JOB = "kvwatch"
FAULTY = 7
FAULTY_WINDOWS = 2
# The simulation gives these, and a node that is catching up would not be judged.
_SIMULATED = "testimony worker_info worker_missed worker_stopped worker_paused build_info catching_up"
SIMULATED = tuple(f"kvwatch_{name}" for name in _SIMULATED.split())
WINDOW_SHOWN_S = 30  # time for two scrapes and some evaluations
WINDOW_SHOWN_WITH_RATES_S = 90  # the run must outlast the five minutes of a rate
TROUBLED_EVERY = 50
GROWTH_S = 300  # in this time, a troubled node's counters grow by their values in the saved scrape
QUICK_PER_S = 1000
LOOK_S = 5
_COUNTER = re.compile(r"\w+_(total|bucket|sum|count)\b")
_COUNTS_QUICK = re.compile(r'\w+_(bucket|count)\b|kvwatch_requests_total.*outcome="ok"')


def real_page(metrics):
    """A daemon's scrape, when it has counted every request of one worker."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        logs = unpack("stall", home / "logs", "node-0/worker/*")
        with Daemon(home, logs, "--from-start", "--ttl=2s", f"--metrics={metrics}") as daemon:
            daemon.wait_for("kvwatch_requests_total", len(access_records(logs, "worker")))
            eventually(lambda: not daemon.scrape().total("kvwatch_open_traces"))
            return daemon.get("/metrics")


def samples_of(page, without):
    return [line.rsplit(" ", 1) for line in page.splitlines() if line and not line.startswith(("#", *without))]


def as_page(samples):
    return "".join(f"{series} {value}\n" for series, value in samples).encode()


def simulate(count, calm_windows, calls_per_s):
    """For each window, the pages by node. They are made beforehand, so that this takes no CPU from Prometheus."""
    cluster = SimulatedNodes(count, calls_per_s)
    return [
        {
            node: as_page(samples_of(render(readings, "text/plain")[0].decode(), ["process_"]))
            for node, readings in cluster.window(faulty).items()
        }
        for faulty in [None] * calm_windows + [FAULTY] * FAULTY_WINDOWS
    ]


def aged(samples, seconds, troubled):
    """The saved scrape, after that much more traffic."""
    for series, value in samples:
        if series == "kvwatch_last_record_timestamp_seconds":
            yield series, time.time()
        elif troubled:
            yield series, float(value) * (1 + seconds / GROWTH_S) if _COUNTER.match(series) else value
        else:
            yield series, float(value) + round(seconds * QUICK_PER_S) if _COUNTS_QUICK.match(series) else value


class Nodes(ThreadingHTTPServer):
    """Serves the page of every node, at `/metrics?node=NAME`. `rest` are the samples that all nodes have."""

    request_queue_size = 1024

    def __init__(self, pages, rest):
        super().__init__(("127.0.0.1", 0), Page)
        self.pages, self._rest = pages, rest
        self._troubled = set(list(pages)[::TROUBLED_EVERY])
        self.age(0)

    def age(self, seconds):
        self._rest_pages = {troubled: as_page(aged(self._rest, seconds, troubled)) for troubled in (False, True)}

    def page_of(self, node):
        return self.pages[node] + self._rest_pages[node in self._troubled]

    def handle_error(self, *ignored):
        """An overloaded Prometheus hangs up. The report counts such scrapes."""


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(self.server.page_of(self.path.rpartition("=")[2]))

    def log_message(self, *ignored):
        pass


class Costs:
    """What Prometheus reports about itself during a run."""

    def __init__(self, prometheus):
        self._prometheus, self._began_s = prometheus, time.monotonic()
        self._took_s = defaultdict(dict)  # by group, and by the start of the evaluation
        self.memory_mib = 0  # the highest

    def look(self):
        self._own = Scrape(fetch(f"http://{self._prometheus.address}/metrics"))
        self.seconds = time.monotonic() - self._began_s
        self.memory_mib = max(self.memory_mib, self._own.total("process_resident_memory_bytes") / 2**20)
        for sample in self._own.select("prometheus_rule_group_last_duration_seconds"):
            start = self._own.total("prometheus_rule_group_last_evaluation_timestamp_seconds", **sample.labels)
            if sample.value:
                self._took_s[sample.labels["rule_group"]][start] = sample.value

    def lines(self):
        own = self._own
        yield f"series in Prometheus: {own.total('prometheus_tsdb_head_series'):,.0f}"
        yield f"highest memory: {self.memory_mib:,.0f} MiB"
        yield f"CPU: {own.total('process_cpu_seconds_total') / self.seconds:.0%} of a core over {self.seconds:.0f} s"
        for group, by_start in sorted(self._took_s.items()):
            took_s = list(by_start.values())
            skipped = own.total("prometheus_rule_group_iterations_missed_total", rule_group=group)
            yield (
                f"group {group.rpartition(';')[2]}, by the clock: median {statistics.median(took_s):.2f} s, "
                f"longest {max(took_s):.2f} s, last {took_s[-1]:.2f} s; {len(took_s)} seen, {skipped:.0f} skipped"
            )


def named(prometheus):
    alerts = 'max_over_time(ALERTS{alertname=~"Kvwatch(NodeAtFault|LinkAtFault|WorkerGone)"}[1h])'
    return sorted({labels.get("culprit", labels["party"]) for labels, _ in prometheus.query(alerts)}) or "nobody"


def total(prometheus, expression):
    return sum(value for _, value in prometheus.query(expression))


def findings(prometheus):
    rules = [rule for group in prometheus.api("v1/rules")["data"]["groups"] for rule in group["rules"]]
    slowest = sorted(rules, key=lambda rule: -rule["evaluationTime"])[:5]
    testimony = total(prometheus, 'count({__name__=~"kvwatch_testimony_.*"})')
    yield f"named with {pod(FAULTY)} slow: {named(prometheus)}"
    yield f"series of testimony at the end: {testimony:,.0f}"
    yield f"alerts at the end, pending or firing: {total(prometheus, 'count(ALERTS)'):,.0f}"
    yield f"failed scrapes: {total(prometheus, 'sum(count_over_time(up[1h]) - sum_over_time(up[1h]))'):,.0f}"
    yield f"failed rules: {[rule['name'] for rule in rules if rule['health'] == 'err'] or 'none'}"
    yield "slowest rules: " + ", ".join(f"{rule['name']} {rule['evaluationTime']:.2f} s" for rule in slowest)


def measure(windows, rest, max_memory_mib):
    """Yields the lines of the report."""
    shown_s = WINDOW_SHOWN_WITH_RATES_S if rest else WINDOW_SHOWN_S
    with (
        tempfile.TemporaryDirectory() as home,
        Nodes(windows[0], rest) as server,
        Alertmanager(Path(home)) as alertmanager,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        targets = {node: SimpleNamespace(url=url, labels={"__param_node": node}) for node in server.pages}
        try:
            with Prometheus(Path(home), {JOB: targets}, alertmanager, hurried=False) as prometheus:
                costs = Costs(prometheus)
                costs.look()
                for at, server.pages in enumerate(windows):
                    while costs.seconds < (at + 1) * shown_s:
                        time.sleep(LOOK_S)
                        costs.look()
                        server.age(costs.seconds)
                        if costs.memory_mib > max_memory_mib:
                            yield "stopped early, because Prometheus passed --max-memory"
                            yield from costs.lines()
                            return
                    if at + 1 == len(windows) - FAULTY_WINDOWS:
                        yield f"named while all are healthy: {named(prometheus)}"
                yield from costs.lines()
                yield from findings(prometheus)
        except TimeoutError:
            yield "stopped early, because Prometheus did not answer in time"
            yield from costs.lines()
        finally:
            server.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("counts", nargs="+", type=int, metavar="NODES")
    parser.add_argument("--calm-windows", type=int, default=2)
    parser.add_argument("--calls-per-second", type=int, default=6000, help="of each node")
    parser.add_argument("--max-memory", type=int, default=12_000, metavar="MIB", help="stop if Prometheus takes more")
    other_series = parser.add_mutually_exclusive_group()
    other_series.add_argument("--metrics", choices=("full", "lean"))
    other_series.add_argument("--page", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    page = real_page(arguments.metrics) if arguments.metrics else arguments.page.read_text() if arguments.page else ""
    rest = samples_of(page, SIMULATED)
    for count in arguments.counts:
        print(f"{count:,} nodes, each with its testimony and {len(rest):,} other series", flush=True)
        windows = simulate(count, arguments.calm_windows, arguments.calls_per_second)
        for line in measure(windows, rest, arguments.max_memory):
            print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
