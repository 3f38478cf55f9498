"""A row in the table of activity types is all that the flow side needs of a new type."""

import pickle
import re
import subprocess
import sys

import jsonschema_rs

from mesh.flow.activity_types import TRAITS
from tests.flow.documents import ROOT, flow_text, one_step

# The grammar is built when it is imported, so the row is added in a process of its own.
WITH_A_NEW_TYPE = """
import pickle, sys
from mesh.flow import activity_types as table
from mesh.flow.grammar import blocks, kinds
from mesh.flow.grammar.shapes import Key

table.TYPE_BY_NAME["idle"] = "idle"
table.TRAITS["idle"] = table.Traits(description="Waits.", output=("woke",), waits=True, options={
    "for": Key(blocks.DURATION, "How long.", required=True),
    "unless": Key(kinds.CONDITION, "When not to."),
    "retry": Key(blocks.MAP, "Named like a worker's key."),
})

from mesh.flow.editor_schema import flow_schema
from mesh.flow.load import load_flow, restore_flow
from mesh.flow.mermaid import mermaid
from tests.flow.documents import problems_of

good, *others = sys.argv[1:]
flow = restore_flow(load_flow(good).stored)
idle = flow.graphs["demo.run"].activities["a"]
reads = {key: [each.path for each in value.references] for key, value in idle.options.items()}
messages = [[each.message for each in problems_of(text)] for text in others]
pickle.dump((reads, idle.retry, mermaid(flow), flow_schema(), messages), sys.stdout.buffer)
"""


def test_a_new_row_is_compiled_checked_and_drawn():
    good = one_step(
        """{type: idle, for: 5s, unless: "{t.output.data.x}\\n", retry: {a: '{{ input.y }}'}}"""
    )
    expected = {
        flow_text(
            "a: {type: idle, for: 1, job: {maps: {x: '{{ output.woke }}', y: '{{ output.wok }}'}}}",
            "t: [{to: a}]",
        ): ["the output of 'a' has no field 'wok'"],
        one_step("{type: idle}"): ["an idle needs 'for'"],
        one_step("{type: idle, for: soon}"): ["'for' must be a duration, not 'soon'"],
        one_step("{type: idle, for: '{{ job.data.x }}'}"): ["the job's data has no field 'x'"],
        one_step("{type: idle, for: '{{ output.x }}'}"): [
            "'for' is worked out before 'a' has a result"
        ],
        flow_text(
            "a: {type: idle, for: 1}\nb: {type: cycle, ancestor: a}", "t: [{to: a}], a: [{to: b}]"
        ): [],
    }
    command = [sys.executable, "-c", WITH_A_NEW_TYPE, good, *expected]
    reads, retry, chart, schema, messages = pickle.loads(subprocess.check_output(command, cwd=ROOT))
    assert (reads, retry) == ({"for": [], "unless": [("x",)], "retry": [("y",)]}, None)
    assert '("a<br/>for 5s<br/>unless<br/>retry")' in chart
    assert messages == list(expected.values())
    graph = {"subscribes": "a", "activities": {"a": {"type": "idle", "for": "5s"}}}
    assert jsonschema_rs.is_valid(schema, {"id": "a", "version": 1, "graphs": [graph]})


def test_the_docs_describe_each_type_as_the_table_does():
    page = (ROOT / "docs/language.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (.*?\.) ", page.split("## Activities")[1], re.MULTILINE)
    described = {(name, traits.description) for name, traits in TRAITS.items()}
    assert described <= set(rows), "add the type to the table under Activities in docs/language.md"
