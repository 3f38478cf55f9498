"""A worker's `timeout` counts from its handler's start; `queue_timeout` limits the wait."""

import asyncio
import json
import threading
import time

import pytest

import mesh
from mesh.transport.memory.transport import MemoryTransport
from tests.language.conftest import live  # noqa: F401
from tests.language.stage import failure_of, graph, takes, virtually
from tests.support.flows import until, until_waiting


def timed(keys="timeout: 2s", *paths):
    return graph(f"work: {{{keys}}}", "start > work", *paths)


def serving(stage, app=None, **options):
    return (app or stage.app).serve(stage.workers([timed()]), **options)


async def foreign_worker(stage):
    """It follows the protocol page, and no more. Gives a function that takes one task."""
    transport, layout, taken = stage.app.backend.transport, stage.app.backend.layout, []
    puller = await transport.puller(layout.tasks, "normal~work", taken.append)

    async def take():
        while not taken:
            await puller.pull(1, 1)
        return taken.pop()

    return take


@pytest.mark.parametrize("router", [True, False])
@pytest.mark.parametrize("prefetch", [0, 10])
@virtually
async def test_a_backlog_fails_no_task(stage, router, prefetch):
    await stage.deploy(timed("timeout: 2s, each: '{{ range(12) }}'"), serve=False, work=takes(1.5))
    options = {"max_concurrent_tasks": 1, "prefetch": prefetch}
    async with serving(stage, router=router, **options), stage.app.serve(router=not router):
        await stage.run()
    assert len(stage.calls) == 12


@pytest.mark.parametrize("throttle", [{"paused": True}, {"rate": 0.1}])
@virtually
async def test_a_throttled_topic_fails_no_task(stage, throttle):
    await stage.deploy(timed("timeout: 1s, each: '{{ range(3) }}'"))
    await stage.app.throttle("work", **throttle)
    job = await stage.start()
    await asyncio.sleep(15)
    await stage.app.throttle("work")
    await job.result(60)
    assert len(stage.calls) == 3


@virtually
async def test_a_task_that_is_handed_back_gets_its_whole_time_again(stage):
    await stage.deploy(timed("timeout: 10s"), serve=False, work=takes(9))
    async with stage.app.serve():
        async with serving(stage, router=False, drain_timeout=0):
            job = await stage.start()
            await asyncio.sleep(5)
        await asyncio.sleep(100)
        async with serving(stage, router=False):
            await job.result(60)
    assert stage.called("work", "attempt") == [1, 1]


@pytest.mark.parametrize("skewed", ["worker", "router"])
@pytest.mark.parametrize("skew_ms", [-20_000, 20_000])
@pytest.mark.parametrize(("seconds", "status"), [(1.9, "completed"), (2.1, "failed")])
@virtually
async def test_no_two_clocks_need_agree(stage, skewed, skew_ms, seconds, status):
    deadlines = []

    async def work(data, task):
        deadlines.append(task.envelope.metadata.deadline - worker.backend.transport.now_ms())
        await asyncio.sleep(seconds)

    await stage.deploy(timed(), serve=False, work=work)
    transport = MemoryTransport(stage.server)
    transport.now_ms = lambda: stage.server.now_ms() + skew_ms
    async with mesh.App(transport, stage.app.name) as other:
        worker, router = (other, stage.app) if skewed == "worker" else (stage.app, other)
        async with router.serve(), serving(stage, worker, router=False):
            job = await stage.start()
            await asyncio.sleep(10)
            assert (await job.state()).status == status
    assert deadlines == [2000]


async def test_a_plain_handler_times_out_while_it_runs_and_is_undone_later(live):  # noqa: F811
    release, workers, undone = threading.Event(), mesh.Workers(), []
    workers.on("work")(lambda: {"done": release.wait(30)})
    workers.on("undo")(lambda data: undone.append(data))
    undo = "undo: {topic: undo, input: {maps: '{{ output }}'}}"
    await live.deploy(timed(f"timeout: 50ms, {undo}"), serve=False)
    async with live.app.serve(workers):
        job = await live.start()
        await until_waiting(job, "must be undone")
        release.set()
        assert (await failure_of(job)).code == 408
    assert undone == [{"done": True}]


async def test_a_handler_that_blocks_the_loop_past_its_timeout_is_late(live):  # noqa: F811
    await live.deploy(timed("timeout: 10ms"), work=lambda: time.sleep(0.05))
    assert (await failure_of(await live.start())).message == "work gave no result in 0.01 s"


async def test_a_worker_in_another_language_that_hangs_times_out(live):  # noqa: F811
    await live.deploy(timed("timeout: 200ms"), serve=False)
    take = await foreign_worker(live)
    async with live.app.serve():
        first, second = await live.start(), await live.start()
        metadata = json.loads((await take()).data)["metadata"]
        assert metadata["timeout_ms"] == 200 and "deadline" not in metadata
        taken, queued = (first, second) if metadata["jid"] == first.id else (second, first)
        assert (await failure_of(taken)).code == 408
        assert (await queued.state()).status == "running"


@pytest.mark.parametrize("asks_for_more", [True, False])
@virtually
async def test_so_does_one_that_takes_what_a_python_worker_handed_back(stage, asks_for_more):
    await stage.deploy(timed(), serve=False, work=takes(60))
    take = await foreign_worker(stage)
    async with stage.app.serve():
        async with serving(stage, router=False, drain_timeout=0):
            job = await stage.start()
            await until(lambda: stage.calls)
        await asyncio.sleep(60)
        assert (await job.state()).status == "running"
        task = await take()
        if asks_for_more:
            stage.stack.callback(asyncio.create_task(take()).cancel)
        for _ in range(10):
            await asyncio.sleep(2)
            stage.app.backend.transport.keep_alive(task)
        assert (await job.state()).error.code == 408


async def test_a_task_that_such_a_worker_hands_back_waits_on(live):  # noqa: F811
    await live.deploy(timed("timeout: 500ms"), serve=False)
    take, transport = await foreign_worker(live), live.app.backend.transport
    async with live.app.serve():
        returned = await live.start()
        task = await take()
        hung = await live.start()
        await take()
        await until(lambda: has_timer(returned))
        transport.hand_back(task)
        await failure_of(hung)
        await until(lambda: has_timer(returned, False))
        async with serving(live, router=False):
            await returned.result(30)


async def has_timer(job, wanted=True):
    return ((await job.state()).waits[0].until is not None) == wanted


@virtually
async def test_a_frozen_workers_task_goes_to_another_before_it_times_out(stage):
    await stage.deploy(timed(), serve=False)
    take = await foreign_worker(stage)
    async with stage.app.serve():
        job = await stage.start()
        await take()
        async with serving(stage, router=False):
            await job.result(60)


@pytest.mark.parametrize("undo", ["", ", undo: {topic: undo}"])
@virtually
async def test_a_task_that_timed_out_does_not_run_when_it_is_delivered_again(stage, undo):
    flow = timed(f"timeout: 2s{undo}", "work > wait | on: timeout")
    flow["activities"]["wait"] = {"type": "hook", "sleep": 100}
    await stage.deploy(flow, serve=False)
    take = await foreign_worker(stage)
    async with stage.app.serve():
        job = await stage.start()
        await take()
        await asyncio.sleep(5)
        async with serving(stage, router=False):
            await job.result(200)
    assert not stage.calls


@virtually
async def test_a_queue_timeout_ends_a_job_whose_step_has_an_undo(stage):
    await stage.deploy(timed("queue_timeout: 5s, undo: {topic: undo}"), serve=False)
    async with stage.app.serve():
        assert (await failure_of(await stage.start())).code == 408
        assert not (await stage.app.status()).unserved


@virtually
async def test_a_queue_timeout_spares_a_sibling_that_had_started(stage):
    keys = "queue_timeout: 5s, each: '{{ [1, 2] }}', tolerate: 1, job: {maps: '{{ output }}'}"
    await stage.deploy(timed(keys), serve=False, work=takes(10))
    async with stage.app.serve():
        async with serving(stage, router=False, max_concurrent_tasks=1, drain_timeout=0):
            job = await stage.start()
            await asyncio.sleep(8)
        async with serving(stage, router=False):
            assert (await job.result(60))["results"] == [{}, None]


@virtually
async def test_a_queue_timeout_counts_once_the_shortcut_hands_a_task_back(stage):
    await stage.deploy(timed("queue_timeout: 5s"), serve=False, work=takes(60))
    async with serving(stage, drain_timeout=0):
        job = await stage.start()
        await until(lambda: stage.calls)
    async with stage.app.serve():
        assert "no worker" in (await failure_of(job)).message


@virtually
async def test_a_queue_timeout_fails_a_task_that_then_never_runs(stage):
    flow = timed("queue_timeout: 5s, retry: {attempts: 2}", "work > wait | on: timeout")
    flow["activities"]["wait"] = {"type": "hook", "sleep": 100}
    await stage.deploy(flow, serve=False)
    async with stage.app.serve():
        job = await stage.start()
        await asyncio.sleep(20)
        errors = [event.error.message for event in await job.history() if event.error]
        assert errors == ["no worker of work started the task in 5 s"] * 2
        async with serving(stage, router=False):
            await job.result(200)
    assert not stage.calls


@pytest.mark.parametrize("worker", ["shortcut", "queued", "foreign"])
@virtually
async def test_a_queue_timeout_ends_when_the_handler_starts(stage, worker):
    await stage.deploy(timed("queue_timeout: 1s"), serve=worker == "shortcut", work=takes(8))
    if worker != "shortcut":
        await stage.stack.enter_async_context(stage.app.serve())
    if worker == "queued":
        await stage.stack.enter_async_context(serving(stage, router=False))
    job = await stage.start()
    if worker == "foreign":
        task = await (await foreign_worker(stage))()
        await asyncio.sleep(8)
        await stage.app.backend.transport.append(stage.app.backend.layout.reply, task.data)
    await job.result(60)
    assert [event.type for event in await job.history()].count("progress") == 0


def test_a_queue_timeout_follows_the_test_clock(mesh_app):
    flow = {"id": "shop", "version": "1", "graphs": [timed("queue_timeout: 3d")]}
    with pytest.raises(mesh.JobFailed, match="no worker of work started"):
        mesh_app(flow, mesh.Workers()).request("go", timeout=30)


@virtually
async def test_queue_timeout_ends_a_step_with_an_undo_while_its_worker_is_busy(stage):
    async def work():
        await asyncio.sleep(500)

    flow = graph("work: {queue_timeout: 2s, undo: {topic: undo}}", "start > work")
    await stage.deploy(flow, serve=False)
    workers = mesh.Workers()
    workers.on("work", max_concurrent_tasks=1)(work)
    async with stage.app.serve(workers):
        first = await stage.start()
        await asyncio.sleep(1)
        assert (await failure_of(await stage.start())).code == 408
        assert (await first.state()).status == "running"
        await first.result(600)
