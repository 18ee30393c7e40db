"""The commands on a real daemon's state directory, and on logs that are being written."""

import itertools
import json
import signal
import subprocess
import tarfile
from contextlib import contextmanager

import pytest

from support.offline import analysed, in_order, sdk_get, worker_get
from support.processes import KVWATCH, Daemon, eventually, is_readable
from support.samples import FIELD_CASES

CASE = FIELD_CASES / "worker-pool-stall"
SKEWED = FIELD_CASES / "clock-skew"


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    with Daemon(
        tmp_path_factory.mktemp("daemon"), CASE, SKEWED, "--from-start", "--slow", "3ms", "--ttl", "1s"
    ) as daemon:
        daemon.wait_for("kvwatch_requests_total", len(analysed(CASE, SKEWED)[0]))
        daemon.stop()
    return "--state-dir", daemon.state_dir


@pytest.fixture(scope="module")
def troubled():
    return [each for each in analysed(CASE, SKEWED)[0] if each["total_us"] >= 3000 or each["outcome"] == "error"]


def test_a_state_directory_gives_the_slow_and_failed_requests_of_the_logs(cli, state, troubled):
    assert len(troubled) > 2
    assert cli.json("traces", *state) == troubled
    assert cli.json("top", *state, "-n", 1) == [max(troubled, key=lambda each: each["total_us"])]


def test_a_typed_state_directory_wins_over_paths_in_the_environment(cli, log, state, troubled, monkeypatch):
    monkeypatch.setenv("KVWATCH_PATHS", str(log(sdk_get(1, "from-the-environment"))))

    assert cli.json("traces", *state) == troubled
    assert [each["trace_id"] for each in cli.json("traces")] == ["from-the-environment"]


def test_time_filters_work_on_a_state_directory(cli, state, troubled):
    assert cli.json("traces", *state, "--since", troubled[-1]["end"][11:]) == troubled[-1:]


def test_figures_from_a_state_directory_say_that_they_are_of_kept_requests(cli, state, troubled):
    for command in ("stats", "freq"):
        rows = cli.json(command, *state)

        assert sum(row["count"] for row in rows) == len(troubled)
        assert all(row["kept_only"] for row in rows)
        assert "only slow and failed" in cli.stderr


def test_show_gives_the_same_waterfall_and_lines_from_the_store_as_from_the_logs(cli, state, troubled):
    for request in troubled:
        (kept,) = cli.json("show", request["trace_id"][:-2], *state)
        (read,) = cli.json("show", request["trace_id"], CASE, SKEWED)

        assert kept["spans"] == read["spans"]
        assert {line["text"] for line in kept["lines"]} == {line["text"] for line in read["lines"]}


@pytest.mark.parametrize("limit, is_slow", [("1ms", True), ("1h", False)])
def test_show_and_watch_judge_kept_requests_by_a_given_limit(cli, state, troubled, limit, is_slow):
    succeeded = next(each for each in troubled if each["outcome"] != "error" and each["suspects"])

    (shown,) = cli.json("show", succeeded["trace_id"], *state, "--slow", limit)
    screen = cli.text("watch", *state, "--slow", limit, "--screens", 1, "--interval", "100ms", "--json")

    assert bool(shown["suspects"]) == (succeeded["trace_id"] in screen) == is_slow


def test_kept_evidence_exports_as_logs_that_give_the_same_phases(cli, log, state, troubled):
    again, _ = analysed(log(cli.text("traces", *state, "--raw")))

    assert [each["phases"] for each in in_order(again)] == [each["phases"] for each in troubled]


def test_a_redacted_bundle_from_a_state_directory_claims_no_exact_figures(cli, state, tmp_path):
    cli.text("bundle", *state, "--since", "2000-01-01", "--redact", "-o", tmp_path / "kept.tgz")

    with tarfile.open(tmp_path / "kept.tgz") as archive:
        page = archive.extractfile("kvwatch-bundle/report.html").read().decode()
    assert "it holds 0% of the healthy requests" in page and "are exact" not in page


def test_a_bundle_from_a_state_directory_has_its_requests_and_says_what_it_lacks(cli, state, troubled, tmp_path):
    cli.text("bundle", *state, "--since", "2000-01-01", "-o", tmp_path / "kept.tgz")

    assert "lack healthy traffic" in cli.stderr
    assert [each["phases"] for each in analysed(tmp_path / "kept.tgz")[0]] == [each["phases"] for each in troubled]


def test_a_worker_in_a_state_directory_has_its_kept_requests_in_flight(cli, state, troubled):
    request = max(troubled, key=lambda each: each["total_us"])

    summary, *others = cli.json("worker", request["client"], *state, "--at", request["end"])

    assert summary["kept_only"]
    assert request["trace_id"] in [each.get("trace_id") for each in others]


def test_an_objective_has_no_data_in_a_state_directory(cli, state):
    assert "has no data" in cli.refusal("stats", *state, "--slo", "get:p50<1s", status=3)


def test_a_directory_without_state_is_refused(cli, tmp_path):
    assert "no kvwatch state in" in cli.refusal("traces", "--state-dir", tmp_path, status=1)


@contextmanager
def following(*arguments):
    command = [*KVWATCH, "traces", "--follow", "--json", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def first_printed(process, path):
    """Logs a fast and a slow call again and again, since it is not known when the follower has started."""
    numbers = itertools.count()

    def printed():
        at_s = next(numbers)
        with path.open("a") as file:
            file.write(sdk_get(at_s, f"fast-{at_s}", 900) + sdk_get(at_s + 0.5, f"slow-{at_s}", 9000))
        return is_readable(process.stdout, 0)

    eventually(printed)
    return json.loads(process.stdout.readline())


def test_follow_prints_new_slow_requests_until_it_is_interrupted(log):
    path = log(sdk_get(-9, "old", 9000), name="ds_client_access.log")

    with following(path, "--ttl", "200ms") as process:
        assert first_printed(process, path)["trace_id"].startswith("slow-")

        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, "")


@pytest.mark.parametrize("kept_from, typed", [("5ms", []), ("100us", ["--slow", "5ms"])])
def test_follow_reads_a_running_daemons_store_and_stops_at_the_limit(log, tmp_path, kept_from, typed):
    path = log(worker_get(-9, "old"), name="all.log")

    with (
        Daemon(tmp_path / "daemon", path, "--ttl", "200ms", "--slow", kept_from) as daemon,
        following("--state-dir", daemon.wait_until_ready().state_dir, "--limit", 1, *typed) as process,
    ):
        assert first_printed(process, path)["trace_id"].startswith("slow-")
        assert (process.wait(60), process.stderr.read()) == (0, "")
