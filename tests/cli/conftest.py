import pytest

import mesh
from tests.cli.support import Project


@pytest.fixture
def project(tmp_path, name, nats_url):
    colours = dict.fromkeys(("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"))
    made = Project(tmp_path, name, {"MESH_URL": nats_url, "MESH_APP": name, **colours})
    yield made
    for command in made.commands:
        command.kill()


@pytest.fixture
async def app(name, nats_url):
    """The project's app, on the real server alone: commands cannot reach one in memory."""
    async with mesh.connect(name, nats_url) as connected:
        yield connected
