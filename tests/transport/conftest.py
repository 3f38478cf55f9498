from contextlib import AsyncExitStack

import pytest

from mesh.client.connect import open_transport
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from mesh.transport.port import StreamSpec


@pytest.fixture(params=["memory", "nats"])
async def transports(request):
    """Two connections to one server, of each kind in turn."""
    if request.param == "memory":
        server = MemoryServer()
        yield MemoryTransport(server), MemoryTransport(server)
        return
    url = request.getfixturevalue("nats_url")
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(open_transport(url)) for _ in range(2)]


@pytest.fixture
def port(transports):
    return transports[0]


@pytest.fixture
def other(transports):
    return transports[1]


@pytest.fixture
def create(port, name):
    """Makes the stream `name`, which holds the subjects under `name`."""
    return lambda **spec: port.create_stream(StreamSpec(name, [f"{name}.>"], **spec))
