"""The `latencySummary:{client.rpc.get:812,…}` in an access record: microseconds by key, from release 0.9 on."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.fast.memo import Memo
from kvwatch.fast.numbers import SmallSums
from kvwatch.fast.scan import Literal, byte_or_end, whole_number

_BEGINS: Final = Literal("latencySummary:{")
_MAX_DIGITS: Final = 15
_MAX_CACHED: Final = 4096


class SummaryKey:
    """The name of one value. All keys that kvwatch does not know share the `number` 0."""

    def __init__(self, name: str, number: int) -> None:
        self.number: Final = number
        self.of_client: Final = name.startswith("client.")
        self.of_client_rpc: Final = name.startswith("client.rpc.")
        self.of_worker_rpc: Final = name.startswith("worker.rpc.")


KNOWN_KEYS: Final[dict[str, SummaryKey]] = {}
_KEYS_MET: Final = Memo[SummaryKey](_MAX_CACHED)


def known_key(name: str) -> SummaryKey:
    """For tables. Call it before any summary is read."""
    return KNOWN_KEYS.setdefault(name, SummaryKey(name, len(KNOWN_KEYS) + 1))


@mypyc_attr(acyclic=True)
class Summary:
    """The values of one record. Its three sums also count the keys that kvwatch does not know."""

    def __init__(self) -> None:
        self._values_us: Final = SmallSums()
        self.client_us = 0
        self.client_rpcs_us = 0
        self.worker_rpcs_us = 0

    def add(self, key: SummaryKey, took_us: int) -> None:
        self._values_us.add(key.number, took_us)
        if key.of_client:
            self.client_us += took_us
        if key.of_client_rpc:
            self.client_rpcs_us += took_us
        if key.of_worker_rpc:
            self.worker_rpcs_us += took_us

    def of(self, key: SummaryKey) -> int:
        """0 if the record has no such value."""
        return self._values_us.of(key.number)

    def sum_of(self, keys: list[SummaryKey]) -> int:
        total_us = 0
        for key in keys:
            total_us += self.of(key)
        return total_us


def summary_in(params: str) -> Summary | None:
    """An entry that is not `key:digits` is passed over."""
    brace = params.find("{")  # one character is found far quicker than a text
    if brace < 0:
        return None
    data = params.encode("latin-1", "replace")
    start: int = _BEGINS.find(data, max(0, brace - _BEGINS.size), len(data))
    if start < 0:
        return None
    start += _BEGINS.size
    end = byte_or_end(data, ord("}"), start, len(data))
    summary = Summary()
    while start < end:
        entry_end = byte_or_end(data, ord(","), start, end)
        colon = byte_or_end(data, ord(":"), start, entry_end)
        took_us = whole_number(data, colon + 1, min(entry_end, colon + 1 + _MAX_DIGITS))
        if took_us > 0:
            summary.add(_KEYS_MET.get(data, start, colon) or _meet(params[start:colon]), took_us)
        start = entry_end + 1
    return summary


def _meet(text: str) -> SummaryKey:
    name = text.strip()
    return _KEYS_MET.put(text, KNOWN_KEYS.get(name) or SummaryKey(name, 0))
