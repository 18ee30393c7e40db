"""Makes the loads, runs kvwatch and mtail on them side by side, checks the counts, and prints the ratios."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from load import make_load
from measure import KVWATCH, Daemon, ratio, run, show

# The copies of each recording. `batches` has calls of 16 keys, and `rotation` is mostly one retry storm.
# Release 0.9.2 was recorded on a slow build, which logs much; `+quiet` leaves out the lines of all but its slowest 1 %.
LOADS = {"steady": 30, "stall": 20, "batches": 30, "rotation": 30, "0.9.2/urma": 50, "0.9.2/urma+quiet": 100}
SLOW = {"run-30ms": "30ms", "run-5ms": "5ms"}  # the values of --slow; the second is the default for single calls
PROGRAMS = ["mtail", *SLOW, "report"]
# A backlog with many slow requests is over the recorder's write rate, and a storm is over the lines of one trace.
EXPECTED_DROPS = defaultdict(lambda: {"recorder_rate"}, rotation={"recorder_rate", "trace_events"})
SCRAPE_INTERVAL_S = 5
PATTERN = Path(__file__).parent / "one_pattern.mtail"


def mtail(logs):
    files = ",".join(map(str, sorted(logs.rglob("*.log"))))
    return run(["mtail", "-one_shot", "-progs", PATTERN, "-logs", files, "-address", "127.0.0.1", "-port", "0"])


def daemon(load, slow, build):
    """Returns the cost after start-up, and the CPU seconds of start-up."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Daemon(Path(scratch) / "home", load.logs, "--from-start", "--slow", slow, build=build) as running,
    ):
        running.wait_for_requests(load.requests, every_s=SCRAPE_INTERVAL_S)
        dropped = running.counts("kvwatch_dropped_total", "reason")
        if dropped.keys() - EXPECTED_DROPS[load.recording]:
            raise SystemExit(f"detail was dropped from {load.recording}: {dropped}")
        whole = running.stop()
    return whole._replace(cpu_s=whole.cpu_s - running.start_up_cpu_s), running.start_up_cpu_s


def report(logs, build=None):
    return run([*KVWATCH, "report", logs, "-o", logs.with_suffix(".html")], build)


def measure(loads, programs, rounds, builds):
    """The costs by (recording, program, build). A round takes all loads in turn, so that they meet the same noise."""
    costs, start_ups_s = defaultdict(list), defaultdict(list)
    for load in loads * rounds:
        if "mtail" in programs:
            costs[load.recording, "mtail", None].append(mtail(load.logs))
        for build in builds:
            for name in (each for each in SLOW if each in programs):
                cost, start_up_s = daemon(load, SLOW[name], build)
                costs[load.recording, name, build].append(cost)
                start_ups_s[build].append(start_up_s)
            if "report" in programs:
                costs[load.recording, "report", build].append(report(load.logs, build))
    for build, each_s in start_ups_s.items():
        print(f"start-up of run, left out below: {median(each_s):.2f} s CPU for {build or 'this build'}")
    return dict(costs)


def compare(loads, programs, rounds, other_build):
    costs = measure(loads, programs, rounds, [None, other_build] if other_build else [None])
    stall = next((load for load in loads if load.recording == "stall"), None)
    for load in loads:
        print(load)
        for name in programs:
            own = costs[load.recording, name, None]
            peers = {"mtail": costs.get((load.recording, "mtail", None))}
            peers["the other build"] = costs.get((load.recording, name, other_build))
            show(name, own, {peer: theirs for peer, theirs in peers.items() if theirs and theirs is not own})
            if name == "report" and peers["mtail"]:
                print(f"    {ratio(own, peers['mtail'], 'wall_s')} of the wall time of mtail")
            if stall and load is not stall:
                for_each_byte = ratio(own, costs["stall", name, None], scale=stall.size_bytes / load.size_bytes)
                print(f"    {for_each_byte} of its CPU time for each byte of stall")


def scale(scratch):
    loads = [make_load("steady", scratch / f"times-{times}", times * LOADS["steady"]) for times in (1, 10)]
    once, tenfold = zip(*[[report(load.logs) for load in loads] for _ in range(3)], strict=True)
    print("kvwatch report on steady, and on ten times as much (memory is the largest process's):")
    show("once", once)
    show("ten times", tenfold)
    print(f"    {ratio(tenfold, once, 'wall_s')} of the wall time of once")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", action="append", choices=LOADS, help="use this load; repeatable; default: all")
    parser.add_argument("--only", action="append", choices=PROGRAMS, help="run this program; repeatable; default: all")
    parser.add_argument("--rounds", type=int, default=5, help="medians are printed")
    parser.add_argument("--copies", type=int, help="of each recording; default: enough for about 250 MB")
    parser.add_argument("--scale", action="store_true", help="also run the report on 2.7 GB")
    parser.add_argument("--against", metavar="DIR", help="also run the build in DIR, such as an earlier release")
    arguments = parser.parse_args()
    programs = [name for name in PROGRAMS if name in (arguments.only or PROGRAMS)]
    recordings = [name for name in LOADS if name in (arguments.load or LOADS)]
    print(f"kvwatch --help: {median(run([*KVWATCH, '--help']).wall_s for _ in range(9)):.2f} s", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        loads = [make_load(name, Path(scratch) / name, arguments.copies or LOADS[name]) for name in recordings]
        compare(loads, programs, arguments.rounds, arguments.against)
    if arguments.scale:
        with tempfile.TemporaryDirectory() as scratch:
            scale(Path(scratch))


if __name__ == "__main__":
    main()
