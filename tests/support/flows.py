"""Short ways to write flows and wait for conditions."""

import asyncio
import inspect
from itertools import pairwise

from ruamel.yaml import YAML


def flow(app, *graphs, version="1"):
    """A flow for an app, or its name, from graphs written as YAML text or dicts."""
    parsed = [YAML(typ="safe").load(each) if isinstance(each, str) else each for each in graphs]
    return {"app": {"id": getattr(app, "name", app), "version": version, "graphs": parsed}}


def chain(topic, *steps, **graph):
    """A graph whose activities, given as dicts, run one after another as a0, a1, …"""
    names = ["start", *(f"a{index}" for index in range(len(steps)))]
    return {
        "subscribes": topic,
        "activities": dict(zip(names, [{"type": "trigger"}, *steps], strict=True)),
        "transitions": {one: [{"to": other}] for one, other in pairwise(names)},
        **graph,
    }


def worker(topic, **keys):
    """A worker activity that is given the start data and keeps its result under its topic."""
    maps = {"input": {"maps": "{{ input }}"}, "job": {"maps": {topic: "{{ output }}"}}}
    return {"type": "worker", "topic": topic, **maps, **keys}


async def until(condition, timeout=30):
    """Wait until a function, plain or async, gives something true, and return that."""
    async with asyncio.timeout(timeout):
        while True:
            result = condition()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            await asyncio.sleep(0.01)


async def until_waiting(job, text, timeout=30):
    """Wait until the job says that it waits for something with this text. Gives its state."""

    async def waiting():
        state = await job.state()
        return state if any(text in wait for wait in state.waiting) else None

    return await until(waiting, timeout)
