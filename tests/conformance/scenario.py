"""Runs one scenario: registers `workers`, deploys `app`, does the `steps`, then compares the
requests (`calls`), their addresses (`dads`) and the published job data (`events`)."""

import asyncio
from collections import defaultdict
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import mesh

SCENARIOS = sorted(Path(__file__).parent.glob("*/*.yaml"))
REFUSALS = {"duplicate": mesh.DuplicateJob, "unknown_topic": mesh.UnknownTopic}


def load(path):
    return YAML(typ="safe").load(path)


def scripted(workers, topic, replies, calls, addresses):
    @workers.on(topic)
    async def handle(data, task):
        reply = replies[min(len(calls), len(replies) - 1)]
        calls.append(dict(data))
        addresses.append(task.envelope.metadata.dad)
        for progress in reply.get("pending", ()):
            await task.progress(progress)
            await asyncio.sleep(0.5)
        if "delay" in reply:
            await asyncio.sleep(reply["delay"])
        if "raise" in reply:
            raise RuntimeError(reply["raise"])
        result = (data if reply.get("echo") else {}) | reply.get("data", {})
        if reply.get("status") == "error":
            raise mesh.TaskError(reply["code"], result.get("message", ""))
        return mesh.Reply(result, code=reply.get("code", 200))


def same(one, other):
    """Equal as JSON, where true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)


async def expect(job, status, code=None, data=None):
    if status != "running":
        try:
            await job.result(timeout=30)
        except mesh.JobFailed as failure:
            assert failure.status == status
    state = await job.state()
    assert state.status == status, state
    if code is not None:
        assert state.error.code == code, state
    if data is not None:
        assert same(state.data, data), (state.data, data)


async def perform(app, jobs, name, step):
    if name == "start":
        jobs[step["as"]] = await app.publish(step["topic"], step["data"])
    elif name == "wait":
        await asyncio.sleep(step)
    elif name == "signal":
        await app.signal(**step)
    elif name == "interrupt":
        await jobs[step.pop("job")].interrupt(**step)
    elif name == "deploy":
        await app.deploy({"app": step})
    elif name == "expect":
        await expect(jobs[step.pop("job")], **step)
    else:
        assert name == "expect_start_error"
        with pytest.raises(REFUSALS[step["kind"]]):
            await app.publish(step["topic"], step["data"])


async def run(scenario, app, *, shortcut):
    workers, jobs = mesh.Workers(), {}
    calls, addresses, events = defaultdict(list), defaultdict(list), defaultdict(list)
    for topic, replies in scenario["workers"].items():
        scripted(workers, topic, replies, calls[topic], addresses[topic])

    async def collect(subscription):
        async for event in subscription:
            events[event.topic].append(event.data)

    await app.deploy({"app": scenario["app"]})
    async with (
        app.serve(workers, router=shortcut, drain_timeout=0),
        app.serve(router=not shortcut),
        app.subscribe(">") as subscription,
    ):
        collecting = asyncio.create_task(collect(subscription))
        try:
            for step in scenario["steps"]:
                name, arguments = next(iter(step.items()))
                # `status` and `code` may stand beside a signal as well as in it.
                beside = {key: step[key] for key in step if key != name}
                await perform(app, jobs, name, arguments | beside if beside else arguments)
            await asyncio.sleep(1)
        finally:
            collecting.cancel()

    for key, found in (("calls", calls), ("dads", addresses), ("events", events)):
        for topic, wanted in scenario.get(key, {}).items():
            assert same(found[topic], wanted), (key, topic, found[topic], wanted)
    assert await app.dead_letters.list() == []
