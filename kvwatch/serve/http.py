"""The HTTP server: who may see what, and for how long a client may hold on."""

import asyncio
import base64
import errno
import hmac
import ipaddress
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Final

import structlog

from kvwatch.base.errors import KvwatchError, UsageError
from kvwatch.serve.exchange import Call, Handler, Response, exchange, plain
from kvwatch.serve.settings import Settings

PUBLIC_ROUTES: Final = frozenset({"/metrics", "/healthz", "/readyz"})
MAX_CONNECTIONS: Final = 64
CONNECTION_LIFE_S: Final = 30
_PAGES_CLOSED: Final = (
    "Pages show keys from the logs, so beyond loopback they need --password or --open-pages.\n"
    "/metrics, /healthz and /readyz are served.\n"
)

Table = dict[str, Handler]  # by path; one that ends in `*` takes any longer path that begins so


class _Site:
    def __init__(self, routes: Table, password: str | None) -> None:
        self.pages_open = False
        self._routes = routes
        self._password = password

    async def answer(self, call: Call) -> Response:
        if call.path not in PUBLIC_ROUTES:
            if self._password is None and not self.pages_open:
                return plain(HTTPStatus.FORBIDDEN, _PAGES_CLOSED)
            if self._password is not None and not _has_password(call, self._password):
                challenge = "WWW-Authenticate", 'Basic realm="kvwatch", charset="UTF-8"'
                return plain(HTTPStatus.UNAUTHORIZED, "", challenge)
        handler = next((each for route, each in self._routes.items() if _takes(route, call.path)), None)
        if handler is None:
            return plain(HTTPStatus.NOT_FOUND)
        if call.method not in ("GET", "HEAD"):
            return plain(HTTPStatus.METHOD_NOT_ALLOWED, "", ("Allow", "GET,HEAD"))
        try:
            return await handler(call)
        except Exception as error:
            structlog.get_logger().error("internal_error", route=call.path[:200], error=repr(error))
            return plain(HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; kvwatch's log names it\n")


class _Connections:
    """Every connection ends after a fixed time, and the oldest makes way for a new one, so that clients that
    hang cannot keep a scrape out.
    """

    def __init__(self, answer: Handler) -> None:
        self._answer = answer
        self._open: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._open) >= MAX_CONNECTIONS:
            self._end(next(iter(self._open)))
        self._open[writer] = asyncio.create_task(self._serve(reader, writer))

    def end_all(self) -> None:
        for writer in list(self._open):
            self._end(writer)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError):
                async with asyncio.timeout(CONNECTION_LIFE_S):
                    await exchange(reader, writer, self._answer)
                    writer.close()
                    await writer.wait_closed()
        finally:
            self._open.pop(writer, None)
            writer.transport.abort()

    def _end(self, writer: asyncio.StreamWriter) -> None:
        self._open.pop(writer).cancel()
        writer.transport.abort()


@asynccontextmanager
async def serving(settings: Settings, routes: Table) -> AsyncIterator[str]:
    """Yields the server's URL."""
    site = _Site(routes, settings.password)
    connections = _Connections(site.answer)
    server = await _listen(connections, settings.host, settings.port)
    try:
        addresses = [listener.getsockname()[:2] for listener in server.sockets]
        site.pages_open = settings.open_pages or all(is_loopback(host) for host, _ in addresses)
        host, port = addresses[0]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        pages = "password" if settings.password is not None else "open" if site.pages_open else "closed"
        structlog.get_logger().info("listening", url=url, pages=pages)
        yield url
    finally:
        server.close()
        connections.end_all()


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


async def _listen(connections: _Connections, host: str, port: int) -> asyncio.Server:
    try:
        return await asyncio.start_server(connections.accept, host, port)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == errno.EADDRINUSE:
            raise KvwatchError(f"cannot listen on {host}:{port}: the port is in use; give another --listen") from None
        cause = os.strerror(number) if number > 0 else getattr(error, "strerror", None) or "no such address here"
        raise UsageError(f"--listen: cannot listen on {host}:{port}: {cause}") from None


def _takes(route: str, path: str) -> bool:
    return path.startswith(route[:-1]) and len(path) >= len(route) if route.endswith("*") else path == route


def _has_password(call: Call, password: str) -> bool:
    scheme, _, encoded = call.headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        given = base64.b64decode(encoded).partition(b":")[2]
        return scheme.lower() == "basic" and hmac.compare_digest(given, os.fsencode(password))
    return False
