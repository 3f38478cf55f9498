import asyncio
import functools
import threading
from contextvars import ContextVar

import pytest

import mesh
from tests.support.flows import chain, flow, until, worker
from tests.workers.support import Gate, deploy_step, publish_many, results, workers_of

tenant = ContextVar("tenant", default=None)


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_plain_middleware_shares_a_thread_with_the_handler_and_mixes_with_async(app, kind):
    local, loop_thread = threading.local(), threading.get_ident()

    def plain(data):
        return {"seen": local.n, "tenant": tenant.get(), "order": []}

    async def in_loop(data):
        assert threading.get_ident() == loop_thread
        return {"seen": data["n"], "tenant": tenant.get(), "order": []}

    workers = workers_of(plain if kind == "plain" else in_loop)

    def marked(result, name):
        return result | {"order": [*result["order"], name]}

    @workers.middleware
    def outer(task, call_next):
        assert threading.get_ident() != loop_thread
        local.n = task.data["n"]
        tenant.set(task.data["n"])
        task.progress({"stage": "begun"})
        return marked(call_next(), "outer")

    @workers.middleware
    async def middle(task, call_next):
        assert (threading.get_ident(), tenant.get()) == (loop_thread, task.data["n"])
        await asyncio.sleep(0.01)
        return marked(await call_next(), "middle")

    @workers.middleware
    def inner(task, call_next):
        assert local.n == task.data["n"]
        return marked(call_next(), "inner")

    def expected(n):
        return {"seen": n, "tenant": n, "order": ["inner", "middle", "outer"]}

    await deploy_step(app)
    async with app.serve(workers):
        outputs = [each["work"] for each in await results(await publish_many(app, 20))]
        assert await app.call("work", {"n": 7}) == expected(7)
    assert [{key: each[key] for key in expected(0)} for each in outputs] == [
        expected(n) for n in range(20)
    ]


async def test_plain_middleware_may_catch_repeat_or_skip_the_handler(app):
    runs = []

    def handler(data):
        runs.append(threading.get_ident())
        raise mesh.TaskError(402, "declined")

    workers = workers_of(handler)

    @workers.middleware
    def twice(task, call_next):
        if task.data:
            return {"skipped": True}
        try:
            return call_next()
        except mesh.TaskError:
            return call_next()

    async with app.serve(workers):
        assert await app.call("work", {"skip": True}) == {"skipped": True}
        with pytest.raises(mesh.TaskError, match="402: declined"):
            await app.call("work")
    assert runs == [runs[0]] * 2


async def test_async_middleware_of_every_shape_stays_async(app):
    async def add(name, task, call_next):
        return await call_next() | {name: True}

    class Callable:
        async def __call__(self, task, call_next):
            return await add("object", task, call_next)

    @functools.wraps(Callable().__call__)
    def decorated(task, call_next):
        asyncio.get_running_loop()
        return add("decorated", task, call_next)

    workers = workers_of(lambda data: data)
    workers.middleware(functools.partial(add, "partial"))
    workers.middleware(Callable())
    workers.middleware(decorated)
    workers.middleware(lambda task, call_next: add("lambda", task, call_next))
    workers.middleware(lambda task, call_next: call_next())
    async with app.serve(workers):
        assert sorted(await app.call("work")) == ["decorated", "lambda", "object", "partial"]


def cleaning(workers):
    cleaned = []

    @workers.middleware
    def clean(task, call_next):
        try:
            return call_next()
        finally:
            cleaned.append(task.interrupted)

    return cleaned


async def test_a_timeout_reaches_an_async_handler_through_plain_middleware(app):
    gate = Gate()
    workers = workers_of(gate)
    cleaned = cleaning(workers)
    await deploy_step(app, timeout="500ms")
    async with app.serve(workers):
        with pytest.raises(mesh.JobFailed, match="408"):
            await app.request("go", timeout=30)
        await until(lambda: cleaned)
    assert gate.cancelled == 1


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_a_stop_hands_the_task_back_and_the_middleware_still_cleans_up(app, kind):
    gate, release = Gate(), threading.Event()

    def plain(task):
        gate.tasks.append(task)
        release.wait(60)

    workers = workers_of(plain if kind == "plain" else gate)
    cleaned = cleaning(workers)
    await deploy_step(app)
    async with app.serve(workers, drain_timeout=0):
        job = await app.publish("go")
        await until(lambda: gate.tasks)
    assert gate.tasks[0].interrupted
    async with app.serve(workers_of(lambda task: {"attempt": task.attempt})):
        assert await job.result(30) == {"work": {"attempt": 1}}
    release.set()
    await until(lambda: cleaned)


async def test_middleware_may_run_a_plain_handler_after_it_has_answered(app):
    later = []
    workers = workers_of(lambda: {"ran": True})
    cleaning(workers)

    @workers.middleware
    async def defer(task, call_next):
        later.append(call_next)

    async with app.serve(workers):
        assert await app.call("work") == {}
        assert await later[0]() == {"ran": True}


async def test_a_timeout_covers_every_call_of_the_handler_together(app):
    gate = Gate()
    workers = workers_of(gate)

    @workers.middleware
    def twice(task, call_next):
        gate.open.set()
        call_next()
        gate.open.clear()
        call_next()

    await deploy_step(app, timeout="500ms")
    async with app.serve(workers):
        with pytest.raises(mesh.JobFailed, match="408"):
            await app.request("go", timeout=30)
        await until(lambda: gate.cancelled)
    assert len(gate.tasks) == 2


async def test_plain_middleware_that_outlives_the_event_loop_cannot_call_the_handler():
    gate, entered, release = Gate(), threading.Event(), threading.Event()
    workers = workers_of(gate)
    cleaned = []

    @workers.middleware
    def late(task, call_next):
        entered.set()
        release.wait(60)
        try:
            call_next()
        except asyncio.CancelledError:
            cleaned.append(task.interrupted)

    async def serve():
        async with mesh.testing.serve(flow("shop", chain("go", worker("work"))), workers) as app:
            await app.publish("go")
            await until(entered.is_set)

    await asyncio.to_thread(asyncio.run, serve())
    release.set()
    assert await until(lambda: cleaned) == [True]
    assert not gate.tasks
