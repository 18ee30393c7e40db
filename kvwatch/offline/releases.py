"""Guesses a file's release from wording that only some releases use. No result depends on the guess."""

from collections.abc import Collection
from typing import Final

OLDEST_RELEASE: Final = "0.8.0 or older"
_RECENT_RELEASE: Final = "0.8.1 or later"
_SAMPLE_BYTES: Final = 1 << 20

# The first release with a mark in the text is taken.
_MARKS: Final = {
    "0.9": ("[SLOW LOG] ", "[BRPC_RPC_FRAMEWORK_SLOW]", "latencySummary:{"),
    "0.8.1": ("[PLOG] ",),
    _RECENT_RELEASE: ("[ZMQ_RPC_FRAMEWORK_SLOW]", "[Get] Done, "),
    OLDEST_RELEASE: ("Process Get done, ", "Process Get from client: "),
}


def likely_release(block: bytes, read_before: int) -> str:
    """Empty if the block does not tell, or the file has had its chance."""
    if read_before > _SAMPLE_BYTES:
        return ""
    return next((release for release, marks in _MARKS.items() if any(mark.encode() in block for mark in marks)), "")


def summed_up(guesses: Collection[str]) -> list[str]:
    """Newest first. The vague guess gives way to a precise one."""
    found = [release for release in _MARKS if release in guesses]
    return [release for release in found if release != _RECENT_RELEASE or release == found[0]]
