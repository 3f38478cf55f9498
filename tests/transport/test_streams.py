"""The port's contract: streams, writes, reads and schedules."""

import asyncio

import pytest

import mesh
from mesh.transport.port import (
    EXPECT_ON,
    MESSAGE_ID,
    Conflict,
    ConsumerSpec,
    NoStream,
    StreamSpec,
    cancel_headers,
    read_page,
    schedule_headers,
)
from tests.support.flows import until


async def fill(port, name, *tails):
    return [await port.append(f"{name}.{tail}", tail.encode()) for tail in tails]


async def sequences(port, name, pattern=">"):
    return [each.sequence for each in await port.scan(name, f"{name}.{pattern}", 1, 100)]


def schedule(port, subject, at_ms, target, data):
    return port.append(subject, data, schedule_headers(at_ms, target))


async def test_ids_differ_and_fit_a_subject(port):
    ids = {port.new_id() for _ in range(100)}
    assert len(ids) == 100
    assert all(each.isalnum() for each in ids)


async def test_creating_and_deleting_can_be_repeated(port, name, create):
    await create()
    await fill(port, name, "a")
    await create()
    await create(latest_only=True)
    assert name in await port.stream_names()
    assert (await port.stream_info(name)).messages == 1
    await port.delete_stream(name)
    await port.delete_stream(name)
    assert name not in await port.stream_names()


async def test_every_call_on_a_missing_stream_says_so(port, name):
    calls = [
        port.update_stream(StreamSpec(name, [f"{name}.>"])),
        port.stream_info(name),
        port.subject_counts(name, "a"),
        port.last(name, "a"),
        port.get(name, 1),
        port.first(name, "a"),
        port.scan(name, "a", 1, 10),
        port.purge(name, "a"),
        port.delete(name, 1),
        port.create_consumer(ConsumerSpec(name, "reader", "a")),
        port.delete_consumer(name, "reader"),
        port.pause_consumer(name, "reader", True),
        port.consumers(name),
    ]
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert list(map(type, errors)) == [NoStream] * len(calls)
    with pytest.raises(mesh.Unavailable):
        await port.append(f"{name}.a", b"")


@pytest.mark.parametrize("data", [b"", b"\x00\xff\r\n", b"x" * 300_000], ids=len)
@pytest.mark.parametrize("headers", [{}, {"Mesh-Job-Id": "é: 😀 x", "Status": "404"}], ids=len)
async def test_every_read_gives_the_message_as_written(port, other, name, create, data, headers):
    await create()
    subject, before = f"{name}.größe", port.now_ms()
    assert await port.append(subject, data, headers) == 1
    found = await other.get(name, 1)
    assert (found.subject, found.sequence, found.data, found.headers) == (subject, 1, data, headers)
    assert before - 1 <= found.time_ms <= port.now_ms()
    assert await other.last(name, subject) == found
    assert await other.first(name, f"{name}.*") == found
    assert await other.scan(name, f"{name}.>", 1, 10) == [found]


async def test_writes_are_stored_in_the_order_of_the_calls(port, name, create):
    await create()
    writes = [port.append(f"{name}.a", b"") for _ in range(500)]
    assert [await write for write in reversed(writes)] == list(range(500, 0, -1))


async def test_an_oversized_message_is_refused_and_the_connection_lives(port, name, create):
    await create()
    with pytest.raises(mesh.ServerError, match="max_payload"):
        await port.append(f"{name}.a", b"x" * (1024 * 1024 + 1))
    assert await fill(port, name, "a") == [1]


async def test_the_expected_sequence_is_the_subjects_last_surviving_one(port, name, create):
    await create()
    subject = f"{name}.a"
    assert await port.append(subject, b"", expect=0) == 1
    await fill(port, name, "b")
    for wrong in (0, 2, 3):
        with pytest.raises(Conflict):
            await port.append(subject, b"", expect=wrong)
    assert await port.append(subject, b"", expect=1) == 3
    await port.delete(name, 3)
    assert await port.append(subject, b"", expect=1) == 4
    await port.purge(name, subject)
    with pytest.raises(Conflict):
        await port.append(subject, b"", expect=4)
    assert await port.append(subject, b"", expect=0) == 5


async def test_one_of_racing_writers_wins(transports, name, create):
    await create()
    writes = [each.append(f"{name}.a", b"", expect=0) for each in transports for _ in range(5)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert [each for each in results if not isinstance(each, Conflict)] == [1]


async def test_a_repeated_message_id_is_stored_once(port, name, create):
    await create()
    written = [await port.append(f"{name}.a", b"", {MESSAGE_ID: each}) for each in "xyx"]
    assert written == [1, 2, 1]


async def test_reads_select_by_subject_and_sequence(port, name, create):
    await create()
    assert await port.first(name, f"{name}.>") is None
    assert await sequences(port, name) == []
    await fill(port, name, "a", "b.c", "a", "b.d", "e")
    assert (await port.last(name, f"{name}.a")).sequence == 3
    assert (await port.first(name, f"{name}.b.*", 3)).sequence == 4
    assert await port.last(name, f"{name}.b") is None
    assert await port.get(name, 6) is None
    assert await port.first(name, f"{name}.a", 4) is None
    assert await port.first(name, f"{name}.a", 99) is None
    assert await sequences(port, name, "*") == [1, 3, 5]
    assert [each.sequence for each in await port.scan(name, f"{name}.>", 2, 2)] == [2, 3]
    assert await port.scan(name, f"{name}.>", 6, 2) == []
    assert await port.subject_counts(name, f"{name}.*") == {f"{name}.a": 2, f"{name}.e": 1}
    assert await port.subject_counts(name, f"{name}.z") == {}


@pytest.mark.parametrize(
    ("pattern", "below", "left"),
    [
        ("a", 0, [2, 4]),
        ("a", 1, [1, 2, 3, 4, 5]),
        ("a", 2, [2, 3, 4, 5]),
        ("a", 3, [2, 3, 4, 5]),
        ("a", 5, [2, 4, 5]),
        ("a", 6, [2, 4]),
        ("a", 99, [2, 4]),
        ("b.>", 4, [1, 3, 4, 5]),
        (">", 3, [3, 4, 5]),
        (">", 0, []),
        ("z", 0, [1, 2, 3, 4, 5]),
    ],
)
async def test_purge_removes_matches_below_a_sequence(port, name, create, pattern, below, left):
    await create()
    await fill(port, name, "a", "b.c", "a", "b.d", "a")
    await port.purge(name, f"{name}.{pattern}", below)
    assert await sequences(port, name) == left
    info = await port.stream_info(name)
    assert (info.messages, info.last_sequence, bool(info.bytes)) == (len(left), 5, bool(left))


async def test_deleting_what_is_gone_does_nothing(port, name, create):
    await create()
    await fill(port, name, "a", "a", "a")
    for sequence in (2, 2, 1, 1, 99):
        await port.delete(name, sequence)
    assert await sequences(port, name) == [3]
    assert await port.get(name, 2) is None


async def test_latest_only_keeps_one_message_of_a_subject(port, name, create):
    await create(latest_only=True)
    await fill(port, name, "a", "b", "a")
    assert await sequences(port, name) == [2, 3]


async def test_messages_expire_by_age(port, name, create):
    await create(max_age_seconds=1)
    await fill(port, name, "a")

    async def is_gone():
        return await port.get(name, 1) is None

    await until(is_gone)
    assert (await port.stream_info(name)).last_sequence == 1


async def test_a_schedule_fires_once_unless_purged_cancelled_or_replaced(port, name, create):
    await create(schedules=True)
    target, now = f"{name}.due", port.now_ms()
    await schedule(port, f"{name}.timer.far", now + 100 * 365 * 86_400_000, target, b"far")
    await schedule(port, f"{name}.timer.past", now - 60_000, target, b"past")
    await until(lambda: port.last(name, target))
    now = port.now_ms()
    writes = [
        schedule(port, f"{name}.timer.purged", now + 2000, target, b"purged"),
        schedule(port, f"{name}.timer.cancelled", now + 2000, target, b"cancelled"),
        port.append(f"{name}.cancelled", b"", cancel_headers(f"{name}.timer.cancelled")),
        schedule(port, f"{name}.timer.moved", now + 2000, target, b"replaced"),
        schedule(port, f"{name}.timer.moved", now + 2100, target, b"moved"),
    ]
    await asyncio.gather(*writes)
    await port.purge(name, f"{name}.timer.purged")

    async def have_fired():
        return await port.subject_counts(name, f"{name}.timer.*") == {f"{name}.timer.far": 1}

    await until(have_fired)
    fired = await port.scan(name, target, 1, 10)
    assert [each.data for each in fired] == [b"past", b"moved"]
    assert fired[1].time_ms >= now + 2100


async def test_a_cancellation_removes_only_its_schedule_and_can_be_repeated(port, name, create):
    await create(schedules=True)
    for each in "ab":
        await schedule(port, f"{name}.timer.{each}", port.now_ms() + 3_600_000, f"{name}.due", b"")
    for each in ("a", "a", "absent"):
        await port.append(f"{name}.cancelled", b"", cancel_headers(f"{name}.timer.{each}"))

    async def is_removed():
        return await sequences(port, name, "timer.*") == [2]

    await until(is_removed)
    assert await sequences(port, name, "cancelled") == [3, 4, 5]


async def test_a_schedule_can_be_set_again_after_its_cancellation(port, name, create):
    await create(schedules=True)
    timer, target = f"{name}.timer", f"{name}.due"
    await asyncio.gather(
        schedule(port, timer, port.now_ms() + 3_600_000, target, b"first"),
        port.append(f"{name}.cancelled", b"", cancel_headers(timer)),
        schedule(port, timer, port.now_ms() + 200, target, b"second"),
    )
    await until(lambda: port.last(name, target))
    assert [each.data for each in await port.scan(name, target, 1, 10)] == [b"second"]


async def test_a_split_stores_a_token_as_several(port, name, create):
    await create(split=(f"{name}.in", f"{name}.out"))
    await fill(port, name, "in.a~größe", "in.a", "in.a~b~c", "in.a~b.c", "other.a~b")
    stored = [each.subject for each in await port.scan(name, f"{name}.>", 1, 10)]
    tails = ["out.a.größe", "out.a", "out.a.b.c", "in.a~b.c", "other.a~b"]
    assert stored == [f"{name}.{tail}" for tail in tails]


async def test_the_last_message_can_be_read_by_a_pattern(port, name, create):
    await create()
    await fill(port, name, "b.x", "a.x", "b.x", "a.y", "a.b.x")
    assert (await port.last(name, f"{name}.*.x")).sequence == 3
    await port.delete(name, 3)
    assert (await port.last(name, f"{name}.*.x")).sequence == 2
    assert (await port.last(name, f"{name}.a.>")).sequence == 5
    assert (await port.last(name, f"{name}.a.*")).sequence == 4
    assert await port.last(name, f"{name}.*.z") is None


async def test_the_expected_sequence_can_be_that_of_a_pattern(port, name, create):
    await create(split=(f"{name}.slot", f"{name}.slot"))

    def reserve(graph, key, expect):
        pattern = {EXPECT_ON: f"{name}.slot.*.{key}"}
        return port.append(f"{name}.slot.{graph}~{key}", b"", pattern, expect)

    assert await reserve("a", "x", 0) == 1
    assert await reserve("a", "y", 0) == 2
    for graph, wrong in [("a", 0), ("b", 0), ("b", 2)]:
        with pytest.raises(Conflict):
            await reserve(graph, "x", wrong)
    assert await reserve("b", "x", 1) == 3
    with pytest.raises(Conflict):
        await reserve("a", "x", 1)
    await port.purge(name, f"{name}.>", 4)
    with pytest.raises(Conflict):
        await reserve("b", "x", 3)
    assert await reserve("a", "x", 0) == 4


async def test_one_of_the_writers_that_race_for_a_pattern_wins(transports, name, create):
    await create()
    pattern = {EXPECT_ON: f"{name}.*.x"}
    writes = [each.append(f"{name}.{n}.x", b"", pattern, 0) for each in transports for n in "abc"]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert [each for each in results if not isinstance(each, Conflict)] == [1]


async def test_an_update_changes_the_subjects_and_the_split_and_nothing_else(port, name, create):
    await create(latest_only=True)
    await fill(port, name, "old")
    await port.update_stream(StreamSpec(name, [f"{name}.in.*"], split=(f"{name}.in", name)))
    with pytest.raises(mesh.Unavailable):
        await fill(port, name, "old")
    assert await fill(port, name, "in.a~b", "in.a~b") == [2, 3]
    await port.update_stream(StreamSpec(name, [f"{name}.>"]))
    await fill(port, name, "in.a~b")
    stored = [(each.sequence, each.subject) for each in await port.scan(name, f"{name}.>", 1, 10)]
    assert stored == [(1, f"{name}.old"), (3, f"{name}.a.b"), (4, f"{name}.in.a~b")]


@pytest.mark.parametrize("first", [1, 2, 5000])
async def test_a_stream_can_begin_at_any_sequence(port, name, create, first):
    await create(first_sequence=first)
    info = await port.stream_info(name)
    assert (info.messages, info.last_sequence, info.replicas) == (0, first - 1, 1)
    assert await fill(port, name, "a", "a") == [first, first + 1]
    await port.update_stream(StreamSpec(name, [f"{name}.>"]))
    assert await sequences(port, name) == [first, first + 1]


async def test_paging_gives_every_message_however_large(port, name, create):
    await create()
    sizes = [900_000, 10, 300_000, 300_000, 10, 900_000, 900_000]
    for size in sizes:
        await port.append(f"{name}.a", b"x" * size)
    found = []
    while page := await read_page(port, name, f"{name}.a", len(found) + 1):
        assert sum(len(each.data) for each in page) < 2_000_000
        found += page
    assert [len(each.data) for each in found] == sizes
