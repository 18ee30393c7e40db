"""A request's waterfall in the formats of other tools: OTLP for Tempo and Jaeger, and Chrome's JSON for Perfetto."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Final, NamedTuple

from kvwatch import __version__
from kvwatch.base.trace_ids import otlp_trace_id
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.phases import PHASE_BY_NAME
from kvwatch.diagnose.request import ERROR, Bar, Request
from kvwatch.logs.operations import SDK
from kvwatch.logs.statuses import status_name
from kvwatch.offline.times import TimeZones

_INTERNAL, _SERVER, _CLIENT = 1, 2, 3  # OTLP's kinds of span
_STATUS_ERROR: Final = 2
_NOT_ATTRIBUTES: Final = frozenset({"end", "total_us", "phases", "tags"})
_MAX_INTEGER: Final = (1 << 63) - 1


class ExportedLine(NamedTuple):
    """A log line, with its time on the clock of the trace's first request."""

    at_us: int
    pod: str
    text: str


def otlp_resource_spans(
    request: Request,
    directory: Directory,
    zones: TimeZones,
    lines: Sequence[ExportedLine] = (),
    max_spans: int | None = None,
) -> list[dict[str, Any]]:
    """The entries of `resourceSpans` in OTLP's JSON: a span for each bar, and the lines as events of the first.

    The same request always gets the same ids, so sending it twice does no harm.
    """
    to_utc_us = _to_utc_us(request, zones)
    start_us = request.end_us - request.total_us + to_utc_us
    identity = f"{request.trace_id} {request.side} {request.op} {request.end_us} {request.pid} {request.thread}"
    trace_id = otlp_trace_id(request.trace_id or identity)
    bars = _bars(request)
    by_resource: dict[tuple[str, str], list[dict[str, Any]]] = {}
    open_ids: list[str] = []  # of the latest span at each depth
    for number, bar in enumerate(bars[:max_spans]):
        span_id = hashlib.sha256(f"{identity} {number}".encode(errors="replace")).hexdigest()[:16]
        del open_ids[max(bar.depth, 1) :]
        fields = _bar_fields(bar, directory)
        span: dict[str, Any] = {
            "traceId": trace_id,
            "spanId": span_id,
            "name": bar.label,
            "kind": _INTERNAL,
            "startTimeUnixNano": _nanoseconds(start_us + bar.start_us),
            "endTimeUnixNano": _nanoseconds(start_us + bar.start_us + bar.took_us),
        }
        if number:
            span["parentSpanId"] = open_ids[-1]
            span |= {"status": {"code": _STATUS_ERROR}} if bar.failed_path else {}
        else:
            fields |= _request_fields(request) | {"spans_left_out": len(bars[max_spans:]) if max_spans else 0}
            span |= _root_fields(request, lines, to_utc_us)
        span["attributes"] = _attributes({f"kvwatch.{name}": value for name, value in fields.items()})
        open_ids.append(span_id)
        by_resource.setdefault(_resource(request, bar, directory, is_root=not number), []).append(span)
    return [
        {
            "resource": {"attributes": _attributes({"service.name": service, "k8s.pod.name": pod or None})},
            "scopeSpans": [{"scope": {"name": "kvwatch", "version": __version__}, "spans": spans}],
        }
        for (service, pod), spans in by_resource.items()
    ]


def perfetto_trace(
    requests: Sequence[Request], directory: Directory, zones: TimeZones, lines: Iterable[ExportedLine]
) -> dict[str, Any]:
    """Each request is a track of nested slices, and each pod's lines are a track of instants."""
    events: list[dict[str, Any]] = []

    def name_track(process: int, thread: int, name: str) -> None:
        kind = "thread_name" if thread else "process_name"
        events.append({"ph": "M", "name": kind, "pid": process, "tid": thread, "ts": 0, "args": {"name": name}})

    to_utc_us = _to_utc_us(requests[0], zones) if requests else 0
    name_track(1, 0, "requests")
    for thread, request in enumerate(requests, start=1):
        name_track(1, thread, f"{request.side} {request.op} {request.trace_id}")
        start_us = request.end_us - request.total_us + to_utc_us
        for number, bar in enumerate(_bars(request)):
            arguments = _bar_fields(bar, directory) | ({} if number else _request_fields(request))
            place = {"pid": 1, "tid": thread, "ts": start_us + bar.start_us, "dur": bar.took_us}
            events.append({"ph": "X", "name": bar.label, "cat": bar.phase, **place, "args": arguments})
    name_track(2, 0, "log lines")
    threads: dict[str, int] = {}
    for line in lines:
        if line.pod not in threads:
            threads[line.pod] = len(requests) + len(threads) + 1
            name_track(2, threads[line.pod], line.pod)
        place = {"pid": 2, "tid": threads[line.pod], "ts": line.at_us + to_utc_us}
        events.append({"ph": "i", "s": "t", "name": _headline(line), **place, "args": {"text": line.text}})
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _to_utc_us(request: Request, zones: TimeZones) -> int:
    return replace(zones, utc=True).shown_us(request.end_us) - request.end_us


def _bars(request: Request) -> list[Bar]:
    """A request whose lines were lost still gets its one span."""
    if request.bars:
        return request.bars
    whole = Bar(0, request.op, request.dominant_phase or "", 0, ())
    whole.took_us = request.total_us
    return [whole]


def _bar_fields(bar: Bar, directory: Directory) -> dict[str, Any]:
    return {"phase": bar.phase, "own_us": bar.own_us, "owners": [directory.name(each) or "?" for each in bar.owners]}


def _request_fields(request: Request) -> dict[str, Any]:
    fields = {name: value for name, value in request.as_json().items() if name not in _NOT_ATTRIBUTES}
    fields |= {f"phases.{phase}_us": took_us for phase, took_us in request.phases.items()}
    return fields | {f"tags.{tag}": times for tag, times in request.tags.items()}


def _root_fields(request: Request, lines: Sequence[ExportedLine], to_utc_us: int) -> dict[str, Any]:
    events = [
        {
            "timeUnixNano": _nanoseconds(line.at_us + to_utc_us),
            "name": _headline(line),
            "attributes": _attributes({"k8s.pod.name": line.pod, "log.record.original": line.text}),
        }
        for line in lines
    ]
    status = {"code": _STATUS_ERROR, "message": status_name(request.status)} if request.outcome == ERROR else {}
    return {"name": request.op, "kind": _CLIENT if request.side == SDK else _SERVER, "events": events, "status": status}


def _resource(request: Request, bar: Bar, directory: Directory, is_root: bool) -> tuple[str, str]:
    """The service and the pod. A span that has no single owner, such as a call on a link, goes with the caller."""
    phase = PHASE_BY_NAME.get(bar.phase)
    if not is_root and phase is not None and phase.on_worker_side:
        return "datasystem-worker", directory.name(bar.owners[0]) if bar.owners else ""
    return f"datasystem-{request.side}", request.clock


def _headline(line: ExportedLine) -> str:
    return line.text.split("|", 7)[-1].strip().partition("\n")[0][:80]


def _nanoseconds(at_us: int) -> str:
    return str(max(at_us, 0) * 1000)


def _attributes(fields: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": name, "value": _any_value(value)} for name, value in fields.items() if value not in (None, [])]


def _any_value(value: Any) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and abs(value) <= _MAX_INTEGER:
        return {"intValue": str(value)}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_any_value, value))}}
    return {"stringValue": str(value)}
