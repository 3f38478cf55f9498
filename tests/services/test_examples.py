import asyncio
import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

import mesh
from tests.support.docs import run_page
from tests.support.flows import until
from tests.support.servers import Server

EXAMPLES = Path(__file__).parents[2] / "examples"


async def test_the_fastapi_service(nats_url, monkeypatch):
    monkeypatch.setenv("MESH_URL", nats_url)
    api = runpy.run_path(str(EXAMPLES / "web" / "service.py"))["api"]

    async def with_state(scope, receive, send):
        await api({**scope, "state": state}, receive, send)

    async def paid():
        return (await client.get("/claims/A-1")).json()["data"].get("payment")

    transport, claim = httpx.ASGITransport(with_state), {"id": "A-1", "cents": 990}
    async with (
        api.router.lifespan_context(api) as state,
        httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client,
    ):
        assert (await client.post("/claims/A-1/approval")).status_code == 404
        assert (await client.post("/claims", json=claim)).status_code == 202
        assert (await client.post("/claims", json=claim)).status_code == 409
        assert (await client.get("/claims/A-1")).json()["status"] == "running"
        assert (await client.post("/claims/A-1/approval")).status_code == 202
        assert (await until(paid))["cents"] == 990


@pytest.mark.skipif(not (shutil.which("node") and shutil.which("npm")), reason="needs Node.js")
async def test_a_node_program_needs_only_the_nats_client(nats_url, tmp_path):
    folder = shutil.copytree(EXAMPLES / "node", tmp_path / "node")
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
    await asyncio.to_thread(subprocess.run, install, cwd=folder, check=True)
    async with mesh.connect("press", nats_url) as app, app.serve():
        await app.deploy(folder / "flow.yaml")
        # The second task is large enough to be stored in parts.
        for words in (3, 100_000):
            output = await asyncio.to_thread(
                subprocess.check_output,
                ["node", "main.js", str(words)],
                cwd=folder,
                env=os.environ | {"MESH_URL": nats_url},
                timeout=60,
            )
            event = json.loads(output)
            assert event["status"] == "completed"
            assert event["data"] == {"words": words, "editor": "night desk"}
            assert await app.job(event["id"]).result(30) == event["data"]
        assert await app.dead_letters.count() == 0


@pytest.mark.parametrize("page", ["python.md", "workers.md", "protocol.md"])
async def test_the_examples_in_the_manual(page, tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Not the shared server, where other tests deploy apps with the same names.
    with Server(tmp_path_factory.mktemp("nats")) as server:
        monkeypatch.setenv("MESH_URL", server.url)
        await run_page(page)


async def test_the_example_tests_in_the_manual(tmp_path, monkeypatch, mesh_app):
    monkeypatch.chdir(tmp_path)
    names = await run_page("testing.md")
    names["test_a_trial_lapses"](mesh_app)
    names["test_a_trial_is_bought"](mesh_app)
    await names["test_a_failed_charge_is_retried"]()
