"""What is admitted, against plain lists of what must be."""

import random

import pytest

from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import request_from_json
from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.store.admission import Admission
from kvwatch.store.rate_limit import BURST_REQUESTS
from support.engine import requests_under
from support.samples import DATA


@pytest.fixture(scope="module")
def stall():
    requests = requests_under(DATA / "recordings" / "stall", slow_us=5000)
    return sorted((each for each in requests if each.troubled), key=lambda each: each.end_us)


def multiplied(requests, copies):
    """Each copy is a little later, and up to 5 % slower."""
    draw, found = random.Random(1), []
    for request in requests:
        for number in range(copies):
            found.append(each := request_from_json(request.as_stored()))
            each.trace_id, each.end_us, each.bars = (
                f"{each.trace_id}-{number}",
                each.end_us + 997 * number,
                request.bars,
            )
            each.total_us += draw.randrange(each.total_us // 20 + 1)
    return sorted(found, key=lambda each: each.end_us)


def admitted(admission, requests, batch):
    kept = []
    for at in range(0, len(requests), batch):
        some = requests[at : at + batch]
        thinned = [each for start in range(0, len(some), 30) for each in admission.sift(some[start : start + 30])]
        chosen, left_out = admission.choose(0)
        assert sorted(map(id, thinned + chosen + left_out)) == sorted(map(id, some))
        kept += chosen
    return kept


def examples_in(requests):
    counts = SecondCounts()
    for request in requests:
        counts.observe(request)
    return {example[2] for cell in counts.cells.values() for example in cell.examples.values()}


def test_a_small_volume_is_kept_whole(stall):
    assert admitted(Admission(), stall, 100) == stall


@pytest.mark.parametrize("batch", [100, 5000], ids=["live", "backlog"])
def test_a_crowd_is_thinned_to_its_stall_its_failures_its_examples_and_its_slowest(stall, batch):
    requests, admission = multiplied(stall, 20), Admission(SlowLimits(5000))

    kept = set(admitted(admission, requests, batch))

    assert (admission.thinned, admission.over_rate) == (len(requests) - len(kept), 0) and len(kept) < len(requests) / 5
    assert kept >= {each for each in requests if each.outcome == "error" or each.total_us >= 30_000}
    assert {each.trace_id for each in kept} >= examples_in(requests)
    for part in {each.end_us // 20_000_000 for each in requests}:
        slowest_us = sorted(each.total_us for each in requests if each.end_us // 20_000_000 == part)[-50:]
        assert sorted(each.total_us for each in kept if each.end_us // 20_000_000 == part)[-50:] == slowest_us


def alike(request, count, total_us, second=0):
    found, fields = [], request.as_stored()
    for number in range(count):
        found.append(each := request_from_json(fields))
        each.trace_id, each.total_us, each.end_us = f"{second}-{number}", total_us + number, (10**9 + second) * 10**6
    return found


def test_a_page_that_starts_after_a_stall_gets_its_own_slowest(stall):
    admission, mild = Admission(), alike(stall[0], 200, 6000, 1)
    admitted(admission, alike(stall[0], 2000, 90_000), 2000)
    admission.begin_interval()

    assert admitted(admission, mild, 200) == mild[-50:]


def test_a_flood_is_lost_to_the_rate_and_leaves_room_for_later_examples(stall):
    admission, later = Admission(), alike(stall[0], 100, 40_000, 1)

    kept = admitted(admission, alike(stall[0], BURST_REQUESTS, 90_000), 5000)

    assert (admission.thinned, admission.over_rate) == (0, BURST_REQUESTS - len(kept)) and admission.over_rate
    assert admitted(admission, later, 100) == later[-1:]
