"""The compared work on mesh, and what it costs each process and the streams."""

import os
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

from benchmarks import measure, work
from benchmarks.engine import APART, TOGETHER, engine
from benchmarks.server import server_on

ROUTER, WORKERS = APART
ROLES = {"together": TOGETHER, "apart": APART, "three routers": (ROUTER, ROUTER, ROUTER, WORKERS)}


def cpu_ms(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK") * 1000


class Mesh(measure.Driver):
    def __init__(self, storage, running, roles):
        super().__init__(storage)
        self.app, self.run, self.three = running.app, running.run, running.job
        self.routers, self.workers = [], []
        for role, process in zip(roles, running.processes, strict=True):
            (self.workers if role == WORKERS else self.routers).append(process.pid)

    async def services(self, number):
        return await self.run("services", number)

    async def queued(self, number):
        return await self.run("queued", number)

    async def short_lived(self, number):
        """Removal begins after five minutes, so only a longer load shows whether it keeps up."""
        return (await self.app.request("three", {"n": number, "expire": "1s"}))["n"]

    async def signal(self, number):
        job = await self.app.publish("signal", {"n": number}, id=uuid4().hex)
        await self.app.signal("add", {"id": job.id, "n": 1})
        return (await job.result())["n"]

    async def parallel(self, steps):
        return await self.run("parallel", steps)

    async def loop(self, steps):
        return await self.run("loop", steps)

    async def async_loop(self, steps):
        return await self.run("loop", steps, config={"durability": "async"})

    async def streams(self):
        transport = self.app.backend.transport
        return {name: await transport.stream_info(name) for name in await transport.stream_names()}

    async def levels(self):
        layout, streams = self.app.backend.layout, await self.streams()
        return {
            "queued": streams[layout.queue].messages + streams[layout.tasks].messages,
            "stored_mb": sum(each.bytes for each in streams.values()) / 2**20,
        }

    async def costs(self):
        pids = {
            "client": [os.getpid()],
            "router": self.routers,
            "workers": self.workers,
            "server": [self.storage.pid],
        }
        costs = await super().costs()
        costs |= {f"{name}_cpu_ms": sum(map(cpu_ms, each)) for name, each in pids.items() if each}
        costs["writes"] = sum(each.last_sequence for each in (await self.streams()).values())
        return costs | (await self.contention() if len(self.routers) > 1 else {})

    async def contention(self):
        """The journal reads and the conflicts that the routers report."""
        routers = (await self.app.status()).routers
        work.check(len(routers), len(self.routers))
        names = [name for name in ("reads", "conflicts") if name in routers[0].counts]
        return {name: sum(router.counts[name] for router in routers) for name in names}


@asynccontextmanager
async def start(disk, layout="together", nodes=1):
    with server_on(disk, nodes) as (url, storage):
        async with engine(url, ROLES[layout]) as running:
            yield Mesh(storage, running, ROLES[layout])


if __name__ == "__main__":
    measure.main(start)
