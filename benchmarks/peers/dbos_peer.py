"""DBOS on PostgreSQL. It is a library: two processes run the workflows themselves, on threads."""

import asyncio
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from dbos import DBOS

from benchmarks import work

PROCESSES = 2


@DBOS.step()
def count(number):
    return work.step(number)


@DBOS.step()
async def count_async(number):
    return work.step(number)


@DBOS.workflow()
def count_up(number, steps):
    for _ in range(steps):
        number = count(number)["n"]
    return number


@DBOS.workflow()
async def parallel(steps):
    return sum(each["n"] for each in await asyncio.gather(*map(count_async, range(steps))))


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


def rate(in_flight):
    began = time.perf_counter()

    def keep_one_in_flight(_):
        done = 0
        while time.perf_counter() < began + work.RATE_SECONDS:
            work.check(count_up(done, 3), done + 3)
            done += 1
        return done

    with ThreadPoolExecutor(in_flight) as threads:
        return sum(threads.map(keep_one_in_flight, range(in_flight))) / (
            time.perf_counter() - began
        )


async def measure_alone():
    total = work.PARALLEL_STEPS * (work.PARALLEL_STEPS + 1) // 2
    return {
        **await work.latency(lambda number: asyncio.to_thread(count_up, number, 3)),
        "parallel_seconds": await work.median(
            lambda: work.seconds(lambda: parallel(work.PARALLEL_STEPS), total)
        ),
        "loop_seconds": await work.median(
            lambda: work.seconds(
                lambda: asyncio.to_thread(count_up, 0, work.LOOP_STEPS), work.LOOP_STEPS
            )
        ),
    }


@contextmanager
def postgres():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    port, user = work.free_port(), "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quiet = {
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
            "user": user,
            "cwd": folder,
        }
        subprocess.run(
            [programs / "initdb", "-D", folder, "-U", "bench", "-A", "trust"], check=True, **quiet
        )
        settings = (
            "listen_addresses=127.0.0.1",
            "shared_buffers=1GB",
            "max_wal_size=4GB",
            "jit=off",
        )
        options = [f"--{each}" for each in settings]
        with work.running(
            programs / "postgres", "-D", folder, "-p", port, "-k", folder, *options, **quiet
        ):
            while subprocess.run(
                [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            ).returncode:
                time.sleep(0.1)
            yield f"postgresql://bench:none@127.0.0.1:{port}/bench"


def main():
    with postgres() as url:
        launch(url)
        results = asyncio.run(measure_alone())
        DBOS.destroy()
        with multiprocessing.get_context("spawn").Pool(PROCESSES, launch, [url]) as pool:

            def together(in_flight):
                return sum(pool.map(rate, [in_flight // PROCESSES] * PROCESSES, chunksize=1))

            together(50)
            results["jobs_per_second"] = max(
                statistics.median(together(each) for _ in range(work.REPEATS))
                for each in (16, 50, 200)
            )
    print(json.dumps(results))


if __name__ == "__main__":
    main()
