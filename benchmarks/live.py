"""What the daemon costs while it follows logs: at full load, idle, under floods, and in a soak. Counts are checked."""

import argparse
import gzip
import os
import random
import tempfile
import time
from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from emitter import Emitter
from load import expected_requests, multiply
from measure import Daemon

_SCRAPE_EVERY_S = 3
_LINE = b"2026-12-25T06:07:00.000000 | I | a.cpp:1 | ds-worker-0 | 1:1 | %s |  |  %s\n"


def follow(scratch, per_s, seconds, side, *options, rotate_bytes=100 << 20):
    """Yields the daemon once a second, and prints the totals at the end."""
    emitter = Emitter(scratch / "logs", per_s, side == "sdk", rotate_bytes)
    times_s, written, delays_s, scrapes_s = [], [], [0], []

    def scrape():
        began_s = time.monotonic()
        text = daemon.get("/metrics")
        scrapes_s.append(time.monotonic() - began_s)
        counted = sum(count for key, count in daemon.requests(text).items() if key[0] == side)
        uncounted = bisect_right(written, counted)  # the first moment at which more than that was on disk
        if uncounted < len(times_s):
            delays_s.append(time.monotonic() - times_s[uncounted] + 1)

    with Daemon(scratch / "home", scratch / "logs", *options) as daemon, ThreadPoolExecutor(1) as scraper:
        began_s, cpu_before_s, scrapes = time.monotonic(), daemon.cpu_s(), []
        for second, _ in enumerate(emitter.run(seconds)):
            times_s.append(time.monotonic())
            written.append(emitter.on_disk(side).total())
            if second % _SCRAPE_EVERY_S == 0:
                scrapes.append(scraper.submit(scrape))
            yield daemon
        wall_s, cpu_s = time.monotonic() - began_s, daemon.cpu_s() - cpu_before_s
        for each in scrapes:
            each.result()
        daemon.wait_for_requests(emitter.on_disk(side))
        print(
            f"  {written[-1] / wall_s:,.0f} requests/s, counts exact: {cpu_s / wall_s:.1%} of a core, "
            f"{daemon.memory_mib('VmHWM'):.0f} MiB at most, counted within {max(delays_s):.0f} s, "
            f"scrapes {median(scrapes_s) * 1000:.0f} ms and at most {max(scrapes_s) * 1000:.0f}, "
            f"dropped {dropped(daemon)}",
            flush=True,
        )


def dropped(daemon):
    return {labels["reason"]: int(value) for labels, value in daemon.samples("kvwatch_dropped_total") if value}


def load(scratch, seconds):
    cases = [("both sides", "sdk", "30ms"), ("worker alone", "worker", "30ms"), ("every request slow", "sdk", "0us")]
    for name, side, slow in cases:
        print(f"{name}:", flush=True)
        for _ in follow(scratch / name, 4000, seconds or 60, side, "--slow", slow, "--snapshot-interval", "20s"):
            pass


def soak(scratch, seconds):
    seconds = seconds or 1200
    print(f"soak of {seconds} s:", flush=True)
    following = follow(scratch, 2000, seconds, "sdk", rotate_bytes=50 << 20)
    readings = [(daemon.memory_mib(), daemon.descriptors()) for daemon in following]
    for quarter in range(4):
        memory_mib, descriptors = zip(*readings[quarter * seconds // 4 : (quarter + 1) * seconds // 4], strict=True)
        print(f"  quarter {quarter + 1}: at most {max(memory_mib):.0f} MiB and {max(descriptors)} descriptors")


def idle(scratch, seconds):
    (scratch / "logs").mkdir()
    for pid in range(1000):
        path = scratch / "logs" / f"ds_client_{pid}.INFO.log"
        path.write_bytes(_LINE % (b"", b"%d" % pid))
        os.utime(path, (0, 0))
    with Daemon(scratch / "home", scratch / "logs") as daemon:
        time.sleep(5)
        before_s = daemon.cpu_s()
        time.sleep(seconds or 60)
        print(f"idle with 1,000 old files: {(daemon.cpu_s() - before_s) / (seconds or 60):.2%} of a core")


def floods(scratch, seconds):
    logs = multiply("steady", scratch / "logs", 1)
    expected = expected_requests(logs)
    info = logs / "node-0/worker/datasystem_worker.INFO.log"
    real = info.read_bytes()
    middle = real.index(b"\n2026", len(real) // 2) + 1
    with info.open("wb") as file:
        file.write(real[:middle])
        file.writelines([b"x" * 1_000_000] * 200 + [b"\n", bytes(50_000_000)])
        file.writelines(_LINE % (b"storm", b"[RPC Retry]: again") for _ in range(200_000))
        file.writelines(_LINE % (b"orphan-%029d" % n, b"lost") for n in range(1_000_000))
        file.write(random.Random(0).randbytes(5_000_000) + b"\n" + real[middle:])
    with gzip.open(logs / "bomb.INFO.log.gz", "wb") as bomb:
        bomb.writelines([_LINE % (b"bomb", b"first")] + [b"a" * 1_000_000] * 1000)
    for budget in ("400MiB", "128MiB"):
        with Daemon(scratch / budget, logs, "--from-start", "--max-memory", budget) as daemon:
            daemon.wait_for_requests(expected)
            print(f"floods within {budget}: counts exact, dropped {dropped(daemon)}, {daemon.stop().peak_mib:.0f} MiB")


def main():
    parts = {part.__name__: part for part in (load, idle, floods, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seconds", type=int, help="default: 60, and 1200 for the soak")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](Path(scratch), arguments.seconds)


if __name__ == "__main__":
    main()
