"""Records a real datasystem cluster on loopback, with faults whose times and nodes are known.

Run it with a Python that has `openyuanrong-datasystem` installed, and with `etcd` on PATH. It needs nothing
else, kvwatch included. The recording is a directory:

    node-N/worker/   the logs of the worker whose pod is ds-worker-N
    node-N/sdk/      the logs of its clients
    calls.json       the calls that the clients made, and how many of them raised
    faults.json      each pause fault: its node, and when it began and ended
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from threading import BrokenBarrierError
from typing import NamedTuple

PACKAGE = "yr.datasystem"
KEYS_PER_CLIENT = 100
VALUE_BYTES = {256: 8, 8 << 10: 8, 128 << 10: 3, 1 << 20: 1}  # with their weights
AWAKE_S = 0.2  # between two pauses of a worker
FLUSH_S = 32  # workers hold access records for up to 30 s
START_TIMEOUT_S = 120


class Pause(NamedTuple):
    node: int
    at_s: float
    for_s: float
    pause_ms: float


def pause(text: str) -> Pause:
    node, at_s, for_s, pause_ms = text.split(":")
    return Pause(int(node), float(at_s), float(for_s), float(pause_ms))


def span(text: str) -> tuple[float, float]:
    at_s, for_s = text.split(":")
    return float(at_s), float(for_s)


def unused_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def launch(cleanup: ExitStack, command: list[str], **options) -> subprocess.Popen:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    return process


def wait_until(ready: Callable[[], bool], process: subprocess.Popen, name: str) -> None:
    give_up_s = time.monotonic() + START_TIMEOUT_S
    while not ready():
        if process.poll() is not None or time.monotonic() > give_up_s:
            sys.exit(f"{name} did not start")
        time.sleep(0.1)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_cluster(cleanup: ExitStack, out: Path, count: int) -> tuple[list[subprocess.Popen], list[int]]:
    """The workers and their ports."""
    scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="kvw")))
    etcd_port, raft_port, *ports = unused_ports(count + 2)
    urls = {"CLIENT": f"http://127.0.0.1:{etcd_port}", "PEER": f"http://127.0.0.1:{raft_port}"}
    settings = {f"ETCD_LISTEN_{kind}_URLS": url for kind, url in urls.items()} | {
        "ETCD_ADVERTISE_CLIENT_URLS": urls["CLIENT"],
        "ETCD_INITIAL_ADVERTISE_PEER_URLS": urls["PEER"],
        "ETCD_INITIAL_CLUSTER": f"default={urls['PEER']}",
    }
    etcd = launch(cleanup, ["etcd"], cwd=scratch, env=os.environ | settings)
    wait_until(lambda: listens(etcd_port), etcd, "etcd")

    installed = Path(find_spec(PACKAGE).origin).parent
    workers = []
    for node, port in enumerate(ports):
        home = scratch / str(node)
        home.mkdir()
        command = [
            str(installed / "datasystem_worker"),
            f"--worker_address=127.0.0.1:{port}",
            f"--etcd_address=127.0.0.1:{etcd_port}",
            f"--log_dir={out}/node-{node}/worker",
            "--log_monitor=true",
            "--add_node_wait_time_s=0",
            "--shared_memory_size_mb=512",
            *(f"--{flag}={home / flag}" for flag in ("unix_domain_socket_dir", "rocksdb_store_dir")),
            *(f"--{probe}_check_path={home / probe}" for probe in ("ready", "health")),
        ]
        environment = os.environ | {"POD_NAME": f"ds-worker-{node}", "LD_LIBRARY_PATH": str(installed / "lib")}
        workers.append(launch(cleanup, command, cwd=home, env=environment))
    for node, worker in enumerate(workers):
        wait_until((scratch / str(node) / "ready").exists, worker, f"worker {node} (see its log in {out})")
    time.sleep(3)  # ready comes before the hash ring has settled
    return workers, ports


def make_calls(number: int, port: int, options: argparse.Namespace, everyone, results) -> None:
    """One client, in its own process. It writes its own keys, and reads everyone's."""
    node, index = divmod(number, options.clients)
    os.environ.update(POD_NAME=f"app-{node}-{index}", DATASYSTEM_CLIENT_LOG_DIR=f"{options.out}/node-{node}/sdk")
    from yr.datasystem.kv_client import KVClient

    client = KVClient("127.0.0.1", port, **({"req_timeout_ms": options.timeout_ms} if options.timeout_ms else {}))
    try:
        client.init()
    except RuntimeError:
        everyone.abort()
        raise
    dice = random.Random(f"{options.seed}/{number}")
    counts: Counter[str] = Counter()

    def call(name: str, *arguments) -> None:
        counts[name] += 1
        try:
            getattr(client, name)(*arguments)
        except RuntimeError:
            counts[f"{name}_raised"] += 1

    def write(slot: int) -> None:
        call("set", f"block-{number}-{slot}", bytes(dice.choices(list(VALUE_BYTES), list(VALUE_BYTES.values()))[0]))

    for slot in range(KEYS_PER_CLIENT):
        write(slot)
    everyone.wait(START_TIMEOUT_S)
    end_s = time.monotonic() + options.seconds
    while time.monotonic() < end_s:
        if dice.random() < 0.4:
            write(dice.randrange(KEYS_PER_CLIENT))
        else:  # one slot in a hundred was never written
            owner = dice.randrange(options.workers * options.clients)
            call("get", [f"block-{owner}-{dice.randrange(KEYS_PER_CLIENT + 1)}"])
        time.sleep(dice.expovariate(options.rate))
    results.put(counts)


def stamp() -> str:
    return datetime.now().isoformat(timespec="microseconds")


def keep_pausing(worker: subprocess.Popen, fault: Pause) -> dict[str, object]:
    time.sleep(fault.at_s)
    began, end_s = stamp(), time.monotonic() + fault.for_s
    while time.monotonic() < end_s:
        worker.send_signal(signal.SIGSTOP)
        time.sleep(fault.pause_ms / 1000)
        worker.send_signal(signal.SIGCONT)
        time.sleep(AWAKE_S)
    return {"fault": "stall", "node": fault.node, "pause_ms": fault.pause_ms, "from": began, "to": stamp()}


def contend(at_s: float, for_s: float) -> None:
    """Three busy loops for each core: everybody is slow, and nobody is at fault."""
    time.sleep(at_s)
    with ExitStack() as cleanup:
        for _ in range(3 * len(os.sched_getaffinity(0))):
            launch(cleanup, [sys.executable, "-c", "while True: pass"])
        time.sleep(for_s)


def record(options: argparse.Namespace) -> None:
    with ExitStack() as cleanup:
        workers, ports = start_cluster(cleanup, options.out, options.workers)
        context = multiprocessing.get_context("spawn")
        count = options.workers * options.clients
        everyone, results = context.Barrier(count + 1), context.Queue()
        for number in range(count):
            arguments = (number, ports[number // options.clients], options, everyone, results)
            client = context.Process(target=make_calls, args=arguments)
            client.start()
            cleanup.callback(client.kill)
        everyone.wait(START_TIMEOUT_S)
        with ThreadPoolExecutor(len(options.stall) + 1) as threads:
            faults = [threads.submit(keep_pausing, workers[fault.node], fault) for fault in options.stall]
            if options.contend:
                threads.submit(contend, *options.contend).result()
        calls = sum((results.get(timeout=options.seconds + START_TIMEOUT_S) for _ in range(count)), Counter())
        time.sleep(FLUSH_S)
    (options.out / "calls.json").write_text(json.dumps(calls, indent=2, sort_keys=True) + "\n")
    (options.out / "faults.json").write_text(json.dumps([fault.result() for fault in faults], indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=lambda text: Path(text).absolute(), help="a new or empty directory")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--clients", type=int, default=1, help="for each worker")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--rate", type=float, default=40, help="of each client, in calls a second, less their time")
    parser.add_argument("--timeout-ms", type=int, help="the deadline of a call")
    parser.add_argument("--stall", type=pause, action="append", default=[], metavar="NODE:AT_S:FOR_S:PAUSE_MS")
    parser.add_argument("--contend", type=span, metavar="AT_S:FOR_S", help="overload all CPUs of this host")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if find_spec(PACKAGE.partition(".")[0]) is None or shutil.which("etcd") is None:
        parser.error("this needs etcd on PATH, and `pip install openyuanrong-datasystem` in this Python")
    if options.out.exists() and any(options.out.iterdir()):
        parser.error(f"{options.out} is not empty")
    if not all(0 <= fault.node < options.workers for fault in options.stall):
        parser.error("--stall names a node that is not there")
    options.out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the cluster is stopped too
    try:
        record(options)
    except BrokenBarrierError:
        sys.exit("a client did not start")


if __name__ == "__main__":
    main()
