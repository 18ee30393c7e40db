"""Writes single log records, for cases that are clearest when spelt out."""

from datetime import datetime, timedelta

START = datetime(2026, 5, 10, 2)
OK = "code: [OK], msg: []"
ADDRESSES = {"kvw-a": "10.0.0.1:31501", "kvw-b": "10.0.0.2:31501", "kvw-c": "10.0.0.3:31501"}


def stamp(at_us):
    return (START + timedelta(microseconds=at_us)).isoformat(timespec="microseconds")


def info(at_us, pod, message, trace="t1", level="I", thread=7, pid=9):
    return f"{stamp(at_us)} | {level} | some_file.cpp:1 | {pod} | {pid}:{thread} | {trace} |  |  {message}\n"


def access(at_us, pod, op, took_us, trace="t1", status=0, params="Object_key:k", size=64, reply="", thread=7, pid=9):
    prefix = f"{stamp(at_us)} | I | access_recorder.cpp:220 | {pod} | {pid}:{thread} | {trace} |  | "
    return f"{prefix}{status} | {op} | {took_us} | {size} | {{{params}}} | {reply}\n"


def sdk(at_us, took_us, op="GET", **fields):
    return access(at_us, "app", f"DS_KV_CLIENT_{op}", took_us, **fields)


def worker(at_us, took_us, op="GET", **fields):
    return access(at_us, "kvw-a", f"DS_POSIX_{op}", took_us, **fields)


def sdk_rpc(at_us, took_us, status=OK, **fields):
    text = f"[Client/WorkerRpc] Get done, rpc timeout: 30000, path: TCP, costUs: {took_us}, rc: {status}"
    return info(at_us, "app", f"{text}, dst={ADDRESSES['kvw-a']}", **fields)


def asks(at_us, master, **fields):
    return info(at_us, "kvw-a", f"Query metadata from master: {ADDRESSES[master]}, objects: k, request id: 1", **fields)


def query_done(at_us, took_us, **fields):
    return info(at_us, "kvw-a", f"[Get] Master query done, targets: 1, hits: 1, cost: {took_us / 1000:.3f}ms", **fields)


def plain_get(at_us, trace, query_us=400):
    """One Get that ends at `at_us`, as a record for each of the four logs."""
    return {
        "sdk/ds_client_access.log": sdk(at_us, query_us + 600, trace=trace),
        "sdk/ds_client.INFO.log": sdk_rpc(at_us - 50, query_us + 500, trace=trace),
        "worker/access.log": worker(at_us - 200, query_us + 200, trace=trace),
        "worker/datasystem_worker.INFO.log": query_done(at_us - 300, query_us, trace=trace),
    }


def append(root, records):
    """`records` maps relative paths to text."""
    for name, text in records.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(text.encode("latin-1") if isinstance(text, str) else text)


def many_gets(count, step_us=1000, first=0, query_us=400):
    """The four logs of a run of Gets, whose ids are `get-N`."""
    gets = [plain_get(10_000 + n * step_us, f"get-{n}", query_us) for n in range(first, first + count)]
    return {name: "".join(get[name] for get in gets) for name in gets[0]}
