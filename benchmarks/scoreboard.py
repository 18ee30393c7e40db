"""Scores `kvwatch incidents` on recordings whose faults are known.

    python benchmarks/scoreboard.py record OUT --python-0.8.1 PYTHON --python-0.8.0 PYTHON
    python benchmarks/scoreboard.py score OUT/*

A fault is *named* if an incident during it has the paused worker as its culprit. An incident is *wrong* if it
names a node or a link, and no worker that was paused at the time is among its suspects. `score` fails if any
is wrong, or if under 90 % of the faults are named from all the logs with --slow 30ms.
"""

import argparse
import gzip
import json
import re
import subprocess
import sys
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

# The release, and the options of record.py. Tune a change on other recordings than those that score it.
SUITE = {
    "three": ("0.8.1", "--workers 3 --timeout-ms 70 --stall 2:10:10:55 --stall 0:35:10:110"),
    "three-old": ("0.8.0", "--workers 3 --stall 0:10:12:45 --stall 1:37:8:250"),
    "four": ("0.8.1", "--workers 4 --rate 30 --timeout-ms 150 --stall 1:10:12:50 --stall 3:37:8:350"),
    "four-old": ("0.8.0", "--workers 4 --rate 30 --timeout-ms 90 --stall 3:10:10:75 --stall 2:35:8:600"),
    "two": ("0.8.1", "--workers 2 --rate 50 --stall 1:10:10:90 --stall 0:35:12:42"),
    "two-old": ("0.8.0", "--workers 2 --clients 2 --rate 30 --timeout-ms 50 --stall 0:10:10:140 --stall 1:35:10:65"),
    "calm": ("0.8.1", "--workers 4 --rate 30 --timeout-ms 70"),
    "calm-old": ("0.8.0", "--workers 2 --rate 60"),
    "contended": ("0.8.1", "--workers 3 --timeout-ms 70 --contend 15:25"),
}
SUITE_SECONDS = 52
THRESHOLDS = ("30ms", "5ms")
ALL_LOGS, ONE_WORKER = "all logs", "one worker's logs"
COLUMNS = ("faults", "named", "link", "noticed", "missed", "wrong")
TARGET = 0.9
SLACK = timedelta(seconds=2)


def record(out: Path, pythons: dict[str, str], seed: int) -> None:
    for number, (name, (release, options)) in enumerate(SUITE.items()):
        if (out / name / "faults.json").exists():
            continue
        print(f"recording {name}", flush=True)
        common = ["--seconds", str(SUITE_SECONDS), "--seed", str(seed + number)]
        recorder = Path(__file__).with_name("record.py")
        if subprocess.run([pythons[release], recorder, out / name, *common, *options.split()]).returncode:
            sys.exit(f"remove {out / name}, and run this again to go on from there")


def pods_by_address(recording: Path) -> dict[str, str]:
    """From the flags that each worker prints when it starts: one node's logs know its peers only by address."""
    pods = {}
    for log in recording.glob("node-*/worker/*.INFO.*"):
        data = gzip.decompress(log.read_bytes()) if log.suffix == ".gz" else log.read_bytes()
        if found := re.search(rb"--worker_address=([\d.:]+)", data):
            pods[found[1].decode()] = log.parent.parent.name.replace("node", "ds-worker")
    return pods


def incidents_in(logs: Path, slow: str) -> list[dict]:
    command = [sys.executable, "-m", "kvwatch", "incidents", logs, "--slow", slow, "--json"]
    return [
        json.loads(line) for line in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    ]


def during(incident: dict, fault: dict) -> bool:
    start, end, began, ended = map(
        datetime.fromisoformat, (incident["start"], incident["end"], fault["from"], fault["to"])
    )
    return start < ended + SLACK and end > began - SLACK


def judge(incidents: list[dict], faults: list[dict], pods: dict[str, str]) -> tuple[list[str], list[dict]]:
    """What became of each fault, and the incidents that are wrong."""

    def suspects(incident: dict) -> list[str]:
        return [pods.get(suspect, suspect) for suspect in incident["suspects"]]

    def accuses(incident: dict, fault: dict) -> bool:
        return during(incident, fault) and f"ds-worker-{fault['node']}" in suspects(incident)

    def result(fault: dict) -> str:
        accusing = [incident for incident in incidents if accuses(incident, fault)]
        if accusing:
            return "named" if any(incident["culprit"] for incident in accusing) else "link"
        return "noticed" if any(during(incident, fault) for incident in incidents) else "missed"

    wrong = [each for each in incidents if each["suspects"] and not any(accuses(each, fault) for fault in faults)]
    return [result(fault) for fault in faults], wrong


def score(recordings: list[Path]) -> bool:
    totals = {(view, slow): Counter() for view in (ALL_LOGS, ONE_WORKER) for slow in THRESHOLDS}
    for recording in recordings:
        faults, pods = json.loads((recording / "faults.json").read_text()), pods_by_address(recording)
        for (view, slow), total in totals.items():
            for logs in [recording] if view == ALL_LOGS else sorted(recording.glob("node-*/worker")):
                results, wrong = judge(incidents_in(logs, slow), faults, pods)
                total.update(results, faults=len(faults), wrong=len(wrong))
                if view == ALL_LOGS:
                    print(f"{recording.name:16} --slow {slow:4} {' '.join(results) or 'no fault'}", flush=True)
                for incident in wrong:
                    print(f"WRONG in {logs} with --slow {slow}: {incident['summary']}")
    print(f"\n{'':18}{'--slow':>7}", *(f"{column:>7}" for column in COLUMNS))
    for (view, slow), total in totals.items():
        print(f"{view:18}{slow:>7}", *(f"{total[column]:7}" for column in COLUMNS))
    headline = totals[ALL_LOGS, THRESHOLDS[0]]
    return headline["named"] >= TARGET * headline["faults"] and not any(total["wrong"] for total in totals.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record", help="record the suite: about 15 minutes")
    recording.add_argument("out", type=Path)
    recording.add_argument("--seed", type=int, default=0)
    for release in sorted({release for release, _ in SUITE.values()}):
        recording.add_argument(f"--python-{release}", dest=release, required=True, metavar="PYTHON")
    commands.add_parser("score").add_argument("recordings", type=Path, nargs="+")
    options = parser.parse_args()
    if options.command == "record":
        record(options.out, vars(options), options.seed)
        return
    for path in options.recordings:
        if not (path / "faults.json").is_file():
            parser.error(f"{path} is not a finished recording: it has no faults.json")
    sys.exit(not score(options.recordings))


if __name__ == "__main__":
    main()
