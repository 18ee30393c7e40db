"""Each rule of attribution, on a trace small enough to add up by eye."""

import pytest

from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.trace import diagnose
from kvwatch.logs.parser import Parser
from support.engine import requests_in
from support.lines import ADDRESSES, OK, access, info, query_done, sdk, sdk_rpc, worker

A, B, C = ADDRESSES.values()
TIMEOUT = "code: [RPC deadline exceeded], msg: [late]"


def only(*lines):
    (request,) = requests_in(["".join(lines)])
    return request


def framework(at_us, pod, e2e, *, send, receive, queue, handler, network):
    fields = (
        f"framework_us={e2e - handler} e2e_us={e2e} client_req_framework_us={send} "
        f"remote_processing_us={e2e - send - receive} client_rsp_framework_us={receive} server_req_queue_us={queue} "
        f"server_exec_us={handler} server_rsp_queue_us=0 network_residual_us={network}"
    )
    return info(at_us, pod, f"[ZMQ_RPC_FRAMEWORK_SLOW] trace_id=t1 {fields}")


def asks(at_us, master):
    return info(at_us, "kvw-a", f"Query metadata from master: {master}, objects: k, request id: 1, remainingTime:5ms")


def pulled(at_us, took_ms, peer, thread):
    text = f"Remote get success, objectKey: k, path: TCP, cost: {took_ms}ms, src={A}, dst={peer}"
    return info(at_us, "kvw-a", text, thread=thread)


def test_an_access_record_alone_is_unobserved_and_blames_nobody():
    request = only(sdk(9000, 9000))

    assert (request.phases, request.culprit, request.suspects) == ({"unobserved": 9000}, None, [])


def test_time_around_the_handler_is_split_only_where_the_clocks_put_it_inside():
    agreeing = only(sdk(5000, 5000), sdk_rpc(4900, 4800), worker(4000, 3000))
    apart = only(sdk(5000, 5000), sdk_rpc(4900, 4800), worker(25_004_000, 3000))

    shared = {"client_process": 200, "entry_process": 3000}
    assert agreeing.phases == shared | {"request_delay": 900, "response_delay": 900}
    assert apart.phases == shared | {"entry_rpc": 1800}


def test_a_framework_line_splits_its_hop_and_a_queue_is_the_callees_fault():
    request = only(
        asks(100, B),
        framework(9100, "kvw-a", 9000, send=50, receive=30, queue=8000, handler=600, network=320),
        query_done(9150, 9100),
        worker(10_000, 10_000),
        info(0, "kvw-b", f"Processing QueryMetaReq, target num 1, src={A}, dst={B}"),
    )

    assert request.phases == {
        "entry_queue": 80, "meta_queue": 8000, "meta_process": 600, "meta_network": 320, "meta_rpc": 100,
        "entry_process": 900,
    }  # fmt: skip
    assert (request.culprit, request.suspects) == ("kvw-b", ["kvw-b"])


def test_network_time_belongs_to_the_link_and_an_unknown_end_keeps_its_address():
    request = only(
        asks(100, B),
        framework(9100, "kvw-a", 9000, send=50, receive=30, queue=20, handler=100, network=8800),
        query_done(9150, 9100),
        worker(10_000, 10_000),
    )

    assert (request.culprit, sorted(request.suspects)) == (None, [B, "kvw-a"])


def test_parallel_pulls_count_once_and_pulls_in_a_row_add_up():
    parallel = only(pulled(6000, 5.0, B, thread=21), pulled(9000, 8.0, C, thread=22), worker(10_000, 10_000))
    in_a_row = only(pulled(4000, 3.0, B, thread=21), pulled(9000, 4.0, C, thread=22), worker(10_000, 10_000))

    assert parallel.phases == {"data_rpc": 8000, "entry_process": 2000}
    assert in_a_row.phases == {"data_rpc": 7000, "entry_process": 3000}


def test_retries_add_up_and_are_tagged_behind_status_0():
    request = only(sdk_rpc(20_000, 20_000, TIMEOUT), sdk_rpc(26_000, 1000), worker(25_800, 600), sdk(26_100, 26_100))

    assert (request.outcome, request.tags["several_attempts"]) == ("ok", 2)
    assert (request.phases["entry_rpc"], request.phases["client_process"]) == (20_000, 5100)
    assert request.phases["entry_process"] == 600


def test_work_that_goes_on_after_the_caller_left_is_clamped_and_tagged():
    request = only(sdk_rpc(20_000, 20_000, TIMEOUT), sdk(20_000, 20_000, status=1001), worker(90_000, 89_000))

    assert request.phases == {"request_delay": 1000, "entry_process": 19_000}
    assert request.outcome == "error"
    assert {"worked_after_caller_left", "deadline_passed"} <= request.tags.keys()


def test_a_timeout_that_the_worker_logs_as_status_0_is_an_error_and_not_a_miss():
    timeout = info(59_990, "kvw-a", "ReturnFromGetRequest timeout when get object: k", level="E")

    assert only(worker(60_000, 60_000, size=0)).outcome == "miss"
    assert only(timeout, worker(60_000, 60_000, size=0)).outcome == "error"


def test_a_call_to_a_local_master_is_meta_process():
    call = f"[Set] CreateMeta RPC done, objectKey: k, costUs: 4000, rc: {OK}, src={A}, dst={A}"

    request = only(info(4500, "kvw-a", call), worker(5000, 5000, "PUBLISH"))

    assert (request.phases, request.culprit) == ({"meta_process": 4000, "entry_process": 1000}, "kvw-a")


def test_waiting_for_a_key_on_purpose_is_nobodys_fault():
    done = "[Get] Done, clientId: c, objects: 1, transferPath: TCP, totalCost: 0.500ms, inflightRemoteGet: 0 "

    request = only(info(500, "kvw-a", done), worker(900_000, 900_000, params="Object_key:k,count:1,sub_timeout:5000"))

    assert request.phases == {"entry_key_wait": 899_500, "entry_process": 500}
    assert (request.suspects, request.tags) == ([], {"waited_for_key": 1})


def test_several_sdk_records_under_one_id_each_get_their_own_handler():
    lines = sdk(1000, 1000, "SET"), worker(900, 700, "PUBLISH"), sdk(5000, 3000), worker(4900, 2500)

    requests = requests_in(["".join(lines)])

    assert [(each.op, each.phases["entry_process"]) for each in requests] == [("set", 700), ("get", 2500)]


def test_records_without_an_id_are_never_joined():
    requests = requests_in([sdk(1000, 1000, trace="") + sdk(3000, 2000, trace="") + worker(900, 700, trace="")])

    assert sorted((each.side, each.total_us) for each in requests) == [("sdk", 1000), ("sdk", 2000), ("worker", 700)]


def test_an_id_with_a_prefix_is_joined_whole():
    assert only(sdk(1000, 1000, trace="job;0a1b"), worker(900, 700, trace="job;0a1b")).trace_id == "job;0a1b"


# The same Get in both meanings: 500 us of the master's 6,000 us call are communication.
NESTED = "client.rpc.get:7400,client.process.get:100,worker.rpc.query_meta:6000,worker.process.get:1000"
COMMUNICATION = "client.rpc.get:400,client.process.get:0,worker.rpc.query_meta:500,worker.process.get:7000"


@pytest.mark.parametrize("values", [NESTED, COMMUNICATION])
@pytest.mark.parametrize("side", ["sdk", "worker"])
def test_both_meanings_of_a_latency_summary_give_the_same_hop(values, side):
    entries = [each for each in values.split(",") if side == "sdk" or each.startswith("worker")]
    params = f"Object_key:k,latencySummary:{{{','.join(entries)},master.process.query_meta:5500}}"

    request = only(sdk(7500, 7500, params=params) if side == "sdk" else worker(7000, 7000, params=params))

    assert [request.phases[name] for name in ("meta_process", "meta_rpc", "entry_process")] == [5500, 500, 1000]


def test_a_direct_read_has_hops_and_no_entry_worker():
    summary = "client.process.direct_route:50,client.rpc.direct_query_and_get:2000,client.rpc.direct_get_data:5000"

    request = only(sdk(7500, 7500, params=f"Object_key:k,latencySummary:{{{summary}}}"))

    assert request.phases == {"meta_rpc": 2000, "data_rpc": 5000, "client_process": 500}


@pytest.mark.parametrize(
    ("message", "tag"),
    [
        (f"[RPC Retry]: {TIMEOUT}", "rpc_retry"),
        ("RPC timeout. time elapsed 0, subTimeout:0, get threads Statistics: x", "pool_timeout"),
        (f"Query from master failed : {TIMEOUT}", "master_request_failed"),
        (f"[ObjectKey k] Get from remote failed: {TIMEOUT}", "remote_get_failed"),
        ("BatchGetObjectFromRemoteOnLock failed", "batch_get_failed"),
        ("[ObjectKey k] Remove location failed: x", "remove_location_failed"),
        ("delete unacked object meta, count 1", "unacked_cleanup"),
        ("Publish failed. Detail: x", "publish_failed"),
        ("Can't find object k, clientId c", "object_not_found"),
        ("UB write failed, fallback to tcp, rc = x", "tcp_fallback"),
        ("Worker-to-worker TCP fallback payload rejected: too large", "tcp_fallback_refused"),
        (f"[SLOW_RPC_STUB_GET] dst={B} type=1 hit=0 total=3ms", "new_connection"),
    ],
)
def test_trouble_is_tagged_and_counted(message, tag):
    line = info(500, "kvw-a", message, level="W")

    assert only(line, line, access(1000, "kvw-a", "DS_POSIX_GET", 1000)).tags[tag] == 2


def test_work_for_other_nodes_is_measured_without_their_lines():
    write = (
        "[URMA_ELAPSED_TOTAL]: Time from before urma_post_jetty_send_wr to event completion cost 6.5ms, wait time "
        f"6.4ms, request id:1, src address:{B}, target address:{A}, dataSize:8, cpuid:1, status: {OK}, suggest: x"
    )
    pull = f"[GetObjectRemote] finish, objectKey: k, payload size: 1, cost: 7.000ms, src={A}, dst={B}"
    master = "QueryMeta done, target num 1, success num 1, cost: 2.000ms, "
    lines = info(2000, "kvw-b", master) + info(9900, "kvw-b", write) + info(10_000, "kvw-b", pull)

    diagnosis = diagnose(Parser().parse(lines), SlowLimits(5000))

    assert (diagnosis.requests, sorted(diagnosis.served)) == ([], [("master", 2000), ("pull", 7000), ("urma", 6500)])


def test_a_call_to_a_dead_master_is_not_the_caller_s_queue():
    no_reply = framework(9_000_100, "kvw-a", 9_000_000, send=6_000_000, receive=0, queue=0, handler=0, network=0)
    no_reply = no_reply.replace("client_rsp_framework_us=0", "client_rsp_framework_us=1798277271606681")
    gave_up = f"[Set] UpdateMeta RPC done, objectKey: k, costUs: 9000100, rc: {TIMEOUT}, src={A}, dst={B}"

    request = only(no_reply, info(9_000_150, "kvw-a", gave_up), worker(9_000_200, 9_000_200, "PUBLISH", status=1002))

    assert (request.phases, request.culprit) == ({"meta_rpc": 9_000_100, "entry_process": 100}, B)


def test_a_retry_without_a_framework_line_does_not_take_that_of_another():
    done = info(51_000, "app", f"[Client/WorkerRpc] Publish done, count: 1, path: TCP, costUs: 51000, rc: {OK}")
    last_try = framework(50_990, "app", 900, send=0, receive=0, queue=0, handler=600, network=300)
    handlers = worker(50_000, 49_900, "PUBLISH", status=19), worker(50_800, 590, "PUBLISH")

    assert only(sdk(51_000, 51_000, "SET"), done, last_try, *handlers).phases["entry_process"] == 50_500
