"""Scores the Prometheus rules alone on recorded faults, from worker logs and with default flags.

    python benchmarks/rule_verdicts.py RECORDING...

Time is simulated: logs are flushed as by a quiet worker, scraped every 15 s, and judged by the shipped rules in
promtool. `time_to_alert.py` measures at real speed.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.witnesses import RecordedCluster, fired

WITHIN_S = 150  # a verdict later than this after a fault's end is not about that fault
NOBODY_S_FAULT = ("client", "etcd")  # no worker is to blame for these


def right_names(fault):
    """The verdicts that are right for a fault. Recordings call the worker of node N `ds-worker-N`."""
    if fault["fault"] in NOBODY_S_FAULT:
        return set()
    return {tuple(sorted(f"ds-worker-{fault[key]}" for key in ("node", "other") if key in fault))}


def fits(alert, fault, start_s):
    """Only a worker that ended or hangs is gone. An alert from before a crash says nothing about the crash."""
    if alert.alert == "KvwatchWorkerGone":
        return fault["fault"] in ("crash", "freeze")
    return fault["fault"] != "crash" or alert.first_s >= start_s


def score(root, seed, counts):
    cluster = RecordedCluster(root)
    faults = json.loads((root / "faults.json").read_text()) if (root / "faults.json").exists() else []
    with tempfile.TemporaryDirectory() as home:
        alerts = fired(cluster.scrapes(Path(home), seed), Path(home))
    unexplained = set(alerts)
    for fault in faults:
        start_s, end_s = cluster.second_of(fault["from"]), cluster.second_of(fault["to"])
        right = [each for each in alerts if tuple(sorted(each.named)) in right_names(fault) and each.last_s >= start_s]
        right = [each for each in right if each.first_s <= end_s + WITHIN_S and fits(each, fault, start_s)]
        unexplained -= set(right)
        counts[fault["fault"], "faults"] += 1
        counts[fault["fault"], "named"] += bool(right)
        said = ", ".join(f"{each.alert} ({each.severity}) after {each.first_s - start_s:.0f} s" for each in right)
        print(f"{root.name}: {fault['fault']} on node {fault['node']}: {said or 'nobody is named'}", flush=True)
    for each in sorted(unexplained):
        counts["any", "wrong"] += 1
        print(f"{root.name}: WRONG: {each.alert} names {' and '.join(each.named)} at {each.first_s} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="+", type=Path, metavar="RECORDING")
    parser.add_argument("--flushes", type=int, default=1, help="score each this often, flushing at other moments")
    arguments, counts = parser.parse_args(), Counter()
    for root in arguments.recordings:
        for seed in range(arguments.flushes):
            score(root, seed, counts)
    for kind in sorted({kind for kind, what in counts if what == "faults"}):
        print(f"{kind}: {counts[kind, 'named']} of {counts[kind, 'faults']} named")
    print(f"wrong names: {counts['any', 'wrong']}")


if __name__ == "__main__":
    main()
