"""Traces in the wordings of releases that cannot be run here, beyond those in the field cases."""

from support.engine import requests_in
from support.lines import ADDRESSES, OK, access, info, sdk, worker

A, B, C = ADDRESSES.values()
LATE = "code: [RPC deadline exceeded], msg: [late]"
PULLS = f"Remote get request:[r] object:[k], offset[0] size[1], src={A}, dst={C}"


def answer(*lines):
    """The largest phase with its time, and the suspects."""
    (request,) = requests_in(["".join(lines)])
    return request.dominant_phase, request.phases[request.dominant_phase], request.suspects


def brpc(at_us, pod, method, took_us, handler_us, **fields):
    text = (
        f"[BRPC_RPC_FRAMEWORK_SLOW] trace_id=t1 method=datasystem.{method} framework_us=1 e2e_us={took_us} "
        f"client_req_framework_us=0 remote_processing_us={took_us} server_req_queue_us=0 server_exec_us={handler_us} "
        f"network_residual_us={took_us - handler_us if handler_us else 0} cntl_failed={int(not handler_us)}"
    )
    return info(at_us, pod, text, **fields)


def direct_get(took_us, query_us, pull_us, **fields):
    steps = f"client.rpc.direct_query_and_get:{query_us},client.rpc.direct_get_data:{pull_us},client.process.get:30"
    return sdk(took_us, took_us, params=f"Object_key:k,timeout:0,latencySummary:{{{steps}}}", **fields)


def direct_pull(at_us, took_us, peer, **fields):
    steps = f"slowPhases=[data_transfer], phasesUs={{data_transfer:{took_us}}}"
    return info(at_us, "app", f"[TransportGet] Phase latency, endpoint={peer}, {steps}", **fields)


def test_a_batch_pull_with_no_end_line_lasts_until_its_handler_ends():
    assert answer(
        info(50, "kvw-a", f"Remote get request:[batch] src[{A}] --dst({C})--> objects count[3]"),
        info(25_000_160, "kvw-c", f"Processing pull object[k] src[{C}] dst[{A}] offset[0] size[4096]"),
        info(25_009_000, "kvw-c", "send data success with payload size: 3"),
        worker(9300, 9300),
    ) == ("data_rpc", 9250, ["kvw-a", "kvw-c"])


def test_a_direct_pull_that_timed_out_names_the_data_worker():
    failed = info(20_010, "app", f"[TransportGet][Data] Replica read failed, key: k, worker: {C}, status: {LATE}")

    assert answer(direct_pull(20_000, 19_600, C), failed, direct_get(20_050, 280, 19_700, status=1001)) == (
        "data_rpc", 19_700, [C],
    )  # fmt: skip


def test_a_direct_query_that_timed_out_names_the_owner_in_both_forms():
    record = direct_get(20_050, 20_000, 0, status=1001, reply=f"QueryAndGet->[{B}] RPC timed out")

    for service, phase in (("master.MasterOCService", "meta_rpc"), ("WorkerOCService", "entry_rpc")):
        failed = brpc(19_900, "app", f"{service}.QueryAndGet", 19_800, 0, thread=8)
        assert answer(failed, record) == (phase, 20_000, [B])


def test_of_direct_pulls_side_by_side_the_last_counts():
    served = [
        info(at_us, pod, f"[GetObjectRemote] finish, objectKey: k, cost: {ms}ms, dst={ADDRESSES[pod]}")
        for at_us, pod, ms in ((5900, "kvw-b", 5.4), (11_900, "kvw-c", 11.4))
    ]
    pulls = direct_pull(6000, 5600, B, thread=8), direct_pull(12_000, 11_600, C, thread=9)

    assert answer(*served, *pulls, direct_get(12_100, 300, 11_700)) == ("data_process", 11_400, ["kvw-c"])


def test_a_data_worker_s_record_times_a_pull_that_printed_no_end():
    lines = info(50, "kvw-a", PULLS), access(4000, "kvw-c", "DS_POSIX_REMOTE_GET", 3800), worker(4300, 4300)

    assert answer(*lines) == ("data_process", 3800, ["kvw-c"])


def test_a_get_that_changes_thread_after_each_call_keeps_its_peers():
    assert answer(
        info(50, "kvw-a", f"Query metadata from master: {B}, object_count: 1", thread=11),
        info(400, "kvw-a", PULLS, thread=12),
        brpc(9000, "kvw-a", "WorkerWorkerOCService.GetObjectRemote", 8550, 200, thread=13),
        info(9110, "kvw-a", "object(k) get from remote finish, size:1, use 8.75 millisecond.", thread=13),
        worker(9300, 9300, thread=13),
    ) == ("data_network", 8350, [C, "kvw-a"])


def test_a_data_worker_that_changes_thread_keeps_all_its_writes():
    write = f"[URMA_ELAPSED_TOTAL]: total cost 4ms, src address:{C}, target address:{A}, status: {OK}"

    assert answer(
        info(4500, "kvw-c", write, thread=11),
        info(9000, "kvw-c", write, thread=12),
        info(9050, "kvw-c", f"[Get/RemotePull] finish, count: 2, cost: 8.700ms, src={A}, dst={C}", thread=12),
        info(9200, "kvw-a", f"[Get] Remote done, count: 2, path: UB, cost: 9.100ms, src={A}, dst={C}"),
        worker(9300, 9300),
    ) == ("data_urma", 8000, ["kvw-c"])


def test_a_framework_line_long_after_a_query_s_announcement_is_still_that_query_s():
    fields = (
        "framework_us=1 e2e_us=8000 client_req_framework_us=0 remote_processing_us=8000 client_rsp_framework_us=0 "
        "server_req_queue_us=7000 server_exec_us=100 server_rsp_queue_us=0 network_residual_us=900"
    )

    assert answer(
        info(50, "kvw-a", f"Query metadata from master: {B}, objects: k"),
        info(9000, "kvw-a", f"[ZMQ_RPC_FRAMEWORK_SLOW] trace_id=t1 {fields}"),
        worker(9300, 9300),
    ) == ("meta_queue", 7000, [B])
