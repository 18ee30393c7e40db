"""The datasystem's trace ids as OpenTelemetry's, which are 32 hexadecimal digits."""

import hashlib
import re
from typing import Final

_UUID: Final = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE | re.ASCII)


def otlp_trace_id(trace_id: str) -> str:
    """A UUID loses its dashes. Any other id becomes the first 32 digits of its SHA-256."""
    digits = trace_id.replace("-", "").lower()
    if _UUID.fullmatch(trace_id) and digits.strip("0"):  # all zeros stands for "no id" there
        return digits
    return hashlib.sha256(trace_id.encode(errors="replace")).hexdigest()[:32]
