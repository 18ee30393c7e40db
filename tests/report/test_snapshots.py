import os
import re
import threading

import msgspec
import pytest

from kvwatch.base.text import Text
from kvwatch.incidents.incident import incident_from_json
from kvwatch.report import assets
from kvwatch.report.content import Content, Note
from kvwatch.report.lookup_pages import trace_page
from kvwatch.report.page_files import SnapshotDirectory
from kvwatch.report.snapshots import ServiceState
from support.engine import requests_in, requests_under
from support.pages import SLOW, CountedSnapshots, Page, access_line, request
from support.processes import json_lines
from support.samples import FIELD_CASES, RECORDINGS

NOW_S = 1_778_378_400  # 2026-05-10 02:00:00 UTC


def snapshots_in(directory, top_n=3, keep_s=86_400, keep_bytes=10**9):
    return CountedSnapshots(
        SnapshotDirectory(directory, keep_s, keep_bytes), ServiceState(Content([], SLOW)), top_n, "en"
    )


def interval(snapshots, at_s, requests=(), waiting=0, **content):
    for each in requests:
        snapshots.observe(each)
    snapshots.take(NOW_S + at_s, ServiceState(Content([], SLOW, **content), None, waiting))
    return Page(snapshots.write().read_bytes())


def served(snapshots, lang="en"):
    return Page(snapshots.page(lang))


def page_of_trace(trace_id, requests, lang="en", **content):
    return Page(trace_page(trace_id, requests, Content([], SLOW, **content), lang))


@pytest.fixture(scope="module")
def found():
    return incident_from_json(json_lines("incidents", FIELD_CASES / "urma-timeout-tcp-fallback")[0])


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
    assert "Waiting for the first snapshot" in served(snapshots).text

    page = interval(snapshots, 0, notes=[Note(Text("No logs under /x.", "/x 下没有日志。"))])

    assert "A quiet interval" in page.text
    assert "No logs under /x." in page.text
    assert "/x 下没有日志。" in served(snapshots, "zh").text


def test_incidents_of_the_last_hour_of_log_time_are_told_and_marked_and_open_ones_come_first(tmp_path, found):
    def incident(culprit, at_s, is_open=False):
        times = {"start_us": (NOW_S + at_s) * 10**6, "end_us": (NOW_S + at_s + 5) * 10**6}
        return msgspec.structs.replace(found, key=culprit, culprit=culprit, suspects=[culprit], open=is_open, **times)

    incidents = [incident("long-ago", -4000), incident("earlier", -600), incident("current", 0, is_open=True)]
    page = interval(snapshots_in(tmp_path), 10**6, [request(9000)], incidents=incidents)

    assert "long-ago" not in page.text
    assert page.text.index("ongoing 02:00:00") < page.text.index("earlier") < page.text.index("Summary")
    assert [start_ms // 1000 - NOW_S for start_ms, *_ in page.charts["incidents"]] == [0, -600]


def test_a_row_says_when_the_incident_of_its_time_names_someone_else(tmp_path, found):
    times = {"start_us": NOW_S * 10**6, "end_us": (NOW_S + 5) * 10**6}
    incident = msgspec.structs.replace(found, culprit="kvw-b", suspects=["kvw-b"], **times)
    blamed = [(9000, 1, "kvw-a"), (8000, 1, "kvw-b"), (7000, 6, "kvw-a")]
    requests = [request(total_us, at_s, culprit=node, suspects=[node]) for total_us, at_s, node in blamed]

    rows = interval(snapshots_in(tmp_path), 0, requests, incidents=[incident]).table("interval-top")

    assert [row["Waited on"] for row in rows] == ["kvw-a but the incident names kvw-b", "kvw-b", "kvw-a"]


def test_a_stray_request_from_the_future_does_not_hide_the_hour_s_incidents(tmp_path, found):
    incident = msgspec.structs.replace(found, start_us=NOW_S * 10**6, end_us=(NOW_S + 5) * 10**6, open=False)
    requests = [request(100, 73 * 365 * 86_400), *[request(100, at) for at in range(10)]]

    page = interval(snapshots_in(tmp_path), 0, requests, incidents=[incident])

    assert len(page.charts["incidents"]) == 1
    assert page.tiles[0] == "Requests at the SDK 11 over 9 s"


def test_no_tile_misleads_when_the_failures_of_a_backlog_are_counted_last(tmp_path):
    snapshots = snapshots_in(tmp_path)

    first = interval(snapshots, 0, [request(100, at / 10) for at in range(960)], waiting=40)
    second = interval(snapshots, 60, [request(100, at * 2, status=1002 * (at > 2)) for at in range(40)])

    assert first.tiles[2] == "Failed 0 so far will be 0% to 4.0%"
    assert "P99 is not known yet" in first.tiles[3]
    assert second.tiles[2] == "Failed 37 3.7%"
    assert second.keyed("interval-summary-table")["get"]["Errors"] == "37"


def test_failures_that_always_trail_by_the_same_number_leave_the_interval_s_tiles_alone(tmp_path):
    snapshots = snapshots_in(tmp_path)
    interval(snapshots, 0, [request(100, at / 10) for at in range(100)], waiting=10)

    page = interval(snapshots, 60, [request(100, 60 + at, status=1002 * (at < 10)) for at in range(100)], waiting=10)

    assert page.tiles[2] == "Failed 10 10.0%"


def test_of_slow_and_failed_requests_alone_no_percentile_or_rate_is_shown(tmp_path):
    state = ServiceState(Content([], SLOW))
    snapshots = CountedSnapshots(SnapshotDirectory(tmp_path, 100, 10**9), state, 3, "en", troubled_only=True)

    page = interval(snapshots, 0, [request(9000 + at, at, status=1002 * (at % 2)) for at in range(300)])

    assert [tile for tile in page.tiles if "P99" in tile or "%" in tile] == []
    assert page.tiles[0].startswith("Slow or failed, at the SDK 300")
    assert "P99" not in page.keyed("interval-summary-table")["get"]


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
    writer = threading.Thread(target=lambda: [interval(snapshots, at) for at in range(20)])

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
    assert served(snapshots).top("interval") == ["during"]

    (tmp_path / "blocked").unlink()
    assert interval(snapshots, 60).keyed("hour-summary-table")["get"]["Count"] == "1"


def test_a_busy_snapshot_is_small_and_has_a_waterfall_for_every_row(tmp_path):
    page = interval(snapshots_in(tmp_path, top_n=50), 0, requests_under(RECORDINGS / "stall"))

    assert len(page.html.encode()) < 500_000
    pieces, rows = page.packed.split("\0"), page.html.split('<tr class="request" data-trace="')[1:]
    assert len(pieces) < 100 <= len(rows)  # a request that both periods list is packed once
    for row in rows:
        trace_id, cell = row.partition('"')[0], row.partition('<td colspan="8"')[2]
        opened = pieces[int(cell.split('"')[1])] if cell.startswith(" data-packed") else cell
        assert opened.count('class="waterfall"') == 1 and f'<dd class="id">{trace_id}<button' in opened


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

    html = served(snapshots).html
    assert 'href="trace/a%2Fb%3Fc?lang=en"' in html
    assert set(re.findall('href="trace/([^?]*)', html + served(snapshots).packed)) == {"a%2Fb%3Fc"}
    assert [dot.trace_id for dot in on_disk.dots("interval-sdk-get") if "k" in dot.flags] == ["a/b?c"]
    assert 'href="trace/' not in on_disk.html


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_trace_page_has_every_line(lang):
    slowest = max(requests_under(FIELD_CASES / "get-rpc-timeout-retry"), key=lambda each: each.total_us)

    page = page_of_trace(slowest.trace_id, [slowest], lang)

    assert "81.749 ms" in page.text
    assert [event.text for event in slowest.events if " ".join(event.text.split()) not in page.text] == []


def test_the_trace_page_puts_lines_from_different_clocks_in_their_true_order():
    line = "2026-05-10T02:00:24.995000 | I | worker.cpp:1 | ahead | 9:9 | t | lab | served\n"
    requests = requests_in([access_line("t", 9000) + line])

    text = page_of_trace("t", requests, offsets_us={"ahead": 25_000_000}).text

    assert text.index("+4.0002026-05-10T02:00:24.995000") < text.index("+9.0002026-05-10T02:00:00.000000")


def test_the_trace_page_is_bounded_however_many_requests_share_the_id():
    requests = storm("shared", 9000, 20_000) * 300

    page = page_of_trace("shared", requests)

    assert "300 kept requests with this id. The slowest 100 are shown." in page.text
    assert len(page.html) < 3_000_000


def test_an_unknown_id_is_shown_as_text():
    page = page_of_trace("<marquee>\x1b[31m", [])

    assert "No request with this id is kept" in page.text
    assert "<marquee>\ufffd[31m" in page.text
    assert "marquee" not in page.tags
