import base64
import json
import os
import re
import shutil
import zlib
from collections import defaultdict

import pytest

from support.pages import Page, access_line, nearest_rank
from support.processes import json_lines, kvwatch
from support.samples import DATA, FIELD_CASES, RECORDINGS, access_records, log_files, read

CASE = FIELD_CASES / "get-rpc-timeout-retry"


def report(tmp_path, *arguments):
    kvwatch("report", *arguments, "-o", tmp_path / "report.html")
    return Page((tmp_path / "report.html").read_bytes())


@pytest.mark.parametrize(
    ("name", "pattern", "side"), [("stall", "", "sdk"), ("steady", "*/worker", "worker"), ("release-0.8.0", "", "sdk")]
)
def test_the_summary_and_the_top_agree_with_the_access_logs(tmp_path, name, pattern, side):
    records = access_records(RECORDINGS / name, side)
    by_op = defaultdict(list)
    for record in records:
        by_op[record.op + " worker" * (side == "worker")].append(record)

    page = report(tmp_path, RECORDINGS / name / pattern)

    summary = page.keyed("report-summary-table")
    for op, own in by_op.items():
        totals = [record.total_us for record in own]
        expected_us = {f"P{percent}": nearest_rank(totals, percent) for percent in ("50", "90", "99", "99.99")}
        expected_us |= {"Average": sum(totals) / len(totals), "Max": max(totals), "Min": min(totals)}
        assert {figure: summary[op][figure] for figure in expected_us} == {
            figure: f"{us / 1000:.3f}" for figure, us in expected_us.items()
        }
        assert summary[op]["Count"].number == len(own)
        assert summary[op]["Errors"].number == sum(record.status not in (0, 3) for record in own)
    slowest = sorted(records, key=lambda record: (-record.total_us, record.end))[:50]
    assert page.top() == [record.trace_id for record in slowest]
    phases = page.table(f"report-{side}-get-phases")
    parts_ms = sum(row["Average"].number for row in phases if "hop" not in row["Phase"])
    assert parts_ms == pytest.approx(summary["get" + " worker" * (side == "worker")]["Average"].number, abs=0.01)


def test_the_batch_script_s_command_line_selects_by_end_and_keeps_earlier_lines(tmp_path):
    for side in ("sdk", "worker"):
        (tmp_path / f"{side}.log").write_bytes(b"".join(map(read, log_files(CASE, f"{side}/*"))))
    first, second = sorted(access_records(CASE))[:2]

    done = kvwatch(
        "report", "sdk.log", "worker.log", "--since", first.end, "--until", second.end, "--top-n", 5, cwd=tmp_path
    )

    page = Page((tmp_path / "trace_latency_report.html").read_bytes())
    assert "trace_latency_report.html" in done.stdout
    assert page.top() == [first.trace_id]
    own = [line for line in (tmp_path / "worker.log").read_text().splitlines() if f"| {first.trace_id} |" in line]
    assert min(own) < first.end
    assert [line for line in own if " ".join(line.split()) not in page.text] == []


def test_a_request_that_is_not_slow_still_opens_into_its_waterfall_and_lines(tmp_path):
    page = report(tmp_path, CASE, "--slow", "10s")

    assert page.html.count('<table class="waterfall">') == page.html.count('<div class="lines"') == len(page.top()) > 1
    assert "No request took 10 s or more" in page.text


def test_what_is_missing_is_told_with_the_setting_that_would_supply_it(tmp_path):
    page = report(tmp_path, CASE / "*" / "worker")

    assert "There are no SDK access records" in page.text
    assert "DATASYSTEM_CLIENT_LOG_DIR" in page.text


@pytest.mark.parametrize(
    ("logs", "ops"),
    [
        (DATA / "hetero-synthetic", {"sdk-hetero_mgeth2d"}),
        (RECORDINGS / "batches", {"sdk-get", "sdk-msetnx"}),
        (RECORDINGS / "batches" / "*" / "worker", {"worker-get", "worker-multipublish"}),
    ],
)
def test_batch_and_device_calls_get_full_sections(tmp_path, logs, ops):
    page = report(tmp_path, logs)

    for op in ops:
        assert f'<div class="heading" id="report-{op}">' in page.html
        assert page.table(f"report-{op}-bands") and page.table(f"report-{op}-phases")
        assert any(tile.lower().startswith(op.partition("-")[2]) for tile in page.tiles)


def test_lines_that_are_not_understood_are_warned_of_and_shown_with_a_sample_of_each_kind(tmp_path):
    head = "2026-05-10T02:00:00.000000 | I | worker.cpp:1 | kvw-a | 9:9 | t | lab | "
    lines = [f"{head}[SLOW LOG] {kind} done, cost: 12.5ms\n" for kind in ("Fetch <b>", "Spill")]
    (tmp_path / "a.log").write_text("".join(lines) + access_line("t", 20_000))

    done = kvwatch("report", tmp_path / "a.log", "-o", "-")

    page = Page(done.stdout)
    assert "does not understand" in done.stderr and 'id="warnings"' in page.html
    assert [row["Sample"] for row in page.table("unread-table")] == [line.partition("LOG] ")[2][:-1] for line in lines]


def test_urma_writes_get_a_matrix_whose_column_is_the_node_that_cannot_be_written_to(tmp_path):
    case = FIELD_CASES / "urma-timeout-tcp-fallback"
    (incident,) = json_lines("incidents", case)

    matrix = report(tmp_path, case).charts["periods"]["report"]["matrices"]["sdk"]["urma"]

    failed = [(matrix["rows"][row], matrix["columns"][column]) for row, column, *_, count in matrix["cells"] if count]
    assert {target for _, target in failed} == {incident["culprit"]} and len(failed) > 1


def test_utc_moves_requests_and_incidents_alike(tmp_path):
    page = report(tmp_path, FIELD_CASES / "urma-timeout-tcp-fallback", "--utc", "--log-timezone", "+08:00")

    assert {row["End"][:6] for row in page.table("report-top")} == {"03:02:"}
    assert "03:02:48-03:02:50" in page.text


def test_an_empty_time_range_gives_a_page_and_says_what_the_logs_cover(tmp_path):
    done = kvwatch("report", CASE, "--since", "2030-01-01T00:00:00", "-o", tmp_path / "new" / "dir" / "r.html")

    assert "the logs cover 2026-03-11T14:21" in done.stderr
    assert "No requests" in Page((tmp_path / "new/dir/r.html").read_bytes()).text


def test_input_without_datasystem_logs_leaves_no_report(tmp_path):
    (tmp_path / "notes.txt").write_text("nothing here\n")

    kvwatch("report", tmp_path, cwd=tmp_path, status=1)

    assert os.listdir(tmp_path) == ["notes.txt"]


@pytest.mark.parametrize("output", ["a.log", ".", "a.log/report.html"])
def test_a_log_or_a_directory_is_refused_as_the_output(tmp_path, output):
    (tmp_path / "a.log").write_text(access_line("a", 100))

    done = kvwatch("report", tmp_path, "-o", output, cwd=tmp_path, status=2)

    assert done.stderr.startswith("kvwatch: --output:")
    assert (tmp_path / "a.log").read_text() == access_line("a", 100)


def test_a_report_can_go_from_standard_input_to_standard_output():
    assert Page(kvwatch("report", "-o", "-", input=access_line("piped", 100)).stdout).top() == ["piped"]


def open_with(tmp_path, programs):
    """Runs `--open` where only these shell scripts are installed."""
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!{shutil.which('sh')}\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"PATH": str(tmp_path), "BROWSER": ""}
    return kvwatch("report", CASE, "-o", "my report.html", "--open", cwd=tmp_path, env=environment)


def test_open_gives_windows_a_windows_path_under_wsl(tmp_path):
    open_with(tmp_path, {"wslpath": "echo D:/my report.html", "cmd.exe": 'printf "%s," "$@" > opened'})

    assert (tmp_path / "opened").read_text() == "/c,start,,D:/my report.html,"


def test_open_tries_the_next_program_when_one_fails(tmp_path):
    open_with(tmp_path, {"wslview": "exit 1", "xdg-open": 'printf "%s" "$1" > opened'})

    assert (tmp_path / "opened").read_text() == str(tmp_path / "my report.html")


def test_open_without_a_browser_names_the_file(tmp_path):
    assert str(tmp_path / "my report.html") in open_with(tmp_path, {}).stderr


def test_every_call_of_the_field_cases_is_listed_with_its_latency(tmp_path):
    calls = [call for case in FIELD_CASES.glob("*/case.json") for call in json.loads(case.read_text())["traces"]]

    page = report(tmp_path, FIELD_CASES, "--top-n", 500)

    listed = {(row["Trace id"], row["Total ms"]) for row in page.table("report-top")}
    assert len(calls) > 20
    assert {(call["trace_id"], f"{call['total_us'] / 1000:.3f}") for call in calls if "total_us" in call} <= listed


def test_a_listed_request_without_room_for_its_lines_points_to_show_in_any_order_of_reading(tmp_path):
    slowest_first = [access_line(f"t{number}", 900_000 - number) for number in range(600)]

    for lines in (slowest_first, slowest_first[::-1]):
        (tmp_path / "log").write_text("".join(lines))
        html = report(tmp_path, tmp_path / "log", "--top-n", 600).html
        packed = [zlib.decompress(base64.b64decode(each)).decode() for each in re.findall(r'id="packed">([^<]+)', html)]

        assert "".join([html, *packed]).count("Give the trace id to kvwatch show") >= 100
        assert "The recorder did not keep" not in "".join([html, *packed])
