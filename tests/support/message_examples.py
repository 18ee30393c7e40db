"""An example line for every row of the message table, and what it must add to its trace.

An answer lists the spans as `kind phase rpc microseconds peer flags`, and then the other facts that the line gives.
A line that ends a call is read 5 ms after the line in `after`. A and B are the addresses of the writer and its peer.
"""

from typing import NamedTuple

A, B = "10.0.0.1:31501", "10.0.0.2:31501"
OK = "code: [OK], msg: []"
LATE = "code: [RPC deadline exceeded], msg: [late]"
BROKEN = "code: [Runtime error], msg: [broken]"
TO, FROM = f"src={A}, dst={B}", f"src={B}, dst={A}"
TIMES = "framework_us=900 e2e_us=1000 client_req_framework_us=10 remote_processing_us=970"
ASK = f"Query metadata from master: {B}, objects: k, request id: 1, remainingTime:5ms"
CREATE = f"Create meta to master[{B}], src={A}"
PULL = f"Remote get request:[r1] object:[k], offset[0] size[64], {TO}"
NOTIFY = f"Sync notify update object to workers: {B}, source: {A}, objectKey: k"
DIRECT = f"[TransportGet] Phase latency, endpoint={B}, "


class Example(NamedTuple):
    name: str
    line: str
    answer: str
    after: str = ""


# fmt: off
FRAMEWORK = [
    ("zmq_wire", f"[ZMQ_RPC_FRAMEWORK_SLOW] trace_id=t1 {TIMES} client_rsp_framework_us=20 server_req_queue_us=30 "
     "server_exec_us=100 server_rsp_queue_us=40 network_residual_us=800", "breakdown 1000 10/800/30/100/40/20"),
    ("brpc_wire", f"[BRPC_RPC_FRAMEWORK_SLOW] trace_id=t1 method=datasystem.master.MasterOCService.QueryMeta {TIMES} "
     "server_req_queue_us=30 server_exec_us=100 network_residual_us=840 cntl_error_code=1008 cntl_failed=1",
     "breakdown meta_rpc QueryMeta 1000 10/840/30/100/0/0 unanswered"),
    ("brpc_wire_early", f"[BRPC_RPC_FRAMEWORK_SLOW] trace_id=t1 method=datasystem.WorkerOCService.Get {TIMES} "
     "client_rsp_framework_us=20 server_req_queue_us=30 server_exec_us=100 server_rsp_queue_us=40 "
     "network_residual_us=800", "breakdown entry_rpc Get 1000 10/800/30/100/40/20"),
    ("queue_in", "[ZMQ_RPC_FRAMEWORK_SLOW] phase=SERVER_EXEC_START trace_id=t1 server_req_queue_us=2500", "queue=2500"),
    ("queue_out", "[ZMQ_RPC_FRAMEWORK_SLOW] phase=SERVER_SEND trace_id=t1 server_rsp_queue_us=2600", "queue=2600"),
    ("queue_repeat", "[ZMQ_RPC_FRAMEWORK_SLOW] phase=CLIENT_SEND trace_id=t1 client_req_framework_us=2100", ""),
    ("rpc_retry", f"[RPC Retry]: {LATE}", "rpc data_rpc Pull 5000 B unanswered; instant unanswered; own=A; #rpc_retry",
     PULL),
    ("stub_slow", f"[SLOW_RPC_STUB_GET] dst={B} type=1 hit=0 phase=create total=12ms", "#new_connection"),
    ("stub_create", f"Start to create stub, destAddr: {B}, type: 1", "#new_connection"),
    ("connect_slow", f"[SLOW_WAIT_FOR_CONNECT] ep=tcp://{B} elapsed=15ms trace=t1", "#new_connection"),
    ("connect_failed", f"[WAIT_FOR_CONNECT_FAIL] ep=tcp://{B} status={LATE} trace=t1", ""),
    ("lines_left_out", "[kvwatch] Lines of this trace were left out. The trace was too long.", ""),
    ("urma_connect", f"[URMA_NEED_CONNECT] TryReconnectRemoteWorker finished, remoteAddress={B}", "#new_connection"),
    ("urma_import", "[URMA_CONNECT] Import target jetty elapsed = 12.3ms", "#new_connection"),
    ("stub_failed", f"[RPC_STUB_GET_FAIL] dst={B} type=1 phase=create total=12ms retry=0", "#new_connection"),
    ("deadline_gone", "RPC deadline exceeded before worker dispatch, remaining -5 us", "#deadline_passed"),
    ("deadline_gate", "[ObjectKey k] deadline gate: skip master RPC, client budget exhausted", "#deadline_passed"),
    ("lock_wait", "TryWLock timeout after 5 retries for object key k, cost 191ms", "#lock_wait"),
    ("urma_write", "[URMA_ELAPSED_TOTAL]: Waiting URMA jfc event done after urma_post_jetty_send_wr cost 1.5e+01ms, "
     f"request id:1, src address:{A}, target address:{B}, dataSize:64, status: {OK}", "urma entry_urma 15000 B; own=A"),
    ("urma_write_short", "[URMA_ELAPSED_TOTAL] [urma_request_id:4] urma post to completion cost: 11.8ms, condition "
     f"wait: 11.7ms, src addr:{A}, tgt addr:{B}, status: {BROKEN}", "urma entry_urma 11800 B failed; own=A; #"),
    ("urma_timeout", f"[URMA_WAIT_TIMEOUT] [urma_request_id:4] timedout waiting, elapsedMs=18.250000, srcAddress={A}, "
     f"targetAddress={B}, dataSize=64", "urma entry_urma 18250 B failed; own=A; #"),
    ("urma_timeout_old", "[URMA_WAIT_TIMEOUT] timedout waiting for request: 42", "#urma_failure"),
    ("pipeline_send", f"[PIPLN RH2D]  sender wait done, clientReqId: 7, costUs: 9000, status: {OK}",
     "urma entry_urma 9000"),
    ("pipeline_send_old", f"[PIPLN RH2D] sender wait done, clientReqId: 7, costUs: 9001, status: {OK}",
     "urma entry_urma 9001"),
    ("fallback_refused", "Worker-to-worker TCP fallback payload rejected, rc = too large", "#tcp_fallback_refused"),
    ("fallback_client", "UB write failed, fallback to TCP payload", "#tcp_fallback"),
    ("fallback_worker", "Urma write failed, fallback to tcp, rc = 1004", "#tcp_fallback"),
]
SDK = [
    ("sdk_get_rpc", f"[Client/WorkerRpc] Get done, rpc timeout: 20, path: TCP, costUs: 2011, rc: {LATE}, dst={B}",
     "rpc entry_rpc Get 2011 B unanswered; entry=B"),
    *[(f"sdk_{rpc.lower()}_rpc", f"[Client/WorkerRpc] {rpc} done, count: 1, path: SHM, costUs: 812, rc: {OK}",
       f"rpc entry_rpc {rpc} 812") for rpc in ("Create", "Publish", "Exist", "GetObjMetaInfo")],
    ("sdk_create_finished", f"Finished creating object to worker, object_key: k, path: SHM, cost: 2.510ms, rc: {OK}",
     "rpc entry_rpc Create 2510"),
    ("sdk_publish_finished", "Finished publishing object to worker, object_key: k, cost: 2.51ms",
     "rpc entry_rpc Publish 2510"),
    ("sdk_exist_finished", f"Finished check exist from worker, first object_key: k, cost: 20.100ms, rc: {LATE}",
     "rpc entry_rpc Exist 20100 unanswered"),
    ("sdk_get_finished", f"Finished to get object key from worker, rpc timeout: 20, elapsed: 12.345ms, dst={B}",
     "rpc entry_rpc Get 12345 B; entry=B"),
    ("sdk_get_send", f"Start to send rpc to get object, rpc timeout: 20, dst={B}", "entry=B"),
    ("sdk_get_start", f"Start to get object key from worker, rpc timeout: 20, dst={B}", "entry=B"),
    *[(f"sdk_{verb}_begin_to", f"Begin to {verb} object, client id: c, object key: k, dst={B}", "entry=B")
      for verb in ("get", "create", "publish")],
    *[(f"sdk_{verb}_begin", f"Begin to {verb} object, client id: c, worker address: {B}, object key: k", "entry=B")
      for verb in ("get", "create", "publish", "delete")],
    ("sdk_set_begin", f"[Set] Begin, objectKey: k, clientId: c, worker: {B}, path: SHM", "entry=B"),
    ("sdk_set_done", f"[Set] Done, objectKey: k, totalCost: 3.100ms, status: {OK}", ""),
    ("sdk_set_copy", f"[Set] phase=MemoryCopy costUs=4200 remainingUs=1 size=64 rc={OK}", "step client_process 4200"),
    ("sdk_mset_copy", f"[MSet] phase=TransportMemoryCopy costUs=4300 size=64 keys=2 rc={OK}",
     "step client_process 4300"),
    ("sdk_direct_connect", DIRECT + "slowPhases=[rpc_client_create,connection_acquire], "
     "phasesUs={rpc_client_create:3000,connection_acquire:3100,data_transfer:250}",
     "rpc data_rpc Pull 3350 B; #new_connection"),
    ("sdk_direct_read", DIRECT + "slowPhases=[data_transfer], phasesUs={connection_acquire:4,data_transfer:12200}",
     "rpc data_rpc Pull 12204 B"),
    ("sdk_direct_not_found", f"[TransportGet][Metadata] Object was not found, key: k, status: {BROKEN}",
     "#object_not_found"),
    ("sdk_direct_fallback", f"[TransportGet][DataPlane] Fall back transport, worker: {B}", "#tcp_fallback"),
    ("sdk_direct_query_failed", f"[TransportGet][Metadata] Metadata group failed, meta owner: {B}, status: {LATE}",
     "instant B unanswered"),
    ("sdk_direct_data_failed", f"[TransportGet][Data] Replica read failed, key: k, worker: {B}, status: {LATE}",
     "instant B unanswered"),
    ("sdk_direct_dataplane_failed", f"[TransportGet][DataPlane] Operation failed, worker: {B}, status: {LATE}",
     "instant B unanswered"),
    ("sdk_direct_connection_failed", f"[TransportGet][Connection] Get data plane failed, worker: {B}, status: {LATE}",
     "instant B unanswered"),
    ("sdk_routed_set", f"[TransportSet] worker={B} transport=UB rc=0 latency_us=730",
     "rpc entry_rpc Publish 730 B; entry=B"),
    ("sdk_pipeline_rpc", f"[PIPLN RH2D] client rpc done, keyCount: 4, costUs: 5100, status: {OK}",
     "rpc entry_rpc Get 5100"),
    ("sdk_pipeline_wait", f"[PIPLN RH2D] client wait done, keyCount: 4, costUs: 5200, status: {OK}",
     "rpc data_rpc Pipeline 5200"),
    ("sdk_pipeline_post", f"[PIPLN RH2D] client post process done, keyCount: 4, costUs: 5300, status: {OK}",
     "step client_process 5300"),
]
ENTRY = [
    ("worker_address", f"GOT MASTER ADDRESS: {B} at worker: {A} bind on: {A}", "own=A"),
    ("cluster_member", f"CLUSTER_LIFECYCLE cluster= role=worker state=constructed local_address={A} restart=1",
     "own=A"),
    ("cluster_stopping", "CLUSTER_DEGRADED cluster= role=worker previous_level=0 level=4 reason=shutdown published=1",
     ""),
    ("worker_release", "Git Commit:[85c8fbe6b98a] [2026-08-01 14:34:54 +0800]; Git Branch: 0.8.1", ""),
    ("evicting", "EvictionList size before evict: 335", ""),
    ("node_added", "Event Type: Add Node: 10.77.0.11:57485;1798883248470938623;ACTIVE;start", ""),
    ("node_removed", "Event Type: Remove Node: 10.77.0.12:35517;;ACTIVE;", ""),
    ("cluster_admitted", "CLUSTER_MEMBER_TRANSITION cluster= action=ready_to_initial count=1 sample=[a:1:7f]", ""),
    ("cluster_leaving", "CLUSTER_MEMBER_TRANSITION cluster= action=active_to_pre_leaving count=1 sample=[a:1:7f]", ""),
    ("cluster_failed", "CLUSTER_FAILURE_DETECT cluster= version=5 action=absence_timeout_direct sample=[a:1:7f]", ""),
    ("worker_launched", "Worker non-default flags:", ""),
    ("worker_started", "Worker start success", ""),
    ("worker_stopping", "Worker process executing a shutdown.", ""),
    ("get_done", "[Get] Done, clientId: c, objects: 1, transferPath: TCP, totalCost: 7.250ms, inflightRemoteGet: 0 "
     "exceed 3ms: {Worker to master rpc QueryMeta: 4 ms; ProcessGetObjectRequest: 7 ms; }",
     "handler entry_process Get 7250 (rpc meta_rpc QueryMeta 4000)"),
    ("get_done_list", "[Get] Done, clientId: c, objects: 1, transferPath: UB, totalCost: "
     "exceed 3ms: {ProcessGetObjectRequest: 12 ms; }", "handler entry_process Get 12000"),
    ("queryandget_done", "QueryAndGet done, keyCount: 1, inlineHits: 1, misses: 0, transport: UB, preprocess: 0.003ms, "
     f"localRead: 3.970ms, metadata: 0.000ms, delivery: 0.020ms, total: 3.993ms, status: {OK}",
     "handler entry_process QueryAndGet 3993"),
    ("create_done", "Create done, cost: 0.727ms, ", "handler entry_create Create 727"),
    ("publish_done", "Publish done, cost: 9.000ms, exceed 3ms: {AllocateMemory: 5 ms; Total Publish: 9 ms; }",
     "handler entry_process Publish 9000 (step entry_create 5000)"),
    ("multipublish_done", "MultiPublish done, cost: 4.9ms, ", "handler entry_process MultiPublish 4900"),
    ("exist_done", "Exist done, cost: 0.800ms, ", "handler entry_process Exist 800"),
    ("get_list", "Process Get done, clientId: c, objectKeys: k, subTimeout: 0.The operations of worker Get "
     "exceed 3ms: {ProcessGetObjectRequest: 12 ms; }", "handler entry_process Get 12000"),
    ("create_list", "The operations of worker Create exceed 3ms: {Total Create: 4 ms; }",
     "handler entry_create Create 4000"),
    ("publish_list", "The operations of worker Publish exceed 3ms: {Total Publish: 5 ms; }",
     "handler entry_process Publish 5000"),
    ("multipublish_list", "The operations of worker MultiPublish exceed 3ms: {Total MultiPublish: 6 ms; }",
     "handler entry_process MultiPublish 6000"),
    ("exist_list", "The operations of Exist exceed 3ms: {Total Exist: 7 ms; }", "handler entry_process Exist 7000"),
    ("deleteallcopy_list", "DeleteAllCopy finish with request size: 1, failed size: 0, the operation cost "
     "exceed 3ms: {Total DeleteAllCopy: 8 ms; }", "handler entry_process DeleteAllCopy 8000"),
    ("not_ready", "validate worker state failed. Detail: code: [Not ready], msg: [Worker not ready]",
     "handler entry_process failed"),
    ("get_pool", "[Get] Receive, clientId: c, objects: k, elapsed: 4.000ms, remainingTime: 9.000ms",
     "step entry_pool_wait 4000"),
    ("get_receive", "[Get] Receive, clientId: c, serverApiReadCost: 0.012ms, inflightRemoteGet: 0", ""),
    ("get_pool_old", "Process Get from client: c, objects: k, get threads Statistics: idle(0), elapsed ms: 6, "
     "remainingTime: 9", "step entry_pool_wait 6000"),
    ("pool_timeout", "RPC timeout. time elapsed 25, subTimeout:0, get threads Statistics: idle(0)",
     "step entry_pool_wait 25000 failed; #pool_timeout"),
    ("master_pool_timeout", "RPC timeout. time elapsed 25, timeout:20, DeleteAllCopy threads Statistics: idle(0)",
     "#deadline_passed"),
    ("get_local", f"[Get] Local processing done, clientId: c, objects: 1, remoteObjects: 0, costUs: 610, rc: {OK}", ""),
    ("get_timeout", "ReturnFromGetRequest timeout when get object: k", "instant failed; #deadline_passed"),
    ("not_found", "Can't find object k, clientId c", "#object_not_found"),
    ("l2_read", f"Query from L2 cache use 12.5 millisecond, address: {B}, ifWorkerConnected: 1", "step entry_l2 12500"),
    ("l2_primary_read", "object(k) get from l2 finish, size:64, use 12.300000 millisecond.", "step entry_l2 12300"),
    ("publish_failed", f"Publish failed: {BROKEN}", "#publish_failed"),
]
META = [
    ("query_begin", ASK, "instant QueryMeta B"),
    ("query_done", "[Get] Master query done, targets: 1, hits: 1, cost: 5.100ms", "rpc meta_rpc QueryMeta 5100 B", ASK),
    ("query_done_old", "Query meta success: target num 1, success num 1, elapsed 5.200 ms",
     "rpc meta_rpc QueryMeta 5200 B", ASK),
    ("query_failed", f"Query metadata from master[{B}]: {LATE}, elapsed 20.100 ms",
     "rpc meta_rpc QueryMeta 20100 B unanswered"),
    ("query_failed_old", f"Query metadata from master[{B}]: {LATE}", ""),
    ("query_gave_up", f"Query from master failed, {LATE}", "instant unanswered; #master_request_failed"),
    *[(name, f"{words}: {BROKEN}", "rpc meta_rpc CreateMeta 5000 B; own=A; #master_request_failed", CREATE)
      for name, words in (("meta_gave_up", "RequestingToMaster failed"),
                          ("multi_meta_failed", "CreateMultiMeta attempt failed"),
                          ("multi_meta_gave_up", "CreateMultiMeta retries exhausted"),
                          ("multi_meta_failed_old", "Fail to create all the objects on master"))],
    ("masters_gone", f"Check connection failed: masters are {B}", ""),
    ("meta_done_old", "Request to master success", "rpc meta_rpc CreateMeta 5000 B; own=A", CREATE),
    ("createmeta_begin", CREATE, "instant CreateMeta B; own=A"),
    ("updatemeta_begin", f"Update meta to master[{B}]", "instant UpdateMeta B"),
    *[(f"{rpc.lower()}_rpc", f"[Set] {rpc} RPC done, objectKey: k, costUs: 1230, rc: {OK}, {TO}",
       f"rpc meta_rpc {rpc} 1230 B; own=A") for rpc in ("CreateMeta", "UpdateMeta")],
    ("delete_begin", f"Delete all copy meta from master: {B}", "instant DeleteAllCopyMeta B"),
    ("remove_begin", "[ObjectKey k] Get object from remote failed, start to remove location", "instant RemoveMeta"),
    ("unacked_begin", "[ObjectKey k] delete unacked object meta", "instant RemoveMeta; #unacked_cleanup"),
    ("remove_failed", f"Remove location failed: {BROKEN}", "#remove_location_failed"),
]
MASTER = [
    ("querymeta_served", "QueryMeta done, target num 1, success num 1, cost: 0.612ms, ",
     "callee meta_process QueryMeta 612"),
    *[(f"{rpc.lower()}_served", f"{rpc} done, cost: 1.5ms, ", f"callee meta_process {rpc} 1500")
      for rpc in ("CreateMeta", "UpdateMeta", "CreateCopyMeta")],
    ("deleteallcopymeta_served", "DeleteAllCopyMeta done, object count: 1, cost: 2.5ms",
     "callee meta_process DeleteAllCopyMeta 2500"),
    ("queryandget_served", "[Master] QueryAndGet done, target num: 1, result num: 1, cost: 12.000ms, exceed 3ms: {}",
     "callee meta_process QueryAndGet 12000"),
    ("queryandget_failed", f"[Master] QueryAndGet failed, target num: 1, cost: 13.000ms, status: {BROKEN}",
     "callee meta_process QueryAndGet 13000"),
    ("removemeta_served", "RemoveMeta finished cost 3 ms, ids: k", "callee meta_process RemoveMeta 3000"),
    *[(f"{rpc.lower()}_served_list", f"The operations of master {rpc} exceed 3ms: {{Total {rpc}: 4 ms; }}",
       f"callee meta_process {rpc} 4000")
      for rpc in ("CreateMultiMeta", "CreateMeta", "UpdateMeta", "RemoveMeta", "DeleteAllCopyMeta")],
    ("querymeta_served_list", f"QueryMeta on master {A}, target num 1. The operations of master QueryMeta "
     "exceed 3ms: {Total QueryMeta: 5 ms; }", "callee meta_process QueryMeta 5000"),
    *[(f"{rpc.lower()}_serving", f"Processing {rpc}Req, redirect: 1, {FROM}", "own=A; served a query")
      for rpc in ("QueryMeta", "CreateMeta", "UpdateMeta")],
    ("createmultimeta_serving", f"Processing CreateMultiMeta objectKeys: k1, k2, source: {B}", ""),
    ("purequerymeta_serving", "Master received PureQueryMeta request, object size: 16", ""),
    ("notify_begin", NOTIFY, "instant B"),
    ("notify_done", "Notify update object done.", "rpc meta_notify 5000 B", NOTIFY),
    ("notify_failed", f"DoBinaryCacheInvalidationUnlocked failed, status: {BROKEN}", "rpc meta_notify 5000 B", NOTIFY),
]
DATA = [
    ("pull_begin_old", f"Remote get request:[r1] --({B})--> object:[k], offset[0] size[64]", "instant Pull B"),
    ("pull_begin_arrow", f"Remote get request:[batch] src[{A}] --dst({B})--> objects count[3]",
     "instant Pull B; own=A"),
    ("batch_pull_begin", f"[Get] Remote pull, count: 3, path: UB, {TO}", "instant Pull B; own=A"),
    ("pull_begin", PULL, "instant Pull B; own=A"),
    ("pull_done", f"Remote get success, objectKey: k, path: TCP, cost: 1.250ms, {TO}",
     "rpc data_rpc Pull 1250 B; own=A"),
    ("pull_done_old", "Remote get success, elapsed 5.100 ms", "rpc data_rpc Pull 5100 B; own=A", PULL),
    ("pull_end_old", "Remote get success", "rpc data_rpc Pull 5000 B; own=A", PULL),
    ("pipeline_wait", f"[PIPLN RH2D] worker wait done, keyCount: 4, costUs: 9000, status: {OK}",
     "rpc data_rpc Pipeline 9000"),
    ("pipeline_step", f"[PIPLN RH2D] worker start receiver done, reqId: 7, costUs: 2500, status: {OK}", ""),
    ("batch_pull_done", f"[Get] Remote done, count: 2, path: UB, cost: 0.668ms, {TO}",
     "rpc data_rpc Pull 668 B; own=A"),
    ("fetch_done", "object(k) get from remote finish, size:64, use 1.5 millisecond.", "rpc data_rpc Pull 1500"),
    ("fetch_failed", f"[ObjectKey k] Get from remote failed: {LATE}, elapsed 5.000 ms.",
     "rpc data_rpc Pull 5000 B unanswered; instant unanswered; own=A; #remote_get_failed", PULL),
    ("fetch_not_found", "[ObjectKey k] Object not found in remote worker, elapsed 5.000 ms.",
     "rpc data_rpc Pull 5000 B; own=A; #remote_get_failed", PULL),
    ("fetch_no_memory", "[ObjectKey k] Out of memory, get remote abort, elapsed 5.000 ms.",
     "rpc data_rpc Pull 5000 B; own=A", PULL),
    ("batch_failed", f"BatchGetObjectFromRemoteOnLock failed: {BROKEN}", "#batch_get_failed"),
    ("pull_served_short", f"[GetObjRemote] finish, objKey: k, payloadCnt: 0, cost: 11.980ms, {FROM}, requester={B}",
     "callee data_process Pull 11980; own=A"),
    ("pull_served", f"[GetObjectRemote] finish, objectKey: k, payload size: 1, cost: 0.700ms, dst={A}",
     "callee data_process Pull 700; own=A"),
    ("batch_pull_served", "[Get/RemotePull] finish, count: 1, firstObjectKey: k, payload size: 0, start remainingTime: "
     f"16, cost: 15.100ms, breakdown: exceed 3ms: {{}}, {FROM}", "callee data_process Pull 15100; own=A"),
    ("object_served", f"Processing pull obj[k] offset[0] size[64], hasUrmaInfo[1], cost: 11.900ms, {FROM}",
     "callee data_process Pull 11900; own=A"),
    ("pull_serving_old", f"Processing pull object[k] src[{A}] dst[{B}] offset[0] size[64]", "own=A; served a pull"),
    ("pull_serving", f"Processing pull object[k] offset[0] size[64], {FROM}", "own=A; served a pull"),
    ("batch_pull_serving", f"[Get/RemotePull] Receive, count: 3, remainingTime: 19ms, {FROM}", "own=A"),
    ("batch_pull_serving_old", f"BatchGetObjectRemote request (objectKey, requestId): (k,1) remainingTime:19ms, {FROM}",
     "own=A"),
    ("pull_sent", "send data success with payload size: 3", ""),
]
# fmt: on
EXAMPLES = [Example(*row) for row in FRAMEWORK + SDK + ENTRY + META + MASTER + DATA]
