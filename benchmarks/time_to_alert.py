"""Measures, at real speed, how long a fault takes to become an alert that names it.

    python benchmarks/time_to_alert.py RECORDING    its worker logs, written out as by quiet workers
    python benchmarks/time_to_alert.py --busy       three synthetic nodes with 500 Gets a second each

It runs an agent for each node and one joiner, with default flags. Prometheus and Alertmanager have the shipped files.
"""

import argparse
import contextlib
import json
import random
import re
import sys
import tempfile
import time
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.bus import NatsServer
from support.monitoring import Alertmanager, Prometheus
from support.processes import Daemon
from support.samples import log_files, read, shifted
from support.synthetic import Cluster

JOB = "kvwatch"
TAIL_S = 100
_RECORD_START = re.compile(rb"^(?=\d{4}-\d\d-\d\dT[\d:.]{15} \| )", re.MULTILINE)
# A quiet worker writes its logs out this often, in seconds.
_FLUSH_S = {"access.log": 30, "datasystem_worker.INFO.log": 10, "resource.log": 1}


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

    def due_records(self, node):
        """By second and file, the records that reach the disk then.

        A worker that lived to the end of the recording goes on writing resource.log for `TAIL_S`.
        """
        due, flush_at_s = defaultdict(lambda: defaultdict(list)), random.Random(node).randrange(30)
        last_s = (
            int(max((_stamp(each[-1]) - self.start).total_seconds() for each in self.logs[node].values() if each)) + 1
        )
        ended = (self.end - self.start).total_seconds() - last_s > 12
        for name, records in self.logs[node].items():
            if name == "resource.log" and records and not ended:
                later = [_stamp(records[-1]) + timedelta(seconds=each) for each in range(10, TAIL_S + 20, 10)]
                records = records + [
                    each.isoformat(timespec="microseconds").encode() + records[-1][26:] for each in later
                ]
            for record in records:
                second = int((_stamp(record) - self.start).total_seconds()) + 1
                flushed_s = second + (flush_at_s - second) % _FLUSH_S[name]
                due[min(flushed_s, last_s) if ended else flushed_s][name].append(record)
        return due


class Replay:
    """Writes a recording out again, with the timestamps of the present."""

    def __init__(self, root, home):
        self._cluster = RecordedCluster(root)
        self.directories = {node: home / node for node in self._cluster.logs}
        faults = json.loads((root / "faults.json").read_text()) if (root / "faults.json").exists() else []
        self.faults = {
            f"{each['fault']} on node {each['node']}": self._cluster.second_of(each["from"]) for each in faults
        }
        self._due = {node: self._cluster.due_records(node) for node in self.directories}

    def write(self, began_s):
        shift_s = (datetime.fromtimestamp(began_s) - self._cluster.start).total_seconds()
        for second in range(int((self._cluster.end - self._cluster.start).total_seconds()) + TAIL_S):
            time.sleep(max(0, began_s + second - time.time()))
            for node, due in self._due.items():
                for name, records in due.get(second, {}).items():
                    with (self.directories[node] / name).open("ab") as file:
                        file.write(shifted(b"".join(records), shift_s))


class Busy:
    """From second 100 on, one call in ten to node 2 waits 30 ms. Such a busy worker writes its logs out at once."""

    def __init__(self, home):
        self._cluster = Cluster(home, sdk=False)
        self.directories = {f"node-{node}": self._cluster.directory(node) for node in range(3)}
        self.faults = {"stall on node 2": 100}

    def write(self, began_s):
        for tick in range(160 * 5):
            time.sleep(max(0, began_s + tick / 5 - time.time()))
            for node in range(3):
                for at in range(100):
                    master, holder = ((node + 1) % 3, (node + 2) % 3)[:: 1 if at % 2 else -1]
                    stalled = tick >= 100 * 5 and master == 2 and at % 10 < 2
                    self._cluster.get(node, master, holder, **({"meta_queue": 30_000} if stalled else {}))
                if tick % 50 == 0:
                    self._cluster.resources(node)
            self._cluster.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("recording", nargs="?", type=Path)
    source.add_argument("--busy", action="store_true")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as running:
        home = Path(running.enter_context(tempfile.TemporaryDirectory()))
        logs = Busy(home / "logs") if arguments.busy else Replay(arguments.recording, home / "logs")
        nats = ["--nats", running.enter_context(NatsServer(home / "nats")).url]
        daemons = {"joiner": running.enter_context(Daemon(home / "joiner", *nats, command="join")).wait_until_ready()}
        for node, directory in logs.directories.items():
            directory.mkdir(parents=True, exist_ok=True)
            daemons[node] = running.enter_context(Daemon(home / node, directory, *nats, "--node-name", node))
            daemons[node].wait_until_ready()
        alertmanager = running.enter_context(Alertmanager(home))
        running.enter_context(Prometheus(home, {JOB: daemons}, alertmanager, hurried=False))
        began_s = time.time()
        logs.write(began_s)
    for fault, second in logs.faults.items():
        print(f"{second:4.0f} s  {fault} begins")
    for notification in alertmanager.sent(JOB):
        for alert in notification["alerts"]:
            fired_s = datetime.fromisoformat(alert["startsAt"]).timestamp() - began_s
            about = (
                alert["labels"].get("culprit") or alert["labels"].get("party") or alert["labels"].get("instance", "")
            )
            about += f" ({cause})" if (cause := alert["annotations"].get("cause")) else ""
            print(
                f"{fired_s:4.0f} s  {alert['labels']['alertname']} {about} fires; {notification['receiver']} hears "
                f'"{alert["status"]}" at {notification["received_s"] - began_s:.0f} s'
            )
    print(f"pages: {len(alertmanager.sent(JOB, 'pager'))}")


if __name__ == "__main__":
    main()
