"""Traces for other tools. OTLP is read back with opentelemetry-proto's own classes."""

import asyncio
import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.evidence import Evidence
from kvwatch.diagnose.request import Request
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.offline.times import TimeZones
from kvwatch.serve.settings import OtlpTarget
from kvwatch.serve.sinks import otlp
from support.offline import analysed, sdk_get
from support.processes import Daemon, eventually
from support.samples import FIELD_CASES, RECORDINGS, access_records

CASE = FIELD_CASES / "get-rpc-timeout-retry"


def spans_in(text):
    """OTLP's JSON differs from protobuf's in one thing: ids are hexadecimal, and not base64."""

    def as_base64(fields):
        ids = {name: fields[name] for name in ("traceId", "spanId", "parentSpanId") if name in fields}
        return fields | {name: base64.b64encode(bytes.fromhex(each)).decode() for name, each in ids.items()}

    message = ParseDict(json.loads(text, object_hook=as_base64), ExportTraceServiceRequest())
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


@contextmanager
def receiver(*statuses):
    """On loopback. It answers with these statuses in turn, and then with 200."""
    answers, taken = iter(statuses), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), next(answers, 200)
            taken.extend([(self.path, self.headers, body)] * (status == 200))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", taken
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

    assert sum(len(body) for *_, body in taken) > otlp.MAX_QUEUE_BYTES


def sink_for(url):
    settings = SimpleNamespace(otlp=OtlpTarget(url, {}, TimeZones()))
    return otlp.OtlpSink(SimpleNamespace(settings=settings, directory=Directory()))


def keep(sink, count):
    for number in range(count):
        sink.keep(Evidence(Request(f"t{number}", "sdk", "get", 0, 10**15, 9000)))


def counts(sink):
    readings = Readings()
    sink.add_readings(readings)
    return tuple(readings.values[catalogue.OTLP_REQUESTS][result,] for result in ("sent", "queue_full", "rejected"))


@pytest.mark.parametrize(("status", "expected"), [(503, (3, 0, 0)), (400, (0, 0, 3))])
async def test_a_busy_receiver_is_tried_again_and_a_rejection_is_counted(status, expected):
    with receiver(status) as (url, _):
        sink = sink_for(url)
        keep(sink, 3)

        await sink.close()
        await sink.close()

    assert counts(sink) == expected


async def test_a_receiver_that_hangs_costs_only_the_bounded_queue(monkeypatch):
    monkeypatch.setattr(otlp, "MAX_QUEUE_BYTES", 4_000)
    monkeypatch.setattr(otlp, "_LAST_TRY_S", 0.05)
    connections = []
    async with await asyncio.start_server(lambda reader, writer: connections.append(writer), "127.0.0.1", 0) as server:
        sink = sink_for(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        keep(sink, 100)

        await sink.close()
        for connection in connections:
            connection.close()

    sent, dropped, rejected = counts(sink)
    assert (sent, rejected) == (0, 0)
    assert 80 < dropped < 100
