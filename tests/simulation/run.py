"""One seed: load under faults, then calm until all has ended and expired, then the checks."""

import asyncio
import logging
import random
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from mesh.core.job.view import view
from mesh.core.keys import kind_of_key
from mesh.errors import ServerError, Timeout, WrongState
from mesh.limits import QUIET_MS
from tests.simulation.checkers import CHECKERS
from tests.simulation.client import Client
from tests.simulation.evidence import Evidence
from tests.simulation.loop import run_virtually
from tests.simulation.nemesis import Fleet, Nemesis
from tests.simulation.workload import OPERATIONS, Operation, flow
from tests.simulation.world import Process, World

CALM_EVERY = 10
"""Seeds that this divides have no faults."""
_OPERATIONS_PER_SEED = 8
_LOAD_SECONDS = 4.0
_STORM_SECONDS = 6.0
_PATIENCE_SECONDS = 120
_UPKEEP_SECONDS = 5.1
_MAX_JUMPS = 40


@dataclass(frozen=True, slots=True)
class Outcome:
    seed: int
    violations: list[str]
    trace: list[tuple[int, str, str]]
    """The server's time, a process, and what it did."""
    counts: Counter[str]
    """Of faults, operations and jobs."""

    def report(self) -> str:
        lines = "".join(f"\n  {violation}" for violation in self.violations[:10])
        return (
            f"seed {self.seed} broke a promise:{lines}\n"
            f"  run it again: python -m tests.simulation --seeds {self.seed} --trace"
        )


def simulate(seed: int) -> Outcome:
    with _seeded(seed), _logged_errors() as errors:
        return run_virtually(_simulate(seed, errors))


async def _simulate(seed: int, errors: list[str]) -> Outcome:
    async with World(seed) as world:
        run = _Run(world)
        await run.load(calm=seed % CALM_EVERY == 0)
        await run.wind_down()
        evidence = run.evidence
        evidence.read(world.server.log)
        evidence.faulty = bool(world.network.faults)
        for process in world.processes:
            if process.task.done() and (error := process.task.exception()):
                errors.append(f"{process.name} died: {''.join(traceback.format_exception(error))}")
        violations = errors + [
            f"{check.__name__}: {violation}" for check in CHECKERS for violation in check(evidence)
        ]
        counts = world.network.faults + run.counts + Counter(jobs=len(evidence.jobs))
        return Outcome(seed, violations, list(world.network.trace), counts)


class _Run:
    def __init__(self, world: World) -> None:
        self._world, self.evidence = world, Evidence()
        self._clients: list[Process] = []
        self.counts: Counter[str] = Counter()

    async def load(self, *, calm: bool) -> None:
        world = self._world
        world.compiled = {version: flow(version) for version in "12"}
        await world.process("admin").run(lambda admin: admin.app.deploy(flow("1"))).task
        self._fleet = Fleet(world, self.evidence)
        self._subscriber = world.process("subscriber").run(self._subscribe)
        await asyncio.sleep(0.05)
        nemesis = Nemesis(world, self._fleet, self._clients)
        await asyncio.gather(self._operate(), *(() if calm else [nemesis.rage(_STORM_SECONDS)]))

    async def _subscribe(self, process: Process) -> None:
        while True:
            with suppress(ServerError, Timeout):
                async with process.app.subscribe(">", group="audit") as events:
                    async for event in events:
                        self.evidence.heard.add(event.metadata["guid"])

    async def _operate(self) -> None:
        world = self._world

        async def main(operation: Operation, process: Process) -> None:
            await operation(Client(process, self.evidence, world.random))

        # Few kinds in a seed, so that operations of one kind meet.
        kinds = world.random.sample(OPERATIONS, 4)
        for operation in world.random.choices(kinds, k=_OPERATIONS_PER_SEED):
            self.counts[operation.__name__] += 1
            self._clients.append(world.process("client").run(partial(main, operation)))
            await asyncio.sleep(world.random.random() * 2 * _LOAD_SECONDS / _OPERATIONS_PER_SEED)

    async def wind_down(self) -> None:
        world, server = self._world, self._world.server
        for _ in range(_PATIENCE_SECONDS * 4):
            self._fleet.replace_the_dead()
            busy = any(client.running for client in self._clients) or server.waiting()
            if not busy and not any(member.paused for member in self._fleet.members):
                break
            await asyncio.sleep(0.25)
        await world.skip(0)
        for process in world.processes:
            if process is not self._subscriber:
                process.stop()
        self._fleet.launch("both")
        # Version 1 has no schedule, so time can run out.
        await world.process("admin").run(lambda admin: admin.app.activate("1")).task
        await asyncio.sleep(0.5)
        for _ in range(_MAX_JUMPS):
            if not await world.settle(_PATIENCE_SECONDS):
                break
            if await self._release_the_waiting():
                continue
            if (due := server.next_schedule()) is None:
                break
            await world.skip(max(due - server.now_ms(), QUIET_MS) / 1000)
            await asyncio.sleep(_UPKEEP_SECONDS)
        # The last sweep.
        await asyncio.sleep(_UPKEEP_SECONDS)
        self.evidence.leftovers = [
            subject
            for name, stream in server.streams.items()
            if "JOURNAL" in name
            or name in (world.layout.objects, world.layout.queue, world.layout.tasks)
            for subject in stream.by_subject
            if ".schedule=" not in subject and ".flow=" not in subject
        ]

    async def _release_the_waiting(self) -> bool:
        """Interrupt the jobs that rightly wait for a client who has gone."""
        evidence, stuck = self.evidence, []
        evidence.read(self._world.server.log)
        for key, journal in () if evidence.anomalies else evidence.journals.items():
            state = journal.state
            if kind_of_key(key) == "mailbox" and state.signals and state.waiters:
                evidence.silent.append(f"{key} keeps a signal from a job that waits for it")
            elif kind_of_key(key) == "job" and not state.head.finished:
                waits = view(state).waits
                if any(wait.kind in ("signal", "resume") and not wait.until for wait in waits):
                    stuck.append(state.head.id)

        async def interrupt(admin: Process) -> None:
            for job_id in stuck:
                # If it has not ended, the next round finds it again.
                with suppress(WrongState):
                    await admin.app.job(job_id).interrupt()

        if stuck:
            await self._world.process("admin").run(interrupt).task
        return bool(stuck)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The runtime draws its jitter from the global generator."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


@contextmanager
def _logged_errors() -> Iterator[list[str]]:
    """Mesh survives its own bugs by logging them, so an error in its log is a violation."""
    errors: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            errors.append(f"mesh logged: {self.format(record)}")

    logger, collector = logging.getLogger("mesh"), Collector()
    before = logger.level, logger.propagate, logger.handlers
    logger.setLevel(logging.ERROR)
    logger.propagate, logger.handlers = False, [collector]
    try:
        yield errors
    finally:
        level, logger.propagate, logger.handlers = before
        logger.setLevel(level)
