"""Expired journals are removed many at a time."""

import asyncio
import itertools
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

import mesh
from mesh.core.format.base import replace
from mesh.core.format.codec import encode_message
from mesh.core.format.job import JobHead
from mesh.core.format.messages import ExpiredMachine, Purge, StrayParts
from mesh.router.expiry import Expiry
from mesh.router.watermark import Watermark
from mesh.store.journals import last_record, record_subject
from mesh.store.removal import Removal
from mesh.transport.port import SCHEDULE, BatchTooLarge, NoBatches
from tests.protocol.stage import staged
from tests.support.flows import chain, flow


@pytest.fixture
async def ended(app):
    """Twelve jobs, as their router would plan to remove them, oldest first."""
    await app.deploy(flow(app, chain("go", {"type": "hook", "sleep": 0.01})))
    ids = [f"job-{number}" for number in range(12)]
    async with app.serve():
        await asyncio.gather(*(app.request("go", id=each, timeout=30) for each in ids))
    return sorted([await planned(app, each) for each in ids], key=lambda each: each.first)


async def planned(app, key):
    last = await last_record(app.backend, key, JobHead)
    return ExpiredMachine(key, last.record.head.expires, 0, last.sequence, last.record.first)


async def subjects(app):
    return await app.backend.transport.subject_counts(app.backend.layout.journal_stream(0), ">")


async def test_all_records_go_and_nothing_takes_their_place(app, ended):
    kept, *gone = ended
    assert await Removal(app.backend).remove(gone) == []
    assert await subjects(app) == {record_subject(app.backend, kept.key)[1]: 2}
    assert (await app.job(kept.key).state()).status == "completed"
    assert await Removal(app.backend).remove(gone) == gone


async def test_a_journal_that_has_changed_is_left_whole_and_the_others_go(app, ended):
    stream, subject = record_subject(app.backend, ended[5].key)
    last = await app.backend.transport.last(stream, subject)
    await app.backend.transport.append(subject, last.data)
    assert await Removal(app.backend).remove(ended) == [ended[5]]
    assert await subjects(app) == {subject: 3}


@pytest.mark.parametrize("tail", ["value", "log.part"])
async def test_no_part_is_left_without_its_journal(app, ended, tail):
    prefix = app.backend.layout.journal(ended[5].key)[1]
    await app.backend.transport.append(f"{prefix}.{tail}", b"left by a failed write")
    assert await Removal(app.backend).remove(ended) == [ended[5]]
    assert await subjects(app) == {f"{prefix}.log.record": 2, f"{prefix}.{tail}": 1}


async def test_a_batch_that_fails_leaves_its_journals_to_be_purged(app, ended, monkeypatch):
    def fail(batch):
        raise mesh.Unavailable("the store is full")

    monkeypatch.setattr(app.backend.transport, "append_all", fail)
    assert await Removal(app.backend).remove(ended) == ended


async def test_a_server_that_takes_no_batches_is_not_asked_each_time(app, ended, monkeypatch):
    removal, asked = Removal(app.backend), []

    def refuse(batch):
        asked.append(batch)
        raise NoBatches

    monkeypatch.setattr(app.backend.transport, "append_all", refuse)
    assert await removal.remove(await removal.remove(ended)) == ended
    assert len(asked) == 1


async def test_a_read_that_fails_after_a_conflict_leaves_only_that_batch(app, ended, monkeypatch):
    async def fail(*arguments):
        raise mesh.Unavailable("no answer")

    monkeypatch.setattr("mesh.store.removal._FEWEST", 2)
    monkeypatch.setattr("mesh.store.removal.MAX_BATCH", 30)
    monkeypatch.setattr(app.backend.transport.inner, "last", fail)
    ended[-1] = replace(ended[-1], record=1)
    assert await Removal(app.backend).remove(ended) == ended[10:]
    left = {record_subject(app.backend, each.key)[1]: 2 for each in ended[10:]}
    assert await subjects(app) == left


@pytest.mark.parametrize(("limit", "fewest", "removed"), [(20, 2, 12), (24, 8, 8)])
async def test_batches_shrink_to_the_servers_limit(app, ended, monkeypatch, limit, fewest, removed):
    append_all, removal = app.backend.transport.append_all, Removal(app.backend)

    def limited(batch):
        if len(batch) > limit:
            raise BatchTooLarge
        return append_all(batch)

    monkeypatch.setattr("mesh.store.removal._FEWEST", fewest)
    monkeypatch.setattr(app.backend.transport, "append_all", limited)
    assert await removal.remove(await removal.remove(ended)) == ended[removed:]


@staged
async def test_routers_remove_many_jobs_and_mailboxes_with_few_purges(stage, monkeypatch):
    stage.serve("both")
    keys, purge, purged = range(200), stage.server.purge, []
    starts = (stage.start("listen", f"id-{key}", key=key, rounds=1, expire=1) for key in keys)
    jobs = await asyncio.gather(*starts)
    await asyncio.gather(*(stage.app.signal("poke", {"key": k, "token": f"t{k}"}) for k in keys))
    await stage.quiet()

    def counting(stream, pattern, below):
        purged.extend([pattern] * (".journal." in pattern))
        purge(stream, pattern, below)

    monkeypatch.setattr(stage.server, "purge", counting)
    await stage.pass_minutes(8)
    await stage.skip(8 * 86_400)
    await stage.pass_minutes(8)
    assert stage.stored() == []
    assert len(purged) < len(keys) / 4
    with pytest.raises(mesh.UnknownJob):
        await jobs[0].state()


async def journals(stage, count, shard=0):
    """So many expired jobs of two records each, in one stream, as their router would plan them."""
    backend, machines = stage.app.backend, []
    stream, router = backend.layout.journal_stream(shard), stage.serve("both")
    ids = (backend.transport.new_id() for _ in itertools.count())
    ids = (each for each in ids if backend.layout.journal(each)[0] == stream)
    for each in itertools.islice(ids, count):
        await (await stage.start("single", each, expire=1)).result(60)
        machines.append(await planned(stage.app, each))
    await stage.quiet()
    router.crash()
    await asyncio.sleep(1)
    return machines


@pytest.mark.parametrize("old", [0, 1, 30, 60])
@staged
async def test_in_a_large_stream_journals_that_began_long_ago_are_left(stage, monkeypatch, old):
    monkeypatch.setattr("mesh.store.blocks._MOST_BLOCKS", 0)
    monkeypatch.setattr("mesh.store.removal._FEWEST", 1)
    stage.serve("both")
    long = [await stage.start("nap", seconds=1200, expire=1) for _ in range(old)]
    await stage.quiet()
    await stage.skip(1200)
    short = [await stage.start("nap", seconds=0, expire=1) for _ in range(60 - old)]
    await asyncio.gather(*(job.result(60) for job in long + short))
    machines = [await planned(stage.app, job.id) for job in short + long]
    assert await Removal(stage.app.backend).remove(machines) == machines[len(short) :]


@staged
async def test_in_a_small_stream_journals_go_in_a_batch_however_old_they_are(stage):
    machines = await journals(stage, 20)
    await stage.skip(86_400)
    assert await Removal(stage.app.backend).remove(machines) == []


@staged
async def test_other_writes_get_time_between_the_batches_of_a_backlog(stage, monkeypatch):
    monkeypatch.setattr("mesh.store.removal.MAX_BATCH", 30)
    transport, machines, sent = stage.app.backend.transport, await journals(stage, 20), []
    append_all = transport.append_all

    async def slow(batch):
        sent.append(asyncio.get_running_loop().time())
        await asyncio.sleep(0.2)
        return await append_all(batch)

    monkeypatch.setattr(transport, "append_all", slow)
    assert await Removal(stage.app.backend).remove(machines) == []
    assert sent[1] - sent[0] == pytest.approx(0.3, abs=0.02)


@staged
async def test_shards_are_worked_side_by_side(stage, monkeypatch):
    monkeypatch.setattr("mesh.store.removal._FEWEST", 1)
    machines = await journals(stage, 1) + await journals(stage, 1, shard=1)
    transport, both = stage.app.backend.transport, asyncio.Barrier(2)
    append_all = transport.append_all

    async def with_the_other(batch):
        await asyncio.wait_for(both.wait(), 1)
        return await append_all(batch)

    monkeypatch.setattr(transport, "append_all", with_the_other)
    assert await Removal(stage.app.backend).remove(machines) == []


def due(timer):
    return datetime.fromisoformat(timer.headers[SCHEDULE].removeprefix("@at "))


def expiry_of(stage):
    watermark = Watermark(stage.app.backend)
    watermark.sequence = 10**6
    return Expiry(stage.app.backend, watermark, asyncio.create_task)


@staged
async def test_purges_that_wait_share_a_batch(stage):
    expiry, machines = expiry_of(stage), await journals(stage, 40)
    purges = [Purge(machines[:8]), *(Purge([each]) for each in machines[8:])]
    await asyncio.gather(*map(expiry.purge, purges))
    assert stage.stored() == []
    assert len(stage.logged(r"\.removed$")) == 2 * len(machines)


@staged
async def test_journals_that_the_watermark_has_not_passed_stay_and_are_tried_again_later(stage):
    machines = [replace(each, last_sequence=10**9) for each in await journals(stage, 10)]
    await expiry_of(stage).purge(Purge(machines))
    assert len(stage.stored()) == 10
    timer = stage.logged(r"\._timer\.")[-1]
    assert timer.data == encode_message(Purge(machines))
    assert due(timer).timestamp() == pytest.approx(timer.time_ms / 1000 + 30, abs=0.1)


@staged
async def test_purges_that_have_ended_no_longer_count_as_waiting(stage, monkeypatch):
    monkeypatch.setattr("mesh.router.expiry._MAX_WAITING", 1)
    expiry = expiry_of(stage)
    for each in await journals(stage, 3):
        await expiry.purge(Purge([each]))
    assert stage.stored() == []


@pytest.mark.parametrize(("ready", "waiting"), [(0, 0), (1, 1)])
@staged
async def test_journals_that_are_not_ready_do_not_pile_up_behind_a_slow_purge(
    stage, monkeypatch, ready, waiting
):
    monkeypatch.setattr("mesh.router.expiry._MAX_WAITING", 500)
    expiry, may_end = expiry_of(stage), asyncio.Event()

    async def slow(self, some):
        await may_end.wait()
        return []

    monkeypatch.setattr(Removal, "remove", slow)
    passed, early = ExpiredMachine("passed", 0, 0), ExpiredMachine("early", 0, 10**9)
    purges = [Purge([passed]), *(Purge([passed] * ready + [early] * 500) for _ in range(10))]
    tasks = [asyncio.create_task(expiry.purge(each)) for each in purges]
    await asyncio.sleep(10)
    assert sum(not each.done() for each in tasks[1:]) == waiting
    may_end.set()
    await asyncio.gather(*tasks)


@staged
async def test_a_timer_that_cannot_be_stored_holds_up_only_its_own_purge(stage, monkeypatch):
    backend, machines, has_room = stage.app.backend, await journals(stage, 24), asyncio.Event()
    expiry, set_timer, timers = expiry_of(stage), backend.set_timer, []

    async def when_there_is_room(timer, at_ms, raw):
        await has_room.wait()
        timers.append(raw)
        return await set_timer(timer, at_ms, raw)

    monkeypatch.setattr(backend, "set_timer", when_there_is_room)
    early = Purge([ExpiredMachine("early", 0, 10**9)], [StrayParts("stray", 1, 10**9)])
    mixed = Purge(machines[8:16] + early.machines, early.strays)
    purges = [Purge(machines[:8]), mixed, Purge(machines[16:])]
    tasks = [asyncio.create_task(expiry.purge(each)) for each in purges]
    await asyncio.sleep(10)
    assert stage.stored() == []
    assert [each.done() for each in tasks] == [True, False, True]
    has_room.set()
    await tasks[1]
    assert timers == [encode_message(early)]


@staged
async def test_a_purge_that_fails_leaves_those_that_it_took_along_to_go_on(stage, monkeypatch):
    expiry, machines, calls = expiry_of(stage), await journals(stage, 24), itertools.count()
    remove = Removal.remove

    async def fail_once(self, some):
        if next(calls) == 1:
            raise ZeroDivisionError
        return await remove(self, some)

    monkeypatch.setattr(Removal, "remove", fail_once)
    purges = (expiry.purge(Purge(machines[at : at + 8])) for at in (0, 8, 16))
    results = await asyncio.gather(*purges, return_exceptions=True)
    assert [each is None for each in results] == [True, False, True]
    left = [record_subject(stage.app.backend, each.key)[1] for each in machines[8:16]]
    assert stage.stored() == left


@staged
async def test_a_backlog_of_purges_comes_back_in_order_and_spread_out(stage, monkeypatch):
    monkeypatch.setattr("mesh.router.expiry._MAX_WAITING", 0)
    expiry, machines = expiry_of(stage), [ExpiredMachine("key", 0, 0)] * 990
    await asyncio.gather(*(expiry.purge(Purge(machines)) for _ in range(10)))
    timers = stage.logged(r"\._timer\.")
    gaps = [due(later) - due(earlier) for earlier, later in pairwise(timers)]
    assert gaps == [timedelta(milliseconds=200)] * 9


@pytest.mark.parametrize("expire", [1, 400])
@staged
async def test_jobs_are_purged_as_evenly_as_they_ended(stage, expire):
    stage.serve("both")
    jobs, gone = [], {}
    for _ in range(8):
        jobs.append(await stage.start("single", expire=expire))
        await asyncio.sleep(10)
    for second in range(0, expire + 400, 2):
        await asyncio.sleep(2)
        gone = {job.id: second for job in jobs if not stage.stored(f".{job.id}.log.")} | gone
    gaps = [gone[later.id] - gone[earlier.id] for earlier, later in pairwise(jobs)]
    assert all(8 <= gap <= 12 for gap in gaps), gaps
