"""Tasks that a router hands straight to workers in other processes."""

import asyncio
from collections import Counter

import pytest

import mesh
from tests.protocol.stage import RECORD, staged
from tests.simulation.wire import Fate

HAND_OVER, ANSWER = r"notify .*\.worker\.\d+\.", r"notify .*\.router\.\d+"


class Fleet:
    """A router, and workers whose handler is known to be quick. It can be held up."""

    def __init__(self, stage):
        self.stage, self.calls, self.go = stage, [], asyncio.Event()
        self.go.set()

    def worker(self, **options):
        workers = mesh.Workers()

        @workers.on("quick", **options)
        async def quick(data, task):
            self.calls.append((task.job_id, process))
            if data.get("reports"):
                await task.progress({"step": 1})
            await self.go.wait()
            return {
                "run": task.guid,
                "attempt": 1,
                "length": 0,
                "padding": "x" * data.get("grow", 0),
            }

        process = self.stage.serve("worker", workers)
        return process

    async def start(self, workers=1, **options):
        self.router = self.stage.serve("router")
        self.workers = [self.worker(**options) for _ in range(workers)]
        while {process for _, process in self.calls} != {*self.workers}:
            await (await self.stage.start("single")).result(10)
        await asyncio.sleep(2)
        self.calls.clear()
        self._before = len(self.stage.logged(r"\.task\."))
        return self

    @property
    def queued(self):
        return len(self.stage.logged(r"\.task\.")) - self._before

    async def hold(self):
        self.go.clear()
        job = await self.stage.start("single")
        await self.stage.until(lambda: self.calls)
        assert not self.queued
        return job

    async def run(self, count, topic="single", **data):
        jobs = await asyncio.gather(*(self.stage.start(topic, **data) for _ in range(count)))
        return await asyncio.gather(*(job.result(60) for job in jobs))


@staged
async def test_steps_cost_only_their_records_and_are_spread_over_the_workers(stage):
    fleet = await Fleet(stage).start(workers=2)
    replies, committer = len(stage.logged(r"\.reply$")), fleet.router.service.router.committer
    reads = committer.reads
    await fleet.run(20, "sequence")
    await asyncio.sleep(30)
    assert (fleet.queued, len(stage.logged(r"\.reply$")), committer.reads) == (0, replies, reads)
    assert [*Counter(process for _, process in fleet.calls).values()] == [30, 30]


@staged
async def test_a_topic_of_unknown_speed_is_not_handed_over(stage):
    stage.serve("router")
    Fleet(stage).worker()
    await asyncio.sleep(3)
    await (await stage.start("single")).result(10)
    assert stage.logged(r"\.task\.")


@pytest.mark.parametrize("after", [0, 0.5, 2.5, 5, 30])
@pytest.mark.parametrize("fault", ["crash", "pause", "stop"])
@staged
async def test_the_loss_of_its_router_makes_no_handler_run_again(stage, fault, after):
    fleet = await Fleet(stage).start()
    job = await fleet.hold()
    getattr(fleet.router, fault)()
    stage.serve("router")
    await asyncio.sleep(after)
    fleet.go.set()
    await job.result(20)
    fleet.router.resume()
    await asyncio.sleep(30)
    assert len(fleet.calls) == 1


@staged
async def test_a_reply_that_its_router_never_recorded_comes_through_the_queue(stage):
    fleet = await Fleet(stage).start()
    stage.trap(fleet.router, RECORD, Fate.FATAL, after=1)
    job = await stage.start("progress")
    await stage.until(lambda: not fleet.router.running)
    stage.serve("router")
    await job.result(20)
    await asyncio.sleep(30)
    assert len(fleet.calls) == len(stage.events(job, "progress")) == 1


@pytest.mark.parametrize("lost", ["task", "answer", "confirmation"])
@staged
async def test_a_lost_notice_costs_only_time(stage, lost):
    fleet = await Fleet(stage).start()
    sender, pattern = (fleet.workers[0], ANSWER) if lost == "answer" else (fleet.router, HAND_OVER)
    trap = stage.trap(sender, pattern, Fate.LOST, after=lost == "confirmation")
    await (await stage.start("single")).result(5)
    await trap.wait()
    await asyncio.sleep(30)
    assert len(fleet.calls) == 1
    assert not await stage.app.dead_letters.list()


@pytest.mark.parametrize("after", [0, 0.9, 2.9, 3.5, 20])
@pytest.mark.parametrize("fault", ["crash", "pause"])
@staged
async def test_a_lost_worker_loses_its_task_within_15_seconds(stage, fault, after):
    fleet = await Fleet(stage).start()
    await fleet.hold()
    fleet.worker()
    await asyncio.sleep(after)
    getattr(fleet.workers[0], fault)()
    began = stage.server.now_ms()
    await stage.until(lambda: len(fleet.calls) == 2)
    assert stage.server.now_ms() - began < 15_000


@staged
async def test_a_task_that_reaches_a_stalled_worker_late_does_not_start_there(stage):
    fleet = await Fleet(stage).start()
    fleet.workers[0].pause()
    job = await stage.start("single")
    await asyncio.sleep(0.1)
    assert not fleet.queued
    other = fleet.worker()
    await job.result(30)
    fleet.workers[0].resume()
    await asyncio.sleep(30)
    assert fleet.calls == [(job.id, other)]


@staged
async def test_a_worker_that_stops_holds_no_job_up(stage):
    fleet = await Fleet(stage).start(workers=2)
    stage.network.weather.latency = 0.01
    running = asyncio.create_task(fleet.run(5, "cycle", rounds=20))
    await stage.until(lambda: len(fleet.calls) > 20)
    began = stage.server.now_ms()
    fleet.workers[0].stop()
    await running
    assert stage.server.now_ms() - began < 2500
    await asyncio.sleep(30)
    assert len(fleet.calls) == 100


@staged
async def test_what_a_worker_has_no_room_for_is_queued(stage):
    fleet = await Fleet(stage).start(max_concurrent_tasks=2)
    fleet.go.clear()
    running = asyncio.create_task(fleet.run(40))
    await asyncio.sleep(2)
    assert (len(fleet.calls), fleet.queued) == (2, 38)
    fleet.go.set()
    await running
    assert len(fleet.calls) == 40


@staged
async def test_a_paused_topic_is_not_handed_over(stage):
    fleet = await Fleet(stage).start()
    await stage.app.throttle("quick", paused=True)
    await stage.start("single")
    await asyncio.sleep(10)
    assert (fleet.calls, fleet.queued) == ([], 1)


@staged
async def test_large_inputs_and_results_go_through_the_streams(stage):
    fleet = await Fleet(stage).start()
    await fleet.run(1, "sequence", grow=600_000)
    await asyncio.sleep(30)
    assert (len(fleet.calls), fleet.queued) == (3, 1)
    assert len(stage.logged(r"\.reply$")[-2].data) > 600_000


@pytest.mark.parametrize("after", [1, 5, 6.3, 7.3, 9])
@staged
async def test_a_task_stays_with_a_worker_that_drains(stage, after):
    fleet = await Fleet(stage).start()
    job = await fleet.hold()
    fleet.worker()
    await asyncio.sleep(after)
    await fleet.workers[0].service.pool.stop_taking()
    await asyncio.sleep(5)
    fleet.go.set()
    await job.result(20)
    assert len(fleet.calls) == 1


@staged
async def test_a_result_does_not_overtake_progress_that_was_lost(stage):
    fleet = await Fleet(stage).start()
    stage.trap(fleet.workers[0], ANSWER, Fate.LOST)
    fleet.go.clear()
    job = await stage.start("progress")
    await asyncio.sleep(0.2)
    fleet.go.set()
    await job.result(20)
    assert len(fleet.calls) == len(stage.events(job, "progress")) == 1


@pytest.mark.parametrize(("patience", "queued"), [(5, 2), (59, 2), (60, 1)])
@staged
async def test_a_task_with_a_short_queue_timeout_is_queued(stage, patience, queued):
    stage.serve("router")
    stage.serve("worker")
    for _ in range(2):
        await (await stage.start("deadline", seconds=0, patience=patience)).result(10)
        await asyncio.sleep(2)
    assert len(stage.logged(r"\.task\.")) == queued


@staged
async def test_a_queue_timeout_ends_a_task_that_was_handed_to_a_lost_worker(stage):
    stage.serve("router")
    worker = stage.serve("worker")
    await (await stage.start("deadline", seconds=0)).result(10)
    await asyncio.sleep(2)
    worker.crash()
    job = await stage.start("deadline", seconds=0, patience=60)
    with pytest.raises(mesh.JobFailed, match="started the task in 60 s"):
        await job.result(15 + 60)


async def handed_a_timed_task(stage, seconds):
    stage.serve("router")
    worker = stage.serve("worker")
    await (await stage.start("deadline", seconds=0)).result(10)
    await asyncio.sleep(2)
    job = await stage.start("deadline", seconds=seconds)
    await stage.until(lambda: len(stage.runs()) == 2)
    assert len(stage.logged(r"\.task\.")) == 1
    return job, worker


def failures(stage, job):
    return [each["code"] for each in stage.events(job, "failed")]


@staged
async def test_a_handed_task_times_out_in_its_worker(stage):
    job, _ = await handed_a_timed_task(stage, 30)
    await asyncio.sleep(1.1)
    assert failures(stage, job) == [408]


@staged
async def test_a_lost_workers_task_does_not_time_out_while_it_waits_for_another(stage):
    job, worker = await handed_a_timed_task(stage, 0.9)
    worker.pause()
    await asyncio.sleep(60)
    stage.serve("worker")
    await job.result(20)
    assert failures(stage, job) == []


@staged
async def test_another_worker_has_the_whole_timeout_for_a_lost_workers_task(stage):
    job, worker = await handed_a_timed_task(stage, 0.9)
    worker.pause()
    stage.serve("worker")
    await job.result(20)
    assert failures(stage, job) == []


class Waiters:
    """Processes whose handler waits for as long as its job says, each with `SLOTS` for it."""

    SLOTS = 4

    def __init__(self, stage):
        self.stage, self.calls, self.running, self.most = stage, [], Counter(), 0

    def serve(self, role):
        workers = mesh.Workers()

        @workers.on("quick", max_concurrent_tasks=self.SLOTS)
        async def quick(task):
            self.calls.append(process)
            self.running[process] += 1
            self.most = max(self.most, self.running[process])
            await asyncio.sleep(self.seconds)
            self.running[process] -= 1
            return {"run": task.guid, "attempt": 1, "length": 0}

        process = self.stage.serve(role, workers)
        return process

    async def start(self, layout, seconds):
        self.seconds = seconds
        if layout == "apart":
            self.stage.serve("router")
        self.first = self.serve("worker" if layout == "apart" else "both")
        await self.run(1)
        await asyncio.sleep(2)
        return self

    async def run(self, count):
        """Gives how many of the tasks went through the task stream."""
        stage, before = self.stage, len(self.stage.logged(r"\.task\."))
        self.calls.clear()
        jobs = await asyncio.gather(*(stage.start("single") for _ in range(count)))
        await asyncio.gather(*(job.result(60) for job in jobs))
        assert len(self.calls) == count and self.most <= self.SLOTS
        return len(stage.logged(r"\.task\.")) - before


@pytest.mark.parametrize(
    ("seconds", "queued"), [(0.016, 60 - 4 - 36), (0.0625, 60 - 4 - 12), (0.25, 60 - 4)]
)
@pytest.mark.parametrize("layout", ["together", "apart"])
@staged
async def test_a_busy_worker_is_handed_what_it_will_start_in_a_moment(
    stage, layout, seconds, queued
):
    waiters = await Waiters(stage).start(layout, seconds)
    assert await waiters.run(60) == queued


@pytest.mark.parametrize("layout", ["together", "apart"])
@staged
async def test_a_new_workers_free_slots_come_before_a_wait(stage, layout):
    waiters = await Waiters(stage).start(layout, 0.05)
    new = waiters.serve("worker")
    await asyncio.sleep(2)
    assert await waiters.run(8) == 0
    assert Counter(waiters.calls) == {waiters.first: 4, new: 4}


@pytest.mark.parametrize("layout", ["together", "apart"])
@staged
async def test_a_new_worker_is_not_handed_a_topic_that_is_slow_elsewhere(stage, layout):
    waiters = await Waiters(stage).start(layout, 1.5)
    waiters.serve("worker")
    await asyncio.sleep(2)
    assert await waiters.run(4) == 4


@pytest.mark.parametrize("layout", ["together", "apart"])
@staged
async def test_tasks_that_wait_behind_stuck_ones_go_to_another_worker(stage, layout):
    waiters = await Waiters(stage).start(layout, 0.05)
    waiters.seconds = 30
    running = asyncio.create_task(waiters.run(8))
    await asyncio.sleep(0.1)
    new = waiters.serve("worker")
    await asyncio.sleep(1)
    assert waiters.running == {waiters.first: 4, new: 4}
    assert await running == 4


@pytest.mark.parametrize("layout", ["together", "apart"])
@staged
async def test_a_task_that_only_waited_does_not_run_once_its_job_has_ended(stage, layout):
    waiters = await Waiters(stage).start(layout, 0.05)
    waiters.seconds = 30
    jobs = [await stage.start("single") for _ in range(12)]
    await asyncio.sleep(5)
    for job in jobs:
        await job.interrupt()
    await asyncio.sleep(120)
    # A worker that polls takes the first, and hands it back. Nobody can tell that it never ran.
    assert len(waiters.calls) <= 1 + waiters.SLOTS + 1
