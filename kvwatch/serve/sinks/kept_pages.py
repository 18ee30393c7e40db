"""Serves what the flight recorder holds: `/trace/<id>`, `/search`, `/incidents`, and the pages of one incident."""

import asyncio
import time
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Final
from urllib.parse import quote

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from kvwatch.base.errors import KvwatchError
from kvwatch.base.text import Text
from kvwatch.diagnose.evidence import evidence_of
from kvwatch.diagnose.request import Request
from kvwatch.incidents.incident import Incident
from kvwatch.join.offsets import real_offsets
from kvwatch.report import lookup_pages, page
from kvwatch.report.content import Content
from kvwatch.report.kept import INCIDENT_REQUESTS, KeptData, kept_incident, kept_incidents
from kvwatch.report.limits import MAX_ID_CHARS
from kvwatch.report.markup import log_file_name
from kvwatch.serve.http import Routes, html, html_if_news, language_of, plain, redirect
from kvwatch.serve.sink import Context, Sink
from kvwatch.store.row_ids import Search

_MAX_QUERY_CHARS: Final = 1024
_SURE_ID_CHARS: Final = 8  # a status such as 1002 may also be the start of an id
_FRESH_S: Final = 15  # a page whose incidents have not changed is made again this often, for what else it shows

# Makes the answer in a thread, from the call, the page's language, and what the service knows at that moment.
_Answer = Callable[[web.Request, str, Content], web.Response]


def known_now(context: Context) -> Content:
    """What every page needs of the service. Call it on the event loop."""
    return Content(
        periods=[],
        slow=context.settings.slow,
        objectives=context.settings.objectives,
        incidents=[*context.incidents.recent, *context.incidents.open],
        changes=context.incidents.timeline.in_order(),
        resources=context.incidents.resources,
        offsets_us=real_offsets(context.clock_offsets_us),
        directory=context.directory,
    )


def skip_of(call: web.Request) -> int:
    """How many rows of a long list `?skip=` passes over."""
    text = call.query.get("skip", "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0


class KeptPagesSink(Sink):
    """It only reads. In a joiner, requests are also asked of the other joiners."""

    def routes(self) -> Routes:
        answers: dict[str, _Answer] = {
            "/trace/{trace_id:.+}": self._trace,
            "/search": self._search,
            "/incidents": self._incident_list,
            "/incidents/{key}": self._incident,
            "/requests-of-{key}": self._incident_requests,
        }
        return {path: self._in_thread(answer) for path, answer in answers.items()}

    @property
    def _kept(self) -> KeptData:
        return self.context.kept

    def _in_thread(self, answer: _Answer) -> Handler:
        async def handle(call: web.Request) -> web.Response:
            lang, known = language_of(call, self.context.settings.lang), known_now(self.context)
            try:
                return await asyncio.get_running_loop().run_in_executor(
                    self.context.page_thread, answer, call, lang, known
                )
            except KvwatchError as error:
                return plain(f"{error}\n", HTTPStatus.SERVICE_UNAVAILABLE)

        return handle

    def _trace(self, call: web.Request, lang: str, known: Content) -> web.Response:
        """The path holds a whole id, or the start of exactly one."""
        trace_id, root = call.match_info["trace_id"], "../" * (call.rel_url.raw_path.count("/") - 1)
        requests, warnings = self._find(trace_id)
        if not requests and (prefix := _as_id(trace_id)) and len(prefix) <= MAX_ID_CHARS:
            found = self._kept.search([Search(id_prefix=prefix)])
            ids, warnings = self._ids(prefix, found.requests[0]), warnings + found.warnings
            if len(ids) > 1 and call.query.get("format") != "log":
                return redirect(f"{root}search?q={quote(trace_id, safe='')}&lang={lang}")
            if len(ids) == 1:
                trace_id = ids.pop()
                requests, failure = self._find(trace_id)
                warnings = warnings or failure
        status = HTTPStatus.OK if requests else HTTPStatus.SERVICE_UNAVAILABLE if warnings else HTTPStatus.NOT_FOUND
        if call.query.get("format") == "log":
            if not requests:
                return plain("".join(f"{each.say(lang)}\n" for each in warnings), status)
            response = plain(b"".join(dict.fromkeys(evidence_of(each) for each in requests)))
            response.headers[hdrs.CONTENT_DISPOSITION] = f'attachment; filename="{log_file_name(trace_id)}"'
            return response
        ends_us = [each.end_us - known.offsets_us.get(each.clock, 0) for each in requests]
        during = [each for each in self._incidents(known) if any(each.start_us <= at < each.end_us for at in ends_us)]
        content = replace(known, incidents=during, warnings=warnings)
        return html(lookup_pages.trace_page(trace_id, requests, content, lang, root), status)

    def _search(self, call: web.Request, lang: str, known: Content) -> web.Response:
        query = call.query.get("q", "")[:_MAX_QUERY_CHARS].strip()
        if not query:
            return html(lookup_pages.search_page("", {}, [], known, lang))
        pods = {pod.lower(): pod for pod in list(known.directory.pods.values())}
        pod, prefix = pods.get(query.lower()) or known.name(query), _as_id(query)
        searches = {"id_prefix": Search(id_prefix=prefix), "key": Search(key=query), "pod": Search(pod=pod)}
        answer = self._kept.search(list(searches.values()))
        found = dict(zip(searches, answer.requests, strict=True))
        ids = self._ids(prefix, found["id_prefix"])
        if not (found["key"] or found["pod"] or (ids and len(prefix) >= _SURE_ID_CHARS)):  # no index helps with these
            by_word = self._kept.search([Search(word=query)])
            found["word"], answer = by_word.requests[0], by_word if by_word.silent else answer
        if len(ids) == 1 and not (found["key"] or found["pod"] or found.get("word") or answer.silent):
            return redirect(f"trace/{quote(ids.pop(), safe='', errors='replace')}?lang={lang}")
        incidents = self._incidents(known)
        named = [each for each in incidents if pod.lower() in map(str.lower, each.suspects) or each.key == query]
        content = replace(known, incidents=incidents[: lookup_pages.INCIDENTS_PER_PAGE], warnings=answer.warnings)
        return html(lookup_pages.search_page(query, found, named, content, lang))

    def _incident_list(self, call: web.Request, lang: str, known: Content, unknown_key: str = "") -> web.Response:
        def render() -> str:
            return lookup_pages.incidents_page(self._incidents(known), skip_of(call), lang, tag, unknown_key)

        tag = _tag_of(known.incidents)
        return html_if_news(call, tag, render, HTTPStatus.NOT_FOUND if unknown_key else HTTPStatus.OK)

    def _incident(self, call: web.Request, lang: str, known: Content) -> web.Response:
        if (incident := self._asked_for(call, known)) is None:
            return self._incident_list(call, lang, known, call.match_info["key"])
        tag = _tag_of(incident)
        return html_if_news(call, tag, partial(lookup_pages.incident_page, incident, self._kept, known, lang, tag))

    def _incident_requests(self, call: web.Request, lang: str, known: Content) -> web.Response:
        """The main page, for the time of one incident. Like that page, it stands at the root."""
        if (incident := self._asked_for(call, known)) is None:
            return redirect(f"incidents/{quote(call.match_info['key'], safe='', errors='replace')}?lang={lang}")

        def render() -> str:
            content = self._kept.incident_content(incident, known)
            content = self._kept.with_period(content, incident.start_us, incident.end_us, INCIDENT_REQUESTS)
            return page.render(content, lang, page.PageForm.SERVED, tag).decode()

        tag = _tag_of(incident.open)
        return html_if_news(call, tag, render)

    def _asked_for(self, call: web.Request, known: Content) -> Incident | None:
        key = call.match_info["key"]
        judged = next((each for each in reversed(known.incidents) if each.key == key), None)
        return judged or kept_incident(self._kept.store, key)

    def _incidents(self, known: Content) -> list[Incident]:
        """The newest first. The judge's are newer than their stored copies."""
        by_key = {each.key: each for each in (*kept_incidents(self._kept.store), *known.incidents)}
        return sorted(by_key.values(), key=lambda each: (-each.start_us, each.key))

    def _find(self, trace_id: str) -> tuple[list[Request], list[Text]]:
        """Its requests, or why they cannot be had."""
        try:
            return self._kept.find_trace(trace_id) if trace_id.isprintable() else [], []
        except KvwatchError as error:
            return [], [Text(str(error), str(error))]

    def _ids(self, prefix: str, found: list[Request]) -> set[str]:
        """A search does not reach the examples of incidents that have outlived the other requests."""
        return {each.trace_id for each in found} | set(self._kept.store.trace_ids(prefix, 2, True))


def _tag_of(shown: object) -> str:
    """An ETag that lasts until `shown` changes or the page is old."""
    return f'"{zlib.crc32(repr(shown).encode()):x}-{time.monotonic() // _FRESH_S:.0f}"'


def _as_id(text: str) -> str:
    """An id that was copied from a terminal or a chat may have come with spaces, or with a line break inside."""
    return "".join(text.split())
