"""Scores `kvwatch incidents` on recordings whose faults are known, by kind of fault.

    python benchmarks/scoreboard.py record OUT --python-0.8.1 PYTHON --python-0.8.0 PYTHON
    python benchmarks/scoreboard.py score --live OUT/*

A recording's faults.json lists its faults. Each is scored only if it *hurt*: while it lasted, a request took a
second, or at least five failed or took over 20, 50 or 100 ms, at three times the rate of the calm time. It is *named*
if an incident during it has exactly its victims as suspects, and has the right *cause* if that incident says so. It
counts as *link* if an incident names a link that ends at the victim. Any other incident with a suspect is *wrong*.

`--live` also replays the workers' logs of all recordings side by side, at real speed, through an agent for each node
and a joiner. It prints how long after a fault's start the joiner first exported a verdict on its victims.

`score` fails if any incident is wrong. It also fails if, from all logs, from the workers' logs together or live, under
90 % of the faults are named, or under 80 % have the right cause.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from faults import Fault, calls_in, faults_of, kvwatch, pods_by_address
from replay import Replay
from support.bus import NatsServer
from support.processes import Daemon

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
CAUSES = {
    "stall": "stalled", "freeze": "stalled", "starve": "stalled", "client": "stalled", "crash": "gone",
    "loss": "network", "link": "network", "narrow": "network", "etcd": None,
    "urma-slow": None, "urma-fail": "network",
    "restart": "stopped", "bounce": "gone", "memory": "memory", "noisy": None, "surge": None,
}  # fmt: skip
ALL_LOGS, WORKERS, ONE_WORKER, LIVE = "all logs", "workers together", "each worker alone", "live"
COLUMNS = ("faults", "hurt", "named", "cause", "link", "noticed", "missed", "wrong")
NAMED_TARGET, CAUSE_TARGET = 0.9, 0.8
HURT_FROM_S = (0.02, 0.05, 0.1)
START_UP = timedelta(seconds=15)


def is_during(fault: Fault, incident: dict) -> bool:
    return fault.overlaps(datetime.fromisoformat(incident["start"]), datetime.fromisoformat(incident["end"]))


def explains(fault: Fault, incident: dict) -> bool:
    return is_during(fault, incident) and bool(fault.victims) and fault.victims <= set(incident["suspects"])


def record(out: Path, pythons: dict[str, str], seed: int) -> None:
    for number, (name, (release, options)) in enumerate(SUITE.items()):
        if (out / name / "faults.json").exists():
            continue
        print(f"recording {name}", flush=True)
        common = ["--seconds", str(SUITE_SECONDS), "--seed", str(seed + number)]
        recorder = Path(__file__).with_name("record.py")
        if subprocess.run([pythons[release], recorder, out / name, *common, *options.split()]).returncode:
            sys.exit(f"remove {out / name}, and run this again to go on from there")


def hurtful(recording: Path, faults: list[Fault]) -> list[bool]:
    """For each fault, whether it hurt. This goes by the SDKs' access records alone. No failure counts as calm."""
    calls = calls_in(recording, "node-*/sdk/*access*")
    requests = [(call.start, call.end, float("inf") if call.failed else call.took_s) for call in calls]
    warm = min(start for start, _, _ in requests) + START_UP
    calm = [
        took_s
        for start, end, took_s in requests
        if start > warm and took_s != float("inf") and not any(each.overlaps(start, end) for each in faults)
    ]

    def hurt(fault: Fault) -> bool:
        during = [(end - start, took_s) for start, end, took_s in requests if start < fault.end and end > fault.start]
        return any(took >= timedelta(seconds=1) for took, _ in during) or any(
            sum(took_s >= limit_s for _, took_s in during)
            >= max(5, 3 * len(during) * sum(took_s >= limit_s for took_s in calm) / max(1, len(calm)))
            for limit_s in HURT_FROM_S
        )

    return [hurt(fault) for fault in faults]


def results_of(fault: Fault, incidents: list[dict]) -> list[str]:
    """The columns that the fault counts in."""
    explained = [incident for incident in incidents if explains(fault, incident)]
    named = [incident for incident in explained if set(incident["suspects"]) == fault.victims]
    if named:
        largest = max(named, key=lambda incident: incident["suspected_requests"])
        return ["named", "cause"] if largest["cause"] == CAUSES[fault.kind] else ["named"]
    if explained:
        return ["link"]
    return ["noticed"] if any(is_during(fault, each) for each in incidents) else ["missed"]


def replayed(recording: Path, home: Path, options: list[str]) -> Path:
    """Returns the joiner's state directory."""
    logs, faults, seen_s = Replay(recording, home / "logs"), faults_of(recording), {}
    pods = pods_by_address(recording)
    with ExitStack() as running:
        nats = ["--nats", running.enter_context(NatsServer(home / "nats")).url, *options]
        joiner = running.enter_context(Daemon(home / "joiner", *nats, command="join")).wait_until_ready()
        for node, directory in logs.directories.items():
            directory.mkdir(parents=True)
            running.enter_context(Daemon(home / node, directory, *nats, "--node-name", node)).wait_until_ready()
        began_s = time.time()
        writing = running.enter_context(ThreadPoolExecutor(1)).submit(logs.write, began_s, as_present=False)
        while not writing.done():
            now = logs.start + timedelta(seconds=time.time() - began_s)
            for verdict in joiner.scrape().select("kvwatch_verdict_info"):
                named = {pods.get(party, party) for party in verdict.labels["party"].split()}
                since = datetime.fromisoformat(verdict.labels["since"])
                for fault in [
                    each for each in faults if each.victims == named and each.overlaps(since, since + START_UP)
                ]:
                    seen_s.setdefault(fault, (now - fault.start).total_seconds())
            time.sleep(2)
        joiner.stop()
    for fault, after_s in seen_s.items():
        print(f"{recording.name:20} {fault.kind:7} verdict after {after_s:.0f} s", flush=True)
    return joiner.state_dir


def score_recording(recording: Path, views: list[str], options: list[str], totals: dict, state: Path | None) -> None:
    faults = faults_of(recording)
    hurt, pods, workers = (
        hurtful(recording, faults),
        pods_by_address(recording),
        sorted(recording.glob("node-*/worker")),
    )
    paths = {ALL_LOGS: [[recording]], WORKERS: [workers], ONE_WORKER: [[each] for each in workers]}
    paths[LIVE] = [["--state-dir", state]]
    for view, logs in [(each, logs) for each in views for logs in paths[each]]:
        incidents = kvwatch("incidents", *logs, *options)
        for incident in incidents:
            incident["suspects"] = [pods.get(suspect, suspect) for suspect in incident["suspects"]]
        for fault, did_hurt in zip(faults, hurt, strict=True):
            results = ["hurt", *results_of(fault, incidents)] if did_hurt else []
            totals[view][fault.kind].update(["faults", *results])
            if view != ONE_WORKER:
                print(f"{recording.name:20} {fault.kind:7} {view:17} {' '.join(results) or 'harmless'}", flush=True)
        for incident in incidents:
            if incident["suspects"] and not any(explains(fault, incident) for fault in faults):
                kind = next((fault.kind for fault in faults if is_during(fault, incident)), "none")
                totals[view][kind]["wrong"] += 1
                print(f"WRONG in {' '.join(map(str, logs))}: {incident['summary']}")


def score(recordings: list[Path], views: list[str], options: list[str]) -> bool:
    totals = {view: {kind: Counter() for kind in (*CAUSES, "none")} for view in views}
    with TemporaryDirectory() as home, ThreadPoolExecutor(len(recordings)) as pool:
        live = recordings * (LIVE in views)
        states = dict(
            zip(live, pool.map(lambda each: replayed(each, Path(home, each.name), options), live), strict=True)
        )
        for recording in recordings:
            score_recording(recording, views, options, totals, states.get(recording))
    passed = True
    for view, by_kind in totals.items():
        total = sum(by_kind.values(), Counter())
        print(f"\n{view:17}", *(f"{column:>7}" for column in COLUMNS))
        for kind, counts in (by_kind | {"all": total}).items():
            print(f"{kind:17}", *(f"{counts[column]:7}" for column in COLUMNS))
        on_target = total["named"] >= NAMED_TARGET * total["hurt"] and total["cause"] >= CAUSE_TARGET * total["hurt"]
        passed = passed and not total["wrong"] and (on_target or view == ONE_WORKER)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record", help="record the suite: about 15 minutes")
    recording.add_argument("out", type=Path)
    recording.add_argument("--seed", type=int, default=0)
    for release in sorted({release for release, _ in SUITE.values()}):
        recording.add_argument(f"--python-{release}", dest=release, required=True, metavar="PYTHON")
    scoring = commands.add_parser("score")
    scoring.add_argument("recordings", type=Path, nargs="+")
    scoring.add_argument("--slow", help="give kvwatch this in place of its default")
    scoring.add_argument("--each-worker", action="store_true", help="also score each worker's logs alone")
    scoring.add_argument("--live", action="store_true", help="also score agents and a joiner")
    options = parser.parse_args()
    if options.command == "record":
        record(options.out, vars(options), options.seed)
        return
    for path in options.recordings:
        if not (path / "faults.json").is_file():
            parser.error(f"{path} is not a finished recording: it has no faults.json")
    views = [ALL_LOGS, WORKERS] + [ONE_WORKER] * options.each_worker + [LIVE] * options.live
    sys.exit(not score(options.recordings, views, ["--slow", options.slow] if options.slow else []))


if __name__ == "__main__":
    main()
