"""A job and a mailbox pass their messages in memory, and a brief wait sets no timer."""

import asyncio

import pytest

from mesh.core.format.messages import Offer
from mesh.router.committer import Committer
from tests.protocol.stage import staged
from tests.simulation.wire import Fate

WRITE = "append "


async def listen_and_signal(stage, order):
    if order == "early":
        await stage.signal("one")
        await asyncio.sleep(0.01)
    job = await stage.listen(seconds=3600)
    if order == "late":
        await asyncio.sleep(0.01)
        await stage.signal("one")
    return job


@pytest.mark.parametrize("order", ["early", "late"])
@staged
async def test_a_brief_wait_writes_nothing_but_its_records(stage, order):
    stage.serve("router")
    await asyncio.sleep(1)
    job = await listen_and_signal(stage, order)
    await job.result(10)
    await stage.quiet()
    assert not stage.logged(r"\.(step|cancelled)$")
    assert all(b'"purge"' in each.data for each in stage.logged(r"\._timer\."))


@pytest.mark.parametrize("order", ["early", "late"])
@pytest.mark.parametrize("fate", [Fate.FATAL, Fate.UNANSWERED, Fate.LATE])
@pytest.mark.parametrize("write", range(6))
@staged
async def test_a_fault_at_any_write_loses_no_signal_and_leaves_nothing(stage, order, fate, write):
    router = stage.serve("router")
    await asyncio.sleep(1)
    trap = stage.trap(router, WRITE, fate, after=write)
    job = await listen_and_signal(stage, order)
    await trap.wait()
    stage.serve("router")
    await job.result(60)
    await stage.quiet()
    later = await stage.listen()
    await stage.signal("two")
    await later.result(60)
    assert (stage.heard(job), stage.heard(later)) == (["one"], ["two"])


@staged
async def test_a_timer_that_its_router_had_yet_to_set_still_fires(stage):
    router = stage.serve("router")
    job = await stage.start("nap", seconds=60)
    await stage.until(lambda: stage.records(job))
    router.crash()
    assert not stage.logged(r"\._timer\.")
    stage.serve("both")
    await job.result(61)


@staged
async def test_a_signal_for_many_jobs_goes_mostly_through_the_queue(stage):
    stage.serve("router")
    jobs = [await stage.listen() for _ in range(100)]
    await stage.quiet()
    await stage.signal("all")
    await asyncio.gather(*(job.result(10) for job in jobs))
    assert 50 < sum(b'"type":"offer"' in each.data for each in stage.logged(r"\.step$")) < 100


@staged
async def test_a_timer_that_another_router_cancels_at_once_does_not_stay(stage):
    for _ in range(3):
        stage.serve("router")
    await asyncio.sleep(1)
    for number in range(10):
        job = await stage.listen(seconds=86_400)
        await asyncio.sleep(0.05)
        await stage.signal(str(number))
        await job.result(10)
    await stage.quiet()
    assert stage.logged(r"\.cancelled$")
    assert all(b'"purge"' in stage.logged(each)[-1].data for each in stage.stored("._timer."))


@staged
async def test_a_large_signal_is_offered_through_the_queue(stage):
    stage.serve("router")
    job = await stage.listen()
    await stage.quiet()
    await stage.signal("x" * 100_000)
    await job.result(10)
    assert any(b'"type":"offer"' in each.data for each in stage.logged(r"\.step$"))


@staged
async def test_an_offer_that_kills_routers_fails_only_its_own_job(stage, monkeypatch):
    router, apply = stage.serve("router"), Committer._apply
    bad, good = await stage.listen(), await stage.listen()
    await stage.quiet()

    async def die_of_the_offer(self, actor, group, was_read):
        messages = [type(getattr(each, "message", None)) for each in group]
        if actor.key == bad.id and Offer in messages:
            router.crash()
            await asyncio.Future()
        return await apply(self, actor, group, was_read)

    monkeypatch.setattr(Committer, "_apply", die_of_the_offer)
    await stage.signal("one")
    for _ in range(200):
        await asyncio.sleep(1)
        router = router if router.running else stage.serve("router")
    assert [(await job.state()).status for job in (bad, good)] == ["failed", "completed"]
    later = await stage.listen()
    await stage.signal("two")
    assert await later.result(30) == {"count": 1}


@staged
async def test_a_signal_that_no_job_could_take_is_a_dead_letter_and_leaves_its_key(
    stage, monkeypatch, caplog
):
    def fail(job, offer):
        raise RuntimeError("a fault of mesh")

    stage.serve("router")
    with monkeypatch.context() as patch:
        patch.setattr("mesh.core.job.results.on_offer", fail)
        failing = await stage.listen()
        await stage.signal("one")
        await stage.quiet()
    assert "could not be applied" in caplog.text
    caplog.clear()
    later = await stage.listen()
    await stage.signal("two")
    await later.result(30)
    assert ((await failing.state()).status, stage.heard(later)) == ("failed", ["two"])
    assert stage.layout.signal("poke") in [e.subject for e in await stage.app.dead_letters.list()]
