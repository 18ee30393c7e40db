"""The pages in a real Chromium that has no network."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from kvwatch.report.page import PageForm
from kvwatch.report.snapshots import Snapshots
from support.engine import requests_in
from support.pages import SLOW_US, access_line, rendered, request, stats_of
from support.processes import kvwatch
from support.samples import RECORDINGS

MARKUP = "<img/src=x/onerror=alert(1)></script><a>&lt;\"'"
BAR_COUNT = "chart => new Set(chart.data.flatMap(trace => trace.x)).size"
RANGE = "chart => chart.layout.xaxis.range.map(text => Date.parse(text.replace(' ', 'T') + 'Z'))"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-software-rasterizer"]
        )


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards, any console message, dialog or reach for the network fails the test."""
    trouble, contexts = [], []

    def visit(path, drawn=True, **options):
        # A zone with an odd offset: the logs' times must not move with the reader's.
        contexts.append(browser.new_context(offline=True, timezone_id="Asia/Kathmandu", **options))
        tab = contexts[-1].new_page()
        tab.set_default_timeout(90_000)
        tab.on("pageerror", trouble.append)
        tab.on("dialog", trouble.append)
        tab.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or trouble.append(sent.url))
        if drawn:
            tab.on("console", lambda message: trouble.append(message.text))
        tab.goto(path.as_uri())
        if drawn:
            tab.wait_for_selector("body.charts-drawn")
        return tab

    yield visit
    for context in contexts:
        context.close()
    assert trouble == []


def drag(tab, chart, from_share, to_share):
    chart.scroll_into_view_if_needed()
    box = chart.locator(".nsewdrag").bounding_box()
    middle = box["y"] + box["height"] / 2
    tab.mouse.move(box["x"] + from_share * box["width"], middle)
    tab.mouse.down()
    tab.mouse.move(box["x"] + to_share * box["width"], middle, steps=3)
    tab.mouse.up()


@pytest.mark.parametrize(("lang", "title"), [("en", "Latency report"), ("zh", "时延报告")])
def test_a_report_draws_zooms_and_opens_its_rows(visit, tmp_path, lang, title):
    options = "--slow", "30ms", "--since", "05:58:05", "--until", "05:58:25", "--top-n", 5
    kvwatch("report", RECORDINGS / "stall", *options, "--lang", lang, "-o", tmp_path / "r.html")

    tab = visit(tmp_path / "r.html")

    expect(tab.locator("h1")).to_have_text(title)
    expect(tab.locator("#incidents .culprit")).to_have_text(["ds-worker-2"])
    expect(tab.locator(".chart:not(.js-plotly-plot)")).to_have_count(0)
    card = tab.locator('[data-op="report-sdk-get"]')
    latency, heat, stack = (card.locator(name) for name in (".latency", ".heat", ".stack"))
    assert latency.locator(".scatterlayer .point").count() > 400
    assert heat.locator(".hm image").count() == 1
    expect(latency.locator(".xtick").first).to_contain_text("05:58:0")
    marked = latency.evaluate("chart => chart.layout.shapes.filter(s => s.name === 'incident').map(s => s.x0)")
    assert [start[11:18] for start in marked[:1]] == ["05:58:1"]

    whole, bars = latency.evaluate(RANGE), stack.evaluate(BAR_COUNT)
    drag(tab, latency, 0.5, 0.55)
    expect(card).to_contain_class("zoomed")
    zoomed = latency.evaluate(RANGE)
    assert zoomed[1] - zoomed[0] < (whole[1] - whole[0]) / 10
    assert heat.evaluate(RANGE) == zoomed
    assert 0 < stack.evaluate(BAR_COUNT) < bars
    latency.locator(".nsewdrag").dblclick(force=True, position={"x": 5, "y": 5})
    expect(card).not_to_contain_class("zoomed")
    assert stack.evaluate(BAR_COUNT) == bars

    card.locator("button[value=cumulative]").click()
    peaks = latency.evaluate("chart => chart.data[2].y")
    assert peaks == sorted(peaks)

    row, detail = tab.locator("tr.request").first, tab.locator("tr.detail").first
    expect(detail).to_be_hidden()
    row.click()
    expect(detail.locator(".waterfall")).to_be_visible()
    expect(detail.locator(".lines")).to_contain_text(f"| {row.get_attribute('data-trace')} |")

    tab.locator("#report-node-table th").nth(2).click()
    counts = [int(text) for text in tab.locator("#report-node-table td:nth-child(3)").all_inner_texts()]
    assert counts == sorted(counts, reverse=True)


def test_a_few_unclaimed_worker_requests_are_folded_away_and_drawn_when_unfolded(visit, tmp_path):
    requests = [request(1000, at) for at in range(20)] + [request(0, 3, side="worker", phases={})]
    (tmp_path / "r.html").write_bytes(rendered(stats_of(requests, top_n=0), form=PageForm.ALONE))
    tab = visit(tmp_path / "r.html")
    expect(tab.locator(".js-plotly-plot")).to_have_count(3)

    tab.get_by_text("Get at the worker").click()

    expect(tab.locator(".js-plotly-plot")).to_have_count(6)


@pytest.fixture
def snapshot(tmp_path):
    """Of one request, with markup in its id, its key and its pod."""
    snapshots = Snapshots(tmp_path / "snapshots", 5, "en", 3600, 10**8, SLOW_US)
    for each in requests_in([access_line(MARKUP, 9000, key=f"key{MARKUP}", pod=f"pod{MARKUP}")]):
        snapshots.observe(each)
    return snapshots.take(1_778_378_400).write()


def test_markup_from_the_logs_shows_as_text_in_rows_packed_rows_and_hover_labels(visit, snapshot):
    tab = visit(snapshot)

    for period in ("interval", "hour"):
        tab.locator(f"#{period}-top tr.request").click()
        expect(tab.locator(f"#{period}-top .fields")).to_contain_text(f"key{MARKUP}")
        expect(tab.locator(f"#{period}-top .lines")).to_contain_text(f"| pod{MARKUP} | 1:2 | {MARKUP} |")
    tab.locator(".stack .bars .point").first.hover(force=True)
    expect(tab.locator(".stack .hovertext")).to_contain_text(MARKUP)
    expect(tab.locator(".stack .hovertext")).to_contain_text("unobserved 9.000")
    tab.locator(".stack .bars .point").first.click(force=True)
    expect(tab.locator(".picked").first).to_contain_text(MARKUP)
    expect(tab.locator("img")).to_have_count(0)


def test_a_snapshot_copied_alone_still_shows_its_tables_and_opens_its_rows(visit, snapshot, tmp_path):
    tab = visit(shutil.copy(snapshot, tmp_path / "alone.html"), drawn=False)

    expect(tab.locator("#interval-summary-table")).to_contain_text("9.000")
    expect(tab.locator("[data-op]").first).to_contain_text("The charts need kvwatch-")
    tab.locator("#hour-top tr.request").click()
    expect(tab.locator("#hour-top .waterfall")).to_be_visible()


def test_without_scripts_the_tables_show_and_the_slowest_row_stands_open(visit, snapshot):
    tab = visit(snapshot, drawn=False, java_script_enabled=False)

    expect(tab.locator("#interval-summary-table")).to_be_visible()
    expect(tab.locator("#interval-top .waterfall")).to_be_visible()
