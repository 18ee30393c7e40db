"""Gives a real Prometheus, with the shipped rules, the testimony of many simulated nodes.

    python benchmarks/many_nodes.py 64 250 1000

First all nodes are healthy. Then one is slow for 5 % of the calls to it. The script prints who was named, the number of
series, and the time that the verdict rules take. `tests/support/simulated_nodes.py` says what is simulated.

Only the series that verdicts use are served, unless `--page FILE` gives a saved scrape of one real daemon.
Each node then serves its other series too, with values that do not change.
That shows the cost of `--metrics full` and `lean`.
"""

import argparse
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from kvwatch.metrics.exposition import render
from support.monitoring import Alertmanager, Prometheus
from support.processes import Scrape, fetch
from support.simulated_nodes import SimulatedNodes
from support.synthetic import pod

JOB = "kvwatch"
FAULTY = 7
# The simulation gives these, and a node that is catching up would not be judged.
_SIMULATED = "testimony worker_info worker_missed worker_stopped worker_paused build_info catching_up"
SIMULATED = [f"kvwatch_{name}".encode() for name in _SIMULATED.split()]
WINDOW_SHOWN_S = 30  # time for two scrapes and some evaluations


def _without(starts, page):
    return b"".join(line for line in page.splitlines(keepends=True) if not line.startswith((b"#", *starts)))


class Nodes(ThreadingHTTPServer):
    """Serves the page of every node, at `/metrics?node=NAME`."""

    request_queue_size = 1024

    def __init__(self, rest):
        super().__init__(("127.0.0.1", 0), Page)
        self.rest = rest
        self.pages = {}

    def show(self, window):
        self.pages = {
            node: _without([b"process_"], render(readings, "text/plain")[0]) for node, readings in window.items()
        }


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(self.server.pages[self.path.rpartition("=")[2]] + self.server.rest)

    def log_message(self, *ignored):
        pass


def named(prometheus, seconds):
    alerts = f'max_over_time(ALERTS{{alertname=~"Kvwatch(NodeAtFault|LinkAtFault|WorkerGone)"}}[{seconds}s])'
    return sorted({labels.get("culprit", labels["party"]) for labels, _ in prometheus.query(alerts)})


def measure(count, calm_windows, calls_per_s, rest):
    cluster = SimulatedNodes(count, calls_per_s)
    with tempfile.TemporaryDirectory() as home, Nodes(rest) as server, Alertmanager(Path(home)) as alertmanager:
        server.show(cluster.window())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        targets = {node: SimpleNamespace(url=url, labels={"__param_node": node}) for node in server.pages}
        with Prometheus(Path(home), {JOB: targets}, alertmanager, hurried=False) as prometheus:
            began_s = time.monotonic()
            for _ in range(calm_windows):
                server.show(cluster.window())
                time.sleep(WINDOW_SHOWN_S)
            calm = named(prometheus, 3600)
            calm_series = prometheus.query('count({__name__=~"kvwatch_testimony_.*"})')[0][1]
            for _ in range(2):
                server.show(cluster.window(FAULTY))
                time.sleep(WINDOW_SHOWN_S)
            series = prometheus.query('count({__name__=~"kvwatch_testimony_.*"})')[0][1]
            groups = prometheus.api("v1/rules")["data"]["groups"]
            took_ms = {group["name"]: round(group["evaluationTime"] * 1000) for group in groups}
            slowest = sorted((rule["evaluationTime"], rule["name"]) for group in groups for rule in group["rules"])[-3:]
            own = Scrape(fetch(f"http://{prometheus.address}/metrics"))
            broken = [rule["name"] for group in groups for rule in group["rules"] if rule["health"] == "err"]
            print(
                f"{count} nodes: named while calm: {calm or 'nobody'}; "
                f"with {pod(FAULTY)} slow: {named(prometheus, 3600)}; "
                f"testimony series {calm_series:.0f} calm and {series:.0f} in the fault; "
                f"all series {own.total('prometheus_tsdb_head_series'):.0f}; "
                f"memory {own.total('process_resident_memory_bytes') / 2**20:.0f} MiB; "
                f"CPU {own.total('process_cpu_seconds_total') / (time.monotonic() - began_s):.0%} of a core; "
                f"rule groups in ms {took_ms}; slowest {[(name, round(each * 1000)) for each, name in slowest]}; "
                f"failed rules: {broken or 'none'}",
                flush=True,
            )
        server.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("counts", nargs="+", type=int, metavar="NODES")
    parser.add_argument("--calm-windows", type=int, default=4)
    parser.add_argument("--calls-per-second", type=int, default=6000, help="of each node")
    parser.add_argument("--page", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    rest = _without(SIMULATED, arguments.page.read_bytes()) if arguments.page else b""
    for count in arguments.counts:
        measure(count, arguments.calm_windows, arguments.calls_per_second, rest)


if __name__ == "__main__":
    main()
