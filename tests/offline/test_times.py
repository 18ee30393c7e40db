from datetime import UTC, datetime

import pytest

from kvwatch.base.errors import UsageError
from kvwatch.base.stamps import format_stamp, parse_stamp
from kvwatch.offline.times import TimeRange, TimeZones, parse_moment, parse_zone

NOW = datetime(2026, 5, 11, 1, 0, tzinfo=UTC)
SHANGHAI = TimeZones(parse_zone("+08:00"))
LOGS = parse_stamp("2026-05-09T23:00:00"), parse_stamp("2026-05-10T03:00:00")


def resolved(text, clock=SHANGHAI):
    return format_stamp(parse_moment("--since", text, clock, NOW).resolve(*LOGS)).removesuffix(".000000")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2026-05-10T02:00:00.123456", "2026-05-10T02:00:00.123456"),
        ("2026-05-10 02:00:00,5", "2026-05-10T02:00:00.500000"),
        (" 2026/5/10  2:00 ", "2026-05-10T02:00:00"),
        ("2026年5月10日 02：00", "2026-05-10T02:00:00"),
        ("2026-05-10", "2026-05-10T00:00:00"),
        ("2026-05-10T02", "2026-05-10T02:00:00"),
        ("20260510T020000", "2026-05-10T02:00:00"),
        ("20260510020000", "2026-05-10T02:00:00"),
        ("2026-05-09T18:00Z", "2026-05-10T02:00:00"),
        ("2026-05-09 13:00:00 -0500", "2026-05-10T02:00:00"),
        ("02:00:30", "2026-05-10T02:00:30"),
        ("23:30", "2026-05-09T23:30:00"),
        ("22:59", "2026-05-09T22:59:00"),
        ("03:01", "2026-05-10T03:01:00"),
        ("18:00 UTC", "2026-05-10T02:00:00"),
        ("10m", "2026-05-11T08:50:00"),
        ("-1h30m", "2026-05-11T07:30:00"),
        ("2 days ago", "2026-05-09T09:00:00"),
        ("now", "2026-05-11T09:00:00"),
        ("yesterday 02:00", "2026-05-10T02:00:00"),
        ("+90s", "2026-05-09T23:01:30"),
    ],
)
def test_times_are_read_as_people_type_them(typed, meant):
    assert resolved(typed) == meant


@pytest.mark.parametrize(
    "typed", ["soon", "10", "25:00", "2026-02-30", "05/10/2026", "10 parsecs", "999999999d", "02:00+99", "1" * 5000]
)
def test_what_is_no_time_is_refused_with_examples(typed):
    with pytest.raises(UsageError, match=r"--since: .* is not a time; write it like"):
        resolved(typed)


def test_under_utc_times_are_typed_and_shown_in_utc():
    clock = TimeZones(parse_zone("Asia/Shanghai"), utc=True)

    assert resolved("2026-05-09 18:00", clock) == resolved("18:00", clock) == "2026-05-10T02:00:00"
    assert clock.show(parse_stamp("2026-05-10T02:00:00.000001")) == "2026-05-09T18:00:00.000001Z"


def window(since, until):
    ends_us = TimeRange(*(parse_moment("", text, SHANGHAI) for text in (since, until))).resolve(*LOGS)
    return [format_stamp(at_us)[:16] for at_us in ends_us]


def test_a_range_of_times_alone_may_cross_midnight():
    assert window("23:50", "00:10") == ["2026-05-09T23:50", "2026-05-10T00:10"]


@pytest.mark.parametrize("ends", [("2026-05-10 02:00", "2026-05-10 01:00"), ("02:00", "01:00")])
def test_a_backward_range_is_refused(ends):
    with pytest.raises(UsageError, match="is not before"):
        window(*ends)
