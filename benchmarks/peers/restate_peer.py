"""Restate: its server, a Python service and this client, as three processes."""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp
import restate
import uvloop

from benchmarks.work import free_port, measure_all, running, step, wait_for_port

service = restate.Service("bench")


async def count(number: int) -> dict:
    return step(number)


async def count_up(context, number, steps):
    for _ in range(steps):
        number = (await context.run_typed("step", count, number=number))["n"]
    return number


@service.handler()
async def three(context: restate.Context, number: int) -> int:
    return await count_up(context, number, 3)


@service.handler()
async def loop(context: restate.Context, steps: int) -> int:
    return await count_up(context, 0, steps)


@service.handler()
async def parallel(context: restate.Context, steps: int) -> int:
    results = [context.run_typed("step", count, number=number) for number in range(steps)]
    await restate.gather(*results)
    return sum([(await result)["n"] for result in results])


async def measure(admin, ingress, service_port):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def post(url, body):
            async with session.post(url, json=body) as response:
                response.raise_for_status()
                return await response.json()

        def handler(name):
            return lambda number: post(f"http://127.0.0.1:{ingress}/bench/{name}", number)

        for last_try in [False] * 60 + [True]:
            try:
                await post(
                    f"http://127.0.0.1:{admin}/deployments",
                    {"uri": f"http://127.0.0.1:{service_port}"},
                )
                await handler("three")(0)
                break
            except aiohttp.ClientError:
                if last_try:
                    raise
                await asyncio.sleep(0.5)
        return await measure_all(handler("three"), handler("parallel"), handler("loop"), (50, 200))


def main(binary):
    node, admin, ingress, service_port = (free_port() for _ in range(4))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "restate.toml")
        config.write_text(
            f'base-dir = "{folder}/data"\ndisable-telemetry = true\ndefault-num-partitions = 1\n'
            f'bind-address = "127.0.0.1:{node}"\nadvertised-address = "http://127.0.0.1:{node}"\n'
            f'[admin]\nbind-address = "127.0.0.1:{admin}"\n'
            f'[ingress]\nbind-address = "127.0.0.1:{ingress}"\n'
        )
        with (
            running(binary, "--config-file", config, **quiet),
            running(sys.executable, "-m", __spec__.name, "serve", service_port, **quiet),
        ):
            for port in (admin, ingress, service_port):
                wait_for_port(port)
            print(json.dumps(uvloop.run(measure(admin, ingress, service_port))))


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        uvloop.run(restate.serve(restate.app([service]), host="127.0.0.1", port=int(sys.argv[2])))
    else:
        main(sys.argv[1])
