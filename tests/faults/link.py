"""A slow link: a loopback proxy that delays all bytes, in a process of its own."""

import asyncio
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from tests.support.servers import HOST

_ROOT = Path(__file__).parents[2]
_CHUNK_BYTES = 64 * 1024
_CHUNKS_UNDER_WAY = 128
"""Beyond this the sender must wait, as it would for TCP's window."""


@contextmanager
def slow_link(server, round_trip_ms):
    """Gives the URL that reaches the server with this delay, whenever the server runs."""
    with socket.create_server((HOST, 0)) as listener:
        arguments = map(str, (listener.fileno(), server.port, round_trip_ms))
        command = [sys.executable, "-m", __name__, *arguments]
        options = {"cwd": _ROOT, "stdin": subprocess.PIPE, "pass_fds": [listener.fileno()]}
        with subprocess.Popen(command, **options) as process:
            try:
                yield f"nats://{HOST}:{listener.getsockname()[1]}"
            finally:
                process.kill()


async def _carry(source, sink, seconds):
    """Until either end closes."""
    loop, under_way = asyncio.get_running_loop(), asyncio.Queue(_CHUNKS_UNDER_WAY)

    async def take():
        with suppress(OSError):
            while chunk := await source.read(_CHUNK_BYTES):
                await under_way.put((loop.time() + seconds, chunk))
        await under_way.put(None)

    taking = asyncio.create_task(take())
    with suppress(OSError):
        while entry := await under_way.get():
            due, chunk = entry
            await asyncio.sleep(due - loop.time())
            sink.write(chunk)
            await sink.drain()
    taking.cancel()
    sink.close()


async def _join(port, seconds, near_source, near_sink):
    try:
        far_source, far_sink = await asyncio.open_connection(HOST, port)
    except OSError:
        near_sink.close()
        return
    await asyncio.gather(
        _carry(near_source, far_sink, seconds), _carry(far_source, near_sink, seconds)
    )


async def _serve(listener, port, round_trip_ms):
    join = partial(_join, int(port), float(round_trip_ms) / 2000)
    await asyncio.start_server(join, sock=socket.socket(fileno=int(listener)))
    # Its input closes when whoever started it ends, however that happens.
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
