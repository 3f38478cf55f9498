"""Hazards that lie in the server's own behaviour. They run on a real one, and in memory."""

import asyncio
from contextlib import AsyncExitStack

import nats

import mesh
from mesh.router.watermark import Watermark
from mesh.store.queue import sweep
from tests.support.flows import chain, flow, until, until_waiting, worker


def echoing(*topics):
    workers = mesh.Workers()
    for topic in topics:

        @workers.on(topic)
        async def echo(data, task):
            return {**data, "topic": task.topic}

    return workers


async def test_ten_clients_start_one_id_and_one_wins(app, connect):
    await app.deploy(flow(app, chain("go", worker("echo"))))
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(app.serve(echoing("echo")))
        clients = [await stack.enter_async_context(connect()) for _ in range(10)]

        async def start(number, id):
            for _ in range(number * 3):
                await asyncio.sleep(0)
            try:
                await clients[number].publish("go", {"number": number}, id=id)
            except mesh.DuplicateJob:
                return None
            return number

        for id in map(str, range(20)):
            told = await asyncio.gather(*(start(number, id) for number in range(10)))
            ran = (await app.job(id).result(30))["echo"]["number"]
            assert [number for number in told if number is not None] == [ran]


async def test_a_record_past_the_largest_payload_leaves_the_connection_open(app):
    await app.deploy(flow(app, chain("go", worker("echo"))))
    async with app.serve(echoing("echo")):
        for text in ("x" * 3_000_000, "small"):
            assert (await app.request("go", {"text": text}, timeout=30))["echo"]["text"] == text


async def test_a_parked_timer_is_not_delivered_and_does_not_hold_the_watermark_back(app):
    transport, layout = app.backend.transport, app.backend.layout
    sleeper = chain("sleep", {"type": "hook", "sleep": "1d"})
    await app.deploy(flow(app, sleeper, chain("wake", {"type": "hook", "sleep": "300ms"})))
    async with app.serve():
        await until_waiting(await app.publish("sleep"), "a timer")
        parked = await until(lambda: transport.first(layout.queue, layout.timer("*")))
        await app.request("wake", timeout=30)
        watermark = Watermark(app.backend)

        async def passed():
            await sweep(app.backend)
            await watermark.advance()
            return watermark.oldest_unacknowledged > parked.sequence

        await until(passed)
    assert await transport.get(layout.queue, parked.sequence) == parked


async def test_the_oldest_unacknowledged_never_passes_a_message_that_is_held(app):
    transport, layout = app.backend.transport, app.backend.layout
    await app.deploy(flow(app, chain("go")))
    # More than a consumer lets out unacknowledged by default.
    count, held = 1200, []
    await asyncio.gather(*(transport.append(layout.step, b"") for _ in range(count)))
    puller = await transport.puller(layout.queue, layout.steps.name, held.append)
    await puller.pull(count, 5)
    await puller.close()
    assert len(held) == count
    await asyncio.gather(*map(transport.acknowledge, held[:7] + held[8:]))
    await sweep(app.backend)
    watermark = Watermark(app.backend)
    await watermark.advance()
    assert watermark.oldest_unacknowledged == held[7].sequence


async def test_starts_wait_in_any_number_for_a_router(app):
    await app.deploy(flow(app, chain("go")))
    jobs = await asyncio.gather(*(app.publish("go") for _ in range(300)))
    async with app.serve():
        assert [await job.result(30) for job in jobs] == [{}] * 300


async def test_no_stream_that_holds_work_discards_it(name, nats_url):
    async with mesh.connect(name, nats_url) as app:
        await app.deploy(flow(app, chain("go")))
        layout = app.backend.layout
    async with await nats.connect(nats_url) as client:
        for stream in (layout.queue, layout.tasks, layout.dead, layout.journal_stream(0)):
            config = (await client.jetstream().stream_info(stream)).config
            limits = (config.max_msgs, config.max_bytes, config.max_msgs_per_subject)
            assert (*limits, config.max_age or 0) == (-1, -1, -1, 0)


async def test_nested_topics_coexist_and_tasks_wait_for_a_later_consumer(app):
    computed = {**worker("late"), "topic": "{{ input.topic }}"}
    await app.deploy(flow(app, chain("go", worker("a.b"), worker("a.b.c"), computed)))
    async with app.serve(echoing("a.b", "a.b.c")):
        job = await app.publish("go", {"topic": "a.b.c.d"})
        await until_waiting(job, "a.b.c.d has no worker")
        async with app.serve(echoing("a.b.c.d"), router=False):
            assert (await job.result(30))["late"]["topic"] == "a.b.c.d"
    history = await job.history()
    topics = [event.output.get("topic") for event in history if event.type == "succeeded"]
    assert topics[-3:] == ["a.b", "a.b.c", "a.b.c.d"]


async def test_an_app_can_have_over_a_thousand_task_queues(app):
    transport, layout = app.backend.transport, app.backend.layout
    await app.deploy(flow(app, chain("go")))
    for number in range(1001):
        await transport.create_consumer(layout.task_consumer("normal", f"topic{number}"))
    assert len(await transport.consumers(layout.tasks)) == 1001
    await transport.delete_stream(layout.tasks)
