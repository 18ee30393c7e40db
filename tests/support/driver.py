"""The daemon's engine on real files, with a clock that the test moves."""

import json
import time
from collections import Counter

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.live import checkpoint
from kvwatch.live.diagnosing import KnownPods, diagnose_closed, writers_of
from kvwatch.live.info_logs import InfoLogs
from kvwatch.live.reader import LiveReader
from support.offline import analysed


class Driver:
    """Scans, reads and sweeps as the daemon does, and collects the requests in `requests`."""

    def __init__(self, *paths, ttl_s=60, window_bytes=200 << 20, from_start=True, saved=None, slow_us=5000):
        header = checkpoint.read_header(saved) if saved else None
        self.reader = LiveReader(
            list(map(str, paths)),
            ttl_s=ttl_s,
            window_bytes=window_bytes,
            from_start=from_start,
            saved=header.files if header else None,
        )
        self.window, self.tailer = self.reader.window, self.reader.tailer
        self.diagnoser = Diagnoser(SlowLimits(slow_us), Directory())
        self.pods = KnownPods(self.diagnoser.directory, [])
        self.info_logs = InfoLogs(self.reader, self.diagnoser.directory, ttl_s)
        self.reader.on_read = lambda events: self.info_logs.note_block(events[0].source, writers_of(events))
        self.now_s = 1000.0
        self.requests = []
        self.peak_bytes = 0
        self.reader.scan(self.now_s, time.time())
        if header:
            checkpoint.restore(self.reader, header, saved, self.now_s)
            self.pods.restore(header.attachments)
            self.info_logs.restore(header.attachments)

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
        return list(checkpoint.save(self.reader, self.pods.save() | self.info_logs.save(), with_text))

    def _sweep(self):
        traces = self.reader.sweep(self.now_s)
        self.pods.learn(self.reader.processes(), traces)
        self.requests += [request for each in diagnose_closed(self.diagnoser, traces) for request in each.requests]
        self.info_logs.forget_lost(self.now_s)


def answers(requests):
    """What must agree between the live and the offline engine, for each request."""
    return Counter(_answer(request.as_json()) for request in requests)


def offline_answers(*paths, slow_us=5000):
    """The same from the engine behind `kvwatch traces`."""
    return Counter(map(_answer, analysed(*paths, slow_us=slow_us)[0]))


def _answer(fields):
    names = "trace_id", "side", "op", "outcome", "total_us", "phases", "tags", "culprit", "suspects"
    return json.dumps({name: fields[name] for name in names}, sort_keys=True)
