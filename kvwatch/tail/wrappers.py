"""Recognises datasystem records that another program has wrapped, such as a container runtime.

The offline commands unwrap them. The tailer cannot, because it reads a record again by its place in the file,
so it passes such a file over and says so.
"""

import re
from typing import Final

from kvwatch.logs.records import RECORD_START

_TIME: Final = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)"
_BEFORE_THE_RECORD: Final = {  # the first that fits names the form
    "containerd": re.compile(rf"{_TIME} std(?:out|err) [FP] ".encode()),
    "docker-json": re.compile(rb'\{"log": ?"'),
    "kubectl --timestamps": re.compile(rf"(?:\[[^\]]*\] )?{_TIME} ".encode()),
}
_RECORD_START: Final = re.compile(RECORD_START.encode())


def wrapper_of(sample: bytes) -> str | None:
    """The name of the form, for a sample in which no line starts with a record. None if it holds no record at all."""
    found = _RECORD_START.search(sample)
    if found is None:
        is_utf_16 = sample.startswith((b"\xff\xfe", b"\xfe\xff")) and _RECORD_START.search(sample.replace(b"\0", b""))
        return "UTF-16" if is_utf_16 else None
    before = sample[sample.rfind(b"\n", 0, found.start()) + 1 : found.start()]
    if not before.strip(b"\0\xef\xbb\xbf"):  # an ordinary record, which is still being written
        return None
    return next((name for name, lead in _BEFORE_THE_RECORD.items() if lead.fullmatch(before)), "prefixed lines")
