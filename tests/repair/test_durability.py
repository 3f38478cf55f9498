import asyncio

import pytest

import mesh
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.repair.test_rewind import LOOP
from tests.simulation.loop import run_virtually
from tests.support.flows import chain, flow, until_waiting, worker

ASYNC = {"durability": "async"}


def in_virtual_time(test):
    """Whether a handler is brief depends on the clock, which here no busy machine can disturb."""

    def run(name):
        async def with_app():
            async with mesh.App(MemoryTransport(MemoryServer()), name) as app:
                await test(app)

        run_virtually(with_app())

    return run


def counting(calls, before=None):
    workers = mesh.Workers()

    @workers.on("a")
    async def count(data, task):
        calls.append(data.get("n"))
        if before is not None:
            await before(data, task)
        return data

    return workers


@in_virtual_time
async def test_a_run_of_steps_is_one_record_with_the_same_history(app):
    await app.deploy(flow(app, LOOP))
    records, histories = [], []
    for config in ({}, ASYNC):
        calls = []
        async with app.serve(counting(calls)) as service:
            job = await app.publish("go", {"rounds": 20}, config=config)
            await job.result(timeout=30)
        assert calls == list(range(20))
        records.append(service.describe()["counts"]["records"])
        histories.append([(e.type, e.activity, e.address, e.output) for e in await job.history()])
    assert records == [21, 2]
    assert histories[0] == histories[1]


@in_virtual_time
async def test_a_step_that_turns_out_slow_or_reports_is_recorded_and_runs_once(app):
    async def hesitate(data, task):
        if data["n"] == 3:
            await task.progress({"half": True})
        if data["n"] == 6:
            await asyncio.sleep(60)

    calls = []
    await app.deploy(flow(app, LOOP))
    async with app.serve(counting(calls, hesitate)):
        job = await app.publish("go", {"rounds": 9}, config=ASYNC)
        await asyncio.sleep(30)
        assert (await job.state()).waits[0].address == ",0,6,0"
        await job.result()
    assert calls == list(range(9))
    assert [e.output for e in await job.history() if e.type == "progress"] == [{"half": True}]


@in_virtual_time
async def test_a_write_by_another_router_meanwhile_repeats_no_step(app):
    async def meddle(data, task):
        if data["n"] == 5:
            journal = app.backend.layout.journal(task.job_id)
            last = await app.backend.transport.last(journal[0], f"{journal[1]}.log.record")
            await app.backend.transport.append(last.subject, last.data)

    calls = []
    await app.deploy(flow(app, LOOP))
    async with app.serve(counting(calls, meddle)):
        await app.request("go", {"rounds": 9}, config=ASYNC)
    assert calls == list(range(9))


@in_virtual_time
async def test_a_step_with_an_undo_is_recorded_before_it_runs(app):
    async def check(data, task):
        recorded.append([wait.activity for wait in (await app.job(task.job_id).state()).waits])

    recorded = []
    await app.deploy(
        flow(app, chain("go", worker("a"), worker("a"), worker("a", undo={"topic": "a"})))
    )
    async with app.serve(counting([], check)):
        await app.request("go", config=ASYNC)
    assert recorded == [["a0"], ["a0"], ["a2"]]


async def test_an_async_job_can_be_interrupted(app):
    await app.deploy(flow(app, LOOP))
    async with app.serve(counting([])):
        job = await app.publish("go", {"rounds": 10**9}, config=ASYNC)
        await until_waiting(job, "result on a")
        await job.interrupt()
        with pytest.raises(mesh.JobFailed, match="410"):
            await job.result(timeout=30)


@in_virtual_time
async def test_nothing_runs_ahead_of_an_interrupt_that_came_during_a_slow_step(app):
    workers, calls = counting([]), []
    workers.on("next")(echo_into(calls))

    @workers.on("slow")
    async def slow():
        await asyncio.sleep(0.5)

    await app.deploy(
        flow(app, chain("go", worker("slow"), worker("next")), chain("warm", worker("next")))
    )
    async with app.serve(workers) as first:
        await app.request("warm")
        job = await app.publish("go", config=ASYNC)
        await until_waiting(job, "result on slow")
        # It keeps its chain, but the interrupt must reach another router.
        first.router._taking = False
        await first.router._puller.close()
        async with app.serve():
            await job.interrupt()
            await asyncio.sleep(1)
    assert len(calls) == 1


def echo_into(calls):
    async def echo(data):
        calls.append(data)

    return echo
