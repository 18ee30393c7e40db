"""Log timestamps, held as microseconds since 1970 on the writer's own wall clock, with no zone."""

from datetime import datetime, timedelta
from typing import Final

SECOND_US: Final = 1_000_000
STAMP_PATTERN: Final = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}"
STAMP_CHARS: Final = 26

_EPOCH: Final = datetime(1970, 1, 1)
_MICROSECOND: Final = timedelta(microseconds=1)
_ZONE_STEP_US: Final = 15 * 60 * SECOND_US


def parse_stamp(text: str) -> int:
    """Raises ValueError unless `text` is an ISO date and time without a zone."""
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is not None or not 1970 <= moment.year < 9000:
        raise ValueError(text)
    return (moment - _EPOCH) // _MICROSECOND


def format_stamp(at_us: int) -> str:
    return (_EPOCH + at_us * _MICROSECOND).isoformat(timespec="microseconds")


def without_zone(difference_us: int) -> int:
    """What is left of a difference between two clocks once the nearest time zone is taken out."""
    half = _ZONE_STEP_US // 2
    return (difference_us + half) % _ZONE_STEP_US - half
