"""The bare pattern's connection: raw requests, writes in atomic batches, and a consumer."""

import asyncio
import itertools
from collections import defaultdict
from uuid import uuid4

import nats
import orjson

PULL = 500
SMALLEST_BATCH = 5
LARGEST_BATCH = 1000


class Link:
    """Answers come to one inbox, without nats-py's timer per request."""

    async def open(self, url):
        self.client = await nats.connect(url.split(","))
        self.inbox, self.numbers, self.answers = self.client.new_inbox(), itertools.count(), {}
        self.waiting, self.writers = defaultdict(list), {}
        await self.client.subscribe(f"{self.inbox}.*", cb=self.on_answer)
        return self

    async def on_answer(self, message):
        self.answers.pop(message.subject).set_result(orjson.loads(message.data))

    def expect(self):
        subject = f"{self.inbox}.{next(self.numbers)}"
        self.answers[subject] = asyncio.get_running_loop().create_future()
        return subject, self.answers[subject]

    async def store(self, stream, subject, body, last=None):
        """Gives the message's sequence. `last` is the one that its subject must have."""
        headers = {} if last is None else {"Nats-Expected-Last-Subject-Sequence": str(last)}
        write = (subject, orjson.dumps(body), headers)
        stored = asyncio.get_running_loop().create_future()
        self.waiting[stream].append((write, stored))
        if stream not in self.writers:
            self.writers[stream] = asyncio.create_task(self.write_waiting(stream))
        return await stored

    async def write_waiting(self, stream):
        """One batch is in flight at a time, and holds whatever waited meanwhile."""
        waiting = self.waiting[stream]
        while waiting:
            writes, futures = zip(*waiting[:LARGEST_BATCH], strict=True)
            del waiting[:LARGEST_BATCH]
            send = self.write_singly if len(writes) < SMALLEST_BATCH else self.write_batch
            for stored, sequence in zip(futures, await send(writes), strict=True):
                stored.set_result(sequence)
        del self.writers[stream]

    async def request(self, subject, data, headers):
        reply, answer = self.expect()
        await self.client.publish(subject, data, reply, headers or None)
        return answer

    async def write_singly(self, writes):
        answers = [await self.request(*write) for write in writes]
        return [sequence_in(await answer) for answer in answers]

    async def write_batch(self, writes):
        batch = uuid4().hex
        for place, (subject, data, headers) in enumerate(writes, 1):
            headers |= {"Nats-Batch-Id": batch, "Nats-Batch-Sequence": str(place)}
            if place < len(writes):
                await self.client.publish(subject, data, headers=headers)
            else:
                answer = await self.request(subject, data, headers | {"Nats-Batch-Commit": "1"})
        last = sequence_in(await answer)
        return range(last - len(writes) + 1, last + 1)

    async def consume(self, stream, consumer, handle):
        """Pulls from now on. Each message is handled in a task, and then acknowledged."""
        inbox, tasks, taken = self.client.new_inbox(), set(), itertools.count(1)
        newest = 0

        async def pull():
            body = b'{"batch":%d}' % PULL
            await self.client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}", body, inbox)

        async def finish(message):
            await handle(orjson.loads(message.data))
            await self.client.publish(message.reply)

        async def receive(message):
            nonlocal newest
            # A cluster may deliver a message again, and a repeat would conflict with its records.
            if (sequence := int(message.reply.split(".")[-4])) > newest:
                newest = sequence
                tasks.add(task := asyncio.create_task(finish(message)))
                task.add_done_callback(tasks.discard)
            if next(taken) % PULL == 0:
                await pull()

        await self.client.subscribe(inbox, cb=receive)
        await pull()
        await pull()


def sequence_in(answer):
    if "error" in answer:
        raise RuntimeError(f"the server refused a write: {answer['error']}")
    return answer["seq"]
