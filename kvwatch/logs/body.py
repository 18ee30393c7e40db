"""Parses what follows a record's prefix: an INFO message, or the fields of an access record."""

from typing import Final

from kvwatch.fast.memo import Memo
from kvwatch.fast.pattern import Matcher, Pattern
from kvwatch.fast.scan import Literal, Literals, decimal_number, whole_number
from kvwatch.logs.event import FAILED, UNANSWERED, Access, Event, Message, RpcBreakdown
from kvwatch.logs.message_type import MessageType, Role
from kvwatch.logs.messages import GATE_PREFIXES, MESSAGES, OTHER, PHRASES, SUBJECT_PREFIXES
from kvwatch.logs.operations import SDK, UNANSWERED_CODE_TEXTS
from kvwatch.logs.params import MAX_PARAMS_CHARS, shortened
from kvwatch.logs.prefix import LogThread
from kvwatch.logs.records import MAX_MESSAGE_CHARS, operation_at

MAX_DURATION_US: Final = 10**15
MAX_REPLY_CHARS: Final = 256
ACCESS_FIELDS: Final = Pattern(r"(-?\d{1,9}) \| (DS_[A-Z0-9_]{1,64}) \| (\d{1,15}) \| (-?\d{0,20}) \| ?")

_MAX_CACHED: Final = 4096
_INDEX_CHARS: Final = 7
_GATE_PREFIXES: Final = Literals(GATE_PREFIXES)
_SUBJECT_PREFIXES: Final = Literals(SUBJECT_PREFIXES)
_SUBJECT_END: Final = Literal("] ")
_PARAMS_END: Final = Literal("} |")
_OK: Final = Literal("OK")


def _index_by_lead() -> dict[bytes, list[MessageType]]:
    index: dict[bytes, list[MessageType]] = {}
    for message_type in MESSAGES:
        index.setdefault(message_type.lead.data[:_INDEX_CHARS], []).append(message_type)
    return index


_BY_LEAD: Final = _index_by_lead()


class BodyParser:
    """Makes an event of a record's body, which is given as a range in `text` and `data`."""

    def __init__(self) -> None:
        self.text = ""  # the block, and the same as bytes
        self.data = b""
        self.changed: MessageType | None = None  # set when a timing message no longer parses
        self._matcher: Final = Matcher()
        self._types: Final = Memo[list[MessageType]](_MAX_CACHED)
        self._strings: Final = Memo[str](_MAX_CACHED)

    def access(self, start: int, end: int, at_us: int, writer: LogThread) -> Event | None:
        text, process = self.text, writer.process
        if not self._matcher.match(ACCESS_FIELDS, text, self.data, start, end):
            return None
        known = operation_at(self.data, start, end)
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

    def message(self, start: int, end: int, warning: bool, at_us: int, writer: LogThread) -> Event:
        data, process, thread = self.data, writer.process, writer.thread
        end = min(end, start + MAX_MESSAGE_CHARS)
        start = _skip_prefixes(data, start, end)
        unparsed: MessageType | None = None
        for message_type in self._candidates(start):
            if not message_type.lead.is_at(data, start, len(data)):
                continue
            if message_type.client:
                process.is_client = True
            if message_type.rest is None:
                return Event(message_type, at_us, process, thread)
            if not self._matcher.match(message_type.rest, self.text, data, start + message_type.lead.size, end):
                if message_type.timed and unparsed is None:
                    unparsed = message_type
            elif message_type.role is Role.BREAKDOWN:
                return self._breakdown(RpcBreakdown(message_type, at_us, process, thread))
            else:
                event = self._values(Message(message_type, at_us, process, thread))
                if event.result == UNANSWERED and _is_relayed(message_type, self.text[start:end]):
                    event.result = FAILED
                return event
        self.changed = unparsed
        if warning:
            for message_type in PHRASES:
                if message_type.lead.find(data, start, end) >= 0:
                    return Event(message_type, at_us, process, thread)
        return Event(OTHER, at_us, process, thread)

    def _candidates(self, start: int) -> list[MessageType]:
        end = start + _INDEX_CHARS
        types = self._types.get(self.data, start, end)
        if types is None:
            return self._types.put(self.text[start:end], _BY_LEAD.get(self.data[start:end], []))
        return types

    def _values(self, event: Message) -> Message:
        message_type = event.type
        if message_type.us_group:
            event.took_us = self._whole(message_type.us_group)
        elif message_type.ms_group:
            start, end = self._matcher.span(message_type.ms_group)
            event.took_us = int(min(decimal_number(self.data, start, end) * 1000.0 + 0.5, float(MAX_DURATION_US)))
        if message_type.code_group:
            start, end = self._matcher.span(message_type.code_group)
            if start >= 0 and not (end - start == _OK.size and _OK.is_at(self.data, start, end)):
                event.result = UNANSWERED if self.text[start:end] in UNANSWERED_CODE_TEXTS else FAILED
        if message_type.peer_group:
            event.peer = self._interned(message_type.peer_group)
        if message_type.own_group:
            event.own = self._interned(message_type.own_group)
            if event.own and message_type.role is not Role.URMA:  # an SDK writes over URMA too
                event.process.address = event.own
        if message_type.cost_list_group:
            start, end = self._matcher.span(message_type.cost_list_group)
            if end > start:
                event.cost_list = self.text[start:end]
        return event

    def _breakdown(self, event: RpcBreakdown) -> RpcBreakdown:
        groups = event.type.groups
        event.took_us = self._whole(event.type.us_group)
        event.send_us = self._whole(groups["send"])
        event.queue_in_us = self._whole(groups["queue_in"])
        event.handler_us = self._whole(groups["handler"])
        event.network_us = self._whole(groups["network"])
        if "method" in groups:
            event.method = self._interned(groups["method"])
            event.failed = self._whole(groups["failed"]) > 0
        else:
            event.receive_us = self._whole(groups["receive"])
            event.queue_out_us = self._whole(groups["queue_out"])
        return event

    def _interned(self, group: int) -> str:
        """The text of a group, as one shared string: open traces hold the same few addresses many thousand times."""
        start, end = self._matcher.span(group)
        if start == end:
            return ""
        shared = self._strings.get(self.data, start, end)
        if shared is None:
            shared = self.text[start:end]
            self._strings.put(shared, shared)
        return shared

    def _whole(self, group: int) -> int:
        start, end = self._matcher.span(group)
        return min(whole_number(self.data, start, end), MAX_DURATION_US) if end > start else 0

    def _signed(self, group: int) -> int:
        start, end = self._matcher.span(group)
        value = whole_number(self.data, start, end)
        return value if value >= 0 else -max(0, whole_number(self.data, start + 1, end))


def _is_relayed(message_type: MessageType, message: str) -> bool:
    return any(phrase in message for phrase in message_type.relayed)


def _skip_prefixes(data: bytes, start: int, end: int) -> int:
    """Where the message proper starts, after prefixes such as `[PLOG] ` and `[ObjectKey k] `."""
    while start + 1 < end and data[start] == ord("["):
        after = start + _GATE_PREFIXES.size_at(data, start, end)
        if after == start and _SUBJECT_PREFIXES.size_at(data, start, end):
            after = _SUBJECT_END.find(data, start, end) + _SUBJECT_END.size
        if after <= start:
            break
        start = after
    return start
