"""Guesses a file's release from wording that only some releases use. No result depends on the guess."""

from typing import Final

_SAMPLE_CHARS: Final = 1 << 20

# The first release with a mark in the text is taken.
_MARKS: Final = {
    "0.9": ("[SLOW LOG] ", "[BRPC_RPC_FRAMEWORK_SLOW]", "latencySummary:{"),
    "0.8.1": ("[PLOG] ", "[ZMQ_RPC_FRAMEWORK_SLOW]", "[Get] Done, "),
    "0.8.0 or older": ("Process Get done, ", "Process Get from client: "),
}
RELEASES: Final = tuple(_MARKS)
OLDEST_RELEASE: Final = RELEASES[-1]


def likely_release(text: str, read_before: int) -> str:
    """Empty if the text does not tell, or the file has had its chance."""
    if read_before > _SAMPLE_CHARS:
        return ""
    return next((release for release, marks in _MARKS.items() if any(mark in text for mark in marks)), "")
