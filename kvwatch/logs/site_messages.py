"""Message rows from a site's configuration, for wordings that this release of kvwatch does not know.

    [[message]]
    name = "pull_reworded"
    text = "Remote fetch ok, {*}took {ms}ms{*}dst={peer}"
    like = "pull_done"

`text` is the message as it is logged, with placeholders for its values. It is no regular expression, so it cannot be
slow: `{*}` skips to the first place where the next piece fits, and never tries a later one.
"""

import re
from typing import Final

from kvwatch.base.errors import UsageError
from kvwatch.logs.message_type import (
    BREAKDOWN_GROUPS,
    LEAD_CHARS,
    MIN_TELLING_LEAD_CHARS,
    MS,
    OWN,
    PEER,
    US,
    MessageType,
    Role,
)
from kvwatch.logs.messages import GATE_PREFIXES, MESSAGES, SUBJECT_PREFIXES

MAX_ROWS: Final = 200
MAX_TEXT_CHARS: Final = 1000

_SKIP: Final = "*"
_PLACEHOLDERS: Final = {
    "us": US,
    "ms": MS,
    "peer": PEER,
    "own": OWN,
    "code": r"(?P<code>[\w ]{0,64}+)",
    "cost_list": r"(?P<cost_list>[^{}]{0,4096}+)",
    "method": r"(?P<method>[\w.]{0,200}+)",
    **{name: rf"(?P<{name}>\d{{1,20}}+)" for name in BREAKDOWN_GROUPS},
}
_PLACEHOLDER: Final = re.compile(r"\{(\*|\w+)\}")
_NAME: Final = re.compile(r"[a-z][a-z0-9_]{0,63}")
_FIELDS: Final = {"name": str, "text": str, "like": str, "ignore": bool}

_installed: Final[list[MessageType]] = []


def install(rows: list[dict[str, object]]) -> None:
    """Makes every parser that is created from now on know these rows. Raises UsageError for a bad row."""
    if len(rows) > MAX_ROWS:
        raise UsageError(f"there are {len(rows)} [[message]] tables, and the limit is {MAX_ROWS}")
    made: list[MessageType] = []
    for number, row in enumerate(rows, start=1):
        try:
            made.append(_message_type(row, made))
        except ValueError as error:
            raise UsageError(f"[[message]] number {number}: {error}") from None
    _installed[:] = made


def installed() -> list[str]:
    return [row.name for row in _installed]


def installed_types() -> list[MessageType]:
    return list(_installed)


def _message_type(row: object, earlier: list[MessageType]) -> MessageType:
    if not isinstance(row, dict):
        raise ValueError("it must be a table with name, text, and like or ignore")
    for key, value in row.items():
        if key not in _FIELDS:
            raise ValueError(f"{key!r} is not one of {', '.join(_FIELDS)}")
        if not isinstance(value, _FIELDS[key]):
            raise ValueError(f"{key} must be {'true or false' if key == 'ignore' else 'text in quotes'}")
    name, like = row.get("name", ""), row.get("like", "")
    if not _NAME.fullmatch(name):
        raise ValueError('it needs a name of lower-case letters, digits and _, such as name = "my_pull"')
    if any(each.name == name for each in [*MESSAGES, *earlier]):
        raise ValueError(f"the name {name} is taken")
    if bool(like) == row.get("ignore", False):
        raise ValueError("it needs either like, with the name of a known message, or ignore = true")
    lead, rest = _lead_and_rest(row.get("text", ""))
    if not like:
        for known in MESSAGES:
            covers = known.role is not Role.OTHER and not rest and known.lead_text.startswith(lead)
            narrows = known.timed and known.lead.size >= MIN_TELLING_LEAD_CHARS and lead.startswith(known.lead_text)
            if covers or narrows:
                raise ValueError(f"{name} would hide the known message {known.name}: change its text, or use like")
        return MessageType(name, Role.OTHER, lead, rest, from_site=True)
    model = next((each for each in MESSAGES if each.name == like), None)
    if model is None:
        raise ValueError(f"like: no known message is called {like!r}; docs/messages.md has the usual ones")
    made = model.reworded(name, lead, rest)
    if model.timed and not made.timed:
        raise ValueError(f"{like} has a duration, so text needs {{ms}} or {{us}}")
    if model.role is Role.BREAKDOWN and not {"us", "handler", "network"} <= made.groups.keys():
        raise ValueError(f"{like} splits a call, so text needs at least {{us}}, {{handler}} and {{network}}")
    return made


def _lead_and_rest(text: str) -> tuple[str, str]:
    if len(text) > MAX_TEXT_CHARS:
        raise ValueError(f"text is longer than {MAX_TEXT_CHARS} characters")
    if text.startswith(GATE_PREFIXES + SUBJECT_PREFIXES):
        raise ValueError(f"text must start after the prefix {text[: text.find(']') + 1]}, which kvwatch skips")
    # Logs are parsed as Latin-1. The split gives fixed text and placeholders in turn.
    lead, *pieces = _PLACEHOLDER.split(text.encode().decode("latin-1"))
    if len(lead) < LEAD_CHARS:
        raise ValueError(f"text must start with at least {LEAD_CHARS} fixed characters of the message")
    names = [name for name in pieces[::2] if name != _SKIP]
    for name in names:
        if name not in _PLACEHOLDERS:
            raise ValueError(f"text has {{{name}}}, which is not one of {{*}}, {{{'}, {'.join(_PLACEHOLDERS)}}}")
        if names.count(name) > 1 or (name == "ms" and "us" in names):
            raise ValueError(f"text gives the value of {{{name}}} twice")
    if "{*}{" in text:
        raise ValueError("in text, {*} must be followed by fixed text, which says where the skipping ends")
    rest = ""
    for name, fixed in zip(pieces[::2], pieces[1::2], strict=True):
        rest += (")(?>.*?" if name == _SKIP else _PLACEHOLDERS[name]) + re.escape(fixed)
    return lead, f"(?>{rest})" if rest else ""
