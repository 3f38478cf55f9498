"""What made the sample with every table and machine, when it ran in a checkout of commit 82df1df:
`python -m tests.stored.make_whole NEW_FILE`. Like `make`, it is never run again for that file.
"""

import asyncio
import sys
from pathlib import Path

import mesh
from mesh.transport.memory.transport import MemoryTransport
from tests.language.stage import graph
from tests.repair.test_rewind import LOOP
from tests.simulation.loop import run_virtually
from tests.stored.make import LARGE, Server
from tests.stored.sample import APP, dump
from tests.support.flows import flow

SIGNAL = "signal: {topic: open, match: {id: '{{ job.metadata.jid }}'}}"
WAIT = f"wait: {{type: hook, {SIGNAL}, job: {{maps: {{by: '{{{{ output.by }}}}'}}}}}}\n"
KEEP = "job: {maps: '{{ output }}'}"
BOOK = """
start: {job: {maps: {total: 0}}}
book:
  topic: quick
  input: {maps: {n: 1}}
  job: {maps: {total: '{{ job.data.total + output.n }}', guid: '{{ output.guid }}'}}
  undo: {topic: UNDO, input: {maps: {undoes: '{{ output.guid }}'}}}
"""
SAGA = BOOK.replace("UNDO", "quick")
JOIN = """
left: {topic: quick, input: {maps: {n: 1}}}
right: {topic: stuck, input: {maps: {n: 2}}}
both: {type: hook, job: {maps: {sum: '{{ left.output.data.n + right.output.data.n }}'}}}
"""
RACE = "{fast: {type: hook}, first: {type: hook, join: any}, slow: {topic: stuck}}"
EACH = """
all:
  topic: '{{ item }}'
  each: '{{ ["quick", "stuck", "quick", "stuck", "quick"] }}'
  concurrency: 2
  input: {maps: {n: '{{ index }}'}}
  job: {maps: {ns: '{{ output.results | map(attribute="n") | list }}'}}
"""
COUNTED = """
start:
  stats:
    key: shop
    measures: [{measure: index, target: '{$self.input.data.city}'}]
"""
TELL_ALL = """
tell:
  {type: signal, subtype: all, topic: open, key_name: city, key_value: Porto,
   signal: {maps: {by: all}}}
"""
CHILD = f"child: {{type: await, topic: TOPIC, {KEEP}}}\n"
GRAPHS = [
    graph(JOIN, "start > left > both", "start > right > both", topic="join"),
    graph(RACE, "start > fast > first", "start > slow > first", "slow > other", topic="race"),
    graph(EACH, "start > all", topic="each"),
    graph("work: {topic: broken, retry: {delay: 1h, codes: 409}}", "start > work", topic="delay"),
    graph(SAGA + WAIT, "start > book > wait", topic="saga"),
    graph(BOOK.replace("UNDO", "stuck"), "start > book > broken", topic="undoing"),
    graph(SAGA, "start > book > broken", topic="undone", expire=0),
    graph(
        "work: {topic: stuck, undo: {topic: quick}}", "start > work", "start > broken", topic="late"
    ),
    graph(WAIT, "start > wait > quick", topic="wait", publishes="waited", expire=0),
    graph(CHILD.replace("TOPIC", "undone"), "start > child", topic="parent", expire=0),
    graph(CHILD.replace("TOPIC", "join"), "start > child", topic="awaiting"),
    graph(WAIT, "start > wait", topic="lane", concurrency={"key": "one", "limit": 1}),
    graph("", topic="daily", schedule={"cron": "0 3 * * *"}),
    graph(COUNTED + WAIT, "start > wait", topic="counted"),
    graph(TELL_ALL, "start > tell", topic="tell"),
    graph(
        WAIT + "size: {topic: quick, input: {maps: '{{ input }}'}}",
        "start > wait > size",
        topic="large",
    ),
    graph(WAIT + "gate: {topic: once}", "start > gate > wait", topic="replay", expire=0),
    graph(f"work: {{topic: absent, timeout: 3d, {KEEP}}}", "start > work", topic="timed"),
    LOOP.replace("subscribes: go", "subscribes: offloaded\nexpire: 0"),
]


class Withholding(Server):
    """Routers are not given the messages that hold `text`, so those stay in the queue."""

    text = None

    def deliver(self, stream, consumer):
        if self.text is not None and consumer.spec.name == "router":
            kept = (
                each for each in consumer.waiting if self.text not in stream.messages[each].data
            )
            consumer.waiting[:] = sorted(kept)
        super().deliver(stream, consumer)


def workers():
    found, gates = mesh.Workers(), []

    async def work(data, task):
        if task.topic == "broken":
            raise mesh.TaskError(409, "broken")
        if task.topic == "stuck" or (task.topic == "once" and gates):
            await asyncio.Future()
        if task.topic == "once":
            gates.append(task.guid)
        return data | {"guid": task.guid}

    for topic in ("a", "quick", "stuck", "broken", "once"):
        found.on(topic)(work)
    return found


async def make():
    server = Withholding()
    async with mesh.App(MemoryTransport(server), APP) as app:

        async def done(*calls):
            for call in calls:
                await call
                await asyncio.sleep(0.5)

        await app.deploy(flow(app, *GRAPHS))
        async with app.subscribe("waited", group="audit"):
            pass
        raw = app.backend.transport.append
        async with app.serve(workers(), drain_timeout=0):
            named = "join race each delay saga undoing undone late parent awaiting replay timed"
            await done(*(app.publish(topic, id=topic) for topic in named.split()))
            waits = ("paused", "ended", "rewound", "offered", "signalled", "interrupted")
            await done(
                *(app.publish("wait", id=each) for each in waits),
                *(app.publish("lane", id=each) for each in ("holder", "second", "third")),
                app.publish("counted", {"city": "Porto"}, id="counted"),
                app.publish("large", {"text": LARGE}, id="large"),
                app.publish("offloaded", {"rounds": 12}, "offloaded", {"history_window": 100}),
                app.job("paused").pause(),
                *(
                    app.signal("open", {"id": each, "by": "before"}, id="once")
                    for each in ("paused", "ended", "rewound", "replay", "early")
                ),
                app.job("replay").rewind(),
                raw(f"mesh.{APP}.start.nowhere", b'{"kept": true}'),
            )
            server.text = b'"type":"offer"'
            await done(app.signal("open", {"id": "offered", "by": "before"}))
            server.text = b""
            await done(
                app.publish("wait", id="queued"),
                raw(f"mesh.{APP}.start.wait", b"{}", {"Mesh-Job-Id": "outside"}),
                app.signal("open", {"id": "signalled", "by": "before"}),
                app.job("interrupted").interrupt(),
                app.job("rewound").rewind(),
            )
            # As a crash would leave it: the handlers that are stuck have not been handed back.
            return dump(server, server.timers)


if __name__ == "__main__":
    text = run_virtually(make())
    with Path(sys.argv[1]).open("x") as file:
        file.write(text)
