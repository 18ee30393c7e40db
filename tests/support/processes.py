"""Runs the real command line in child processes."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

KVWATCH = [sys.executable, "-P", "-m", "kvwatch"]  # -P: the installed build, not the working directory's source
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def kvwatch(*arguments, status=0, **options):
    done = subprocess.run([*KVWATCH, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr
    return done


def json_lines(*arguments, **options):
    return [json.loads(line) for line in kvwatch(*arguments, "--json", **options).stdout.splitlines()]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fetch(url, headers=None):
    with _DIRECT.open(urllib.request.Request(url, headers=headers or {}), timeout=30) as response:
        return response.read().decode()


def eventually(condition, timeout_s=90, every_s=0.2):
    """Polls until `condition` gives something true. The timeout only ends a hang; it measures nothing."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(every_s)
    return result


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def select(self, name, **labels):
        return [each for each in self.samples if each.name == name and labels.items() <= each.labels.items()]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.select(name, **labels))


class Daemon:
    """A serving command on a free loopback port. Its state and its own log are in `home`."""

    def __init__(self, home, *arguments, command="run", host="127.0.0.1", env=None, prefix=(), **options):
        home.mkdir(parents=True, exist_ok=True)
        self.state_dir = home / "state"
        self._log = home / f"{command}-{time.monotonic_ns()}.jsonl"
        state = [] if command == "demo" else ["--state-dir", self.state_dir]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *KVWATCH, command, "--listen", f"{host}:0", *map(str, [*state, *arguments])],
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
                **options,
            )
        try:
            self.url = eventually(self._listening, every_s=0.05)[0]["url"]
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.kill()

    def _listening(self):
        assert self.process.poll() is None, self.output()
        return self.events("listening")

    def output(self):
        return self._log.read_text()

    def events(self, name):
        lines = [line for line in self.output().split("\n")[:-1] if line.startswith("{")]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def get(self, route, headers=None):
        return fetch(self.url + route, headers)

    def scrape(self):
        assert self.process.poll() is None, self.output()
        return Scrape(self.get("/metrics"))

    def wait_until_ready(self):
        eventually(lambda: self.events("ready"), every_s=0.05)
        return self

    def wait_for(self, name, value, **labels):
        """The first scrape in which the samples add up to at least `value`."""
        return eventually(lambda: (scrape := self.scrape()).total(name, **labels) >= value and scrape)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        assert self.process.wait(60) == 0, self.output()
        assert "Traceback" not in self.output()

    def kill(self):
        self.process.kill()
        self.process.wait()


def is_readable(file, wait_s):
    """Not with `select`, which refuses descriptors from 1024 up."""
    with selectors.PollSelector() as selector:
        selector.register(file, selectors.EVENT_READ)
        return bool(selector.select(wait_s))
