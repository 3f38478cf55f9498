"""Measures one engine once, in a process of its own. The peers' environment imports this too."""

import asyncio
import json
import statistics
import sys
import time

import uvloop

from benchmarks import work
from benchmarks.sustained import sustain

LONE_JOBS = 500
WARM_UP_SECONDS = 1
WARM_UP_STEPS = 10
TIMEOUT_SECONDS = 600


class Driver:
    """Runs jobs on one engine. A subclass has those of these that its cases ask for:

    - `three(n)` runs three steps, and gives n + 3.
    - `short_lived(n)` does the same in a job that is removed as soon as the engine allows.
    - `services(n)` does the same with steps that each wait for `work.SERVICE_SECONDS`.
    - `queued(n)` does the same as `three(n)` through mesh's task stream.
    - `signal(n)` starts a job under a new id, sends it 1, and waits for its result. The job runs
      a step, waits for that signal with a timeout, adds it and runs another step: n + 3 again.
    - `parallel(n)` gives the sum of the steps on 0 to n - 1.
    - `loop(n)` and `async_loop(n)` count to n.
    """

    in_flight = (work.IN_FLIGHT,)
    """The numbers of jobs in flight to try. The best rate counts."""

    def __init__(self, storage):
        self.storage = storage

    async def keep_busy(self, job, seconds, in_flight):
        return await work.keep_busy(getattr(self, job), seconds, in_flight)

    async def costs(self):
        """Running totals. What each grows by while a rate is measured is reported per job."""
        return self.storage.costs()

    async def levels(self):
        """Sizes that must not grow in a sustained load."""
        return {}


async def rate(driver, job, seconds, in_flight):
    before, began = await driver.costs(), time.perf_counter()
    jobs = await driver.keep_busy(job, seconds, in_flight)
    elapsed, after = time.perf_counter() - began, await driver.costs()
    costs = {f"{name}_per_job": (after[name] - before[name]) / jobs for name in after}
    return {"jobs_per_second": jobs / elapsed, "in_flight": in_flight, **costs}


async def best_rate(driver, job, seconds):
    await driver.keep_busy(job, min(seconds, WARM_UP_SECONDS), max(driver.in_flight))
    tries = [await rate(driver, job, seconds, each) for each in driver.in_flight]
    return max(tries, key=lambda figures: figures["jobs_per_second"])


async def latency(driver, seconds):
    await driver.keep_busy("three", min(seconds, WARM_UP_SECONDS) / 2, 2)
    times = []
    while len(times) < 2 or (len(times) < LONE_JOBS and sum(times) < seconds):
        times.append(await work.seconds(lambda: driver.three(0), 3))
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    return {"p50_ms": cuts[49] * 1000, "p99_ms": cuts[98] * 1000}


async def one_job(run, steps, wanted):
    await run(WARM_UP_STEPS)
    return {"seconds": await work.seconds(lambda: run(steps), wanted)}


async def measure(driver, kind, seconds):
    match kind:
        case "three" | "services" | "queued" | "signal":
            return await best_rate(driver, kind, seconds)
        case "backlog":
            await driver.keep_busy("services", min(seconds, WARM_UP_SECONDS), work.IN_FLIGHT)
            return await rate(driver, "services", 2 * seconds, work.BACKLOG)
        case "sustained":
            await driver.keep_busy("three", min(seconds, WARM_UP_SECONDS), work.IN_FLIGHT)
            return await sustain(driver, seconds)
        case "alone":
            return await latency(driver, seconds)
        case "parallel":
            steps = work.PARALLEL_STEPS
            return await one_job(driver.parallel, steps, steps * (steps + 1) // 2)
        case "loop" | "async_loop":
            return await one_job(getattr(driver, kind), work.LOOP_STEPS, work.LOOP_STEPS)


def main(start):
    """Takes a plan as JSON in the first argument, and prints the figures of each kind of work.

    `start(disk, **options)` is an async context manager that gives a `Driver`.
    """
    plan = json.loads(sys.argv[1])

    async def run():
        limit = TIMEOUT_SECONDS + plan["seconds"]
        async with asyncio.timeout(limit), start(plan["disk"], **plan["options"]) as driver:
            return {kind: await measure(driver, kind, plan["seconds"]) for kind in plan["work"]}

    print(json.dumps(uvloop.run(run())))
