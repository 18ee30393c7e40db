"""Traces for other tools. OTLP is read back with opentelemetry-proto's own classes."""

import asyncio
import base64
import gzip
import hashlib
import json
import os
import re
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from kvwatch.base.errors import UsageError
from kvwatch.cli.otlp_options import target_from
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.evidence import Evidence
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.offline.times import TimeZones
from kvwatch.report.trace_formats import perfetto_trace
from kvwatch.serve.settings import Settings
from kvwatch.serve.sink import Batch
from kvwatch.serve.sinks import otlp
from support.offline import analyse, analysed, sdk_get
from support.processes import Daemon, eventually
from support.samples import FIELD_CASES, RECORDINGS, access_records

CASE = FIELD_CASES / "get-rpc-timeout-retry"


def message_in(text):
    """OTLP's JSON differs from protobuf's in one thing: ids are hexadecimal, and not base64."""

    def as_base64(fields):
        ids = {name: fields[name] for name in ("traceId", "spanId", "parentSpanId") if name in fields}
        return fields | {name: base64.b64encode(bytes.fromhex(each)).decode() for name, each in ids.items()}

    return ParseDict(json.loads(text, object_hook=as_base64), ExportTraceServiceRequest())


def spans_in(text):
    message = message_in(text)
    return [span for resource in message.resource_spans for scope in resource.scope_spans for span in scope.spans]


def attribute(span, name):
    (value,) = [each.value for each in span.attributes if each.key == f"kvwatch.{name}"]
    return getattr(value, value.WhichOneof("value"))


def test_otlp_is_a_tree_of_spans_that_adds_up_to_the_request(cli):
    (request,) = cli.json("top", CASE, "-n", 1)

    spans = spans_in(cli.text("show", request["trace_id"], CASE, "--export", "otlp"))

    by_id = {span.span_id: span for span in spans}
    (root,) = [span for span in spans if not span.parent_span_id]
    assert len(by_id) == len(spans) > 3
    assert {span.trace_id.hex() for span in spans} == {request["trace_id"].replace("-", "")}
    assert root.end_time_unix_nano - root.start_time_unix_nano == 1000 * request["total_us"]
    assert sum(attribute(span, "own_us") for span in spans) == request["total_us"]
    assert len(root.events) == len(cli.json("show", request["trace_id"], CASE)[0]["lines"])
    for span in spans:
        parent = by_id[span.parent_span_id or span.span_id]
        assert (
            parent.start_time_unix_nano
            <= span.start_time_unix_nano
            <= span.end_time_unix_nano
            <= parent.end_time_unix_nano
        )


def test_other_ids_are_hashed_times_are_utc_and_a_failure_is_marked(cli, log):
    path = log(sdk_get(1, "job;1", status=1002))

    (span,) = spans_in(cli.text("show", "job;1", path, "--export", "otlp", "--log-timezone", "+08:00"))

    assert span.trace_id == hashlib.sha256(b"job;1").digest()[:16]
    assert span.end_time_unix_nano == 1_778_349_601 * 10**9  # date -d '2026-05-10T02:00:01+08:00' +%s
    assert (span.status.code, attribute(span, "trace_id")) == (span.status.STATUS_CODE_ERROR, "job;1")


def test_perfetto_has_a_slice_for_each_span_and_an_instant_for_each_line(cli):
    (shown,) = cli.json("show", cli.json("top", CASE)[0]["trace_id"], CASE)

    events = json.loads(cli.text("show", shown["trace_id"], CASE, "--export", "perfetto"))["traceEvents"]

    slices = [each for each in events if each["ph"] == "X"]
    assert [(each["ts"] - slices[0]["ts"], each["dur"]) for each in slices] == [
        (each["start_us"], each["took_us"]) for each in shown["spans"]
    ]
    assert [each["args"]["text"] for each in events if each["ph"] == "i"] == [line["text"] for line in shown["lines"]]


class Troubled(list):
    def observe(self, request):
        self += [request] if request.bars else []

    merge = list.extend


def troubled_in(path):
    return analyse([str(path)], Troubled, slow=SlowLimits(3000))[0]


@pytest.mark.parametrize("name", ["recordings/verbose", "recordings/release-0.8.0", "0.9.2/advised"])
def test_no_slices_cross_on_a_track_and_none_is_moved_or_lost(name):
    requests, with_more_tracks = troubled_in(RECORDINGS.parent / name), 0
    for request in requests:
        events = perfetto_trace([request], Directory(), TimeZones(), [])["traceEvents"]
        slices = [(each["tid"], each["ts"], each["ts"] + each["dur"]) for each in events if each["ph"] == "X"]
        for (track, start, end), (other_track, other_start, other_end) in permutations(slices, 2):
            assert not (track == other_track and start < other_start < end < other_end), request.trace_id
        zero = slices[0][1]
        assert [(start - zero, end - start) for _, start, end in slices] == [
            (bar.start_us, bar.took_us) for bar in request.bars
        ]
        with_more_tracks += len({track for track, *_ in slices}) > 1
    assert 0 < with_more_tracks < len(requests) / 2


@contextmanager
def receiver(*answers, limit_bytes=1 << 20, delay_s=0, tls=None):
    """On loopback, with nginx's limit. It gives these answers in turn (a status, headers and a body), and then 200."""
    answers, taken = iter(answers), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status, headers, reply = (413, {}, b"") if len(body) > limit_bytes else next(answers, (200, {}, b"{}"))
            taken.extend([(self.path, self.headers, body)] * (status == 200))
            threading.Event().wait(delay_s)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", taken
        finally:
            server.shutdown()


def test_a_daemon_sends_its_kept_traces_and_its_exemplars_carry_their_ids(tmp_path):
    troubled = [each for each in analysed(CASE)[0] if each["total_us"] >= 3000 or each["outcome"] == "error"]

    def roots():
        return [span for *_, body in taken for span in spans_in(body) if not span.parent_span_id]

    def exemplars():
        text = daemon.get("/metrics", {"Accept": "application/openmetrics-text; version=1.0.0"})
        return [
            each.exemplar.labels
            for family in text_string_to_metric_families(text)
            for each in family.samples
            if each.exemplar
        ]

    options = "--from-start", "--slow", "3ms", "--ttl", "200ms", "--otlp-header", "X-Scope-OrgID=team"
    with receiver() as (url, taken), Daemon(tmp_path, CASE, "--otlp", url, *options) as daemon:
        daemon.wait_for("kvwatch_otlp_requests_total", len(troubled), result="sent")
        labels = eventually(exemplars)
        daemon.stop()

    assert sorted(attribute(span, "trace_id") for span in roots()) == sorted(each["trace_id"] for each in troubled)
    assert {each["otlp_trace_id"] for each in labels} <= {span.trace_id.hex() for span in roots()}
    assert {(path, headers["Content-Type"], headers["X-Scope-OrgID"]) for path, headers, _ in taken} == {
        ("/v1/traces", "application/json", "team")
    }


def test_a_burst_of_slow_requests_reaches_a_healthy_receiver_whole(tmp_path):
    records = access_records(RECORDINGS / "stall")
    slow_ids = {each.trace_id.replace("-", "") for each in records if each.total_us >= 5000}
    options = "--from-start", "--slow", "5ms", "--ttl", "500ms"

    def ids_taken():
        return {found.decode() for *_, body in list(taken) for found in re.findall(rb'"traceId":"(\w+)"', body)}

    with receiver() as (url, taken), Daemon(tmp_path, RECORDINGS / "stall", "--otlp", url, *options) as daemon:
        scrape = daemon.wait_for("kvwatch_otlp_requests_total", len(slow_ids))
        assert scrape.total("kvwatch_otlp_requests_total", result="queue_full") == 0
        eventually(lambda: slow_ids <= ids_taken())
        daemon.stop()

    assert sum(len(body) for *_, body in taken) > 8 << 20


@pytest.fixture
def target_for(monkeypatch):
    """Names in capitals are OpenTelemetry's variables, without the exporter's prefix."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)

    def parse(typed, *headers, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name if name.startswith("OTEL_") else f"OTEL_EXPORTER_OTLP_{name}", str(value))
        return target_from({"otlp": typed, "otlp_header": headers, "log_timezone": None})

    return parse


@pytest.mark.parametrize(
    ("typed", "variables", "url"),
    [
        (None, {"ENDPOINT": "http://c:4318", "TIMEOUT": "soon"}, None),
        ("env", {"ENDPOINT": "http://c:4318", "TRACES_ENDPOINT": ""}, "http://c:4318/v1/traces"),
        ("env", {"ENDPOINT": "http://c:4318/mycollector/"}, "http://c:4318/mycollector/v1/traces"),
        ("env", {"ENDPOINT": "http://other", "TRACES_ENDPOINT": "http://c:4318"}, "http://c:4318/"),
        ("env", {"TRACES_ENDPOINT": "https://c/ingest/?a=1"}, "https://c/ingest/?a=1"),
        ("http://tempo", {"ENDPOINT": "c:4317", "PROTOCOL": "grpc"}, "http://tempo/v1/traces"),
    ],
)
def test_the_endpoint_follows_the_specification_and_needs_the_option(target_for, typed, variables, url):
    target = target_for(typed, **variables)

    assert (target and target.url) == url


def test_headers_from_the_environment_go_only_to_their_own_receiver(target_for):
    variables = {"ENDPOINT": "http://c:4318", "HEADERS": "no=1", "TRACES_HEADERS": "A=Basic%20x%2C==, b = 2,"}

    assert target_for("http://c:4318/x", "B=3", **variables).headers == {"a": "Basic x,==", "b": "3"}
    assert target_for("http://c:431").headers == {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PROTOCOL", "grpc"),
        ("TIMEOUT", "10s"),
        ("TRACES_COMPRESSION", "zstd"),
        ("HEADERS", "secret"),
        ("HEADERS", "a=secret%0Ab"),
        ("CERTIFICATE", "/no/such/file"),
        ("TRACES_ENDPOINT", "secret:4317"),
    ],
)
def test_a_bad_variable_is_named_without_its_value(target_for, name, value):
    with pytest.raises(UsageError, match=f"OTEL_EXPORTER_OTLP_{name}") as refusal:
        target_for("env", ENDPOINT="https://c", **{name: value})

    assert value not in str(refusal.value)


def sink_for(target, **settings):
    settings = Settings(Path(), Path(), otlp=target, **settings)
    return otlp.otlp_sink(SimpleNamespace(settings=settings, directory=Directory()))


def keep(sink, count):
    for number in range(count):
        sink.observe(Batch([], [Evidence(Request(f"t{number}", "sdk", "get", 0, 10**15, 9000))]))
    return sink


def counts(sink):
    readings = Readings()
    sink.add_readings(readings)
    return {result: count for (result,), count in readings.values[catalogue.OTLP_REQUESTS].items() if count}


def rejecting(spans):
    return 200, {}, json.dumps({"partialSuccess": {"rejectedSpans": spans, "errorMessage": "too old"}}).encode()


BINARY_REJECTION = ExportTraceServiceResponse(partial_success={"rejected_spans": 3}).SerializeToString()


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        *(((status, {}, b""), "sent") for status in (429, 502, 503, 504)),
        *(((status, {}, b""), "rejected") for status in (302, 400, 401, 500)),
        *(((200, {}, reply), "sent") for reply in (b"", b"OK", b"[]", b'{"partialSuccess":null}')),
        (rejecting(0), "sent"),
        (rejecting("2"), "partly_rejected"),
        (rejecting(3), "rejected"),
        ((200, {"Content-Type": "application/x-protobuf"}, BINARY_REJECTION), "rejected"),
    ],
)
async def test_a_busy_receiver_is_tried_again_and_a_rejection_is_counted(target_for, answer, result):
    with receiver(answer) as (url, _):
        sink = keep(sink_for(target_for(url)), 3)

        await sink.close()
        await sink.close()

    assert counts(sink) == {result: 3}


@pytest.mark.parametrize(
    ("header", "least_s", "most_s"),
    [
        ("120", 120, 120),
        ("Sun, 09 Sep 2001 01:47:40 GMT", 60, 60),
        ("Sunday, 09-Sep-01 01:40:00 GMT", 1, 2),
        ("soon", 1, 2),
        ("9" * 30, 3600, 3600),
    ],
)
async def test_the_pause_is_what_retry_after_asks_for(target_for, monkeypatch, header, least_s, most_s):
    async def stop_at_the_pause(pause_s):
        raise InterruptedError(pause_s)

    monkeypatch.setattr(otlp, "time", SimpleNamespace(time=lambda: 10**9))  # 2001-09-09 01:46:40 UTC
    monkeypatch.setattr(otlp, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": stop_at_the_pause}))
    with receiver((429, {"Retry-After": header}, b"")) as (url, _), pytest.raises(InterruptedError) as pause:
        await keep(sink_for(target_for(url)), 1).run()

    assert least_s <= pause.value.args[0] <= most_s


@pytest.mark.parametrize(("limit_bytes", "result"), [(20_000, "sent"), (100, "rejected")])
async def test_a_batch_that_is_too_large_is_split(target_for, limit_bytes, result):
    with receiver(limit_bytes=limit_bytes) as (url, taken):
        sink = keep(sink_for(target_for(url)), 50)
        await sink.close()

    arrived = [attribute(span, "trace_id") for *_, body in taken for span in spans_in(body)]
    assert counts(sink) == {result: 50}
    assert sorted(arrived) == sorted(f"t{number}" for number in range(counts(sink).get("sent", 0)))


async def test_a_burst_of_20000_fits_the_queue_and_arrives_even_at_a_stop(target_for, monkeypatch):
    monkeypatch.setattr(otlp, "_LAST_TRY_S", 60)
    monkeypatch.setattr(otlp, "_MAX_STOP_S", 600)
    usual = next(each for each in troubled_in(RECORDINGS / "release-0.8.0") if len(each.bars) == 8)
    with receiver(delay_s=0.1) as (url, taken):
        sink = sink_for(target_for(url))
        for _ in range(20_000):
            sink.observe(Batch([], [Evidence(usual)]))
        await sink.close()

    assert counts(sink) == {"sent": 20_000}
    assert sum(body.count(b'"spanId"') for *_, body in taken) == 20_000 * 8


@pytest.fixture
def key_and_certificate(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate


async def test_protobuf_and_gzip_over_mutual_tls_carry_what_json_carries(target_for, key_and_certificate):
    key, certificate = key_and_certificate
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    files = {"CERTIFICATE": certificate, "CLIENT_CERTIFICATE": certificate, "TRACES_CLIENT_KEY": key}
    resource = {"OTEL_SERVICE_NAME": "cache", "OTEL_RESOURCE_ATTRIBUTES": "site=a%20b,k8s.pod.name=sidecar"}
    requests = [*troubled_in(CASE), Request("in-the-year-8307", "sdk", "get", 0, 2 * 10**17, 9000)]
    with receiver(tls=tls) as (url, taken):
        for form in ({}, {"PROTOCOL": "http/protobuf", "COMPRESSION": "GZIP"}):
            sink = sink_for(target_for("env", ENDPOINT=url, **files, **resource, **form))
            for request in requests:
                sink.observe(Batch([], [Evidence(request)]))
            await sink.close()

    (*_, text), (_, headers, binary) = taken
    assert (headers["Content-Type"], headers["Content-Encoding"]) == ("application/x-protobuf", "gzip")
    assert ExportTraceServiceRequest.FromString(gzip.decompress(binary)) == message_in(text)
    attributes = message_in(text).resource_spans[0].resource.attributes
    expected = {"service.name": "cache", "site": "a b", "k8s.pod.name": requests[0].clock}
    assert {each.key: each.value.string_value for each in attributes} == expected


async def test_a_receiver_that_hangs_costs_only_the_bounded_queue(target_for):
    connections = []
    async with await asyncio.start_server(lambda reader, writer: connections.append(writer), "127.0.0.1", 0) as server:
        target = target_for(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", TIMEOUT=50)
        sink = keep(sink_for(target, max_memory_bytes=48_000), 100)

        await sink.close()
        for connection in connections:
            connection.close()

    assert target.timeout_s == 0.05
    assert list(counts(sink)) == ["queue_full"]
    assert 80 < counts(sink)["queue_full"] < 100
