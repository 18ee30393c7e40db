"""Every INFO message that kvwatch understands, for all releases at once. A new message is one row.

`MessageType` explains the columns. Rows with the same lead are tried in order. If a line has the lead of a timed row
but no row matches it, it is counted as drift. Each row has an example in tests/support/message_examples.py.

For speed, write an optional part as `(?:…|)` and not as `(?:…)?`, and avoid lookahead in frequent messages.
"""

from typing import Final

from kvwatch.logs import life_marks as marks
from kvwatch.logs.message_type import (
    CODE,
    DATA,
    ENTRY,
    FROM_PEER,
    LAST_LIST,
    LIST,
    META,
    MS,
    NOTIFY,
    OWN,
    PEER,
    TO_PEER,
    US,
    WHOLE_MS,
    MessageType,
    Role,
)

_N: Final = r"\d{1,20}"  # an unrecorded span can come out as a whole timestamp

OTHER: Final = MessageType("other", Role.OTHER)
UNREAD: Final = MessageType("unread", Role.UNREAD, tag="unread_timing")
REFUSAL: Final = MessageType("refusal", Role.NOTE)  # any other warning that says who made a call fail
ACCESS: Final = MessageType("access", Role.ACCESS)
# A data worker's own access record of a pull. It is work for another node, and no request.
PULL_RECORD: Final = MessageType("pull_record", Role.CALLEE, "", US, hop=DATA, rpc="Pull")

# Both RPC frameworks split a call into the fields of `RpcBreakdown`.
_CALLER: Final = (
    rf"framework_us=\d+ e2e_us=(?P<us>{_N}) client_req_framework_us=(?P<send>{_N}) remote_processing_us=\d+"
)
_CALLEE: Final = rf"server_req_queue_us=(?P<queue_in>{_N}) server_exec_us=(?P<handler>{_N})"
_NETWORK: Final = rf"network_residual_us=(?P<network>{_N})"
_BREAKDOWNS: Final = (
    MessageType("zmq_wire", Role.BREAKDOWN, "[ZMQ_RPC_FRAMEWORK_SLOW] trace_id=",
                rf"[^ ]* {_CALLER} client_rsp_framework_us=(?P<receive>{_N}) {_CALLEE} "
                rf"server_rsp_queue_us=(?P<queue_out>{_N}) {_NETWORK}"),
    MessageType("brpc_wire", Role.BREAKDOWN, "[BRPC_RPC_FRAMEWORK_SLOW] trace_id=",
                rf"[^ ]* method=(?P<method>[^ ]{{0,200}}) {_CALLER} {_CALLEE} {_NETWORK}"
                r"(?:.* cntl_error_code=(?P<failed>\d+) cntl_failed=1)?"),
    MessageType("brpc_wire_early", Role.BREAKDOWN, "[BRPC_RPC_FRAMEWORK_SLOW] trace_id=",
                rf"[^ ]* method=(?P<method>[^ ]{{0,200}}) {_CALLER} "
                rf"client_rsp_framework_us=(?P<receive>{_N}) {_CALLEE} "
                rf"server_rsp_queue_us=(?P<queue_out>{_N}) {_NETWORK}"),
)  # fmt: skip

ZMQ_PHASE_LEAD: Final = "[ZMQ_RPC_FRAMEWORK_SLOW] phase="
QUEUE_IN: Final = MessageType(
    "queue_in", Role.QUEUE, ZMQ_PHASE_LEAD + "SERVER_EXEC_START ", rf"[^ ]* server_req_queue_us={US}"
)
QUEUE_OUT: Final = MessageType(
    "queue_out", Role.QUEUE, ZMQ_PHASE_LEAD + "SERVER_SEND ", rf"[^ ]* server_rsp_queue_us={US}"
)
# The caller's RPC framework has sent a request or received a reply. The framework line repeats its durations.
CALLER_QUEUE: Final = MessageType("queue_repeat", Role.NOTE, ZMQ_PHASE_LEAD + "CLIENT_")
# kvwatch's own record, among the lines that it hands on when they are not all.
LINES_LEFT_OUT: Final = MessageType("lines_left_out", Role.NOTE, "[kvwatch] Lines of this trace were left out.")
KEY_NOT_FOUND: Final = MessageType(
    "not_found", Role.NOTE, "Can't find object ", r"[^, ]*, clientId", tag="object_not_found"
)
_READ_FAILED: Final = rf".*?(?:worker|meta owner): {PEER}.*?status: {CODE}"

# fmt: off
_FRAMEWORK: Final = (
    *_BREAKDOWNS, QUEUE_IN, QUEUE_OUT, CALLER_QUEUE, LINES_LEFT_OUT,
    MessageType("rpc_retry", Role.END, "[RPC Retry]: ", f"(?:{CODE})?", tag="rpc_retry"),
    MessageType("stub_slow", Role.NOTE, "[SLOW_RPC_STUB_GET] ", tag="new_connection"),
    MessageType("stub_create", Role.NOTE, "Start to create stub", tag="new_connection"),
    MessageType("connect_slow", Role.NOTE, "[SLOW_WAIT_FOR_CONNECT] ", tag="new_connection"),
    MessageType("connect_failed", Role.NOTE, "[WAIT_FOR_CONNECT_FAIL] ", rf"\S* status={CODE}"),
    MessageType("urma_connect", Role.NOTE, "[URMA_NEED_CONNECT] ", tag="new_connection"),
    MessageType("urma_import", Role.NOTE, "[URMA_CONNECT] ", tag="new_connection"),
    MessageType("stub_failed", Role.NOTE, "[RPC_STUB_GET_FAIL] ", tag="new_connection"),
    MessageType("deadline_gone", Role.NOTE, "RPC deadline exceeded", tag="deadline_passed"),
    MessageType("deadline_gate", Role.NOTE, "deadline gate: ", tag="deadline_passed"),
    MessageType("lock_wait", Role.NOTE, "TryWLock ", tag="lock_wait"),
    MessageType("urma_write", Role.URMA, "[URMA_ELAPSED_TOTAL]: ",
                rf".*?cost {MS}ms, (?:.*?src address:{OWN})?(?:.*?target address:{PEER})?.*?status: {CODE}",
                phase="entry_urma"),
    MessageType("urma_write_short", Role.URMA, "[URMA_ELAPSED_TOTAL] ",
                rf".*?cost: {MS}ms, (?:.*?src addr:{OWN})?(?:.*?tgt addr:{PEER})?.*?status: {CODE}",
                phase="entry_urma"),
    MessageType("urma_timeout", Role.URMA, "[URMA_WAIT_TIMEOUT] ",
                rf".*?elapsedMs={MS}(?:.*?srcAddress={OWN})?(?:.*?targetAddress={PEER})?",
                phase="entry_urma", failed=True),
    MessageType("urma_timeout_old", Role.NOTE, "[URMA_WAIT_TIMEOUT] timedout waiting for request: ",
                tag="urma_failure"),
    *(MessageType(name, Role.URMA, f"[PIPLN RH2D] {gap}sender wait done", rf".*?costUs: {US}, status: {CODE}",
                  phase="entry_urma")
      for name, gap in (("pipeline_send", " "), ("pipeline_send_old", ""))),
)

_SDK: Final = (
    MessageType("sdk_get_rpc", Role.RPC, "[Client/WorkerRpc] Get done, ",
                rf"[^\[]*costUs: {US}, rc: {CODE}(?:.*, dst={PEER}|)",
                hop=ENTRY, rpc="Get", client=True, relayed=("RPC Retry detail", "to master")),
    *(MessageType(f"sdk_{rpc.lower()}_rpc", Role.RPC, f"[Client/WorkerRpc] {rpc} done, ",
                  rf"[^\[]*costUs: {US}, rc: {CODE}", hop=ENTRY, rpc=rpc, client=True, relayed=("to master",))
      for rpc in ("Create", "Publish", "Exist", "GetObjMetaInfo")),
    *(MessageType(f"sdk_{rpc.lower()}_finished", Role.RPC, lead, rf".*?, cost: {MS}ms(?:, rc: {CODE}|)",
                  hop=ENTRY, rpc=rpc, client=True, fallback=True, relayed=("to master",))
      for rpc, lead in (("Create", "Finished creating object to worker, "),
                        ("Publish", "Finished publishing object to worker, "),
                        ("Exist", "Finished check exist from worker, "))),
    MessageType("sdk_get_finished", Role.RPC, "Finished to get object key from worker, ",
                rf".*?elapsed: {MS}ms(?:, dst={PEER}|)", hop=ENTRY, rpc="Get", client=True),
    *(MessageType(name, Role.NOTE, lead, f"(?:.*, dst={PEER}|)", hop=ENTRY, client=True)
      for name, lead in (("sdk_get_send", "Start to send rpc to get object"),
                         ("sdk_get_start", "Start to get object key from worker"))),
    *(MessageType(f"sdk_{verb}_begin_to", Role.NOTE, f"Begin to {verb} object, client id: ", f".*, dst={PEER}",
                  hop=ENTRY, client=True)
      for verb in ("get", "create", "publish")),
    MessageType("sdk_set_begin", Role.NOTE, "[Set] Begin, ", rf"(?:.*, worker: {PEER}|)", hop=ENTRY, client=True),
    *(MessageType(f"sdk_{verb}_begin", Role.NOTE, f"Begin to {verb} object, client id: ",
                  rf"(?:[^,]*, worker address: {PEER}|)", hop=ENTRY, client=True)
      for verb in ("get", "create", "publish", "delete")),
    MessageType("sdk_set_done", Role.NOTE, "[Set] Done, ", rf".*, totalCost: {MS}ms", client=True),
    MessageType("sdk_set_copy", Role.STEP, "[Set] phase=", rf"\w+ costUs={US}",
                phase="client_process", client=True),
    MessageType("sdk_mset_copy", Role.STEP, "[MSet] phase=", rf"\w+ costUs={US}",
                phase="client_process", client=True),
    # The duration of a direct read is the sum of its steps.
    MessageType("sdk_direct_connect", Role.RPC, "[TransportGet] Phase latency, ",
                rf"endpoint={PEER}, slowPhases=\[[^\]]*?connect.*?phasesUs=\{{(?P<cost_list>[^}}]{{1,4096}})",
                hop=DATA, rpc="Pull", client=True, tag="new_connection"),
    MessageType("sdk_direct_read", Role.RPC, "[TransportGet] Phase latency, ",
                rf"endpoint={PEER}, .*?phasesUs=\{{(?P<cost_list>[^}}]{{1,4096}})", hop=DATA, rpc="Pull", client=True),
    MessageType("sdk_direct_not_found", Role.NOTE, "[TransportGet][Metadata] Object was not found",
                client=True, tag="object_not_found"),
    MessageType("sdk_direct_fallback", Role.NOTE, "[TransportGet][DataPlane] Fall back transport",
                client=True, tag="tcp_fallback"),
    MessageType("sdk_direct_query_failed", Role.END, "[TransportGet][Metadata] ", _READ_FAILED, hop=META, client=True),
    *(MessageType(f"sdk_direct_{part.lower()}_failed", Role.END, f"[TransportGet][{part}] ", _READ_FAILED,
                  hop=DATA, client=True)
      for part in ("Data", "DataPlane", "Connection")),
    MessageType("sdk_routed_set", Role.RPC, "[TransportSet] worker=", rf"{PEER} .*?latency_us={US}",
                hop=ENTRY, rpc="Publish", client=True, fallback=True),
    MessageType("sdk_pipeline_rpc", Role.RPC, "[PIPLN RH2D] client rpc done", rf".*?costUs: {US}, status: {CODE}",
                hop=ENTRY, rpc="Get", client=True, fallback=True),
    MessageType("sdk_pipeline_wait", Role.RPC, "[PIPLN RH2D] client wait done", rf".*?costUs: {US}",
                hop=DATA, rpc="Pipeline", client=True),
    MessageType("sdk_pipeline_post", Role.STEP, "[PIPLN RH2D] client post process done", rf".*?costUs: {US}",
                phase="client_process", client=True),
)

_LIFE: Final = (
    MessageType("worker_address", Role.NOTE, "GOT MASTER ADDRESS: ", rf".*? at worker: {OWN}"),
    MessageType("worker_launched", Role.NOTE, "Worker non-default flags", life_mark=marks.LAUNCHED),
    MessageType("worker_started", Role.NOTE, "Worker start success", life_mark=marks.STARTED),
    MessageType("worker_stopping", Role.NOTE, "Worker process executing a shutdown.", life_mark=marks.STOPPING),
    MessageType("cluster_member", Role.NOTE, "CLUSTER_LIFECYCLE ", rf".*? role=worker \S* local_address={OWN}"),
    MessageType("cluster_stopping", Role.NOTE, "CLUSTER_DEGRADED ", r".*? role=worker .*? reason=shutdown",
                life_mark=marks.STOPPING),
    MessageType("worker_release", Role.OTHER, "Git Commit:", life_mark=marks.RELEASE),
    MessageType("evicting", Role.OTHER, "EvictionList size before evict", life_mark=marks.EVICTING),
    MessageType("node_added", Role.OTHER, "Event Type: Add Node: ", r"\S*;start\s*$", life_mark=marks.JOINED),
    MessageType("node_removed", Role.OTHER, "Event Type: Remove Node: ", life_mark=marks.LEFT),
    MessageType("cluster_admitted", Role.OTHER, "CLUSTER_MEMBER_TRANSITION ", r"\S* action=ready_to_initial ",
                life_mark=marks.JOINED),
    MessageType("cluster_leaving", Role.OTHER, "CLUSTER_MEMBER_TRANSITION ", r"\S* action=active_to_pre_leaving ",
                life_mark=marks.LEFT),
    MessageType("cluster_failed", Role.OTHER, "CLUSTER_FAILURE_DETECT ",
                r".* action=(?:absence_timeout|active_summary_confirmed)", life_mark=marks.LEFT),
)

_ENTRY: Final = (
    MessageType("get_done", Role.HANDLER, "[Get] Done, ", rf".*, totalCost: {MS}ms[^e]*(?:emoteGet: -?\d+ |){LIST}",
                rpc="Get"),
    MessageType("get_done_list", Role.HANDLER, "[Get] Done, ", rf".*, totalCost: ?(?=exceed|\s*$){LIST}", rpc="Get"),
    MessageType("queryandget_done", Role.HANDLER, "QueryAndGet done, ", rf".*?, total: {MS}ms", rpc="QueryAndGet"),
    *(MessageType(f"{rpc.lower()}_done", Role.HANDLER, f"{rpc} done, ", rf"cost: {MS}ms,? ?{LIST}", rpc=rpc)
      for rpc in ("Create", "Publish", "MultiPublish", "Exist")),
    # These print only a list; its total, if any, is the duration.
    *(MessageType(f"{rpc.lower()}_list", Role.HANDLER, lead, LAST_LIST, rpc=rpc)
      for rpc, lead in (("Get", "Process Get done, "),
                        ("Create", "The operations of worker Create "),
                        ("Publish", "The operations of worker Publish "),
                        ("MultiPublish", "The operations of worker MultiPublish "),
                        ("Exist", "The operations of Exist "),
                        ("DeleteAllCopy", "DeleteAllCopy finish with "))),
    MessageType("not_ready", Role.HANDLER, "validate worker state failed", failed=True),
    MessageType("get_pool", Role.POOL, "[Get] Receive, ", rf".*, elapsed: {WHOLE_MS}\.\d+ms",
                phase="entry_pool_wait"),
    MessageType("get_receive", Role.NOTE, "[Get] Receive, ", r".*(?:serverApiReadCost|remainingUs): "),
    MessageType("get_pool_old", Role.POOL, "Process Get from client: ", rf".*, elapsed ms: {WHOLE_MS}",
                phase="entry_pool_wait"),
    MessageType("pool_timeout", Role.POOL, "RPC timeout. time elapsed ", rf"{WHOLE_MS}, subTimeout",
                phase="entry_pool_wait", tag="pool_timeout", failed=True),
    MessageType("master_pool_timeout", Role.NOTE, "RPC timeout. time elapsed ", r"\d+, (?:realT|t)imeout",
                tag="deadline_passed"),
    MessageType("get_local", Role.NOTE, "[Get] Local processing done, ", rf".*?costUs: {US}"),
    MessageType("get_timeout", Role.TIMEOUT, "ReturnFromGetRequest timeout", tag="deadline_passed"),
    KEY_NOT_FOUND,
    MessageType("l2_read", Role.STEP, "Query from L2 cache use ", rf"{MS} millisecond", phase="entry_l2"),
    MessageType("l2_primary_read", Role.STEP, "object(", rf"[^ ]* get from l2 finish, size:\d+, use {MS} milli",
                phase="entry_l2"),
    MessageType("publish_failed", Role.NOTE, "Publish failed", tag="publish_failed"),
)

_META: Final = (
    MessageType("query_begin", Role.BEGIN, "Query metadata from master: ", f"{PEER}|", hop=META, rpc="QueryMeta"),
    MessageType("query_done", Role.RPC, "[Get] Master query done, ", rf".*cost: {MS}ms",
                hop=META, rpc="QueryMeta", fans_out=True),
    MessageType("query_done_old", Role.RPC, "Query meta success: ", rf".*elapsed {MS} ms",
                hop=META, rpc="QueryMeta", fans_out=True),
    MessageType("query_failed", Role.RPC, "Query metadata from master[", rf"{PEER}\]: {CODE}.*, elapsed {MS} ms",
                hop=META, rpc="QueryMeta"),
    MessageType("query_failed_old", Role.NOTE, "Query metadata from master[", r"(?!.*, elapsed )"),
    MessageType("query_gave_up", Role.END, "Query from master failed", f"(?:.*?{CODE})?",
                hop=META, tag="master_request_failed"),
    MessageType("meta_gave_up", Role.END, "RequestingToMaster failed", f"(?:.*?{CODE})?",
                hop=META, tag="master_request_failed"),
    *(MessageType(name, Role.END, lead, f"(?:.*?{CODE})?", hop=META, tag="master_request_failed")
      for name, lead in (("multi_meta_failed", "CreateMultiMeta attempt failed"),
                         ("multi_meta_gave_up", "CreateMultiMeta retries exhausted"),
                         ("multi_meta_failed_old", "Fail to create all the objects on master"))),
    MessageType("masters_gone", Role.NOTE, "Check connection failed: ", "masters are ", hop=META, failed=True),
    MessageType("meta_done_old", Role.END, "Request to master success", hop=META),
    *(MessageType(f"{verb.lower()}meta_begin", Role.BEGIN, f"{verb} meta to master[", f"{PEER}?(?:.*, src={OWN}|)",
                  hop=META, rpc=f"{verb}Meta") for verb in ("Create", "Update")),
    *(MessageType(f"{rpc.lower()}_rpc", Role.RPC, f"[Set] {rpc} RPC done, ",
                  rf".*, costUs: {US}, rc: {CODE}{TO_PEER}", hop=META, rpc=rpc)
      for rpc in ("CreateMeta", "UpdateMeta")),
    MessageType("delete_begin", Role.BEGIN, "Delete all copy meta from master: ", f"{PEER}|",
                hop=META, rpc="DeleteAllCopyMeta"),
    MessageType("remove_begin", Role.BEGIN, "Get object from remote failed, start to remove",
                hop=META, rpc="RemoveMeta"),
    MessageType("unacked_begin", Role.BEGIN, "delete unacked object meta",
                hop=META, rpc="RemoveMeta", tag="unacked_cleanup"),
    MessageType("remove_failed", Role.NOTE, "Remove location failed", tag="remove_location_failed"),
)

_MASTER: Final = (
    *(MessageType(f"{rpc.lower()}_served", Role.CALLEE, lead, rf".*?cost: {MS}ms,? ?{LIST}", hop=META, rpc=rpc)
      for rpc, lead in (("QueryMeta", "QueryMeta done, "), ("CreateMeta", "CreateMeta done, "),
                        ("UpdateMeta", "UpdateMeta done, "), ("DeleteAllCopyMeta", "DeleteAllCopyMeta done, "),
                        ("CreateCopyMeta", "CreateCopyMeta done, "),
                        ("QueryAndGet", "[Master] QueryAndGet done, "))),
    MessageType("queryandget_failed", Role.CALLEE, "[Master] QueryAndGet failed, ", rf".*?cost: {MS}ms",
                hop=META, rpc="QueryAndGet"),
    MessageType("removemeta_served", Role.CALLEE, "RemoveMeta finished cost ", rf"{MS} ms",
                hop=META, rpc="RemoveMeta"),
    *(MessageType(f"{rpc.lower()}_served_list", Role.CALLEE, lead, LAST_LIST, hop=META, rpc=rpc)
      for rpc, lead in (("CreateMultiMeta", "The operations of master CreateMultiMeta"),
                        ("CreateMeta", "The operations of master CreateMeta "),
                        ("UpdateMeta", "The operations of master UpdateMeta "),
                        ("RemoveMeta", "The operations of master RemoveMeta"),
                        ("DeleteAllCopyMeta", "The operations of master DeleteAllCopyMeta"),
                        ("QueryMeta", "QueryMeta on master "))),
    *(MessageType(f"{rpc.lower()}_serving", Role.CALLEE_RAN, f"Processing {rpc}Req", f"(?:.*, dst={OWN}|)",
                  hop=META, rpc=rpc)
      for rpc in ("QueryMeta", "CreateMeta", "UpdateMeta")),
    MessageType("createmultimeta_serving", Role.NOTE, "Processing CreateMultiMeta", hop=META, rpc="CreateMultiMeta"),
    MessageType("purequerymeta_serving", Role.NOTE, "Master received PureQueryMeta", hop=META, rpc="QueryMeta"),
    MessageType("notify_begin", Role.BEGIN, "Sync notify update object to workers: ", f"{PEER}|", hop=NOTIFY),
    MessageType("notify_done", Role.END, "Notify update object done", hop=NOTIFY),
    MessageType("notify_failed", Role.END, "DoBinaryCacheInvalidationUnlocked failed", f"(?:.*?{CODE})?",
                hop=NOTIFY),
)

_DATA: Final = (
    MessageType("pull_begin_old", Role.BEGIN, "Remote get request:[", rf"[^\]]*\] --\({PEER}", hop=DATA, rpc="Pull"),
    MessageType("pull_begin_arrow", Role.BEGIN, "Remote get request:[", rf"[^\]]*\] src\[{OWN}?\] --dst\({PEER}",
                hop=DATA, rpc="Pull"),
    MessageType("batch_pull_begin", Role.BEGIN, "[Get] Remote pull, ", TO_PEER, hop=DATA, rpc="Pull"),
    MessageType("pull_begin", Role.BEGIN, "Remote get request:[", TO_PEER, hop=DATA, rpc="Pull"),
    MessageType("pull_done", Role.RPC, "Remote get success, ", rf".*, cost: {MS}ms{TO_PEER}", hop=DATA, rpc="Pull"),
    MessageType("pull_done_old", Role.RPC, "Remote get success, ", rf"elapsed {MS} ms", hop=DATA, rpc="Pull"),
    MessageType("pull_end_old", Role.END, "Remote get success", r"\s*$", hop=DATA),
    MessageType("pipeline_wait", Role.RPC, "[PIPLN RH2D] worker wait done", rf".*?costUs: {US}",
                hop=DATA, rpc="Pipeline"),
    MessageType("pipeline_step", Role.NOTE, "[PIPLN RH2D] ", r" ?worker [a-z ]*(?:local|receiver) done"),
    MessageType("batch_pull_done", Role.RPC, "[Get] Remote done, ", rf".*, cost: {MS}ms{TO_PEER}",
                hop=DATA, rpc="Pull"),
    MessageType("fetch_done", Role.RPC, "object(", rf".*\) get from remote finish, size:\d+, use {MS} milli",
                hop=DATA, rpc="Pull", fallback=True),
    MessageType("fetch_failed", Role.END, "Get from remote failed", f"(?:: {CODE})?",
                hop=DATA, tag="remote_get_failed"),
    MessageType("fetch_not_found", Role.END, "Object not found in remote worker", hop=DATA, tag="remote_get_failed"),
    MessageType("fetch_no_memory", Role.END, "Out of memory, get remote abort", hop=DATA),
    MessageType("batch_failed", Role.NOTE, "BatchGetObjectFromRemoteOnLock failed", tag="batch_get_failed"),
    MessageType("pull_served_short", Role.CALLEE, "[GetObjRemote] finish, ", rf".*, cost: {MS}ms{FROM_PEER}",
                hop=DATA, rpc="Pull"),
    MessageType("pull_served", Role.CALLEE, "[GetObjectRemote] finish, ", rf".*, cost: {MS}ms{FROM_PEER}",
                hop=DATA, rpc="Pull"),
    MessageType("batch_pull_served", Role.CALLEE, "[Get/RemotePull] finish, ",
                rf".*, cost: {MS}ms(?:, breakdown: {LIST})?{FROM_PEER}", hop=DATA, rpc="Pull"),
    MessageType("object_served", Role.CALLEE, "Processing pull obj", rf".*, cost: {MS}ms{FROM_PEER}",
                hop=DATA, rpc="Pull", fallback=True),
    MessageType("pull_serving_old", Role.CALLEE_RAN, "Processing pull object[", rf"[^\]]*\] src\[{OWN}",
                hop=DATA, rpc="Pull"),
    MessageType("pull_serving", Role.CALLEE_RAN, "Processing pull obj", f"(?:.*, dst={OWN}|)", hop=DATA, rpc="Pull"),
    # These show that a handler was at work, without counting as one more.
    *(MessageType(name, Role.NOTE, lead, f"(?:.*, dst={OWN}|)", hop=DATA, rpc="Pull")
      for name, lead in (("batch_pull_serving", "[Get/RemotePull] Receive, "),
                         ("batch_pull_serving_old", "BatchGetObjectRemote request "),
                         ("pull_sent", "send data success"))),
)
# fmt: on

MESSAGES: Final = _FRAMEWORK + _SDK + _LIFE + _ENTRY + _META + _MASTER + _DATA

# Warnings whose telling words stand anywhere in the text. The first that is found decides.
PHRASES: Final = (
    MessageType("fallback_refused", Role.NOTE, "TCP fallback payload rejected", tag="tcp_fallback_refused"),
    MessageType("fallback_client", Role.NOTE, "fallback to TCP", tag="tcp_fallback"),
    MessageType("fallback_worker", Role.NOTE, "fallback to tcp", tag="tcp_fallback"),
)

# Skipped before a lead is looked for.
GATE_PREFIXES: Final = ("[PLOG] ", "[SLOW LOG] ")
SUBJECT_PREFIXES: Final = ("[ObjectKey ", "[Client ")
