"""`make bench-growth`: each kind of load at one size and at ten times it. Needs Linux's /proc.

python -m benchmarks.growth [CASE…] [--scale 0.1]
"""

import argparse
import asyncio
import logging
import os
import statistics
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import uvloop

import mesh
from benchmarks import work
from benchmarks.engine import FLOW, TOGETHER, engine, nats_server, serving

STEADY_JOBS_PER_SECOND = 300
TIMERS = 2000


def memory_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(status.partition("VmRSS:")[2].split()[0]) / 1024)


def disk_mb(server):
    sizes = []
    for path in (server.directory / "store").rglob("*"):
        try:
            sizes.append(path.stat().st_size)
        except FileNotFoundError:
            continue
    return round(sum(sizes) / 2**20)


def report(case, **figures):
    shown = (
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in figures.items()
    )
    print(f"{case}: {', '.join(shown)}", flush=True)


async def repeat(count, operation):
    numbers = iter(range(count))

    async def keep_going():
        for number in numbers:
            await operation(number)

    await asyncio.gather(*(keep_going() for _ in range(work.IN_FLIGHT)))


async def until_drained(app):
    transport, layout = app.backend.transport, app.backend.layout
    while True:
        queues = [
            *await transport.consumers(layout.queue),
            *await transport.consumers(layout.tasks),
        ]
        if not any(queue.waiting or queue.held for queue in queues):
            return
        await asyncio.sleep(0.2)


async def shapes(scale):
    for topic, routers in (("parallel", 1), ("parallel", 3), ("loop", 1)):
        with nats_server() as server:
            async with engine(server.url, TOGETHER * routers) as running:
                await running.run(topic, 1000)
                for steps in (int(10_000 * scale), int(100_000 * scale)):
                    wanted = steps if topic == "loop" else steps * (steps + 1) // 2
                    before = disk_mb(server)
                    seconds = await work.seconds(lambda: running.run(topic, steps), wanted)  # noqa: B023
                    report(
                        topic,
                        routers=routers,
                        steps=steps,
                        ms_per_step=seconds / steps * 1000,
                        disk_mb=disk_mb(server) - before,
                    )


async def timer_lateness(app):
    """The 99th percentile, in ms, over timers that fall due across four seconds."""
    first = datetime.now(UTC) + timedelta(seconds=3)

    async def late(number):
        await asyncio.sleep(number / TIMERS * 2)
        until = first + timedelta(seconds=4 * number / TIMERS)
        return (await app.request("sleep", {"until": until.isoformat()}))["n"]

    return statistics.quantiles(await asyncio.gather(*map(late, range(TIMERS))), n=100)[98]


async def sleeping(scale):
    until = (datetime.now(UTC) + timedelta(days=30)).isoformat()
    with nats_server() as server:
        async with engine(server.url) as running:
            app, asleep = running.app, 0
            for count in (int(100_000 * scale), int(1_000_000 * scale)):
                await repeat(count - asleep, lambda _: app.publish("sleep", {"until": until}))
                await until_drained(app)
                asleep = count
                report(
                    "sleeping",
                    jobs=count,
                    router_mb=memory_mb(running.processes[0]),
                    server_mb=memory_mb(server),
                    timers_late_p99_ms=await timer_lateness(app),
                    jobs_per_second=await work.best_rate(running.job),
                )


async def finished(scale):
    with nats_server() as server:
        async with engine(server.url) as running:
            done = 0

            async def job(number):
                nonlocal done
                done += 1
                return await running.job(number)

            for count in (int(100_000 * scale), int(1_000_000 * scale)):
                await repeat(count - done, job)
                kept = {"server_mb": memory_mb(server), "disk_mb": disk_mb(server)}
                per_job = {f"{name[:-3]}_kb_per_job": mb * 1024 / done for name, mb in kept.items()}
                rate = await work.best_rate(job)
                restarts = {}
                for name, end in (
                    ("restart_seconds", server.stop),
                    ("crash_restart_seconds", server.kill),
                ):
                    end()
                    began = time.perf_counter()
                    await asyncio.to_thread(server.start)
                    restarts[name] = time.perf_counter() - began
                    await work.rate(job, 1)
                report("finished", jobs=count, jobs_per_second=rate, **kept, **per_job, **restarts)


async def backlog(scale):
    for count in (int(10_000 * scale), int(100_000 * scale)):
        with nats_server() as server:
            async with mesh.connect("bench", server.url) as app:
                await app.deploy(FLOW)
                await repeat(count, lambda number: app.publish("three", {"n": number}))
                last = await app.publish("three", {"n": 0})
                with serving(server.url) as (router,):
                    began, peak = time.perf_counter(), 0
                    draining = asyncio.create_task(until_drained(app))
                    while not draining.done():
                        peak = max(peak, memory_mb(router))
                        await asyncio.sleep(0.1)
                    work.check(await last.result(), {"n": 3})
                    rate = count / (time.perf_counter() - began)
                    report("backlog", starts=count, router_peak_mb=peak, jobs_per_second=rate)


async def steady(scale):
    with nats_server() as server:
        async with engine(server.url) as running:

            async def job(number):
                data = await running.app.request("three", {"n": number, "expire": "5s"})
                work.check(data, {"n": number + 3})

            began = time.monotonic()
            for second in range(1, int(900 * scale) + 1):
                await repeat(STEADY_JOBS_PER_SECOND, job)
                await asyncio.sleep(began + second - time.monotonic())
                if second % 60 == 0:
                    memory = {
                        "router_mb": memory_mb(running.processes[0]),
                        "server_mb": memory_mb(server),
                    }
                    report(
                        "steady",
                        minute=second // 60,
                        seconds=time.monotonic() - began,
                        **memory,
                        disk_mb=disk_mb(server),
                    )


CASES = {case.__name__: case for case in (shapes, backlog, sleeping, finished, steady)}

if __name__ == "__main__":
    # The server is restarted on purpose.
    os.environ["MESH_LOG_LEVEL"] = "error"
    logging.getLogger("mesh").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        uvloop.run(CASES[name](arguments.scale))
