"""Large values, values that are not JSON, and ids of any text."""

import asyncio
import enum
import uuid
from contextlib import AsyncExitStack
from datetime import date

import pytest

import mesh
import mesh.testing
from mesh.limits import MAX_ID_CHARACTERS, MAX_VALUE_BYTES
from tests.server.support import echo, echo_flow
from tests.support.flows import chain, flow, until, worker

MIB = 1024 * 1024
EVERY_HOP = """
subscribes: parent
publishes: finished
activities:
  start: {type: trigger}
  work: {type: worker, topic: echo, input: {maps: '{{ input }}'}}
  child: {type: await, topic: child, input: {maps: '{{ work.output.data }}'}}
  wait:
    type: hook
    signal: {topic: go, match: {n: '{{ input.n }}'}}
    job: {maps: {same: '{{ output.text == child.output.data.text }}', text: '{{ output.text }}'}}
transitions:
  start: [{to: work}]
  work: [{to: child}]
  child: [{to: wait}]
"""
CHILD = chain("child", worker("echo", job={"maps": {"text": "{{ output.text }}"}}))


async def pass_through_every_hop(app, size, shortcut):
    # Parts in the wrong order would not give the same text.
    text = "".join(f"{number:08x}" * 128 for number in range(size // 1024 + 1))[:size]
    await app.deploy(flow(app, EVERY_HOP, CHILD))
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(app.serve(echo, router=shortcut))
        if not shortcut:
            await stack.enter_async_context(app.serve())
        events = await stack.enter_async_context(app.subscribe("finished"))
        job = await app.publish("parent", {"n": 1, "text": text})
        await app.signal("go", {"n": 1, "text": text})
        expected = {"same": True, "text": text}
        # Not compared in the assertion, where pytest would print the difference.
        results = [await job.result(timeout=170), (await anext(events)).data]
        assert [each == expected for each in results] == [True, True]


@pytest.mark.parametrize("shortcut", [True, False])
async def test_large_values_pass_through_every_hop(app, shortcut):
    await pass_through_every_hop(app, 2 * MIB, shortcut)


async def test_the_largest_value_passes_and_one_byte_more_is_refused(nats_url, name):
    text = "x" * (MAX_VALUE_BYTES - len('{"text":""}'))
    workers = mesh.Workers()
    workers.on("echo")(lambda data: {"size": len(data["text"])})
    async with mesh.connect(name, nats_url) as app:
        await app.deploy(echo_flow(app))
        with pytest.raises(mesh.InvalidData, match=r"the start data is .* the limit is 64 MiB"):
            await app.publish("run", {"text": text + "x"})
        async with app.serve(workers):
            result = await app.request("run", {"text": text}, timeout=170)
        assert result == {"echo": {"size": len(text)}}


def nested(depth):
    return [nested(depth - 1)] if depth else 0


UNFIT = {
    "NaN": float("nan"),
    "-Infinity": float("-inf"),
    "an integer past 64 bits": 2**64,
    "a lone surrogate": "a\ud800",
    "a key with a lone surrogate": {"\udfff": 1},
    "the key 1": {1: 1},
    "a Python bytes": b"",
    "a Python set": {1},
    "a Python date": date(2030, 1, 1),
    "a Python UUID": uuid.UUID(int=1),
    "a Python Colour": enum.Enum("Colour", "red").red,
    "deeper than 100 levels": nested(100),
}


@pytest.mark.parametrize("shortcut", [True, False])
async def test_what_is_not_json_fails_its_step_by_name(app, shortcut):
    workers = mesh.Workers()
    workers.on("echo")(lambda data: {"field": [UNFIT[data["cause"]]]})
    await app.deploy(echo_flow(app))
    async with app.serve(workers, router=shortcut), app.serve(router=not shortcut):
        for cause, value in UNFIT.items():
            with pytest.raises(mesh.InvalidData, match=f"the start data .*{cause}.* field"):
                await app.publish("run", {"field": value})
            job = await app.publish("run", {"cause": cause})
            with pytest.raises(mesh.JobFailed, match=f"422: the result of echo .*{cause}.* field"):
                await job.result(timeout=60)
            assert (await job.state()).error.activity == "a0"


async def test_the_edges_of_json_pass_unchanged(app):
    data = {"numbers": [2**64 - 1, -(2**63), 1e308, 5e-324], "": "\x00😀", "deep": nested(95)}
    await app.deploy(echo_flow(app))
    async with app.serve(), app.serve(echo, router=False):
        assert await app.request("run", data, timeout=60) == {"echo": data}
        assert await app.request("run", {"pair": (1, 2)}, timeout=60) == {"echo": {"pair": [1, 2]}}


async def test_a_result_over_the_limit_fails_its_step(app):
    workers = mesh.Workers()
    workers.on("echo")(lambda data: {"text": "x" * MAX_VALUE_BYTES})
    await app.deploy(echo_flow(app))
    async with app.serve(workers):
        with pytest.raises(mesh.JobFailed, match=r"422: the result of echo .* limit is 64 MiB"):
            await app.request("run", timeout=60)


@pytest.mark.parametrize("value", [b"NaN", b"18446744073709551616", b'"\\ud800"', b"1e999", b"{"])
async def test_what_is_not_json_from_outside_goes_to_the_dead_letters(app, value):
    await app.deploy(echo_flow(app))
    async with app.serve():
        await app.backend.transport.append(f"mesh.{app.name}.start.run", b'{"n":%b}' % value)
        (letter,) = await until(app.dead_letters.list)
    assert letter.reason.startswith("the start data")
    assert letter.body == b'{"n":%b}' % value


async def test_ids_and_keys_may_be_any_text(app):
    texts = ["a", "A", "a.b", "a.*", "*", ">", ".", " ", "a b", "a\r\nb", "\x00", "😀", "=", "../a"]
    texts += ["é", "e\u0301", "x" * 65, "😀" * MAX_ID_CHARACTERS]
    wait = {
        "type": "hook",
        "signal": {"topic": "go", "match": {"key": "{{ input.key }}"}},
        "job": {"maps": {"heard": "{{ output.key }}"}},
    }
    limited = {"key": "{{ input.key }}", "limit": 1}
    workers = mesh.Workers()
    workers.on("who")(lambda data, task: {"id": task.job_id})
    await app.deploy(flow(app, chain("run", wait, worker("who"), concurrency=limited)))

    async def run(text):
        job = await app.publish("run", {"key": text}, id=text)
        await app.signal("go", {"key": text}, id=text)
        assert await job.result(timeout=60) == {"heard": text, "who": {"id": text}}
        with pytest.raises(mesh.DuplicateJob):
            await app.publish("run", {"key": text}, id=text)

    async with app.serve(), app.serve(workers, router=False):
        await asyncio.gather(*map(run, texts))
    for text in ("", "\ud800", "x" * (MAX_ID_CHARACTERS + 1)):
        with pytest.raises(mesh.InvalidData, match="job id"):
            await app.publish("run", {"key": 1}, id=text)


TEXT = "{start.output.data.text}"


@pytest.mark.parametrize(
    "steps",
    [
        [{"type": "hook", "job": {"maps": {name: TEXT}}} for name in "ab"],
        [
            {"type": "hook"},
            {"type": "await", "topic": "child", "input": {"maps": {"a": TEXT, "b": TEXT}}},
        ],
    ],
    ids=["job data", "child"],
)
async def test_a_value_that_maps_make_too_large_fails_its_step(steps):
    async with mesh.testing.connect("shop") as app:
        await app.deploy(flow(app, chain("run", *steps), chain("child", {"type": "hook"})))
        async with app.serve():
            job = await app.publish("run", {"text": "x" * 33 * MIB})
            with pytest.raises(mesh.JobFailed, match=r"422: .*64 MiB"):
                await job.result()
            assert (await job.state()).error.activity == "a1"
