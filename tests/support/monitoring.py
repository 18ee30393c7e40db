"""The shipped monitoring files, and a real Prometheus and Alertmanager that run them on loopback."""

import json
import os
import re
import subprocess
import threading
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from support.processes import eventually, fetch, free_port

ROOT = Path(__file__).parent.parent.parent
RULES = ROOT / "deploy/prometheus/rules.yaml"
ALERTMANAGER = ROOT / "deploy/alertmanager/alertmanager.yaml"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("grafana/dashboards/*.json"))}
# Programs written in Go spend much of a short run on garbage collection. This trades memory for that time.
_SELDOM_COLLECTING = {"GOGC": "800"}


def load(path):
    return yaml.load(path.read_text(encoding="utf-8"), yaml.CSafeLoader)


def alert_rules():
    return [rule for group in load(RULES)["groups"] for rule in group["rules"] if "alert" in rule]


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] not in ("row", "text")]


def tool(*command, status=0, **options):
    options.setdefault("env", os.environ | _SELDOM_COLLECTING)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


class Server:
    """A child process that is given a free port, and is waited for."""

    listen_flag, ready_route = "--web.listen-address", "/-/ready"

    def __init__(self, home, program, *arguments, variables=None):
        self.address = f"127.0.0.1:{free_port()}"
        self._log = home / f"{program}.log"
        with self._log.open("w") as log:
            command = [program, f"{self.listen_flag}={self.address}", *arguments]
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=home, env=os.environ | (variables or {})
            )
        try:
            eventually(self._ready)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self._process.kill()
        self._process.wait()

    def _ready(self):
        assert self._process.poll() is None, self._log.read_text()
        try:
            return fetch(f"http://{self.address}{self.ready_route}")
        except OSError:
            return False

    def api(self, route, **parameters):
        return json.loads(fetch(f"http://{self.address}/api/{route}?{urllib.parse.urlencode(parameters)}"))


class Victoria(Server):
    """VictoriaMetrics or vmalert."""

    listen_flag, ready_route = "-httpListenAddr", "/health"


def _target(node, daemon):
    labels = {"instance": node} | getattr(daemon, "labels", {})
    return {"targets": [daemon.url.removeprefix("http://")], "labels": labels}


class Prometheus(Server):
    """Runs the shipped rules, with their expressions as they are. If `hurried`, the waits are shortened.

    `jobs` maps a job's name to its daemons by node. `thresholds` are overridden.
    """

    def __init__(self, home, jobs, alertmanager, hurried=True, **thresholds):
        rules = load(RULES)
        overrides = [
            {"record": "kvwatch:threshold:override", "expr": f"vector({value})", "labels": {"name": name}}
            for name, value in thresholds.items()
        ]
        rules["groups"].append({"name": "overrides", "rules": overrides})
        for group in rules["groups"] if hurried else ():
            group["interval"] = "2s"
            for rule in group["rules"]:
                if rule.get("for") in ("2m", "5m") and rule["labels"]["about"] == "datasystem":
                    rule["for"] = "3s"
        scrape_interval = "3s" if hurried else "15s"
        targets = {job: [_target(node, daemon) for node, daemon in daemons.items()] for job, daemons in jobs.items()}
        config = {
            "global": {"scrape_interval": scrape_interval, "scrape_timeout": scrape_interval},
            "rule_files": ["rules.yaml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]},
            "scrape_configs": [{"job_name": job, "static_configs": each} for job, each in targets.items()],
        }
        (home / "rules.yaml").write_text(yaml.safe_dump(rules))
        (home / "prometheus.yaml").write_text(yaml.safe_dump(config))
        options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb", "--enable-feature=exemplar-storage"]
        super().__init__(home, "prometheus", *options, variables=_SELDOM_COLLECTING if hurried else None)

    def query(self, expression, at=""):
        """(labels, value) for each series."""
        result = self.api("v1/query", query=expression, time=at)["data"]["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]


class Alertmanager(Server):
    """Runs the shipped configuration, and keeps what it sends in `notifications`.

    `waits` replace those of every route, such as `group_wait="1s"`. `on_arrival` may add to each notification.
    """

    def __init__(self, home, on_arrival=lambda notification: {}, **waits):
        self.notifications = notifications = []

        class Webhook(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                notifications.append(body | {"received_s": time.time()} | on_arrival(body))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *ignored):
                pass

        self._webhook = ThreadingHTTPServer(("127.0.0.1", 0), Webhook)
        threading.Thread(target=self._webhook.serve_forever, daemon=True).start()
        local = re.sub(r"http://[^/]+", f"http://127.0.0.1:{self._webhook.server_port}", ALERTMANAGER.read_text())
        config = yaml.safe_load(local)
        for route in (config["route"], *config["route"]["routes"]):
            route |= waits
        (home / "alertmanager.yaml").write_text(yaml.safe_dump(config))
        options = ["--config.file=alertmanager.yaml", "--storage.path=silences", "--cluster.listen-address="]
        super().__init__(home, "prometheus-alertmanager", *options)

    def __exit__(self, *failure):
        super().__exit__()
        self._webhook.shutdown()
        self._webhook.server_close()

    def sent(self, job, receiver=None):
        of_job = [each for each in self.notifications if each["groupLabels"].get("job") == job]
        return [each for each in of_job if receiver in (None, each["receiver"])]
