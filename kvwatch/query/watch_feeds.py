"""Where `kvwatch watch` gets its figures: from logs that it follows itself, from a daemon, or from a daemon's store."""

import errno
import os
import time
from base64 import b64encode
from http import HTTPStatus
from pathlib import Path
from typing import Final, Protocol

import aiohttp
import msgspec
from yarl import URL

from kvwatch.base.errors import KvwatchError, UsageError
from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.incidents.incident import incident_from_json
from kvwatch.incidents.live import TTL_MARGIN_S, LiveIncidents
from kvwatch.live.follow import follow, terminal_pipeline
from kvwatch.live.screen import ROUTE, SCREEN_VERSION, Screen, screen_of
from kvwatch.query.arrivals import NewInStores
from kvwatch.query.selection import Selection
from kvwatch.query.sources import directory_of, judged
from kvwatch.report.kept import sample_warnings
from kvwatch.serve.coverage import LogCoverage
from kvwatch.stats.activity import WINDOW_S, Activity
from kvwatch.stats.tally import MAX_LATEST, SharedTally
from kvwatch.store.stores import Stores

_ANSWER_TIMEOUT_S: Final = 10
_MAX_ANSWER_BYTES: Final = 4 << 20


class Feed(Protocol):
    """Gives a screen on demand. Both methods raise KvwatchError if they cannot."""

    title: str

    async def run(self) -> None:
        """Work in the background, if the feed has any."""
        return

    async def screen(self) -> Screen: ...


class LogFeed(Feed):
    """Follows log files with the daemon's engine. Filters apply to the figures, and not to incidents."""

    def __init__(
        self, paths: list[str], slow: SlowLimits, ttl_s: float, from_start: bool, selection: Selection, lang: str
    ) -> None:
        self.title = " ".join(paths)
        self._paths = paths
        self._lang = lang
        self._directory = Directory()
        self._selects = selection.predicate(self._directory)
        self._pipeline = terminal_pipeline(paths, Diagnoser(slow, self._directory), ttl_s, from_start)
        self._tally = SharedTally()
        self._activity = Activity(self._tally)
        self._incidents = LiveIncidents(ttl_s + TTL_MARGIN_S)
        self._offsets_us: dict[str, int] = {}
        self._has_read = False

    async def run(self) -> None:
        await follow(self._pipeline, self._observe)

    async def screen(self) -> Screen:
        reader = self._pipeline.reader
        notes = LogCoverage(reader, self._paths).caveats(reader.processes(), 0).sentences() if self._has_read else []
        return screen_of(self._activity, self._offsets_us, self._incidents.gauged, notes, self._lang)

    def _observe(self, requests: list[Request]) -> None:
        for request in requests:
            self._incidents.waiting.observe(request)
        self._tally.add(list(filter(self._selects, requests)))
        self._has_read, self._offsets_us = True, self._pipeline.pods.offsets.by_pod()
        self._incidents.add_resources(self._pipeline.reader.take_resources())
        self._incidents.advance(time.monotonic(), self._offsets_us, self._directory)
        self._activity.advance(time.monotonic())


class DaemonFeed(Feed):
    """Asks a running daemon or joiner."""

    def __init__(self, url: str, password: str | None, lang: str) -> None:
        try:
            base = URL(url if "://" in url else f"http://{url}")
            is_valid = base.scheme in ("http", "https") and bool(base.host)
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UsageError("--url: write it like http://127.0.0.1:9788")
        password, base = password or base.password, base.with_user(None)
        self.title = str(base)
        self._url = (base / ROUTE.lstrip("/")).with_query(lang=lang)
        self._headers = (
            {"Authorization": f"Basic {b64encode(b':' + os.fsencode(password)).decode()}"} if password else {}
        )

    async def screen(self) -> Screen:
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_TIMEOUT_S)) as session,
                session.get(self._url, headers=self._headers, allow_redirects=False) as answer,
            ):
                if answer.status != HTTPStatus.OK:
                    raise KvwatchError(f"{self.title} {_refusal(answer.status)}")
                if (answer.content_length or _MAX_ANSWER_BYTES) >= _MAX_ANSWER_BYTES:
                    raise KvwatchError(f"{self.title} does not answer as kvwatch does")
                screen = msgspec.json.decode(await answer.read(), type=Screen)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = "the connection was refused" if getattr(error, "errno", 0) == errno.ECONNREFUSED else str(error)
            raise KvwatchError(
                f"no daemon answers at {self.title}: {cause or 'timed out'}. Give --url, or PATHs"
            ) from None
        except msgspec.DecodeError:
            raise KvwatchError(f"{self.title} does not answer as kvwatch does") from None
        if screen.version != SCREEN_VERSION:
            raise KvwatchError(f"{self.title} runs a newer kvwatch; use that version to watch it")
        return screen


def _refusal(status: int) -> str:
    return {
        401: "asks for its password; give it in KVWATCH_PASSWORD",
        403: "serves no pages beyond loopback; start it with --password or --open-pages",
        404: "is no kvwatch, or one too old to be watched; give its --state-dir or its PATHs instead",
    }.get(status, f"answers with status {status}")


class StoreFeed(Feed):
    """Polls a daemon's state directory, which has only the slow and failed requests."""

    def __init__(self, state_dirs: list[Path], slow: SlowLimits | None, selection: Selection, lang: str) -> None:
        self._reader = Stores(state_dirs)
        self.title = self._reader.name
        self._slow = slow
        self._lang = lang
        self._selects = selection.predicate(directory_of(self._reader))
        self._tally = SharedTally()
        self._activity = Activity(self._tally)
        latest = (judged(each, slow) for _, each in self._reader.latest(MAX_LATEST))
        self._activity.latest += (each.as_json() for each in latest if each.troubled and self._selects(each))
        self._new_rows = NewInStores(self._reader)

    async def screen(self) -> Screen:
        self._activity.advance(time.monotonic())
        for _, request in self._new_rows:
            if self._selects(judged(request, self._slow)):
                self._tally.add([request])
        incidents = [incident_from_json(fields) for fields in self._reader.incidents() if fields.get("open")]
        notes = sample_warnings(self._reader, self._reader.span_us()[1] - WINDOW_S * SECOND_US, None, {})
        return screen_of(self._activity, self._reader.clock_offsets_us(), incidents, notes, self._lang, kept_only=True)
