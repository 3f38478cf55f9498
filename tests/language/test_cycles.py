import asyncio

import pytest

from mesh.core.job import machine
from mesh.flow.load import load_flow
from tests.core.bare import BareJob
from tests.language.stage import failure_of, graph, virtually
from tests.support.flows import flow, until

LOOP = """
loop: {type: hook, job: {maps: {round: '{{ round }}'}}}
again: {type: cycle, ancestor: loop}
"""


def bare(*arguments):
    return BareJob(load_flow(flow("cycles", graph(*arguments))))


async def test_an_endless_cycle_lets_others_run_and_can_be_interrupted(live):
    await live.deploy(graph(LOOP, "start > loop > again"), graph("", "start > work", topic="other"))
    job = await live.start()

    async def is_spinning():
        return (await job.state()).data.get("round", 0) > 1000

    await until(is_spinning)
    assert await live.run(topic="other") == {}
    await job.interrupt()
    assert (await failure_of(job)).status == "interrupted"


def test_an_endless_cycle_stores_no_more_as_it_goes_on():
    job = bare(LOOP, "start > loop > again")
    sizes = []
    while job.state.data.get("round") < 10_500:
        job.send(job.wakes.pop())
        sizes.append(job.stored_bytes)
    assert max(sizes) < min(sizes) + 50 < 1000


def test_finished_rounds_leave_the_state():
    job = bare(
        LOOP + "b: {each: '{{ [1, 2] }}'}", "start > loop > a > end > again", "loop > b > end"
    )
    sizes = {}
    while (round := job.state.data.get("round")) <= 1000:
        sizes.setdefault(round, job.stored_bytes)
        job.reply(job.tasks.pop(0), {})
    # Only numbers grow, by their digits.
    assert sizes[1000] < sizes[10] + 100


def test_costly_expressions_in_any_key_make_a_cycle_give_way():
    activities = LOOP + "work: {each: '{{ input.list | select | list }}'}"
    compiled = load_flow(flow("cycles", graph(activities, "start > loop > work > again")))
    job = BareJob(compiled, {"list": [0] * 60_000})
    assert job.wakes and job.state.data.get("round") < 3


def test_a_cycle_that_doubles_its_branches_fails_by_name(monkeypatch):
    monkeypatch.setattr(machine, "MAX_OPEN_BRANCHES", 5000)
    job = bare(LOOP + "also: {type: cycle, ancestor: loop}", "start > loop > again", "loop > also")
    while job.status == "running":
        assert job.rows_written < 4000
        job.send(job.wakes.pop())
    assert "more than 5,000 open branches" in job.state.head.error.message


@pytest.mark.parametrize(
    ("growth", "cause"),
    [("[loop.output.data.x]", "nests deeper"), ("[loop.output.data.x] * 1000", "limit")],
)
@virtually
async def test_a_cycle_whose_data_grows_without_bound_fails_by_name(stage, growth, cause):
    activities = f"""
    loop: {{type: hook, output: {{maps: {{x: {"a" * 100}}}}}}}
    again: {{type: cycle, ancestor: loop, input: {{maps: {{x: '{{{{ {growth} }}}}'}}}}}}
    """
    await stage.deploy(graph(activities, "start > loop > again"))
    error = await failure_of(await stage.start())
    assert error.code == 422 and cause in error.message


@pytest.mark.parametrize("carrier", ["input", "job"])
@pytest.mark.parametrize("keys", ["a", "ab"])
@virtually
async def test_so_does_one_that_grows_through_plain_references(stage, keys, carrier):
    built = graph(LOOP, "start > loop > again")
    source = "{loop.output.data}" if carrier == "input" else "{$job.data}"
    writer = built["activities"]["again" if carrier == "input" else "loop"]
    writer[carrier] = {"maps": dict.fromkeys(keys, source) | {"seed": "x" * 100}}
    await stage.deploy(built)
    error = await failure_of(await stage.start())
    assert error.code == 422 and "limit" in error.message


@virtually
async def test_a_worker_that_is_cycled_to_is_not_called_again(stage):
    activities = """
    fetch: {job: {maps: {last: '{{ output.n }}'}}}
    again: {type: cycle, ancestor: fetch, input: {maps: {n: '{{ fetch.output.data.n + 1 }}'}}}
    """
    path = "start > fetch > again | when: '{{ output.n < 3 }}'"
    await stage.deploy(graph(activities, path), fetch=lambda data: {"n": 0})
    assert await stage.run() == {"last": 3}
    assert stage.topics == ["fetch"]


@virtually
async def test_a_cycle_from_a_pending_reply_leaves_its_ancestor_open(stage):
    async def work(data, task):
        await task.progress({"state": "begun"})
        return await asyncio.sleep(5, {"state": "done"})

    activities = """
    work: {job: {maps: '{{ output }}'}}
    again: {type: cycle, ancestor: work, input: {maps: {state: cycled}}}
    """
    await stage.deploy(graph(activities, "start > work > again | on: 202"), work=work)
    assert await stage.run() == {"state": "done"}
