import os
import threading

import msgspec
import pytest

from kvwatch.base.text import Text
from kvwatch.incidents.incident import incident_from_json
from kvwatch.report import assets, trace_page
from kvwatch.report.snapshots import Snapshots
from support.engine import requests_in, requests_under
from support.pages import SLOW_US, Page, access_line, request
from support.processes import json_lines
from support.samples import FIELD_CASES, RECORDINGS

NOW_S = 1_778_378_400  # 2026-05-10 02:00:00 UTC


def snapshots_in(directory, top_n=3, keep_s=86_400, keep_bytes=10**9):
    return Snapshots(directory, top_n, "en", keep_s, keep_bytes, SLOW_US)


def interval(snapshots, at_s, requests=(), **more):
    for each in requests:
        snapshots.observe(each)
    return Page(snapshots.take(NOW_S + at_s, **more).write().read_bytes())


def names(directory):
    return sorted(path.name for path in directory.glob("snapshot-*"))


def storm(trace_id, total_us, lines):
    head = f"| W | worker.cpp:1 | kvw-a | 9:9 | {trace_id} | lab | "
    retries = [f"2026-05-10T01:59:59.{at:06} {head}retry number {at} of a long storm\n" for at in range(lines)]
    return requests_in(["".join(retries) + access_line(trace_id, total_us)])


def test_a_snapshot_has_the_summary_phases_and_top_of_its_interval_and_of_the_last_hour(tmp_path):
    snapshots = snapshots_in(tmp_path)
    interval(snapshots, 0, [request(9000, 0, "old"), request(100, 1, "quick")])

    page = interval(snapshots, 60, [request(7000, 50, "new"), request(200, 51, "newer")])

    assert (page.top("interval"), page.top("hour")) == (["new", "newer"], ["old", "new", "newer"])
    for period, count in (("interval", 2), ("hour", 4)):
        assert page.keyed(f"{period}-summary-table")["get"]["Count"].number == count
        assert page.keyed(f"{period}-sdk-get-phases")["entry_process°"]["Seen in"].number == count


def test_a_request_stays_for_an_hour_and_then_gives_way_to_quicker_ones(tmp_path):
    snapshots = snapshots_in(tmp_path, top_n=1)
    interval(snapshots, 0, [request(9000, 0, "slowest")])
    interval(snapshots, 1800, [request(7000, 1800, "second")])

    assert interval(snapshots, 3600).top("hour") == ["slowest"]
    assert interval(snapshots, 3900).top("hour") == ["second"]
    assert interval(snapshots, 9000).top("hour") == []


def test_a_quiet_interval_says_so_with_the_daemon_s_notes(tmp_path):
    snapshots = snapshots_in(tmp_path)
    assert "Waiting for the first snapshot" in Page(snapshots.page()).text

    page = interval(snapshots, 0, notes=[Text("No logs under /x.", "/x 下没有日志。")])

    assert "A quiet interval" in page.text
    assert "No logs under /x." in page.text
    assert "/x 下没有日志。" in Page(snapshots.page("zh")).text


def test_incidents_of_the_last_hour_of_log_time_are_told_and_marked_and_open_ones_come_first(tmp_path):
    found = incident_from_json(json_lines("incidents", FIELD_CASES / "urma-timeout-tcp-fallback")[0])

    def incident(culprit, at_s, is_open=False):
        times = {"start_us": (NOW_S + at_s) * 10**6, "end_us": (NOW_S + at_s + 5) * 10**6}
        return msgspec.structs.replace(found, culprit=culprit, suspects=[culprit], open=is_open, **times)

    incidents = [incident("long-ago", -4000), incident("earlier", -600), incident("current", 0, is_open=True)]
    page = interval(snapshots_in(tmp_path), 10**6, [request(9000)], incidents=incidents)

    assert "long-ago" not in page.text
    assert page.text.index("ongoing 02:00:00") < page.text.index("earlier") < page.text.index("Summary")
    assert [start_ms // 1000 - NOW_S for start_ms, _, _ in page.charts["incidents"]] == [0, -600]


def test_latest_is_the_newest_and_the_files_are_private_and_share_one_script(tmp_path):
    snapshots = snapshots_in(tmp_path / "new")
    interval(snapshots, 0, [request(100)])
    newest = interval(snapshots, 60, [request(200)])

    files = {path.name: path for path in (tmp_path / "new").iterdir()}
    expected = ["snapshot-20260510T020000Z.html", "snapshot-20260510T020100Z.html", "latest.html", assets.script_name()]
    assert sorted(files) == sorted(expected)
    assert files["latest.html"].read_text() == newest.html
    assert {path.stat().st_mode & 0o777 for path in files.values()} == {0o600}


def test_a_reader_never_sees_half_a_page(tmp_path):
    snapshots = snapshots_in(tmp_path)
    interval(snapshots, 0)
    writer = threading.Thread(target=lambda: [snapshots.take(NOW_S + at).write() for at in range(20)])

    writer.start()
    endings = set()
    while writer.is_alive():
        endings.add((tmp_path / "latest.html").read_bytes()[-7:])

    assert endings == {b"</html>"}


def test_old_snapshots_are_pruned_by_age_and_other_files_are_left(tmp_path):
    for name in ("snapshot-mine.html", "notes.txt", ".kvwatch-1.tmp"):
        (tmp_path / name).write_text("x")
    for at_s in (0, 60, 120):
        interval(snapshots_in(tmp_path, keep_s=100), at_s)

    assert names(tmp_path) == ["snapshot-20260510T020100Z.html", "snapshot-20260510T020200Z.html", "snapshot-mine.html"]
    assert (tmp_path / "notes.txt").exists()
    assert not (tmp_path / ".kvwatch-1.tmp").exists()


def test_old_snapshots_are_pruned_by_bytes(tmp_path):
    snapshots = snapshots_in(tmp_path, keep_bytes=200_000)
    for minute in range(8):
        interval(snapshots, 60 * minute)

    sizes = [path.stat().st_size for path in tmp_path.glob("*.html")]
    assert 200_000 - max(sizes) < sum(sizes) <= 200_000
    assert names(tmp_path) == [f"snapshot-20260510T020{minute}00Z.html" for minute in range(9 - len(sizes), 8)]


def test_another_version_s_script_stays_as_long_as_its_snapshots(tmp_path):
    old_script, old_page = tmp_path / "kvwatch-00000000.js", tmp_path / "snapshot-20260510T020000Z.html"
    for path in (old_script, old_page):
        path.write_text("x")
        os.utime(path, (1, 1))
    snapshots = snapshots_in(tmp_path, keep_s=150)

    interval(snapshots, 60)
    interval(snapshots, 120)
    assert old_script.exists()
    interval(snapshots, 180)
    assert not old_script.exists()


def test_when_a_write_fails_the_page_is_still_served_and_the_hour_loses_nothing(tmp_path):
    (tmp_path / "blocked").write_text("a file where the directory should be")
    snapshots = snapshots_in(tmp_path / "blocked")

    with pytest.raises(FileExistsError):
        interval(snapshots, 0, [request(9000, 0, "during")])
    assert Page(snapshots.page()).top("interval") == ["during"]

    (tmp_path / "blocked").unlink()
    assert interval(snapshots, 60).keyed("hour-summary-table")["get"]["Count"] == "1"


def test_a_busy_snapshot_is_small_and_has_a_waterfall_for_every_row(tmp_path):
    page = interval(snapshots_in(tmp_path, top_n=50), 0, requests_under(RECORDINGS / "stall"))

    assert len(page.html.encode()) < 500_000
    pieces, rows = page.packed.split("\0"), page.html.split('<tr class="request" data-trace="')[1:]
    assert len(pieces) < 100 <= len(rows)  # a request that both periods list is packed once
    for row in rows:
        trace_id, cell = row.partition('"')[0], row.partition('<td colspan="9"')[2]
        opened = pieces[int(cell.split('"')[1])] if cell.startswith(" data-packed") else cell
        assert opened.count('class="waterfall"') == 1 and f'<dd class="id">{trace_id}</dd>' in opened


def test_a_retry_storm_keeps_its_first_and_last_lines(tmp_path):
    page = interval(snapshots_in(tmp_path), 0, storm("storm", 900_000, 5000))

    assert "retry number 0 of" in page.text
    assert "retry number 4999 of" in page.text
    assert "of 5,001 lines are shown" in page.text
    assert len(page.html) < 150_000


def test_the_served_page_links_only_to_traces_that_the_recorder_has(tmp_path):
    kept, left_out = requests_in([access_line("a/b?c", 9000) + access_line("left-out", 8000)])
    left_out.events[0].text = ""
    snapshots = snapshots_in(tmp_path)

    on_disk = interval(snapshots, 0, [kept, left_out, request(100, trace_id="healthy")])

    served = snapshots.page()
    assert 'href="trace/a%2Fb%3Fc?lang=en"' in served
    assert served.count('href="trace/') == 1
    assert 'href="trace/' not in on_disk.html


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_trace_page_has_every_line_and_needs_no_script(lang):
    slowest = max(requests_under(FIELD_CASES / "get-rpc-timeout-retry"), key=lambda each: each.total_us)

    page = Page(trace_page.render(slowest.trace_id, [slowest], lang))

    assert "81.749 ms" in page.text
    assert [event.text for event in slowest.events if " ".join(event.text.split()) not in page.text] == []
    assert "<script" not in page.html


def test_the_trace_page_puts_lines_from_different_clocks_in_their_true_order():
    line = "2026-05-10T02:00:24.995000 | I | worker.cpp:1 | ahead | 9:9 | t | lab | served\n"
    requests = requests_in([access_line("t", 9000) + line])

    text = Page(trace_page.render("t", requests, "en", {"ahead": 25_000_000})).text

    assert text.index("+4.0002026-05-10T02:00:24.995000") < text.index("+9.0002026-05-10T02:00:00.000000")


def test_the_trace_page_is_bounded_however_many_requests_share_the_id():
    requests = storm("shared", 9000, 20_000) * 300

    page = Page(trace_page.render("shared", requests, "en"))

    assert "300 kept requests with this id. The slowest 100 are shown." in page.text
    assert len(page.html) < 3_000_000


def test_an_unknown_id_is_shown_as_text():
    page = Page(trace_page.render("<marquee>\x1b[31m", [], "en"))

    assert "No request with this id is kept" in page.text
    assert "<marquee>\ufffd[31m" in page.text
    assert "marquee" not in page.tags
