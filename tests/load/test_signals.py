"""Signals over a slow link, and many of them."""

import asyncio
from functools import partial

import pytest

import mesh
from mesh.core.format.base import replace
from tests.protocol.stage import staged
from tests.support.flows import chain, flow, until_waiting

ROUND_TRIP = 0.02


async def listening(stage, keys, seconds):
    router = stage.serve("router")
    jobs = [await stage.start("listen", key=key, seconds=seconds, rounds=1) for key in keys]
    await stage.quiet()
    return router, jobs


def poke(stage, key):
    return stage.app.signal("poke", {"key": key, "token": f"for-{key}"})


@pytest.mark.parametrize("routers", [1, 3])
@staged
async def test_signals_stored_in_time_win_however_late_they_are_routed(stage, routers):
    keys = range(300)
    router, jobs = await listening(stage, keys, 30)
    router.stop()
    await router.task
    await asyncio.gather(*(poke(stage, key) for key in keys[::2]))
    await asyncio.sleep(31)
    await asyncio.gather(*(poke(stage, key) for key in keys[1::2]))
    stage.network.weather.latency = ROUND_TRIP
    for _ in range(routers):
        stage.serve("router")
    await stage.quiet()
    assert [(await job.state()).status for job in jobs] == ["completed", "failed"] * 150


@staged
async def test_a_signal_in_time_wins_while_a_frozen_router_holds_it(stage):
    _, [job] = await listening(stage, ["key"], 3)
    release = stage.withhold("for-key", on=".signal.")
    await poke(stage, "key")
    await asyncio.sleep(8)
    release()
    assert await job.result(5) == {"count": 1}


@staged
async def test_signals_of_different_keys_do_not_wait_for_each_other(stage):
    keys = range(300)
    _, jobs = await listening(stage, keys, 600)
    stage.network.weather.latency, began = ROUND_TRIP, stage.server.now_ms()
    await asyncio.gather(*(poke(stage, key) for key in keys))
    await asyncio.gather(*(job.result(60) for job in jobs))
    # In virtual time. One after another, each would take a round trip at least.
    assert stage.server.now_ms() - began < len(keys) * ROUND_TRIP * 1000 / 5


CONSUME = """
subscribes: consume
activities:
  start: {type: trigger}
  top: {type: hook}
  wait: {type: hook, signal: {topic: poke, match: {key: 1}, queue: true}}
  again: {type: cycle, ancestor: top}
transitions:
  start: [{to: top}]
  top: [{to: wait}]
  wait: [{to: again, when: '{{ wait.output.data.last is not defined }}'}]
"""


async def test_a_signal_costs_the_same_after_many_with_ids(app, monkeypatch):
    await app.deploy(flow(app, CONSUME))
    append, written = app.backend.transport.append, []

    def counting(subject, data, *rest, **named):
        written.append(len(data) if ".mailbox=" in subject else 0)
        return append(subject, data, *rest, **named)

    async def bytes_for(ids):
        written.clear()
        for identity in ids:
            job = await app.publish("consume")
            await app.signal("poke", {"key": 1, "last": True}, id=identity)
            await job.result(timeout=30)
        return sum(written)

    monkeypatch.setattr(app.backend.transport, "append", counting)
    async with app.serve(mesh.Workers()):
        early = await bytes_for(f"early-{number}" for number in range(20))
        job = await app.publish("consume")
        await asyncio.gather(
            *(app.signal("poke", {"key": 1}, id=f"{number:0>500}") for number in range(300))
        )
        await app.signal("poke", {"key": 1, "last": True})
        await job.result(timeout=60)
        written.clear()
        await bytes_for(f"late-{number}" for number in range(20))
        # One record in many is whole, and is paid for by the changes before it.
        assert sum(written) - max(written) < 2 * early


def paid_by(app, field, version):
    wait = {"type": "hook", "signal": {"topic": "paid", "match": {field: 1}}}
    return flow(app, chain("go", wait | {"job": {"maps": "{{ output }}"}}), version=version)


@pytest.mark.parametrize("during_the_deploy", [False, True])
async def test_a_new_way_of_matching_leaves_earlier_signals_alone(app, during_the_deploy):
    await app.deploy(paid_by(app, "order", "1"))
    async with app.serve():
        job, first = await app.publish("go"), {"order": 1, "customer": 1}
        await app.signal("paid", first)
        assert await job.result(timeout=30) == first
        await app.deploy(paid_by(app, "customer", "2"))
        if during_the_deploy:
            await app.backend.catalog.update(partial(replace, signals_after={}))
        job, second = await app.publish("go"), {"order": 2, "customer": 1}
        await until_waiting(job, "paid")
        await app.signal("paid", second)
        # One that is stored in the midst of a deploy may be matched in the new way too.
        assert await job.result(timeout=30) in ([first, second] if during_the_deploy else [second])
