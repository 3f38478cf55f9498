"""The fleet of routers and workers, and the misfortunes that befall it."""

import asyncio
from collections.abc import Awaitable, Callable
from random import Random

from mesh.transport.port import ACK_WAIT_SECONDS
from tests.simulation.evidence import Evidence
from tests.simulation.wire import Weather
from tests.simulation.workload import workers
from tests.simulation.world import Process, World

LONG_OUTAGE_SECONDS = 40 * 86_400
"""Longer than every window, timer and expiry."""
_POLL_SECONDS = 0.005
_CLEAR_CHANCE = 0.25
"""That only processes fail and hand-overs are lost. Then little excuses a handler's second run."""
FLEETS = (
    ("both",),
    ("both", "both"),
    ("router", "worker"),
    ("router", "router", "worker"),
    ("both", "router", "worker"),
    ("router", "router", "worker", "worker"),
)


def choose_weather(random: Random) -> Weather:
    """Each fault is absent from some seeds, so that it cannot hide the others."""

    def chance(most: float) -> float:
        return random.choice([0, most / 5, most])

    return Weather(
        latency=random.choice([0.001, 0.005, 0.03]),
        lost=chance(0.03),
        unanswered=chance(0.05),
        late=chance(0.08),
        lost_posts=chance(0.15),
        lost_arrivals=chance(0.03),
        delayed=chance(0.2),
        duplicated=chance(0.2),
        stale=chance(0.9),
        lost_hand_overs=chance(0.3),
    )


class Fleet:
    def __init__(self, world: World, evidence: Evidence, roles: tuple[str, ...]) -> None:
        self._world, self._evidence, self._roles = world, evidence, roles
        self.members = [self.launch(role) for role in self._roles]

    def launch(self, role: str) -> Process:
        process = self._world.process(role)
        handlers = None if role == "router" else workers(process, self._evidence)
        slots = self._world.random.choice([3, 100])
        options = {"router": role != "worker", "max_concurrent_tasks": slots, "drain_timeout": 0.2}
        return process.run(lambda process: process.serve(handlers, **options))

    @property
    def routers(self) -> int:
        return sum(role != "worker" for role in self._roles)

    def in_role(self, *roles: str) -> list[Process]:
        return [each for each, role in zip(self.members, self._roles, strict=True) if role in roles]

    async def stop(self) -> None:
        for member in self.members:
            member.stop()
        await asyncio.wait([member.task for member in self.members])

    async def start(self) -> None:
        """Returns once all take work. It is not for use among faults."""
        self.replace_the_dead()
        while any(member.service is None and member.running for member in self.members):
            await asyncio.sleep(_POLL_SECONDS)

    def replace_the_dead(self) -> None:
        self.members = [
            member if member.running else self.launch(role)
            for member, role in zip(self.members, self._roles, strict=True)
        ]


class Nemesis:
    def __init__(self, world: World, fleet: Fleet, clients: list[Process]) -> None:
        self._world, self._fleet, self._clients = world, fleet, clients
        self._random, self._network = world.random, world.network

    async def rage(self, seconds: float) -> None:
        random, loop = self._random, asyncio.get_running_loop()
        misfortunes: list[Callable[[], Awaitable[None]]] = [
            self._crash,
            self._crash,
            self._crash_client,
            self._stop,
            self._pause,
        ]
        if random.random() < _CLEAR_CHANCE:
            self._network.weather = Weather(lost_hand_overs=random.choice([0.05, 0.3]))
        else:
            self._network.weather = choose_weather(random)
            misfortunes += [
                self._pause_for_minutes,
                self._restart_server,
                self._stop_everything,
                self._let_minutes_pass,
            ]
        some = random.randint(2, min(6, len(misfortunes)))
        chosen, end = random.sample(misfortunes, some), loop.time() + seconds
        while loop.time() < end:
            await asyncio.sleep(random.expovariate(1.5))
            self._fleet.replace_the_dead()
            await random.choice(chosen)()
        self._network.weather = Weather()
        for process in self._world.processes:
            process.connection.fuse = None

    async def _crash(self) -> None:
        self._random.choice(self._fleet.members).connection.fuse = self._random.randrange(12)

    async def _crash_client(self) -> None:
        if self._clients:
            self._random.choice(self._clients).connection.fuse = self._random.randrange(3)

    async def _stop(self) -> None:
        victim = self._random.choice(self._fleet.members)
        self._network.fault(victim.name, "stop")
        victim.stop()

    async def _pause(self) -> None:
        victim = await self._freeze()
        asyncio.get_running_loop().call_later(self._random.choice([1, 12, 15]), victim.resume)

    async def _pause_for_minutes(self) -> None:
        """The victim wakes to find its work done by others, and perhaps purged."""
        victim = await self._freeze()
        stand_in = self._fleet.launch("both")
        await asyncio.sleep(ACK_WAIT_SECONDS + 1)
        await self._let_minutes_pass(6)
        stand_in.stop()
        victim.resume()

    async def _freeze(self) -> Process:
        victim = self._random.choice(self._fleet.members)
        victim.connection.freeze_after = self._random.randrange(10)
        await asyncio.sleep(0.5)
        victim.connection.freeze_after = None
        victim.pause()
        self._network.fault(victim.name, "pause")
        return victim

    async def _restart_server(self) -> None:
        self._network.fault("server", "restart")
        self._world.server.crash()
        await asyncio.sleep(self._random.random() ** 2)
        self._world.server.up = True

    async def _stop_everything(self) -> None:
        self._network.fault("world", "outage")
        for member in self._fleet.members:
            if self._random.random() < 0.7:
                member.crash()
        await self._skip(LONG_OUTAGE_SECONDS)
        self._fleet.replace_the_dead()

    async def _let_minutes_pass(self, minutes: int = 0) -> None:
        """Enough for the watermark to move, so for ids to be forgotten and jobs to be purged."""
        self._network.fault("world", "minutes")
        for _ in range(minutes or self._random.randint(1, 4)):
            await self._skip(61)
            # A new router looks at the watermark at once.
            visitor = self._fleet.launch("router")
            await asyncio.sleep(0.3 + 30 * self._network.conditions.link_delay)
            visitor.stop()

    async def _skip(self, seconds: float) -> None:
        # A caller that slept through this would repeat its write far past the protocol's minute.
        for client in self._clients:
            if client.running:
                client.crash()
        await self._world.skip(seconds)
