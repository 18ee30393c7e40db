"""Writes the logs of an imaginary cluster whose requests take chosen times, as release 0.8.1 would print them.

Like the real thing it prints most timing lines only when slow, so a quick phase stays in the one around it.

    cluster = Cluster(tmp_path, nodes=3)
    cluster.get(0, master=1, holder=2, meta_queue=8000)  # microseconds
    cluster.flush()
"""

import random
import uuid
from collections import defaultdict
from datetime import datetime, timedelta

# A whole Get takes 400 us, which no line but the unconditional ones reports.
QUICK_US = {
    "client_process": 20, "client_queue": 10, "entry_network": 40, "entry_queue": 20, "entry_process": 60,
    "meta_network": 40, "meta_queue": 30, "meta_process": 50,
    "data_network": 40, "data_queue": 30, "data_process": 60, "data_urma": 0,
}  # fmt: skip
SIZE_BYTES = 4096
_SLOW_US = 500
_FRAMEWORK_SLOW_US = 1000
_MICROSECOND = timedelta(microseconds=1)
_OK = "code: [OK], msg: []"


def pod(node):
    return f"kvw-{node}"


def address(node):
    return f"10.0.{node // 256}.{node % 256}:31501"


def steady_clock(per_second=1000, start=datetime(2026, 5, 10, 2)):
    """A `clock` for logs that are the same on each run."""
    ticks = iter(range(10**12))
    return lambda: start + timedelta(seconds=next(ticks) / per_second)


class Cluster:
    """Node n writes under `root/node-n`. `clock` gives the moment at which each request ends."""

    def __init__(self, root, nodes=3, sdk=True, clock=datetime.now, seed=0):
        self.root, self.nodes, self.sdk = root, nodes, sdk
        self._clock, self._random = clock, random.Random(seed)
        self._unwritten = defaultdict(list)
        self._found = defaultdict(int)
        self._thread = 0
        self._started = set()
        for node in range(nodes):
            (self.directory(node) / "worker").mkdir(parents=True, exist_ok=True)

    def directory(self, node):
        return self.root / f"node-{node}"

    def get(self, node, master=None, holder=None, *, status=0, miss=False, fallback=False, **took_us):
        """Returns the trace id. The master and the holder of the value default to the next two nodes."""
        master = (node + 1) % self.nodes if master is None else master
        holder = (node + 2) % self.nodes if holder is None else holder
        self._begin(took_us, pulls=not miss)
        self._info(node, f"Query metadata from master: {address(master)}, objects: key, remainingTime:20ms")
        meta_us = self._ask_master(node, master, "QueryMeta done, target num 1, success num 1, cost: {}, ")
        self._gated(node, meta_us, f"[Get] Master query done, targets: 1, hits: 1, cost: {_ms(meta_us)}")
        if not miss:
            self._pull(node, holder, fallback)
        self._found[node] += 1
        size = 0 if miss or status else SIZE_BYTES
        handler_us = self._handled(node, "GET", status, size, "Object_key:key,count:1,sub_timeout:0")
        done = f"[Get] Done, clientId: c, objects: 1, transferPath: TCP, totalCost: {_ms(handler_us)}"
        self._info(node, f"{done}, inflightRemoteGet: 0 ")
        rpc = "Get done, rpc timeout: 20, path: TCP"
        return self._return(node, handler_us, rpc, "GET", status, size, "Object_key:[key],timeout:0")

    def unanswered_get(self, node, master):
        """A Get that fails at its deadline of 20 ms, because the master does not answer."""
        self._begin({"meta_network": 20_000}, pulls=False)
        self._info(node, f"Query metadata from master: {address(master)}, objects: key, remainingTime:20ms")
        waited = f"code: [RPC unavailable], msg: [], elapsed {self._spend('meta_network') / 1000:.3f} ms"
        self._info(node, f"Query metadata from master[{address(master)}]: {waited}", level="E")
        self._handled(node, "GET", 1002, 0, "Object_key:key,count:1,sub_timeout:0")

    def set(self, node, master=None, *, status=0, **took_us):
        master = (node + 1) % self.nodes if master is None else master
        self._begin(took_us, pulls=False)
        ends = _ends(node, master)
        self._info(node, f"Create meta to master[{address(master)}]{ends}")
        meta_us = self._ask_master(node, master, "CreateMeta done, cost: {}, ")
        self._gated(node, meta_us, f"[Set] CreateMeta RPC done, objectKey: key, costUs: {meta_us}, rc: {_OK}{ends}")
        handler_us = self._handled(node, "PUBLISH", status, SIZE_BYTES, "Object_key:key,is_retry:0")
        self._gated(node, handler_us, f"Publish done, cost: {_ms(handler_us)}, ")
        rpc = "Publish done, count: 1, path: TCP"
        return self._return(node, handler_us, rpc, "SET", status, SIZE_BYTES, "Object_key:key,Write_mode:0")

    def stray_fallback(self, node):
        """A data worker's warning about a request that began elsewhere."""
        self._begin({}, pulls=True)
        self._info(node, "Urma write failed, fallback to tcp, rc = code: [Urma error], msg: []", level="W")

    def resources(self, node, memory_ratio=0.25, busy_ratio=0.5, waiting=3, at=None):
        """One line of resource.log. Before the first, the worker says where it listens."""
        if node not in self._started:
            self._started.add(node)
            self._now, self._trace = self._clock(), ""
            self._info(node, f"GOT MASTER ADDRESS: {address(node)} at worker: {address(node)} bind on: {address(node)}")
        limit, pool, idle = 1 << 30, f"8/16/100/{waiting}/{busy_ratio:.3f}", "0/16/0/0/0.000"
        used = int(limit * memory_ratio)
        fields = [f"{used}/{used}/{limit}/{memory_ratio:.3f}/0/{limit}", "0/0/0/0", 1, 100, used, pool, *[idle] * 3]
        fields += ["0/80000/0.000", "1.000", "", idle, 0, *[idle] * 4, "", "0/0/0/0", "0/0/0/0.000"]
        fields.append(f"0/0/0/{self._found[node]}/0")
        self._now, self._trace = at or self._clock(), ""
        self._line(node, "worker/resource.log", "res_metric_collector.cpp", " | ".join(map(str, fields)) + " |")

    def flush(self):
        for path, lines in self._unwritten.items():
            path.parent.mkdir(exist_ok=True)
            with path.open("a") as file:
                file.writelines(sorted(lines))
        self._unwritten.clear()

    def _begin(self, took_us, pulls):
        assert took_us.keys() <= QUICK_US.keys(), f"no line is written for {took_us.keys() - QUICK_US.keys()}"
        self._us = {name: us for name, us in (QUICK_US | took_us).items() if pulls or not name.startswith("data_")}
        self._trace = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        self._thread = self._thread % 64 + 1
        self._now = self._clock() - timedelta(microseconds=sum(self._us.values()))
        self._spend("client_process", "client_queue", "entry_network", "entry_queue")
        self._handler_began = self._now

    def _spend(self, *names):
        took_us = sum(self._us[name] for name in names)
        self._now += timedelta(microseconds=took_us)
        return took_us

    def _ask_master(self, node, master, done):
        assert master != node, "a local master is logged otherwise"
        waited_us, served_us = self._spend("meta_network", "meta_queue"), self._spend("meta_process")
        self._gated(master, served_us, done.format(_ms(served_us)))
        self._framework(node, "worker", 0, self._us["meta_queue"], served_us, self._us["meta_network"])
        return waited_us + served_us

    def _pull(self, node, holder, fallback):
        assert holder != node, "a local hit makes no pull"
        ends = _ends(node, holder)
        self._info(node, f"Remote get request:[r] object:[key], offset[0] size[{SIZE_BYTES}]{ends}")
        waited_us = self._spend("data_network", "data_queue")
        self._info(holder, f"Processing pull object[key] offset[0] size[{SIZE_BYTES}], dst={address(holder)}")
        urma_us = self._spend("data_urma")
        if urma_us >= _FRAMEWORK_SLOW_US:
            self._info(
                holder,
                f"[URMA_ELAPSED_TOTAL]: Time from before urma_post_jetty_send_wr to event completion cost "
                f"{_ms(urma_us)}, wait time {_ms(urma_us)}, request id:1, src address:{address(holder)}, "
                f"target address:{address(node)}, dataSize:{SIZE_BYTES}, cpuid:1, status: {_OK}",
            )
        served_us = urma_us + self._spend("data_process")
        finish = f"[GetObjectRemote] finish, objectKey: key, payload size: 1, cost: {_ms(served_us)}"
        self._gated(holder, served_us, f"{finish}, dst={address(holder)}")
        self._framework(node, "worker", 0, self._us["data_queue"], served_us, self._us["data_network"])
        pull_us = waited_us + served_us
        self._gated(node, pull_us, f"Remote get success, objectKey: key, path: TCP, cost: {_ms(pull_us)}{ends}")
        self._info(node, f"object(key) get from remote finish, size:{SIZE_BYTES}, use {pull_us / 1000} millisecond.")
        if fallback:
            self._info(node, "UB write failed, fallback to TCP payload", level="W")

    def _handled(self, node, op, status, size, params):
        self._spend("entry_process")
        handler_us = (self._now - self._handler_began) // _MICROSECOND
        self._access(node, "worker/access.log", status, f"DS_POSIX_{op}", handler_us, size, params)
        return handler_us

    def _return(self, node, handler_us, rpc, op, status, size, params):
        us = self._us
        self._framework(node, "sdk", us["client_queue"], us["entry_queue"], handler_us, us["entry_network"])
        rpc_us = sum(us.values()) - us["client_process"]
        done = f"[Client/WorkerRpc] {rpc}, costUs: {rpc_us}, rc: {_OK}, dst={address(node)}"
        self._gated(node, rpc_us, done, "sdk")
        self._access(node, "sdk/ds_client_access.log", status, f"DS_KV_CLIENT_{op}", sum(us.values()), size, params)
        return self._trace

    def _framework(self, node, side, own_queue_us, queue_us, served_us, network_us):
        framework_us = own_queue_us + queue_us + network_us
        if framework_us > _FRAMEWORK_SLOW_US:
            self._now -= _MICROSECOND  # it comes just before the line that times the whole RPC
            self._info(
                node,
                f"[ZMQ_RPC_FRAMEWORK_SLOW] trace_id={self._trace} framework_us={framework_us} "
                f"e2e_us={framework_us + served_us} client_req_framework_us={own_queue_us} "
                f"remote_processing_us={queue_us + served_us + network_us} client_rsp_framework_us=0 "
                f"server_req_queue_us={queue_us} server_exec_us={served_us} server_rsp_queue_us=0 "
                f"network_residual_us={network_us}",
                side,
            )
            self._now += _MICROSECOND

    def _gated(self, node, took_us, message, side="worker"):
        if took_us >= _SLOW_US:
            self._info(node, f"[PLOG] {message}", side)

    def _info(self, node, message, side="worker", level="I"):
        name = "sdk/ds_client.INFO.log" if side == "sdk" else "worker/datasystem_worker.INFO.log"
        self._line(node, name, "impl.cpp", f" {message}", level)

    def _access(self, node, name, status, op, took_us, size, params):
        self._line(node, name, "access_recorder.cpp", f"{status} | {op} | {took_us} | {size} | {{{params}}} | ")

    def _line(self, node, name, source, rest, level="I"):
        from_sdk = name.startswith("sdk/")
        if self.sdk or not from_sdk:
            who = f"app-{node} | 200:{200 + self._thread}" if from_sdk else f"{pod(node)} | 100:{100 + self._thread}"
            stamp = self._now.isoformat(timespec="microseconds")
            line = f"{stamp} | {level} | {source}:1 | {who} | {self._trace} |  | {rest}\n"
            self._unwritten[self.directory(node) / name].append(line)


def _ms(took_us):
    return f"{took_us / 1000:.3f}ms"


def _ends(caller, callee):
    return f", src={address(caller)}, dst={address(callee)}"
