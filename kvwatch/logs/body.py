"""Parses what follows a record's prefix: an INFO message, or the fields of an access record."""

import re
from typing import Final

from mypy_extensions import i64

from kvwatch.logs.digits import whole_number
from kvwatch.logs.event import FAILED, SILENT, Access, Event, Message, Process, Wire
from kvwatch.logs.messages import GATE_PREFIXES, MESSAGES, OTHER, PHRASES, SUBJECT_PREFIXES
from kvwatch.logs.operations import SDK, SILENT_CODE_TEXTS, Operation, operation
from kvwatch.logs.params import MAX_PARAMS_CHARS, shortened
from kvwatch.logs.shape import Role, Shape

MAX_DURATION_US: Final = 10**15
MAX_MESSAGE_CHARS: Final = 32_768  # the datasystem cuts INFO records at 29,998
MAX_REPLY_CHARS: Final = 256
_MAX_CACHED: Final = 4096
_INDEX_CHARS: Final = 7

_match_access_fields: Final = re.compile(
    r"(-?\d{1,9}) \| (DS_[A-Z0-9_]{1,64}) \| (\d{1,15}) \| (-?\d{0,20}) \| ?", re.ASCII
).match
_GATE_PREFIXES: Final = list(GATE_PREFIXES)
_SUBJECT_PREFIXES: Final = list(SUBJECT_PREFIXES)


def _index_by_lead() -> dict[str, list[Shape]]:
    index: dict[str, list[Shape]] = {}
    for shape in MESSAGES:
        index.setdefault(shape.lead[:_INDEX_CHARS], []).append(shape)
    return index


_BY_LEAD: Final = _index_by_lead()


class BodyParser:
    def __init__(self) -> None:
        self.changed: Shape | None = None  # set when a timing message no longer parses
        self._operations: dict[str, Operation] = {}
        self._shared: dict[str, str] = {}
        self._last_shared = ""

    def access(self, text: str, start: i64, end: i64, at_us: int, process: Process, thread: int) -> Event | None:
        fields = _match_access_fields(text, start, end)
        if fields is None:
            return None
        status, logged, took, size = fields.groups()
        known = self._operations.get(logged)
        if known is None:
            known = operation(logged)
            if known is None:
                return Event(OTHER, at_us, process, thread)
            if len(self._operations) < _MAX_CACHED:
                self._operations[logged] = known
        event = Access(known, at_us, process, thread)
        event.status = _signed(status)
        event.took_us = _whole(took)
        event.size = _signed(size)
        params_start: int = fields.end()
        params_end = text.find("} |", params_start, end)
        if params_end < 0:
            params_end = end
        params = text[params_start + 1 : params_end]
        event.params = params if len(params) <= MAX_PARAMS_CHARS else shortened(params)
        if params_end + 5 < end:
            event.reply = text[params_end + 4 : min(end, params_end + MAX_REPLY_CHARS)]
        if known.side == SDK:
            process.is_client = True
        else:
            process.is_worker = True
        if params.endswith("logSampled:true"):
            process.sampled += 1
        else:
            process.unsampled += 1
        return event

    def message(
        self, text: str, start: i64, end: i64, warning: bool, at_us: int, process: Process, thread: int
    ) -> Event:
        end = min(end, start + MAX_MESSAGE_CHARS)
        start = _skip_prefixes(text, start, end)
        candidates = _BY_LEAD.get(text[start : start + _INDEX_CHARS])
        if candidates is not None:
            unparsed: Shape | None = None
            for shape in candidates:
                if not _has_at(text, start, shape.lead):
                    continue
                if shape.client:
                    process.is_client = True
                match_rest = shape.match_rest
                if match_rest is None:
                    return Event(shape, at_us, process, thread)
                found = match_rest(text, start + len(shape.lead), end)
                if found is None:
                    if shape.timed and unparsed is None:
                        unparsed = shape
                elif shape.role is Role.WIRE:
                    return self._wire(Wire(shape, at_us, process, thread), found.groups())
                else:
                    event = self._values(Message(shape, at_us, process, thread), found.groups())
                    if event.result == SILENT and _is_relayed(shape, text[start:end]):
                        event.result = FAILED
                    return event
            self.changed = unparsed
        if warning:
            for shape in PHRASES:
                if text.find(shape.lead, start, end) >= 0:
                    return Event(shape, at_us, process, thread)
        return Event(OTHER, at_us, process, thread)

    def _values(self, event: Message, groups: tuple[str | None, ...]) -> Message:
        shape = event.shape
        if shape.us_at >= 0:
            event.took_us = _whole(groups[shape.us_at])
        elif shape.ms_at >= 0:
            event.took_us = int(min(float(groups[shape.ms_at] or "0") * 1000.0 + 0.5, float(MAX_DURATION_US)))
        if shape.code_at >= 0:
            code = groups[shape.code_at]
            if code is not None and code != "OK":
                event.result = SILENT if code in SILENT_CODE_TEXTS else FAILED
        if shape.peer_at >= 0:
            event.peer = self._share(groups[shape.peer_at])
        if shape.own_at >= 0:
            event.own = self._share(groups[shape.own_at])
            if event.own and shape.role is not Role.URMA:  # an SDK writes over URMA too
                event.process.address = event.own
        if shape.detail_at >= 0:
            event.detail = groups[shape.detail_at] or ""
        return event

    def _wire(self, event: Wire, groups: tuple[str | None, ...]) -> Wire:
        event.method = self._share(groups[0])
        event.took_us = _whole(groups[1])
        event.send_us = _whole(groups[2])
        event.receive_us = _whole(groups[3])
        event.queue_in_us = _whole(groups[4])
        event.handler_us = _whole(groups[5])
        event.queue_out_us = _whole(groups[6])
        event.network_us = _whole(groups[7])
        event.failed = bool(groups[8])
        return event

    def _share(self, text: str | None) -> str:
        """Open traces hold the same few addresses many thousand times."""
        if not text:
            return ""
        if text == self._last_shared:
            return self._last_shared
        shared = self._shared.get(text)
        if shared is not None:
            self._last_shared = shared
            return shared
        if len(self._shared) >= _MAX_CACHED:
            self._shared.clear()
        self._shared[text] = text
        return text


def _whole(digits: str | None) -> int:
    return min(whole_number(digits, 0, len(digits)), MAX_DURATION_US) if digits else 0


def _signed(text: str) -> int:
    value = whole_number(text, 0, len(text))
    return value if value >= 0 else -max(0, whole_number(text, 1, len(text)))


def _is_relayed(shape: Shape, message: str) -> bool:
    return any(phrase in message for phrase in shape.relayed)


def _skip_prefixes(text: str, start: i64, end: i64) -> i64:
    while start + 1 < end and ord(text[start]) == ord("["):
        after = start
        for prefix in _GATE_PREFIXES:
            if _has_at(text, start, prefix):
                after = start + len(prefix)
        for prefix in _SUBJECT_PREFIXES:
            if _has_at(text, start, prefix):
                after = text.find("] ", start, end) + 2
        if after <= start:
            break
        start = after
    return start


def _has_at(text: str, start: i64, prefix: str) -> bool:
    """The second and the last character rule out nearly every text, with no slice made."""
    end: i64 = start + len(prefix)
    likely = end <= len(text) and ord(text[start + 1]) == ord(prefix[1])
    return likely and ord(text[end - 1]) == ord(prefix[-1]) and text[start:end] == prefix
