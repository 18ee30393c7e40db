"""The PARAMS field of an access record, such as `Object_key:[k1,k2],timeout:0,latencySummary:{a:1,b:2}`.

A key may hold `:`, so it can look like a parameter. It cannot hold `,` or brackets. So the keys are set aside first,
and the parameters are found by their names after a comma.
"""

import re
from typing import Final

MAX_PARAMS_CHARS: Final = 2048

_KEYS: Final = "Object_key:"
_LIST: Final = _KEYS + "["
_OFFSET_LIST: Final = _KEYS + "[["
_NO_KEYS: Final = _KEYS + "+count:0"
_TOTAL: Final = re.compile(r",total:(\d{1,9})\]")
_OFFSET_KEY: Final = re.compile(r"\[([^,\[\]]+), off:")
_PARAMETER: Final = re.compile(r"(?:^|,)(\w+):(\[.*?\](?=,\w+:|$)|\{[^}]*\}|[^,]*)")


def shortened(params: str) -> str:
    """Cuts the middle out of a long key list, the way the datasystem itself does."""
    first = first_key(params)[:1024]
    return f"{_LIST}{first},total:{key_count(params) or 1}]{params[_after_keys(params) :]}"[:MAX_PARAMS_CHARS]


def first_key(params: str) -> str:
    if not params.startswith(_KEYS):
        return ""
    return params[len(_KEYS) :].partition(",")[0].strip("[]")


def listed_keys(params: str) -> list[str]:
    """The keys that the record names. Of a batch, that may be only the first few."""
    if params.startswith(_OFFSET_LIST):
        return _OFFSET_KEY.findall(params)
    if not params.startswith(_LIST):
        return [first_key(params)] if first_key(params) else []
    keys = _TOTAL.sub("]", params)[len(_LIST) :].partition("]")[0].split(",")
    return [key for key in keys if key and key != "***"]


def key_count(params: str) -> int | None:
    """How many keys the call was for, or None if it names none."""
    if not params.startswith(_LIST):
        if not params.startswith(_KEYS):
            return None
        count = parameter(params, ",count:")
        if count.isdecimal() and len(count) < 10:
            return int(count)
        return 0 if params.startswith(_NO_KEYS) else 1
    total = _TOTAL.search(params) if ",total:" in params else None
    if total:
        return int(total[1])
    if params.startswith(_OFFSET_LIST):
        return params.count(", off:")
    end = params.find("]")
    return 0 if end == len(_LIST) else params.count(",", 0, end) + 1


def parameter(params: str, label: str) -> str:
    """The value after a label such as `,count:`, or nothing. It must not be a list."""
    at = params.rfind(label)
    if at < 0 or params.find("]", at) >= 0 > params.find("[", at):  # it is a key inside a list
        return ""
    return params[at + len(label) :].partition(",")[0]


def named_params(params: str) -> dict[str, str]:
    """All parameters but the keys and `latencySummary`."""
    pairs = _PARAMETER.findall(params)
    return {name: value for name, value in pairs if name not in ("Object_key", "Nested_keys", "latencySummary")}


def waits_for_key(params: str) -> bool:
    """Whether the caller agreed to wait for a key that is not there yet."""
    if params.endswith("timeout:0"):  # as in nearly every Get
        return False
    return (parameter(params, ",sub_timeout:") or parameter(params, ",timeout:")) not in ("", "0")


def is_retry(params: str) -> bool:
    return parameter(params, ",is_retry:") == "1"


def _after_keys(params: str) -> int:
    return params.rfind("]") + 1
