"""Small flows for the loader's tests."""

from pathlib import Path
from textwrap import dedent, indent

from ruamel.yaml import YAML

from mesh.errors import FlowError
from mesh.flow.load import load_flow

ROOT = Path(__file__).parents[2]


def flow_text(activities="", transitions="", more="", trigger="{type: trigger}"):
    """One graph, whose trigger is `t`. `more` holds further keys of the graph."""
    return (
        "app:\n  id: demo\n  version: '1'\n  graphs:\n  - subscribes: demo.run\n    activities:\n"
        f"      t: {trigger}\n{indent(dedent(activities).strip(), ' ' * 6)}\n"
        f"    transitions: {{{transitions}}}\n{indent(dedent(more).strip(), ' ' * 4)}\n"
    )


def one_step(activity, **parts):
    """A flow in which the trigger leads to the activity `a`."""
    return flow_text(f"a: {activity}", "t: [{to: a}]", **parts)


def graph_of(source):
    return load_flow(source).graphs["demo.run"]


def problems_of(source):
    try:
        return list(load_flow(source).warnings)
    except FlowError as error:
        return list(error.problems)


def only_problem(source):
    problems = problems_of(source)
    assert len(problems) == 1, "\n".join(map(str, problems))
    return problems[0]


def conformance_apps():
    apps = {}
    for path in sorted(ROOT.glob("tests/conformance/*/*.yaml")):
        case = YAML(typ="safe").load(path)
        apps[path.stem] = case["app"]
        for number, step in enumerate(case["steps"]):
            if "deploy" in step:
                apps[f"{path.stem}-step-{number}"] = step["deploy"]
    return apps
