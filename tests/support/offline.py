"""The offline engine and the query commands, driven in this process; and log records made to order."""

import json
import re
from datetime import datetime, timedelta

from kvwatch.cli.main import run
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.offline import analyse as engine
from kvwatch.offline import forks

RECORD = re.compile(rb"(?m)^(?=\d{4}-\d\d-\d\dT)")
START = datetime(2026, 5, 10, 2, 0, 0)


class Collected(list):
    def observe(self, request):
        self.append(request.as_json())

    def merge(self, other):
        self += other


def use_children(monkeypatch, count=3):
    """Makes the engine fork that many children, however small the input and the machine."""
    monkeypatch.setattr(forks, "child_count", lambda budget: count)
    monkeypatch.setattr(forks, "WORTH_A_CHILD_BYTES", 1)


def in_order(requests):
    return sorted(requests, key=lambda each: (each["end"], each["trace_id"], each["side"], each["thread"]))


def analyse(paths, make_reducer, *, max_memory_bytes=None, progress=None, **options):
    """Both passes: the reducer, and the survey."""
    with engine.open_logs(paths, max_memory_bytes=max_memory_bytes, progress=progress) as logs:
        return logs.reduce(make_reducer, **options), logs.survey


def analysed(*paths, slow_us=3000, **options):
    """The requests as JSON objects, and the survey."""
    collected, survey = analyse([str(path) for path in paths], Collected, slow=SlowLimits(slow_us), **options)
    return in_order(collected), survey


class Cli:
    def __init__(self, capture):
        self._capture = capture
        self.stderr = ""

    def text(self, *arguments, status=0):
        assert run([str(each) for each in arguments]) == status, self._capture.readouterr().err
        stdout, self.stderr = self._capture.readouterr()
        return stdout

    def json(self, *arguments):
        return [json.loads(line) for line in self.text(*arguments, "--json").splitlines()]

    def refusal(self, *arguments, status=2):
        assert self.text(*arguments, status=status) == ""
        return self.stderr


def prefix(at_s, trace_id, pod, source, thread=7):
    stamp = (START + timedelta(seconds=at_s)).isoformat(timespec="microseconds")
    return f"{stamp} | I | {source} | {pod} | 5:{thread} | {trace_id} |  | "


def sdk_get(at_s, trace_id, took_us=1000, *, pod="app", status=0, key="k", size=64, thread=7, params=""):
    fields = f"{status} | DS_KV_CLIENT_GET | {took_us} | {size} | {{Object_key:{key},timeout:0{params}}} | "
    return prefix(at_s, trace_id, pod, "access_recorder.cpp:220", thread) + fields + "\n"


def worker_get(at_s, trace_id, took_us=500, *, pod="kvw"):
    fields = f"0 | DS_POSIX_GET | {took_us} | 64 | {{Object_key:k,count:1,sub_timeout:0}} | "
    return prefix(at_s, trace_id, pod, "access_recorder.cpp:220") + fields + "\n"


def info(at_s, trace_id, message, *, pod="kvw"):
    return prefix(at_s, trace_id, pod, "worker.cpp:1") + f" {message}\n"
