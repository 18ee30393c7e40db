"""Reads times as people type them, and converts between those and the logs' timestamps, which have no zone."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Final

from kvwatch.base.errors import UsageError
from kvwatch.base.stamps import format_stamp

_EPOCH: Final = datetime(1970, 1, 1)
_MICROSECOND: Final = timedelta(microseconds=1)
_DAY: Final = timedelta(days=1)
_DAY_US: Final = _DAY // _MICROSECOND
_EXAMPLES: Final = "'2026-05-10 02:00', 2026-05-10T02:00:00.5+08:00, 02:00:30, 10m (ago) or +30s (into the logs)"

_ZONE: Final = r"Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?"
_DATE: Final = r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?|(?P<word>today|yesterday)"
_TIME: Final = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
_ABSOLUTE: Final = re.compile(rf"(?:{_DATE})?[T_ ]*(?:(?<!\d){_TIME} *(?P<zone>{_ZONE})?)?", re.IGNORECASE)
# As in the names of rotated files, or cut short after the hour.
_COMPACT: Final = re.compile(r"(\d{8}|\d{4}-\d\d-\d\d)[T_ ]?((?:\d\d){0,3}Z?)")
_SPAN_PART: Final = re.compile(r"(\d{1,9}(?:\.\d+)?) *([a-z]+) *")
_RELATIVE: Final = re.compile(rf"(?P<sign>[+-]?)(?P<span>(?:{_SPAN_PART.pattern})+?)(?: ago)?")
_UNITS: Final = {
    name: timedelta(**{unit: 1})
    for unit, names in {
        "milliseconds": "ms",
        "seconds": "s sec secs second seconds",
        "minutes": "m min mins minute minutes",
        "hours": "h hour hours",
        "days": "d day days",
    }.items()
    for name in names.split()
}


def parse_zone(text: str) -> tzinfo:
    """An offset such as +08:00, or a name such as Asia/Shanghai. Raises ValueError."""
    found = re.fullmatch(_ZONE, text.strip(), re.IGNORECASE)
    if found is not None:
        offset = timedelta(hours=int(found["hours"] or 0), minutes=int(found["minutes"] or 0))
        return timezone(-offset if found["sign"] == "-" else offset)
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(text)
    except (KeyError, OSError):
        raise ValueError(text) from None


@dataclass(frozen=True)
class TimeZones:
    """The zone that the logs were written in (None for this machine's), and whether the user reads and types UTC."""

    zone: tzinfo | None = None
    utc: bool = False

    def shown_us(self, at_us: int) -> int:
        if not self.utc:
            return at_us
        moment = (_EPOCH + at_us * _MICROSECOND).replace(tzinfo=self.zone).astimezone(UTC)
        return (moment.replace(tzinfo=None) - _EPOCH) // _MICROSECOND

    def show(self, at_us: int) -> str:
        return format_stamp(self.shown_us(at_us)) + ("Z" if self.utc else "")

    def show_second(self, at_us: int) -> str:
        return format_stamp(self.shown_us(at_us))[:19] + ("Z" if self.utc else "")

    def log_us(self, moment: datetime) -> int:
        if moment.tzinfo is None and self.utc:
            moment = moment.replace(tzinfo=UTC)
        if moment.tzinfo is not None:
            moment = moment.astimezone(self.zone).replace(tzinfo=None)
        return (moment - _EPOCH) // _MICROSECOND


@dataclass(frozen=True)
class Moment:
    """A typed time: a date and time, or a time of day whose date the logs must give, or a span after their start."""

    zones: TimeZones
    at_us: int | None = None
    time_of_day: time | None = None
    after_start_us: int = 0

    def resolve(self, first_us: int, last_us: int, after_us: int | None = None) -> int:
        """A time of day falls on the last day on which the logs cover it, or else as near to them as it can.

        With `after_us` it is the next such time, unless that looks like a range typed the wrong way round.
        """
        if self.at_us is not None:
            return self.at_us
        if self.time_of_day is None:
            return first_us + self.after_start_us
        anchors_us = (first_us, last_us) if after_us is None else (after_us,)
        days = {(_EPOCH + each * _MICROSECOND).date() + step * _DAY for each in anchors_us for step in range(-2, 3)}
        times_us = [self.zones.log_us(datetime.combine(day, self.time_of_day)) for day in days]
        if after_us is not None:
            next_us = min(each for each in times_us if each > after_us)
            is_backward = next_us > max(last_us, after_us + _DAY_US // 2) and next_us - _DAY_US >= first_us
            return next_us - _DAY_US if is_backward else next_us
        return min(times_us, key=lambda each: (max(first_us - each, each - last_us, 0), -each))


@dataclass(frozen=True)
class TimeRange:
    """The requests that a user asked for: those that end from `since` on, and before `until`."""

    since: Moment | None = None
    until: Moment | None = None

    @property
    def needs_logs(self) -> bool:
        """Whether `resolve` looks at the logs' time range."""
        return any(moment is not None and moment.at_us is None for moment in (self.since, self.until))

    def resolve(self, first_us: int, last_us: int) -> tuple[int | None, int | None]:
        since_us = self.since.resolve(first_us, last_us) if self.since else None
        until_us = self.until.resolve(first_us, last_us, since_us) if self.until else None
        if since_us is not None and until_us is not None and since_us >= until_us:
            raise UsageError(f"--since {format_stamp(since_us)} is not before --until {format_stamp(until_us)}")
        return since_us, until_us


def parse_moment(option: str, text: str, zones: TimeZones, now: datetime | None = None) -> Moment:
    typed = " ".join(text.replace("：", ":").split())
    now = now or datetime.now(UTC)
    try:
        moment = _relative(typed.lower(), zones, now) or _absolute(typed, zones, now)
        if moment.at_us is not None:
            format_stamp(moment.at_us)
    except (ValueError, KeyError, OverflowError):
        raise UsageError(f"{option}: {text!r} is not a time; write it like {_EXAMPLES}") from None
    return moment


def _relative(text: str, zones: TimeZones, now: datetime) -> Moment | None:
    if text == "now":
        return Moment(zones, zones.log_us(now))
    found = _RELATIVE.fullmatch(text)
    if found is None or _COMPACT.fullmatch(text.upper()):
        return None
    span = sum((float(count) * _UNITS[unit] for count, unit in _SPAN_PART.findall(found["span"])), timedelta())
    earlier = now - span  # also refuses a span that no date can be moved by
    if found["sign"] == "+":
        return Moment(zones, after_start_us=span // _MICROSECOND)
    return Moment(zones, zones.log_us(earlier))


def _absolute(text: str, zones: TimeZones, now: datetime) -> Moment:
    found = _ABSOLUTE.fullmatch(text)
    if found is None or not (found["year"] or found["word"] or found["hour"]):
        compact = _COMPACT.fullmatch(text)
        if compact is None:
            raise ValueError(text)
        return Moment(zones, zones.log_us(datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}")))
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    microsecond = int((found["fraction"] or "").ljust(6, "0")[:6])
    time_of_day = time(hour, minute, second, microsecond, parse_zone(found["zone"]) if found["zone"] else None)
    if found["year"]:
        day = date(int(found["year"]), int(found["month"]), int(found["day"]))
    elif found["word"]:
        today = now.astimezone(UTC if zones.utc else zones.zone).date()
        day = today if found["word"].lower() == "today" else today - _DAY
    else:
        return Moment(zones, time_of_day=time_of_day)
    return Moment(zones, zones.log_us(datetime.combine(day, time_of_day)))
