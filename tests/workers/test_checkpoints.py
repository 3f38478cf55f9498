"""`task.last_progress`."""

import asyncio

import pytest

import mesh
from mesh.client.waiting import read_journal
from tests.language.conftest import live
from tests.language.stage import failure_of, graph, virtually
from tests.protocol.stage import staged
from tests.support.flows import chain, flow, until, worker

__all__ = ["live"]


def counting(seen, stop_at):
    """A handler that counts to 3, and stops once at each of these numbers."""

    async def count(data, task):
        seen.append(task.last_progress)
        for number in range((task.last_progress or {"n": 0})["n"] + 1, 4):
            await task.progress({"n": number})
            if number in stop_at:
                await stop_at.pop(number)()
        return {}

    return count


async def fail():
    raise mesh.TaskError(503)


async def test_a_retry_has_the_last_progress_and_the_next_round_has_none(live):
    seen = []
    loop = "loop: {type: hook}\nagain: {type: cycle, ancestor: loop}\ncount: {retry: {delay: 0}}"
    rounds = graph(loop, "start > loop > count > again | when: '{{ round < 1 }}'")
    await live.deploy(rounds, count=counting(seen, {1: fail, 2: fail}))
    await live.run()
    assert seen == [None, {"n": 1}, {"n": 2}, None]


@virtually
async def test_each_item_has_its_own_through_a_retry_of_the_job_but_not_a_rewind(stage):
    seen = []

    async def count(data, task):
        seen.append((data["item"], task.last_progress))
        await task.progress(data)
        if len(seen) <= 2:
            await asyncio.sleep(1)
            await fail()

    each = "count: {each: [a, b], input: {maps: {item: '{{ item }}'}}}"
    await stage.deploy(graph(each, "start > count"), count=count)
    await failure_of(job := await stage.start())
    await job.retry()
    await job.result(60)
    await job.rewind()
    await job.result(60)
    afresh = [("a", None), ("b", None)]
    assert seen == [*afresh, ("a", {"item": "a"}), ("b", {"item": "b"}), *afresh]


@virtually
async def test_that_of_steps_which_failed_for_good_does_not_pile_up(stage):
    async def count(data, task):
        await task.progress({})
        await fail()

    loop = "loop: {type: hook}\nagain: {type: cycle, ancestor: loop}\nnap: {type: hook, sleep: 1s}"
    await stage.deploy(
        graph(loop, "start > loop > count", "count > nap | on: error", "nap > again"), count=count
    )
    job = await stage.start()
    await until(lambda: len(stage.calls) > 20, 600)
    assert len((await read_journal(stage.app.backend, job.id)).state.progress) <= 1


@pytest.mark.parametrize("way", ["shortcut", "handed over", "task stream"])
@staged
async def test_a_crash_right_after_a_report_resumes_from_it(stage, way):
    seen, stop_at, handlers = [], {}, mesh.Workers()
    handlers.on("count")(counting(seen, stop_at))
    step = worker("count") | ({"queue_timeout": "9s"} if way == "task stream" else {})
    await stage.app.deploy(flow(stage.app, chain("go", step), version="3"))

    def serve():
        process = stage.process("worker")
        process.run(lambda process: process.serve(handlers, router=way == "shortcut"))
        return process

    async def crash():
        first.crash()
        await asyncio.Future()

    if way != "shortcut":
        stage.serve("router")
    first = serve()
    await (await stage.start("go")).result(60)
    await asyncio.sleep(3)
    stop_at[2] = crash
    job = await stage.start("go")
    await until(lambda: not stop_at, 60)
    serve()
    await job.result(600)
    assert seen == [None, None, {"n": 2}]
