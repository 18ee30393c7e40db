"""The operations of access records."""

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
# Python's SDK starts their clock after the work. A time below UNTIMED_US is such a time, and means nothing.
UNTIMED_OPS: Final = frozenset({"mcreate"})
UNTIMED_US: Final = 100

# Their SIZE field is zero, a count, a key's length or the size of the first object only.
_SIZELESS: Final = {
    SDK: frozenset({"delete", "exist", "expire", "hetero_delete", "hetero_exist", "mset"}),
    WORKER: frozenset({"multi_create", "multipublish", "exist", "expire"}),
}
# In 0.9, a worker's records of these often lack `logSampled:true` although nothing is sampled out.
_UNMARKED: Final = frozenset({"get", "multipublish"})


def ops_of(*rpcs: str) -> tuple[str, ...]:
    """The ops that these RPCs complete."""
    return tuple([name for rpc in rpcs for name in _FINAL_RPCS[rpc]])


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
