"""mesh with default settings: this client, `mesh serve` and the server are separate processes."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import mesh
from benchmarks.work import running
from tests.support.servers import Cluster, Server

FLOW = Path(__file__).parent / "flow.yaml"
WORKERS = ("--workers", "benchmarks.steps")
TOGETHER = (WORKERS,)
APART = ((), (*WORKERS, "--no-router"))


@contextmanager
def nats_server(*, cluster=False):
    """With fsync on every write, and its data in a new folder."""
    with (
        tempfile.TemporaryDirectory() as folder,
        (Cluster if cluster else Server)(folder, fsync=True) as server,
    ):
        yield server


@dataclass
class Engine:
    app: mesh.App
    processes: list[subprocess.Popen]

    async def run(self, topic, number, **options):
        return (await self.app.request(topic, {"n": number}, **options))["n"]

    async def job(self, number):
        return (await self.app.request("three", {"n": number}))["n"]


@contextmanager
def serving(url, roles=TOGETHER, environment=None):
    """One `mesh serve` for each tuple of arguments."""
    with ExitStack() as stack:
        processes = []
        for arguments in roles:
            command = (sys.executable, "-m", "mesh", "serve", "--app", "bench", *arguments)
            variables = os.environ | {"MESH_URL": url} | (environment or {})
            processes.append(stack.enter_context(running(*command, env=variables)))
        yield processes


@asynccontextmanager
async def engine(url, roles=TOGETHER, environment=None, *, serving_url=None):
    """`serving_url` is how the serving processes reach the server, if not as this client does."""
    async with mesh.connect("bench", url) as app:
        await app.deploy(FLOW)
        with serving(serving_url or url, roles, environment) as processes:
            while len((await app.status()).processes) < len(roles):
                if any(process.poll() is not None for process in processes):
                    raise RuntimeError("mesh serve did not start")
            yield Engine(app, processes)
