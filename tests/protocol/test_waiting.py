"""Signals, semaphores and timers."""

import asyncio

import orjson
import pytest

import mesh
from mesh.router import passing
from tests.protocol.stage import DAY, staged
from tests.simulation.wire import Fate


@pytest.fixture
def queued(monkeypatch):
    """Jobs and mailboxes talk through the queue, as they do under an old or redelivered message."""
    monkeypatch.setattr(passing, "_MAX_PER_MESSAGE", 0)


@staged
async def test_a_signal_offered_to_a_closed_wait_stays_for_the_next_of_a_queue(stage, queued):
    stage.serve("router")
    release = stage.withhold('"type":"offer"')
    closed = await stage.listen()
    await stage.quiet()
    await stage.signal("first")
    await stage.signal("second")
    await asyncio.sleep(1)
    await closed.interrupt()
    with pytest.raises(mesh.JobFailed):
        await closed.result(60)
    release()
    job = await stage.start("consume", key="key", seconds=None, rounds=2)
    await job.result(60)
    assert (stage.heard(closed), stage.heard(job)) == ([], ["first", "second"])


@pytest.mark.parametrize(
    "slow",
    [{"on": ".signal."}, {"text": '"type":"begin_wait"'}, {"text": '"type":"offer"'}],
    ids=["signal", "wait", "offer"],
)
@staged
async def test_a_signal_that_was_stored_in_time_wins_whichever_message_is_slow(stage, slow, queued):
    stage.serve("router")
    release = stage.withhold(**slow)
    job = await stage.listen(seconds=1)
    await asyncio.sleep(0.5)
    await stage.signal("in time")
    await asyncio.sleep(30)
    release()
    await job.result(60)
    assert stage.heard(job) == ["in time"]


@staged
async def test_a_cancel_that_overtakes_its_wait_leaves_no_waiter(stage, queued):
    stage.serve("router")
    release = stage.withhold('"type":"begin_wait"')
    job = await stage.listen(expire=60)
    await asyncio.sleep(1)
    await job.interrupt()
    with pytest.raises(mesh.JobFailed):
        await job.result(60)
    await asyncio.sleep(1)
    release()
    await stage.quiet()
    # For 7 days, a mailbox remembers that a job waited on its key.
    await stage.skip(7 * 86_400)
    await stage.pass_minutes(10)
    assert not stage.stored()


@staged
async def test_a_release_that_overtakes_its_acquire_takes_no_place(stage):
    stage.serve("both")
    release = stage.withhold('"type":"acquire"')
    for _ in range(2):
        await (await stage.start("limited", key="key", seconds=0)).interrupt()
    await asyncio.sleep(1)
    release()
    await stage.quiet()
    await (await stage.start("limited", key="key", seconds=0)).result(5)
    assert stage.runs() == ["work"]


@staged
async def test_a_job_that_shows_as_waiting_gets_the_next_broadcast(stage, queued):
    stage.serve("router")
    first = await stage.listen()
    await stage.quiet()
    release = stage.withhold('"type":"begin_wait"')
    second = await stage.listen()
    await asyncio.sleep(1)
    assert [wait.kind for wait in (await second.state()).waits] == ["router"]
    release()
    await stage.quiet()
    assert [wait.kind for wait in (await second.state()).waits] == ["signal"]
    await stage.signal("to all")
    await stage.quiet()
    assert stage.heard(first) == stage.heard(second) == ["to all"]


@staged
async def test_signals_keep_their_order_when_the_first_is_held_elsewhere(stage):
    stage.serve("router")
    release = stage.withhold("first", on=".signal.")
    job = await stage.listen(rounds=3)
    await stage.signal("first")
    await stage.signal("second")
    await asyncio.sleep(0.1)
    release()
    await stage.quiet()
    assert stage.heard(job) == ["first", "second"]


@staged
async def test_pending_replies_come_before_the_result_that_overtook_them(stage):
    stage.serve("router"), stage.serve("worker")
    release = stage.withhold('"report":0')
    job = await stage.start("progress")
    await asyncio.sleep(1)
    release()
    await job.result(60)
    assert [each["output"]["report"] for each in stage.events(job, "progress")] == [0, 1]


@staged
async def test_a_timer_that_fires_twice_wakes_only_its_own_wait(stage):
    stage.trap(stage.serve("both"), r"append .*\._timer\.", Fate.LATE)
    job = await stage.listen(seconds=15, rounds=2)
    await asyncio.sleep(14)
    await stage.signal("in time")
    # The first wait's timer is set once more at 20 s, long overdue, amid the second wait.
    await asyncio.sleep(10)
    assert len([each for each in stage.logged("step") if b'"type":"timer"' in each.data]) == 1
    assert (await job.state()).status == "running"
    with pytest.raises(mesh.JobFailed) as failure:
        await job.result(60)
    assert failure.value.code == 408


@staged
async def test_a_closed_wait_withdraws_its_timer(stage):
    stage.serve("router")
    job = await stage.listen(seconds=DAY)
    await stage.signal("in time")
    await job.result(60)
    await stage.quiet()
    await stage.sweep()
    timers = stage.server.streams[stage.layout.queue].messages.values()
    assert {orjson.loads(timer.data)["message"]["type"] for timer in timers} <= {"purge"}


@staged
async def test_a_job_that_reuses_an_id_at_once_gets_its_own_timers_and_tasks(stage):
    stage.serve("router"), stage.serve("worker")
    for _ in range(2):
        await (await stage.start("nap", "A", seconds=1, expire=1)).result(5)
        await asyncio.sleep(1.1)
    assert stage.runs() == ["work", "work"]


@staged
async def test_a_signal_that_nobody_reads_ends_in_the_dead_letters(stage):
    stage.serve("router")
    await stage.signal("unread")
    await stage.quiet()
    await stage.skip(8 * DAY)
    await stage.pass_minutes(10)
    (letter,) = await stage.app.dead_letters.list()
    assert "expired" in letter.reason
    assert not stage.stored()
    job = await stage.listen()
    await stage.app.dead_letters.resend(letter.id)
    await job.result(60)
    assert stage.heard(job) == ["unread"]
