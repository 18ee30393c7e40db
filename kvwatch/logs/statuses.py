"""The datasystem's status codes, and the one place that says which of them are failures.

A status other than 0 is a failure unless its row has an answer for the op. So is a status without a row.
"""

from typing import Final

from kvwatch.logs.operations import ops_of

OK: Final = "ok"
MISS: Final = "miss"  # only for reads, so that hit ratios keep their meaning
ERROR: Final = "error"

STATUS_OK: Final = 0
STATUS_NOT_FOUND: Final = 3
STATUS_OUT_OF_MEMORY: Final = 6
STATUS_DEADLINE: Final = 1001
STATUS_PEER_DEAD: Final = 1011


class Answer:
    """For these ops, a status tells the caller what it asked, and the service has done its work."""

    def __init__(self, outcome: str, ops: tuple[str, ...], meaning: str) -> None:
        self.outcome: Final = outcome
        self.ops: Final = ops
        self.meaning: Final = meaning


class Status:
    """`text` is how messages spell it, where they are judged by that. With `unless` in its reply, it is no answer.

    `unanswered`: the transport gave no answer. `refusing`: the callee had no room, was not ready, was leaving, or has
    started again and does not know its client. `broken`: the path is down; a timeout does not show that, because a
    paused sender times out on healthy peers. `urma`: a URMA transfer failed.
    """

    def __init__(
        self, code: int, name: str, text: str = "", *, answers: tuple[Answer, ...] = (), unless: str = "",
        unanswered: bool = False, refusing: bool = False, broken: bool = False, urma: bool = False,
    ) -> None:  # fmt: skip
        self.code: Final = code
        self.name: Final = name
        self.text: Final = text
        self.answers: Final = answers
        self.unless: Final = unless
        self.unanswered: Final = unanswered
        self.refusing: Final = refusing
        self.broken: Final = broken
        self.urma: Final = urma


STATUSES: Final[list[Status]] = [
    Status(0, "K_OK"),
    Status(1, "K_DUPLICATED", answers=(
        Answer(OK, ("create_producer", "subscribe"), "It is there already. The SDK takes this as success"),
    )),
    Status(2, "K_INVALID"),  # the caller's mistake, but its work was not done
    # Not for hetero_getmetainfo: its worker also says so when the master does not answer.
    Status(3, "K_NOT_FOUND", answers=(
        Answer(MISS, ops_of("Get", "QueryAndGet"), "No such key"),
        Answer(OK, ("expire", "delete_stream", "stream_delete_stream"), "No such key or stream: nothing to do"),
    )),
    Status(4, "K_KVSTORE_ERROR"),
    Status(5, "K_RUNTIME_ERROR"),
    Status(6, "K_OUT_OF_MEMORY", "Out of memory", refusing=True),
    Status(7, "K_IO_ERROR"),
    Status(8, "K_NOT_READY", "Not ready", refusing=True),
    Status(9, "K_NOT_AUTHORIZED"),
    Status(10, "K_UNKNOWN_ERROR"),
    Status(11, "K_INTERRUPTED"),
    Status(12, "K_OUT_OF_RANGE"),
    Status(13, "K_NO_SPACE", "No space available", refusing=True),
    Status(14, "K_NOT_LEADER_MASTER"),
    Status(15, "K_RECOVERY_ERROR"),
    Status(16, "K_RECOVERY_IN_PROGRESS"),
    Status(17, "K_FILE_NAME_TOO_LONG"),
    Status(18, "K_FILE_LIMIT_REACHED", refusing=True),
    Status(19, "K_TRY_AGAIN"),
    Status(20, "K_DATA_INCONSISTENCY"),
    Status(21, "K_SHUTTING_DOWN", "Shutting down", refusing=True),
    Status(22, "K_WORKER_ABNORMAL"),
    Status(23, "K_CLIENT_WORKER_DISCONNECT", refusing=True),
    Status(24, "K_WORKER_TIMEOUT"),
    Status(25, "K_MASTER_TIMEOUT"),
    Status(26, "K_NOT_FOUND_IN_L2CACHE"),
    Status(27, "K_REPLICA_NOT_READY"),
    Status(28, "K_CLIENT_WORKER_VERSION_MISMATCH"),
    Status(29, "K_SERVER_FD_CLOSED"),
    Status(30, "K_RETRY_IF_LEAVING"),
    Status(31, "K_SCALE_DOWN", "The worker is exiting", refusing=True),
    Status(32, "K_SCALING"),
    Status(33, "K_CLIENT_DEADLOCK"),
    Status(34, "K_LRU_HARD_LIMIT"),
    Status(35, "K_LRU_SOFT_LIMIT"),
    Status(36, "K_NOT_SUPPORTED"),
    Status(37, "K_NO_AVAILABLE_WORKER"),
    Status(38, "K_NOT_OWNER"),
    Status(39, "K_METADATA_OWNER_UNAVAILABLE"),
    Status(1000, "K_RPC_CANCELLED", "RPC cancelled", unanswered=True),
    Status(1001, "K_RPC_DEADLINE_EXCEEDED", "RPC deadline exceeded", unanswered=True),
    Status(1002, "K_RPC_UNAVAILABLE", "RPC unavailable", unanswered=True),
    Status(1003, "K_RPC_STREAM_END"),
    Status(1004, "K_URMA_ERROR", urma=True),
    Status(1005, "K_RDMA_ERROR"),
    Status(1006, "K_URMA_NEED_CONNECT", urma=True),
    Status(1007, "K_RDMA_NEED_CONNECT"),
    Status(1008, "K_URMA_TRY_AGAIN", urma=True),
    Status(1009, "K_URMA_CONNECT_FAILED", broken=True, urma=True),
    Status(1010, "K_URMA_WAIT_TIMEOUT", urma=True),
    Status(1011, "K_RPC_PEER_DEAD", "RPC peer dead", unanswered=True, broken=True),
    Status(1012, "K_RPC_NETWORK_BLIP", "RPC network blip", unanswered=True, broken=True),
    Status(2000, "K_OC_ALREADY_SEALED"),  # the write did not happen
    Status(2001, "K_OC_OBJECT_NOT_IN_USED"),
    Status(2002, "K_OC_REMOTE_GET_NOT_ENOUGH"),
    Status(2003, "K_WRITE_BACK_QUEUE_FULL", "The write back queue is full", refusing=True),
    # Up to 0.8.1, a worker also turns down any write with it while it undoes a failed one.
    Status(2004, "K_OC_KEY_ALREADY_EXIST", "Object already exist error", unless="is being rolled back", answers=(
        Answer(OK, ops_of("Create", "MultiCreate", "Publish", "MultiPublish"), "A set-if-absent found its key"),
    )),
    Status(2005, "K_WORKER_PULL_OBJECT_NOT_FOUND"),  # a worker lacks what the master says it has
    Status(2006, "K_BUFFER_DEPRECATED"),
    Status(2007, "K_URMA_WORKER_UNAVAILABLE", urma=True),
    Status(2008, "K_URMA_DATA_WORKER_UNAVAILABLE", urma=True),
    Status(2009, "K_URMA_READ_SOURCE_DENIED", urma=True),
    Status(3000, "K_SC_STREAM_NOT_FOUND"),
    Status(3001, "K_SC_PRODUCER_NOT_FOUND", answers=(
        Answer(OK, ("close_producer",), "It is closed already. The SDK takes this as success"),
    )),
    Status(3002, "K_SC_CONSUMER_NOT_FOUND", answers=(
        Answer(OK, ("close_consumer",), "It is closed already. The SDK takes this as success"),
    )),
    Status(3003, "K_SC_END_OF_PAGE"),  # an answer only within Send and Receive, which log no record
    Status(3004, "K_SC_STREAM_IN_RESET_STATE"),
    Status(3005, "K_SC_WORKER_WAS_LOST"),
    Status(3006, "K_SC_STREAM_IN_USE"),  # the stream was not deleted
    Status(3007, "K_SC_STREAM_DELETE_IN_PROGRESS"),
    Status(3008, "K_SC_STREAM_RESOURCE_ERROR"),
    Status(3009, "K_SC_ALREADY_CLOSED"),
    Status(3010, "K_SC_STREAM_NOTIFICATION_PENDING"),
    Status(5000, "K_ACL_ERROR"),
    Status(5001, "K_HCCL_ERROR"),
    Status(5002, "K_FUTURE_TIMEOUT"),  # a key that never came, or a deadline that passed
    Status(5003, "K_CUDA_ERROR"),
    Status(5004, "K_NCCL_ERROR"),
]  # fmt: skip

STATUS_NAMES: Final = {row.code: row.name for row in STATUSES}
UNANSWERED_STATUSES: Final = frozenset({row.code for row in STATUSES if row.unanswered})
REFUSING_STATUSES: Final = frozenset({row.code for row in STATUSES if row.refusing})
BROKEN_TRANSPORT_STATUSES: Final = frozenset({row.code for row in STATUSES if row.broken})
URMA_STATUSES: Final = frozenset({row.code for row in STATUSES if row.urma})
UNANSWERED_CODE_TEXTS: Final = frozenset({row.text for row in STATUSES if row.text and row.unanswered})
REFUSING_CODE_TEXTS: Final = frozenset({row.text for row in STATUSES if row.text and row.refusing})
ANSWER_CODE_TEXTS: Final = frozenset({row.text for row in STATUSES if row.text and row.answers})
_OUTCOMES: Final = {(op, row.code): each.outcome for row in STATUSES for each in row.answers for op in each.ops}
_UNLESS: Final = {row.code: row.unless for row in STATUSES if row.unless}


def status_name(status: int) -> str:
    return STATUS_NAMES.get(status, "unknown")


def outcome_of(op: str, status: int) -> str:
    """As far as the status tells. A request's lines can still show that it found nothing, or failed."""
    return OK if status == STATUS_OK else _OUTCOMES.get((op, status), ERROR)


def hides_refusal(status: int, reply: str) -> bool:
    """Whether the reply shows that a status which is usually an answer is none."""
    return status in _UNLESS and _UNLESS[status] in reply


def is_failure(op: str, status: int, reply: str) -> bool:
    return status != STATUS_OK and (outcome_of(op, status) == ERROR or hides_refusal(status, reply))
