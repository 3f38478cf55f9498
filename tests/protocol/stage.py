"""The simulator's world, with faults that a test places by hand instead of by chance."""

import asyncio
import inspect
import re
from dataclasses import dataclass, field
from functools import wraps

import orjson

from mesh.core.keys import job_key
from mesh.store.queue import sweep
from mesh.transport.port import PULL_BYTES
from tests.simulation import checkers
from tests.simulation.conditions import Conditions
from tests.simulation.evidence import Evidence
from tests.simulation.loop import run_virtually
from tests.simulation.wire import Connection, Fate
from tests.simulation.workload import flow, workers
from tests.simulation.world import World
from tests.support.flows import until

RECORD = r"append .*\.record"
FREEZE = "the operation is sent, and then its process is frozen"
DAY = 86_400


@dataclass
class Trap:
    pattern: str
    fate: object
    after: int
    sprung: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait(self):
        await asyncio.wait_for(self.sprung.wait(), 60)


class Scripted(Connection):
    def __init__(self, network, name):
        super().__init__(network, name)
        self.traps, self.pullers = [], []

    def fate(self, name, answered):
        for trap in self.traps:
            if not trap.sprung.is_set() and re.match(trap.pattern, name):
                trap.after -= 1
                if trap.after < 0:
                    trap.sprung.set()
                    if trap.fate is not FREEZE:
                        return trap.fate
                    self.freeze()
        return Fate.FINE

    def lateness(self):
        return 20

    def freeze(self):
        """Its pulls end too, so that the next message is sure to go to another process."""
        self.gate.shut()
        for puller in self.pullers:
            self.network.carry(self._departure(), lambda puller=puller: puller.withdraw())

    async def puller(self, stream, consumer, receive, max_bytes=PULL_BYTES):
        def intercept(delivery):
            if not any(rule(self, delivery) for rule in self.network.intercepts):
                receive(delivery)

        self.pullers.append(await super().puller(stream, consumer, intercept, max_bytes))
        return self.pullers[-1]


class Stage(World):
    connection_class = Scripted

    async def set_up(self):
        self.network.intercepts = []
        self.network.weather.latency = 0
        self.compiled = {version: flow(version) for version in "12"}
        self._evidence, self._tokens = Evidence(), 0
        self.client = self.process("client").run(lambda process: asyncio.Future())
        self.app = self.client.app
        await self.app.deploy(flow("1"))

    def process(self, role):
        """Each has the flows from the start: reading one would change the order of events."""
        process = super().process(role)
        process.app.backend.catalog.flows.update(self.compiled)
        return process

    @property
    def evidence(self):
        self._evidence.read(self.server.log)
        return self._evidence

    def serve(self, role, handlers=None):
        """A "router", a "worker", or "both", which takes the shortcut."""
        process = self.process(role)
        if role != "router" and handlers is None:
            handlers = workers(process, self._evidence)
        options = {"router": role != "worker", "drain_timeout": 0.1}
        return process.run(lambda process: process.serve(handlers, **options))

    def trap(self, process, pattern, fate, after=0):
        """The fate of the first operation that matches, once `after` such have passed."""
        process.connection.traps.append(trap := Trap(pattern, fate, after))
        return trap

    def withhold(self, text="", on=""):
        """Deliveries with these texts in body and subject go astray. Gives the way to end that."""
        withheld = []

        def rule(connection, delivery):
            if caught := on in delivery.subject and text.encode() in delivery.data:
                withheld.append(delivery)
            return caught

        def release():
            assert withheld, f"no message held {text}{on}"
            self.network.intercepts.remove(rule)
            for delivery in withheld:
                self.server.answer(delivery, 0)

        self.network.intercepts.append(rule)
        return release

    def start(self, topic, id=None, by=None, **data):
        self._tokens += 1
        data = {"token": f"token-{self._tokens}", "expire": 30 * DAY, **data}
        return (by or self.client).app.publish(topic, data, id=id)

    def listen(self, seconds=None, rounds=1, **data):
        return self.start("listen", key="key", seconds=seconds, rounds=rounds, **data)

    def signal(self, token, **options):
        return self.app.signal("poke", {"key": "key", "token": token}, **options)

    def logged(self, pattern):
        return [each for each in self.server.log if re.search(pattern, each.subject)]

    def records(self, job):
        return [orjson.loads(each.data) for each in self.logged(rf"\.{job_key(job.id)}\.log")]

    def events(self, job, type):
        records = self.records(job)
        return [
            event
            for record in records
            for event in record.get("events", ())
            if event["type"] == type
        ]

    def heard(self, job):
        return [event["signal"]["data"]["token"] for event in self.events(job, "signalled")]

    def runs(self):
        return [call.metadata["aid"] for call in self.evidence.calls]

    def stored(self, text=".journal."):
        streams = self.server.streams.values()
        return [subject for stream in streams for subject in stream.by_subject if text in subject]

    def repeat(self, stored):
        """A copy of a message, as a sender that had no answer would make."""
        self.server.append(stored.subject, stored.data, stored.headers, None)

    async def quiet(self):
        assert await self.settle(120), self.server.waiting()
        await asyncio.sleep(0.05)

    async def quiet_router(self):
        """Tasks may still wait."""
        await self.until(lambda: all(".task." in each.subject for each in self.server.waiting()))

    async def sweep(self):
        """Remove the acknowledged messages from the queue, as a router would within seconds."""
        await sweep(self.app.backend)

    async def pass_minutes(self, minutes):
        for _ in range(minutes):
            await self.skip(61)
            await asyncio.sleep(5.1)

    async def until(self, condition):
        return await until(condition, 120)


def staged(test):
    """Run a test in virtual time on a new stage, and check afterwards that nothing ran twice."""

    async def play(**arguments):
        async with Stage(0, Conditions(shards=4)) as stage:
            await stage.set_up()
            await test(stage, **arguments)
            for check in (checkers.each_envelope_counts_once, checkers.a_guid_names_one_step):
                assert not (violations := list(check(stage.evidence))), violations

    @wraps(test)
    def run(**arguments):
        run_virtually(play(**arguments))

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    del run.__wrapped__
    return run
