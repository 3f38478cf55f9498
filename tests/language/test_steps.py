"""One step: its maps, transitions, schemas and events, and how it may end the job."""

import asyncio

import pytest

import mesh
from mesh.flow.checks.fields import ACTIVITY_METADATA, JOB_METADATA
from mesh.flow.load import load_flow
from tests.core.bare import BareJob
from tests.language.stage import fails, failure_of, graph, parse, takes, virtually
from tests.support.flows import flow

WAIT = "wait: {type: hook, signal: {topic: never}}"


@pytest.mark.parametrize(
    ("result", "fired"),
    [
        (200, {"plain", "always"}),
        (503, {"plain", "always", "class", "listed"}),
        (-503, {"error", "always", "class", "listed"}),
        (-408, {"error", "always", "timeout", "listed"}),
        (-400, {"error", "always"}),
    ],
)
@virtually
async def test_which_transitions_a_result_fires(stage, result, fired):
    ons = {"error": "error", "always": "always", "timeout": "timeout", "class": "5xx"}
    ons |= {"listed": "[503, timeout]", "pending": "202"}
    paths = [f"work > {name} | on: {on}" for name, on in ons.items()]
    await stage.deploy(
        graph("", "start > work > plain", *paths, "work > otherwise | else: true"),
        work=fails(-result) if result < 0 else lambda data: mesh.Reply({}, result),
    )
    await stage.run()
    assert set(stage.topics[1:]) == fired


@virtually
async def test_else_catches_an_error_only_if_it_says_so(stage):
    paths = "start > work > missing | on: 404", "work > fine | else: true"
    await stage.deploy(
        graph("", *paths),
        graph("", *paths, "work > other | else: true, on: error", topic="caught"),
        work=fails(500),
    )
    assert (await failure_of(await stage.start())).code == 500
    await stage.run(topic="caught")
    assert stage.topics == ["work", "work", "other"]


@virtually
async def test_job_maps_skip_what_a_pending_reply_lacks_and_never_follow_an_error(stage):
    async def work(data, task):
        await task.progress({"done": 1})
        raise mesh.TaskError(400, "no")

    activities = """
    work: {job: {maps: {done: '{{ output.done }}', id: '{{ output.id }}'}}}
    note: {type: hook, job: {maps: {why: '{{ work.error }}'}}}
    """
    path = "start > work > note | on: error, when: '{{ error.code == 400 }}'"
    await stage.deploy(graph(activities, path), work=work)
    assert await stage.run() == {"done": 1, "why": {"code": 400, "message": "no"}}


@virtually
async def test_a_bad_expression_can_be_caught_except_in_a_condition(stage):
    await stage.deploy(
        graph("work: {input: {maps: {n: '{{ 1 / input.n }}'}}}", "start > work > caught | on: 422"),
        graph("", "start > a > b | when: '{{ 1 / input.n }}'", "a > c | on: error", topic="when"),
    )
    await stage.run({"n": 0})
    assert (await failure_of(await stage.start({"n": 0}, "when"))).code == 422
    assert stage.topics == ["caught", "a"]


@virtually
async def test_start_data_gets_its_defaults_or_is_refused_before_a_job_exists(stage):
    schema = parse("""
    required: [name]
    properties:
      name: {type: string}
      lines: {type: array, items: {properties: {count: {type: integer, default: 1}}}}
    """)
    await stage.deploy(graph("start: {job: {maps: '{{ input }}'}}", input={"schema": schema}))
    assert await stage.run({"name": "a", "lines": [{}]}) == {"name": "a", "lines": [{"count": 1}]}
    with pytest.raises(mesh.InvalidData, match=r"lines.0.count"):
        await stage.start({"name": "a", "lines": [{"count": "x"}]}, id="bad")
    with pytest.raises(mesh.UnknownJob):
        await stage.app.job("bad").state()


@pytest.mark.parametrize("where", ["input", "output", "payload", "job", "child"])
@virtually
async def test_every_schema_is_enforced(stage, where):
    def schema(name):
        return {"schema": {"properties": {"n": {"type": "integer" if name == where else "string"}}}}

    main = graph(
        """
        work: {job: {maps: '{{ output }}'}}
        wait: {type: hook, signal: {topic: news}}
        child: {type: await, topic: child, input: {maps: '{{ input }}'}}
        """,
        "start > work > wait > child",
        output=schema("job"),
    )
    main["activities"]["work"]["input"] = {"maps": "{{ input }}"} | schema("input")
    main["activities"]["work"]["output"] = schema("output")
    main["activities"]["wait"]["hook"] = schema("payload")
    await stage.deploy(main, graph("", topic="child", input=schema("child")))
    if where == "payload":
        with pytest.raises(mesh.InvalidData, match=r"schema.*integer"):
            await stage.app.signal("news", {"n": "x"})
        return
    await stage.app.signal("news", {"n": "x"})
    error = await failure_of(await stage.start({"n": "x"}))
    assert error.code == 422 and "schema" in error.message and "integer" in error.message


@pytest.mark.parametrize(
    ("activity", "what"),
    [
        ("{type: hook, job: {maps: {b: TEXT}}}", "the job's data"),
        ("{type: await, topic: child, input: {maps: {a: TEXT, b: TEXT}}}", "the input of big"),
        ("{type: signal, topic: never, signal: {maps: {a: TEXT, b: TEXT}}}", "the signal of big"),
    ],
)
def test_values_may_not_add_up_to_more_than_the_limit(activity, what):
    activities = f"{{start: {{job: {{maps: {{a: TEXT}}}}}}, big: {activity}}}"
    main = graph(activities.replace("TEXT", "'{start.output.data.text}'"), "start > big")
    compiled = load_flow(flow("a", main, graph(WAIT, "start > wait", topic="child")))
    job = BareJob(compiled, {"text": "x" * (33 << 20)})
    job.go_on()
    error = job.state.head.error
    assert error.code == 422 and error.message.startswith(what)
    assert list(job.state.data) == ["a"]


@virtually
async def test_fail_ends_the_job_with_its_own_error(stage):
    stop = "{type: fail, code: 403, reason: 'No {{ input.n }}', stack: here, job: {maps: {a: 1}}}"
    await stage.deploy(graph(f"{{stop: {stop}, {WAIT}}}", "start > wait", "start > stop"))
    job = await stage.start({"n": 5})
    await failure_of(job)
    state = await job.state()
    assert (state.status, state.data, state.waiting) == ("failed", {"a": 1}, [])
    assert (state.error.code, state.error.message, state.error.stack) == (403, "No 5", "here")


@virtually
async def test_an_interrupt_activity_stops_another_job_and_goes_on(stage):
    stop = "stop: {type: interrupt, target: '{{ input.id }}', throw: '{{ input.throw }}'}"
    await stage.deploy(
        graph(WAIT, "start > wait"), graph(stop, "start > stop > next", topic="stop")
    )
    loud, quiet = await stage.start(id="loud"), await stage.start(id="quiet")
    for job in (loud, quiet):
        await stage.run({"id": job.id, "throw": job is loud}, "stop")
    error = await failure_of(loud)
    assert (error.code, error.message) == (410, "job [loud] interrupted")
    assert await quiet.result(5) == {}
    assert (await quiet.state()).status == "interrupted"
    assert stage.topics == ["next", "next"]


@virtually
async def test_emit_reports_progress_and_persist_answers_the_parent_early(stage):
    child = """
    a: {emit: true, job: {maps: {step: 1}}}
    b: {persist: true, job: {maps: {step: 2}}}
    c: {emit: true, job: {maps: {step: 3}}}
    """
    parent = """
    child: {type: await, topic: child, job: {maps: '{{ output }}'}}
    seen: {input: {maps: '{{ child.output.data }}'}}
    """
    await stage.deploy(
        graph(parent, "start > child > seen | on: 202"),
        graph(child, "start > a > b > c", topic="child", publishes="news"),
        b=takes(1),
        c=takes(30),
    )
    events = await stage.events("news")
    assert await stage.run() == {"step": 2}
    assert stage.elapsed < 2 and stage.called("seen") == [{"step": 1}]
    await asyncio.sleep(60)
    told = [(event.status, event.data["step"], event.metadata["js"]) for event in events]
    assert told == [("running", 1, 1), ("running", 2, 1), ("completed", 3, 0)]


@virtually
async def test_status_threshold_ends_a_job_whose_other_branches_only_listen(stage):
    activities = f"{{{WAIT}, last: {{statusThreshold: '{{{{ input.n }}}}'}}}}"
    await stage.deploy(graph(activities, "start > wait", "start > work > last"))
    assert await stage.run({"n": 2}) == {}
    job = await stage.start({"n": 1})
    await stage.settle()
    assert stage.topics == ["work", "work", "last"]
    assert (await job.state()).status == "running"


@virtually
async def test_the_checker_knows_exactly_the_metadata_that_exists(stage):
    show = """
    start: {stats: {key: all}}
    bad: {input: {maps: {address: '{$self.output.metadata.dad}'}}}
    show: {input: {maps: {job: '{{ job.metadata }}', bad: '{{ bad.output.metadata }}'}}}
    """
    path = "start > bad > show | on: error"
    await stage.deploy(
        graph(show, path, schedule={"cron": "1 12 * * *"}),
        graph(show, path, topic="child"),
        graph("a: {type: await, topic: child, await: false}", "start > a", topic="parent"),
        graph("stop: {type: fail}", "start > stop", topic="failing", publishes="failed"),
        bad=fails(400),
    )
    events = await stage.events("failed")
    await stage.run(topic="parent")
    await stage.start(topic="failing")
    await stage.advance("2m")
    child, scheduled = stage.called("show")
    assert stage.called("bad") == [{"address": ",0,0"}] * 2
    # `trc` needs tracing, which is not on here.
    exposed = {*child["job"], *scheduled["job"], *events[0].metadata, "trc"} - {"guid"}
    assert exposed == set(JOB_METADATA.child("?"))
    assert set(child["bad"]) == set(ACTIVITY_METADATA.child("?"))


@virtually
async def test_data_under_output_is_explained(stage):
    activities = "work: {job: {maps: {x: '{{ output.data.x }}'}}}"
    await stage.deploy(graph(activities, "start > work"))
    assert "leave out .data" in (await failure_of(await stage.start())).message
