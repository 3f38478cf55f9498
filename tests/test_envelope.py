import json
from pathlib import Path

import jsonschema_rs
import pydantic
import pytest

import mesh
from tests.support.flows import chain, flow, worker

SCHEMA = json.loads((Path(__file__).parents[1] / "schemas/stream-data.schema.json").read_bytes())


def test_defaults_wire_names_and_unknown_fields():
    wire = {"metadata": {"guid": "g", "aid": "a", "try": 2, "await": False, "new": 1}, "data": {}}
    envelope = mesh.StreamData.model_validate({**wire, "newer": True})
    assert (envelope.status, envelope.code, envelope.metadata.try_) == ("success", 200, 2)
    dumped = envelope.model_dump(exclude_unset=True)
    assert dumped == {"metadata": {"guid": "g", "aid": "a", "try": 2, "await": False}, "data": {}}


@pytest.mark.parametrize(
    "wire",
    [
        {"metadata": {"guid": "g", "aid": "a"}},
        {"metadata": {"guid": "g", "aid": "a"}, "data": []},
        {"metadata": {"aid": "a"}, "data": {}},
        {"metadata": {"guid": "g"}, "data": {}},
        {"metadata": {"guid": "g", "aid": "a"}, "data": {}, "status": "fine"},
    ],
)
def test_the_model_and_the_schema_refuse_the_same(wire):
    assert not jsonschema_rs.is_valid(SCHEMA, wire)
    with pytest.raises(pydantic.ValidationError):
        mesh.StreamData.model_validate(wire)


async def test_a_task_is_a_stream_data(app):
    workers, seen = mesh.Workers(), []

    @workers.on("step")
    async def step(data, task):
        seen.append(task.envelope)
        if task.attempt == 1:
            raise mesh.TaskError(503, "busy")

    await app.deploy(flow(app, chain("go", worker("step", retry={"503": [2, "x"]}))))
    async with app.serve(workers):
        await app.request("go", {"n": 1}, id="A-1", timeout=30)
    first, second = (each.model_dump(mode="json", exclude_none=True) for each in seen)
    jsonschema_rs.validate(SCHEMA, second)
    assert second["data"] == {"n": 1}
    assert second["policies"] == {"retry": {"503": [2, "x"]}}
    assert second["metadata"] == first["metadata"] | {"try": 1}
    wanted = {"jid": "A-1", "aid": "a0", "dad": ",0,0", "topic": "step", "wfn": "go", "try": 0}
    assert wanted.items() <= first["metadata"].items()
