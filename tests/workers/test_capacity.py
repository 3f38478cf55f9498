import asyncio
from collections import Counter

import pytest

import mesh
from tests.support.flows import chain, flow, until, worker
from tests.workers.support import (
    Gate,
    deploy_step,
    publish_many,
    results,
    serving,
    virtually,
    workers_of,
)


async def waiting_on_the_server(app):
    backend = app.backend
    return sum(each.waiting for each in await backend.transport.consumers(backend.layout.tasks))


async def test_slots_bound_the_handlers_and_a_call_still_answers(app, shortcut):
    gate = Gate()
    workers = workers_of(gate)
    workers.on("price")(lambda: {"cents": 5})
    await deploy_step(app)
    async with serving(app, workers, shortcut, max_concurrent_tasks=4):
        jobs = await publish_many(app, 20)
        await until(lambda: gate.running == 3)
        assert await app.call("price") == {"cents": 5}
        gate.open.set()
        await results(jobs)
    assert (gate.most, len(gate.tasks)) == (3, 20)


async def test_a_topic_has_a_bound_of_its_own_and_blocks_no_other(app, shortcut):
    gate, workers = Gate(), workers_of(lambda data: {}, "other")
    workers.on("work", max_concurrent_tasks=2)(gate)
    await app.deploy(flow(app, chain("go", worker("work")), chain("aside", worker("other"))))
    async with serving(app, workers, shortcut, max_concurrent_tasks=4):
        jobs = await publish_many(app, 20)
        await until(lambda: gate.running == 2)
        await results(await publish_many(app, 5, "aside"))
        gate.open.set()
        await results(jobs)
    assert (gate.most, len(gate.tasks)) == (2, 20)


@virtually
async def test_brief_tasks_that_turn_long_stay_within_the_default_bound(app):
    gate, others = Gate(), Gate()
    await deploy_step(app)
    async with app.serve(workers_of(gate)):
        gate.open.set()
        await app.request("go")
        gate.open.clear()
        jobs = await publish_many(app, 250)
        await asyncio.sleep(5)
        async with app.serve(workers_of(others), router=False, max_concurrent_tasks=200):
            await until(lambda: others.running == 250 - 99, timeout=1)
            others.open.set()
        gate.open.set()
        await results(jobs)
    assert (gate.most, len(gate.tasks)) == (99, 100)


@pytest.mark.parametrize("prefetch", [0, 3])
async def test_a_busy_worker_hoards_nothing_past_its_prefetch(app, prefetch):
    gate, others = Gate(), []
    await deploy_step(app)
    async with app.serve():
        jobs = await publish_many(app, 12)

        async def waiting(count):
            return await waiting_on_the_server(app) == count

        await until(lambda: waiting(12))
        options = {"router": False, "max_concurrent_tasks": 3, "prefetch": prefetch}
        async with app.serve(workers_of(gate), **options):
            await until(lambda: waiting(10 - prefetch))
            async with app.serve(workers_of(lambda data: others.append(data)), router=False):
                await until(lambda: len(others) == 10 - prefetch)
            gate.open.set()
            await results(jobs)
    assert len(gate.tasks) == 2 + prefetch


async def test_a_declined_task_goes_elsewhere_and_spends_no_attempt(app):
    gate = Gate()
    busy = workers_of(gate)
    busy.on("other")(lambda: {"by": "busy"})
    await app.deploy(flow(app, chain("go", worker("work")), chain("aside", worker("other"))))
    async with serving(app, busy, shortcut=False, max_concurrent_tasks=2) as service:
        await app.publish("go")
        await until(lambda: gate.running)
        job = await app.publish("aside")
        await until(lambda: service.describe()["counts"]["declined"] == 1)
        free = workers_of(lambda task: {"attempt": task.attempt}, "other")
        async with app.serve(free, router=False):
            assert await job.result(30) == {"other": {"attempt": 1}}
        gate.open.set()


@virtually
async def test_short_tasks_do_not_wait_for_slots_that_long_ones_have(app):
    async def short():
        await asyncio.sleep(0.0625)

    gate = Gate()
    workers = workers_of(gate)
    workers.on("short")(short)
    await app.deploy(flow(app, chain("go", worker("work")), chain("aside", worker("short"))))
    async with app.serve(workers, max_concurrent_tasks=11):
        await app.request("aside")
        await publish_many(app, 9)
        await until(lambda: gate.running == 9)
        jobs = await publish_many(app, 40, "aside")
        await asyncio.sleep(0.01)
        queued = await app.backend.transport.stream_info(app.backend.layout.tasks)
        # One slot is left, and it comes free three times within the longest wait.
        assert queued.last_sequence == 40 - 1 - 3
        await results(jobs)
        gate.open.set()


@pytest.mark.parametrize(
    ("usual_seconds", "error"),
    [(0.1, "no worker of work started the task"), (0.005, "408: work was not started in time")],
    ids=["short", "fast"],
)
@virtually
async def test_a_task_that_is_held_up_does_not_start_after_its_queue_timeout(
    app, usual_seconds, error
):
    ran = []

    async def work(data):
        ran.append(data)
        await asyncio.sleep(usual_seconds if len(ran) == 1 else 0.1)

    await app.deploy(flow(app, chain("go", worker("work", queue_timeout="50ms"))))
    async with app.serve(workers_of(work), max_concurrent_tasks=2):
        await app.request("go")
        first, second = await publish_many(app, 2)
        await first.result(5)
        with pytest.raises(mesh.JobFailed, match=error):
            await second.result(5)
    assert len(ran) == 2


@virtually
async def test_a_task_with_a_large_input_does_not_wait_in_memory(app):
    async def short():
        await asyncio.sleep(0.05)

    await app.deploy(flow(app, chain("go", worker("work", input={"maps": "{{ input }}"}))))
    async with app.serve(workers_of(short), max_concurrent_tasks=2):
        await app.request("go")
        await asyncio.gather(*(app.request("go", {"text": "x" * 100_000}) for _ in range(4)))
    assert (await app.backend.transport.stream_info(app.backend.layout.tasks)).last_sequence == 3


@pytest.mark.parametrize("limit", ["process", "topic"])
@virtually
async def test_slots_are_used_while_replies_are_stored_but_within_a_bound(app, limit, monkeypatch):
    ran, is_stored, send_reply = [], asyncio.Event(), app.backend.send_reply

    async def send_slowly(*arguments):
        await is_stored.wait()
        return await send_reply(*arguments)

    async def work(data):
        ran.append(data)

    workers = mesh.Workers()
    workers.on("work", max_concurrent_tasks=3 if limit == "topic" else None)(work)
    monkeypatch.setattr(app.backend, "send_reply", send_slowly)
    await deploy_step(app)
    options = {"max_concurrent_tasks": 4} if limit == "process" else {}
    async with serving(app, workers, shortcut=False, **options):
        jobs = []
        for _ in range(10):
            jobs += await publish_many(app, 1)
            await asyncio.sleep(0.1)
        assert len(ran) == 2 * 3
        is_stored.set()
        await results(jobs)
    assert len(ran) == 10


def prioritised(app, steps=1):
    graphs = [
        chain(priority, *[worker("work")] * steps, priority=priority)
        for priority in ("high", "normal", "low")
    ]
    return flow(app, *graphs)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [(None, (60, 30, 10)), ({"high": 1, "normal": 1, "low": 2}, (25, 25, 50))],
)
async def test_queued_priorities_share_slots_by_weight(app, weights, expected):
    order = []

    async def handler(task):
        order.append(task.envelope.metadata.wfn)
        await asyncio.sleep(0.012)

    async def queued():
        return await waiting_on_the_server(app) == 270

    await app.deploy(prioritised(app))
    async with app.serve():
        for priority in ("high", "normal", "low"):
            await publish_many(app, 90, priority)
        await until(queued)
        options = {"router": False, "max_concurrent_tasks": 5, "priority_weights": weights}
        async with app.serve(workers_of(handler), **options):
            await until(lambda: len(order) >= 110)
    counts = Counter(order[10:110])
    assert (counts["high"], counts["normal"], counts["low"]) == pytest.approx(expected, abs=6)


@pytest.mark.parametrize(("limit", "reply_seconds"), [(1, 0), (10, 0.03)])
@virtually
async def test_a_high_backlog_keeps_its_share_beside_handed_low_tasks(
    app, limit, reply_seconds, monkeypatch
):
    order, workers, send_reply = [], mesh.Workers(), app.backend.send_reply

    @workers.on("work", max_concurrent_tasks=limit)
    async def handler(task):
        order.append(task.envelope.metadata.wfn)
        await asyncio.sleep(0.02)

    async def send_slowly(*arguments):
        await asyncio.sleep(reply_seconds)
        return await send_reply(*arguments)

    async def flood():
        while len(order) < 260:
            await app.request("low")

    await app.deploy(prioritised(app))
    monkeypatch.setattr(app.backend, "send_reply", send_slowly)
    async with app.serve():
        await publish_many(app, 300, "high")
        await asyncio.sleep(0.5)
    async with app.serve(workers):
        await asyncio.gather(*(flood() for _ in range(3 * limit)))
    assert order[120:260].count("low") == pytest.approx(140 / 7, abs=3)


@pytest.mark.parametrize("seconds", [0.002, 0.05], ids=["brief", "long"])
@pytest.mark.parametrize("low_by", ["queue", "shortcut"])
@virtually
async def test_low_tasks_get_their_share_under_a_flood_of_high_ones(app, seconds, low_by):
    order = []

    async def handler(task):
        order.append(task.envelope.metadata.wfn)
        await asyncio.sleep(seconds)

    async def flood():
        while True:
            await app.request("high")

    await app.deploy(prioritised(app))
    async with app.serve(workers_of(handler), max_concurrent_tasks=5):
        floods = [asyncio.create_task(flood()) for _ in range(25)]
        await until(lambda: len(order) > 100)
        if low_by == "queue":
            async with app.serve():
                jobs = await publish_many(app, 60, "low")
        else:
            jobs = await publish_many(app, 60, "low")
        await until(lambda: order.count("low") >= 50)
        for each in floods:
            each.cancel()
        await results(jobs)
    first = order.index("low")
    assert first < 300
    assert order[first : first + 280].count("low") == pytest.approx(280 / 7, abs=6)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"max_concurrent_tasks": 0}, "max_concurrent_tasks must be 1 or more, not 0"),
        ({"max_concurrent_tasks": "8"}, "max_concurrent_tasks must"),
        ({"max_concurrent_tasks": 2, "reserved_call_tasks": 2}, "reserved_call_tasks must"),
        ({"prefetch": -1}, "prefetch must"),
        ({"drain_timeout": float("nan")}, "drain_timeout must"),
        ({"router": "no"}, "router must"),
        ({"priority_weights": {"low": 0}}, "priority_weights must"),
        ({"priority_weights": {"urgent": 1}}, "priority_weights must"),
        ({"drain_timout": 1}, "did you mean drain_timeout"),
        *[({"worker_id": bad}, "worker_id must") for bad in ("", "a b", "a\n", "x" * 64, 7)],
    ],
)
@virtually
async def test_bad_options_fail_at_once_by_name(app, options, text):
    with pytest.raises(mesh.InvalidOption, match=text):
        app.serve(**options)


@virtually
async def test_one_slot_keeps_none_for_calls_and_warns_once(app, caplog):
    await deploy_step(app)
    async with app.serve(workers_of(Gate()), max_concurrent_tasks=1, drain_timeout=0):
        await app.publish("go")
        await asyncio.sleep(1)
        with pytest.raises(mesh.NoWorker, match="busy"):
            await app.call("work")
    assert caplog.text.count("no slot is kept for calls") == 1


@virtually
async def test_topics_of_one_priority_take_turns(app):
    order = []

    async def handler(task):
        order.append(task.topic)
        await asyncio.sleep(1)

    workers = workers_of(handler, "one")
    workers.on("two")(handler)
    await app.deploy(flow(app, chain("a", worker("one")), chain("b", worker("two"))))
    async with app.serve():
        jobs = [*await publish_many(app, 20, "a"), *await publish_many(app, 20, "b")]
        await asyncio.sleep(0.5)
        async with app.serve(workers, router=False, max_concurrent_tasks=2):
            await results(jobs)
    assert abs(order[:20].count("one") - 10) <= 1
