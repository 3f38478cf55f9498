"""A job and a mailbox pass their messages in memory, and a brief wait sets no timer."""

import asyncio

import pytest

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
