import pytest

import mesh
from mesh.core import journal
from mesh.transport import parts
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.conformance.scenario import SCENARIOS, load, run
from tests.simulation.loop import run_virtually
from tests.support.flows import chain, flow, worker


async def test_a_large_value_passes_through_any_number_of_steps(app, monkeypatch):
    # The limits, scaled down with the value: a record holds eight of it.
    monkeypatch.setattr(journal, "HEAVY_STATE_BYTES", parts.PART_BYTES // 2)
    monkeypatch.setattr(parts, "_MAX_PARTS", 8)
    workers = mesh.Workers()
    workers.on("echo")(lambda data: data)
    steps = [
        worker("echo", input={"maps": f"{{{{ {before}.output.data }}}}"})
        for before in ("start", *(f"a{index}" for index in range(11)))
    ]
    await app.deploy(flow(app, chain("go", *steps)))
    data = {"text": "x" * parts.PART_BYTES}
    async with app.serve(workers):
        assert await app.request("go", data, timeout=60) == {"echo": data}


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_no_output_is_dropped_that_a_scenario_reads(path, monkeypatch):
    monkeypatch.setattr(journal, "HEAVY_STATE_BYTES", -1)

    async def play(scenario):
        async with mesh.App(MemoryTransport(MemoryServer()), scenario["app"]["id"]) as app:
            await run(scenario, app, shortcut=True)

    run_virtually(play(load(path)))
