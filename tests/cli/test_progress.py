"""The summary of a history, and the layout of a graph."""

import gc
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mesh
from mesh.cli.render.columns import lay_out
from mesh.cli.render.graph import Drawing
from mesh.client.reader import HistoryReader
from mesh.client.snapshot import read_snapshot
from mesh.console.flows import describe
from mesh.flow.activity_types import TRAITS, Traits
from mesh.flow.load import load_flow
from mesh.history.activities import Items
from mesh.history.attempts import Attempt
from mesh.history.fold import Fold
from tests.support.flows import chain, flow, worker

GRAPH = """
subscribes: t
activities:
  start: {type: trigger}
  loop: {type: hook}
  fan:
    type: worker
    topic: item
    each: '{{ [0, 1, 2] }}'
    tolerate: 1
    retry: {attempts: 2, delay: 1ms}
    input: {maps: {n: '{{ item }}'}}
  again: {type: cycle, ancestor: loop}
  book: {type: worker, topic: flaky, retry: {attempts: 2, delay: 1ms}, undo: {topic: cancel}}
  nap: {type: hook, sleep: 1d}
  refuse: {type: fail, code: 402, reason: refused}
  never: {type: hook}
transitions:
  start: [{to: loop}, {to: nap}]
  loop: [{to: fan}]
  fan: [{to: again, when: '{{ round < 1 }}'}, {to: book, else: true}]
  book: [{to: refuse}]
  nap: [{to: never}]
"""


async def test_each_activity_has_the_state_of_its_latest_run():
    workers = mesh.Workers()
    workers.on("cancel")(lambda: None)

    @workers.on("item")
    async def item(data):
        if data["n"] == 1:
            raise mesh.TaskError(503, "always")

    @workers.on("flaky")
    async def flaky(task):
        if task.attempt == 1:
            raise mesh.TaskError(503, "once")
        await task.progress({"stage": "half"})

    async with mesh.testing.connect("shop", skip_time=False) as app, app.serve(workers):
        graph = (await app.deploy(flow(app, GRAPH))).graphs["t"]
        job = await app.publish("t")
        await app.clock.advance("1m")
        history = await job.history()

    progress, seen = Fold(graph), []
    for event in history:
        progress.add(event)
        if (state := progress.activities["book"].state) not in seen[-1:]:
            seen.append(state)
    assert seen == ["pending", "running", "retrying", "running", "succeeded"]
    assert {name: each.state for name, each in progress.activities.items()} == {
        **dict.fromkeys(("start", "loop", "fan", "again", "book"), "succeeded"),
        "nap": "cancelled",
        "refuse": "failed",
        "never": "unreached",
    }
    fan, book = progress.activities["fan"], progress.activities["book"]
    assert (fan.runs, fan.retries, fan.items) == (2, 1, Items(3, succeeded=2, failed=1))
    assert (book.runs, book.retries, book.report) == (1, 1, {"stage": "half"})
    assert (book.undo.topic, book.undo.state) == ("cancel", "succeeded")


WAIT = {"type": "hook", "signal": {"topic": "go", "match": {"id": 1}}}


async def states(app, job):
    await app.clock.settle()
    reader = await HistoryReader.open(await read_snapshot(app, job.id))
    await reader.read()
    return [
        (each.state, each.items) if each.items else each.state
        for each in reader.activities().values()
    ]


async def test_states_stay_right_when_the_history_was_pruned():
    workers, broken = mesh.Workers(), {90}
    workers.on("a")(lambda: None)

    @workers.on("item")
    async def item(data):
        if data["n"] in broken:
            raise mesh.TaskError(409, "no")

    each = {"each": [*range(100)], "concurrency": 1, "input": {"maps": {"n": "{{ item }}"}}}
    graph = chain("t", worker("a"), worker("item", **each), WAIT, worker("a"), {"type": "hook"})
    graph["transitions"] |= {"a0": [{"to": "a1"}, {"to": "a4", "when": "{{ input.x is defined }}"}]}
    del graph["transitions"]["a3"]
    done = ["succeeded"] * 2
    async with mesh.testing.serve(flow("shop", graph), workers, skip_time=False) as app:
        job = await app.publish("t", config={"history_window": 20})
        failed = ("failed", Items(100, 90, 1))
        assert await states(app, job) == [*done, failed, "unreached", "unreached", "unknown"]
        broken.clear()
        await job.retry()
        done.append(("succeeded", Items(100, 100)))
        assert await states(app, job) == [*done, "waiting", "pending", "unknown"]
        await app.signal("go", {"id": 1})
        assert await states(app, job) == [*done, "succeeded", "succeeded", "unknown"]


@pytest.mark.parametrize("repair", ["retry", "rewind"])
async def test_states_follow_a_repair(repair):
    workers = mesh.Workers()
    workers.on("a")(lambda: None)
    graph = chain("t", WAIT, worker("a"), {"type": "fail"}, {"type": "hook"})
    graph["transitions"] = {
        "start": [{"to": "a0"}, {"to": "a3"}],
        "a0": [{"to": "a1"}],
        "a1": [{"to": "a2"}],
    }
    async with mesh.testing.serve(flow("shop", graph), workers, skip_time=False) as app:
        job = await app.publish("t")
        await app.signal("go", {"id": 1})
        assert await states(app, job) == [*["succeeded"] * 3, "failed", "succeeded"]
        if repair == "retry":
            await app.deploy(flow("shop", chain("t", WAIT, worker("a"), WAIT), version="2"))
            await job.retry(version="2")
            assert await states(app, job) == [*["succeeded"] * 3, "waiting"]
        else:
            await job.rewind(signals=False)
            assert await states(app, job) == [
                "succeeded",
                "waiting",
                "pending",
                "pending",
                "succeeded",
            ]


def event(number, type, activity, address, **fields):
    at = datetime(2024, 1, 1, tzinfo=UTC)
    return mesh.HistoryEvent(number, type, at, activity, address, **fields)


def test_a_fold_keeps_nothing_of_finished_runs():
    def attempts_in_memory():
        return sum(type(each) is Attempt for each in gc.get_objects())

    gc.collect()
    fold, before = Fold(load_flow(flow("shop", GRAPH)).graphs["t"]), attempts_in_memory()
    for round in range(1000):
        whole, item, number = f",0,{round},0", f",0,{round},0,0", 4 * round
        fold.add(event(number + 1, "started", "fan", whole, details={"items": 1}))
        fold.add(event(number + 2, "started", "fan", item))
        fold.add(event(number + 3, "succeeded", "fan", item, details={"index": 0}))
        fold.add(event(number + 4, "succeeded", "fan", whole))
    assert (fold.activities["fan"].runs, fold.activities["fan"].items) == (1000, Items(1, 1))
    assert attempts_in_memory() == before


@pytest.mark.parametrize(
    ("waits", "state", "mark"), [(True, "waiting", "◌"), (False, "running", "●")]
)
def test_a_new_activity_type_is_drawn_from_its_traits(monkeypatch, waits, state, mark):
    loaded = load_flow(flow("shop", chain("t", {"type": "hook"})))
    graph = loaded.graphs["t"]
    monkeypatch.setitem(TRAITS, "gate", Traits(description="A new type.", output=(), waits=waits))
    graph.activities["a0"] = replace(graph.activities["a0"], type="gate")
    fold = Fold(graph, [event(1, "started", "a0", ",0,0")], keep_attempts=True)
    assert fold.activities["a0"].state == fold.attempts.get(1).state == state
    assert Drawing(graph, fold.activities).lines()[1].plain.split()[:3] == [mark, "a0", "gate"]
    assert describe(loaded)["graphs"][0]["activities"][1]["detail"] == "gate"


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sets(st.integers(0, 100), min_size=1, max_size=3), max_size=14))
def test_a_layout_has_each_activity_once_and_below_all_that_lead_to_it(sources):
    following = {str(number): [] for number in range(len(sources) + 1)}
    for number, chosen in enumerate(sources, 1):
        for source in {each % number for each in chosen}:
            following[str(source)].append(str(number))
    order = [row.activity for row in lay_out("0", following) if row.activity]
    assert sorted(order) == sorted(following)
    for source, targets in following.items():
        assert all(order.index(source) < order.index(target) for target in targets)
