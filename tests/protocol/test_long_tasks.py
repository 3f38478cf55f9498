"""Tasks that were handed straight to a worker, and then take long."""

import asyncio

import pytest

from tests.protocol.stage import staged


def slow_runs(stage):
    return stage.runs().count("right")


async def begin_long_task(stage, seconds):
    process = stage.serve("both")
    job = await stage.start("join", seconds=seconds)
    await stage.until(lambda: slow_runs(stage))
    assert not stage.logged(r"\.task\.")
    return process, job


@staged
async def test_a_handler_that_runs_for_an_hour_stops_no_purge(stage):
    _, long = await begin_long_task(stage, 3600)
    await (await stage.start("single", "brief", expire=1)).result(10)
    await asyncio.sleep(6 * 60)
    assert not stage.stored(".brief.")
    assert await long.result(3600) == {"joined": True}
    assert slow_runs(stage) == 1


@staged
async def test_asking_the_worker_writes_no_record(stage):
    _, job = await begin_long_task(stage, 600)
    await asyncio.sleep(30)
    before = len(stage.records(job))
    await asyncio.sleep(300)
    assert len(stage.records(job)) == before


@pytest.mark.parametrize("fault", ["crash", "pause", "stop"])
@pytest.mark.parametrize("after", [0, 5, 10.5, 29.5, 30.1, 31, 32])
@staged
async def test_a_lost_process_loses_its_task_within_15_seconds(stage, fault, after):
    process, _ = await begin_long_task(stage, 600)
    stage.serve("both")
    await asyncio.sleep(after)
    getattr(process, fault)()
    began = stage.server.now_ms()
    if fault == "stop":
        # This handler takes its cancellation for the end of its work.
        await stage.until(lambda: "both" in stage.runs())
    else:
        await stage.until(lambda: slow_runs(stage) == 2)
    assert stage.server.now_ms() - began < 15_000


@staged
async def test_a_router_that_takes_the_message_over_leaves_a_running_task_alone(stage):
    process, job = await begin_long_task(stage, 60)
    process.app.backend.transport.keep_alive = lambda delivery: None
    process.service.router._shortcut.runs.tasks.clear()
    await process.service.router.stop_taking()
    stage.serve("both")
    assert await job.result(120) == {"joined": True}
    assert slow_runs(stage) == 1
    assert stage.logged(r"^mesh\._timer\.")
