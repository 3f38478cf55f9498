import asyncio
import inspect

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

    def run(name, **arguments):
        async def with_app():
            async with mesh.App(MemoryTransport(MemoryServer()), name) as app:
                await test(app, **arguments)

        run_virtually(with_app())

    name, *others = inspect.signature(test).parameters.values()
    run.__signature__ = inspect.Signature([name.replace(name="name"), *others])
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
        await first.router._pulling.close()
        async with app.serve():
            await job.interrupt()
            await asyncio.sleep(1)
    assert len(calls) == 1


@in_virtual_time
async def test_a_step_that_another_process_serves_is_recorded_and_queued(app):
    calls, elsewhere = [], mesh.Workers()
    elsewhere.on("b")(echo_into(calls))
    await app.deploy(flow(app, chain("go", worker("a"), worker("a"), worker("b"))))
    async with app.serve(counting([])), app.serve(elsewhere, router=False):
        await app.request("go", {"n": 1}, config=ASYNC)
    assert calls == [{"n": 1}]


@pytest.mark.parametrize("seconds", [0, 0.2], ids=["before its record", "after it"])
@in_virtual_time
async def test_a_step_that_began_early_is_queued_if_its_process_stops(app, seconds):
    async def hang(data, task):
        if data["n"] == 3:
            reached.set()
            await asyncio.Future()

    calls, reached = [], asyncio.Event()
    await app.deploy(flow(app, LOOP))
    async with app.serve(counting(calls, hang), drain_timeout=0.1):
        job = await app.publish("go", {"rounds": 5}, config=ASYNC)
        await reached.wait()
        await asyncio.sleep(seconds)
    async with app.serve(counting(calls)):
        await job.result(timeout=1)
    assert calls == [0, 1, 2, 3, 3, 4]


@in_virtual_time
async def test_a_step_that_began_early_does_not_count_if_another_router_paused_the_job(app):
    async def pause(data, task):
        if calls == [0, 1]:
            await first.router.stop_taking()
            await app.job(task.job_id).pause()
            await asyncio.sleep(1)
            done.set()

    calls, done = [], asyncio.Event()
    await app.deploy(flow(app, LOOP))
    async with app.serve(counting(calls, pause)) as first:
        job = await app.publish("go", {"rounds": 3}, config=ASYNC)
        async with app.serve():
            await done.wait()
            assert [e.input for e in await job.history() if e.type == "started"] == [{"n": 0}]
            await job.resume()
            await job.result(timeout=30)
    assert calls == [0, 1, 1, 2]


def echo_into(calls):
    async def echo(data):
        calls.append(data)

    return echo
