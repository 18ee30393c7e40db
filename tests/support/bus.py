"""A real nats-server on loopback, and the processes of a cluster around it."""

import asyncio
import json
import signal
import socket
import subprocess
from contextlib import suppress

import nats

from kvwatch.store.reader import StoreReader
from support.processes import Daemon, eventually, free_port, json_lines


class NatsServer:
    def __init__(self, home, *arguments, start=True):
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.port, self.process = home, free_port(), None
        self.url = f"nats://127.0.0.1:{self.port}"
        self._arguments = ["-a", "127.0.0.1", "-p", self.port, *(arguments or ["-js", "-sd", home / "store"])]
        if start:
            self.start()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.kill()

    def start(self):
        with (self.home / "nats.log").open("a") as log:
            self.process = subprocess.Popen(["nats-server", *map(str, self._arguments)], stderr=log)
        eventually(self._is_listening, every_s=0.05)

    def _is_listening(self):
        assert self.process.poll() is None, (self.home / "nats.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def call(self, action):
        """Gives `action` a JetStream client, and returns what it awaits."""

        async def connected():
            async with await nats.connect(self.url) as client:
                return await action(client.jetstream())

        return asyncio.run(connected())


class Deployment:
    """Agents and joiners by name. A process that is started again under its name finds its state."""

    def __init__(self, home, *common):
        self.home, self.common, self.running = home, common, {}
        self.server = NatsServer(home / "nats")

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for process in (*self.running.values(), self.server):
            process.kill()

    def agent(self, name, *arguments):
        return self._start(name, "run", "--from-start", "--no-watch", *arguments)

    def joiner(self, name, partition="0/1", *arguments):
        return self._start(name, "join", "--partition", partition, *arguments)

    def _start(self, name, command, *arguments):
        if name in self.running:
            self.running[name].kill()
        arguments = ["--nats", self.server.url, "--node-name", name, *self.common, *arguments]
        self.running[name] = Daemon(self.home / name, *arguments, command=command)
        return self.running[name]


def kept(*joiners):
    """The kept requests as `kvwatch traces --json` prints them, in a fixed order."""
    stores = [StoreReader(each.state_dir) for each in joiners if (each.state_dir / "kvwatch.db").exists()]
    return in_order(request.as_json() for store in stores for _, request in store.rows())


def troubled_offline(logs, slow_us=5000):
    requests = json_lines("traces", logs, "--slow", f"{slow_us}us")
    return in_order(each for each in requests if each["total_us"] >= slow_us or each["outcome"] == "error")


def in_order(requests):
    return sorted(json.loads(json.dumps(list(requests))), key=lambda each: (each["trace_id"], each["end"], each["op"]))


def assert_becomes(actual, expected):
    with suppress(AssertionError):
        eventually(lambda: actual() == expected, every_s=0.5)
    found = actual()
    assert found == expected, f"{found}\nis not\n{expected}"
