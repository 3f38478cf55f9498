from __future__ import annotations

import asyncio
import functools
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any, TypedDict
from unittest.mock import AsyncMock, patch

import pytest
from pydantic import BaseModel

import mesh
from tests.support.flows import chain, flow, until, worker
from tests.workers.support import Gate, deploy_step, serving, virtually, workers_of


class Number(BaseModel):
    n: int


class Task(BaseModel):
    """A model of the user's that happens to have this name."""

    n: int


class Anything(BaseModel):
    value: Any


class Line(TypedDict):
    n: int


@dataclass
class Doubled:
    n: int


class Plain:
    def __call__(self, data: Number):
        return {"n": data.n * 2}

    async def method(self, data: Number, task: mesh.Task) -> Number:
        return Number(n=data.n * 2 * task.attempt)


class Async:
    async def __call__(self, factor, data: Number):
        return Doubled(data.n * factor)


def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


async def test_handlers_of_every_shape(app, shortcut):
    class Local(BaseModel):
        n: int

    async def scaled(factor, data: Number):
        return {"n": data.n * factor}

    def local(data: Local):
        return Local(n=data.n * 2)

    def own_task(task: Task):
        return {"n": task.n * 2}

    def swapped(job: mesh.Task, data: Doubled):
        return {"n": data.n * 2 * job.attempt}

    def optional(data, *, task: mesh.Task | None = None, unused=1):
        return {"n": data["n"] * 2 * task.attempt}

    shapes = {
        "object": Plain(),
        "method": Plain().method,
        "partial": functools.partial(scaled, 2),
        "keywords": functools.partial(scaled, factor=2),
        "partial_object": functools.partial(Async(), 2),
        "decorated": decorated(Plain().method),
        "local": local,
        "own_task": own_task,
        "swapped": swapped,
        "optional": optional,
        "task_only": lambda task: {"n": task.data["n"] * 2},
        "nothing": lambda: {"n": 42},
        "starred": lambda *arguments: {"n": arguments[0]["n"] * 2},
        "mock": AsyncMock(side_effect=lambda data: {"n": data["n"] * 2}),
    }
    workers = mesh.Workers()
    for topic, handler in shapes.items():
        workers.on(topic)(handler)
    await app.deploy(flow(app, chain("go", *map(worker, shapes))))
    async with serving(app, workers, shortcut):
        assert await app.request("go", {"n": 21}, timeout=30) == {s: {"n": 42} for s in shapes}


async def test_what_goes_wrong_in_a_handler_has_a_code(app, shortcut):
    def fail(error):
        raise error

    cases = [
        (lambda: fail(mesh.TaskError(402, "declined")), 402, "declined"),
        (lambda: 1 / 0, 500, "division by zero"),
        (lambda: next(iter([])), 500, "StopIteration"),
        (lambda: sys.exit("gone"), 500, "gone"),
        (lambda: fail(asyncio.CancelledError()), 500, "CancelledError"),
        (lambda: pytest.fail("not an Exception"), 500, "not an Exception"),
        (lambda: [1], 422, "must be a JSON object, not a list"),
        (lambda: {"x": float("nan")}, 422, "NaN"),
        (lambda: Anything(value=float("inf")), 422, "Infinity"),
        (lambda: Anything(value=object()), 422, "the result of work is not JSON"),
        (lambda: mesh.Reply({}, code="201"), 422, "not a whole number"),
    ]

    def handler(data: Number):
        return cases[data.n][0]()

    await deploy_step(app)
    async with serving(app, workers_of(handler), shortcut):
        for n, (_, code, text) in enumerate(cases):
            with pytest.raises(mesh.JobFailed, match=text) as failure:
                await app.request("go", {"n": n}, timeout=30)
            assert failure.value.code == code
        with pytest.raises(mesh.JobFailed, match=r"422.*does not fit its model: n: ") as failure:
            await app.request("go", {"n": "private"}, timeout=30)
        assert "private" not in str(failure.value)


def test_unusable_handlers_are_refused_by_topic():
    def unknown(data: Missing): ...  # noqa: F821

    for handler, text in [(lambda a, b, c: 0, "nothing else"), (unknown, "Missing"), (3, "call")]:
        with pytest.raises(mesh.InvalidOption, match=f"the handler of work .*{text}"):
            workers_of(handler)
    with pytest.raises(mesh.InvalidOption, match="already has a handler"):
        workers_of(lambda data: {}).on("work")(lambda data: {})
    with pytest.raises(mesh.InvalidOption, match="cannot be served"):
        mesh.Workers().on("work.*")


async def test_middleware_wraps_tasks_and_calls_in_order(app):
    seen = []
    workers = workers_of(lambda data: {**data, "thread": threading.current_thread().name})

    @workers.middleware
    async def outer(task, call_next):
        seen.append("outer")
        return await call_next() | {"topic": task.topic}

    @workers.middleware
    async def inner(task, call_next):
        seen.append("inner")
        task.data["added"] = True
        return await call_next()

    await deploy_step(app)
    async with app.serve(workers):
        expected = {"added": True, "thread": "mesh-handler", "topic": "work"}
        assert await app.request("go", timeout=30) == {"work": expected}
        assert await app.call("work") == expected
    assert seen == ["outer", "inner"] * 2


@pytest.mark.parametrize("kind", ["async", "plain"])
async def test_progress_reaches_the_job_before_the_result(app, shortcut, kind):
    seen = threading.Event()

    def plain(task):
        task.progress(Number(n=1))
        task.progress({"n": 2})
        seen.wait(30)
        return {"n": 3}

    async def in_loop(task):
        await task.progress(Number(n=1))
        await task.progress({"n": 2})
        await until(seen.is_set)
        return {"n": 3}

    async def reported():
        return (await job.state()).data == {"work": {"n": 2}}

    await deploy_step(app)
    async with serving(app, workers_of(plain if kind == "plain" else in_loop), shortcut):
        job = await app.publish("go")
        await until(reported)
        seen.set()
        assert await job.result(30) == {"work": {"n": 3}}


async def test_a_handler_sees_that_its_job_was_interrupted(app, shortcut):
    seen = []

    def handler(task):
        seen.append(task.interrupted)
        deadline = time.monotonic() + 30
        while not task.interrupted and time.monotonic() < deadline:
            time.sleep(0.01)
        seen.append(task.interrupted)

    await deploy_step(app)
    async with serving(app, workers_of(handler), shortcut):
        job = await app.publish("go")
        await until(lambda: seen)
        await job.interrupt()
        await until(lambda: len(seen) == 2)
    assert seen == [False, True]


async def test_the_guid_stays_and_the_attempt_rises(app, shortcut):
    seen = []

    async def handler(task):
        seen.append((task.guid, task.attempt, task.job_id, task.envelope.metadata.aid))
        if task.attempt < 3:
            raise mesh.TaskError(503, "later")

    await deploy_step(app, retry={"delay": "1ms"})
    async with serving(app, workers_of(handler), shortcut):
        await app.request("go", id="one", timeout=30)
    assert seen == [(seen[0][0], attempt, "one", "a0") for attempt in (1, 2, 3)]


@virtually
async def test_a_timeout_cancels_an_async_handler(app, shortcut):
    gate = Gate()
    await deploy_step(app, timeout="20s")
    async with serving(app, workers_of(gate), shortcut):
        with pytest.raises(mesh.JobFailed, match="408"):
            await app.request("go")
        await until(lambda: gate.cancelled == 1, timeout=1)


@virtually
async def test_a_handler_that_runs_for_minutes_is_delivered_once(app, shortcut):
    gate = Gate()
    await deploy_step(app)
    async with serving(app, workers_of(gate), shortcut), serving(app, workers_of(gate), shortcut):
        job = await app.publish("go")
        await asyncio.sleep(300)
        gate.open.set()
        await job.result()
    assert [task.interrupted for task in gate.tasks] == [False]


@virtually
async def test_a_timeout_cancels_an_async_handler_behind_a_plain_decorator(app, shortcut):
    gate = Gate()
    await deploy_step(app, timeout="1h")
    async with serving(app, workers_of(decorated(gate.__call__)), shortcut):
        with pytest.raises(mesh.JobFailed, match="408"):
            await app.request("go")
        await until(lambda: gate.cancelled)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (KeyError("cents"), "KeyError: 'cents'"),
        (ValueError("too big"), "too big"),
        (mesh.TaskError("no"), "the code of work's TaskError is 'no', not a whole number"),
    ],
)
@virtually
async def test_an_error_keeps_its_cause(app, error, message):
    await deploy_step(app)
    async with app.serve(workers_of(AsyncMock(side_effect=error))):
        with pytest.raises(mesh.JobFailed) as caught:
            await app.request("go")
    assert (caught.value.code, caught.value.message) == (500, message)


@virtually
async def test_a_typed_dict_is_a_plain_dict(app):
    async def echo(data: Line):
        return data

    async with app.serve(workers_of(echo)):
        assert await app.call("work", {"n": 1}) == {"n": 1}


def test_habits_from_other_libraries_are_refused_at_once():
    def hold(sku: str, count: int):
        pass

    with pytest.raises(mesh.InvalidOption, match="not field by field"):
        workers_of(hold)
    with pytest.raises(mesh.InvalidOption, match="needs its topic"):
        mesh.Workers().on(hold)


async def test_progress_may_be_awaited_on_a_loop_of_the_handler_and_is_dropped_after_its_end(app):
    tasks = []

    async def report(task):
        await task.progress({"stage": "inside"})

    def handler(task):
        tasks.append(task)
        asyncio.run(report(task))

    await deploy_step(app)
    async with serving(app, workers_of(handler), shortcut=False):
        job = await app.publish("go")
        await job.result(30)
        assert "inside" in str(await job.history())
    with patch.object(app.backend.transport, "append", side_effect=AssertionError):
        await tasks[0].progress({"stage": "after"})


@virtually
async def test_a_queued_task_whose_job_has_stopped_is_not_started(app):
    gate = Gate()
    await deploy_step(app)
    async with app.serve():
        job = await app.publish("go")
        await asyncio.sleep(5)
        await job.interrupt()
        async with app.serve(workers_of(gate), router=False):
            await asyncio.sleep(5)
    assert not gate.tasks


@virtually
async def test_an_input_that_its_maps_nest_too_deep_fails_the_step(app):
    gate, data = Gate(), {}
    for _ in range(98):
        data = {"a": data}
    await deploy_step(app, input={"maps": {"a": {"b": {"c": {"d": "{{ input }}"}}}}})
    async with app.serve(workers_of(gate)):
        with pytest.raises(mesh.JobFailed, match=r"422.*nests deeper"):
            await app.request("go", data)
    assert not gate.tasks
