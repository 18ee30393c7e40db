"""The words in which the datasystem says who made a call fail: a node that is gone or not ready, or a full memory.

They stand anywhere in a warning or a status text, and are passed on from caller to caller.
"""

import re
from typing import Final

from kvwatch.logs.message_type import HOST_PORT

# Whom the words point at, where that is no address.
WRITER: Final = "writer"  # the process that logged them
LOST: Final = "lost"  # a worker that is gone, and that no line names

# The address follows.
_NAMING: Final = (
    "Disconnected from remote node ",
    "Check connection failed: masters are ",
    " from remote worker, addr: ",  # no pull was sent, because that worker is disconnected
    "[WAIT_FOR_CONNECT_FAIL] ep=tcp://",
    "Client connection to bound worker ",
    "UB admission marked peer UNAVAILABLE, peer=",
    "UB data plane unavailable for peer ",
    "Client UB read source denied: ",
)
_POINTING: Final = (
    ("Error while allocating memory", WRITER),
    ("validate worker state failed", WRITER),
    # An SDK's own buffers.
    ("Memory allocation failed", WRITER),
    ("pageable memory failed", WRITER),
    ("buffer allocation failed", WRITER),
    ("Failed to allocate memory buffer pool", WRITER),
    ("Failed to get memory buffer handle", WRITER),
    ("no object copy exists", LOST),
)
_ADDRESS: Final = re.compile(HOST_PORT, re.ASCII)
# The address comes first.
_NAMED_BEFORE: Final = (
    ("] RPC peer dead", re.compile(rf"->\[({HOST_PORT})\] RPC peer dead", re.ASCII)),
    ("Worker endpoint is absent", re.compile(rf"(?:meta owner|worker): ({HOST_PORT}),", re.ASCII)),
)
WORDS: Final = (*_NAMING, *[row[0] for row in _POINTING], *[row[0] for row in _NAMED_BEFORE])


def refuser_in(text: str) -> str:
    """An address, `WRITER`, `LOST`, or nothing."""
    for words in _NAMING:
        at = text.find(words)
        if at >= 0 and (address := _ADDRESS.match(text, at + len(words))) is not None:
            return address[0]
    for words, pattern in _NAMED_BEFORE:
        if words in text and (address := pattern.search(text)) is not None:
            return address[1]
    for words, party in _POINTING:
        if words in text:
            return party
    return ""
