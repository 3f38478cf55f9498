import subprocess
import sys

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mesh
from mesh.jsondata import copy_object
from mesh.limits import MAX_VALUE_BYTES

SCRIPT = """
import asyncio, logging, resource
from dataclasses import dataclass
from typing import Any
from pydantic import BaseModel
import mesh

class Model(BaseModel):
    rows: Any

@dataclass
class Record:
    rows: Any

doubled = [1]
for _ in range(60):
    doubled = [doubled, doubled]
rows = [
    ["x" * 1_000_000] * 2000,
    [{"k" * 1_000_000: 1}] * 2000,
    ["\\0" * 1_000_000] * 60,
    [[0] * 10_000] * 100_000,
    doubled,
]
values = [kind(rows=each) for each in rows for kind in (dict, Model, Record)]
values.append(Model(rows=[b"x" * 1_000_000] * 2000))
workers = mesh.Workers()

@workers.on("work")
async def work(data, task):
    if data["as"] == "error":
        raise mesh.TaskError(402, "declined", values[0])
    return await task.progress(values[0]) if data["as"] == "progress" else values[0]

async def refuses(operation):
    try:
        await operation
    except mesh.MeshError as error:
        print(error)

async def main():
    step = {"type": "worker", "topic": "work", "input": {"maps": "{{ input }}"}}
    activities = {"start": {"type": "trigger"}, "work": step}
    graph = {"subscribes": "go", "activities": activities}
    graph["transitions"] = {"start": [{"to": "work"}]}
    async with mesh.testing.serve({"id": "t", "version": "1", "graphs": [graph]}, workers) as app:
        for value in values:
            await refuses(app.publish("go", value))
        await refuses(app.publish("go", config={"attribute_stores": rows[0]}))
        await refuses(app.signal("go", values[0]))
        await refuses(app.call("work", values[0]))
        for way in ("result", "progress", "error"):
            await refuses(app.request("go", {"as": way}))

logging.disable()
resource.setrlimit(resource.RLIMIT_AS, (1_000_000_000,) * 2)
asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_data_that_is_far_larger_as_json_is_refused_before_it_is_serialised():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    refusals = done.stdout.splitlines()
    assert (done.returncode, done.stderr, len(refusals)) == (0, "", 22)
    assert refusals[0] == "the start data is too large as JSON at rows.67; the limit is 64 MiB"
    assert all("too large as JSON at " in each for each in refusals)


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(max_examples=3, derandomize=True, database=None, deadline=None)
@given(st.lists(VALUES, min_size=3, max_size=10))
def test_the_limit_holds_to_the_byte(items):
    data = {"twice": [items * 100] * 2, "bulk": ["x" * 1_000_000] * 60, "rest": ""}
    data["rest"] = "x" * (MAX_VALUE_BYTES - len(orjson.dumps(data)))
    assert copy_object(data, "it")["rest"] == data["rest"]
    with pytest.raises(mesh.InvalidData, match="too large as JSON at rest"):
        copy_object(data | {"rest": data["rest"] + "x"}, "it")


@pytest.mark.parametrize(
    ("item", "cause"),
    [(float("nan"), "NaN"), (2**64, "past 64 bits"), ("\ud800", "surrogate"), ({1: 2}, "key 1")],
)
def test_a_fault_in_a_long_list_is_named_by_its_place(item, cause):
    with pytest.raises(mesh.InvalidData, match=rf"{cause}.* at rows\.300$"):
        copy_object({"rows": [0] * 300 + [item] + [0] * 300}, "it")
