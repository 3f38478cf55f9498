"""The local server, as the rest of mesh uses it."""

import asyncio
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mesh.local_server.binary import server_binary
from mesh.local_server.membership import Membership


@dataclass(frozen=True, slots=True)
class LocalServer:
    url: str
    token: str = field(repr=False)
    folder: Path | None = None


@asynccontextmanager
async def local_server(directory: Path | None = None) -> AsyncIterator[LocalServer]:
    """Use the server whose data is in `directory` (default: MESH_DIR, else `./.mesh`).

    The first user of a folder, in any process, starts the server, and the last one stops it. In
    between, the URL and the token stay the same, even if the server dies and is started again.
    Raises ServerError.
    """
    directory = (directory or Path(os.environ.get("MESH_DIR") or ".mesh")).expanduser().absolute()
    binary = await asyncio.to_thread(server_binary)
    membership = Membership(directory)
    loop = asyncio.get_running_loop()
    # One thread: after a cancellation, leaving queues up behind the join that is still under way.
    thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="mesh-local-server")
    try:
        settings = await loop.run_in_executor(thread, membership.join, binary)
        yield LocalServer(f"nats://127.0.0.1:{settings.port}", settings.token, directory)
    finally:
        leaving = loop.run_in_executor(thread, membership.leave)
        thread.shutdown(wait=False)
        await asyncio.shield(leaving)
