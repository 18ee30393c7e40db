"""The HTTP server: who may see what, and for how long a client may hold on."""

import asyncio
import base64
import errno
import hmac
import ipaddress
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Final

import structlog
from aiohttp import web

from kvwatch.daemon.settings import Settings
from kvwatch.errors import KvwatchError, UsageError

PUBLIC_ROUTES: Final = frozenset({"/metrics", "/healthz", "/readyz"})
MAX_CONNECTIONS: Final = 64
CONNECTION_LIFE_S: Final = 30
_MAX_HEADER_BYTES: Final = 8190
_PAGES_CLOSED: Final = (
    "Pages show keys from the logs, so beyond loopback they need --password or --open-pages.\n"
    "/metrics, /healthz and /readyz are served.\n"
)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class _Guard:
    def __init__(self, password: str | None) -> None:
        self.pages_open = False
        self._password = password

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in PUBLIC_ROUTES:
            if self._password is None and not self.pages_open:
                raise web.HTTPForbidden(text=_PAGES_CLOSED)
            if self._password is not None and not _has_password(request, self._password):
                raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="kvwatch", charset="UTF-8"'})
        try:
            response = await handler(request)
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as error:
            structlog.get_logger().error("internal_error", route=request.path[:200], error=repr(error))
            raise web.HTTPInternalServerError(text="internal error; kvwatch's log names it\n") from None
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.force_close()
        return response


class _Connections:
    """Every connection ends after a fixed time, and the oldest makes way for a new one, so that clients that
    hang cannot keep a scrape out.
    """

    def __init__(self, server: web.Server) -> None:
        self._server = server
        self._deadlines: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    def accept(self) -> web.RequestHandler:
        if len(self._deadlines) >= MAX_CONNECTIONS:
            ended = [connection for connection in self._deadlines if connection.transport is None]
            self._end((ended or list(self._deadlines))[0])
        connection = self._server()
        self._deadlines[connection] = asyncio.get_running_loop().call_later(CONNECTION_LIFE_S, self._end, connection)
        return connection

    def _end(self, connection: web.RequestHandler) -> None:
        self._deadlines.pop(connection).cancel()
        if connection.transport is not None:
            connection.transport.abort()


@asynccontextmanager
async def serving(settings: Settings, routes: list[web.RouteDef]) -> AsyncIterator[str]:
    """Yields the server's URL."""
    guard = _Guard(settings.password)
    app = web.Application(middlewares=[guard.check], client_max_size=1024)
    app.add_routes(routes)
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=1, max_line_size=_MAX_HEADER_BYTES, max_field_size=_MAX_HEADER_BYTES
    )
    await runner.setup()
    try:
        assert runner.server is not None
        server = await _listen(_Connections(runner.server), settings.host, settings.port)
        addresses = [listener.getsockname()[:2] for listener in server.sockets]
        guard.pages_open = settings.open_pages or all(is_loopback(host) for host, _ in addresses)
        host, port = addresses[0]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        pages = "password" if settings.password is not None else "open" if guard.pages_open else "closed"
        structlog.get_logger().info("listening", url=url, pages=pages)
        try:
            yield url
        finally:
            server.close()
    finally:
        await runner.cleanup()


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


async def _listen(connections: _Connections, host: str, port: int) -> asyncio.Server:
    try:
        return await asyncio.get_running_loop().create_server(connections.accept, host, port)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        if number == errno.EADDRINUSE:
            raise KvwatchError(f"cannot listen on {host}:{port}: the port is in use; give another --listen") from None
        cause = os.strerror(number) if number > 0 else getattr(error, "strerror", None) or "no such address here"
        raise UsageError(f"--listen: cannot listen on {host}:{port}: {cause}") from None


def _has_password(request: web.Request, password: str) -> bool:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    with suppress(ValueError):
        given = base64.b64decode(encoded).partition(b":")[2]
        return scheme.lower() == "basic" and hmac.compare_digest(given, os.fsencode(password))
    return False
