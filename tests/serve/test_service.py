"""The shell that the daemon and a joiner share: its sinks, and what it does about bugs."""

import aiohttp
import pytest
from structlog.testing import capture_logs

from kvwatch.cli import main
from kvwatch.cluster.agent.sink import Agent
from kvwatch.cluster.joiner.service import Joiner
from kvwatch.cluster.nats_settings import NatsSettings
from kvwatch.metrics import catalogue
from kvwatch.serve import service
from kvwatch.serve.daemon import Daemon
from kvwatch.serve.http import plain
from kvwatch.serve.sink import Sink
from support import processes
from support.bus import NatsServer
from support.lines import append, many_gets, plain_get
from support.services import quick_settings, running

SLOW_GET = plain_get(900_000, "slow", query_us=9000)


@pytest.fixture
def settings(tmp_path):
    append(tmp_path / "logs", many_gets(3))
    append(tmp_path / "logs", SLOW_GET)
    return quick_settings(tmp_path)


@pytest.fixture
def register(monkeypatch):
    return lambda sink: monkeypatch.setattr(service, "SINKS", [sink, *service.SINKS])


@pytest.fixture
def log():
    with capture_logs() as entries:
        yield lambda event: [entry for entry in entries if entry["event"] == event]


class Lines(Sink):
    """A whole output: it takes kept requests, and has a page, a metric and state."""

    def routes(self):
        async def page(call):
            return plain(self.text)

        return {"/lines": page}

    def restore(self, attachments):
        self.text = attachments.get("lines", b"")

    def observe(self, batch):
        self.text += b"".join(evidence.records() for evidence in batch.kept)

    def save(self):
        return {"lines": self.text}

    def add_readings(self, readings):
        readings.add(catalogue.OUTPUT_UP, bool(self.text), "lines")


async def lines_at(client):
    await client.wait_for("kvwatch_output_up", 1, output="lines")
    return sorted((await client.get("/lines"))[1].splitlines(keepends=True))


async def test_a_registered_sink_works_in_daemon_and_joiner_and_its_state_is_kept(tmp_path, settings, register):
    register(Lines)
    joiner_settings = quick_settings(tmp_path / "joiner", ttl_s=2)
    with NatsServer(tmp_path / "nats") as server:
        nats = NatsSettings([server.url], "node", "kvwatch", 3600, 10**8)
        daemon = Daemon(settings)
        daemon.add_sink(Agent(daemon, settings, nats))
        async with running(daemon) as at_daemon, running(Joiner(joiner_settings, nats, (0, 1))) as at_joiner:
            assert await lines_at(at_daemon) == await lines_at(at_joiner) == sorted(SLOW_GET.values())

        for restarted in (Daemon(settings), Joiner(joiner_settings, nats, (0, 1))):
            async with running(restarted) as client:
                assert await lines_at(client) == sorted(SLOW_GET.values())


async def test_traces_show_as_open_until_they_are_counted(settings):
    shown_open = []

    class Scraper(Sink):
        def observe(self, batch):
            shown_open.extend(daemon.readings().values[catalogue.OPEN_TRACES][()] for _ in batch.requests)

    daemon = Daemon(settings)
    daemon.add_sink(Scraper(daemon.context))
    async with running(daemon) as client:
        await client.wait_for("kvwatch_requests_total", 4)

    assert len(shown_open) == 4 and all(shown_open)
    assert daemon.readings().values[catalogue.OPEN_TRACES][()] == 0


async def test_a_bug_in_a_sink_is_logged_once_with_its_place_and_stops_nothing(settings, register, log):
    batches = []

    class Broken(Sink):
        def observe(self, batch):
            if batch.requests:
                batches.append(batch)
                raise KeyError(batch.requests[0].op)

    register(Broken)
    async with running(Daemon(settings)) as client:
        scrape = await client.wait_for("kvwatch_recorder_kept_total", 1)
        assert await client.get("/healthz") == (200, "ok\n")

    (logged,) = log("internal_error")
    assert (logged["error"], logged["sink"]) == ("KeyError('get')", "Broken")
    assert "test_service.py" in logged["where"][-1] and logged["where"][-1].endswith(" in observe")
    assert scrape.total("kvwatch_requests_total") == sum(len(batch.requests) for batch in batches) == 4
    assert scrape.total("kvwatch_dropped_total", reason="internal_error") == len(batches)


async def test_a_background_task_that_dies_is_logged_and_fails_the_health_check(settings, register, log):
    class Dying(Sink):
        async def run(self):
            raise RuntimeError("a bug")

    register(Dying)
    async with running(Daemon(settings)) as client:
        scrape = await client.wait_for("kvwatch_requests_total", 4)
        assert await client.get("/healthz") == (503, "a background task died: Dying\n")

    assert [entry["task"] for entry in log("task_died")] == ["Dying"]
    assert log("internal_error")[0]["where"][-1].endswith(" in run")
    assert scrape.total("kvwatch_dropped_total", reason="internal_error") == 1


async def test_a_bug_in_a_page_is_logged_with_its_place(settings, register, log):
    class BrokenPage(Sink):
        def routes(self):
            return {"/broken": self.draw}

        async def draw(self, call):
            return 1 / 0

    register(BrokenPage)
    async with running(Daemon(settings)) as client:
        assert (await client.get("/broken"))[0] == 500

    (logged,) = log("internal_error")
    assert logged["route"] == "/broken" and logged["where"][-1].endswith(" in draw")


def test_the_debug_log_tells_what_is_read_and_written_and_not_the_password(tmp_path, settings):
    arguments = "--from-start", "--ttl", "200ms", "--log-level", "debug", "--password", "s3cret"
    with processes.Daemon(tmp_path, tmp_path / "logs", *arguments) as daemon:
        daemon.wait_for("kvwatch_requests_total", 4)
        daemon.stop()

    assert {each["stream"] for each in daemon.events("stream_found")} == {str(tmp_path / "logs" / n) for n in SLOW_GET}
    assert sum(each["closed_traces"] for each in daemon.events("sweep")) == 4
    assert daemon.events("checkpoint") and daemon.events("http_request")[0]["path"] == "/metrics"
    assert "ttl_s=0.2" in daemon.events("settings")[0]["settings"] and "s3cret" not in daemon.output()


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("gzip", "gzip"),
        ("br, GZip;q=0.5", "gzip"),
        ("gzip;q=0", None),
        ("identity, gzip ; Q=0.000", None),
        ("nogzip", None),
    ],
)
async def test_metrics_are_compressed_only_for_a_client_that_accepts_it(settings, header, encoding):
    daemon, refused = Daemon(settings), "application/openmetrics-text;version=1.0.0;q=0, text/plain"
    async with (
        running(daemon),
        aiohttp.ClientSession(headers={"Accept-Encoding": header, "Accept": refused}) as session,
    ):
        response = await session.get(daemon.context.url + "/metrics")

        assert (response.headers.get("Content-Encoding"), response.content_type) == (encoding, "text/plain")
        assert "kvwatch_build_info" in await response.text()


@pytest.mark.parametrize("command", [["run", "logs"], ["join"]])
@pytest.mark.parametrize("given", [["--password", ""], ["--password", " "], []], ids=["empty", "blank", "environment"])
def test_an_empty_password_is_refused(command, given, monkeypatch, capsys, tmp_path):
    if not given:
        monkeypatch.setenv("KVWATCH_PASSWORD", "")

    assert main.run([*command, *given, "--state-dir", str(tmp_path), "--listen", "127.0.0.1:0"]) == 2
    assert "is empty" in capsys.readouterr().err


async def test_a_container_log_is_named_in_the_log_the_metrics_and_the_page(tmp_path, log):
    record = SLOW_GET["worker/access.log"]
    append(tmp_path / "logs", {"0.log": f"2026-05-10T02:00:01.000000000Z stdout F {record}" * 3})

    async with running(Daemon(quick_settings(tmp_path, snapshot_interval_s=0.1))) as client:
        await client.wait_for("kvwatch_files", 1, state="unsupported")
        await client.wait_for_page("0.log is not followed")

    assert [(entry["path"], entry["form"]) for entry in log("file_unsupported")] == [
        (str(tmp_path / "logs" / "0.log"), "containerd")
    ]
