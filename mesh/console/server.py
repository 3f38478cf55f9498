"""Serving the console within a running event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field

import uvicorn

from mesh.client.server import Server
from mesh.console.settings import Settings
from mesh.console.state import Console
from mesh.console.web import build
from mesh.errors import InvalidOption, MeshError
from mesh.supervisor import Background

_MAX_HEAD_BYTES = 128 * 1024
"""Room for the longest job id, percent-encoded."""
_DRAIN_SECONDS = 5
_SET_UP_SECONDS = 0.01


class CannotListen(MeshError):
    """The address is taken, or is not this machine's."""


@dataclass(frozen=True, slots=True)
class Address:
    url: str
    link: str = field(repr=False)
    """To show to the user. It holds the token only if the console made that up."""


class _HttpServer(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """The command handles signals, so uvicorn must not."""
        return nullcontext()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn closes only connections that are set up, which takes two turns of the loop."""
        for server in self.servers:
            server.close()
        await asyncio.sleep(_SET_UP_SECONDS)
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InvalidOption(f"the port must be 0 to 65535, not {port}")
    if not host:
        raise InvalidOption("the host is empty; to listen on every interface, write 0.0.0.0")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise CannotListen(f"the console cannot listen on {host}:{port}: {cause}") from None
    # Connections inherit this. Without it, Nagle's algorithm delays each answer's body by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serving(
    server: Server, listener: socket.socket, settings: Settings, only: str | None = None
) -> AsyncIterator[Address]:
    """Serve all apps on the connection, or `only` one, for as long as the context lasts."""
    console, background = Console(server, settings, only), Background()
    config = uvicorn.Config(
        build(console),
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    http = _HttpServer(config)
    running = asyncio.create_task(http.serve([listener]))
    background.spawn(console.warm_up())
    try:
        yield Address(url, f"{url}/#token={settings.token}" if settings.is_token_random else url)
    finally:
        http.should_exit = True
        console.stop_lasting_requests()
        await background.cancel()
        await running
        await console.close()
