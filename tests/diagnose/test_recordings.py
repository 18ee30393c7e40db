import random
import re
from collections import Counter
from functools import cache

import pytest

from kvwatch.diagnose.trace import diagnose
from support.engine import ALL_SLOW, requests_under, texts_under, traces_in
from support.samples import DATA, FIELD_CASES, RECORDING_NAMES, RECORDINGS, access_totals, unpack

REMAINDERS = {"request_delay", "response_delay", "entry_rpc", "entry_process", "meta_rpc", "data_rpc", "unobserved"}


@cache
def requests_of(name):
    return requests_under(RECORDINGS / name)


@pytest.mark.parametrize("name", RECORDING_NAMES)
@pytest.mark.parametrize("side", ["sdk", "worker"])
def test_each_access_record_is_one_request_whose_phases_add_up(name, side):
    requests = requests_of(name) if side == "sdk" else requests_under(RECORDINGS / name, "worker/*")
    counts, total_us = Counter(), Counter()

    for request in requests:
        assert sum(request.phases.values()) == request.total_us
        assert all(took_us > 0 for took_us in request.phases.values())
        if request.side == side:
            counts[request.op, request.status] += 1
            total_us[request.op] += request.total_us

    assert (counts, total_us) == access_totals(RECORDINGS / name, side)


@pytest.mark.parametrize(("name", "least"), [("steady", 0.60), ("stall", 0.60), ("verbose", 0.78)])
def test_specific_phases_hold_most_of_the_time(name, least):
    time_us = Counter()
    for request in requests_of(name):
        if request.side == "sdk" and request.op in ("get", "set"):
            time_us.update(request.phases)

    assert sum(us for phase, us in time_us.items() if phase not in REMAINDERS) >= least * time_us.total()


def test_other_clocks_change_no_count_and_hardly_any_remote_phase(tmp_path):
    def remote(requests):
        return {
            (each.trace_id, each.side): {name: us for name, us in each.phases.items() if name[:4] in ("meta", "data")}
            for each in requests
        }

    shifted = requests_under(unpack("stall", tmp_path, shift={"sdk/*": 8 * 3600, "node-1/worker/*": 25}))

    before, after = remote(requests_of("stall")), remote(shifted)
    assert len(shifted) == len(requests_of("stall")) and before.keys() == after.keys()
    assert sum(before[key] != after[key] for key in before) <= 0.01 * len(before)


def test_a_time_zone_alone_changes_no_phase(tmp_path):
    shifted = requests_under(unpack("verbose", tmp_path, shift={"sdk/*": -5.5 * 3600}))

    assert [each.phases for each in shifted] == [each.phases for each in requests_of("verbose")]


@pytest.mark.parametrize(
    "root", [RECORDINGS / "stall", RECORDINGS / "verbose", FIELD_CASES], ids=lambda path: path.name
)
def test_order_changes_nothing_and_dropped_or_repeated_lines_never_unbalance(root):
    chance = random.Random(2)
    traces = [events for events in traces_in(texts_under(root))[0].values() if len(events) < 200]
    checked = 0

    for events in chance.choices(traces, k=1500):
        expected = [each.phases for each in diagnose(events, ALL_SLOW).requests]
        assert [each.phases for each in diagnose(chance.sample(events, len(events)), ALL_SLOW).requests] == expected
        for request in diagnose(chance.choices(events, k=chance.randint(1, 2 * len(events))), ALL_SLOW).requests:
            assert sum(request.phases.values()) == request.total_us
            assert min(request.phases.values(), default=1) > 0
            checked += 1

    assert checked > 500


def test_the_trace_in_the_page_on_phases_has_the_phases_worked_out_there():
    page = (DATA.parent.parent / "docs/phases.md").read_text()
    (request,) = [each for each in requests_of("stall") if f"kvwatch show {each.trace_id} " in page]

    assert request.phases == {name: int(us) for name, us in re.findall(r"^\| `(\w+)` \| (\d+) \|", page, re.MULTILINE)}
    assert (request.culprit, request.blamed_us) == ("ds-worker-0", 4007)
