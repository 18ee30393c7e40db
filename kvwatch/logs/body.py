"""Parses what follows a record's prefix: an INFO message, or the fields of an access record."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from kvwatch.fast.memo import Memo
from kvwatch.fast.pattern import Matcher, Pattern
from kvwatch.fast.scan import Literal, decimal_number, whole_number
from kvwatch.logs.event import FAILED, SILENT, Access, Event, Message, Wire
from kvwatch.logs.message_type import MessageType, Role
from kvwatch.logs.messages import GATE_PREFIXES, MESSAGES, OTHER, PHRASES, SUBJECT_PREFIXES
from kvwatch.logs.operations import SDK, SILENT_CODE_TEXTS, Operation, operation
from kvwatch.logs.params import MAX_PARAMS_CHARS, shortened
from kvwatch.logs.prefix import LogThread

MAX_DURATION_US: Final = 10**15
MAX_MESSAGE_CHARS: Final = 32_768  # the datasystem cuts INFO records at 29,998
MAX_REPLY_CHARS: Final = 256
ACCESS_FIELDS: Final = Pattern(r"(-?\d{1,9}) \| (DS_[A-Z0-9_]{1,64}) \| (\d{1,15}) \| (-?\d{0,20}) \| ?")

_MAX_CACHED: Final = 4096
_INDEX_CHARS: Final = 7
_GATE_PREFIXES: Final = vec[Literal]([Literal(prefix) for prefix in GATE_PREFIXES])
_SUBJECT_PREFIXES: Final = vec[Literal]([Literal(prefix) for prefix in SUBJECT_PREFIXES])
_SUBJECT_END: Final = Literal("] ")
_PARAMS_END: Final = Literal("} |")
_OK: Final = Literal("OK")


def _index_by_lead() -> dict[bytes, list[MessageType]]:
    index: dict[bytes, list[MessageType]] = {}
    for shape in MESSAGES:
        index.setdefault(shape.lead.data[:_INDEX_CHARS], []).append(shape)
    return index


_BY_LEAD: Final = _index_by_lead()


class BodyParser:
    def __init__(self) -> None:
        self.text = ""  # the block, and the same as bytes
        self.data = b""
        self.changed: MessageType | None = None  # set when a timing message no longer parses
        self._matcher: Final = Matcher()
        self._shapes: Final = Memo[list[MessageType]](_MAX_CACHED)
        self._operations: Final = Memo[Operation](_MAX_CACHED)
        self._shared: Final = Memo[str](_MAX_CACHED)

    def access(self, start: i64, end: i64, at_us: i64, writer: LogThread) -> Event | None:
        text, process = self.text, writer.process
        if not self._matcher.match(ACCESS_FIELDS, text, self.data, start, end):
            return None
        known = self._operation(2)
        if known is None:
            return Event(OTHER, at_us, process, writer.thread)
        event = Access(known, at_us, process, writer.thread)
        event.status, event.took_us, event.size = self._signed(1), self._whole(3), self._signed(4)
        params_start = self._matcher.end
        params_end = _PARAMS_END.find(self.data, params_start, end)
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

    def message(self, start: i64, end: i64, warning: bool, at_us: i64, writer: LogThread) -> Event:
        data, process, thread = self.data, writer.process, writer.thread
        end = min(end, start + MAX_MESSAGE_CHARS)
        start = _skip_prefixes(data, start, end)
        unparsed: MessageType | None = None
        for shape in self._candidates(start):
            if not shape.lead.is_at(data, start, len(data)):
                continue
            if shape.client:
                process.is_client = True
            if shape.rest is None:
                return Event(shape, at_us, process, thread)
            if not self._matcher.match(shape.rest, self.text, data, start + shape.lead.size, end):
                if shape.timed and unparsed is None:
                    unparsed = shape
            elif shape.role is Role.WIRE:
                return self._wire(Wire(shape, at_us, process, thread))
            else:
                event = self._values(Message(shape, at_us, process, thread))
                if event.result == SILENT and _is_relayed(shape, self.text[start:end]):
                    event.result = FAILED
                return event
        self.changed = unparsed
        if warning:
            for shape in PHRASES:
                if shape.lead.find(data, start, end) >= 0:
                    return Event(shape, at_us, process, thread)
        return Event(OTHER, at_us, process, thread)

    def _candidates(self, start: i64) -> list[MessageType]:
        end = start + _INDEX_CHARS
        shapes = self._shapes.get(self.data, start, end)
        if shapes is None:
            return self._shapes.put(self.text[start:end], _BY_LEAD.get(self.data[start:end], []))
        return shapes

    def _values(self, event: Message) -> Message:
        shape = event.shape
        if shape.us_group:
            event.took_us = self._whole(shape.us_group)
        elif shape.ms_group:
            start, end = self._matcher.span(shape.ms_group)
            event.took_us = int(min(decimal_number(self.data, start, end) * 1000.0 + 0.5, float(MAX_DURATION_US)))
        if shape.code_group:
            start, end = self._matcher.span(shape.code_group)
            if start >= 0 and not (end - start == _OK.size and _OK.is_at(self.data, start, end)):
                event.result = SILENT if self.text[start:end] in SILENT_CODE_TEXTS else FAILED
        if shape.peer_group:
            event.peer = self._share(shape.peer_group)
        if shape.own_group:
            event.own = self._share(shape.own_group)
            if event.own and shape.role is not Role.URMA:  # an SDK writes over URMA too
                event.process.address = event.own
        if shape.detail_group:
            start, end = self._matcher.span(shape.detail_group)
            if end > start:
                event.detail = self.text[start:end]
        return event

    def _wire(self, event: Wire) -> Wire:
        event.method = self._share(1)
        event.took_us = self._whole(2)
        event.send_us = self._whole(3)
        event.receive_us = self._whole(4)
        event.queue_in_us = self._whole(5)
        event.handler_us = self._whole(6)
        event.queue_out_us = self._whole(7)
        event.network_us = self._whole(8)
        start, end = self._matcher.span(9)
        event.failed = end > start
        return event

    def _operation(self, group: i64) -> Operation | None:
        start, end = self._matcher.span(group)
        known = self._operations.get(self.data, start, end)
        if known is None:
            known = operation(self.text[start:end])
            if known is not None:
                self._operations.put(known.logged, known)
        return known

    def _share(self, group: i64) -> str:
        """Open traces hold the same few addresses many thousand times."""
        start, end = self._matcher.span(group)
        if start == end:
            return ""
        shared = self._shared.get(self.data, start, end)
        if shared is None:
            shared = self.text[start:end]
            self._shared.put(shared, shared)
        return shared

    def _whole(self, group: i64) -> i64:
        start, end = self._matcher.span(group)
        return min(whole_number(self.data, start, end), MAX_DURATION_US) if end > start else 0

    def _signed(self, group: i64) -> int:
        start, end = self._matcher.span(group)
        value = whole_number(self.data, start, end)
        return value if value >= 0 else -max(0, whole_number(self.data, start + 1, end))


def _is_relayed(shape: MessageType, message: str) -> bool:
    return any(phrase in message for phrase in shape.relayed)


def _skip_prefixes(data: bytes, start: i64, end: i64) -> i64:
    while start + 1 < end and data[start] == ord("["):
        after = _past_prefix(data, start, end)
        if after <= start:
            break
        start = after
    return start


def _past_prefix(data: bytes, start: i64, end: i64) -> i64:
    for prefix in _GATE_PREFIXES:
        if prefix.is_at(data, start, end):
            return start + prefix.size
    for prefix in _SUBJECT_PREFIXES:
        if prefix.is_at(data, start, end):
            return _SUBJECT_END.find(data, start, end) + _SUBJECT_END.size
    return start
