import pytest

import mesh
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.console.support import console_of, shop, shop_workers


@pytest.fixture(autouse=True)
def own_index(own_environment, monkeypatch, tmp_path):
    monkeypatch.setenv("MESH_INDEX_URL", f"sqlite:///{tmp_path / 'index.sqlite'}")


@pytest.fixture(autouse=True)
def no_failed_requests(caplog):
    yield
    assert not [each for each in caplog.get_records("call") if each.name.startswith("uvicorn")]


@pytest.fixture
async def real_app(nats_url, name):
    async with mesh.connect(name, nats_url) as app:
        yield app


@pytest.fixture
async def api(app):
    await app.deploy(shop(app))
    async with app.serve(shop_workers()), console_of(app) as client:
        yield client


@pytest.fixture
def connect_in_memory():
    return lambda name: mesh.App(MemoryTransport(MemoryServer()), name)
