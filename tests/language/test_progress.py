"""What a pending result may write to job data."""

import pytest

import mesh
from mesh.flow.load import load_flow
from mesh.history.fold import Fold
from tests.language.stage import failure_of, graph, virtually
from tests.support.flows import flow

REPORT = {"stage": "authorised", "steps": [1, 2], "note": None}


def charging(maps):
    flow = graph("start: {job: {maps: {total: 5}}}", "start > charge")
    flow["activities"]["charge"]["job"] = {"maps": maps}
    return flow


async def report_then_decline(data, task):
    await task.progress(REPORT)
    await task.progress(REPORT)
    raise mesh.TaskError(402, "declined")


async def test_progress_does_not_say_that_a_declined_card_was_paid(live):
    maps = {"paid": True, "total": "{{ job.data.total + 1 }}", "stage": "{{ output.stage }}"}
    await live.deploy(charging(maps), charge=report_then_decline)
    job = await live.start()
    await failure_of(job)
    assert (await job.state()).data == {"total": 5, "stage": "authorised"}


@pytest.mark.parametrize(
    ("maps", "written"),
    [
        ({"a": "{$self.output.data.stage}"}, {"a": "authorised"}),
        ({"a": "{{ charge.output.data.stage | upper }}"}, {"a": "AUTHORISED"}),
        ({"a": {"b": "{{ output.steps[1] }}", "paid": True}}, {"a": {"b": 2}}),
        ({"a": "{{ output.note }}"}, {"a": None}),
        ({"a": "{{ output }}"}, {"a": REPORT}),
        ("{{ output }}", REPORT),
        ("{{ {'paid': true, 'stage': output.stage} }}", {"stage": "authorised"}),
        ({"a": "{{ output.paid | default(true) }}"}, {}),
        ({"a": "{{ output.error is not defined }}"}, {}),
        ({"a": "{{ 'error' not in output }}"}, {}),
        ({"a": "{{ output.stage ~ input.card }}"}, {}),
        ({"a": "{{ input.card }}"}, {}),
        ({"a": "{$self.output.metadata.au}"}, {}),
        ({"a": ["{$self.output.data.receipt}"]}, {}),
        ({"a": {}}, {}),
    ],
)
@virtually
async def test_progress_writes_only_what_it_supplies(stage, maps, written):
    await stage.deploy(charging(maps), charge=report_then_decline)
    job = await stage.start({"card": "x"})
    assert (await failure_of(job)).code == 402
    assert (await job.state()).data == {"total": 5} | written


@virtually
async def test_a_childs_emit_is_progress(stage):
    parent = """
    child:
      type: await
      topic: child
      job: {maps: {done: true, stage: '{{ output.stage }}'}}
    """
    child = "{pack: {emit: true, job: {maps: {stage: packed}}}, stop: {type: fail}}"
    await stage.deploy(
        graph(parent, "start > child"), graph(child, "start > pack > stop", topic="child")
    )
    job = await stage.start()
    await failure_of(job)
    assert (await job.state()).data == {"stage": "packed"}


@virtually
async def test_a_pending_signal_runs_all_job_maps(stage):
    activities = """
    start: {job: {maps: {count: 0}}}
    wait: {type: hook, signal: {topic: news}, job: {maps: {count: '{{ job.data.count + 1 }}'}}}
    """
    await stage.deploy(graph(activities, "start > wait"))
    job = await stage.start()
    await stage.app.signal("news", status="pending", code=202)
    await stage.app.signal("news")
    assert await job.result(5) == {"count": 2}


@virtually
async def test_an_activity_whose_report_failed_the_job_is_not_shown_as_running(stage):
    async def report(data, task):
        await task.progress({"n": 0})

    main = graph("", "start > work > note | on: 202, when: '{{ 1 / output.n }}'")
    await stage.deploy(main, work=report)
    job = await stage.start()
    await failure_of(job)
    fold = Fold(load_flow(flow(stage.app, main)).graphs["go"], await job.history())
    assert (fold.activities["work"].state, fold.activities["note"].state) == (
        "cancelled",
        "unreached",
    )
