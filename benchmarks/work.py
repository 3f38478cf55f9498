"""The work that every engine does, and how it is timed. Only the standard library is used."""

import asyncio
import socket
import statistics
import subprocess
import time
from contextlib import contextmanager

IN_FLIGHT = 200
PARALLEL_STEPS = 1000
LOOP_STEPS = 2000
REPEATS = 3
RATE_SECONDS = 5
LONE_JOBS = 500


def step(number):
    """A step does nothing but count, and returns about 100 bytes."""
    return {"n": number + 1, "note": "x" * 80}


def check(found, wanted):
    if found != wanted:
        raise AssertionError(f"wrong result: {found!r}, not {wanted!r}")


async def rate(job, seconds=RATE_SECONDS, in_flight=IN_FLIGHT):
    """Three-step jobs a second. `job(n)` must give n + 3."""
    began, done = time.perf_counter(), 0

    async def keep_one_in_flight():
        nonlocal done
        while time.perf_counter() < began + seconds:
            number = done
            check(await job(number), number + 3)
            done += 1

    await asyncio.gather(*(keep_one_in_flight() for _ in range(in_flight)))
    return done / (time.perf_counter() - began)


async def seconds(work, wanted):
    began = time.perf_counter()
    check(await work(), wanted)
    return time.perf_counter() - began


async def median(measure):
    return statistics.median([await measure() for _ in range(REPEATS)])


async def best_rate(job, in_flight=(IN_FLIGHT,)):
    await rate(job, 1)
    return max([await median(lambda: rate(job, in_flight=each)) for each in in_flight])  # noqa: B023


def percentiles(durations):
    cuts = statistics.quantiles(durations, n=100)
    return {"p50_ms": cuts[49] * 1000, "p99_ms": cuts[98] * 1000}


async def latency(job):
    return percentiles([await seconds(lambda: job(0), 3) for _ in range(LONE_JOBS)])


async def measure_all(job, parallel, loop, in_flight=(IN_FLIGHT,)):
    """`parallel(n)` gives the sum of the steps on 0 to n - 1, and `loop(n)` counts to n."""
    total = PARALLEL_STEPS * (PARALLEL_STEPS + 1) // 2
    return {
        "jobs_per_second": await best_rate(job, in_flight),
        **await latency(job),
        "parallel_seconds": await median(lambda: seconds(lambda: parallel(PARALLEL_STEPS), total)),
        "loop_seconds": await median(lambda: seconds(lambda: loop(LOOP_STEPS), LOOP_STEPS)),
    }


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
