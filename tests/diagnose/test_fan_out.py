"""A call that asks several peers side by side is blamed on the one that it waited for, or else on nobody for sure."""

from support.engine import requests_in
from support.lines import ADDRESSES, OK, info, query_done, worker

A, B, C = ADDRESSES.values()
STARTED = info(-60_000_000, "kvw-a", f"GOT MASTER ADDRESS: {A} at worker: {A}", trace="")
KEYS = "Object_key:k,count:16"
TIMED_OUT = "code: [RPC unavailable], msg: [[RPC_RECV_TIMEOUT] Rpc service has not responded]"


def only(*lines):
    (request,) = requests_in(["".join([STARTED, *lines])])
    return request


def verdict(*lines):
    request = only(*lines)
    return request.culprit, request.suspects, request.uncertain


def asks(address, thread):
    return info(100 + thread, "kvw-a", f"Query metadata from master: {address}, objects: k", thread=thread)


def wire(at_us, thread, network_us=0, queue_us=0, handler_us=400, pod="kvw-a"):
    took_us = network_us + queue_us + handler_us
    fields = f"framework_us=1 e2e_us={took_us} client_req_framework_us=0 remote_processing_us={took_us}"
    fields += f" client_rsp_framework_us=0 server_req_queue_us={queue_us} server_exec_us={handler_us}"
    fields += f" server_rsp_queue_us=0 network_residual_us={network_us}"
    return info(at_us, pod, f"[ZMQ_RPC_FRAMEWORK_SLOW] trace_id=t1 {fields}", thread=thread)


def served(pod, took_us):
    return info(5000, pod, f"QueryMeta done, target num 1, success num 1, cost: {took_us / 1000:.3f}ms")


def registers(pod):
    return info(5000, pod, f"Processing CreateMultiMeta objectKeys: k, source: {A}")


GET = query_done(50_300, 50_200), worker(50_400, 50_400, params=KEYS)
MSET = worker(50_400, 50_400, "MULTIPUBLISH", params=KEYS)


def test_a_branch_goes_to_the_address_that_its_thread_announced_whoever_took_as_long():
    lines = asks(B, 1), asks(C, 2), wire(50_200, 2, queue_us=49_650), served("kvw-b", 400), *GET

    assert verdict(*lines) == (C, [C], False)


def test_a_wait_with_no_line_of_its_own_is_shared_by_the_masters_that_may_have_caused_it():
    assert verdict(asks(B, 1), asks(C, 2), *GET) == (None, [B, C, "kvw-a"], True)
    assert verdict(asks(B, 1), asks(C, 2), wire(2000, 1, 1450), *GET) == (None, [C, "kvw-a"], True)


def test_a_master_whose_own_line_shows_the_wait_is_named_beside_a_quick_branch():
    request = only(asks(B, 1), asks(C, 2), wire(2000, 1, 1450), served("kvw-c", 49_000), *GET)

    assert (request.culprit, request.phases["meta_process"]) == ("kvw-c", 49_000)


def test_a_query_that_was_sent_again_lasted_from_its_announcement():
    request = only(asks(B, 1), asks(C, 2), wire(50_200, 2, 4000), worker(50_400, 50_400, "EXIST", params=KEYS))

    assert (request.suspects, request.phases["meta_rpc"]) == ([C, "kvw-a"], 50_200 - 102 - 4400)


def test_time_on_the_wire_to_an_unknown_peer_is_never_the_caller_s():
    assert verdict(wire(50_200, 2, 49_000), MSET) == (None, [], True)


def test_a_write_s_masters_are_known_only_by_their_own_lines():
    waits = wire(50_200, 2, queue_us=49_000)

    assert verdict(waits, registers("kvw-b"), MSET) == ("kvw-b", ["kvw-b"], False)
    assert verdict(waits, registers("kvw-b"), registers("kvw-c"), MSET) == (None, ["kvw-b", "kvw-c"], True)


def test_a_master_that_never_answers_a_write_is_not_taken_for_one_that_did():
    request = only(registers("kvw-b"), info(50_300, "kvw-a", f"[RPC Retry]: {TIMED_OUT}", level="E"), MSET)

    assert (request.suspects, request.uncertain, request.dominant_phase) == ([], True, "meta_rpc")


def test_the_master_of_an_overwritten_key_may_have_waited_for_another_holder():
    update = info(50_300, "kvw-a", f"[Set] UpdateMeta RPC done, objectKey: k, costUs: 50100, rc: {OK}, dst={B}")
    lines = wire(50_250, 7, handler_us=50_000), update, worker(50_400, 50_400, "PUBLISH")
    tells = [
        info(at_us, "kvw-b", f"Sync notify update object to workers: {address}, source: {A}")
        for at_us, address in ((1000, C), (50_000, A))
    ]
    done = info(50_500, "kvw-b", "Notify update object done."), info(50_600, "kvw-b", "UpdateMeta done, cost: 49.9ms")

    assert verdict(*lines) == (None, [B], True)
    assert verdict(*lines, *tells, *done) == (None, [C, "kvw-b"], False)


def test_a_caller_that_wakes_just_as_it_gives_up_may_have_been_paused_itself():
    failed = info(50_200, "kvw-a", f"Query metadata from master[{B}]: {TIMED_OUT}, elapsed 50.1 ms")
    lines = asks(B, 7), failed, worker(50_400, 50_400, status=1002)
    sent = "[ZMQ_RPC_FRAMEWORK_SLOW] phase=CLIENT_SEND trace_id=t1 client_req_framework_us=50000"

    assert verdict(*lines, info(900_000, "kvw-a", sent, thread=9)) == (B, [B], False)
    assert verdict(*lines, info(50_300, "kvw-a", sent, thread=9)) == (None, [B, "kvw-a"], True)


def test_open_pulls_are_the_data_hop_s_unless_one_beside_them_was_timed():
    pulls = [info(200, "kvw-a", f"[Get] Remote pull, src={A}, dst={to}", thread=at) for at, to in enumerate((B, C))]
    done = info(3200, "kvw-a", f"[Get] Remote done, count: 1, cost: 3.000ms, src={A}, dst={C}", thread=1)
    request = only(*pulls, GET[1])

    assert (request.phases["data_rpc"], request.suspects, request.uncertain) == (50_200, [B, C, "kvw-a"], True)
    assert only(*pulls, done, GET[1]).phases["data_rpc"] == 3000


def test_a_timestamp_in_the_place_of_a_duration_is_unknown():
    request = only(asks(B, 7), wire(50_200, 7, 49_650).replace("rsp_queue_us=0", "rsp_queue_us=1798883548529728"), *GET)

    assert request.phases == {"meta_rpc": 50_200, "entry_process": 200}
