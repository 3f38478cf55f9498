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

import orjson
import uvloop

import mesh
from benchmarks import work
from benchmarks.engine import APART, FLOW, TOGETHER, engine, nats_server, serving
from benchmarks.pauses import Pauses
from mesh.limits import MAX_VALUE_BYTES
from tests.faults.link import slow_link

STEADY_JOBS_PER_SECOND = 300
TIMERS = 2000
ROUND_BYTES = 2000
MEASURED_SIGNALS = 500
ROUND_TRIP_MS = 20
SIGNAL_TIMEOUT_SECONDS = 12
SIGNAL_LEAD_SECONDS = 8
UNRELATED_JOBS = 5


def process_figure(process, file, name):
    return int(Path(f"/proc/{process.pid}/{file}").read_text().partition(f"{name}:")[2].split()[0])


def memory_mb(process):
    return round(process_figure(process, "status", "VmRSS") / 1024)


def peak_mb(process):
    return round(process_figure(process, "status", "VmHWM") / 1024)


async def stored_bytes(app):
    transport = app.backend.transport
    return sum(
        [(await transport.stream_info(name)).bytes for name in await transport.stream_names()]
    )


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


async def repeat(count, operation, in_flight=work.IN_FLIGHT):
    numbers = iter(range(count))

    async def keep_going():
        for number in numbers:
            await operation(number)

    await asyncio.gather(*(keep_going() for _ in range(in_flight)))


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


async def conversation(scale):
    """Each round is given all that was said, and adds to it."""
    for rounds in (int(200 * scale), int(2000 * scale)):
        with nats_server() as server:
            async with engine(server.url) as running:
                app, began = running.app, time.perf_counter()
                before = await stored_bytes(app)
                said = (await app.request("conversation", {"n": rounds, "bytes": ROUND_BYTES}))[
                    "said"
                ]
                seconds = time.perf_counter() - began
                work.check([len(each) for each in said], [ROUND_BYTES] * rounds)
                report(
                    "conversation",
                    rounds=rounds,
                    stored_per_byte=(await stored_bytes(app) - before) / (rounds * ROUND_BYTES),
                    router_peak_mb=peak_mb(running.processes[0]),
                    ms_per_round=seconds / rounds * 1000,
                )


def text_of(size):
    return os.urandom(size // 2).hex()


def records_of(size):
    """Many small values, which take far longer to encode and check than one text."""
    return [{"id": 10**7 + number, "note": text_of(76)} for number in range(size // 102)]


async def passed_value(scale):
    """At full scale, the larger value is just under the largest that mesh allows."""
    largest, pauses = MAX_VALUE_BYTES * 0.99 * scale, Pauses()
    for make, workers in ((text_of, "together"), (text_of, "apart"), (records_of, "together")):
        for size in (int(largest / 10), int(largest)):
            data = {"value": make(size)}
            size = len(orjson.dumps(data))
            with nats_server() as server:
                async with engine(server.url, APART if workers == "apart" else TOGETHER) as running:
                    app = running.app
                    # The first job compiles the flow.
                    await app.request("pass", {"value": ""})
                    before = await stored_bytes(app)
                    await app.call("pauses")
                    await pauses.longest_ms()
                    began = time.perf_counter()
                    result = await app.request("pass", data)
                    seconds, own_pause = time.perf_counter() - began, await pauses.longest_ms()
                    work.check(result == data, True)
                    report(
                        "passed_value",
                        kind=make.__name__.removesuffix("_of"),
                        workers=workers,
                        mb=size / 2**20,
                        stored_per_byte=(await stored_bytes(app) - before) / size,
                        serving_pause_ms=round((await app.call("pauses"))["ms"]),
                        client_pause_ms=round(own_pause),
                        router_peak_mb=peak_mb(running.processes[0]),
                        seconds=seconds,
                    )


async def signal_ids(scale):
    """One job takes all the signals of a key, whose ids are remembered."""
    for earlier in (int(1000 * scale), int(10_000 * scale)):
        with nats_server() as server:
            async with engine(server.url) as running:
                app, (router,) = running.app, running.processes

                async def send(numbers, app=app):
                    job = await app.publish("listen", {"key": "one", "n": numbers[-1]})
                    for number in numbers:
                        await app.signal("note", {"key": "one", "n": number}, id=f"note-{number}")
                    work.check(await job.result(), {"n": numbers[-1]})

                await send(range(earlier))
                await until_drained(app)
                began, written = time.perf_counter(), process_figure(router, "io", "wchar")
                await send(range(earlier, earlier + MEASURED_SIGNALS))
                seconds = time.perf_counter() - began
                written = process_figure(router, "io", "wchar") - written
                report(
                    "signal_ids",
                    earlier=earlier,
                    router_kb_written_per_signal=written / 1024 / MEASURED_SIGNALS,
                    ms_per_signal=seconds / MEASURED_SIGNALS * 1000,
                )


async def timely_signals(scale):
    """Each job's signal is stored before its timeout, and the router is behind a slow link."""
    for count in (int(500 * scale), int(5000 * scale)):
        with nats_server() as server, slow_link(server, ROUND_TRIP_MS) as url:
            async with engine(server.url, serving_url=url) as running:
                outcomes = await signal_outcomes(running.app, count)
                peak = peak_mb(running.processes[0])
                report("timely_signals", signals=count, **outcomes, router_peak_mb=peak)


async def signal_outcomes(app, count):
    """`late` counts the signals that this client could not store in time. They may lose."""
    timely, outcomes = set(), {"won": 0, "lost": 0, "late": 0}

    async def publish(number):
        deadline = time.monotonic() + SIGNAL_TIMEOUT_SECONDS
        await app.publish(
            "deadline", {"n": number, "seconds": SIGNAL_TIMEOUT_SECONDS}, f"j{number}"
        )
        signalling.create_task(signal(number, deadline))

    async def signal(number, deadline):
        await asyncio.sleep(deadline - SIGNAL_LEAD_SECONDS - time.monotonic())
        await app.signal("paid", {"n": number})
        if time.monotonic() < deadline:
            timely.add(number)

    async def wait(number):
        try:
            await app.job(f"j{number}").result()
            outcome = "won"
        except mesh.JobFailed:
            outcome = "lost"
        outcomes[outcome if number in timely else "late"] += 1

    async with asyncio.TaskGroup() as signalling:
        await repeat(count, publish)
    await repeat(count, wait)
    return outcomes


async def large_backlog(scale):
    """Starts of 1 MB."""
    for count in (int(100 * scale), int(1000 * scale)):
        with nats_server() as server:
            async with mesh.connect("bench", server.url) as app:
                await app.deploy(FLOW)

                async def publish(number, app=app):
                    await app.publish("three", {"n": number, "text": text_of(10**6)}, f"j{number}")

                await repeat(count, publish, in_flight=8)
                with serving(server.url) as (router,):
                    began = time.perf_counter()
                    await until_drained(app)
                    rate = count / (time.perf_counter() - began)
                    for number in range(count):
                        work.check(await app.job(f"j{number}").result(), {"n": number + 3})
                    peak = peak_mb(router)
                    report("large_backlog", starts=count, router_peak_mb=peak, jobs_per_second=rate)


async def hot_key(scale):
    """Unrelated jobs, one after another, while a router behind a slow link has these starts."""
    for count in (int(3000 * scale), int(30_000 * scale)):
        with nats_server() as server, slow_link(server, ROUND_TRIP_MS) as url:
            async with engine(server.url, serving_url=url) as running:
                app = running.app

                async def latencies_ms(job=running.job):
                    runs = [await work.seconds(lambda: job(0), 3) for _ in range(UNRELATED_JOBS)]
                    return [each * 1000 for each in runs]

                idle = await latencies_ms()
                await repeat(count, lambda _, app=app: app.publish("limited"))
                queued = await starts_queued(app, "limited")
                busy = await latencies_ms()
                report(
                    "hot_key",
                    starts=count,
                    still_queued=queued,
                    idle_ms=round(statistics.median(idle)),
                    unrelated_ms=round(statistics.median(busy)),
                    unrelated_worst_ms=round(max(busy)),
                    router_peak_mb=peak_mb(running.processes[0]),
                )


async def starts_queued(app, topic):
    spec = app.backend.layout.start_consumer(topic)
    consumer = await app.backend.transport.consumer(spec.stream, spec.name)
    return consumer.waiting + consumer.held


CASES = {
    case.__name__: case
    for case in (
        *(shapes, backlog, sleeping, finished, steady),
        *(conversation, passed_value, large_backlog, signal_ids, timely_signals, hot_key),
    )
}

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
