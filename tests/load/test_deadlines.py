"""Deadlines against signals, with routers that come late to both."""

import asyncio

import pytest

from mesh.router import shares
from tests.protocol.stage import staged
from tests.support.flows import flow, until_waiting

HOLD = """
subscribes: hold
activities:
  start: {type: trigger}
  paid:
    type: hook
    signal: {topic: paid, match: {seat: '{{ input.seat }}'}}
    job: {maps: {state: sold}}
  dropped:
    type: hook
    signal: {topic: dropped, match: {seat: '{{ input.seat }}'}}
    job: {maps: {state: dropped}}
  lapsed: {type: hook, sleep: '{{ input.seconds }}'}
  free: {type: hook, job: {maps: {state: free}}}
  first: {type: hook, join: any}
transitions:
  start: [{to: paid}, {to: lapsed}, {to: dropped, when: '{{ input.may_drop }}'}]
  paid: [{to: first}]
  dropped: [{to: first}]
  lapsed: [{to: free}]
  free: [{to: first}]
"""
VOTE = """
subscribes: vote
activities:
  start: {type: trigger, job: {maps: {votes: 0}}}
  top: {type: hook}
  wait:
    type: hook
    signal: {topic: voted, match: {poll: 1}}
    job: {maps: {votes: '{{ job.data.votes + 1 }}'}}
  again: {type: cycle, ancestor: top}
  closed: {type: hook, sleep: 30s}
  first: {type: hook, join: any}
transitions:
  start: [{to: top}, {to: closed}]
  top: [{to: wait}]
  wait: [{to: again}, {to: first, when: '{{ job.data.votes > 100 }}'}]
  closed: [{to: first}]
"""


async def waiting_with_no_router(stage, graph, topic, inputs):
    await stage.app.deploy(flow(stage.app, graph, version="deadlines"))
    router = stage.serve("router")
    jobs = [
        await stage.app.publish(topic, data | {"token": f"job-{number}"})
        for number, data in enumerate(inputs)
    ]
    await stage.quiet()
    router.stop()
    await router.task
    return jobs


async def results_from_routers(stage, jobs, routers):
    stage.network.weather.latency = 0.02
    for _ in range(routers):
        stage.serve("router")
    return [await job.result(120) for job in jobs]


@pytest.mark.parametrize("routers", [1, 3])
@pytest.mark.parametrize("may_drop", [False, True])
@staged
async def test_a_signal_stored_in_time_beats_a_sleep_on_another_branch(stage, routers, may_drop):
    inputs = [{"seat": seat, "seconds": 30, "may_drop": may_drop} for seat in range(60)]
    jobs = await waiting_with_no_router(stage, HOLD, "hold", inputs)
    for seat in range(0, 60, 2):
        await stage.app.signal("paid", {"seat": seat})
    await asyncio.sleep(31)
    results = await results_from_routers(stage, jobs, routers)
    assert results == [{"state": "sold"}, {"state": "free"}] * 30


@pytest.mark.parametrize("routers", [1, 3])
@staged
async def test_a_signal_stored_too_late_loses_to_a_sleep_on_another_branch(stage, routers):
    inputs = [{"seat": seat, "seconds": 30, "may_drop": False} for seat in range(30)]
    jobs = await waiting_with_no_router(stage, HOLD, "hold", inputs)
    await asyncio.sleep(31)
    for seat in range(30):
        await stage.app.signal("paid", {"seat": seat})
    assert await results_from_routers(stage, jobs, routers) == [{"state": "free"}] * 30


@staged
async def test_a_loop_takes_all_the_signals_from_before_a_sleep_ended_and_no_others(stage):
    jobs = await waiting_with_no_router(stage, VOTE, "vote", [{}])
    for _ in range(20):
        await stage.app.signal("voted", {"poll": 1})
    await asyncio.sleep(31)
    for _ in range(20):
        await stage.app.signal("voted", {"poll": 1})
    assert await results_from_routers(stage, jobs, 1) == [{"votes": 20}]


async def test_a_sleep_ends_while_other_branches_wait_for_signals(app):
    await app.deploy(flow(app, HOLD))
    async with app.serve():
        lapsing = await app.publish("hold", {"seat": 1, "seconds": 0.05, "may_drop": True})
        assert await lapsing.result(30) == {"state": "free"}
        sold = await app.publish("hold", {"seat": 2, "seconds": 600, "may_drop": True})
        await until_waiting(sold, "signal paid")
        await app.signal("paid", {"seat": 2})
        assert await sold.result(30) == {"state": "sold"}


@staged
async def test_a_deadline_that_a_frozen_router_held_takes_no_later_signal_away(stage):
    frozen, _ = stage.serve("router"), await stage.listen(seconds=3)
    is_frozen = asyncio.Event()

    def freeze_once(connection, delivery):
        if delivery.subject == stage.layout.deadline and not is_frozen.is_set():
            is_frozen.set()
            frozen.pause()

    stage.network.intercepts.append(freeze_once)
    await is_frozen.wait()
    stage.serve("router")
    await asyncio.sleep(40)
    later = await stage.listen(seconds=60)
    await asyncio.sleep(2)
    release = stage.withhold("in-time", on=".signal.")
    await stage.signal("in-time")
    frozen.resume()
    await asyncio.sleep(0.5)
    release()
    assert await later.result(120) == {"count": 1}


@staged
async def test_deadlines_behind_a_backlog_of_signals_hold_up_no_other_job(stage, monkeypatch):
    monkeypatch.setattr(shares, "MAX_MESSAGES", 40)
    router = stage.serve("router")
    for key in range(60):
        await stage.start("listen", key=f"waiting-{key}", seconds=20, rounds=1)
    await stage.quiet()
    router.stop()
    await router.task
    for key in range(1000):
        await stage.app.signal("poke", {"key": key, "token": f"for-{key}"})
    await asyncio.sleep(25)
    stage.network.weather.latency = 0.05
    stage.serve("both")
    await asyncio.sleep(2)
    await (await stage.start("single")).result(2)
    assert any(".signal." in each.subject for each in stage.server.waiting())


@staged
async def test_a_sleep_that_is_over_says_what_it_waits_for(stage):
    await stage.app.deploy(flow(stage.app, HOLD, version="deadlines"))
    stage.serve("router")
    release = stage.withhold(on=".deadline")
    job = await stage.start("hold", seat=1, seconds=1, may_drop=False)
    await asyncio.sleep(3)
    assert "a router to look for signals that beat lapsed" in (await job.state()).waiting
    release()
    assert await job.result(5) == {"state": "free"}
