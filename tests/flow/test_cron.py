"""A schedule takes standard cron, with a warning where that may not mean what it seems to."""

import re
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mesh
from mesh.flow import cron
from mesh.flow.load import load_flow
from mesh.transport.memory.transport import MemoryTransport
from tests.flow.documents import flow_text, one_step, only_problem, problems_of
from tests.language.stage import graph, on_stage


def scheduled(expression):
    return flow_text(more=f"schedule: {{cron: '{expression}'}}")


@pytest.mark.parametrize(
    ("expression", "fix"),
    [
        ("0 9 * * * *", "Did you mean '0 9 * * *' (At 09:00 every day) or '9 * * * *'"),
        ("0 0 9 * * *", "'0 9 * * *'"),
        ("0 30 2 ? * MON-FRI", "'30 2 * * MON-FRI'"),
        ("0 0 12 * * ? 2030", "'0 12 * * *'"),
        ("*/10 * * * * *", "no seconds"),
        ("0 9 * *", "'0 9 * * *'"),
        ("@daily", "'0 0 * * *'"),
        ("0 9 ? * 1", "* in place of ?"),
        ("0 0 30 2 *", "Bad day"),
        ("0 0 */31 * 1#5", "No date"),
    ],
)
def test_refused_with_the_likely_fix(expression, fix):
    problem = only_problem(scheduled(expression))
    assert problem.severity == "error"
    assert fix in problem.fix


@pytest.mark.parametrize(
    ("expression", "fix"),
    [
        ("* 9 * * *", "'0 9 * * *' for once"),
        ("* */2 * * *", "'0 */2 * * *' for once"),
        ("* * 1 * *", "'0 0 1 * *' for once"),
        ("* * * * mon", "'0 0 * * MON' for once"),
        ("*,30 * * * *", "'30 * * * *'"),
        ("*/45 * * * *", "'0,45 * * * *'"),
        ("*/7 * * * *", "'0-59/7 * * * *'"),
        ("*/90 * * * *", "only minute 0"),
        ("*/120 * * * *", "'0 */2 * * *'"),
        ("0 */5 * * *", "'0 0-23/5 * * *'"),
        ("0 */48 * * *", "only hour 0"),
        ("0 9-17/30 * * *", "only hour 9"),
        ("0 0 */14 * *", "'0 0 1,15,29 * *'"),
        ("0 0 */3 * *", "'0 0 1-31/3 * *'"),
        ("0 0 1 */5 *", "'0 0 1 1,6,11 *'"),
        ("0 0 * * MON/2", "weekday 1, 3, 5, 7"),
        ("0 0 L/2 * *", "no effect"),
        ("0 9 1-7 * MON", "'0 9 * * MON#1'"),
        ("0 0 13 * 5", "either the day or the weekday"),
        ("0 9 1-31 * 1-5", "'0 9 * * 1-5'"),
        ("0 9 1 * 0-6", "'0 9 1 * *'"),
        ("0 0 31 * *", "'0 0 L * *'"),
        ("0 0 15,30 * *", "'0 0 15,L * *'"),
        ("0 0 31 3,6,9,12 *", "(Jun, Sep)"),
    ],
)
def test_loaded_with_a_warning_and_the_likely_fix(expression, fix):
    (warning,) = load_flow(scheduled(expression)).warnings
    assert fix in warning.fix


@pytest.mark.parametrize(
    "expression",
    [
        *("* * * * *", "*/15 * * * *", "5/15 * * * *", "*/60 * * * *", "0-59/7 * * * *"),
        *("0 */6 * * *", "0 9-17/2 * * *", "* 9-17 * * 1-5", "*/1 9 * * *", "30 * 1 * *"),
        *("0 0 1 */3 *", "0 0 1 JAN/6 *", "0 0 1/1 * *", "0 6 * * mon-fri", "0 0 * * 7"),
        *("0 0 L * *", "0 0 LW * *", "0 9 * * 1#1", "0 9 * * 5L", "0 0 28-31 * *"),
        *("0 0 29 2 *", "0 0 31 12 *", "0 0 30 1,3-12 *", "0 0 1-31 * 0-6"),
        *("30/15 * * * *", "0 9/2 * * *", "0 0 */2 * *", "0 0 * * */2", "0 0 28,29,30,31 * *"),
    ],
)
def test_accepted(expression):
    assert not problems_of(scheduled(expression))


TERMS = "* * * 0 1 5 7 31 L LW 1-5 1-7 MON 5L 1#2 */2 */7 */90 1/2 1-5/2 L/2 1/2/3 *,1 1,31 x é"


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(TERMS.split()), min_size=4, max_size=6).map(" ".join))
def test_following_the_fixes_ends_in_an_accepted_expression(expression):
    for _ in range(10):
        offered = re.findall(
            r"'([^']+)'", "".join(p.fix for p in problems_of(scheduled(expression)))
        )
        if not offered:
            return
        expression = offered[0]
    pytest.fail(f"the fixes go round in a circle at {expression}")


@pytest.mark.parametrize(
    "value",
    ["""'{{ cron.nextDelay("CRON") }}'""", "{'@pipe': [['CRON'], ['{@cron.nextDelay}']]}"],
)
def test_a_literal_for_next_delay_gets_the_warnings_but_may_have_seconds(value):
    text = one_step(f"{{type: hook, sleep: {value}}}")
    (warning,) = load_flow(text.replace("CRON", "* 9 * * *")).warnings
    assert "'0 9 * * *'" in warning.fix
    assert not problems_of(text.replace("CRON", "*/10 * * * * *"))


def test_a_version_that_was_deployed_with_six_fields_still_runs(monkeypatch):
    maps = "{tick: '{{ job.metadata.tick }}', wait: '{{ cron.nextDelay(\"0 10 * * * *\") }}'}"
    built = graph(
        f"tell: {{input: {{maps: {maps}}}}}", "start > tell", schedule={"cron": "0 9 * * * *"}
    )

    async def play(stage):
        with monkeypatch.context() as older:
            older.setattr(cron, "refusal", lambda expression: None)
            await stage.deploy(built, serve=False)
        app = mesh.App(MemoryTransport(stage.server), "stage")
        app.backend.defer_seconds = 0
        async with app, app.serve(stage.workers([built])):
            await stage.advance("2h")
        assert stage.called("tell") == [
            {"tick": "2026-01-01T12:09:00.000Z", "wait": 60},
            {"tick": "2026-01-01T13:09:00.000Z", "wait": 60},
        ]

    on_stage(play, datetime.fromisoformat("2026-01-01T12:00Z"))
