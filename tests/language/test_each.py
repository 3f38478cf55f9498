import asyncio

import pytest

import mesh
from mesh.core.job import fanout
from mesh.flow.load import load_flow
from tests.core.bare import BareJob
from tests.language.stage import failure_of, graph, parse, virtually
from tests.support.flows import flow


def over_items(more=""):
    work = """
    work:
      each: '{{ input.list }}'
      input: {maps: {item: '{{ item }}', index: '{{ index }}'}}
      job: {maps: '{{ output }}'}
    after: {input: {maps: '{{ work.output.data }}'}}
    """
    built = graph(work, "start > work > after | on: always")
    built["activities"]["work"] |= parse(f"{{{more}}}")
    return built


async def sleep_or_fail(data):
    await asyncio.sleep(abs(data["item"]))
    if data["item"] < 0:
        raise mesh.TaskError(400 + data["index"], "negative")
    return {"slept": data["item"]}


async def test_a_long_list_keeps_its_order(live):
    await live.deploy(over_items("concurrency: 30"))
    data = await live.run({"list": list(range(200, 400))})
    assert data == {"results": [{"item": 200 + n, "index": n} for n in range(200)], "errors": []}
    assert len(set(live.called("work", "guid"))) == len(set(live.called("work", "address"))) == 200


@virtually
async def test_items_start_in_order_as_room_comes_free(stage):
    await stage.deploy(over_items("concurrency: 2"), work=sleep_or_fail)
    data = await stage.run({"list": [10, 2, 3, 1]})
    assert [each["index"] for each in stage.called("work")] == [0, 1, 2, 3]
    assert stage.called("work", "at") == pytest.approx([0, 0, 2, 5], abs=0.1)
    assert [each["slept"] for each in data["results"]] == [10, 2, 3, 1]


def test_a_hundred_items_run_at_once_by_default():
    job = BareJob(load_flow(flow("a", over_items())), {"list": [0] * 250})
    assert len(job.tasks) == 100


@virtually
async def test_past_tolerate_no_item_starts_and_the_output_is_kept(stage):
    await stage.deploy(over_items("concurrency: 2, tolerate: 1"), work=sleep_or_fail)
    job = await stage.start({"list": [-1, 5, -1, 1, 1]})
    assert await job.result(60) == {}
    errors = [{"index": index, "code": 400 + index, "message": "negative"} for index in (0, 2)]
    results = [None, {"slept": 5}, None, None, None]
    assert stage.called("after") == [{"results": results, "errors": errors}]
    assert len(stage.called("work")) == 3
    assert [event.code for event in await job.history() if event.type == "failed"][-1] == 402


@virtually
async def test_each_item_has_its_own_timeout_and_retries(stage):
    more = "concurrency: 1, tolerate: all, timeout: 5, retry: {attempts: 2, jitter: 0}"
    await stage.deploy(over_items(more), work=sleep_or_fail)
    data = await stage.run({"list": [9, 4, 9]})
    assert stage.called("work", "attempt") == [1, 2, 1, 1, 2]
    assert stage.called("work", "at") == pytest.approx([0, 6, 11, 15, 21], abs=0.1)
    assert data["results"] == [None, {"slept": 4}, None]
    assert [(error["index"], error["code"]) for error in data["errors"]] == [(0, 408), (2, 408)]


@virtually
async def test_each_runs_a_child_per_item(stage):
    child = graph(
        "work: {input: {maps: '{{ input }}'}, job: {maps: '{{ output }}'}}",
        "start > work",
        topic="c",
    )
    await stage.deploy(over_items("type: await, topic: c, tolerate: 1"), child, work=sleep_or_fail)
    data = await stage.run({"list": [3, -2, 1]})
    assert data["results"] == [{"slept": 3}, None, {"slept": 1}]
    assert data["errors"] == [{"index": 1, "code": 401, "message": "negative"}]


@virtually
async def test_an_item_whose_input_cannot_be_worked_out_fails_alone(stage):
    await stage.deploy(over_items("tolerate: 1, input: {maps: {n: '{{ item.n }}'}}"))
    data = await stage.run({"list": [{"n": 1}, {}, {"n": 3}]})
    assert data["results"] == [{"n": 1}, None, {"n": 3}]
    assert data["errors"][0]["code"] == 422


@pytest.mark.parametrize(
    ("given", "cause"), [("abc", "needs a list, not text"), ([0] * 11, "11 items; the limit is 10")]
)
@virtually
async def test_what_cannot_be_gone_through_is_refused(stage, given, cause, monkeypatch):
    monkeypatch.setattr(fanout, "MAX_EACH_ITEMS", 10)
    await stage.deploy(graph("work: {each: '{{ input.list }}'}", "start > work"))
    error = await failure_of(await stage.start({"list": given}))
    assert error.code == 422 and cause in error.message
    assert not stage.calls
