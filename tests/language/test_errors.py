"""What a flow and a caller can learn about a failure."""

import pytest

import mesh
from mesh.flow.load import load_flow
from tests.language.stage import fails, failure_of, graph, virtually
from tests.support.flows import flow, until

WHY = {"reason": "expired", "card": {"last4": "4242"}}


def declines():
    raise mesh.TaskError(402, "declined", WHY)


async def test_an_errors_data_reaches_conditions_and_later_steps(live):
    activities = "ask: {input: {maps: {card: '{{ charge.error.data.card.last4 }}'}}}"
    path = "start > charge > ask | on: 402, when: \"{{ error.data.reason == 'expired' }}\""
    await live.deploy(graph(activities, path), charge=declines)
    await live.run()
    assert live.called("ask") == [{"card": "4242"}]


async def test_it_reaches_the_caller_through_a_child_and_its_undos(live):
    await live.deploy(
        graph("call: {type: await, topic: child, undo: false}", "start > call", publishes="ended"),
        graph("a: {undo: {topic: undo}}", "start > a > charge", topic="child"),
        charge=declines,
    )
    events = await live.events("ended")
    job = await live.start()
    assert (await failure_of(job)).data == WHY
    assert (await job.state()).error.data == (await job.history())[-1].error.data == WHY
    assert (await until(lambda: events))[0].error.data == WHY


@virtually
async def test_an_error_without_data_has_an_empty_object(stage):
    activities = "ask: {input: {maps: {data: '{{ charge.error.data }}'}}}"
    await stage.deploy(graph(activities, "start > charge > ask | on: error"), charge=fails(402))
    await stage.run()
    assert stage.called("ask") == [{"data": {}}]


@virtually
async def test_a_failed_item_keeps_its_data(stage):
    activities = "charge: {each: '{{ [1] }}', tolerate: all, job: {maps: '{{ output }}'}}"
    await stage.deploy(graph(activities, "start > charge"), charge=declines)
    assert (await stage.run())["errors"][0]["data"] == WHY


async def test_a_job_that_starts_after_another_reads_how_that_ended(live):
    page = "page: {input: {maps: '{{ job.metadata.after }}'}}"
    after = {"topic": "ended", "status": ["completed", "failed"]}
    await live.deploy(
        graph("", "start > charge | when: '{{ input.pay }}'", publishes="ended"),
        graph(page, "start > page", topic="alert", after=after),
        charge=declines,
    )
    await failure_of(await live.start({"pay": True}, id="A-1"))
    await until(lambda: live.called("page"))
    await live.run({"pay": False}, id="A-2")
    await until(lambda: len(live.called("page")) == 2)
    error = {"code": 402, "message": "declined", "activity": "charge", "data": WHY}
    assert live.called("page") == [
        {"job_id": "A-1", "topic": "go", "status": "failed", "error": error},
        {"job_id": "A-2", "topic": "go", "status": "completed", "error": None},
    ]


def test_check_knows_which_graphs_have_an_after():
    page = graph("page: {input: {maps: {id: '{{ job.metadata.after.job_id }}'}}}", "start > page")
    with pytest.raises(mesh.FlowError, match="no field 'after'"):
        load_flow(flow("shop", page))


BY_CODE = """
start: {stats: {parent: '{$self.input.data.p}', adjacent: '{$self.input.data.a}'}}
work:
  output:
    schema: {required: [receipt]}
    201: {schema: {required: [queued]}}
    422: {schema: {properties: {why: {type: string}}}}
"""


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (mesh.Reply({"receipt": 1}), None),
        (mesh.Reply({"queued": 1}, code=201), None),
        (mesh.Reply({"receipt": 1}, code=201), 422),
        (mesh.TaskError(409, "no"), 409),
    ],
)
@virtually
async def test_a_code_may_have_a_schema_of_its_own(stage, reply, code):
    def work():
        if isinstance(reply, Exception):
            raise reply
        return reply

    built = graph(BY_CODE, "start > work")
    output = built["activities"]["work"]["output"]
    built["activities"]["work"]["output"] = {str(key): block for key, block in output.items()}
    await stage.deploy(built, work=work)
    job = await stage.start({"id": "a"})
    await stage.settle()
    state = await job.state()
    assert state.finished and (state.error and state.error.code) == code


def test_a_codes_schema_is_checked():
    text = """
    id: shop
    version: '1'
    graphs:
      - subscribes: go
        activities:
          start: {type: trigger}
          work: {type: worker, topic: work, output: {422: {schema: {type: strng}}}}
        transitions: {start: [{to: work}]}
    """
    with pytest.raises(mesh.FlowError, match="no type 'strng'"):
        load_flow(text)
