"""What agents and joiners send each other. A message is `KVW`, a version byte, and deflated msgpack.

The tags and field names are part of the format. A reader ignores fields that it does not know, so one that has a
default can be added within a version. Watermarks are sequence numbers of the stream, which order all messages
without any two clocks having to agree.
"""

import hashlib
import struct
import zlib
from collections.abc import Callable, Collection, Iterable
from functools import reduce
from operator import or_
from typing import Annotated, Final, TypeVar

import msgspec

from kvwatch.base.stamps import parse_stamp
from kvwatch.diagnose.limits import OPS, SlowLimits

VERSION: Final = 1
SLOTS: Final = 32  # agents sort lines into these, so they never need to know how many joiners there are
SMALL_CLUSTER: Final = 8  # up to this many agents, each ships whole traces at its own full rate
BATCH_BYTES: Final = 512 << 10  # before deflating; NATS takes 1 MiB by default
MAX_WORKERS: Final = 256

# Subjects, below the stream's name.
ANNOUNCEMENTS: Final = "announcements"
LINES: Final = "lines"  # then the slot
STATUS: Final = "status"  # then AGENT, or a joiner's `I-N`
AGENT: Final = "agent"
LOOKUPS: Final = "lookups"  # not stored
SEARCHES: Final = "searches"  # not stored

_COUNTED_BY_SECOND: Final = 64
_WIDE_CELL_S: Final = 5
_MAGIC: Final = b"KVW"
_MAX_INFLATED_BYTES: Final = 32 << 20
_END_OF_TIME_US: Final = parse_stamp("8999-12-31")

_Name = Annotated[str, msgspec.Meta(max_length=300)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_Stamp = Annotated[int, msgspec.Meta(ge=0, le=_END_OF_TIME_US)]
_Difference = Annotated[int, msgspec.Meta(ge=-_END_OF_TIME_US, le=_END_OF_TIME_US)]
_Message = TypeVar("_Message")
_Item = TypeVar("_Item")

ResourceRecord = tuple[_Name, _Count, _Stamp, str]  # pod, pid, timestamp and fields
ClockSamples = tuple[_Name, _Name, Annotated[list[_Difference], msgspec.Meta(min_length=1)]]


class UnusableMessage(ValueError):
    """A message cannot be read. The argument is the reason: `malformed` or `newer`."""


class Announcement(msgspec.Struct, tag=True):
    """Asks every agent for its lines of these traces, which had all ended `age_s` before it was sent."""

    fingerprints: bytes
    age_s: Annotated[float, msgspec.Meta(ge=0)]
    agents: _Count = 0  # from a joiner: how many agents it hears, if they are more than SMALL_CLUSTER

    def __post_init__(self) -> None:
        if len(self.fingerprints) % 8:
            raise ValueError("a fingerprint is cut short")


class LinesMessage(msgspec.Struct, tag="Lines"):
    """Whole log records, as they were written, by the fingerprint of their trace."""

    sender: _Name
    fragments: list[tuple[Annotated[int, msgspec.Meta(ge=0)], bytes]]


class CountsMessage(msgspec.Struct, tag="Counts"):
    """Counts by second, for incidents. Each process numbers its own, so that a repeat can be recognised."""

    run: _Name  # new with each start of a process
    number: _Count
    counts: bytes = msgspec.field(name="tally")  # see `incidents.counts_format`
    resources: list[ResourceRecord] = []  # with life marks among them
    # From an agent: counts of the requests that it ships, which stand in until a joiner has counted those.
    early: bytes | None = None


class Heartbeat(msgspec.Struct, tag="Status"):
    """Says that a process lives, and how far it has come. It is sent only after all that it promises.

    `answered` and `counted` are watermarks. An agent has answered every announcement up to message `answered`, and
    a joiner has kept every trace up to it. Every request that ended before message `counted` was published has
    been counted, or handed to a joiner.
    """

    sender: _Name
    name: _Name
    slow_us: _Count
    answered: _Count
    counted: _Count
    partition: tuple[_Count, _Count] | None = None  # I and N, from a joiner
    workers: Annotated[list[tuple[_Name, _Name]], msgspec.Meta(max_length=MAX_WORKERS)] = []  # address (or none), pod
    clocks: list[ClockSamples] = []
    slow_by_op_us: dict[_Name, _Count] = {}  # the ops whose limit is not `slow_us`
    # The processes whose INFO log the agent reads, and since when. Blame needs that (see `Directory.info_logs`).
    info_logs: Annotated[list[tuple[str, _Stamp]], msgspec.Meta(max_length=MAX_WORKERS)] = []

    def __post_init__(self) -> None:
        if self.partition is not None and not self.partition[0] < self.partition[1] <= SLOTS:
            raise ValueError("no such partition")


class Lookup(msgspec.Struct, tag=True):
    """Asks all joiners for a kept trace."""

    trace_id: _Name


class LookupAnswer(msgspec.Struct, tag="Kept"):
    """A joiner's answer to a lookup: requests as JSON, each with its lines."""

    partition: tuple[_Count, _Count]
    requests: list[tuple[bytes, bytes]]


_Query = Annotated[str, msgspec.Meta(max_length=1024)] | None


class SearchRow(msgspec.Struct, array_like=True, omit_defaults=True):
    """What kept requests must match, and how many are wanted."""

    id_prefix: _Query
    key: _Query
    pod: _Query
    since_us: _Count | None
    until_us: _Count | None
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)]
    word: _Query = None


class SearchQuestion(msgspec.Struct, tag=True):
    """Asks all joiners for kept requests."""

    searches: Annotated[list[SearchRow], msgspec.Meta(max_length=16)]


class SearchAnswer(msgspec.Struct, tag=True):
    """A joiner's answer: for each search, its requests as JSON, the newest first."""

    partition: tuple[_Count, _Count]
    requests: list[list[bytes]]


def encode(message: msgspec.Struct) -> bytes:
    return _MAGIC + bytes([VERSION]) + zlib.compress(msgspec.msgpack.encode(message), 1)


def decode(data: bytes, *kinds: type[_Message]) -> _Message:
    """Raises UnusableMessage, unless it is of one of these kinds."""
    version = data[len(_MAGIC)] if data.startswith(_MAGIC) and len(data) > len(_MAGIC) else 0
    if version != VERSION:
        raise UnusableMessage("newer" if version > VERSION else "malformed")
    inflater = zlib.decompressobj()
    try:
        packed = inflater.decompress(data[len(_MAGIC) + 1 :], _MAX_INFLATED_BYTES)
        if inflater.eof:
            message: _Message = msgspec.msgpack.decode(packed, type=reduce(or_, kinds))
            return message
    except (zlib.error, msgspec.DecodeError, ValueError, RecursionError):
        pass
    raise UnusableMessage("malformed")


def in_batches(items: Iterable[_Item], size_of: Callable[[_Item], int]) -> list[list[_Item]]:
    """Each fits a message. There is at least one."""
    batches: list[list[_Item]] = [[]]
    size_bytes = 0
    for item in items:
        if size_bytes >= BATCH_BYTES:
            batches.append([])
            size_bytes = 0
        batches[-1].append(item)
        size_bytes += size_of(item)
    return batches


def fingerprint(trace_id: str) -> int:
    """64 bits, the same on every node. The low half is a CRC-32, which is cheap enough for the line index."""
    data = trace_id.encode()
    return int.from_bytes(hashlib.blake2b(data, digest_size=4).digest()) << 32 | zlib.crc32(data)


def slot_of(trace_fingerprint: int) -> int:
    return (trace_fingerprint >> 32) % SLOTS


def slow_by_op_us(slow: SlowLimits) -> dict[str, int]:
    """For a heartbeat."""
    ops = sorted({op for _, op in OPS} | slow.by_op.keys())
    return {op: slow.of(op) for op in ops if slow.of(op) != slow.bare_us}


def slots_of(index: int, count: int) -> range:
    """The slots of joiner `index` of `count`."""
    return range(index, SLOTS, count)


def cell_width_s(agents: int) -> int:
    """In a large cluster, requests are counted in steps of several seconds, so that one joiner can judge them all."""
    return 1 if agents <= _COUNTED_BY_SECOND else _WIDE_CELL_S


def heartbeat_s(ttl_s: float) -> float:
    return min(2.0, max(0.1, ttl_s / 16))


def round_s(ttl_s: float) -> float:
    """How often an agent reads announcements and ships lines. A publish costs the same however little it holds."""
    return min(4.0, max(0.1, ttl_s / 8))


def pack_fingerprints(fingerprints: Collection[int]) -> bytes:
    return struct.pack(f"<{len(fingerprints)}Q", *fingerprints)


def unpack_fingerprints(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // 8}Q", packed)
