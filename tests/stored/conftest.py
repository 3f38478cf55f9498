from contextlib import asynccontextmanager

import pytest

from mesh.client.connect import open_transport
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.stored.sample import load
from tests.support.servers import Server


@pytest.fixture(params=["memory", "nats"])
def loaded(request, tmp_path):
    @asynccontextmanager
    async def load_into_new_server(lines):
        if request.param == "memory":
            await load(transport := MemoryTransport(MemoryServer()), lines)
            yield transport
            return
        with Server(tmp_path / "nats") as server:
            async with open_transport(server.url) as transport:
                await load(transport, lines)
                yield transport

    return load_into_new_server
