"""Workers whose server misbehaves, and tasks that no router of this release would write."""

import asyncio

import orjson
import pytest

import mesh
from mesh.limits import MAX_VALUE_BYTES
from tests.support.flows import until
from tests.workers.support import (
    Gate,
    deploy_step,
    publish_many,
    results,
    serving,
    virtually,
    workers_of,
)


def fail(monkeypatch, app, method, error, when=lambda *arguments: True, times=1):
    """Make some calls of a transport's method raise. Returns the list of those that did."""
    original, failed = getattr(app.backend.transport, method), []

    def failing(*arguments, **options):
        if len(failed) < times and when(*arguments):
            failed.append(arguments)
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(app.backend.transport, method, failing)
    return failed


@virtually
async def test_a_task_that_is_delivered_again_while_it_runs_runs_once(app, monkeypatch):
    gate = Gate()
    monkeypatch.setattr(app.backend.transport, "keep_alive", lambda delivery: None)
    await deploy_step(app)
    async with serving(app, workers_of(gate), shortcut=False):
        job = await app.publish("go")
        await asyncio.sleep(60)
        gate.open.set()
        await job.result()
        await asyncio.sleep(60)
    assert len(gate.tasks) == 1


@virtually
async def test_a_rate_limit_holds_through_server_errors(app, monkeypatch):
    times, subject = [], app.backend.layout.rate("work")

    async def handler():
        times.append(asyncio.get_running_loop().time())

    await deploy_step(app)
    await app.throttle("work", rate=1)
    failed = fail(monkeypatch, app, "last", mesh.Unavailable("away"), lambda _, s: s == subject, 3)
    async with app.serve(workers_of(handler)):
        await results(await publish_many(app, 3))
    assert len(failed) == 3
    assert times[2] - times[0] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(("keys", "queued_seconds"), [({}, 5), ({"queue_timeout": "1h"}, 0.5)])
@virtually
async def test_a_task_runs_if_its_job_cannot_be_read(app, monkeypatch, keys, queued_seconds):
    gate = Gate()
    await deploy_step(app, **keys)
    async with app.serve():
        await app.publish("go")
        await asyncio.sleep(queued_seconds)
    away = mesh.Unavailable("away")
    failed = fail(monkeypatch, app, "last", away, lambda _, s: ".journal." in s, times=1000)
    async with app.serve(workers_of(gate), router=False, drain_timeout=0):
        await until(lambda: gate.running)
        assert failed


@virtually
async def test_a_task_is_handed_back_after_an_unforeseen_error(app, monkeypatch, caplog):
    runs = []

    async def handler(task):
        runs.append(task.attempt)

    await deploy_step(app)
    async with app.serve():
        job = await app.publish("go")
        await asyncio.sleep(0.5)
        reply = app.backend.layout.reply
        fail(monkeypatch, app, "append", RuntimeError("unforeseen"), lambda s, *_: s == reply)
        async with app.serve(workers_of(handler), router=False):
            await job.result()
    assert runs == [1, 1]
    assert [str(each.exc_info[1]) for each in caplog.records if each.exc_info] == ["unforeseen"]
    caplog.clear()


@pytest.mark.parametrize(
    ("times", "size", "code"),
    [({"deadline": 1}, 0, 408), ({}, MAX_VALUE_BYTES + 2**21, 422)],
    ids=["past its deadline", "too large"],
)
@virtually
async def test_a_task_that_cannot_be_run_is_answered_with_an_error(app, times, size, code):
    gate, transport, layout = Gate(), app.backend.transport, app.backend.layout
    metadata = {"guid": "g", "aid": "a0", "jid": "A", "gid": "g", "dad": ",0,0", **times}
    task = orjson.dumps({"metadata": metadata, "data": {"text": "x" * size}})
    await deploy_step(app)
    async with app.serve(workers_of(gate), router=False):
        await app.backend.writer.send(layout.task("normal", "work"), task, layout.values("A"))
        reply = await until(lambda: transport.last(layout.queue, layout.reply))
    assert (orjson.loads(reply.data)["code"], gate.tasks) == (code, [])
