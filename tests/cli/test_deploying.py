"""What the commands do to the active version, and to an app that is not there."""

import re

import httpx
import pytest

import mesh
from mesh.store.apps import app_names
from tests.support.flows import chain, flow
from tests.support.servers import Server


def graphs(n):
    parent = chain("t", {"type": "await", "topic": "child", "job": {"maps": "{{ output }}"}})
    return parent, chain("child", {"type": "hook", "job": {"maps": {"n": n}}})


async def deploy(app, *numbers):
    for n in numbers:
        await app.deploy(flow(app, *graphs(n), version=str(n)))


async def active(app):
    await app.backend.catalog.refresh()
    return (await app.flow()).version


async def test_deploy_and_serve_say_that_they_did_not_activate(project, app):
    await deploy(app, 1, 2)
    project.write_flow(*graphs(1))
    deployed = project.mesh("deploy", "flow.json")
    assert (deployed.json["active"], deployed.json["active_version"]) == (False, "2")
    serving = project.start("serve", "--flow", "flow.json").says("is ready")
    for command in (deployed, serving):
        assert "Version 2 stays active; to go back, run `mesh activate 1`" in command.err
    assert await active(app) == "2"


def test_deploy_names_the_server_without_its_login(project, tmp_path):
    project.write_flow(chain("t"))
    config = "authorization { user: ada, password: hunter2 }"
    with Server(tmp_path / "locked", config=config) as server:
        url = server.url.replace("//", "//ada:hunter2@")
        deployed = project.mesh("deploy", "flow.json", "--url", url)
    assert deployed.json["server"] == server.url
    assert f"version 1 to {server.url}; it is active." in deployed.err
    assert "hunter2" not in deployed.out + deployed.err


async def test_run_leaves_a_named_server_its_active_version(project, app):
    await deploy(app, 1, 2)
    for n, version in ((1, "1"), (3, "3"), (4, "2")):
        project.write_flow(*graphs(n), version=version)
        ran = project.mesh("run", "flow.json")
        assert ran.json == {"n": n}
        assert f"Version 2 of {app.name} stays active" in ran.err
        assert await active(app) == "2"
    await deploy(app, 3)
    assert await active(app) == "3"
    project.write_flow(*graphs(1))
    assert project.mesh("run", "flow.json", "--activate").json == {"n": 1}
    assert await active(app) == "1"


async def test_run_makes_its_file_active_on_the_local_server(project, tmp_path):
    project.environment["MESH_URL"] = None
    async with mesh.connect(project.app) as app:
        await deploy(app, 1, 2)
        project.write_flow(*graphs(1))
        named = project.mesh("deploy", "flow.json").json["server"]
        assert named == f"the local server in {tmp_path / '.mesh'}"
        assert project.mesh("run", "flow.json").json == {"n": 1}
        assert await active(app) == "1"


async def test_dev_leaves_a_named_server_its_active_version(project, app):
    await deploy(app, 1)
    project.write_flow(*graphs(1))
    dev = project.start("dev", "flow.json").says("is ready")
    assert re.search("stays active on .*: schedules, .* restart with --activate", dev.err)
    project.write_flow(*graphs(2))
    dev.says("To start a job on this flow")
    command = re.search(r"mesh (publish TOPIC .*)", dev.err)[1].replace("TOPIC", "t")
    assert project.mesh(*command.split(), "--wait").json == {"n": 2}
    assert await app.request("t", timeout=60) == {"n": 1}
    assert await active(app) == "1"
    dev.stop()


async def test_dev_replaces_its_own_version_but_not_a_later_deploy(project, app):
    project.write_flow(*graphs(1))
    dev = (
        project.start("dev", "flow.json").says("its edits are the active version").says("is ready")
    )
    await deploy(app, 2)
    project.write_flow(*graphs(3))
    dev.says("version 2 stays active")
    assert await active(app) == "2"
    dev.stop()


async def test_commands_refuse_a_misspelt_app(project, app):
    await deploy(app, 1)
    wrong = project.environment["MESH_APP"] = app.name[:-1]
    lines = ["jobs --count", "jobs --stats", "dead list", "show j", "history j", "trace j", "graph"]
    lines += ["status", "subscribe", "retry --status failed --yes", "dead show 1", "publish t"]
    for command in [project.start(*line.split()) for line in lines]:
        assert command.exits(1).out == ""
        assert command.err == f"error: the server has no app {wrong}; did you mean {app.name}?\n"
    assert wrong not in await app_names(app.backend.transport)

    said = f"nothing is deployed to the app {wrong}; did you mean {app.name}?"
    assert said in project.start("serve").says("is ready").stop().err
    for line in ("jobs --count", "dead list", "subscribe"):
        assert said in project.refuses(*line.split(), status=1)


@pytest.mark.parametrize("is_only_app", [False, True])
async def test_every_route_refuses_a_misspelt_app(project, app, nats_url, is_only_app):
    await deploy(app, 1)
    served, absent = app.name[:-1], app.name.upper()
    async with mesh.connect(served, nats_url) as wrong, wrong.serve():
        pass
    environment = {"MESH_CONSOLE_TOKEN": "t" * 32, "MESH_APP": served if is_only_app else None}
    console = project.start("console", "--port", 0, env=environment)
    console.says("nothing is deployed" if is_only_app else "http://")
    url = re.search(r"http://[\d.:]+", console.err)[0]
    async with httpx.AsyncClient(
        base_url=url, headers={"Authorization": f"Bearer {'t' * 32}"}, trust_env=False, timeout=60
    ) as api:
        paths = (await api.get("/api/openapi.json")).json()["paths"]
        routes = [(method, path) for path in paths if "{app}" in path for method in paths[path]]
        assert len(routes) > 20
        for method, path in routes:
            for name in (served, absent):
                answer = await api.request(
                    method, re.sub("{.*?}", "1", path.replace("{app}", name))
                )
                error = answer.json()["error"]
                assert (answer.status_code, error["type"]) == (404, "UnknownApp")
                # A console for one app does not give away the names of others.
                assert (f"did you mean {app.name}?" in error["message"]) != is_only_app


async def test_serve_says_that_no_version_is_active(project, app):
    await app.deploy(flow(app, chain("t")), activate=False)
    assert "has no active version" in project.start("serve").says("is ready").err
