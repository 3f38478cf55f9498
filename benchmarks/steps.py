import asyncio
import os

import mesh
from benchmarks.pauses import Pauses
from benchmarks.work import SERVICE_SECONDS, step

workers = mesh.Workers()
pauses = Pauses()


@workers.on("step")
async def count(data):
    return step(data["n"])


@workers.on("service")
async def call_service(data):
    await asyncio.sleep(SERVICE_SECONDS)
    return step(data["n"])


@workers.on("say")
async def say(data):
    return {"text": os.urandom(data["bytes"] // 2).hex()}


@workers.on("echo")
async def echo(data):
    return data


@workers.on("pauses")
async def longest_pause(data):
    return {"ms": await pauses.longest_ms()}
