import random
import string

import pytest

from kvwatch.diagnose.phases import PHASES
from kvwatch.logs.resources import Pool, ResourceSample
from kvwatch.report import markup
from kvwatch.report.limits import REPORT_MEMORY
from kvwatch.report.page import PageForm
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

    drawn = {point[3] for point in page.charts["ops"]["report-sdk-get"]["points"]}

    slowest = sorted(requests, key=lambda each: -each.total_us)[:250]
    assert {each.trace_id for each in slowest + requests[-30:]} <= drawn
    assert len(drawn) < 6000
    assert f"{len(drawn):,} of 30,030 requests are drawn" in page.text


def test_the_heat_map_and_the_lines_count_every_request(crowd):
    requests, page = crowd
    chart = page.charts["ops"]["report-sdk-get"]

    assert sum(map(sum, chart["heat"])) == len(requests)
    for at in (3, 40, len(chart["heat"]) - 2):
        start_us = chart["base_ms"] * 1000 + chart["starts_us"][at]
        so_far = [each for each in requests if each.end_us < start_us + chart["width_us"]]
        for series, counted in (
            ("cumulative", so_far),
            ("moving", [each for each in so_far if each.end_us >= start_us]),
        ):
            totals = [each.total_us for each in counted]
            p50, p99, peak = chart[series][at]
            assert [p50, p99] == pytest.approx([nearest_rank(totals, "50"), nearest_rank(totals, "99")], rel=1 / 16)
            assert peak == max(totals)


def test_a_quick_failure_is_shown_though_it_is_not_among_the_slowest(crowd):
    _, page = crowd

    assert [row["Status and tags"] for row in page.table("report-failed")] == ["✕ 1002 K_RPC_UNAVAILABLE"]
    assert [row["Count"] for row in page.table("report-failures")] == ["30"]


def test_the_page_says_when_its_percentiles_are_not_exact(crowd):
    coarse = Page(rendered(stats_of(crowd[0], REPORT_MEMORY._replace(total_cells=400))))

    assert "Percentiles in the summary are exact" in crowd[1].text
    assert "Percentiles in the summary are within 5%" in coarse.text


@pytest.mark.parametrize("total_us", [0, 10**15])
def test_an_absurd_latency_still_gives_a_page_with_the_exact_maximum(total_us):
    page = page_of([request(total_us, 0), request(total_us, 0.04), request(total_us, 1000)])

    assert page.keyed("report-summary-table")["get"]["Max"].number == total_us / 1000


def test_a_record_from_last_week_does_not_flatten_the_time_axis():
    requests = [request(1000, -7 * 86_400), *[request(1000, at / 50) for at in range(3000)]]

    assert page_of(requests).charts["ops"]["report-sdk-get"]["width_us"] <= 1_000_000


def test_a_pod_with_a_wrong_clock_is_drawn_on_the_shared_one():
    requests = [request(1000, at) for at in range(10)] + [request(2000, 8 * 3600 + 5, client="utc")]

    page = page_of(requests, offsets_us={"utc": 8 * 3600 * 10**6})

    assert "2026-05-10 02:00:00 \N{EN DASH} 02:00:09" in page.text
    assert page.table("report-top")[0]["End"] == "02:00:05.000"
    assert "2026-05-10T10:00:05.000000" in page.text
    chart = page.charts["ops"]["report-sdk-get"]
    assert max(chart["starts_us"]) == max(point[0] for point in chart["points"]) == 9_000_000


@pytest.mark.parametrize(("name", "pods"), [("kvw-b", {"10.0.0.2:31501": "kvw-b"}), ("10.0.0.2", {})])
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


def test_every_word_is_in_both_languages_with_the_same_fields():
    def fields(text):
        return {field for _, field, _, _ in string.Formatter().parse(text) if field} - {"s"}

    assert [key for key, text in markup.texts().items() if fields(text.en) != fields(text.zh)] == []


def test_each_phase_has_a_colour_of_its_own_and_a_branch_of_the_decision_tree():
    text = page_of([request(100)], lang="zh").text

    assert len({phase.colour for phase in PHASES}) == len(PHASES)
    assert [phase.name for phase in PHASES if f"{phase.meaning.zh}→ {phase.check.zh}" not in text] == []
