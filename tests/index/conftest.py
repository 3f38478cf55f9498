from contextlib import asynccontextmanager

import pytest

import mesh
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.support.postgres import PROGRAMS, Postgres


@pytest.fixture(scope="session")
def postgres():
    if PROGRAMS is None:
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_url(postgres):
    """One database for many apps, as users would have it."""
    return postgres.new_database()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
async def connect(request, name, monkeypatch):
    """Opens connections to one server, with each kind of index in turn."""
    if request.param == "postgres":
        monkeypatch.setenv("MESH_INDEX_URL", request.getfixturevalue("postgres_url"))
    if request.param != "memory":
        url = request.getfixturevalue("nats_url")
        return lambda: mesh.connect(name, url)
    server = MemoryServer()

    @asynccontextmanager
    async def connect_in_memory():
        async with mesh.App(MemoryTransport(server), name) as connected:
            yield connected

    return connect_in_memory


@pytest.fixture(autouse=True)
def index_folder(monkeypatch, tmp_path):
    monkeypatch.setattr("mesh.index.location.user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache" / "index"
