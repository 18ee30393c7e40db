"""Wherever lines of a trace are left out, whoever reads the rest knows, and blames nobody."""

import os

import pytest

from kvwatch.cluster import protocol
from kvwatch.cluster.agent.batcher import LineBatcher
from kvwatch.cluster.joiner import open_traces
from kvwatch.cluster.outbox import Outbox
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.evidence import evidence_of
from kvwatch.logs.parser import Parser
from support.engine import ALL_SLOW, requests_in
from support.lines import asks, info, query_done, sdk, worker

RECORDS = worker(9000, 9000) + sdk(9200, 9200)
MESSAGES = asks(100, "kvw-b") + query_done(500, 400)


def assert_known_to_be_cut(*texts):
    (request,) = requests_in([text.decode() for text in texts])

    assert (request.tags, request.suspects) == ({"truncated": 1}, [])
    assert "entry_process" not in request.phases and request.phases["unobserved"] >= 8600


@pytest.mark.parametrize("cause", ["closed early", "file gone"])
def test_the_kept_lines_of_a_request_say_so(cause):
    events = Parser().parse(MESSAGES + RECORDS, keep_text=True)
    (request,) = Diagnoser(ALL_SLOW, Directory()).diagnose(events, truncated=cause == "closed early").requests
    if cause == "file gone":
        events[1].text = ""

    assert_known_to_be_cut(evidence_of(request))


def test_an_agent_whose_outbox_overflows_tells_the_joiner():
    outbox = Outbox(1000)
    batcher = LineBatcher(outbox, "agent")
    batcher.add(1, info(300, "kvw-a", os.urandom(2000).hex()).rstrip())
    batcher.flush()

    ((_, data),) = outbox.waiting
    ((_, text),) = protocol.decode(data, protocol.LinesMessage).fragments
    assert_known_to_be_cut(text, RECORDS.encode())


def test_a_joiner_that_refuses_lines_marks_their_trace(monkeypatch):
    monkeypatch.setattr(open_traces, "_MAX_GATHERED_BYTES", len(RECORDS) + 1)
    traces = open_traces.OpenTraces({0: 0}, [])

    assert traces.add(0, 1, [(1, RECORDS.encode()), (1, MESSAGES.encode())]) == 1
    assert_known_to_be_cut(*[each.text() for each in traces.take_oldest(1)[1]])
