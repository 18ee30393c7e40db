"""The sums of bytes stay bounded, whatever the order in which they are gathered."""

from kvwatch.diagnose.request import Request
from kvwatch.stats.heavy_clients import ClientBytes


def gathered(seconds):
    sums = ClientBytes()
    for second in seconds:
        request = Request("t", "sdk", "get", 0, second * 1_000_000, 100)
        request.client, request.size_bytes = ("job", 1 << 30) if 400 <= second < 404 else ("app", 100)
        sums.observe(request)
    return sums


def test_a_long_time_gets_longer_steps_and_merging_changes_nothing():
    merged = gathered(range(402))
    merged.merge(gathered(range(402, 25_000)))

    assert merged.heavy_times() == gathered(range(25_000)).heavy_times() == (4_000_000, {100: {"job": (1 << 30,) * 2}})
