"""Tasks that end their process, and the healthy ones beside them."""

import asyncio
import gc
import random
import weakref
from contextlib import suppress

import pytest

import mesh
from tests.protocol.stage import staged
from tests.support.flows import chain, flow, until, worker

TOPICS = ("one", "other")


class Fleet:
    """Worker processes in virtual time, which start again when they die."""

    def __init__(self, stage):
        self.stage, self.supervisors = stage, []
        self.deaths = []
        """For each, the job that caused it and how many other handlers were running."""
        self.most_at_once = 0
        """In the newest process."""

    async def set_up(self):
        graphs = [chain(topic, worker(topic)) for topic in TOPICS]
        await self.stage.app.deploy(flow(self.stage.app, *graphs, version="3"))
        self.stage.serve("router")
        return self

    def start(self, id, seconds, topic="one", **data):
        """With `kills`, it ends its process. With `child`, it first waits for such a job."""
        return self.stage.start(topic, id, seconds=seconds, **data)

    async def serve(self, processes=1):
        await asyncio.sleep(1)
        self.supervisors += [asyncio.create_task(self._supervise()) for _ in range(processes)]

    async def _supervise(self):
        while True:
            process, self.most_at_once = self.stage.process("worker"), 0
            process.run(lambda process: process.serve(self._workers(process), router=False))
            while process.running:
                await asyncio.sleep(0.5)

    def _workers(self, process):
        workers, running = mesh.Workers(), set()

        async def handle(data, task):
            if "child" in data:
                name = f"child of {task.job_id}"
                with suppress(mesh.DuplicateJob):
                    await process.app.publish("other", {"token": name, **data["child"]}, id=name)
                with suppress(mesh.JobFailed):
                    await process.app.job(name).result(None)
            running.add(task.job_id)
            self.most_at_once = max(self.most_at_once, len(running))
            if data["seconds"]:
                await asyncio.sleep(data["seconds"])
            if data.get("kills"):
                self.deaths.append((task.job_id, len(running) - 1))
                process.crash()
                await asyncio.Future()
            running.remove(task.job_id)

        for topic in TOPICS:
            workers.on(topic)(handle)
        return workers

    async def given_up(self, job, seconds=3000):
        with pytest.raises(mesh.JobFailed, match="died 3 times"):
            await job.result(seconds)
        assert self.deaths.count((job.id, 0)) >= 3


async def all_complete(jobs, seconds=3000):
    await asyncio.gather(*(job.result(seconds) for job in jobs))


@staged
async def test_a_task_that_is_always_alone_is_given_up_after_five_deaths(stage):
    fleet = await Fleet(stage).set_up()
    job = await fleet.start("bad", 0, kills=True)
    await fleet.serve()
    await fleet.given_up(job)
    assert len(fleet.deaths) == 5


@pytest.mark.parametrize(("place", "seconds"), [(0, 3), (20, 3), (39, 3), (0, 100), (39, 100)])
@staged
async def test_the_neighbours_of_a_poison_task_do_not_run_one_at_a_time(stage, place, seconds):
    fleet = await Fleet(stage).set_up()
    jobs = [
        await fleet.start(f"job {n}", 1 if n == place else seconds, kills=n == place)
        for n in range(40)
    ]
    await fleet.serve()
    await fleet.given_up(jobs.pop(place))
    assert len(fleet.deaths) <= 11
    # The last death's tasks take ten seconds to come back, and then all that are left run at once.
    await all_complete(jobs, seconds + 15)
    await all_complete([await fleet.start(f"later {n}", 3) for n in range(40)], 4)


@staged
async def test_long_tasks_regain_their_concurrency_after_crashes_from_outside(stage):
    fleet = await Fleet(stage).set_up()
    jobs = [await fleet.start(f"job {n}", 200) for n in range(30)]
    await fleet.serve()
    for _ in range(4):
        await until(lambda: fleet.most_at_once == 30, 100)
        await asyncio.sleep(10)
        stage.processes[-1].crash()
        await asyncio.sleep(1)
    await all_complete(jobs, 300)
    assert fleet.most_at_once == 30


@staged
async def test_a_healthy_task_outlives_any_number_of_new_tasks_that_kill_at_once(stage):
    fleet = await Fleet(stage).set_up()
    healthy, bad = await fleet.start("healthy", 60), []
    await fleet.serve()
    for number in range(6):
        await asyncio.sleep(22)
        bad.append(await fleet.start(f"bad {number}", 0, "other", kills=True))
    for job in bad:
        await fleet.given_up(job)
    await all_complete([healthy])


@staged
async def test_a_task_that_kills_late_is_given_up_too(stage):
    fleet = await Fleet(stage).set_up()
    jobs = [await fleet.start(f"job {n}", 50) for n in range(4)]
    bad = await fleet.start("bad", 30, kills=True)
    await fleet.serve()
    await fleet.given_up(bad)
    await all_complete(jobs)


@staged
async def test_a_task_that_waits_to_be_alone_lets_others_run_and_spares_a_long_one(stage):
    fleet = await Fleet(stage).set_up()
    bad = await fleet.start("bad", 0, kills=True)
    await fleet.serve()
    await stage.until(lambda: len(fleet.deaths) == 3)
    long = await fleet.start("long", 120, "other")
    await asyncio.sleep(30)
    await all_complete([await fleet.start("brief", 1)], 2)
    await all_complete([long], 100)
    assert len(fleet.deaths) == 3
    await fleet.given_up(bad)


@staged
async def test_a_handler_that_waits_for_a_poison_task_is_not_blamed_for_it(stage):
    fleet = await Fleet(stage).set_up()
    parent = await fleet.start("parent", 0, child={"seconds": 0, "kills": True})
    await fleet.serve()
    await all_complete([parent])
    await fleet.given_up(stage.app.job("child of parent"))


@staged
async def test_a_handler_that_kills_after_a_wait_is_given_up(stage):
    fleet = await Fleet(stage).set_up()
    jobs = [await fleet.start(f"job {n}", 2) for n in range(3)]
    parent = await fleet.start("parent", 0, kills=True, child={"seconds": 2})
    await fleet.serve()
    await fleet.given_up(parent)
    await all_complete(jobs)


@pytest.mark.parametrize("seed", range(6))
@staged
async def test_exactly_the_tasks_that_kill_are_given_up(stage, seed):
    chance, fleet = random.Random(seed), await Fleet(stage).set_up()
    await fleet.serve(chance.choice([1, 2, 3]))
    good, bad = [], []
    for number in range(20):
        kills, seconds = chance.random() < 0.15, chance.choice([0, 0.1, 2, 8, 30])
        job = await fleet.start(f"job {number}", seconds, chance.choice(TOPICS), kills=kills)
        (bad if kills else good).append(job)
        await asyncio.sleep(chance.choice([0, 0, 0, 5]))
    for job in bad:
        await fleet.given_up(job)
    await all_complete(good)


def test_a_process_that_has_died_leaves_nothing_in_memory():
    backends = []

    @staged
    async def die(stage):
        process = stage.serve("worker")
        await asyncio.sleep(1)
        backends.append(weakref.ref(process.app.backend))
        process.crash()

    die()
    gc.collect()
    assert [each() for each in backends] == [None]


async def test_a_real_process_is_killed_until_the_one_task_is_given_up(project, nats_url):
    project.write_workers("""
        @workers.on("work")
        async def work(data):
            await asyncio.sleep(0.2 if data["kills"] else 1)
            if data["kills"]:
                os._exit(1)
    """)

    async def supervise():
        while True:
            process = project.start("serve", "--no-router", "--workers", "workers.py").process
            await until(lambda process=process: process.poll() is not None, None)

    async with mesh.connect(project.app, nats_url) as app, app.serve():
        await app.deploy(flow(app, chain("go", worker("work"))))
        good, bad = [await app.publish("go", {"kills": kills}) for kills in (False, True)]
        supervisor = asyncio.create_task(supervise())
        try:
            with pytest.raises(mesh.JobFailed, match="died 3 times"):
                await bad.result(100)
            await good.result(30)
        finally:
            supervisor.cancel()
