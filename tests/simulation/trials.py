"""Trials of load. A seed with small limits runs one. A new trial needs only `@trial`.

In some seeds the trial runs *alone*, before any fault or other client, and then its times and sizes
must keep within bounds. In the others it runs among the faults, where all other promises hold.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from math import ceil
from statistics import mean, median

from mesh.core.keys import job_key
from mesh.jsondata import Object
from mesh.router import shares
from mesh.store.queue import KEPT_SECONDS
from tests.simulation import conditions
from tests.simulation.client import Client
from tests.simulation.evidence import Bound, Evidence, JobRun, Measure
from tests.simulation.nemesis import Fleet
from tests.simulation.workload import LINE_BYTES, STOPPED, line, needs
from tests.simulation.world import UPKEEP_SECONDS, Process, World

_BACKLOG = 40
_WAITS = 16
_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.02
_LONGEST_CRASHING_SECONDS = 900
_PURGE_MINUTES = 15
"""Routers get one turn of their upkeep in each, so this takes longer than it really would."""
_HOUR_MS = 3_600_000
_HESITATION_SECONDS = 0.4 * KEPT_SECONDS
"""Too short for a caller to check its id again."""


class Scene:
    def __init__(
        self, world: World, fleet: Fleet, evidence: Evidence, client: Client, *, is_alone: bool
    ) -> None:
        self.world, self.server, self.random = world, world.server, world.random
        self.fleet, self.evidence, self.client, self.is_alone = fleet, evidence, client, is_alone

    async def stop_fleet(self) -> None:
        """So that a backlog forms. Among faults, the fleet is left to the nemesis."""
        if self.is_alone:
            await self.fleet.stop()

    async def start_fleet(self) -> None:
        if self.is_alone:
            await self.fleet.start()

    async def skip(self, seconds: float) -> None:
        # Not in the client's process, which is frozen meanwhile like all others.
        await asyncio.create_task(self.world.skip(seconds), context=Context())

    async def start_all(
        self, topic: str, each: list[Object], endings: tuple[str, ...] = ("completed",)
    ) -> None:
        await asyncio.gather(
            *(self.client.start(topic, {"ballast": "", **data}, endings) for data in each)
        )

    def jobs(self, topic: str) -> list[JobRun]:
        self.evidence.read(self.server.log)
        return [job for job in self.evidence.jobs.values() if job.head.topic == topic]

    async def until(self, condition: Callable[[], object]) -> None:
        """Among faults, it does not wait."""
        for _ in range(int(_PATIENCE_SECONDS / _POLL_SECONDS) if self.is_alone else 0):
            if condition():
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def until_idle(self) -> None:
        await self.until(lambda: not self.server.waiting() and not self.world.network.in_flight)

    def note(self, measure: Measure, what: str, found: float, most: float) -> None:
        if self.is_alone:
            self.evidence.bounds[measure].append(Bound(what, found, most))

    async def expect_end(
        self,
        what: str,
        jobs: Callable[[], list[JobRun]],
        since: int,
        trips: float,
        syncs: float,
        seconds: float = 0,
    ) -> None:
        """The jobs must end within so many round trips, syncs and seconds of a time."""
        if self.is_alone:
            await self.until(lambda: jobs() and all(job.head.finished for job in jobs()))
            ends = [job.events[-1]["at"] for job in jobs() if job.head.finished]
            end = max(ends) if ends and len(ends) == len(jobs()) else self.server.now_ms()
            network = self.world.network
            most = seconds + trips * network.round_trip + syncs * network.conditions.sync_time
            self.note("delay", f"{what}, in ms", end - since, most * 1000)

    def gathering(self, jobs: int) -> float:
        """A message that ends a job keeps its place in the window while expiries are gathered."""
        return jobs // self.window * self.client.app.backend.gather_seconds

    @property
    def window(self) -> int:
        assert self.world.network.conditions.window is not None
        return self.world.network.conditions.window


Trial = Callable[[Scene], Awaitable[None]]
TRIALS: list[Trial] = []


def trial(*graphs: str) -> Callable[[Trial], Trial]:
    def add(function: Trial) -> Trial:
        TRIALS.append(needs(function, graphs))
        return function

    return add


@trial("bulk", "single")
async def backlog_of_starts(scene: Scene) -> None:
    """A job of another graph waits for the writes of one window of starts, and for no more."""
    await scene.stop_fleet()
    await scene.start_all("bulk", [{}] * _BACKLOG)
    await scene.start_all("single", [{}])
    await scene.start_fleet()
    syncs = 10 + 3 * scene.fleet.routers * min(scene.window, _BACKLOG)
    what, now = "a job behind another graph's starts", scene.server.now_ms()
    await scene.expect_end(what, lambda: scene.jobs("single"), now, 8, syncs)


@trial("queued")
async def hot_key(scene: Scene) -> None:
    """A job with another key waits for the starts before it, which a busy router takes only so
    many at a time."""
    await scene.stop_fleet()
    await scene.start_all("queued", [{"key": scene.client.hot_key()} for _ in range(_BACKLOG)])
    await scene.start_all("queued", [{"key": "cold"}])
    await scene.start_fleet()

    def cold() -> list[JobRun]:
        return [job for job in scene.jobs("queued") if job.input["key"] == "cold"]

    trips, now = 12 + 4 * _BACKLOG / shares.BUSY_MESSAGES, scene.server.now_ms()
    await scene.expect_end(
        "a job behind a hot key", cold, now, trips, 4 * _BACKLOG, scene.gathering(_BACKLOG)
    )
    await scene.until_idle()
    # Several routers each keep the order of the starts that they take.
    if scene.fleet.routers == 1:
        for key in scene.world.network.conditions.hot_keys:
            jobs = [job for job in scene.jobs("queued") if job.input["key"] == key]
            granted = scene.evidence.granted
            by_start = sorted(jobs, key=lambda job: job.head.origin)
            by_grant = sorted(jobs, key=lambda job: granted.get(job.head.run_id, 0))
            out_of_turn = sum(a is not b for a, b in zip(by_start, by_grant, strict=True))
            scene.note("order", f"jobs that were granted {key} out of turn", out_of_turn, 0)


@trial("bulk")
async def backlog_of_large_starts(scene: Scene) -> None:
    """Some are in parts, and some come whole."""
    sizes = [2 * conditions.PART_BYTES] * 6 + [3 * conditions.KB] * 12
    await scene.stop_fleet()
    await scene.start_all("bulk", [{"ballast": scene.client.value(size)} for size in sizes])
    await scene.start_fleet()


@trial("wide")
async def many_large_tasks(scene: Scene) -> None:
    value = scene.client.value(conditions.PART_BYTES - 2000)
    await scene.start_all("wide", [{"items": [*range(12)], "value": value}])


async def _start_waits(scene: Scene, seconds: float | None, topic: str = "listen") -> list[str]:
    keys = [f"{scene.client.name}/{number}" for number in range(_WAITS)]
    data = [{"key": key, "seconds": seconds, "rounds": 1} for key in keys]
    await scene.start_all(topic, data, ("completed", "failed") if seconds else STOPPED)
    return keys


@trial("listen")
async def signals_for_many_keys(scene: Scene) -> None:
    """A whole window of them takes the round trips that one would."""
    keys = await _start_waits(scene, None)
    await scene.until_idle()
    await scene.stop_fleet()
    await asyncio.gather(*(scene.client.signal(key=key, size=0) for key in keys))
    await scene.start_fleet()
    trips, now = 10 + 10 * ceil(_WAITS / scene.window), scene.server.now_ms()
    what = f"the signals of {_WAITS} keys"
    await scene.expect_end(
        what, lambda: scene.jobs("listen"), now, trips, 4 * _WAITS, scene.gathering(_WAITS)
    )


@trial("listen", "race")
async def signals_at_the_deadline(scene: Scene) -> None:
    """They come at the last moment, or while no router runs. It may be another branch's."""
    seconds, is_restarted = 3, scene.random.random() < 0.5
    deadline = asyncio.get_running_loop().time() + seconds
    keys = await _start_waits(scene, seconds, scene.random.choice(["listen", "race"]))
    if is_restarted:
        await scene.until_idle()
        await scene.stop_fleet()
    await asyncio.sleep(deadline - asyncio.get_running_loop().time() - scene.random.random() / 5)
    await asyncio.gather(*(scene.client.signal(key=key) for key in keys))
    if is_restarted:
        await asyncio.sleep(2)
        await scene.start_fleet()


@trial("listen")
async def signals_with_ids(scene: Scene) -> None:
    costs = []
    for number in range(30 if scene.is_alone else 10):
        before = scene.server.bytes_written
        await scene.client.signal(id=f"signal-{number:032}", size=0)
        await scene.until_idle()
        costs.append(scene.server.bytes_written - before)
    # Now and then a record has the whole mailbox, which only the mean shows. A signal is sent
    # twice, and costs a third more whenever its copies go into two records.
    first = median(costs[:7])
    scene.note("signal", "the usual bytes for a late signal", median(costs[-7:]), 1.5 * first)
    scene.note("signal", "the mean bytes for a signal", mean(costs), 3 * first)


async def _cost_of(scene: Scene, topic: str, data: Object, holds: Object) -> int:
    """All bytes that are written for a job, in any stream, even those that are soon removed."""
    before = scene.server.bytes_written
    await scene.client.run(topic, {"ballast": "", **data}, holds=holds)
    await scene.until_idle()
    return scene.server.bytes_written - before


@trial("relay")
async def passed_value(scene: Scene) -> None:
    value = scene.client.value(size := scene.random.randint(6, 10) * conditions.PART_BYTES)
    cost = await _cost_of(scene, "relay", {"value": value}, {"value": value})
    scene.note("value", "the bytes for a passed value", cost, 3 * size)


@trial("conversation")
async def growing_value(scene: Scene) -> None:
    rounds = scene.random.randint(40, 44) if scene.is_alone else 12
    said = [line(number) for number in range(rounds)]
    cost = await _cost_of(scene, "conversation", {"rounds": rounds}, {"said": said})
    scene.note("value", "the bytes for a growing value", cost, 20 * rounds * LINE_BYTES)


@trial("long", "bulk")
async def long_handler(scene: Scene) -> None:
    """It runs for an hour. Among faults, it runs just long enough to be detached."""
    server = scene.server
    end = server.now_ms() + (_HOUR_MS if scene.is_alone else 13_000)
    await scene.start_all("long", [{"until": end}])
    if not scene.is_alone:
        return
    await scene.client.start("bulk", {"expire": 1}, id="brief")
    await asyncio.sleep(12)
    (stream, prefix), minutes = scene.client.app.backend.layout.journal(job_key("brief")), 0
    while any(server.streams[stream].select(f"{prefix}.>")) and minutes <= _PURGE_MINUTES:
        await scene.skip(60)
        await asyncio.sleep(UPKEEP_SECONDS)
        minutes += 1
    scene.note("purge", "the minutes until an expired job was purged", minutes, _PURGE_MINUTES)
    await scene.skip((end - server.now_ms()) / 1000)
    await scene.until(lambda: scene.jobs("long")[0].head.finished)


@trial("risky")
async def crashing_neighbours(scene: Scene) -> None:
    """Tasks that end their process keep coming, beside long ones that do no harm.

    Among faults there are only the harmless ones: nobody would restart the dead for long enough.
    """
    await scene.start_all("risky", [{"seconds": 45 if scene.is_alone else 2, "deadly": False}] * 2)
    if not scene.is_alone:
        return
    arrivals = {0, scene.random.randrange(30, 50), scene.random.randrange(50, 70)}
    for second in range(_LONGEST_CRASHING_SECONDS):
        if second in arrivals:
            await scene.start_all("risky", [{"seconds": 0, "deadly": True}], ("failed",))
        await asyncio.sleep(1)
        scene.fleet.replace_the_dead()
        if second > max(arrivals) and all(job.head.finished for job in scene.jobs("risky")):
            return


@trial("bulk", "nap")
async def rivals_for_an_id(scene: Scene) -> None:
    """Starts of different graphs want one id, many at once. Then a caller is overtaken."""
    data = {"ballast": "", "seconds": 1, "expire": 600}
    ids = [f"id-{number // 2}" for number in range(8)]
    topics = ["bulk", "nap"] * 4
    await asyncio.gather(
        *(scene.client.start(topic, data, id=id) for topic, id in zip(topics, ids, strict=True))
    )

    async def hesitate(process: Process) -> None:
        """It freezes between its read and its write. One of these times, the queue is swept."""
        slow = Client(process, scene.evidence, scene.random, scene.client.flows)
        for number in range(ceil(UPKEEP_SECONDS / _HESITATION_SECONDS)):
            process.connection.freeze_after = 0
            asyncio.get_running_loop().call_later(
                _HESITATION_SECONDS, wake, process, context=Context()
            )
            rival = scene.client.start("nap", data, id=f"late-{number}")
            rival = asyncio.create_task(rival, context=Context())
            await slow.start("nap", data, id=f"late-{number}")
            await rival

    def wake(process: Process) -> None:
        process.connection.freeze_after = None
        process.resume()

    if scene.is_alone:
        await scene.world.process("client").run(hesitate).task


@trial("single")
async def handed_tasks(scene: Scene) -> None:
    """Quick jobs keep coming. Alone, a worker freezes before its task comes, and routers die."""

    async def start_some(count: int) -> None:
        for _ in range(count):
            await scene.start_all("single", [{}])
            await asyncio.sleep(0.3)

    await start_some(6 if scene.is_alone else 15)
    if not scene.is_alone:
        return
    for worker in scene.fleet.in_role("worker")[:1]:
        scene.world.network.fault(worker.name, "pause")
        worker.pause()
        await start_some(2)
        await asyncio.sleep(15)
        worker.resume()
        await asyncio.sleep(5)
    for router in scene.fleet.in_role("router"):
        router.connection.fuse = scene.random.randint(1, 4)
    await start_some(3)
    await _replace_routers(scene)


@trial("listen", "consume")
async def passed_messages(scene: Scene) -> None:
    """Jobs wait and are signalled. Alone, the routers die in the midst of each round."""
    for number in range(3):
        key = f"{scene.client.name}/{number}"
        data = {"key": key, "seconds": 60, "rounds": 2}
        for router in scene.fleet.in_role("router", "both") if scene.is_alone else ():
            router.connection.fuse = scene.random.randint(1, 9)
        await scene.client.signal(key=key, size=0)
        await scene.start_all(
            scene.random.choice(["listen", "consume"]), [data], ("completed", "failed")
        )
        await scene.client.signal(key=key, size=0)
        await asyncio.sleep(0.5)
        if scene.is_alone:
            await _replace_routers(scene)


async def _replace_routers(scene: Scene) -> None:
    for member in scene.fleet.members:
        member.connection.fuse = None
    await scene.fleet.start()
