"""The asyncio shell that runs tailer, join, metrics, recorder and pages together."""

import sys
from importlib import import_module

# structlog loads rich, if it can, to draw tracebacks. kvwatch logs none, and that is a fifth of its start-up.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        import_module("structlog")
    finally:
        del sys.modules["rich"]
