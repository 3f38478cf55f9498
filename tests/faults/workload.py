"""The flow that faults are thrown at, its workers, and what each of its jobs must come to."""

import asyncio
import ctypes
import os
import random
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
DOSSIER = """
subscribes: dossier
activities:
  start: {type: trigger, job: {maps: {pages: ['{{ input.text }}']}}}
  top: {type: hook}
  write:
    type: worker
    topic: write
    input: {maps: {n: '{{ input.n }}', pages: '{{ job.data.pages }}'}}
    job: {maps: {pages: '{{ output.pages }}'}}
  again: {type: cycle, ancestor: top}
  file:
    type: await
    topic: filing
    input: {maps: {pages: '{{ job.data.pages }}'}}
    job: {maps: {filed: '{{ output.copy.pages }}'}}
transitions:
  start: [{to: top}]
  top: [{to: write}]
  write:
    - {to: again, when: '{{ output.pages | length < input.pages }}'}
    - {to: file, when: '{{ output.pages | length >= input.pages }}'}
"""
HOLDS = ("hold.async", "hold.blocking", "hold.computing", "hold.gil")
FLOW = flow(
    APP,
    ORDER,
    DOSSIER,
    chain("quote", worker("square")),
    chain("filing", worker("copy")),
    chain("audit", worker("compute")),
    *(chain(each, worker(each)) for each in HOLDS),
)
PAGES = 4
COMPUTE_SECONDS = 0.6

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


@workers.on("write")
def write(data):
    return {"pages": [*data["pages"], page(data["n"], len(data["pages"]))]}


@workers.on("copy")
async def copy(data):
    return data


@workers.on("compute")
def compute(data):
    _compute_for(COMPUTE_SECONDS, time.thread_time)
    return {"n": data["n"] ** 3}


def _compute_for(seconds, clock):
    end = clock() + seconds
    while clock() < end:
        sum(each * each for each in range(1000))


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


@workers.on("hold.computing")
def hold_computing(data):
    _compute_for(_note_run(data), time.monotonic)


@workers.on("hold.gil")
def hold_gil(data):
    # A call through `PyDLL` keeps the GIL, so no other thread of the process runs.
    ctypes.PyDLL(None).sleep(round(_note_run(data)))


def page(number, index):
    """A dossier begins with a megabyte, and each round adds a tenth. No two pages are alike."""
    return random.Random(f"{number}-{index}").randbytes(50_000 if index else 500_000).hex()


def is_declined(number):
    return number % 5 == 0


async def until_acknowledged(call):
    """What a careful caller does: after a timeout, ask again with the same id."""
    while True:
        with suppress(mesh.Timeout):
            return await call()


async def _start(app, topic, number, **data):
    with suppress(mesh.DuplicateJob):
        await until_acknowledged(
            lambda: app.publish(topic, {"n": number, **data}, id=f"{topic}-{number}")
        )


async def start_order(app, number):
    await _start(app, "order", number)


async def start_dossier(app, number):
    await _start(app, "dossier", number, text=page(number, 0), pages=PAGES)


async def start_audit(app, number):
    await _start(app, "audit", number)


async def approve_order(app, number):
    payload = {"n": number, "by": f"clerk-{number}"}
    await until_acknowledged(lambda: app.signal("approve", payload, id=f"approval-{number}"))


def _expected(topic, number):
    ending, joins = ("completed", None), 0
    if topic == "order":
        data, joins = {"total": 2 * number + number**2, "by": f"clerk-{number}"}, 1
        steps = ["start", "reserve", "quote", "pack", "approval"]
        steps += ["pack:undo", "reserve:undo"] if is_declined(number) else ["pay"]
        ending = ("failed", 402) if is_declined(number) else ending
    elif topic == "dossier":
        pages = [page(number, index) for index in range(PAGES)]
        data = {"pages": pages, "filed": pages}
        steps = ["start", *["top", "write"] * (PAGES - 1), *["again"] * (PAGES - 2), "file"]
    else:
        data, steps = {"compute": {"n": number**3}}, ["start", "a0"]
    return {
        "ending": ending,
        "data": data,
        "succeeded": Counter(steps),
        "joins": joins,
        "endings": 1,
    }


async def check_job(app, job_id):
    """Wait for the job to end. Gives what is wrong with it, or None."""
    job, (topic, number) = app.job(job_id), job_id.split("-")
    with suppress(mesh.JobFailed):
        await job.result()
    state, history = await until_acknowledged(job.state), await until_acknowledged(job.history)
    expected = _expected(topic, int(number))
    found = {
        "ending": (state.status, state.error and state.error.code),
        "data": state.data,
        "succeeded": Counter(each.activity for each in history if each.type == "succeeded"),
        "joins": sum((each.activity, each.type) == ("pack", "started") for each in history),
        "endings": sum(each.type in ("job_completed", "job_failed") for each in history),
    }
    wrong = {name: found[name] for name in expected if found[name] != expected[name]}
    return f"{job.id}: {wrong!s:.1000}; its error is {state.error}" if wrong else None
