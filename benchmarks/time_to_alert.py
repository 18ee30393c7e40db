"""Measures, at real speed, how long a fault takes to become an alert that names it.

    python benchmarks/time_to_alert.py RECORDING    its worker logs, written out as by quiet workers
    python benchmarks/time_to_alert.py --busy       three synthetic nodes with 500 Gets a second each

It runs an agent for each node and one joiner, with default flags. Prometheus and Alertmanager have the shipped files.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from replay import Replay
from support.bus import NatsServer
from support.monitoring import Alertmanager, Prometheus
from support.processes import Daemon
from support.synthetic import Cluster

JOB = "kvwatch"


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
