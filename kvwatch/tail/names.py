"""What a file's name says. Only content makes a file a log; a name can rule it out, and group it."""

import re
from typing import Final

from kvwatch.base.stamps import parse_stamp
from kvwatch.logs import kinds

_IGNORED: Final = re.compile(
    r"\.(WARNING|ERROR|FATAL)(\.|$)"  # they repeat lines of the INFO file
    r"|^(request_out|sc_metrics|container|ucx|kv_metrics|datasystem_coordinator)[._]"
    r"|_operation\."
    r"|\.(tmp|swp|html|js|jsonl?|md|csv|tsv|db|db-wal|db-shm|zip|tar|tgz|tar\.gz)$"
)
_ROTATION: Final = re.compile(r"\.\d{14}(_\d+)*(?=\.log)|(?<=\.log)[.-].*$|\.gz$")
_ROTATED_AT: Final = re.compile(r"\.(\d{8})(\d{6})(?:_(\d{3}))?(?:_\d+)?\.log", re.ASCII)
_KINDS: Final = (
    (re.compile(r"ds_client_access(_\d+)?\.log"), kinds.SDK_ACCESS),
    (re.compile(r"ds_client(_\d+)?\.INFO\.log"), kinds.SDK_INFO),
    (re.compile(r"access\.log"), kinds.WORKER_ACCESS),
    (re.compile(r".*\.INFO\.log"), kinds.WORKER_INFO),
    (re.compile(r"(kv_)?resource\.log"), kinds.RESOURCE),
)


def is_ignored(name: str) -> bool:
    return _IGNORED.search(name) is not None


def live_name(name: str) -> str:
    """The name that a file had before it was rotated and compressed."""
    return _ROTATION.sub("", name)


def rotated_at_us(name: str) -> int:
    """The local time in a rotated file's name, or 0."""
    found = _ROTATED_AT.search(name)
    try:
        return parse_stamp("{}T{}.{}".format(*found.groups("0"))) if found else 0
    except ValueError:
        return 0


def kind_by_name(name: str) -> str | None:
    live = live_name(name)
    return next((kind for pattern, kind in _KINDS if pattern.fullmatch(live)), None)
