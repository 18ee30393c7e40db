"""Known messages that look like timings and add nothing to a request. They are not counted as drift.

`benchmarks/upstream_gaps.py` lists the messages of each release that belong here or in `messages`.
"""

from typing import Final

# fmt: off
# A lead is the first words of a message: seven characters or more.
_REPEATS: Final = (
    # Steps of a request that another line times, or that belong to the enclosing handler anyway.
    "Get from remote success, elapsed ", "Get start from client:", "Query from other AZ node use ",
    "DeleteAllCopy request: ", "CopyShmUnitToPayloads, ", "Create meta threads statistics: ", "[UrmaWrite] ",
    "Fetching lock on shared memory takes ",
    '{"event":"metrics_summary"',
)
_OTHER_CALLS: Final = (
    # Handlers of calls that are not split into phases: references, expiry, device objects and streams.
    "[Ref] DecreaseReference ", "[Ref] GDecreaseRef", "[Ref] GIncreaseRef", "worker query global ref number end",
    "InvalidateBuffer end, ", "The operations of Expire", "The operations of master GDec",
    "The operations of master GInc", "GetDataInfo RPC timeout", "GetP2PMeta RPC timeout", "RecvRootInfo RPC timeout",
    "SubscribeReceiveEvent RPC timeout", "Fetch at least ", "Total element fetched ", "Fetching a read-lock ",
    "Fetching a write-lock ", "ForceUnlockMemViemForPages ",
)
_BACKGROUND_WORK: Final = (
    # Copies, eviction and expiry. Some of it runs under a request's trace id, after the request has ended.
    "Process CreateMultiCopyMeta cost: ", "The operations of master CreateCopyMeta",
    "The operations of master CreateMultiCopyMeta", "[TaskId ", "[Throttle] ", "PRIMARY_END_LIFE_DIAG ",
    "Primary end-life ", "Force deleting primary END_LIFE ", "It cost ", "It takes ", "Building slot compact ",
    "The elapsed time of async l2cache is ", "[REMOTE_GET_DELAY_RELEASE_ADD] ",
    # The transports' own threads.
    "[URMA_ELAPSED_POLL_JFC]", "[URMA_ELAPSED_THREAD_SHED]", "[URMA_ELAPSED_NOTIFY]", "[URMA_SEND_", "URMA handshake ",
    "[SLOW_RPC_STUB_REMOVE] ", "The frontend message queue has not been handled ", "InitConn for service ",
    "Stub conn to ", "~ZmqStub ", "Gateway ", "Socket fd ",
    # Membership of the cluster, and the moving of data between its nodes.
    "CLUSTER_", "TOPOLOGY_", "[MemoryRebalance] ", "Finish rebalance task ", "Finish migrate task ", "event=MIGRATE_",
    "[Migrate Data", "MetadataRecoverySelector.", "GetObjectsMatch finish", "Get all object in table ", "Cleanup",
    "EnqueEvent ", "HashRing not found ", "[Processed: ", "etcd keep alive run failed", "Failed to publish EXITING ",
    "The operations of master ReportResource", "The operations of master PushMetaToMaster",
    "The operations of master MigrateMetadata", "The operations of SC master ",
    "The operations of master IfNeedTriggerReconciliation", "The operations of master ReconcileMembershipChange",
    "Worker was hanged about ",
)
_START_AND_STOP: Final = (
    "Async logging buffer duration: ", "RunTimerTask thread start with duration:", "OCMetadataManager init cost:",
    "Wait worker ready cost(ms): ", "WORKER_STARTUP ", "Waiting topology ready ", "Finished waiting for the reconFlag",
    "Reconciliation waited for ", "GiveUpReconciliation held ", "[MASTER_RPC_WARMUP] ", "[URMA_WARMUP] ",
    "[CLIENT_WORKER_WARMUP] ", "[CudaHostMemory] ", "Binding ", "NUMA range table ", "DistributeMemory with policy ",
    "Client can not connect to server for shm fd transfer ", "circuit_breaker_max_isolation_duration_ms=",
    "Metadata manager holder shutdown", "ReplicaManager thread pool shutdown", "Shutdown MetadataManager for ",
    "brpc Server::Join() did not complete ",
)
BACKGROUND_LEADS: Final = _REPEATS + _OTHER_CALLS + _BACKGROUND_WORK + _START_AND_STOP

# Words that stand anywhere in a message, for those that start with a value.
BACKGROUND_PHRASES: Final = (
    ", ReserveGetAndLock elapsed ", "First chunk arrived: key=", "Request completed: key=",
    # Spilling to disk, and eviction.
    ", Read object [", ", Spill object [", ", Delete object [", " bytes from buffer to file, ",
    "RemoveMetaFromMasterForEviction took ",
    # Locks, RPC queues and streams.
    "] Acquire lock takes ", "] Try lock takes ", "] Wait and hold lock duration ", ". Message que ",
    "] Data object map traversal takes ", "] Scan for changes takes ", "] RPC timeout. time elapsed ",
)
# fmt: on
