"""Not knowing is no evidence: time that no line explains names its pod only if the lines rule the rest out."""

import re
from collections import defaultdict

import pytest

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.logs.parser import Parser
from support.engine import requests_in, texts_under, traces_in
from support.lines import ADDRESSES, access, info, query_done, sdk, sdk_rpc, worker
from support.samples import RECORDINGS

A, B, C = ADDRESSES.values()
STARTED = info(-60_000_000, "kvw-a", "Worker start success", trace="")
ASKS = info(100, "kvw-a", f"Query metadata from master: {B}, objects: k, request id: 1, remainingTime:5ms")
PULLS = info(600, "kvw-a", f"Remote get request:[r1] object:[k], offset[0] size[64], src={A}, dst={C}")
RECORD = worker(9000, 9000)


def verdict(*lines):
    (request,) = requests_in(["".join(lines)])
    return request.culprit, request.suspects, request.uncertain


def test_a_handler_s_rest_names_its_pod_once_its_info_log_is_read():
    assert verdict(STARTED, RECORD) == ("kvw-a", ["kvw-a"], False)
    assert verdict(RECORD) == (None, ["kvw-a"], True)


def test_an_info_log_that_begins_after_the_request_is_no_evidence():
    assert verdict(RECORD, info(60_000_000, "kvw-a", "Worker start success", trace="")) == (None, ["kvw-a"], True)


def test_an_open_call_shares_the_rest_with_its_callee_and_a_closed_one_does_not():
    assert verdict(ASKS, RECORD) == (None, [B, "kvw-a"], True)
    assert verdict(ASKS, query_done(500, 410), RECORD) == ("kvw-a", ["kvw-a"], False)
    assert verdict(ASKS, query_done(500, 410), PULLS, RECORD) == (None, [C, "kvw-a"], True)


def test_an_open_call_that_was_soon_over_does_not_excuse_the_pod():
    pulled = info(900, "kvw-a", f"Remote get success, objectKey: k, path: TCP, cost: 0.310ms, src={A}, dst={C}")

    assert verdict(ASKS, PULLS, pulled, RECORD) == ("kvw-a", ["kvw-a"], False)


def test_an_unread_timing_line_withholds_blame_only_from_its_own_process():
    unread = "[SLOW LOG] New step over, cost: 8.1ms"

    assert verdict(STARTED, info(8500, "kvw-a", unread), RECORD) == (None, ["kvw-a"], True)
    assert verdict(STARTED, info(8500, "kvw-c", unread), RECORD) == ("kvw-a", ["kvw-a"], False)


def test_a_worker_s_status_text_makes_its_callee_a_suspect():
    failed = worker(9000, 9000, status=1001, reply=f"[{A}]-QueryMeta->[{B}] RPC timed out")

    assert verdict(STARTED, failed) == (None, [B, "kvw-a"], True)


def test_a_worker_that_gave_no_answer_is_not_named_while_it_waits_on_another():
    gave_up = sdk(20_000, 20_000, status=1001), sdk_rpc(19_950, 19_900, "code: [RPC deadline exceeded], msg: []")
    address = info(-9, "kvw-a", f"GOT MASTER ADDRESS: {A} at worker: {A}", trace="")

    assert verdict(*gave_up, address) == ("kvw-a", ["kvw-a"], False)
    assert verdict(*gave_up, address, ASKS) == (None, [B, "kvw-a"], True)


def test_a_timeout_that_the_worker_passed_back_does_not_name_the_worker():
    own = sdk(20_000, 20_000, status=1001, reply=f"Get->[{A}] RPC timed out")
    passed_back = sdk(20_000, 20_000, status=1001, reply=f"[{A}]-QueryMeta->[{B}] RPC timed out")

    assert (verdict(own)[0], verdict(passed_back)[0]) == (A, None)


def test_the_device_copy_names_the_client_only_with_its_info_log():
    call = access(40_000, "app", "DS_HETERO_CLIENT_MGETH2D", 40_000), worker(700, 500)

    assert verdict(*call) == (None, ["app", "kvw-a"], True)
    assert verdict(*call, info(-9, "app", "client started", trace="")) == ("app", ["app"], False)


def reworded(text):
    """The same record, whose message has other first words and calls its duration otherwise."""
    prefix, bars, message = text.partition("|  ") if text.count("|  |") == 0 else text.rpartition("|  ")
    gate = re.match(r"(\[PLOG\] )?", message)[0]
    return prefix + bars + gate + "Reworded " + message.removeprefix(gate).replace("cost", "took")


@pytest.mark.parametrize("name", ["stall", "verbose"])
def test_with_any_one_timing_message_reworded_drift_is_reported_and_blame_hardly_moves(name):
    traces, directory = traces_in(texts_under(RECORDINGS / name))
    diagnoser = Diagnoser(SlowLimits(5000), directory)
    named = {}
    traces_by_row = defaultdict(set)
    for trace_id, events in traces.items():
        requests = diagnoser.diagnose(events).requests if len(events) < 100 else []
        if len(requests) == 1 and requests[0].culprit:
            named[trace_id] = requests[0]
            for event in events:
                if event.type.timed:
                    traces_by_row[event.type].add(trace_id)
    assert len(named) > 100 and len(traces_by_row) > 10

    for row, trace_ids in traces_by_row.items():
        parser, moved = Parser(), 0
        for trace_id in trace_ids:
            others = [event for event in traces[trace_id] if event.type is not row]
            changed = parser.parse("\n".join(reworded(event.text) for event in traces[trace_id] if event.type is row))
            (request,) = diagnoser.diagnose(others + changed).requests
            moved += request.culprit not in (None, *named[trace_id].suspects)

        assert sum(parser.changed.values()) == parser.records, row.name
        assert moved < 0.01 * len(named), row.name


def test_a_call_to_the_pod_s_own_master_is_not_an_open_one():
    address = info(-9, "kvw-a", f"GOT MASTER ADDRESS: {B} at worker: {B}", trace="")

    assert verdict(address, ASKS, RECORD) == ("kvw-a", ["kvw-a"], False)


def test_no_pod_is_named_because_another_s_time_is_uncertain():
    query = info(4000, "kvw-a", "[Get] Master query done, targets: 1, hits: 1, cost: 3.910ms")
    master = info(3900, "kvw-b", "QueryMeta done, target num 1, success num 1, cost: 3.800ms, ")
    pool = info(7050, "kvw-a", "[Get] Receive, clientId: c, elapsed: 3.000ms, remainingTime: 9.000ms")
    open_pull = info(7100, "kvw-a", f"Remote get request:[r1] object:[k], offset[0] size[64], src={A}, dst={C}")

    assert verdict(ASKS, master, query, pool, RECORD) == ("kvw-a", ["kvw-a"], False)
    assert verdict(ASKS, master, query, pool, open_pull, RECORD) == (None, ["kvw-a", "kvw-b"], True)
