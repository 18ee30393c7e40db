"""The rows of a page in Chromium: which requests they show, and that the reader keeps their place."""

import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from kvwatch.report.content import Content, Period
from kvwatch.report.limits import HOUR_PAGE
from kvwatch.report.page import PageForm, render
from report import test_browser
from report.test_browser import listed
from support.engine import requests_in, texts_under
from support.pages import SLOW, access_line, rendered, request, stats_of
from support.processes import json_lines, kvwatch
from support.samples import RECORDINGS

browser, visit = test_browser.browser, test_browser.visit
STALL = RECORDINGS / "stall"
WORKER = "yuanrong-datasystem-worker-production-7d9f8c6b5d-x2k4p"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("stall") / "report.html"
    kvwatch("report", STALL, "--top-n", 5, "-o", path)
    return path


def live_page(interval, hour):
    """Of the requests with these numbers. A higher one is slower and earlier. Each has a line that needs scrolling."""

    def period(name, numbers):
        lines = [access_line(f"id-{n}", 9000 + n, f"2026-05-10T02:00:{59 - n}.000000", "k " * 3000) for n in numbers]
        return Period(name, stats_of(requests_in(lines), top_n=20), HOUR_PAGE)

    return render(Content([period("interval", interval), period("hour", hour)], SLOW), "en", PageForm.SERVED).decode()


@pytest.fixture
def serve(tmp_path):
    """Puts a page at a URL. It gives no news, so that a test can choose the moment of an update."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            super().do_GET() if self.headers["Sec-Fetch-Dest"] == "document" else self.send_error(304)

    def serve(html):
        (tmp_path / "index.html").write_text(html)
        return f"http://127.0.0.1:{server.server_port}/?page={hash(html)}"

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield serve
        server.shutdown()


def test_a_row_opened_as_an_update_arrives_shows_its_own_lines(visit, serve):
    tab = visit(serve(live_page([1], [1])), drawn=False)

    tab.evaluate(
        "html => (document.querySelector('#interval-top tr.request').click(), swapIn(html))", live_page([2], [1, 2])
    )

    expect(tab.locator("tr.open + tr .lines")).to_be_visible()
    assert re.findall(r"id-\d", tab.locator("tr.open + tr .lines").inner_text()) == ["id-1"]


def test_an_update_keeps_the_place_in_the_lines_and_the_focus_and_headings_sort_by_keyboard(visit, serve):
    tab = visit(serve(live_page([1], [1, 2])), drawn=False)
    tab.locator('#hour-top [data-trace="id-1"]').click()
    lines = tab.locator("tr.open + tr .lines")
    lines.evaluate("lines => (lines.scrollIntoView(), lines.scrollTop = 90)")
    top = lines.bounding_box()["y"]

    for last, selector in enumerate(["tr.open + tr .lines", "tr.open .copy", "#hour-top [data-by=end] button"], 4):
        tab.locator(selector).evaluate("each => each.focus({preventScroll: true})")
        tab.evaluate("swapIn", live_page([last], range(1, last + 1)))
        assert tab.locator(selector).evaluate("each => each === document.activeElement")
        assert (lines.evaluate("lines => lines.scrollTop"), lines.bounding_box()["y"]) == (
            90,
            pytest.approx(top, abs=2),
        )

    tab.keyboard.press("Enter")
    tab.keyboard.press("Space")
    assert listed(tab, 2, "hour-top") == [f"id-{n}" for n in range(1, 7)]


def test_a_copied_url_finds_its_request_after_the_interval_has_passed(visit, serve):
    tab = visit(serve(live_page([1], [1])), drawn=False)
    tab.locator("#interval-top tr.request").click()
    fragment = "#" + tab.url.partition("#")[2]

    for interval, hour in ([2], [1, 2]), ([], [1]), ([2], range(1, 30)):
        tab.goto(serve(live_page(interval, hour)) + fragment)
        assert tab.locator("tr.open").evaluate_all("rows => rows.map(row => row.dataset.trace)") == ["id-1"]
        expect(tab.locator("tr.open")).to_be_in_viewport()

    tab.goto(serve(live_page([2], [2])) + fragment)
    expect(tab.locator("#notice a")).to_have_attribute("href", "trace/id-1?lang=en")


def test_an_incident_selects_the_requests_that_it_counts(visit, report):
    tab, incidents = visit(report), json_lines("incidents", STALL)

    for incident in incidents:
        tab.locator(f'a[href="#incident={incident["key"]}"]').first.click()
        count = tab.locator("#selection [role=status]").inner_text()
        assert count == f"{incident['slow_requests']:,} requests: all that match."
    assert any(incident["over_us"] for incident in incidents)


def test_back_returns_from_a_verdict_s_trace_and_a_clicked_dot_s_id_is_in_sight(visit, report):
    tab = visit(report, viewport={"width": 1280, "height": 500})
    link = tab.locator("#incidents [data-open]").first
    link.evaluate("link => link.closest('details')?.setAttribute('open', '')")
    link.click()
    expect(tab.locator("tr.open")).to_be_in_viewport()
    tab.go_back()
    assert tab.url == report.as_uri()
    expect(link).to_be_in_viewport()

    tab.locator(".latency").first.scroll_into_view_if_needed()
    tab.locator(".latency .scatterlayer .point").first.click(force=True)
    picked = tab.locator("#notice a")
    expect(picked).to_be_in_viewport()
    picked.click()
    expect(tab.locator(f'tr.open[data-trace="{picked.inner_text()}"]')).to_be_in_viewport()


def test_rows_outside_the_top_show_their_status_and_tags_are_found_by_them_and_are_all_sorted(visit, tmp_path):
    odd = {
        "missed": {"status": 3, "outcome": "miss"},
        "failed": {"status": 1001},
        "tagged": {"tags": {"rpc_retry": 2}},
        "queued": {"phases": {"meta_queue": 100}},
        "remote": {"peers": [WORKER]},
        "called": {"client": "Inference-7"},
    }
    requests = [request(1000 + at, at) for at in range(80)] + [request(100, 90, f"x-{id}", **odd[id]) for id in odd]
    requests[80].outcome = "miss"
    (tmp_path / "r.html").write_bytes(rendered(stats_of(requests, top_n=1), pods={"10.1.2.3:31501": WORKER}))
    tab = visit(tmp_path / "r.html", drawn=False)

    for text, found, shown in [
        ("not_found", "missed", "miss · K_NOT_FOUND"),
        ("1001", "failed", "✕ 1001 K_RPC_DEADLINE_EXCEEDED"),
        ("RPC_retry", "tagged", "K_OK rpc_retry ×2"),
        ("meta_queue", "queued", "K_OK"),
        ("10.1.2.3", "remote", "K_OK"),
        ("iNFERENCE-7", "called", "K_OK"),
    ]:
        tab.locator("#report-search").fill(text)
        assert (listed(tab, 2), listed(tab, 8)) == ([f"x-{found}"], [shown])

    tab.locator("#report-search").fill("kvw-a")
    for _ in "down", "up":
        tab.locator("#report-top [data-by=total]").click()
    assert listed(tab, 5)[:7] == ["0.100"] * 6 + ["1.000"]
    expect(tab.locator("#report-top .tag")).to_have_attribute("title", re.compile("was retried"))


def test_long_pod_names_leave_the_waterfall_its_room(visit, tmp_path):
    requests = requests_in(text.replace("ds-worker-", WORKER) for text in texts_under(STALL))
    (tmp_path / "r.html").write_bytes(rendered(stats_of(requests, top_n=1)))
    tab = visit(tmp_path / "r.html", drawn=False)
    tab.locator("#report-top tr.request button").first.click()

    for width in 390, 800, 1280:
        tab.set_viewport_size({"width": width, "height": 900})
        bars = tab.locator("tr.open + tr .waterfall th:nth-child(3)").bounding_box()
        assert bars["width"] >= max(220, width / 4) and bars["x"] + bars["width"] <= width
    assert WORKER in tab.locator("tr.open + tr .waterfall [title]").first.get_attribute("title")
