"""The HTTP server, on aiohttp: who may see what, and for how long a client may stay connected."""

import asyncio
import base64
import errno
import hmac
import ipaddress
import os
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Final

import structlog
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from kvwatch.base.errors import KvwatchError, UsageError
from kvwatch.base.own_log import log_internal_error
from kvwatch.base.text import LANGUAGES
from kvwatch.serve.settings import Settings
from kvwatch.tail import open_files

PUBLIC_ROUTES: Final = frozenset({"/metrics", "/healthz", "/readyz"})
CONNECTION_LIFE_S: Final = 30
_CHUNK_BYTES: Final = 64 << 10
_REFUSED: Final = re.compile(r";\s*q\s*=\s*0(\.0*)?\s*(;|$)")
_PAGES_CLOSED: Final = (
    "Pages show keys from the logs, so beyond loopback they need --password or --open-pages.\n"
    "/metrics, /healthz and /readyz are served.\n"
)
_UNKNOWN_HOST: Final = (
    "These pages have no password, so they answer only to localhost and to IP addresses. Otherwise a web site could "
    "read them through a browser on this machine.\n"
    "Behind a reverse proxy, give its name with --allow-host, or set --password.\n"
)

# The handlers of GET and HEAD, by path in aiohttp's notation, such as `/trace/{trace_id}`.
Routes = dict[str, Handler]

log = structlog.get_logger()


def plain(text: str | bytes, status: int = HTTPStatus.OK) -> web.Response:
    body = text.encode(errors="replace") if isinstance(text, str) else text
    return web.Response(body=body, status=status, content_type="text/plain", charset="utf-8")


def html(page: str, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(text=page, status=status, content_type="text/html")


def html_if_news(call: web.Request, tag: str, render: Callable[[], str], status: int = HTTPStatus.OK) -> web.Response:
    """An open page asks again every two seconds, with its ETag. It gets 304 for as long as that is `tag`."""
    is_same = call.headers.get(hdrs.IF_NONE_MATCH) == tag
    response = web.Response(status=HTTPStatus.NOT_MODIFIED) if is_same else html(render(), status)
    response.headers.update({hdrs.ETAG: tag, hdrs.CACHE_CONTROL: "no-cache"})
    return response


def redirect(location: str) -> web.Response:
    """The location is relative, so that it holds behind a proxy that adds a prefix."""
    return web.Response(status=HTTPStatus.FOUND, headers={hdrs.LOCATION: location})


def language_of(call: web.Request, default: str) -> str:
    """The language that `?lang=` asks for, if kvwatch has it."""
    asked = call.query.get("lang", "")
    return asked if asked in LANGUAGES else default


def accepted(call: web.Request, header: str) -> list[str]:
    """The entries of a header such as Accept-Encoding, in lower case, without those that `q=0` refuses."""
    entries = ",".join(call.headers.getall(header, [])).lower().split(",")
    return [entry.strip() for entry in entries if not _REFUSED.search(entry)]


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


@asynccontextmanager
async def serving(settings: Settings, routes: Routes) -> AsyncIterator[str]:
    """Serves the routes until the block ends. Yields the server's URL."""
    gate = _Gate(settings)
    application = web.Application(middlewares=[gate.answer])
    application.add_routes(web.get(path, handler) for path, handler in (_other_spellings(routes) | routes).items())
    runner = web.AppRunner(application, shutdown_timeout=0.1)
    await runner.setup()
    handlers = runner.server
    assert handlers is not None
    connections: list[_Connection] = []
    server = await _listen(lambda: _Connection(handlers, connections), settings.host, settings.port)
    try:
        addresses = [listener.getsockname()[:2] for listener in server.sockets]
        gate.is_on_loopback = all(is_loopback(host) for host, _ in addresses)
        host, port = addresses[0]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        is_open = settings.open_pages or gate.is_on_loopback
        pages = "password" if settings.password is not None else "open" if is_open else "closed"
        log.info("listening", url=url, pages=pages)
        yield url
    finally:
        server.close()
        while connections:
            connections[0].cut_off()
        await runner.cleanup()


class _Gate:
    """Every request passes through here. It checks access, calls the route's handler, and sends the response."""

    def __init__(self, settings: Settings) -> None:
        self.is_on_loopback = False
        self._settings = settings
        self._names = {_name_of(host) for host in ("localhost", socket.gethostname(), *settings.allowed_hosts)}

    @web.middleware
    async def answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        refusal = self._refusal(request)
        response = await _handle(request, handler) if refusal is None else refusal
        log.debug("http_request", path=request.path[:200], status=response.status, client=request.remote)
        return await _send(request, response)

    def _refusal(self, call: web.Request) -> web.Response | None:
        if call.path in PUBLIC_ROUTES:
            return None
        if self._settings.password is None:
            if self._settings.open_pages or (self.is_on_loopback and self._is_own_host(call)):
                return None
            return plain(_UNKNOWN_HOST if self.is_on_loopback else _PAGES_CLOSED, HTTPStatus.FORBIDDEN)
        if _has_password(call, self._settings.password):
            return None
        response = plain("401: Unauthorized\n", HTTPStatus.UNAUTHORIZED)
        response.headers[hdrs.WWW_AUTHENTICATE] = 'Basic realm="kvwatch", charset="UTF-8"'
        return response

    def _is_own_host(self, call: web.Request) -> bool:
        """A web site can point its own name at loopback. Its scripts can send X-Forwarded-Host, but not Via."""
        name = _name_of(call.headers.get(hdrs.HOST, "localhost"))
        with suppress(ValueError):
            return ipaddress.ip_address(name) is not None
        return name in self._names or name.endswith(".localhost") or hdrs.VIA in call.headers


class _Connection(web.RequestHandler):
    """One client's connection, with two limits that aiohttp lacks, so that clients that hang cannot keep a scrape out.

    It is cut off after `CONNECTION_LIFE_S`, or sooner if it is the oldest when there are too many (64 at most).
    """

    def __init__(self, handlers: web.Server, connections: list["_Connection"]) -> None:
        super().__init__(handlers, loop=asyncio.get_running_loop())
        self._all = connections  # the open ones, oldest first
        self._has_received = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert isinstance(transport, asyncio.Transport)
        self._abort = transport.abort
        self._deadline = asyncio.get_running_loop().call_later(CONNECTION_LIFE_S, self.cut_off)
        self._all.append(self)
        if len(self._all) > open_files.shares().connections:
            self._all[0].cut_off()

    def data_received(self, data: bytes) -> None:
        self._has_received = True
        super().data_received(data)

    def eof_received(self) -> bool:  # type: ignore[override]
        """True keeps the connection open: a client such as `nc` closes its side, and then waits for the answer."""
        return self._has_received

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def log_exception(self, *args: object, **details: object) -> None:
        """aiohttp calls this for a malformed request, which any port scanner sends."""
        log.debug("http_request_malformed", error=repr(details.get("exc_info"))[:200])

    def cut_off(self) -> None:
        self._forget()
        self._abort()

    def _forget(self) -> None:
        self._deadline.cancel()
        with suppress(ValueError):
            self._all.remove(self)


def _other_spellings(routes: Routes) -> Routes:
    """A path with a slash too many or too few at its end leads to the right one."""

    async def lead_on(call: web.Request) -> web.Response:
        name = call.path.strip("/")
        location = f"../{name}" if call.path.endswith("/") else f"{name}/"
        return redirect(f"{location}?{call.rel_url.raw_query_string}".removesuffix("?"))

    fixed = [path for path in routes if re.fullmatch(r"/\w+/?", path)]
    return {path[:-1] if path.endswith("/") else f"{path}/": lead_on for path in fixed}


async def _handle(call: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(call)
    except web.HTTPException as refusal:
        response = plain(f"{refusal.text}\n", refusal.status)
        response.headers.update({**refusal.headers, hdrs.CONTENT_TYPE: response.headers[hdrs.CONTENT_TYPE]})
        return response
    except Exception as error:
        log_internal_error(error, route=call.path[:200])
        return plain("internal error; kvwatch's log names it\n", HTTPStatus.INTERNAL_SERVER_ERROR)


async def _send(call: web.Request, response: web.StreamResponse) -> web.StreamResponse:
    """Sends a large body a chunk at a time, so that a client that does not read holds no copy of it in memory."""
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.force_close()  # a connection that was used again could reach its time limit in the middle of a scrape
    body = response.body if isinstance(response, web.Response) else None
    if not isinstance(body, bytes) or len(body) <= _CHUNK_BYTES or call.method == hdrs.METH_HEAD:
        return response
    stream = web.StreamResponse(status=response.status, headers=response.headers)
    stream.content_length = len(body)
    stream.force_close()
    with suppress(ConnectionError):
        await stream.prepare(call)
        for start in range(0, len(body), _CHUNK_BYTES):
            await stream.write(body[start : start + _CHUNK_BYTES])
    return stream


async def _listen(connect: Callable[[], _Connection], host: str, port: int) -> asyncio.Server:
    try:
        return await asyncio.get_running_loop().create_server(connect, host, port)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == errno.EADDRINUSE:
            raise KvwatchError(f"cannot listen on {host}:{port}: the port is in use; give another --listen") from None
        cause = os.strerror(number) if number > 0 else getattr(error, "strerror", None) or "no such address here"
        raise UsageError(f"--listen: cannot listen on {host}:{port}: {cause}") from None


def _name_of(host: str) -> str:
    """Without its port, and without the brackets of an IPv6 address."""
    return re.sub(r":\d*$", "", host.strip()).strip("[]").removesuffix(".").lower()


def _has_password(call: web.Request, password: str) -> bool:
    """Any user name will do. The password is compared as bytes, since it need not be UTF-8."""
    scheme, _, encoded = call.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    with suppress(ValueError):
        given = base64.b64decode(encoded).partition(b":")[2]
        return scheme.lower() == "basic" and hmac.compare_digest(given, os.fsencode(password))
    return False
