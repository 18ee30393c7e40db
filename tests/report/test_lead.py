"""What the report and the live page say first, in a real Chromium."""

import msgspec
import pytest
from playwright.sync_api import expect

from kvwatch.base.text import Text
from kvwatch.changes.change import Change, ChangeKind
from kvwatch.incidents.episodes import Basis
from kvwatch.incidents.incident import incident_from_json
from kvwatch.report.content import ClusterTotals, Content
from kvwatch.report.page_files import SnapshotDirectory
from kvwatch.report.snapshots import ServiceState, Snapshots
from report.test_browser import browser, visit  # noqa: F401
from support import synthetic
from support.pages import SLOW, START_US, CountedSnapshots, request
from support.processes import json_lines, kvwatch
from support.samples import DATA, RECORDINGS

BATCH_FAULTS = DATA / "faults" / "batch-faults"
SIZES = (390, 844), (800, 900), (1280, 800)
# Boxes whose content sticks out, other than those made to scroll, and parts of the header that lie on each other.
MISPLACED = """() => {
    const wide = [...document.querySelectorAll("html, .card:not(.scroll), .tiles > div, .bar > div, nav")]
        .filter(each => each.scrollWidth > each.clientWidth + 1 && !each.querySelector(".chart"));
    const parts = [...document.querySelectorAll(".bar :is(.brand, a, input, #live)")];
    const box = each => each.getBoundingClientRect();
    const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
    return [...wide, ...parts.filter(a => parts.some(b => a !== b && meet(box(a), box(b))))]
        .map(each => each.outerHTML.slice(0, 120));
}"""
RED_CELLS = """cells => cells.filter(cell => +cell.style.getPropertyValue("--strength"))
    .map(cell => cell.firstChild.title.split("\\n")[0])"""


def long_name(node):
    return f"yuanrong-datasystem-worker-production-7d9f8c6b54-{node:02}x{node * 7919 % 1000:03}"


def bottom(locator):
    box = locator.bounding_box()
    return box["y"] + box["height"]


@pytest.fixture(scope="module")
def stall():
    return incident_from_json(json_lines("incidents", BATCH_FAULTS)[0])


@pytest.fixture
def report(visit, tmp_path):  # noqa: F811
    def report(*arguments):
        kvwatch("report", *arguments, "--top-n", 3, "-o", tmp_path / "report.html")
        return visit(tmp_path / "report.html")

    return report


@pytest.fixture
def live(visit, tmp_path):  # noqa: F811
    """Ends an interval with these requests, and opens the page that `/` would give."""
    snapshots = CountedSnapshots(SnapshotDirectory(tmp_path, 3600, 10**8), ServiceState(Content([], SLOW)), 3, "en")

    def live(requests, lang="en", **content):
        for each in requests:
            snapshots.observe(each)
        snapshots.take(START_US / 1e6, ServiceState(Content([], SLOW, **content)))
        (tmp_path / "live.html").write_text(snapshots.page(lang))
        return visit(tmp_path / "live.html", drawn=False)

    return live


def test_the_first_screen_tells_who_why_and_what_to_do_and_no_advice_below_contradicts_it(report):
    tab = report(BATCH_FAULTS)

    first, second = tab.locator("#incident-box > li").all()
    expect(first.locator(".headline")).to_contain_text("ds-worker-0 stalled")
    expect(first.locator(".to-do")).to_contain_text("CPU limits")
    expect(second.locator(".to-do")).to_contain_text("dropped and resent packets")
    expect(tab.locator(".tiles > div")).to_have_count(6)
    assert bottom(second) < bottom(tab.locator(".tiles")) < 720
    assert tab.locator("main").inner_text().count("Look at") == 2
    assert "network" not in first.inner_text() + tab.locator(".tiles").inner_text()
    red = set(tab.locator("#report-sdk-calls-matrix td.used").evaluate_all(RED_CELLS))
    stalled, link = [(1, 0), (2, 0), (3, 0)], [(1, 2), (2, 1)]
    assert red - {"ds-worker-0 → its clients"} == {f"ds-worker-{a} → ds-worker-{b}" for a, b in stalled + link}


def test_a_calm_run_looks_calm_and_keeps_the_advice_of_its_phases(report):
    tab = report(RECORDINGS / "steady")

    expect(tab.locator("main > .card").first).to_contain_text("No incident found.")
    expect(tab.locator(".matrix td.used")).to_have_count(12)
    assert tab.locator(".matrix td.used").evaluate_all(RED_CELLS) == []
    expect(tab.locator("#change-table td + td")).to_have_text(["3 workers started up, until 06:06:46"])
    expect(tab.locator("p.tail").first).to_contain_text("Look at")


def test_a_report_of_64_nodes_with_long_names_fits_every_window(report, tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "pod", long_name)
    cluster = synthetic.Cluster(tmp_path / "logs", nodes=64, clock=synthetic.steady_clock(50))
    for at in range(2000):
        node = at % 64
        master = 17 if at % 5 == 0 and node != 17 else (node + 1 + at // 64) % 64
        cluster.resources(node) if at < 64 else None
        cluster.get(node, master, meta_process=40_000 if master == 17 and 1200 < at < 1700 else 50)
    cluster.flush()
    tab = report(tmp_path / "logs")

    red = [each.split(" → ")[1] for each in tab.locator(".matrix td.used").evaluate_all(RED_CELLS)]
    assert red == [long_name(17)] * 63
    expect(tab.locator("#incidents .headline")).to_contain_text(long_name(17))
    for width, height in SIZES:
        tab.set_viewport_size({"width": width, "height": height})
        tab.wait_for_function("document.documentElement.scrollWidth <= innerWidth")  # the charts follow
        assert tab.evaluate(MISPLACED) == []
        assert bottom(tab.locator("#incidents .to-do")) < height
        assert tab.locator("#incidents .headline").bounding_box()["width"] > 0.7 * width
        assert tab.locator(".matrix").bounding_box()["height"] < 1500


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_neither_warnings_nor_a_slow_start_up_nor_the_header_get_in_the_way(live, stall, lang):
    incident = msgspec.structs.replace(stall, open=True, culprit=long_name(1), suspects=[long_name(1)])
    starts = [Change(START_US + at * 3_000_000, ChangeKind.STARTED, long_name(at)) for at in range(64)]
    warnings = [Text("A file is cut short. " * 9, "文件不完整。" * 20)] * 10
    tab = live([request(9000)], lang, incidents=[incident], warnings=warnings, changes=starts)

    expect(tab.locator("#change-table tr")).to_have_count(1)
    expect(tab.locator('.lead a[href="#warnings"]')).to_contain_text("10")
    tab.locator("#live span").evaluate("status => status.textContent = words.live_unreachable")
    for width, height in SIZES:
        tab.set_viewport_size({"width": width, "height": height})
        assert tab.evaluate(MISPLACED) == []
        assert bottom(tab.locator("#incidents .to-do")) < height


def test_an_incident_of_three_hours_ago_or_of_the_start_up_does_not_lead_the_last_hour(live, stall, monkeypatch):
    def incident(key, at_s, **fields):
        start_us = START_US + at_s * 10**6
        return msgspec.structs.replace(stall, key=key, start_us=start_us, end_us=start_us + 10**6, **fields)

    def with_stored(self, content, state):
        content.incidents.insert(0, incident("old", -3 * 3600))
        return content

    monkeypatch.setattr(Snapshots, "_with_earlier", with_stored)
    tab = live([], cluster=ClusterTotals(START_US - 10**9, START_US, 1000, 0, 0))  # a calm joiner has no requests
    expect(tab.locator("#incidents > p")).to_have_text("No incident in the last hour.")

    tab = live([request(100)], incidents=[incident("start", -60, basis=Basis.START_UP, culprit=None, suspects=[])])
    expect(tab.locator("#incidents > p")).to_have_text("No incident in the last hour.")
    expect(tab.locator("#incidents li:visible")).to_have_count(0)

    tab = live([request(100)], incidents=[incident("second", -20), incident("first", -40)])
    tab.locator("#other-incidents > summary").click()
    assert [each[:8] for each in tab.locator(".headline").all_inner_texts()] == ["01:59:20", "01:59:40", "23:00:00"]


def test_the_tiles_keep_their_places_whatever_an_interval_holds(live):
    def places(requests):
        tab = live(requests)
        tab.set_viewport_size({"width": 390, "height": 844})
        top = tab.locator(".figures").first.bounding_box()["y"]
        boxes = [each.bounding_box() for each in tab.locator(".figures").first.locator("> div").all()]
        return [box | {"y": round(box["y"] - top)} for box in boxes]

    busy = [request(9000, at / 10, op=op) for at in range(200) for op in ("get", "set")]
    first = places(busy)

    assert len(first) == 5
    assert places([request(100, 30, op="set"), request(100, 31, op="set", side="worker")]) == first
    assert places([]) == first
