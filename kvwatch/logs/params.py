"""The PARAMS field of an access record: `k:v,k:v` by known names, since keys may hold any of `:;=()`."""

import re
from typing import Final

MAX_PARAMS_CHARS: Final = 2048

_KEYS: Final = "Object_key:"
_SUMMARY: Final = "latencySummary:{"
_TOTAL: Final = re.compile(r"total:(\d{1,9})\]")
_COUNT: Final = re.compile(r"count:(\d{1,9})")
_SUMMARY_ENTRY: Final = re.compile(r"([a-z0-9_.]+):(\d{1,15})")


def shortened(params: str) -> str:
    """Cuts the middle out of a long key list, the way the datasystem itself does."""
    list_end = params.rfind("]") + 1
    first = first_key(params)[:1024]
    return f"{_KEYS}[{first},total:{key_count(params)}]{params[list_end:]}"[:MAX_PARAMS_CHARS]


def first_key(params: str) -> str:
    if not params.startswith(_KEYS):
        return ""
    return params[len(_KEYS) :].partition(",")[0].strip("[]")


def key_count(params: str) -> int:
    if not params.startswith(_KEYS + "["):
        counted = _COUNT.search(params)
        return int(counted[1]) if counted else 1
    total = _TOTAL.search(params)
    if total:
        return int(total[1])
    if params.startswith(_KEYS + "[["):
        return params.count(", off:")
    return params[: params.find("]")].count(",") + 1


def waits_for_key(params: str) -> bool:
    """Whether the caller agreed to wait for a key that is not there yet."""
    at = params.rfind("timeout:")
    return at > 0 and params[at + 8 : at + 9] in "123456789" and params[at - 1] in ",_"


def is_retry(params: str) -> bool:
    return ",is_retry:1" in params


def summary_values(params: str) -> dict[str, int] | None:
    start = params.find(_SUMMARY) if params.find("{") >= 0 else -1  # one character is found far quicker
    if start < 0:
        return None
    entries = params[start + len(_SUMMARY) :].partition("}")[0]
    return {name: int(value) for name, value in _SUMMARY_ENTRY.findall(entries)}
