"""Makes the load, runs kvwatch and mtail on it side by side, checks the counts, and prints the ratios."""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from load import expected_requests, multiply
from measure import KVWATCH, Daemon, run

LOADS = {"steady": 30, "stall": 20}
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


def daemon(logs, home, expected):
    with Daemon(home, logs, "--from-start", "--slow", "30ms") as running:
        running.wait_for_requests(expected)
        if any(value for _, value in running.samples("kvwatch_dropped_total")):
            raise SystemExit(f"detail was dropped: {running.samples('kvwatch_dropped_total')}")
        return running.stop()


def report(logs, scratch):
    return run([*KVWATCH, "report", logs, "-o", scratch / "report.html"])


def show(name, costs, against=None, field="cpu_s"):
    cpu_s, wall_s, peak_mib = (statistics.median(column) for column in zip(*costs, strict=True))
    line = f"  {name:16}{cpu_s:7.2f} s CPU {wall_s:7.2f} s wall {peak_mib:5.0f} MiB"
    if against:
        ratios = sorted(getattr(a, field) / getattr(b, field) for a, b in zip(costs, against, strict=True))
        line += f"   {statistics.median(ratios):.3f} of its {field[:-2]} time ({ratios[0]:.3f} to {ratios[-1]:.3f})"
    print(line, flush=True)


def compare(recording, copies, rounds, scratch):
    logs = scratch / "logs"
    expected = make_load(recording, logs, copies)
    size_mb = sum(path.stat().st_size for path in logs.rglob("*.log")) / 1e6
    print(f"{recording} x {copies}: {expected.total():,} requests, {size_mb:.0f} MB", flush=True)
    results = [(mtail(logs), daemon(logs, scratch / str(n), expected), report(logs, scratch)) for n in range(rounds)]
    baseline, daemons, reports = zip(*results, strict=True)
    show("mtail", baseline)
    show("kvwatch run", daemons, baseline)
    show("kvwatch report", reports, baseline, "wall_s")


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
    arguments = parser.parse_args()
    print(f"kvwatch --help: {statistics.median(run([*KVWATCH, '--help']).wall_s for _ in range(9)):.2f} s")
    for recording, copies in LOADS.items():
        with tempfile.TemporaryDirectory() as scratch:
            compare(recording, copies, arguments.rounds, Path(scratch))
    if arguments.scale:
        with tempfile.TemporaryDirectory() as scratch:
            scale(Path(scratch))


if __name__ == "__main__":
    main()
