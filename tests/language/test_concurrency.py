"""Concurrency keys, across awaited children and versions."""

import asyncio

import pytest

from mesh.flow.load import load_flow
from tests.language.stage import failure_of, graph, virtually
from tests.support.flows import flow, until, until_waiting

FOLDER = """
below:
  type: await
  topic: VIA
  each: '{{ range(input.wide) }}'
  input: {maps: {wide: '{{ input.wide }}', depth: '{{ input.depth - 1 }}'}}
"""
RELAY = "relay: {type: await, topic: go, input: {maps: '{{ input }}'}}"


def folders(limit=1, via="go"):
    path = "start > scan > below | when: '{{ input.depth > 0 }}'"
    return graph(FOLDER.replace("VIA", via), path, concurrency={"limit": limit})


class Scanner:
    def __init__(self, seconds):
        self.seconds, self.running, self.most = seconds, 0, 0

    async def __call__(self):
        self.running += 1
        self.most = max(self.most, self.running)
        await asyncio.sleep(self.seconds)
        self.running -= 1


@pytest.mark.parametrize("via", ["go", "relay"])
async def test_a_job_lends_its_place_to_the_children_that_it_awaits(live, via):
    scan = Scanner(0.005)
    await live.deploy(folders(1, via), graph(RELAY, "start > relay", topic="relay"), scan=scan)
    jobs = [await live.start({"wide": 2, "depth": 2}) for _ in range(2)]
    for job in jobs:
        await job.result(60)
    assert (len(live.called("scan")), scan.most) == (14, 1)


@virtually
async def test_children_take_the_free_places_as_well(stage):
    scan = Scanner(1)
    await stage.deploy(folders(3), scan=scan)
    await stage.run({"wide": 9, "depth": 1})
    assert scan.most == 3 and stage.elapsed < 4.5


@pytest.mark.parametrize("descend", [True, False])
@virtually
async def test_the_limit_holds_when_a_lender_is_stopped_and_retried(stage, descend):
    scan = Scanner(10)
    await stage.deploy(folders(), scan=scan)
    job = await stage.start({"wide": 2, "depth": 2})
    await until(lambda: len(stage.called("scan")) == 3, 60)
    other = await stage.start({"wide": 0, "depth": 0})
    await job.interrupt(descend=descend)
    await failure_of(job)
    await job.retry()
    await job.result(600)
    await other.result(600)
    assert descend or scan.most == 1


@pytest.mark.parametrize(
    ("key", "more", "warns"),
    [
        ("{{ input.wide }}", {}, True),
        ("{{ input.wide }}", {"timeout": "1h"}, False),
        ("{{ input.wide }}", {"await": False}, False),
        (None, {}, False),
    ],
)
def test_check_warns_where_two_jobs_could_wait_for_each_others_keys(key, more, warns):
    built = folders(via="relay") | {"concurrency": {"key": key, "limit": 1}}
    built["activities"]["below"] |= more
    warnings = load_flow(flow("shop", built, graph(RELAY, "start > relay", topic="relay"))).warnings
    assert ["concurrency key" in each.message for each in warnings] == [True] * warns


def gated(limit, key="{{ input.key }}"):
    wait = "wait: {type: hook, signal: {topic: open, match: {id: '{{ job.metadata.jid }}'}}}"
    keys = {"concurrency": {"key": key, "limit": limit}} if limit else {}
    return graph(wait, "start > wait", **keys)


async def admitted(jobs):
    return ["concurrency" not in (await job.state()).waiting[0] for job in jobs]


@pytest.mark.parametrize(("limit", "count"), [(3, 3), (None, 4)])
async def test_a_raised_limit_moves_the_queue_at_once(live, limit, count):
    await live.deploy(gated(1))
    jobs = [await live.start({"key": 1}) for _ in range(4)]
    await until_waiting(jobs[0], "signal open")
    await until_waiting(jobs[3], "concurrency")
    await live.deploy(gated(limit), version="2")
    for job in jobs[:count]:
        await until_waiting(job, "signal open")
    assert sum(await admitted(jobs)) == count


@virtually
async def test_a_limit_raised_while_no_router_ran_applies_and_so_does_a_rollback(stage):
    await stage.deploy(gated(1), serve=False)
    async with stage.app.serve():
        jobs = [await stage.start({"key": 1}) for _ in range(4)]
        await stage.settle()
    await stage.deploy(gated(2), version="2", serve=False)
    async with stage.app.serve():
        await stage.settle()
        assert await admitted(jobs) == [True, True, False, False]
        await stage.app.activate("1")
        await stage.settle()
        await stage.app.signal("open", {"id": jobs[0].id})
        await stage.settle()
        assert await admitted(jobs[1:]) == [True, False, False]


@virtually
async def test_the_limit_of_another_key_does_not_apply(stage):
    await stage.deploy(gated(1))
    jobs = [await stage.start({"key": 1}) for _ in range(2)]
    await stage.deploy(gated(100, key="{{ input.tenant }}"), version="2")
    await stage.settle()
    assert await admitted(jobs) == [True, False]
