"""A full store, the time until work resumes, and handlers that run for long."""

import asyncio
import time
from contextlib import ExitStack

import mesh
from tests.faults.chaos import each_of, verify
from tests.faults.node import Node
from tests.faults.workload import APP, FLOW, HOLDS, approve_order, start_order, workers
from tests.support.flows import until
from tests.support.servers import Server

RESUME_SECONDS = 15
RESUME_ALONE_SECONDS = 2


async def full_store(directory, *, kilobytes):
    """Fill the store, then give it room. Gives the number of jobs that were acknowledged."""
    limit = "jetstream {{ max_file_store: {}KB }}".format
    with Server(directory, config=limit(kilobytes)) as server:
        async with mesh.connect(APP, server.url) as app:
            await app.deploy(FLOW)
            async with app.serve(workers):
                acknowledged, refusal = 0, None
                while refusal is None:
                    assert acknowledged < kilobytes * 10, "the store never filled"
                    try:
                        await app.publish("order", {"n": acknowledged}, id=f"order-{acknowledged}")
                        acknowledged += 1
                    except mesh.Timeout as error:
                        refusal = str(error)
                assert "the store is full" in refusal, refusal
                retries = (await app.status()).processes[0].write_retries
                assert retries.pending and retries.failed, retries
                assert any("the store is full" in each.cause for each in retries.latest), retries

                server.stop()
                server.config = limit(kilobytes * 1000)
                server.start()
                # The refused one can be asked for again; the others must be there already.
                await start_order(app, acknowledged)
                await each_of(range(acknowledged + 1), lambda number: approve_order(app, number))
                await verify(app, [f"order-{number}" for number in range(acknowledged + 1)])
    return acknowledged


def _pids(runs):
    return [int(line) for line in runs.read_text().split()] if runs.exists() else []


async def _until_serving(app, count):
    async def serving():
        return len((await app.status()).processes) == count

    await until(serving, 60)


async def resumption(directory, *, role, alone=False):
    """Kill one of two processes while it holds work. Gives the seconds until that work is done.

    With `both`, the victim's router holds the task, which took the shortcut. With `alone`, its
    watchdog lives on; otherwise that dies too, as it would with its machine.
    """
    with ExitStack() as stack:
        server = stack.enter_context(Server(directory))
        roles = [role, role, *(["router"] if role == "worker" else [])]
        nodes = [
            stack.enter_context(Node(each, server.url, directory / "nodes.log")) for each in roles
        ]
        async with mesh.connect(APP, server.url) as app:
            await app.deploy(FLOW)
            await _until_serving(app, len(nodes))
            runs = directory / "runs"
            job = await app.publish("hold.async", {"runs": str(runs), "seconds": 600})
            (holder,) = await until(lambda: _pids(runs))
            # It has only just been given the work, so the server waits longest for it.
            victim = next(node for node in nodes if node.pid == holder)
            (victim.kill_alone if alone else victim.kill)()
            died = time.monotonic()
            await job.result(timeout=60)
            seconds = time.monotonic() - died
    limit = RESUME_ALONE_SECONDS if alone else RESUME_SECONDS
    assert seconds < limit, f"work resumed after {seconds:.1f} s"
    return round(seconds, 1)


async def long_handlers(directory, *, seconds):
    """Healthy handlers run once, queued or through the shortcut, while rivals stand idle."""

    async def run(folder, roles):
        with ExitStack() as stack:
            server = stack.enter_context(Server(folder))
            for role in roles:
                stack.enter_context(Node(role, server.url, folder / "nodes.log"))
            async with mesh.connect(APP, server.url) as app:
                await app.deploy(FLOW)
                await _until_serving(app, len(roles))
                jobs = [
                    await app.publish(topic, {"runs": str(folder / topic), "seconds": seconds})
                    for topic in HOLDS
                ]
                for job in jobs:
                    # A handler may begin its wait only once a neighbour has let go of the GIL.
                    await job.result(timeout=2 * seconds + 60)
                return {f"{folder.name} {topic}": len(_pids(folder / topic)) for topic in HOLDS}

    queued, shortcut = await asyncio.gather(
        run(directory / "queued", ["router", "worker", "worker"]),
        run(directory / "shortcut", ["both", "both"]),
    )
    runs = queued | shortcut
    assert set(runs.values()) == {1}, f"runs of each handler: {runs}"
    return runs
