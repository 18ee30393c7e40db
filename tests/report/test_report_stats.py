import pickle
import random

import pytest

from kvwatch.report.limits import INTERVAL_MEMORY
from kvwatch.report.report_stats import ReportStats
from support.engine import requests_under
from support.pages import Page, rendered, request, stats_of
from support.samples import RECORDINGS


def test_the_page_is_the_same_however_requests_are_ordered_and_shared_out():
    requests = requests_under(RECORDINGS / "stall", "worker/*")
    expected = rendered(stats_of(requests, INTERVAL_MEMORY))

    random.Random(1).shuffle(requests)
    merged = ReportStats(INTERVAL_MEMORY, 50)
    for share in (requests[:100], requests[100:3000], requests[3000:]):
        merged.merge(pickle.loads(pickle.dumps(stats_of(share, INTERVAL_MEMORY))))

    assert rendered(merged) == expected


def ever_new(count):
    """Every request is slow, and brings a new name wherever a name can stand."""
    chance = random.Random(2)
    for at in range(count):
        name = f"name-{at:07}"
        yield request(
            chance.randrange(5000, 10**7), at * 10, name, op=name if at % 2 else "get", status=at % 3 and at,
            client=name, node=name, peers=[name], suspects=[name],
        )  # fmt: skip


def test_the_statistics_stop_growing_and_still_count_every_request():
    small, large = stats_of(ever_new(8000), INTERVAL_MEMORY), stats_of(ever_new(32_000), INTERVAL_MEMORY)

    assert len(pickle.dumps(large)) < 1.3 * len(pickle.dumps(small))
    summary = Page(rendered(large)).keyed("report-summary-table")
    assert sum(row["Count"].number for row in summary.values()) == 32_000
    assert summary["other ops"]["Count"].number > 15_000


@pytest.mark.parametrize("top_n", [0, 1, 7])
def test_the_top_is_the_slowest_in_order(top_n):
    totals = random.Random(3).sample(range(100, 100_000), 500)

    top = Page(rendered(stats_of([request(us, trace_id=str(us)) for us in totals], top_n=top_n))).top()

    assert top == [str(us) for us in sorted(totals, reverse=True)[:top_n]]
