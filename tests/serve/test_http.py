import asyncio
import base64
from dataclasses import replace
from urllib.parse import urlsplit

import aiohttp
import pytest

from kvwatch.serve import http
from kvwatch.serve.settings import Settings


async def echo(call):
    if "fail" in call.query:
        raise RuntimeError("a bug")
    return http.plain(call.path.encode() * int(call.query.get("times", 1)))


ROUTES = dict.fromkeys(("/", "/trace/{id:.+}", "/metrics", "/healthz", "/readyz"), echo)


@pytest.fixture
def settings(tmp_path):
    return Settings(tmp_path, tmp_path, port=0)


@pytest.fixture
def beyond_loopback(monkeypatch):
    """Tests listen on loopback only, so the server is made to think otherwise."""
    monkeypatch.setattr(http, "is_loopback", lambda host: False)


async def statuses(settings, password=None):
    credentials = base64.b64encode(f"anyone:{password}".encode()).decode()
    headers = {"Authorization": f"Basic {credentials}"} if password else {}
    async with http.serving(settings, ROUTES) as url, aiohttp.ClientSession(headers=headers) as session:
        return [(await session.get(url + route.replace("{id:.+}", "x"))).status for route in ROUTES]


@pytest.mark.parametrize(
    ("host", "expected"), [("127.0.0.1", True), ("::1", True), ("0.0.0.0", False), ("::", False), ("10.0.0.1", False)]
)
def test_a_wildcard_address_is_beyond_loopback(host, expected):
    assert http.is_loopback(host) == expected


async def test_on_loopback_everything_is_served(settings):
    assert await statuses(settings) == [200] * 5


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8080"}, 200),
        ({"Host": "[::1]:19788"}, 200),
        ({"Host": "192.0.2.7"}, 200),
        ({"Host": "KVwatch.example.org.:443"}, 200),
        ({"Host": "proxied.example", "Via": "1.1 proxy"}, 200),
        ({"Host": "site.example:9788"}, 403),
        ({"Host": "localhost.site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Host": "site.example", "X-Forwarded-Host": "localhost", "X-Forwarded-For": "127.0.0.1"}, 403),
    ],
)
async def test_pages_that_are_open_only_for_loopback_answer_to_no_other_name(settings, headers, status):
    settings = replace(settings, allowed_hosts=("kvwatch.example.org",))

    async with http.serving(settings, ROUTES) as url, aiohttp.ClientSession(headers=headers) as session:
        page, metrics = await session.get(url + "/trace/x"), await session.get(url + "/metrics")

        assert (page.status, metrics.status) == (status, 200)
        assert status == 200 or "--allow-host" in await page.text()


async def test_beyond_loopback_pages_are_closed_unless_opened(settings, beyond_loopback):
    assert await statuses(settings) == [403, 403, 200, 200, 200]
    assert await statuses(replace(settings, open_pages=True)) == [200] * 5


async def test_a_password_guards_the_pages_and_not_the_metrics(settings, beyond_loopback):
    guarded = replace(settings, password="pä:ss", open_pages=True)

    assert await statuses(guarded) == await statuses(guarded, "wrong") == [401, 401, 200, 200, 200]
    assert await statuses(guarded, "pä:ss") == [200] * 5


@pytest.mark.parametrize(
    ("sent", "status", "body"),
    [
        ("GET /metrics HTTP/1.0", 200, b"/metrics"),
        ("GET http://kvwatch/metrics?x=1 HTTP/1.1\r\nHost: kvwatch", 200, b"/metrics"),
        ("HEAD /metrics HTTP/1.0", 200, b""),
        ("GET /trace/a%2Fb%3F%E4%B8%AD+c?lang=zh HTTP/1.0", 200, "/trace/a/b?中+c".encode()),
        ("GET /trace/ HTTP/1.0", 404, b"404: Not Found\n"),
        ("GET //metrics HTTP/1.0", 404, b"404: Not Found\n"),
        ("POST /metrics HTTP/1.0\r\nContent-Length: 200000\r\n\r\n" + "x" * 199_996, 405, b"405: Method Not Allowed\n"),
        ("GET /?fail=1 HTTP/1.0", 500, b"internal error; kvwatch's log names it\n"),
        ("GET http://[ HTTP/1.0", 400, None),
        ("\x16\x03\x01 no HTTP at all", 400, None),
        ("GET / HTTP/1.0" + "\r\nX-Filler: x" * 20_000, 400, None),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_request_gets_one_whole_answer(settings, sent, status, body):
    async with http.serving(settings, ROUTES) as url:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        writer.write(sent.encode() + b"\r\n\r\n")
        head, _, received = (await reader.read()).partition(b"\r\n\r\n")
        writer.close()

    assert int(head.split()[1]) == status
    assert body is None or received == body  # the words of a 400 are aiohttp's


async def test_a_large_page_arrives_whole_at_a_client_that_has_finished_sending(settings):
    async with http.serving(settings, ROUTES) as url:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        writer.write(b"GET /metrics?times=2000000 HTTP/1.0\r\n\r\n")
        writer.write_eof()
        received = (await reader.read()).partition(b"\r\n\r\n")[2]
        writer.close()

    assert received == b"/metrics" * 2_000_000


async def test_an_oversize_request_is_refused(settings):
    async with http.serving(settings, ROUTES) as url, aiohttp.ClientSession() as session:
        assert (await session.get(url + "/", headers={"X-Long": "x" * 20_000})).status == 400


async def test_clients_that_hang_are_cut_off_and_cannot_keep_a_scrape_out(settings, monkeypatch):
    monkeypatch.setattr(http, "CONNECTION_LIFE_S", 2)
    async with http.serving(settings, ROUTES) as url, aiohttp.ClientSession() as session:
        hanging = [await asyncio.open_connection("127.0.0.1", urlsplit(url).port) for _ in range(80)]

        assert (await session.get(url + "/metrics")).status == 200
        async with asyncio.timeout(60):
            assert [await reader.read() for reader, _ in hanging] == [b""] * 80
        for _, writer in hanging:
            writer.close()
