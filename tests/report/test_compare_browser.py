"""The comparison page in a real Chromium."""

import re

import pytest

from report.test_browser import CUT_OFF, browser, visit  # noqa: F401
from support.pages import nearest_rank
from support.processes import kvwatch
from support.samples import RECORDINGS, access_records, log_files, unpack

PREFIX = "yuanrong-datasystem-production-cache-7d9f8b6c5d-worker"  # a node's number makes it 55 characters


@pytest.fixture(scope="module")
def stall(tmp_path_factory):
    directory = unpack("stall", tmp_path_factory.mktemp("stall"))
    for path in log_files(directory):
        path.write_bytes(path.read_bytes().replace(b"ds-worker-", PREFIX.encode()))
    return directory


@pytest.mark.parametrize(("lang", "headline"), [("en", "Worse: sdk get"), ("zh", "变差：sdk get")])
def test_the_first_screen_explains_the_tail_as_the_terminal_does(visit, stall, tmp_path, lang, headline):  # noqa: F811
    runs = RECORDINGS / "steady", stall
    printed = kvwatch("compare", *runs, "--lang", lang, "-o", tmp_path / "c.html").stdout
    before_ms, after_ms = (
        nearest_rank([each.total_us for each in access_records(run) if each.op == "get"], 99) / 1000 for run in runs
    )

    tab = visit(tmp_path / "c.html", drawn=False)

    sentences = tab.locator("#answer :is(h1, p)").all_inner_texts()
    assert sentences[0].startswith(headline)
    assert [line.lstrip("- ") for line in printed.splitlines()[: len(sentences)]] == sentences
    tail = tab.locator("#answer li", has_text="P99").first
    claim, phases, suspect = tail.locator("p").all_inner_texts()
    assert f"{after_ms - before_ms:.3g} ms" in claim
    assert sum(map(float, re.findall(r"([+-][\d.]+) ms", phases))) == pytest.approx(after_ms - before_ms, rel=0.02)
    assert f"{PREFIX}2" in suspect  # it was paused for 150 ms at a time, and node 1 only for 40 ms
    for width in 390, 800, 1280:
        tab.set_viewport_size({"width": width, "height": 700})
        box = tail.bounding_box()
        assert box["y"] + box["height"] < 700
        assert tab.evaluate(CUT_OFF) == []
