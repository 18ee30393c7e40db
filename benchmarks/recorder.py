"""Fills a flight recorder for a simulated week, and checks what it still holds at the end.

Unscaled (`--scale 1`), a default store meets 4,000 requests a second with 1 % slow, and resource samples of 20 pods.
`--scale N` divides the store, every rate and the number of each hour's slowest by N. Admission's limits stay,
so a scaled storm is admitted whole, and all its thinning is left to ageing.
"""

import argparse
import heapq
import math
import random
import tempfile
import time
import zlib
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kvwatch.base.stamps import format_stamp
from kvwatch.changes.change import Change
from kvwatch.diagnose.request import ERROR, Request
from kvwatch.logs.resources import Pool, ResourceSample
from kvwatch.serve.settings import Settings
from kvwatch.store.admission import Admission
from kvwatch.store.database import Database, PendingWrites
from kvwatch.store.reader import StoreReader
from kvwatch.store.schema import RequestRow, identity_of

START_S, HOUR_S, DAY_S, US = 1_800_000_000, 3600, 86_400, 10**6
SLOW_PER_S, SAMPLES_PER_S = 40, 2
# For each kind of week: failures a second, and the seconds of its daily storm.
WEEKS = {"steady": (0, 0), "failures": (4, 0), "storms": (0, 600)}
INCIDENT_EVERY_S, INCIDENT_S, INCIDENT_PER_S, STORM_PER_S = 6 * HOUR_S, 30, 100, 1000
MEMORY = Path("/dev/shm")
LINES_BYTES = 950  # deflated, as in the recording `stall`


@dataclass
class Fault:
    """A stretch of much slower requests, whose incident is stored and renewed a minute behind the logs."""

    start_s: int
    end_s: int
    per_s: int
    worst_by_second: dict = field(default_factory=dict)
    requests: int = 0

    def examples(self, until_s=math.inf):
        judged = [example for second, example in self.worst_by_second.items() if second < until_s]
        return [trace_id for _, trace_id in heapq.nlargest(5, judged)]


class Week:
    """Makes the requests, and notes apart from the store what must be found in it."""

    def __init__(self, kind, scale, days):
        self.scale, self.end_s, self.random = scale, START_S + days * DAY_S, random.Random(1)
        self.failures_per_s, storm_s = WEEKS[kind]
        self.top_n = math.ceil(Settings.top_n / scale)
        self.slowest, self.counts = defaultdict(list), Counter()
        starts_s = range(START_S + 1000, self.end_s, INCIDENT_EVERY_S)
        self.faults = [Fault(at_s, at_s + INCIDENT_S, INCIDENT_PER_S) for at_s in starts_s]
        if storm_s:
            self.faults += [
                Fault(at_s, at_s + storm_s, STORM_PER_S) for at_s in range(START_S + 2000, self.end_s, DAY_S)
            ]

    def times_us(self, first_s, last_s, per_s):
        step_us = round(US * self.scale / per_s)
        return range(-(-first_s * US // step_us) * step_us, last_s * US, step_us)

    def request(self, end_us, total_us, failed=False):
        request = Request(self.random.randbytes(18).hex(), "sdk", "get", 1002 if failed else 0, end_us, total_us)
        request.client, request.node, request.suspects = "app-1", "worker-1", ["worker-2"]
        request.params, request.keys = f"Object_key:{request.trace_id},timeout:0", 1
        request.phases = dict.fromkeys(
            ("entry_queue", "entry_rpc", "meta_queue", "meta_rpc", "data_queue", "data_rpc", "data_urma"), total_us // 7
        )
        request.slow, request.outcome = not failed, ERROR if failed else request.outcome
        hour = end_us // US // HOUR_S
        self.counts[hour] += 1
        push = heapq.heappush if len(self.slowest[hour]) < self.top_n else heapq.heappushpop
        push(self.slowest[hour], (total_us, request.trace_id))
        return request

    def requests(self, first_s, last_s):
        times_us, draw = self.times_us, self.random
        found = [
            self.request(at, 5000 + int(draw.expovariate(1 / 3000))) for at in times_us(first_s, last_s, SLOW_PER_S)
        ]
        if self.failures_per_s:
            found += [self.request(at, 300, True) for at in times_us(first_s, last_s, self.failures_per_s)]
        for fault in self.faults:
            for at_us in times_us(max(first_s, fault.start_s), min(last_s, fault.end_s), fault.per_s):
                found.append(request := self.request(at_us, draw.randrange(50_000, 900_000)))
                example, second = (request.total_us, request.trace_id), at_us // US
                fault.worst_by_second[second] = max(example, fault.worst_by_second.get(second, example))
                fault.requests += 1
        return sorted(found, key=lambda request: request.end_us)


def fill(week, state_dir):
    """Returns the largest size that the store had between commits."""
    admission, tick_s, peak_bytes = Admission(), 5 * week.scale, 0
    lines = zlib.compress(week.random.randbytes(LINES_BYTES), 0)
    with closing(Database(state_dir, Settings.keep_s, Settings.keep_bytes // week.scale)) as database:
        database.start()
        for first_s in range(START_S, week.end_s, tick_s):
            now_s, writes = min(first_s + tick_s, week.end_s), PendingWrites()
            requests = week.requests(first_s, now_s)
            admission.sift(requests)
            chosen = set(admission.choose(now_s)[0])
            for each in requests:
                if each in chosen:
                    body = msgspec.json.encode(each.as_stored())
                    writes.rows.append(RequestRow(identity_of(each), each.trace_id, now_s, body, lines))
                else:
                    writes.left_out[each.end_us // (60 * US)] += 1
            for at_us in week.times_us(first_s, now_s, SAMPLES_PER_S):
                writes.resources.append(ResourceSample("worker-2", at_us, 1, 2, {"client": Pool(8, 0, 0.5)}, {}))
            for fault in (each for each in week.faults if each.start_s + 60 < now_s and first_s < each.end_s + 60):
                end_s = min(fault.end_s, now_s - 60)
                fields = {"start": format_stamp(fault.start_s * US), "end": format_stamp(end_s * US)}
                fields |= {"examples": fault.examples(end_s), "summary": "x" * 2000}
                writes.incidents[str(fault.start_s)] = msgspec.json.encode(fields)
                writes.changes[str(fault.start_s)] = Change(at_us=fault.start_s * US, kind="started", pod="worker-2")
            database.commit(writes, now_s)
            while database.is_untidy:
                database.tidy(now_s)
            peak_bytes = max(peak_bytes, database.status([]).size_bytes)
    return peak_bytes


def missing(week, reader):
    """What the store should hold and does not, in words."""
    for hour, slowest in week.slowest.items():
        since_us, until_us = hour * HOUR_S * US, (hour + 1) * HOUR_S * US
        held = [request.total_us for _, request in reader.rows(0, since_us, until_us)]
        if heapq.nlargest(week.top_n, held) != sorted((total_us for total_us, _ in slowest), reverse=True):
            yield f"the slowest of {format_stamp(since_us)}"
        if reader.sample(since_us, until_us) != (len(held), week.counts[hour]):
            yield f"the count of {format_stamp(since_us)}"
    for fault in week.faults:
        start_us, end_us, margin_s = fault.start_s * US, fault.end_s * US, 300
        samples = week.times_us(fault.start_s - margin_s, fault.end_s + margin_s, SAMPLES_PER_S)
        during = [each for _, each in reader.rows(0, start_us, end_us) if each.total_us >= 50_000]
        held = {
            "record": reader.incident(str(fault.start_s)),
            "examples": all(lines for each in fault.examples() for _, lines in reader.stored(each) or [(b"", b"")]),
            "requests": len(during) >= min(fault.requests, 1000 / week.scale),
            "change": reader.changes(start_us, end_us),
            "samples": [each.at_us for each in reader.resources(samples.start, samples.stop)] == list(samples),
        }
        yield from (f"the {name} of the incident at {format_stamp(start_us)}" for name in held if not held[name])


def run(kind, scale, days):
    """Prints the figures. Returns the store's sample, and what is missing."""
    # A small store is pruned in many small steps, which would mostly wait for the disk.
    with tempfile.TemporaryDirectory(dir=MEMORY if scale >= 50 and MEMORY.is_dir() else None) as scratch:
        return run_in(Path(scratch), kind, scale, days)


def run_in(state_dir, kind, scale, days):
    week, began_s, reader = Week(kind, scale, days), time.process_time(), StoreReader(state_dir)
    peak_bytes = fill(week, state_dir)
    faults, sample = list(missing(week, reader)), reader.sample()
    if peak_bytes > Settings.keep_bytes // scale:
        faults.append("the size limit")
    shares = [reader.sample(each.start_s * US, each.end_s * US) for each in week.faults]
    print(
        f"{kind}, 1/{scale}: holds {sample.held:,} of {sample.total:,} requests in at most {peak_bytes / 1e6:.2f} MB; "
        f"{len(week.slowest)} hours; {len(shares)} incidents, whose minutes hold {min(each.held for each in shares):,} "
        f"to {max(each.held for each in shares):,}; {time.process_time() - began_s:.0f} s CPU; {len(faults)} missing"
    )
    return sample, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=200, help="1 is unscaled, and takes hours")
    parser.add_argument("--days", type=int, default=7, choices=range(1, 8))
    parser.add_argument("--week", choices=WEEKS, action="append")
    given = parser.parse_args()
    faults = [fault for kind in given.week or WEEKS for fault in run(kind, given.scale, given.days)[1]]
    if faults:
        raise SystemExit("missing:\n" + "\n".join(faults[:20]))


if __name__ == "__main__":
    main()
