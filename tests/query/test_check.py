import pytest

from support.offline import info, sdk_get, worker_get
from support.samples import FIELD_CASES, RECORDINGS, access_records, unpack


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def findings(cli, *paths):
    return {each["code"]: each for each in of_kind(cli.json("check", *paths), "finding")}


def test_files_get_their_roles_from_their_content(cli, log):
    paths = log(sdk_get(1, "a"), name="worker.INFO.log"), log(worker_get(1, "a"), info(2, "a", "hi"), name="sdk")

    files = of_kind(cli.json("check", *paths), "file")

    assert [file["roles"] for file in files] == [{"sdk_access": 1}, {"worker_access": 1, "info": 1}]
    assert (files[1]["first"], files[1]["last"]) == ("2026-05-10T02:00:01", "2026-05-10T02:00:02")


def test_complete_logs_are_understood_joined_and_lack_nothing(cli):
    objects = cli.json("check", RECORDINGS / "verbose")

    (summary,) = of_kind(objects, "summary")
    assert summary["sdk_requests"] == len(access_records(RECORDINGS / "verbose"))
    assert (summary["understood"], summary["join_rate"], summary["releases"]) == (1, 1, ["0.8.1"])
    assert of_kind(objects, "finding") == []


@pytest.mark.parametrize(
    ("root", "release"), [(RECORDINGS / "release-0.8.0", "0.8.0 or older"), (FIELD_CASES / "latency-summary", "0.9")]
)
def test_the_release_is_guessed_from_the_wording(cli, root, release):
    assert cli.json("check", root)[0]["releases"] == [release]


@pytest.mark.parametrize(
    ("pattern", "code", "advice"),
    [
        ("*/worker/*", "no_sdk_logs", "DATASYSTEM_CLIENT_LOG_DIR"),
        ("*/sdk/*", "no_worker_logs", "log_dir"),
        ("*/*/*INFO*", "no_requests", "log_monitor=true"),
        ("*/*/*access*", "no_worker_info", "INFO.log"),
        ("node-0/*/*", "unknown_peers", "Add their logs"),
        ("*/*/*", "old_release", "0.8.1 or later"),
    ],
)
def test_what_is_missing_comes_with_what_would_expose_it(cli, pattern, code, advice):
    assert advice in findings(cli, RECORDINGS / "release-0.8.0" / pattern)[code]["advice"]


def test_a_missing_node_lowers_the_join_rate(cli):
    root = RECORDINGS / "release-0.8.0"
    lost = len(access_records(root / "node-1"))

    assert f"{lost} of " in findings(cli, root / "node-0", root / "node-1" / "sdk")["low_join_rate"]["text"]


def test_clock_offsets_are_reported_and_time_filters_warn_of_them(cli, tmp_path):
    logs = unpack("release-0.8.0", tmp_path / "logs", shift={"node-1/worker/*": 8 * 3600 + 25})

    pods = {each["pod"]: each["clock_offset_us"] for each in of_kind(cli.json("check", logs), "pod")}

    assert pods["ds-worker-1"] == pytest.approx((8 * 3600 + 25) * 10**6, abs=20_000)
    assert "ds-worker-1 +8h00m +2" in findings(cli, logs)["clock_offsets"]["text"]
    cli.text("top", logs, "--since", "2020-01-01")
    assert "clocks differ" in cli.stderr


@pytest.mark.parametrize(("marked", "sampling"), [(0, False), (25, True), (100, False)])
def test_sampling_shows_as_a_mix_of_marked_and_unmarked_records(cli, log, marked, sampling):
    path = log(*(sdk_get(at, f"t{at}", params=",logSampled:true" * (at < marked)) for at in range(100)))

    found = findings(cli, path)

    assert ("sampling" in found) is sampling
    assert not sampling or "25%" in found["sampling"]["text"]


def test_gaps_are_silent_access_logs_and_info_logs_that_start_late(cli, log):
    active_s = [*range(0, 100, 5), *range(400, 500, 5)]
    path = log(*(worker_get(at, f"t{at}") for at in active_s), *(info(at, "i", "tick") for at in range(60, 500, 10)))

    gaps = [(gap["role"], gap["first"][14:], gap["last"][14:]) for gap in of_kind(cli.json("check", path), "gap")]

    assert gaps == [("info", "00:00", "01:00"), ("worker_access", "01:35", "06:40")]


@pytest.mark.parametrize(("lines_a_second", "roles"), [(0.2, []), (3, ["info"])])
def test_a_quiet_info_log_of_0_9_is_a_gap_only_if_it_is_dense_otherwise(cli, log, lines_a_second, roles):
    times_s = [start_s + step / lines_a_second for start_s in (0, 100) for step in range(int(50 * lines_a_second))]
    path = log(*(worker_get(at, f"t{at}") for at in range(150)), *(info(at, "", "[SLOW LOG] tick") for at in times_s))

    assert [gap["role"] for gap in of_kind(cli.json("check", path), "gap")] == roles


def test_lines_that_are_not_understood_lower_the_share_and_are_shown(cli, log):
    changed = info(1, "a", "[Get] Master query done, in a new wording")
    path = log(worker_get(1, "a"), worker_get(2, "b"), changed, worker_get(3, "c")[:45] + "\n")

    assert cli.json("check", path)[0]["understood"] == 0.5
    assert "in a new wording" in cli.text("check", path)
    assert {"changed_messages", "broken_records"} <= set(findings(cli, path))


def test_findings_come_in_chinese_too(cli, log):
    assert "没有 SDK access 记录" in cli.text("check", log(worker_get(1, "a")), "--lang", "zh")


def test_no_logs_is_status_one(cli, log):
    assert "no datasystem logs" in cli.refusal("check", log("hello\n"), status=1)
