"""Makes the load, runs kvwatch and mtail on it side by side, checks the counts, and prints the ratios."""

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from load import expected_requests, multiply
from measure import KVWATCH, Daemon, run

LOADS = {"steady": 30, "stall": 20}
SLOW = {"run --slow 30ms": "30ms", "run --slow 5ms": "5ms"}  # the second is the default
SCRAPE_INTERVAL_S = 5
PROGRAM = Path(__file__).parent / "one_pattern.mtail"


def make_load(recording, target, copies):
    """In another process, so that this one stays small: its children inherit its peak memory."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(multiply, recording, target, copies).result()
        os.sync()  # or writing it out would be part of what is measured
        return pool.submit(expected_requests, target).result()


def mtail(logs):
    files = ",".join(map(str, sorted(logs.rglob("*.log"))))
    return run(["mtail", "-one_shot", "-progs", PROGRAM, "-logs", files, "-address", "127.0.0.1", "-port", "0"])


def daemon(logs, expected, slow, build):
    """Returns the cost after start-up, and the CPU seconds of start-up."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Daemon(Path(scratch) / "home", logs, "--from-start", "--slow", slow, build=build) as running,
    ):
        running.wait_for_requests(expected, every_s=SCRAPE_INTERVAL_S)
        # A backlog with a quarter of its requests slow is over the recorder's write rate.
        dropped = [each for each in running.samples("kvwatch_dropped_total") if each[1]]
        if any(labels["reason"] != "recorder_rate" for labels, _ in dropped):
            raise SystemExit(f"detail was dropped: {dropped}")
        whole = running.stop()
    return whole._replace(cpu_s=whole.cpu_s - running.start_up_cpu_s), running.start_up_cpu_s


def report(logs, scratch, build=None):
    return run([*KVWATCH, "report", logs, "-o", scratch / "report.html"], build)


def show(name, costs, against=None, field="cpu_s"):
    cpu_s, wall_s, peak_mib = (statistics.median(column) for column in zip(*costs, strict=True))
    line = f"  {name:16}{cpu_s:7.2f} s CPU {wall_s:7.2f} s wall {peak_mib:5.0f} MiB"
    if against:
        ratios = sorted(getattr(a, field) / getattr(b, field) for a, b in zip(costs, against, strict=True))
        line += f"   {statistics.median(ratios):.3f} of its {field[:-2]} time ({ratios[0]:.3f} to {ratios[-1]:.3f})"
    print(line, flush=True)


def compare(recording, copies, rounds, scratch, other_build):
    logs = scratch / "logs"
    expected = make_load(recording, logs, copies)
    size_mb = sum(path.stat().st_size for path in logs.rglob("*.log")) / 1e6
    print(f"{recording} x {copies}: {expected.total():,} requests, {size_mb:.0f} MB", flush=True)
    costs, start_ups_s = defaultdict(list), defaultdict(list)
    builds = [None, other_build] if other_build else [None]
    for _ in range(rounds):
        costs["mtail"].append(mtail(logs))
        for name, slow in SLOW.items():
            for build in builds:
                cost, start_up_s = daemon(logs, expected, slow, build)
                costs[name, build].append(cost)
                start_ups_s[build].append(start_up_s)
        for build in builds:
            costs["report", build].append(report(logs, scratch, build))
    show("mtail", costs["mtail"])
    print(f"  start-up of run {statistics.median(start_ups_s[None]):.2f} s CPU, which the next lines leave out")
    for name in SLOW:
        show(name, costs[name, None], costs["mtail"])
    show("report", costs["report", None], costs["mtail"], "wall_s")
    if other_build:
        print(f"  against {other_build}, whose start-up takes {statistics.median(start_ups_s[other_build]):.2f} s CPU:")
        for name in [*SLOW, "report"]:
            show(name, costs[name, None], costs[name, other_build])


def scale(scratch):
    loads = {scratch / "once": LOADS["steady"], scratch / "tenfold": 10 * LOADS["steady"]}
    for logs, copies in loads.items():
        make_load("steady", logs, copies)
    once, tenfold = zip(*[[report(logs, scratch) for logs in loads] for _ in range(3)], strict=True)
    print("kvwatch report on steady, and on ten times as much (memory is the largest process's):")
    show("once", once)
    show("ten times", tenfold, once, "wall_s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="medians are printed")
    parser.add_argument("--scale", action="store_true", help="also run the report on 2.7 GB")
    parser.add_argument("--against", metavar="DIR", help="also run the build in DIR, such as an earlier release")
    arguments = parser.parse_args()
    print(f"kvwatch --help: {statistics.median(run([*KVWATCH, '--help']).wall_s for _ in range(9)):.2f} s")
    for recording, copies in LOADS.items():
        with tempfile.TemporaryDirectory() as scratch:
            compare(recording, copies, arguments.rounds, Path(scratch), arguments.against)
    if arguments.scale:
        with tempfile.TemporaryDirectory() as scratch:
            scale(Path(scratch))


if __name__ == "__main__":
    main()
