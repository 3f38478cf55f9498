"""What made the sample: `python -m tests.stored.make NEW_FILE`.

The sample stands for data that users already have, so it is never made again to get a test to
pass. A new format gets a new file beside it.
"""

import asyncio
import sys
from pathlib import Path

import mesh
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.repair.test_rewind import LOOP
from tests.simulation.loop import run_virtually
from tests.stored.sample import APP, MADE_MS, dump
from tests.support.flows import chain, flow, worker

LARGE = "x" * 270_000
WAIT = {
    "type": "hook",
    "signal": {"topic": "open", "match": {"id": "{{ job.metadata.jid }}"}},
    "job": {"maps": {"by": "{{ output.by }}"}},
}
UNDO = {"topic": "stuck", "input": {"maps": {"undoes": "{{ output.n }}"}}}
LENGTH = {"type": "hook", "job": {"maps": {"length": "{{ input.text | length }}"}}}
GRAPHS = [
    chain("running", worker("a"), worker("stuck")),
    chain("queued", worker("absent")),
    chain("sleeping", {"type": "hook", "sleep": "1h"}, worker("a")),
    chain("waiting", WAIT),
    chain("parent", {"type": "await", "topic": "child", "job": {"maps": "{{ output }}"}}),
    chain("child", worker("stuck")),
    chain("undoing", worker("a", undo=UNDO), {"type": "fail", "code": 402, "reason": "declined"}),
    chain("failed", worker("a"), worker("broken"), expire=0),
    chain("finished", worker("a"), expire=0),
    chain("expiring", worker("a")),
    chain("lane", WAIT, concurrency={"key": "one", "limit": 1}),
    chain("large", WAIT, LENGTH),
    LOOP.replace("subscribes: go", "subscribes: offloaded\nexpire: 0"),
]


class Server(MemoryServer):
    def __init__(self):
        super().__init__(now_ms=MADE_MS, seed=0)
        self.timers = {}

    def schedule(self, subject, at_ms, target, data):
        sequence = super().schedule(subject, at_ms, target, data)
        self.timers[sequence] = {"at": at_ms, "target": target}
        return sequence


async def make():
    workers, server = mesh.Workers(), Server()

    @workers.on("a")
    @workers.on("stuck")
    @workers.on("broken")
    async def work(data, task):
        if task.topic == "broken":
            raise mesh.TaskError(409, "broken")
        if task.topic == "stuck":
            await asyncio.Future()
        return data

    async with mesh.App(MemoryTransport(server), APP) as app:
        await app.deploy(flow(app, *GRAPHS))
        async with app.serve(workers, drain_timeout=0):
            plain = ("running", "queued", "sleeping", "waiting", "parent", "undoing", "failed")
            for topic in (*plain, "finished", "expiring"):
                await app.publish(topic, {"n": 2**63 + 1}, id=topic)
            await app.publish("lane", id="holder")
            await app.publish("lane", id="next")
            await app.publish("large", {"text": LARGE}, id="large")
            await app.publish(
                "offloaded", {"rounds": 12}, id="offloaded", config={"history_window": 100}
            )
            await app.signal("open", {"id": "early", "by": "the early signal"})
            await asyncio.sleep(1)
            # As a crash would leave it: the handlers that are stuck have not been handed back.
            return dump(server, server.timers)


if __name__ == "__main__":
    text = run_virtually(make())
    with Path(sys.argv[1]).open("x") as file:
        file.write(text)
