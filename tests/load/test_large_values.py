"""A large value is stored once, and all that reads it still finds it whole."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from random import Random

import pytest

import mesh
from mesh.store.values import ValueReader
from tests.support.flows import chain, flow, until, until_waiting

KB = 1000
LAYOUTS = pytest.mark.parametrize("layout", ["together", "apart"])

TALK = """
subscribes: talk
activities:
  start: {type: trigger, job: {maps: {said: []}}}
  top: {type: hook}
  turn:
    type: worker
    topic: turn
    input: {maps: {said: '{{ job.data.said }}'}}
    job: {maps: {said: '%s'}}
  again: {type: cycle, ancestor: top}
transitions:
  start: [{to: top}]
  top: [{to: turn}]
  turn: [{to: again, when: '{{ round + 1 < input.rounds }}'}]
"""
BY_THE_FLOW, BY_THE_HANDLER = "{{ job.data.said + [output.text] }}", "{{ output.said }}"


def blob(size, seed=0):
    return Random(seed).randbytes(size // 2).hex()


def passing(steps):
    """Each step is given what the one before it returned."""
    sources = ["input", *(f"a{index}.output.data" for index in range(steps - 1))]
    activities = [
        {"type": "worker", "topic": "pass", "input": {"maps": {"value": f"{{{{ {each}.value }}}}"}}}
        for each in sources
    ]
    activities[-1]["job"] = {"maps": "{{ output }}"}
    return activities


def handlers(field="text"):
    workers = mesh.Workers()

    @workers.on("pass")
    async def hand_on(data):
        return data

    @workers.on("turn")
    async def turn(data):
        said = data["said"]
        assert said[-1:] in ([], [blob(2 * KB, len(said) - 1)])
        text = blob(2 * KB, len(said))
        return {"text": text} if field == "text" else {"said": [*said, text]}

    return workers


@asynccontextmanager
async def served(app, connect, layout, workers):
    async with AsyncExitStack() as stack:
        if layout == "apart":
            other = await stack.enter_async_context(connect())
            await stack.enter_async_context(other.serve(workers, router=False))
        await stack.enter_async_context(app.serve(None if layout == "apart" else workers))
        yield


async def in_journals(app):
    transport, layout = app.backend.transport, app.backend.layout
    streams = map(layout.journal_stream, range(layout.shards))
    return sum([(await transport.stream_info(each)).bytes for each in streams])


@LAYOUTS
@pytest.mark.parametrize("size", [30 * KB, 150 * KB, 1500 * KB])
@pytest.mark.parametrize("shape", ["text", "list", "object"])
async def test_a_value_that_is_passed_on_is_stored_once(app, connect, layout, size, shape):
    texts = {str(index): blob(100, index) for index in range(size // 100)}
    value = {"text": blob(size), "list": [*texts.values()], "object": texts}[shape]
    await app.deploy(flow(app, chain("go", *passing(5))))
    async with served(app, connect, layout, handlers()):
        job = await app.publish("go", {"value": value})
        assert await job.result(timeout=60) == {"value": value}
    assert await in_journals(app) < 2 * size
    steps = [each for each in await job.history() if (each.activity or "").startswith("a")]
    assert [each.input or each.output for each in steps] == [{"value": value}] * 10


SHAPES = {
    "many texts": {str(index): blob(20 * KB, index) for index in range(70)},
    "a text among short ones": {"long": blob(9 * KB)}
    | {str(n): blob(6 * KB, n) for n in range(99)},
    "texts that begin alike": {str(index): "x" * 99 + blob(30 * KB, index) for index in range(12)},
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_an_object_of_any_shape_is_stored_once(app, connect, shape):
    await app.deploy(flow(app, chain("go", *passing(5))))
    async with served(app, connect, "apart", handlers()):
        assert await app.request("go", {"value": SHAPES[shape]}) == {"value": SHAPES[shape]}
    assert await in_journals(app) < 2 * sum(map(len, SHAPES[shape].values()))


async def test_a_rewind_reads_only_the_values_that_it_needs(app, monkeypatch):
    await app.deploy(flow(app, TALK % BY_THE_FLOW))
    async with app.serve(handlers()):
        job = await app.publish("talk", {"rounds": 60})
        result = await job.result(timeout=60)
        reads, read = [], ValueReader._read
        monkeypatch.setattr(ValueReader, "_read", lambda *given: reads.append(1) or read(*given))
        await job.rewind("turn")
        assert await job.result(timeout=60) == result
    assert 0 < len(reads) < 20


@LAYOUTS
@pytest.mark.parametrize(("maps", "field"), [(BY_THE_FLOW, "text"), (BY_THE_HANDLER, "said")])
async def test_a_value_that_grows_costs_about_what_was_added(app, connect, layout, maps, field):
    rounds = 170
    said = [blob(2 * KB, index) for index in range(rounds)]
    await app.deploy(flow(app, TALK % maps))
    async with served(app, connect, layout, handlers(field)):
        job = await app.publish("talk", {"rounds": rounds})
        assert await job.result(timeout=100) == {"said": said}
    assert await in_journals(app) < 10 * rounds * 2 * KB
    inputs = [each.input for each in await job.history() if each.type == "started"]
    assert inputs == [{"said": said[:index]} for index in range(rounds)]


async def test_another_router_goes_on_with_the_stored_value(app, connect):
    value = blob(600 * KB)
    wait = {"type": "hook", "signal": {"topic": "on", "match": {"key": 1}}}
    keep = {"type": "hook", "job": {"maps": "{{ a0.output.data }}"}}
    await app.deploy(flow(app, chain("go", *passing(1), wait, *passing(1), keep)))
    async with app.serve(handlers()):
        job = await app.publish("go", {"value": value})
        await until_waiting(job, "on")
    async with connect() as other, other.serve(handlers()):
        await app.signal("on", {"key": 1})
        assert await job.result(timeout=60) == {"value": value}
    assert await in_journals(app) < 2 * len(value)


@LAYOUTS
@pytest.mark.parametrize("offload", [True, False])
async def test_values_leave_with_the_history_that_names_them(app, connect, layout, offload):
    workers, rounds = mesh.Workers(), 120

    @workers.on("turn")
    async def turn(data):
        number = data["said"][0] + 1 if data["said"] else 0
        return {"said": [number, blob(100 * KB, number)]}

    await app.deploy(flow(app, TALK % BY_THE_HANDLER))
    async with served(app, connect, layout, workers):
        config = {"history_window": 100, "offload_history": offload}
        job = await app.publish("talk", {"rounds": rounds}, config=config)
        await job.result(timeout=100)

        async def is_trimmed():
            return await in_journals(app) < rounds * 100 * KB / 2

        await until(is_trimmed)
        history = await job.history()
        kept = [each.output["said"] for each in history if each.output and each.activity == "turn"]
        assert len(history) > 100
        assert kept == [[n, blob(100 * KB, n)] for n in range(rounds - len(kept), rounds)]

        await job.rewind([each for each in history if each.type == "started"][2].number)
        assert await job.result(timeout=100) == {"said": kept[-1]}


async def test_a_late_reply_whose_values_are_gone_is_no_dead_letter(app, connect):
    workers, go_on = mesh.Workers(), asyncio.Event()

    @workers.on("pass")
    async def hand_on(data):
        await go_on.wait()
        return data

    transport, layout = app.backend.transport, app.backend.layout
    await app.deploy(flow(app, chain("go", *passing(1))))
    async with served(app, connect, "apart", workers):
        job = await app.publish("go", {"value": blob(600 * KB)})

        async def is_running():
            return any(each.running_job_ids for each in (await app.status()).workers)

        await until(is_running)
        await job.interrupt()
        # As a trim of its history would.
        await transport.purge(*layout.values(job.id))
        last = (await transport.stream_info(layout.queue)).last_sequence
        go_on.set()

        async def is_dealt_with():
            steps = await transport.consumer(layout.queue, layout.steps.name)
            return steps.delivered > last and not steps.held

        await until(is_dealt_with)
    assert not await app.dead_letters.list()
