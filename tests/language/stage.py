"""A short way to write a graph, run it with scripted workers, and see what they were asked."""

import asyncio
import inspect
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from ruamel.yaml import YAML

import mesh
from mesh.flow.durations import duration_ms
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.simulation.loop import run_virtually
from tests.support.flows import flow

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)


def parse(text):
    return YAML(typ="safe").load(text) or {}


def graph(activities, *paths, topic="go", **keys):
    """A graph from YAML for its activities, and paths such as `start > a > b | on: error`.

    What follows the bar belongs to the path's last transition. The trigger is `start`, and an
    activity with no type is a worker whose topic is its id.
    """
    given, transitions = {"start": {}} | parse(activities), {}
    for path in paths:
        route, _, condition = path.partition(" | ")
        names = route.split(" > ")
        for source, target in pairwise(names):
            given.setdefault(target, {})
            transitions.setdefault(source, []).append({"to": target})
        transitions[names[-2]][-1].update(parse(f"{{{condition}}}"))
    given["start"]["type"] = "trigger"
    for name, activity in given.items():
        if activity.setdefault("type", "worker") == "worker":
            activity.setdefault("topic", name)
    return {"subscribes": topic, "activities": given, "transitions": transitions, **keys}


def fails(code, message="no"):
    def handler(data):
        raise mesh.TaskError(code, message)

    return handler


def takes(seconds, result=None):
    async def handler(data):
        await asyncio.sleep(seconds)
        return data if result is None else result

    return handler


async def failure_of(job):
    with pytest.raises(mesh.JobFailed) as caught:
        await job.result(timeout=600)
    return caught.value


@dataclass
class Call:
    topic: str
    data: dict
    address: str
    attempt: int
    guid: str
    at: float


class Stage:
    """An app whose workers echo their input, unless `handlers` has a function for the topic."""

    def __init__(self, app, stack, server=None):
        self.app, self.stack, self.server = app, stack, server
        self.handlers, self.calls = {}, []
        self._began_ms = app.backend.transport.now_ms()
        self._serving = False

    @property
    def elapsed(self):
        return (self.app.backend.transport.now_ms() - self._began_ms) / 1000

    async def deploy(self, *graphs, version="1", serve=True, **handlers):
        self.handlers |= handlers
        await self.app.deploy(flow(self.app, *graphs, version=version))
        if serve and not self._serving:
            self._serving = True
            await self.stack.enter_async_context(self.app.serve(self.workers(graphs)))

    def workers(self, graphs):
        topics = set(self.handlers)
        for activity in (each for one in graphs for each in one["activities"].values()):
            topics |= {activity["topic"]} if activity["type"] == "worker" else set()
            topics |= (
                {activity["undo"]["topic"]} if isinstance(activity.get("undo"), dict) else set()
            )
        workers = mesh.Workers()
        for topic in topics:
            if "{" not in topic:
                workers.on(topic)(self._handle)
        return workers

    async def _handle(self, data, task):
        address = task.envelope.metadata.dad
        self.calls.append(Call(task.topic, data, address, task.attempt, task.guid, self.elapsed))
        handler = self.handlers.get(task.topic, lambda data: data)
        result = handler(*(data, task)[: len(inspect.signature(handler).parameters)])
        return await result if inspect.isawaitable(result) else result

    def called(self, topic, field="data"):
        return [getattr(call, field) for call in self.calls if call.topic == topic]

    @property
    def topics(self):
        return [call.topic for call in self.calls]

    def start(self, data=None, topic="go", **options):
        return self.app.publish(topic, data, **options)

    def run(self, data=None, topic="go", **options):
        return self.app.request(topic, data, timeout=600, **options)

    async def events(self, pattern):
        """A list that fills with the events published from now on."""
        events = []
        subscription = await self.stack.enter_async_context(self.app.subscribe(pattern))

        async def collect():
            async for event in subscription:
                events.append(event)

        self.stack.callback(asyncio.create_task(collect()).cancel)
        return events

    async def settle(self):
        """In virtual time, a sleep ends only once nothing else can move."""
        await asyncio.sleep(0.05)

    async def advance(self, duration):
        """Let the timers of this much time fire in order, without living through it."""
        server = self.server
        end = server.now_ms() + duration_ms(duration)
        await self.settle()
        while (due := server.next_schedule()) is not None and due <= end:
            server.skip(max(due - server.now_ms(), 0))
            await self.settle()
        server.skip(max(end - server.now_ms(), 0))
        await self.settle()

    async def dead_letters(self):
        return await self.app.dead_letters.list()


def on_stage(play, now=NOON):
    async def main():
        server = MemoryServer(now_ms=int(now.timestamp() * 1000), seed=1)
        async with (
            mesh.App(MemoryTransport(server), "stage", shards=4) as app,
            AsyncExitStack() as stack,
        ):
            # `advance` jumps to the timers that the server has.
            app.backend.defer_seconds = 0
            await play(Stage(app, stack, server))

    run_virtually(main())


def virtually(test):
    """Run a test in memory, with waits that cost nothing. Its first argument is a `Stage`."""

    def run(**arguments):
        on_stage(lambda stage: test(stage, **arguments))

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run
