"""Messages that kill their process."""

import asyncio

import pytest

import mesh
from mesh.router import intake
from tests.protocol.stage import staged
from tests.simulation.wire import Fate
from tests.simulation.workload import workers


def keep_serving(stage, role, is_poison=lambda task: False):
    """Restart a process whenever it dies. Gives the list of the dead."""
    dead = []

    def launch():
        process = stage.process(role)
        handlers = workers(process, stage.evidence)

        @handlers.middleware
        async def die(task, proceed):
            if is_poison(task):
                process.crash()
                await asyncio.Future()
            return await proceed()

        return process.run(lambda process: process.serve(handlers, router=role != "worker"))

    async def supervise():
        while True:
            process = launch()
            while process.running:
                await asyncio.sleep(0.5)
            dead.append(process)

    stage.supervisor = asyncio.create_task(supervise())
    return dead


def poison_records(stage, text):
    """Whoever is about to record this text dies."""
    append = stage.connection_class.append

    class Fragile(stage.connection_class):
        def append(self, subject, data, headers=None, expect=None):
            if subject.endswith(".record") and text in data and self.alive:
                self.cut()
            return append(self, subject, data, headers, expect)

    stage.connection_class = Fragile


@pytest.mark.parametrize("role", ["worker", "both"])
@pytest.mark.parametrize("poison_first", [False, True])
@staged
async def test_a_task_that_kills_its_process_fails_its_job_alone(stage, role, poison_first):
    if role == "worker":
        stage.serve("router")
    jobs = {}
    for id in sorted(["poison", "brief", "long"], reverse=poison_first):
        jobs[id] = await stage.start("join", id, seconds=40 if id == "long" else 0)
    dead = keep_serving(stage, role, lambda task: task.job_id == "poison" and task.topic == "slow")
    with pytest.raises(mesh.JobFailed, match="died 3 times") as failure:
        await jobs.pop("poison").result(600)
    assert failure.value.code == 599
    for job in jobs.values():
        assert await job.result(600) == {"joined": True}
    # The shortcut, three deliveries, groups of up to four and of two, once beside the long handler
    # that it has waited for in vain, and three times alone.
    assert 5 <= len(dead) - (role == "both") <= 9
    (letter,) = await stage.app.dead_letters.list()
    assert letter.subject == "mesh.sim.task.normal.slow"


@pytest.mark.parametrize("poison_first", [False, True])
@staged
async def test_a_start_that_kills_its_router_fails_its_job_alone(stage, poison_first):
    poison_records(stage, b"deadly")
    jobs = {}
    for id in sorted(["poison", "brief", "long"], reverse=poison_first):
        mark = "deadly" if id == "poison" else ""
        jobs[id] = await stage.start("join", id, seconds=40 if id == "long" else 0, mark=mark)
    dead = keep_serving(stage, "both")
    with pytest.raises(mesh.JobFailed, match="died 3 times"):
        await jobs.pop("poison").result(600)
    for job in jobs.values():
        assert await job.result(600) == {"joined": True}
    # Two deliveries, a group of three and one of two, and three times alone.
    assert len(dead) == 7
    assert [reason for reason, body in stage.evidence.dead if b"deadly" in body]


@staged
async def test_a_reply_that_kills_its_router_fails_its_job_and_spares_a_long_task(stage):
    poison_records(stage, b"x" * 77)
    long = await stage.start("join", seconds=40)
    keep_serving(stage, "both")
    await asyncio.sleep(2)
    poison = await stage.start("sequence", grow=77)
    with pytest.raises(mesh.JobFailed, match="died 3 times"):
        await poison.result(900)
    assert await long.result(900) == {"joined": True}


@staged
async def test_a_signal_that_kills_its_router_does_not_take_the_next_with_it(stage):
    poison_records(stage, b"deadly")
    job = await stage.listen()
    await stage.signal("deadly")
    await stage.signal("harmless")
    keep_serving(stage, "both")
    await job.result(600)
    assert stage.heard(job) == ["harmless"]
    assert len(stage.evidence.dead) == 1
    assert stage.evidence.is_dead("deadly")


@staged
async def test_a_poison_message_still_has_its_recorded_effects_sent(stage):
    release = stage.withhold('"type":"acquire"')
    first = stage.serve("router")
    job = await stage.start("limited", key="key", seconds=0)
    await asyncio.sleep(1)
    first.crash()
    release()
    while not stage.evidence.dead:
        last = stage.serve("both")
        stage.trap(last, r"append .*\.step", Fate.FATAL)
        await stage.until(lambda last=last: not last.running or stage.evidence.dead)
    stage.serve("both")
    await job.result(60)


@staged
async def test_clean_stops_count_as_no_crashes(stage):
    stage.serve("router")
    job = await stage.start("join", seconds=40)
    for _ in range(8):
        worker = stage.serve("worker")
        await asyncio.sleep(2)
        worker.stop()
        await worker.task
    stage.serve("worker")
    assert await job.result(60) == {"joined": True}


@staged
async def test_a_server_that_forgets_its_counts_does_not_forget_the_crashes(stage):
    stage.serve("router")
    job = await stage.start("single")
    dead = keep_serving(stage, "worker", lambda task: True)
    await stage.until(lambda: len(dead) == 4)
    stage.server.crash()
    stage.server.up = True
    with pytest.raises(mesh.JobFailed, match="died 3 times"):
        await job.result(600)
    assert len(dead) == 4 + 2 + 1


@staged
async def test_poison_of_a_newer_format_is_left_to_a_newer_mesh(stage, monkeypatch):
    def classify_or_die(layout, delivery, raw):
        if len(dead) < 5:
            stage.processes[-1].crash()
        return classify(layout, delivery, raw)

    classify = intake.classify
    monkeypatch.setattr(intake, "classify", classify_or_die)
    sequence = stage.server.append(stage.layout.step, b'{"format":99}', None, None)
    dead = keep_serving(stage, "both")
    await stage.until(lambda: len(dead) == 5)
    await asyncio.sleep(60)
    assert [each.sequence for each in stage.server.waiting()] == [sequence]
    assert not stage.evidence.dead
