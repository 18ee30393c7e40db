"""What is true of a recording with known faults. It is read from faults.json and the logs, and never from kvwatch."""

import gzip
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

SLACK = timedelta(seconds=2)
_NO_VICTIM = ("etcd", "surge", "noisy")
_ON_THE_WIRE = ("loss", "delay", "link")
_ACCESS = re.compile(
    rb"(?m)^(\S{26}) \| I \| \S+ \| (\S*) \| \S+ \| (\S*) \| \S* \| (\d+) \| DS_(?:POSIX|KV_CLIENT)_(\w+) \| (\d+) \|"
)


class Fault:
    """One entry of faults.json. A killed worker stays dead, so that fault lasts to the end of the recording."""

    def __init__(self, entry: dict) -> None:
        self.kind = entry["fault"]
        self.start = datetime.fromisoformat(entry["from"])
        self.end = datetime.max - 100 * SLACK if self.kind == "crash" else datetime.fromisoformat(entry["to"])
        nodes = [entry[field] for field in ("node", "other") if field in entry and self.kind not in _NO_VICTIM]
        self.victims = {f"app-{node}-0" if self.kind == "client" else f"ds-worker-{node}" for node in nodes}

    def is_among(self, suspects: set[str]) -> bool:
        """An SDK that reads directly shares its node's network, so it stands for that end of a bad link."""
        ends = {re.sub(r"app-(\d+)-\d+", r"ds-worker-\1", each) for each in suspects if len(suspects) > 1}
        return self.victims <= suspects or (self.kind in _ON_THE_WIRE and self.victims <= ends)

    def overlaps(self, start: datetime, end: datetime) -> bool:
        return start < self.end + SLACK and end > self.start - SLACK


class Call(NamedTuple):
    """One access record."""

    start: datetime
    end: datetime
    pod: str
    trace_id: str
    op: str
    failed: bool

    @property
    def took_s(self) -> float:
        return (self.end - self.start).total_seconds()


def faults_of(recording: Path) -> list[Fault]:
    return [Fault(entry) for entry in json.loads((recording / "faults.json").read_text())]


def calls_in(recording: Path, pattern: str) -> list[Call]:
    """The access records in the files that match, in the order of their ends. A miss is no failure."""
    calls = []
    for text in _texts(recording, pattern):
        for stamp, pod, trace_id, status, op, took_us in _ACCESS.findall(text):
            end = datetime.fromisoformat(stamp.decode())
            names = pod.decode(), trace_id.decode(), op.decode().lower()
            calls.append(Call(end - timedelta(microseconds=int(took_us)), end, *names, status not in (b"0", b"3")))
    return sorted(calls, key=lambda call: call.end)


def pods_by_address(recording: Path) -> dict[str, str]:
    """From the lines in which each worker states its address: one node's logs know its peers only by address."""
    stated = re.compile(rb"(?:--worker_address=|at worker: |, src=)([\d.]+:\d+)")
    return {
        found[1].decode(): node.name.replace("node", "ds-worker")
        for node in recording.glob("node-*")
        for text in _texts(node, "worker/*.INFO.*")
        if (found := stated.search(text))
    }


def kvwatch(*arguments: object) -> list[dict]:
    command = [sys.executable, "-m", "kvwatch", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def _texts(directory: Path, pattern: str) -> Iterator[bytes]:
    for path in sorted(directory.glob(pattern)):
        yield gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
