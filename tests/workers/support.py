import asyncio
import functools
import inspect
from contextlib import asynccontextmanager

import mesh
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.simulation.loop import run_virtually
from tests.support.flows import chain, flow, worker


def workers_of(handler, topic="work", **options):
    workers = mesh.Workers(**options)
    workers.on(topic)(handler)
    return workers


async def deploy_step(app, **keys):
    """The graph `go`, whose one step is `work`."""
    await app.deploy(flow(app, chain("go", worker("work", **keys))))


@asynccontextmanager
async def serving(app, workers, shortcut=True, **options):
    if shortcut:
        async with app.serve(workers, **options) as service:
            yield service
    else:
        async with app.serve(), app.serve(workers, router=False, **options) as service:
            yield service


async def publish_many(app, count, topic="go"):
    return await asyncio.gather(*(app.publish(topic, {"n": n}) for n in range(count)))


async def results(jobs):
    return await asyncio.gather(*(job.result(timeout=None) for job in jobs))


class Gate:
    """A handler that holds its tasks until `open` is set."""

    def __init__(self):
        self.open = asyncio.Event()
        self.tasks = []
        self.running = self.most = self.cancelled = 0

    async def __call__(self, data, task):
        self.tasks.append(task)
        self.running += 1
        self.most = max(self.most, self.running)
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        finally:
            self.running -= 1
        return data


def virtually(test):
    """Run an async test in memory, where waits cost nothing. Its first argument is the app."""

    async def run(**fixtures):
        async with asyncio.timeout(7200), mesh.App(MemoryTransport(MemoryServer()), "shop") as app:
            await test(app, **fixtures)

    @functools.wraps(test)
    def wrapper(**fixtures):
        run_virtually(run(**fixtures))

    signature = inspect.signature(test)
    wrapper.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    del wrapper.__wrapped__
    return wrapper
