"""OTLP's binary form. It is imported only for a receiver that needs it, because protobuf takes memory."""

import json
import re
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service


def request_from_json(text: bytes) -> bytes:
    return bytes(service.ExportTraceServiceRequest(**json.loads(text, object_hook=_fields)).SerializeToString())


def rejection_in(reply: bytes) -> tuple[int, str]:
    """How many spans the receiver rejected, and why."""
    try:
        partial = service.ExportTraceServiceResponse.FromString(reply).partial_success
    except DecodeError:
        return 0, ""
    return partial.rejected_spans, partial.error_message


def _fields(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON has ids and 64-bit numbers as text."""
    return {
        _snake_case(name): bytes.fromhex(value)
        if name.endswith("Id")
        else int(value)
        if name.endswith(("Nano", "intValue"))
        else value
        for name, value in fields.items()
    }


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()
