import asyncio

import pytest

import mesh
from tests.language.stage import fails, failure_of, graph, takes, virtually
from tests.support.flows import until, until_waiting

UNDO = "undo: {topic: undo, input: {maps: '{{ output }}'}}"
WAIT = "wait: {type: hook, signal: {topic: never}}"


async def test_every_item_of_every_round_is_undone_newest_first(live):
    activities = """
    loop: {type: hook}
    work:
      each: '{{ ["a", "b"] }}'
      concurrency: 1
      input: {maps: {round: '{{ round }}'}}
      undo: {topic: undo, input: {maps: {what: '{{ item }}{{ output.round }}'}}}
    again: {type: cycle, ancestor: loop}
    stop: {type: fail}
    """
    paths = "start > loop > work > again | when: '{{ round < 1 }}'", "work > stop | else: true"
    await live.deploy(graph(activities, *paths))
    await failure_of(await live.start())
    assert [each["what"] for each in live.called("undo")] == ["b1", "a1", "b0", "a0"]


@virtually
async def test_undos_run_one_at_a_time_and_the_job_ends_after_them(stage):
    await stage.deploy(
        graph(f"{{a: {{{UNDO}}}, b: {{{UNDO}}}, c: {{{UNDO}}}}}", "start > a > b > c"),
        c=fails(402),
        undo=takes(5),
    )
    job = await stage.start()
    assert (await until_waiting(job, "to undo b")).status == "running"
    assert (await failure_of(job)).code == 402
    assert [*stage.called("undo", "at"), stage.elapsed] == pytest.approx([0, 5, 10], abs=0.1)


@virtually
async def test_nothing_is_undone_if_the_error_is_handled(stage):
    await stage.deploy(graph(f"a: {{{UNDO}}}", "start > a > b > c | on: error"), b=fails(500))
    await stage.run()
    assert stage.topics == ["a", "b", "c"]


@virtually
async def test_a_success_after_the_failure_is_undone_first(stage):
    await stage.deploy(
        graph(f"{{a: {{{UNDO}}}, slow: {{{UNDO}}}}}", "start > a > bad", "start > slow > next"),
        a=takes(1, {"did": "a"}),
        slow=takes(9, {"did": "slow"}),
        bad=fails(400),
    )
    await failure_of(await stage.start())
    assert stage.called("undo") == [{"did": "slow"}, {"did": "a"}]
    assert not stage.called("next")


@virtually
async def test_a_success_after_its_own_timeout_is_undone(stage):
    async def stubborn(data):
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            await asyncio.sleep(3)
        return {"did": "late"}

    await stage.deploy(graph(f"work: {{timeout: 2, {UNDO}}}", "start > work"), work=stubborn)
    assert (await failure_of(await stage.start())).code == 408
    assert stage.called("undo") == [{"did": "late"}]


@virtually
async def test_a_handler_that_its_timeout_cancels_leaves_nothing_to_undo(stage):
    await stage.deploy(graph(f"work: {{timeout: 2, {UNDO}}}", "start > work"), work=takes(60))
    assert (await failure_of(await stage.start())).code == 408
    assert stage.topics == ["work"] and stage.elapsed < 3


@virtually
async def test_a_failing_undo_is_retried_named_and_passed(stage):
    await stage.deploy(
        graph(f"{{a: {{{UNDO}}}, b: {{undo: {{topic: stuck}}}}}}", "start > a > b > c"),
        c=fails(402, "declined"),
        stuck=fails(503, "down"),
    )
    error = await failure_of(await stage.start())
    assert stage.topics == ["a", "b", "c", *["stuck"] * 5, "undo"]
    assert (error.code, error.message) == (402, "declined; undo of b failed with code 503: down")


@virtually
async def test_a_reply_that_breaks_its_schema_is_still_undone(stage):
    activity = f"work: {{output: {{schema: {{required: [id]}}}}, {UNDO}}}"
    await stage.deploy(graph(activity, "start > work"))
    assert (await failure_of(await stage.start())).code == 422
    assert stage.topics == ["work", "undo"]


@pytest.mark.parametrize("undo", [True, False])
@virtually
async def test_an_interrupt_undoes_a_job_and_its_children_unless_told_not_to(stage, undo):
    await stage.deploy(
        graph(f"{{a: {{{UNDO}}}, child: {{type: await, topic: c}}}}", "start > a > child"),
        graph(f"{{b: {{{UNDO}}}, {WAIT}}}", "start > b > wait", topic="c"),
    )
    job = await stage.start()
    await until(lambda: stage.called("b"))
    await stage.settle()
    await job.interrupt(undo=undo)
    await stage.settle()
    assert (await failure_of(job)).status == "interrupted"
    assert len(stage.called("undo")) == (2 if undo else 0)


@virtually
async def test_a_finished_child_is_undone_by_its_await(stage):
    await stage.deploy(
        graph(f"child: {{type: await, topic: c, {UNDO}}}", "start > child > slow", timeout=5),
        graph("start: {job: {maps: {booking: 7}}}", topic="c"),
        slow=takes(60),
    )
    with pytest.raises(mesh.JobFailed):
        await stage.run()
    assert stage.called("undo") == [{"booking": 7}]


@virtually
async def test_a_job_is_rewound_while_it_does_its_undone_steps_again(stage):
    step = "{topic: book, undo: {topic: cancel, input: {maps: {n: '{{ job.data.n }}'}}}}"
    activities = f"start: {{job: {{maps: {{n: 0}}}}}}\na: {step}\nb: {step}"
    await stage.deploy(graph(activities, "start > a > b > pay"), book=takes(1), pay=fails(402))
    job = await stage.start()
    await failure_of(job)
    stage.handlers.pop("pay")
    await job.retry()
    await until(lambda: len(stage.called("book")) == 4)
    await job.rewind()
    assert await job.result(timeout=60) == {"n": 0}
    assert await stage.dead_letters() == []
