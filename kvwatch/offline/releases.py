"""Guesses which release wrote a file, from wording that only some releases use, and knows each one's settings.

The guess only chooses advice: no count, phase or blame depends on it. See docs/datasystem-settings.md.
"""

from collections.abc import Collection
from typing import Final, NamedTuple

SAMPLE_BYTES: Final = 1 << 20  # of a file's start

NEWEST: Final = "0.9.2.rc15 or later"
OLDEST: Final = "0.8.0 or older"
_ZERO_NINE: Final = "0.9"
_ZERO_EIGHT_ONE: Final = "0.8.1"
_EARLY: Final = "0.8.1.rc17 to rc23"
_RECENT: Final = "0.8.1 or later"
QUIET_RELEASES: Final = frozenset({NEWEST, _ZERO_NINE})  # a quick request leaves no INFO line


class Release(NamedTuple):
    """Releases that their logs do not tell apart.

    A file with any of the `marks` is taken to be theirs. Those in `also_in` print these marks too, so a sign of one of
    them is the better guess. `more_timings` and `no_sampling` name the advice on how to get more lines.
    """

    name: str
    marks: tuple[str, ...]
    also_in: tuple[str, ...]
    more_timings: str
    no_sampling: str


# fmt: off

UNKNOWN_RELEASE: Final = Release("", (), (), "by_either", "either_rate")
# A file with the marks of several rows belongs to the first of them.
RELEASES: Final = (
    Release(NEWEST,
            ("[CLIENT_WORKER_WARMUP]", "DS_POSIX_QUERY_AND_GET", "QueryAndGet done, keyCount", "DS_POSIX_REMOTE_"),
            (), "by_flags", "sample_rates"),
    Release(_ZERO_NINE, ("[SLOW LOG] ", "[BRPC_RPC_FRAMEWORK_SLOW]", "latencySummary:{", "[TransportGet]"),
            (NEWEST,), "by_flags", "sample_rates"),
    Release(_ZERO_EIGHT_ONE, ("[PLOG] ",),
            (), "by_environment", "rate_limit"),
    Release(_EARLY,
            ("Query meta success: ", "Remote get success, elapsed", "totalCost: exceed", "Finished to get object key"),
            (), "fixed", "rate_limit"),
    Release(_RECENT, ("[ZMQ_RPC_FRAMEWORK_SLOW]", "[Get] Done, "),
            (NEWEST, _ZERO_NINE, _ZERO_EIGHT_ONE, _EARLY), "by_either", "either_rate"),
    Release(OLDEST, ("Process Get done, ", "Process Get from client: "),
            (_EARLY,), "fixed", "rate_limit"),
)
# fmt: on


def likely_release(block: bytes) -> str:
    """The name of a row of RELEASES, or "" if the block does not tell."""
    return next((each.name for each in RELEASES if any(mark.encode() in block for mark in each.marks)), "")


def better_guess(one: str, other: str) -> str:
    """The guess for a file, from those for two parts of it."""
    return next((each.name for each in RELEASES if each.name in (one, other)), "")


def summed_up(guesses: Collection[str]) -> list[Release]:
    """The releases behind the guesses for many files, the newest first."""
    return [each for each in RELEASES if each.name in guesses and not any(name in guesses for name in each.also_in)]
