"""Expired journals are removed many at a time."""

import asyncio
from itertools import pairwise

import pytest

import mesh
from mesh.core.format.job import JobHead
from mesh.core.format.messages import ExpiredMachine
from mesh.store.journals import last_record, record_subject
from mesh.store.removal import Removal
from mesh.transport.port import BatchTooLarge
from tests.protocol.stage import staged
from tests.support.flows import chain, flow


@pytest.fixture
async def ended(app):
    """Twelve jobs, as their router would plan to remove them."""
    await app.deploy(flow(app, chain("go", {"type": "hook", "sleep": 0.01})))
    ids = [f"job-{number}" for number in range(12)]
    async with app.serve():
        await asyncio.gather(*(app.request("go", id=each, timeout=30) for each in ids))
    return [await planned(app, each) for each in ids]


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


@pytest.mark.parametrize("old", [0, 1, 30, 60])
@staged
async def test_in_a_large_stream_journals_that_began_long_ago_are_left(stage, monkeypatch, old):
    monkeypatch.setattr("mesh.store.removal._SMALL_STREAM_BYTES", 0)
    monkeypatch.setattr("mesh.store.removal._FEWEST", 1)
    stage.serve("both")
    long = [await stage.start("nap", seconds=1200, expire=1) for _ in range(old)]
    await stage.quiet()
    await stage.skip(1200)
    short = [await stage.start("nap", seconds=0, expire=1) for _ in range(60 - old)]
    await asyncio.gather(*(job.result(60) for job in long + short))
    machines = [await planned(stage.app, job.id) for job in short + long]
    assert await Removal(stage.app.backend).remove(machines) == machines[len(short) :]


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
