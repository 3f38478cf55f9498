import pytest

import mesh
from tests.support.flows import chain, flow, until_waiting, worker

WAIT = {
    "type": "hook",
    "signal": {"topic": "open", "match": {"id": 1}},
    "job": {"maps": {"by": "{{ output.by }}"}},
}
LOOP = """
subscribes: go
activities:
  start: {type: trigger}
  top: {type: hook, output: {maps: {n: 0}}}
  count: {type: worker, topic: a, input: {maps: {n: '{{ top.output.data.n }}'}}}
  again: {type: cycle, ancestor: top, input: {maps: {n: '{{ top.output.data.n + 1 }}'}}}
transitions:
  start: [{to: top}]
  top: [{to: count}]
  count: [{to: again, when: '{{ output.n + 1 < input.rounds }}'}]
"""


async def finished(app, *steps, **options):
    await app.deploy(flow(app, chain("go", *steps)))
    job = await app.publish("go", **options)
    await job.result(timeout=30)
    return job


@pytest.mark.parametrize(
    ("to", "calls"), [(None, (2, 2, 2)), ("start", (2, 2, 2)), ("a1", (1, 2, 2)), ("a2", (1, 1, 2))]
)
async def test_a_rewind_runs_again_from_its_target(app, script, to, calls):
    job = await finished(app, worker("a"), worker("b"), worker("c"))
    await job.rewind(to=to)
    data = await job.result(timeout=30)
    assert tuple(data[topic]["call"] for topic in "abc") == calls
    assert len(set(script.guids["c"])) == 2
    assert (await job.state()).generation == 1


async def test_job_data_goes_back_too(app, script):
    job = await finished(app, worker("a"), worker("b"), worker("c"))
    script.broken["b"] = lambda data: True
    await job.rewind(to="a1")
    with pytest.raises(mesh.JobFailed):
        await job.result(timeout=30)
    assert (await job.state()).data == {"a": {"call": 1}}


async def test_a_rewind_can_stop_between_two_events_of_one_record(app, script):
    def stamp(name):
        return {"type": "hook", "job": {"maps": {name: "{{ uuid() }}"}}}

    job = await finished(app, worker("a"), stamp("first"), stamp("second"), worker("b"))
    before = await job.result()
    await job.rewind(to="a2")
    after = await job.result(timeout=30)
    assert (after["a"], after["first"]) == (before["a"], before["first"])
    assert after["second"] != before["second"]
    assert script.counts() == {"a": 1, "b": 2}


async def test_every_event_of_a_loop_is_a_target(app, script):
    await app.deploy(flow(app, LOOP))
    job = await app.publish("go", {"rounds": 3})
    await job.result(timeout=30)
    history = await job.history()
    for event in history[:-1]:
        done = sum(
            e.type == "succeeded" and e.activity == "count" for e in history[: event.number - 1]
        )
        script.calls["a"].clear()
        await job.rewind(to=event.number)
        await job.result(timeout=30)
        assert script.calls["a"] == [{"n": n} for n in range(done, 3)], event


async def test_an_activity_in_a_loop_means_its_latest_run_even_after_a_rewind(app, script):
    await app.deploy(flow(app, LOOP))
    job = await app.publish("go", {"rounds": 3})
    for _ in range(2):
        await job.result(timeout=30)
        await job.rewind(to="count")
    await job.result(timeout=30)
    assert [call["n"] for call in script.calls["a"]] == [0, 1, 2, 2, 2]


async def test_items_before_the_target_keep_their_results(app, script):
    each = {"each": [1, 2, 3], "concurrency": 1, "input": {"maps": {"n": "{{ item }}"}}}
    job = await finished(app, worker("a", **each))
    second = next(e for e in await job.history() if e.type == "started" and e.input == {"n": 2})
    await job.rewind(to=second.number)
    assert [each["call"] for each in (await job.result(timeout=30))["a"]["results"]] == [1, 4, 5]
    await job.rewind(to="a0")
    assert [each["call"] for each in (await job.result(timeout=30))["a"]["results"]] == [6, 7, 8]


async def test_signals_are_delivered_again_unless_declined(app, script):
    await app.deploy(flow(app, chain("go", worker("a"), WAIT, worker("b"), WAIT)))
    job = await app.publish("go")
    for name in ("first", "second"):
        await app.signal("open", {"id": 1, "by": name})
    await job.result(timeout=30)
    for call in (2, 3):
        await job.rewind()
        assert await job.result(timeout=30) == {
            "a": {"call": call},
            "b": {"call": call},
            "by": "second",
        }
    await job.rewind(to="a2", signals=False)
    assert (await until_waiting(job, "signal open")).data["by"] == "first"
    await app.signal("open", {"id": 1, "by": "third"})
    assert (await job.result(timeout=30))["by"] == "third"


async def test_a_running_job_lets_go_of_its_old_wait(app, script):
    await app.deploy(flow(app, chain("go", worker("a"), WAIT, worker("b"))))
    job = await app.publish("go")
    await until_waiting(job, "signal open")
    await job.rewind(to="a0")
    await app.signal("open", {"id": 1, "by": "me"})
    assert await job.result(timeout=30) == {"a": {"call": 2}, "by": "me", "b": {"call": 1}}


async def test_a_success_that_was_rewound_is_still_undone_if_the_job_fails(app, script):
    undo = {"topic": "undo", "input": {"maps": {"call": "{{ output.call }}"}}}
    await app.deploy(flow(app, chain("go", worker("a", undo=undo), WAIT)))
    job = await app.publish("go")
    await until_waiting(job, "signal open")
    await job.rewind()
    await until_waiting(job, "signal open")
    await job.interrupt()
    with pytest.raises(mesh.JobFailed):
        await job.result(timeout=30)
    assert script.calls["undo"] == [{"call": 2}, {"call": 1}]


async def test_an_undone_step_before_the_target_is_done_again(app, script):
    await app.deploy(
        flow(app, chain("go", worker("a", undo={"topic": "undo"}), worker("b"), worker("c")))
    )
    script.broken["c"] = lambda data: True
    job = await app.publish("go")
    with pytest.raises(mesh.JobFailed):
        await job.result(timeout=30)
    script.broken.clear()
    await job.rewind(to="a1")
    assert (await job.result(timeout=30))["a"] == {"call": 2}
    assert script.order == [*"abc", "undo", *"abc"]


async def test_a_step_before_the_target_of_a_completed_job_is_not_repeated_but_can_be_undone(
    app, script
):
    job = await finished(app, worker("a", undo={"topic": "undo"}), worker("b"))
    script.broken["b"] = lambda data: True
    await job.rewind(to="a1")
    with pytest.raises(mesh.JobFailed):
        await job.result(timeout=30)
    assert script.order == [*"abb", "undo"]


async def test_bad_targets_are_refused_by_name(app, script):
    await app.deploy(flow(app, chain("go", worker("a"), WAIT, worker("b"))))
    job = await app.publish("go")
    await until_waiting(job, "signal open")
    for to, error, text in [
        ("a00", mesh.InvalidOption, "did you mean a0"),
        (99, mesh.InvalidOption, "has events 1 to 5"),
        (True, mesh.InvalidOption, "no activity True"),
        ("a2", mesh.WrongState, "has not run"),
    ]:
        with pytest.raises(error, match=text):
            await job.rewind(to=to)
