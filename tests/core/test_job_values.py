"""Values that a flow computes as its job runs, including those that cannot be used."""

from unittest.mock import ANY

import pytest

from mesh.core.format.effects import SetTimer, StartJob
from mesh.core.format.messages import Broadcast, EnterIndex
from mesh.core.job.start_message import make_start
from mesh.errors import InvalidData
from tests.core.bare import DAY, HOUR, MINUTE, NOW, BareJob, compiled, one, only
from tests.language.stage import graph

LISTENER = graph(
    """
    start: {stats: {key: shop, measures: [{measure: index, target: '{start.input.data.colour}'}]}}
    wait: {type: hook, signal: {topic: poke, match: {id: '{{ job.metadata.jid }}'}}}
    """,
    "start > wait",
    topic="listen",
)
TO_ALL = """{type: signal, subtype: all, topic: poke, key_name: colour, key_value: red,
    resolver: {maps: '{{ input }}'}}"""
TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}


def run(activity, data=None, start=None, **keys):
    flow = compiled(graph(f"a: {activity}", "start > a", **keys), LISTENER)
    return BareJob(flow, data, **start or {})


@pytest.mark.parametrize(
    ("activity", "value", "cause"),
    [
        ("{topic: X}", "two words", "the topic is 'two words', but"),
        ("{topic: X}", 7, "the topic is a number, but"),
        ("{type: fail, code: X}", 1.5, "expected a whole number, not 1.5"),
        ("{type: fail, code: X}", "-1", "expected a whole number, not -1"),
        ("{type: interrupt, target: X}", None, "the job to interrupt has no id"),
        ("{type: signal, topic: poke, status: X}", "fine", "one of success, pending, error"),
    ],
)
def test_a_value_that_cannot_be_used_is_error_422_of_its_activity(activity, value, cause):
    error = run(activity.replace("X", "'{{ input.x }}'"), {"x": value}).head.error
    assert (error.code, error.activity) == (422, "a")
    assert cause in error.message


def test_a_code_may_be_given_as_text():
    assert run("{type: fail, code: '{{ input.x }}'}", {"x": "403"}).head.error.code == 403


def test_a_graphs_timeout_that_cannot_be_used_fails_the_job_before_any_step():
    job = run("{}", {"x": "soon"}, timeout="{{ input.x }}")
    assert (job.head.error.code, job.tasks) == (422, [])


def test_a_graphs_expire_that_is_null_leaves_the_default():
    assert run("{type: hook}", {"x": None}, expire="{{ input.x }}").head.expires == NOW + 7 * DAY


@pytest.mark.parametrize(
    ("job_id", "cause"), [(7, "must be text, not a number"), ("\ud800", "not valid Unicode")]
)
def test_a_job_id_that_cannot_be_stored_is_refused(job_id, cause):
    with pytest.raises(InvalidData, match=cause):
        make_start(compiled(graph("")), "go", {}, "run", NOW, job_id)


def test_a_random_job_id_is_the_same_whenever_one_start_is_made():
    flow = compiled(graph("start: {stats: {id: '{{ uuid() }}/{{ uuid() }}'}}"))
    first, again, other = (make_start(flow, "go", {}, run, NOW).job_id for run in "aab")
    assert first == again != other
    assert len(set(first.split("/"))) == 2


def test_only_a_measure_of_the_kind_index_enters_an_index():
    stats = "{key: shop, measures: [{measure: sum, target: '{start.input.data.cents}'}]}"
    job = BareJob(compiled(graph(f"start: {{stats: {stats}}}", "start > a")), {"cents": 5})
    assert (job.head.measures, only(EnterIndex, job.effects)) == ([("sum", "cents", "5")], [])


def test_an_activity_that_did_not_run_has_no_error():
    reading = "end: {input: {maps: {code: '{{ a.error.code | default(0) }}'}}}"
    job = BareJob(
        compiled(graph(reading, "start > a | when: '{{ false }}'", "a > end", "start > end"))
    )
    assert job.tasks[0].data == {"code": 0}


def test_a_flow_can_read_its_trace_id():
    job = run("{input: {maps: {id: '{{ job.metadata.trc }}'}}}", start={"trace": TRACE})
    assert job.tasks[0].data == {"id": "a" * 32}


def test_telemetry_that_cannot_be_worked_out_does_not_fail_the_job():
    job = run("{type: hook, telemetry: {n: '{{ 1 / input.n }}'}}", {"n": 0}, {"trace": TRACE})
    assert job.status == "completed"
    assert job.events[-2].telemetry == {"mesh.telemetry.error": ANY}


@pytest.mark.parametrize(
    ("resolver", "period"),
    [
        ({"range": "1m"}, (NOW - MINUTE, None)),
        ({"range": "infinity", "end": "NOW"}, (None, NOW)),
        ({"range": "1h", "end": "1970-01-02T00:00:00Z"}, (DAY - HOUR, DAY)),
        ({"range": "1h", "start": "1970-01-02T00:00:00Z"}, (DAY, DAY + HOUR)),
        ({"range": "1h", "start": "1970-01-01T00:01:00Z", "end": "NOW"}, (MINUTE, NOW)),
    ],
)
def test_a_resolver_limits_a_signal_to_all_to_the_jobs_of_a_period(resolver, period):
    broadcast = one(Broadcast, run(TO_ALL, resolver).effects)
    assert (broadcast.since, broadcast.until) == period


def test_a_period_that_cannot_be_read_sends_nothing():
    job = run(TO_ALL, {"range": "lately"})
    assert (job.head.error.code, only(Broadcast, job.effects)) == (422, [])
    assert "in the resolver" in job.head.error.message


def test_a_retry_delay_stays_at_its_maximum_when_its_growth_overflows():
    job = run("{retry: {attempts: 1000, delay: 1s, factor: 100.5, max_delay: 1m, jitter: 0}}")
    for _ in range(160):
        wait = one(SetTimer, job.reply(job.tasks.pop(), code=503))
        delay = wait.at - job.now
        job.fire(wait)
    assert delay == MINUTE


def test_the_retry_of_a_detached_await_fails_if_the_active_version_lacks_its_graph():
    job = run("{type: await, topic: listen, await: false, retry: {codes: [409]}}")
    [wait] = job.send(one(StartJob, job.effects).refused)
    job.flows["2"], job.active_version = compiled(graph(""), version="2"), "2"
    job.fire(wait)
    assert (job.head.error.code, job.head.error.activity) == (500, "a")
