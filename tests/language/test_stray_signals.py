"""Signals that must not decide a job: those that do not fit, and those left by an earlier job."""

import asyncio
import json

import pytest

import mesh
from tests.language.stage import failure_of, graph, takes, virtually
from tests.language.test_signals import AS_QUEUE, ON_KEY, collecting, rule, started, waiting
from tests.support.flows import until, until_waiting

PLANS = "hook: {properties: {plan: {enum: [basic, pro]}}, additionalProperties: true}"
KEY = {"key": 1}


def send_raw(stage, data, headers=None):
    backend = stage.app.backend
    return backend.transport.append(
        backend.layout.signal("news"), json.dumps(data).encode(), headers
    )


async def test_a_signal_that_does_not_fit_is_refused_to_its_sender(live):
    await live.deploy(waiting(f"{ON_KEY}, {PLANS}"))
    job = await started(live, KEY)
    with pytest.raises(mesh.InvalidData, match="schema of wait: plan"):
        await live.app.signal("news", KEY | {"plan": "gold"}, id="change")
    await live.app.signal("news", KEY | {"plan": "pro"}, id="change")
    assert (await job.result(30))["plan"] == "pro"
    assert not await live.dead_letters()


@pytest.mark.parametrize("early", [True, False])
async def test_one_from_outside_becomes_a_dead_letter_and_the_job_waits_on(live, early):
    activities = f"""
    pay: {{undo: {{topic: refund}}}}
    wait: {{type: hook, {ON_KEY}, {PLANS}, job: {{maps: {{plan: '{{{{ output.plan }}}}'}}}}}}
    """
    await live.deploy(graph(activities, "start > pay > wait"))
    job = None if early else await started(live, KEY)
    await send_raw(live, KEY | {"plan": "gold"}, {"Mesh-Signal-Id": "change"})
    job = job or await live.start(KEY)
    [letter] = await until(live.dead_letters)
    assert job.id in letter.reason and "plan" in letter.reason and b"gold" in letter.body
    await send_raw(live, KEY | {"plan": "pro"}, {"Mesh-Signal-Id": "change"})
    assert await job.result(30) == {"plan": "pro"}
    assert live.topics == ["pay"]


@virtually
async def test_a_signal_that_fits_only_an_older_version_reaches_its_jobs(stage):
    await stage.deploy(waiting())
    old = await started(stage, KEY)
    await stage.deploy(waiting(f"{ON_KEY}, {PLANS}"), version="2")
    new = await started(stage, KEY)
    await stage.app.signal("news", KEY | {"plan": "gold"})
    assert (await old.result(5))["plan"] == "gold"
    await stage.settle()
    assert (await new.state()).status == "running" and not await stage.dead_letters()


@virtually
async def test_an_error_signal_need_not_fit_and_a_pending_one_must(stage):
    await stage.deploy(waiting(f"{ON_KEY}, {PLANS}"))
    job = await started(stage, KEY)
    with pytest.raises(mesh.InvalidData):
        await stage.app.signal("news", KEY | {"plan": 1}, status="pending", code=202)
    await stage.app.signal("news", KEY | {"plan": 1}, status="error", code=409)
    assert (await failure_of(job)).code == 409


@virtually
async def test_a_bad_signal_that_fits_two_rows_is_one_dead_letter(stage):
    await stage.deploy(waiting(PLANS, hooks={"news": [rule("wait", "a", "b", gate="or")]}))
    job = await started(stage, {"a": 1, "b": 2})
    await send_raw(stage, {"a": 1, "b": 2, "plan": "gold"})
    await stage.advance("8d")
    assert len(await stage.dead_letters()) == 1 and (await job.state()).status == "running"


@virtually
async def test_a_signal_that_one_hook_turns_down_still_reaches_a_hook_with_another_rule(stage):
    audit = waiting(PLANS, hooks={"news": [rule("wait", "user")]}, topic="audit")
    await stage.deploy(waiting(), audit)
    await started(stage, {"user": 2}, topic="audit")
    await stage.app.signal("news", KEY | {"user": 2, "plan": "gold"})
    await stage.settle()
    assert (await stage.run(KEY))["plan"] == "gold"


@virtually
async def test_expire_is_no_field_of_the_payloads_schema(stage):
    schema = "hook: {properties: {key: {}}, additionalProperties: false}"
    await stage.deploy(waiting(f"{ON_KEY}, {schema}"))
    await stage.app.signal("news", KEY | {"$expire": "1h"})
    assert (await stage.run(KEY))["key"] == 1


async def test_a_double_click_does_not_approve_the_next_job_with_that_id(live):
    await live.deploy(waiting())
    first = await started(live, KEY, id="A-1")
    for click in (1, 2):
        await live.app.signal("news", KEY | {"click": click})
    assert (await first.result(30))["click"] == 1
    await first.delete()
    second = await live.start(KEY, id="A-1")
    [letter] = await until(live.dead_letters)
    assert "left over" in letter.reason and json.loads(letter.body)["click"] == 2
    await until_waiting(second, "signal news")
    await live.app.dead_letters.resend(letter.id)
    assert (await second.result(30))["click"] == 2


@pytest.mark.parametrize(("later", "taken"), [("1s", False), ("6d", False), ("8d", True)])
@virtually
async def test_a_late_approval_is_left_over_for_seven_days(stage, later, taken):
    await stage.deploy(waiting(ON_KEY + ", timeout: 20d"))
    first = await stage.start(KEY)
    await stage.advance("20d")
    await failure_of(first)
    await stage.advance(later)
    await stage.app.signal("news", KEY)
    await stage.advance("3d")
    assert not await stage.dead_letters()
    second = await stage.start(KEY)
    await stage.settle()
    assert (await second.state()).finished == taken
    assert len(await stage.dead_letters()) == (not taken)


@virtually
async def test_a_double_click_before_the_first_job_waits_is_left_over_too(stage):
    await stage.deploy(
        graph(f"wait: {{type: hook, {ON_KEY}}}", "start > work > wait"), work=takes(9)
    )
    first = await stage.start(KEY)
    for _ in range(2):
        await stage.app.signal("news", KEY)
    await first.result(60)
    second = await started(stage, KEY)
    await stage.settle()
    assert (await second.state()).status == "running" and len(await stage.dead_letters()) == 1


@virtually
async def test_the_order_of_storing_decides_when_no_router_runs(stage):
    await stage.deploy(waiting(), serve=False)
    async with stage.app.serve():
        await (await started(stage, KEY)).interrupt()
    await stage.app.signal("news", KEY | {"n": "before"})
    await stage.app.backend.transport.append(
        f"mesh.{stage.app.name}.start.go", json.dumps(KEY).encode(), {"Mesh-Job-Id": "second"}
    )
    await stage.app.signal("news", KEY | {"n": "after"})
    async with stage.app.serve():
        await stage.settle()
        assert (await stage.app.job("second").result(5))["n"] == "after"


@pytest.mark.parametrize(("awaited", "status"), [("true", "completed"), ("false", "running")])
@virtually
async def test_a_signal_sent_after_the_awaiting_ancestors_start_is_the_childs(
    stage, awaited, status
):
    call = f"call: {{type: await, topic: child, await: {awaited}, input: {{maps: {{key: 1}}}}}}"
    child = waiting(topic="child")
    child["activities"]["start"]["stats"] = {"id": "{{ input.id | default('child') }}"}
    await stage.deploy(graph(call, "start > work > call"), child, work=takes(9))
    await (await started(stage, KEY | {"id": "earlier"}, topic="child")).interrupt()
    await stage.start()
    await stage.app.signal("news", KEY)
    await asyncio.sleep(20)
    assert (await stage.app.job("child").state()).status == status


@virtually
async def test_early_signals_for_later_jobs_are_theirs(stage):
    await stage.deploy(waiting())
    for n in range(3):
        await stage.app.signal("news", KEY | {"n": n})
    assert [(await stage.run(KEY))["n"] for _ in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("form", ["signal", "hooks"])
@virtually
async def test_a_queue_takes_what_other_jobs_left(stage, form):
    hooks = {"news": [rule("wait", "key") | {"queue": True}]}
    await stage.deploy(
        collecting(1, AS_QUEUE) if form == "signal" else collecting(1, "", hooks=hooks)
    )
    for n in range(3):
        await stage.app.signal("news", KEY | {"n": n})
        await stage.run(KEY)
    assert stage.called("got") == [{"n": n} for n in range(3)]


@virtually
async def test_a_dead_signal_keeps_its_status(stage):
    await stage.deploy(waiting())
    await stage.app.signal("news", KEY | {"$expire": 1}, status="error", code=409)
    await stage.advance(5)
    job = await started(stage, KEY)
    await stage.app.dead_letters.resend((await stage.dead_letters())[0].id)
    assert (await failure_of(job)).code == 409
