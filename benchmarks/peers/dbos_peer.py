"""DBOS on PostgreSQL. It is a library: this process and another run the workflows, on threads."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from uuid import uuid4

from dbos import DBOS, SetWorkflowID

from benchmarks import measure, work
from benchmarks.peers.postgres import postgres


@DBOS.step()
def count(number):
    return work.step(number)


@DBOS.step()
async def count_async(number):
    return work.step(number)


@DBOS.step()
def call_service(number):
    time.sleep(work.SERVICE_SECONDS)
    return work.step(number)


@DBOS.workflow()
def services(number):
    for _ in range(3):
        number = call_service(number)["n"]
    return number


@DBOS.workflow()
def count_up(number, steps):
    for _ in range(steps):
        number = count(number)["n"]
    return number


@DBOS.workflow()
async def parallel(steps):
    return sum(each["n"] for each in await asyncio.gather(*map(count_async, range(steps))))


@DBOS.workflow()
def wait_for_signal(number):
    number = count(number)["n"]
    added = DBOS.recv("add", timeout_seconds=work.SIGNAL_TIMEOUT_SECONDS)
    if added is None:
        raise TimeoutError("no signal came")
    return count(number + added)["n"]


def three(number):
    return count_up(number, 3)


def signal(number):
    with SetWorkflowID(uuid4().hex):
        handle = DBOS.start_workflow(wait_for_signal, number)
    DBOS.send(handle.workflow_id, 1, "add")
    return handle.get_result()


def launch(url):
    engine = {"pool_pre_ping": False}
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "db_engine_kwargs": engine,
            "log_level": "ERROR",
        }
    )
    DBOS.launch()


def keep_threads_busy(job, seconds, in_flight):
    deadline = time.perf_counter() + seconds

    def keep_one_in_flight(_):
        done = 0
        while time.perf_counter() < deadline:
            work.check(job(done), done + 3)
            done += 1
        return done

    with ThreadPoolExecutor(in_flight) as threads:
        return sum(threads.map(keep_one_in_flight, range(in_flight)))


class Dbos(measure.Driver):
    in_flight = (16, 50, 200)

    def __init__(self, storage, other_process):
        super().__init__(storage)
        self.other_process = other_process

    async def keep_busy(self, job, seconds, in_flight):
        jobs = {"three": three, "services": services, "signal": signal}
        half = (keep_threads_busy, jobs[job], seconds, in_flight // 2)
        there = asyncio.wrap_future(self.other_process.submit(*half))
        return sum(await asyncio.gather(there, asyncio.to_thread(*half)))

    async def three(self, number):
        return await asyncio.to_thread(three, number)

    async def parallel(self, steps):
        return await parallel(steps)

    async def loop(self, steps):
        return await asyncio.to_thread(count_up, 0, steps)


@asynccontextmanager
async def start(disk):
    spawn = multiprocessing.get_context("spawn")
    with postgres(disk) as (url, storage), ProcessPoolExecutor(1, spawn) as other_process:
        try:
            launch(url)
            other_process.submit(launch, url).result()
            yield Dbos(storage, other_process)
        finally:
            other_process.submit(DBOS.destroy).result()
            DBOS.destroy()


if __name__ == "__main__":
    measure.main(start)
