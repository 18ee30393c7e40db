"""Guesses which release wrote a file, from wording that only some releases use, and knows each one's settings.

The guess only chooses advice: no count, phase or blame depends on it. See docs/datasystem-settings.md.
"""

from collections.abc import Collection
from typing import Final, NamedTuple

from kvwatch.base.text import Text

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
    them is the better guess. `more_timings` and `no_sampling` say what to set, to get more lines.
    """

    name: str
    marks: tuple[str, ...]
    also_in: tuple[str, ...]
    more_timings: Text
    no_sampling: Text


# fmt: off
_FIXED: Final = Text(
    "This release's thresholds are fixed, most at 1 or 2 ms. For a few minutes, -v=1 on the workers and "
    "DATASYSTEM_LOG_V=1 in the SDK print every timing.",
    "该版本的阈值固定，多为 1 或 2 ms。可短时在 worker 上设置 -v=1、在 SDK 中设置 DATASYSTEM_LOG_V=1，以打印全部耗时。")
_BY_ENVIRONMENT: Final = Text(
    "Set DATASYSTEM_WORKER_SLOW_US and DATASYSTEM_CLIENT_SLOW_US (default 500, from rc28) to a quarter of your latency "
    "target, or use -v=1 for a few minutes.",
    "请将 DATASYSTEM_WORKER_SLOW_US 和 DATASYSTEM_CLIENT_SLOW_US（默认 500，rc28 起）设为时延目标的四分之一，"
    "或短时开启 -v=1。")
_BY_FLAGS: Final = Text(
    "Set the workers' slow_log_process_slower_than (default 2000) and slow_log_rpc_slower_than (default 5000) to a "
    "quarter of your latency target: 500 for 2 ms. The SDK's flags have the same names with client_ in front.",
    "请将 worker 的 slow_log_process_slower_than（默认 2000）和 slow_log_rpc_slower_than（默认 5000）设为时延目标的"
    "四分之一（目标 2 ms 时为 500）。SDK 的对应参数名前加 client_。")
_BY_EITHER: Final = Text(
    "Lower DATASYSTEM_WORKER_SLOW_US and DATASYSTEM_CLIENT_SLOW_US (0.8.1), or slow_log_process_slower_than and "
    "slow_log_rpc_slower_than (0.9), or use -v=1 for a few minutes.",
    "可调低 DATASYSTEM_WORKER_SLOW_US、DATASYSTEM_CLIENT_SLOW_US（0.8.1）或 slow_log_process_slower_than、"
    "slow_log_rpc_slower_than（0.9），或短时开启 -v=1。")
_RATE_LIMIT: Final = Text(
    "Counts are exact. To keep all lines, set log_rate_limit=0.",
    "计数是准确的。如需全量日志，请设置 log_rate_limit=0。")
_SAMPLE_RATES: Final = Text(
    "Counts are too low unless access_sample_rate=1. To keep all lines, also set request_sample_rate=1.",
    "除非 access_sample_rate=1，否则计数会偏低。如需全量日志，还需设置 request_sample_rate=1。")
_EITHER_RATE: Final = Text(
    "From 0.9 on, counts are too low as well. To keep all lines, set log_rate_limit=0 (0.8), or request_sample_rate=1 "
    "and access_sample_rate=1 (0.9).",
    "0.9 起计数也会偏低。如需全量日志，请设置 log_rate_limit=0（0.8）或 "
    "request_sample_rate=1、access_sample_rate=1（0.9）。")

UNKNOWN_RELEASE: Final = Release("", (), (), _BY_EITHER, _EITHER_RATE)
# A file with the marks of several rows belongs to the first of them.
RELEASES: Final = (
    Release(NEWEST,
            ("[CLIENT_WORKER_WARMUP]", "DS_POSIX_QUERY_AND_GET", "QueryAndGet done, keyCount", "DS_POSIX_REMOTE_"),
            (), _BY_FLAGS, _SAMPLE_RATES),
    Release(_ZERO_NINE, ("[SLOW LOG] ", "[BRPC_RPC_FRAMEWORK_SLOW]", "latencySummary:{", "[TransportGet]"),
            (NEWEST,), _BY_FLAGS, _SAMPLE_RATES),
    Release(_ZERO_EIGHT_ONE, ("[PLOG] ",),
            (), _BY_ENVIRONMENT, _RATE_LIMIT),
    Release(_EARLY,
            ("Query meta success: ", "Remote get success, elapsed", "totalCost: exceed", "Finished to get object key"),
            (), _FIXED, _RATE_LIMIT),
    Release(_RECENT, ("[ZMQ_RPC_FRAMEWORK_SLOW]", "[Get] Done, "),
            (NEWEST, _ZERO_NINE, _ZERO_EIGHT_ONE, _EARLY), _BY_EITHER, _EITHER_RATE),
    Release(OLDEST, ("Process Get done, ", "Process Get from client: "),
            (_EARLY,), _FIXED, _RATE_LIMIT),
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
