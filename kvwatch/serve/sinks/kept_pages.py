"""Serves what the flight recorder holds: `/trace/<id>`, `/search`, `/incidents` and `/incidents/<key>`."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from typing import Final
from urllib.parse import quote

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.evidence import evidence_of
from kvwatch.incidents.incident import Incident
from kvwatch.join.offsets import real_offsets
from kvwatch.report import lookup_pages, page
from kvwatch.report.content import Content
from kvwatch.report.kept import KeptData, Search, kept_incidents
from kvwatch.report.limits import MAX_ID_CHARS
from kvwatch.report.markup import log_file_name
from kvwatch.serve.http import Routes, html, language_of, plain
from kvwatch.serve.sink import Context, Sink

_MAX_QUERY_CHARS: Final = 1024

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
        requests = self._kept.find_trace(trace_id) if trace_id.isprintable() else []
        ids = [] if requests else self._ids_starting(trace_id)
        if len(ids) == 1:
            trace_id, requests = ids[0], self._kept.find_trace(ids[0])
        status = HTTPStatus.OK if requests else HTTPStatus.NOT_FOUND
        if call.query.get("format") == "log":
            response = plain(b"".join(dict.fromkeys(evidence_of(each) for each in requests)), status)
            if requests:
                response.headers[hdrs.CONTENT_DISPOSITION] = f'attachment; filename="{log_file_name(trace_id)}"'
            return response
        if len(ids) > 1:
            return _redirect(f"{root}search?q={quote(trace_id, safe='')}&lang={lang}")
        ends_us = [each.end_us - known.offsets_us.get(each.clock, 0) for each in requests]
        during = [each for each in self._incidents(known) if any(each.start_us <= at < each.end_us for at in ends_us)]
        return html(lookup_pages.trace_page(trace_id, requests, replace(known, incidents=during), lang, root), status)

    def _search(self, call: web.Request, lang: str, known: Content) -> web.Response:
        query = call.query.get("q", "")[:_MAX_QUERY_CHARS].strip()
        if not query:
            return html(lookup_pages.search_page("", {}, [], known, lang))
        pods = {pod.lower(): pod for pod in list(known.directory.pods.values())}
        pod, prefix = pods.get(query.lower()) or known.name(query), _as_id(query)
        searches = {"id_prefix": Search(id_prefix=prefix), "key": Search(key=query), "pod": Search(pod=pod)}
        answer = self._kept.search(list(searches.values()))
        found = dict(zip(searches, answer.requests, strict=True))
        ids = {each.trace_id for each in found["id_prefix"]} or set(self._kept.store.trace_ids(prefix, 2, True))
        if len(ids) == 1 and not (found["key"] or found["pod"] or answer.silent):
            return _redirect(f"trace/{quote(ids.pop(), safe='', errors='replace')}?lang={lang}")
        incidents = self._incidents(known)
        named = [each for each in incidents if pod in each.suspects or each.key == query]
        content = replace(known, incidents=incidents[: lookup_pages.INCIDENTS_PER_PAGE], warnings=answer.warnings)
        return html(lookup_pages.search_page(query, found, named, content, lang))

    def _incident_list(self, call: web.Request, lang: str, known: Content) -> web.Response:
        return html(lookup_pages.incidents_page(self._incidents(known), skip_of(call), lang))

    def _incident(self, call: web.Request, lang: str, known: Content) -> web.Response:
        key, incidents = call.match_info["key"], self._incidents(known)
        incident = next((each for each in incidents if each.key == key), None)
        if incident is None:
            return html(lookup_pages.incidents_page(incidents, 0, lang, unknown_key=key), HTTPStatus.NOT_FOUND)
        return html(page.render(self._kept.incident_content(incident, known), lang, page.PageForm.SERVED).decode())

    def _incidents(self, known: Content) -> list[Incident]:
        """The newest first. The judge's are newer than their stored copies."""
        by_key = {each.key: each for each in (*kept_incidents(self._kept.store), *known.incidents)}
        return sorted(by_key.values(), key=lambda each: (-each.start_us, each.key))

    def _ids_starting(self, text: str) -> list[str]:
        prefix = _as_id(text)
        if not prefix or len(prefix) > MAX_ID_CHARS:
            return []
        (requests,) = self._kept.search([Search(id_prefix=prefix)]).requests
        return sorted({each.trace_id for each in requests} | set(self._kept.store.trace_ids(prefix, 2, True)))


def _as_id(text: str) -> str:
    """An id that was copied from a terminal or a chat may have come with spaces, or with a line break inside."""
    return "".join(text.split())


def _redirect(location: str) -> web.Response:
    """The location is relative, so that it holds behind a proxy that adds a prefix."""
    return web.Response(status=HTTPStatus.FOUND, headers={hdrs.LOCATION: location})
