"""A backlog of starts holds up nothing else, and takes bounded memory."""

import asyncio
from dataclasses import replace

import pytest

import mesh
from mesh.core.format.messages import Interrupt
from mesh.router import actors, intake, shares
from tests.protocol.stage import DAY, FREEZE, staged
from tests.support.flows import chain, flow, until, worker

ROUND_TRIP = 0.02


async def backlog(stage, topic, count, **data):
    return await asyncio.gather(*(stage.start(topic, **data) for _ in range(count)))


def has_begun(stage, job):
    return bool(stage.stored(f".{job.id}.log."))


@pytest.mark.parametrize(("topic", "key"), [("nap", None), ("limited", "cold")])
@staged
async def test_starts_on_one_key_hold_up_no_other_job(stage, topic, key):
    await backlog(stage, "limited", 600, key="hot", seconds=1)
    stage.network.weather.latency = ROUND_TRIP
    other = await stage.start(topic, key=key, seconds=0)
    stage.serve("both")
    # In virtual time. The 600 would take 12 s if each waited for a round trip.
    await other.result(3)


@pytest.mark.parametrize("size", [0, 100_000, 300_000])
@staged
async def test_jobs_get_a_key_in_the_order_of_their_starts(stage, size):
    paddings = ["x" * size, "", "", ""] * 6
    jobs = [await stage.start("limited", key="hot", seconds=0.5, padding=each) for each in paddings]
    stage.network.weather.latency = ROUND_TRIP
    stage.serve("both")
    await asyncio.gather(*(job.result(60) for job in jobs))
    ran = [call.metadata["jid"] for call in stage.evidence.calls]
    assert all(abs(ran.index(job.id) - index) < 2 for index, job in enumerate(jobs))


@staged
async def test_a_backlog_of_starts_holds_up_no_running_job_and_no_other_graph(stage, monkeypatch):
    monkeypatch.setattr(shares, "MAX_MESSAGES", 10)
    router = stage.serve("both")
    running = [await stage.start("nap", seconds=5), await stage.listen()]
    await stage.quiet()
    router.stop()
    await router.task
    waiting = await backlog(stage, "sequence", 1500)
    await stage.signal("in time")
    other = await stage.start("single")
    await asyncio.sleep(5)
    stage.network.weather.latency = ROUND_TRIP
    stage.serve("both")
    await asyncio.gather(*(job.result(60) for job in [*running, other]))
    assert not has_begun(stage, waiting[len(waiting) // 2])


@pytest.mark.parametrize("size", [50_000, 300_000])
@staged
async def test_a_router_holds_only_so_many_bytes_of_a_backlog(stage, monkeypatch, size):
    monkeypatch.setattr(shares, "MAX_BYTES", 1_000_000)
    monkeypatch.setattr(shares, "MAX_LOADED_BYTES", 1_000_000)
    jobs = await backlog(stage, "nap", 6_000_000 // size, seconds=0, padding="x" * size)
    sources, held, route = [], [], intake.Intake._route

    def watching(self, source, delivery, incoming, bytes_read):
        sources.append((source, bytes_read))
        held.append(sum(read for each, read in sources if each.retained))
        return route(self, source, delivery, incoming, bytes_read)

    monkeypatch.setattr(intake.Intake, "_route", watching)
    stage.network.weather.latency = ROUND_TRIP
    stage.serve("both")
    await asyncio.gather(*(job.result(60) for job in jobs))
    # One pull may come on top of the limit.
    assert size < max(held) < 2_500_000


@staged
async def test_the_parts_of_a_start_that_never_came_are_purged(stage):
    stage.serve("both")
    client = stage.process("client").run(lambda process: asyncio.Future())
    trap = stage.trap(client, r"append .*\.value", FREEZE, after=1)
    starting = asyncio.create_task(stage.start("single", "lost", client, padding="x" * 600_000))
    await trap.wait()
    client.crash()
    await stage.quiet()
    assert stage.stored(".lost.")
    await stage.skip(DAY)
    await stage.pass_minutes(8)
    assert not stage.stored(".lost.")
    starting.cancel()


@staged
async def test_the_parts_of_a_start_that_came_stay(stage):
    stage.serve("both")
    job = await stage.start("nap", seconds=2 * DAY, padding="x" * 600_000)
    await stage.quiet()
    await stage.skip(DAY)
    await stage.pass_minutes(8)
    assert (await job.history())[0].input["padding"] == "x" * 600_000


@staged
async def test_a_large_job_holds_up_no_small_one(stage, monkeypatch):
    monkeypatch.setattr(actors, "LOADED_BYTES", 100_000)
    router = stage.serve("router")
    small = await stage.listen(padding="x" * 10_000)
    await stage.quiet()
    router.stop()
    await router.task
    router = stage.serve("router")
    cache = (await stage.until(lambda: router.service)).router.committer._actors
    await cache.make_room(cache.get("large", assume_new=True), 200_000)
    await stage.signal("one")
    await small.result(1)


@staged
async def test_commands_read_only_so_many_bytes_of_the_starts_before_them(stage, monkeypatch):
    monkeypatch.setattr(shares, "MAX_LOADED_BYTES", 1_000_000)
    jobs = await backlog(stage, "nap", 12, seconds=DAY, padding="x" * 300_000)
    for job in jobs:
        await job.interrupt()
    sources, held, submit = [], [], intake.Intake._submit

    def watching(self, source, message, *rest):
        if type(message) is Interrupt:
            sources.append(source)
            held.append(sum(each.retained > 0 for each in sources))
        submit(self, source, message, *rest)

    monkeypatch.setattr(intake.Intake, "_submit", watching)
    stage.network.weather.latency = ROUND_TRIP
    stage.serve("router")
    await stage.quiet()
    assert {(await job.state()).status for job in jobs} == {"interrupted"}
    assert max(held) == 3


@staged
async def test_a_backlog_of_fast_jobs_does_not_overflow_into_the_task_stream(stage):
    stage.serve("worker")
    router = stage.serve("router")
    await (await stage.start("sequence")).result(60)
    await asyncio.sleep(2)
    router.pause()
    jobs = await backlog(stage, "sequence", 2500)
    stage.network.conditions = replace(stage.network.conditions, sync_time=0.005)
    queued = len(stage.logged(r"\.task\."))
    router.resume()
    await asyncio.gather(*(job.result(120) for job in jobs))
    assert len(stage.logged(r"\.task\.")) - queued == 0


@pytest.mark.parametrize("layout", ["together", "apart"])
@staged
async def test_a_backlog_of_short_tasks_does_not_overflow_into_the_task_stream(stage, layout):
    handlers = mesh.Workers()

    @handlers.on("quick")
    async def call_a_service():
        await asyncio.sleep(0.02)
        return {"attempt": 1, "run": 0}

    if layout == "apart":
        stage.serve("router")
    stage.serve("worker" if layout == "apart" else "both", handlers)
    await (await stage.start("single")).result(60)
    await asyncio.sleep(2)
    queued, stage.network.weather.latency = len(stage.logged(r"\.task\.")), 0.002
    jobs = await backlog(stage, "single", 1500)
    await asyncio.gather(*(job.result(120) for job in jobs))
    assert len(stage.logged(r"\.task\.")) == queued


@staged
async def test_handlers_that_wait_are_not_limited_to_what_a_busy_router_holds(stage):
    handlers, running, enough = mesh.Workers(), [], asyncio.Event()

    @handlers.on("quick")
    async def wait_for_all(data):
        running.append(data)
        if len(running) == 2 * shares.BUSY_MESSAGES:
            enough.set()
        await enough.wait()
        return {"attempt": 1, "run": 0}

    await backlog(stage, "single", 2 * shares.BUSY_MESSAGES)
    stage.network.weather.latency = ROUND_TRIP
    stage.process("both").run(lambda process: process.serve(handlers, max_concurrent_tasks=1500))
    # In virtual time, and sooner than a task that is detached would make room.
    await asyncio.wait_for(enough.wait(), 5)


@staged
async def test_queued_fast_tasks_leave_slots_for_those_that_are_handed_over(stage):
    stage.serve("router")
    jobs = await backlog(stage, "sequence", 1000)
    await stage.quiet_router()
    stage.network.conditions = replace(stage.network.conditions, sync_time=0.005)
    stage.serve("worker")
    await asyncio.sleep(3)
    queued = len(stage.logged(r"\.task\."))
    jobs += await backlog(stage, "sequence", 500)
    await asyncio.gather(*(job.result(120) for job in jobs))
    assert len(stage.logged(r"\.task\.")) - queued == 0


@staged
async def test_queued_tasks_that_wait_for_a_job_do_not_keep_its_task_on_the_server(stage):
    handlers, waiters = mesh.Workers(), []
    process = stage.process("worker")

    @handlers.on("quick")
    async def wait_for_the_last(data):
        if waiters:
            await waiters.pop()()
        return {"attempt": 1, "run": 0}

    stage.serve("router")
    process.run(lambda process: process.serve(handlers, router=False))
    for _ in range(3):
        await (await stage.start("single")).result(60)
        await asyncio.sleep(2)
    process.pause()
    await asyncio.sleep(5)
    jobs = [*await backlog(stage, "single", 120), await stage.start("single", id="last")]
    await stage.quiet_router()
    waiters += [process.app.job("last").result] * 60
    process.resume()
    await asyncio.gather(*(job.result(60) for job in jobs))


@staged
async def test_two_backlogs_keep_their_weights_beside_tasks_that_take_the_shortcut(stage):
    handlers, ran = mesh.Workers(), []

    @handlers.on("work")
    async def work(data):
        ran.append(data["kind"])
        await asyncio.sleep(0.002)
        return {}

    graphs = [chain(each, worker("work"), priority=each) for each in ("high", "low")]
    await stage.app.deploy(flow(stage.app, *graphs, version="3"))
    router = stage.serve("router")
    await backlog(stage, "high", 600, kind="high")
    await backlog(stage, "low", 600, kind="low")
    await stage.quiet_router()
    router.stop()
    await router.task
    stage.network.weather.latency = 0.005
    options = {"max_concurrent_tasks": 16, "prefetch": 2, "drain_timeout": 0.1}
    stage.process("both").run(lambda process: process.serve(handlers, **options))
    while ran.count("high") < 500:
        await (await stage.start("high", kind="new")).result(60)
    assert ran.count("new") > 10
    assert ran.count("low") < ran.count("high") / 4


@staged
async def test_a_new_job_of_one_backlog_does_not_give_its_slots_to_another(stage):
    handlers, ran = mesh.Workers(), []

    async def work(data):
        ran.append(data["kind"])
        return {}

    graphs = [chain(each, worker(f"{each}.work")) for each in "ab"]
    for each in "ab":
        handlers.on(f"{each}.work")(work)
    await stage.app.deploy(flow(stage.app, *graphs, version="3"))
    router = stage.serve("router")
    jobs = [*await backlog(stage, "a", 400, kind="a"), *await backlog(stage, "b", 400, kind="b")]
    await stage.quiet_router()
    router.stop()
    await router.task
    stage.network.weather.latency = 0.05
    options = {"max_concurrent_tasks": 16, "drain_timeout": 0.1}
    stage.process("both").run(lambda process: process.serve(handlers, **options))
    await until(lambda: len(ran) > 300, 600)
    await stage.start("a", kind="new")
    await asyncio.gather(*(job.result(600) for job in jobs))
    assert 80 < ran[ran.index("new") :][:200].count("a") < 120
