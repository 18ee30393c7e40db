"""Rewrites log records so that they hold only what is known to be harmless.

Keys cannot be searched for, because a key can look like anything. So nothing stays for its looks, only for its place:
the fixed wording and the values that the parser reads. Keys at known places become aliases, and all the rest a star.
"""

import hmac
import re
import secrets
from functools import cache
from typing import Final

from kvwatch.logs import keys, life_marks, refusals, rpcs
from kvwatch.logs.background_messages import BACKGROUND_LEADS, BACKGROUND_PHRASES
from kvwatch.logs.body import ACCESS_FIELDS, MAX_REPLY_CHARS, after_prefixes
from kvwatch.logs.event import Event
from kvwatch.logs.message_type import HOST_PORT, Role
from kvwatch.logs.messages import GATE_PREFIXES, MESSAGES, PHRASES, SUBJECT_PREFIXES
from kvwatch.logs.records import MAX_MESSAGE_CHARS, STATUS_BEGINS, is_resource_record
from kvwatch.logs.statuses import STATUSES


def _any_of(*texts: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(filter(None, texts), key=len, reverse=True))))


# What becomes of a character.
_DROP: Final = b"d"
_KEEP: Final = b"k"
_KEYS: Final = b"a"
_METHOD: Final = b"m"
_ENDS: Final = {"}": "}", "]": "]", "|": "|", "\n": "|", " ": " ", ",": " "}  # what ended a value must still end it
_RUN: Final = re.compile(rb"d+|k+|a+|m+")

_LEADS: Final = _any_of(*(row.lead_text for row in MESSAGES), *BACKGROUND_LEADS)
_PREFIXES: Final = _any_of(*GATE_PREFIXES, *SUBJECT_PREFIXES, "] ")
_CODES: Final = _any_of("OK", *(row.text for row in STATUSES))
_PHRASES: Final = _any_of(
    *refusals.WORDS, *BACKGROUND_PHRASES, *(row.lead_text for row in PHRASES),
    *(phrase for row in MESSAGES for phrase in row.relayed), *(row.text for row in STATUSES),
    *(row.unless for row in STATUSES), "Cannot get objects", "RPC_RECV_TIMEOUT", "inflightRemoteGet",
    "Runtime error", "Key not found", "Invalid parameter", "Try again", "RPC timed out", "Connection refused",
)  # fmt: skip
_KEY_PLACES: Final = (
    re.compile(r"(?:\b(?:first)?(?:[oO]bj(?:ect)?[ _]?)?[kK]ey: |^(?:\[[A-Z ]+\] )?\[ObjectKey )([^\s,\]]+)"),
    *keys.MESSAGES,
)
_METHODS: Final = {*rpcs.METHOD_HOPS, *rpcs.ONWARD_RPCS, *rpcs.WRITING_RPCS}
# In the text of a pattern: a part that takes any text, or else an escape or a class, which are skipped.
_WILDCARD: Final = re.compile(r"((?:\.|\\S|\[\^(?:\\.|[^\]\\])+\])[*+]\??)|\\.|\[(?:\\.|[^\]\\])+\]")

_NO_KEY: Final = re.compile(r"(?<=:)\+count:0|\*\*\*(?=[,\]])|(?<=,)(?:total:\d{1,9}(?=\])|Nested_keys:(?=\[))")
_OFFSETS: Final = re.compile(r" off:\d+(?=,)| size:\d+(?=\])")
# A parameter that comes again later was part of a key.
_PARAMETER: Final = re.compile(
    r"(?:(count|(?:sub_)?timeout|keep|[wW]rite_mode|consistency_type|is_seal|is_retry|ttl_second|cacheType|existence):"
    r"-?\d{1,10}(?!.*,\1:)|transportType:(?:SHM|UB|TCP|UNKNOWN)|logSampled:(?:true|false)"
    r"|latencySummary:\{(?:(?:client|worker|master)\.[a-z0-9_.]+:\d+,?)*\}?)(?=,|$)|(?P<other>[^,]+)"
)
_HARMLESS_FLAG: Final = re.compile(
    rf"\w+=(?:true|false|)|\w+_address={HOST_PORT}(?:,{HOST_PORT})*"
    r"|(?:v|minloglevel|\w+_(?:[mu]?s|[kmg]b|size|num|count|threads?|threshold|ratio|rate|limit|than))=-?[\d.]{1,15}",
    re.ASCII,
)


class Redactor:
    """An alias is a hash under a secret that is thrown away, so a key cannot be found by trying likely ones."""

    def __init__(self) -> None:
        self._secret = secrets.token_bytes(16)

    def redact(self, event: Event) -> str:
        """A record that the parser reads as it did the event's own text."""
        line = event.text.partition("\n")[0]
        body = line.split("|", 7)[-1].removeprefix(" ")
        prefix = line[: len(line) - len(body)]
        if is_resource_record(prefix.encode("latin-1"), 0):
            return prefix + re.sub(r"[^|/]+", lambda found: "*" if found[0].strip("0123456789.- ") else found[0], body)
        if fields := ACCESS_FIELDS.regex.match(body):
            params, closing, reply = event.text[len(prefix) + fields.end() + 1 :].partition("} |")
            if not closing or "\n" in params:
                return f"{prefix}{fields[0]}{{{self._params(body[fields.end() + 1 :])}"
            reply = (reply if STATUS_BEGINS in line else reply.partition("\n")[0])[1 : MAX_REPLY_CHARS - len(closing)]
            return f"{prefix}{fields[0]}{{{self._params(params)}}} | {self._text(reply, bytearray(_DROP * len(reply)))}"
        prefix += " " if body.startswith(" ") else ""
        message = (event.text if STATUS_BEGINS in line else line)[len(prefix) :][:MAX_MESSAGE_CHARS]
        flags = life_marks.flags_in(event.text) if event.type.life_mark == life_marks.LAUNCHED else []
        return "\n--".join([prefix + self._message(message, event), *map(self._flag, flags)])

    def _alias(self, text: str, kind: str = "key") -> str:
        return text and f"{kind}-{hmac.digest(self._secret, text.encode('latin-1'), 'sha256')[:6].hex()}"

    def _flag(self, flag: str) -> str:
        name, _, value = flag.partition("=")
        return flag if _HARMLESS_FLAG.fullmatch(flag) else f"{name}={self._alias(value, 'value')}"

    def _params(self, params: str) -> str:
        """Commas and brackets stay, because keys are counted by them."""
        label, end = "Object_key:", 0
        if params.startswith(label):
            end = (params + ",").index(",", params.rfind("]") + 1)
            if params.startswith(label + "[") and params[end - 1] != "]":  # the list is cut, so all of it is keys
                end = len(params)

        def key(found: re.Match[str]) -> str:
            at = len(label) + found.start()
            known = _NO_KEY.match(params, at) or (params.startswith(label + "[[") and _OFFSETS.match(params, at))
            return found[0] if known and known[0] == found[0] else self._alias(found[0])

        listed = label + re.sub(r"[^,\[\]]+", key, params[len(label) : end]) if end else ""
        return listed + _PARAMETER.sub(lambda found: "*" if found["other"] else found[0], params[end:])

    def _message(self, message: str, event: Event) -> str:
        row, fates = event.type, bytearray(_DROP * len(message))
        start = after_prefixes(message.encode("latin-1"), 0, len(message))
        for found in _PREFIXES.finditer(message, 0, start):
            _mark(fates, found.span())
        if row.lead_text and message.startswith(row.lead_text, start):
            _mark(fates, (start, start + len(row.lead_text)))
            if row.rest and (rest := _with_gaps(row.rest.regex).match(message, start + len(row.lead_text))):
                _mark_wording(fates, rest)
                if "code" in row.groups and _CODES.fullmatch(rest["code"] or ""):
                    _mark(fates, rest.span("code"))
        elif lead := _LEADS.match(message, start):
            _mark(fates, lead.span())
        for span in life_marks.telling_spans(row.life_mark, message):
            _mark(fates, span)
        if event.trace_id and (at := message.find(f"trace_id={event.trace_id} ")) >= 0:
            _mark(fates, (at, at + len(f"trace_id={event.trace_id} ")))
        text = self._text(message, fates)
        if len(text) > MAX_MESSAGE_CHARS and row.role is not Role.OTHER:  # long aliases would push its values out
            text = re.sub(r"(?:, key-\w{12})+", "", text)
        return text + " [SLOW]" if row.role is Role.UNREAD else text  # it must still look like a timing

    def _text(self, text: str, fates: bytearray) -> str:
        """Adds what can stand anywhere in a message or a status, and carries out the `fates`."""
        for found in _PHRASES.finditer(text):
            _mark(fates, found.span())
        if (refuser := refusals.refuser_in(text)) not in ("", refusals.WRITER, refusals.LOST):
            for found in re.finditer(rf"(?:meta owner: |worker: |->\[|){re.escape(refuser)},?", text):
                _mark(fates, found.span())
        for found in rpcs.FAILED_CALL.finditer(text, 0, rpcs.MAX_STATUS_CHARS) if "->[" in text else ():
            _mark(fates, found.span())
            _mark(fates, (max(found.end(1), found.start()), found.end(2)), _METHOD)
        places = [found for place in _KEY_PLACES for found in place.finditer(text)]
        for found in places:
            _mark_wording(fates, _with_gaps(found.re).match(text, found.start()) or found)
        for found in places:  # last, so that whatever a key looks like, it does not stay
            _mark(fates, found.span(1), _KEYS)
        return "".join([self._piece(text[run.start() : run.end()], run[0][:1]) for run in _RUN.finditer(fates)])

    def _piece(self, text: str, fate: bytes) -> str:
        if fate == _KEYS:
            return ", ".join(map(self._alias, keys.split_list(text)))
        if fate == _METHOD:
            method = text.rpartition(".")[2]
            return method if method in _METHODS else "Call"
        if fate == _KEEP or text in (" ", ", ", ". ", ": "):
            return text
        end = _ENDS.get(text[0], "")
        return end + ("* " if text[-1] == " " else "*") if end != text else text


def harmless_flags(flags: str | None) -> str | None:
    """For the flags of a change, in which spaces part flags and can also stand inside values."""
    return flags and " ".join(each if _HARMLESS_FLAG.fullmatch(each) else "*" for each in flags.split(" "))


@cache
def _with_gaps(pattern: re.Pattern[str]) -> re.Pattern[str]:
    """The same pattern, with a group `gap…` around each part that takes any text."""
    text = _WILDCARD.sub(lambda found: f"(?P<gap{found.start()}>{found[1]})" if found[1] else found[0], pattern.pattern)
    return re.compile(text, pattern.flags)


def _mark_wording(fates: bytearray, found: re.Match[str]) -> None:
    """Keeps a match of `_with_gaps`, without its gaps."""
    start = found.start()
    for gap in sorted(found.span(name) for name in found.re.groupindex if name.startswith("gap") and found[name]):
        _mark(fates, (start, gap[0]))
        start = gap[1]
    _mark(fates, (start, found.end()))


def _mark(fates: bytearray, span: tuple[int, int], fate: bytes = _KEEP) -> None:
    fates[span[0] : span[1]] = fate * (span[1] - span[0])
