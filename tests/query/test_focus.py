"""Queries skip work that cannot change their answer. Here each answer is held against that of the full diagnosis."""

import pytest

from kvwatch.diagnose.limits import SlowLimits
from kvwatch.offline import analyse
from kvwatch.offline.focus import Focus
from kvwatch.stats.dimensions import DIMENSIONS, OF_RECORD
from support.offline import info, sdk_get, worker_get
from support.samples import FIELD_CASES, RECORDINGS


class Totals(list):
    """Everything that `stats` and `freq` may use when they ask for totals only."""

    def observe(self, request):
        values = [list((each.candidates or each.values)(request)) for each in map(DIMENSIONS.get, sorted(OF_RECORD))]
        figures = request.end_us, request.total_us, request.size_bytes, request.slow, request.clock
        self.append((repr((figures, values)), bool(request.node and request.client)))

    def merge(self, other):
        self += other


@pytest.mark.parametrize(
    "paths",
    [[FIELD_CASES], [RECORDINGS / "stall" / "node-2"], [RECORDINGS / "stall" / "node-2" / "worker"]],
    ids=["field cases", "both sides", "worker alone"],
)
def test_totals_are_the_same_without_splitting_phases(paths):
    with analyse.open_logs(list(map(str, paths))) as logs:
        full, quick = (logs.reduce(Totals, slow=SlowLimits(), focus=focus) for focus in (None, Focus(totals_only=True)))

    assert len(full) > 50
    assert sorted(text for text, _ in quick) == sorted(text for text, _ in full)
    assert sum(joined for _, joined in quick) <= sum(joined for _, joined in full) * 0.8


@pytest.mark.parametrize(
    "lines",
    [
        [worker_get(1, "t"), sdk_get(1.1, "t").replace("_GET", "_SET")],
        [worker_get(1, "t", 900).replace("_GET", "_MULTI_CREATE"), sdk_get(1, "t", 5).replace("_GET", "_MCREATE")],
        [info(0.9999, "t", "ReturnFromGetRequest timeout when get object: k"), worker_get(1, "t")],
    ],
    ids=["a parked Get under a Set's id", "an MCreate timed by its worker", "a timeout logged as status 0"],
)
def test_what_other_lines_decide_is_not_lost(cli, log, lines):
    path = log(*lines)

    quick, full = (cli.json("stats", path, "--by", by) for by in ("op", "op,dominant"))

    assert [(row["op"], row["errors"], row["total_us"]) for row in quick] == [
        (row["op"], row["errors"], row["total_us"]) for row in full
    ]


def test_a_time_range_still_knows_the_names_the_clocks_and_the_drift_of_the_rest(cli, log):
    """Only the first trace shows that `far` has the address which the last one called in vain."""
    pull = "[Get] Remote done, count: 1, path: TCP, cost: 8.000ms, src=10.0.0.1:1, dst=10.0.0.2:1"
    served = "[GetObjectRemote] finish, objectKey: k, payload size: 1, cost: 7.000ms"
    path = log(
        info(-3599, "early", served, pod="far"), info(1, "early", pull), worker_get(1.0001, "early", 8500),
        info(2, "other", "Remote fetch ok, cost: 8.000ms"), worker_get(2.0001, "other"),
        info(9, "late", pull), worker_get(9.0001, "late", 8500),
    )  # fmt: skip

    (late,) = cli.json("traces", path, "--since", "2026-05-10 02:00:05")

    assert late["suspects"] == ["far", "kvw"]
    assert "clocks differ" in cli.stderr and "Remote fetch ok" in cli.stderr
