"""The operations and status codes of access records."""

from typing import Final

SDK: Final = "sdk"
WORKER: Final = "worker"
SIDES: Final = (SDK, WORKER)

# Prefix in the log: the side that writes it, and what stands for it in an op's name.
_FAMILIES: Final = {
    "DS_KV_CLIENT_": (SDK, ""),
    "DS_OBJECT_CLIENT_": (SDK, "object_"),
    "DS_HETERO_CLIENT_": (SDK, "hetero_"),
    "DS_STREAM_": (SDK, "stream_"),
    "DS_POSIX_": (WORKER, ""),
}

# The worker's RPC that completes an op, as INFO lines name it.
_FINAL_RPCS: Final = {
    "Get": ("get", "object_get", "hetero_mgeth2d", "hetero_asyncmgeth2d"),
    "QueryAndGet": ("query_and_get",),
    "Create": ("create", "object_create"),
    "MultiCreate": ("mcreate", "multi_create"),
    "Publish": ("set", "publish", "object_put", "object_publish"),
    "MultiPublish": ("mset", "msetnx", "multipublish", "hetero_msetd2h", "hetero_asyncmsetd2h"),
    "Exist": ("exist", "hetero_exist"),
    "DeleteAllCopy": ("delete", "delete_all_copy", "hetero_delete"),
}
# A data worker's records of the pulls that it served.
_SERVED: Final = frozenset({"remote_get", "remote_mget"})
# Any other worker operation is unknown: it may be a new way to serve a request, so it counts as drift.
_STREAM_OPS: Final = """create_producer close_producer subscribe close_consumer delete_stream query_producers_num
    query_consumers_num"""
_REFERENCE_OPS: Final = "gincreaseref gdecreaseref releasegrefs query_global_ref_num"
_OTHER_WORKER_OPS: Final = frozenset(f"expire {_REFERENCE_OPS} {_STREAM_OPS}".split())
_OTHER_HETERO_OPS: Final = """init shutdown generatekey devpublish devsubscribe devmget devmset devdelete
    async_devdelete devlocaldelete getmetainfo preregisterdevicememory"""
# Every op that a known release can log as a request.
OP_NAMES: Final = frozenset({
    *[name for names in _FINAL_RPCS.values() for name in names],
    *_OTHER_WORKER_OPS,
    *[f"object_{name}" for name in _REFERENCE_OPS.split()],
    *[f"hetero_{name}" for name in _OTHER_HETERO_OPS.split()],
    *[f"stream_{name}" for name in _STREAM_OPS.split()],
})  # fmt: skip
WRITING_OPS: Final = frozenset(
    [name for rpc, names in _FINAL_RPCS.items() for name in names if rpc.endswith(("Create", "Publish"))]
)
# The SDK copies their values between host and device, and logs nothing of that.
DEVICE_COPY_OPS: Final = frozenset({"hetero_mgeth2d", "hetero_asyncmgeth2d", "hetero_msetd2h", "hetero_asyncmsetd2h"})

# Their SIZE field is zero, a count, a key's length or the size of the first object only.
_SIZELESS: Final = {
    SDK: frozenset({"delete", "exist", "expire", "hetero_delete", "hetero_exist", "mset"}),
    WORKER: frozenset({"multi_create", "multipublish", "exist", "expire"}),
}
# In 0.9, a worker's records of these often lack `logSampled:true` although nothing is sampled out.
_UNMARKED: Final = frozenset({"get", "multipublish"})

STATUS_OK: Final = 0
STATUS_NOT_FOUND: Final = 3
STATUS_OUT_OF_MEMORY: Final = 6
STATUS_DEADLINE: Final = 1001
UNANSWERED_STATUSES: Final = frozenset({1000, 1001, 1002, 1011, 1012})
# How status texts spell those codes: the transport gave no answer.
UNANSWERED_CODE_TEXTS: Final = frozenset(
    {"RPC cancelled", "RPC deadline exceeded", "RPC unavailable", "RPC peer dead", "RPC network blip"}
)
# The callee had no room, was not ready, was leaving, or has started again and does not know its client.
REFUSING_STATUSES: Final = frozenset({STATUS_OUT_OF_MEMORY, 8, 13, 18, 21, 23, 31, 2003})
REFUSING_CODE_TEXTS: Final = frozenset(
    {
        "Out of memory",
        "Not ready",
        "No space available",
        "Shutting down",
        "The worker is exiting",
        "The write back queue is full",
    }
)

_STATUS_RUNS: Final = {
    0: """OK DUPLICATED INVALID NOT_FOUND KVSTORE_ERROR RUNTIME_ERROR OUT_OF_MEMORY IO_ERROR NOT_READY
        NOT_AUTHORIZED UNKNOWN_ERROR INTERRUPTED OUT_OF_RANGE NO_SPACE NOT_LEADER_MASTER RECOVERY_ERROR
        RECOVERY_IN_PROGRESS FILE_NAME_TOO_LONG FILE_LIMIT_REACHED TRY_AGAIN DATA_INCONSISTENCY
        SHUTTING_DOWN WORKER_ABNORMAL CLIENT_WORKER_DISCONNECT WORKER_TIMEOUT MASTER_TIMEOUT
        NOT_FOUND_IN_L2CACHE REPLICA_NOT_READY CLIENT_WORKER_VERSION_MISMATCH SERVER_FD_CLOSED
        RETRY_IF_LEAVING SCALE_DOWN SCALING CLIENT_DEADLOCK LRU_HARD_LIMIT LRU_SOFT_LIMIT NOT_SUPPORTED
        NO_AVAILABLE_WORKER NOT_OWNER METADATA_OWNER_UNAVAILABLE""",
    1000: """RPC_CANCELLED RPC_DEADLINE_EXCEEDED RPC_UNAVAILABLE RPC_STREAM_END URMA_ERROR RDMA_ERROR
        URMA_NEED_CONNECT RDMA_NEED_CONNECT URMA_TRY_AGAIN URMA_CONNECT_FAILED URMA_WAIT_TIMEOUT
        RPC_PEER_DEAD RPC_NETWORK_BLIP""",
    2000: """OC_ALREADY_SEALED OC_OBJECT_NOT_IN_USED OC_REMOTE_GET_NOT_ENOUGH WRITE_BACK_QUEUE_FULL
        OC_KEY_ALREADY_EXIST WORKER_PULL_OBJECT_NOT_FOUND BUFFER_DEPRECATED URMA_WORKER_UNAVAILABLE
        URMA_DATA_WORKER_UNAVAILABLE URMA_READ_SOURCE_DENIED""",
    3000: """SC_STREAM_NOT_FOUND SC_PRODUCER_NOT_FOUND SC_CONSUMER_NOT_FOUND SC_END_OF_PAGE
        SC_STREAM_IN_RESET_STATE SC_WORKER_WAS_LOST SC_STREAM_IN_USE SC_STREAM_DELETE_IN_PROGRESS
        SC_STREAM_RESOURCE_ERROR SC_ALREADY_CLOSED SC_STREAM_NOTIFICATION_PENDING""",
    5000: "ACL_ERROR HCCL_ERROR FUTURE_TIMEOUT CUDA_ERROR NCCL_ERROR",
}
STATUS_NAMES: Final = {
    first + step: f"K_{name}" for first, names in _STATUS_RUNS.items() for step, name in enumerate(names.split())
}


def status_name(status: int) -> str:
    return STATUS_NAMES.get(status, "unknown")


class Operation:
    """What an access record says was called.

    `logged` is its name in the log, and `name` is kvwatch's `op`. `rpc` is the RPC that completes it on the worker.
    `sized` says whether its SIZE field is a number of bytes. A `served` record is work for another node.
    """

    def __init__(self, logged: str, side: str, name: str) -> None:
        self.logged: Final = logged
        self.side: Final = side
        self.name: Final = name
        self.rpc: Final = next((rpc for rpc, names in _FINAL_RPCS.items() if name in names), "")
        self.sized: Final = name not in _SIZELESS[side]
        self.served: Final = side == WORKER and name in _SERVED
        self.shows_sampling: Final = side == SDK or name not in _UNMARKED
        self.copies_to_device: Final = name in DEVICE_COPY_OPS
        self.known: Final = side == SDK or bool(self.rpc) or self.served or name in _OTHER_WORKER_OPS


def operation(logged: str) -> Operation | None:
    """None for what is not a request, such as a worker's calls to etcd."""
    for prefix, (side, family) in _FAMILIES.items():
        if logged.startswith(prefix):
            return Operation(logged, side, family + logged[len(prefix) :].lower())
    return None
