"""A request's waterfall in the formats of other tools: OTLP for Tempo and Jaeger, and Chrome's JSON for Perfetto."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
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
    resource: dict[str, str] | None = None,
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
    first_id = int(hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16], 16)
    for number, (bar, parent) in enumerate(zip(bars[:max_spans], _parents(bars), strict=False)):
        fields = _bar_fields(bar, directory)
        span: dict[str, Any] = {
            "traceId": trace_id,
            "spanId": f"{first_id ^ number:016x}",
            "name": bar.label,
            "kind": _INTERNAL,
            "startTimeUnixNano": _nanoseconds(start_us + bar.start_us),
            "endTimeUnixNano": _nanoseconds(start_us + bar.start_us + bar.took_us),
        }
        if number:
            span["parentSpanId"] = f"{first_id ^ parent:016x}"
            span |= {"status": {"code": _STATUS_ERROR}} if bar.failed_path else {}
        else:
            fields |= _request_fields(request) | {"spans_left_out": len(bars[max_spans:]) if max_spans else 0}
            span |= _root_fields(request, lines, to_utc_us)
        span["attributes"] = _attributes({f"kvwatch.{name}": value for name, value in fields.items()})
        by_resource.setdefault(_resource(request, bar, directory, is_root=not number), []).append(span)
    return [
        {
            "resource": {
                "attributes": _attributes({"service.name": service, **(resource or {}), "k8s.pod.name": pod or None})
            },
            "scopeSpans": [{"scope": {"name": "kvwatch", "version": __version__}, "spans": spans}],
        }
        for (service, pod), spans in by_resource.items()
    ]


def perfetto_trace(
    requests: Sequence[Request], directory: Directory, zones: TimeZones, lines: Iterable[ExportedLine]
) -> dict[str, Any]:
    """Each request is a track of nested slices, with more for what overlaps. Each pod's lines are instants on one."""
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": process, "tid": 0, "ts": 0, "args": {"name": name}}
        for process, name in ((1, "requests"), (2, "log lines"))
    ]
    tracks: dict[tuple[object, ...], dict[str, int]] = {}

    def track(process: int, name: str, *key: int) -> dict[str, int]:
        if (name, *key) not in tracks:
            place = tracks[name, *key] = {"pid": process, "tid": len(tracks) + 1}
            events.append({"ph": "M", "name": "thread_name", **place, "ts": 0, "args": {"name": name}})
        return tracks[name, *key]

    to_utc_us = _to_utc_us(requests[0], zones) if requests else 0
    for request_number, request in enumerate(requests):
        start_us, bars = request.end_us - request.total_us + to_utc_us, _bars(request)
        for number, (bar, lane) in enumerate(zip(bars, _lanes(bars), strict=True)):
            arguments = _bar_fields(bar, directory) | ({} if number else _request_fields(request))
            place = track(1, f"{request.side} {request.op} {request.trace_id}", request_number, lane)
            times = {"ts": start_us + bar.start_us, "dur": bar.took_us}
            events.append({"ph": "X", "name": bar.label, "cat": bar.phase, **place, **times, "args": arguments})
    for line in lines:
        place = track(2, line.pod) | {"ts": line.at_us + to_utc_us}
        events.append({"ph": "i", "s": "t", "name": _headline(line), **place, "args": {"text": line.text}})
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _parents(bars: list[Bar]) -> Iterator[int]:
    """By their places in the list. The first bar stands for its own."""
    latest = [0]  # at each depth
    for number, bar in enumerate(bars):
        del latest[max(bar.depth, 1) :]
        yield latest[-1]
        latest.append(number)


def _lanes(bars: list[Bar]) -> list[int]:
    """A track shows only nesting. So a bar lies right under its parent, or else starts on a lane that is free."""
    parents, lanes = list(_parents(bars)), [0] * len(bars)
    ends_us = [bar.start_us + bar.took_us for bar in bars]
    open_by_lane: defaultdict[int, list[int]] = defaultdict(list)
    for number in sorted(range(len(bars)), key=lambda each: (bars[each].start_us, -ends_us[each])):
        for lane in chain([lanes[parents[number]]], count()):
            above = open_by_lane[lane] = [each for each in open_by_lane[lane] if ends_us[each] > bars[number].start_us]
            if not above or (above[-1] == parents[number] and ends_us[number] <= ends_us[above[-1]]):
                above.append(number)
                lanes[number] = lane
                break
    return lanes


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
    return str(min(max(at_us, 0) * 1000, _MAX_INTEGER))  # one absurd date must not spoil a whole batch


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
