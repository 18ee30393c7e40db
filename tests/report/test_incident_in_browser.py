"""The page that an alert opens, and the other small pages of a daemon, on a phone."""

import gzip
import re
import sqlite3
from contextlib import closing
from itertools import product

import msgspec
import pytest
from playwright.sync_api import expect

from kvwatch.incidents.causes import Cause, CauseEvidence, Sign
from kvwatch.incidents.episodes import Basis
from kvwatch.incidents.incident import incident_from_json
from kvwatch.incidents.sentences import brief
from kvwatch.store.reader import StoreReader
from report.test_browser import browser, visit  # noqa: F401
from support.bus import kept
from support.processes import Daemon, eventually
from support.samples import DATA

# ruff: noqa: F811
POD = "datasystem-worker-production-eu-west-1-7d9f8b6c5d-x2k9"  # with its number, 55 characters
PHONE = {"viewport": {"width": 390, "height": 750}, "drawn": False}
TOO_WIDE = "[...document.querySelectorAll('main, main .card')].filter(it => it.scrollWidth > it.clientWidth + 1).length"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """Worker 1 was frozen, and then worker 2 was killed."""
    home, source = tmp_path_factory.mktemp("woken"), DATA / "worker-logs" / "freeze-and-crash"
    for path in source.rglob("*.gz"):
        (copy := home / "logs" / path.relative_to(source).with_suffix("")).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(gzip.decompress(path.read_bytes()).replace(b"| ds-worker-", f"| {POD}".encode()))
    with Daemon(home, home / "logs", "--from-start", "--ttl", "1s", "--snapshot-interval", "5s") as daemon:
        daemon.wait_until_ready()
        eventually(lambda: {"stalled", "gone"} <= by_cause(daemon).keys() and len(kept(daemon)) > 600)
        yield daemon


def by_cause(daemon):
    return {each.get("cause"): each for each in StoreReader(daemon.state_dir).incidents()}


def store(daemon, *incidents):
    with closing(sqlite3.connect(daemon.state_dir / "kvwatch.db")) as database, database:
        rows = [(each["key"], msgspec.json.encode(each)) for each in incidents]
        database.executemany("INSERT OR REPLACE INTO incidents VALUES (?, strftime('%s'), ?)", rows)


def bottom_of(locator):
    box = locator.bounding_box()
    return box["y"] + box["height"]


def test_the_first_screen_gives_the_verdict_and_the_proof_follows(visit, daemon):
    stall, crash = by_cause(daemon)["stalled"], by_cause(daemon)["gone"]
    tab = visit(f"{daemon.url}/incidents/{stall['key']}", **PHONE)

    for text in f"{POD}1 Stalled", stall["start"][11:19], "did not run for at least 3.9 s", "throttling":
        expect(tab.locator("#verdict")).to_contain_text(text)
    expect(tab.locator("#against-lanes .suspect")).to_contain_text(f"{POD}1 {stall['suspected_requests']} during")
    expect(tab.locator("#lives-lanes .suspect")).to_contain_text("3.9 s late")
    tab.locator("a.example").first.click()
    expect(tab.locator(".waterfall").first).to_be_visible()

    for lang in "zh", "en":
        tab.goto(f"{daemon.url}/incidents/{crash['key']}?lang={lang}")
        assert bottom_of(tab.locator(".to-do")) < 750 and tab.evaluate(TOO_WIDE) == 0
    expect(tab.locator("#verdict .state")).not_to_contain_text("Over")
    expect(tab.locator("#lives-lanes .suspect")).to_contain_text("no record since 07:51:1")
    expect(tab.locator("#near-changes")).to_contain_text(f"{POD}2")
    tab.locator("#all-requests").click()
    expect(tab.locator("#resource-table")).to_contain_text(f"{POD}2")


def test_every_kind_of_verdict_answers_every_question(daemon):
    stall = incident_from_json(by_cause(daemon)["stalled"])
    causes = [(None, None), *product(Cause, [CauseEvidence(sign, 3, 10**6) for sign in Sign])]

    for (cause, evidence), basis, suspects, lang in product(causes, Basis, ([], ["a"], ["a", "b"]), ("en", "zh")):
        changed = msgspec.structs.replace(stall, cause=cause, cause_evidence=evidence, basis=basis, suspects=suspects)
        told = brief(changed, lang)
        assert all(text and "{" not in text for text in (told.what, told.harm, told.why, told.advice)), changed
        assert suspects or "this node" not in str(told).lower()


def test_an_incident_of_an_earlier_release_opens_and_follows_its_verdict(visit, daemon, tmp_path):
    (tmp_path / "kvwatch.db").write_bytes(gzip.decompress((DATA / "state-0.1.0" / "daemon.db.gz").read_bytes()))
    old = next(each for each in StoreReader(tmp_path).incidents() if each["culprit"])
    store(daemon, old | {"open": True})
    tab = visit(f"{daemon.url}/incidents/{old['key']}", **PHONE)
    expect(tab.locator("#verdict")).to_contain_text(re.compile(f"Still going on.*{old['culprit']}", re.DOTALL))
    tab.locator("#all-requests").focus()
    place = bottom_of(tab.locator("#all-requests"))

    store(daemon, old | {"open": False, "rollout_workers": 2})

    expect(tab.locator("#verdict .state")).to_contain_text("Over")
    expect(tab.locator("#all-requests")).to_be_focused()
    assert bottom_of(tab.locator("#all-requests")) == pytest.approx(place, abs=2)


def test_the_list_keeps_its_place_and_tells_a_changed_password_from_an_outage(visit, daemon):
    stall = by_cause(daemon)["stalled"]
    store(daemon, *[stall | {"key": f"copy{at}", "cause": None} for at in range(20)])
    tab = visit(f"{daemon.url}/incidents/?skip=999", **PHONE)
    tab.locator("#row-copy3").evaluate("row => row.scrollIntoView({block: 'center'})")
    place = bottom_of(tab.locator("#row-copy3"))
    assert tab.evaluate(TOO_WIDE) == 0

    store(daemon, stall | {"key": "added", "cause": None})
    tab.route("**/incidents?*", lambda route: route.continue_(headers={}))  # without its tag, it gets news at once

    expect(tab.locator("#row-added")).to_be_attached()
    assert bottom_of(tab.locator("#row-copy3")) == pytest.approx(place, abs=2)
    for status, text in (502, "unreachable"), (401, "Signed out"):
        tab.route("**/incidents?*", lambda route, _, status=status: route.fulfill(status=status))
        expect(tab.locator("#live")).to_contain_text(text)


def test_a_snapshot_has_a_menu_and_one_that_is_gone_says_so(visit, daemon):
    eventually(lambda: "snapshot-2" in daemon.get("/snapshots/"))
    tab = visit(f"{daemon.url}/snapshots/snapshot-20200101T000000Z.html?lang=zh", **PHONE)
    expect(tab.locator(".warnings")).to_contain_text("snapshot-20200101T000000Z.html 不存在")

    tab.locator(".snapshot-list a").last.click()
    expect(tab.locator("#menu")).to_contain_text("以英文写成")
    tab.locator("#menu").get_by_text("异常事件").click()

    expect(tab.locator("h1")).to_have_text("异常事件")


def test_a_search_finds_what_a_row_shows(visit, daemon):
    requests = kept(daemon)
    tag = next(name for each in requests for name in each["tags"])
    address = next(name for each in requests for name in each["peers"])
    tab = visit(f"{daemon.url}/search", drawn=False)

    for typed, shown in (
        ("1002", "1002 K_RPC_UNAVAILABLE"),
        ("k_rpc_unavailable", "1002 K_RPC_UNAVAILABLE"),
        (tag, tag),
        ("meta_notify", "meta_notify"),
        (address, ""),
        (address.partition(":")[0], ""),
        (f"{POD}2".upper(), ""),
    ):
        tab.goto(f"{daemon.url}/search?q={typed}")
        rows = tab.locator("#word-results tbody tr, #pod-results tbody tr").all_inner_texts()
        assert rows and all(shown in row for row in rows), typed
