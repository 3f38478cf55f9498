"""A minimal HTTP server that answers the health probes /livez and /readyz."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from mesh.cli.failure import WRONG_CALL, Failure

_MAX_CONNECTIONS = 64
_MAX_REQUEST_BYTES = 8192
_REQUEST_SECONDS = 5.0


def parse_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[?([\w.:%-]*?)\]?:)?([0-9]{1,5})", text)
    if match is None or int(match[2]) > 65535:
        raise Failure(f"--health takes PORT or HOST:PORT, not {text!r}", WRONG_CALL)
    return match[1] or "127.0.0.1", int(match[2])


@asynccontextmanager
async def answering(
    host: str, port: int, is_ready: Callable[[], Awaitable[bool]]
) -> AsyncIterator[str]:
    """Answer probes while the context lasts. Gives the URL. Port 0 takes a free one."""
    writers: dict[asyncio.StreamWriter, None] = {}

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(writers) >= _MAX_CONNECTIONS:
            # The oldest is closed, so that idle connections cannot lock a probe out.
            oldest = next(iter(writers))
            del writers[oldest]
            oldest.close()
        writers[writer] = None
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                async with asyncio.timeout(_REQUEST_SECONDS):
                    response = await _response(await reader.readuntil(b"\r\n\r\n"), is_ready)
                if not writer.is_closing():
                    writer.write(response)
        finally:
            writers.pop(writer, None)
            writer.close()

    try:
        server = await asyncio.start_server(answer, host, port, limit=_MAX_REQUEST_BYTES)
    except (OSError, UnicodeError) as error:
        raise Failure(f"--health: cannot listen on {host}:{port}: {error}") from None
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for writer in list(writers):
            writer.close()


async def _response(request: bytes, is_ready: Callable[[], Awaitable[bool]]) -> bytes:
    method, path, *_ = [*re.split(rb"[ ?]", request, maxsplit=2), b""]
    if method not in (b"GET", b"HEAD") or path not in (b"/livez", b"/readyz"):
        status = HTTPStatus.NOT_FOUND
    elif path == b"/livez" or await is_ready():
        status = HTTPStatus.OK
    else:
        status = HTTPStatus.SERVICE_UNAVAILABLE
    body = f"{status.phrase}\n"
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    return (head if method == b"HEAD" else head + body).encode()
