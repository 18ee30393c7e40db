"""Serves the figures that `kvwatch watch` shows."""

import msgspec
from aiohttp import web

from kvwatch.live.screen import ROUTE, screen_of
from kvwatch.serve.http import Routes, language_of
from kvwatch.serve.sink import Context, Sink
from kvwatch.stats.activity import Activity


class WatchSink(Sink):
    """Serves the last minute of the tally as JSON."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._activity = Activity(context.tally)

    def routes(self) -> Routes:
        return {ROUTE: self._serve}

    def advance(self, now_s: float) -> None:
        self._activity.advance(now_s)

    async def _serve(self, call: web.Request) -> web.Response:
        context = self.context
        screen = screen_of(
            self._activity, context.clock_offsets_us, context.incidents.gauged, context.caveats().sentences(),
            language_of(call, context.settings.lang), not context.sees_all_requests,
        )  # fmt: skip
        return web.Response(body=msgspec.json.encode(screen), content_type="application/json")
