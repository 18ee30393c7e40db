"""The pure core, driven directly: every file parsed whole, every trace diagnosed whole."""

from collections import defaultdict

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.logs.parser import Parser
from support.samples import log_files, read

ALL_SLOW = SlowLimits(0)


def traces_in(texts):
    """The events by trace id, and the directory that the texts give."""
    parser, traces = Parser(), defaultdict(list)
    for text in texts:
        for event in parser.parse(text, keep_text=True):
            traces[event.trace_id or object()].append(event)
    directory = Directory()
    directory.learn(list(parser.processes.values()))
    return traces, directory


def requests_in(texts, slow_us=3000):
    traces, directory = traces_in(texts)
    diagnoser = Diagnoser(SlowLimits(slow_us), directory)
    requests = [request for events in traces.values() for request in diagnoser.diagnose(events).requests]
    assert diagnoser.internal_errors == 0
    return requests


def texts_under(root, pattern="*"):
    repeats = ("WARNING", "ERROR")
    paths = [path for path in log_files(root, pattern) if not any(word in path.name for word in repeats)]
    return [read(path).decode("latin-1") for path in paths]


def requests_under(root, pattern="*", slow_us=3000):
    return requests_in(texts_under(root, pattern), slow_us)
