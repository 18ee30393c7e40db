import pytest

from support.offline import analysed, info, sdk_get, worker_get
from support.samples import FIELD_CASES, RECORDINGS, unpack


@pytest.fixture
def busy(log):
    """The client's clock is eight hours ahead of the worker's."""

    def call(at_s, trace_id, took_us, pod="kvw"):
        return worker_get(at_s, trace_id, took_us, pod=pod) + sdk_get(28_800.0002 + at_s, trace_id, took_us + 400)

    return log(
        call(1.010, "abc-1", 10_000),
        call(1.004, "abd-2", 6000),
        call(1.050, "later", 39_000),
        call(1.009, "elsewhere", 5000, pod="far"),
        info(1, "abc-1-background", "tick"),
    )


def test_a_unique_start_of_an_id_will_do(cli, busy):
    assert [each["trace_id"] for each in cli.json("show", "abd", busy)] == ["abd-2"]


def test_a_whole_id_is_taken_even_if_others_start_with_it(cli, busy):
    assert [each["total_us"] for each in cli.json("show", "abc-1", busy)] == [10_400]


def test_an_ambiguous_or_unknown_id_is_refused(cli, busy):
    assert "abc-1, abc-1-background, abd-2" in cli.refusal("show", "ab", busy, status=1)
    assert "no trace id starts with 'kvw'" in cli.refusal("show", "kvw", busy, status=1)


def test_what_else_was_in_flight_is_judged_by_the_workers_own_clock(cli, busy):
    (shown,) = cli.json("show", "abc-1", busy)

    assert [(each["trace_id"], each["start_us"]) for each in shown["in_flight"]] == [("abd-2", -2000)]


def test_a_time_zone_is_taken_out_exactly(cli, busy):
    (shown,) = cli.json("show", "abc-1", busy)

    assert shown["clock_corrections_us"] == {"kvw": -28_800_000_000}
    assert [line["time"][11:] for line in shown["lines"]] == ["10:00:01.010000", "10:00:01.010200"]


def test_the_lines_of_skewed_nodes_fall_inside_the_request(cli):
    root = FIELD_CASES / "clock-skew"
    slowest = cli.json("top", root)[0]

    (shown,) = cli.json("show", slowest["trace_id"], root)

    times = [line["time"] for line in shown["lines"]]
    assert len({line["pod"] for line in shown["lines"]}) > 2
    assert times == sorted(times)
    assert {time[:21] for time in times} == {slowest["end"][:21]}
    assert {name: shown[name] for name in slowest} == slowest
    assert sum(span["own_us"] for span in shown["spans"]) == slowest["total_us"]


def test_clocks_that_agree_are_left_alone(cli, tmp_path):
    unpack("release-0.8.0", tmp_path / "logs")
    slowest = cli.json("top", tmp_path / "logs")[0]

    assert cli.json("show", slowest["trace_id"], tmp_path / "logs")[0]["clock_corrections_us"] == {}


def test_a_healthy_request_has_a_waterfall_and_no_blame(cli, log):
    page = cli.text("show", "t", log(worker_get(0.9998, "t"), sdk_get(1, "t")))

    assert ["DS_KV_CLIENT_GET", "0.000", "1.000"] in [line.split()[:3] for line in page.splitlines()]
    assert "█" in page
    assert "blame" not in page


def test_a_trace_without_a_request_still_shows_its_lines(cli, busy):
    page = cli.text("show", "abc-1-b", busy)

    assert "No access record" in page
    assert "tick" in page


def test_a_retry_storm_is_shortened_on_the_page_and_whole_in_its_export(cli, log):
    (storm,) = cli.json("top", RECORDINGS / "rotation", "-n", 1)

    page = cli.text("show", storm["trace_id"], RECORDINGS / "rotation")
    exported = cli.text("show", storm["trace_id"], RECORDINGS / "rotation", "--raw")

    assert page.count("\n") < 1000 < exported.count("\n")
    assert "--all shows what was left out" in page
    assert analysed(log(exported))[0][0]["phases"] == storm["phases"]
