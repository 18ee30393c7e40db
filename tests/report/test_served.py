"""The pages of a running daemon, before and after a restart."""

import asyncio
import base64
import re
import shutil
from html import unescape
from urllib.parse import quote, urljoin

import aiohttp
import pytest

from kvwatch.serve.daemon import Daemon
from kvwatch.store.reader import StoreReader
from support.pages import Page, access_line
from support.processes import json_lines, kvwatch
from support.samples import FIELD_CASES
from support.services import quick_settings, running, until

CASE = FIELD_CASES / "urma-timeout-tcp-fallback"
MARKUP = "<img/src=x>&\"'"
ODD_IDS = "Job-aB12", "Job-aB34", f"odd{MARKUP}"


async def page_when(client, holds, route="/"):
    async def fetched():
        page = Page((await client.get(route))[1])
        return holds(page) and page

    return await until(fetched)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """The home of a daemon that has seen an incident. Its logs are gone, as after rotation."""
    home = tmp_path_factory.mktemp("served")
    shutil.copytree(CASE, home / "logs", ignore=shutil.ignore_patterns("*.json"))
    (incident,) = json_lines("incidents", CASE)
    stamp = incident["start"].replace("T11", "T10")
    lines = [access_line(trace_id, 9000, stamp, key=f"key{MARKUP}", pod="app-7") for trace_id in ODD_IDS]
    (home / "logs" / "ds_client_access.log").write_text("".join(lines))
    kept = len(json_lines("traces", home / "logs", "--min-duration", "5ms"))

    async def has_kept_all():
        store = StoreReader(home / "state")
        return store.incidents() and store.last_id() >= kept

    async def run():
        daemon = Daemon(quick_settings(home))
        async with running(daemon) as client:
            await client.wait_for("kvwatch_recorder_kept_total", kept)
            daemon.sinks.call(lambda sink: sink.conclude())
            await until(has_kept_all)

    asyncio.run(run())
    shutil.rmtree(home / "logs")
    return home


@pytest.fixture
def home(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "home")


def restarted(home, **changes):
    return running(Daemon(quick_settings(home, **changes)))


async def test_after_a_restart_the_page_and_latest_html_show_what_the_store_holds(home):
    (incident,) = StoreReader(home / "state").incidents()
    latest = home / "state" / "snapshots" / "latest.html"
    latest.unlink(missing_ok=True)

    async with restarted(home, snapshot_interval_s=0.5) as client:
        served = Page((await client.get("/"))[1])
        await until(lambda: asyncio.to_thread(latest.exists))

    for page in served, Page(latest.read_bytes()):
        assert incident["culprit"] in page.text and len(page.charts["incidents"]) == 1
        assert set(ODD_IDS) <= set(page.top("kept"))
        assert [row["Trace id"] for row in page.table("incident-examples")] == incident["examples"]
        assert not any("P99" in tile for tile in page.tiles)


async def test_an_incident_has_a_dated_row_and_a_page_that_needs_no_logs(home):
    (incident,) = StoreReader(home / "state").incidents()

    async with restarted(home) as client:
        (row,) = Page((await client.get("/incidents"))[1]).table("incident-table")
        verdict = Page((await client.get(f"/incidents/{incident['key']}?lang=zh"))[1])
        page = Page((await client.get(f"/requests-of-{incident['key']}?lang=zh"))[1])
        status, unknown = await client.get(f"/incidents/{quote(MARKUP, safe='')}")

    assert (row["Start"], row["Culprit"]) == (incident["start"][:19].replace("T", " "), incident["culprit"])
    assert "结论" in verdict.text and set(incident["examples"]) <= set(page.top("kept"))
    assert "heat" in page.charts["ops"]["kept-sdk-get"] and "urma" in page.charts["periods"]["kept"]["matrices"]["sdk"]
    assert f"{incident['culprit']} 事件期间 {incident['suspected_requests']} 个" in verdict.text
    assert set(ODD_IDS).isdisjoint(page.top("kept"))
    assert status == 404 and MARKUP in Page(unknown).text and "img" not in Page(unknown).tags


async def test_a_search_takes_the_start_of_an_id_in_any_case_a_key_or_a_pod(home):
    async with restarted(home) as client:

        async def search(text):
            return Page((await client.get(f"/search?q={quote(text, safe='')}"))[1])

        one, several = await search("  job-AB 1\t"), await search("JOB-")
        by_key, by_pod, nothing = await search(f" key{MARKUP} "), await search("app-7"), await search(MARKUP)
        by_path = Page((await client.get("/trace/job-ab3"))[1])
        ambiguous = Page((await client.get("/trace/job-"))[1])

    assert "Trace Job-aB12" in one.text and "Trace Job-aB34" in by_path.text
    for page in several, ambiguous:
        assert {row["Trace id"] for row in page.table("id_prefix-results")} == set(ODD_IDS[:2])
    for page, table in (by_key, "key-results"), (by_pod, "pod-results"):
        assert {row["Trace id"] for row in page.table(table)} == set(ODD_IDS)
    assert "Nothing that is kept matches" in nothing.text and MARKUP in nothing.text
    assert "img" not in by_key.tags | nothing.tags


async def test_no_link_leads_to_a_404_and_every_page_has_a_search_box(home):
    async with restarted(home, snapshot_interval_s=0.5) as client:
        await page_when(client, lambda page: "snapshot-" in page.html, "/snapshots/")
        seen, waiting = set(), ["/?lang=en"]
        while waiting:
            seen.add(route := waiting.pop())
            status, text = await client.get(route)
            assert status == 200, route
            if text.startswith("<!doctype"):
                assert 'type="search"' in text, route
                markup = re.sub(r"(?s)<script>.*?</script>", "", text) + (
                    Page(text).packed if re.search(r'id="packed">\w', text) else ""
                )
                links = {
                    urljoin(route, unescape(link)) for link in re.findall(r' (?:href|src)="(?!#|data:)([^"]*)"', markup)
                }
                waiting += [link for link in links - seen - set(waiting) if "lang=zh" not in link and len(seen) < 40]

    assert {route.split("/")[1].split("?")[0] for route in seen} >= {"incidents", "snapshots", "trace"}


async def test_lines_download_as_a_log_file_and_an_unchanged_page_is_not_sent_again(home):
    daemon = Daemon(quick_settings(home))
    async with running(daemon), aiohttp.ClientSession(daemon.context.url) as session:
        lines = await session.get(f"/trace/{quote(ODD_IDS[2], safe='')}?format=log")
        assert lines.headers["Content-Disposition"] == 'attachment; filename="odd_img_src_x____.log"'

        async def is_unchanged():
            tag = (await session.get("/")).headers["ETag"]
            return (await session.get("/", headers={"If-None-Match": tag})).status == 304

        await until(is_unchanged)


async def test_the_snapshot_route_serves_no_other_file(home):
    directory = home / "state" / "snapshots"
    directory.mkdir(exist_ok=True)
    (directory / "notes.html").write_text("private")
    (directory / "snapshot-20990101T000000Z.html").symlink_to(directory / "notes.html")

    async with restarted(home) as client:
        for name in "notes.html", "snapshot-20990101T000000Z.html", "..%2Fkvwatch.db":
            status, text = await client.get(f"/snapshots/{name}")
            assert status == 404 and "private" not in text


async def test_every_page_asks_for_the_password(home):
    header = {"Authorization": "Basic " + base64.b64encode(b":secret").decode()}

    async with restarted(home, password="secret") as client:
        for route in "/", "/search?q=job", "/incidents", "/incidents/x", "/snapshots/", "/snapshots/latest.html":
            assert (await client.get(route))[0] == 401
            assert (await client.get(route, header))[0] in (200, 404)


def test_a_report_of_a_state_directory_has_its_incidents_and_requests_for_a_time_range(stopped):
    (incident,) = StoreReader(stopped / "state").incidents()

    def report(*options):
        return Page(kvwatch("report", "--state-dir", stopped / "state", "-o", "-", *options).stdout)

    earlier, later = (
        report("--until", incident["start"].replace("T11:", "T10:59:59#")[:19]),
        report("--since", incident["start"]),
    )

    assert set(earlier.top("kept")) == set(ODD_IDS) and not earlier.charts["incidents"]
    assert set(incident["examples"]) <= set(later.top("kept")) and len(later.charts["incidents"]) == 1
    assert "percentiles and rates cannot be given" in later.text


async def test_each_way_to_write_a_path_shows_the_logs_that_it_stands_for(tmp_path):
    for name in "real/a/b", "real/ab", "odd[1]":
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "ds_client_access.log").write_text(access_line(name[-2:], 100))
    (tmp_path / "link").symlink_to(tmp_path / "real")
    expected = {"real/a": 1, "real/a*": 2, "real/**/ds_client_*.log": 2, "real/ab/ds_client_access.log": 1}
    expected |= {"link": 2, "odd[1]": 1}

    async with restarted(tmp_path, paths=[str(tmp_path / each) for each in expected], from_start=False) as client:
        page = await page_when(client, lambda page: "SDK access ×" in page.text)

    for path, logs in expected.items():
        assert f"{tmp_path / path}Logs: SDK access ×{logs}" in page.text


async def test_before_there_is_data_the_page_shows_the_paths_and_what_is_wrong(tmp_path):
    for name in "empty", "sdk", "state":
        (tmp_path / name).mkdir()
    (tmp_path / "sdk" / "ds_client_access.log").write_text(access_line("old", 100))
    (tmp_path / "state" / "snapshots").write_text("a file where the directory should be")
    paths = [str(tmp_path / name) for name in ("empty", "absent", "sdk")]

    async with restarted(tmp_path, paths=paths, from_start=False) as client:
        page = await page_when(client, lambda page: "Snapshots cannot be written" in page.text)

    for expected in (
        f"{paths[0]}No datasystem log yet",
        f"{paths[1]}Nothing: it does not exist yet",
        f"{paths[2]}Logs: SDK access ×1",
        "No SDK INFO log for",
        "was skipped",
    ):
        assert expected in page.text
    assert "Nothing is known to be missing" not in page.text
