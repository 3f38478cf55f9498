"""What a process does after a stall, in virtual time. There is no watchdog in memory."""

import asyncio

import pytest

import mesh
from mesh.core.format.effects import AskWorker
from mesh.core.format.values import AttemptId
from mesh.core.job.tasks import HAS_TASK
from mesh.router.asking import ask_worker
from tests.protocol.stage import staged


def noting(ran, name, seconds=0):
    async def handle(task):
        ran.append((task.job_id, name))
        await asyncio.sleep(seconds)
        return {"run": 0, "attempt": 1}

    workers = mesh.Workers()
    workers.on("quick")(handle)
    return workers


@pytest.mark.parametrize("where", ["in the socket", "prefetched"])
@staged
async def test_a_task_that_has_moved_on_is_neither_started_nor_handed_back(stage, where):
    ran = []
    stage.serve("router")
    options = {"router": False, "max_concurrent_tasks": 1, "prefetch": 1}
    stalled = stage.process("worker").run(
        lambda process: process.serve(noting(ran, "stalled", 3), **options)
    )
    await asyncio.sleep(1)
    if where == "prefetched":
        await stage.start("single", "first")
        await asyncio.sleep(0.5)
    else:
        stalled.pause()
    job = await stage.start("single", "moved")
    await asyncio.sleep(0.5)
    stalled.pause()
    await asyncio.sleep(5)
    stage.serve("worker", noting(ran, "other", 60))
    await stage.until(lambda: ("moved", "other") in ran)
    stalled.resume()
    await job.result(120)
    assert [name for job_id, name in ran if job_id == "moved"] == ["other"]
    deliveries = [
        what for _, _, what in stage.network.trace if what.startswith("got mesh.sim.task")
    ]
    assert not [each for each in deliveries if "delivery 3" in each]


@staged
async def test_a_brief_stall_costs_no_task(stage):
    ran = []
    stage.serve("router")
    worker = stage.serve("worker", noting(ran, "stalled"))
    await asyncio.sleep(1)
    worker.pause()
    job = await stage.start("single")
    await asyncio.sleep(3)
    worker.resume()
    await job.result(1)


@staged
async def test_a_process_takes_no_shortcut_just_after_a_stall(stage):
    process = stage.serve("both")
    await asyncio.sleep(1)
    process.pause()
    job = await stage.start("single")
    await asyncio.sleep(3)
    process.resume()
    await job.result(1)
    assert len(stage.logged(r"\.task\.")) == 1
    await asyncio.sleep(5)
    await (await stage.start("single")).result(1)
    assert len(stage.logged(r"\.task\.")) == 1


@staged
async def test_a_router_that_crawls_does_not_take_an_unread_answer_for_silence(stage):
    transport = stage.app.backend.transport
    await transport.listen(
        stage.layout.worker(7), lambda question: transport.notify(question.reply, HAS_TASK)
    )
    router = stage.process("router")
    arrival, loop = router.connection._arrival, asyncio.get_running_loop()
    router.connection._arrival = lambda: max(arrival(), loop.time()) + 1
    effect = AskWorker(AttemptId("g", "work", ",0,0", 0), 7)
    await ask_worker(router.app.backend, "job", effect, is_late=True)
    assert stage.logged(r"^mesh\._timer\.") and not stage.logged(r"\.step$")
