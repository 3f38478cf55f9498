import asyncio
from contextlib import suppress

import pytest

import mesh
from tests.protocol.stage import DAY, FREEZE, RECORD, staged
from tests.simulation.wire import Fate

LARGE = 300_000


@pytest.fixture(params=["value", "log.part"])
def kind_of_part(request):
    """The end of the subject of a job's parts: those of large values, or of large records."""
    if request.param == "log.part":
        request.getfixturevalue("inline_values")
    return request.param


@staged
async def test_a_journal_outlasts_its_expiry_while_its_start_may_come_again(stage):
    router = stage.serve("both")
    lost = stage.trap(router, "acknowledge", Fate.FATAL)
    job = await stage.start("single", expire=1)
    await lost.wait()
    release = stage.withhold(on=".slot.")
    stage.serve("both")
    await stage.skip(400 * DAY)
    await stage.pass_minutes(10)
    assert stage.stored()
    release()
    await stage.quiet()
    with pytest.raises(mesh.UnknownJob):
        await job.state()
    await stage.pass_minutes(10)
    assert not stage.stored()
    assert stage.runs() == ["work"]


@pytest.mark.parametrize("operation", ["read", RECORD])
@staged
async def test_a_router_that_was_frozen_past_a_purge_starts_nothing_again(stage, operation):
    sleeper = stage.serve("router")
    await asyncio.sleep(0.1)
    frozen = stage.trap(sleeper, operation, FREEZE)
    # It freezes while it loads the flow for the start, or before it sends the child's start.
    sleeper.app.backend.catalog.flows.clear()
    job = await stage.start("parent", child="single", seconds=0, expire=1)
    await frozen.wait()
    stage.serve("both")
    await job.result(60)
    await stage.pass_minutes(10)
    assert not stage.stored()
    sleeper.resume()
    await asyncio.sleep(20)
    assert stage.runs() == ["work"]
    assert not stage.stored()


@staged
async def test_a_purge_spares_the_job_that_has_just_taken_the_id(stage):
    purger = stage.serve("both")
    await (await stage.start("single", "A", expire=1)).result(60)
    late = stage.trap(purger, "purge", Fate.LATE)
    stage.trap(purger, "purge", Fate.FATAL)
    while not late.sprung.is_set():
        await stage.pass_minutes(1)
    stage.serve("both")
    job = await stage.start("nap", "A", seconds=40)
    await stage.until(lambda: stage.events(job, "started")[1:])
    assert stage.network.in_flight, "the purge is still on its way"
    await job.result(60)
    assert [event.type for event in await job.history()].count("job_started") == 1


@staged
async def test_a_cached_job_that_was_purged_and_started_again_is_read_anew(stage):
    stale = stage.serve("router")
    await stage.start("single", "A", expire=1)
    await stage.quiet_router()
    stale.connection.freeze()
    other = stage.serve("both")
    await stage.pass_minutes(10)
    assert not stage.stored()
    job = await stage.start("nap", "A", seconds=600)
    await stage.quiet()
    other.crash()
    stale.resume()
    await job.interrupt()
    assert (await job.state()).status == "interrupted"


@staged
async def test_jobs_spread_over_the_shards_and_share_a_timer_to_expire(stage):
    stage.serve("both")
    jobs = await asyncio.gather(*(stage.start("single", expire=1) for _ in range(40)))
    await asyncio.gather(*(job.result(60) for job in jobs))
    await stage.quiet()
    assert {subject.split(".")[3] for subject in stage.stored()} == set("0123")
    assert len(stage.stored("._timer.")) <= 2


@staged
async def test_expiry_removes_large_values_mailboxes_and_semaphores(stage, kind_of_part):
    stage.serve("router"), stage.serve("worker")
    jobs = [
        await stage.start("sequence", grow=LARGE, padding="x" * LARGE, expire=60),
        await stage.start("limited", key="key", seconds=0, expire=60),
        await stage.listen(expire=60),
    ]
    await stage.app.signal("poke", {"key": "key", "token": "large", "padding": "x" * LARGE})
    await asyncio.gather(*(job.result(60) for job in jobs))
    for kind in (".value", f".{kind_of_part}", "mailbox=", "semaphore="):
        assert stage.stored(kind)
    await stage.pass_minutes(10)
    # For 7 days, a mailbox remembers that a job waited on its key.
    assert stage.stored() == stage.stored("mailbox=")
    stage.server.skip(7 * 86_400_000)
    await stage.pass_minutes(10)
    assert not stage.stored()
    assert not stage.stored("._timer.")


@staged
async def test_expiry_removes_parts_that_landed_after_the_last_record(stage, kind_of_part):
    late = stage.trap(stage.serve("both"), rf"append .*\.{kind_of_part}", Fate.LATE)
    job = await stage.start("sequence", grow=LARGE, expire=60)
    await job.result(10)
    assert late.sprung.is_set()
    await stage.pass_minutes(15)
    assert not stage.stored()


@staged
async def test_removing_such_parts_spares_a_new_job_with_the_same_id(stage, kind_of_part):
    stage.trap(stage.serve("both"), rf"append .*\.{kind_of_part}", Fate.LATE)
    await (await stage.start("sequence", "A", grow=LARGE, expire=60)).result(10)
    while stage.stored(".A.log.record"):
        await stage.pass_minutes(1)
    assert stage.stored(f".A.{kind_of_part}")
    job = await stage.listen(id="A", expire=1, padding="x" * LARGE)
    await stage.pass_minutes(10)
    assert (await job.state()).input["padding"] == "x" * LARGE
    await job.delete()
    await stage.pass_minutes(10)
    assert not stage.stored(".A.")


@staged
async def test_expiry_never_removes_a_job_that_runs(stage):
    stage.serve("both")
    await (await stage.start("single", "A", expire=1)).result(60)
    await asyncio.sleep(2)
    job = await stage.listen(id="A", expire=1, padding="x" * LARGE)
    await stage.skip(400 * DAY)
    await stage.pass_minutes(10)
    assert (await job.state()).input["padding"] == "x" * LARGE
    await stage.signal("at last")
    assert await job.result(60) == {"count": 1}


@pytest.mark.parametrize("ending", ["failure", "timeout", "interrupt"])
@staged
async def test_a_success_that_comes_after_the_end_is_waited_for_and_undone(stage, ending):
    stage.serve("router"), stage.serve("worker")
    release = stage.withhold("success" if ending == "timeout" else "book_slowly", on="reply")
    topic, seconds = ("deadline", 1.5) if ending == "timeout" else ("saga", 0)
    job = await stage.start(topic, seconds=seconds, fails=int(ending == "failure"), expire=60)
    await asyncio.sleep(2)
    if ending == "interrupt":
        await job.interrupt()
    await stage.pass_minutes(10)
    assert [wait.kind for wait in (await job.state()).waits] == ["late"]
    release()
    with pytest.raises(mesh.JobFailed):
        await job.result(60)
    calls = stage.evidence.calls
    booked = [call.number for call in calls if call.metadata["aid"] in ("book", "book_slowly")]
    assert [call.data["undoes"] for call in calls if "undoes" in call.data] == booked[::-1]
    assert len(booked) == (1 if ending == "timeout" else 2)


@pytest.mark.parametrize("command", ["retry", "delete"])
@staged
async def test_a_late_record_of_a_command_does_not_revive_a_job_that_has_expired(stage, command):
    router = stage.serve("both")
    job = await stage.start("nap", seconds=60, expire=10)
    await job.interrupt()
    await asyncio.sleep(9.8)
    doubt = stage.trap(router, RECORD, Fate.LATE)
    with suppress(mesh.UnknownJob):
        await getattr(job, command)()
    await doubt.wait()
    await asyncio.sleep(30)
    assert not stage.events(job, "job_retried")
    await stage.pass_minutes(15)
    assert not stage.stored(f".{job.id}.")
