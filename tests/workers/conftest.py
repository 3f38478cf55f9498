import pytest

from tests.cli.support import Project


@pytest.fixture(params=[True, False], ids=["shortcut", "queued"])
def shortcut(request):
    return request.param


@pytest.fixture
def project(tmp_path, name, nats_url):
    made = Project(tmp_path, name, {"MESH_URL": nats_url, "MESH_APP": name})
    yield made
    for command in made.commands:
        command.kill()
