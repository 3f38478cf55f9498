"""A router checks the past state in a rewind, since a client of any release may have built it."""

import pytest

import mesh
from mesh.client import rewinding
from mesh.core.format.base import replace
from mesh.core.format.steps import Branch, Join, Request
from mesh.core.format.undo import Redo, UndoEntry
from tests.support.flows import flow, until_waiting

GRAPH = """
subscribes: go
activities:
  start: {type: trigger}
  left: {type: worker, topic: a}
  right: {type: hook, signal: {topic: open, match: {id: 1}}}
  both: {type: worker, topic: b}
transitions:
  start: [{to: left}, {to: right}]
  left: [{to: both}]
  right: [{to: both}]
"""


REDO = Redo(Request("a", {}), {}, output=99)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


@pytest.fixture
async def rewind_with(app, script, monkeypatch):
    """Rewinds a job that waits at `right`, with changes to the past state that its client built."""
    await app.deploy(flow(app, GRAPH))
    job, build = await app.publish("go"), rewinding.past_state_of
    await until_waiting(job, "signal open")

    async def rewind(change):
        monkeypatch.setattr(rewinding, "past_state_of", lambda *given: change(build(*given)))
        await job.rewind(to="left")

    rewind.job = job
    return rewind


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"parked": [Branch("gone", ",0,0", {})]}, "no activity 'gone'"),
        ({"parked": [Branch("left", "0,x", {})]}, "at '0,x'"),
        ({"outputs": {}}, "lacks the output of 'start'"),
        ({"joins": {"left": Join("left", "")}}, "left is no join"),
        ({"undos": [UndoEntry("left", ",0,0", 0, redo=REDO)]}, "a step that can be undone"),
        ({"serial": 0}, "numbered above its serial"),
        ({"data": nested(150)}, "nests deeper"),
        ({"version": "9"}, "has no version 9"),
    ],
)
async def test_a_past_that_the_job_could_not_run_on_leaves_it_as_it_was(
    app, rewind_with, fields, reason
):
    with pytest.raises(mesh.WrongState):
        await rewind_with(lambda past: replace(past, **fields))
    letters = await app.dead_letters.list()
    assert letters and all(reason in letter.reason for letter in letters)
    await app.signal("open", {"id": 1})
    await rewind_with.job.result(30)
    assert (await rewind_with.job.state()).generation == 0


@pytest.mark.parametrize("count", [0, 1, 7])
async def test_the_clients_counts_of_joins_are_not_relied_on(app, script, rewind_with, count):
    def miscount(past):
        assert past.joins
        return replace(past, joins={k: replace(row, open=count) for k, row in past.joins.items()})

    await rewind_with(miscount)
    await until_waiting(rewind_with.job, "signal open")
    assert "b" not in script.counts()
    await app.signal("open", {"id": 1})
    await rewind_with.job.result(30)
    assert script.counts()["b"] == 1
