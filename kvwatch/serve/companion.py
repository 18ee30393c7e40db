"""SHIM: the old form of a sink, until the agent is a `Sink`."""

from typing import Any

from kvwatch.serve.sink import Context, Sink


class Companion:  # SHIM
    news = 0


class CompanionSink(Sink):  # SHIM
    def __init__(self, context: Context, old: Any) -> None:
        super().__init__(context)
        self._old = old
        for name in ("restore", "run", "save", "close", "add_readings", "observe_resources"):
            setattr(self, name, getattr(old, name))
        self.observe_traces = old.observe  # type: ignore[method-assign]

    def finish_sweep(self, now_s: float) -> None:
        next(self._old.advance(now_s).__await__(), None)
        self.unsaved_changes = self._old.news
