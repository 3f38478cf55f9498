"""A rewind to an event in the middle of a record plays the events before it again."""

import asyncio

import pytest

from tests.language.stage import fails, graph, virtually

MARK = """
mark: {type: hook, job: {maps: {seen: '{{ SEEN }}'}}}
last: {job: {maps: {last: '{{ output.call }}'}}}
"""


async def report(data, task):
    await task.progress({"stage": "half"})
    await asyncio.sleep(1)


@pytest.mark.parametrize(
    ("activity", "on", "seen", "value"),
    [
        ("{type: hook, sleep: 5}", "success", "a.hook.data.timestamp > 0", True),
        ("{topic: refuse}", "error", "a.error.code", 409),
        ("{topic: report}", "202", "a.output.data.stage", "half"),
    ],
    ids=["a timer", "an error", "progress"],
)
@virtually
async def test_a_result_in_the_targets_own_record_stands(stage, activity, on, seen, value):
    activities = f"a: {activity}" + MARK.replace("SEEN", seen)
    await stage.deploy(
        graph(activities, f"start > a > mark | on: {on}", "mark > last"),
        refuse=fails(409),
        report=report,
        last=lambda: {"call": len(stage.called("last"))},
    )
    job = await stage.start()
    assert await job.result(60) == {"seen": value, "last": 1}
    await job.rewind(to="last")
    await stage.settle()
    assert (await job.state()).data["seen"] == value
    assert len(stage.called("last")) >= 2
    assert len(stage.called("refuse")) <= 1


@virtually
async def test_every_event_of_a_list_is_a_target(stage):
    activities = """
    a:
      each: '{{ [1, 0, 0, 2] }}'
      concurrency: 1
      tolerate: all
      input: {maps: {n: '{{ 2 / item }}'}}
      job: {maps: {results: '{{ output.results }}'}}
    """
    await stage.deploy(graph(activities, "start > a"))
    job, expected = await stage.start(), {"results": [{"n": 2}, None, None, {"n": 1}]}
    assert await job.result(60) == expected
    for event in await job.history():
        await job.rewind(to=event.number)
        assert await job.result(60) == expected, event


@virtually
async def test_an_items_progress_in_the_targets_own_record_fires_nothing(stage):
    async def report_and_end(data, task):
        await task.progress({"stage": "half"})
        return {"n": 1}

    activities = "a: {each: '{{ [1] }}', job: {maps: {results: '{{ output.results }}'}}}"
    await stage.deploy(graph(activities, "start > a > last"), a=report_and_end)
    job = await stage.start()
    await job.result(60)
    await job.rewind(to="last")
    assert await job.result(60) == {"results": [{"n": 1}]}
    assert stage.topics == ["a", "last", "last"]


@virtually
async def test_signals_that_are_given_again_each_reach_their_own_hook(stage):
    activities = """
    first: {type: hook, signal: {topic: one}, job: {maps: {first: '{{ output.n }}'}}}
    second: {type: hook, signal: {topic: two}, job: {maps: {second: '{{ output.n }}'}}}
    """
    await stage.deploy(graph(activities, "start > first > second"))
    await stage.app.signal("two", {"n": 2})
    await stage.app.signal("one", {"n": 1})
    job = await stage.start()
    await job.result(60)
    await job.rewind()
    assert await job.result(60) == {"first": 1, "second": 2}
