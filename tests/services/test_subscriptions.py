import asyncio

import pytest

import mesh
from tests.support.flows import chain, flow, until
from tests.workers.support import virtually

TOPICS = ("order.paid", "order.sent.late", "user.joined")
KEEP = {"type": "hook", "job": {"maps": "{{ input }}"}}


def announcing(app):
    return flow(app, *(chain(f"go.{topic}", KEEP, publishes=topic) for topic in TOPICS))


@pytest.fixture
async def served(app):
    await app.deploy(announcing(app))
    async with app.serve():
        yield app


async def announce(app, *numbers, topic="order.paid"):
    for n in numbers:
        await app.request(f"go.{topic}", {"n": n}, timeout=30)


async def take(events, count):
    async with asyncio.timeout(30):
        return [(await anext(events)).data["n"] for _ in range(count)]


async def test_wildcards(served):
    async with (
        served.subscribe("order.*") as one,
        served.subscribe("order.>", group="audit") as rest,
        served.subscribe(">") as everything,
    ):
        for n, topic in enumerate([*TOPICS, TOPICS[0]]):
            await announce(served, n, topic=topic)
        assert await take(one, 2) == [0, 3]
        assert await take(rest, 3) == [0, 1, 3]
        assert await take(everything, 4) == [0, 1, 2, 3]
    for pattern in ("order.>.late", "order*", "", "a b", None):
        with pytest.raises(mesh.InvalidOption, match="not a topic or a pattern"):
            served.subscribe(pattern)


async def test_a_group_catches_up_after_downtime(served, connect):
    async with served.subscribe("order.*", group="mail") as events:
        await announce(served, 1)
        assert await take(events, 1) == [1]
    await announce(served, 2, 3)
    async with (
        connect() as later,
        later.subscribe("order.*", group="mail") as events,
        later.subscribe("order.*") as live,
    ):
        await announce(served, 4)
        assert await take(events, 3) == [2, 3, 4]
        assert await take(live, 1) == [4]


async def test_members_share_a_group_and_a_busy_one_hoards_nothing(served):
    async with (
        served.subscribe("order.*", group="mail") as busy,
        served.subscribe("order.*", group="mail") as free,
        served.subscribe("order.*", group="audit") as apart,
    ):
        await announce(served, *range(5))
        assert await take(busy, 1) == [0]
        assert await take(free, 4) == [1, 2, 3, 4]
        assert await take(apart, 5) == [0, 1, 2, 3, 4]


async def test_an_event_comes_again_if_the_loop_body_raises(served):
    seen = []
    with pytest.raises(ZeroDivisionError):
        async with served.subscribe("order.*", group="mail") as events:
            await announce(served, 1, 0, 2)
            async for event in events:
                seen.append(event)
                1 / event.data["n"]
    async with served.subscribe("order.*", group="mail") as events:
        assert await anext(events) == seen[1]
        assert await take(events, 1) == [2]


async def test_large_events_and_those_of_failed_jobs(app):
    fail = {"type": "fail", "code": 402, "reason": "declined"}
    await app.deploy(flow(app, chain("go", KEEP, fail, publishes="ended")))
    async with app.serve(), app.subscribe("ended") as events:
        job = await app.publish("go", {"text": "x" * 600_000})
        event = await anext(events)
    assert (event.topic, event.job_id, event.status) == ("ended", job.id, "failed")
    assert (event.error.code, len(event.data["text"])) == (402, 600_000)


@virtually
async def test_a_long_loop_body_keeps_its_event(app):
    await app.deploy(announcing(app))
    async with app.serve(), app.subscribe(">", "mail") as slow, app.subscribe(">", "mail") as other:
        await announce(app, 1)
        await anext(slow)
        waiting = asyncio.create_task(anext(other, "closed"))
        await asyncio.sleep(120)
    await until(waiting.done)
    assert waiting.result() == "closed"
