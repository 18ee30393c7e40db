"""Writes the worker logs of a recording out again at real speed, as quiet workers would."""

import json
import random
import re
import sys
import time
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.samples import log_files, read, shifted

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
    """Writes a recording out again, with the timestamps of the present or with its own."""

    def __init__(self, root, home):
        self._cluster = RecordedCluster(root)
        self.start = self._cluster.start
        self.directories = {node: home / node for node in self._cluster.logs}
        faults = json.loads((root / "faults.json").read_text()) if (root / "faults.json").exists() else []
        self.faults = {
            f"{each['fault']} on node {each['node']}": self._cluster.second_of(each["from"]) for each in faults
        }
        self._due = {node: self._cluster.due_records(node) for node in self.directories}

    def write(self, began_s, as_present=True):
        shift_s = (datetime.fromtimestamp(began_s) - self._cluster.start).total_seconds() * as_present
        for second in range(int((self._cluster.end - self._cluster.start).total_seconds()) + TAIL_S):
            time.sleep(max(0, began_s + second - time.time()))
            for node, due in self._due.items():
                for name, records in due.get(second, {}).items():
                    with (self.directories[node] / name).open("ab") as file:
                        file.write(shifted(b"".join(records), shift_s))
