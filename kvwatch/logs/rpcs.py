"""The datasystem's RPCs: which hop each is on, and how a status text names the one that failed."""

import re
from typing import Final, NamedTuple

from kvwatch.logs.message_type import DATA, ENTRY, HOST_PORT, META, NOTIFY

# A brpc framework line names its service, and so its hop.
SERVICE_HOPS: Final = {
    "WorkerOCService": ENTRY,
    "WorkerService": ENTRY,
    "ClientWorkerSCService": ENTRY,
    "MasterOCService": META,
    "MasterService": META,
    "MasterSCService": META,
    "WorkerWorkerOCService": DATA,
    "WorkerWorkerTransportService": DATA,
    "MasterWorkerOCService": NOTIFY,
}
# A status text names only the method. Any other method is on the entry hop.
_METHODS: Final = {
    META: """QueryMeta PureQueryMeta QueryAndGet CreateMeta CreateMultiMeta UpdateMeta RemoveMeta DeleteAllCopyMeta
        GetObjectLocations CreateCopyMeta CreateMultiCopyMeta RollbackMultiMeta RollbackSeal""",
    DATA: "GetObjectRemote BatchGetObjectRemote WorkerWorkerExchangeUrmaConnectInfo",
    NOTIFY: "UpdateNotification DeleteNotification DeleteNotificationSend DeleteNotificationReceive PublishMeta",
}
METHOD_HOPS: Final = {method: hop for hop, methods in _METHODS.items() for method in methods.split()}
# One RPC goes by several names across lines; these are brought to one.
RPC_ALIASES: Final = {
    "GetObjectRemote": "Pull",
    "BatchGetObjectRemote": "Pull",
    "PureQueryMeta": "QueryMeta",
    "Seal CreateMeta": "CreateMeta",
    "Seal UpdateMeta": "UpdateMeta",
}

ALLOCATING_RPCS: Final = frozenset({"Create", "MultiCreate"})
WRITING_RPCS: Final = ALLOCATING_RPCS | {"Publish", "MultiPublish"}
# Their master waits until the other holders of a key have been told.
NOTIFYING_RPCS: Final = frozenset({"CreateMeta", "UpdateMeta", "CreateMultiMeta", "DeleteAllCopyMeta"})
# Their handler asks its masters side by side, and no line times that as a whole.
FANNING_RPCS: Final = frozenset({"MultiPublish", "Exist", "DeleteAllCopy"})
DIRECT_READ: Final = "QueryAndGet"  # an SDK asks the owner of a key by itself
# The calls that a handler makes to masters and data workers on behalf of its caller.
ONWARD_RPCS: Final = {
    "Get": frozenset({"QueryMeta", "Pull"}),
    DIRECT_READ: frozenset({"QueryMeta"}),
    "Exist": frozenset({"QueryMeta"}),
    "Publish": frozenset({"CreateMeta", "UpdateMeta"}),
    "MultiPublish": frozenset({"CreateMultiMeta"}),
    "DeleteAllCopy": frozenset({"DeleteAllCopyMeta"}),
}

FAILED_CALL: Final = re.compile(rf"(\]-)?(?:\w{{1,64}}\.)?(\w{{1,64}})->\[({HOST_PORT})\]", re.ASCII)
MAX_STATUS_CHARS: Final = 2048


class FailedCall(NamedTuple):
    """The call in which an error arose. `by_worker` is False if an SDK made it."""

    hop: str
    callee: str
    by_worker: bool


def failed_call(status: str) -> FailedCall | None:
    """Reads `Get->[callee]`, which an SDK puts before an error, or `[caller]-QueryMeta->[callee]`, which a worker does.

    If errors are nested, the innermost is returned. Releases up to 0.8.1 name no callee.
    """
    found = FAILED_CALL.findall(status, 0, MAX_STATUS_CHARS) if "->[" in status else None
    if not found:
        return None
    after_caller, method, callee = found[-1]
    return FailedCall(METHOD_HOPS.get(method, ENTRY), callee, bool(after_caller))
