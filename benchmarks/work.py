"""The work that every engine does, and how it is timed. Only the standard library is used."""

import asyncio
import socket
import statistics
import subprocess
import time
from contextlib import contextmanager

IN_FLIGHT = 200
BACKLOG = 2000
SERVICE_SECONDS = 0.02
"""How long a step waits, if it stands for a call to a service."""
PARALLEL_STEPS = 1000
LOOP_STEPS = 2000
REPEATS = 3
RATE_SECONDS = 5
SIGNAL_TIMEOUT_SECONDS = 3600


def step(number):
    """A step does nothing but count, and returns about 100 bytes."""
    return {"n": number + 1, "note": "x" * 80}


def check(found, wanted):
    if found != wanted:
        raise AssertionError(f"wrong result: {found!r}, not {wanted!r}")


async def keep_busy(job, seconds, in_flight=IN_FLIGHT):
    """Starts jobs for so many seconds, and at least one. Counts them once all have ended.

    `job(n)` must give n + 3.
    """
    deadline, started = time.perf_counter() + seconds, 0

    async def keep_one_in_flight():
        nonlocal started
        while not started or time.perf_counter() < deadline:
            number, started = started, started + 1
            check(await job(number), number + 3)

    await asyncio.gather(*(keep_one_in_flight() for _ in range(in_flight)))
    return started


async def rate(job, seconds=RATE_SECONDS):
    began = time.perf_counter()
    return await keep_busy(job, seconds) / (time.perf_counter() - began)


async def best_rate(job):
    await rate(job, 1)
    return statistics.median([await rate(job) for _ in range(REPEATS)])


async def seconds(work, wanted):
    began = time.perf_counter()
    check(await work(), wanted)
    return time.perf_counter() - began


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port):
    deadline = time.monotonic() + 60
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing listens on port {port}")
        time.sleep(0.05)


@contextmanager
def running(*command, **options):
    with subprocess.Popen([str(each) for each in command], **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
