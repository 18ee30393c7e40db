import random

import pytest

from kvwatch.diagnose.phases import PHASES
from kvwatch.logs.resources import Pool, ResourceSample
from kvwatch.report.limits import INTERVAL_MEMORY, REPORT_MEMORY
from kvwatch.report.page import PageForm
from kvwatch.stats.objectives import parse_objectives
from support.engine import requests_in
from support.pages import START_US, Page, access_line, nearest_rank, rendered, request, stats_of


def page_of(requests, **content):
    return Page(rendered(stats_of(requests), **content))


@pytest.mark.parametrize(("count", "too_few"), [(99, ["P99", "P99.99"]), (100, ["P99.99"]), (10_000, [])])
def test_a_percentile_with_too_few_samples_says_so_and_is_not_judged(count, too_few):
    row = page_of(request(60_000, at / 100) for at in range(count)).keyed("report-summary-table")["get"]

    assert [name for name, cell in row.items() if "few" in cell.classes] == too_few
    assert [name for name in ("P99", "P99.99") if "attention" not in row[name].classes] == too_few


def with_meta_queue(queue_us, count):
    """1,000 requests, of which `count` have that phase."""
    seen = {"entry_process": 100, "meta_queue": queue_us}
    quick = [request(100, at) for at in range(count, 1000)]
    return page_of(quick + [request(100 + queue_us, at, phases=seen) for at in range(count)])


def test_a_rare_phase_has_the_p99_of_all_requests_and_not_of_the_slow_ones():
    rows = with_meta_queue(8000, 5).keyed("report-sdk-get-phases")

    for row in rows["meta_queue"], rows["whole meta hop"]:
        figures = [row[name].number for name in ("Seen in", "Average", "When seen", "P99", "Max")]
        assert figures == [5, 0.04, 8, 0, 8]
    assert rows["whole data hop"]["Max"] == "not seen"


@pytest.mark.parametrize(("queue_us", "level"), [(499, "normal"), (500, "elevated"), (3000, "attention")])
def test_a_phase_is_marked_against_its_thresholds(queue_us, level):
    assert level in with_meta_queue(queue_us, 20).keyed("report-sdk-get-phases")["meta_queue"]["P99"].classes


def test_the_two_sides_are_never_added():
    page = page_of([request(1000), request(1000, 1), request(700, 2, side="worker")])

    assert {op: row["Count"] for op, row in page.keyed("report-summary-table").items()} == {
        "get": "2",
        "get worker": "1",
    }


def test_slow_time_leaves_out_the_quick_requests():
    slow = request(8000, phases={"meta_queue": 6000, "data_rpc": 2000})

    text = page_of([slow, *[request(4000, at) for at in range(50)]]).text

    assert "8 ms in 1 slow request," in text
    assert "meta_queue75.0%6 ms" in text


@pytest.fixture(scope="module")
def crowd():
    chance = random.Random(4)
    requests = [request(round(chance.lognormvariate(7, 0.6)), at / 500, f"id-{at}") for at in range(30_000)]
    requests += [request(90, at * 1.7, f"failed-{at}", status=1002) for at in range(30)]
    return requests, page_of(requests)


def test_thinning_keeps_the_slowest_and_the_failed(crowd):
    requests, page = crowd

    drawn = {dot.trace_id for dot in page.dots("report-sdk-get")}

    slowest = sorted(requests, key=lambda each: -each.total_us)[:250]
    assert {each.trace_id for each in slowest + requests[-30:]} <= drawn
    assert len(drawn) < 8000
    assert f"The page holds {len(drawn):,} of 30,030 requests" in page.text


def test_the_heat_map_and_the_lines_count_every_request(crowd):
    requests, page = crowd
    chart = page.charts["ops"]["report-sdk-get"]

    assert sum(map(sum, chart["heat"])) == len(requests)
    for at in (3, 40, len(chart["heat"]) - 2):
        start_us = page.charts["base_ms"] * 1000 + chart["starts_us"][at]
        so_far = [each for each in requests if each.end_us < start_us + chart["width_us"]]
        for series, counted in (
            ("cumulative", so_far),
            ("moving", [each for each in so_far if each.end_us >= start_us]),
        ):
            totals = [each.total_us for each in counted]
            p50, p99, peak = chart[series][at]
            assert [p50, p99] == pytest.approx([nearest_rank(totals, "50"), nearest_rank(totals, "99")], rel=1 / 16)
            assert peak == max(totals)


def test_the_sample_s_weights_estimate_counts_and_say_from_where_it_is_complete(crowd):
    requests, page = crowd
    dots, chart = page.dots("report-sdk-get"), page.charts["ops"]["report-sdk-get"]

    assert sum(dot.weight for dot in dots) == pytest.approx(len(requests), rel=0.005)
    early = sum(dot.weight for dot in dots if dot.at_us < 20_000_000)
    assert early == pytest.approx(sum(each.end_us < START_US + 20_000_000 for each in requests), rel=0.05)
    assert chart["all_failed"] and 2000 < chart["all_from_us"] < 5000
    slower = {each.trace_id for each in requests if each.total_us >= chart["all_from_us"]}
    assert slower == {dot.trace_id for dot in dots if dot.total_us >= chart["all_from_us"] and dot.weight == 1}


def mixed_latencies(count):
    """The slower a request, the more of it is `meta_queue`."""
    chance = random.Random(6)
    totals = chance.sample(range(1000, 200_000), count)
    queued = [(total, total * total // 250_000) for total in totals]
    return [
        request(total, at / 100, phases={"meta_queue": queue, "entry_process": total - queue})
        for at, (total, queue) in enumerate(queued)
    ]


@pytest.mark.parametrize(("limits", "tolerance"), [(REPORT_MEMORY, 0.0001), (INTERVAL_MEMORY, 0.02)])
def test_each_percentile_band_shows_the_phases_of_its_average_request(limits, tolerance):
    requests = mixed_latencies(2000)

    page = Page(rendered(stats_of(requests, limits)))

    row = page.keyed("report-sdk-get-bands")["meta_queue"]
    ordered = sorted(requests, key=lambda each: each.total_us)
    bands = {"Up to P50": (0, 1000), "P50 to P90": (1000, 1800), "P90 to P99": (1800, 1980), "Above P99": (1980, 2000)}
    for name, (first, last) in bands.items():
        mean_ms = sum(each.phases["meta_queue"] for each in ordered[first:last]) / (last - first) / 1000
        assert row[name].number == pytest.approx(mean_ms, rel=0.0001 if name == "Above P99" else tolerance)
    assert ("shared out between the two bands" in page.text) == (limits is INTERVAL_MEMORY)


def test_the_guide_follows_the_tail_and_not_the_phase_with_most_slow_time():
    common = [request(6000, at, phases={"entry_network": 6000}) for at in range(990)]

    page = page_of(common + [request(60_000, at, phases={"entry_rpc": 60_000}) for at in range(10)])

    assert "The 10 requests above the P99 (6 ms) spend 100% of their time in entry_rpc" in page.text
    guide = {row[0]: row[1] for row in page.cells("phase-guide")}
    assert (guide["entry_rpc°"], guide["entry_network"]) == ("100%", "")


def test_the_ops_that_carry_the_traffic_get_tiles_and_limits_of_their_size():
    copies = [request(45_000, at, op="hetero_mgeth2d", slow=False, keys=64, keys_missing=at % 2) for at in range(200)]

    page = page_of([*copies, request(100, op="exist")])

    assert [tile.split(" P50")[0] for tile in page.tiles[3:]] == ["hetero_mgeth2d P99 45 ms"]
    assert page.cells("report-key-table")[1] == ["hetero_mgeth2d", "12,800", "64.0", "99.2%"]
    assert "normal" in page.keyed("report-summary-table")["hetero_mgeth2d"]["P99"].classes
    assert '<details class="minor" id="report-sdk-exist">' in page.html
    assert "200 ms" in page.tiles[1] and "20 ms" in page.tiles[1]


def test_an_mcreate_that_no_worker_timed_shows_no_latency():
    page = page_of([request(9, at, op="mcreate", node=None, phases={"unobserved": 9}) for at in range(200)])

    assert page.tiles[3] == "Mcreate \N{EN DASH} the SDK does not time this call"
    assert page.keyed("report-summary-table")["mcreate"]["Min"] == "the SDK does not time this call"
    assert "starts the clock of an MCreate after the work" in page.text


def test_an_objective_replaces_the_usual_marks_and_counts_failures_as_misses():
    objectives = parse_objectives(["get:p99<2ms", "set:p50<1ms"])
    requests = [request(1500, at, status=5 * (at < 3)) for at in range(200)]

    page = Page(rendered(stats_of(requests, objectives=objectives), objectives=objectives))

    assert page.tiles[-2:] == [
        "Objective get:p99&lt;2ms missed 3 of 200 were too slow or failed; 2 may",
        "Objective set:p50&lt;1ms \N{EN DASH} no request of this op",
    ]
    slower = Page(rendered(stats_of([request(2500, at) for at in range(200)]), objectives=objectives))
    assert "attention" in slower.keyed("report-summary-table")["get"]["P99"].classes


def test_the_page_tells_what_the_slow_requests_have_in_common():
    requests = [request(9000 if at % 20 == 0 else 100, at, node=f"kvw-{at % 4}") for at in range(400)]

    (row,) = page_of(requests).table("contrast-table")

    assert list(row.values())[:3] == ["entry worker: kvw-0", "100%", "21.1%"]


def test_several_suspects_without_a_culprit_are_not_shown_as_a_link():
    unsure = request(9000, suspects=["kvw-a", "kvw-b", "10.0.0.3:31501"], uncertain=True)

    page = page_of([unsure, request(8000, suspects=["kvw-a", "kvw-b"])], pods={"10.0.0.3:31501": "kvw-c"})

    assert [row["Waited on"] for row in page.table("report-top")] == [
        "possibly kvw-a or kvw-b or kvw-c",
        "kvw-a ↔ kvw-b",
    ]


def test_the_matrix_counts_calls_and_waits_by_pair_under_one_name_for_each_worker():
    calls = [request(100, node=node, peers=["10.0.0.2:1"]) for node in ("kvw-10", "kvw-9", "kvw-9")]
    waited = request(9000, node="kvw-9", peers=["10.0.0.2:1"], suspects=["kvw-2", "kvw-9"])

    page = page_of([*calls, waited], pods={"10.0.0.2:1": "kvw-2"})

    matrix = page.charts["periods"]["report"]["matrices"]["sdk"]["calls"]
    assert (matrix["rows"], matrix["columns"]) == (["kvw-9", "kvw-10"], ["kvw-2"])
    assert matrix["cells"] == [[0, 0, 1, 3], [1, 0, 0, 1]]


def test_of_too_many_nodes_the_matrix_keeps_those_in_trouble():
    calls = [request(100, node=f"n{at}", peers=[f"n{at + 1}"]) for at in range(200)]

    page = page_of([*calls, request(9000, node="n150", suspects=["n99"], culprit="n99")])

    matrix = page.charts["periods"]["report"]["matrices"]["sdk"]["calls"]
    assert "n150" in matrix["rows"] and "n99" in matrix["columns"]
    assert "Of 200 nodes, the 64 with the most trouble are shown." in page.text


def test_a_quick_failure_is_shown_though_it_is_not_among_the_slowest(crowd):
    _, page = crowd

    assert [row["Status and tags"] for row in page.table("report-failed")] == ["✕ 1002 K_RPC_UNAVAILABLE"]
    assert [row["Count"] for row in page.table("report-failures")] == ["30"]


def test_the_page_says_when_its_percentiles_are_not_exact(crowd):
    coarse = Page(rendered(stats_of(crowd[0], REPORT_MEMORY._replace(total_cells=400))))

    assert "Percentiles in the summary are exact" in crowd[1].text
    assert "Percentiles in the summary are at most 5% too low" in coarse.text


@pytest.mark.parametrize("total_us", [0, 10**15])
def test_an_absurd_latency_still_gives_a_page_with_the_exact_maximum(total_us):
    page = page_of([request(total_us, 0), request(total_us, 0.04), request(total_us, 1000)])

    assert page.keyed("report-summary-table")["get"]["Max"].number == total_us / 1000


@pytest.mark.parametrize("days_off", [[-7], [-20_000], [26_000], [-20_000, 26_000]])
def test_a_request_dated_far_off_is_counted_but_stretches_neither_the_charts_nor_the_period(days_off):
    page = page_of([request(1000, days * 86_400) for days in days_off] + [request(1000, at / 5) for at in range(301)])

    chart = page.charts["ops"]["report-sdk-get"]
    assert (chart["width_us"], sum(map(sum, chart["heat"]))) == (2_000_000, 301)
    assert page.charts["periods"]["report"]["span_ms"] == [START_US / 1000, START_US / 1000 + 60_000]
    assert page.tiles[0] == f"Requests at the SDK {301 + len(days_off)} over 60 s"
    assert f"far outside this time range: {len(days_off)}." in page.text


def test_a_pod_with_a_wrong_clock_is_drawn_on_the_shared_one():
    requests = [request(1000, at) for at in range(10)] + [request(2000, 8 * 3600 + 5, client="utc")]

    page = page_of(requests, offsets_us={"utc": 8 * 3600 * 10**6})

    assert "2026-05-10 02:00:00 \N{EN DASH} 02:00:09" in page.text
    assert page.table("report-top")[0]["End"] == "02:00:05.000"
    assert "2026-05-10T10:00:05.000000" in page.text
    chart = page.charts["ops"]["report-sdk-get"]
    assert max(chart["starts_us"]) == max(point[0] for point in chart["points"]) == 9_000_000


@pytest.mark.parametrize(("name", "pods"), [("kvw-b", {"10.0.0.2:31501": "kvw-b"}), ("10.0.0.2:31501", {})])
def test_a_peer_called_by_address_and_blamed_by_name_is_one_row(name, pods):
    blamed = request(9000, peers=["10.0.0.2:31501"], culprit=name, suspects=[name], blamed_us=7000)

    rows = page_of([blamed, request(100, peers=["10.0.0.2:31501"])], pods=pods).table("report-peer-table")

    assert [list(row.values()) for row in rows] == [[name, "10.0.0.2:31501", "2", "1 50.0%", "0", "1", "0", "7.000"]]


def test_resources_show_their_peaks_and_count_gets_across_a_restart():
    def sample(at_s, used_mib, busy, hits):
        pools = {"client": Pool(8, hits // 10, busy)}
        return ResourceSample("kvw-a", START_US + at_s * 10**6, used_mib << 20, 1 << 30, pools, {"memory": hits})

    samples = [sample(0, 10, 0.1, 100), sample(10, 512, 0.9, 130), sample(20, 20, 0.2, 5)]

    row = page_of([request(100)], resources=samples).cells("resource-table")[-1]

    assert row[:4] == ["kvw-a", "512 MiB 50.0%", "1 GiB", "90.0% 13"]
    assert row[8] == "35"


def test_a_report_stays_under_ten_megabytes_however_long_its_names_and_lines():
    chance = random.Random(5)

    def noise(chars):
        return chance.randbytes(chars // 2).hex().replace("0", "<").replace("1", "&")

    lines = [
        access_line(noise(100), 5000 + at, key=noise(2000), pod=noise(90), op=("GET", "SET")[at % 2], status=at % 2)
        for at in range(2500)
    ]
    html = rendered(stats_of(requests_in(["".join(lines)]), top_n=10_000), form=PageForm.ALONE)

    assert len(html) < 10_000_000
    assert b"The list ends here" in html


def test_each_phase_has_a_colour_of_its_own_and_a_branch_of_the_decision_tree():
    text = page_of([request(100)], lang="zh").text

    assert len({phase.colour for phase in PHASES}) == len(PHASES)
    assert [phase.name for phase in PHASES if f"{phase.meaning.zh}→ {phase.check.zh}" not in text] == []
