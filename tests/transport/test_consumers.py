"""The port's contract: consumers, pulls and acknowledgements."""

import asyncio
from dataclasses import replace

import pytest

import mesh
from mesh.transport.memory import server as memory_server
from mesh.transport.memory import transport as memory
from mesh.transport.nats import jetstream
from mesh.transport.port import ConsumerInfo, ConsumerSpec
from tests.support.flows import until


@pytest.fixture
async def queue(port, name, create):
    await create(work_queue=True)
    await port.create_consumer(ConsumerSpec(name, "reader", f"{name}.in.*"))
    return f"{name}.in.a"


async def take(port, name, count=10, wait=0, consumer="reader"):
    received = []
    puller = await port.puller(name, consumer, received.append)
    await puller.pull(count, wait)
    await puller.close()
    return received


async def until_pulled(port, name):
    async def is_pulled():
        return (await port.consumers(name))[0].pulls

    await until(is_pulled)


async def until_counted(port, name, waiting):
    """A consumer counts a message a moment after it is stored. Until then, it says it has none."""

    async def is_counted():
        return (await port.consumer(name, "reader")).waiting == waiting

    await until(is_counted)


async def test_a_pull_gives_matching_messages_in_order(port, name, queue):
    await port.append(f"{name}.elsewhere", b"")
    for data in (b"", b"second", b"third"):
        await port.append(queue, data, {"Status": "408"})
    await until_counted(port, name, 3)
    first, second = await take(port, name, 2, 30)
    stored = await port.get(name, 2)
    assert (first.subject, first.sequence, first.data) == (queue, 2, b"")
    assert (first.headers, first.time_ms) == ({"Status": "408"}, stored.time_ms)
    assert (first.count, first.backlog, second.data, second.backlog) == (1, 2, b"second", 1)
    counts = {"waiting": 1, "held": 2, "pulls": 0, "delivered": 3, "redelivered": 0}
    [info] = await port.consumers(name)
    assert info.acknowledged < 2
    assert replace(info, acknowledged=0) == ConsumerInfo("reader", f"{name}.in.*", **counts)


@pytest.mark.parametrize("wait", [0, 0.05])
async def test_a_pull_ends_with_what_there_is(port, name, queue, wait):
    assert await take(port, name, wait=wait) == []
    await port.append(queue, b"")
    await until_counted(port, name, 1)
    assert len(await take(port, name, wait=wait)) == 1


async def test_an_open_pull_gets_a_later_message(port, other, name, queue):
    pull = asyncio.create_task(take(port, name, 1, 60))
    await until_pulled(other, name)
    await other.append(queue, b"late")
    assert [each.data for each in await pull] == [b"late"]


async def test_large_messages_all_arrive(port, name, queue):
    for _ in range(40):
        await port.append(queue, b"x" * 500_000)
    received = []
    puller = await port.puller(name, "reader", received.append)
    while len(received) < 40:
        await puller.pull(100, 0)
    await puller.close()
    assert [(each.sequence, each.count) for each in received] == [(n + 1, 1) for n in range(40)]


async def test_closing_ends_the_pull_and_leaves_messages_to_others(port, other, name, queue):
    received = []
    puller = await port.puller(name, "reader", received.append)
    pull = asyncio.create_task(puller.pull(1, 600))
    await until_pulled(other, name)
    await puller.close()
    await pull
    await puller.pull(1, 600)
    await other.append(queue, b"")
    assert [each.count for each in await take(other, name, 1, 30)] == [1]
    assert received == []


async def test_acknowledging_removes_from_a_work_queue(port, other, name, queue):
    await port.append(queue, b"")
    await port.append(queue, b"")
    first, second = await take(port, name, 2, 30)
    await other.acknowledge(first)
    await other.acknowledge(first)
    assert await port.get(name, 1) is None
    port.acknowledge_nowait(second)

    async def is_empty():
        return (await port.stream_info(name)).messages == 0

    await until(is_empty)
    assert (await port.consumers(name))[0].held == 0


async def test_a_released_message_comes_again_after_its_delay(port, name, queue):
    await port.append(queue, b"")
    port.hand_back(*await take(port, name, 1, 30))
    (second,) = await take(port, name, 1, 30)
    released = port.now_ms()
    port.hand_back(second, 0.3)
    (third,) = await take(port, name, 1, 30)
    assert (second.count, third.count) == (2, 3)
    assert port.now_ms() - released >= 290
    # A late acknowledgement counts, whoever holds the message by then.
    await port.acknowledge(second)
    assert await port.get(name, 1) is None


async def test_only_a_message_that_is_not_kept_alive_comes_again(port, name, create, monkeypatch):
    for module in (jetstream, memory, memory_server):
        monkeypatch.setattr(module, "ACK_WAIT_SECONDS", 1.5)
    await create(work_queue=True)
    await port.create_consumer(ConsumerSpec(name, "reader", f"{name}.>"))
    await port.append(f"{name}.kept", b"")
    await port.append(f"{name}.left", b"")
    kept, _ = await take(port, name, 2, 30)
    again = []
    while not again:
        port.keep_alive(kept)
        again = await take(port, name, wait=0.1)
    assert [(each.sequence, each.count) for each in again] == [(2, 2)]


async def test_a_paused_consumer_delivers_nothing(port, name, queue):
    await port.pause_consumer(name, "reader", True)
    await port.append(queue, b"")
    assert await take(port, name, wait=0.05) == []
    assert await take(port, name) == []
    await port.pause_consumer(name, "reader", False)
    assert len(await take(port, name, 1, 30)) == 1


async def test_consumers_of_a_plain_stream_are_independent(port, name, create):
    await create()
    await port.append(f"{name}.a", b"old")
    await port.create_consumer(ConsumerSpec(name, "all", f"{name}.>"))
    await port.create_consumer(ConsumerSpec(name, "new", f"{name}.>", True, 3600))
    await port.append(f"{name}.a", b"new")
    await port.create_consumer(ConsumerSpec(name, "new", f"{name}.other"))
    (delivery,) = await take(port, name, 1, 30, "new")
    await port.acknowledge(delivery)
    assert delivery.data == b"new"
    assert [each.data for each in await take(port, name, 2, 30, "all")] == [b"old", b"new"]


async def test_purged_messages_are_not_delivered(port, name, queue):
    await port.append(queue, b"")
    await port.append(f"{name}.in.b", b"")
    await until_counted(port, name, 2)
    await port.purge(name, queue)
    assert [each.sequence for each in await take(port, name)] == [2]


async def test_a_deleted_consumer_leaves_its_messages_to_the_next(port, name, queue):
    await port.append(queue, b"")
    await take(port, name, 1, 30)
    await port.delete_consumer(name, "reader")
    await port.delete_consumer(name, "reader")
    assert await port.consumers(name) == []
    with pytest.raises(mesh.Unavailable):
        await take(port, name)
    await port.create_consumer(ConsumerSpec(name, "reader", f"{name}.in.*"))
    assert [each.count for each in await take(port, name, 1, 30)] == [1]


async def test_all_consumers_are_listed(port, name, create):
    await create(work_queue=True)
    names = [f"normal~größe~{number}" for number in range(260)]
    for number, each in enumerate(names):
        await port.create_consumer(ConsumerSpec(name, each, f"{name}.{number}"))
    assert sorted(each.name for each in await port.consumers(name)) == sorted(names)
    await port.delete_stream(name)


async def test_a_consumer_that_does_not_exist_cannot_be_paused(port, name, queue):
    with pytest.raises(mesh.ServerError, match="consumer"):
        await port.pause_consumer(name, "absent", True)


async def test_creating_a_consumer_again_keeps_its_progress(port, name, queue):
    await port.append(queue, b"")
    await take(port, name, 1, 30)
    await port.create_consumer(ConsumerSpec(name, "reader", f"{name}.in.*"))
    assert await take(port, name) == []


async def test_a_consumer_delivers_all_of_its_subjects_in_one_order(port, name, create):
    await create()
    spec = ConsumerSpec(name, "reader", f"{name}.a", also=(f"{name}.b.*", f"{name}.c.>"))
    for tail in ("b.1", "other", "a"):
        await port.append(f"{name}.{tail}", b"")
    await port.create_consumer(spec)
    for tail in ("c.1.2", "b.1.2", "a"):
        await port.append(f"{name}.{tail}", b"")
    await until_counted(port, name, 4)
    assert [each.sequence for each in await take(port, name, 4, 30)] == [1, 3, 4, 6]
    info = await port.consumer(name, "reader")
    assert (info.subject, info.also, info.waiting, info.held) == (spec.subject, spec.also, 0, 4)


async def test_acknowledged_stays_below_every_message_that_is_not(port, name, create):
    await create()
    await port.create_consumer(ConsumerSpec(name, "reader", f"{name}.in"))
    for tail in ("in", "other", "in", "in", "other", "in"):
        await port.append(f"{name}.{tail}", b"")

    async def acknowledged():
        return (await port.consumer(name, "reader")).acknowledged

    first, third, fourth = await take(port, name, 3, 30)
    await port.acknowledge(fourth)
    assert await acknowledged() == 0
    await port.acknowledge(first)
    port.hand_back(third)
    assert 1 <= await acknowledged() < 3
    await port.acknowledge(*await take(port, name, 1, 30))
    assert 4 <= await acknowledged() < 6
    await port.acknowledge(*await take(port, name, 1, 30))
    assert await acknowledged() == 6
    assert (await port.stream_info(name)).messages == 6


@pytest.mark.parametrize("how", ["delete", "purge"])
async def test_a_held_message_that_is_removed_holds_nothing_up(port, name, create, how):
    await create()
    await port.create_consumer(ConsumerSpec(name, "reader", f"{name}.*"))
    for tail in "aba":
        await port.append(f"{name}.{tail}", b"")
    first, second, third = await take(port, name, 3, 30)
    await port.acknowledge(first)
    await (port.delete(name, 2) if how == "delete" else port.purge(name, f"{name}.b"))
    port.acknowledge_nowait(second)
    await port.acknowledge(third)

    async def is_done():
        info = await port.consumer(name, "reader")
        return (info.held, info.acknowledged) == (0, 3)

    await until(is_done)


@pytest.mark.parametrize(("max_bytes", "most"), [(2_000_000, 3), (1000, 1)])
async def test_a_pull_brings_its_bytes_at_most_or_one_message(port, name, queue, max_bytes, most):
    for _ in range(8):
        await port.append(queue, b"x" * 600_000)
    received = []
    puller = await port.puller(name, "reader", received.append, max_bytes)
    while (before := len(received)) < 8:
        await puller.pull(100, 0)
        assert 1 <= len(received) - before <= most
    await puller.close()
    assert [(each.sequence, each.count) for each in received] == [(n + 1, 1) for n in range(8)]
