"""Atomic batches: the port's contract, and how a writer uses them."""

import asyncio
from collections import Counter

import pytest

from mesh.client.connect import open_transport
from mesh.errors import PermissionDenied, ServerError, Unavailable
from mesh.transport.layout import Layout
from mesh.transport.nats import batch as nats_batch
from mesh.transport.port import (
    EXPECT_ON,
    MESSAGE_ID,
    Append,
    BatchRefused,
    Conflict,
    NoBatches,
    cancel_headers,
    schedule_headers,
)
from mesh.transport.writer import Writer
from tests.support.flows import until
from tests.support.servers import Cluster, Server


def batch(name, *tails, headers=None, expect=None):
    return [Append(f"{name}.{tail}", tail.encode(), headers, expect) for tail in tails]


async def test_a_batch_is_stored_in_order(port, name, create):
    await create()
    assert await port.append_all(batch(name, "a", "b", "c", expect=0)) == 3
    assert [(await port.get(name, each)).data for each in (1, 2, 3)] == [b"a", b"b", b"c"]


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    ("fault", "error"),
    [({"expect": 0}, Conflict), ({"headers": {MESSAGE_ID: "known"}}, BatchRefused)],
)
async def test_one_fault_refuses_a_whole_batch(port, name, create, position, fault, error):
    await create()
    await port.append(f"{name}.taken", b"", {MESSAGE_ID: "known"})
    messages = batch(name, "a", "b")
    messages[position:position] = batch(name, "taken", **fault)
    with pytest.raises(error):
        await port.append_all(messages)
    assert (await port.stream_info(name)).messages == 1


async def test_a_batch_sets_and_cancels_timers(port, name, create):
    await create(schedules=True)
    soon = schedule_headers(port.now_ms() + 300, f"{name}.fired")
    cancel = batch(name, "cancelled", headers=cancel_headers(f"{name}.one"))
    await port.append_all([*batch(name, "one", "two", headers=soon), *cancel])
    fired = await until(lambda: port.first(name, f"{name}.fired"))
    assert fired.data == b"two"
    assert await port.last(name, f"{name}.one") is None


class Watched:
    """A writer, with a count of its requests."""

    def __init__(self, port, name):
        self.port, self.layout, self.requests = port, Layout(name, 1), Counter()
        self.append = Writer(port, self.layout).append
        for kind in ("append", "append_all"):
            setattr(port, kind, self._counting(kind, getattr(port, kind)))

    def _counting(self, kind, call):
        def counted(*arguments):
            self.requests[kind] += 1
            return call(*arguments)

        return counted

    async def create(self, replicas=None):
        for spec in self.layout.streams(replicas):
            if spec.name in (self.layout.queue, self.layout.tasks, self.layout.journal_stream(0)):
                await self.port.create_stream(spec)
        return self

    def record(self, key, expect=0):
        return self.append(self.layout.journal(str(key))[1], str(key).encode(), None, expect)

    async def records(self, keys):
        return await asyncio.gather(*map(self.record, keys), return_exceptions=True)

    async def stored(self, sequences):
        stream = self.layout.journal_stream(0)
        return [int((await self.port.get(stream, each)).data) for each in sequences]


@pytest.fixture
async def writer(port, name):
    return await Watched(port, name).create()


async def test_a_few_writes_go_singly_and_many_together(writer):
    assert await writer.records(range(3)) == [1, 2, 3]
    assert writer.requests == {"append": 3}
    assert await writer.stored(await writer.records(range(3, 100))) == [*range(3, 100)]
    assert writer.requests == {"append": 3, "append_all": 1}


async def test_more_writes_than_a_batch_holds_keep_their_order(writer):
    assert await writer.records(range(2500)) == [*range(1, 2501)]
    assert writer.requests == {"append_all": 3}


async def test_a_conflict_fails_only_its_own_write_and_then_goes_by_itself(writer):
    await writer.records([7, 30])
    writer.requests.clear()
    results = await writer.records(range(50))
    assert [key for key in range(50) if isinstance(results[key], Conflict)] == [7, 30]
    others = [key for key in range(50) if key not in (7, 30)]
    assert await writer.stored(results[key] for key in others) == others
    assert writer.requests == {"append_all": 2}

    writer.requests.clear()
    assert isinstance((await writer.records([7, *range(50, 100)]))[0], Conflict)
    assert writer.requests == {"append": 1, "append_all": 1}


async def test_of_two_writes_that_expect_the_same_only_one_is_stored(writer):
    results = await writer.records([*range(30), 5])
    assert [each for each in results if not isinstance(each, int)] == [results[-1]]
    assert isinstance(results[-1], Conflict)


async def test_one_id_is_reserved_once_in_two_graphs(writer):
    def reserve(graph, key):
        layout = writer.layout
        return writer.append(
            layout.reserve(graph, key), b"", {EXPECT_ON: layout.reservation(key)}, 0
        )

    writes = [reserve(graph, f"id{number}") for graph in "ab" for number in range(30)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert [type(each) for each in results] == [int] * 30 + [Conflict] * 30


async def test_a_repeated_message_keeps_its_place_and_fails_no_other(writer):
    def send(number):
        return writer.append(writer.layout.task("normal", "a"), b"", {MESSAGE_ID: str(number)})

    assert await send(9) == 1
    assert await asyncio.gather(*map(send, range(30))) == [*range(2, 11), 1, *range(11, 31)]


async def test_a_write_that_has_waited_long_is_not_sent(writer):
    write, now = writer.record(1), writer.port.now_ms()
    writer.port.now_ms = lambda: now + 60_000
    with pytest.raises(Unavailable):
        await write
    assert not writer.requests


async def test_a_cluster_takes_batches_and_refuses_only_their_stale_writes(tmp_path):
    with Cluster(tmp_path) as cluster:
        async with open_transport(cluster.url) as port:
            writer = await Watched(port, "app").create()
            assert await writer.records(range(50)) == [*range(1, 51)]
            assert writer.requests == {"append_all": 1}
            stale, *others = await writer.records([7, *range(50, 100)])
            assert (type(stale), others) == (Conflict, [*range(51, 101)])


async def test_a_server_of_too_low_a_level_takes_no_batch(nats_url, name, monkeypatch):
    monkeypatch.setitem(nats_batch._COMMIT, "Nats-Required-Api-Level", "999")
    async with open_transport(nats_url) as port:
        writer = await Watched(port, name).create()
        with pytest.raises(NoBatches):
            await port.append_all(batch(writer.layout.journal("key")[1], "a", "b"))
        writes = [writer.record(key) for key in range(50)]
        for key in range(50, 200):
            await asyncio.sleep(0)
            writes.append(writer.record(key))
        assert await asyncio.gather(*writes) == [*range(1, 201)]
        assert writer.requests == {"append_all": 2, "append": 200}


async def test_batches_shrink_to_the_servers_limit(tmp_path):
    with Server(tmp_path, config="jetstream { limits { batch { max_msgs: 60 } } }") as server:
        async with open_transport(server.url) as port:
            writer = await Watched(port, "app").create()
            assert await writer.records(range(100)) == [*range(1, 101)]
            writer.requests.clear()
            assert await writer.records(range(100, 200)) == [*range(101, 201)]
            assert writer.requests == {"append_all": 2}


@pytest.mark.parametrize("position", [0, 15, 29])
async def test_a_denied_write_fails_no_other(tmp_path, position):
    user = (
        f'user: a, password: x, permissions: {{publish: {{deny: "mesh.app.journal.0.{position}"}}}}'
    )
    with Server(tmp_path, config=f"authorization {{ users: [{{{user}}}] }}") as server:
        async with open_transport(server.url, user="a", password="x") as port:
            results = await (await Watched(port, "app").create()).records(range(30))
            assert isinstance(results.pop(position), PermissionDenied)
            assert results == [*range(1, 30)]


async def test_a_write_that_cannot_be_sent_fails_no_other(nats_url, name):
    async with open_transport(nats_url) as port:
        writer = await Watched(port, name).create()
        for keys, header in [(range(30), "x" * 70_000), (range(30, 60), "\ud800")]:
            bad = writer.append(writer.layout.journal("bad")[1], b"", {"Mesh-Note": header})
            assert await writer.records(keys) == [key + 1 for key in keys]
            with pytest.raises((ServerError, UnicodeEncodeError)):
                await bad
