import os
import sys
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest

import mesh
from mesh.core.values import cut
from mesh.telemetry.logs import USER_CODE
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.support.servers import Server


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test may reach the developer's own server or data."""
    for name in list(os.environ):
        if name.startswith(("MESH_", "OTEL_")) and name != "MESH_NATS_SERVER":
            monkeypatch.delenv(name)
    monkeypatch.setenv("MESH_DIR", str(tmp_path / ".mesh"))


@pytest.fixture(autouse=True)
def no_internal_errors(caplog):
    """Mesh survives its own bugs by logging them, so a test would otherwise miss them."""
    yield
    for record in caplog.get_records("call"):
        if record.name.partition(".")[0] == "mesh" and record.exc_info:
            assert USER_CODE.keys() <= vars(record).keys(), record.getMessage()


@pytest.fixture
def inline_values(monkeypatch):
    """No value counts as large, so a few long texts make a record large, or put it in parts."""
    monkeypatch.setattr(cut, "LARGE_BYTES", sys.maxsize)


@pytest.fixture(scope="session")
def nats_url(tmp_path_factory):
    """A server that tests share. Each uses apps of its own."""
    with Server(tmp_path_factory.mktemp("nats")) as server:
        yield server.url
        server.kill()


@pytest.fixture
def name():
    return f"app-{uuid4().hex[:10]}"


@pytest.fixture(params=["memory", "nats"])
async def connect(request, name):
    """Opens connections to one server, on each transport in turn."""
    if request.param == "nats":
        url = request.getfixturevalue("nats_url")
        return lambda app=name: mesh.connect(app, url)
    server = MemoryServer()

    @asynccontextmanager
    async def connect_in_memory(app=name):
        async with mesh.App(MemoryTransport(server), app) as connected:
            yield connected

    return connect_in_memory


@pytest.fixture
async def app(connect):
    async with connect() as connected:
        yield connected
