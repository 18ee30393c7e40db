"""Calls of many keys: their keys, their limits, and routed calls that run side by side."""

import pytest

from kvwatch.diagnose.limits import OPS, SlowLimits, phases_of
from kvwatch.logs.operations import OP_NAMES
from support.engine import requests_in
from support.lines import ADDRESSES, access, info, sdk, sdk_rpc, worker

A, B, C = ADDRESSES.values()
THREE = "Object_key:[a,b,c],timeout:0"


def only(*lines):
    (request,) = requests_in(["".join(lines)])
    return request


def missing(at_us, key):
    return info(at_us, "kvw-a", f"Can't find object {key}, clientId c")


def test_missing_keys_are_known_only_from_the_worker_s_info_log():
    call = sdk(900, 900, params=THREE), worker(800, 700, params="Object_key:a,count:3")
    started = info(-9, "kvw-a", "Worker start success", trace="")

    assert only(*call).keys_missing is None
    assert only(*call, started).keys_missing == 0
    assert (only(*call, missing(700, "b")).keys, only(*call, missing(700, "b")).keys_missing) == (3, 1)


def test_a_miss_lacks_every_key_and_an_error_or_a_write_says_nothing():
    assert only(sdk(900, 900, params=THREE, status=3)).keys_missing == 3
    assert only(sdk(900, 900, params=THREE, status=1001)).keys_missing is None
    assert only(sdk(900, 900, "MSETNX", params=THREE)).keys_missing is None


def test_a_key_that_is_missing_in_two_attempts_counts_once():
    first = missing(300, "b"), worker(400, 300, params="Object_key:a,count:3", status=19)
    second = missing(700, "b"), worker(800, 300, params="Object_key:a,count:3")

    assert only(sdk(900, 900, params=THREE), *first, *second).keys_missing == 1


def test_an_mcreate_is_never_shorter_than_its_worker():
    request = only(worker(25_000, 24_000, "MULTI_CREATE"), sdk(25_200, 10, "MCREATE", params=THREE))

    assert (request.total_us, request.phases) == (24_000, {"entry_create": 24_000})
    assert (request.tags, request.slow) == ({"timed_by_worker": 1}, True)


def test_each_op_has_its_own_default_until_a_bare_limit_is_given():
    ops = "get", "msetnx", "hetero_mgeth2d", "stream_subscribe"

    assert [SlowLimits().of(op) for op in ops] == [5000, 20_000, 200_000, 5000]
    assert [SlowLimits(None, {"get": 1}).of(op) for op in ops] == [1, 20_000, 200_000, 5000]
    assert [SlowLimits(7, {"get": 1}).of(op) for op in ops] == [1, 7, 7, 7]


def test_a_get_of_many_keys_has_the_limit_of_a_batch_unless_one_is_given():
    assert [SlowLimits().of("get", keys) for keys in (None, 1, 4, 16)] == [5000, 5000, 5000, 20_000]
    assert SlowLimits().of("hetero_mgeth2d", 16) == 200_000
    assert (SlowLimits(7).of("get", 16), SlowLimits(None, {"get": 1}).of("get", 16)) == (7, 1)


def test_only_known_ops_are_judged_and_only_device_copies_have_client_device():
    assert {op for _, op in OPS} <= OP_NAMES
    assert {op for side, op in OPS if "client_device" in [phase.name for phase in phases_of(side, op)]} == {
        "hetero_mgeth2d", "hetero_asyncmgeth2d", "hetero_msetd2h", "hetero_asyncmsetd2h",
    }  # fmt: skip


def exist_at(pod, took_us):
    return access(100 + took_us, pod, "DS_POSIX_EXIST", took_us, params=f"Object_key:[{pod}]")


def exist_rpc(took_us, handler_us, failed=0):
    text = (
        "[BRPC_RPC_FRAMEWORK_SLOW] trace_id=t1 method=datasystem.WorkerOCService.Exist framework_us=1 "
        f"e2e_us={took_us} client_req_framework_us=0 remote_processing_us={took_us} server_req_queue_us=0 "
        f"server_exec_us={handler_us} network_residual_us={0 if failed else took_us - handler_us} cntl_failed={failed}"
    )
    return info(50 + took_us, "app", text, thread=8)


@pytest.mark.parametrize(
    ("handlers_us", "rpc", "suspects"),
    [
        ((300, 9000, 500), "", ["kvw-b"]),
        ((300, 2000, 900), exist_rpc(9000, 910), ["app", "kvw-c"]),
        ((300, 310, 320), exist_rpc(9000, 330), ["app", "kvw-a", "kvw-b", "kvw-c"]),
        ((300, 2000, 900), exist_rpc(9000, 0, failed=1), []),
    ],
    ids=["longest handler", "slow link", "owners look alike", "no answer"],
)
def test_of_owners_asked_side_by_side_only_the_awaited_one_is_suspected(handlers_us, rpc, suspects):
    handlers = [exist_at(pod, took_us) for pod, took_us in zip(ADDRESSES, handlers_us, strict=True)]

    request = only(sdk(9200, 9200, "EXIST", params=THREE), rpc, *handlers)

    assert (request.suspects, request.tags) == (suspects, {})


def test_a_data_worker_s_own_record_is_no_request():
    assert requests_in([worker(900, 300, "REMOTE_GET")]) == []


def test_an_address_that_only_the_caller_printed_gets_its_worker_s_name():
    served = sdk(900, 900), sdk_rpc(850, 800), worker(800, 700)
    unanswered = sdk(99_000, 20_000, status=1001, trace="t2", reply=f"Get->[{A}] RPC timed out")

    assert requests_in(["".join(served) + unanswered])[1].culprit == "kvw-a"
