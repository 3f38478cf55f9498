import asyncio

import pytest

from mesh.core.format.messages import PastState, Rewind
from mesh.core.format.steps import Branch
from mesh.transport import parts
from tests.protocol.stage import FREEZE, RECORD, staged
from tests.simulation.wire import Fate


@pytest.mark.parametrize("effect", [r"\.task\.", r"\.event\.", r"\.slot\."])
@staged
async def test_an_effect_outlives_the_router_that_recorded_it(stage, effect):
    death = stage.trap(stage.serve("router"), f"append .*{effect}", Fate.FATAL)
    stage.serve("worker")
    job = await stage.start("sequence")
    await death.wait()
    stage.serve("router")
    await job.result(60)
    await stage.quiet()
    assert stage.runs() == ["first", "second", "third"]
    assert len(stage.logged(r"\.event\.")) == 1
    assert [job.head.topic for job in stage.evidence.jobs.values()] == [
        "sequence",
        "follower",
    ]


@staged
async def test_the_outbox_does_not_grow_with_the_rounds(stage):
    stage.serve("router"), stage.serve("worker")
    job = await stage.start("cycle", rounds=30)
    await job.result(60)
    assert max(len(each["tables"].get("outbox", ())) for each in stage.records(job)) <= 3


@staged
async def test_in_a_group_each_message_answers_for_its_own_effects(stage):
    first = stage.serve("router")
    job = await stage.start("each", items=list("abcdef"))
    await stage.quiet_router()
    first.crash()
    worker = stage.serve("worker")
    await stage.until(lambda: len(stage.logged("reply")) == 3)
    worker.crash()

    second = stage.serve("router")
    await stage.trap(second, r"append .*\.task\.", Fate.LOST, after=2).wait()
    await asyncio.sleep(0.1)
    second.crash()
    assert len(stage.records(job)) < 4, "the replies shared a record"
    assert [m.sequence for m in stage.server.waiting() if m.subject.endswith("reply")] == [
        stage.logged("reply")[2].sequence
    ]
    stage.serve("both")
    assert await job.result(60) == {"lengths": [1] * 6}
    assert len(stage.runs()) == 6


@staged
async def test_a_stale_cache_drops_no_reply(stage):
    stale = stage.serve("router")
    job = await stage.start("sequence")
    await stage.quiet_router()
    stale.connection.freeze()
    other = stage.serve("router")
    frozen = stage.trap(other, "acknowledge", FREEZE)
    release = stage.withhold('"aid":"second"', on="task")
    stage.serve("worker")
    await frozen.wait()
    await asyncio.sleep(0.05)
    release()
    await stage.until(lambda: len(stage.logged("reply")) == 2)
    # The cached job has yet to hear of the step that this reply is for.
    stale.resume()
    await job.result(5)
    assert stage.runs() == ["first", "second", "third"]


@staged
async def test_a_replica_that_lags_hides_no_record(stage, inline_values):
    stage.network.weather.stale = 1
    first = stage.serve("both")
    death = stage.trap(first, RECORD, Fate.FATAL, after=6)
    job = await stage.start("cycle", rounds=10, padding="x" * 50_000)
    await death.wait()
    stage.serve("both")
    assert await job.result(60) == {"count": 10}
    assert stage.network.faults["stale scan"]


@pytest.mark.parametrize("role", ["router", "both"])
@pytest.mark.parametrize("fate", [Fate.UNANSWERED, Fate.LATE, Fate.LOST])
@pytest.mark.parametrize("record", range(4))
@staged
async def test_an_append_in_doubt_counts_once(stage, role, fate, record):
    doubt = stage.trap(stage.serve(role), RECORD, fate, after=record)
    stage.serve("worker")
    job = await stage.start("sequence")
    await doubt.wait()
    await job.result(60)
    await asyncio.sleep(30)
    assert stage.runs() == ["first", "second", "third"]
    assert len(stage.events(job, "job_completed")) == len(stage.logged(r"\.event\.")) == 1


@pytest.mark.parametrize("wakes", [False, True])
@staged
async def test_a_shortcut_whose_message_was_taken_over(stage, wakes):
    first = stage.serve("both")
    job = await stage.start("join", seconds=0.5)
    await stage.until(lambda: "right" in stage.runs())
    await asyncio.sleep(0.1)
    assert not stage.logged(r"\.task\.")
    first.connection.freeze()
    second = stage.serve("router")
    await stage.until(lambda: stage.logged(r"\.task\."))
    await stage.quiet_router()
    second.crash()
    if wakes:
        # Its result is in time, and it would die before it sent the join's task.
        first.resume()
        await stage.trap(first, RECORD, FREEZE).wait()
        await asyncio.sleep(0.1)
    first.crash()
    stage.serve("both")
    assert await job.result(60) == {"joined": True}


@staged
async def test_a_slow_topic_loses_the_shortcut_and_so_holds_no_message_in_flight(stage):
    stage.serve("both")
    await (await stage.start("join", seconds=5)).result(60)
    assert not stage.logged(r"\.task\..*slow")
    job = await stage.start("join", seconds=5)
    await asyncio.sleep(1)
    assert [each.subject for each in stage.server.waiting()] == ["mesh.sim.task.normal.slow"]
    await job.result(60)


@staged
async def test_the_reply_to_a_queued_task_goes_through_the_queue(stage):
    first = stage.serve("router")
    job = await stage.start("single")
    await stage.quiet_router()
    first.crash()
    await stage.trap(stage.serve("both"), RECORD, Fate.FATAL).wait()
    await asyncio.sleep(0.1)
    assert stage.logged("reply")
    stage.serve("router")
    assert (await job.result(60))["run"] == 0


@pytest.mark.parametrize("outage_days", [0, 5])
@staged
async def test_a_copy_of_a_signal_counts_once(stage, outage_days):
    router = stage.serve("router")
    job = await stage.listen(rounds=2)
    await stage.signal("only")
    await stage.quiet()
    router.crash()
    stage.repeat(stage.logged(r"\.signal\.")[0])
    await stage.skip(outage_days * 86_400)
    stage.serve("router")
    await stage.quiet()
    assert stage.heard(job) == ["only"]


@staged
async def test_a_copy_of_a_pending_reply_counts_once(stage):
    stage.serve("router")
    stage.trap(stage.serve("worker"), "append .*reply", Fate.UNANSWERED)
    job = await stage.start("progress")
    await job.result(60)
    assert len(stage.logged("reply")) == 4
    assert [each["output"]["report"] for each in stage.events(job, "progress")] == [0, 1]


@staged
async def test_a_copy_of_a_command_counts_once_and_is_forgotten_at_last(stage):
    stage.serve("router")
    job = await stage.start("nap", seconds=86_400)
    await job.pause()
    await job.resume()
    stage.repeat(next(each for each in stage.logged("step") if b'"pause"' in each.data))
    await stage.quiet()
    assert (await job.state()).status == "running"
    assert len(stage.records(job)[-1]["tables"]["seen"]) == 2
    await stage.pass_minutes(6)
    await job.pause()
    assert len(stage.records(job)[-1]["tables"]["seen"]) == 1


@staged
async def test_a_large_message_that_another_router_finished_is_no_dead_letter(stage):
    slow = stage.serve("router")
    await asyncio.sleep(0.1)
    reading = stage.trap(slow, "read", FREEZE)
    job = await stage.start("single", padding="x" * 600_000)
    await reading.wait()
    stage.serve("both")
    await job.result(60)
    await stage.quiet()
    slow.resume()
    await asyncio.sleep(1)
    assert not stage.evidence.dead


@staged
async def test_a_large_message_keeps_its_parts_while_it_may_come_again(stage):
    router = stage.serve("router")
    frozen = stage.trap(router, r"append .*\.task\.", FREEZE)
    job = await stage.start("single", padding="x" * 600_000)
    await frozen.wait()
    await asyncio.sleep(0.1)
    # The server no longer knows the delivery that the router is about to acknowledge.
    stage.server.crash()
    stage.server.up = True
    router.resume()
    await stage.quiet_router()
    await asyncio.sleep(1)
    assert not stage.evidence.dead
    # A start's parts stay with its job, whose record names its value and stores no copy.
    stream, subject = stage.layout.values(job.id)
    [[(_, named, _, _), _]] = stage.records(job)[-1]["values"]
    [start] = stage.logged(rf"\.slot\.single\.{job.id}")
    own = [int(each) for each in start.headers[parts.PARTS].split()[1].split(",")]
    assert set(named) < set(own) <= set(stage.server.streams[stream].by_subject[subject])


@staged
async def test_a_task_that_its_own_record_has_replaced_does_not_run(stage):
    first = stage.serve("router")
    job = await stage.start("nap", seconds=600)
    await stage.quiet()
    first.stop()
    await first.task
    past = PastState("1", 0, parked=[Branch("work", ",0,0,0", {})])
    for generation in range(3):
        counts = {"generation": generation, "signalled": 0, "to_event": 1}
        await stage.app.backend.send(Rewind(job.id, f"rewind-{generation}", past=past, **counts))
    stage.serve("both")
    await job.result(60)
    await stage.quiet()
    last_two = [each for each in stage.records(job) if each["head"].get("generation", 0) > 1]
    assert last_two[0]["head"]["generation"] == 3, "the last two rewinds were to share a record"
    assert not [call for call in stage.evidence.calls if call.metadata["gid"].endswith("-g2")]
