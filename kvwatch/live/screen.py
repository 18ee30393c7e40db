"""What `kvwatch watch` shows at one moment. A daemon serves the same at `/watch.json`."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, Final

import msgspec

from kvwatch.base.stamps import SECOND_US, format_stamp
from kvwatch.base.text import Text
from kvwatch.incidents.incident import Incident
from kvwatch.stats.activity import WINDOW_S, Activity
from kvwatch.stats.tally import Trouble, op_label

SCREEN_VERSION: Final = 1
ROUTE: Final = "/watch.json"
_MAX_ROWS: Final = 20
_SHARES: Final = (Fraction(50, 100), Fraction(90, 100), Fraction(99, 100))


class OpFigures(msgspec.Struct):
    """One side and op in the window. The rate is null if the requests cover less than a second."""

    side: str
    op: str
    count: int
    requests_per_s: float | None
    errors: int
    slow: int
    p50_us: int
    p90_us: int
    p99_us: int
    max_us: int


class SlowTime(msgspec.Struct):
    """A phase or a pod, with the number of slow and failed requests that it had a part in, and the time."""

    name: str
    requests: int
    total_us: int


class Screen(msgspec.Struct):
    """The fields are public JSON. `phases`, `suspects` and `clients` are of `side`, the side with most requests."""

    version: int
    window_s: int = WINDOW_S
    last: str | None = None  # the end of the latest request, on the logs' clock
    kept_only: bool = False  # whether only slow and failed requests are seen
    ops: list[OpFigures] = []
    side: str | None = None
    phases: list[SlowTime] = []
    suspects: list[SlowTime] = []
    clients: list[SlowTime] = []
    incidents: list[str] = []  # the summaries of those that are open, or closed within the last minute
    latest: list[dict[str, Any]] = []  # slow and failed requests, the newest first
    notes: list[str] = []


def screen_of(
    activity: Activity,
    offsets_us: Mapping[str, int],
    incidents: Iterable[Incident],
    notes: Iterable[Text],
    lang: str,
    kept_only: bool = False,
) -> Screen:
    window = activity.window()
    first_us, last_us = window.covered.bounds_us(offsets_us)
    span_s = (last_us - first_us) / SECOND_US
    ops = []
    every_op = [(side, op_label(op), sums) for side, ops in window.ops.items() for op, sums in ops.items()]
    for side, op, sums in sorted(every_op, key=lambda each: (-each[2].count, each[:2])):
        p50_us, p90_us, p99_us = sums.durations.percentiles(_SHARES)
        rate = round(sums.count / span_s, 3) if span_s >= 1 else None
        ops.append(
            OpFigures(side, op, sums.count, rate, sums.errors, sums.slow, p50_us, p90_us, p99_us, sums.durations.max_us)
        )
    sides = sorted({each.side for each in ops})
    main_side = max(sides, key=lambda side: sum(each.count for each in ops if each.side == side), default=None)
    trouble = window.trouble.get(main_side or "", Trouble())
    return Screen(
        SCREEN_VERSION,
        last=format_stamp(last_us) if ops else None,
        kept_only=kept_only,
        ops=ops,
        side=main_side,
        phases=_largest(trouble.phases),
        suspects=_largest(trouble.suspects),
        clients=_largest(trouble.clients),
        incidents=[incident.summary(lang) for incident in incidents][:_MAX_ROWS],
        latest=list(reversed(activity.latest)),
        notes=[note.say(lang) for note in notes][:_MAX_ROWS],
    )


def _largest(sums: dict[str, tuple[int, int]]) -> list[SlowTime]:
    rows = [SlowTime(name, *each) for name, each in sums.items()]
    return sorted(rows, key=lambda row: (-row.total_us, row.name))[:_MAX_ROWS]
