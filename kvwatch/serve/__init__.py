"""The asyncio shell that runs tailer, join, metrics, recorder and pages together."""
