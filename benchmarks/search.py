"""Does a search of many jobs answer as fast as one of a tenth as many?

    python -m benchmarks.search [--jobs 100000]

The jobs are real. Times are medians of whole calls, which include asking the server what is new.
The index is a temporary SQLite file, unless MESH_INDEX_URL names a database.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from contextlib import suppress

import uvloop

import mesh
from benchmarks.engine import nats_server
from benchmarks.work import IN_FLIGHT, check
from tests.support.flows import chain, flow, until

REPEATS = 31
PAGE = 20
KEEP = {"type": "hook", "job": {"maps": {"n": "{{ input.n }}", "tenth": "{{ input.n % 10 }}"}}}
CONFIG = {"attributes": ["n", "tenth"]}
GRAPHS = (
    chain("order", KEEP, config=CONFIG),
    chain("review", KEEP, {"type": "hook", "sleep": "1d"}, config=CONFIG),
    chain("refund", KEEP, {"type": "worker", "topic": "refuse"}, config=CONFIG),
    chain("batch", {"type": "await", "topic": "order", "input": {"maps": {"n": -1}}}),
)
TOPICS = {1: "review", 2: "review", 3: "refund"}

workers = mesh.Workers()


@workers.on("refuse")
async def refuse(data):
    raise mesh.TaskError(402, "refused")


async def fill(app, numbers):
    """Of every 20 jobs, two stay asleep and one fails."""
    remaining = iter(numbers)

    async def keep_one_in_flight():
        for number in remaining:
            topic, id = TOPICS.get(number % 20, "order"), f"job-{number:07}"
            if topic == "review":
                await app.publish(topic, {"n": number}, id=id)
            else:
                with suppress(mesh.JobFailed):
                    await app.request(topic, {"n": number}, id=id)

    async def queue_is_empty():
        return not await app.backend.transport.first(layout.queue, layout.reservation("*"))

    layout = app.backend.layout
    async with app.serve(workers):
        await asyncio.gather(*(keep_one_in_flight() for _ in range(IN_FLIGHT)))
        await until(queue_is_empty)


async def measure(app, size):
    began = time.perf_counter()
    check(await app.jobs().count(), size + 2)
    print(f"{size:,} jobs: the index caught up in {time.perf_counter() - began:.1f} s", flush=True)
    (old,) = await app.jobs(attributes={"n": 100})
    cursor = (await app.jobs(until=old.created, limit=1)).next
    filters = {
        "no filter": {},
        "status": {"status": "failed"},
        "flow": {"flow": "review"},
        "version": {"version": "1"},
        "flow and status, no match": {"flow": "order", "status": "failed"},
        "since": {"since": old.created},
        "until": {"until": old.created},
        "activity": {"activity": "a1"},
        "attribute, one match": {"attributes": {"n": 100}},
        "attribute and status": {"attributes": {"tenth": 3}, "status": "failed"},
        "parent": {"parent": "batch"},
        "id prefix, old jobs": {"id_prefix": "job-00000"},
        "id prefix, all jobs": {"id_prefix": "job-"},
        "a late page": {"after": cursor},
    }
    calls = {name: lambda each=each: app.jobs(**each, limit=PAGE) for name, each in filters.items()}
    calls |= {"count by status": app.jobs(status="completed").count, "overview": app.jobs.overview}
    return {name: await median_ms(call) for name, call in calls.items()}


async def median_ms(call):
    durations = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        await call()
        durations.append(time.perf_counter() - began)
    return statistics.median(durations) * 1000


async def compare(url, size):
    async with mesh.connect("bench", url) as app:
        await app.deploy(flow(app, *GRAPHS))
        await app.publish("batch", id="batch")
        await fill(app, range(size // 10))
        few = await measure(app, size // 10)
        await app.deploy(flow(app, *GRAPHS, version="2"))
        await fill(app, range(size // 10, size))
        many = await measure(app, size)
    print(f"\n{'ms':28}{size // 10:>10,}{size:>10,}{'ratio':>8}")
    for name in few:
        print(f"{name:28}{few[name]:10.2f}{many[name]:10.2f}{many[name] / few[name]:8.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=100_000, help="the larger size; 2,000 or more")
    size = parser.parse_args().jobs
    if size < 2000:
        parser.error("--jobs must be 2,000 or more")
    with nats_server() as server, tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        uvloop.run(compare(server.url, size))


if __name__ == "__main__":
    main()
