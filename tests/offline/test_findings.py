"""What the engine knows beyond one trace: drift, INFO logs, addresses and releases, and the advice that follows."""

import random
import re
from pathlib import Path

import pytest

from kvwatch.base.text import topic
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.logs import site_messages
from kvwatch.offline import splitter
from kvwatch.offline.findings import findings, warnings
from support.offline import Collected, analyse, analysed, in_order, info, sdk_get, worker_get
from support.samples import FIELD_CASES, RECORDINGS

MANUAL = Path(__file__).parents[2] / "docs" / "input.md"


def by_code(survey):
    return {finding.code: finding for finding in findings(survey)}


def scattered(root, lines, seed):
    """The lines in a random order, in four files."""
    lines = random.Random(seed).sample(lines, len(lines))
    for number in range(4):
        (root / f"log{number}").write_text("".join(lines[number::4]))
    return root


def test_the_manual_lists_exactly_the_findings():
    rows = re.findall(r"(?m)^\| (`.*?) \|", MANUAL.read_text().partition("## Findings")[2].partition("\n## ")[0])

    assert {code for row in rows for code in re.findall(r"`(\w+)`", row)} == {
        key.removesuffix(".text") for key in topic("finding") if key.endswith(".text")
    }


def test_each_op_can_have_its_own_slow_limit(tmp_path, forked):
    (tmp_path / "log").write_text(worker_get(0, "a", 9000) + worker_get(1, "b", 9000).replace("_GET", "_EXIST"))

    seen, _ = analyse([str(tmp_path)], Collected, slow=SlowLimits(5000, {"get": 10_000}))

    assert [(each["op"], each["suspects"]) for each in in_order(seen)] == [("get", []), ("exist", ["kvw"])]


@pytest.mark.parametrize("seed", range(3))
def test_drift_is_a_warning_with_the_same_samples_in_any_order(seed, tmp_path, forked):
    lines = [info(at, f"t{at}", f"Fetched from afar, cost: {at + 10}.5ms") for at in range(30)]
    lines += [worker_get(at, f"t{at}") for at in range(30)] + [worker_get(1, "x").replace("_GET", "_TELEPORT")]

    _, survey = analysed(scattered(tmp_path, lines, seed))

    assert survey.changed == {"Fetched from afar": 30, "DS_POSIX_TELEPORT": 1}
    assert survey.changed_samples["Fetched from afar"] == "Fetched from afar, cost: 10.5ms"
    (warning,) = warnings(survey)
    assert "Fetched from afar ×30, DS_POSIX_TELEPORT ×1. For example: “Fetched from afar, cost: 10.5ms”" in warning.en


@pytest.fixture
def site_rows():
    yield site_messages.install
    site_messages.install([])


def test_a_sites_rows_reach_every_child_and_an_unused_one_is_a_finding(tmp_path, forked, site_rows):
    site_rows(
        [
            {"name": "afar", "text": "Fetched from afar, cost: {ms}ms", "like": "pull_done"},
            {"name": "typo", "text": "Fecthed nothing", "ignore": True},
        ]
    )
    lines = [info(at, f"t{at}", "Fetched from afar, cost: 8.5ms") for at in range(30)]
    lines += [worker_get(at + 0.0001, f"t{at}", 9000) for at in range(30)]

    requests, survey = analysed(scattered(tmp_path, lines, 0))

    assert [each["phases"]["data_rpc"] for each in requests] == [8500] * 30
    assert (survey.changed, survey.site_matches) == ({}, {"afar": 30, "typo": 0})
    assert "typo" in by_code(survey)["unused_site_messages"].text.en


@pytest.mark.parametrize(("earliest_s", "culprit"), [(None, None), (5.000001, None), (4.999999, "kvw"), (0, "kvw")])
def test_a_worker_is_blamed_for_its_own_time_only_while_its_info_log_is_there(earliest_s, culprit, tmp_path, forked):
    lines = [worker_get(5, "slow", 9000)]
    if earliest_s is not None:  # it comes after the lines that the first pass parses
        lines += [info(60, f"later{number}", "hello") for number in range(splitter._EAGER_PROBES + 1)]
        lines.append(info(earliest_s, "other", "hello"))
    (tmp_path / "log").write_text("".join(lines))

    assert [(each["culprit"], each["suspects"]) for each in analysed(tmp_path)[0]] == [(culprit, ["kvw"])]


def served_call(at_s, trace_id, pod):
    begin = info(at_s, trace_id, "Start to send rpc to get object, rpc timeout: 20, dst=10.0.0.7:1", pod="app")
    return [begin, worker_get(at_s + 0.0006, trace_id, pod=pod), sdk_get(at_s + 0.0009, trace_id)]


def unanswered_call(at_s, trace_id):
    begin = info(at_s, trace_id, "Start to send rpc to get object, rpc timeout: 20, dst=10.0.0.7:1", pod="app")
    return [begin, sdk_get(at_s + 0.02, trace_id, 20_100, status=1002)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("pods", "name"), [(["kvw"], "kvw"), (["kvw", "successor"], "10.0.0.7:1")])
def test_a_worker_known_only_by_the_calls_it_served_has_one_name(pods, name, seed, tmp_path, forked):
    lines = [line for at in range(20) for line in unanswered_call(at, f"lost{at}")]
    lines += [line for at, pod in enumerate(pods) for line in served_call(30 + at, f"served{at}", pod)]

    requests, survey = analysed(scattered(tmp_path, lines, seed))

    assert [each["suspects"] for each in requests if each["status"]] == [[name]] * 20
    assert survey.directory.name("10.0.0.7:1") == name


@pytest.mark.parametrize("case", ["direct-read-rc12", "direct-read-rc19"])
def test_direct_reads_are_not_asked_for_an_entry_workers_logs(case):
    assert not {"no_worker_logs", "low_join_rate"} & set(by_code(analysed(FIELD_CASES / case)[1]))


def test_buffers_that_the_sdk_made_by_itself_do_not_lower_the_join_rate():
    _, survey = analysed(RECORDINGS / "batches")

    assert survey.unserved > 0.02 * survey.requests["sdk"]
    assert "low_join_rate" not in by_code(survey)


def test_only_the_pod_that_reads_directly_is_excused(tmp_path):
    summary = ",latencySummary:{client.rpc.direct_query_and_get:800}"
    lines = [sdk_get(0, "direct", params=summary), sdk_get(1, "fast"), sdk_get(2, "lost", pod="other")]
    lines += [
        sdk_get(3, "ok", pod="other"),
        worker_get(3, "ok"),
        sdk_get(4, "up").replace("KV_CLIENT_GET", "HETERO_CLIENT_INIT"),
    ]
    (tmp_path / "log").write_text("".join(lines))

    assert by_code(analysed(tmp_path)[1])["low_join_rate"].text.en.startswith("1 of 2 SDK requests")


@pytest.mark.parametrize(
    ("root", "release"),
    [
        (RECORDINGS / "release-0.8.0", "0.8.0 or older"),
        (FIELD_CASES / "remote-get-elapsed", "0.8.1.rc17 to rc23"),
        (FIELD_CASES / "worker-pool-stall", "0.8.1 or later"),
        (FIELD_CASES / "direct-read-rc12", "0.9"),
        (FIELD_CASES / "direct-read-rc19", "0.9.2.rc15 or later"),
        (FIELD_CASES / "newer-data-worker", "0.9.2.rc15 or later"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_release_is_guessed(root, release):
    assert analysed(root)[1].releases == [release]


SETTINGS = ("DATASYSTEM_LOG_V", "DATASYSTEM_WORKER_SLOW_US", "slow_log_rpc_slower_than", "enable_perf_trace_log")


@pytest.mark.parametrize(
    ("sign", "settings"),
    [
        ("Query meta success: target num 1, success num 1, elapsed 0.1 ms", SETTINGS[:1]),
        ("[PLOG] hello", SETTINGS[1:2]),
        ("[SLOW LOG] hello", SETTINGS[2:]),  # rc15 has no wording of its own in ordinary logs
        ("[CLIENT_WORKER_WARMUP] begin", SETTINGS[2:]),
        ("hello", SETTINGS[1:3]),
    ],
)
def test_advice_names_only_the_settings_of_the_release_seen(sign, settings, tmp_path):
    (tmp_path / "log").write_text(info(0, "start", sign) + worker_get(1, "t"))

    found = findings(analysed(tmp_path)[1])

    for lang in ("en", "zh"):
        advice = " ".join(finding.advice.say(lang) for finding in found)
        assert tuple(setting for setting in SETTINGS if setting in advice) == settings
