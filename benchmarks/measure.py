"""Runs programs, and reads what they cost from the kernel."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

KVWATCH = [sys.executable, "-P", "-m", "kvwatch"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mib: float


def reap(process, began_s):
    """CPU time includes the process's children."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{process.args[:5]} ended with status {process.returncode}")
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - began_s, usage.ru_maxrss / 1024)


def environment(build):
    """`build` is a directory with another build of kvwatch, or None for the usual one."""
    return os.environ | ({"PYTHONPATH": build} if build else {})


def run(command, build=None, output=subprocess.DEVNULL):
    began_s = time.monotonic()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment(build))
        try:
            return reap(process, began_s)
        except SystemExit as failure:
            errors.seek(0)
            sys.exit(f"{errors.read()}{failure}")


def in_another_process(function, *arguments):
    """For work that takes memory. This process must stay small, because its children inherit its peak."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def ratio(costs, others, field="cpu_s", scale=1):
    """The median and the range of the ratios, taken round by round."""
    ratios = [scale * getattr(own, field) / getattr(other, field) for own, other in zip(costs, others, strict=True)]
    return f"{median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"


def show(name, costs, beside=None):
    """Prints the medians of one program's rounds. `beside` has the rounds of other programs, by name."""
    cpu_s, wall_s, peak_mib = map(median, zip(*costs, strict=True))
    print(f"  {name:16}{cpu_s:7.2f} s CPU {wall_s:7.2f} s wall {peak_mib:5.0f} MiB")
    for peer, others in (beside or {}).items():
        print(f"    {ratio(costs, others)} of the CPU time of {peer}")


class Daemon:
    """`kvwatch run` on a free loopback port, with its state and its own log in `home`."""

    def __init__(self, home, *arguments, build=None):
        home.mkdir(parents=True)
        self.log = home / "log.jsonl"
        self._began_s = time.monotonic()
        command = [*KVWATCH, "run", "--listen", "127.0.0.1:0", "--state-dir", home / "state", *arguments]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(list(map(str, command)), stderr=log, env=environment(build))
        while '"ready"' not in self.log.read_text():
            if self.process.poll() is not None:
                sys.exit(self.log.read_text())
            time.sleep(0.005)
        self.start_up_cpu_s = self.cpu_s()
        self.url = next(json.loads(line)["url"] for line in self.log.read_text().splitlines() if '"listening"' in line)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        if self.process.returncode is None:
            self.process.kill()

    def get(self, route):
        with _DIRECT.open(self.url + route, timeout=60) as response:
            return response.read().decode()

    def samples(self, name, text=None):
        found = re.findall(rf"^{name}(?:\{{(.*)\}})? (\S+)$", text or self.get("/metrics"), re.MULTILINE)
        return [(dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value)) for labels, value in found]

    def counts(self, name, label):
        """A counter's values above zero, by one label."""
        found = Counter()
        for labels, value in self.samples(name):
            found[labels[label]] += int(value)
        return dict(+found)

    def requests(self, text=None):
        found = Counter()
        for labels, value in self.samples("kvwatch_requests_total", text):
            found[labels["side"], labels["op"], labels["status"]] += int(value)
        return +found

    def wait_for_requests(self, expected, timeout_s=300, every_s=1):
        """Exits unless the counts on the expected side come out exactly."""
        sides = {side for side, _, _ in expected}
        deadline_s = time.monotonic() + timeout_s
        while True:
            time.sleep(every_s)
            found = Counter({key: count for key, count in self.requests().items() if key[0] in sides})
            if found == expected:
                return
            if found.total() >= expected.total() or time.monotonic() > deadline_s:
                sys.exit(f"wrong counts: {found - expected} too many, {expected - found} too few")

    def cpu_s(self):
        fields = self._proc("stat").rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory_mib(self, field="VmRSS"):
        return int(re.search(rf"{field}:\s+(\d+)", self._proc("status"))[1]) / 1024

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def stop(self):
        """A forked child starts with its parent's peak, so that is read from the process itself."""
        peak_mib = self.memory_mib("VmHWM")
        self.process.send_signal(signal.SIGTERM)
        return reap(self.process, self._began_s)._replace(peak_mib=peak_mib)

    def _proc(self, name):
        return Path(f"/proc/{self.process.pid}/{name}").read_text()
