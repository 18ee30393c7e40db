"""The pages in a real Chromium that has no network."""

import os
import re
import shutil
from collections import Counter
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect, sync_playwright

from kvwatch.report.content import Content
from kvwatch.report.page import PageForm
from kvwatch.report.page_files import SnapshotDirectory
from kvwatch.report.snapshots import ServiceState
from support.engine import requests_in
from support.pages import SLOW, CountedSnapshots, access_line, rendered, request, stats_of
from support.processes import Daemon, json_lines, kvwatch
from support.samples import RECORDINGS, read

STALL = RECORDINGS / "stall", "--slow", "30ms", "--since", "05:58:05", "--until", "05:58:25"
# The elements that are wider than their box, or than the window.
CUT_OFF = """() => [...document.querySelectorAll("html, .card, .scroll, .tiles > div, .chart, .bar > div, nav")]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.outerHTML.slice(0, 120))"""
MARKUP = "<img/src=x/onerror=alert(1)></script><a>&lt;\"'"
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
    """Opens a file or a URL. Afterwards, any console message, dialog or request to elsewhere fails the test."""
    trouble, contexts = [], []

    def visit(place, drawn=True, **options):
        url = place if isinstance(place, str) else place.as_uri()
        allowed = ("data:", "blob:", "file:" if url.startswith("file:") else "/".join(url.split("/")[:3]))
        # A zone with an odd offset: the logs' times must not move with the reader's.
        contexts.append(browser.new_context(offline=url.startswith("file:"), timezone_id="Asia/Kathmandu", **options))
        contexts[-1].grant_permissions(["clipboard-read", "clipboard-write"])
        tab = contexts[-1].new_page()
        tab.set_default_timeout(90_000)
        tab.on("pageerror", trouble.append)
        tab.on("dialog", trouble.append)
        tab.on("request", lambda sent: sent.url.startswith(allowed) or trouble.append(sent.url))
        if drawn:
            tab.on("console", lambda message: trouble.append(message.text))
        tab.goto(url)
        if drawn:
            tab.wait_for_selector("body.charts-drawn")
        return tab

    visit.trouble = trouble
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


def listed(tab, column, table="report-top"):
    return tab.locator(f"#{table} > tbody > tr.request > td:nth-child({column})").all_inner_texts()


def assert_nothing_is_cut_off(tab):
    for width, media in (1280, "screen"), (800, "screen"), (733, "print"):  # portrait A4, less its margins
        tab.set_viewport_size({"width": width, "height": 900})
        tab.emulate_media(media=media)
        with suppress(PlaywrightError):  # the charts take a moment to follow; the assertion tells what is left
            tab.wait_for_function(f"!({CUT_OFF})().length", timeout=20_000)
        assert tab.evaluate(CUT_OFF) == []


@pytest.fixture(scope="module")
def stall(tmp_path_factory):
    """A report in each language, and its requests as `kvwatch traces` gives them."""
    directory = tmp_path_factory.mktemp("stall")
    for lang in "en", "zh":
        kvwatch("report", *STALL, "--top-n", 5, "--lang", lang, "-o", directory / f"{lang}.html")
    return directory, json_lines("traces", *STALL)


def test_a_drag_over_any_chart_narrows_the_list_and_the_breakdown_and_back_undoes_it(visit, stall):
    directory, requests = stall
    tab = visit(directory / "en.html")
    card = tab.locator('[data-op="report-sdk-get"]')
    latency, heat, stack = (card.locator(name) for name in (".latency", ".heat", ".stack"))
    assert latency.locator(".scatterlayer .point").count() > 400
    expect(latency.locator(".xtick").first).to_contain_text("05:58:0")
    marked = latency.evaluate("chart => chart.layout.shapes.filter(s => s.name === 'incident').map(s => s.x0)")
    assert [start[11:18] for start in marked[:1]] == ["05:58:1"]
    whole, top = latency.evaluate(RANGE), listed(tab, 2)

    for chart in latency, heat, stack, tab.locator(".gauge").first:
        drag(tab, chart, 0.3, 0.6)
        expect(card).to_contain_class("zoomed")
        first, last = parse_qs(urlsplit(tab.url).fragment)["time"][0].split("~")
        inside = [each for each in requests if first <= each["end"] <= last + "000"]
        expect(tab.locator("#selection")).to_contain_text(f"{len(inside):,} requests: all that match.")
        slowest = sorted(inside, key=lambda each: -each["total_us"])[:50]
        assert listed(tab, 5) == [f"{each['total_us'] / 1000:.3f}" for each in slowest]
        (phase, took_us), *_ = sum((Counter(each["phases"]) for each in inside), Counter()).most_common()
        share = took_us / sum(each["total_us"] for each in inside)
        expect(tab.locator(".card[data-breakdown] tr").first).to_contain_text(re.compile(f"{phase}°?{share:.1%}"))
        assert heat.evaluate(RANGE) == latency.evaluate(RANGE) != whole
        tab.go_back()
        expect(card).not_to_contain_class("zoomed")
        assert (listed(tab, 2), latency.evaluate(RANGE)) == (top, whole)

    card.locator("button[value=cumulative]").click()
    peaks = latency.evaluate("chart => chart.data[2].y")
    assert peaks == sorted(peaks)


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_clicks_select_and_rows_open_sort_search_and_copy(visit, stall, lang):
    directory, requests = stall
    tab = visit(directory / f"{lang}.html", color_scheme="dark" if lang == "zh" else "light")
    count = tab.locator("#selection [role=status]")

    def assert_selects(test):
        expect(count).to_have_text(re.compile(f"^{sum(map(test, requests)):,} "))

    tab.locator("#report-node-table").get_by_text("ds-worker-0").first.click()
    assert_selects(lambda each: each["node"] == "ds-worker-0")
    tab.locator("#report-summary-table").get_by_text("set", exact=True).click()
    assert_selects(lambda each: (each["node"], each["op"]) == ("ds-worker-0", "set"))
    tab.locator("#selection .clear").click()
    tab.locator("#report-sdk-get-bands").get_by_text("entry_rpc").last.click()
    assert_selects(lambda each: max(each["phases"], key=each["phases"].get) == "entry_rpc")
    tab.locator("#selection .chip").click()

    tab.locator("#incidents li.named > a").click()
    assert len(listed(tab, 2)) > 20 and all("05:58:1" <= end < "05:58:23" for end in listed(tab, 3))
    assert all("ds-worker-2" in text or text == "\N{EN DASH}" for text in listed(tab, 7))
    tab.locator("#report-top th[data-by=end]").click()
    assert listed(tab, 3) == sorted(listed(tab, 3))
    examples = tab.locator("#incidents [data-open]")
    tab.locator("#incidents details").first.evaluate("details => details.open = true")
    for link in examples.all():
        link.click()
        opened = tab.locator(f'tr.open[data-trace="{link.inner_text()}"] + tr')
        expect(opened.locator(".lines")).to_contain_text(f"| {link.inner_text()} |")
    assert examples.count() > 1

    before = listed(tab, 2), tab.locator("tr.open").count()
    tab.reload()
    assert (listed(tab, 2), tab.locator("tr.open").count()) == before
    with tab.expect_download() as saving:
        tab.locator("tr.open + tr [data-download]").first.click()
    assert saving.value.suggested_filename.endswith(".log")
    assert json_lines("traces", saving.value.path())[0]["trace_id"] == saving.value.suggested_filename[:-4]
    assert_nothing_is_cut_off(tab)
    tab.emulate_media(media="screen")

    tab.locator("#selection .clear").click()
    quick = min(requests, key=lambda each: each["total_us"])["trace_id"]
    tab.locator("header [data-search]").fill(f" {quick[:13].upper()} ")
    assert listed(tab, 2) == [quick]
    row = tab.locator("#report-top tr.request")
    row.locator(".copy").click()
    assert tab.evaluate("navigator.clipboard.readText()") == quick
    row.locator(".id").select_text()
    row.locator("button").first.click()
    expect(row).to_contain_class("open")
    background = tab.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (max(map(int, re.findall(r"\d+", background))) < 50) == (lang == "zh")


def test_the_search_finds_a_batch_call_by_a_key_that_only_the_worker_s_messages_name(visit, tmp_path):
    logs = RECORDINGS / "batches/node-1/worker"
    text = read(logs / "datasystem_worker.INFO.log.gz").decode()
    trace_id, key = re.findall(r"\| (\S{36}) \|  \|  \[ObjectKey (blk-\d-\d+-9)\] Get from remote", text)[-1]
    kvwatch("report", logs, "-o", tmp_path / "report.html")
    tab = visit(tmp_path / "report.html")

    tab.locator("header [data-search]").fill(key)
    expect(tab.locator(f'#report-top tr.request[data-trace="{trace_id}"]')).to_be_visible()
    expect(tab.locator("#report-top tr.request")).to_have_count(len(json_lines("traces", logs, "--key", key)))


def test_a_selection_among_many_nodes_says_that_it_is_a_sample_and_the_matrix_fits(visit, tmp_path):
    def call(at):
        node, peer = (f"datasystem-worker-{number}" for number in (at % 64, at // 64 % 64))
        blame = {"suspects": [peer], "culprit": peer} if peer.endswith("-17") else {}
        return request(9000 if blame else 1000 + at % 7, at / 100, node=node, peers=[peer], **blame)

    (tmp_path / "r.html").write_bytes(rendered(stats_of(map(call, range(8192)), top_n=3), form=PageForm.ALONE))
    tab = visit(tmp_path / "r.html")

    expect(tab.locator(".matrix td.used")).to_have_count(64 * 64)
    expect(tab.locator(".matrix td.strong")).to_have_count(64)
    tab.locator(".matrix tr").nth(6).locator("td").nth(17).click()
    expect(tab.locator("#selection")).to_contain_text("About 2 requests, estimated from a sample of 2.")
    expect(tab.locator("#report-slow-time")).to_contain_text("2 requests: all that match.")
    assert listed(tab, 7) == ["datasystem-worker-17"] * 2
    assert_nothing_is_cut_off(tab)


def test_a_daemon_s_page_updates_in_place_and_says_when_it_cannot(visit, tmp_path):
    log = tmp_path / "logs" / "ds_client_access.log"
    log.parent.mkdir()

    def write(trace_id, total_us, second):
        with log.open("a") as file:
            file.write(access_line(trace_id, total_us, f"2026-05-10T02:00:{second:02}.000000", key=MARKUP))

    with Daemon(tmp_path, log.parent, "--ttl", "1s", "--snapshot-interval", "2s") as daemon:
        tab = visit(daemon.wait_until_ready().url + "/#sort=hour-top:4:up&time=2026-05-10T02:00:00~2026-05-10T02:00:30")
        expect(tab.locator(".watched")).to_contain_text("No datasystem log yet")
        tab.evaluate("window.sameDocument = true")
        write("first", 9000, 1)
        tab.locator("#hour-top tr.request").click()

        write("second", 8000, 2)
        expect(tab.locator("#hour-top tr.request .id")).to_have_text(["second", "first"])
        expect(tab.locator("#hour-top tr.open + tr .lines")).to_contain_text("| first |")
        expect(tab.locator('[data-op="hour-sdk-get"]')).to_contain_class("zoomed")
        assert tab.evaluate("window.sameDocument")

        tab.locator("#live button").click()
        expect(tab.locator("#live")).to_contain_text("Paused since")
        tab.locator("header [name=q]").fill(MARKUP)
        tab.keyboard.press("Enter")
        expect(tab.locator("#key-results .id")).to_have_text(["second", "first"])
        expect(tab.locator("img")).to_have_count(0)
        tab.get_by_role("link", name="first").click()
        expect(tab.locator(".waterfall")).to_be_visible()
        tab.goto(daemon.url + "/?lang=zh")
        expect(tab.locator("#live")).to_contain_text("实时")
        assert visit.trouble == []

    expect(tab.locator("#live")).to_contain_text("无法连接 kvwatch")
    tab.close()
    visit.trouble[:] = [each for each in visit.trouble if "net::ERR_" not in str(each)]


def test_a_few_unclaimed_worker_requests_are_folded_away_and_drawn_when_unfolded(visit, tmp_path):
    requests = [request(1000, at) for at in range(40)] + [request(0, 3, side="worker", phases={})]
    (tmp_path / "r.html").write_bytes(rendered(stats_of(requests, top_n=0), form=PageForm.ALONE))
    tab = visit(tmp_path / "r.html")
    expect(tab.locator(".js-plotly-plot")).to_have_count(3)

    tab.get_by_text("Get at the worker").click()

    expect(tab.locator(".js-plotly-plot")).to_have_count(6)


@pytest.fixture
def snapshot(tmp_path):
    """Of one request, with markup in its id, its key and its pod."""
    state = ServiceState(Content([], SLOW))
    snapshots = CountedSnapshots(SnapshotDirectory(tmp_path / "snapshots", 3600, 10**8), state, 5, "en")
    for each in requests_in([access_line(MARKUP, 9000, key=f"key{MARKUP}", pod=f"pod{MARKUP}")]):
        snapshots.observe(each)
    snapshots.take(1_778_378_400, state)
    return snapshots.write()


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
    expect(tab.locator("#notice")).to_contain_text(MARKUP)
    tab.locator("header [data-search]").fill(MARKUP)
    expect(tab.locator("#selection .chip")).to_contain_text(MARKUP)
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
