"""What a worker fetches and runs at once is bounded in bytes."""

import asyncio

import pytest

import mesh
from tests.support.flows import chain, flow, until, worker
from tests.workers.support import Gate, results, virtually, workers_of

LIMIT = 1_000_000


def step(topic):
    return {"type": "worker", "topic": topic, "input": {"maps": "{{ input }}"}}


async def queued(app, topic, sizes):
    """Jobs whose tasks all wait on the server."""
    jobs = [await app.publish(topic, {"text": "x" * size}) for size in sizes]
    await until(lambda: depth_is(app, topic, len(jobs)))
    return jobs


async def depth_is(app, topic, depth):
    return depth in [each.depth for each in (await app.status()).queues if each.topic == topic]


@pytest.mark.parametrize(
    ("sizes", "at_once"),
    [([200_000] * 12, 4), ([400_000] * 6, 2), ([2 * LIMIT] * 3, 1), ([10] + [400_000] * 6, 3)],
    ids=["whole", "in parts", "over the limit", "after a light one"],
)
async def test_a_backlog_of_large_tasks_drains_within_the_limit(app, sizes, at_once):
    gate, light = Gate(), Gate()
    workers = workers_of(gate)
    workers.on("light")(light)
    await app.deploy(flow(app, chain("work", step("work")), chain("light", step("light"))))
    async with app.serve():
        jobs = await queued(app, "work", sizes)
        async with app.serve(workers, router=False, max_concurrent_bytes=LIMIT):
            await until(lambda: gate.running == at_once)
            jobs += [await app.publish("light") for _ in range(20)]
            await until(lambda: light.running == 20)
            assert gate.most == at_once
            gate.open.set()
            light.open.set()
            await results(jobs)
    assert len(gate.tasks) == len(sizes)


@virtually
async def test_large_tasks_that_do_not_fit_stay_on_the_server_for_another_worker(app):
    first, second = Gate(), Gate()
    options = {"router": False, "max_concurrent_bytes": LIMIT}
    await app.deploy(flow(app, chain("work", step("work"))))
    async with app.serve():
        jobs = await queued(app, "work", [400_000] * 6)
        async with app.serve(workers_of(first), **options):
            await asyncio.sleep(30)
            [process] = (await app.status()).workers
            assert (first.running, process.counts["declined"]) == (2, 0)
            async with app.serve(workers_of(second), router=False):
                await until(lambda: second.running == 4, 1)
                first.open.set()
                second.open.set()
                await results(jobs)


@virtually
async def test_large_tasks_that_wait_for_their_own_topic_do_not_deadlock(app):
    async def descend(data):
        if data["depth"]:
            await app.request("work", data | {"depth": data["depth"] - 1}, timeout=600)

    await app.deploy(flow(app, chain("work", worker("work"))))
    async with (
        app.serve(),
        app.serve(workers_of(descend), router=False, max_concurrent_bytes=LIMIT),
    ):
        job = await app.publish("work", {"text": "x" * 600_000, "depth": 3})
        await job.result(60)


@virtually
async def test_the_limit_must_be_a_count(app):
    with pytest.raises(mesh.InvalidOption, match="max_concurrent_bytes"):
        async with app.serve(workers_of(Gate()), max_concurrent_bytes=0):
            pass
