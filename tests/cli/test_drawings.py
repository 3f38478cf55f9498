"""What `mesh show`, `history` and `trace` draw, for jobs that run in memory."""

import re

import pytest

import mesh
from mesh.cli.actions.spans import read_spans
from mesh.cli.render.graph import Drawing, duration
from mesh.cli.render.history import event_lines
from mesh.cli.render.waterfall import waterfall
from mesh.client.reader import HistoryReader
from mesh.client.snapshot import read_snapshot
from mesh.history.current import current_activities
from mesh.history.fold import Fold
from tests.cli.test_progress import GRAPH, WAIT
from tests.support.flows import chain, flow, worker


@pytest.fixture
async def app():
    workers = mesh.testing.FakeWorkers()
    for topic in ("item", "cancel", "ok"):
        workers.fake(topic)
    workers.fake("flaky", mesh.TaskError(503, "busy"), {})
    workers.fake("down", mesh.TaskError(503, "down"))
    async with mesh.testing.connect("shop", skip_time=False) as app, app.serve(workers):
        yield app


async def started(app, *graphs, **options):
    await app.deploy(flow(app, *graphs))
    job = await app.publish("t", **options)
    await app.clock.advance("1m")
    return job


async def shown(app, job):
    """The line of each activity."""
    reader = await HistoryReader.open(await read_snapshot(app, job.id))
    await reader.read()
    lines = Drawing(reader.fold.graph, reader.activities()).lines()
    return {found[1]: line.plain for line in lines if (found := re.search(r"(\w+)", line.plain))}


async def listed(job, after=0):
    return "\n".join(text.plain for text in event_lines(await job.history(after), after, 120))


async def traced(app, job, limit=200):
    await app.clock.settle()
    return await read_spans(app, await job.state(), limit)


def test_durations():
    seconds = (0.0123, 1.23, 61, 3660, 90_000)
    assert [*map(duration, seconds)] == ["12ms", "1.2s", "1m01s", "1h01m", "1d01h"]


async def test_rounds_retries_and_undos(app):
    job = await started(app, GRAPH)
    lines = await shown(app, job)
    assert lines["fan"].endswith("2 runs · 3 of 3 items")
    assert "↶" in lines["book"] and lines["book"].endswith("undone by cancel")
    assert lines["refuse"].endswith("402 refused")
    assert lines["nap"].endswith("cancelled")
    history = await listed(job)
    assert re.search(r"book +failed +retry in 1ms · 503 busy\n.*attempt 2 · flaky", history)
    assert re.search(r"nap +started +wakes in 1d00h", history)
    assert await listed(job, 999) == "No event after 999."
    notes = [span.note for span in await traced(app, job) if span.name == "fan"]
    assert notes == ["3 items", "round 1 · 3 items"]


async def test_open_steps_are_known_without_their_history(app):
    retry = {"attempts": 2, "delay": "1h"}
    graph = chain("t", worker("down", retry=retry), worker("nobody", each=[1, 2]), WAIT)
    graph["transitions"] = {"start": [{"to": f"a{number}"} for number in range(3)]}
    job = await started(app, graph)
    assert (await shown(app, job))["a1"].endswith("─ 0 of 2 items")
    reader = await HistoryReader.open(await read_snapshot(app, job.id))
    await reader.read()
    whole = reader.activities()
    bare = current_activities(Fold(reader.fold.graph), reader.snapshot.journal.state)
    assert [bare[f"a{n}"].state for n in range(3)] == ["retrying", "running", "waiting"]
    assert (bare["a0"].retries, bare["a0"].retry_at) == (1, whole["a0"].retry_at)
    assert (bare["a1"].items, bare["a2"].began) == (whole["a1"].items, whole["a2"].began)

    last = (await job.history())[-1].number
    await job.interrupt()
    for after in (0, last):
        fold = Fold(reader.fold.graph, await job.history(after), keep_attempts=True)
        assert [fold.activities[f"a{n}"].state for n in range(3)] == ["cancelled"] * 3
    rows = Fold(reader.fold.graph, await job.history(), keep_attempts=True).attempts.steps
    assert [row.state for row in rows.values()] == ["succeeded", "failed", "cancelled", "cancelled"]


async def test_a_rewind_cancels_the_open_attempts(app):
    job = await started(app, chain("t", WAIT))
    await job.rewind("a0")
    assert [(span.kind, span.state) for span in await traced(app, job)] == [
        ("step", "succeeded"),
        ("wait", "cancelled"),
        ("command", "rewound"),
        ("wait", "waiting"),
    ]


async def test_a_step_that_is_done_again_is_no_longer_undone(app):
    undoable = {"undo": {"topic": "cancel"}}
    steps = worker("ok", **undoable), worker("ok", each=[1, 2], **undoable), worker("flaky")
    job = await started(app, chain("t", *steps))
    assert all("undone" in line for line in map((await shown(app, job)).get, ("a0", "a1")))
    await job.retry()
    await job.result(30)
    assert not any("undone" in line for line in (await shown(app, job)).values())
    assert "again" in await listed(job)


async def test_a_pruned_history_says_so(app):
    graph = chain("t", worker("ok", each=[*range(100)], concurrency=1), {"type": "hook"})
    graph["transitions"] = {"start": [{"to": "a0"}, {"to": "a1", "when": "{{ 'x' in input }}"}]}
    job = await started(app, graph, config={"history_window": 20})
    assert (await shown(app, job))["a1"].endswith("not in the history that was kept")
    assert re.search(r"job +started.*\n… \d+ events pruned", await listed(job))
    assert re.fullmatch(r"\d+ events pruned", (await traced(app, job))[0].name)


async def test_the_wait_for_a_concurrency_key_is_a_row(app):
    first = await started(app, chain("t", WAIT, concurrency={"limit": 1}))
    second = await app.publish("t")
    (queue,) = await traced(app, second)
    assert (queue.kind, queue.began, queue.ended) == ("queue", (await second.history())[0].at, None)
    await first.interrupt()
    admitted, trigger, _ = await traced(app, second)
    assert (admitted.kind, admitted.began) == ("queue", queue.began)
    assert admitted.ended == trigger.began


async def test_children_that_cannot_be_drawn_are_noted(app):
    awaits = {"type": "await", "topic": "child"}
    job = await started(app, chain("t", *[awaits] * 6), chain("child", worker("ok")))
    spans = await traced(app, job, limit=11)
    assert spans[-1].note.endswith("(not drawn)")
    await app.job(spans[2].job_id).delete()
    await app.clock.advance("1m")
    assert (await traced(app, job))[1].note.endswith("(not stored)")
    assert [line.plain for line in waterfall([], 80)] == ["Nothing has run yet."]
