import codecs
import datetime
import json
import subprocess
import sys

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from mesh.errors import NewerFormat, Position
from mesh.flow.load import load_flow, restore_flow
from mesh.flow.source.yaml_reader import read_yaml
from tests.flow.documents import ROOT, flow_text, graph_of, one_step, only_problem, problems_of

SAMPLE = one_step("{type: worker, topic: a.b, title: Café 😀}")


def data_of(text):
    return graph_of(flow_text(more=f"schedule:\n  cron: '* * * * *'\n  data: {text}")).schedule.data


def write(folder, **files):
    for name, text in files.items():
        path = folder / name.replace("__", "/").replace("_", ".")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return folder / "flow.yaml"


@pytest.mark.parametrize(
    "raw",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.replace("\n", "\t\n").encode(),
        SAMPLE.replace("\n", "\t# why\n\t# because\n").encode(),
        SAMPLE.replace("\n", "\n\t\n \t \n").encode(),
        SAMPLE.replace(": ", ":\t").replace(", ", ",\t").encode(),
        SAMPLE.replace(":\n", ":\n" + "# old: 'step'\n\n" * 300).encode(),
        codecs.BOM_UTF16_LE + SAMPLE.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + SAMPLE.encode("utf-16-be"),
        f"# a comment\n---\n{SAMPLE}...\n".encode(),
        f"---\n{SAMPLE}---\n".encode(),
        json.dumps({"app": load_flow(SAMPLE).stored["app"]}, indent="\t", sort_keys=True).encode(),
    ],
    ids=[
        *("bom", "crlf", "cr", "trailing-tabs", "tabs-before-comments", "tabs-on-empty-lines"),
        *("tabs-as-spaces", "long-comments", "utf-16-le", "utf-16-be", "markers"),
        *("empty-document", "json"),
    ],
)
def test_the_way_a_file_is_saved_does_not_change_the_flow(tmp_path, raw):
    (tmp_path / "flow.yaml").write_bytes(raw)
    flow = load_flow(tmp_path / "flow.yaml")
    assert flow.digest == load_flow(SAMPLE).digest
    assert flow.graphs["demo.run"].activities["a"].title == "Café 😀"


def test_another_encoding_is_refused_at_its_line(tmp_path):
    (tmp_path / "flow.yaml").write_bytes(SAMPLE.replace("😀", "").encode("cp1252"))
    problem = only_problem(tmp_path / "flow.yaml")
    assert (problem.position.line, problem.fix) == (8, "Save the file as UTF-8.")


def test_scalars_follow_yaml_1_2():
    data = data_of("{on: no, 1: NO, a: 12:30, b: 2030-01-02, c: 1e3, d: 0x10, e: ~, f: !!str 5}")
    assert data == {
        "on": "no",
        "1": "NO",
        "a": "12:30",
        "b": "2030-01-02",
        "c": 1000.0,
        "d": 16,
        "e": None,
        "f": "5",
    }


def read(text):
    """The value of `v` in this text, which ends a flow's file."""
    schedule = "schedule: {cron: '* * * * *', data: {$ref: '#/x-data'}}"
    return graph_of(flow_text(more=schedule) + "x-data:\n  v: " + text).schedule.data["v"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("|\n \n    text\n", "\ntext\n"),
        (">\n \n   \n    one\n    two\n", "\n\none two\n"),
        ("|-\t# why\n    a\tb\t\n    \tc\n", "a\tb\t\n\tc"),
        ("|\n    one\n\n    two", "one\n\ntwo"),
        ("|+\n    text\n\n# the end", "text\n\n"),
        ("|\n    text\n  w: 1", "text\n"),
        ("|+\n\n  w: 1", "\n"),
        ("\n" + "# gone\n" * 200 + "    |\n" + "    # kept\n" * 200, "# kept\n" * 200),
        ("[?x, a?b, :y, -z]", ["?x", "a?b", ":y", "-z"]),
        ("{?x: 1, ? y : 2, z:, ~: 3, : 4}", {"?x": 1, "y": 2, "z": None, "~": 3, "": 4}),
        ('["a":1, {"b"\n    : 2}]', [{"a": 1}, {"b": 2}]),
        ("[\n    a,\n  ]", ["a"]),
        ("a\tb\t\n    \tc", "a\tb c"),
        ("\n  -\ta\n  -\t[b]\t", ["a", ["b"]]),
        ("[&a\t!!str\t1, *a\t, &a 2, *a]", ["1", "1", 2, 2]),
        ("[!<tag:yaml.org,2002:str> 1, ! 2, !!str , !!float '3']", ["1", "2", "", 3]),
        ('"\\ud83d\\ude00"', "😀"),
        ("a\x85b\u2028 c", "a\x85b\u2028 c"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_text_is_read_as_yaml_1_2_says(text, value):
    assert read(text) == value


def test_real_flows_read_as_another_parser_reads_them():
    paths = [*ROOT.glob("yaml-flows/*/flow.yaml"), *ROOT.glob("tests/conformance/*/*.yaml")]
    assert paths
    for path in paths:
        text = path.read_text(encoding="utf-8")
        assert read_yaml(text, path.name, []).plain() == YAML(typ="safe").load(text), path


def test_a_version_is_its_text():
    flows = [load_flow(SAMPLE.replace("'1'", version)) for version in ("1.10", "'1.10'", "1.1")]
    assert [flow.version for flow in flows] == ["1.10", "1.10", "1.1"]
    assert flows[0].digest == flows[1].digest != flows[2].digest


def test_merge_keys_yield_to_written_keys_and_to_earlier_merges():
    data = data_of("{a: &a {x: 1, y: 1}, b: &b {y: 2, z: 2}, c: {x: 3, <<: [*a, *b]}}")
    assert data["c"] == {"x": 3, "y": 1, "z": 2}


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("{t.output.data.x}", "Write '{t.output.data.x}'"),
        ("{$self.output.data.x}", "Write '{$self.output.data.x}'"),
        ("{{ input.x }}", "Write '{{ input.x }}'"),
        ("{{ input.x | default('a') }}", "Write '{{ input.x | default(''a'') }}'"),
        ("{{ input.x }} more", "Write '{{ input.x }}'"),
        ("{{ input.rows[0] }}", "Write '{{ input.rows[0] }}'"),
        ("{@date.now}", "Write '{@date.now}'"),
        ("{k: 1, k: 2}", "given twice"),
        (".nan", "not JSON"),
        ("-.inf", "not JSON"),
        ("1e999", "not JSON"),
        ("18446744073709551616", "64 bits"),
        pytest.param("9" * 5000, "64 bits", id="thousands-of-digits"),
        ("!!python/name:os.getcwd ''", "tag"),
        ("!!int x", "not a !!int"),
        ("*nowhere", "anchor"),
        ("&own [*own]", "anchor"),
        ('"\\ud83d"', "surrogate"),
        ("a\x00b", "U+0000"),
        pytest.param("[" * 5000, "nests deeper", id="deep"),
    ],
)
def test_a_bad_value_is_refused_at_its_line(value, words):
    activity = f"a:\n  type: hook\n  job:\n    maps:\n      x: {value}"
    problem = only_problem(flow_text(activity, "t: [{to: a}]"))
    assert problem.position.line == 12
    assert words in str(problem)


def test_a_tab_is_named():
    problem = only_problem("app:\n\tid: demo\n")
    assert problem.position == Position("<flow>", 2, 1)
    assert "tab" in problem.message


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("a:\n  b: 1\n\t\n  \tc: 2\n", (4, 3), "a tab"),
        ("a:\n  b: 1\n \tc: 2\n", (3, 2), "a tab"),
        ("a: [\n\tb]\n", (2, 1), "a tab"),
        ("é:\tb: c\n", (1, 5), "holds ': ' in quotes"),
        ("a:\n  b:\n    c: 1\n   d: 2\n", (4, 4), "starts on line 2"),
        ("a: 1\nb: [c, d\ne: 2\n", (3, 2), "starts on line 2"),
        ("a: {b: 1\n", (1, 4), "unclosed bracket"),
        ("a:\n  b: 'c\n  d: 1\n", (2, 6), "not closed before line 3"),
        ("a: {b: 'c}\n  \n  d: 'e'\n", (1, 8), "runs to line 3"),
        ("a: {{ b }}'\nc: 1\n", (1, 4), "Write '{{ b }}'"),
        ("a: 'it's'\n", (1, 8), "as ''"),
        ('a: "C:\\dir"\n', (1, 4), "backslash"),
        ("a: [b]# c\n", (1, 7), "space before the #"),
        ("a: [b, -]\n", (1, 8), "in quotes"),
        ("```yaml\na: 1\n```\n", (1, 1), "Markdown"),
        ('// why\n{\n  "a": 1\n}\n', (3, 6), "starts with #"),
        ("a: @pipe\n", (1, 4), "'@pipe'"),
        ("a: *.txt\n", (1, 4), "Mark an earlier value with &.txt"),
        ("a: 1\rb: \ud83d\n", (2, 4), "U+D83D"),
        ("%YAML 2.0\n---\na: 1\n", (1, 1), "version"),
        ("".join(f"k{n}:\n" + "#\n" * 99 + " 1\n" for n in range(21)), (2118, 1), "above its key"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_text_that_is_not_yaml_gets_its_place_and_a_fix(text, place, words):
    problem = only_problem(text)
    assert problem.position == Position("<flow>", *place)
    assert words in str(problem)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([*"\n\n  \t:-?#[]{},'\"|>&*!%@~aé\\", "---", "<<", ": "])))
def test_any_text_is_refused_at_a_place_in_it(pieces):
    text = "".join(pieces) + "\n"
    problems = problems_of(text)
    assert problems
    assert all(1 <= each.position.line <= text.count("\n") + 1 for each in problems)


def test_reading_imports_no_event_loop_or_plugins():
    program = (
        "import sys; from mesh.flow.load import load_flow; load_flow(sys.argv[1]);"
        "print({'asyncio', 'pyrs_yaml.plugins'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, flow_text()], text=True)
    assert output.strip() == "set()"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("# nothing\n", "empty"),
        (f"{SAMPLE}---\n{SAMPLE}", "second YAML document"),
        ("app:\n  id:\xa0a\n  version: 1\n", "no-break space"),
        ("- a\n", "must be a map"),
        ("no-such-flow.yaml", "there is no file"),
        (".", "not a regular file"),
        (7, "a path, YAML text or a dict"),
        ("#" * 2**20 + "\n", "larger than 1 MiB"),
        (flow_text("\n".join(f"a{n}: {{}}" for n in range(1000))), "the limit is 1,000"),
        (
            "x-0: &a0 [1]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "past the limit",
        ),
    ],
    ids=[
        "empty",
        "two",
        "no-break",
        "list",
        "absent",
        "folder",
        "number",
        "large",
        "many",
        "aliases",
    ],
)
def test_a_source_that_is_no_flow_is_refused(source, words):
    assert words in str(problems_of(source)[0])


def test_a_dict_has_paths_for_positions_and_must_be_json():
    app = load_flow(SAMPLE).stored["app"]
    activity = app["graphs"][0]["activities"]["a"]
    activity["retry"] = {503: (2, "x")}
    assert graph_of(app).activities["a"].retry.attempts == {503: 3}
    assert load_flow(app).digest == load_flow({"app": app}).digest
    activity["input"] = {"maps": {"day": datetime.date(2030, 1, 1)}}
    problem = only_problem(app)
    assert str(problem.position) == "app.graphs[0].activities.a.input.maps.day"
    assert "Python date" in problem.message
    activity["input"] = activity
    assert "nests deeper" in only_problem(app).message


def test_refs_are_relative_to_the_file_that_holds_them(tmp_path):
    path = write(
        tmp_path,
        flow_yaml=one_step("{$ref: 'parts/steps.yaml#/all/0', timeout: 5s}"),
        parts__steps_yaml="all:\n- {type: worker, topic: {$ref: '../names.json#/a~1b'}}\n",
        names_json='{"a/b": "card.charge"}',
    )
    whole = one_step("{type: worker, topic: card.charge, timeout: 5s}")
    assert load_flow(path).digest == load_flow(whole).digest


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("flow.yaml#/app", "back to itself"),
        ("other.yaml#/self", "back to itself"),
        ("other.yaml#/slef", "Did you mean 'self'?"),
        ("othr.yaml", "Did you mean 'other.yaml'?"),
        ("http://127.0.0.1:9/a.yaml", "never reaches the network"),
        ("notes.txt", "only .yaml"),
        ("/steps.yaml", "relative"),
    ],
)
def test_a_bad_ref_is_one_problem(tmp_path, reference, words):
    flow = one_step(f"{{$ref: '{reference}'}}")
    path = write(tmp_path, flow_yaml=flow, other_yaml="self: {$ref: '#/self'}", notes_txt="a: 1")
    assert words in str(problems_of(path)[-1])


def test_text_cannot_read_files():
    assert "read from a file" in only_problem(one_step("{$ref: a.yaml}")).message


def test_a_mistake_in_an_included_file_is_reported_there_once(tmp_path):
    flow = flow_text("a: {$ref: step.yaml}\nb: {$ref: step.yaml}", "t: [{to: a}, {to: b}]")
    path = write(tmp_path, flow_yaml=flow, step_yaml="type: hook\nslep: 1\n")
    assert only_problem(path).position == Position(str(tmp_path / "step.yaml"), 2, 1)


NODE = "{properties: {size: {type: integer}, parts: {items: {$ref: '%s'}}}}"


@pytest.mark.parametrize(
    "schema",
    [
        NODE % "#",
        "{$ref: '#/$defs/node', $defs: {node: " + NODE % "#/$defs/node" + "}}",
        "{$ref: whole.yaml}",
        "{$ref: 'types.yaml#/components/node'}",
        "{allOf: [{$ref: whole.yaml}]}",
        "{description: A tree, $ref: 'types.yaml#/components/node'}",
    ],
)
def test_recursive_schemas_work_from_anywhere(tmp_path, schema):
    path = write(
        tmp_path,
        flow_yaml=flow_text(more=f"input: {{schema: {schema}}}"),
        whole_yaml=NODE % "#",
        types_yaml="components: {node: " + NODE % "#/components/node" + "}",
    )
    found = restore_flow(load_flow(path).stored).graphs["demo.run"].input_schema
    assert found.problem({"parts": [{"parts": [{"size": 1}]}]}) is None
    assert found.problem({"parts": [{"parts": [{"size": "a"}]}]}).startswith("parts.0.parts.0.size")


def test_a_stored_flow_keeps_positions_and_sources_but_no_local_path(tmp_path):
    step = "type: worker\ntopic: '{{ input.topic }}'\n"
    path = write(tmp_path, flow_yaml=one_step("{$ref: parts/a.yaml}"), parts__a_yaml=step)
    loaded = load_flow(path)
    raw = orjson.dumps(loaded.stored, option=orjson.OPT_SORT_KEYS)
    assert tmp_path.name.encode() not in raw
    flow = restore_flow(orjson.loads(raw))
    assert flow.digest == loaded.digest
    assert flow.sources["parts/a.yaml"] == step
    topic = flow.graphs["demo.run"].activities["a"].topic
    assert topic.position == Position("parts/a.yaml", 2, 8)


def test_restoring_checks_nothing():
    app = load_flow(one_step("{type: await, topic: demo.run}")).stored["app"]
    stored = load_flow(app).stored
    stored["app"]["graphs"][0]["activities"]["a"] |= {"topic": "gone", "retired": 1}
    assert restore_flow(stored).graphs["demo.run"].activities["a"].topic.value == "gone"
    with pytest.raises(NewerFormat):
        restore_flow(stored | {"format": 3})
    stored["app"]["graphs"][0]["activities"]["a"]["type"] = "added_later"
    with pytest.raises(NewerFormat, match="no activity type 'added_later'"):
        restore_flow(stored)


def test_restoring_imports_no_parser_or_validator():
    program = (
        "import json, sys; from mesh.flow.load import restore_flow;"
        "print(restore_flow(json.load(sys.stdin)).app,"
        "{'mesh.flow.source.yaml_events', 'pydantic', 'jsonschema_rs'} & set(sys.modules))"
    )
    stored = json.dumps(load_flow(flow_text(more="input: {schema: {type: object}}")).stored)
    output = subprocess.check_output([sys.executable, "-c", program], input=stored, text=True)
    assert output.strip() == "demo set()"
