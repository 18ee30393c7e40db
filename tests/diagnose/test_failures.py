"""A failure belongs to whoever its lines say refused it or ran out of memory, however its time was spent."""

import pytest

from support.engine import requests_in
from support.lines import ADDRESSES, OK, access, info, query_done, sdk, sdk_rpc, worker

A, B, C = ADDRESSES.values()
SLOW_QUERY = info(100, "kvw-a", f"Query metadata from master: {B}, objects: k, request id: 1"), query_done(8100, 8000)
PULLS = info(8200, "kvw-a", f"Remote get request:[r1] object:[k], offset[0] size[64], src={A}, dst={C}")
NO_MEMORY = "code: [Out of memory], msg: [Shared memory no space in arena: 1]"
NOT_READY = "code: [Not ready], msg: [Not ready. Worker not ready]"
GONE = f"code: [RPC unavailable], msg: [The master may timeout/dead. Disconnected from remote node {C}]"


def error(at_us, pod, message):
    return info(at_us, pod, message, level="E")


def only(*lines):
    (request,) = requests_in(["".join(lines)])
    return request


def verdict(*lines):
    request = only(*lines)
    return request.culprit, request.suspects, request.uncertain


@pytest.mark.parametrize(
    "line",
    [
        error(8300, "kvw-a", f"GetMetaAddress failed. Detail: {GONE}"),
        error(8300, "kvw-a", f"[ObjectKey k] Publish failed. Detail: {GONE}"),
        info(8300, "kvw-a", f"Check connection failed: masters are {C}"),
        info(8300, "kvw-a", f"[WAIT_FOR_CONNECT_FAIL] ep=tcp://{C} status=code: [RPC unavailable], msg: [late]"),
    ],
)
def test_a_node_that_is_named_as_disconnected_is_the_culprit_and_not_the_worker_that_says_so(line):
    request = only(*SLOW_QUERY, line, worker(9000, 9000, status=5))

    assert (request.culprit, request.tags["refused"]) == (C, 1)


def test_a_record_s_reply_is_enough_to_name_the_node():
    reply = f"Fail to get object k from remote worker, addr: {C}, traceId: t1"

    assert verdict(sdk(900, 900, status=5, reply=reply)) == (C, [C], False)


def test_a_request_that_succeeds_all_the_same_goes_by_time():
    gone = info(8300, "kvw-a", f"Check connection failed: masters are {C}")

    assert verdict(*SLOW_QUERY, gone, worker(9000, 9000)) == (None, [B, "kvw-a"], False)


def test_a_value_that_was_lost_with_its_worker_is_blamed_on_nobody():
    reply = "Fail to get object k from remote worker, no object copy exists, traceId: t1"

    assert verdict(*SLOW_QUERY, worker(9000, 9000, status=5, reply=reply)) == (None, [], True)


def test_a_worker_that_is_not_ready_is_the_node_and_the_culprit_although_it_writes_no_record():
    refusal = error(500, "kvw-a", f"validate worker state failed. Detail: {NOT_READY}")

    request = only(refusal, sdk(900, 900, status=8, pid=70))

    assert (request.node, request.culprit) == ("kvw-a", "kvw-a")


def test_without_the_worker_s_logs_a_refusal_names_its_address_or_nobody():
    assert verdict(sdk_rpc(850, 100, NOT_READY), sdk(900, 900, status=8)) == (A, [A], False)
    assert verdict(sdk(900, 900, "MSETNX", status=8)) == (None, [], True)


def test_the_pod_that_ran_out_of_memory_may_be_the_entry_worker_or_the_data_worker():
    own = error(8300, "kvw-a", f"[ObjectKey k] Error while allocating memory. Detail: {NO_MEMORY}")
    theirs = error(8900, "kvw-a", f"[RPC Retry]: {NO_MEMORY}")
    record = worker(9000, 9000, status=6)

    assert only(*SLOW_QUERY, own, record).culprit == "kvw-a"
    assert only(*SLOW_QUERY, record).culprit == "kvw-a"
    assert only(*SLOW_QUERY, PULLS, theirs, record).culprit == C


@pytest.mark.parametrize(
    ("status", "reply"), [(5, "Memory allocation failed"), (6, "Allocate pageable memory failed"), (6, "")]
)
def test_an_sdk_that_cannot_allocate_its_buffer_is_the_culprit(status, reply):
    lines = *SLOW_QUERY, worker(9000, 9000), sdk_rpc(9100, 9100, OK), sdk(9200, 9200, status=status, reply=reply)

    assert only(*lines).culprit == "app"


def test_an_sdk_s_record_alone_does_not_say_whose_memory_was_full():
    assert verdict(sdk(900, 900, status=6)) == (None, ["app"], True)


def test_a_timeout_goes_to_whoever_spent_the_time():
    own = error(8300, "kvw-a", f"[ObjectKey k] Error while allocating memory. Detail: {NO_MEMORY}")

    assert verdict(*SLOW_QUERY, own, worker(9000, 9000, status=1001)) == (None, [B, "kvw-a"], False)


def test_a_failed_urma_write_names_the_pod_behind_the_device_s_address():
    def write(pod, target):
        return error(8000, pod, f"[URMA_WAIT_TIMEOUT] timedout waiting, elapsedMs=7.0, targetAddress={target}")

    served = info(8100, "kvw-c", f"[GetObjectRemote] finish, objectKey: k, cost: 7.500ms, dst={C}")
    pulled = info(8500, "kvw-a", f"Remote get success, objectKey: k, path: UB, cost: 8.000ms, src={A}, dst={C}")
    call = worker(9000, 9000), sdk(9200, 9200)

    assert only(write("kvw-a", "10.9.1.9:0"), *call).suspects == ["app", "kvw-a"]
    assert only(write("kvw-c", "10.9.1.1:31501"), served, pulled, *call).suspects == ["kvw-a", "kvw-c"]


def test_a_refusal_in_one_call_is_not_held_against_another_with_the_same_id():
    refused = error(300, "kvw-a", f"GetMetaAddress failed. Detail: {GONE}"), worker(900, 800, status=5)
    other = access(90_000, "kvw-a", "DS_POSIX_GET", 800, status=2, params="Object_key:other")

    assert [each.culprit for each in requests_in(["".join([*refused, other])])] == [C, "kvw-a"]
