"""The keys of a batch call, from all the lines that name some.

No one line has them all. An SDK's record lists about a thousand, and a worker's only the first.
"""

import re
from typing import Final

from kvwatch.logs.params import listed_keys

_RECORD: Final = re.compile(r"\| DS_(POSIX_|)\w+ \| \d+ \| -?\d* \| \{(Object_key:[^|]*)\} \|")
# Only messages about the call's own keys. An eviction that it sets off names other keys under the same trace id.
# Each has a pattern of its own, because one that starts with fixed text is found far quicker.
MESSAGES: Final = tuple([
    re.compile(pattern)
    for pattern in (
        r"Query metadata from master: \S*, objects: ([^\n|]*), request id",
        r"\[Get\] Receive, clientId: \S*, objects: ([^\n|]*), threadPool",
        r"Processing CreateMultiMeta objectKeys: ([^\n|]*), source",
        r"DeleteAllCopy request: client_id: \S*, objectKeys: ([^\n|]*) before delete",
        r"multiput object\.([^\n|]*)",
        r"failed id:([^\n|]*)",
        r"Can't find object ([^\s|]*), clientId",
        r"\[ObjectKey ([^\s|]*)\] Get from remote",
        r"Processing pull object\[([^\s|]*)\] ",
    )
])  # fmt: skip
_LIST_CUT: Final = re.compile(r"\.\.\.\(\d+\)$")


def keys_named(first_key: str, count: int | None, lines: str) -> set[str]:
    """The keys that a trace's `lines` name for its call of `count` keys, the first of which is `first_key`."""
    records = [(bool(by_worker), listed_keys(params)) for by_worker, params in _RECORD.findall(lines)]
    found = {key for _, keys in records if keys[:1] == [first_key] for key in keys}
    calls = [keys for by_worker, keys in records if not by_worker] or [keys for _, keys in records]
    if any(keys[:1] != [first_key] for keys in calls):
        return found  # other calls share the trace id, and a message does not say whose it is
    for message in MESSAGES:
        if count is not None and len(found) >= count:
            break
        for listed in message.findall(lines):
            found.update(split_list(listed))
    return found - {""}


def split_list(listed: str) -> list[str]:
    return _LIST_CUT.sub("", listed).split(", ") if ", " in listed else [listed]
