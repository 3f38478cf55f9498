"""The flow that faults are thrown at, its workers, and what each of its jobs must come to."""

import asyncio
import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import mesh
from tests.support.flows import chain, flow, worker

APP = "faults"
ORDER = """
subscribes: order
activities:
  start: {type: trigger}
  reserve:
    type: worker
    topic: double
    input: {maps: {n: '{{ input.n }}'}}
    undo: {topic: cancel, input: {maps: {n: '{{ input.n }}'}}}
  quote: {type: await, topic: quote, input: {maps: {n: '{{ input.n }}'}}}
  pack:
    type: worker
    topic: add
    input: {maps: {a: '{{ reserve.output.data.n }}', b: '{{ quote.output.data.square.n }}'}}
    job: {maps: {total: '{{ output.n }}'}}
    undo: {topic: cancel, input: {maps: {n: '{{ output.n }}'}}}
  approval:
    type: hook
    signal: {topic: approve, match: {n: '{{ input.n }}'}}
    job: {maps: {by: '{{ output.by }}'}}
  pay: {type: worker, topic: pay, input: {maps: {n: '{{ input.n }}'}}}
transitions:
  start: [{to: reserve}, {to: quote}]
  reserve: [{to: pack}]
  quote: [{to: pack}]
  pack: [{to: approval}]
  approval: [{to: pay}]
"""
HOLDS = ("hold.async", "hold.blocking")
FLOW = flow(
    APP, ORDER, chain("quote", worker("square")), *(chain(each, worker(each)) for each in HOLDS)
)

workers = mesh.Workers()


@workers.on("double")
async def double(data):
    await asyncio.sleep(0.02)
    return {"n": 2 * data["n"]}


@workers.on("square")
def square(data):
    return {"n": data["n"] ** 2}


@workers.on("add")
async def add(data):
    return {"n": data["a"] + data["b"]}


@workers.on("pay")
async def pay(data):
    if is_declined(data["n"]):
        raise mesh.TaskError(402, "declined")


@workers.on("cancel")
async def cancel(data):
    return data


def _note_run(data):
    """Each run of a holding handler leaves a line. Gives the seconds that this one is to take."""
    with Path(data["runs"]).open("a+") as runs:
        is_first = not runs.tell()
        print(os.getpid(), file=runs)
    return data["seconds"] if is_first else 0


@workers.on("hold.async")
async def hold_async(data):
    await asyncio.sleep(_note_run(data))


@workers.on("hold.blocking")
def hold_blocking(data):
    time.sleep(_note_run(data))


def is_declined(number):
    return number % 5 == 0


async def until_acknowledged(call):
    """What a careful caller does: after a timeout, ask again with the same id."""
    while True:
        with suppress(mesh.Timeout):
            return await call()


async def start_order(app, number):
    with suppress(mesh.DuplicateJob):
        await until_acknowledged(lambda: app.publish("order", {"n": number}, id=f"order-{number}"))


async def approve_order(app, number):
    payload = {"n": number, "by": f"clerk-{number}"}
    await until_acknowledged(lambda: app.signal("approve", payload, id=f"approval-{number}"))


async def check_order(app, number):
    """Wait for the job to end. Gives what is wrong with it, or None."""
    job = app.job(f"order-{number}")
    with suppress(mesh.JobFailed):
        await job.result()
    state, history = await until_acknowledged(job.state), await until_acknowledged(job.history)
    steps = ["start", "reserve", "quote", "pack", "approval"]
    steps += ["pack:undo", "reserve:undo"] if is_declined(number) else ["pay"]
    expected = {
        "ending": ("failed", 402) if is_declined(number) else ("completed", None),
        "data": {"total": 2 * number + number**2, "by": f"clerk-{number}"},
        "succeeded": Counter(steps),
        "joins": 1,
        "endings": 1,
    }
    found = {
        "ending": (state.status, state.error and state.error.code),
        "data": state.data,
        "succeeded": Counter(each.activity for each in history if each.type == "succeeded"),
        "joins": sum((each.activity, each.type) == ("pack", "started") for each in history),
        "endings": sum(each.type in ("job_completed", "job_failed") for each in history),
    }
    wrong = {name: found[name] for name in expected if found[name] != expected[name]}
    return f"{job.id}: {wrong}; its error is {state.error}" if wrong else None
