"""The phases, their thresholds and their advice. Metrics, alerts, dashboards and guides come from here."""

from typing import Final, NamedTuple

from kvwatch.base.text import Text, phrase

CLIENT_PROCESS: Final = "client_process"
CLIENT_DEVICE: Final = "client_device"
CLIENT_QUEUE: Final = "client_queue"
REQUEST_DELAY: Final = "request_delay"
RESPONSE_DELAY: Final = "response_delay"
ENTRY_RPC: Final = "entry_rpc"
ENTRY_NETWORK: Final = "entry_network"
ENTRY_QUEUE: Final = "entry_queue"
ENTRY_POOL_WAIT: Final = "entry_pool_wait"
ENTRY_KEY_WAIT: Final = "entry_key_wait"
ENTRY_L2: Final = "entry_l2"
ENTRY_URMA: Final = "entry_urma"
ENTRY_CREATE: Final = "entry_create"
ENTRY_PROCESS: Final = "entry_process"
META_RPC: Final = "meta_rpc"
META_NETWORK: Final = "meta_network"
META_QUEUE: Final = "meta_queue"
META_PROCESS: Final = "meta_process"
META_NOTIFY: Final = "meta_notify"
DATA_RPC: Final = "data_rpc"
DATA_NETWORK: Final = "data_network"
DATA_QUEUE: Final = "data_queue"
DATA_PROCESS: Final = "data_process"
DATA_URMA: Final = "data_urma"
UNOBSERVED: Final = "unobserved"
URMA_PHASES: Final = (ENTRY_URMA, DATA_URMA)

# The kinds of op.
READ: Final = "read"
WRITE: Final = "write"
OTHER: Final = "other"


class Limits(NamedTuple):
    """A duration is good up to `normal_ms`, and needs attention from `attention_ms`."""

    normal_ms: float
    attention_ms: float


class Phase(NamedTuple):
    """One place where a request can spend time. A new phase is one row of `PHASES`, and its words in phase.toml.

    A colour's hue says where the time went (client, link, entry worker, master, data worker), and starts from the
    Okabe-Ito set, which stays apart under colour blindness. Red is kept for failures.
    """

    name: str
    hop: str  # "meta" or "data" if it is added up with the other phases of that hop
    colour: str
    remainder: bool  # it holds the time that the lines do not split further
    kinds: tuple[str, ...]  # the kinds of op in which it can occur
    on_worker_side: bool  # whether a worker's own requests can have it
    read: Limits | None  # for one key; None where the phase is not judged. Other ops are held to these too
    write: Limits | None
    lines: str  # the log lines that give it, for the reference

    @property
    def meaning(self) -> Text:
        return phrase(f"phase.{self.name}.meaning")

    @property
    def check(self) -> Text:
        """What to look at when it is slow."""
        return phrase(f"phase.{self.name}.check")


def _same(normal_ms: float, attention_ms: float) -> tuple[Limits, Limits]:
    return Limits(normal_ms, attention_ms), Limits(normal_ms, attention_ms)


_ALL: Final = (READ, WRITE, OTHER)
_READ: Final = (READ,)
_WRITE: Final = (WRITE,)
# fmt: off
PHASES: Final = (
    Phase(CLIENT_PROCESS, "", "#a8508a", False, _ALL, False, Limits(1, 5), Limits(2, 10),
          "The SDK access record less its RPCs; `[Set] phase=`; `client.process.*` in `latencySummary`"),
    Phase(CLIENT_DEVICE, "", "#6e2a58", True, (READ, WRITE), False, *_same(50, 200),
          "The SDK access record of a hetero call, less its RPCs or the handlers"),
    Phase(CLIENT_QUEUE, "", "#e6b3d2", False, _ALL, False, *_same(0.1, 1),
          "`client_*_framework_us` in the SDK's framework line"),
    Phase(REQUEST_DELAY, "", "#56b4e9", True, _ALL, False, *_same(1, 5),
          "The starts of the SDK's span and of the worker's access record"),
    Phase(RESPONSE_DELAY, "", "#b5e0f7", True, _ALL, False, Limits(1, 3), Limits(2, 5),
          "The ends of the SDK's span and of the worker's access record"),
    Phase(ENTRY_RPC, "", "#2a92c9", True, _ALL, False, Limits(2, 7.5), Limits(3, 10),
          "The SDK's RPC, or its whole call, less the worker's handlers"),
    Phase(ENTRY_NETWORK, "", "#84d2f0", False, _ALL, False, *_same(0.5, 2),
          "`network_residual_us` in the SDK's framework line"),
    Phase(ENTRY_QUEUE, "", "#aeb4ee", False, _ALL, True, *_same(0.5, 2),
          "`server_*_queue_us` in the SDK's framework line, `client_*_framework_us` in the worker's"),
    Phase(ENTRY_POOL_WAIT, "", "#25276e", False, _READ, True, *_same(0.5, 2),
          "`[Get] Receive … elapsed`; `RPC timeout. time elapsed`"),
    Phase(ENTRY_KEY_WAIT, "", "#d5d9e2", False, _READ, True, None, None,
          "From `[Get] Done` to the access record of a Get with a `sub_timeout`"),
    Phase(ENTRY_L2, "", "#5a6a8c", False, _READ, True, *_same(3, 10),
          "`Query from L2 cache`; `worker.process.l2cache_read`"),
    Phase(ENTRY_URMA, "", "#0b4f7c", False, (READ, WRITE), True, *_same(2, 5),
          "`[URMA_ELAPSED_TOTAL]` outside a pull; `*.urma.*` in `latencySummary`"),
    Phase(ENTRY_CREATE, "", "#7f7fdc", False, _WRITE, True, *_same(0.1, 1),
          "`DS_POSIX_CREATE`; `Create done`"),
    Phase(ENTRY_PROCESS, "", "#4353b8", True, _ALL, True, *_same(1, 5),
          "The worker's access record, or `[Get] Done`, `Publish done`, less all inside it"),
    Phase(META_RPC, "meta", "#e69f00", True, _ALL, True, Limits(0.5, 2), Limits(1, 3),
          "`[Get] Master query done`; `[Set] CreateMeta RPC done`; `Worker to master rpc` in an `exceed 3ms` list"),
    Phase(META_NETWORK, "meta", "#f6d365", False, _ALL, True, Limits(0.5, 2), Limits(1, 3),
          "`network_residual_us` in the framework line of a call to the master"),
    Phase(META_QUEUE, "meta", "#c47a10", False, _ALL, True, Limits(0.5, 3), Limits(1, 5),
          "`server_*_queue_us` in the framework line of a call to the master"),
    Phase(META_PROCESS, "meta", "#7d4a08", False, _ALL, True, Limits(0.5, 3), Limits(1, 5),
          "`server_exec_us`; the master's `QueryMeta done` and the like; any call to a local master"),
    Phase(META_NOTIFY, "meta", "#cdb98a", False, _WRITE, True, *_same(1, 5),
          "From `Sync notify update object` to `Notify update object done`; `Master to worker rpc`"),
    Phase(DATA_RPC, "data", "#1fae84", True, _READ, True, *_same(1, 3),
          "`Remote get success`; `[Get] Remote done`; `[TransportGet] Phase latency`"),
    Phase(DATA_NETWORK, "data", "#9fe0c6", False, _READ, True, *_same(1, 3),
          "`network_residual_us` in the pull's framework line"),
    Phase(DATA_QUEUE, "data", "#5fbf9f", False, _READ, True, *_same(0.5, 3),
          "`server_*_queue_us` in the pull's framework line"),
    Phase(DATA_PROCESS, "data", "#00785a", False, _READ, True, *_same(3, 10),
          "`server_exec_us`; `[GetObjectRemote] finish`; `[Get/RemotePull] finish`"),
    Phase(DATA_URMA, "data", "#08432f", False, _READ, True, *_same(2, 5),
          "`[URMA_ELAPSED_TOTAL]` or `[URMA_WAIT_TIMEOUT]` inside a data worker's handler"),
    Phase(UNOBSERVED, "", "#9aa1ad", True, _ALL, False, None, None,
          "The SDK access record alone, or a trace that is tagged `truncated`"),
)
# fmt: on
PHASE_BY_NAME: Final = {phase.name: phase for phase in PHASES}
PHASE_NAMES: Final = [phase.name for phase in PHASES]
PHASE_NUMBERS: Final = {name: number for number, name in enumerate(PHASE_NAMES)}
HOPS: Final = ("meta", "data")
HOP_ROLES: Final = {"meta": "master", "data": "data"}  # of the worker that answers
HOP_COLOURS: Final = {"meta": "#e69f00", "data": "#009e73"}

# Work that a worker does for requests that began elsewhere, and the phase whose limits apply to it.
SERVED_MASTER: Final = "master"
SERVED_PULL: Final = "pull"
SERVED_URMA: Final = "urma"
SERVED_WORK: Final = {SERVED_MASTER: META_PROCESS, SERVED_PULL: DATA_PROCESS, SERVED_URMA: DATA_URMA}
