"""Mistakes and forms that few flows have."""

import pytest

from mesh.errors import InvalidOption
from mesh.flow.config import check_config
from mesh.flow.json_schema.validator import JsonSchema
from mesh.flow.load import load_flow
from mesh.flow.mermaid import mermaid
from mesh.flow.source.bounds import MAX_FILE_BYTES, MAX_FILES, MAX_NESTING
from mesh.limits import MAX_DATA_DEPTH
from tests.flow.documents import flow_text, graph_of, one_step, only_problem, problems_of

SIGNAL = "a: {type: hook, signal: {topic: s}}\nb: {type: signal, topic: s, %s}"
CHILD = """
  - subscribes: child
    publishes: child.done
    output: {schema: {properties: {score: {}}}}
    activities: {t: {type: trigger}}
"""


def worker(keys):
    return one_step(f"{{type: worker, topic: w, {keys}}}")


def leads(keys):
    return flow_text("a: {type: hook}", f"t: [{{to: a, {keys}}}]")


def scheduled(cron):
    return flow_text(more=f"schedule: {{cron: '{cron}'}}")


def as_data(maps):
    graph = {"subscribes": "go", "activities": {"t": {"type": "trigger", "job": {"maps": maps}}}}
    return {"id": "a", "version": "1", "graphs": [graph]}


def holding(value):
    return flow_text(trigger=f"{{type: trigger, job: {{maps: {{x: {value}}}}}}}")


MISTAKES = [
    (worker("concurrency: 2"), "To limit whole jobs"),
    (one_step("{type: hook, signal: {topic: s, fresh: true, queue: true}}"), "not both"),
    (
        flow_text(
            trigger="{type: trigger, stats: {measures: [{measure: sum, target: '{{ input.a }}'}]}}"
        ),
        "'measures' needs 'key'",
    ),
    (flow_text(SIGNAL % "subtype: all, key_name: k", "t: [{to: a}, {to: b}]"), "needs 'key_value'"),
    (flow_text(SIGNAL % "scrub: true", "t: [{to: a}, {to: b}]"), "no effect on one signal"),
    (one_step("{type: hook, timeout: 1}", more="hooks: {s: [{to: [a]}]}"), "an activity id"),
    (worker("input: {schema: {additionalProperties: false}, maps: {x: 1}}"), "not allow 'x'"),
    (flow_text(more="after: {topic: child}") + CHILD, "The graph 'child' publishes 'child.done'"),
    (
        one_step("{type: await, topic: child, emit: '{{ output.scor }}'}") + CHILD,
        "Did you mean 'score'",
    ),
    (worker("each: ['{{ input.a }}'], input: 5, emit: true"), "'input' must be a map"),
    (one_step("{type: hook, sleep: soon, emit: '{{ item }}'}"), "must be a duration"),
    (worker("each: '{{ item }}'"), "runs once"),
    (flow_text("a: 5"), "must be a map"),
    (one_step("{type: .nan}"), "not JSON numbers"),
    (flow_text() + "  - 5\n", "must be a map"),
    (leads("when: 5"), "must be one expression"),
    (leads("on: []"), "'on' is empty"),
    (scheduled("1," * 600 + "2 * * * *"), "longer than 1,000 characters"),
    (scheduled("0 0 L/2 * *"), "has no effect"),
    (flow_text(more="input: {schema: {$schema: 'http://example.invalid/s'}}"), "valid schema"),
    (holding(2**64), "past 64 bits"),
    (holding("[" * 70 + "]" * 70), "nests deeper than 64"),
    (holding("{<<: 5}"), "<< merges a map"),
    (as_data({"x": 2**64}), "past 64 bits"),
    (as_data({"x": float("nan")}), "not JSON numbers"),
    (as_data({"x": "\ud800"}), "half of a surrogate pair"),
    (as_data({True: 1}), "YAML 1.1 parsers read `on` as true"),
    (as_data({1: 1, "1": 2}), "given twice"),
]


@pytest.mark.parametrize(("source", "words"), MISTAKES, ids=[words for _, words in MISTAKES])
def test_a_mistake_gives_one_message(source, words):
    assert words in str(only_problem(source))


@pytest.mark.parametrize(
    "source",
    [
        flow_text(transitions="t: null"),
        leads("when: {'@pipe': [[true]]}"),
        one_step("{type: await, topic: child, await: '{{ input.a }}', emit: '{{ output.b }}'}")
        + CHILD,
        flow_text(more="schedule: {cron: '0 9 * * *'}\ninput: {schema: {type: object}}"),
    ],
)
def test_a_rare_form_is_accepted(source):
    assert problems_of(source) == []


def test_no_literal_can_be_too_deep_for_data():
    assert MAX_NESTING < MAX_DATA_DEPTH


def test_many_loops_of_transitions_end_the_check():
    names = [f"a{n}" for n in range(25)]
    activities = "\n".join(f"{name}: {{type: hook}}" for name in names)
    problems = problems_of(flow_text(activities, ", ".join(f"{n}: [{{to: {n}}}]" for n in names)))
    assert ["form a loop" in each.message for each in problems] == [True] * 20


def test_hooks_share_a_rule_whose_pipe_reads_each_by_its_own_name():
    def fields(name):
        pipe = f"{{'@pipe': [['{{{name}.hook.data.id}}', 1], ['{{@math.add}}']]}}"
        rule = f"{{to: {name}, conditions: {{match: [{{expected: 2, actual: {pipe}}}]}}}}"
        hooks = f"hooks: {{s: [{rule}]}}"
        text = flow_text(f"{name}: {{type: hook}}", f"t: [{{to: {name}}}]", hooks)
        return graph_of(text).activities[name].signals[0].fields

    assert fields("a") == fields("b")


def test_a_chart_links_a_graph_to_the_one_that_follows_it():
    flow = load_flow(flow_text(more="after: {topic: child.done}") + CHILD)
    assert 'g1 -.->|"child.done"| g0a0' in mermaid(flow)
    assert repr(flow) == "<mesh flow demo, version 1>"


def test_a_setting_must_survive_as_json():
    with pytest.raises(InvalidOption, match="surrogate"):
        check_config({"attribute_stores": ["\ud800"]})


def test_defaults_come_through_anchors_and_all_of():
    schema = """
    input:
      schema:
        $defs: {size: {$anchor: size, default: 3}}
        allOf: [{properties: {size: {$ref: '#size'}, other: {type: string}}}]
    """
    assert graph_of(flow_text(more=schema)).input_schema.with_defaults({}) == {"size": 3}
    assert (
        "points to nothing" in only_problem(flow_text(more=schema.replace("#size", "#x"))).message
    )


def test_a_nullable_enum_takes_null():
    assert JsonSchema({"enum": ["a"], "nullable": True}).problem(None) is None


def test_the_schema_of_a_code_keeps_its_own_references():
    schema = "{$defs: {n: {type: integer}}, properties: {n: {$ref: '#/$defs/n'}}}"
    found = graph_of(worker(f"output: {{201: {{schema: {schema}}}}}")).activities["a"].code_schemas
    assert found[201].problem({"n": "x"}).startswith("n: ")


def including(folder, files, references=None):
    for name, text in files.items():
        (folder / name).write_text(text)
    listed = ", ".join(f"{{$ref: '{name}'}}" for name in references or files)
    (folder / "flow.yaml").write_text(holding(f"[{listed}]"))
    return folder / "flow.yaml"


@pytest.mark.parametrize(
    ("files", "references", "words"),
    [
        ({f"{n}.yaml": "1" for n in range(MAX_FILES)}, None, "at most 500 files"),
        ({"a.yaml": "#" * MAX_FILE_BYTES + "\n1"}, None, "larger than 1 MiB"),
        ({f"{n}.yaml": "#" * 900_000 + "\n1" for n in range(5)}, None, "more than 4 MiB"),
        ({}, ["a" * 300 + ".yaml"], "cannot read"),
        ({}, ["gone.yaml#/a", "gone.yaml#/b"], "there is no file"),
        ({"a.yaml": "a: .nan"}, ["a.yaml#/a/b"], "not JSON numbers"),
        ({f"{n}.yaml": f"$ref: {n + 1}.yaml" for n in range(70)}, ["0.yaml"], "$refs nest deeper"),
    ],
)
def test_a_faulty_include_gives_one_message(tmp_path, files, references, words):
    assert words in only_problem(including(tmp_path, files, references)).message
