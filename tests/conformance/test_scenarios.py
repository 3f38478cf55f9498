import asyncio

import pytest

import mesh
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.conformance.scenario import SCENARIOS, load, run
from tests.simulation.loop import run_virtually
from tests.support.servers import Server

both_paths = pytest.mark.parametrize("shortcut", [True, False], ids=["shortcut", "queued"])


@both_paths
@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_in_memory(path, shortcut):
    async def play(scenario):
        async with mesh.App(MemoryTransport(MemoryServer()), scenario["app"]["id"]) as app:
            await run(scenario, app, shortcut=shortcut)

    run_virtually(play(load(path)))


@both_paths
@pytest.mark.parametrize("batch", range(4))
async def test_on_a_real_server(tmp_path, batch, shortcut):
    """The scenarios mostly wait, so a batch of them runs side by side."""

    async def play(path, url, delay):
        scenario = load(path)
        await asyncio.sleep(delay)
        try:
            async with mesh.connect(scenario["app"]["id"], url) as app:
                await run(scenario, app, shortcut=shortcut)
        except Exception as error:
            error.add_note(f"in the scenario {path.stem}")
            raise

    with Server(tmp_path) as server:
        async with asyncio.TaskGroup() as group:
            for index, path in enumerate(SCENARIOS[batch::4]):
                group.create_task(play(path, server.url, index * 0.15))
        server.kill()
