"""mesh's message pattern on bare nats-py, with no flow logic: the ceiling for its design.

A start goes to the queue, which like mesh's keeps what is acknowledged. With the shortcut, one
process appends four records and answers. With a worker apart, each of the three steps is also a
task, through a work queue, and a reply.
"""

import asyncio
import itertools
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager

import nats
import orjson
import uvloop

from benchmarks.work import running, step

PULL = 500


class Link:
    """Raw requests on one inbox, without nats-py's timer per request."""

    async def open(self, url):
        self.client = await nats.connect(url)
        self.inbox, self.numbers, self.waiting = self.client.new_inbox(), itertools.count(), {}
        await self.client.subscribe(f"{self.inbox}.*", cb=self.on_answer)
        return self

    async def on_answer(self, message):
        self.waiting.pop(message.subject).set_result(orjson.loads(message.data))

    def expect(self):
        subject = f"{self.inbox}.{next(self.numbers)}"
        self.waiting[subject] = asyncio.get_running_loop().create_future()
        return subject, self.waiting[subject]

    async def store(self, subject, body, last=None):
        reply, answer = self.expect()
        headers = None if last is None else {"Nats-Expected-Last-Subject-Sequence": str(last)}
        await self.client.publish(subject, orjson.dumps(body), reply, headers)
        return (await answer)["seq"]

    async def consume(self, stream, handle):
        inbox, tasks, taken = self.client.new_inbox(), set(), itertools.count(1)

        async def pull():
            body = b'{"batch":%d}' % PULL
            await self.client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.all", body, inbox)

        async def finish(message):
            await handle(orjson.loads(message.data))
            await self.client.publish(message.reply)

        async def receive(message):
            tasks.add(task := asyncio.create_task(finish(message)))
            task.add_done_callback(tasks.discard)
            if next(taken) % PULL == 0:
                await pull()

        await self.client.subscribe(inbox, cb=receive)
        await pull()
        await pull()
        print("ready", flush=True)
        await asyncio.Event().wait()


async def serve(url, role):
    link = await Link().open(url)

    async def with_shortcut(job):
        subject = f"bare.journal.{job['id']}"
        last = await link.store(subject, job, 0)
        for _ in range(3):
            job |= step(job["n"])
            last = await link.store(subject, job, last)
        await link.client.publish(job["inbox"], orjson.dumps(job))

    async def route(job):
        job["last"] = await link.store(f"bare.journal.{job['id']}", job, job.get("last", 0))
        if job.get("steps", 0) < 3:
            await link.store("bare.task", job)
        else:
            await link.client.publish(job["inbox"], orjson.dumps(job))

    async def work(job):
        await link.store("bare.queue", job | step(job["n"]) | {"steps": job.get("steps", 0) + 1})

    handle = {"shortcut": with_shortcut, "router": route, "worker": work}[role]
    await link.consume("BARE_TASKS" if role == "worker" else "BARE_QUEUE", handle)


@asynccontextmanager
async def bare(url, *, shortcut=True, replicas=1):
    """Gives the function that runs one job."""
    link = await Link().open(url.split(","))
    jetstream = link.client.jetstream()
    await jetstream.add_stream(
        name="BARE_JOURNAL", subjects=["bare.journal.*"], num_replicas=replicas
    )
    for name, subject, retention in (
        ("BARE_QUEUE", "bare.queue", "limits"),
        ("BARE_TASKS", "bare.task", "workqueue"),
    ):
        await jetstream.add_stream(
            name=name, subjects=[subject], retention=retention, num_replicas=replicas
        )
        await jetstream.add_consumer(name, durable_name="all", max_ack_pending=-1)

    async def job(number):
        inbox, result = link.expect()
        await link.store(
            "bare.queue", {"id": inbox.rpartition(".")[2], "n": number, "inbox": inbox}
        )
        return (await result)["n"]

    with ExitStack() as stack:
        for role in ["shortcut"] if shortcut else ["router", "worker"]:
            command = (sys.executable, "-m", "benchmarks.bare", url, role)
            stack.enter_context(running(*command, stdout=subprocess.PIPE)).stdout.readline()
        yield job
    await link.client.close()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1].split(","), sys.argv[2]))
