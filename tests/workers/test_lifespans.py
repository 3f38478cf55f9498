import asyncio
from contextlib import asynccontextmanager, nullcontext

import pytest

import mesh
from mesh.supervisor import Background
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

QUICK = mesh.Backoff(minimum=0.01, maximum=0.02)


class Clock:
    def __init__(self):
        self.now, self.delays = 0, []

    def time(self):
        return self.now

    async def sleep(self, seconds):
        self.delays.append(seconds)
        self.now += seconds
        await asyncio.sleep(0)


async def delays_after(app, lifetimes, **options):
    """The delays between incarnations that each fail after their lifetime."""
    clock, numbers = Clock(), []

    @asynccontextmanager
    async def lifespan(incarnation):
        numbers.append(incarnation.number)
        if incarnation.number <= len(lifetimes):
            clock.now += lifetimes[incarnation.number - 1]
            raise OSError("the database is away")
        yield

    restart = mesh.Backoff(**{"minimum": 1, "maximum": 5, "jitter": 0, "clock": clock} | options)
    async with app.serve(workers_of(Gate(), lifespan=lifespan, restart=restart)) as service:
        await until(lambda: service.ready)
        assert service.describe()["restarts"] == len(lifetimes)
    assert numbers == list(range(1, len(lifetimes) + 2))
    return clock.delays


@pytest.mark.parametrize(
    ("lifetimes", "options", "delays"),
    [
        ([0] * 5, {}, [1, 2, 4, 5, 5]),
        ([0] * 4, {"policy": lambda count: 3 * count}, [1, 3, 5, 5]),
        ([0, 0, 999, 0], {"reset": "never"}, [1, 2, 4, 5]),
        ([0, 0.9, 1, 0], {"reset": "stable"}, [1, 2, 1, 2]),
        ([0, 9, 10, 0], {"reset": 10}, [1, 2, 1, 2]),
    ],
)
@virtually
async def test_the_delays_between_restarts(app, lifetimes, options, delays):
    assert await delays_after(app, lifetimes, **options) == delays


@virtually
async def test_jitter_spreads_delays_within_the_bounds(app):
    assert mesh.Backoff().jitter == 0.2
    for wanted, least, most in [(1, 1, 1.2), (3, 2.4, 3.6), (5, 4, 5)]:
        delays = await delays_after(app, [0] * 20, jitter=0.2, policy=lambda _, d=wanted: d)
        assert len(set(delays)) == 20
        assert all(least <= delay <= most for delay in delays)


@pytest.mark.parametrize(
    ("restart_on", "ending", "outcome"),
    [
        ("both", "stop", "up"),
        ("both", "fail", "up"),
        ("failure", "stop", "stopped"),
        ("failure", "fail", "up"),
        ("stop", "stop", "up"),
        ("stop", "fail", "raised"),
    ],
)
@virtually
async def test_which_endings_are_restarted(app, restart_on, ending, outcome):
    entered, exited = [], []

    @asynccontextmanager
    async def lifespan(incarnation):
        entered.append(incarnation)
        yield
        exited.append(incarnation)

    workers = workers_of(Gate(), lifespan=lifespan, restart=mesh.Backoff(restart_on=restart_on))
    try:
        async with app.serve(workers) as service:
            entered[0].stop() if ending == "stop" else entered[0].fail(OSError("lost"))
            await asyncio.sleep(10)
            state = service.describe()["state"]
    except OSError:
        state = "raised"
    assert (state, len(entered), exited) == (outcome, 2 if outcome == "up" else 1, entered)


async def test_the_exit_code_of_a_lifespan_runs_after_the_drain(app, shortcut):
    log = []

    @asynccontextmanager
    async def lifespan():
        log.append("opened")
        yield "pool"
        await asyncio.sleep(0)
        log.append("closed")

    async def handler(task):
        log.append("began")
        await until(lambda: not service.ready)
        log.append(f"used the {task.resource}")

    await deploy_step(app)
    async with serving(app, workers_of(handler, lifespan=lifespan), shortcut) as service:
        await app.publish("go")
        await until(lambda: "began" in log)
    assert log == ["opened", "began", "used the pool", "closed"]


@virtually
async def test_an_error_in_the_exit_code_is_raised(app):
    @asynccontextmanager
    async def lifespan():
        yield
        raise OSError("could not flush")

    with pytest.raises(OSError, match="flush"):
        async with app.serve(workers_of(Gate(), lifespan=lifespan)):
            pass


@virtually
async def test_a_clean_stop_of_an_incarnation_lets_its_handlers_finish(app):
    gate = Gate()
    await deploy_step(app)
    async with app.serve(workers_of(gate, lifespan=lambda incarnation: nullcontext(incarnation))):
        job = await app.publish("go")
        await until(lambda: gate.running)
        gate.tasks[0].resource.stop()
        await asyncio.sleep(20)
        gate.open.set()
        await job.result()
        await app.request("go")
    assert [task.resource.number for task in gate.tasks] == [1, 2]


async def test_a_crash_loop_loses_nothing_and_spends_no_attempts(app, shortcut):
    @asynccontextmanager
    async def lifespan(incarnation):
        if incarnation.number % 2:
            raise OSError("the database is away")
        yield incarnation.number

    async def handler(task):
        if task.resource < 12:
            raise mesh.Restart("the connection broke")
        return {"attempt": task.attempt}

    await deploy_step(app)
    async with serving(app, workers_of(handler, lifespan=lifespan, restart=QUICK), shortcut):
        assert await results(await publish_many(app, 10)) == [{"work": {"attempt": 1}}] * 10
    assert await app.dead_letters.count() == 0


@virtually
async def test_tasks_wait_out_the_grace_period(app):
    loop = asyncio.get_running_loop()

    async def break_soon():
        await asyncio.sleep(4)
        raise OSError("lost")

    @asynccontextmanager
    async def lifespan(incarnation):
        async with asyncio.TaskGroup() as group:
            if incarnation.number < 4:
                group.create_task(break_soon())
            yield incarnation.number, loop.time()

    async def handler(task):
        return {"number": task.resource[0], "age": round(loop.time() - task.resource[1])}

    await deploy_step(app)
    async with app.serve(workers_of(handler, lifespan=lifespan, restart=mesh.Backoff(grace=5))):
        await asyncio.sleep(4.1)
        assert await app.request("go") == {"work": {"number": 4, "age": 5}}


@pytest.mark.parametrize(("options", "answered"), [({"call_buffer": 2}, 2), ({"calls": "fail"}, 0)])
async def test_calls_wait_in_a_bounded_buffer_or_fail(app, options, answered):
    up = asyncio.Event()

    @asynccontextmanager
    async def lifespan(incarnation):
        if incarnation.number == 1:
            raise OSError("the database is away")
        await up.wait()
        yield

    restart = mesh.Backoff(minimum=0.01, **options)
    async with app.serve(workers_of(lambda data: {}, lifespan=lifespan, restart=restart)):
        calls = [asyncio.create_task(app.call("work")) for _ in range(3)]
        await until(lambda: sum(call.done() for call in calls) == 3 - answered)
        up.set()
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert outcomes.count({}) == answered
    assert sum("restarting" in str(outcome) for outcome in outcomes) == 3 - answered


@virtually
async def test_the_loops_of_mesh_are_restarted_too(app, caplog):
    runs, background = [], Background()

    async def loop():
        runs.append(1)
        if len(runs) < 3:
            raise OSError("unforeseen")

    await background.keep("a loop", loop)
    assert (len(runs), background.restarts) == (3, 2)
    assert caplog.text.count("a loop failed, and will be restarted") == 2
    caplog.clear()


@pytest.mark.parametrize(
    "options",
    [{"minimum": 0}, {"maximum": 0.1}, {"jitter": 2}, {"reset": "often"}, {"restart_on": "never"}],
)
def test_a_bad_backoff_is_refused_by_name(options):
    with pytest.raises(mesh.InvalidOption, match=f"{next(iter(options))} must be"):
        mesh.Backoff(**options)


@virtually
async def test_a_call_may_restart_the_lifespan_and_gives_up_if_that_takes_too_long(app):
    async def handler(task):
        if task.resource.number == 1:
            raise mesh.Restart("the connection broke")

    restart = mesh.Backoff(minimum=10, jitter=0)
    workers = workers_of(handler, lifespan=lambda run: nullcontext(run), restart=restart)
    async with app.serve(workers) as service:
        with pytest.raises(mesh.TaskError, match=r"503.*stopped during the call"):
            await app.call("work")
        with pytest.raises((mesh.NoWorker, mesh.Timeout)):
            await app.call("work", timeout=1)
        assert await app.call("work") == {}
        assert service.describe()["counts"]["calls"] == 2


@virtually
async def test_an_incarnation_that_fails_within_its_grace_gets_no_work(app):
    @asynccontextmanager
    async def lifespan(incarnation):
        if incarnation.number < 3:
            asyncio.get_running_loop().call_later(1, incarnation.fail, OSError("lost"))
        yield incarnation.number
        incarnation.stop()

    async def handler(task):
        return {"number": task.resource}

    async with app.serve(workers_of(handler, lifespan=lifespan, restart=mesh.Backoff(grace=5))):
        await asyncio.sleep(1.1)
        assert await app.call("work") == {"number": 3}


@virtually
async def test_a_restart_that_is_asked_for_while_the_lifespan_is_down_is_ignored(app):
    async def handler(task):
        if task.resource.number == 1:
            task.resource.fail(OSError("lost"))
            try:
                await asyncio.sleep(60)
            finally:
                await asyncio.sleep(10)
                raise mesh.Restart("lost too")

    restart = mesh.Backoff(minimum=20)
    await deploy_step(app)
    workers = workers_of(handler, lifespan=lambda run: nullcontext(run), restart=restart)
    async with app.serve(workers) as service:
        assert await app.request("go", timeout=60) == {"work": {}}
        assert service.describe()["restarts"] == 1


@virtually
async def test_an_error_in_the_exit_code_does_not_hide_the_cause_of_the_stop(app, caplog):
    @asynccontextmanager
    async def lifespan():
        yield
        raise OSError("could not flush")

    with pytest.raises(ValueError, match="the cause"):
        async with app.serve(workers_of(Gate(), lifespan=lifespan)) as service:
            service.fail(ValueError("the cause"))
            await asyncio.sleep(60)
    assert "could not flush" in caplog.text
