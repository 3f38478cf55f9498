"""Restate: its server, a Python service and this client, as three processes."""

import asyncio
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import aiohttp
import restate
import uvloop

from benchmarks import measure
from benchmarks.disk import running_on
from benchmarks.work import (
    SERVICE_SECONDS,
    SIGNAL_TIMEOUT_SECONDS,
    free_port,
    running,
    step,
    wait_for_port,
)

BINARY = "node_modules/@restatedev/restate-server-*/bin/restate-server"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

service = restate.Service("bench")
workflow = restate.Workflow("signal")


async def count(number: int) -> dict:
    return step(number)


async def call_service(number: int) -> dict:
    await asyncio.sleep(SERVICE_SECONDS)
    return step(number)


async def count_up(context, number, steps, action=count):
    for _ in range(steps):
        number = (await context.run_typed("step", action, number=number))["n"]
    return number


@service.handler()
async def three(context: restate.Context, number: int) -> int:
    return await count_up(context, number, 3)


@service.handler(journal_retention=timedelta(0))
async def short_lived(context: restate.Context, number: int) -> int:
    return await count_up(context, number, 3)


@service.handler()
async def services(context: restate.Context, number: int) -> int:
    return await count_up(context, number, 3, call_service)


@service.handler()
async def loop(context: restate.Context, steps: int) -> int:
    return await count_up(context, 0, steps)


@service.handler()
async def parallel(context: restate.Context, steps: int) -> int:
    results = [context.run_typed("step", count, number=number) for number in range(steps)]
    await restate.gather(*results)
    return sum([(await result)["n"] for result in results])


@workflow.main()
async def run(context: restate.WorkflowContext, number: int) -> int:
    number = await count_up(context, number, 1)
    match await restate.select(
        signal=context.promise("add", type_hint=int).value(),
        timeout=context.sleep(timedelta(seconds=SIGNAL_TIMEOUT_SECONDS)),
    ):
        case ["signal", added]:
            return await count_up(context, number + added, 1)
    raise restate.TerminalError("no signal came", status_code=408)


@workflow.handler()
async def add(context: restate.WorkflowSharedContext, number: int) -> None:
    await context.promise("add", type_hint=int).resolve(number)


class Restate(measure.Driver):
    in_flight = (50, 200)

    def __init__(self, storage, session, ingress):
        super().__init__(storage)
        self.session, self.url = session, f"http://127.0.0.1:{ingress}"

    async def call(self, path, body=None, method="POST"):
        async with self.session.request(method, f"{self.url}/{path}", json=body) as response:
            return await response.json()

    async def three(self, number):
        return await self.call("bench/three", number)

    async def short_lived(self, number):
        return await self.call("bench/short_lived", number)

    async def services(self, number):
        return await self.call("bench/services", number)

    async def signal(self, number):
        """A `send` returns once it is stored, as mesh's start and signal do."""
        job = f"signal/{uuid4().hex}"
        await self.call(f"{job}/run/send", number)
        await self.call(f"{job}/add/send", 1)
        return await self.call(f"restate/workflow/{job}/attach", method="GET")

    async def parallel(self, steps):
        return await self.call("bench/parallel", steps)

    async def loop(self, steps):
        return await self.call("bench/loop", steps)

    async def register(self, admin, service_port):
        """The server listens before it is ready."""
        url, body = f"http://127.0.0.1:{admin}", {"uri": f"http://127.0.0.1:{service_port}"}
        for last_try in [False] * 300 + [True]:
            try:
                async with self.session.post(f"{url}/deployments", json=body):
                    await self.three(0)
                return
            except aiohttp.ClientError:
                if last_try:
                    raise
                await asyncio.sleep(0.1)


@asynccontextmanager
async def start(disk):
    node, admin, ingress, service_port = (free_port() for _ in range(4))
    binary = next(Path(sys.prefix).glob(BINARY))
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "restate.toml")
        config.write_text(
            f'base-dir = "{folder}/data"\ndisable-telemetry = true\ndefault-num-partitions = 1\n'
            f'bind-address = "127.0.0.1:{node}"\nadvertised-address = "http://127.0.0.1:{node}"\n'
            f'[admin]\nbind-address = "127.0.0.1:{admin}"\n'
            f'[ingress]\nbind-address = "127.0.0.1:{ingress}"\n'
        )
        with (
            running_on(disk, binary, "--config-file", config, **QUIET) as storage,
            running(sys.executable, "-m", __spec__.name, "serve", service_port, **QUIET),
        ):
            for port in (admin, ingress, service_port):
                wait_for_port(port)
            connector = aiohttp.TCPConnector(limit=0)
            async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
                driver = Restate(storage, session, ingress)
                await driver.register(admin, service_port)
                yield driver


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        app = restate.app([service, workflow])
        uvloop.run(restate.serve(app, host="127.0.0.1", port=int(sys.argv[2])))
    else:
        measure.main(start)
