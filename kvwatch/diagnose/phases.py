"""The phases, their thresholds and their advice. Metrics, alerts, dashboards and guides come from here."""

from typing import Final, NamedTuple

from kvwatch.base.text import Text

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
    """One place where a request can spend time. A new phase is one row of `PHASES`.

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
    meaning: Text
    check: Text  # what to look at when it is slow
    lines: str  # the log lines that give it, for the reference


def _same(normal_ms: float, attention_ms: float) -> tuple[Limits, Limits]:
    return Limits(normal_ms, attention_ms), Limits(normal_ms, attention_ms)


_ALL: Final = (READ, WRITE, OTHER)
_READ: Final = (READ,)
_WRITE: Final = (WRITE,)
# fmt: off
PHASES: Final = (
    Phase(CLIENT_PROCESS, "", "#a8508a", False, _ALL, False, Limits(1, 5), Limits(2, 10),
          Text("in the SDK outside any RPC: copying, mapping, back-off", "SDK 内、RPC 之外：拷贝、映射、退避"),
          Text("value size, client CPU", "值的大小、客户端 CPU"),
          "The SDK access record less its RPCs; `[Set] phase=`; `client.process.*` in `latencySummary`"),
    Phase(CLIENT_DEVICE, "", "#6e2a58", True, (READ, WRITE), False, *_same(50, 200),
          Text("in a hetero call outside its RPCs: mostly the copy to or from the device",
               "hetero 调用中 RPC 之外的部分：主要是主机与设备之间的拷贝"),
          Text("bytes in each call, the host-device link, device load", "调用的字节数、主机与设备间链路、设备负载"),
          "The SDK access record of a hetero call, less its RPCs or the handlers"),
    Phase(CLIENT_QUEUE, "", "#e6b3d2", False, _ALL, False, *_same(0.1, 1),
          Text("in the SDK's RPC layer, sending and receiving", "SDK 的 RPC 层收发排队"),
          Text("the SDK's send backlog", "SDK 发送积压"),
          "`client_*_framework_us` in the SDK's framework line"),
    Phase(REQUEST_DELAY, "", "#56b4e9", True, _ALL, False, *_same(1, 5),
          Text("between the call's start and the worker's handler", "从调用开始到 worker 开始处理"),
          Text("worker pools, the network", "worker 线程池、网络"),
          "The starts of the SDK's span and of the worker's access record"),
    Phase(RESPONSE_DELAY, "", "#b5e0f7", True, _ALL, False, Limits(1, 3), Limits(2, 5),
          Text("between the handler's end and the call's end", "从 worker 处理结束到调用返回"),
          Text("SDK scheduling; with request_delay, the link", "SDK 调度；若 request_delay 同高，查链路"),
          "The ends of the SDK's span and of the worker's access record"),
    Phase(ENTRY_RPC, "", "#2a92c9", True, _ALL, False, Limits(2, 7.5), Limits(3, 10),
          Text("between SDK and entry worker, where clocks or lines cannot split it",
               "SDK 与入口 worker 之间，时钟或日志不足以细分的部分"),
          Text("timeouts, clock skew, missing SDK INFO logs", "超时、时钟偏差、是否缺少 SDK INFO 日志"),
          "The SDK's RPC, or its whole call, less the worker's handlers"),
    Phase(ENTRY_NETWORK, "", "#84d2f0", False, _ALL, False, *_same(0.5, 2),
          Text("on the wire between SDK and entry worker", "SDK 与入口 worker 之间的网络传输"),
          Text("congestion, subnets; a paused process also shows as network",
               "拥塞、子网；进程暂停也会表现为网络耗时"),
          "`network_residual_us` in the SDK's framework line"),
    Phase(ENTRY_QUEUE, "", "#aeb4ee", False, _ALL, True, *_same(0.5, 2),
          Text("in the entry worker's RPC layer, incoming and outgoing", "入口 worker 的 RPC 层收发排队"),
          Text("RPC threads", "RPC 线程数"),
          "`server_*_queue_us` in the SDK's framework line, `client_*_framework_us` in the worker's"),
    Phase(ENTRY_POOL_WAIT, "", "#25276e", False, _READ, True, *_same(0.5, 2),
          Text("waiting for the Get thread pool", "等待 Get 线程池"),
          Text("pool use in resource.log", "resource.log 中的线程池使用率"),
          "`[Get] Receive … elapsed`; `RPC timeout. time elapsed`"),
    Phase(ENTRY_KEY_WAIT, "", "#d5d9e2", False, _READ, True, None, None,
          Text("parked on purpose until a key appears", "按调用方要求等待 key 出现"),
          Text("nothing: the caller asked to wait", "无需处理：调用方主动等待"),
          "From `[Get] Done` to the access record of a Get with a `sub_timeout`"),
    Phase(ENTRY_L2, "", "#5a6a8c", False, _READ, True, *_same(3, 10),
          Text("reading persistent storage", "读取二级持久化存储"),
          Text("the L2 store", "二级存储"),
          "`Query from L2 cache`; `worker.process.l2cache_read`"),
    Phase(ENTRY_URMA, "", "#0b4f7c", False, (READ, WRITE), True, *_same(2, 5),
          Text("URMA write between SDK and entry worker", "SDK 与入口 worker 之间的 URMA 写"),
          Text("the UB link", "UB 链路"),
          "`[URMA_ELAPSED_TOTAL]` outside a pull; `*.urma.*` in `latencySummary`"),
    Phase(ENTRY_CREATE, "", "#7f7fdc", False, _WRITE, True, *_same(0.1, 1),
          Text("allocating shared memory for a Set", "为 Set 分配共享内存"),
          Text("free memory, locks", "剩余内存、锁竞争"),
          "`DS_POSIX_CREATE`; `Create done`"),
    Phase(ENTRY_PROCESS, "", "#4353b8", True, _ALL, True, *_same(1, 5),
          Text("the rest of the entry worker's handler", "入口 worker 处理中的其余部分"),
          Text("retries, clean-up, allocation", "重试、清理、内存分配"),
          "The worker's access record, or `[Get] Done`, `Publish done`, less all inside it"),
    Phase(META_RPC, "meta", "#e69f00", True, _ALL, True, Limits(0.5, 2), Limits(1, 3),
          Text("a call to the master, not split further", "对 master 的调用，无法再细分"),
          Text("retries, new connections, key count", "重试、新建连接、key 数量"),
          "`[Get] Master query done`; `[Set] CreateMeta RPC done`; `Worker to master rpc` in an `exceed 3ms` list"),
    Phase(META_NETWORK, "meta", "#f6d365", False, _ALL, True, Limits(0.5, 2), Limits(1, 3),
          Text("on the wire to the master", "到 master 的网络传输"),
          Text("round-trip time", "网络往返时延"),
          "`network_residual_us` in the framework line of a call to the master"),
    Phase(META_QUEUE, "meta", "#c47a10", False, _ALL, True, Limits(0.5, 3), Limits(1, 5),
          Text("in the master's RPC queues", "master 的 RPC 队列"),
          Text("rpc_thread_num", "rpc_thread_num 配置"),
          "`server_*_queue_us` in the framework line of a call to the master"),
    Phase(META_PROCESS, "meta", "#7d4a08", False, _ALL, True, Limits(0.5, 3), Limits(1, 5),
          Text("in the master's handler", "master 内部处理"),
          Text("the metadata lock, etcd, memory", "元数据锁、etcd、内存"),
          "`server_exec_us`; the master's `QueryMeta done` and the like; any call to a local master"),
    Phase(META_NOTIFY, "meta", "#cdb98a", False, _WRITE, True, *_same(1, 5),
          Text("master waiting on other holders of an overwritten key", "覆盖写时 master 等待其他持有者"),
          Text("the notified worker", "被通知的 worker"),
          "From `Sync notify update object` to `Notify update object done`; `Master to worker rpc`"),
    Phase(DATA_RPC, "data", "#1fae84", True, _READ, True, *_same(1, 3),
          Text("a pull from a data worker, not split further", "从数据 worker 拉取，无法再细分"),
          Text("retries, new connections", "重试、新建连接"),
          "`Remote get success`; `[Get] Remote done`; `[TransportGet] Phase latency`"),
    Phase(DATA_NETWORK, "data", "#9fe0c6", False, _READ, True, *_same(1, 3),
          Text("on the wire to the data worker", "到数据 worker 的网络传输"),
          Text("round-trip time", "网络往返时延"),
          "`network_residual_us` in the pull's framework line"),
    Phase(DATA_QUEUE, "data", "#5fbf9f", False, _READ, True, *_same(0.5, 3),
          Text("in the data worker's RPC queues", "数据 worker 的 RPC 队列"),
          Text("its RPC threads", "该 worker 的 RPC 线程数"),
          "`server_*_queue_us` in the pull's framework line"),
    Phase(DATA_PROCESS, "data", "#00785a", False, _READ, True, *_same(3, 10),
          Text("in the data worker's handler, URMA aside", "数据 worker 内部处理（不含 URMA）"),
          Text("its load, cache misses", "该 worker 的负载、缓存未命中"),
          "`server_exec_us`; `[GetObjectRemote] finish`; `[Get/RemotePull] finish`"),
    Phase(DATA_URMA, "data", "#08432f", False, _READ, True, *_same(2, 5),
          Text("waiting for a URMA write", "等待 URMA 写完成"),
          Text("the UB link, poll thread scheduling", "UB 链路、轮询线程调度"),
          "`[URMA_ELAPSED_TOTAL]` or `[URMA_WAIT_TIMEOUT]` inside a data worker's handler"),
    Phase(UNOBSERVED, "", "#9aa1ad", True, _ALL, False, None, None,
          Text("only the SDK's access line was seen, or lines were left out",
               "只看到了 SDK 的 access 日志，或部分日志被舍弃"),
          Text("missing mounts, sampling", "日志目录是否挂载、是否开启采样"),
          "The SDK access record alone, or a trace that is tagged `truncated`"),
)
# fmt: on
PHASE_BY_NAME: Final = {phase.name: phase for phase in PHASES}
PHASE_NAMES: Final = [phase.name for phase in PHASES]
PHASE_NUMBERS: Final = {name: number for number, name in enumerate(PHASE_NAMES)}
HOPS: Final = ("meta", "data")
HOP_COLOURS: Final = {"meta": "#e69f00", "data": "#009e73"}

# Work that a worker does for requests that began elsewhere, and the phase whose limits apply to it.
SERVED_MASTER: Final = "master"
SERVED_PULL: Final = "pull"
SERVED_URMA: Final = "urma"
SERVED_WORK: Final = {SERVED_MASTER: META_PROCESS, SERVED_PULL: DATA_PROCESS, SERVED_URMA: DATA_URMA}
