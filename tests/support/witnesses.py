"""Asks the shipped rules for their verdict on recorded or simulated nodes, without waiting for real time to pass.

Each node's worker logs go through the daemon's own reader and sink, on a clock that moves a second at a step.
`promtool` then runs the rules over the scrapes.
"""

import random
import re
from collections import defaultdict
from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import NamedTuple

import yaml

from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.serve.sinks.node_witness import WitnessSink
from support.driver import Driver
from support.monitoring import RULES, load, tool
from support.samples import log_files, read

SCRAPE_S = 15
STEP_S = 5  # of the series that promtool is given
_RECORD_START = re.compile(rb"^(?=\d{4}-\d\d-\d\dT[\d:.]{15} \| )", re.MULTILINE)
# A quiet worker writes its logs out this often, in seconds.
_FLUSH_S = {"access.log": 30, "datasystem_worker.INFO.log": 10, "resource.log": 1}


class Fired(NamedTuple):
    """An alert, and the first and last second at which it fired. `named` are pods: one, or the two ends of a link."""

    first_s: int
    last_s: int
    alert: str
    severity: str
    named: tuple[str, ...]


def _stamp(record):
    return datetime.fromisoformat(record[:26].decode())


class RecordedCluster:
    """The worker logs under `root/node-N/worker`. Second 0 is that of their first record."""

    def __init__(self, root):
        self.logs = {node.name: defaultdict(list) for node in sorted(root.glob("node-*"))}
        for node, logs in self.logs.items():
            for path in log_files(root / node / "worker"):
                name = re.sub(r"\.\d{14}(_\d+)?|\.gz$", "", path.name)
                if name in _FLUSH_S:
                    logs[name] += _RECORD_START.split(read(path))[1:]
        ends = [_stamp(each[at]) for logs in self.logs.values() for each in logs.values() if each for at in (0, -1)]
        self.start, self.end = min(ends), max(ends)

    def second_of(self, stamp):
        return (datetime.fromisoformat(stamp) - self.start).total_seconds()

    def due_records(self, node, tail_s, seed=0):
        """By second and file, the records that reach the disk then. `seed` picks the moment of the flushes.

        A worker that lived to the end of the recording goes on writing resource.log for `tail_s`.
        """
        due, flush_at_s = defaultdict(lambda: defaultdict(list)), random.Random(f"{node} {seed}").randrange(30)
        last_s = (
            int(max((_stamp(each[-1]) - self.start).total_seconds() for each in self.logs[node].values() if each)) + 1
        )
        ended = (self.end - self.start).total_seconds() - last_s > 12
        for name, records in self.logs[node].items():
            if name == "resource.log" and records and not ended:
                later = [_stamp(records[-1]) + timedelta(seconds=each) for each in range(10, tail_s + 20, 10)]
                records = records + [
                    each.isoformat(timespec="microseconds").encode() + records[-1][26:] for each in later
                ]
            for record in records:
                second = int((_stamp(record) - self.start).total_seconds()) + 1
                flushed_s = second + (flush_at_s - second) % _FLUSH_S[name]
                due[min(flushed_s, last_s) if ended else flushed_s][name].append(record)
        return due

    def scrapes(self, home, seed=0, tail_s=150):
        """The readings of each node's daemon with default flags, by node and second."""
        seconds = int((self.end - self.start).total_seconds()) + tail_s
        return {
            node: _follow(self.due_records(node, tail_s, seed), home / node, seconds, turn * STEP_S % SCRAPE_S)
            for turn, node in enumerate(self.logs)
        }


def _follow(due, directory, seconds, first_scrape_s):
    directory.mkdir(parents=True)
    for name in _FLUSH_S:
        (directory / name).touch()
    driver = Driver(directory)
    pods = driver.diagnoser.directory
    sink = WitnessSink(SimpleNamespace(directory=pods, settings=SimpleNamespace(slow=SlowLimits())))
    driver.reader.on_read = sink.observe_events
    scrapes = {}
    for second in range(seconds):
        for name, records in due.get(second, {}).items():
            with (directory / name).open("ab") as file:
                file.writelines(records)
        closed = Diagnosis()
        closed.requests, driver.requests = driver.poll(1).requests, []
        sink.observe_traces([], [closed])
        sink.observe_resources(driver.reader.take_resources())
        sink.advance(driver.now_s)
        if second % SCRAPE_S == first_scrape_s:
            readings = scrapes[second] = Readings()
            sink.add_readings(readings)
            readings.add(catalogue.BUILD_INFO, 1, "0", "python")
            for address, pod in pods.pods.items():
                readings.add(catalogue.WORKER_INFO, 1, address, pod)
    driver.tailer.close()
    return scrapes


def _input_series(job, scrapes, seconds):
    for node, by_second in scrapes.items():
        values = defaultdict(dict)
        for second, readings in by_second.items():
            for metric, by_labels in readings.values.items():
                for labels, value in by_labels.items():
                    pairs = [("job", job), ("instance", node), *zip(metric.labels, labels, strict=True)]
                    values[metric.name + "{" + ",".join(f'{key}="{text}"' for key, text in pairs) + "}"][second] = value
        for series, known in values.items():
            steps = (
                f"{known[second]:f}" if second in known else "stale" if second in by_second else "_"
                for second in range(0, seconds + 1, STEP_S)
            )
            yield {"series": series, "values": " ".join(steps)}


def evaluate(jobs, home, expression):
    """Runs the verdict rules over the scrapes of each job, and gives (labels, value) of the expression at their end.

    promtool can only compare a result with an expected one. So it is told to expect none, and its complaint is read.
    """
    seconds = max(max(by_second) for scrapes in jobs.values() for by_second in scrapes.values())
    thresholds, _, verdicts = load(RULES)["groups"]
    thresholds["rules"] = [rule for rule in thresholds["rules"] if not {"op", "profile"} & {*rule.get("labels", ())}]
    groups = [thresholds, verdicts]
    query = {"expr": f'{expression} or label_replace(vector(0), "end", "1", "", "")', "eval_time": f"{seconds}s"}
    test = {
        "interval": f"{STEP_S}s",
        "input_series": [each for job, scrapes in jobs.items() for each in _input_series(job, scrapes, seconds)],
        "promql_expr_test": [query],
    }
    suite = {
        "rule_files": ["rules.yaml"],
        "evaluation_interval": groups[-1]["interval"],
        "group_eval_order": [group["name"] for group in groups],
        "tests": [test],
    }
    for name, content in (("rules.yaml", {"groups": groups}), ("tests.yaml", suite)):
        (home / name).write_text(yaml.dump(content, Dumper=yaml.CSafeDumper))
    output = tool("promtool", "test", "rules", home / "tests.yaml", status=1)
    assert '{end="1"}' in output, output
    samples = re.findall(r"\{(.*?)\} ([^ ,\n]+)", output.partition(" got:")[2])
    found = [(dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value)) for labels, value in samples]
    return [(labels, value) for labels, value in found if "end" not in labels]


def fired_by_job(jobs, home):
    """Several clusters at once, which is far quicker than one after the other. They must last equally long."""
    times = 'timestamp(ALERTS{alertstate="firing"})[20m:10s]'
    edges = (f'label_replace({edge}_over_time({times}), "edge", "{edge}", "", "")' for edge in ("min", "max"))
    seconds = {job: defaultdict(list) for job in jobs}
    for labels, second in evaluate(jobs, home, " or ".join(edges)):
        named = tuple(labels[name] for name in ("culprit", "end_a", "end_b") if name in labels)
        seconds[labels["job"]][labels["alertname"], labels["severity"], named].append(int(second))
    return {
        job: sorted(Fired(min(times), max(times), *alert) for alert, times in by_alert.items())
        for job, by_alert in seconds.items()
    }


def fired(scrapes, home):
    return fired_by_job({"kvwatch": scrapes}, home)["kvwatch"]
