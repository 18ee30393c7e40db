"""Parses what follows a record's prefix: an INFO message, or the fields of an access record."""

from typing import Final

from kvwatch.fast.memo import Memo
from kvwatch.fast.pattern import Matcher, Pattern
from kvwatch.fast.scan import Literal, Literals, decimal_number, whole_number
from kvwatch.logs import refusals, site_messages
from kvwatch.logs.background_messages import BACKGROUND_LEADS
from kvwatch.logs.drift import TIMING_HINTS, Drift, is_background, kind_of, looks_like_timing
from kvwatch.logs.event import ANSWERED, FAILED, REFUSED, SUCCEEDED, UNANSWERED, Access, Event, Message, RpcBreakdown
from kvwatch.logs.message_type import LEAD_CHARS, MIN_TELLING_LEAD_CHARS, MessageType, Role
from kvwatch.logs.messages import (
    GATE_PREFIXES,
    MESSAGES,
    OTHER,
    PHRASES,
    PULL_RECORD,
    REFUSAL,
    SUBJECT_PREFIXES,
    UNREAD,
)
from kvwatch.logs.operations import SDK
from kvwatch.logs.params import MAX_PARAMS_CHARS, shortened
from kvwatch.logs.prefix import LogThread
from kvwatch.logs.records import MAX_MESSAGE_CHARS, SPACE, operation_at
from kvwatch.logs.rpcs import failed_call
from kvwatch.logs.statuses import ANSWER_CODE_TEXTS, REFUSING_CODE_TEXTS, UNANSWERED_CODE_TEXTS

MAX_DURATION_US: Final = 10**15
# Where a span was never begun, the datasystem prints a timestamp as its duration. No real one lasts a day.
_UNKNOWN_FROM_US: Final = 86_400 * 10**6
MAX_REPLY_CHARS: Final = 512  # an error that was passed back three times names its origin by then
ACCESS_FIELDS: Final = Pattern(r"(-?\d{1,9}) \| (DS_[A-Z0-9_]{1,64}) \| (\d{1,15}) \| (-?\d{0,20}) \| ?")

_BRPC_ANSWERED_WITH_ERROR: Final = 2001
_MAX_CACHED: Final = 4096
_GATE_PREFIXES: Final = Literals(GATE_PREFIXES)
_SUBJECT_PREFIXES: Final = Literals(SUBJECT_PREFIXES)
_REFUSING_WORDS: Final = Literals(refusals.WORDS)
_SUBJECT_END: Final = Literal("] ")
_PARAMS_END: Final = Literal("} |")
_RESULTS: Final = (
    dict.fromkeys(UNANSWERED_CODE_TEXTS, UNANSWERED)
    | dict.fromkeys(REFUSING_CODE_TEXTS, REFUSED)
    | dict.fromkeys(ANSWER_CODE_TEXTS, ANSWERED)
)
_OK: Final = Literal("OK")
_BACKGROUND: Final = [MessageType("background", Role.OTHER, lead) for lead in BACKGROUND_LEADS]


class BodyParser:
    """Makes an event of a record's body, which is given as a range in `text` and `data`."""

    def __init__(self) -> None:
        self.text = ""  # the block, and the same as bytes
        self.data = b""
        self.drift: Final = Drift()
        self.site_matches: Final[dict[str, int]] = {}  # lines by the name of the site's row that read them
        site = site_messages.installed_types()
        ignored = [row for row in site if row.meaning == row.name]  # they get only the lines that no other row reads
        self._rows: Final = _by_lead([*[row for row in site if row not in ignored], *MESSAGES, *ignored, *_BACKGROUND])
        self._matcher: Final = Matcher()
        self._rows_by_lead: Final = Memo[list[MessageType]](_MAX_CACHED)
        self._strings: Final = Memo[str](_MAX_CACHED)

    def access(self, start: int, end: int, at_us: int, writer: LogThread) -> Event | None:
        text, process = self.text, writer.process
        if not self._matcher.match(ACCESS_FIELDS, text, self.data, start, end):
            return None
        known = operation_at(self.data, start, end)
        if known is None:
            return Event(OTHER, at_us, process, writer.thread)
        if known.served:
            served = Message(PULL_RECORD, at_us, process, writer.thread)
            served.took_us, process.is_worker = _duration_us(self._whole(3)), True
            return served
        if not known.known:
            self.drift.add(known.logged, text[start:end])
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
            process.sampled += known.shows_sampling
        elif known.shows_sampling:
            process.unsampled += 1
        return event

    def message(self, start: int, end: int, warning: bool, at_us: int, writer: LogThread) -> Event:
        end = min(end, start + MAX_MESSAGE_CHARS)
        event = self._message(start, end, warning, at_us, writer)
        failed = warning or (isinstance(event, Message) and event.result != SUCCEEDED)
        if failed and _REFUSING_WORDS.any_in(self.data, start, end):
            return _with_refuser(event, refusals.refuser_in(self.text[start:end]))
        return event

    def is_understood(self, start: int, end: int, at_us: int, writer: LogThread) -> bool:
        """False for every body of one line that would count as drift or as malformed."""
        if start >= end or self.data[start] == SPACE:
            return self._message(start + 1, end, False, at_us, writer).type is not UNREAD
        known = operation_at(self.data, start, end)
        return (known is None or known.known) and self._matcher.match(ACCESS_FIELDS, self.text, self.data, start, end)

    def _message(self, start: int, end: int, warning: bool, at_us: int, writer: LogThread) -> Event:
        data, process, thread = self.data, writer.process, writer.thread
        if at_us < process.info_from_us or not process.info_from_us:
            process.info_from_us = at_us
        gate_chars = _GATE_PREFIXES.size_at(data, start, end)
        gated = gate_chars > 0
        start = after_prefixes(data, start + gate_chars, end)
        unmatched: MessageType | None = None
        for row in self._candidates(start):
            if not row.lead.is_at(data, start, len(data)):
                continue
            if row.client:
                process.is_client = True
            if gated and row.role is Role.CALLEE_RAN and unmatched is not None:
                continue  # the slow-log prefix says that this is the timed form of the line
            if row.rest is not None and not self._matcher.match(row.rest, self.text, data, start + row.lead.size, end):
                if row.timed and unmatched is None:
                    unmatched = row
                continue
            if row.from_site:
                if warning and row.role is Role.OTHER and self._phrase_in(start, end) is not None:
                    continue
                self.site_matches[row.name] = self.site_matches.get(row.name, 0) + 1
            if row.role is Role.BREAKDOWN:
                return self._breakdown(RpcBreakdown(row, at_us, process, thread))
            if row.rest is None or row.role is Role.OTHER:
                return Event(row, at_us, process, thread)
            event = self._values(Message(row, at_us, process, thread))
            if event.result != SUCCEEDED:
                _read_failure(event, self.text[start:end])
            return event
        return Event(self._type_of_unknown(start, end, unmatched, gated, warning), at_us, process, thread)

    def _type_of_unknown(
        self, start: int, end: int, unmatched: MessageType | None, gated: bool, warning: bool
    ) -> MessageType:
        """`unmatched` is a timed row that has the message's lead, and does not match the rest."""
        phrase = self._phrase_in(start, end) if warning else None
        if phrase is not None:
            return phrase
        changed = unmatched if unmatched is not None and unmatched.lead.size >= MIN_TELLING_LEAD_CHARS else None
        if changed is None and not gated and not TIMING_HINTS.any_in(self.data, start, end):
            return OTHER
        message = self.text[start:end]
        if is_background(message) or (changed is None and not gated and not looks_like_timing(message)):
            return OTHER
        self.drift.add(kind_of(message) if changed is None else changed.name, message)
        return UNREAD

    def _phrase_in(self, start: int, end: int) -> MessageType | None:
        for row in PHRASES:
            if row.lead.find(self.data, start, end) >= 0:
                return row
        return None

    def _candidates(self, start: int) -> list[MessageType]:
        end = start + LEAD_CHARS
        rows = self._rows_by_lead.get(self.data, start, end)
        if rows is None:
            first = self.text[start:end]
            return self._rows_by_lead.put(first, self._rows.get(first, []))
        return rows

    def _values(self, event: Message) -> Message:
        message_type = event.type
        if message_type.failed:
            event.result = FAILED
        if message_type.us_group:
            event.took_us = _duration_us(self._whole(message_type.us_group))
        elif message_type.ms_group:
            start, end = self._matcher.span(message_type.ms_group)
            took_us = min(decimal_number(self.data, start, end) * 1000.0 + 0.5, float(MAX_DURATION_US))
            event.took_us = _duration_us(int(took_us))
        if message_type.code_group:
            start, end = self._matcher.span(message_type.code_group)
            if start >= 0 and not (end - start == _OK.size and _OK.is_at(self.data, start, end)):
                event.result = _RESULTS.get(self.text[start:end], FAILED)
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
        send, receive, queue_in, handler, queue_out, network, failed = event.type.breakdown_groups
        event.took_us = _duration_us(self._whole(event.type.us_group))
        event.send_us, event.receive_us = _duration_us(self._whole(send)), self._whole(receive)
        event.queue_in_us, event.queue_out_us = self._whole(queue_in), self._whole(queue_out)
        event.handler_us, event.network_us = self._whole(handler), self._whole(network)
        if event.queue_in_us + event.handler_us + event.queue_out_us + event.network_us >= _UNKNOWN_FROM_US:
            event.queue_in_us = event.handler_us = event.queue_out_us = event.network_us = 0
        event.failed = self._whole(failed) not in (0, _BRPC_ANSWERED_WITH_ERROR)
        if event.receive_us > event.took_us:  # no reply came, and ZMQ prints a timestamp in its place
            event.receive_us, event.failed = 0, True
        if event.type.method_group:
            event.method = self._interned(event.type.method_group)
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
        if not group:
            return 0
        start, end = self._matcher.span(group)
        return min(whole_number(self.data, start, end), MAX_DURATION_US) if end > start else 0

    def _signed(self, group: int) -> int:
        start, end = self._matcher.span(group)
        value = whole_number(self.data, start, end)
        return value if value >= 0 else -max(0, whole_number(self.data, start + 1, end))


def _by_lead(rows: list[MessageType]) -> dict[str, list[MessageType]]:
    found: dict[str, list[MessageType]] = {}
    for row in rows:
        found.setdefault(row.lead_text[:LEAD_CHARS], []).append(row)
    return found


def _duration_us(printed_us: int) -> int:
    return printed_us if printed_us < _UNKNOWN_FROM_US else 0


def _with_refuser(event: Event, refuser: str) -> Event:
    if not refuser:
        return event
    kind = REFUSAL if event.type.role is Role.OTHER else event.type
    message = event if isinstance(event, Message) else Message(kind, event.at_us, event.process, event.thread)
    message.refuser = refuser
    return message


def _read_failure(event: Message, message: str) -> None:
    """A timeout may be the callee's own, or one that the callee met further on and passed back."""
    call = failed_call(message)
    further_on = call is not None and bool(event.type.hop) and call.hop != event.type.hop
    if further_on or any(phrase in message for phrase in event.type.relayed):
        event.result = FAILED
    elif call is not None and not event.peer:
        event.peer = call.callee


def after_prefixes(data: bytes, start: int, end: int) -> int:
    """Where the message proper starts, after prefixes such as `[PLOG] ` and `[ObjectKey k] `."""
    while start + 1 < end and data[start] == ord("["):
        after = start + _GATE_PREFIXES.size_at(data, start, end)
        if after == start and _SUBJECT_PREFIXES.size_at(data, start, end):
            after = _SUBJECT_END.find(data, start, end) + _SUBJECT_END.size
        if after <= start:
            break
        start = after
    return start
