"""The daemon's engine on real files, with a clock that the test moves."""

import json
import time
from collections import Counter

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.live.pipeline import Pipeline
from support.offline import analysed


class Driver:
    """Scans, reads and sweeps as the daemon does, and collects the requests in `requests`."""

    def __init__(self, *paths, ttl_s=60, window_bytes=200 << 20, from_start=True, saved=None, slow_us=5000):
        self.diagnoser = Diagnoser(SlowLimits(slow_us), Directory())
        self.pipeline = Pipeline(
            list(map(str, paths)),
            self.diagnoser,
            ttl_s=ttl_s,
            window_bytes=window_bytes,
            from_start=from_start,
            saved=saved,
        )
        self.reader, self.pods = self.pipeline.reader, self.pipeline.pods
        self.window, self.tailer = self.reader.window, self.reader.tailer
        self.now_s = 1000.0
        self.requests = []
        self.peak_bytes = 0
        self.reader.scan(self.now_s, time.time())
        self.pipeline.resume(self.now_s)

    def poll(self, after_s=0.0, block_s=0.0):
        """Lets time pass, and then reads all that is there. Each block takes `block_s`."""
        self.now_s += after_s
        self.reader.scan(self.now_s, time.time())
        while self.reader.step(self.now_s):
            self.peak_bytes = max(self.peak_bytes, self.window.size_bytes)
            if block_s:
                self.now_s += block_s
                self.reader.scan(self.now_s, time.time())
            if block_s or self.reader.should_sweep():
                self._sweep()
        self._sweep()
        return self

    def wait(self, seconds):
        for _ in range(seconds):
            self.poll(1)
        return self

    def finish(self):
        """Until no trace is open."""
        self.poll().poll(12).poll(1)
        while self.window.traces:
            self.poll(10)
        self.tailer.close()
        return self.requests

    def save(self, with_text=True):
        return list(self.pipeline.save({}, with_text))

    def _sweep(self):
        traces = self.reader.sweep(self.now_s)
        self.pipeline.learn(traces, self.now_s)
        self.requests += [request for each in self.pipeline.diagnose(traces) for request in each.requests]


def answers(requests):
    """What must agree between the live and the offline engine, for each request."""
    return Counter(_answer(request.as_json()) for request in requests)


def offline_answers(*paths, slow_us=5000):
    """The same from the engine behind `kvwatch traces`."""
    return Counter(map(_answer, analysed(*paths, slow_us=slow_us)[0]))


def _answer(fields):
    names = "trace_id", "side", "op", "outcome", "total_us", "phases", "tags", "culprit", "suspects"
    return json.dumps({name: fields[name] for name in names}, sort_keys=True)
