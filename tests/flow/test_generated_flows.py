"""Whatever it is given, the loader answers with a flow or a `FlowError`."""

import copy
import json
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mesh.errors import FlowError
from mesh.flow.load import load_flow, restore_flow
from mesh.flow.mermaid import mermaid
from tests.flow.documents import ROOT, conformance_apps

QUICK = settings(
    derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck)
)
TEXTS = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/language.md").read_text("utf-8"), re.DOTALL)
APPS = [*conformance_apps().values(), *(load_flow(text).stored["app"] for text in TEXTS)]


def slots(value):
    """Each container in a document, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


KEYS = sorted({key for app in APPS for _, key in slots(app) if isinstance(key, str)} | {"$ref"})
WORDS = ["t1", "loop", "trigger", "cycle", "fail", "#", "#/graphs", "{{ item.a }}", "{$self}", ""]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=4,
)
PIECES = [
    *"{}[]:,-&*!|>'\"#%@?\t\n\r\x85 ",
    "{{",
    "<<: ",
    "&a ",
    "*a",
    "---\n",
    "!!",
    "\\U",
    "$ref: ",
]


def assert_flow_or_error(source):
    try:
        flow = load_flow(source)
    except FlowError as error:
        assert any(problem.severity == "error" for problem in error.problems)
        assert str(error)
    else:
        restored = restore_flow(json.loads(json.dumps(flow.stored)))
        assert (restored.digest, mermaid(restored)) == (flow.digest, mermaid(flow))


@QUICK
@given(st.sampled_from(APPS), st.data())
def test_changed_documents(app, data):
    app = copy.deepcopy(app)
    for _ in range(data.draw(st.integers(1, 3))):
        found = st.sampled_from(list(slots(app)))
        holder, key = data.draw(found)
        other, other_key = data.draw(found)
        value = data.draw(VALUES | st.just(copy.deepcopy(other[other_key])))
        change = data.draw(st.sampled_from(["replace", "add", "remove"]))
        if change == "remove":
            del holder[key]
        elif change == "add" and isinstance(holder, dict):
            holder[data.draw(st.sampled_from(KEYS))] = value
        else:
            holder[key] = value
        app.setdefault("title", "never empty")
    assert_flow_or_error(app)


@QUICK
@given(st.sampled_from(TEXTS), st.data())
def test_changed_text(text, data):
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        end = start + data.draw(st.integers(0, 5))
        text = text[:start] + data.draw(st.sampled_from(PIECES) | st.text(max_size=3)) + text[end:]
    assert_flow_or_error(text + "\n")


@QUICK
@given(st.data())
def test_any_wiring(data):
    names = st.sampled_from("tabcd")
    reads = names.map(lambda name: {"maps": {"x": f"{{{{ {name}.output.data.x }}}}"}})
    kinds = st.one_of(
        st.fixed_dictionaries({"type": st.just("worker"), "topic": names}, optional={"job": reads}),
        st.fixed_dictionaries({"type": st.just("hook")}, optional={"join": st.just("any")}),
        st.fixed_dictionaries({"type": st.just("cycle"), "ancestor": names}),
    )
    transition = st.fixed_dictionaries(
        {"to": names}, optional={"on": st.just("error"), "else": st.just(True)}
    )
    graph = {
        "subscribes": "go",
        "activities": {"t": {"type": "trigger"}} | {name: data.draw(kinds) for name in "abcd"},
        "transitions": data.draw(st.dictionaries(names, st.lists(transition, max_size=3))),
    }
    assert_flow_or_error({"id": "a", "version": "1", "graphs": [graph]})
