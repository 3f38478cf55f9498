import pytest

from mesh.core.job import children
from tests.language.stage import failure_of, graph, virtually
from tests.support.flows import until_waiting

NAP = "{start: {stats: {id: '{{ input.id }}'}}, nap: {type: hook, sleep: 60}}"


def calling(topic, child, more=""):
    activities = f"""
    start: {{stats: {{id: '{{{{ input.id }}}}'}}}}
    call: {{type: await, topic: {child}, input: {{maps: {{id: '{{{{ input.id }}}}+'}}}}, {more}}}
    """
    return graph(activities, "start > call", topic=topic)


def countdown():
    activities = """
    start: {job: {maps: {total: 0}}}
    less:
      type: await
      topic: go
      input: {maps: {n: '{{ input.n - 1 }}'}}
      job: {maps: {total: '{{ output.total + input.n }}'}}
    """
    return graph(activities, "start > less | when: '{{ input.n != 0 }}'")


async def test_a_graph_may_await_itself(live):
    await live.deploy(countdown())
    assert await live.run({"n": 20}) == {"total": 210}


@virtually
async def test_endless_recursion_fails_by_name(stage, monkeypatch):
    monkeypatch.setattr(children, "MAX_CHILD_DEPTH", 30)
    await stage.deploy(countdown())
    error = await failure_of(await stage.start({"n": -1}))
    assert (error.code, error.message) == (422, "awaited jobs nest deeper than 30 levels")


@virtually
async def test_awaited_children_keep_the_version_and_detached_ones_take_the_active(stage):
    parent = """
    nap: {type: hook, sleep: 5}
    kept: {type: await, topic: child, input: {maps: {how: awaited}}}
    freed: {type: await, topic: child, await: false, input: {maps: {how: detached}}}
    """
    child = "tell: {input: {maps: {as: '{{ input.how }} {{ job.metadata.vrs }}'}}}"
    graphs = (
        graph(parent, "start > nap > kept > freed"),
        graph(child, "start > tell", topic="child"),
    )
    await stage.deploy(*graphs)
    await stage.start()
    await stage.deploy(*graphs, version="2")
    await stage.advance(10)
    assert stage.called("tell") == [{"as": "awaited 1"}, {"as": "detached 2"}]


@pytest.mark.parametrize(("descend", "status"), [(True, "interrupted"), (False, "running")])
@virtually
async def test_an_interrupt_descends_through_every_level(stage, descend, status):
    await stage.deploy(
        calling("go", "middle"), calling("middle", "nap"), graph(NAP, "start > nap", topic="nap")
    )
    job = await stage.start({"id": "a"})
    await stage.settle()
    await job.interrupt(descend=descend)
    await stage.settle()
    assert [(await stage.app.job(id).state()).status for id in ("a+", "a++")] == [status] * 2


@virtually
async def test_a_failing_job_stops_its_awaited_child_but_not_a_detached_one(stage):
    activities = """
    freed: {type: await, topic: nap, await: false, input: {maps: {id: freed}}}
    kept: {type: await, topic: nap, input: {maps: {id: kept}}}
    stop: {type: fail}
    """
    await stage.deploy(
        graph(activities, "start > freed > kept", "freed > stop"),
        graph(NAP, "start > nap", topic="nap"),
    )
    await failure_of(await stage.start())
    await stage.settle()
    assert (await stage.app.job("kept").state()).status == "interrupted"
    await until_waiting(stage.app.job("freed"), "timer")


@virtually
async def test_a_child_inherits_the_config_of_its_start(stage):
    await stage.deploy(calling("go", "nap"), graph(NAP, "start > nap", topic="nap"))
    await stage.run({"id": "a"}, config={"history_window": 77})
    assert (await stage.app.job("a+").state()).config["history_window"] == 77


@virtually
async def test_a_computed_topic_that_no_graph_has_is_an_error(stage):
    await stage.deploy(calling("go", "'{{ input.id }}'"))
    error = await failure_of(await stage.start({"id": "nowhere"}))
    assert error.code == 500 and "nowhere" in error.message


@virtually
async def test_an_await_gives_its_child_settings_over_the_inherited_ones(stage):
    parent = calling("go", "nap", "config: {history_window: 5, search: none}")
    await stage.deploy(parent, graph(NAP, "start > nap", topic="nap"))
    await stage.run({"id": "a"}, config={"history_window": 77, "durability": "async"})
    config = {"history_window": 5, "search": "none", "durability": "async"}
    assert (await stage.app.job("a+").state()).config == config
    assert "search" not in (await stage.app.job("a").state()).config


@pytest.mark.parametrize("awaited", [True, False])
@virtually
async def test_a_childs_tasks_say_whether_anybody_waits_for_it(stage, awaited):
    seen = []
    await stage.deploy(
        calling("go", "child", f"await: {str(awaited).lower()}"),
        graph(
            "work: {input: {maps: {is: '{$job.metadata.await}'}}}", "start > work", topic="child"
        ),
        work=lambda data, task: seen.append((data["is"], task.envelope.metadata.await_)),
    )
    await stage.run({"id": "a"})
    await stage.settle()
    assert seen == [(awaited, awaited)]
