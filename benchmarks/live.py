"""What the daemon costs while it follows logs: at full load, idle, under floods, and in a soak. Counts are checked."""

import argparse
import gzip
import html
import os
import random
import re
import sys
import tempfile
import time
from bisect import bisect_right
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from threading import Thread
from urllib.error import HTTPError

from emitter import Emitter
from load import expected_requests, multiply
from measure import Daemon

# The side whose requests are counted, and --slow.
CASES = {"both-sides": ("sdk", "30ms"), "worker-alone": ("worker", "30ms"), "all-slow": ("sdk", "0us")}

_SCRAPE_EVERY_S = 3
_VISIT_EVERY_S = 15
_PAGES = ["/", "/?lang=zh", "/incidents", "/search?q=ds-worker-0", "/snapshots/"]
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
    return daemon.counts("kvwatch_dropped_total", "reason")


def load(scratch, seconds, arguments):
    for name in arguments.case or CASES:
        side, slow = CASES[name]
        print(f"{name}:", flush=True)
        options = ["--slow", slow, "--snapshot-interval", "20s", *arguments.option]
        for _ in follow(scratch / name, arguments.rate or 4000, seconds, side, *options):
            pass


class Receiver(BaseHTTPRequestHandler):
    """Takes whatever --otlp sends."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def receiving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def visit(daemon, second):
    """Asks what `kvwatch watch` asks, and now and then what a person opens. Returns the kinds of route asked."""
    routes = ["/watch.json"]
    if second % _VISIT_EVERY_S == _VISIT_EVERY_S - 1:
        routes += _PAGES
        for page in _PAGES:
            links = re.findall(r'href="[./]*((trace|incidents)/[^"#]+)', daemon.get(page))
            for kind, link in {kind: link for link, kind in links}.items():
                routes.append(f"/{kind}/...")
                try:
                    daemon.get(f"/{html.unescape(link)}")
                except HTTPError as error:
                    if error.code != 404:  # a request may be listed, but not kept
                        raise
                    routes[-1] += " (not found)"
    daemon.get("/watch.json")
    return routes


def soak(scratch, seconds, arguments):
    """With objectives, an OTLP receiver, a `watch` screen and a reader of pages."""
    print(f"soak of {seconds} s:", flush=True)
    readings, visits = [], []
    with receiving() as url, ThreadPoolExecutor(1) as visitor:
        options = ["--slo", "get:p99<5ms", "--slo", "set:p99.9<20ms", "--otlp", url, *arguments.option]
        following = follow(scratch, arguments.rate or 2000, seconds, "sdk", *options, rotate_bytes=50 << 20)
        for second, daemon in enumerate(following):
            readings.append((daemon.memory_mib(), daemon.descriptors()))
            visits.append(visitor.submit(visit, daemon, second))
            if second == seconds - 1:  # the daemon ends with the loop
                routes = Counter(route for each in visits for route in each.result())
                exported = daemon.counts("kvwatch_otlp_requests_total", "result")
    print(f"  fetched {dict(routes)}\n  requests for OTLP {exported}")
    for quarter in range(4):
        memory_mib, descriptors = zip(*readings[quarter * seconds // 4 : (quarter + 1) * seconds // 4], strict=True)
        print(f"  quarter {quarter + 1}: at most {max(memory_mib):.0f} MiB and {max(descriptors)} descriptors")
    if "sent" not in exported:
        sys.exit("nothing reached the OTLP receiver")


def idle(scratch, seconds, arguments):
    (scratch / "logs").mkdir()
    for pid in range(1000):
        path = scratch / "logs" / f"ds_client_{pid}.INFO.log"
        path.write_bytes(_LINE % (b"", b"%d" % pid))
        os.utime(path, (0, 0))
    with Daemon(scratch / "home", scratch / "logs", *arguments.option) as daemon:
        time.sleep(5)
        before_s = daemon.cpu_s()
        time.sleep(seconds)
        print(f"idle with 1,000 old files: {(daemon.cpu_s() - before_s) / seconds:.2%} of a core")


def floods(scratch, seconds, arguments):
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
        with Daemon(scratch / budget, logs, "--from-start", "--max-memory", budget, *arguments.option) as daemon:
            daemon.wait_for_requests(expected)
            print(f"floods within {budget}: counts exact, dropped {dropped(daemon)}, {daemon.stop().peak_mib:.0f} MiB")


def main():
    parts = {part.__name__: part for part in (load, idle, floods, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seconds", type=int, help="default: 60, and 1200 for the soak")
    parser.add_argument("--rate", type=int, help="requests a second; default: 4000 for load, and 2000 for the soak")
    parser.add_argument("--case", action="append", choices=CASES, help="of load; repeatable; default: all")
    parser.add_argument("--option", action="append", default=[], help="for the daemon, as in --option=--lang=zh")
    arguments = parser.parse_args()
    seconds = arguments.seconds or (1200 if arguments.part == "soak" else 60)
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](Path(scratch), seconds, arguments)


if __name__ == "__main__":
    main()
