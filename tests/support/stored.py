"""Rows for the flight recorder, made without logs."""

import os
import zlib

import msgspec

from kvwatch.diagnose.request import Request
from kvwatch.store.schema import RequestRow

DAY_S = 86_400
START_US = 1_800_000_000_000_000


def row(number, kept_at_s=5, size_bytes=10, trace_id=None, end_us=None, **fields):
    """Request `t<number>`, which ends `number` milliseconds after START_US."""
    trace_id = f"t{number}" if trace_id is None else trace_id
    end_us = START_US + 1000 * number if end_us is None else end_us
    stored = Request(trace_id, "sdk", "get", 0, end_us, 9000).as_stored() | {"slow": True}
    del stored["params"]  # they are made from `key`
    body = msgspec.json.encode(stored | fields)
    identity = end_us.to_bytes(8) + number.to_bytes(8)
    return RequestRow(identity, trace_id, kept_at_s, body, zlib.compress(os.urandom(size_bytes), 0))


def rows(first, last, kept_at_s=5, size_bytes=10):
    return [row(number, kept_at_s, size_bytes) for number in range(first, last)]


def size_of(directory):
    return sum(path.stat().st_size for path in directory.iterdir() if path.is_file())


def contents_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
