"""Notices drift: lines that look like timings, but that no row of the message table reads.

A new release may reword a message. Its time would then fall into a remainder without a word. So each such line is
counted, and its trace blames nobody on the strength of that remainder.
"""

import re
from typing import Final

from kvwatch.fast.scan import Literals
from kvwatch.logs.background_messages import BACKGROUND_PHRASES
from kvwatch.logs.event import readable

MAX_KINDS: Final = 256
OTHER_KINDS: Final = "other"  # stands for all kinds past the limit
MAX_SAMPLE_CHARS: Final = 400

_MAX_SEARCHED_CHARS: Final = 2048
_KIND_WORDS: Final = 4
# Every line that `_TIMING` matches has one of these. Most lines have none, and looking for them is far quicker.
TIMING_HINTS: Final = Literals((
    "cost", "Cost", "lapse", "atency", "took", "Took", "takes", "uration", "spent", "Spent", "SLOW", "_ms", "_us", "Ms",
    "Us", "millis", "micros", *[f"{digit}{unit}" for digit in range(10) for unit in ("ms", "us", " ms", " us")],
))  # fmt: skip
_TIMING: Final = re.compile(
    r"(?:[cC]ost|[eE]lapse|[lL]atency|[tT]ook|\btakes|[dD]uration|[sS]pent)\w{0,12}\W{0,3}(?:[a-z]{1,6}\W{1,3})?\d"
    r"|(?:_[mu]s|[a-z][MU]s)[:=] ?\d|\d ?(?:[mu]s|milliseconds?|microseconds?)\b|_SLOW\b|\[SLOW",
    re.ASCII,
)
# What may look like a timing and is none: a quoted status, a key, and a time limit such as `remainingTime: 19ms`.
_NO_TIMING: Final = re.compile(
    r"(?s:(?:detail: )?code: \[.*\](?=, elapsed |, cost)|(?:code: \[|msg: |Thread ID |detail: ).*)"
    r"|(?:(?:key|\bobject|\bobj|\bid)s?(?:: ?|=|[\[(])|\bobject )[^ ]*(?:, [^ ,]+(?=,))*"
    r"|(?:remain|time ?out|deadline|interval|backoff|decay|ttl|threshold|limit)[^,;\d]{0,24}-?[\d.]+ ?[a-z]*",
    re.ASCII | re.IGNORECASE,
)
_WORD: Final = re.compile(r"(?<![\w-])[A-Za-z_]{2,40}(?![\w-])", re.ASCII)


def looks_like_timing(message: str) -> bool:
    """Whether a message that no row knows reports how long something took."""
    return _TIMING.search(_own_words(message)) is not None


def is_background(message: str) -> bool:
    return any(phrase in message for phrase in BACKGROUND_PHRASES)


def kind_of(message: str) -> str:
    """A name under which similar messages are counted together: their first words, without keys and numbers."""
    return " ".join(_WORD.findall(_own_words(message).partition(",")[0])[:_KIND_WORDS]) or OTHER_KINDS


def _own_words(message: str) -> str:
    return _NO_TIMING.sub(" ", message[:_MAX_SEARCHED_CHARS])


class Drift:
    """Counts unread lines by kind, with one sample of each.

    A kind is the name of a row that no longer matches, the first words of an unknown message, or an unknown operation.
    """

    def __init__(self) -> None:
        self.counts: Final[dict[str, int]] = {}
        self.samples: Final[dict[str, str]] = {}

    def add(self, kind: str, text: str) -> None:
        if kind not in self.counts and len(self.counts) >= MAX_KINDS:
            kind = OTHER_KINDS
        self.counts[kind] = self.counts.get(kind, 0) + 1
        # The first in the alphabet is kept, so that the order of reading does not matter.
        sample = readable(text[:MAX_SAMPLE_CHARS].partition("\n")[0])
        self.samples[kind] = min(sample, self.samples.get(kind, sample))
