"""Tags: trouble that a request met, whatever its status says. A tag's value counts occurrences."""

from typing import Final

from kvwatch.base.text import Text

SEVERAL_ATTEMPTS: Final = "several_attempts"
DEADLINE_PASSED: Final = "deadline_passed"
URMA_FAILURE: Final = "urma_failure"
TCP_FALLBACK_REFUSED: Final = "tcp_fallback_refused"
FAILED_TRANSFERS: Final = (URMA_FAILURE, TCP_FALLBACK_REFUSED)  # the key was there, and could not be brought
WAITED_FOR_KEY: Final = "waited_for_key"
WORKED_AFTER_CALLER_LEFT: Final = "worked_after_caller_left"
TIMED_BY_WORKER: Final = "timed_by_worker"
UNREAD_TIMING: Final = "unread_timing"
REFUSED: Final = "refused"
TRUNCATED: Final = "truncated"

TAGS: Final = {
    SEVERAL_ATTEMPTS: Text("the SDK sent the request more than once", "SDK 多次发送了该请求"),
    "rpc_retry": Text("an RPC was retried until its caller gave up", "RPC 重试直至放弃"),
    DEADLINE_PASSED: Text("the deadline passed before the reply", "回复之前已超过截止时间"),
    "pool_timeout": Text("timed out while waiting for the Get thread pool", "在 Get 线程池中排队超时"),
    "master_request_failed": Text("a call to a master failed", "对 master 的请求失败"),
    "remote_get_failed": Text("a pull from a data worker failed", "从数据 worker 拉取失败"),
    "batch_get_failed": Text("a batch pull failed", "批量拉取失败"),
    "remove_location_failed": Text("a stale location could not be removed", "移除失效位置失败"),
    "unacked_cleanup": Text("unacknowledged locations were cleaned up", "清理了未确认的位置"),
    "publish_failed": Text("the worker could not publish the object", "worker 发布对象失败"),
    "object_not_found": Text("the worker did not find a key", "worker 未找到 key"),
    URMA_FAILURE: Text("a URMA write failed", "URMA 写失败"),
    "tcp_fallback": Text("the value went over TCP instead of URMA", "数据由 URMA 回退到 TCP 传输"),
    TCP_FALLBACK_REFUSED: Text("the fallback to TCP was refused", "回退到 TCP 被拒绝"),
    "new_connection": Text("a connection had to be set up", "需要新建连接"),
    "lock_wait": Text("a worker had to wait for the lock on a key", "worker 等待 key 上的锁"),
    WAITED_FOR_KEY: Text("parked until a key appeared, as the caller asked", "按调用方要求等待 key 出现"),
    WORKED_AFTER_CALLER_LEFT: Text("the worker went on after the caller gave up", "调用方放弃后 worker 仍在处理"),
    TIMED_BY_WORKER: Text(
        "the SDK logged too short a time, so the total is the worker's", "SDK 记录的耗时偏短，总耗时取自 worker"
    ),
    UNREAD_TIMING: Text(
        "the trace has a timing line that kvwatch cannot read", "trace 中有 kvwatch 无法解析的耗时日志"
    ),
    REFUSED: Text(
        "it failed because a pod was gone, not ready or out of memory", "因某个 pod 已下线、未就绪或内存不足而失败"
    ),
    TRUNCATED: Text("a limit closed the trace early, or dropped lines", "因资源上限提前关闭或丢弃了部分日志"),
}
