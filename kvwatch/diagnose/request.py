"""A request: one access record, with where its time went."""

from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import mypyc_attr

from kvwatch.base.stamps import SECOND_US, format_stamp, parse_stamp
from kvwatch.diagnose import tags
from kvwatch.diagnose.phase_times import by_name, phase_times
from kvwatch.diagnose.phases import PHASE_NUMBERS
from kvwatch.fast.numbers import SmallSums
from kvwatch.logs import statuses
from kvwatch.logs.event import Event, readable
from kvwatch.logs.keys import keys_named
from kvwatch.logs.params import first_key, listed_keys
from kvwatch.logs.parser import Parser

# Outcomes are defined beside the statuses, and used with requests.
OK: Final = statuses.OK
MISS: Final = statuses.MISS
ERROR: Final = statuses.ERROR
OUTCOMES: Final = (OK, MISS, ERROR)
_STORED_TOO: Final = ("slow", "blamed_us", "blamed_phase", "may_wait", "refusers", "params")


@mypyc_attr(acyclic=True, serializable=True)
class Bar:
    """One row of a waterfall. `own_us` is the part that no deeper bar covers; it is spent in `phase`.

    That part belongs to `owners`: one party, both ends of a link, or nobody. A party is a pod's name or
    an `ip:port`, and is empty for the unknown end of a link. `failed_path` is the sender and the target
    of a call that got no answer or of a URMA write that failed, and otherwise empty. If the bar is `uncertain`, the
    lines do not show which of its owners took the time, so none of them can be the culprit.
    """

    def __init__(self, depth: int, label: str, phase: str, start_us: int, owners: tuple[str, ...]) -> None:
        self.depth = depth
        self.label = label
        self.phase = phase
        self.start_us = start_us  # from the request's start; placed by order where another clock timed it
        self.took_us = 0
        self.own_us = 0
        self.owners = owners
        self.uncertain = False
        self.failed_path: tuple[str, ...] = ()


@mypyc_attr(acyclic=True)
class Request:
    """One access record, with where its time went. `phases` add up to `total_us`.

    A request is *troubled* if it is slow or failed. Only then does it have a waterfall (`bars`), its trace's lines
    (`events`), and suspects.
    """

    def __init__(self, trace_id: str, side: str, op: str, status: int, end_us: int, total_us: int) -> None:
        self.trace_id = trace_id
        self.side = side
        self.op = op
        self.outcome = OK
        self.status = status
        self.end_us = end_us  # on the clock of the pod that wrote the access record
        self.ahead_us = 0  # how far that clock is ahead of the shared one; only queries that use times set it
        self.total_us = total_us
        self.size_bytes: int | None = None
        self.keys: int | None = None
        self.keys_missing: int | None = None
        self.may_wait = False  # the caller agreed to wait for a key that is not there yet
        self.client: str | None = None
        self.node: str | None = None
        self.pid = 0
        self.thread = 0
        self.params = ""
        self.source = 0  # the file of the access record, as the caller of the parser numbered it
        self.peers: list[str] = []  # addresses of the masters and data workers that were called
        self.times = SmallSums()  # microseconds by each phase's place in PHASES, for the phases that were seen
        self._phases: dict[str, int] | None = None
        self.tags: dict[str, int] = {}
        self.slow = False
        self.bars: list[Bar] = []
        self.events: list[Event] = []
        self.read_lines: Callable[[], str] | None = None  # of a batch call: gets its trace's text, if that is elsewhere
        self.refusers: list[str] = []  # whom the lines of a failed request name; empty for one that they do not
        self.culprit: str | None = None
        self.suspects: list[str] = []
        self.uncertain = False  # the lines do not show which of the suspects it was, or show no suspect
        self.blamed_us = 0  # how much of the total belongs to the suspects
        self.blamed_phase = ""  # the largest phase of that time

    @property
    def phases(self) -> dict[str, int]:
        """`times` by name. Most requests are only added up, and never need this."""
        if self._phases is None:
            self._phases = by_name(self.times)
        return self._phases

    @phases.setter
    def phases(self, phases: dict[str, int]) -> None:
        self._phases, self.times = phases, phase_times(phases)

    def took_us(self, phase: str) -> int:
        """The time in one phase, or 0 if it was not seen."""
        return self.times.of(PHASE_NUMBERS[phase])

    @property
    def troubled(self) -> bool:
        return self.slow or self.outcome == ERROR

    @property
    def key(self) -> str | None:
        return readable(first_key(self.params)) or None

    @property
    def is_batch(self) -> bool:
        """Whether it may have had more than one key."""
        return bool(self.params) if self.keys is None else self.keys > 1

    def named_keys(self) -> list[str]:
        """All its keys that its lines name, in no order. Those of a large batch may not be all that it had."""
        keys = set(listed_keys(self.params))
        if self.is_batch and len(keys) != self.keys:
            lines = self.read_lines() if self.read_lines else "\n".join([event.text for event in self.events])
            keys |= keys_named(first_key(self.params), self.keys, lines)
        return [readable(key) for key in keys]

    @property
    def bytes_per_s(self) -> int | None:
        """The throughput of a request that moved data."""
        if self.outcome != OK or not self.size_bytes or not self.total_us:
            return None
        return round(self.size_bytes * SECOND_US / self.total_us)

    @property
    def clock(self) -> str:
        """The pod whose clock `end_us` is on."""
        return (self.client if self.side == "sdk" else self.node) or ""

    @property
    def shared_end_us(self) -> int:
        return self.end_us - self.ahead_us

    @property
    def dominant_phase(self) -> str | None:
        return max(sorted(self.phases), key=self.phases.__getitem__) if self.phases else None

    def urma_target(self, write: Bar) -> str:
        """A data worker writes to the entry worker, and the entry worker and the client write to each other."""
        to_client = write.owners[0] == self.node or write.owners[-1].endswith(":0")  # an SDK has no port
        return (self.client if to_client else self.node or self.client) or ""

    def as_json(self) -> dict[str, Any]:
        """The public form: fields may be added, never changed."""
        return {
            "trace_id": self.trace_id,
            "side": self.side,
            "op": self.op,
            "outcome": self.outcome,
            "status": self.status,
            "status_name": statuses.status_name(self.status),
            "end": format_stamp(self.end_us),
            "total_us": self.total_us,
            "size_bytes": self.size_bytes,
            "bytes_per_s": self.bytes_per_s,
            "key": self.key,
            "keys": self.keys,
            "keys_missing": self.keys_missing,
            "client": self.client,
            "pid": self.pid,
            "thread": self.thread,
            "node": self.node,
            "peers": self.peers,
            "phases": self.phases,
            "tags": self.tags,
            "culprit": self.culprit,
            "suspects": self.suspects,
            "uncertain": self.uncertain,
        }

    def as_stored(self) -> dict[str, Any]:
        """All that a diagnosis found but the bars. The parser has cut `params` to MAX_PARAMS_CHARS."""
        return self.as_json() | {name: getattr(self, name) for name in _STORED_TOO}

    def __reduce__(self) -> tuple[Any, ...]:
        """Events refer to their parser's tables, so they are pickled as text. Those without text are left out."""
        return _unpickle, (self.as_stored(), self.source, self.bars, "\n".join([event.text for event in self.events]))


def _unpickle(fields: dict[str, Any], source: int, bars: list[Bar], text: str) -> Request:
    request = request_from_json(fields)
    request.source, request.bars = source, bars
    request.events = Parser().parse(text, keep_text=True) if text else []
    return request


def request_from_json(fields: dict[str, Any]) -> Request:
    """The way back from `as_json` and `as_stored`. Fields that are missing get their defaults."""
    request = Request(
        fields["trace_id"], fields["side"], fields["op"], fields["status"], parse_stamp(fields["end"]),
        fields["total_us"],
    )  # fmt: skip
    request.outcome = fields["outcome"]
    request.size_bytes = fields["size_bytes"]
    if fields["key"]:
        request.params = "Object_key:" + fields["key"].encode().decode("latin-1")
    request.keys, request.keys_missing = fields.get("keys"), fields.get("keys_missing")
    request.client = fields["client"]
    request.pid = fields["pid"]
    request.thread = fields["thread"]
    request.node = fields["node"]
    request.peers = fields["peers"]
    request.phases = fields["phases"]
    request.tags = fields["tags"]
    request.culprit = fields["culprit"]
    request.suspects = fields["suspects"]
    request.uncertain = fields.get("uncertain", False)
    for name in _STORED_TOO:
        if name in fields:
            setattr(request, name, fields[name])
    return request


def status_outcome(op: str, status: int, found_tags: dict[str, int]) -> str:
    """What the table of statuses says, unless the tags show a failure behind the answer."""
    outcome = statuses.outcome_of(op, status)
    if outcome == MISS:
        return MISS if found_tags.keys().isdisjoint(tags.FAILED_TRANSFERS) else ERROR
    return ERROR if status and tags.REFUSED in found_tags else outcome
