"""The offline engine under floods and at scale: are real requests still counted, and what memory does it take?

    python benchmarks/offline.py [--scale] [FLOOD...]

Memory is the peak of the resident sets of all processes added up, which counts shared pages more than once.
"""

import argparse
import gzip
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from load import expected_requests, multiply
from measure import KVWATCH

BUDGET_MIB = 400
_MEGABYTE = 1_000_000
_PAGE_MIB = os.sysconf("SC_PAGE_SIZE") / (1 << 20)


def record(number, trace_id, body):
    stamp = f"2026-05-10T02:{number // 60_000 % 60:02}:{number // 1000 % 60:02}.{number % 1000:03}000"
    return f"{stamp} | I | flood.cpp:1 | flood | 1:2 | {trace_id} |  | {body}\n".encode()


def pull(number, trace_id):
    return record(
        number, trace_id, " [Get] Remote done, count: 1, path: TCP, cost: 0.500ms, src=1.1.1.1:1, dst=2.2.2.2:1"
    )


def call(number, trace_id):
    return record(number, trace_id, "0 | DS_OBJECT_CLIENT_GET | 900 | 64 | {Object_key:k,timeout:0} | ")


# Each flood: its bytes, and the requests of its own that it holds.
FLOODS = {
    "line-of-200MB": (lambda: [pull(0, "long")[:-1], *[b"x" * _MEGABYTE] * 200, b"\n"], 0),
    "NULs-50MB": (lambda: [b"\0" * _MEGABYTE] * 50, 0),
    "invalid-UTF-8-50MB": (lambda: (random.Random(seed).randbytes(_MEGABYTE) for seed in range(50)), 0),
    "trace-of-200k-lines": (
        lambda: (call(n, "storm") if n == 199_999 else pull(n, "storm") for n in range(200_000)),
        1,
    ),
    "one-id-for-200k-calls": (lambda: (call(n, "shared") for n in range(200_000)), 200_000),
    "million-orphan-ids": (lambda: (pull(n, f"{n:036}") for n in range(1_000_000)), 0),
    "one-line-a-million-times": (lambda: [call(0, "again") * 1000] * 1000, 1),
    "gzip-1000-fold": (lambda: [gzip.compress(b"x" * 100 * _MEGABYTE)] * 10, 0),
}


def resident_mib(pid):
    with suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * _PAGE_MIB + sum(map(resident_mib, children))
    return 0


def children_cpu_s():
    times = os.times()
    return times.children_user + times.children_system


def measure(name, logs, expected, scratch):
    """Runs `traces`, which has the most to hold: it sorts every request."""
    command = [*KVWATCH, "traces", logs, "--json", "--max-memory", f"{BUDGET_MIB}MiB"]
    peak_mib, began_s, used_s = 0, time.monotonic(), children_cpu_s()
    with (scratch / "requests").open("w+") as output:
        process = subprocess.Popen(command, stdout=output)
        while process.poll() is None:
            peak_mib = max(peak_mib, resident_mib(process.pid))
            time.sleep(0.02)
        took_s, cpu_s = time.monotonic() - began_s, children_cpu_s() - used_s
        output.seek(0)
        found = Counter((each["side"], each["op"], str(each["status"])) for each in map(json.loads, output))
    verdict = "wrong counts" if found != +expected else "over budget" if peak_mib > BUDGET_MIB else "ok"
    costs = f"{took_s:8.1f} s{cpu_s:8.1f} CPU s{peak_mib:6.0f} MiB"
    print(f"{name:26}{found.total():>11,} requests{costs}  {verdict}", flush=True)
    return verdict == "ok"


def flooded(name, scratch):
    """The flood stands before real records, in the same file."""
    logs = multiply("steady", scratch / name, 1)
    make, own_requests = FLOODS[name]
    expected = expected_requests(logs) + Counter({("sdk", "object_get", "0"): own_requests})
    victim = logs / "node-0" / "sdk" / "ds_client_access.log"
    real = b"\n" + victim.read_bytes()
    with victim.open("wb") as file:
        file.writelines(make())
        file.write(gzip.compress(real) if name.startswith("gzip") else real)
    return logs, expected


def multiplied(copies, scratch):
    logs = multiply("steady", scratch / f"steady-{copies}", copies)
    return logs, expected_requests(logs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("floods", nargs="*", metavar="FLOOD", help=f"default: all of {', '.join(FLOODS)}")
    parser.add_argument("--scale", action="store_true", help="instead, steady times 30 and 300 (needs 7 GB of disk)")
    options = parser.parse_args()
    cases = (
        [(multiplied, 30), (multiplied, 300)]
        if options.scale
        else [(flooded, name) for name in options.floods or FLOODS]
    )
    passed = True
    with tempfile.TemporaryDirectory() as directory:
        for make, which in cases:
            logs, expected = make(which, Path(directory))
            passed &= measure(logs.name, logs, expected, Path(directory))
            shutil.rmtree(logs)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
