"""Handlers that wait for jobs and calls."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

import mesh
from mesh.worker import lending
from tests.support.flows import chain, flow, until, worker
from tests.workers.support import Gate, publish_many, results, serving, virtually, workers_of


def graphs(app):
    """`go` runs `work`, `inner` runs `leaf`, and `parent` awaits `go`."""
    child = {"type": "await", "topic": "go", "input": {"maps": "{{ input }}"}}
    held = {"type": "hook", "signal": {"topic": "wake", "match": {"n": "{{ input.n }}"}}}
    return flow(
        app,
        chain("go", worker("work")),
        chain("inner", worker("leaf")),
        chain("parent", child),
        chain("held", held),
    )


async def by_request(app, topic, data):
    await app.request(topic, data)


async def by_result(app, topic, data):
    await (await app.publish(topic, data)).result()


async def by_following(app, topic, data):
    async for _ in (await app.publish(topic, data)).follow():
        pass


async def by_polling(app, topic, data):
    job = await app.publish(topic, data)
    while not (await job.state()).finished:
        await asyncio.sleep(0.5)


async def by_gathering(app, topic, data):
    await asyncio.gather(app.request(topic, data), app.request(topic, data))


WAYS = [by_request, by_result, by_following, by_polling, by_gathering]


class Count:
    def __init__(self):
        self.now = self.most = 0

    def __enter__(self):
        self.now += 1
        self.most = max(self.most, self.now)

    def __exit__(self, *exception):
        self.now -= 1


@pytest.mark.parametrize("wait", WAYS)
@pytest.mark.parametrize(("slots", "limit", "most"), [(1, None, 1), (4, None, 3), (4, 2, 2)])
@virtually
async def test_waiting_handlers_lend_their_slots_within_their_topics_limit(
    app, shortcut, wait, slots, limit, most
):
    workers, begun, busy = mesh.Workers(), Count(), Count()

    @workers.on("leaf")
    async def leaf():
        with busy:
            await asyncio.sleep(0.1)

    @workers.on("work", max_concurrent_tasks=limit)
    async def work():
        with begun:
            await leaf()
            await wait(app, "inner", {})
            await leaf()

    await app.deploy(graphs(app))
    async with serving(app, workers, shortcut, max_concurrent_tasks=slots):
        await results(await publish_many(app, 12))
    assert begun.most == most
    assert busy.most <= max(slots - 1, 1)


@pytest.mark.parametrize("wait", WAYS)
@pytest.mark.parametrize("topic", ["go", "parent"])
@virtually
async def test_a_topic_may_wait_for_itself_under_its_own_limit(app, shortcut, wait, topic):
    workers, busy = mesh.Workers(), Count()

    @workers.on("work", max_concurrent_tasks=1)
    async def work(data):
        if data["n"]:
            await wait(app, topic, {"n": data["n"] - 1})
        with busy:
            await asyncio.sleep(0.1)

    await app.deploy(graphs(app))
    async with serving(app, workers, shortcut):
        await results(await publish_many(app, 4))
    assert busy.most == 1


@virtually
async def test_a_handler_that_waits_for_an_event_lends_its_slot(app):
    workers = workers_of(_nothing, "leaf")

    @workers.on("work")
    async def work():
        async with app.subscribe("done") as events:
            await app.publish("inner")
            return {"status": (await anext(events)).status}

    inner = chain("inner", worker("leaf"), publishes="done")
    await app.deploy(flow(app, chain("go", worker("work")), inner))
    async with app.serve(workers, max_concurrent_tasks=1):
        assert await app.request("go") == {"work": {"status": "completed"}}


async def test_two_workers_may_wait_for_each_other(app, connect):
    def waiting_for(client, topic):
        async def handler(data):
            if data["n"]:
                await client.request(topic, {"n": data["n"] - 1})

        return handler

    await app.deploy(graphs(app))
    async with app.serve(), AsyncExitStack() as stack:
        for served, needed in [("work", "inner"), ("leaf", "go")]:
            client = await stack.enter_async_context(connect())
            workers = workers_of(waiting_for(client, needed), served)
            options = {"router": False, "max_concurrent_tasks": 1}
            await stack.enter_async_context(client.serve(workers, **options))
        assert await app.request("go", {"n": 4}, timeout=60) == {"work": {}}


@pytest.mark.parametrize("slots", [1, 10])
@virtually
async def test_calls_from_handlers_find_room(app, shortcut, slots):
    workers = mesh.Workers()

    @workers.on("work")
    async def work():
        await asyncio.sleep(1)
        return await app.call("countdown", {"n": 2})

    @workers.on("countdown")
    async def countdown(data):
        await asyncio.sleep(1)
        if data["n"]:
            return await app.call("countdown", {"n": data["n"] - 1})
        return await app.request("inner")

    workers.on("leaf")(_nothing)
    await app.deploy(graphs(app))
    async with serving(app, workers, shortcut, max_concurrent_tasks=slots):
        assert await results(await publish_many(app, 20)) == [{"work": {"leaf": {}}}] * 20


async def _nothing():
    pass


@virtually
async def test_a_call_to_another_worker_lends_to_tasks_only_if_it_needs_them(app):
    gate, leaves = Gate(), []

    async def work(data):
        return await app.call("remote", data, timeout=600)

    async def leaf():
        leaves.append(1)

    async def remote(data, task):
        await gate(data, task)
        await app.request("inner")

    workers = workers_of(work)
    workers.on("leaf")(leaf)
    await app.deploy(graphs(app))
    async with (
        app.serve(workers, max_concurrent_tasks=2),
        app.serve(workers_of(remote, "remote"), router=False),
    ):
        jobs = [await app.publish("go")]
        await until(lambda: gate.running)
        jobs.append(await app.publish("inner"))
        await asyncio.sleep(60)
        assert not leaves
        gate.open.set()
        await results(jobs)


@virtually
async def test_a_handler_goes_on_though_its_slot_is_held_by_one_that_needs_its_lock(app):
    lock, workers = asyncio.Lock(), mesh.Workers()

    @workers.on("work")
    async def work(data):
        async with lock:
            await app.request("held", data)

    @workers.on("leaf")
    async def leaf():
        await app.signal("wake", {"n": 1})
        async with lock:
            pass

    await app.deploy(graphs(app))
    async with app.serve(workers, max_concurrent_tasks=1):
        job = await app.publish("go", {"n": 1})
        await until(lock.locked)
        await results([job, await app.publish("inner")])


@virtually
async def test_every_way_out_of_a_wait_leaves_the_slots_as_they_were(app):
    gate, workers, left = Gate(), mesh.Workers(), []
    workers.on("leaf")(gate)

    @workers.on("work")
    async def work(data):
        if data["n"] == 0:
            await app.request("held", data, timeout=1)
        elif data["n"] == 1:
            await app.request("held", data)
        elif data["n"] == 2:
            await app.call("absent")
        left.append(asyncio.create_task(app.request("held", data, timeout=5)))
        await asyncio.sleep(1)
        raise KeyError

    changed = graphs(app)
    changed["app"]["graphs"][0] = chain("go", worker("work", timeout="20s"))
    await app.deploy(changed)
    async with app.serve(workers, max_concurrent_tasks=5, drain_timeout=0):
        ends = [job.result() for job in await publish_many(app, 4)]
        assert [e.code for e in await asyncio.gather(*ends, return_exceptions=True)] == [
            *(500, 408, 500, 500)
        ]
        await asyncio.gather(*left, return_exceptions=True)
        await publish_many(app, 10, "inner")
        await asyncio.sleep(10)
        assert gate.running == 4


@virtually
async def test_past_the_bound_on_waiting_handlers_a_wait_fails_and_the_rest_go_on(app, monkeypatch):
    monkeypatch.setattr(lending, "_MIN_EXEMPT", 20)
    begun = Count()

    async def work(data):
        with begun:
            if "n" in data:
                await app.request("go")

    await app.deploy(graphs(app))
    async with app.serve():
        jobs = await publish_many(app, 30)
        await asyncio.sleep(1)
        async with app.serve(workers_of(work), router=False, max_concurrent_tasks=2):
            ends = await asyncio.gather(*(job.result() for job in jobs), return_exceptions=True)
    failures = [each.message for each in ends if isinstance(each, mesh.JobFailed)]
    assert (begun.most, len(failures)) == (21, 10)
    assert "21 handlers of work wait for jobs that need more of them" in failures[0]


async def test_plain_handlers_wait_through_the_blocking_client(nats_url, name):
    workers, threads = mesh.Workers(), set()
    workers.on("leaf")(lambda data: {})

    @workers.on("work")
    def work(data):
        threads.add(threading.get_ident())
        client.call("leaf")
        return client.request("inner", timeout=60)

    with await asyncio.to_thread(mesh.sync.connect, name, nats_url) as client:
        async with mesh.connect(name, nats_url) as app:
            await app.deploy(graphs(app))
            async with app.serve(workers, max_concurrent_tasks=3):
                assert await results(await publish_many(app, 20)) == [{"work": {"leaf": {}}}] * 20
    assert len(threads) <= 5
