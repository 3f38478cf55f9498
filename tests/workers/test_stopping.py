import asyncio
import signal
import sys
from collections import Counter
from contextlib import suppress
from unittest.mock import AsyncMock

import pytest

import mesh
from tests.support.flows import chain, flow, until, worker
from tests.support.servers import Server
from tests.workers.support import (
    Gate,
    deploy_step,
    publish_many,
    results,
    serving,
    virtually,
    workers_of,
)


async def start_serving(app, workers, **options):
    """Gives the service, and the task whose cancellation stops it."""
    started = asyncio.get_running_loop().create_future()

    async def serve():
        async with app.serve(workers, **options) as service:
            started.set_result(service)
            await asyncio.Future()

    task = asyncio.create_task(serve())
    return await started, task


@virtually
async def test_claims_stay_alive_through_a_long_drain(app, shortcut):
    gate, others = Gate(), Gate()
    others.open.set()
    await deploy_step(app)
    service, task = await start_serving(app, workers_of(gate), router=shortcut, drain_timeout=90)
    first = await app.publish("go", {"n": 1})
    await asyncio.sleep(1)
    async with app.serve():
        await until(lambda: gate.running)
        task.cancel()
        await until(lambda: not service.ready)
        async with app.serve(workers_of(others), router=False):
            await app.request("go", {"n": 2})
            await asyncio.sleep(60)
            assert service.describe()["state"] == "draining"
            gate.open.set()
            await first.result()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [[task.data["n"] for task in each.tasks] for each in (gate, others)] == [[1], [2]]


async def test_what_outlasts_the_drain_is_handed_straight_back(app, shortcut):
    gate = Gate()
    await deploy_step(app)
    async with serving(app, workers_of(gate), shortcut, drain_timeout=0.05):
        job = await app.publish("go")
        await until(lambda: gate.running)
    assert gate.cancelled == 1
    async with app.serve(workers_of(lambda task: {"guid": task.guid, "attempt": task.attempt})):
        # A claim that was only dropped would come back after ten seconds.
        assert await job.result(8) == {"work": {"guid": gate.tasks[0].guid, "attempt": 1}}


async def test_a_rolling_restart_under_load_runs_every_handler_once(app, connect):
    runs = Counter()

    async def handler(task):
        runs[task.guid] += 1
        await asyncio.sleep(0.005)

    async def replica(steps):
        while runs.total() < 600:
            async with connect() as own, own.serve(workers_of(handler), max_concurrent_tasks=6):
                goal = min(runs.total() + steps, 600)
                await until(lambda goal=goal: runs.total() >= goal)

    await app.deploy(flow(app, chain("go", *[worker("work")] * 3)))
    jobs, *_ = await asyncio.gather(publish_many(app, 200), replica(70), replica(110))
    async with app.serve():
        await results(jobs)
    assert (len(runs), runs.total()) == (600, 600)


@virtually
async def test_a_task_that_waits_for_its_turn_does_not_hold_up_the_stop(app):
    loop = asyncio.get_running_loop()
    await deploy_step(app)
    await app.throttle("work", rate=0.001)
    async with app.serve(workers_of(AsyncMock(return_value={}))):
        await publish_many(app, 2)
        await asyncio.sleep(1)
        left = loop.time()
    assert loop.time() - left < 1


SCRIPT = """
import asyncio, sys, threading
from contextlib import asynccontextmanager
import mesh

@asynccontextmanager
async def lifespan():
    yield
    print("closed", flush=True)

workers = mesh.Workers(lifespan=lifespan)

@workers.on("work")
def work(data):
    print("began", flush=True)
    if data["n"]:
        threading.Event().wait()
    while service.ready:
        threading.Event().wait(0.01)
    return {"by": "script"}

async def main():
    global service
    async with mesh.connect(*sys.argv[1:]) as app, app.serve(workers, drain_timeout=1) as service:
        print("ready", flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, -2)])
async def test_a_signal_drains_a_plain_script_even_with_a_stuck_thread(
    nats_url, name, number, status
):
    async with mesh.connect(name, nats_url) as app:
        await deploy_step(app)
        # A shell that runs the tests in the background has its children ignore Ctrl-C.
        script = "import signal; signal.signal(2, signal.default_int_handler)" + SCRIPT
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", script, name, nats_url, stdout=asyncio.subprocess.PIPE
        )
        try:
            assert await process.stdout.readline() == b"ready\n"
            finishing, stuck = await publish_many(app, 2)
            assert (await process.stdout.readline() + await process.stdout.readline()).count(
                b"began"
            ) == 2
            process.send_signal(number)
            assert (await process.communicate())[0] == b"closed\n"
            assert process.returncode == status
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        async with app.serve(workers_of(lambda task: {"attempt": task.attempt})):
            assert await finishing.result(8) == {"work": {"by": "script"}}
            assert await stuck.result(8) == {"work": {"attempt": 1}}


async def delete_app(app):
    for spec in app.backend.layout.streams():
        await app.backend.transport.delete_stream(spec.name)
    app.backend.transport.notify(app.backend.layout.changed, b"")


async def test_a_deleted_app_is_logged_and_retried(app, caplog):
    await deploy_step(app)
    async with app.serve(workers_of(Gate())) as service:
        await delete_app(app)
        await until(lambda: "was deleted from the server" in caplog.text)
        await until(lambda: service.describe()["write_retries"]["failed"] > 3)


async def test_a_deleted_app_can_stop_the_worker(app):
    await deploy_step(app)
    with pytest.raises(mesh.ServerError, match=r"deleted|stream"):
        async with app.serve(workers_of(Gate()), stop_on_permanent_rejection=True):
            await delete_app(app)
            await asyncio.Future()
    assert not asyncio.current_task().cancelling()


async def test_a_denied_subject_is_retried_or_drains_and_raises(tmp_path, name, caplog):
    denied = f"$JS.API.CONSUMER.MSG.NEXT.MESH_{name}_TASKS.normal~secret"
    rights = f'permissions: {{publish: {{deny: ["{denied}"]}}}}'
    config = f"authorization {{ users = [{{user: worker, password: word, {rights}}}] }}"
    gate = Gate()
    workers = workers_of(gate)
    secret = workers_of(gate, "secret")
    with Server(tmp_path, config=config) as server:
        async with mesh.connect(name, server.url, user="worker", password="word") as app:
            await deploy_step(app)

            async def open_once_draining():
                await until(lambda: not service.ready)
                gate.open.set()

            with pytest.raises(mesh.PermissionDenied, match="normal~secret"):
                async with app.serve(workers, stop_on_permanent_rejection=True) as service:
                    job = await app.publish("go")
                    await until(lambda: gate.running)
                    opening = asyncio.create_task(open_once_draining())
                    async with app.serve(secret, router=False):
                        await asyncio.Future()
            await opening
            assert await job.result(30) == {"work": {}}

            async with app.serve(secret) as service:
                before = service.describe()["write_retries"]["failed"]
                await until(lambda: service.describe()["write_retries"]["failed"] > before + 1)
                assert service.ready
    assert "the server denies publishing" in caplog.text
