"""One HTTP request and its response on one connection. h11 knows the protocol."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from http import HTTPStatus
from pathlib import Path
from typing import Final, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import h11

TEXT: Final = "text/plain; charset=utf-8"
MAX_LINE_BYTES: Final = 8190
_CHUNK_BYTES: Final = 64 << 10  # also the most that a request's head may take
_MAX_UNREAD_CHUNKS: Final = 16


class Call(NamedTuple):
    """A request, as far as a route cares. Header names are in lower case."""

    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]


class Response(NamedTuple):
    body: bytes | Path
    status: int = HTTPStatus.OK
    content_type: str = TEXT
    headers: tuple[tuple[str, str], ...] = ()


Handler = Callable[[Call], Awaitable[Response]]


def plain(status: HTTPStatus, text: str = "", *headers: tuple[str, str]) -> Response:
    return Response((text or f"{status.value}: {status.phrase}\n").encode(errors="replace"), status, TEXT, headers)


async def exchange(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, answer: Handler) -> None:
    """Raises OSError if the client goes away."""
    protocol = h11.Connection(h11.SERVER, _CHUNK_BYTES)
    try:
        call = await _receive(protocol, reader)
    except (h11.RemoteProtocolError, ValueError):
        await _send(protocol, writer, Response(b"", HTTPStatus.BAD_REQUEST), with_body=False)
    else:
        if call is None:
            return
        await _send(protocol, writer, await answer(call), with_body=call.method != "HEAD")
    # Closing with input unread would reset the connection, and the client could lose the response.
    writer.write_eof()
    for _ in range(_MAX_UNREAD_CHUNKS):
        if not await reader.read(_CHUNK_BYTES):
            return


async def _receive(protocol: h11.Connection, reader: asyncio.StreamReader) -> Call | None:
    while (event := protocol.next_event()) is h11.NEED_DATA:
        protocol.receive_data(await reader.read(_CHUNK_BYTES))
    if not isinstance(event, h11.Request):
        return None
    if max(map(len, [event.target, *(value for _, value in event.headers)])) > MAX_LINE_BYTES:
        raise ValueError("a line is too long")
    target = event.target.decode()
    path, _, query = target.partition("#")[0].partition("?")
    return Call(
        event.method.decode(),
        unquote(path if path.startswith("/") else urlsplit(path).path or "/"),
        dict(reversed(parse_qsl(query))),
        {name.decode(): value.decode("latin-1") for name, value in reversed(event.headers)},
    )


async def _send(protocol: h11.Connection, writer: asyncio.StreamWriter, response: Response, with_body: bool) -> None:
    """A chunk at a time, so that a client that does not read makes no copy of a page pile up."""
    body = response.body
    size_bytes = len(body) if isinstance(body, bytes) else body.stat().st_size
    headers = [
        ("Content-Type", response.content_type),
        ("Content-Length", str(size_bytes)),
        ("X-Content-Type-Options", "nosniff"),
        ("Date", formatdate(usegmt=True)),
        ("Connection", "close"),
        *response.headers,
    ]
    status = HTTPStatus(response.status)
    writer.write(protocol.send(h11.Response(status_code=status, reason=status.phrase, headers=headers)))
    with io.BytesIO(body) if isinstance(body, bytes) else body.open("rb") as source:
        while with_body and (chunk := source.read(_CHUNK_BYTES)):
            writer.write(chunk)
            await writer.drain()
