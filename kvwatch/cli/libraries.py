"""Loads libraries without their optional parts, which would take longer to load than they do."""

import importlib
import sys
from typing import Final

_UNUSED: Final = {
    "structlog": "rich",  # draws tracebacks, and kvwatch logs none
    "nats": "aiohttp",  # speaks WebSocket, which --nats does not accept
}


def load(library: str) -> None:
    unused = _UNUSED.get(library)
    if unused is None or unused in sys.modules:
        importlib.import_module(library)
        return
    sys.modules[unused] = None  # type: ignore[assignment]
    try:
        importlib.import_module(library)
    finally:
        del sys.modules[unused]
