"""What one job or handler sends arrives in order, whatever its size and however it is batched."""

import asyncio
import json
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

import mesh
from mesh.transport.port import BatchRefused
from tests.protocol.stage import staged
from tests.simulation.wire import Fate
from tests.support.flows import chain, flow

HEAR = {
    "type": "hook",
    "signal": {"topic": "note", "match": {"key": 1}, "queue": True},
    "job": {"maps": {"n": "{{ output.n }}"}},
}


@pytest.mark.parametrize("size", [100_000, 600_000])
async def test_a_jobs_signals_keep_their_order_whatever_their_size(app, size):
    def note(number):
        pad = "{{ input.pad }}" if number % 2 else ""
        maps = {"key": 1, "n": number, "pad": pad}
        return {"type": "signal", "topic": "note", "signal": {"maps": maps}}

    await app.deploy(flow(app, chain("send", *map(note, range(5))), chain("hear", HEAR)))
    async with app.serve():
        await app.request("send", {"pad": "x" * size}, timeout=30)
        heard = [(await app.request("hear", timeout=30))["n"] for _ in range(5)]
    assert heard == [*range(5)]


@pytest.mark.parametrize("refused", [1, 2])
@staged
async def test_nothing_overtakes_a_refused_batch_on_its_way_to_the_queue(stage, refused):
    jobs = [await stage.start("limited", key="hot", seconds=1) for _ in range(300)]
    append_all, batches = stage.server.append_all, []

    def refuse_one(batch):
        if any(b'"acquire"' in each.data and each.subject == stage.layout.step for each in batch):
            batches.append(batch)
            if len(batches) == refused:
                raise BatchRefused
        return append_all(batch)

    stage.server.append_all, stage.network.weather.latency = refuse_one, 0.02
    stage.serve("router")
    await asyncio.sleep(5)
    requests = [each.data for each in stage.logged(r"\.step$") if b'"acquire"' in each.data]
    assert len(batches) >= refused
    assert all(job.id.encode() in raw for job, raw in zip(jobs, requests, strict=True))


@pytest.mark.parametrize("routers", [1, 3])
async def test_many_reports_keep_their_order_and_are_not_read_over_and_over(
    app, routers, monkeypatch
):
    workers, reads, get = mesh.Workers(), [], app.backend.transport.get

    @workers.on("count")
    async def count(data, task):
        for number in range(200):
            await task.progress({"n": number})

    def counting(stream, sequence):
        reads.append(sequence)
        return get(stream, sequence)

    await app.deploy(flow(app, chain("go", {"type": "worker", "topic": "count"})))
    app.backend.hands_over = False
    monkeypatch.setattr(app.backend.transport, "get", counting)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(app.serve(workers, router=False))
        for _ in range(routers):
            await stack.enter_async_context(app.serve())
        job = await app.publish("go")
        await job.result(60)
    reports = [each.output["n"] for each in await job.history() if each.type == "progress"]
    assert reports == [*range(200)]
    assert len(reads) < 200 * routers


@staged
async def test_no_signal_overtakes_one_of_its_job_whose_write_is_lost(stage):
    notes = [
        {"type": "signal", "topic": "note", "signal": {"maps": {"key": 1, "n": number}}}
        for number in range(3)
    ]
    graphs = chain("send", *notes), chain("hear", HEAR)
    await stage.app.deploy(flow(stage.app, *graphs, version="notes"))
    stage.trap(stage.serve("router"), r"append .*\.signal\.", Fate.LOST)
    await stage.start("send")
    await stage.quiet()
    assert [json.loads(each.data)["n"] for each in stage.logged(r"\.signal\.")] == [0, 1, 2]


@staged
async def test_a_far_server_that_takes_only_tiny_batches_gets_single_writes(stage):
    far = {"max_batch": 6, "link_delay": 0.025, "clients_are_far": True}
    stage.network.conditions = replace(stage.network.conditions, **far)
    client = stage.process("client").run(lambda process: asyncio.Future())
    for _ in range(8):
        await asyncio.gather(*(stage.start("single", by=client) for _ in range(100)))
    # One at a time, each would cost a round trip for a few writes.
    assert stage.network.counts["refused batch"] > stage.network.counts["batch"] == 0
