"""`make bench`: mesh, the bare pattern and, if they are installed, the peers, in one run.

python -m benchmarks.compare [--peers FOLDER] [--json FILE]
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import uvloop

from benchmarks import work
from benchmarks.bare import bare
from benchmarks.engine import APART, engine, nats_server


async def stream_writes(app):
    transport = app.backend.transport
    names = await transport.stream_names()
    return sum([(await transport.stream_info(name)).last_sequence for name in names])


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def measure_mesh():
    with nats_server() as server:
        async with engine(server.url) as mesh:
            results = await work.measure_all(
                mesh.job,
                lambda steps: mesh.run("parallel", steps),
                lambda steps: mesh.run("loop", steps),
            )

            def loop_async():
                return mesh.run("loop", work.LOOP_STEPS, config={"durability": "async"})

            results["async_loop_seconds"] = await work.median(
                lambda: work.seconds(loop_async, work.LOOP_STEPS)
            )
            jobs, before = 0, await stream_writes(mesh.app)

            def counted(number):
                nonlocal jobs
                jobs += 1
                return mesh.job(number)

            pids = {"client": os.getpid(), "router": mesh.processes[0].pid, "server": server.pid}
            used = {name: cpu_seconds(pid) for name, pid in pids.items()}
            await work.rate(counted)
            for name, pid in pids.items():
                results[f"{name}_cpu_ms_per_job"] = (cpu_seconds(pid) - used[name]) / jobs * 1000
            return results | {"writes_per_job": (await stream_writes(mesh.app) - before) / jobs}


async def measure_jobs(start, *, cluster=False, **options):
    with nats_server(cluster=cluster) as server:
        async with start(server.url, **options) as started:
            job = getattr(started, "job", started)
            return {"jobs_per_second": await work.best_rate(job), **await work.latency(job)}


def measure_peer(folder, module, *arguments):
    command = [folder / "bin/python", "-m", f"benchmarks.peers.{module}", *arguments]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def measure_traced():
    """In a process of its own, because a tracer provider cannot be unset."""
    command = [sys.executable, "-m", "benchmarks.traced"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def cases(peers):
    yield "mesh", lambda: uvloop.run(measure_mesh())
    yield "bare", lambda: uvloop.run(measure_jobs(bare))
    yield "mesh, traced", measure_traced
    yield "mesh, workers apart", lambda: uvloop.run(measure_jobs(engine, roles=APART))
    yield "bare, workers apart", lambda: uvloop.run(measure_jobs(bare, shortcut=False))
    yield "mesh, three nodes", lambda: uvloop.run(measure_jobs(engine, cluster=True))
    yield "bare, three nodes", lambda: uvloop.run(measure_jobs(bare, cluster=True, replicas=3))
    if peers is not None:
        binary = next(peers.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))
        yield "Restate", lambda: measure_peer(peers, "restate_peer", binary)
        yield "DBOS", lambda: measure_peer(peers, "dbos_peer")


def ratios(results):
    """Each says how many times as good mesh is."""

    def rate(one, other):
        return results[one]["jobs_per_second"] / results[other]["jobs_per_second"]

    for one, other in [
        ("mesh", "bare"),
        ("mesh", "Restate"),
        ("mesh", "DBOS"),
        ("mesh, traced", "mesh"),
        ("mesh, workers apart", "bare, workers apart"),
        ("mesh, three nodes", "bare, three nodes"),
    ]:
        if one in results and other in results:
            yield f"rate of {one} / {other}", rate(one, other)
    peers = [results[name] for name in ("Restate", "DBOS") if name in results]
    for name in ("p50_ms", "p99_ms", "parallel_seconds", "loop_seconds", "async_loop_seconds"):
        if peers and "mesh" in results:
            best = min(peer[name.removeprefix("async_")] for peer in peers)
            yield f"{name} of the best peer / mesh", best / results["mesh"][name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=lambda text: Path(text).absolute())
    parser.add_argument("--json", type=Path)
    parser.add_argument("--only", nargs="+", metavar="CASE")
    arguments = parser.parse_args()
    results = {}
    for name, measure in cases(arguments.peers):
        if arguments.only is None or name in arguments.only:
            results[name] = {key: float(f"{value:.4g}") for key, value in measure().items()}
            figures = ", ".join(f"{key} {value:g}" for key, value in results[name].items())
            print(f"{name}: {figures}", flush=True)
    for name, ratio in ratios(results):
        print(f"{name}: {ratio:.2f}")
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
