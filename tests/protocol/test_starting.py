import asyncio

import orjson
import pytest

import mesh
from tests.protocol.stage import FREEZE, staged
from tests.simulation.wire import Fate
from tests.simulation.workload import flow


async def contend(stage, pattern, after=0, **data):
    """A client that starts the id "A", frozen at an operation. Gives the function that wakes it."""
    process = stage.process("client")
    await process.app.flow()
    frozen = stage.trap(process, pattern, FREEZE, after)
    process.run(lambda process: stage.start("single", "A", by=process, **data))
    await frozen.wait()

    def wake():
        process.resume()
        return process.task

    return wake


@pytest.mark.parametrize("is_swept", [True, False])
@staged
async def test_a_rival_that_passed_through_the_slot_between_two_reads_wins(stage, is_swept):
    stage.serve("both")
    wake = await contend(stage, "read")
    await (await stage.start("single", "A", token="winner")).result(60)
    await stage.quiet()
    if is_swept:
        await stage.sweep()
    with pytest.raises(mesh.DuplicateJob):
        await wake()
    await stage.quiet()
    # After a sweep the slot was free again, and took the loser.
    assert len(stage.logged(r"\.slot\.single\.A")) == 1 + is_swept
    assert list(stage.evidence.by_token) == ["winner"]


@staged
async def test_a_start_that_ran_and_was_replaced_is_not_called_a_duplicate(stage):
    stage.serve("both")
    wake = await contend(stage, r"append .*\.slot\.", token="first", expire=1)
    await asyncio.sleep(2)
    await (await stage.start("single", "A", token="second")).result(60)
    assert (await wake()).id == "A"
    assert list(stage.evidence.by_token) == ["first", "second"]


@pytest.mark.parametrize("fate", [Fate.UNANSWERED, Fate.LATE])
@pytest.mark.parametrize("id", [None, "A"])
@staged
async def test_a_start_that_is_sent_again_is_not_its_own_rival(stage, fate, id):
    stage.serve("both")
    stage.trap(stage.client, r"append .*\.slot\.", fate)
    await (await stage.start("single", id)).result(60)
    await asyncio.sleep(30)
    assert stage.runs() == ["work"]


@staged
async def test_a_start_from_outside_respects_a_waiting_start(stage):
    release = stage.withhold(on=".slot.single.A")
    stage.serve("both")
    job = await stage.start("single", "A", token="winner")
    body = orjson.dumps({"token": "loser"})
    stage.server.append("mesh.sim.start.single", body, {"Mesh-Job-Id": "A"}, None)
    await stage.until(lambda: stage.evidence.dead)
    release()
    await job.result(60)
    assert stage.evidence.dead == [("Duplicate job: A", body)]
    assert list(stage.evidence.by_token) == ["winner"]


@staged
async def test_children_and_ticks_start_through_their_slots(stage):
    stage.serve("both")
    await (await stage.start("parent", child="single", seconds=0)).result(60)
    await stage.app.deploy(flow("2"))
    await stage.until(lambda: len(stage.evidence.jobs) == 3)
    assert stage.evidence.stamped.keys() == stage.evidence.jobs.keys()


@staged
async def test_a_refused_start_does_not_run_when_the_winner_has_expired(stage):
    stage.serve("both")
    release = stage.withhold("loser")
    wake = await contend(stage, "read", token="loser")
    await (await stage.start("single", "A", token="winner", expire=1)).result(60)
    await stage.quiet()
    await stage.sweep()
    with pytest.raises(mesh.DuplicateJob):
        await wake()
    await stage.pass_minutes(10)
    release()
    await stage.quiet()
    assert list(stage.evidence.by_token) == ["winner"]


@pytest.mark.parametrize("reads", [0, 1])
@staged
async def test_a_job_is_found_while_it_moves_from_its_slot_to_its_journal(stage, reads):
    job = await stage.start("nap", seconds=600)
    reader = stage.process("client")
    await reader.app.flow()
    frozen = stage.trap(reader, "read", FREEZE, reads)
    reader.run(lambda process: process.app.job(job.id).state())
    await frozen.wait()
    stage.serve("router")
    await stage.quiet()
    reader.resume()
    assert (await reader.task).status == "running"


@staged
async def test_an_interrupt_that_overtakes_its_start_still_stops_the_job(stage):
    release = stage.withhold(on=".slot.")
    stage.serve("router")
    job = await stage.start("nap", seconds=600)
    await job.interrupt()
    assert (await job.state()).status == "interrupted"
    release()
    await stage.quiet()
    assert (await job.state()).status == "interrupted"


@staged
async def test_a_waiting_start_keeps_its_version(stage):
    job = await stage.start("sequence")
    await stage.app.deploy(flow("2"))
    process = stage.serve("both")
    process.app.backend.catalog.flows.clear()
    await job.result(10)
    assert (await job.state()).version == "1"
    assert [call.data["version"] for call in stage.evidence.calls] == ["1"] * 3
